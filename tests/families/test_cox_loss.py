"""Cox's compiled loss, however far apart the links are."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import glmpy
from glmpy.design import Response
from glmpy.families.cox import Cox


def by_definition(y, strata, w, eta, efron):
    """Half the deviance and its gradient, one term of the partial likelihood at a time."""
    (start, stop, event), loss = y.T, 0.0
    dead = (event > 0) & (w > 0)
    gradient = -w * dead
    for stratum, time in set(zip(strata[dead], stop[dead], strict=True)):
        rows = np.flatnonzero((strata == stratum) & (start < time) & (stop >= time) & (w > 0))
        dying, link = dead[rows] & (stop[rows] == time), eta[rows] - eta[rows].max()
        total, count = w[rows] @ dying, dying.sum()
        loss -= (w[rows] * dying) @ link
        for part in np.arange(count) / count * efron:
            shares = w[rows] * (1 - part * dying)
            log_risk = logsumexp(link, b=shares)
            loss += total / count * (log_risk - np.log(total * (1 - part)))
            gradient[rows] += total / count * shares * np.exp(link - log_risk)
    return loss, gradient


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    spread=st.sampled_from([1, 30, 400, 1e4, 1e100]),
    ignored=st.sampled_from([0, 1e300, np.inf, -np.inf, np.nan]),
    n_strata=st.integers(1, 4),
    late=st.booleans(),
    ties=st.sampled_from(["efron", "breslow"]),
)
def test_value_and_gradient_follow_the_definition(seed, spread, ignored, n_strata, late, ties):
    rng, n = np.random.default_rng(seed), 30
    stop = rng.integers(1, 12, n)
    start = stop - rng.integers(1, 6, n) if late else np.full(n, -np.inf)
    y, strata = np.column_stack([start, stop, rng.random(n) < 0.7]), rng.integers(n_strata, size=n)
    w = rng.uniform(0.1, 3, n) * (rng.random(n) < 0.8)
    eta = np.where(w > 0, rng.normal(size=n) + spread * rng.integers(-2, 3, n), ignored)
    gradient = np.empty((1, 1, n))
    loss = Cox(ties).loss(Response(y.astype(float), strata), None)
    value = loss.values(eta[None, None], w, gradient)
    wanted = by_definition(y, strata, w, eta, ties == "efron")
    assert_allclose(value[0], wanted[0], rtol=1e-9, atol=1e-9)
    assert_allclose(gradient[0, 0], wanted[1], atol=1e-8)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 3))
    return X, np.ceil(20 * rng.exponential(np.exp(-X[:, 0]))), np.ones(150)


@pytest.mark.parametrize("late", [False, True])
def test_a_fit_may_have_hazard_ratios_past_float64(rows, late, route):
    """A row that fails first and alone, at a huge risk, adds nothing to the likelihood."""
    X, time, event = rows
    X[0, 0], time[0] = 9999, 0.5
    y = np.column_stack([np.floor(time / 3)] * late + [time, event])
    options = {"family": "cox", "lambdas": [0], "tol": 1e-8}
    fit, rest = glmpy.glmnet(X, y, **options), glmpy.glmnet(X[1:], y[1:], **options)
    assert_allclose(fit.beta, rest.beta, atol=1e-5)
    curves = (model.survival(X[1:5], 0, [1, 9]).probabilities for model in (fit, rest))
    assert_allclose(*curves, atol=1e-4)


@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
def test_an_outlier_leaves_the_held_out_deviance_finite(rows):
    X, time, event = rows
    y, options = np.column_stack([time, event]), {"family": "cox", "lambdas": [0.1, 0.01]}
    fit = glmpy.glmnet(X, y, **options)
    X[0, 0] = 9999
    link, full = fit.predict(X, 0.01, "link"), np.column_stack([np.full(150, -np.inf), y])
    wanted = by_definition(full, np.zeros(150), np.ones(150), link, True)[0]
    assert fit.assess(X, 0.01, y=y)["deviance"].item() == pytest.approx(2 * wanted / 150)
    cv = glmpy.cv_glmnet(X, y, alpha=1, nfolds=3, **options)
    assert cv.fold_results["loss"].is_finite().sum() == 6
