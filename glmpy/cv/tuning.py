"""Cross-validating each alpha's path, and extending a grid that ends too soon."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmpy.cv.extension import extent
from glmpy.cv.folds import Folds
from glmpy.cv.scoring import Scored, Scorer
from glmpy.errors import GlmpyError
from glmpy.model.coefficients import NO_FINITE_FIT, failure
from glmpy.model.metrics import Measure
from glmpy.model.selection import Curve, select
from glmpy.model.tuning import HeldOut, Tuning
from glmpy.runtime.parallel import Workers
from glmpy.solver.entry import Solver
from glmpy.solver.paths import Attempt, fit_all_rows
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem, Split

_FIRST_EXTENSION = 30  # lambdas; each later one is twice the last


@dataclass(frozen=True)
class Search:
    """The candidates beside lambda, and how they are judged."""

    alphas: tuple[float, ...]
    gammas: tuple[float, ...]
    measure: Measure
    keep: bool = False


class _Track:
    """One alpha's fits and scores so far."""

    def __init__(self, attempt: Attempt, folds: Folds, search: Search) -> None:
        self.attempt, self.folds, self.search = attempt, folds, search
        self.scores: list[list[Scored]] = []  # [stretch of the grid][fold]
        self.default_length = len(attempt.lambdas)

    def first_jobs(self) -> list[PathJob]:
        fit = self.attempt.fit
        splits = self.folds.splits if len(fit.lambdas) else []
        return [PathJob(split, fit.alpha, fit.lambdas, guide=fit.path) for split in splits]

    def room(self) -> int:
        """How many lambdas the grid may still gain."""
        nlambda = self.attempt.fit.options.nlambda
        most = max(self.default_length, nlambda) + 2 * nlambda
        return most - len(self.attempt.lambdas) if self.attempt.can_grow else 0

    def further_jobs(self, count: int) -> list[PathJob]:
        """The next lambdas at the same spacing: on all rows first, and then on each fold."""
        job = self.attempt.further(min(count, self.room()))
        starts = (
            [s.last for s in self.scores[-1]] if self.scores else [None] * len(self.folds.splits)
        )
        return [job] + [
            PathJob(split, job.alpha, job.lambdas, start=start, start_lambda=job.start_lambda)
            for split, start in zip(self.folds.splits, starts, strict=True)
        ]

    def take(self, jobs: Sequence[PathJob], results: Mapping[PathJob, Any]) -> None:
        if jobs and jobs[0].split is ALL_ROWS:
            self.attempt, jobs = self.attempt.followed_by(results[jobs[0]]), jobs[1:]
        if jobs:
            self.scores.append([results[job] for job in jobs])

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
        return Curve(
            fit.alpha, lambdas, gammas, losses, statuses, weights, self.folds.overlap, sign
        )

    def _joined(self, name: str) -> np.ndarray:
        stretches = [[getattr(scored, name) for scored in stretch] for stretch in self.scores]
        return np.concatenate(stretches, axis=2)

    def settled(self) -> tuple[Curve, bool]:
        """The curve as far as the rule for extending keeps it, and whether it asks for more."""
        whole = self.curve()
        length, more = extent(whole, self.attempt, self.default_length)
        more = more and self.room() > 0
        return whole if length == len(whole.lambdas) else self.curve(length), more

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
    attempts = fit_all_rows(solver, search.alphas)
    problem = replace(problem, family=attempts[0].fit.family)  # all folds are scored at one shape
    scorer = Scorer(problem, attempts[0].fit.training, search.measure, search.gammas, search.keep)
    tracks = [_Track(attempt, folds, search) for attempt in attempts]

    def run(rounds: list[tuple[_Track, list[PathJob]]]) -> None:
        jobs = [job for _, some in rounds for job in some]
        done = solver.solve([scorer.eased(job) for job in jobs], scorer)
        results = dict(zip(jobs, done, strict=True))
        for track, some in rounds:
            track.take(some, results)

    rounds = [(track, track.first_jobs()) for track in tracks]
    if scorer.needs_passes and problem.family.least_squares:
        # Solving is cheap and a pass is not, so score every lambda that might be asked for.
        rounds += [(track, track.further_jobs(track.room())) for track in tracks if track.room()]
    count = _FIRST_EXTENSION
    curves: dict[_Track, Curve] = {}
    while rounds:
        if any(jobs for _, jobs in rounds):
            run(rounds)
        settled = {track: track.settled() for track, _ in rounds}
        curves |= {track: curve for track, (curve, _) in settled.items()}
        rounds = [
            (track, track.further_jobs(count)) for track, (_, more) in settled.items() if more
        ]
        count *= 2
    return _result(problem, folds, search, {track: curves[track] for track in tracks})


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
        held_out = HeldOut(
            data.kept, len(data.weights), [s.test_rows(data) for s in folds.splits], etas
        )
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
    )


def _note(split: Split, cause: str, folds: Folds) -> str:
    if split is ALL_ROWS:
        return f"On all rows: {cause}"
    repeat = f" of repeat {split.repeat}" if folds.overlap > 1 and folds.foldid is not None else ""
    return f"With fold {split.label!r}{repeat} held out: {cause}"
