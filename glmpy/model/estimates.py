"""The record of a double selection."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from glmpy.runtime.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """The columns of interest, and what they were adjusted for. It holds no rows."""

    formula: str | None
    family: str
    terms: list[str]
    estimate: Floats
    covariance: Floats
    freedom: int  # of the t distribution that the intervals use
    level: float
    controls: list[str]
    candidates: int
    nobs: int
    n_input: int
    clusters: int | None

    def to_frame(self) -> pl.DataFrame:
        """`term`, `estimate`, `se`, `lower`, `upper` and `p_value`, on the scale of the link."""
        from scipy.special import stdtr, stdtrit

        se = np.sqrt(self.covariance.diagonal())
        margin = se * stdtrit(self.freedom, (1 + self.level) / 2)
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no error
            p_value = 2 * stdtr(self.freedom, -np.abs(self.estimate / se))
        return pl.DataFrame(
            {
                "term": self.terms,
                "estimate": self.estimate,
                "se": se,
                "lower": self.estimate - margin,
                "upper": self.estimate + margin,
                "p_value": p_value,
            }
        )
