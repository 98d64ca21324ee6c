"""Cox's baseline hazard, and the survival curves that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glmpy.design import Dataset
from glmpy.design.survival import rounding
from glmpy.errors import warn
from glmpy.families.base import BaseFamily
from glmpy.model.coefficients import LINKS_AT_ONCE, Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Hazards:
    """For each fit, the baseline hazard's jumps at the event times."""

    times: Floats  # one stratum after another
    strata_start: Indices
    ends: Floats  # each stratum's last follow-up time
    log_jumps: Floats  # [fit, time], for a row whose link is 0

    @classmethod
    def of(cls, data: Dataset, family: BaseFamily, fits: Coefficients, team: Team) -> Hazards:
        sets, loss = family.baseline(data.response)
        step = max(LINKS_AT_ONCE // len(data.weights), 1)
        log_jumps = np.empty((len(fits), len(sets.times)))
        for first in range(0, len(fits), step):
            part = slice(first, first + step)
            eta = fits[part].eta(data.design, data.offset, None, team)[:, 0]
            log_jumps[part] = loss.log_hazards(eta, data.weights)
        return cls(sets.times, sets.strata_start, last_follow_up(data), log_jumps)

    def __getitem__(self, fits: Indices | slice) -> Hazards:
        return replace(self, log_jumps=self.log_jumps[fits])

    def __add__(self, more: Hazards) -> Hazards:
        return replace(self, log_jumps=np.concatenate([self.log_jumps, more.log_jumps]))

    def survival(self, eta: Floats, strata: Indices | None, times: Floats) -> Floats:
        """[row, time, fit], from eta[fit, row]; NaN past the end of the row's stratum."""
        strata = np.zeros(eta.shape[1], np.intp) if strata is None else strata
        result, slack = np.empty((len(strata), len(times), len(eta))), rounding(times)
        order = np.argsort(strata, kind="stable")
        present, firsts = np.unique(strata[order], return_index=True)
        for stratum, rows in zip(present, np.split(order, firsts)[1:], strict=True):
            own = slice(*self.strata_start[stratum : stratum + 2])
            jumps = np.pad(self.log_jumps[:, own], [(0, 0), (1, 0)], constant_values=-np.inf)
            passed = np.searchsorted(self.times[own], times + slack, side="right")
            with np.errstate(over="ignore", invalid="ignore"):
                so_far = np.logaddexp.accumulate(jumps, axis=1)[:, passed].T
                so_far[times - slack > self.ends[stratum]] = np.nan
                hazard = eta.T[rows, None] + so_far
                np.exp(hazard, out=hazard)
                result[rows] = np.exp(np.negative(hazard, out=hazard), out=hazard)
        ends = self.ends[np.unique(strata[~np.isnan(eta).all(axis=0)])]
        if len(ends) and (times - slack > ends.min()).any():
            whose = "of their stratum, which is as early as" if len(self.ends) > 1 else "of"
            warn(f"Curves are NaN past the last follow-up time {whose} {ends.min():g}.")
        return result


def last_follow_up(data: Dataset) -> Floats:
    """The last time at which each stratum has a row with weight."""
    stop, strata = np.where(data.weights > 0, data.response.y[:, 1], -np.inf), data.response.strata
    if strata is None:
        return stop.max(keepdims=True)
    ends = np.full(strata.max() + 1, -np.inf)
    np.maximum.at(ends, strata, stop)
    return ends
