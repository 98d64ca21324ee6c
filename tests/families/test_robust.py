"""Quantile and Huber fits, against scikit-learn, MASS and their own optimality conditions."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_optimal
from scipy.stats import median_abs_deviation
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

import glmpy
from glmpy import GlmpyError
from glmpy.design import Response
from glmpy.families import Huber, Quantile

R = json.loads((Path(__file__).parents[1] / "r_results/robust.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
BOTH = pytest.mark.parametrize("family", [Huber(), Quantile(0.5), Quantile(0.8)], ids=repr)
SLOPES = np.array([2.0, -1, 0.5])


def simulate(n=400, p=8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, 3 + X[:, :3] @ SLOPES + rng.normal(size=n), rng


def with_codes(y, rng):
    return np.where(rng.permutation(len(y)) < 0.05 * len(y), 99999, y)


RESPONSES = {
    "normal": lambda y, rng: y,
    "skewed": lambda y, rng: np.exp(y / 2),
    "heavy": lambda y, rng: y + rng.standard_cauchy(len(y)),
    "uneven": lambda y, rng: y + (y > 3) * rng.normal(0, 20, len(y)),
    "whole": lambda y, rng: np.round(y / 3),
    "mostly zero": lambda y, rng: np.maximum(y - 4.5, 0),
}


@pytest.mark.parametrize("tau", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("kind", RESPONSES)
def test_a_quantile_fit_is_within_a_percent_of_the_exact_minimum(kind, tau):
    X, y, rng = simulate(200, 20)
    y, w = RESPONSES[kind](y, rng), rng.integers(1, 4, len(y))
    lambdas = [0.3, 0.02, 0]
    options = {"weights": w, "lambdas": lambdas, "standardize": False}
    fit = glmpy.glmnet(X, y, family=Quantile(tau), **options)
    for k, s in enumerate(lambdas):
        exact = QuantileRegressor(quantile=tau, alpha=s).fit(X, y, w)
        ours, least = (
            mean_pinball_loss(y, eta, sample_weight=w, alpha=tau) + s * np.abs(b).sum()
            for eta, b in [(fit.predict(X, s), fit.beta[:, k]), (exact.predict(X), exact.coef_)]
        )
        assert least - 1e-7 <= ours <= 1.01 * least


@pytest.mark.parametrize("name, weights", [("rlm", None), ("weighted_rlm", "w")])
def test_huber_gives_the_fit_of_rlm(name, weights, route):
    rows, theirs = pl.DataFrame(R["data"]), R[name]
    options = {"weights": weights, "lambdas": [0]}
    fit = glmpy.glmnet("y ~ a + b + g", rows, family=Huber(theirs["shape"]), **options)
    np.testing.assert_allclose(fit.predict(rows[:20], 0), theirs["link"], atol=1e-7)
    learnt = glmpy.glmnet("y ~ a + b + g", rows, family=Huber(), **options)
    assert learnt.family.delta == pytest.approx(theirs["shape"], rel=0.08)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(60, 4), (40, 70)]),
    alpha=st.sampled_from([0, 0.4, 1]),
    intercept=st.booleans(),
)
def test_huber_fits_meet_their_kkt_conditions(seed, shape, alpha, intercept):
    X, y, rng = simulate(*shape, seed)
    offset = rng.normal(size=len(y))
    options = {"alpha": alpha, "offset": offset, "intercept": intercept, "nlambda": 8}
    fit = glmpy.glmnet(X, y, family=Huber(), tol=1e-7, **options)
    errors = (y - offset)[:, None] - fit.intercepts - X @ fit.beta
    pull = errors.clip(-fit.family.delta, fit.family.delta) / len(y)
    spread = 1.4826 * median_abs_deviation(y - offset)
    slopes = X.T @ pull - fit.lambdas * (1 - alpha) * fit.beta / spread
    level = alpha * fit.lambdas
    allowed = np.where(fit.beta == 0, slopes.clip(-level, level), level * np.sign(fit.beta))
    np.testing.assert_allclose(slopes, allowed, atol=1e-6)
    np.testing.assert_allclose(intercept * pull.sum(axis=0), 0, atol=1e-6)


@pytest.mark.parametrize("tau", [0.02, 0.5, 0.7])
def test_the_smoothed_loss_is_a_convolution_of_the_check_loss(tau):
    errors, shifts = np.linspace(-2, 2, 801), np.linspace(-1, 1, 2001)
    kernel = (1 - shifts**2) / (1 - shifts**2).sum()
    moved = errors[:, None] + 0.7 * shifts
    expected = np.maximum(tau * moved, (tau - 1) * moved) @ kernel
    eta, slopes = -errors[:, None, None], np.empty((len(errors), 1, 1))
    values = Quantile(tau, 0.7).loss(Response(np.zeros(1)), None).values(eta, np.ones(1), slopes)
    np.testing.assert_allclose(values, expected - expected.min(), atol=1e-5)
    np.testing.assert_allclose(slopes.ravel(), -np.gradient(expected, errors), atol=1e-4)


@BOTH
@pytest.mark.parametrize("unit, origin", [(1e-9, 0), (1e9, 0), (1, 1e8)])
def test_the_responses_units_do_not_matter(family, unit, origin, route):
    X, y, _ = simulate()
    plain, scaled = (
        glmpy.cv_glmnet(X, values, family=family, alpha=0.5, nlambda=20, nfolds=3)
        for values in (y, unit * y + origin)
    )
    np.testing.assert_allclose((scaled.predict(X) - origin) / unit, plain.predict(X), atol=1e-3)


@BOTH
@pytest.mark.parametrize("shape", [(400, 8), (150, 200)])
def test_missing_value_codes_spoil_neither_the_tuning_nor_the_pilot(family, shape):
    X, y, rng = simulate(*shape)
    clean, coded = (
        glmpy.cv_glmnet(X, values, family=family, alpha=1, nfolds=5)
        for values in (y, with_codes(y, rng))
    )
    assert coded.fit.family.shape == pytest.approx(clean.fit.family.shape, rel=0.5)
    for s in ("min", "1se"):
        assert np.std(coded.predict(X, s) - clean.predict(X, s)) < 0.6


def test_codes_stay_out_of_cvsd_in_a_stream_and_in_a_saved_tuning(tmp_path):
    X, y, rng = simulate(p=3)
    rows = pl.DataFrame(X).with_columns(y=with_codes(y, rng))
    options = {"family": Huber(), "alpha": 1, "nfolds": 3, "nlambda": 3}
    streamed = glmpy.cv_glmnet("y ~ .", rows.lazy(), memory_limit=35_000, **options)
    assert streamed.fit.passes
    streamed.save(tmp_path / "cv.glmpy")
    results = glmpy.load(tmp_path / "cv.glmpy").results
    assert results["cvm"].min() > 1000 and results["cvsd"].max() < 1
    held = glmpy.cv_glmnet("y ~ .", rows, **options).results
    np.testing.assert_allclose(results["cvsd"], held["cvsd"], rtol=0.01)


@pytest.mark.parametrize("signal", [1, 1000])
def test_delta_follows_the_noise_and_not_the_signal(signal):
    X, y, rng = simulate(1000)
    y = with_codes(y + (signal - 1) * X[:, 0], rng)
    assert glmpy.glmnet(X, y, family=Huber()).family.delta == pytest.approx(1.43, rel=0.15)


@BOTH
def test_each_fold_is_fitted_at_its_own_shape_and_scored_at_that_of_all_rows(family, route):
    X, y, rng = simulate(300)
    fold = np.arange(len(y)) % 3
    y += (fold == 0) * rng.normal(0, 5, len(y))
    options = {"family": family, "lambdas": [0.1, 0.01], "alpha": 0.5, "tol": 1e-9}
    cv = glmpy.cv_glmnet(X, y, foldid=fold, **options)
    errors = np.empty((len(y), 2))
    for out in (fold == k for k in range(3)):
        errors[out] = y[out, None] - glmpy.glmnet(X[~out], y[~out], **options).predict(X[out])
    if isinstance(family, Huber):
        delta, size = cv.fit.family.delta, np.abs(errors)
        losses = np.where(size < delta, size**2 / 2, delta * (size - delta / 2))
    else:
        losses = np.maximum(family.tau * errors, (family.tau - 1) * errors)
    np.testing.assert_allclose(cv.results["cvm"], losses.mean(axis=0), rtol=1e-6)


@BOTH
def test_levels_of_one_or_two_far_rows_have_an_unpenalized_fit(family, route):
    X, y, _ = simulate(100)
    y[:3] += [500, -300, 300]
    rows = pl.DataFrame({"y": y, "x": X[:, 0], "g": ["one", "two", "two"] + ["many"] * 97})
    eta = glmpy.glmnet("y ~ x + g", rows, family=family, lambdas=[0]).predict(rows, 0)
    assert eta[0] == pytest.approx(y[0], abs=0.5)
    assert y[1] - 1 < eta[1] < y[2] + 10


@BOTH
def test_a_constant_response_is_fitted_exactly(family):
    X, *_ = simulate(30)
    with pytest.warns(glmpy.DataWarning, match="constant"):
        fit = glmpy.glmnet(X, np.full(30, 7.0), family=family)
    np.testing.assert_allclose(fit.predict(X, 0), 7, rtol=1e-14)


@pytest.mark.parametrize(
    "make, name",
    [
        *((lambda tau=tau: Quantile(tau), "tau") for tau in (0, 1, -0.1, 50, np.nan, "0.5", None)),
        (lambda: Quantile(0.5, bandwidth=0), "bandwidth"),
        *((lambda delta=delta: Huber(delta), "delta") for delta in (0, -1, np.inf, "auto")),
    ],
)
def test_a_bad_parameter_is_named(make, name):
    with pytest.raises(GlmpyError, match=name):
        make()


@pytest.mark.parametrize("shape", [(150, 40), (60, 120)])
def test_small_lambdas_that_fit_the_codes_still_reach_the_minimum(shape, route):
    X, y, rng = simulate(*shape)
    y, lambdas = with_codes(y, rng), [0.05, 0.01, 0.001]
    fit = glmpy.glmnet(X, y, family=Quantile(0.9), lambdas=lambdas)
    assert_optimal(fit, X, y, family=Quantile(0.9))
    exact = QuantileRegressor(quantile=0.9, alpha=lambdas[-1]).fit(X, y)
    assert np.abs(exact.coef_).max() > 1000
    ours, least = (
        mean_pinball_loss(y, eta, alpha=0.9) + lambdas[-1] * np.abs(b).sum()
        for eta, b in [(fit.predict(X)[:, -1], fit.beta[:, -1]), (exact.predict(X), exact.coef_)]
    )
    assert ours == pytest.approx(least, rel=1e-3)


@pytest.mark.parametrize("family", [Huber(), Huber(2), Quantile(0.5), Quantile(0.9)], ids=repr)
@pytest.mark.parametrize("size", [3, 30])
def test_codes_do_not_decide_a_pooled_sd(family, size):
    X, y, rng = simulate(900, 3)
    g = np.arange(900) // size
    effects = rng.normal(size=g[-1] + 1)
    rows = pl.DataFrame(X).with_columns(g=g, y=with_codes(y + effects[g], rng))
    fit = glmpy.glmnet("y ~ . + pool(g)", rows, family=family, lambdas=[0.001])
    assert fit.pooled_sd["pool(g)"] == pytest.approx(effects.std(), rel=0.3)
    assert np.abs(fit.beta[3:, 0] - effects).mean() < 0.9
