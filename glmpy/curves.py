"""What is made of predictions: confusion tables, ROC curves and survival curves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from glmpy._arrays import Floats, Indices
from glmpy._runtime import Team
from glmpy.design import Dataset
from glmpy.errors import GlmpyError
from glmpy.families.cox import RiskSets
from glmpy.metrics import dense_ranks
from glmpy.solver.coefficients import Coefficients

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

    @classmethod
    def of(cls, y: Floats, w: Floats, probability: Floats) -> Roc:
        p = np.clip(probability, 1e-300, 1 - 1e-16)
        level = dense_ranks(np.log(p / (1 - p))[None])[0]
        threshold = np.ones(level.max() + 1)
        np.minimum.at(threshold, level, probability)
        counts = [np.bincount(level, w * share)[::-1].cumsum() for share in (1 - y, y)]
        if not (counts[0][-1] > 0 and counts[1][-1] > 0):
            raise GlmpyError("An ROC curve needs both classes among the rows.")
        return cls(np.r_[np.inf, threshold[::-1]], *(np.r_[0, c / c[-1]] for c in counts))

    @property
    def auc(self) -> float:
        """The area under the curve."""
        return float(np.trapezoid(self.tpr, self.fpr))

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
    """For each fit, the hazard's jumps at the event times, for a row whose link is `level`."""

    times: Floats  # one stratum after another
    strata_start: Indices
    jumps: Floats  # [fit, time]
    level: Floats

    @classmethod
    def of(cls, data: Dataset, ties: str, fits: Coefficients, team: Team) -> Hazards:
        sets = RiskSets(data.response)
        loss, step = sets.loss(ties == "efron", None), max(2**21 // len(data.weights), 1)
        jumps, level = np.empty((len(fits), len(sets.times))), np.empty(len(fits))
        for first in range(0, len(fits), step):
            part = slice(first, first + step)
            eta = fits[part].link(data.design, data.offset, None, team)[:, 0]
            jumps[part] = loss.hazards(eta, data.weights)
            level[part] = eta.max(axis=1, where=data.weights > 0, initial=-np.inf)
        return cls(sets.times, sets.strata_start, jumps, level)

    def __getitem__(self, fits: Indices | slice) -> Hazards:
        return Hazards(self.times, self.strata_start, self.jumps[fits], self.level[fits])

    def __add__(self, more: Hazards) -> Hazards:
        jumps, level = np.concatenate([self.jumps, more.jumps]), np.r_[self.level, more.level]
        return Hazards(self.times, self.strata_start, jumps, level)

    def survival(self, eta: Floats, strata: Indices | None, times: Floats) -> Floats:
        """[row, time, fit], from eta[fit, row]."""
        strata = np.zeros(eta.shape[1], np.intp) if strata is None else strata
        risk = np.exp(np.minimum(eta.T - self.level, 700))
        result = np.empty((len(risk), len(times), len(eta)))
        order = np.argsort(strata, kind="stable")
        present, firsts = np.unique(strata[order], return_index=True)
        for stratum, rows in zip(present, np.split(order, firsts)[1:], strict=True):
            own = slice(*self.strata_start[stratum : stratum + 2])
            hazard = np.pad(self.jumps[:, own].cumsum(axis=1), [(0, 0), (1, 0)])
            so_far = hazard[:, np.searchsorted(self.times[own], times, side="right")].T
            with np.errstate(over="ignore"):
                result[rows] = np.exp(-risk[rows, None] * so_far)
        return result
