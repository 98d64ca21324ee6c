"""Where a default grid ends, and how far a tuning extends it."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference import MAIN, Case, simulate

import glmpy
from glmpy import cv_glmnet, glmnet

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")


def years(family, first=1990):
    rng = np.random.default_rng(0)
    year = rng.uniform(first, 2020, 1500)
    t = (year - year.mean()) / year.std()
    eta = 0.7 * t**2 + 0.5 * t - 0.5
    y = {
        "gaussian": eta + 0.1 * rng.normal(size=1500),
        "poisson": rng.poisson(np.exp(eta)),
        "binomial": eta + rng.logistic(size=1500) > 0,
    }[family]
    return {"year": year, "t": t, "y": y}


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("first", [1990, 2017])
def test_a_tuning_reaches_a_column_that_is_nearly_a_copy(family, alpha, first, route):
    data, options = years(family, first), {"family": family, "alpha": alpha, "nfolds": 5}
    wanted = cv_glmnet("y ~ t + I(t^2)", data, **options).best.cvm
    if alpha or first == 1990:  # ridge needs the square of the lasso's range of lambdas
        assert cv_glmnet("y ~ year + I(year^2)", data, **options).best.cvm < 1.01 * wanted


@pytest.mark.parametrize("name", ["gaussian", "binomial", "cox"])
@pytest.mark.parametrize("p", [6, 150])
@pytest.mark.parametrize("lift", [1e4, 1e9])
@pytest.mark.parametrize("how", ["factor", "scale"])
def test_one_column_cannot_keep_the_others_out(name, p, lift, how, route):
    case, sizes = simulate(name, p=p), np.r_[lift, np.ones(p - 1)]
    options = {"penalty_factor": 1 / sizes} if how == "factor" else {"standardize": False}
    lifted = Case(case.X * (sizes if how == "scale" else 1), case.y, case.options | options)
    fit = lifted.optimal_fit()
    assert fit.dev_ratio[-1] > 0.9 * case.fit().dev_ratio[-1]
    assert_allclose(np.diff(np.log(fit.lambdas)), np.log(fit.lambdas[1] / fit.lambdas[0]))


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("p", [6, 300])
def test_a_tiny_penalty_factor_tunes_as_none_does(store, p):
    case = simulate("gaussian", p=p, density=0.3)
    tiny, none = (
        cv_glmnet(store(case.X), case.y, penalty_factor=np.r_[v, np.ones(p - 1)], nfolds=4)
        for v in (1e-9, 0)
    )
    assert_allclose(tiny.compare_alphas()["cvm"], none.compare_alphas()["cvm"], rtol=0.02)


def test_a_column_that_explains_nearly_all_does_not_hide_the_rest():
    X = np.random.default_rng(0).normal(size=(300, 4))
    y = 1000 * X[:, 0] + X[:, 1] + 0.1 * X[:, 3]
    cv = cv_glmnet(X[:, :3] * [1e4, 1, 1], y, standardize=False, alpha=1)
    assert cv.best.cvm < 0.02


def test_a_grid_that_is_asked_for_keeps_its_length():
    case = simulate("gaussian")
    fit = case.fit(penalty_factor=[1e-9, 1, 1, 1, 1, 1], lambda_min_ratio=1e-3, nlambda=20)
    assert len(fit.lambdas) == 20


@pytest.mark.parametrize("name", MAIN)
def test_a_loose_tolerance_does_not_end_a_path_early(name, route):
    case = simulate(name, n=300, p=40)
    loose, tight = (case.fit(tol=tol) for tol in (1e-2, 1e-8))
    assert len(loose.lambdas) >= len(tight.lambdas)
    assert loose.dev_ratio[-1] == pytest.approx(tight.dev_ratio[-1], abs=1e-3)


@pytest.mark.parametrize("family", ["binomial", "multinomial", glmpy.families.Binomial("probit")])
def test_extension_does_not_chase_separation(family):
    losses = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        y = np.arange(2040) % 2
        X = rng.normal(size=(2040, 5)) + np.outer(y - 0.5, [3, 3, 0, 0, 0])
        cv = cv_glmnet(X[:40], y[:40], family=family, alpha=[0, 1], nfolds=5)
        assert all((fit.dev_ratio[:-1] < 0.9995).all() for fit in cv.fits.values())
        losses.append(cv.assess(X[40:], y=y[40:])["deviance"].item())
    assert np.mean(losses) < 0.25


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("n", [300, 3000])
def test_ridge_on_tall_data_reaches_its_optimum(name, n):
    case = simulate(name, n=n)
    cv = case.cv(alpha=0)
    whole = case.cv(alpha=0, lambdas=np.geomspace(cv.fit.lambdas[0], 1e-6, 200))
    assert cv.best.cvm < whole.best.cvm * (1 + 1 / n + 1e-3)


@pytest.mark.parametrize("noise", [1e-2, 1e-5])
def test_nearly_noiseless_data_reaches_its_optimum(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5))
    y = X[:, :3].sum(axis=1) + noise * rng.normal(size=200)
    assert cv_glmnet(X, y).best.cvm < 1.3 * noise**2
    counts = np.exp(y / 3 + 10)
    assert cv_glmnet(X, counts, family="gamma").best.cvm < 1.3 * (noise / 3) ** 2
    trials = np.c_[1e9 / (1 + np.exp(y)), 1e9 / (1 + np.exp(-y))]
    assert cv_glmnet(X, trials, family="binomial").best.cvm < 0.3 * noise**2


@pytest.mark.parametrize("classes", [2, 4, 6])
@pytest.mark.parametrize("options", [{}, {"upper_limits": 0.4}, {"standardize": False}], ids=str)
def test_the_multinomial_lasso_is_the_limit_of_the_elastic_net(classes, options, route):
    rng = np.random.default_rng(classes)
    X = rng.normal(size=(300, 5)) @ rng.normal(size=(5, 5))
    y = (X @ rng.normal(size=(5, classes)) / 3 + rng.gumbel(size=(300, classes))).argmax(1)
    options = options | {"family": "multinomial", "lambdas": [0.02, 0.002], "tol": 1e-10}
    one, other = (glmnet(Z, y, **options).beta for Z in (X, X[:, ::-1]))
    assert_allclose(one, other[::-1], atol=1e-5)
    assert_allclose(one, glmnet(X, y, alpha=1 - 1e-4, **options).beta, atol=2e-3)
    Case(X, y, options | {"tol": 1e-4}).optimal_fit(lambdas=None)
