"""Proportional hazards for the cumulative incidence of one of several causes."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from glmpy.design.records import Response
from glmpy.design.survival import competes
from glmpy.errors import GlmpyError
from glmpy.families.base import by_output
from glmpy.families.cox import Cox, RiskSets
from glmpy.losses._fine_gray import FineGrayLoss
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import choice


@dataclass(frozen=True)
class FineGray(Cox):
    """Fine and Gray's model of the chance of one cause by each time, where others compete with it.

    The response is `Surv(time, status)`. Status 0, or the first level of an Enum or of
    `factor(status, levels=)`, is censored. The fit's `incidence` gives curves.

    Parameters
    ----------
    cause : int or str
        The status whose incidence is modelled.
    ties : {"efron", "breslow"}

    Examples
    --------
    >>> import glmpy
    >>> y = glmpy.Surv([1, 2, 3, 4, 5, 6], [1, 2, 1, 0, 1, 2])
    >>> fit = glmpy.glmnet([3, 0, 1, 2, 2, 1], y, family=glmpy.families.FineGray(1))
    >>> fit.incidence([0, 3], s=0.1, times=[2, 5])
    IncidenceCurves(2 rows, 2 times)
    """

    cause: int | str = field()
    ties: Literal["efron", "breslow"] = field(default="efron", kw_only=True)

    heeds = ()  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if not isinstance(self.cause, str | Real):
            raise GlmpyError(f"FineGray's cause must be one status, got {self.cause!r}.")
        choice("FineGray's ties", self.ties, ("efron", "breslow"))

    @property
    def label(self) -> str:
        return f"Fine-Gray (cause {self.cause}, {self.ties.capitalize()} ties)"

    def loss_over(self, sets: RiskSets, response: Response, offset: Floats | None) -> FineGrayLoss:
        y, efron = response.y, self.ties == "efron"
        return FineGrayLoss(sets, y[:, 1], y[:, 2] > 0, competes(y), efron, by_output(offset))

    def fold_strata(self, response: Response) -> NDArray[Any]:
        return (response.y[:, 2] + competes(response.y) + response.y[:, 3]).astype(np.intp)
