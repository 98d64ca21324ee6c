"""What all routes to a solution share: null fits, paths and refits, over a route's objective."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from glmpy.errors import NoFiniteFitError
from glmpy.matrix.design import Design
from glmpy.matrix.layout import Columns
from glmpy.model.coefficients import NO_FINITE_FIT, NOT_CONVERGED, OK, Audit, Coefficients
from glmpy.model.options import Options
from glmpy.newton import _path
from glmpy.newton._objective import Objective, Point
from glmpy.penalty._penalty import Penalty
from glmpy.runtime._team import Relay, Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.solver import pilot, pooling
from glmpy.solver.bookmark import Bookmark
from glmpy.solver.plateau import by_chance, is_slow
from glmpy.solver.problem import PathJob, Problem, Split
from glmpy.solver.separation import ordering_direction
from glmpy.solver.training_set import TrainingSet


@dataclass(frozen=True)
class SequenceRequest:
    """A sequence of fits to run. Plans of one `kin` are alike enough to share a Hessian."""

    sample: TrainingSet
    penalty: Penalty
    kin: Any
    make: Callable[[Objective, Point], _path.Sequence]
    bookmark: Bookmark | None = None


class Route(ABC):
    """One way to evaluate the loss of a design. Threads share it."""

    batch = 1  # how many sequences it can advance together
    side_by_side = False  # whether rounds of evaluation are dearer than warm starts are worth
    columns: Columns

    def __init__(self, problem: Problem, design: Design | None) -> None:
        self.problem, self.design = problem, design

    @abstractmethod
    def measure(self, split: Split, team: Team) -> TrainingSet:
        """The training set's moments and starting point."""

    @abstractmethod
    def objective(
        self, plans: Sequence[SequenceRequest], team: Team
    ) -> tuple[Objective, list[Point]]:
        """An objective for at most `batch` plans, and each one's point in it."""

    @abstractmethod
    def cross_products(self, sample: TrainingSet, columns: Indices, team: Team) -> Floats:
        """The weighted cross products of the intercept and some stored columns."""

    def around(self, split: Split) -> Route:
        """For streamed rows: the same route, with its columns shifted to suit this split."""
        return self

    def run(self, plans: Sequence[SequenceRequest], team: Team) -> Iterator[_path.Sequence]:
        """Each plan's sequence, solved. If one resumes, all must, and on the same objective."""
        for first in range(0, len(plans), self.batch):
            some = plans[first : first + self.batch]
            pauses = any(plan.bookmark for plan in some)
            yield from self._run_to_pause(some, team) if pauses else self._run_anew(some, team)

    def _run_anew(self, plans: Sequence[SequenceRequest], team: Team) -> list[Any]:
        objective, points = self.objective(plans, team)
        sequences = [plan.make(objective, at) for plan, at in zip(plans, points, strict=True)]
        _path.run(objective, sequences)
        return sequences

    def _run_to_pause(self, plans: Sequence[SequenceRequest], team: Team) -> list[Any]:
        marks = [plan.bookmark for plan in plans if plan.bookmark]
        relay = marks[0].relay or Relay(marks[0].threads)
        relay.host = team
        paths: list[Any] = [mark.path for mark in marks if mark.path]
        if paths:
            _path.run(paths[0].objective, paths)
        else:
            paths = self._run_anew(plans, relay)
        relay.check(0)  # hands on the count of fits
        for plan, path in zip(plans, paths, strict=True):
            if plan.bookmark:
                plan.bookmark.hold(path, relay, self.design)
        return paths

    def learn(self, samples: list[TrainingSet], team: Team) -> None:
        """Give each measured training set everything that is learnt from it before its paths."""
        for sample in samples:
            if sample.status != OK:
                continue
            penalties = sample.problem.penalties
            if penalties.exclude is None or self.design is None:
                sample.penalize(penalties)
            else:
                data, limit = self.problem.dataset, self.problem.options.memory_limit
                w = sample.split.weights(data)
                sample.penalize(penalties.excluding(data, self.design, w, limit))
        self.fit_nulls([sample for sample in samples if sample.status == OK], team)
        if pooling.is_needed(self.problem):
            pooling.learn(samples, self.design, self.paths, team)
            self.fit_nulls([sample for sample in samples if sample.status == OK], team)
        if pilot.is_needed(self.problem):
            pilot.learn([sample for sample in samples if sample.status == OK], self.paths, team)
            self.fit_nulls([sample for sample in samples if sample.status == OK], team)

    def begin(self, sample: TrainingSet, sums: Floats) -> TrainingSet:
        """Start a sample from its family's sums, or note why it has no fit."""
        problem, sample.sums = self.problem, sums
        try:
            sample.begin_at(
                problem.family.start(sums, problem.intercept, problem.data.spec.classes)
            )
        except NoFiniteFitError as error:
            sample.status, sample.cause = NO_FINITE_FIT, str(error)
        sample.standardize()
        return sample

    def refits(
        self, sample: TrainingSet, penalty: Penalty, blocks: Indices, free: Any, maxit: int
    ) -> SequenceRequest:
        arguments = sample.null, blocks, free.astype(np.uint8, order="C"), maxit
        scales = sample.certificate(), sample.null_loss
        return SequenceRequest(
            sample, penalty, 0, lambda o, p: _path.Refits(o, p, *arguments, *scales)
        )

    def fit_nulls(self, samples: list[TrainingSet], team: Team) -> None:
        """The intercepts alone, and then with the unpenalized columns."""
        plans = []
        for sample in samples:
            blocks, sample.largest_gradient = np.flatnonzero(sample.l1 == 0)[1:], 0
            free = np.arange(1 + bool(len(blocks)))[:, None].repeat(len(blocks), axis=1)
            plans.append(self.refits(sample, sample.penalty, blocks, free, Options.maxit))
        for sample, sequence in zip(samples, self.run(plans, team), strict=True):
            (stored, values, loss, _, status), speed = self.results(sample, sequence, True, team)
            if status.any():
                sample.status = int(status[status != OK][0])
                sample.cause = self.cause(sample, speed, sample.status, "The null model")
                continue
            sample.null = np.zeros_like(sample.null)
            sample.null[:, stored], sample.null_loss = values[:, -1].T, float(loss[0])
            if not self.problem.family.least_squares:
                # A deviance is a difference, so a perfect fit leaves rounding error.
                eta = sample.rounding + np.abs(values[0, 0]).max()
                sample.null_loss *= bool(sample.null_loss > 1e-14 * sample.stiffness * eta**2)
            sample.take_gradient(sequence.gradient())

    def path(
        self, job: PathJob, sample: TrainingSet, kin: Any, links: Floats | None = None
    ) -> SequenceRequest:
        options, lambda_max = self.problem.options, sample.lambda_max(job.alpha)
        start, start_lambda = sample.null, np.inf
        if job.bookmark and job.bookmark.path:
            job.bookmark.path.resume(job.lambdas, ending(job, sample), links)
        elif job.start is not None and job.lambdas[0] < lambda_max:
            start, start_lambda = sample.from_user(job.start), job.start_lambda
        make = partial(
            _path.Path,
            start=start,
            start_lambda=start_lambda,
            lambdas=job.lambdas,
            alpha=job.alpha,
            lambda_max=lambda_max,
            certificate=sample.certificate(),
            ending=ending(job, sample),
            dfmax=self.columns.p if job.dfmax is None else job.dfmax,
            maxit=options.maxit,
            links=links,
            pauses=job.bookmark is not None,
        )
        return SequenceRequest(sample, sample.penalty, kin, make, job.bookmark)

    def paths(
        self, jobs: Sequence[PathJob], samples: Sequence[TrainingSet], team: Team
    ) -> Iterator[Coefficients]:
        """Each job's fits. A path that fails has a failed fit for each lambda that is left."""
        plans = [
            self.path(job, sample, job.alpha) for job, sample in zip(jobs, samples, strict=True)
        ]
        for job, sample, sequence in zip(jobs, samples, self.run(plans, team), strict=True):
            yield self.collect(job, sample, sequence, team)

    def results(
        self, sample: TrainingSet, sequence: _path.Sequence, free: Any, team: Team
    ) -> tuple[tuple[Any, ...], Floats | None]:
        """A sequence's results and, if a fit had no minimizer, how fast each column diverged.

        `free` marks the fits with no penalty.
        """
        results = stored, values, _, _, status = sequence.results(self.columns.ascending)
        speed = sequence.diverging() if (status == NO_FINITE_FIT).any() else None
        if len(stored) > 1 and not self.problem.family.least_squares and np.any(free):
            free = np.broadcast_to(free, sequence.done)[sequence.done - len(status) :]
            if sample.pooling is not None:  # their ridge keeps pooled levels from running away
                loose = sample.pooling[stored] == 0
                stored, values = stored[loose], values[loose]
            for fit in np.flatnonzero(free & (status == OK)):
                if (found := self.diverging(sample, stored, values[:, fit], team)) is not None:
                    status[fit], speed = NO_FINITE_FIT, found
        return results, speed

    def diverging(
        self, sample: TrainingSet, stored: Indices, b: Floats, team: Team
    ) -> Floats | None:
        """For a fit b[column, output] with no penalty: each column's part in a flat direction."""
        return None

    def collect(
        self, job: PathJob, sample: TrainingSet, sequence: _path.Sequence, team: Team
    ) -> Coefficients:
        done = sequence.done
        results, speed = self.results(sample, sequence, job.lambdas[:done] == 0, team)
        fits = sample.to_user(results, job.lambdas[done - len(results[-1]) : done] == 0)
        if job.audited:
            gradient = self.columns.given(sequence.gradient())
            fits = replace(fits, audit=Audit(sequence.sweeps, gradient))
        if not (done and fits.status[-1]):
            if needs_bottom(job, fits) and (not job.partial or ends_early(job, sample, fits)):
                gain = sequence.headroom(by_chance(fits.loss[-1], sample.rows, sample.separable))
                return replace(fits, bottom=max(fits.loss[-1] - gain, 0))
            return fits
        stalled = fits.status[-1] == NOT_CONVERGED and job.lambdas[done - 1] == 0
        if stalled and self.problem.family.has_thresholds:
            speed = ordering_direction(sample)
            fits.status[-1] = NOT_CONVERGED if speed is None else NO_FINITE_FIT
        subject = f"The fit at alpha={job.alpha:g}, lambda={job.lambdas[done - 1]:g}"
        cause = self.cause(sample, speed, fits.status[-1], subject)
        rest = Coefficients.failed(
            len(job.lambdas) - done, self.problem.outputs, fits.status[-1], ""
        )
        return replace(Coefficients.joined([fits, rest]), cause=cause, audit=fits.audit)

    def cause(self, sample: TrainingSet, speed: Floats | None, status: int, subject: str) -> str:
        if status == NOT_CONVERGED or speed is None:
            maxit = self.problem.options.maxit
            return (
                f"{subject} did not converge: it stalled, or needs more than maxit={maxit} sweeps."
            )
        return (
            f"{subject} has no finite minimizer: the outcomes are separated by "
            f"{sample.fastest(speed)}, left unpenalized."
        )


def ending(job: PathJob, sample: TrainingSet) -> _path.Ending | None:
    """Beside pooled levels, the loss says little of how far the other terms have to go."""
    if job.patience is None or sample.null_loss <= 0 or sample.pooling is not None:
        return None
    previous = np.inf if job.start is None else job.start.loss[-1]
    return _path.Ending(sample.null_loss, job.patience, job.earlier, previous)


def ends_early(job: PathJob, sample: TrainingSet, fits: Coefficients) -> bool:
    """Whether the job's last fit is one at which a default grid ends."""
    rule = ending(job, sample)
    return rule is not None and rule.ends(fits.loss)


def cut_at_end(job: PathJob, sample: TrainingSet, fits: Coefficients) -> Coefficients:
    """Cut fits that were solved one by one where a path would have ended."""
    good = length = fits.converged
    fits = replace(fits, bottom=min(fits.bottom, fits.loss[:good].min(initial=np.inf)))
    if rule := ending(job, sample):
        length = rule.length(fits.loss[:good])
    if job.dfmax is not None:
        df = fits.df(sample.problem.data.spec.is_pooled)
        length = int(np.append(df[:length] > job.dfmax, True).argmax())
    if length < good or good == len(fits):
        return replace(fits[:length], cause="")
    status = fits.status.copy()
    status[good:] = status[good]
    return replace(fits, status=status)


def needs_bottom(job: PathJob, fits: Coefficients) -> bool:
    """The loss cannot fall below 0, which shows that most ends are on no plateau."""
    if not (job.finds_bottom and len(fits)):
        return False
    return len(fits) == 1 or is_slow(job.lambdas, fits.loss, len(fits) - 1, 0.0)


def numbered(kins: Sequence[Any]) -> list[int]:
    """Each label's rank in order of first appearance."""
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(kin, len(numbers)) for kin in kins]
