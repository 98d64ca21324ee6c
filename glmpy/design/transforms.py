"""Transforms with state: each `learn` gives plain numbers, and `apply` needs only those.

`learn` gets the training values as a function, so that the caller can tell whether it used them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glmpy._arrays import Floats

State = dict[str, Any]
Training = Callable[[], Floats]

_MOST_COLUMNS = 1000


def _whole(name: str, value: Any, least: int) -> int:
    if np.ndim(value) or not least <= value <= _MOST_COLUMNS or value != int(value):
        raise ValueError(f"{name} must be a whole number from {least} to {_MOST_COLUMNS}")
    return int(value)


def _learn_scale(x: Training, center: Any = True, scale: Any = True) -> State:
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
    degree = _whole("degree", degree, 1)
    if raw:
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
        if len(inner) and not low < inner[0] <= inner[-1] < high:
            if None not in list(bounds):
                raise ValueError("knots must lie strictly between the bounds")
            # A fold's range may miss a knot that the whole data covers.
            margin = (high - low) / 8
            low = low if low < inner[0] else inner[0] - margin
            high = high if high > inner[-1] else inner[-1] + margin
    elif df is not None and (count := _whole("df", df, max(least_df, 1)) - least_df):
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
    degree, intercept = _whole("degree", degree, 1), bool(intercept)
    bounds = (lower_bound, upper_bound) if bounds is None else bounds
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
    bounds = (lower_bound, upper_bound) if bounds is None else bounds
    knots = _knots(x, df, 1 + bool(intercept), knots, bounds)
    return {"knots": knots, "intercept": bool(intercept)}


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


class Transform(NamedTuple):
    learn: Callable[..., State]
    apply: Callable[..., Floats]


TRANSFORMS = {
    "scale": Transform(_learn_scale, _scale),
    "center": Transform(_learn_center, _scale),
    "poly": Transform(_learn_poly, _poly),
    "bs": Transform(_learn_bs, _bs),
    "ns": Transform(_learn_ns, _ns),
}
KEYWORD_SYNONYMS = {"Boundary.knots": "bounds", "include_intercept": "intercept"}


def n_columns(state: State) -> int:
    """About how many columns a transform with this state makes."""
    return max(1, len(state.get("knots", "--")) - 2 + state.get("degree", 1))
