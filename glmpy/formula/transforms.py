"""Transforms with state: each `learn` gives plain numbers, and `apply` needs only those.

`learn` gets the training values as a function, so that the caller can tell whether it used them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glmpy.runtime.arrays import Floats

State = dict[str, Any]
Training = Callable[[], Floats]

_MOST_COLUMNS = 1000
# Harrell's rules for the knots of rcs().
_HEAP = 0.05  # an extreme value with this share of the rows is a heap, which gets no knot
_FEW_ROWS = 100  # with fewer, the outer knots are the fifth values from each end


def whole(name: str, value: Any, least: int) -> int:
    if (
        value is None
        or np.ndim(value)
        or not least <= value <= _MOST_COLUMNS
        or value != int(value)
    ):
        raise ValueError(f"{name} must be a whole number from {least} to {_MOST_COLUMNS}")
    return int(value)


def truth(name: str, value: Any) -> bool:
    if np.ndim(value) or value not in (0, 1):
        raise ValueError(f"{name} must be TRUE or FALSE")
    return bool(value)


def _learn_scale(x: Training, center: Any = True, scale: Any = True) -> State:
    if scale is not False and scale == 0:
        raise ValueError("scale must not be 0; write scale=FALSE to only centre")
    middle = float(x().mean() if center is True else center)
    if scale is True:
        scale = np.sqrt(np.sum((x() - middle) ** 2) / max(len(x()) - 1, 1))
    # A constant column, as in a small fold, has no spread to divide by.
    return {"center": middle, "scale": float(scale) or 1.0}


def _learn_center(x: Training) -> State:
    return _learn_scale(x, scale=False)


def _scale(x: Floats, center: float, scale: float) -> Floats:
    return (x - center) / scale


def _learn_poly(x: Training, degree: Any = 1, raw: Any = False) -> State:
    """The recurrence b[k+1] q[k+1] = (x - a[k]) q[k] - b[k] q[k-1] of orthonormal polynomials."""
    degree = whole("degree", degree, 1)
    if truth("raw", raw):
        return {"degree": degree}
    mean = float(x().mean())
    values = x() - mean
    a, b = [], [len(values) ** 0.5]
    before, now = np.zeros_like(values), np.full_like(values, 1 / b[0])
    for _ in range(min(degree, len(np.unique(values)) - 1)):
        a.append(float(values @ now**2))
        after = (values - a[-1]) * now - b[-1] * before
        b.append(float(np.linalg.norm(after)))
        before, now = now, after / b[-1]
    return {"degree": degree, "mean": mean, "a": a, "b": b}


def _poly(x: Floats, degree: int, mean: float = 0.0, a: Any = None, b: Any = None) -> Floats:
    if a is None:
        return x[:, None] ** np.arange(1, degree + 1)
    # Degrees that too few distinct training values leave undefined stay 0.
    basis = np.zeros((len(x), degree), order="F")
    before, now = np.zeros_like(x), np.full_like(x, 1 / b[0])
    for k in range(len(a)):
        before, now = now, ((x - mean - a[k]) * now - b[k] * before) / b[k + 1]
        basis[:, k] = now
    return basis


def _bounds(both: Any, lower: Any, upper: Any) -> Any:
    if both is not None and (lower is not None or upper is not None):
        raise ValueError("give Boundary.knots, or lower_bound and upper_bound, but not both")
    return (lower, upper) if both is None else both


def _knots(x: Training, df: Any, least_df: int, knots: Any, bounds: Any) -> list[float]:
    """The lower bound, the inner knots and the upper bound."""
    if np.shape(bounds) != (2,):
        raise ValueError("Boundary.knots must be two numbers")
    low = x().min() if bounds[0] is None else float(bounds[0])
    high = x().max() if bounds[1] is None else float(bounds[1])
    if low == high and None in list(bounds):
        high = low + max(1.0, abs(low))  # any interval gives a constant column a constant basis
    if not -np.inf < low < high < np.inf:
        raise ValueError("the lower bound must be below the upper one")
    if knots is not None:
        inner = np.sort(np.asarray(knots, dtype=np.float64).ravel())
        if not np.isfinite(inner).all():
            raise ValueError("knots must be finite")
        if df is not None and df != len(inner) + least_df:
            raise ValueError(f"these knots make df={len(inner) + least_df}. Leave df out")
        if len(inner) and not low < inner[0] <= inner[-1] < high:
            if None not in list(bounds):
                raise ValueError("knots must lie strictly between the bounds")
            # A fold's range may miss a knot that the whole data covers.
            margin = (high - low) / 8
            low = low if low < inner[0] else inner[0] - margin
            high = high if high > inner[-1] else inner[-1] + margin
    elif df is not None and (count := whole("df", df, max(least_df, 1)) - least_df):
        inside = np.sort(x()[(x() >= low) & (x() <= high)])  # faster than several selections
        levels = np.linspace(0, 1, count + 2)[1:-1]
        inner = np.quantile(inside if len(inside) else [low, high], levels)
        # Tied values put quantiles on a bound; like R, move those an eighth of a step inwards.
        inner[inner == low] = low + (inner[inner > low].min(initial=high) - low) / 8
        inner[inner == high] = high - (high - inner[inner < high].max(initial=low)) / 8
    else:
        inner = np.empty(0)
    return [float(low), *inner.tolist(), float(high)]


def _learn_bs(
    x: Training,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: Any = False,
    bounds: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> State:
    degree, intercept = whole("degree", degree, 1), truth("intercept", intercept)
    bounds = _bounds(bounds, lower_bound, upper_bound)
    knots = _knots(x, df, degree + intercept, knots, bounds)
    return {"knots": knots, "degree": degree, "intercept": intercept}


def _b_splines(knots: list[float], degree: int, intercept: bool) -> Any:
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1)[:, 0 if intercept else 1 :], degree)


def _bs(x: Floats, knots: list[float], degree: int, intercept: bool) -> Floats:
    return _b_splines(knots, degree, intercept)(x)


def _learn_ns(
    x: Training,
    df: Any = None,
    knots: Any = None,
    intercept: Any = False,
    bounds: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> State:
    intercept = truth("intercept", intercept)
    knots = _knots(x, df, 1 + intercept, knots, _bounds(bounds, lower_bound, upper_bound))
    return {"knots": knots, "intercept": intercept}


def _ns(x: Floats, knots: list[float], intercept: bool) -> Floats:
    """Cubic B-splines, combined to have no curvature at the bounds, and linear beyond them."""
    splines = _b_splines(knots, 3, intercept)
    curvature = splines([knots[0], knots[-1]], nu=2)
    natural = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    nearest = np.clip(x, knots[0], knots[-1])
    basis = splines(nearest)
    outside = x != nearest
    basis[outside] += (x - nearest)[outside, None] * splines(nearest[outside], nu=1)
    return basis @ natural


def _learn_rcs(x: Training, parms: Any = 5) -> State:
    """`parms` is the number of knots, or the knots themselves."""
    if np.size(parms) == 1:
        count = whole("the number of knots", np.ravel(parms)[0], 3)
        return {"knots": np.unique(_rcs_knots(np.sort(x()), count)).tolist(), "width": count - 1}
    knots = np.unique(np.asarray(parms, dtype=np.float64))
    if len(knots) < 3 or not np.isfinite(knots).all():
        raise ValueError("it needs at least 3 different, finite knots")
    return {"knots": knots.tolist(), "width": len(knots) - 1}


def _rcs_knots(ordered: Floats, count: int) -> Floats:
    """Evenly spaced quantiles, placed as by the rms package."""
    distinct, counts = np.unique(ordered, return_counts=True)
    if len(distinct) <= count + 2:
        return distinct[1:-1]
    heaped = counts / len(ordered) >= _HEAP
    low, high = (bool(heaped[end] and not heaped[1:-1].any()) for end in (0, -1))
    # The value beside a heap is a knot, and the other knots share the rows beyond it.
    rest = ordered[counts[:2].sum() * low : len(ordered) - counts[-2:].sum() * high]
    tail = 0.1 if count == 3 else 0.05 if count <= 6 else 0.025
    free = count - low - high
    knots = np.quantile(rest, np.linspace(tail if free > 2 else 0.5, 1 - tail, free))
    if free > 1 and 5 <= len(rest) < _FEW_ROWS:
        knots[0], knots[-1] = knots[0] if low else rest[4], knots[-1] if high else rest[-5]
    knots = np.r_[distinct[1 : 1 + low], knots, distinct[-1 - high : -1]]
    if len(np.unique(knots)) < 3:  # ties: spread the knots over the distinct values
        return np.quantile(distinct, np.linspace(tail, 1 - tail, count))
    return knots


def _rcs(x: Floats, knots: list[float], width: int) -> Floats:
    """x, then truncated cubics made linear past the last knot. Knots lost to ties leave zeros."""
    basis = np.zeros((len(x), width), order="F")
    basis[:, 0] = x
    if len(knots) >= 3:
        *inner, before, last = knots
        tails = [np.maximum(x - knot, 0) ** 3 / (last - before) for knot in (before, last)]
        for j, knot in enumerate(inner, 1):
            cubic = np.maximum(x - knot, 0) ** 3
            basis[:, j] = cubic - (last - knot) * tails[0] + (before - knot) * tails[1]
        basis[:, 1:] /= (last - knots[0]) ** 2
    return basis


class Transform(NamedTuple):
    learn: Callable[..., State]
    apply: Callable[..., Floats]


TRANSFORMS = {
    "scale": Transform(_learn_scale, _scale),
    "center": Transform(_learn_center, _scale),
    "poly": Transform(_learn_poly, _poly),
    "bs": Transform(_learn_bs, _bs),
    "ns": Transform(_learn_ns, _ns),
    "rcs": Transform(_learn_rcs, _rcs),
}
KEYWORD_SYNONYMS = {"Boundary.knots": "bounds", "include_intercept": "intercept"}


def n_columns(state: State) -> int:
    """About how many columns a transform with this state makes."""
    return max(1, len(state.get("knots", "--")) - 2 + state.get("degree", 1))
