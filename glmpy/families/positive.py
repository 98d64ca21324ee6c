"""Families whose link is a power of the mean, or its log."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from glmpy.design.records import Response
from glmpy.errors import GlmpyError, NoFiniteFitError
from glmpy.families.base import Start, x_log_x
from glmpy.families.glm import CompiledFamily
from glmpy.families.likelihood import likeliest_power, likeliest_theta
from glmpy.families.shaped import Outcomes, Shaped
from glmpy.losses import _loss
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import choice, number

Link = Literal["log", "identity", "sqrt", "inverse", "1/mu^2"]
EXPONENTS = {"log": 0.0, "identity": 1.0, "sqrt": 0.5, "inverse": -1.0, "1/mu^2": -2.0}
_MOST_RATIO = 1e8  # between a row's mean and that of all rows, for learning a shape


class PowerLink(CompiledFamily):
    """eta = mu^exponent, and unless overridden, variance mu^power."""

    link: Link
    power: float

    def __post_init__(self) -> None:
        choice(f"{type(self).__name__}'s link", self.link, list(EXPONENTS))

    @property
    def label(self) -> str:
        return f"{type(self).__name__} ({self.link} link)"

    @property
    def amounts(self) -> bool:  # type: ignore[override]
        return self.power != 0

    @property
    def exponential(self) -> bool:  # type: ignore[override]
        return self.link == "log"

    @property
    def _allows_any_eta(self) -> bool:
        return self.link == "log"

    def linkfun(self, mu: Floats) -> Floats:
        return np.log(mu) if self.link == "log" else mu ** EXPONENTS[self.link]

    def linkinv(self, eta: Floats) -> Floats:
        return np.exp(eta) if self.link == "log" else eta ** (1 / EXPONENTS[self.link])

    def mu_eta(self, eta: Floats) -> Floats:
        if self.link == "log":
            return np.exp(eta)
        return eta ** (1 / EXPONENTS[self.link] - 1) / EXPONENTS[self.link]

    def variance(self, mu: Floats) -> Floats:
        return mu**self.power

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        a, b = 2 - self.power, 1 - self.power
        loss = (mu**a / a if a else np.log(mu)) - y * (mu**b / b if b else np.log(mu))
        return 2 * (loss - self._saturated(y))

    def _saturated(self, y: Floats) -> Floats:
        a, b = 2 - self.power, 1 - self.power
        if a and b:
            return y**a * (1 / a - 1 / b)
        return y - x_log_x(y) if a else np.log(y) + 1

    def _compiled(self, y: Floats, offset: Floats | None) -> _loss.Loss:
        return self._positive_mean(y, offset, power=self.power)

    def _positive_mean(self, y: Floats, offset: Floats | None, **variance: float) -> _loss.Loss:
        with np.errstate(all="ignore"):  # a row of weight zero may be outside the support
            saturated = self._saturated(y)
        return _loss.PositiveMean(y, saturated, offset, EXPONENTS[self.link], **variance)

    def in_support(self, y: Floats) -> NDArray[np.bool_]:
        return y > 0 if self.power >= 2 else (y >= 0) | (self.power == 0)

    def _support(self) -> str:
        return ": it must be positive" if self.power >= 2 else ": it cannot be negative"

    def _offset_level(self, sums: Floats) -> float:
        return np.log(sums[4] / sums[0]) if self.link == "log" else super()._offset_level(sums)

    def start(self, sums: Floats, intercept: bool, classes: NDArray[Any] | None) -> Start:
        if intercept and self.power > 0 and sums[1] == 0:
            raise NoFiniteFitError("The response is all zero, so there is no finite fit.")
        if self._allows_any_eta:
            return super().start(sums, intercept, classes)
        # These links need eta > 0 in every row, offset included.
        mean_offset, depth = sums[3] / sums[0], sums[5] ** 0.25
        if not intercept and (depth or not mean_offset):
            raise GlmpyError(f"The {self.label} family needs an intercept or a positive offset.")
        level, stiffness, _ = super().start(sums, True, classes)
        return Start(np.maximum(level, depth + (level + mean_offset) / 2) * intercept, stiffness)

    def sums(self, response: Response, offset: Floats | None, w: Floats) -> Floats:
        """The last, a sum of fourth powers, bounds how far below 0 the offset goes."""
        below = 0 if offset is None or self.link == "log" else np.minimum(offset[w > 0], 0) ** 4
        return np.append(super().sums(response, offset, w), np.sum(below))

    def fold_strata(self, response: Response) -> NDArray[Any] | None:
        return response.y == 0 if 0 < self.power < 2 else None


class ShapedPowerLink(Shaped, PowerLink):
    """Until its shape is learnt, it allows the outcomes that the usual shape does."""

    def check(self, response: Response) -> None:
        PowerLink.check(self.provisional, response)

    def fold_strata(self, response: Response) -> NDArray[Any] | None:
        return PowerLink.fold_strata(self.provisional, response)

    def _means(self, rows: Outcomes, eta: Floats) -> Floats:
        """Positive ones, though a link may predict others for rows that it was not fitted to."""
        usual = np.average(rows.y, weights=rows.w)
        mu = np.nan_to_num(self.mean(eta if self.link == "log" else eta.clip(0)))
        return mu.clip(usual / _MOST_RATIO, usual * _MOST_RATIO)


@dataclass(frozen=True)
class Gaussian(PowerLink):
    """Least squares. Links other than the identity need a positive mean.

    Parameters
    ----------
    link : {"identity", "log", "inverse", "sqrt", "1/mu^2"}

    Examples
    --------
    >>> import glmpy
    >>> family = glmpy.families.Gaussian(link="log")
    >>> glmpy.glmnet([0, 1, 2], [1, 2, 4], family=family, lambdas=[0]).predict([3], s=0).round(4)
    array([8.])
    """

    link: Link = "identity"
    power = 0.0

    @property
    def least_squares(self) -> bool:  # type: ignore[override]
        return self.link == "identity" and self._unchanged

    @property
    def _allows_any_eta(self) -> bool:
        return self.link in ("log", "identity")

    @property
    def measures(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("mse", "mae", "deviance")

    def _compiled(self, y: Floats, offset: Floats | None) -> _loss.Loss:
        if self.link == "identity":
            return _loss.Squared(y[None] if offset is None else y - offset)
        return super()._compiled(y, offset)


@dataclass(frozen=True)
class Poisson(PowerLink):
    """Counts, with variance mu.

    Parameters
    ----------
    link : {"log", "identity", "sqrt", "inverse", "1/mu^2"}

    Examples
    --------
    >>> import glmpy
    >>> fit = glmpy.glmnet([0, 0, 1], [1, 3, 6], family=glmpy.families.Poisson(), lambdas=[0])
    >>> fit.predict([0, 1], s=0).round(4)
    array([2., 6.])
    """

    link: Link = "log"
    power = 1.0
    has_dispersion = False


@dataclass(frozen=True)
class Gamma(PowerLink):
    """Positive amounts, with variance mu^2.

    Parameters
    ----------
    link : {"log", "inverse", "identity", "sqrt", "1/mu^2"}

    Examples
    --------
    >>> import glmpy
    >>> family = glmpy.families.Gamma(link="inverse")
    >>> glmpy.glmnet([0, 0, 1], [1, 3, 6], family=family, lambdas=[0]).predict([0], s=0).round(4)
    array([2.])
    """

    link: Link = "log"
    power = 2.0


@dataclass(frozen=True)
class InverseGaussian(PowerLink):
    """Positive amounts, with variance mu^3.

    Parameters
    ----------
    link : {"log", "1/mu^2", "inverse", "identity", "sqrt"}

    Examples
    --------
    >>> import glmpy
    >>> family = glmpy.families.InverseGaussian()
    >>> glmpy.glmnet([0, 0, 1], [1, 3, 6], family=family, lambdas=[0]).predict([0], s=0).round(4)
    array([2.])
    """

    link: Link = "log"
    power = 3.0


@dataclass(frozen=True)
class Tweedie(ShapedPowerLink):
    """Variance mu^power. A power between 1 and 2 suits amounts with exact zeros.

    Parameters
    ----------
    power : float, optional
        0, or at least 1. By default it is learnt from each training set, between 1 and 2.
        `fit.family.power` holds the value.
    link : {"log", "identity", "sqrt", "inverse", "1/mu^2"}

    Examples
    --------
    >>> import glmpy
    >>> family = glmpy.families.Tweedie(power=1.5)
    >>> glmpy.glmnet([0, 0, 1], [0, 4, 6], family=family, lambdas=[0]).predict([0], s=0).round(4)
    array([2.])
    """

    power: float | None = None  # type: ignore[assignment]
    link: Link = "log"
    shape_name = "power"
    usual_shape = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if (power := self.power) is not None:
            number("Tweedie's power", power, "0 or at least 1", lambda x: x == 0 or 1 <= x < inf)

    @property
    def label(self) -> str:
        return f"Tweedie ({self._shape_label}, {self.link} link)"

    def estimate(self, rows: Outcomes, eta: Floats) -> float:
        return likeliest_power(rows.y, self._means(rows, eta), rows.w)


@dataclass(frozen=True)
class NegativeBinomial(ShapedPowerLink):
    """Overdispersed counts, with variance mu + mu^2 / theta.

    Parameters
    ----------
    theta : float, optional
        Positive. The larger, the closer to Poisson. By default it is learnt from each training
        set. `fit.family.theta` holds the value.
    link : {"log", "identity", "sqrt", "inverse", "1/mu^2"}

    Examples
    --------
    >>> import glmpy
    >>> family = glmpy.families.NegativeBinomial(theta=1.5)
    >>> glmpy.glmnet([0, 0, 1], [0, 4, 6], family=family, lambdas=[0]).predict([0], s=0).round(4)
    array([2.])
    """

    theta: float | None = None
    link: Link = "log"
    shape_name = "theta"
    power = 1.0  # as mu tends to 0, which settles the support
    has_dispersion = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.learns_shape:
            number("NegativeBinomial's theta", self.theta, "positive", lambda x: 0 < x < inf)

    @property
    def label(self) -> str:
        return f"negative binomial ({self._shape_label}, {self.link} link)"

    def estimate(self, rows: Outcomes, eta: Floats) -> float:
        return likeliest_theta(rows.y, self._means(rows, eta), rows.w)

    def variance(self, mu: Floats) -> Floats:
        return mu + mu**2 / self.shape

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        loss = (y + self.shape) * np.log1p(mu / self.shape) - y * np.log(mu)
        return 2 * (loss - self._saturated(y))

    def _saturated(self, y: Floats) -> Floats:
        return (y + self.shape) * np.log1p(y / self.shape) - x_log_x(y)

    def _compiled(self, y: Floats, offset: Floats | None) -> _loss.Loss:
        return self._positive_mean(y, offset, theta=self.shape)
