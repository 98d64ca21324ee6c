"""From each fold's losses to the pooled curve and the selected model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from glmpy.errors import GlmpyError
from glmpy.runtime.arrays import Floats

STILL_FALLING = 1e-4  # of the loss, in one step of the grid
_RECENT = 2  # times lambda: how far back a gain is measured from
CLEAR = 2  # standard errors of the folds' paired differences
TIE = 1e-12  # relative; losses this close differ only by rounding


def pooled(losses: Floats, weights: Floats, overlap: float = 1.0) -> tuple[Floats, Floats]:
    """The weighted mean over folds, the first axis, and its standard error.

    Folds that hold a row out `overlap` times count as that many times fewer.
    """
    shares, flat = weights / weights.sum(), losses.reshape(len(weights), -1)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = (shares[:, None] * flat).sum(axis=0)
        spread = np.hypot.reduce(np.sqrt(shares)[:, None] * abs(flat - mean))  # cannot overflow
    spare = np.count_nonzero(weights) / overlap - 1
    error = spread / np.sqrt(spare) if spare > 0 else spread * np.nan
    return mean.reshape(losses.shape[1:]), error.reshape(losses.shape[1:])


@dataclass(frozen=True)
class Choice:
    """One candidate: `index` is its place among its alpha's lambdas, `blend` among the gammas."""

    alpha: float
    lambda_: float
    gamma: float
    cvm: float
    cvsd: float
    index: int
    blend: int


@dataclass(frozen=True, eq=False)
class Curve:
    """One alpha's candidates. Arrays are [fold, gamma, lambda]; a failed fit's loss is NaN."""

    alpha: float
    lambdas: Floats
    gammas: tuple[float, ...]
    losses: Floats
    statuses: NDArray[np.int8]
    weights: Floats
    overlap: float
    sign: int  # -1 if the measure is maximized
    gross: Floats | None = None  # the part of each fold's loss that is due to wild responses

    @cached_property
    def status(self) -> NDArray[np.int8]:
        return self.statuses.max(axis=0)

    @cached_property
    def estimates(self) -> tuple[Floats, Floats]:
        """`cvm` and `cvsd`, [gamma, lambda]."""
        cvm, cvsd = pooled(self.losses, self.weights, self.overlap)
        return cvm, cvsd if self.gross is None else np.minimum(cvsd, self._tamed[1])

    @cached_property
    def _tamed(self) -> tuple[Floats, Floats]:
        """The same without the `gross` part. That helps unless the models predict those rows."""
        gross = 0 if self.gross is None else self.gross[:, None, None]
        return pooled(self.losses - gross, self.weights, self.overlap)

    @cached_property
    def cost(self) -> Floats:
        """What is minimized: infinite for a candidate that cannot be selected."""
        return np.where(np.isnan(self.estimates[0]), np.inf, self.sign * self.estimates[0])

    def choice(self, blend: int, index: int) -> Choice:
        cvm, cvsd = (float(values[blend, index]) for values in self.estimates)
        return Choice(
            self.alpha, float(self.lambdas[index]), self.gammas[blend], cvm, cvsd, index, blend
        )

    def largest_within(self, limit: float) -> Choice:
        """The largest lambda, and then the largest gamma, that costs at most `limit`."""
        within = self.cost <= limit + TIE * abs(limit)
        index = int(within.any(axis=0).argmax())
        return self.choice(int(np.flatnonzero(within[:, index])[-1]), index)

    @cached_property
    def best(self) -> Choice | None:
        least = self.cost.min(initial=np.inf)
        return self.largest_within(least) if least < np.inf else None

    def one_se_limit(self, best: Choice) -> float:
        return self.sign * best.cvm + (best.cvsd if best.cvsd > 0 else 0)

    def falls_into(self, index: int, before: int) -> bool:
        """Whether lambda `index` beats its neighbour `before` by more than the threshold."""
        here, there = self.cost[:, index].min(), self.cost[:, before].min()
        size = min(abs(here), abs(self._tamed[0][self.cost[:, index].argmin(), index]))
        return bool(here < np.inf and there < np.inf and there - here > STILL_FALLING * size)

    def still_falls(self, index: int, known: bool = False) -> bool:
        """Whether lambda `index` is the best so far, and unless the trend is `known` already,
        has gained more than the folds' noise.

        The gain is over the last few steps, fold by fold. One split has no noise to judge by.
        """
        if index < 1 or not self.falls_into(index, index - 1):
            return False
        if self.cost[:, index].min() > self.cost[:, :index].min():
            return False
        if known:
            return True
        earlier = max(int((self.lambdas >= _RECENT * self.lambdas[index]).sum()) - 1, 0)
        here, there = (self.losses[:, self.cost[:, k].argmin(), k] for k in (index, earlier))
        gain, error = pooled(self.sign * (there - here), self.weights, self.overlap)
        return not gain <= CLEAR * error

    @property
    def falling_at_end(self) -> bool:
        return self.still_falls(len(self.lambdas) - 1)


def select(curves: Sequence[Curve]) -> Choice | None:
    """The best candidate of all. Of alphas that tie, the largest wins."""
    bests = [(curve.sign * curve.best.cvm, curve.best) for curve in curves if curve.best]
    least = min((cost for cost, _ in bests), default=np.inf)
    tied = [best for cost, best in bests if cost <= least + TIE * abs(least)]
    return max(tied, key=lambda best: best.alpha, default=None)


def best_above_ridge(curves: Sequence[Curve]) -> Choice:
    """The best candidate that can leave a term out."""
    best = select([curve for curve in curves if curve.alpha > 0])
    if best is None:
        raise GlmpyError(
            "Ridge keeps every term, so stability() needs an alpha above 0, and this tuning has "
            "no fit at one. Tune again with one, such as alpha=[0, 1]."
        )
    return best
