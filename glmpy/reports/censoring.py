"""Judging risks against censored times: Kaplan-Meier's estimate, the Brier score and the AUC."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmpy.design.survival import rounding
from glmpy.errors import GlmpyError, warn
from glmpy.model.metrics import auc
from glmpy.runtime.arrays import Codes, Floats


def _weight_from(times: Floats, w: Floats, clock: Floats) -> Floats:
    """The weight of the `times` that are at or after each of the `clock`'s."""
    order = np.argsort(times)
    return np.append(np.cumsum(w[order][::-1])[::-1], 0)[np.searchsorted(times[order], clock)]


def _risk_sets(y: Floats, w: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The distinct last times, and at each the weight at risk, with an event, and censored."""
    start, stop, event = y.T
    clock, places = np.unique(stop, return_inverse=True)
    at_risk = _weight_from(stop, w, clock) - _weight_from(start, w, clock)
    return clock, at_risk, np.bincount(places, w * event), np.bincount(places, w * (1 - event))


def observed_risks(y: Floats, w: Floats, bins: Codes, time: float) -> Floats:
    """For each bin, 1 less Kaplan-Meier's estimate of survival past `time`."""
    order, slack, risks, short = np.argsort(bins), rounding(np.array([time])).max(), [], 0
    for rows in np.split(order, np.cumsum(np.bincount(bins))[:-1]):
        clock, at_risk, events, censored = _risk_sets(y[rows], w[rows])
        hazards = np.minimum(events / at_risk, 1)
        risks.append(1 - np.prod(1 - hazards[clock <= time + slack]))
        short += clock[-1] < time - slack and censored[-1] > 0
    if short:
        warn(
            f"In {short:,} bin(s) no row is followed until time {time:g}, so the observed risk is "
            "that at their last follow-up, and may be too low."
        )
    return np.array(risks)


@dataclass(frozen=True, eq=False)
class Horizon:
    """Who had the event by some time, weighted to make up for the rows censored before it."""

    cases: Floats  # 1 or 0
    weights: Floats  # as shares of all the rows' weight

    @classmethod
    def at_each(cls, times: Floats, y: Floats, w: Floats) -> list[Horizon]:
        """Events come before the censorings that they are tied with."""
        if np.isfinite(y[:, 0]).any():
            raise GlmpyError(
                "times= needs rows that are followed from time 0, as in Surv(time, event). With "
                "start times, a row's chance of being censored is not known."
            )
        (_, stop, event), horizons = y.T, []
        clock, at_risk, events, censored = _risk_sets(y, w)
        lost = np.divide(censored, at_risk - events, out=0 * censored, where=censored > 0)
        followed = np.append(1, np.cumprod(1 - np.minimum(lost, 1)))  # just before each time
        for time in times + rounding(times):
            known = (stop > time) | (event > 0)
            steps = np.minimum(np.searchsorted(clock, stop), np.searchsorted(clock, time, "right"))
            weights = np.divide(w / w.sum(), followed[steps], out=0 * w, where=known)
            if stop.max() <= time and censored[-1] > 0:
                weights[:] = np.nan  # some survive, but none of them is left to stand for the rest
            horizons.append(cls(event * (stop <= time), weights))
        return horizons

    def brier(self, risks: Floats) -> Floats:
        """For each fit, from risks[fit, row]."""
        return (self.cases - risks) ** 2 @ self.weights

    def auc(self, scores: Floats) -> Floats:
        """The chance that a case has a higher score than a row that outlasts the time."""
        return auc(self.cases, self.weights, scores)
