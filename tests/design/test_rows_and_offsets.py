"""Rows of weight zero, bad rows at prediction, and inputs that must be matched up."""

import multiprocessing
import sys

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from glmpy import DataWarning, GlmpyError, Surv, cv_glmnet, glmnet

N = 90
RNG = np.random.default_rng(1)
D = pl.DataFrame(
    {
        "x": RNG.normal(size=N),
        "z": RNG.normal(size=N),
        "years": RNG.integers(0, 4, N) * 1.0,
        "g": RNG.choice(["a", "b", "c"], N),
        "k": RNG.poisson(2, N),
        "site": np.arange(N) % 9,
    }
).with_columns(log_years=pl.col("years").log())


def plain(*args, **options):
    return glmnet(*args, lambdas=[0], tol=1e-9, **options)


def reciprocal(values):
    return np.array([1 / value for value in values.tolist()])


@pytest.mark.parametrize(
    ("formula", "offset"),
    [
        ("I(k / years) ~ x", None),
        ("k ~ g:log(years) + scale(x / years)", None),
        ("k ~ x + offset(log(years))", None),
        ("k ~ x", "log_years"),
        ("k ~ log_years + reciprocal(years)", None),
        ("k ~ ifelse(x / years * years > 0, 'up', 'down')", None),
    ],
)
def test_a_row_of_weight_zero_is_left_out(formula, offset):
    options = {"weights": "years", "family": "poisson", "offset": offset}
    positive = D.filter(pl.col("years") > 0)
    whole, part = (plain(formula, rows, **options) for rows in (D, positive))
    assert_allclose(whole.beta, part.beta, atol=1e-6)
    assert_allclose(whole.assess(D, 0).to_numpy(), part.assess(positive, 0).to_numpy(), atol=1e-6)


def test_a_row_of_positive_weight_still_fails():
    with pytest.raises(GlmpyError, match="not finite"):
        plain("k ~ log(years - 1)", D, weights="years")


@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
def test_rows_of_weight_zero_keep_their_levels():
    frame = D.with_columns(g=pl.when(pl.col("years") > 0).then("g").otherwise(pl.lit("idle")))
    cv = cv_glmnet("I(k / years) ~ g", frame, weights="years", foldid="site", lambdas=[1e3, 1e2])
    assert "g[idle]" in cv.fit.feature_names
    assert_array_equal(cv.foldid, D["site"])


@pytest.mark.parametrize("source", ["offset(log(years))", "offset(log_years)", "column", "array"])
def test_zero_exposure_gives_zero_events_and_offset_has_one_meaning(source):
    rows = D.filter(pl.col("years") > 0)
    option = {"column": "log_years", "array": rows["log_years"]}.get(source)
    terms = "x" if option is not None else f"x + {source}"
    fit = plain(f"k ~ {terms}", rows, family="poisson", offset=option)
    rate = np.exp(fit.intercepts + fit.beta[0] * D["x"].to_numpy())
    assert_allclose(fit.predict(D.select("x"), 0, offset=0), rate)
    assert_allclose(fit.predict(D, 0, offset=D["log_years"]), rate * D["years"])
    if source != "array":
        assert_allclose(fit.predict(D, 0), rate * D["years"])


@pytest.mark.parametrize("na_action", ["drop", "impute"])
@pytest.mark.parametrize("terms", ["x + z", "g:x", "bs(x, df=4) + z", "z + offset(x)", "exp(x)"])
def test_one_bad_row_gives_one_nan(terms, na_action):
    fit = plain(f"k ~ {terms}", D, na_action=na_action)
    with pytest.warns(DataWarning, match=r"1 row\(s\)") as caught:
        got = fit.predict(D.with_columns(D["x"].clone().scatter(3, np.inf)), 0)
    assert len(caught) == 1
    assert_allclose(got, np.where(np.arange(N) == 3, np.nan, fit.predict(D, 0)))


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_array])
def test_an_infinity_in_a_matrix(kind):
    X = D.select("x", "log_years").to_numpy()
    idle = D["years"].to_numpy() == 0
    fit = plain(kind(X), D["k"], weights=D["years"])
    part = plain(X[~idle], D["k"].filter(~idle), weights=D["years"].filter(~idle))
    assert_allclose(fit.beta, part.beta, atol=1e-6)
    with pytest.warns(DataWarning, match="'x1'"):
        assert_array_equal(np.isnan(fit.predict(kind(X), 0)), idle)


@pytest.mark.parametrize("terms", ["when", "scale(when)", "g:when"])
def test_dates_and_numbers_do_not_pass_for_each_other(terms):
    numbers = D.with_columns(when=18_000 + pl.col("site"))
    dates = numbers.with_columns(pl.col("when").cast(pl.Date))
    for fitted, new in ((numbers, dates), (dates, numbers)):
        with pytest.raises(GlmpyError, match="'when' held"):
            plain(f"k ~ {terms}", fitted).predict(new, 0)
    fit = plain(f"k ~ {terms}", dates)
    assert_allclose(fit.predict(dates.cast({"when": pl.Datetime}), 0), fit.predict(dates, 0))


def test_pandas_indexes_must_agree():
    frame = D.to_pandas()
    X, turned = frame[["x", "z"]], frame[::-1]
    fit = plain(X, frame["k"], offset=frame["z"])
    for call in (
        lambda: plain(X, turned["k"]),
        lambda: plain(X.to_numpy(), frame["k"], weights=turned["years"]),
        lambda: plain("k ~ x", frame, offset=turned["z"]),
        lambda: plain(X, Surv(frame["years"], turned["k"] > 1), family="cox"),
        lambda: cv_glmnet(X, frame["k"], groups=turned["site"], nfolds=3),
        lambda: fit.predict(X, 0, offset=turned["z"]),
        lambda: fit.assess(X, 0, y=turned["k"], offset=0),
    ):
        with pytest.raises(GlmpyError, match="indexes"):
            call()


@pytest.mark.parametrize("names", [["a", "b", "c"], ["p", "q", "r"]])
def test_the_columns_of_an_offset_are_matched_by_name(names):
    array = D.select("x", "z", "years").to_numpy()
    offset = pl.DataFrame(array, names)
    expected = plain("g ~ k", D, family="multinomial", offset=array).predict(D, 0, offset=array)
    at_fitting = offset[names[::-1]] if names[0] == "a" else offset
    fit = plain("g ~ k", D, family="multinomial", offset=at_fitting)
    assert_allclose(fit.predict(D, 0, offset=offset[names[::-1]]), expected)
    with pytest.raises(GlmpyError, match="needs"):
        fit.predict(D, 0, offset=offset.rename({names[0]: "other"}))


@pytest.mark.parametrize(
    ("terms", "offset"), [("x + offset(z)", None), ("x", "z"), ("x", D["z"].to_numpy())]
)
def test_one_offset_for_all_classes_is_refused(terms, offset):
    with pytest.raises(GlmpyError, match="cancels"):
        plain(f"g ~ {terms}", D, family="multinomial", offset=offset)


def fit_with_dates_as_strata():
    days = np.datetime64("2020-01-01") + np.arange(N) % 3
    y = Surv(np.arange(1.0, N + 1), np.ones(N), strata=days)
    return plain(np.sin(np.arange(N)), y, family="cox").beta


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_arrays_of_dates_are_read_in_a_forked_child():
    expected = fit_with_dates_as_strata()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_allclose(pool.apply_async(fit_with_dates_as_strata).get(30), expected)
