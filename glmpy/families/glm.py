"""Families defined by a link and a variance: the class that users extend."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.design.records import Response
from glmpy.errors import GlmpyError, NoFiniteFitError
from glmpy.families.base import BaseFamily, Start, by_output
from glmpy.losses import _loss
from glmpy.runtime.arrays import Floats

_MOST_OFFSET = 600  # so that a sum of its exponentials stays finite
_MATHEMATICS = ("linkinv", "mu_eta", "variance", "deviance")  # what a compiled loss stands for
_TRIED = 50  # rows on which a user's family is checked
_STEP = 1e-5  # of the argument, in a numerical derivative
_AGREEMENT = 1e-3  # between a derivative that is stated and one that is found


def _slopes(function: Callable[[Floats], Floats], at: Floats) -> tuple[Floats, Floats]:
    """A numerical derivative, and how far it may be off: by bending, and by rounding."""
    step = _STEP * np.abs(at)
    below, here, above = (function(at + k * step) for k in (-1, 0, 1))
    noise = _STEP**2 * np.abs(here).max(initial=0, where=np.isfinite(here))
    return (above - below) / (2 * step), (np.abs(above - 2 * here + below) + noise) / step


class Family(BaseFamily):
    """A GLM family with one output. Subclass it to fit your own, written in NumPy.

    Define the five methods below, each on arrays. The loss is half the deviance, so
    `deviance(y, mu)` must have the derivative `2 * (mu - y) / variance(mu)` in `mu`.

    Examples
    --------
    >>> import numpy as np, glmpy
    >>> class MyPoisson(glmpy.families.Family):
    ...     def linkfun(self, mu): return np.log(mu)
    ...     def linkinv(self, eta): return np.exp(eta)
    ...     def mu_eta(self, eta): return np.exp(eta)
    ...     def variance(self, mu): return mu
    ...     def deviance(self, y, mu): return 2 * (y * np.log(np.maximum(y, 1) / mu) - y + mu)
    >>> fit = glmpy.glmnet([0, 0, 1, 1], [1, 3, 5, 7], family=MyPoisson(), lambdas=[0])
    >>> fit.predict([0, 1], s=0).round(6)
    array([2., 6.])
    """

    @abstractmethod
    def linkfun(self, mu: Floats) -> Floats:
        """The link: eta as a function of the mean."""

    @abstractmethod
    def linkinv(self, eta: Floats) -> Floats:
        """The mean as a function of eta."""

    @abstractmethod
    def mu_eta(self, eta: Floats) -> Floats:
        """The derivative of `linkinv`."""

    @abstractmethod
    def variance(self, mu: Floats) -> Floats:
        """The variance function."""

    @abstractmethod
    def deviance(self, y: Floats, mu: Floats) -> Floats:
        """The unit deviance of each row."""

    def in_support(self, y: Floats) -> NDArray[np.bool_]:
        """Which responses the family allows; by default, all."""
        return np.ones(len(y), dtype=bool)

    def check(self, response: Response) -> None:
        allowed = self.in_support(response.y)
        if not allowed.all():
            raise GlmpyError(
                f"The response y has the value {response.y[~allowed][0]:g}, which is outside the "
                f"support of the {self.label} family{self._support()}."
            )
        if not self._unchanged:
            self._check_derivatives(response.y[:: len(response.y) // _TRIED + 1])

    @property
    def _unchanged(self) -> bool:
        """Whether all of its mathematics is glmpy's own."""
        return False

    def _check_derivatives(self, y: Floats) -> None:
        """The fit follows `variance` and `mu_eta`, and is judged by `deviance` and `linkinv`."""
        with np.errstate(all="ignore"):
            mu = (y[::-1] + 2 * y.mean()) / 3
            eta = self.linkfun(mu)
            claims = {
                "deviance(y, mu) must have the derivative 2 * (mu - y) / variance(mu) in mu": (
                    *_slopes(lambda at: self.deviance(y, at), mu),
                    2 * (mu - y) / self.variance(mu),
                ),
                "mu_eta must be the derivative of linkinv": (
                    *_slopes(self.linkinv, eta),
                    self.mu_eta(eta),
                ),
            }
            for claim, (found, doubt, stated) in claims.items():
                stated = np.broadcast_to(stated, y.shape)
                wrong = np.abs(found - stated) > doubt + _AGREEMENT * np.abs(stated)
                if wrong.any():
                    row = wrong.argmax()
                    raise GlmpyError(
                        f"In the {self.label} family, {claim}. At y={y[row]:g}, mu={mu[row]:g} "
                        f"the derivative is {found[row]:g}, not {stated[row]:g}."
                    )

    def _support(self) -> str:
        return ""

    def mean(self, eta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.linkinv(eta)

    def loss(self, response: Response, offset: Floats | None) -> _loss.Loss:
        y = response.y

        def units(eta: Floats) -> list[Floats]:
            with np.errstate(all="ignore"):
                mu, slope = self.linkinv(eta), self.mu_eta(eta)
                ratio = slope / self.variance(mu)
                terms = (self.deviance(y, mu) / 2, (mu - y) * ratio, slope * ratio)
            return [np.broadcast_to(term, y.shape) for term in terms]

        return _loss.Callback(len(y), units, by_output(offset))

    def sums(self, response: Response, offset: Floats | None, w: Floats) -> Floats:
        weight = w.sum()
        if offset is None:
            return np.array([weight, w @ response.y, w @ (1 - response.y), 0, weight])
        exposure = w @ np.exp(np.clip(offset, -_MOST_OFFSET, _MOST_OFFSET))
        return np.array([weight, w @ response.y, w @ (1 - response.y), w @ offset, exposure])

    def start(self, sums: Floats, intercept: bool, classes: NDArray[Any] | None) -> Start:
        with np.errstate(all="ignore"):
            eta = self.linkfun(sums[1:2] / sums[0]) if intercept else np.zeros(1)
            stiffness = float(np.ravel(self.mu_eta(eta) ** 2 / self.variance(self.linkinv(eta)))[0])
        if intercept and not np.isfinite(eta[0] + stiffness):
            raise NoFiniteFitError(
                f"The response's mean is {sums[1] / sums[0]:g}, which the {self.label} family "
                "cannot reach with a finite intercept."
            )
        if not np.isfinite(stiffness):
            raise GlmpyError(f"The {self.label} family needs an intercept: eta = 0 is not valid.")
        return Start(eta - self._offset_level(sums) * intercept, stiffness)

    def _offset_level(self, sums: Floats) -> float:
        return sums[3] / sums[0]


class CompiledFamily(Family):
    """A family with a compiled loss, used unless a subclass changes the mathematics."""

    @abstractmethod
    def _compiled(self, y: Floats, offset: Floats | None) -> _loss.Loss: ...

    @property
    def _unchanged(self) -> bool:
        """Whether its mathematics is that of the class that gave it its compiled loss."""
        cls = author = type(self)
        if "_compiled" not in vars(cls):
            author = next(base for base in cls.__mro__ if "_compiled" in vars(base))
        return vars(self).keys().isdisjoint(_MATHEMATICS) and (
            cls is author or all(getattr(cls, f) is getattr(author, f) for f in _MATHEMATICS)
        )

    def loss(self, response: Response, offset: Floats | None) -> _loss.Loss:
        if self._unchanged:
            return self._compiled(np.ascontiguousarray(response.y), by_output(offset))
        return super().loss(response, offset)
