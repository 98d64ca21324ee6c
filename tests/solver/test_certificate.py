"""What passes as converged, and what is reported as failed."""

import warnings

import numpy as np
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose
from reference import FAMILIES, MAIN, Case, simulate
from scipy.optimize import linprog

import glmpy
from glmpy import families


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("p", [6, 200])
def test_the_reported_residual_is_the_true_one(name, p, route):
    case = simulate(name, p=p, weights=True, offset=True)
    options = {"alpha": 0.7, "tol": 1e-3, "nlambda": 6, "lambda_min_ratio": 0.2}
    fit = case.fit(**options)
    residual = reference.kkt(fit, case.X, case.y, **case.options | options).residual
    assert residual.max() > 1e-9 * fit.lambda_max
    assert_allclose(fit.kkt, residual, rtol=1e-3, atol=1e-10 * fit.lambda_max)


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("seed", range(3))
def test_wide_ridge_meets_the_tolerance_of_each_column(name, seed):
    case = simulate(name, n=40, p=300, seed=seed)
    case.X[:, :150] *= 10.0 ** np.random.default_rng(seed).uniform(-4, 3, 150)
    options = case.options | {"alpha": 0, "standardize": False, "nlambda": 8}
    fit = case.fit(**options)
    objective = reference.Objective(case.X, case.y, **options)
    unit = np.r_[1, case.X.std(axis=0)][:, None]
    allowed = 4e-4 * np.abs(objective.null_gradient() / unit).max()
    for k, strength in enumerate(fit.lambdas):
        b = objective.standardized(fit.intercepts[..., k], fit.beta[..., k])
        gaps = objective.evaluate(b)[1] + strength * objective.l2[:, None] * b
        assert np.abs(gaps / unit).max() <= allowed


@pytest.mark.parametrize(
    "name", ["gaussian-inverse", "gamma-inverse", "inverse-gaussian-canonical"]
)
@pytest.mark.parametrize("seed", range(8))
def test_rounding_error_never_excuses_more_than_the_default_tolerance(name, seed, route):
    case = simulate(name, n=40, seed=seed)
    case.options["weights"] = 10 ** np.random.default_rng(seed).uniform(-10, 10, 40)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", glmpy.ConvergenceWarning)
        fit = case.fit(nlambda=20, lambda_min_ratio=1e-4)
    assert (fit.kkt <= 1e-4 * np.minimum(fit.lambda_max, 100 * fit.lambdas)).all()


@pytest.mark.parametrize("seed", [121, 311, 896, 981, *range(8)])
def test_a_fit_on_the_edge_of_separation_is_refused_when_a_linear_program_says_so(seed, route):
    rng = np.random.default_rng(seed)
    n = rng.choice([20, 40, 80])
    X = rng.normal(size=(n, int(n * rng.uniform(0.55, 0.95))))
    X = X * (rng.random(X.shape) < 0.3) if seed % 3 == 0 else X
    y, Z = rng.poisson(1.0, n), np.c_[np.ones(n), X]
    zero, rest = Z[y == 0], Z[y > 0]
    falls = linprog(zero.sum(axis=0), zero, 0 * zero[:, 0], rest, 0 * rest[:, 0], (-1, 1)).fun
    case = Case(X, y * 1.0, {"family": "poisson", "lambdas": [0]})
    if falls < -1e-6:
        with pytest.raises(glmpy.NoFiniteFitError):
            case.fit()
    else:
        assert len(case.optimal_fit().lambdas) == 1


@pytest.mark.parametrize("name", ["gaussian", "binomial"])
def test_a_fit_off_the_grid_obeys_maxit(name):
    case = simulate(name, p=40)
    top = case.fit(nlambda=1).lambda_max
    with pytest.raises(glmpy.GlmpyError, match="maxit=1 "):
        case.fit(lambdas=[top], maxit=1).coef(1e-3 * top)


class Counts(families.Family):
    def linkfun(self, mu):
        return np.log(mu)

    def linkinv(self, eta):
        return np.exp(eta)

    def mu_eta(self, eta):
        return np.exp(eta)

    def variance(self, mu):
        return mu

    def deviance(self, y, mu):
        return 2 * (y * np.log(np.maximum(y, 1) / mu) - y + mu)


@pytest.mark.parametrize("base", [Counts, families.Poisson])
@pytest.mark.parametrize(
    ("method", "wrong"),
    [
        ("variance", lambda self, mu: mu + mu**2 / 50),
        ("variance", lambda self, mu: 2 * mu),
        ("deviance", lambda self, y, mu: (y - mu) ** 2),
        ("mu_eta", lambda self, eta: np.exp(-eta)),
    ],
)
def test_a_family_that_contradicts_itself_is_refused(base, method, wrong):
    case = simulate("poisson")
    assert_allclose(case.fit(family=Counts()).beta, case.fit().beta, atol=1e-3)
    with pytest.raises(glmpy.GlmpyError, match="derivative"):
        case.fit(family=type("Mine", (base,), {method: wrong})())


@pytest.mark.parametrize(
    ("family", "y", "eta", "wanted"),
    [
        (families.NegativeBinomial(2), 0, 9999, 4 * (9999 - np.log(2))),
        (families.Gamma(), 1, 9999, 2 * (9999 - 1)),
        (families.Poisson(), 0, 705, 2 * np.exp(705)),
        (families.Poisson(), 1, 9999, np.inf),
        (families.Gaussian("log"), 1, 705, np.inf),
        (families.InverseGaussian(), 1, -800, np.inf),
    ],
)
def test_a_deviance_is_right_far_out(family, y, eta, wanted):
    fit = glmpy.glmnet([0, 0, 1, 1], [1, 1, np.e, np.e], family=family, lambdas=[0])
    assert fit.assess([eta], 0, y=[y])["deviance"].item() == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "multinomial"])
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
def test_without_an_intercept_a_constant_column_is_fitted(name, store, route):
    case = simulate(name)
    X = store(np.c_[np.full(120, -3.0), case.X])
    fit = Case(X, case.y, case.options).optimal_fit(intercept=False, lambdas=[0.01, 0])
    assert_allclose(fit.predict(X, 0), case.fit(lambdas=[0]).predict(case.X, 0), atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_dependent_unpenalized_columns_do_not_drift_at_a_tight_tolerance(seed):
    rng = np.random.default_rng(seed)
    g, f, z = rng.integers(3, size=300), rng.integers(3, size=300), rng.normal(size=300)
    X = np.c_[np.eye(3)[g], np.eye(3)[f], np.eye(9)[3 * g + f], z]
    y = np.exp(0.5 * z + (g == 0) + rng.normal(size=300))
    options = {"penalty_factor": [0] * 15 + [1], "nlambda": 5, "tol": 1e-9}
    fit = Case(X, y, options).optimal_fit()
    assert len(fit.lambdas) == 5 and np.abs(fit.beta).max() < 50
