"""Grids, screening, constraints and relaxed refits of one path."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import MAIN, Case, simulate
from sklearn import linear_model

import glmpy
from glmpy import ConvergenceWarning, GlmpyError, NoFiniteFitError
from glmpy.solver import engine, lanczos, ridge

SQUARE = Case(np.array([[1, 1], [-1, 1], [1, -1], [-1, -1.0]]), np.array([2, 0, 1, 1.0]), {})


@pytest.mark.parametrize(("alpha", "lambda_max"), [(1, 0.5), (0.5, 1), (0.25, 2)])
def test_lambda_max_of_a_worked_example(alpha, lambda_max, route):
    fit = SQUARE.fit(alpha=alpha)
    assert_allclose([fit.lambda_max, fit.lambdas[0]], lambda_max)
    assert fit.df[0] == 0
    assert fit.coef(lambda_max * (1 - 1e-6), nonzero=True)["term"][1:].to_list() == ["x0"]


def test_ridge_has_no_lambda_max_and_never_zeroes_a_column(route):
    fit = SQUARE.fit(alpha=0, tol=1e-9)
    assert fit.lambda_max == np.inf
    assert_allclose(fit.lambdas[0], 500)
    assert_allclose(fit.beta[0], 0.5 / (1 + fit.lambdas / SQUARE.y.std()))
    assert fit.coef(1e9)["estimate"][1] > 0
    assert_allclose(SQUARE.fit(alpha=1e-5).lambdas[0], 500)


@pytest.mark.parametrize("alpha", [0.1, 0.6, 1])
@pytest.mark.parametrize("intercept", [True, False])
def test_without_standardizing_it_is_scikit_learns_elastic_net(alpha, intercept, route):
    case = simulate("gaussian", weights=True)
    fit = case.fit(alpha=alpha, lambdas=[0.2], standardize=False, intercept=intercept, tol=1e-10)
    peer = linear_model.ElasticNet(0.2, l1_ratio=alpha, fit_intercept=intercept, tol=1e-13)
    peer.fit(case.X, case.y, case.options["weights"])
    assert_allclose(fit.coef(0.2)["estimate"], [peer.intercept_, *peer.coef_], atol=1e-8)


@pytest.mark.parametrize(("n", "ratio"), [(40, 1e-4), (20, 1e-4), (19, 1e-2)])
def test_the_default_grid_is_geometric(n, ratio):
    fit = simulate("gaussian", n=n, p=20).fit(nlambda=5)
    assert_allclose(fit.lambdas, fit.lambda_max * np.geomspace(1, ratio, 5))


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("alpha", [0, 1])
def test_a_default_grid_ends_when_the_fit_stops_gaining(name, alpha, route):
    case = simulate(name)
    fit = case.fit(alpha=alpha, lambda_min_ratio=1e-9, tol=1e-9)
    ratio = fit.dev_ratio
    stalled = np.diff(ratio) < 1e-5 * ratio[1:]
    assert 5 <= len(ratio) < 100
    assert stalled[-1] and not stalled[4:-1].any()
    assert ratio[-1] > 0.999 * case.fit(lambdas=[0]).dev_ratio[0]


def test_a_default_grid_ends_at_a_nearly_perfect_fit_but_a_given_one_does_not():
    X = simulate("gaussian").X
    fit = glmpy.glmnet(X, X[:, 0])
    assert fit.dev_ratio[-2] <= 0.999 < fit.dev_ratio[-1]
    given = np.geomspace(1e-8, 10, 40)
    assert_array_equal(glmpy.glmnet(X, X[:, 0], lambdas=given).lambdas, given[::-1])
    assert given.flags.writeable


def test_a_column_that_the_strong_rule_discards_still_enters(route):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 30))
    case = Case(X, rng.normal(size=50), {"tol": 1e-10})
    lambdas = case.fit(nlambda=1).lambda_max * np.geomspace(1, 1e-3, 80)
    fit = case.optimal_fit(lambdas=lambdas)
    residuals = case.y[:, None] - fit.predict(X)
    scores = abs(((X - X.mean(axis=0)) / X.std(axis=0)).T @ residuals) / 50
    discarded = scores[:, :-1] < 2 * lambdas[1:] - lambdas[:-1]
    assert (discarded & (fit.beta[:, 1:] != 0)).any()


@pytest.mark.parametrize("name", [*MAIN, "multinomial-grouped"])
def test_screening_does_not_change_the_path(name, monkeypatch):
    case, fits = simulate(name, n=90, p=60), []
    for way in ("gram" if "gaussian" in name else "rows", "columns"):
        monkeypatch.setattr(engine, "cheapest_route", lambda *_, way=way: way)
        fits.append(case.fit(alpha=0.9, nlambda=25, lambda_min_ratio=0.02, tol=1e-10))
    assert_array_equal(fits[0].df, fits[1].df)
    assert_allclose(fits[0].beta, fits[1].beta, atol=1e-6)


def wide(name):
    """Heavy tails, an outlier on a row of no weight, a twin, a constant, and a far column."""
    case, rng = simulate(name, n=60, p=2000, weights=True, offset=True), np.random.default_rng(1)
    case.X[:, 10:400] = rng.standard_cauchy((60, 390))
    case.X[:, 400:500] *= rng.random((60, 100)) < 0.05
    case.options["weights"][:3] = 0, 1e-6, 10
    case.X[0, :10], case.X[:, 500], case.X[:, 501] = 1e4, case.X[:, 0], 7
    case.X[:, 2] += 1e4
    return case


@pytest.mark.parametrize("name", [*MAIN, "multinomial-grouped", "cox-intervals"])
@pytest.mark.parametrize("alpha", [0, 0.1, 1])
@pytest.mark.parametrize("free", [False, True])
def test_wide_paths_meet_the_kkt_conditions(name, alpha, free):
    factors = np.r_[1, 1, 1, 1, 0, 0, np.inf, np.linspace(0.5, 2, 1993)] if free else None
    fit = wide(name).optimal_fit(alpha=alpha, nlambda=20, penalty_factor=factors)
    assert len(fit.lambdas) >= 15 and not fit.beta[501].any()


@pytest.mark.parametrize("name", ["gaussian", "binomial", "mgaussian"])
@pytest.mark.parametrize("alpha", [0, 0.8])
@pytest.mark.parametrize(
    "options",
    [
        {"standardize": False},
        {"intercept": False},
        {"lower_limits": 0, "upper_limits": 0.05},
        {"group_terms": np.arange(2000) % 700},
        {"standardize_response": True, "adaptive": True},
    ],
    ids=lambda options: "+".join(options),
)
def test_wide_paths_with_options(name, alpha, options):
    assert wide(name).optimal_fit(alpha=alpha, nlambda=12, **options).df[-1] > 0


@pytest.mark.parametrize("name", MAIN)
def test_wide_ridge_in_the_row_space_equals_ridge_on_the_columns(name, monkeypatch):
    case, solved, original = simulate(name, n=40, p=600, weights=True), [], ridge.in_row_space
    monkeypatch.setattr(lanczos, "ridge_path", lambda *_: None)
    monkeypatch.setattr(ridge, "in_row_space", lambda *a: solved.append(original(*a)) or solved[-1])
    shared = {"alpha": 0, "nlambda": 20, "nfolds": 3, "tol": 1e-8}
    short = case.cv(**shared)
    assert len(solved) >= 4 and None not in solved
    monkeypatch.setattr(ridge, "pays", lambda *_: False)
    plain = case.cv(**shared)
    assert_allclose(short.results["cvm"], plain.results["cvm"], rtol=1e-5)
    assert_allclose(short.fit.beta, plain.fit.beta, atol=1e-6)


@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
@pytest.mark.parametrize("name", ["gaussian", "mgaussian"])
@pytest.mark.parametrize("density", [1, 0.2])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": False, "standardize_response": True},
        {"standardize": False, "penalty_factor": np.r_[np.inf, np.linspace(0.2, 3, 149)]},
        {"group_terms": np.arange(150) % 40, "adaptive": True},
    ],
    ids=lambda options: "+".join(options),
)
def test_ridge_from_one_krylov_space_equals_ridge_by_descent(name, density, options, monkeypatch):
    case = simulate(name, n=100, p=150, weights=True, offset=True, density=density)
    case = Case(scipy.sparse.csc_array(case.X) if density < 1 else case.X, case.y, case.options)
    solved, original = [], lanczos.ridge_path
    monkeypatch.setattr(lanczos, "ridge_path", lambda *a: solved.append(original(*a)) or solved[-1])
    case.optimal_fit(alpha=0, **options)
    shared = options | {"alpha": 0, "lambdas": np.geomspace(100, 1, 30), "nfolds": 3, "tol": 1e-8}
    short = case.cv(**shared)
    assert sum(fits is not None and len(fits.links or fits) > 1 for fits in solved) == 5
    monkeypatch.setattr(lanczos, "ridge_path", lambda *_: None)
    plain = case.cv(**shared)
    assert_allclose(short.results["cvm"], plain.results["cvm"], rtol=1e-6)
    assert_allclose(short.fit.beta, plain.fit.beta, atol=1e-6)
    assert_allclose(short.fit.dev_ratio, plain.fit.dev_ratio, atol=1e-7)


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("store", ["float32", "fortran", "strided", "sparse"])
def test_wide_data_in_any_storage(name, store):
    case = simulate(name, n=50, p=800, density=0.1 if store == "sparse" else 1)
    X = {
        "float32": lambda X: X.astype(np.float32),
        "fortran": np.asfortranarray,
        "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
        "sparse": scipy.sparse.csc_array,
    }[store](case.X)
    assert Case(X, case.y, case.options).optimal_fit(alpha=0.5, nlambda=15).df[-1] > 10


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    a, b, g = rng.normal(size=200), rng.normal(size=200), rng.choice(list("pqr"), 200)
    y = a - b + 2 * (g == "q") - (g == "r") + rng.normal(size=200)
    return pl.DataFrame({"y": y, "a": a, "b": b, "g": g})


def test_names_cover_a_terms_columns_and_a_column_overrides_its_term(frame):
    by_name = {"penalty_factor": {"g[q]": 0, "g": 3}, "upper_limits": {"a": 0.5}, "exclude": "b"}
    arrays = {"penalty_factor": [1, np.inf, 3, 0, 3], "upper_limits": [0.5, *[np.inf] * 4]}
    fit = glmpy.glmnet("y ~ .", frame, **by_name)
    reference.assert_optimal(fit, frame.drop("y").to_dummies("g"), frame["y"], **arrays)
    assert_allclose(fit.penalty_factor, np.array(arrays["penalty_factor"]) * 5 / 8)
    assert fit.beta[0].max() == 0.5
    assert not glmpy.glmnet("y ~ .", frame, exclude=["g"]).beta[2:].any()


@pytest.mark.parametrize(
    "exclude",
    [
        [1],
        1,
        np.arange(5) == 1,
        pl.Series(["b"]),
        lambda X: ["b"],
        lambda X, y: [c.name for c in X if np.corrcoef(c, y)[0, 1] < -0.4 and "[" not in c.name],
        lambda X, y, weights: np.arange(X.width) == weights.max(),
    ],
)
def test_ways_to_exclude_a_column(frame, exclude):
    wanted = glmpy.glmnet("y ~ .", frame, exclude=["b"])
    assert_array_equal(glmpy.glmnet("y ~ .", frame, exclude=exclude).beta, wanted.beta)
    assert not wanted.beta[1].any()


@pytest.mark.parametrize(
    "options",
    [{"exclude": ["a", "b", "g"]}, {"lower_limits": 0, "upper_limits": 0}, {"dfmax": 0}],
    ids=str,
)
def test_with_no_column_allowed_the_fit_is_the_mean(frame, options):
    for call in (glmpy.glmnet, glmpy.cv_glmnet):
        fit = call("y ~ .", frame, alpha=1, **options)
        assert_allclose(fit.predict(frame), frame["y"].mean())


def test_with_no_column_penalized_the_fit_is_least_squares(frame):
    fit = glmpy.cv_glmnet("y ~ a + b", frame, penalty_factor=0)
    intercept, beta = reference.glm(frame["a", "b"], frame["y"])
    assert_allclose(fit.coef()["estimate"], [*intercept, *beta[:, 0]])


@pytest.mark.parametrize("name", MAIN)
def test_dfmax_ends_the_path_before_it_is_passed(name, route):
    case = simulate(name, p=12)
    whole, capped = case.fit(nlambda=40, tol=1e-8), case.fit(nlambda=40, tol=1e-8, dfmax=4)
    count = (whole.df > 4).argmax()
    assert_array_equal(capped.lambdas, whole.lambdas[:count])
    assert_allclose(capped.beta, whole.beta[..., :count], atol=1e-6)
    with pytest.raises(GlmpyError, match="dfmax=4"):
        case.fit(alpha=0, dfmax=4)


@pytest.mark.parametrize("name", [*MAIN, "gamma", "multinomial-grouped"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_relaxed_fit_blends_in_the_refit_of_its_columns(name, sparse, route):
    case = simulate(name, weights=True, offset=True, density=0.35)
    stored = Case(scipy.sparse.csr_array(case.X) if sparse else case.X, case.y, case.options)
    fit = stored.fit(relax=True, nlambda=20)
    for s in (fit.lambdas[2], fit.lambda_max * 0.7):
        penalized, blend, refit = (
            fit.coef(s, gamma=gamma)["estimate"].to_numpy() for gamma in (1, 0.3, 0)
        )
        first = int(name != "cox")
        used = penalized.reshape(-1, 6 + first)[:, first:].any(axis=0)
        intercepts, beta = reference.glm(case.X, case.y, exclude=np.where(~used)[0], **case.options)
        assert 0 < used.sum() < 6
        assert_allclose(refit, np.vstack([intercepts, beta])[1 - first :].T.ravel(), atol=1e-6)
        assert_allclose(blend, 0.3 * penalized + 0.7 * refit, atol=1e-12)


def test_a_relaxed_refit_of_all_a_factors_levels_is_least_squares(frame):
    fit = glmpy.glmnet("y ~ .", frame, alpha=0.1, relax=True)
    X = frame.drop("y").to_dummies("g").to_numpy()
    assert fit.df[-1] == 5
    wanted = X @ np.linalg.lstsq(X, frame["y"])[0]
    assert_allclose(fit.predict(frame, fit.lambdas[-1], gamma=0), wanted)


def test_a_refit_with_no_finite_solution_is_diagnosed(route):
    case = simulate("binomial", n=40)
    case.X[:, 5] = case.y + np.linspace(0, 0.5, 40)
    with pytest.warns(ConvergenceWarning, match="no finite.*x5"):
        fit = case.fit(relax=True, nlambda=5, lambda_min_ratio=0.1)
    with pytest.raises(NoFiniteFitError, match="x5"):
        fit.coef(fit.lambdas[-1], gamma=0.5)
    with pytest.warns(ConvergenceWarning, match="NaN"):
        assert np.isnan(fit.predict(case.X, gamma=0)[0]).tolist() == [False] + [True] * 4
    assert np.isfinite(fit.predict(case.X)).all()


@pytest.mark.parametrize("p", [6, 60])
def test_a_refit_with_no_unique_solution_is_diagnosed(p, route):
    case = simulate("gaussian", n=30, p=p)
    case.X[:, 5] = case.X[:, 0] if p == 6 else case.X[:, 5]
    with pytest.warns(ConvergenceWarning, match="no unique"):
        fit = case.fit(relax=True, alpha=0.1, nlambda=10)
    with pytest.raises(GlmpyError, match="no unique"):
        fit.predict(case.X, fit.lambdas[-1], gamma=0)


def test_a_path_that_does_not_converge_holds_only_converged_fits(route):
    case = simulate("binomial", p=30)
    with pytest.warns(ConvergenceWarning, match="maxit=2"):
        fit = case.optimal_fit(maxit=2, tol=1e-8)
    assert len(fit.lambdas) < 20


@pytest.mark.parametrize(
    "options",
    [
        *({"alpha": a} for a in (1.5, -0.1, np.nan, "lasso", None, [], [[0.5], 1])),
        *({"lambdas": v} for v in ([-1], [], [np.inf], [np.nan], "min", [[1, 2]])),
        *({"penalty_factor": v} for v in (-1, [1, 1], {"c": 1}, np.nan, "a", [[1], 2])),
        *({"exclude": v} for v in (["c"], [5], [-1], [0.5], [True], lambda X: 1.5, [[1], 2])),
        *({"group_terms": v} for v in ("g", [1, 2], [1, None, 1, 2, 2], 1, [[1], 2])),
        *({"n_jobs": v} for v in (0, 1.5, np.array([1, 2]))),
        *({name: "yes"} for name in ("standardize", "intercept", "relax", "adaptive", "progress")),
        *({name: 0} for name in ("nlambda", "lambda_min_ratio", "tol", "maxit", "memory_limit")),
        *({name: "x"} for name in ("family", "type_multinomial", "cox_ties", "na_action")),
        {"family": glmpy.families.Poisson},
        {"lower_limits": 1},
        {"upper_limits": {"a": -1}},
        {"dfmax": -1},
        {"weights": -np.ones(200)},
        {"weights": np.ones(3)},
        {"offset": np.ones(3)},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("call", [glmpy.glmnet, glmpy.cv_glmnet])
def test_a_bad_option_is_named(frame, options, call):
    with pytest.raises(GlmpyError, match=next(iter(options))):
        call("y ~ .", frame, **options)


def test_an_unknown_option_is_a_type_error(frame):
    with pytest.raises(TypeError, match="aplha"):
        glmpy.glmnet("y ~ .", frame, aplha=0)


@pytest.mark.parametrize("nothing", [None, [], np.where([False]), np.zeros(5, bool)])
def test_an_exclude_function_may_exclude_nothing(frame, nothing):
    assert glmpy.glmnet("y ~ .", frame, exclude=lambda X: nothing).df[-1] >= 4


def test_a_pandas_series_of_factors_is_matched_by_name(frame):
    factors = pd.Series({"b": 0, "a": 2})
    assert glmpy.glmnet("y ~ a + b", frame, penalty_factor=factors).penalty_factor.tolist() == [
        2,
        0,
    ]
