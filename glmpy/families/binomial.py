"""Two outcomes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from glmpy.design.records import Response
from glmpy.errors import NoFiniteFitError
from glmpy.families.base import CLIP, Start, x_log_x
from glmpy.families.glm import CompiledFamily
from glmpy.losses import _loss
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import choice

_LOSSES = {"logit": _loss.Logit, "probit": _loss.Probit, "cloglog": _loss.Cloglog}


@dataclass(frozen=True)
class Binomial(CompiledFamily):
    """Two outcomes, or proportions with the numbers of trials as weights.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}

    Examples
    --------
    >>> import glmpy
    >>> probit = glmpy.families.Binomial(link="probit")
    >>> fit = glmpy.glmnet([0, 0, 0, 1, 1, 1], [0, 0, 1, 0, 1, 1], family=probit, lambdas=[0])
    >>> fit.predict([0, 1], s=0).round(3)
    array([0.333, 0.667])
    """

    link: Literal["logit", "probit", "cloglog"] = "logit"

    response_kind = "binary"
    measures = ("deviance", "class", "auc", "mse", "mae")
    discrete = True
    error_copies = 2  # both classes count, as in R

    def __post_init__(self) -> None:
        choice("Binomial's link", self.link, list(_LOSSES))

    @property
    def label(self) -> str:
        return f"binomial ({self.link} link)"

    def linkfun(self, mu: Floats) -> Floats:
        if self.link == "probit":
            from scipy.special import ndtri

            return ndtri(mu)
        return np.log(mu / (1 - mu) if self.link == "logit" else -np.log1p(-mu))

    def linkinv(self, eta: Floats) -> Floats:
        if self.link == "probit":
            from scipy.special import ndtr

            return ndtr(eta)
        return 1 / (1 + np.exp(-eta)) if self.link == "logit" else -np.expm1(-np.exp(eta))

    def mu_eta(self, eta: Floats) -> Floats:
        if self.link == "probit":
            return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
        return 1 / (2 + 2 * np.cosh(eta)) if self.link == "logit" else np.exp(eta - np.exp(eta))

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def deviance(self, y: Floats, mu: Floats) -> Floats:
        from scipy.special import rel_entr

        return 2 * (rel_entr(y, mu) + rel_entr(1 - y, 1 - mu))

    def _compiled(self, y: Floats, offset: Floats | None) -> _loss.Loss:
        entropy = y * (1 - y)
        if entropy.any():
            entropy = -x_log_x(y) - x_log_x(1 - y)
        return _LOSSES[self.link](y, entropy, offset)

    def start(self, sums: Floats, intercept: bool, classes: NDArray[Any] | None) -> Start:
        if intercept and not (sums[1] > 0 and sums[2] > 0):
            only = [0, 1] if classes is None else classes.tolist()
            raise NoFiniteFitError(
                f"The response has one class only ({only[int(sums[1] > 0)]!r}), so there is no "
                "finite fit."
            )
        return super().start(sums, intercept, classes)._replace(separable=not sums[5])

    def sums(self, response: Response, offset: Floats | None, w: Floats) -> Floats:
        """The last is 0 unless some outcomes are proportions."""
        return np.append(super().sums(response, offset, w), w @ (response.y * (1 - response.y)))

    def fold_strata(self, response: Response) -> NDArray[Any]:
        return (response.y > 0).astype(np.int8) + (response.y == 1)

    def splitter_labels(self, response: Response) -> NDArray[Any]:
        return (response.y > 0).astype(np.intp)

    def held_out_deviance(self, response: Response, w: Floats, eta: Floats) -> Floats:
        np.clip(eta, *self.linkfun(np.array([CLIP, 1 - CLIP])), out=eta)
        return super().held_out_deviance(response, w, eta)

    def misclassified(self, y: Floats, eta: Floats) -> Floats:
        return np.where(self.mean(eta)[:, 0] > 0.5, 1 - y, y)
