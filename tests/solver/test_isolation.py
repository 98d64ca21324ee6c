"""A fit depends on its training rows alone, whatever the other rows hold."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import EVERY_FAMILY, MAIN, Case, assert_optimal, pick, simulate
from term_cases import TermCase

import glmpy
from glmpy.families.shaped import Shaped
from glmpy.runtime._team import Team
from glmpy.solver import engine
from glmpy.solver.problem import ALL_ROWS, Partition, PathJob, Split

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning", "ignore::glmpy.DataWarning")
quick = settings(max_examples=4, deadline=None, database=None, suppress_health_check=[*HealthCheck])
STORES = [np.asfortranarray, np.ascontiguousarray, scipy.sparse.csc_array, scipy.sparse.csr_array]


def spoil(case, rows, rng, size):
    """Junk in some of these rows: a code, a far cluster, or noise; in X, the offset or y."""
    X, y, options = case.X.copy(), case.y, dict(case.options)
    rows = rows[: rng.choice([1, len(rows)])]
    junk = size * rng.choice([-1, 1]) * (1 + rng.choice([0, 1e-7, 1]) * rng.normal(size=len(rows)))
    X[rows[:, None], rng.choice(X.shape[1], 2)] = junk[:, None]
    if "offset" in options and rng.random() < 0.5:
        options["offset"] = options["offset"].copy()
        options["offset"][rows] = np.abs(junk[0])
    family = options["family"]
    unbounded = family in ("gaussian", "mgaussian", "poisson", "gamma") or isinstance(
        family, Shaped
    )
    if unbounded and rng.random() < 0.5:
        y = y.copy()
        y[rows] = np.abs(junk[0])
    return Case(X, y, options)


def random_case(name, rng):
    shape = [(90, 5), (90, 5), (60, 300)][rng.integers(3)]
    density = rng.choice([1, 0.3])
    case = simulate(name, *shape, rng.integers(99), weights=True, offset=True, density=density)
    case.options["alpha"] = rng.choice([0, 0.5, 0.9])
    case.options["standardize"] = bool(rng.random() < 0.8)
    if rng.random() < 0.25:  # so slightly concave that there is one minimum to find
        case.options.update(penalty=pick(rng, "mcp", "scad"), concavity=30)
    return case


@pytest.mark.parametrize("name", EVERY_FAMILY)
@seed(0)
@quick
@given(st.integers(0, 2**32 - 1), st.sampled_from([999, 1e8, 1e15, 1e140, 1.7e308]))
def test_rows_of_weight_zero_change_nothing(name, route, number, size):
    rng = np.random.default_rng(number)
    case = random_case(name, rng)
    idle = rng.permutation(len(case.X))[: rng.choice([3, len(case.X) // 2 + 5])]
    case.options["weights"][idle] = 0
    alone = case[case.options["weights"] > 0]
    wanted = alone.fit(nlambda=4, lambda_min_ratio=0.3)
    lambdas = wanted.lambdas
    with np.errstate(over="ignore"):
        spoilt = spoil(case, idle, rng, size)
    for values in (spoilt.X, spoilt.options["offset"]):
        np.clip(values, -1.7e308, 1.7e308, out=values)
    y = spoilt.y if isinstance(case.y, glmpy.Surv) else np.minimum(spoilt.y, 1.7e308)
    fit = Case(STORES[rng.integers(4)](spoilt.X), y, spoilt.options).fit(lambdas=lambdas)
    assert len(fit.lambdas) == len(lambdas)
    assert_optimal(fit, alone.X, alone.y, **alone.options)
    if isinstance(fit.family, Shaped):
        assert fit.family.shape == pytest.approx(wanted.family.shape, rel=1e-3)


@pytest.mark.filterwarnings("ignore::glmpy.ConvergenceWarning")
@pytest.mark.parametrize("name", EVERY_FAMILY)
@seed(0)
@quick
@given(st.integers(0, 2**32 - 1), st.sampled_from([999, 9999, 1e8, 1e15, 1e100]))
def test_rows_that_a_fold_does_not_train_on_change_nothing(name, route, number, size):
    rng = np.random.default_rng(number)
    case = random_case(name, rng)
    n = len(case.X)
    train, others = map(np.sort, np.split(rng.permutation(n), [n // 3 + 5]))
    lambdas = case[train].fit(nlambda=4, lambda_min_ratio=0.3).lambdas
    options = {"lambdas": lambdas, "tol": 1e-8}
    wanted = case[train].fit(**options)
    spoilt = spoil(case, others, rng, size)
    problem = problem_of(Case(STORES[rng.integers(4)](spoilt.X), spoilt.y, spoilt.options), options)
    got = solve_fold(problem, [train, np.r_[train[5:], others]], case.options["alpha"], lambdas)
    assert not got.status.any(), got.cause
    scale = np.abs(wanted.beta).max() + 1e-3
    assert_allclose(got.on(np.arange(case.X.shape[1])), wanted.path.on(np.arange(case.X.shape[1])),
                    atol=1e-4 * scale)  # fmt: skip


@pytest.mark.filterwarnings("ignore::glmpy.ConvergenceWarning")
@pytest.mark.parametrize("where", ["weight zero", "another fold"])
@pytest.mark.parametrize(
    "name", [*MAIN, "huber", "quantile", "negative-binomial-learnt", "ordinal", "fine-gray"]
)
@seed(0)
@settings(quick, max_examples=3)
@given(st.integers(0, 2**32 - 1), st.sampled_from([99, 1e4]))
def test_steps_and_pooled_levels_take_nothing_from_other_rows(name, where, number, size):
    rng = np.random.default_rng(number)
    case = TermCase.random(name, rng)
    rows, seen = case.frame, pl.struct("g", "h", "k").is_first_distinct()
    other = (rng.random(len(rows)) < 0.3) & ~rows.select(seen).to_series().to_numpy()
    other |= rows["w"].to_numpy() == 0
    alone, options = replace(case, frame=rows.filter(~other)), {"alpha": 0.5, "tol": 1e-8}
    wanted = alone.fit(nlambda=3, lambda_min_ratio=0.3, **options)
    junk = pl.Series(other & (rng.random(len(rows)) < 0.5))
    spoilt = rows.with_columns(pl.when(junk).then(pl.col(c) + size).otherwise(c) for c in "xz")
    clean = np.flatnonzero(other & ~junk.to_numpy() & (rows["w"].to_numpy() > 0))
    options["lambdas"] = wanted.lambdas
    if where == "weight zero":
        fit = replace(case, frame=spoilt.with_columns(pl.col("w") * pl.Series(~other))).fit(
            **options
        )
        got = fit.predict(rows[clean], type="link")
    else:
        cv = replace(case, frame=spoilt).cv(foldid=other * 1, keep=True, **options)
        got = cv.out_of_fold(wanted.lambdas, "link", gamma=1)[clean]
    links = wanted.predict(rows[clean], type="link")
    assert_allclose(got, links, atol=1e-3 * (links.std() + 1e-3))


def problem_of(case, options):
    """The problem that `glmnet` would solve."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(glmpy.api, "fit_path", lambda problem, alpha: problem)
        patch.setattr(glmpy.GlmnetFit, "of", lambda problem: problem)
        return case.fit(**options)


def solve_fold(problem, training_sets, alpha, lambdas):
    """The first training set's fits, solved beside the others as in a tuning."""
    splits = []
    for number, rows in enumerate(training_sets):
        cell = np.ones(problem.dataset.design.n_rows, np.int8)
        cell[rows] = 0
        splits.append(Split(number, number, Partition(2, cell), 1))
    jobs = [PathJob(split, alpha, lambdas) for split in splits[::-1]]
    return list(engine.Engine(problem, [ALL_ROWS, *splits], 100).solve(jobs, Team()))[-1].fits


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize("code", [999.0, 1e12])
@pytest.mark.parametrize("where", ["weight zero", "another fold"])
def test_a_stream_takes_nothing_from_other_rows(family, code, where):
    case = simulate(family, n=900, p=3)
    fold, w = np.where(np.arange(900) < 600, 0, 1 + np.arange(900) % 2), np.ones(900)
    case.X[:600, 1] = code  # its coefficient is negative, so the losses stay finite
    options = {"family": family, "alpha": 0.5, "lambdas": [0.05, 0.01], "tol": 1e-8}
    w[:600] = where == "another fold"
    frame = pl.DataFrame(case.X, ["a", "b", "c"]).with_columns(y=case.y, w=w, f=fold)
    streamed = {"weights": "w", "memory_limit": 60_000}
    if where == "weight zero":
        fit = glmpy.glmnet("y ~ . - f", frame.lazy(), **streamed, **options)
        assert fit.passes
        assert_optimal(fit, case.X[600:], case.y[600:], **options)
        return
    cv = glmpy.cv_glmnet(
        "y ~ .", frame.lazy(), foldid="f", type_measure="mae", **streamed, **options
    )
    alone = glmpy.glmnet("y ~ a + b + c", frame[600:], **options)
    got = cv.fold_results.filter(fold=0)
    assert cv.passes and set(got["status"]) == {"ok"}
    assert_allclose(got["loss"], alone.assess(frame[:600])["mae"], rtol=1e-4)


@pytest.mark.parametrize("family", ["poisson", "binomial", "multinomial"])
def test_one_large_weight_does_not_stall_a_stream(family):
    case = simulate(family, n=600, p=3)
    w, fold = np.r_[1e6, np.ones(599)], np.arange(600) % 3
    frame = pl.DataFrame(case.X, ["a", "b", "c"]).with_columns(y=case.y, w=w, f=fold)
    options = {"family": family, "weights": "w", "foldid": "f", "alpha": 0.5}
    options["lambdas"] = np.geomspace(0.1, 1e-5, 6)
    cv = glmpy.cv_glmnet("y ~ .", frame.lazy(), memory_limit=60_000, **options)
    assert set(cv.results["status"]) == {"ok"} and cv.passes < 100
    wanted = glmpy.cv_glmnet("y ~ .", frame, **options)
    assert_allclose(cv.results["cvm"], wanted.results["cvm"], rtol=1e-2)
