"""How the three calls take their data, and the options that they will not ignore."""

import inspect
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold

from glmpy import GlmpyError, cv_glmnet, glmnet, nested_cv_glmnet

X, NOISE = np.split(np.random.default_rng(0).normal(size=(60, 4)), [3], axis=1)
Y = X[:, 0] + NOISE[:, 0]
FRAME = pl.DataFrame(X, orient="row").with_columns(y=Y)
FOLDS = np.arange(60) % 4


@pytest.mark.parametrize(
    ("call", "values"),
    [
        (glmnet, lambda fit: fit.beta),
        (cv_glmnet, lambda cv: cv.results["cvm"]),
        (nested_cv_glmnet, lambda nested: nested.results["loss"]),
    ],
)
def test_the_data_may_be_given_by_name(call, values):
    options = {"alpha": 1, "nlambda": 10}
    wanted = values(call(X, Y, **options))
    assert_array_equal(values(call(X, y=Y, **options)), wanted)
    assert_array_equal(values(call(y=Y, X=X, **options)), wanted)
    by_name = call(data=FRAME, formula="y ~ .", **options)
    assert_array_equal(values(by_name), values(call("y ~ .", FRAME, **options)))


@pytest.mark.parametrize(
    ("placed", "named", "message"),
    [
        ((), {"y": Y}, "X is missing"),
        ((X,), {}, "y is missing"),
        (("y ~ .",), {}, "data is missing"),
        ((X, Y), {"y": Y}, "y is given twice"),
        ((Y,), {"X": X}, "X is given twice"),
        (("y ~ .", FRAME), {"y": Y}, "cannot go with a formula"),
        (("y ~ .",), {"X": FRAME}, "cannot go with a formula"),
        ((FRAME,), {"y": "y"}, "use a formula"),
    ],
)
def test_data_that_is_neither_pair_is_refused(placed, named, message):
    with pytest.raises(GlmpyError, match=message):
        glmnet(*placed, **named)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (glmnet, {"cox_ties": "breslow"}, "family='cox'"),
        (glmnet, {"type_multinomial": "grouped"}, "family='multinomial'.*group_terms"),
        (cv_glmnet, {"gamma": [0, 1]}, "relax=True"),
        (cv_glmnet, {"nfolds": 5, "foldid": FOLDS}, "nfolds=5.*foldid"),
        (cv_glmnet, {"nfolds": 5, "splitter": KFold(3)}, "nfolds=5.*splitter"),
        (nested_cv_glmnet, {"gamma": 0}, "relax=True"),
        (nested_cv_glmnet, {"outer_folds": 3, "foldid": FOLDS}, "outer_folds=3.*foldid"),
        (nested_cv_glmnet, {"nfolds": 5, "splitter": KFold(3)}, "nfolds=5.*splitter"),
    ],
)
def test_an_option_that_would_have_no_effect_warns(call, options, message):
    with pytest.warns(UserWarning, match=message):
        call(X, Y, **options)


@pytest.mark.filterwarnings("error:.*no effect")
def test_an_option_that_describes_what_happens_anyway_is_accepted():
    cv = cv_glmnet(X, Y, nfolds=4, foldid=FOLDS, gamma=1)
    assert cv.results.equals(cv_glmnet(X, Y, foldid=FOLDS).results)
    both = np.column_stack([Y, NOISE])
    grouped = glmnet(X, both, family="mgaussian", type_multinomial="grouped")
    assert_array_equal(grouped.beta, glmnet(X, both, family="mgaussian").beta)


def test_a_count_may_be_written_as_a_float():
    assert glmnet(X, Y, maxit=1e5).options.maxit == 100_000
    for bad in (2.5, np.inf, np.nan):
        with pytest.raises(GlmpyError, match="whole number"):
            glmnet(X, Y, maxit=bad)


@pytest.mark.parametrize("labels", [[0, np.nan, np.nan], ["a", np.nan, np.nan], [{}, {}, {}]])
def test_a_group_label_that_is_missing_or_no_label_is_refused(labels):
    with pytest.raises(GlmpyError, match="a label for each of the 3 columns"):
        glmnet(X, Y, group_terms=labels)


def test_group_labels_may_be_categorical():
    wanted = glmnet(X, Y, group_terms=[0, 0, 1]).beta
    assert_array_equal(glmnet(X, Y, group_terms=pd.Categorical(list("aab"))).beta, wanted)


@pytest.mark.parametrize(
    ("option", "values"),
    [("group_terms", [0, 0, 1]), ("exclude", [False, False, True]), ("penalty_factor", [1, 2, 3])],
)
def test_a_pandas_series_over_the_columns_is_matched_by_name(option, values):
    backwards = pd.Series(values, FRAME.columns[:3]).iloc[::-1]
    wanted = glmnet("y ~ .", FRAME, **{option: values}).beta
    assert_array_equal(glmnet("y ~ .", FRAME, **{option: backwards}).beta, wanted)


@pytest.mark.parametrize("option", ["maxit", "dfmax"])
def test_a_limit_too_large_for_a_machine_integer_is_no_limit(option):
    assert_array_equal(glmnet(X, Y, **{option: 1e20}).beta, glmnet(X, Y).beta)


@pytest.mark.parametrize("call", [glmnet, cv_glmnet, nested_cv_glmnet])
def test_a_call_takes_what_its_signature_shows_and_documents_it(call):
    shown = inspect.signature(call).parameters
    documented = set(re.findall(r"\w+", glmnet.__doc__ + cv_glmnet.__doc__ + call.__doc__))
    assert shown.keys() <= documented and shown["tol"].default == 1e-4
    call(X=X, y=Y, **{name: p.default for name, p in list(shown.items())[4:]})
    with pytest.raises(TypeError, match=rf"^{call.__name__}\(\) got an unexpected .* 'lamdas'"):
        call(X, Y, lamdas=[1])
