"""Lassos at the plug-in penalty: just above the noise in each column's score.

They are sparse, so each is solved on a few columns, and all share the passes that check the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmpy.design import Reading, read_data
from glmpy.inference.controls import Standardized
from glmpy.inference.refit import Target, refit
from glmpy.model.coefficients import failure
from glmpy.model.options import Options
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.parallel import Workers
from glmpy.solver.entry import Solver, coefficients
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem

_MARGIN, _MISS_RATE = 1.1, 0.1  # Belloni, Chernozhukov and Hansen's c, and their gamma times log n
_FIRST_GUESS, _ROWS_A_GUESS = 5, 20  # the columns whose fit gives the first residuals
_MOST_ROUNDS = 15
_FEWEST_NEW = 20  # columns that may join a working set at once
_EXPLAINED = 1e-6  # of a target's spread: smaller residuals are no noise to set a penalty by
_NEARLY_FREE = 1e-4  # of a penalty: it keeps a fit finite if a free column separates some rows
_OPTIONS = Options(standardize=False, tol=1e-7, n_jobs=1, progress=False)


@dataclass(frozen=True, eq=False)
class PlugIn:
    """`factors` multiply each column's penalty: 0 keeps it in, and `inf` keeps it out."""

    columns: Standardized
    factors: Floats

    @cached_property
    def _free(self) -> Indices:
        return np.flatnonzero(self.factors == 0)

    @cached_property
    def _candidates(self) -> Indices:
        return np.flatnonzero((self.factors > 0) & np.isfinite(self.factors + self.columns.sd))

    def matrix(self, support: Indices) -> Floats:
        """The intercept, the free columns and these."""
        x = self.columns[np.concatenate([self._free, support])]
        return np.column_stack([np.ones(len(x)), x])

    def select(self, targets: Sequence[Target]) -> list[Indices]:
        """The penalized columns that each target's lasso keeps.

        The noise is measured at the unpenalized fit of the last selection, until that repeats.
        """
        from scipy.special import ndtri

        supports = [np.empty(0, np.intp)] * len(targets)
        if not len(self._candidates):
            return supports
        n, p = len(targets[0].y), len(self._candidates)
        z = -_MARGIN * ndtri(_MISS_RATE / np.log(n) / (2 * p))
        sizes = np.abs(self.columns.scores(self._residuals(targets, supports)))
        least = _EXPLAINED * np.sqrt(n) * np.array([t.y.std() or 1 for t in targets])
        guesses = min(_FIRST_GUESS, n // _ROWS_A_GUESS)
        supports = [self._leading(own, np.zeros_like(own), guesses) for own in sizes]
        tried: list[set[bytes]] = [set() for _ in targets]
        for _ in range(_MOST_ROUNDS):
            going = np.flatnonzero(
                [s.tobytes() not in t for s, t in zip(supports, tried, strict=True)]
            )
            if not len(going):
                break
            residuals = self._residuals([targets[k] for k in going], [supports[k] for k in going])
            spreads = np.maximum(self.columns.spreads(residuals), least[going, None])
            noisy = np.linalg.norm(residuals, axis=1) > least[going]
            for k in going:
                tried[k].add(supports[k].tobytes())
            going, penalties = going[noisy], z * spreads[noisy] * self.factors
            some, last = [targets[k] for k in going], [supports[k] for k in going]
            for k, own in zip(
                going, self._lassos(some, penalties, sizes[going], last), strict=True
            ):
                supports[k] = own
        return supports

    def _residuals(self, targets: Sequence[Target], supports: Sequence[Indices]) -> Floats:
        pairs = zip(targets, supports, strict=True)
        return np.array([refit(target, self.matrix(own)).residuals for target, own in pairs])

    def _leading(self, sizes: Floats, penalties: Floats, count: int) -> Indices:
        """At most `count` of the columns whose scores are over their penalties, by the most."""
        excess = sizes[self._candidates] - penalties[self._candidates]
        over = np.flatnonzero(excess > 0)
        return np.sort(self._candidates[over[np.argsort(-excess[over], kind="stable")[:count]]])

    def _lassos(
        self, targets: Sequence[Target], penalties: Floats, sizes: Floats, last: Sequence[Indices]
    ) -> list[Indices]:
        """The support of each. `sizes` are those of the scores at the null fits."""
        empty = np.empty(0, np.intp)
        supports, working, sizes = [empty] * len(targets), [empty] * len(targets), sizes.copy()
        going = list(range(len(targets)))
        while going:
            grown, residuals = [], []
            for k in going:
                sizes[k, working[k]] = 0
                new = self._leading(sizes[k], penalties[k], max(_FEWEST_NEW, len(working[k])))
                if len(new):
                    working[k] = np.unique(np.concatenate([working[k], new, last[k]]))
                    supports[k], own = self._lasso(targets[k], working[k], penalties[k])
                    grown.append(k)
                    residuals.append(own)
            if going := grown:
                sizes[going] = np.abs(self.columns.scores(np.array(residuals)))
        return supports

    def _lasso(self, target: Target, working: Indices, penalties: Floats) -> tuple[Indices, Floats]:
        """The support and the weighted residuals, with only the `working` columns to choose."""
        x, free, family = self.matrix(working)[:, 1:], len(self._free), target.family
        strength = penalties[working].max()
        factors = penalties[working] / strength
        slight = 0 if family.least_squares else _NEARLY_FREE * factors.min()
        spec = PenaltySpec(np.concatenate([np.full(free, slight), factors]))
        reading = Reading(family.response_kind, weights=target.weights, offset=target.offset)
        problem = Problem(read_data(x, target.y, reading), family, _OPTIONS, spec)
        job = PathJob(ALL_ROWS, 1.0, np.array([strength / target.weights.sum()]))
        with Workers(1, local=True) as workers:
            (fit,) = Solver(problem, [ALL_ROWS], 1, workers).solve([job], coefficients)
        if fit.status.any():
            raise failure(fit.status[0], f"A lasso that selects the controls failed. {fit.cause}")
        b = fit.on(np.arange(x.shape[1]))[:, 0, 0]
        residuals = target.y - target.mean(x @ b + fit.intercepts[0, 0])
        return working[b[free:] != 0], target.weights * residuals
