"""Every family against the mathematics in reference.py."""

import numpy as np
import polars as pl
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose
from reference import FAMILIES, MAIN, Case, simulate

import glmpy
from glmpy import GlmpyError, NoFiniteFitError, families
from glmpy.design import Response

every_family = pytest.mark.parametrize("name", FAMILIES)


def as_frame(case):
    """The formula, frame and options that say what the case's arrays do."""
    columns, options, y = {f"x{j}": x for j, x in enumerate(case.X.T)}, dict(case.options), case.y
    right = "."
    if isinstance(y, glmpy.Surv):
        columns, left = columns | y.columns, f"Surv({', '.join(y.columns)})"
        if y.strata is not None:
            columns["g"], right = y.strata, ". + strata(g)"
    elif y.ndim == 2:
        columns, left = columns | {f"y{k}": v for k, v in enumerate(y.T)}, "y0 + y1 + y2"
    else:
        columns["y"], left = y, "y"
    for option in ("weights", "offset"):
        if np.ndim(options.get(option)) == 1:
            columns[option], options[option] = options[option], option
    return f"{left} ~ {right}", pl.DataFrame(columns), options


def assert_same_path(fit, other, atol=1e-6):
    assert_allclose(fit.lambdas, other.lambdas, rtol=1e-8)
    assert_allclose(fit.beta, other.beta, atol=atol * abs(other.beta).max())
    assert_allclose(fit.intercepts, other.intercepts, rtol=1e-5, atol=10 * atol)
    assert_allclose(fit.dev_ratio, other.dev_ratio, atol=atol)


@every_family
def test_the_compiled_loss_and_gradient(name):
    case = simulate(name, n=40, weights=True)
    loss, w = reference.likelihood(case.y, **case.options)[0], case.options["weights"]
    w[:3] = 0
    wobble = np.random.default_rng(1).uniform(-0.4, 0.4, (40, loss.outputs))
    level = loss.start(w)
    eta = level * (1 + wobble) if level.any() else 5 * wobble
    if name.startswith("cox"):
        y = np.column_stack([loss.entry, loss.stop, loss.event])
        response = Response(y, case.y.strata)
    else:
        response = Response(loss.y if loss.outputs > 1 else loss.y.ravel())
    compiled = case.fit(nlambda=1).family.loss(response, None)
    at, r = eta.T[None].copy(), np.empty((1, loss.outputs, 40))
    value, gradient = loss.evaluate(eta, w)
    assert_allclose(compiled.values(at, w, r), value, rtol=1e-10)
    assert_allclose(r[0].T, gradient, atol=1e-10 * abs(gradient).max())
    h = 1e-5 * abs(eta).mean()
    steps = h * np.eye(eta.size).reshape(-1, *at.shape[1:])
    slopes = (compiled.values(at + steps, w) - compiled.values(at - steps, w)) / (2 * h)
    assert_allclose(slopes, r.ravel(), atol=1e-6 * abs(r).max())


@every_family
@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_paths_meet_the_kkt_conditions(name, alpha, route):
    case = simulate(name, n=80, weights=True, offset=True)
    fit = case.optimal_fit(alpha=alpha, nlambda=10)
    assert len(fit.lambdas) >= 5
    if alpha:
        wanted = reference.Objective(case.X, case.y, **case.options).lambda_max(alpha)
        assert_allclose([fit.lambda_max, fit.lambdas[0]], wanted, rtol=1e-7)
        assert fit.df[0] == 0 < case.fit(alpha=alpha, lambdas=[wanted * 0.999], tol=1e-7).df[0]


@pytest.mark.parametrize("name", [*MAIN, "multinomial-grouped"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"intercept": False},
        {"standardize": False},
        {"standardize": False, "intercept": False, "standardize_response": True},
        {"standardize_response": False},
        {"penalty_factor": [0, 3, 1, np.inf, 0.2, 1], "exclude": [5]},
        {"lower_limits": [-1, -0.05, 0, 0, -1, -np.inf], "upper_limits": [0.1, 1, 0, 1, 0, 1]},
        {"lower_limits": -0.1, "upper_limits": 0.1, "penalty_factor": [0, 1, 1, 1, 1, 1]},
        {"upper_limits": 0.2, "standardize_response": True},
        {"group_terms": list("abacbb")},
        {"group_terms": list("abacbb"), "lower_limits": 0, "penalty_factor": [2, 1, 2, 0, 1, 1]},
        {"adaptive": True},
    ],
    ids=lambda options: "+".join(options),
)
def test_options_meet_the_kkt_conditions(name, sparse, options, route):
    case = simulate(name, n=70, weights=True, offset=True, density=0.35 if sparse else 1)
    case = Case(scipy.sparse.csc_array(case.X), case.y, case.options) if sparse else case
    assert case.optimal_fit(alpha=0.7, nlambda=6, **options).df[-1] > 0


def test_the_reference_rejects_a_fit_to_other_options():
    case = simulate("binomial", weights=True)
    fit = case.fit(nlambda=5)
    for other in ({"weights": None}, {"standardize": False}, {"upper_limits": 0.1}):
        residual, bound = reference.kkt(fit, case.X, case.y, **case.options | other)
        assert (residual > 10 * bound).any()


@every_family
def test_sparse_matrices_and_formulas_equal_dense_arrays(name, route):
    case = simulate(name, weights=True, offset=True, density=0.35)
    shared = {"alpha": 0.6, "nlambda": 8, "tol": 1e-9}
    dense, offset = case.fit(**shared), case.options["offset"]
    sparse = Case(scipy.sparse.csr_array(case.X), case.y, case.options)
    formula, frame, options = as_frame(case)
    for fit, new in [
        (sparse.fit(**shared), sparse.X),
        (glmpy.glmnet(formula, frame, **options, **shared), frame),
    ]:
        assert_same_path(fit, dense)
        given = None if new is frame and offset.ndim == 1 else offset
        assert_allclose(
            fit.predict(new, offset=given), dense.predict(case.X, offset=offset), 1e-5, 1e-5
        )


@every_family
def test_tuning_is_the_same_through_formulas_and_sparse_matrices(name):
    case = simulate(name, weights=True, offset=True, density=0.35)
    shared = {"alpha": [0.3, 1], "nlambda": 8, "tol": 1e-9, "foldid": np.arange(120) % 3}
    dense = case.cv(**shared)
    formula, frame, options = as_frame(case)
    sparse = Case(scipy.sparse.csr_array(case.X), case.y, case.options)
    for cv in (sparse.cv(**shared), glmpy.cv_glmnet(formula, frame, **options, **shared)):
        assert_allclose(cv.results["cvm"], dense.results["cvm"], rtol=1e-6)
        assert_allclose(cv.coef()["estimate"], dense.coef()["estimate"], atol=1e-5)


@pytest.mark.parametrize("name", [n for n in FAMILIES if n not in ("cox", "cox-intervals")])
def test_integer_weights_equal_repeated_rows(name, route):
    case, counts = simulate(name, offset=True), np.random.default_rng(2).integers(0, 5, 120)
    shared = {"alpha": 0.5, "nlambda": 8, "tol": 1e-9}
    weighted = case.fit(weights=counts, **shared)
    repeated = case[np.arange(120).repeat(counts)].fit(**shared)
    assert_same_path(weighted, repeated)
    assert_allclose(weighted.null_deviance, repeated.null_deviance, rtol=1e-9)


@every_family
def test_no_penalty_gives_the_unpenalized_model(name, route):
    case = simulate(name, n=80, p=4, weights=True, offset=True)
    fit = case.fit(lambdas=[0])
    intercepts, beta = reference.glm(case.X, case.y, **case.options)
    assert_allclose(fit.beta.reshape(beta.shape), beta, atol=1e-7 * abs(beta).max())
    assert_allclose(fit.intercepts.ravel(), intercepts, atol=1e-7)

    objective = reference.Objective(case.X, case.y, **case.options)
    null = objective.evaluate(objective.unpenalized(np.arange(5) == 0))[0]
    loss = objective.evaluate(objective.standardized(intercepts, beta))[0]
    assert_allclose(fit.null_deviance, 2 * null * objective.weight, rtol=1e-9)
    assert_allclose(fit.dev_ratio, 1 - loss / null, atol=1e-9)
    eta = intercepts + case.X @ beta + objective.offset
    if name.startswith("cox"):
        eta -= np.average(eta, axis=0, weights=case.options["weights"])
    predicted = fit.predict(case.X, s=0, offset=case.options["offset"])
    assert_allclose(predicted.reshape(eta.shape), objective.loss.mean(eta), 1e-6, 1e-6)


def separated(name):
    """Data in which the likelihood rises without end along the last column."""
    case = simulate(name, n=60, p=4)
    if name.startswith("cox"):
        case.X[:, 3] = -case.y.columns.get("stop", case.y.columns.get("time"))
    elif name in ("binomial", "probit", "cloglog") or name.startswith("multinomial"):
        case.X[:, 3] = (case.y == 1) + np.linspace(0, 0.5, 60)
    else:
        case.X[:, 3] = case.y == 0
    return case


@pytest.mark.parametrize(
    "name",
    [
        *("binomial", "probit", "cloglog", "poisson", "negative-binomial", "tweedie"),
        *("multinomial", "multinomial-grouped", "cox", "cox-breslow", "cox-intervals"),
    ],
)
@pytest.mark.parametrize("how", [{"lambdas": [0]}, {"penalty_factor": [1, 1, 1, 0]}], ids=str)
def test_separation_has_no_finite_fit(name, how, route):
    case = separated(name)
    with pytest.raises(NoFiniteFitError, match="x3"):
        case.fit(**how)
    case.optimal_fit(nlambda=5, lambda_min_ratio=0.01)


@pytest.mark.parametrize(
    ("family", "y", "cause"),
    [
        ("binomial", [1] * 6, "one class"),
        ("binomial", [0] * 6, "one class"),
        ("binomial", ["a"] * 6, "one class"),
        (families.Binomial("probit"), [True] * 6, "one class"),
        ("multinomial", ["a"] * 6, "one class"),
        ("multinomial", np.array([[1, 2, 0]] * 6), "No row has the class"),
        ("poisson", [0] * 6, "all zero"),
        (families.NegativeBinomial(2), [0] * 6, "all zero"),
        (families.Tweedie(1.5), [0] * 6, "all zero"),
        (families.Gaussian("log"), [-1, -2, 0, 1, -1, 0], "mean"),
        ("cox", glmpy.Surv(np.arange(1, 7), [0] * 6), "no events"),
    ],
)
@pytest.mark.parametrize("call", [glmpy.glmnet, lambda *a, **k: glmpy.cv_glmnet(*a, **k, nfolds=3)])
def test_outcomes_with_no_finite_fit(family, y, cause, call):
    with pytest.raises(NoFiniteFitError, match=cause):
        call(np.arange(6.0), y, family=family)


@pytest.mark.parametrize(
    ("family", "value"),
    [
        ("poisson", -3),
        ("gamma", 0),
        (families.InverseGaussian(), -1.5),
        (families.NegativeBinomial(1), -2),
        (families.Tweedie(1.5), -0.5),
        (families.Tweedie(2.5), 0),
        ("binomial", 1.5),
    ],
)
def test_a_response_outside_the_support_is_named(family, value):
    with pytest.raises(GlmpyError, match=str(value)):
        glmpy.glmnet([1, 2, 3, 4], [1.0, 0.5, value, 0.25], family=family)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: families.Binomial("log"), "link"),
        (lambda: families.Poisson("logit"), "link"),
        (lambda: families.Poisson(["log"]), "link"),
        (lambda: families.Tweedie(0.5), "power"),
        (lambda: families.Tweedie("log"), "power"),
        (lambda: families.NegativeBinomial(0), "theta"),
        (lambda: families.NegativeBinomial("log"), "theta"),
        (lambda: families.NegativeBinomial(np.nan), "theta"),
    ],
)
def test_a_familys_bad_parameter_is_named(make, name):
    with pytest.raises(GlmpyError, match=name):
        make()


def test_binomial_counts_and_proportions_equal_single_trials():
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=30), rng.integers(1, 6, 30)
    won = rng.binomial(trials, 1 / (1 + np.exp(-x)))
    frame = pl.DataFrame({"x": x, "won": won, "lost": trials - won})
    single = np.concatenate([np.arange(n) < k for n, k in zip(trials, won, strict=True)])
    shared = {"family": "binomial", "lambdas": [0.1, 0.01], "tol": 1e-9}
    wanted = glmpy.glmnet(x.repeat(trials), single, **shared).coef()["estimate"]
    for fit in (
        glmpy.glmnet("cbind(won, lost) ~ .", frame, **shared),
        glmpy.glmnet(x, won / trials, weights=trials, **shared),
    ):
        assert_allclose(fit.coef()["estimate"], wanted, atol=1e-7)


def test_multinomial_counts_equal_repeated_labels(route):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=(30, 3)), rng.integers(0, 4, (30, 3))
    rows, labels = (index.ravel().repeat(counts.ravel()) for index in np.indices(counts.shape))
    shared = {"family": "multinomial", "nlambda": 6, "lambda_min_ratio": 0.05, "tol": 1e-9}
    fit = Case(X, counts, shared).optimal_fit()
    assert_allclose(fit.predict(X), glmpy.glmnet(X[rows], labels, **shared).predict(X), atol=1e-6)


class OwnGamma(families.Family):
    def linkfun(self, mu):
        return np.log(mu)

    def linkinv(self, eta):
        return np.exp(eta)

    mu_eta = linkinv

    def variance(self, mu):
        return mu**2

    def deviance(self, y, mu):
        return 2 * (y / mu - np.log(y / mu) - 1)


def test_a_users_family_equals_the_compiled_one(route):
    case = simulate("gamma", weights=True, offset=True)
    shared = {"alpha": 0.5, "nlambda": 8, "tol": 1e-9, "nfolds": 3}
    own, compiled = case.cv(family=OwnGamma(), **shared), case.cv(**shared)
    assert_same_path(own.fit, compiled.fit)
    assert_allclose(own.results["cvm"], compiled.results["cvm"], rtol=1e-6)


def test_a_subclass_that_changes_the_mathematics_is_obeyed():
    class Overdispersed(families.Poisson):
        variance = staticmethod(families.NegativeBinomial(2.5).variance)
        deviance = staticmethod(families.NegativeBinomial(2.5).deviance)

    case = simulate("negative-binomial")
    shared = {"nlambda": 6, "tol": 1e-9}
    assert_same_path(case.fit(family=Overdispersed(), **shared), case.fit(**shared))


def test_an_error_in_a_users_family_reaches_the_caller(route):
    class Broken(OwnGamma):
        def deviance(self, y, mu):
            raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        simulate("gamma").cv(family=Broken(), n_jobs=2)


@pytest.mark.parametrize(
    ("name", "size"), [("poisson-sqrt", 4), ("gamma-identity", 20), ("gamma-inverse", 1)]
)
def test_an_offset_wider_than_the_links_domain(name, size, route):
    case, offset = simulate(name), np.linspace(-size, size, 120)
    case.y[case.y == 0] = 1  # so that no mean is drawn to the domain's edge
    for options in ({"offset": offset}, {"offset": offset + 2 * size, "intercept": False}):
        fit = case.fit(lambdas=[1e6, 0.1, 0.01], **options)
        objective = reference.Objective(case.X, case.y, **case.options, **options)
        for k, strength in enumerate(fit.lambdas):
            b = objective.standardized(fit.intercepts[k], fit.beta[:, k])
            assert objective.residual(b, 1, strength) < 1e-2 * min(strength, 1)
        assert len(fit.lambdas) == 3
    with pytest.raises(GlmpyError, match="intercept or a positive offset"):
        case.fit(offset=offset, intercept=False)


def test_a_gaussian_subclass_needs_no_intercept():
    class Own(families.Gaussian):
        def variance(self, mu):
            return np.ones_like(mu)

    X, y = np.split(np.random.default_rng(0).normal(size=(40, 4)), [3], axis=1)
    fit = glmpy.glmnet(X, y, family=Own(), intercept=False, lambdas=[0])
    assert_allclose(fit.beta, np.linalg.lstsq(X, y)[0], atol=1e-8)


def test_a_compiled_loss_is_used_wherever_its_family_is_defined():
    class Elsewhere(glmpy.families.Poisson):
        def variance(self, mu):
            return mu

        def _compiled(self, y, offset):
            return super()._compiled(y, offset)

    class Changed(Elsewhere):
        def variance(self, mu):
            return 2 * mu

    response = glmpy.design.Response(np.arange(3.0))
    losses = [type(family().loss(response, None)).__name__ for family in (Elsewhere, Changed)]
    assert losses == ["PositiveMean", "Callback"]
