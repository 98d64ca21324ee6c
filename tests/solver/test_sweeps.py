"""Sweeps over a wide working set. They run in float32, which must never show in a result."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import MAIN, Case, assert_optimal, simulate

import glmpy

pytestmark = pytest.mark.filterwarnings("error::glmpy.ConvergenceWarning")
ROUNDED = [*MAIN, "multinomial-grouped"]


@pytest.mark.parametrize("name", ROUNDED)
@pytest.mark.parametrize("n", [47, 48, 49])
@pytest.mark.parametrize("tol", [1e-4, 1e-6, 1e-10])
def test_groups_of_every_size_meet_the_kkt_conditions(name, n, tol):
    labels = np.repeat(np.arange(40), np.arange(40) % 13 + 1)
    case = simulate(name, n=n, p=len(labels), weights=True, offset=True)
    fit = case.optimal_fit(group_terms=labels, alpha=0.9, nlambda=25, tol=tol)
    assert fit.df[-1] > n


@pytest.mark.parametrize("name", ROUNDED)
@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_columns_beyond_the_range_of_float32(name, unit):
    case = simulate(name, n=50, p=300)
    options = {"group_terms": np.arange(300) // 3, "standardize": False, "nlambda": 15}
    fit = Case(case.X * unit, case.y, case.options).optimal_fit(**options)
    assert_allclose(fit.dev_ratio, case.fit(**options).dev_ratio, atol=2e-3)


@pytest.mark.parametrize("name", ["gaussian", "mgaussian"])
@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_a_response_beyond_the_range_of_float32(name, unit):
    case = simulate(name, n=50, p=300)
    fit = Case(case.X, case.y * unit, case.options).optimal_fit(nlambda=15)
    assert_allclose(fit.dev_ratio, case.fit(nlambda=15).dev_ratio, atol=2e-3)


@pytest.mark.parametrize("name", ROUNDED)
@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
def test_a_huge_row_of_no_weight_changes_nothing(name, store):
    case = simulate(name, n=50, p=300, weights=True, density=0.3)
    case.options["weights"][7], case.X[7] = 0, 1e50
    options = {"group_terms": np.arange(300) // 4, "nlambda": 15}
    fit = Case(store(case.X), case.y, case.options).fit(**options)
    rest = case[np.arange(50) != 7]
    assert_optimal(fit, rest.X, rest.y, **rest.options | options)
    assert len(fit.lambdas) == len(rest.fit(**options).lambdas)


@pytest.mark.parametrize("name", ROUNDED)
def test_threads_leave_every_bit_of_a_wide_path_as_it_is(name):
    case = simulate(name, n=200, p=2000)
    options = {"group_terms": np.arange(2000) // 20, "nlambda": 12, "lambda_min_ratio": 0.15}
    alone = case.optimal_fit(n_jobs=1, **options)
    assert alone.df[-1] > 300
    for n_jobs in (2, 3):
        assert_array_equal(case.fit(n_jobs=n_jobs, **options).beta, alone.beta)


@pytest.mark.parametrize("strata", [1, 4])
@pytest.mark.parametrize(("times", "ties"), [(4, "efron"), (4, "breslow"), (1000, "efron")])
def test_wide_grouped_cox_paths_converge_in_few_sweeps(strata, times, ties):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 2400))
    time = np.ceil(times * rng.uniform(size=100) ** np.exp(X[:, 0]))
    y = glmpy.Surv(time, rng.random(100) < 0.8, strata=np.arange(100) % strata)
    case = Case(X, y, {"family": "cox", "cox_ties": ties, "group_terms": np.arange(2400) // 24})
    assert len(case.optimal_fit(nlambda=50, maxit=150).lambdas) == 50


@pytest.mark.parametrize(("size", "common"), [(100, 0), (5, 1)])
@pytest.mark.parametrize("seed", range(4))
def test_large_or_correlated_groups_are_followed_to_the_end(size, common, seed):
    """A group as large as the data makes a smooth path, whose guesses need no step for a while."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 3000)) + common * rng.normal(size=(100, 1))
    case = Case(X, X[:, :10] @ rng.normal(size=10) + rng.normal(size=100), {})
    assert case.optimal_fit(group_terms=np.arange(3000) // size).dev_ratio[-1] > 0.99
