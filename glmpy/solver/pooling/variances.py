"""The pooled terms' variances and the dispersion, climbing the marginal likelihood."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glmpy.runtime.arrays import Floats, Mask
from glmpy.solver.pooling.laplace import Curvature, Marginal

_REACH = 4.0  # in the log of a variance: how far a round trusts its quadratic loss
_NUDGE = 1e-4  # the step of a finite difference, on that scale
_FINEST = 1e-6  # a smaller move than this is within the error of such differences
_STALE = 10  # settled moves, over which the small corrections to the slopes stay good
_VASTEST = 25.0  # the levels then fit the rows exactly, and their ridge is lost to rounding


class Variances:
    """`phi`, and `v`, each term's variance over it. A term's `given` sd is NaN if it is learnt.

    Steps are taken in log(phi) and in log(1 + v / unit), which can reach 0 and is a logarithm far
    from it. At a `v` of one unit, an average level is shrunk by half.
    """

    def __init__(
        self, v: Floats, phi: float | None, given: Floats, levels: Floats, tol: float
    ) -> None:
        """Begin at these values. A `phi` of None is fixed at 1."""
        self.given, self.levels, self.learns = given, levels, np.isnan(given)
        self.learns_phi, self.phi = phi is not None, phi or 1.0
        self.v = self._with_given(v, self.phi)
        self._terms = int(self.learns.sum())
        self.count = self._terms + self.learns_phi
        self._settled = max(np.sqrt(tol), _FINEST)
        self._reach, self._last = np.full(self.count, _REACH), np.zeros(self.count)
        self._corrections = np.zeros(self.count)
        self._drift = np.inf  # since those were found

    @property
    def sd(self) -> Floats:
        return np.where(self.learns, np.sqrt(self.v * self.phi), self.given)

    @property
    def vast(self) -> Mask:
        """Which terms have a variance beside which the dispersion is as good as 0."""
        return self.learns & self.learns_phi & (np.log1p(self.v / self._unit) > _VASTEST - _NUDGE)

    @property
    def is_stale(self) -> bool:
        return bool(self._drift > _STALE * self._settled)

    def aim(self, marginal: Marginal) -> None:
        """Take in the criterion near the fit at the present values."""
        totals = np.bincount(marginal.curvature.term, marginal.sums.hessian.diagonal())
        self.marginal = marginal
        self._unit = np.divide(self.levels, totals, out=np.ones(len(totals)), where=totals > 0)

    def _with_given(self, v: Floats, phi: float) -> Floats:
        return np.where(self.learns, v, self.given**2 / phi)

    def _point(self) -> Floats:
        return np.append(np.log1p(self.v / self._unit)[self.learns], np.log(self.phi))[: self.count]

    def _values(self, point: Floats) -> tuple[Floats, float]:
        v, phi = self._unit.copy(), float(np.exp(point[-1])) if self.learns_phi else 1.0
        v[self.learns] *= np.expm1(np.maximum(point[: self._terms], 0))
        return self._with_given(v, phi), phi

    def nudges(self) -> list[Floats]:
        """`v` after a small step in each coordinate."""
        return [self._values(self._point() + step)[0] for step in _NUDGE * np.eye(self.count)]

    def correct(self, nudged: Sequence[Curvature], memory_limit: int) -> None:
        """Find what the rough determinant's slopes lack: cross terms, and H's own change."""
        marginal, here = self.marginal, self._values(self._point())[0]

        def lack(curvature: Curvature, v: Floats) -> float:
            v = v * marginal.unfitted
            return curvature.log_det(v, memory_limit) - marginal.curvature.rough_log_det(v)[0]

        base, pairs = lack(marginal.curvature, here), zip(nudged, self.nudges(), strict=True)
        rises = [lack(curvature, v) - base if (v != here).any() else 0 for curvature, v in pairs]
        self._corrections, self._drift = marginal.responses * np.array(rises) / _NUDGE, 0.0

    def move(self) -> bool:
        """Go to the best values within reach. True if they were far enough for another round."""
        step = self._best_step()
        self.v, self.phi = self._values(self._point() + step)
        swings = step * self._last < -(self._last**2) / 2  # back by over half of the last step
        self._reach = np.where(swings, np.abs(step) / 2, self._reach)
        self._last, self._drift = step, self._drift + np.abs(step).max()
        return bool(np.abs(step).max() > self._settled)

    def _best_step(self) -> Floats:
        from scipy.optimize import minimize

        start, marginal = self._point(), self.marginal
        # The criterion's curvature in a coordinate is about the count of what it is learnt from.
        counts = np.append(self.levels[self.learns] * marginal.responses, marginal.count)
        scale = np.sqrt(counts[: self.count])

        def criterion(scaled: Floats) -> tuple[float, Floats]:
            step = scaled / scale
            v, phi = self._values(start + step)
            value, by_v, by_phi = marginal.at(v, phi)
            by_phi -= (by_v * v)[~self.learns].sum()
            slopes = np.append((by_v * (v + self._unit))[self.learns], by_phi)[: self.count]
            return value + self._corrections @ step, (slopes + self._corrections) / scale

        low, high, own = -self._reach, self._reach.copy(), slice(self._terms)
        low[own], high[own] = np.maximum(low, -start)[own], np.clip(_VASTEST - start, 0, high)[own]
        bounds = np.column_stack([low * scale, high * scale])
        options = {"ftol": 0, "gtol": self._settled / 10}
        found = minimize(criterion, 0 * start, jac=True, bounds=bounds, options=options).x
        return np.where(found <= bounds[:, 0], low, found / scale)  # so that 0 is met exactly
