"""Information criteria, against R, the trace formula and Stein's divergence."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import glmpy
from glmpy import GlmpyError, datasets, families, glmnet

FROM_R = json.loads((Path(__file__).parents[1] / "r_results" / "criteria.json").read_text())
BIRDS, PEOPLE = datasets.load_penguins().drop_nulls(), datasets.load_doctor_visits().drop_nulls()
SETTINGS = {
    "gaussian": (BIRDS, {}),
    "weighted": (BIRDS, {"weights": "bill_length_mm"}),
    "no_intercept": (BIRDS, {}),
    "gamma": (BIRDS, {"family": "gamma"}),
    "inverse_gaussian": (BIRDS, {"family": families.InverseGaussian()}),
    "binomial": (BIRDS, {"family": "binomial"}),
    "poisson": (PEOPLE, {"family": "poisson"}),
    "negative_binomial": (PEOPLE, {"family": families.NegativeBinomial(1.5)}),
    "multinomial": (PEOPLE, {"family": "multinomial"}),
    "cox": (datasets.load_breast_cancer().drop_nulls(), {"family": "cox"}),
}


def sparse_truth(n, p, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) / 2
    return x, x[:, :3] @ [2, -2, 1.5] + rng.normal(size=n)


@pytest.mark.parametrize("name", FROM_R)
def test_at_lambda_0_models_differ_as_in_r(name):
    data, options = SETTINGS[name]
    ours = [
        glmnet(formula, data, lambdas=[0], tol=1e-9, **options).criteria()["aic", "bic"].row(0)
        for formula, *_ in FROM_R[name]
    ]
    theirs = [values for _, *values in FROM_R[name]]
    assert np.subtract(*ours) == pytest.approx(np.subtract(*theirs), abs=1e-4)


def test_negative_binomials_of_two_thetas_differ_as_their_likelihoods():
    gaps = []
    for theta in (0.5, 3):
        fit = glmnet("visits ~ age", PEOPLE, family=families.NegativeBinomial(theta), lambdas=[0])
        chance = theta / (theta + fit.predict(PEOPLE, 0))
        likelihood = stats.nbinom.logpmf(PEOPLE["visits"], theta, chance).sum()
        gaps.append(fit.criteria()["aic"].item() + 2 * likelihood)
    assert gaps == pytest.approx([4, 4])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([8, 90]), st.sampled_from(["gaussian", "binomial"]))
def test_ridge_has_the_trace_formula(seed, p, family):
    (x, y), w = sparse_truth(40, p, seed), np.random.default_rng(seed).integers(0, 4, 40)
    y, factors = y if family == "gaussian" else y > 0, np.r_[np.ones(p - 1), 0]
    options = {"family": family, "weights": w, "penalty_factor": factors, "standardize": False}
    fit = glmnet(x, y, alpha=0, lambdas=[3, 0.2], **options)
    z = np.c_[np.ones(40), x]
    for strength, df in fit.criteria()["lambda", "df"].rows():
        mean = fit.predict(x, strength)
        hessian = z.T * w * (1 if family == "gaussian" else mean * (1 - mean)) @ z / w.sum()
        ridge = strength * np.diag(np.r_[0, fit.penalty_factor])
        assert df == pytest.approx(np.linalg.solve(hessian + ridge, hessian).trace() - 1)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.5},
        {"alpha": 1, "group_terms": [0, 0, 1, 1, 1, 2]},
        {"alpha": 0.7, "upper_limits": 0.5, "intercept": False},
        {"alpha": 0.9, "family": "mgaussian"},
    ],
)
def test_df_is_how_far_the_fit_follows_the_response(options):
    x, y = sparse_truth(20, 6)
    y = np.c_[y, y[::-1]] if "family" in options else y
    options = {"lambdas": [0.3], "tol": 1e-12, "standardize_response": False, **options}
    fit, moved = glmnet(x * 3, y, **options), 0
    for step in 1e-5 * np.eye(y.size).reshape(-1, *y.shape):
        change = glmnet(x * 3, y + step, **options).predict(x * 3, 0.3) - fit.predict(x * 3, 0.3)
        moved += (change * step).sum() / 1e-10
    intercepts = y[0].size * options.get("intercept", True)
    assert fit.criteria()["df"].item() == pytest.approx(moved - intercepts, abs=1e-3)


def test_a_name_picks_the_least_criterion_among_fits_far_from_perfect():
    x, y = sparse_truth(60, 200)
    fit = glmnet(x, y)
    table = fit.criteria()
    assert table.sort("aic")["df"][0] > 30
    for name in ("aic", "bic", "ebic"):
        best = table.filter(pl.col("df") <= 30).sort(name)["lambda"][0]
        assert fit.coef(name).equals(fit.coef(best))
    assert (table["ebic"] - table["bic"]).to_numpy() == pytest.approx(2 * np.log(200) * fit.df)
    assert fit.coef("ebic", nonzero=True)["term"].to_list()[:4] == ["(Intercept)", "x0", "x1", "x2"]
    with pytest.raises(GlmpyError, match="over half"):
        glmnet(x, y, alpha=0, lambdas=[0.01]).coef("aic")


def test_a_saved_lasso_needs_no_rows_and_ridge_asks_for_them(tmp_path):
    lasso, ridge = (glmnet("body_mass_g ~ .", BIRDS, alpha=alpha) for alpha in (1, 0))
    assert pickle.loads(pickle.dumps(lasso)).criteria().equals(lasso.criteria())
    ridge.save(path := tmp_path / "fit.glmpy")
    assert glmpy.load(path, BIRDS).criteria().equals(ridge.criteria())
    with pytest.raises(GlmpyError, match=r"criteria\(\) needs the training data"):
        glmpy.load(path).criteria()


@pytest.mark.parametrize(("family", "alpha"), [("gaussian", 0.3), ("poisson", 1)])
def test_a_stream_gives_what_memory_does(family, alpha):
    options = {"family": family, "alpha": alpha, "lambdas": [1, 0.1], "tol": 1e-8}
    streamed = glmnet("visits ~ .", PEOPLE.lazy(), memory_limit=200_000, **options)
    assert streamed.passes
    expected = glmnet("visits ~ .", PEOPLE, **options).criteria().to_numpy()
    assert streamed.criteria().to_numpy() == pytest.approx(expected)


def test_what_has_no_criteria_is_refused_by_name():
    with pytest.raises(GlmpyError, match=r"needs a likelihood.*Tweedie"):
        glmnet("visits ~ age", PEOPLE, family=families.Tweedie(1.5)).criteria()
    options = {"family": "poisson", "alpha": 0.5, "nlambda": 2, "memory_limit": 200_000}
    with pytest.raises(GlmpyError, match="cannot be streamed"):
        glmnet("visits ~ .", PEOPLE.lazy(), **options).criteria()


@pytest.mark.parametrize("family", ["ordinal", "cox"])
def test_ridge_s_df_follows_from_how_its_coefficient_moves_with_lambda(family):
    """With one column, d log(b) / d log(lambda) is df - 1."""
    x, y = sparse_truth(80, 3)
    y = np.digitize(y, [-2, 0, 2]) if family == "ordinal" else glmpy.Surv(np.exp(-y), y > -2)
    fit = glmnet(x[:, 0], y, family=family, alpha=0, lambdas=[0.2001, 0.2, 0.1999], tol=1e-10)
    slope = np.log(fit.beta[0, 0] / fit.beta[0, 2]) / np.log(0.2001 / 0.1999)
    assert fit.criteria()["df"][1] == pytest.approx(1 + slope, abs=1e-4)


def test_a_group_that_mcp_no_longer_shrinks_counts_in_full():
    x, y = sparse_truth(200, 6)
    fit = glmnet(x, y, penalty="mcp", group_terms=[0, 0, 0, 1, 1, 1], lambdas=[0.3])
    assert fit.criteria()["df"].item() == 3
