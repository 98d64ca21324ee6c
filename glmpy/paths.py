"""Each alpha's grid of lambdas, and its path on all rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmpy._arrays import Floats
from glmpy._runtime import Team
from glmpy.errors import ConvergenceWarning, GlmpyError, warn
from glmpy.fit import GlmnetFit
from glmpy.parallel import Workers
from glmpy.solver.coefficients import NO_FINITE_FIT, OK, failure
from glmpy.solver.engine import Engine, Solved
from glmpy.solver.problem import ALL_ROWS, Job, Problem
from glmpy.solver.sample import Sample
from glmpy.training import Training


def grid(sample: Sample, alpha: float) -> Floats:
    """The lambdas given, or geometric fractions of lambda_max(alpha)."""
    options = sample.problem.options
    if options.lambdas is not None:
        return options.lambdas
    if sample.lasso_max == 0:
        return np.zeros(1)  # the null model is the fit at every lambda
    ratio = options.lambda_min_ratio or (1e-2 if sample.rows < sample.columns.n_columns else 1e-4)
    steps = np.arange(options.nlambda) / max(options.nlambda - 1, 1)
    return sample.lasso_max / max(alpha, 1e-3) * ratio**steps


@dataclass(frozen=True)
class Attempt:
    """A path on all rows. `fit` has the lambdas before the first failure, if there was one."""

    fit: GlmnetFit
    lambdas: Floats
    status: int

    @classmethod
    def of(cls, solved: Solved, training: Training, team: Team) -> Attempt:
        lambdas, status = solved.job.lambdas[: len(solved.fits)], solved.fits.status.max(initial=OK)
        return cls(GlmnetFit.of(solved, training, team), lambdas, int(status))


def _attempts(shared: tuple[Engine, Training], jobs: Sequence[Job], team: Team) -> list[Attempt]:
    return [Attempt.of(solved, shared[1], team) for solved in shared[0].solve(jobs, team)]


def fit_all_rows(engine: Engine, alphas: Sequence[float], workers: Workers) -> list[Attempt]:
    """One attempt for each of the ascending alphas."""
    engine.prepare(workers)
    sample, options = engine.samples([ALL_ROWS], Team())[0][1], engine.problem.options
    if sample.status != OK:
        raise failure(sample.status, sample.cause)
    stops = options.lambdas is None
    jobs = [Job(ALL_ROWS, alpha, grid(sample, alpha), stops, options.dfmax) for alpha in alphas]
    workers.expect(sum(len(job.lambdas) for job in jobs))
    tasks, work = engine.tasks(jobs, workers)
    done = workers.map(_attempts, (engine, Training.of(sample)), tasks, work)
    attempts = sorted((attempt for task in done for attempt in task), key=lambda a: a.fit.alpha)
    if not any(len(attempt.lambdas) for attempt in attempts):
        raise GlmpyError(f"Even the largest lambda has more than dfmax={options.dfmax} features.")
    return attempts


def warn_if_constant(fit: GlmnetFit) -> None:
    if fit.training.null_loss <= 0:
        warn("The response is constant, so the intercept fits it exactly.")


def fit_path(problem: Problem, alpha: float) -> GlmnetFit:
    options = problem.options
    engine = Engine(problem, [ALL_ROWS], options.grid_length)
    with Workers(options.n_jobs, options.progress) as workers:
        (attempt,) = fit_all_rows(engine, [alpha], workers)
    fit = attempt.fit
    if attempt.status == NO_FINITE_FIT or not len(fit.lambdas):
        raise failure(attempt.status, fit.path.cause)
    if attempt.status != OK:
        held = f"The path holds the {len(fit.lambdas)} fits before it."
        warn(f"{fit.path.cause} {held}", ConvergenceWarning)
    if fit.refits is not None and fit.refits.status.any():
        count = np.count_nonzero(fit.refits.status)
        warn(f"{fit.refits.cause} {count} of the lambdas allow only gamma=1.", ConvergenceWarning)
    warn_if_constant(fit)
    fit.warn_if_underdetermined()
    return fit
