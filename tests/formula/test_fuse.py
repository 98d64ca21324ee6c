"""fuse(), against a lasso on explicit steps and against isotonic regression."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Lasso

import glmpy
from glmpy import GlmpyError, cv_glmnet, glmnet

SIZES = ["small", "medium", "unused", "large", "huge"]
TIGHT = {"tol": 1e-10}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    n = 400
    x, z, size = rng.normal(size=n), rng.normal(size=n), rng.choice([0, 1, 3, 4], n)
    eta = 0.8 * (x > 0) - 0.5 * (x > 1) + 0.3 * z + 0.4 * (size > 1)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "k": rng.integers(0, 5, n) ** 2,
            "size": pl.Series([SIZES[k] for k in size], dtype=pl.Enum(SIZES)),
            "g": rng.choice(["a", "b"], n),
            "y": eta + rng.normal(size=n) / 2,
            "count": rng.poisson(np.exp(eta)),
            "w": rng.uniform(0.5, 2, n),
            "fold": np.arange(n) % 4,
        }
    )


def steps(x, breaks):
    return np.greater.outer(np.asarray(x), breaks).astype(float)


def quantiles(x, bins):
    return np.unique(np.quantile(np.asarray(x), np.arange(1, bins) / bins))


def test_it_is_a_lasso_on_steps_that_are_scaled_by_a_half(frame, route):
    fit = glmnet("y ~ fuse(x, bins=8) + z", frame, weights="w", lambdas=[0.02], **TIGHT)
    w, z = frame["w"].to_numpy(), frame["z"].to_numpy()
    X = np.column_stack(
        [steps(frame["x"], quantiles(frame["x"], 8)) * 2, z / np.cov(z, aweights=w, ddof=0) ** 0.5]
    )
    peer = Lasso(0.02, tol=1e-12, max_iter=10**5).fit(X, frame["y"], sample_weight=w)
    np.testing.assert_allclose(fit.predict(frame, s=0.02), peer.predict(X), atol=1e-7)


@pytest.mark.parametrize(
    ("term", "labels"),
    [
        ("fuse(k)", ["0.5", "2.5", "6.5", "12.5"]),
        ("fuse(k, breaks=c(1, 9))", ["1", "9"]),
        ("fuse(k, breaks=4)", ["4"]),
        ("fuse(size)", ["small", "medium", "large"]),
        ("fuse(factor(k))", ["0", "1", "4", "9"]),
        ("fuse(factor(g, levels=c('b', 'a')))", ["b"]),
    ],
)
def test_the_breaks(frame, term, labels):
    names = glmnet(f"y ~ {term}", frame, nlambda=2).feature_names
    assert list(names) == [f"{term}[>{text}]" for text in labels]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans())
def test_a_monotone_fit_with_no_penalty_is_isotonic_regression(seed, increasing):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 12, 60)
    data = {"x": x, "y": np.sin(x) + rng.normal(size=60), "w": rng.uniform(0.1, 3, 60)}
    way = "increasing" if increasing else "decreasing"
    fit = glmnet(f"y ~ fuse(x, monotone='{way}')", data, weights="w", lambdas=[0], **TIGHT)
    peer = IsotonicRegression(increasing=increasing).fit(x, data["y"], data["w"])
    np.testing.assert_allclose(fit.predict(data, s=0), peer.predict(x), atol=1e-6)


def test_monotone_and_limits_both_hold(frame):
    formula = "count ~ fuse(x, monotone='increasing')"
    fit = glmnet(formula, frame, family="poisson", upper_limits={"x": 0.1}, relax=True)
    for gamma in (0, 1):
        jumps = fit.coef(s=fit.lambdas[-1], gamma=gamma)["estimate"][1:]
        assert (jumps.min(), jumps.max()) == (0, pytest.approx(0.1))


@pytest.mark.parametrize("term", ["fuse(x, bins=6)", "fuse(x, bins=4):g", "fuse(k + (z > 2.4))"])
def test_each_fold_learns_its_own_breaks(frame, term):
    formula, options = f"count ~ z + {term}", {"family": "poisson", "lambdas": [0.01], **TIGHT}
    cv = cv_glmnet(formula, frame, foldid="fold", alpha=1, keep=True, **options)
    losses = []
    for fold in range(4):
        train, test = frame.filter(pl.col("fold") != fold), frame.filter(pl.col("fold") == fold)
        losses.append(glmnet(formula, train, **options).assess(test, s=0.01)["deviance"][0])
    assert cv.results["cvm"][0] == pytest.approx(np.mean(losses), rel=1e-7)


@pytest.fixture(scope="module")
def uneven(frame):
    """All rows give `rare` one break, fold 0 alone holds a level, and folds 0 and 1 some values."""
    row = np.arange(frame.height)
    rare = np.where(row < 12, row // 2 * 4 + row % 2 + 1, 0) * (row % 4 < 2)
    size = frame["size"].clone().scatter([0, 4, 8], "unused")
    return frame.with_columns(rare=rare, size=size, y=frame["y"] + rare / 4)


@pytest.mark.parametrize("term", ["fuse(rare, 4)", "fuse(rare, 9):g", "fuse(size)"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"group_terms": True},
        {"penalty_factor": {"z": 5}, "exclude": "k", "lower_limits": {"z": 0}},
        {"penalty_factor": {"z": 5}, "exclude": lambda X: ["k"]},
        {"adaptive": True, "penalty": "mcp"},
    ],
)
def test_a_fold_is_fitted_as_its_rows_alone_whatever_its_breaks(uneven, term, options):
    formula, options = f"y ~ {term} + z + k", {"lambdas": [0.003], "alpha": 0.5, **options, **TIGHT}
    cv = cv_glmnet(formula, uneven, foldid="fold", **options)
    nested = glmpy.nested_cv_glmnet(formula, uneven, foldid="fold", **options)
    losses, widths = [], {len(cv.feature_names)}
    for fold in range(4):
        train, test = uneven.filter(pl.col("fold") != fold), uneven.filter(pl.col("fold") == fold)
        fit = glmnet(formula, train, **options)
        losses.append(np.mean((fit.predict(test, s=0.003) - test["y"].to_numpy()) ** 2))
        widths.add(len(fit.feature_names))
    assert len(widths) > 1
    assert cv.results["cvm"][0] == pytest.approx(np.mean(losses), rel=1e-7)
    np.testing.assert_allclose(nested.results["loss"], losses, rtol=1e-7)


def test_halves_and_intervals_bear_folds_with_other_breaks(uneven):
    cv = cv_glmnet("y ~ fuse(rare, 4, monotone='increasing') + z", uneven, foldid="fold", alpha=1)
    assert dict(cv.stability().select("term", "frequency").rows())["z"] == 1
    bounds = cv.predict_interval(uneven)
    assert 0.85 < uneven["y"].is_between(bounds["lower"], bounds["upper"]).mean() < 0.95


@pytest.mark.parametrize(
    ("dtype", "breaks", "labels"),
    [
        (pl.Date, "bins=2", ["2020-01-02"]),
        (pl.Date, "breaks=c('2020-01-01', '2020-01-03')", ["2020-01-01", "2020-01-03"]),
        (pl.Date, "breaks=c(18262, 18262.5)", ["2020-01-01 00:00:00", "2020-01-01 12:00:00"]),
        (pl.Date, "breaks=c(18263, 1e9)", ["18263", "1e+09"]),
        (pl.Datetime("ms"), "bins=2", ["2020-01-02 12:00:00"]),
        (pl.Datetime("us", "Asia/Tokyo"), "breaks='2020-01-03'", ["2020-01-02 15:00:00+00:00"]),
    ],
)
def test_the_breaks_of_dates_are_written_as_dates(dtype, breaks, labels, tmp_path):
    days = pl.Series([dt.date(2020, 1, day) for day in (1, 2, 3, 4)]).cast(dtype)
    rows, term = pl.DataFrame({"day": days, "y": [1, 2, 4, 8]}), f"fuse(day, {breaks})"
    glmnet(f"y ~ {term}", rows, lambdas=[0.1]).save(tmp_path / "fit")
    fit = glmpy.load(tmp_path / "fit", data=rows)
    assert fit.feature_names == [f"{term}[>{label}]" for label in labels]
    assert fit.effects(0.1).to_frame()["level"][-1] in [f"({end}, Inf]" for end in labels]
    np.testing.assert_allclose(rows.select(fit.to_expr(0.1))["prediction"], fit.predict(rows, 0.1))


def test_an_interaction_with_a_factor_has_steps_for_each_level(frame):
    fit = glmnet("y ~ fuse(x, breaks=c(0, 1)):g", frame, lambdas=[0.01], **TIGHT)
    own = steps(frame["x"], [0, 1]) * 2
    X = np.hstack([own * (frame["g"] == level).to_numpy()[:, None] for level in "ab"])
    peer = Lasso(0.01, tol=1e-12).fit(X, frame["y"])
    np.testing.assert_allclose(fit.predict(frame, s=0.01), peer.predict(X), atol=1e-7)


def test_an_interaction_with_numbers_does_not_depend_on_their_units(frame):
    fits = [glmnet(f"y ~ fuse(x, 4):I({c} * z)", frame, lambdas=[0.05], **TIGHT) for c in (1, 1000)]
    np.testing.assert_allclose(*(fit.predict(frame, s=0.05) for fit in fits), atol=1e-8)


def test_levels_without_rows_and_gaps(frame):
    fit = glmnet("y ~ fuse(size) + fuse(x)", frame, lambdas=[0.001])
    new = pl.DataFrame({"size": ["unused", "large", None, "huge"], "x": [0.0, 0.0, 0.0, None]})
    unused, large, *gaps = fit.predict(new, s=0.001)
    assert unused == large
    assert np.isnan(gaps).all()
    alone = glmnet("y ~ fuse(size)", frame, lambdas=[0.001])
    with pytest.warns(UserWarning, match="never saw"):
        assert alone.predict({"size": ["vast"]}, s=0.001) == pytest.approx(frame["y"].mean())


def test_imputed_gaps(frame):
    gaps = frame.with_columns(pl.when(pl.col("z") < 1).then(pl.col("x", "size")).name.keep())
    cv = cv_glmnet("y ~ fuse(x) + fuse(size)", gaps, na_action="impute", alpha=1, nlambda=5, seed=0)
    filled = gaps.with_columns(pl.col("x").fill_null(pl.col("x").mean() - 1e-9))
    np.testing.assert_allclose(cv.predict(gaps), cv.predict(filled), equal_nan=False)


def test_the_summary_shows_the_bands_that_effects_does(frame):
    cv = cv_glmnet("y ~ fuse(x) + fuse(size) + z", frame, alpha=1, lambdas=[0.06])
    bands = cv.effects(terms=["fuse(x)", "fuse(size)"]).to_frame()
    assert "small to medium" in bands["level"]
    assert len(bands) < 12
    lines = [line.strip() for line in str(cv.summary()).splitlines()]
    for level, effect in bands.select("level", "effect").rows():
        (line,) = (line for line in lines if line.startswith(level))
        assert float(line.split()[-1]) == pytest.approx(effect, rel=1e-3)


def test_a_saved_fit_predicts_the_same(frame, tmp_path):
    fit = glmnet("y ~ fuse(x, monotone='increasing') * g + fuse(size)", frame, nlambda=9)
    fit.save(tmp_path / "fit")
    loaded = glmpy.load(tmp_path / "fit", data=frame)
    np.testing.assert_allclose(loaded.predict(frame, s=0.03), fit.predict(frame, s=0.03))


def test_streams_take_given_breaks_and_ordered_factors(frame):
    formula, options = "count ~ fuse(x, breaks=c(-1, 0, 1)) + fuse(size)", {"family": "poisson"}
    options |= {"lambdas": [0.02], **TIGHT}
    streamed = glmnet(formula, frame.lazy(), memory_limit=20_000, **options)
    assert streamed.passes > 1
    expected = glmnet(formula, frame, **options).predict(frame, s=0.02)
    np.testing.assert_allclose(streamed.predict(frame, s=0.02), expected, atol=1e-7)
    with pytest.raises(GlmpyError, match=r"fuse\(x\) learns from the rows"):
        glmnet("y ~ fuse(x)", frame.lazy(), memory_limit=5_000)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("fuse(x, breaks=c(2, 1))", "must increase"),
        ("fuse(x, breaks=c(1, 1))", "must increase"),
        ("fuse(x, breaks=c(1, Inf))", "finite numbers"),
        ("fuse(x, breaks='a')", "finite numbers"),
        ("fuse(x, 5, c(1, 2))", "not both"),
        ("fuse(x, bins=1)", "bins must be a whole number"),
        ("fuse(x, monotone='up')", "'increasing' or 'decreasing'"),
        ("fuse(x, monotone=TRUE)", "'increasing' or 'decreasing'"),
        ("fuse(g)", "text with no order"),
        ("fuse(size, bins=3)", "between levels"),
        ("fuse(0 * x)", "constant"),
        ("fuse(factor(0 * x))", "constant"),
        ("fuse(poly(x, 2))", "single column"),
        ("log(fuse(x))", "outermost call"),
        ("factor(fuse(x))", "outermost call"),
        ("fuse(x, monotone='increasing'):fuse(z, monotone='decreasing')", "both increase and"),
        ("fuse(x, monotone='increasing') * C(g, contr.sum)", "under contrasts"),
    ],
)
def test_bad_input_is_refused(frame, term, message):
    with pytest.raises(GlmpyError, match=message):
        glmnet(f"y ~ {term}", frame)
