"""A Cox fit's survival curves, and a Fine-Gray fit's curves of incidence."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from glmpy.errors import GlmpyError
from glmpy.model.fitted import FittedModel
from glmpy.model.hazards import Hazards
from glmpy.model.path import FittedPath
from glmpy.results.base import Default, Fit, Which
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import numbers
from glmpy.solver.lambdas import holding, is_one, model_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    _quantity = "survival"

    def _at_one_lambda(self) -> Floats:
        if self.probabilities.ndim > 2:
            raise GlmpyError("These curves are at several lambdas. Ask for one s.")
        return self.probabilities

    def to_frame(self) -> pl.DataFrame:
        """The columns `row`, `time` and `survival` (or `incidence`), for curves at one lambda."""
        rows, times = self._at_one_lambda().shape
        columns = (
            np.arange(rows).repeat(times),
            np.tile(self.times, rows),
            self.probabilities.ravel(),
        )
        return pl.DataFrame(dict(zip(("row", "time", self._quantity), columns, strict=True)))

    def plot(self, ax: Axes | None = None, labels: list[str] | None = None) -> Axes:
        """Draw a step curve for each row, named by `labels`."""
        from glmpy import plots

        rising = self._quantity == "incidence"
        return plots.survival(self.times, self._at_one_lambda(), ax, labels, rising)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.probabilities)} rows, {len(self.times)} times)"


class IncidenceCurves(SurvivalCurves):
    """`probabilities[row, time]` of an event of the cause by `times`; a last axis is over lambdas.

    Examples
    --------
    >>> import glmpy
    >>> y = glmpy.Surv([1, 2, 3, 4], [1, 2, 0, 1])
    >>> fit = glmpy.glmnet([3, 1, 2, 0], y, family=glmpy.families.FineGray(1))
    >>> fit.incidence([1], fit.lambda_max, times=[0, 1]).probabilities.round(3)
    array([[0.   , 0.221]])
    """

    _quantity = "incidence"


class Survival(Fit):
    def survival(
        self,
        newdata: Any,
        s: Which = Default.S,
        times: ArrayLike | None = None,
        *,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> SurvivalCurves:
        """A Cox fit's survival curve for each new row, at `times` or else at the event times.

        The baseline hazard follows the fit's rule for ties. `strata` is for fits made from arrays.
        Past the last follow-up time of its stratum, a curve is NaN.

        Examples
        --------
        >>> import glmpy
        >>> fit = glmpy.glmnet([3, 1, 2, 0], glmpy.Surv([1, 2, 3, 4], [1, 1, 0, 1]), family="cox")
        >>> fit.survival([0, 3], s=0.1)
        SurvivalCurves(2 rows, 3 times)
        >>> patients = glmpy.datasets.load_breast_cancer().drop_nulls()
        >>> cv = glmpy.cv_glmnet("Surv(months, recurred) ~ .", patients, family="cox", alpha=0)
        >>> cv.survival(patients[:3], times=[12, 60])
        SurvivalCurves(3 rows, 2 times)
        """
        fit, at, gamma = self._resolve(s, alpha, gamma)
        if not fit.family.has_baseline or fit.family.cause is not None:
            hint = "" if fit.family.cause is None else " Use incidence()."
            raise GlmpyError(f"survival needs a Cox fit, and this one is {fit.family.label}.{hint}")
        return SurvivalCurves(*_curves(fit, at, gamma, newdata, times, strata, offset))

    def incidence(
        self,
        newdata: Any,
        s: Which = Default.S,
        times: ArrayLike | None = None,
        *,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> IncidenceCurves:
        """A Fine-Gray fit's chance of an event of its cause by each time, for each new row.

        The arguments, and the shape of the result, are those of `survival`.

        Examples
        --------
        >>> import glmpy
        >>> y = glmpy.Surv([1, 2, 3, 4], [1, 2, 0, 1])
        >>> fit = glmpy.glmnet([3, 1, 2, 0], y, family=glmpy.families.FineGray(1))
        >>> fit.incidence([0, 3], s=0.1).to_frame().columns
        ['row', 'time', 'incidence']
        """
        fit, at, gamma = self._resolve(s, alpha, gamma)
        if fit.family.cause is None:
            raise GlmpyError(f"incidence needs a FineGray fit, and this one is {fit.family.label}.")
        clock, spared = _curves(fit, at, gamma, newdata, times, strata, offset)
        return IncidenceCurves(clock, np.subtract(1, spared, out=spared))


def _curves(
    fit: FittedPath,
    s: Any,
    gamma: float,
    newdata: Any,
    times: ArrayLike | None,
    strata: ArrayLike | None,
    offset: ArrayLike | None,
) -> tuple[Floats, Floats]:
    """The times, and each row's chance of having had no event of the fit's kind by then."""
    model, hazards = with_hazards(fit, s, gamma)
    clock = np.unique(hazards.times) if times is None else numbers("times", times)
    if np.isnan(clock).any():
        raise GlmpyError("times holds NaN")
    model = model.narrowed(newdata)
    rows = model.spec.new_rows(newdata, offset, strata, need_strata=True)
    eta = model.eta(newdata, rows)[:, 0]
    if 8 * eta.size * len(clock) > fit.options.memory_limit:
        raise GlmpyError(
            f"{eta.size:,} curves of {len(clock):,} times are past memory_limit. Give times=."
        )
    curves = hazards.survival(eta, rows.strata, clock)
    return clock, curves[..., 0] if is_one(s) else curves


def with_hazards(fit: FittedPath, s: Any, gamma: float) -> tuple[FittedModel, Hazards]:
    """The model at some lambdas, and its baseline hazards."""
    whole, places = holding(fit, s)
    chosen = slice(None) if places is None else places
    model = model_at(whole, whole.lambdas[chosen], gamma)
    stored = whole.hazards if gamma == 1 else whole.relaxed_hazards.get(gamma)
    if stored is not None:
        return model, stored[chosen]
    purpose = f"A curve at s=inf, or at a gamma not among {sorted({*fit.relaxed_hazards, 1})},"
    return model, fit.hazards_of(model.fits, purpose)
