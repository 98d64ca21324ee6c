"""What a tuning keeps of its out-of-fold residuals, and the prediction intervals that follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from glmpy.errors import GlmpyError, warn
from glmpy.families import Family
from glmpy.families.base import BaseFamily
from glmpy.runtime.arrays import Floats

# Even in the log odds, from 1 in 22,000, so that the tails are as finely drawn as the middle.
PROBABILITIES = 1 / (1 + np.exp(-np.linspace(-10, 10, 501)))


class Candidate(NamedTuple):
    alpha: float
    lambda_: float
    gamma: float


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Of Pearson residuals, at `PROBABILITIES`. They are worth so many `rows` of equal weight."""

    values: Floats
    rows: float

    def around(self, mean: Floats, family: BaseFamily, level: float) -> pl.DataFrame:
        tail = (1 - level) / 2
        if tail < (least := max(1 / (self.rows + 1), PROBABILITIES[0])):
            warn(
                f"The held-out residuals are too few for level={level:g}. The interval spans all "
                f"of them, and covers about {1 - 2 * least:.4g}."
            )
        residuals = np.interp([tail, 1 - tail], PROBABILITIES, self.values)
        lower, upper = mean + np.outer(residuals, spread(family, mean))
        ends = _support(family)
        columns = {"prediction": mean, "lower": lower.clip(*ends), "upper": upper.clip(*ends)}
        return pl.DataFrame(columns)


def require_numbers(family: BaseFamily) -> None:
    if family.response_kind != "numeric":
        raise GlmpyError(
            f"predict_interval is for one numeric response, and not for the {family.label} family."
        )


def spread(family: BaseFamily, mean: Floats) -> Floats:
    """What a Pearson residual is divided by."""
    if not isinstance(family, Family):
        return np.ones_like(mean)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.broadcast_to(np.sqrt(family.variance(mean)), mean.shape)


def _support(family: BaseFamily) -> tuple[float, float]:
    """The real line, the positive half of it, or the proportions."""
    if not isinstance(family, Family):
        return -np.inf, np.inf
    below, above = family.in_support(np.array([-1.0, 2.0]))
    return -np.inf if below else 0, np.inf if above else 1
