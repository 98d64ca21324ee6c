"""Classes that have an order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.design.records import Response
from glmpy.families.base import CLIP, BaseFamily, Start, by_output
from glmpy.losses._ordinal import CumulativeLogit
from glmpy.runtime.arrays import Floats

_LEAST_STIFFNESS = 1e-12  # of a training set with one class, whose loss is 0 everywhere


@dataclass(frozen=True)
class Ordinal(BaseFamily):
    """Proportional odds: logit P(y <= k) = threshold_k - link.

    The solver sees only the link. A fit's eta is the link, and then the link less each threshold.
    """

    response_kind = "ordinal"
    measures = ("deviance", "class", "mae")
    has_intercept = False
    has_thresholds = discrete = True

    @property
    def label(self) -> str:
        return "ordinal (logit link)"

    def loss(self, response: Response, offset: Floats | None) -> CumulativeLogit:
        return CumulativeLogit(response.y.argmax(axis=1), response.y.shape[1], by_output(offset))

    def mean(self, eta: Floats) -> Floats:
        passing, certain = eta[..., 1:, :], np.full_like(eta[..., :1, :], np.inf)
        return _between(
            np.concatenate([certain, passing], -2), np.concatenate([passing, -certain], -2)
        )

    def sums(self, response: Response, offset: Floats | None, w: Floats) -> Floats:
        """Each class's weight, and last the offset's total."""
        return np.append(w @ response.y, 0 if offset is None else w @ offset)

    def start(self, sums: Floats, intercept: bool, classes: NDArray[Any] | None) -> Start:
        shares = sums[:-1] / sums[:-1].sum()
        stiffness = max((1 - (shares**3).sum()) / 3, _LEAST_STIFFNESS)
        return Start(np.zeros(1), stiffness, separable=True)

    def fold_strata(self, response: Response) -> NDArray[Any]:
        return response.y.argmax(axis=1)

    def held_out_deviance(self, response: Response, w: Floats, eta: Floats) -> Floats:
        return -2 * np.log(np.maximum(_between(*_passing(response, eta)), CLIP)) @ w

    def derivatives(
        self, response: Response, eta: Floats, w: Floats
    ) -> tuple[Floats, Floats, None]:
        """Those of `Loss.derivatives`, but at a fit's own thresholds, so for any block of rows."""
        from scipy.special import expit

        over_floor, over_ceiling = _passing(response, eta[None])
        under, over = expit(-over_floor), expit(over_ceiling)
        return w * (over - under), w * (over * (1 - over) + under * (1 - under)), None

    def misclassified(self, y: Floats, eta: Floats) -> Floats:
        return (self.errors(y, eta)[:, 0] != 0).astype(float)

    def errors(self, y: Floats, eta: Floats) -> Floats:
        """In ranks, of the most probable class."""
        return (self.mean(eta).argmax(axis=1) - y.argmax(axis=1))[:, None].astype(float)


def _passing(response: Response, eta: Floats) -> tuple[Floats, Floats]:
    """[fit, row]: the log odds of passing the thresholds below and above the row's own class."""
    ranks, rows, last = response.y.argmax(axis=1), np.arange(eta.shape[2]), eta.shape[1] - 1
    over_floor = np.where(ranks > 0, eta[:, ranks, rows], np.inf)
    return over_floor, np.where(ranks < last, eta[:, np.minimum(ranks + 1, last), rows], -np.inf)


def _between(over_floor: Floats, over_ceiling: Floats) -> Floats:
    """A class's probability from the log odds of passing its two thresholds.

    It is a product, since a difference would lose the tails.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.nan_to_num(-np.expm1(over_ceiling - over_floor), nan=1, copy=False)
        return gap / ((1 + np.exp(-over_floor)) * (1 + np.exp(over_ceiling)))
