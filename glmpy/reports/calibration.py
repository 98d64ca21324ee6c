"""Predictions beside outcomes: over bins, and as the area under a Lorenz curve."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from glmpy.design import Dataset
from glmpy.design.survival import rounding
from glmpy.errors import GlmpyError
from glmpy.families.base import BaseFamily
from glmpy.families.robust import Quantile
from glmpy.formula.grouping import written
from glmpy.frames.convert import null_rows, to_floats, unnamed
from glmpy.frames.factors import Distinct
from glmpy.model.coefficients import LINKS_AT_ONCE, Coefficients
from glmpy.model.fitted import FittedModel
from glmpy.model.hazards import Hazards
from glmpy.model.metrics import dense_ranks
from glmpy.reports.censoring import observed_risks
from glmpy.reports.links import has_log_link
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Codes, Floats, Indices

_DIGITS = 4  # of a band's ends, unless it takes more to tell two apart


@dataclass(frozen=True, eq=False, repr=False)
class CalibrationTable:
    frame: pl.DataFrame
    by: str | None  # what the bins are of, if not of the prediction
    ordered: bool  # whether those values have an order of their own
    quantity: str  # what is observed and expected
    tau: float | None  # for a quantile, what the frame's share of outcomes `below` should be


@dataclass(frozen=True, eq=False)
class Predicted:
    """Predictions `mu[output, k]` of the `data`'s rows[k], which may hold a row several times."""

    data: Dataset
    rows: Indices
    mu: Floats

    def weighed(self) -> Predicted:
        """Without the rows that have no weight or no prediction."""
        kept = (self.data.weights[self.rows] > 0) & ~np.isnan(self.mu).any(axis=0)
        if not kept.any():
            raise GlmpyError("No row has both weight and a prediction.")
        return replace(self, rows=self.rows[kept], mu=self.mu[:, kept])

    def as_risks(self, model: FittedModel, hazards: Hazards, time: float) -> Predicted:
        """Relative risks as the chances of an event by `time`."""
        if time - rounding(np.array(time)) > (end := hazards.ends.max()):
            raise GlmpyError(f"time={time:g} is past the fit's last follow-up time, {end:g}.")
        strata = self.data.response.strata
        with np.errstate(divide="ignore"):
            eta = np.log(self.mu) + model.training.mean_link(model.fits)
        curves = hazards.survival(eta, None if strata is None else strata[self.rows], np.r_[time])
        return replace(self, mu=1 - curves[:, 0].T)


def exposure_of(family: BaseFamily, data: Dataset) -> Floats | None:
    """Under a log link, an offset is the logarithm of an exposure, and outcomes become rates."""
    if data.offset is None or family.has_baseline or not has_log_link(family):
        return None
    return np.exp(np.where(data.weights > 0, data.offset, 0))


def calibration_table(
    family: BaseFamily, predicted: Predicted, by: pl.Series | None, bins: int, time: float | None
) -> CalibrationTable:
    """`by` has a value for each row of the data. With a `time`, the predictions are risks."""
    predicted = predicted.weighed()
    data, rows, mu = predicted.data, predicted.rows, predicted.mu
    y, w = data.response.y[rows], data.weights[rows] / np.bincount(rows)[rows]
    if (exposure := exposure_of(family, data)) is not None:
        y, mu, w = y / exposure[rows], mu / exposure[rows], w * exposure[rows]
    groups = None if by is None else _groups(by.gather(rows), w, bins)

    frames, tau = [], family.tau if isinstance(family, Quantile) else None
    for output, expected in enumerate(mu):
        codes, labels = groups or _numbered(expected, w, bins)
        weight = np.bincount(codes, w)
        if time is None:
            observed = np.bincount(codes, w * (y if y.ndim == 1 else y[:, output])) / weight
        else:
            observed = observed_risks(y, w, codes, time)
        columns: dict[str, Any] = {"bin": labels, "weight": weight, "observed": observed}
        columns["expected"] = np.bincount(codes, w * expected) / weight
        if tau is not None:
            columns["below"] = np.bincount(codes, w * (y <= expected)) / weight
        if len(mu) > 1:
            columns = {"response": [data.spec.output_labels[output]] * len(weight), **columns}
        frames.append(pl.DataFrame(columns))
    quantity = "probability" if data.spec.classes is not None else "mean"
    quantity = quantity if exposure is None else "rate"
    quantity = quantity if time is None else f"risk by time {time:g}"
    ordered = by is None or by.dtype not in (pl.String, pl.Categorical)
    name = None if by is None else by.name
    return CalibrationTable(pl.concat(frames), name, ordered, quantity, tau)


def _equal_bins(ranks: Indices, w: Floats, bins: int) -> Codes:
    """Of about equal weight. Tied rows stay together, in the bin where their middle falls."""
    weights = np.bincount(ranks, w)
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    bin_of = np.minimum(np.floor(middles * bins), bins - 1)
    return np.cumsum(np.diff(bin_of, prepend=bin_of[0]) > 0)[ranks]  # none is left empty


def _numbered(predictions: Floats, w: Floats, bins: int) -> tuple[Codes, pl.Series]:
    codes = _equal_bins(dense_ranks(predictions[None])[0], w, bins)
    return codes, pl.Series(np.arange(1, codes.max() + 2))


def _groups(by: pl.Series, w: Floats, bins: int) -> tuple[Codes, pl.Series]:
    """A bin for each value, or bands for numbers and dates with more values than `bins`."""
    name, by = by.name, unnamed(by)
    by = by.fill_nan(None) if by.dtype.is_float() else by
    if (by.dtype.is_numeric() or by.dtype.is_temporal()) and by.drop_nulls().n_unique() > bins:
        return _bands(by, w, bins)
    codes = Distinct.of(by).levels(name).codes(by, name)
    return codes, by.gather(np.unique(codes, return_index=True)[1])


def _bands(by: pl.Series, w: Floats, bins: int) -> tuple[Codes, pl.Series]:
    present = np.flatnonzero(~null_rows(by))
    _, examples, ranks = np.unique(to_floats(by)[present], True, True)
    bands = _equal_bins(ranks, w[present], bins)
    firsts = np.searchsorted(bands[examples], np.arange(bands.max() + 2))
    ends = [by.gather(present[examples[end]]).to_list() for end in (firsts[:-1], firsts[1:] - 1)]
    ends = [written(values, _DIGITS) for values in ends] if by.dtype.is_float() else ends
    labels: list[str | None] = [f"[{low}, {high}]" for low, high in zip(*ends, strict=True)]
    codes = np.full(len(by), len(labels))
    codes[present] = bands
    return codes, pl.Series(labels + [None] * (len(present) < len(by)))


def gini(family: BaseFamily, data: Dataset, fits: Coefficients) -> Floats:
    """For each fit, 1 less twice the area under the Lorenz curve. NaN if all outcomes are 0."""
    rows, exposure = np.flatnonzero(data.weights), exposure_of(family, data)
    w, offset = data.weights[rows], data.offset if exposure is None else None
    sizes, amounts = w if exposure is None else w * exposure[rows], w * data.response.y[rows]
    areas, step = [], max(LINKS_AT_ONCE // len(rows), 1)
    for first in range(0, len(fits), step):
        eta = fits[first : first + step].eta(data.design, offset, rows, Team())
        for ranks in dense_ranks(family.mean(eta)[:, 0]):
            heights = np.bincount(ranks, amounts)
            areas.append(np.bincount(ranks, sizes) @ (np.cumsum(heights) - heights / 2))
    return 1 - 2 * np.array(areas) / (sizes.sum() * amounts.sum() or np.nan)
