"""Families with several outputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from glmpy.design.records import Response
from glmpy.errors import NoFiniteFitError
from glmpy.families.base import CLIP, BaseFamily, Start, by_output, x_log_x
from glmpy.losses import _loss
from glmpy.runtime.arrays import Floats


@dataclass(frozen=True)
class MultiGaussian(BaseFamily):
    response_kind = "multi"
    measures = ("mse", "mae", "deviance")
    least_squares = tied = True
    exponential = False
    heeds = ("type_multinomial",)  # it is always grouped

    @property
    def label(self) -> str:
        return "multi-response Gaussian"

    def loss(self, response: Response, offset: Floats | None) -> _loss.Loss:
        return _loss.Squared(by_output(response.y if offset is None else response.y - offset))

    def mean(self, eta: Floats) -> Floats:
        return eta

    def sums(self, response: Response, offset: Floats | None, w: Floats) -> Floats:
        return np.r_[w.sum(), w @ (response.y if offset is None else response.y - offset)]

    def start(self, sums: Floats, intercept: bool, classes: NDArray[Any] | None) -> Start:
        return Start(sums[1:] / sums[0] * intercept, 1.0)


@dataclass(frozen=True)
class Multinomial(BaseFamily):
    tied: bool = False

    response_kind = "classes"
    measures = ("deviance", "class", "mse", "mae")
    relative_outputs = discrete = stratifies_by_rarity = True
    heeds = ("type_multinomial",)

    @classmethod
    def named(cls, type_multinomial: str, cox_ties: str) -> Self:
        return cls(type_multinomial == "grouped")

    @property
    def label(self) -> str:
        return f"multinomial ({'grouped' if self.tied else 'ungrouped'})"

    def loss(self, response: Response, offset: Floats | None) -> _loss.Loss:
        entropy = -x_log_x(response.y).sum(axis=1)
        return _loss.Softmax(by_output(response.y), entropy, by_output(offset))

    def mean(self, eta: Floats) -> Floats:
        odds = np.exp(eta - eta.max(axis=-2, keepdims=True))
        odds /= odds.sum(axis=-2, keepdims=True)
        return odds

    def sums(self, response: Response, offset: Floats | None, w: Floats) -> Floats:
        counts = w @ response.y
        mixed = w @ (response.y * (1 - response.y))
        return np.array([counts, np.zeros_like(counts) if offset is None else w @ offset, mixed])

    def start(self, sums: Floats, intercept: bool, classes: NDArray[Any] | None) -> Start:
        counts, offsets, mixed = sums
        if not intercept:
            return Start(np.zeros_like(counts), 1 / len(counts), not mixed.any())
        if classes is not None and not counts.all():
            raise NoFiniteFitError(
                f"No row has the class {classes[counts == 0].tolist()[0]!r}, so there is no "
                "finite fit."
            )
        shares = counts / counts.sum()
        stiffness = float((shares * (1 - shares)).max())
        return Start(np.log(shares) - offsets / counts.sum(), stiffness, not mixed.any())

    def fold_strata(self, response: Response) -> NDArray[Any]:
        # A row of counts goes with its rarest class.
        rows_with = (response.y > 0).sum(axis=0)
        return np.where(response.y > 0, rows_with, np.inf).argmin(axis=1)

    def held_out_deviance(self, response: Response, w: Floats, eta: Floats) -> Floats:
        p = self.mean(eta)
        log_p = np.log(np.clip(p, CLIP, 1 - CLIP, out=p), out=p).reshape(len(p), -1)
        return 2 * (w @ x_log_x(response.y).sum(axis=1) - log_p @ (response.y.T * w).ravel())

    def misclassified(self, y: Floats, eta: Floats) -> Floats:
        return 1 - y[np.arange(len(y)), eta.argmax(axis=1)]
