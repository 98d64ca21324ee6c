"""Stopping early keeps exactly the start of the whole curve, however the work is cut up."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import glmpy
from glmpy.cv import tuning
from glmpy.cv.stopping import stopping_length
from glmpy.model.selection import Curve
from glmpy.solver import engine
from glmpy.solver.entry import Solver

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
FAMILIES = ["gaussian", "binomial", "poisson", "multinomial", "cox", "mgaussian"]


def by_the_rule(curve):
    """How many lambdas the documented rule keeps."""
    cvm, cvsd = curve.estimates
    rows = curve.cost.argmin(axis=0)
    loss = [curve.sign * cvm[row, k] for k, row in enumerate(rows)]
    for k in range(10, len(loss)):
        best = int(np.nanargmin(loss[: k + 1]))
        rising = all(loss[j] > loss[j - 1] for j in range(k - 4, k + 1))
        if rising and k - best >= 10 and loss[k] > loss[best] + 2 * cvsd[rows[best], best]:
            return k + 1
    return len(loss)


def overfitted(family, n=90, p=30):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p))
    eta = X[:, 0] - X[:, 1] / 2 + rng.normal(size=n)
    y = {
        "gaussian": eta,
        "binomial": eta > 0,
        "poisson": rng.poisson(np.exp(eta / 2)),
        "multinomial": np.digitize(eta, [-0.5, 0.5]),
        "cox": glmpy.Surv(np.exp(-eta), rng.random(n) < 0.8),
        "mgaussian": np.c_[eta, rng.normal(size=n)],
    }[family]
    return {"X": X, "y": y, "family": family, "alpha": [0, 1], "nfolds": 4, "nlambda": 60}


@pytest.fixture
def short_strides(monkeypatch):
    monkeypatch.setattr(engine, "_STRIDE_WORK", 0)
    monkeypatch.setattr(tuning, "_FIRST_STRIDE", 3)


@pytest.fixture
def jobs(monkeypatch):
    """Each job that is solved, and whether its path was waiting for it."""
    seen, solve = [], Solver.solve

    def spy(self, some, *rest):
        seen.extend((job, bool(job.bookmark and job.bookmark.path)) for job in some)
        return solve(self, some, *rest)

    monkeypatch.setattr(Solver, "solve", spy)
    return seen


def assert_is_start(cv, whole, rtol=1e-4):
    for short, long in zip(cv.curves, whole.curves, strict=True):
        kept = by_the_rule(long)
        np.testing.assert_allclose(short.lambdas, long.lambdas[:kept], rtol=1e-9)
        np.testing.assert_allclose(short.losses, long.losses[..., :kept], rtol=rtol)
        np.testing.assert_array_equal(short.statuses, long.statuses[..., :kept])
        beta = whole.fits[long.alpha].beta[..., :kept]
        np.testing.assert_allclose(cv.fits[long.alpha].beta, beta, atol=10 * rtol)


@seed(0)
@settings(max_examples=200, deadline=None, database=None)
@given(st.integers(0, 2**32 - 1), st.integers(1, 3), st.sampled_from([1, -1]))
def test_the_rule_is_the_documented_one(number, gammas, sign):
    rng = np.random.default_rng(number)
    trend = np.cumsum(np.linspace(-1, 2, 50) + rng.normal(size=50))
    losses = sign * (trend + rng.normal(size=(4, gammas, 1)) * rng.uniform(0, 9))
    losses += rng.normal(size=losses.shape) / 5
    losses[0, :, rng.integers(20, 70) :] = np.nan
    statuses = np.isnan(losses).astype(np.int8)
    lambdas, blends = 0.9 ** np.arange(50), (0.0, 0.5, 1.0)[-gammas:]
    curve = Curve(1.0, lambdas, blends, losses, statuses, np.ones(4), 1, sign)
    assert (stopping_length(curve) or 50) == by_the_rule(curve)


@pytest.mark.parametrize("room", [0, 16e6], ids=["restarted", "resumed"])
@pytest.mark.parametrize("family", FAMILIES)
def test_strides_give_the_start_of_the_whole_curve(family, room, route, short_strides, monkeypatch):
    monkeypatch.setattr(engine, "_PAUSED_NUMBERS", room)
    options = overfitted(family) | {"tol": 1e-8, "lambda_min_ratio": 3e-3}
    cv, whole = glmpy.cv_glmnet(**options), glmpy.cv_glmnet(**options, stop_early=False)
    assert len(cv.curves[1].lambdas) < len(whole.curves[1].lambdas)
    assert_is_start(cv, whole)


@pytest.mark.filterwarnings("ignore::glmpy.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"relax": True},
        {"dfmax": 12},
        {"type_measure": "auc"},
        {"adaptive": True},
        {"nlambda": 12},
        {"lambda_min_ratio": 0.5},
    ],
    ids=str,
)
def test_strides_change_nothing_under_other_options(options, short_strides):
    options = overfitted("binomial") | {"tol": 1e-8} | options
    assert_is_start(glmpy.cv_glmnet(**options), glmpy.cv_glmnet(**options, stop_early=False))


@pytest.mark.filterwarnings("ignore::glmpy.ConvergenceWarning")
def test_a_fold_that_has_failed_stays_failed(short_strides):
    options = overfitted("binomial") | {"maxit": 12, "alpha": 1, "tol": 1e-6}
    cv, whole = glmpy.cv_glmnet(**options), glmpy.cv_glmnet(**options, stop_early=False)
    assert cv.failures
    assert (np.diff(cv.curves[0].statuses) >= 0).all()
    assert cv.best.index == whole.best.index


def test_paths_are_resumed_and_few_lambdas_are_solved_past_the_stop(short_strides, jobs):
    cv = glmpy.cv_glmnet(**overfitted("poisson") | {"alpha": 1, "nlambda": 100})
    assert all(waited for job, waited in jobs if job.start is not None)
    solved = sum(len(job.lambdas) for job, _ in jobs) / 5
    assert len(cv.fit.lambdas) <= solved <= len(cv.fit.lambdas) + 15 < 70


@pytest.mark.parametrize("shape", [(3000, 60), (200, 1500)], ids=["tall", "wide"])
def test_threads_do_not_move_the_stop(shape, short_strides):
    options = overfitted("binomial", *shape) | {"alpha": [0.5, 1], "nlambda": 40, "tol": 1e-6}
    one, five = (glmpy.cv_glmnet(**options, n_jobs=threads) for threads in (1, 5))
    for a, b in zip(one.curves, five.curves, strict=True):
        np.testing.assert_allclose(a.losses, b.losses, rtol=1e-3)


def test_out_of_fold_predictions_span_the_strides(short_strides):
    options = overfitted("poisson") | {"keep": True, "tol": 1e-8, "alpha": 1}
    cv, whole = glmpy.cv_glmnet(**options), glmpy.cv_glmnet(**options, stop_early=False)
    last = cv.fit.lambdas[-1]
    np.testing.assert_allclose(cv.out_of_fold(s=last), whole.out_of_fold(s=last), atol=1e-4)


def test_given_lambdas_are_fitted_whole():
    lambdas = np.geomspace(1, 1e-4, 60)
    cv = glmpy.cv_glmnet(**overfitted("gaussian"), lambdas=lambdas)
    assert by_the_rule(cv.curves[1]) < len(cv.curves[1].lambdas) == 60


def test_a_stream_stops_where_memory_does():
    options = overfitted("gaussian", 150) | {"tol": 1e-8, "alpha": 1}
    df = pl.DataFrame(options.pop("X")).with_columns(y=options.pop("y"))
    streamed = glmpy.cv_glmnet("y ~ .", df.lazy(), **options, memory_limit=20_000)
    assert streamed.passes
    assert_is_start(streamed, glmpy.cv_glmnet("y ~ .", df, **options, stop_early=False))


def test_the_estimators_and_nested_folds_take_the_option():
    options = overfitted("gaussian") | {"alpha": 1}
    X, y = options["X"], options["y"]
    short, long = (
        glmpy.nested_cv_glmnet(**options, outer_folds=2, stop_early=stop) for stop in (True, False)
    )
    assert short.cvm == pytest.approx(long.cvm, rel=1e-3)
    assert len(short.tuned.results) < len(long.tuned.results)
    short, long = (
        glmpy.GlmnetRegressor(alpha=1, stop_early=stop).fit(X, y) for stop in (True, False)
    )
    assert len(short.cv_.results) < len(long.cv_.results)
