"""Where a default grid stops, because the held-out loss has turned for good."""

from __future__ import annotations

import numpy as np

from glmpy.model.selection import TIE, Curve
from glmpy.runtime.arrays import Floats, Indices

_PAST_BEST = 10  # steps
_WORSE = 2  # times the best's cvsd
_RISING = 5  # steps in a row
_SOON = 15  # steps past the best, before which few curves have risen enough
_FURTHEST = 25  # steps over which the curve's slope says anything


def stopping_length(curve: Curve) -> int | None:
    """How many lambdas are kept, if the rule stops at one. It looks only back from each."""
    cost, steps = curve.cost.min(axis=0), np.arange(len(curve.lambdas))
    least = np.minimum.accumulate(cost)
    with np.errstate(invalid="ignore"):  # a failed candidate costs infinity, and stops nothing
        rises = np.diff(cost, prepend=np.inf) > TIE * np.abs(cost)
        best = np.searchsorted(-least, -least - TIE * np.abs(least))  # the first of those that tie
    rising = steps - np.maximum.accumulate(np.where(rises, 0, steps)) >= _RISING
    late = np.flatnonzero(rising & (steps - best >= _PAST_BEST))
    stops = cost[late] - cost[best[late]] > _WORSE * _cvsd(curve, best[late])
    return int(late[stops.argmax()]) + 1 if stops.any() else None


def steps_to_stop(curve: Curve) -> float:
    """A low guess at how many more lambdas the rule needs."""
    cost = curve.cost.min(axis=0)
    if not np.isfinite(cost[-2:]).all():
        return _FURTHEST
    best = int(cost.argmin())
    needed, slope = best + _PAST_BEST + 1 - len(cost), cost[-1] - cost[-2]
    if slope <= 0:
        return _SOON
    gap = cost[best] + _WORSE * _cvsd(curve, best) - cost[-1]
    # The loss mostly rises faster and faster, so go half of the way that its slope suggests.
    return max(needed, float(np.fmin(gap / slope / 2, _FURTHEST)))


def _cvsd(curve: Curve, lambdas: Indices | int) -> Floats:
    """At each lambda's best gamma."""
    blends = len(curve.gammas) - 1 - curve.cost[::-1, lambdas].argmin(axis=0)
    return curve.estimates[1][blends, lambdas]
