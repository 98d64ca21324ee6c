"""What is made of predictions: confusion tables, ROC curves and survival curves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from glmpy.design import Dataset
from glmpy.design.survival import rounding
from glmpy.errors import GlmpyError, warn
from glmpy.families.cox import RiskSets
from glmpy.model.coefficients import Coefficients
from glmpy.model.metrics import auc, dense_ranks
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def confusion_table(y: Floats, w: Floats, p: Floats, classes: list[Any]) -> pl.DataFrame:
    """The weight of each actual and predicted class, from probabilities p[output, row]."""
    if len(p) == 1:
        y, p = np.column_stack([1 - y, y]), np.concatenate([1 - p, p])
    counts = (y.T * w) @ np.eye(len(p))[p.argmax(axis=0)]
    labels, (actual, predicted) = pl.Series(classes), np.indices(counts.shape)
    return pl.DataFrame(
        {
            "actual": labels.gather(actual.ravel()),
            "predicted": labels.gather(predicted.ravel()),
            "count": counts.ravel().astype(float if (counts % 1).any() else np.int64),
        }
    )


@dataclass(frozen=True, eq=False, repr=False)
class Roc:
    """An ROC curve: the rates of false and true positives when p >= `threshold` is called an event.

    Rows are ranked by their links, so thresholds repeat where probabilities round to 0 or 1.
    `auc` is the area under the curve.

    Examples
    --------
    >>> import glmpy
    >>> x, y = [1, 2, 3, 4], [0, 1, 0, 1]
    >>> glmpy.glmnet(x, y, family="binomial").roc(x, 0.01, y=y).auc
    0.75
    """

    threshold: Floats
    fpr: Floats
    tpr: Floats
    auc: float

    @classmethod
    def of(cls, y: Floats, w: Floats, link: Floats, probability: Floats) -> Roc:
        y, w, link, probability = (values[w > 0] for values in (y, w, link, probability))
        level = dense_ranks(link[None])[0]
        threshold = np.ones(level.max() + 1)
        np.minimum.at(threshold, level, probability)
        counts = [np.bincount(level, w * share)[::-1].cumsum() for share in (1 - y, y)]
        if not (counts[0][-1] > 0 and counts[1][-1] > 0):
            raise GlmpyError("An ROC curve needs both classes among the rows.")
        fpr, tpr = (np.r_[0, c / c[-1]] for c in counts)
        return cls(np.r_[np.inf, threshold[::-1]], fpr, tpr, float(auc(y, w, link[None])[0]))

    def to_frame(self) -> pl.DataFrame:
        """The columns `threshold`, `fpr` and `tpr`."""
        return pl.DataFrame({"threshold": self.threshold, "fpr": self.fpr, "tpr": self.tpr})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve."""
        from glmpy import plots

        return plots.roc(self, ax)

    def __repr__(self) -> str:
        return f"Roc(auc={self.auc:.4f}, {len(self.fpr)} points)"


@dataclass(frozen=True, eq=False, repr=False)
class SurvivalCurves:
    """`probabilities[row, time]` of surviving past `times`; a last axis is over lambdas.

    Examples
    --------
    >>> import glmpy
    >>> y = glmpy.Surv([1, 2, 3, 4], [1, 1, 0, 1])
    >>> fit = glmpy.glmnet([3, 1, 2, 0], y, family="cox")
    >>> fit.survival([1], fit.lambda_max, times=[0, 1]).probabilities.round(3)
    array([[1.   , 0.779]])
    """

    times: Floats
    probabilities: Floats

    def to_frame(self) -> pl.DataFrame:
        """The columns `row`, `time` and `survival`, for curves at one lambda."""
        if self.probabilities.ndim > 2:
            raise GlmpyError("These curves are at several lambdas. Ask for one s.")
        rows, times = self.probabilities.shape
        columns = (
            np.arange(rows).repeat(times),
            np.tile(self.times, rows),
            self.probabilities.ravel(),
        )
        return pl.DataFrame(dict(zip(("row", "time", "survival"), columns, strict=True)))

    def plot(self, ax: Axes | None = None, labels: list[str] | None = None) -> Axes:
        """Draw a step curve for each row, named by `labels`."""
        from glmpy import plots

        return plots.survival(self, ax, labels)

    def __repr__(self) -> str:
        return f"SurvivalCurves({len(self.probabilities)} rows, {len(self.times)} times)"


@dataclass(frozen=True, eq=False)
class Hazards:
    """For each fit, the baseline hazard's jumps at the event times."""

    times: Floats  # one stratum after another
    strata_start: Indices
    ends: Floats  # each stratum's last follow-up time
    log_jumps: Floats  # [fit, time], for a row whose link is 0

    @classmethod
    def of(cls, data: Dataset, ties: str, fits: Coefficients, team: Team) -> Hazards:
        sets = RiskSets(data.response)
        loss, step = sets.loss(ties == "efron", None), max(2**21 // len(data.weights), 1)
        log_jumps = np.empty((len(fits), len(sets.times)))
        for first in range(0, len(fits), step):
            part = slice(first, first + step)
            eta = fits[part].link(data.design, data.offset, None, team)[:, 0]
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
