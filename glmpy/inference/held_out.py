"""The out-of-fold residuals of a few candidates.

A tuning cannot know its choice until every fold is scored. So that it need keep no fold's fits,
those that are wanted are solved again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from glmpy.cv.folds import Folding, make_folds
from glmpy.design import Dataset, Stream
from glmpy.errors import warn
from glmpy.families.base import BaseFamily
from glmpy.frames.scratch import removes_scratch
from glmpy.model.coefficients import Coefficients, failure
from glmpy.model.quantiles import PROBABILITIES, Candidate, Quantiles, spread
from glmpy.model.tuning import Tuning
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.runtime.parallel import Workers
from glmpy.solver.engine import Solved
from glmpy.solver.entry import Solver
from glmpy.solver.paths import require_same_moments
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem, Split
from glmpy.solver.stream import one_pass

_MOST_HELD, _THINNED = 2**21, 2**17  # residuals: past the first, so many quantiles stand for them


@dataclass(frozen=True, eq=False)
class _Residuals:
    """A weighted sample that adds across folds and blocks. `squares` is that of the weights."""

    values: Floats
    weights: Floats
    squares: float

    def __add__(self, other: _Residuals) -> _Residuals:
        values, weights = np.r_[self.values, other.values], np.r_[self.weights, other.weights]
        both = _Residuals(values, weights, self.squares + other.squares)
        if len(values) <= _MOST_HELD:
            return both
        thinned = both._at((np.arange(_THINNED) + 0.5) / _THINNED, 0)
        return _Residuals(thinned, np.full(_THINNED, weights.sum() / _THINNED), both.squares)

    def _at(self, probabilities: Floats, new_row: float) -> Floats:
        """Quantiles, leaving room for the weight of a new row: the k-th of n is at k / (n + 1)."""
        order = np.argsort(self.values)
        weights = self.weights[order]
        below = np.cumsum(weights) - weights / 2 + new_row / 2
        return np.interp(probabilities * (weights.sum() + new_row), below, self.values[order])

    def quantiles(self, overlap: float) -> Quantiles:
        total = self.weights.sum()
        rows = total**2 / self.squares / overlap
        return Quantiles(self._at(PROBABILITIES, total / rows), float(rows))


@dataclass(frozen=True)
class _Each:
    """The residuals of each candidate."""

    residuals: list[_Residuals]

    def __add__(self, other: _Each) -> _Each:
        return _Each(list(map(add, self.residuals, other.residuals)))


@removes_scratch
def note_quantiles(cv: Tuning, candidates: Sequence[Candidate]) -> None:
    """Add to `cv.quantiles` those of the candidates that it lacks."""
    if not (wanted := sorted(set(candidates) - cv.quantiles.keys())):
        return
    fit, splits, overlap = cv.fit, cv.splits, cv.curves[0].overlap
    data = fit.live_data("predict_interval() has no stored quantiles for this model, so it")
    options = replace(fit.options, relax=any(own.gamma != 1 for own in wanted))
    problem = Problem(data, fit.family, options, cv.penalties or fit.penalties)
    if splits is None:
        warn(
            "A saved fit does not hold its folds, so predict_interval() deals the rows afresh. If "
            "they come in groups or in time order, its intervals will be too narrow: tune again."
        )
        folds = max(round(len(cv.fold_labels) / overlap), 2)
        splits, overlap = make_folds(problem, Folding(folds, 0)).splits, 1
    fits = _refitted(cv, problem, splits, wanted)
    pairs = list(zip(splits, fits, strict=True))
    each = one_pass(data, partial(_held_out, fit.family, pairs), Team())
    for candidate, residuals in zip(wanted, each.residuals, strict=True):
        cv.quantiles[candidate] = residuals.quantiles(overlap)


def _refitted(
    cv: Tuning, problem: Problem, splits: Sequence[Split], wanted: Sequence[Candidate]
) -> list[Coefficients]:
    """Each split's fits, reached along the tuning's own grids. A stream's need no warm starts."""
    grids = {}
    for alpha in {own.alpha for own in wanted}:
        asked, grid = [c.lambda_ for c in wanted if c.alpha == alpha], cv.fits[alpha].lambdas
        above = grid[:0] if isinstance(problem.data, Stream) else grid[grid > min(asked)]
        grids[alpha] = np.union1d(asked, above)[::-1].copy()
    jobs = [PathJob(split, alpha, grid) for split in splits for alpha, grid in grids.items()]
    with Workers(problem.options.n_jobs, local=True) as workers:
        checked = [ALL_ROWS] if isinstance(problem.data, Stream) else []
        solver = Solver(problem, [*checked, *splits], sum(map(len, grids.values())), workers)
        if checked:
            require_same_moments(cv.fit, solver)
        paths = solver.solve(jobs, partial(_picked, wanted))
    found = {(job.split, c): own for job, path in zip(jobs, paths, strict=True) for c, own in path}
    fits = [Coefficients.joined([found[split, c] for c in wanted]) for split in splits]
    for split, own in zip(splits, fits, strict=True):
        if own.status.any():
            raise failure(own.status.max(), f"With fold {split.label!r} held out: {own.cause}")
    return fits


def _picked(
    wanted: Sequence[Candidate], paths: Iterator[Solved], team: Team
) -> list[list[tuple[Candidate, Coefficients]]]:
    return [
        [
            (c, solved.fits.blend(solved.refits, c.gamma)[solved.job.lambdas == c.lambda_])
            for c in wanted
            if c.alpha == solved.job.alpha
        ]
        for solved in paths
    ]


def _held_out(
    family: BaseFamily,
    folds: Sequence[tuple[Split, Coefficients]],
    block: Dataset,
    first_row: int,
    team: Team,
) -> _Each:
    def of_fold(split: Split, fits: Coefficients) -> _Each:
        rows = split.test_rows(block, first_row)
        rows = rows[block.weights[rows] > 0]
        design = block.design_for(split.weights(block) > 0) if block.learns else block.design
        means, w = (
            family.mean(fits.eta(design, block.offset, rows, team))[:, 0],
            block.weights[rows],
        )
        with np.errstate(divide="ignore", invalid="ignore"):  # a mean of 0 has no spread
            residuals = np.nan_to_num((block.response.y[rows] - means) / spread(family, means))
        return _Each([_Residuals(own, w, float(w @ w)) for own in residuals])

    return reduce(add, (of_fold(*fold) for fold in folds))
