"""Each alpha's grid of lambdas, and its path on all rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from glmpy.design import Stream
from glmpy.errors import ConvergenceWarning, GlmpyError, warn
from glmpy.frames.scratch import removes_scratch
from glmpy.model.coefficients import NO_FINITE_FIT, OK, failure
from glmpy.model.hazards import Hazards
from glmpy.model.path import RIDGE_ALPHA, FittedPath
from glmpy.model.training import Training, changed_data, checksum_of, offset_mean
from glmpy.newton._certificate import DEFAULT_TOL
from glmpy.newton._path import NEARLY_PERFECT, Ending
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.runtime.parallel import Workers
from glmpy.solver.bookmark import Bookmark
from glmpy.solver.engine import Solved
from glmpy.solver.entry import Solver
from glmpy.solver.plateau import on_plateau
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem
from glmpy.solver.references import referenced
from glmpy.solver.route import ends_early
from glmpy.solver.thresholds import with_thresholds
from glmpy.solver.training_set import TrainingSet

_MOST_GRIDS = 10  # times nlambda; at the default spacing, 20 or 40 orders of magnitude
_WIDE, _TALL = 1e-2, 1e-4  # R's lambda_min_ratio, with fewer rows than columns and otherwise
_OFF_GRID_TOL = 1e-8  # a lambda that is asked for by value is solved all but exactly
_OFF_GRID_EFFORT = 5  # steps of a path that such a fit costs


def grid(sample: TrainingSet, alpha: float) -> Floats:
    """The lambdas given, or geometric fractions of lambda_max(alpha)."""
    options = sample.problem.options
    if options.lambdas is not None:
        return options.lambdas
    if sample.lasso_max == 0:
        return np.zeros(1)  # the null model is the fit at every lambda
    wide = sample.rows < np.count_nonzero(~sample.problem.data.spec.is_pooled)
    ratio = options.lambda_min_ratio or (_WIDE if wide else _TALL)
    steps = np.arange(options.nlambda) / max(options.nlambda - 1, 1)
    return sample.lasso_max / max(alpha, RIDGE_ALPHA) * ratio**steps


def _training_of(sample: TrainingSet) -> Training:
    data, given = sample.problem.data, sample.columns.given
    null = referenced(sample.null_fit(), np.array([np.inf]), sample)
    if sample.problem.family.has_thresholds:
        design = None if isinstance(data, Stream) else data.design
        (null,) = with_thresholds([(null, sample)], design, Team())
    return Training(
        nobs=data.nobs if isinstance(data, Stream) else len(data.weights),
        n_input=data.n_input,
        dropped=data.dropped,
        imputed=data.imputed,
        weight=sample.weight,
        null_loss=sample.null_loss,
        null=null,
        lasso_max=sample.lasso_max,
        mean=given(sample.mean + sample.columns.shift),
        sd=given(sample.sd),
        offset_mean=offset_mean(data) if sample.problem.family.has_baseline else 0.0,
        checksum=checksum_of(data),
    )


def _path_of(solved: Solved, training: Training, team: Team) -> FittedPath:
    """The fits of a job on all rows, up to its first failure."""
    problem, good = solved.sample.problem, slice(solved.fits.converged)
    path, hazards = solved.fits[good], None
    if problem.family.has_baseline:
        hazards = Hazards.of(problem.dataset, problem.family, path, team)
    return FittedPath(
        problem.data.spec,
        problem.family,
        problem.options,
        solved.sample.penalties,
        training,
        solved.job.alpha,
        solved.sample.lambda_max(solved.job.alpha),
        solved.job.lambdas[good],
        path,
        None if solved.refits is None else solved.refits[good],
        hazards,
        {},
        problem.data,
    )


@dataclass(frozen=True)
class Attempt:
    """A path on all rows. `fit` has the lambdas before the first failure, if there was one."""

    fit: FittedPath
    lambdas: Floats
    status: int
    capped: bool  # by dfmax, or by what can be solved
    ended: bool  # early, as a default grid may
    separable: bool  # a nearly perfect fit is on its way to infinity

    @classmethod
    def of(cls, solved: Solved, training: Training, team: Team) -> Attempt:
        job, fits = solved.job, solved.fits
        status, fit = int(fits.status.max(initial=OK)), _path_of(solved, training, team)
        ended = ends_early(job, solved.sample, fits)
        capped = len(fits) < len(job.lambdas) and not ended
        return cls(fit, job.lambdas[: len(fits)], status, capped, ended, solved.sample.separable)

    def followed_by(self, more: Attempt) -> Attempt:
        lambdas = np.concatenate([self.lambdas, more.lambdas])
        return replace(more, fit=self.fit.followed_by(more.fit), lambdas=lambdas)

    @property
    def can_grow(self) -> bool:
        default = self.fit.options.lambdas is None
        return default and not (self.status or self.capped) and len(self.lambdas) > 1

    def on_plateau(self, k: int) -> bool:
        return on_plateau(self.lambdas, self.fit.path, k)

    def further(self, count: int, patience: float | None = None) -> PathJob:
        """The next lambdas at the same spacing."""
        fit, steps = self.fit, len(self.lambdas) + np.arange(count)
        lambdas = fit.lambdas[0] * (fit.lambdas[1] / fit.lambdas[0]) ** steps
        start = fit.path[[-1]], fit.lambdas[-1]
        return PathJob(
            ALL_ROWS, fit.alpha, lambdas, patience, fit.options.dfmax, *start, finds_bottom=True
        )


def _attempts(training: Training, paths: Iterator[Solved], team: Team) -> list[Attempt]:
    return [Attempt.of(solved, training, team) for solved in paths]


class Course:
    """One alpha's path on all rows, which is solved as far as it is asked for.

    Its grid has a first leg, and another for each plateau that it has to cross.
    """

    attempt: Attempt  # once it has advanced

    def __init__(self, first: PathJob, training: Training, patience: float) -> None:
        self.alpha, self.training, self.length = first.alpha, training, 0
        self.bookmark: Bookmark | None = None
        self._rest: PathJob | None = first  # of the present leg
        self._patience, self._crossed = patience, False

    @property
    def complete(self) -> bool:
        return self._rest is None

    def job(self, length: float) -> PathJob | None:
        """The next on the way to so many lambdas."""
        job, count = self._rest, length - self.length
        if job is None or count <= 0:
            return None
        if count < len(job.lambdas):
            job = replace(job, lambdas=job.lambdas[: int(count)], partial=True)
        return job if self.bookmark is None else replace(job, bookmark=self.bookmark)

    def take(self, job: PathJob, more: Attempt) -> None:
        rest, done = self._rest, len(job.lambdas)
        assert rest is not None
        if more.status and self._crossed:  # nobody asked for the lambdas that failed
            more = replace(more, lambdas=more.fit.lambdas, status=OK, capped=True)
        elif more.status:
            more = replace(more, lambdas=rest.lambdas)
        self.attempt = self.attempt.followed_by(more) if self.length else more
        self.length = len(self.attempt.lambdas)
        if job.partial and not (more.status or more.capped or more.ended):
            rest = replace(rest, lambdas=rest.lambdas[done:], earlier=rest.earlier + done)
            self._rest = replace(rest, start=more.fit.path[[-1]], start_lambda=job.lambdas[-1])
        else:
            self._rest = _across_plateau(self.attempt, self._patience, self._crossed)
            self._crossed = True


def set_out(solver: Solver, alphas: Sequence[float]) -> list[Course]:
    sample, options = solver.all_rows(), solver.problem.options
    if sample.status != OK:
        raise failure(sample.status, sample.cause)
    training, default = _training_of(sample), options.lambdas is None
    # Under a loose tolerance the gains are mostly noise, which must not pass for a stall.
    # Nor must a concave penalty's rests, between one column's release and the next one's entry.
    patience = np.inf if options.tol <= DEFAULT_TOL and not options.concave else -np.inf
    rules = (patience if default else None), options.dfmax
    jobs = [PathJob(ALL_ROWS, a, grid(sample, a), *rules, finds_bottom=default) for a in alphas]
    return [Course(job, training, patience) for job in jobs]


def advance(solver: Solver, lengths: Mapping[Course, float]) -> None:
    """Solve each course until it has so many lambdas, or its grid has ended."""
    while jobs := {c: job for c, length in lengths.items() if (job := c.job(length))}:
        finish = partial(_attempts, next(iter(jobs)).training)
        done = solver.solve(list(jobs.values()), finish)
        for (course, job), more in zip(jobs.items(), done, strict=True):
            course.take(job, more)


def require_some_fit(courses: Sequence[Course]) -> None:
    if not any(course.length for course in courses):
        dfmax = courses[0].attempt.fit.options.dfmax
        raise GlmpyError(f"Even the largest lambda has more than dfmax={dfmax} features.")


def _across_plateau(attempt: Attempt, patience: float, crossed: bool) -> PathJob | None:
    """A default grid does not end on a plateau, nor, once it has crossed one, while it gains."""
    fit, length = attempt.fit, len(attempt.lambdas)
    options, null_loss, loss = fit.options, fit.training.null_loss, fit.path.loss
    most = options.nlambda * (_MOST_GRIDS if options.lambda_min_ratio is None else 1)
    if not attempt.can_grow or length >= most or loss[-1] <= NEARLY_PERFECT * null_loss:
        return None
    if attempt.on_plateau(length - 1):
        patience = min(patience, (loss[-1] + fit.path.bottom) / 2)
    elif not crossed or Ending(null_loss, np.inf).ends(loss):
        return None
    return attempt.further(options.nlambda - length % options.nlambda, patience)


def warn_if_constant(fit: FittedPath) -> None:
    if fit.training.null_loss <= 0:
        warn("The response is constant, so the intercept fits it exactly.")


def attempt_path(problem: Problem, alpha: float) -> Attempt:
    options = problem.options
    with Workers(options.n_jobs, options.progress) as workers:
        solver = Solver(problem, [ALL_ROWS], options.grid_length, workers)
        (course,) = set_out(solver, [alpha])
        advance(solver, {course: np.inf})
    require_some_fit([course])
    return course.attempt


def fit_path(problem: Problem, alpha: float) -> FittedPath:
    attempt = attempt_path(problem, alpha)
    fit = attempt.fit
    # That is where a concave path ends on any separable data, and the fits before it are sound.
    if (attempt.status == NO_FINITE_FIT and not problem.options.concave) or not len(fit.lambdas):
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


@removes_scratch
def fit_off_grid(fit: FittedPath, lambdas: Floats) -> FittedPath:
    """The path at other descending lambdas, solved from the rows that `fit` refers to."""
    data = fit.live_data(f"s={lambdas[0]:g} is not on the fit's grid, so it")
    options = replace(fit.options, tol=min(fit.options.tol, _OFF_GRID_TOL))
    problem = Problem(data, fit.family, options, fit.penalties)
    # A concave fit depends on where it starts, which must not depend on the other lambdas asked.
    jobs = [_from_grid(fit, run) for run in (lambdas[:, None] if options.concave else [lambdas])]
    with Workers(options.n_jobs) as workers:
        solver = Solver(problem, [ALL_ROWS], len(lambdas), workers)
        if isinstance(data, Stream) or not len(fit.training.checksum):
            require_same_moments(fit, solver)
        attempts = solver.solve(jobs, partial(_attempts, fit.training), _OFF_GRID_EFFORT)
    for attempt in attempts:
        if attempt.status != OK:
            raise failure(attempt.status, attempt.fit.path.cause)
    return reduce(Attempt.followed_by, attempts).fit


def require_same_moments(fit: FittedPath, solver: Solver) -> None:
    """For rows that have no checksum: raise unless the solver's are like the fit's."""
    if (sample := solver.all_rows()).status != OK:
        raise changed_data()
    fit.training.require_same_moments(_training_of(sample))


def _from_grid(fit: FittedPath, lambdas: Floats) -> PathJob:
    """A path that starts from the nearest fit above it, if there is one."""
    job = PathJob(ALL_ROWS, fit.alpha, lambdas)
    if (above := int(np.count_nonzero(fit.lambdas >= lambdas[0])) - 1) < 0:
        return job
    return replace(job, start=fit.path[[above]], start_lambda=float(fit.lambdas[above]))
