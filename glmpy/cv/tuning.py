"""Cross-validating each alpha's path in strides, until its best lambda is known."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from glmpy.cv.extension import extent
from glmpy.cv.folds import Folds
from glmpy.cv.gross import gross_losses
from glmpy.cv.scoring import Scored, Scorer
from glmpy.cv.stopping import steps_to_stop, stopping_length
from glmpy.design import Stream
from glmpy.errors import GlmpyError
from glmpy.model.coefficients import NO_FINITE_FIT, Coefficients, failure
from glmpy.model.metrics import Measure
from glmpy.model.selection import Curve, select
from glmpy.model.tuning import HeldOut, Tuning
from glmpy.runtime.arrays import Floats
from glmpy.runtime.parallel import Workers
from glmpy.solver.choice import is_wide_stream
from glmpy.solver.entry import Solver
from glmpy.solver.paths import Attempt, Course, advance, require_some_fit, set_out
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem, Split

_FIRST_STRIDE = 20  # lambdas; few curves have turned before
_EXTENSION = 8, 30  # the least and the most lambdas in the first stride past a grid's end


@dataclass(frozen=True)
class Search:
    """The candidates beside lambda, and how they are judged."""

    alphas: tuple[float, ...]
    gammas: tuple[float, ...]
    measure: Measure
    keep: bool = False
    stop_early: bool = True


class _Track:
    """One alpha's fits and scores so far. It advances a stride at a time, until it is settled."""

    attempt: Attempt

    def __init__(
        self, course: Course, solver: Solver, folds: Folds, search: Search, gross: Floats | None
    ) -> None:
        self.course, self.folds, self.search, self.gross = course, folds, search, gross
        self.scores: list[list[Scored]] = []  # [stretch of the grid][fold]
        self.scored = 0  # lambdas
        problem, self.stride = solver.problem, solver.stride(course.alpha)
        default = problem.options.lambdas is None
        self.stops = search.stop_early and default
        watches = self.stops and self.stride < np.inf and _can_overfit(problem)
        # The length that the course is to reach next
        self.target = math.ceil(max(self.stride, _FIRST_STRIDE)) if watches else np.inf
        pauses = default and self.stride < problem.options.nlambda
        self.bookmarks = [solver.bookmark(split) if pauses else None for split in folds.splits]
        course.bookmark = solver.bookmark(ALL_ROWS) if pauses else None

    def _fold_jobs(self, lambdas: Floats, guide: Coefficients | None) -> list[PathJob]:
        starts = [s.last for s in self.scores[-1]] if self.scores else [None] * len(self.bookmarks)
        before = self.attempt.lambdas[self.scored - 1] if self.scored else np.inf
        job = partial(
            PathJob, alpha=self.course.alpha, lambdas=lambdas, start_lambda=before, guide=guide
        )
        folds = zip(self.folds.splits, starts, self.bookmarks, strict=True)
        return [job(split, start=start, bookmark=mark) for split, start, mark in folds]

    def following_jobs(self) -> list[PathJob]:
        """The folds follow the course, so that they solve no lambda past its grid's end."""
        self.attempt, new = self.course.attempt, slice(self.scored, None)
        lambdas = self.attempt.fit.lambdas[new]
        return self._fold_jobs(lambdas, self.attempt.fit.path[new]) if len(lambdas) else []

    def room(self) -> int:
        """How many lambdas the grid may still gain."""
        nlambda = self.attempt.fit.options.nlambda
        most = max(self.course.length, nlambda) + 2 * nlambda
        return most - len(self.attempt.lambdas) if self.attempt.can_grow else 0

    def further_jobs(self, count: int | None = None) -> list[PathJob]:
        """Past the grid's end at the same spacing: on all rows first, and then on each fold."""
        if count is None:
            gained = len(self.attempt.lambdas) - self.course.length
            count = int(np.clip(self.stride, _EXTENSION[0] + gained / 4, _EXTENSION[1] + gained))
        job = self.attempt.further(min(count, self.room()))
        return [replace(job, bookmark=self.course.bookmark), *self._fold_jobs(job.lambdas, None)]

    def take(self, jobs: Sequence[PathJob], results: Mapping[PathJob, Any]) -> None:
        if jobs and jobs[0].split is ALL_ROWS:
            self.attempt, jobs = self.attempt.followed_by(results[jobs[0]]), jobs[1:]
        if jobs:
            self.scores.append([results[job] for job in jobs])
            self.scored += len(jobs[0].lambdas)

    def curve(self, length: int | None = None) -> Curve:
        """A candidate that failed on all rows has that status on every fold."""
        fit, lambdas, gammas = self.attempt.fit, self.attempt.lambdas[:length], self.search.gammas
        shape, good = (len(self.folds.splits), len(gammas), len(lambdas)), len(fit.lambdas[:length])
        losses, statuses = np.full(shape, np.nan), np.full(shape, self.attempt.status, np.int8)
        weights = np.ones(shape[0])
        if self.scores:
            weights = np.array([scored.weight for scored in self.scores[0]])
            losses[..., :good] = self._joined("losses")[..., :good]
            statuses[..., :good] = self._joined("statuses")[..., :good]
        if fit.refits is not None:
            failed = np.outer(np.array(gammas) < 1, fit.refits.status[:good])
            statuses[..., :good] = np.where(statuses[..., :good], statuses[..., :good], failed)
            losses[statuses > 0] = np.nan
        sign = -1 if self.search.measure.ranks else 1
        folds = weights, self.folds.overlap
        return Curve(fit.alpha, lambdas, gammas, losses, statuses, *folds, sign, self.gross)

    def _joined(self, name: str) -> np.ndarray:
        stretches = [[getattr(scored, name) for scored in stretch] for stretch in self.scores]
        return np.concatenate(stretches, axis=2)

    def settled(self) -> Curve | None:
        """The curve as far as the rules keep it, or None if they need more of it."""
        whole = self.curve()
        stop = stopping_length(whole) if self.stops else None
        length, more = len(whole.lambdas), True
        if self.course.complete:
            length, more = extent(whole, self.attempt, self.course.length)
            more = more and self.room() > 0
        elif stop is None:
            self.target = length + math.ceil(max(self.stride, steps_to_stop(whole)))
        if more and stop is None:
            return None
        self.bookmarks, self.course.bookmark = [], None  # frees their memory
        length = min(length, stop or length)
        return whole if length == len(whole.lambdas) else self.curve(length)

    def failures(self, curve: Curve) -> list[tuple[Split, int, str]]:
        """Where the curve's candidates failed: (split, status, cause)."""
        fit, found = self.attempt.fit, []
        if len(curve.lambdas) > len(fit.lambdas):
            found.append((ALL_ROWS, self.attempt.status, fit.path.cause))
        if fit.refits is not None and (status := fit.refits.status[: len(curve.lambdas)]).any():
            found.append((ALL_ROWS, int(status.max()), fit.refits.cause))
        for k in np.flatnonzero(curve.statuses.any(axis=(1, 2))):
            causes = [stretch[k].cause for stretch in self.scores if stretch[k].cause]
            found += [(self.folds.splits[k], int(curve.statuses[k].max()), c) for c in causes[:1]]
        return found


def _check_kept_size(problem: Problem, folds: Folds, search: Search) -> None:
    data, options = problem.dataset, problem.options
    candidates = len(search.alphas) * len(search.gammas) * options.grid_length
    size = 8 * candidates * len(data.weights) * problem.outputs * folds.overlap
    if size > options.memory_limit:
        raise GlmpyError(
            f"keep=True would hold {size / 1e9:.1f} GB of predictions, which is past "
            "memory_limit. Use fewer alphas or lambdas."
        )


def tune(problem: Problem, folds: Folds, search: Search, workers: Workers) -> Tuning:
    if search.keep:
        _check_kept_size(problem, folds, search)
    fits = len(search.alphas) * problem.options.grid_length
    solver = Solver(problem, [ALL_ROWS, *folds.splits], fits, workers)
    courses = set_out(solver, search.alphas)
    # A family's shape, learnt from all rows, scores every fold.
    problem = replace(problem, family=solver.all_rows().problem.family)
    scorer = Scorer(problem, courses[0].training, search.measure, search.gammas, search.keep)
    gross = gross_losses(solver.all_rows(), search.measure, folds.splits)
    tracks = [_Track(course, solver, folds, search, gross) for course in courses]
    curves: dict[_Track, Curve] = {}
    while live := [track for track in tracks if track not in curves]:
        within = [track for track in live if not track.course.complete]
        advance(solver, {track.course: track.target for track in within})
        require_some_fit(courses)
        rounds = [(t, t.following_jobs() if t in within else t.further_jobs()) for t in live]
        if scorer.needs_passes and problem.family.least_squares and not is_wide_stream(problem):
            # Solving is cheap and a pass is not, so score every lambda that might be asked for.
            rounds += [(t, t.further_jobs(t.room())) for t in within if t.room()]
        jobs = [job for _, some in rounds for job in some]
        done = solver.solve([scorer.eased(job) for job in jobs], scorer) if jobs else []
        results = dict(zip(jobs, done, strict=True))
        for track, some in rounds:
            track.take(some, results)
        curves |= {track: curve for track in live if (curve := track.settled())}
    return _result(problem, folds, search, {track: curves[track] for track in tracks})


def _can_overfit(problem: Problem) -> bool:
    """Whether stopping is likely enough to be watched for, and not only applied at the end.

    All p coefficients add about p / 2n to the held-out loss, and `cvsd` is seldom far under
    1 / sqrt(n).
    """
    data = problem.data
    rows = data.nobs if isinstance(data, Stream) else len(data.weights)
    return (4 * data.spec.n_columns * problem.outputs) ** 2 > rows


def _result(problem: Problem, folds: Folds, search: Search, curves: dict[_Track, Curve]) -> Tuning:
    failures = [found for track, curve in curves.items() for found in track.failures(curve)]
    notes = [_note(split, cause, folds) for split, _, cause in failures]
    if select(list(curves.values())) is None:
        if not failures:
            raise GlmpyError(f"The held-out {search.measure.label} is infinite for every model.")
        status, hint = failures[0][1], ""
        if status == NO_FINITE_FIT and problem.family.discrete:
            hint = " Each outcome must occur in at least two folds."
        raise failure(status, f"No model could be cross-validated. {notes[0]}{hint}")
    fits = {}
    for track, curve in curves.items():
        fit = track.attempt.fit
        if len(curve.lambdas) < len(fit.lambdas):
            fit = fit.subset(slice(len(curve.lambdas)))
        fits[curve.alpha] = fit
    held_out = None
    if search.keep:
        etas = {
            track.attempt.fit.alpha: [
                np.concatenate([stretch[k].eta for stretch in track.scores], axis=1)
                for k in range(len(folds.splits) if track.scores else 0)
            ]
            for track in curves
        }
        data = problem.dataset
        held_out = HeldOut(data.kept, [s.test_rows(data) for s in folds.splits], etas)
    return Tuning(
        search.measure.label,
        tuple(curves.values()),
        fits,
        [split.label for split in folds.splits],
        [split.repeat for split in folds.splits],
        list(dict.fromkeys(notes)),
        folds.foldid,
        held_out,
        problem.penalties,
        folds.splits,
    )


def _note(split: Split, cause: str, folds: Folds) -> str:
    if split is ALL_ROWS:
        return f"On all rows: {cause}"
    repeat = f" of repeat {split.repeat}" if folds.overlap > 1 and folds.foldid is not None else ""
    return f"With fold {split.label!r}{repeat} held out: {cause}"
