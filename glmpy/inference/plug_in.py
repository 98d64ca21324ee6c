"""Lassos at the plug-in penalty: just above the noise in each column's score."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glmpy.inference.controls import Standardized
from glmpy.inference.refit import Target
from glmpy.runtime.arrays import Floats, Indices

_MARGIN, _MISS_RATE = 1.1, 0.1  # Belloni, Chernozhukov and Hansen's c, and their gamma times log n
_FIRST_GUESS, _ROWS_A_GUESS = 5, 20  # the columns whose fit gives the first residuals
_MOST_ROUNDS = 15
_FEWEST_NEW = 10  # columns that may join a working set at once
_EXPLAINED = 1e-6  # of a target's spread: smaller residuals are no noise to set a penalty by


class PlugIn:
    """`factors` multiply each column's penalty: 0 keeps it in, and `inf` keeps it out."""

    def __init__(self, columns: Standardized, factors: Floats) -> None:
        self.columns, self.factors = columns, np.where(factors < np.inf, factors, 0)
        self.free = np.flatnonzero(factors == 0)
        self.candidates = np.flatnonzero(self.factors)

    def select(self, targets: Sequence[Target]) -> list[Indices]:
        """The columns that each target's lasso keeps, the free ones first.

        The noise is measured at the unpenalized fit of the last selection, until that repeats.
        The targets go through the rounds together, so that they share each pass over the rows.
        """
        from scipy.special import ndtri

        n, p = len(targets[0].y), max(len(self.candidates), 1)
        z = -_MARGIN * ndtri(_MISS_RATE / np.log(n) / (2 * p))
        least = _EXPLAINED * np.sqrt(n) * np.array([target.y.std() or 1 for target in targets])
        guesses, none = min(_FIRST_GUESS, n // _ROWS_A_GUESS), np.empty(0)
        supports = [self._leading(abs(t.lasso(self.free, none)[1]), guesses) for t in targets]
        tried: list[set[bytes]] = [set() for _ in targets]
        for _ in range(_MOST_ROUNDS):
            going = [k for k, support in enumerate(supports) if support.tobytes() not in tried[k]]
            if not going:
                break
            fits = [targets[k].fit(np.concatenate([self.free, supports[k]])) for k in going]
            residuals = np.array([fit.residuals for fit in fits])
            spreads = self.columns.spreads(residuals, np.array([fit.scores for fit in fits]))
            for k, own, spread in zip(going, residuals, spreads, strict=True):
                tried[k].add(supports[k].tobytes())
                if np.linalg.norm(own) > least[k]:
                    supports[k] = self._lasso(targets[k], z * spread * self.factors, supports[k])
        return [np.concatenate([self.free, support]) for support in supports]

    def _leading(self, sizes: Floats, count: int) -> Indices:
        """At most `count` of the candidates whose sizes are positive, and the largest."""
        over = self.candidates[sizes[self.candidates] > 0]
        return np.sort(over[np.argsort(-sizes[over], kind="stable")[:count]])

    def _lasso(self, target: Target, penalties: Floats, working: Indices) -> Indices:
        """Its support. The `working` set grows until no other score is over its penalty."""
        while True:
            b, scores = target.lasso(np.concatenate([self.free, working]), penalties[working])
            excess = np.abs(scores) - penalties
            excess[working] = 0
            if not len(new := self._leading(excess, max(_FEWEST_NEW, len(working)))):
                return working[b[len(self.free) :] != 0]
            working = np.union1d(working, new)
