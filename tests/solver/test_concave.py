"""MCP and SCAD, against their thresholding rules, their own KKT conditions and skglm."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import CONCAVITIES, FAMILIES, simulate
from scipy.optimize import linprog

import glmpy
from glmpy import ConvergenceWarning, GlmpyError, NoFiniteFitError, glmnet
from glmpy.families import Huber, Quantile

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
each_penalty = pytest.mark.parametrize("penalty", CONCAVITIES)


def threshold(penalty, z, level, a):
    """The minimizer of (b - z)^2 / 2 plus the penalty."""
    size = abs(z)
    if penalty == "mcp":
        bent = np.maximum(size - level, 0) / (1 - 1 / a)
    else:
        steep = ((a - 1) * size - a * level) / (a - 2)
        bent = np.where(size > 2 * level, steep, np.maximum(size - level, 0))
    return np.sign(z) * np.where(size > a * level, size, bent)


@each_penalty
@pytest.mark.parametrize("concavity", [None, 2.2, 30])
def test_orthogonal_columns_are_thresholded(penalty, concavity, route):
    rng = np.random.default_rng(0)
    X = np.linalg.qr(np.column_stack([np.ones(64), rng.normal(size=(64, 9))])).Q[:, 1:] * 8
    z = np.linspace(-2, 2.4, 9)
    fit = glmnet(X, 3 + X @ z, penalty=penalty, concavity=concavity, nlambda=30, tol=1e-10)
    expected = threshold(penalty, z[:, None], fit.lambdas, concavity or CONCAVITIES[penalty])
    assert_allclose(fit.beta, expected, atol=1e-8)
    between = threshold(penalty, z, 0.4, concavity or CONCAVITIES[penalty])
    assert_allclose(fit.coef(s=0.4)["estimate"][1:], between, atol=1e-7)


@each_penalty
def test_the_fits_are_skglms(penalty, route):
    stored = json.loads((Path(__file__).parents[1] / "skglm_results/concave.json").read_text())
    for family, peer in stored[penalty].items():
        case = simulate(family, 300, 8)
        fit = case.fit(penalty=penalty, lambdas=peer["lambdas"], tol=1e-9)
        assert_allclose(fit.beta.T * case.X.std(axis=0), peer["beta"], atol=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_stationary(name, route):
    case = simulate(name, 200, weights=True, offset=True)
    for penalty in CONCAVITIES:
        assert len(case.optimal_fit(penalty=penalty, nlambda=12).lambdas) == 12


@pytest.mark.parametrize("family", ["ordinal", Huber(), Quantile(0.7)])
def test_large_effects_are_not_shrunk(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = np.round(X @ [1, -1] + rng.normal(size=500)).clip(-3, 3)
    fit = glmnet(X, y, family=family, penalty="scad", lambdas=[0.02, 0], tol=1e-9)
    assert_allclose(fit.beta[:, 0], fit.beta[:, 1], rtol=1e-6)


OPTIONS = [
    {"alpha": 0.5},
    {"group_terms": np.arange(12) // 3},
    {"lower_limits": -0.05, "upper_limits": 0.3},
    {"penalty_factor": np.arange(12) % 3},
    {"adaptive": True},
    {"standardize": False},
    {"concavity": 2.01},
]


@pytest.mark.filterwarnings("ignore:.*no finite minimizer")
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(["gaussian", "binomial", "poisson", "multinomial", "mgaussian", "cox"]),
    st.sampled_from(list(CONCAVITIES)),
    st.lists(st.sampled_from(OPTIONS), max_size=3),
    st.sampled_from([1, 0.3]),
    st.integers(0, 99),
)
def test_any_options_are_stationary(name, penalty, chosen, density, seed):
    options = {key: value for option in chosen for key, value in option.items()}
    case = simulate(name, 150, 12, seed, weights=True, density=density)
    case.optimal_fit(penalty=penalty, nlambda=15, **options)


@each_penalty
def test_wide_data_is_stationary(penalty):
    assert simulate("gaussian", 60, 400).optimal_fit(penalty=penalty).df[-1] > 10


@each_penalty
def test_a_fit_does_not_depend_on_the_other_lambdas_asked_for(penalty):
    fit = simulate("gaussian", 40, 200).fit(penalty=penalty, lambdas=[0.1, 0.05, 0.02])
    together = fit.predict(np.eye(200), s=[0.3, 0.07, 0.03])
    alone = [fit.predict(np.eye(200), s=s) for s in (0.3, 0.07, 0.03)]
    assert_allclose(together, np.transpose(alone))


@each_penalty
def test_the_relaxed_fit_refits_the_chosen_columns(penalty):
    case = simulate("gaussian")
    fit = case.fit(penalty=penalty, relax=True, nlambda=20)
    columns = np.c_[np.ones(120), case.X[:, fit.beta[:, 3] != 0]]
    expected = columns @ np.linalg.lstsq(columns, case.y)[0]
    assert_allclose(fit.predict(case.X, s=fit.lambdas[3], gamma=0), expected)


@pytest.fixture
def claims():
    """Level c has no claim, so that nothing but a penalty keeps its effect finite."""
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=600), rng.choice(list("abc"), 600, p=[0.49, 0.49, 0.02])
    y = rng.poisson(np.exp(x / 2 + (g == "b") / 2)) * (g != "c")
    return pl.DataFrame({"y": y, "x": x, "g": g, "fold": np.arange(600) % 3})


@each_penalty
def test_a_path_ends_where_a_level_runs_away(claims, penalty, route):
    options = {"family": "poisson", "penalty": penalty, "nlambda": 12, "lambda_min_ratio": 0.02}
    with pytest.warns(ConvergenceWarning, match=r"no finite minimizer.*'g\[c\]'"):
        fit = glmnet("y ~ x + g", claims, **options)
    assert 2 < len(fit.lambdas) < 12
    assert abs(fit.beta).max() < 3
    assert len(glmnet("y ~ x + g", claims, alpha=0.9, **options).lambdas) == 12
    with pytest.raises(NoFiniteFitError):
        fit.coef(s=1e-3)


@pytest.mark.filterwarnings("ignore:.*no finite minimizer")
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([8, 30, 200]), st.sampled_from([1, 0.05]))
def test_no_fit_that_is_kept_has_flat_columns_that_separate(seed, p, density):
    case = simulate("binomial", 60, p, seed, density=density)
    fit = case.fit(penalty="mcp", nlambda=30)
    sizes = abs(fit.beta[:, -1]) * case.X.std(axis=0) * case.y.var()
    flat = np.c_[np.ones(60), case.X[:, sizes > 3 * fit.lambdas[-1]]]
    margins = flat * (2.0 * case.y - 1)[:, None]
    widest = linprog(-margins.sum(axis=0), -margins, np.zeros(60), bounds=(-1, 1))
    assert widest.fun > -1e-7


def test_a_class_that_one_column_separates_ends_the_path():
    case = simulate("multinomial", 150)
    X = np.column_stack([case.X, (case.y == case.y[0]) & (np.arange(150) < 40)])
    with pytest.warns(ConvergenceWarning, match="separated by 'x6'"):
        glmnet(X, case.y, family="multinomial", penalty="mcp")


def test_folds_streams_and_saved_fits_agree(claims, tmp_path):
    claims = claims.filter(pl.col("g") != "c")
    options = {"family": "poisson", "penalty": "mcp", "concavity": 4, "tol": 1e-8}
    options |= {"lambdas": [0.55, 0.45]}
    tuning = {"foldid": "fold", "alpha": 1, **options}
    cv = glmpy.cv_glmnet("y ~ x + g", claims, **tuning)
    streamed = glmnet("y ~ x + g", claims.lazy(), memory_limit=50_000, **options)
    assert streamed.passes > 1
    assert_allclose(streamed.beta, cv.fit.beta, atol=1e-7)
    total = 0
    for fold in range(3):
        train, test = (claims.filter((pl.col("fold") == fold) == held) for held in (False, True))
        total += glmnet("y ~ x + g", train, **options).assess(test)["deviance"] * len(test)
    assert_allclose(cv.results["cvm"], total / len(claims), rtol=1e-7)
    cv.save(tmp_path / "cv")
    loaded = glmpy.load(tmp_path / "cv", data=claims)
    assert_allclose(loaded.predict(claims, s=0.5), cv.predict(claims, s=0.5))
    assert "MCP, concavity 4" in str(loaded.summary())


def test_an_estimator_passes_the_penalty_on():
    case = simulate("gaussian")
    options = {"penalty": "scad", "concavity": 5, "alpha": 1, "lambdas": [0.3, 0.2]}
    estimator = glmpy.GlmnetRegressor(**options).fit(case.X, case.y)
    assert_allclose(estimator.predict(case.X), case.cv(**options).predict(case.X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "mcp", "concavity": 1}, "over 1 for penalty='mcp'"),
        ({"penalty": "scad", "concavity": 2}, "over 2 for penalty='scad'"),
        ({"penalty": "mcp", "concavity": np.inf}, "finite"),
        ({"penalty": "mcp", "concavity": "3"}, "finite"),
        ({"concavity": 3}, "concavity is for"),
        ({"penalty": "MCP"}, "penalty must be one of"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(GlmpyError, match=message):
        simulate("gaussian").fit(**options)
