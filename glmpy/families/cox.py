"""Proportional hazards."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from glmpy.design.records import Response
from glmpy.errors import NoFiniteFitError
from glmpy.families.base import BaseFamily, Start, by_output
from glmpy.losses import _cox
from glmpy.runtime.arrays import Floats, Indices


class RiskSets:
    """The event times of each stratum, numbered one stratum after another."""

    def __init__(self, response: Response) -> None:
        start, stop, event = response.y.T[:3]
        strata = np.zeros(len(stop), np.intp) if response.strata is None else response.strata
        self.strata, events = strata, np.flatnonzero(event)
        clock = np.unique(stop[events])

        def key(time: Floats) -> Indices:
            return strata * (len(clock) + 1) + np.searchsorted(clock, time, side="right")

        leaving = key(stop)
        self.events = events[np.argsort(leaving[events], kind="stable")]
        keys, first = np.unique(leaving[self.events], return_index=True)
        self.event_start = np.append(first, len(events))
        self.times: Floats = stop[self.events[first]]
        self.strata_start = np.searchsorted(keys, np.arange(strata.max() + 2) * (len(clock) + 1))
        entering = key(start) if np.isfinite(start).any() else strata * (len(clock) + 1)
        self.enter = np.searchsorted(keys, entering, side="right").astype(np.int32)
        self.leave = np.searchsorted(keys, leaving, side="right").astype(np.int32)
        self.delayed = bool((self.enter > self.strata_start[strata]).any())


@dataclass(frozen=True)
class Cox(BaseFamily):
    ties: str = "efron"

    response_kind = "survival"
    measures = ("deviance", "C")
    has_intercept = rowwise = False
    has_baseline = discrete = True
    heeds = ("cox_ties",)

    @classmethod
    def named(cls, type_multinomial: str, cox_ties: str) -> Self:
        return cls(cox_ties)

    @property
    def label(self) -> str:
        return f"Cox ({self.ties.capitalize()} ties)"

    def loss(self, response: Response, offset: Floats | None) -> _cox.CoxLoss:
        return self.loss_over(RiskSets(response), response, offset)

    def loss_over(self, sets: RiskSets, response: Response, offset: Floats | None) -> _cox.CoxLoss:
        places = sets.enter, sets.leave, sets.strata_start, sets.events, sets.event_start
        return _cox.CoxLoss(*places, self.ties == "efron", sets.delayed, by_output(offset))

    def mean(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def sums(self, response: Response, offset: Floats | None, w: Floats) -> Floats:
        return np.array([w.sum(), w @ response.y[:, 2]])

    def start(self, sums: Floats, intercept: bool, classes: NDArray[Any] | None) -> Start:
        if sums[1] == 0:
            raise NoFiniteFitError("There are no events, so there is no finite fit.")
        return Start(np.zeros(1), sums[1] / sums[0], separable=True)

    def fold_strata(self, response: Response) -> NDArray[Any]:
        return response.y[:, 2]

    def compared(self, loss: _cox.CoxLoss, w: Floats) -> tuple[Indices, Indices]:
        return loss.compared(w)

    def baseline(self, response: Response) -> tuple[RiskSets, _cox.CoxLoss]:
        sets = RiskSets(response)
        return sets, self.loss_over(sets, response, None)
