"""Judging risks against censored times: Kaplan-Meier's estimate, the Brier score and the AUC."""

from __future__ import annotations

import numpy as np
import polars as pl

from glmpy.design import Dataset
from glmpy.design.survival import competes, rounding
from glmpy.errors import GlmpyError, warn
from glmpy.model.fitted import FittedModel
from glmpy.model.hazards import Hazards
from glmpy.model.metrics import auc
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Codes, Floats


def _weight_from(times: Floats, w: Floats, clock: Floats) -> Floats:
    """The weight of the `times` that are at or after each of the `clock`'s."""
    order = np.argsort(times)
    return np.append(np.cumsum(w[order][::-1])[::-1], 0)[np.searchsorted(times[order], clock)]


def _risk_sets(y: Floats, w: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """The distinct last times, and at each the weight at risk, with the event, with any event,
    and censored.
    """
    start, stop, event = y.T[:3]
    clock, places = np.unique(stop, return_inverse=True)
    at_risk = _weight_from(stop, w, clock) - _weight_from(start, w, clock)
    ends = event + competes(y)
    parts = event, ends, 1 - ends
    events, ended, censored = (np.bincount(places, w * part).astype(float) for part in parts)
    return clock, at_risk, events, ended, censored


def observed_risks(y: Floats, w: Floats, bins: Codes, time: float) -> Floats:
    """For each bin, Aalen and Johansen's estimate of the chance of the event by `time`.

    If no other event competes, that is 1 less Kaplan-Meier's estimate of survival.
    """
    order, slack, risks, short = np.argsort(bins), rounding(np.array([time])).max(), [], 0
    for rows in np.split(order, np.cumsum(np.bincount(bins))[:-1]):
        clock, at_risk, events, ended, censored = _risk_sets(y[rows], w[rows])
        spared = np.append(1, np.cumprod(1 - np.minimum(ended / at_risk, 1)))[:-1]
        risks.append((spared * np.minimum(events / at_risk, 1))[clock <= time + slack].sum())
        short += clock[-1] < time - slack and censored[-1] > 0
    if short:
        warn(
            f"In {short:,} bin(s) no row is followed until time {time:g}, so the observed risk is "
            "that at their last follow-up, and may be too low."
        )
    return np.array(risks)


def scores_over_time(
    model: FittedModel, hazards: Hazards, data: Dataset, times: Floats
) -> pl.DataFrame:
    """For each lambda and time, the Brier score and the AUC of an event by then."""
    if not (len(times) and np.isfinite(times).all()):
        raise GlmpyError(f"times must be one or more finite numbers, got {times.tolist()}.")
    rows = np.flatnonzero(data.weights)
    y, strata = data.response.y[rows], data.response.strata
    strata = None if strata is None else strata[rows]
    cases, weights = _outcomes_by(times, y, data.weights[rows])
    scores = np.full((2, len(model.fits), len(times)), np.nan)
    for k in np.flatnonzero(model.fits.status == 0).tolist():
        eta = model.fits[[k]].eta(data.design, data.offset, rows, Team())[:, 0]
        risks = 1 - hazards[k : k + 1].survival(eta, strata, times)[..., 0].T
        scores[0, k] = ((cases - risks) ** 2 * weights).sum(axis=1)
        for t in np.flatnonzero(np.isfinite(scores[0, k])).tolist():
            # Within one stratum the link orders the risks, and does not round to 0 or 1.
            scores[1, k, t] = auc(cases[t], weights[t], eta if strata is None else risks[[t]])[0]
    columns = {"lambda": model.lambdas.repeat(len(times)), "time": np.tile(times, len(model.fits))}
    columns |= {"brier": scores[0].ravel(), "auc": scores[1].ravel()}
    return pl.DataFrame(columns, nan_to_null=True)


def _outcomes_by(times: Floats, y: Floats, w: Floats) -> tuple[Floats, Floats]:
    """[time, row]: whether the event has come, and shares of weight that make up for the rows
    censored by then. Events come before the censorings that they are tied with.
    """
    start, stop, event = y.T[:3]
    if (start > min(stop.min(), 0)).any():
        raise GlmpyError(
            "times= needs rows that are followed from time 0, as in Surv(time, event). With "
            "later starts, a row's chance of being censored is not known."
        )
    clock, at_risk, _, ended, censored = _risk_sets(y, w)
    lost = np.divide(censored, at_risk - ended, out=0 * censored, where=censored > 0)
    followed = np.append(1, np.cumprod(1 - np.minimum(lost, 1)))  # until just before each time
    ends = (times + rounding(times))[:, None]
    steps = np.minimum(np.searchsorted(clock, stop), np.searchsorted(clock, ends, side="right"))
    known = (stop > ends) | (event > 0) | competes(y)
    weights = np.divide(w / w.sum(), followed[steps], out=np.zeros(known.shape), where=known)
    if censored[-1] > 0 and (late := ends[:, 0] >= clock[-1]).any():
        warn(f"Scores are null from time {clock[-1]:g} on, as no row is followed past it.")
        weights[late] = np.nan
    return event * (stop <= ends), weights
