"""Families that outlying responses cannot drag far: quantiles, and Huber's."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.design.records import Response
from glmpy.families.base import Start, by_output
from glmpy.families.shaped import Outcomes, Shaped
from glmpy.losses import _robust
from glmpy.losses._loss import Loss
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import number

_MAD_TO_SD = 1.4826
_EFFICIENT = 1.345  # sds: the delta that is 95% as efficient as least squares on normal errors
_TIE = 1e-11  # of the total weight: running sums this close differ only by rounding
_FINEST = 1e-4  # of the response's spread; a narrower band holds too few rows to steer a fit
_ROW_COST = 0.087  # bandwidths: the most that smoothing adds to the duality gap of a row
_MOST_COST = 0.008  # of the mean check loss, over all rows
_WIDEST = 1.0  # mean check losses; in a thin tail more would bias the quantile
_FAR = 6  # typical deviations, beyond which an error does not widen the band
_NARROWING = 0.8


def quantile(x: Floats, w: Floats, tau: float = 0.5) -> float:
    """The value that minimizes the weighted check loss; of several, the middle one."""
    if w.min() == w.max():
        ends = np.clip(len(x) * np.array([tau - _TIE, tau + _TIE]), 0, len(x) - 1).astype(np.intp)
        return float(np.partition(x, ends)[ends].mean())
    order = np.argsort(x)
    running = np.cumsum(w[order])
    ends = np.searchsorted(running[:-1], running[-1] * np.array([tau - _TIE, tau + _TIE]))
    return float(x[order[ends]].mean())


def robust_sd(x: Floats, w: Floats) -> float:
    """From the MAD, or else the mean absolute deviation; 1 if all are equal."""
    deviations = np.abs(x - quantile(x, w))
    return _MAD_TO_SD * quantile(deviations, w) or float(np.average(deviations, weights=w)) or 1.0


def typical_sd(x: Floats, w: Floats) -> float:
    """The same from `_typical` deviations; 0 if all are equal."""
    return _MAD_TO_SD * _typical(x - quantile(x, w), w)


def _typical(deviations: Floats, w: Floats) -> float:
    """The median size. Where that is 0, of the rest, since outliers would decide a mean."""
    sizes, apart = np.abs(deviations), deviations != 0
    return quantile(sizes, w) or (quantile(sizes[apart], w[apart]) if apart.any() else 0.0)


def check_loss(errors: Floats, tau: float) -> Floats:
    """Of the errors y - eta."""
    return errors * (tau - (errors < 0))


class Location(Shaped):
    """The loss depends on y - eta alone, and is linear beyond a band of half-width `shape`."""

    exponential = False
    location = True
    tau = 0.5  # the quantile of the response that the null fit is near

    def __post_init__(self) -> None:
        if not self.learns_shape:
            name, value = f"{type(self).__name__}'s {self.shape_name}", vars(self)[self.shape_name]
            number(name, value, "positive, or None to learn it", lambda x: 0 < x < inf)

    @property
    def measures(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.own_measure, "mae", "mse")

    @property
    def least_slope(self) -> float:
        """Of the loss beyond the band, on its gentler side."""
        return min(self.tau, 1 - self.tau)

    def mean(self, eta: Floats) -> Floats:
        return eta

    def sums(self, response: Response, offset: Floats | None, w: Floats) -> Floats:
        return np.empty(0)

    def start(self, sums: Floats, intercept: bool, classes: NDArray[Any] | None) -> Start:
        """No sum finds a quantile, so the solver is given the response less `centre`."""
        return Start(np.zeros(1), 1.0)

    def centre(self, rows: Outcomes) -> float:
        return quantile(rows.y - rows.offset, rows.w, self.tau)

    def stiffness(self, errors: Floats, w: Floats) -> float:
        """The mean curvature, over a step that is sure to reach some row's band."""
        step = 2 * np.abs(errors).min() + _FINEST * self.shape
        eta = np.array([-step, step]).repeat(len(w)).reshape(2, 1, -1)
        slopes = np.empty_like(eta)
        self.loss(Response(errors), None).values(eta, w / w.sum(), slopes)
        return float((slopes[1] - slopes[0]).sum() / (2 * step))

    def first_guess(self, rows: Outcomes) -> Shaped:
        return Huber(Huber().estimate(rows, rows.offset))

    def for_pooling(self, rows: Outcomes, eta: Floats) -> tuple[Huber, float | None]:
        """The loss that learns a pooled sd and, if that is another, this one's dispersion."""
        raise NotImplementedError


@dataclass(frozen=True)
class Huber(Location):
    """Least squares for errors up to `delta`, and absolute errors beyond.

    Parameters
    ----------
    delta : float, optional
        In the response's units. By default, 1.345 robust standard deviations of the errors,
        learnt from each training set. `fit.family.delta` holds the value.

    Examples
    --------
    >>> import glmpy
    >>> x, y = [1, 2, 3, 4, 5, 6, 7], [2, 4, 6, 99999, 10, 12, 14]
    >>> glmpy.glmnet(x, y, family=glmpy.families.Huber(delta=0.1)).predict([8], s=0).round(1)
    array([16.])
    """

    delta: float | None = None
    shape_name = "delta"
    own_measure = "huber"

    @property
    def label(self) -> str:
        return f"Huber ({self._shape_label})"

    @property
    def least_slope(self) -> float:
        return self.shape

    def loss(self, response: Response, offset: Floats | None) -> Loss:
        return _robust.Huber(np.ascontiguousarray(response.y), by_output(offset), self.shape)

    def held_out_deviance(self, response: Response, w: Floats, eta: Floats) -> Floats:
        return self.loss(response, None).values(eta, w)

    def estimate(self, rows: Outcomes, eta: Floats) -> float:
        null, pilot = (typical_sd(rows.y - fitted, rows.w) for fitted in (rows.offset, eta))
        return _EFFICIENT * (max(pilot, _FINEST * null) if null else 1)

    def for_pooling(self, rows: Outcomes, eta: Floats) -> tuple[Huber, None]:
        return self, None


@dataclass(frozen=True)
class Quantile(Location):
    """The response's `tau` quantile, by the check loss with its corner rounded off.

    Parameters
    ----------
    tau : float
        Between 0 and 1, exclusive.
    bandwidth : float, optional
        How far the rounding reaches on each side, in the response's units. By default it is
        learnt from each training set, to bring the objective within 1% of the exact minimum.

    Examples
    --------
    >>> import glmpy
    >>> x, y = [0] * 9 + [1] * 9, [*range(9), *range(0, 90, 10)]
    >>> glmpy.glmnet(x, y, family=glmpy.families.Quantile(0.5)).predict([0, 1], s=0).round()
    array([ 4., 40.])
    """

    tau: float = 0.5
    bandwidth: float | None = None
    shape_name = "bandwidth"
    own_measure = "check"

    def __post_init__(self) -> None:
        super().__post_init__()
        number("Quantile's tau", self.tau, "between 0 and 1, exclusive", lambda x: 0 < x < 1)

    @property
    def label(self) -> str:
        return f"quantile (tau {self.tau:g})"

    def loss(self, response: Response, offset: Floats | None) -> Loss:
        y = np.ascontiguousarray(response.y)
        return _robust.SmoothedCheck(y, by_output(offset), self.shape, self.tau)

    def held_out_deviance(self, response: Response, w: Floats, eta: Floats) -> Floats:
        return check_loss(response.y - eta[:, 0], self.tau) @ w

    def estimate(self, rows: Outcomes, eta: Floats) -> float:
        """What suits both the pilot's errors and the null fit's, which show the response's ties."""
        y, w = rows.y - rows.offset, rows.w / rows.w.sum()
        null = _bandwidth(y, w, self.tau, 0)
        if not null:
            return float(np.spacing(abs(y[0]) or 1.0))  # a constant has nothing to smooth over
        pilot = _bandwidth(rows.y - eta, w, self.tau, np.sqrt(rows.columns / len(w)))
        return float(np.clip(pilot, _FINEST * null, null))

    def for_pooling(self, rows: Outcomes, eta: Floats) -> tuple[Huber, float]:
        """A fit passes through a row of each level, so its own curvature says nothing of the noise.

        The dispersion is tau (1 - tau) over the errors' density at their quantile. That is taken
        on the denser side, as outliers may lie on the other.
        """
        tau, step = self.tau, min(self.tau, 1 - self.tau) / 2
        ends = [quantile(rows.y - eta, rows.w, share) for share in (tau - step, tau, tau + step)]
        sparsity = max(np.diff(ends).min() / step, self.shape)
        return Huber(Huber().estimate(rows, eta)), float(tau * (1 - tau) * sparsity)


def _bandwidth(errors: Floats, w: Floats, tau: float, blur: float) -> float:
    """The widest at which smoothing costs little, which it does only in rows within the band.

    A quantile fit may put there the rows near these errors' quantile or, if they have little noise,
    those near the median. The errors may be off by `blur` of their sd, which can hide a crowd.
    """
    around, centred = (errors - quantile(errors, w, share) for share in (tau, 0.5))
    loss = w @ check_loss(around * (np.abs(around) <= _FAR * _typical(around, w)), tau)
    distances, unclear = np.abs([around, centred]), blur * _MAD_TO_SD * _typical(centred, w)
    width = _WIDEST * float(loss)
    while _ROW_COST * width * ((distances <= max(width, unclear)) @ w).max() > _MOST_COST * loss:
        width *= _NARROWING
    return width
