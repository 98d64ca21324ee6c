"""State is learnt from training rows alone, and new rows are read with it."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from glmpy.design import Reading, read_data
from glmpy.errors import DataWarning, GlmpyError
from glmpy.saving.spec import read_spec, write_spec

X = np.array([0.3, 1.1, 1.9, 2.2, 3.5, 4.1, 5.8, 6.4, 7.7, 9.6])
G = np.array(list("abcabcabca"))
FRAME = pl.DataFrame({"y": np.sin(X), "x": X, "t": [0, 0, 0, 0, 0, 0, 1, 2, 5, 9], "g": G})
TRAIN = np.arange(10) < 7

# R's predict(basis, c(-2, 3, 12)), for each basis of FRAME.
R_BASES = {
    "bs(x, df=5)": [
        [-12.1447196, 2.46833929, -0.125194217, 0, 0],
        [0.201579431, 0.606004693, 0.189818685, 0.00259719179, 0],
        [0, -0.0528610104, 0.863174056, -4.15365756, 4.34334451],
    ],
    "bs(x, knots=c(2, 5), degree=2, intercept=TRUE)": [
        [5.53633218, -5.19840978, 0.662077597, 0, 0],
        [0, 0.283687943, 0.672452408, 0.0438596491, 0],
        [0, 0, 0.164759725, -1.48044971, 2.31568998],
    ],
    "bs(t, df=5)": [
        [-5584, 679.111111, -7.11111111, 0, 0],
        [0, 0.338028169, 0.460027772, 0.186319059, 0.015625],
        [0, -0.0422535211, 0.512919064, -2.07027492, 2.59960938],
    ],
    "ns(x, df=3)": [
        [0.245992458, -0.725030404, 0.479037945],
        [0.00277492949, 0.553884049, -0.364243102],
        [-0.832511303, 0.558980682, 1.27353062],
    ],
    "ns(x, 1)": [[-0.198290599], [0.23277592], [1.00869565]],
    "ns(x, df=3, intercept=TRUE)": [
        [-1.12974316, 0.735763012, -0.453152054],
        [0.278257957, 0.433522177, -0.226957337],
        [-0.621906946, 0.427180895, 1.21372302],
    ],
    "ns(x, knots=4, Boundary.knots=c(1, 8))": [
        [-0.697771629, 0.444036491],
        [0.420059375, -0.232678477],
        [-0.165727303, 2.19637192],
    ],
    "ns(t, df=3)": [
        [2.05088055, -4.32607616, 2.27519561],
        [0.317416222, 0.487140298, -0.142584689],
        [-0.70813537, 0.368723047, 1.33941232],
    ],
    "poly(x, 3)": [
        [-0.685540269, 1.56108505, -3.67079982],
        [-0.137984144, -0.223298817, 0.336050011],
        [0.847616883, 1.79058413, 3.74318822],
    ],
}


def read(formula, frame=FRAME, kind="numeric", **options):
    return read_data(formula, frame, Reading(kind, **options))


def with_nulls(frame, **rows):
    return frame.with_columns(frame[name].clone().scatter(at, None) for name, at in rows.items())


@pytest.mark.parametrize("term", R_BASES)
def test_bases_are_rs_inside_and_outside_the_range(term):
    new = read(f"y ~ {term}").spec.new_rows({"x": [-2, 3, 12], "t": [-2, 3, 12]})
    assert_allclose(new.design.to_array(), R_BASES[term], rtol=1e-7, atol=1e-12)


def test_each_fold_learns_from_its_own_rows_of_positive_weight():
    formula = "y ~ g + ns(x, df=3) + g:scale(t) + poly(x, 2) + I(x - x.mean())"
    weights = np.r_[0.0, np.ones(9)]
    data = read(formula, weights=weights)
    for train in (TRAIN, np.arange(10) != 9):
        alone = read(formula, FRAME.filter(train & (weights > 0))).spec.new_rows(FRAME).design
        assert_allclose(data.design_for(train).to_array(), alone.to_array())
    assert data.learns
    assert_allclose(data.spec.new_rows(FRAME).design.to_array(), data.design.to_array())


def test_a_fold_in_which_a_column_is_constant_keeps_the_columns():
    data = read("y ~ bs(t, df=5) + ns(t, knots=1) + poly(t, 3) + scale(t)")
    design = data.design_for(np.arange(10) < 6).to_array()
    assert design.shape == (10, 11) and np.isfinite(design).all()


def test_what_learns_nothing_is_not_rebuilt():
    fixed = read("y ~ bs(x, knots=3, Boundary.knots=c(0, 10)) + scale(t, 1, 2) + log(x)")
    assert not fixed.learns and fixed.design_for(TRAIN) is fixed.design
    tall = pl.DataFrame(np.random.default_rng(0).normal(size=(120_000, 3)), schema=list("yab"))
    data = read("y ~ a + scale(b)", tall)
    assert data.design_for(np.arange(120_000) < 500).blocks[0] is data.design.blocks[0]
    assert np.shares_memory(data.spec.new_rows(tall).design.blocks[0], tall["a"].to_numpy())


def test_rows_are_dropped_before_anything_is_learnt():
    with pytest.warns(DataWarning):
        data = read("y ~ scale(x) + t", with_nulls(FRAME, x=[0], t=[1]))
    assert_allclose(data.design.to_array()[:, 0], (X[2:] - X[2:].mean()) / X[2:].std(ddof=1))


def test_imputation_uses_the_weighted_mean_of_the_training_rows():
    weights = np.arange(1.0, 11)
    frame = with_nulls(FRAME, x=[0, 9], g=[1])
    data = read("y ~ x + sqrt(x) + t + g", frame, weights=weights, na_action="impute")
    assert data.imputed == {"x": 2, "g": 1} and data.kept is None and data.learns
    assert data.spec.feature_names[-1] == "g[(missing)]"
    for design, seen in ((data.design, slice(1, 9)), (data.design_for(TRAIN), slice(1, 7))):
        mean = np.average(X[seen], weights=weights[seen])
        assert_allclose(design.to_array()[[0, 9], :2], [[mean, mean**0.5]] * 2)
    new = data.spec.new_rows({"x": [4.0], "t": [None], "g": [None]})
    assert new.missing is None
    assert_allclose(
        new.design.to_array(), [[4, 2, np.average(FRAME["t"], weights=weights), 0, 0, 0, 1]]
    )


def test_imputation_of_one_new_row_whose_nulls_have_no_type():
    spec = read("y ~ I(g == 'a') + sqrt(x)", na_action="impute").spec
    assert_allclose(spec.new_rows({"g": None, "x": None}).design.to_array(), [[0, X.mean() ** 0.5]])


@pytest.mark.parametrize("store", [np.array, scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_imputation_of_a_matrix(store):
    matrix = store(np.array([[0, 1], [np.nan, 0], [4, np.nan], [8, 5]]))
    data = read_data(matrix, [1, 2, 3, 4], Reading("numeric", na_action="impute"))
    assert_array_equal(data.design.to_array(), [[0, 1], [4, 0], [4, 2], [8, 5]])
    assert_array_equal(data.design_for(np.arange(4) < 3).to_array()[1:3], [[2, 0], [4, 0.5]])
    assert np.isnan(matrix[1, 0])


@pytest.mark.parametrize(
    "terms", ["x + g", "I(x > 2) + factor(g)", "bs(x):g", "f(x) + I(g == 'a')"]
)
def test_new_rows_are_all_kept_and_matched_by_name(terms):
    data = read(f"y ~ {terms}", functions={"f": lambda v: np.c_[[int(a) for a in v], v]})
    holed = with_nulls(FRAME, x=[2], g=[5]).select("g", "x", extra=1)
    for rows in (slice(0, 10), slice(1, 2), slice(2, 3), slice(5, 6), slice(0, 0)):
        new = data.spec.new_rows(holed[rows])
        design = new.design.to_array()
        missing = np.isnan(design).any(axis=1) | (False if new.missing is None else new.missing)
        assert_array_equal(missing, np.isin(np.arange(10), [2, 5])[rows])
        assert_allclose(design[~missing], data.design.to_array()[rows][~missing])


@pytest.mark.parametrize("copies", [1, 200])
def test_an_unseen_level_warns_and_has_the_average_columns(copies):
    spec = read("y ~ g + factor(t > 0)").spec
    new = {"g": ["b", "new"] * copies, "t": [0, 4] * copies}
    with pytest.warns(DataWarning, match="'g' has levels that the fit never saw: 'new'"):
        assert_allclose(
            spec.new_rows(new).design.to_array()[:2], [[0, 1, 0, 0], [0.4, 0.3, 0.3, 1]]
        )
    with pytest.warns(DataWarning, match="never saw: 4"):
        design = read("y ~ factor(t)").spec.new_rows(new).design.to_array()
    assert_allclose(design[:2], [[1, 0, 0, 0, 0], [0.6, 0.1, 0.1, 0.1, 0.1]])


def test_new_data_of_the_wrong_type_or_lacking_a_column_is_refused():
    spec = read("y ~ x + g + log(t + 1)").spec
    x = X  # noqa: F841
    for frame, message in [
        (FRAME.with_columns(g=1), "'g' had the levels 'a', 'b', 'c'.* type Int32"),
        (FRAME.cast({"x": pl.String}), "'x' holds numbers as text"),
        (FRAME.drop("x"), "no column 'x'"),
        (np.ones((2, 3)), "must be a frame"),
    ]:
        with pytest.raises(GlmpyError, match=message):
            spec.new_rows(frame)


def test_infinities_are_told_from_missing_values():
    spec = read("y ~ t + x").spec
    assert spec.infinite_rows({"t": [1, 2], "x": [1, np.nan]}, np.arange(2)) is None
    with pytest.warns(DataWarning, match="infinite value in 'x', such as row 1"):
        rows = spec.infinite_rows({"t": [1, 2], "x": [1, np.inf]}, np.arange(2))
    assert rows.tolist() == [False, True]


def test_offsets_of_new_rows():
    assert_allclose(read("y ~ g + offset(log(x))").spec.new_rows(FRAME).offset, np.log(X))
    assert_allclose(read("y ~ g", offset="x").spec.new_rows(FRAME[["g"]], offset=0).offset, 0)
    both = read("y ~ g + offset(t)", offset=X).spec
    assert_allclose(both.new_rows(FRAME, offset=2 * X).offset, 2 * X)
    with pytest.raises(GlmpyError, match="offset= is needed"):
        both.new_rows(FRAME)
    with pytest.raises(GlmpyError, match="had no offset"):
        read("y ~ g").spec.new_rows(FRAME, offset=X)


def test_strata_of_new_rows():
    spec = read("Surv(x, t > 0) ~ y + strata(g, t > 0)", kind="survival").spec
    assert spec.strata_labels == ["a, 0", "a, 1", "b, 0", "b, 1", "c, 0", "c, 1"]
    assert spec.new_rows({"y": [1.0]}).strata is None
    new = spec.new_rows({"y": [1, 2], "g": ["c", None], "t": [0, 0]}, need_strata=True)
    assert (new.strata[0], new.missing.tolist()) == (4, [False, True])
    with pytest.raises(GlmpyError, match="no stratum 'd, 0'"):
        spec.new_rows({"y": [1], "g": ["d"], "t": [0]}, need_strata=True)


def test_reading_new_data_keeps_the_fits_classes_and_state():
    spec = read("g ~ center(x)", kind="classes", weights="t").spec
    with pytest.warns(DataWarning, match="Dropped 1 of 2"):
        new = spec.read({"g": ["c", None], "x": [1.0, 2.0], "t": [3, 4]})
    assert (new.response.y.tolist(), new.weights.tolist()) == ([[0, 0, 1]], [3])
    assert_allclose(new.design.to_array(), [[1 - X[6:].mean()]])
    assert not spec.read(FRAME.drop("t")).weighted
    with pytest.raises(GlmpyError, match="holds 'd', but the fit's classes"):
        spec.read({"g": ["d"], "x": [1.0]})


def test_events_coded_1_and_2_stay_so_when_new_rows_are_all_censored():
    spec = read_data(X[:2], [[1, 1], [2, 2]], Reading("survival")).spec
    assert spec.read(X[:2], [[1, 1], [2, 1]]).response.y[:, 2].tolist() == [0, 0]


def test_a_spec_survives_json_and_pickle_and_holds_no_rows():
    frame = with_nulls(pl.concat([FRAME] * 500), g=[0], x=[1])
    formula = "t > 0 ~ . + ns(x, 3):C(g, contr.sum) + pmin(y, Inf) + offset(y / 2)"
    data = read(formula, frame, "binary", na_action="impute")
    data.spec.new_rows(frame)
    saved, pickled = json.dumps(write_spec(data.spec), allow_nan=False), pickle.dumps(data.spec)
    assert len(saved) < 5000 and len(pickled) < 5000
    for spec in (read_spec(json.loads(saved)), pickle.loads(pickled)):
        assert_array_equal(spec.new_rows(frame).design.to_array(), data.design.to_array())
        assert spec.feature_names == data.spec.feature_names


def test_loading_takes_functions_only_from_its_argument():
    def twice(values):
        return 2 * values

    saved = write_spec(read_data("y ~ twice(x) + sqrt(x)", FRAME, Reading("numeric")).spec)
    with pytest.raises(GlmpyError, match="your function 'twice'"):
        read_spec(saved)
    loaded = read_spec(saved, {"twice": twice})
    assert_array_equal(loaded.new_rows(FRAME).design.to_array()[:, 0], 2 * X)
    for damaged in (json.loads(json.dumps(saved).replace("sqrt", "print")), {"formula": "y ~ x"}):
        with pytest.raises(GlmpyError, match="damaged"):
            read_spec(damaged, {"twice": twice})
