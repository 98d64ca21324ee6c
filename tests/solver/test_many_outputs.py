"""Many classes, whose Hessian is kept in blocks, and many responses."""

import numpy as np
import pytest
import scipy.sparse
from reference import assert_optimal

import glmpy
from glmpy.solver import choice, engine, passes

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")


def classes(count, n=400, p=12, signal=0.5):
    """Correlated columns far from 0, a full set of dummies, and classes of unequal sizes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    eta = signal * X @ rng.normal(size=(p, count)) + np.eye(count)[0] * 2
    y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    y[: 4 * count] = np.arange(4 * count) % count
    return np.c_[X + 5, np.eye(3)[rng.integers(3, size=n)]], y


@pytest.fixture
def in_blocks(monkeypatch):
    monkeypatch.setattr(engine, "cheapest_route", lambda *_: "rows")
    monkeypatch.setattr(passes, "by_class", lambda *_: True)


@pytest.mark.parametrize("signal", [0.3, 5], ids=["mixed", "separable"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0},
        {"alpha": 0.3, "intercept": False},
        {"type_multinomial": "grouped"},
        {"lower_limits": -0.5, "upper_limits": 2},
        {"standardize": False, "tol": 1e-9},
        {"weights": np.arange(400) % 3},
    ],
    ids=str,
)
def test_fits_from_blocks_are_optimal(options, signal, in_blocks):
    X, y = classes(8, signal=signal)
    options = {"family": "multinomial", "nlambda": 15} | options
    assert_optimal(glmpy.glmnet(X, y, **options), X, y, **options)


def test_more_coefficients_than_a_whole_hessian_can_hold():
    X, y = classes(70, n=900, p=26)
    options = {"family": "multinomial", "nlambda": 8, "lambda_min_ratio": 0.01}
    fit = glmpy.glmnet(X, y, **options)
    assert fit.beta[..., 0].size > choice.LARGEST_HESSIAN
    assert len(fit.lambdas) == 8
    assert_optimal(fit, X, y, **options)


def test_tuning_from_blocks_agrees_with_the_columns_route(monkeypatch):
    X, y = classes(12)
    options = {"family": "multinomial", "alpha": [0.5, 1], "nfolds": 3, "nlambda": 12, "tol": 1e-7}
    options |= {"lambda_min_ratio": 0.01}
    found = glmpy.cv_glmnet(X, y, **options)
    monkeypatch.setattr(engine, "cheapest_route", lambda *_: "columns")
    wanted = glmpy.cv_glmnet(X, y, **options)
    np.testing.assert_allclose(found.results["cvm"], wanted.results["cvm"], rtol=1e-4)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("family", ["multinomial", "mgaussian"])
@pytest.mark.parametrize("limit", [np.inf, 0.1])
def test_twenty_outputs_are_optimal_on_each_route(family, store, limit, route):
    X, y = classes(20, n=200, p=20)
    X[:, ::2] *= X[:, ::2] > 7
    y = y if family == "multinomial" else np.eye(20)[y]
    options = {"family": family, "nlambda": 6, "lambda_min_ratio": 0.03, "upper_limits": limit}
    assert_optimal(glmpy.glmnet(store(X), y, **options), X, y, **options)
