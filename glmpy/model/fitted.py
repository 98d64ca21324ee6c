"""The plain fitted model: what reports and exports are built on. It has no data and no solver."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from glmpy.design import Design, Spec, is_lazy
from glmpy.design.narrow import narrowed
from glmpy.design.records import NewRows
from glmpy.design.stream import map_blocks
from glmpy.errors import GlmpyError, quietly, warn
from glmpy.families.base import BaseFamily
from glmpy.model.coefficients import Coefficients
from glmpy.model.training import Training
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.checks import choice
from glmpy.runtime.parallel import team_for

INTERCEPT = "(Intercept)"
PredictionType = Literal["response", "link", "class"]


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A fit for each of `lambdas`. It is `single` if one number was asked for, and not a list."""

    spec: Spec
    family: BaseFamily
    training: Training
    lambdas: Floats
    fits: Coefficients
    single: bool
    n_jobs: int | None

    def squeezed(self, values: NDArray[Any]) -> NDArray[Any]:
        """Without the last axis, which is over fits, if the model is `single`."""
        return values[..., 0] if self.single else values

    def standardized(self) -> Coefficients:
        """Effects per standard deviation, and the intercepts at the features' means."""
        fits, mean, sd = self.fits, self.training.mean, self.training.sd
        level = np.tensordot(mean[fits.columns], fits.beta, 1)
        return replace(
            fits,
            beta=fits.beta * sd[fits.columns, None, None],
            intercepts=fits.intercepts + level,
            thresholds=None if fits.thresholds is None else fits.thresholds - level,
        )

    def constants(self, fits: Coefficients) -> tuple[list[str], Floats]:
        """The names and values[name, fit, output] of what stands before these fits' features."""
        if fits.thresholds is not None:
            pairs = pairwise(self.spec.outcome.outputs)
            return list(map("|".join, pairs)), fits.thresholds.T[:, :, None]
        names = [INTERCEPT] * self.family.has_intercept
        return names, fits.intercepts[None][: len(names)]

    def centred(self) -> FittedModel:
        """With links that give the response: Cox's are relative to the training rows' mean."""
        if not self.family.has_baseline:
            return self
        intercepts = self.fits.intercepts - self.training.mean_link(self.fits)
        return replace(self, fits=replace(self.fits, intercepts=intercepts))

    def ranked(self) -> tuple[Indices, Indices, Floats, Floats]:
        """The first fit's non-zero (columns, outputs, estimates, effects per sd), largest first."""
        beta, per_sd = self.fits.beta[:, 0], self.standardized().beta[:, 0]
        at = np.argwhere(beta)[np.argsort(-np.abs(per_sd[beta != 0]), kind="stable")]
        rows, outputs = at.T
        return self.fits.columns[rows], outputs, beta[rows, outputs], per_sd[rows, outputs]

    def narrowed(self, newdata: Any) -> FittedModel:
        """The same model, which asks `newdata` only for the variables of terms that are not 0."""
        spec, training, fits = self.spec, self.training, self.fits
        used = fits.beta.any(axis=(1, 2))
        columns = fits.columns[used]
        if not spec.by_position(newdata):
            spec, kept = narrowed(spec, columns)
            training = replace(training, mean=training.mean[kept], sd=training.sd[kept])
            columns = kept.searchsorted(columns)
        fits = replace(fits, columns=columns, beta=fits.beta[used])
        return replace(self, spec=spec, training=training, fits=fits)

    def eta(self, newdata: Any, rows: NewRows) -> Floats:
        """eta[fit, output, row], NaN for a row with a missing or infinite input."""
        with team_for(rows.design.stored, self.n_jobs) as team, np.errstate(invalid="ignore"):
            eta = self._product(rows.design, team)
        sound = np.isfinite(eta[0, 0])
        if not (sound if rows.missing is None else sound | rows.missing).all():
            eta[..., self._spoilt(newdata, eta[0, 0])] = np.nan
        if rows.offset is not None:
            eta += rows.offset.T  # last, because minus infinity is no fault here
        if rows.missing is not None:
            eta[..., rows.missing] = np.nan
        return eta

    def _spoilt(self, newdata: Any, eta: Floats) -> NDArray[np.bool_]:
        """The rows whose inputs or link are infinite, which get a warning."""
        infinite = self.spec.infinite_rows(newdata, self.fits.columns)
        overflows = np.isinf(eta) if infinite is None else np.isinf(eta) & ~infinite
        if count := np.count_nonzero(overflows):
            warn(f"The link overflows float64 in {count:,} row(s). Their predictions are NaN.")
        return overflows if infinite is None else overflows | infinite

    def _product(self, design: Design, team: Team) -> Floats:
        """One fit is quicker over all columns than over some, unless the others hold gaps."""
        fits, everything = self.fits, np.arange(self.spec.n_columns)
        if fits.intercepts.size == 1 and len(fits.columns) < len(everything):
            whole = replace(fits, columns=everything, beta=fits.on(everything))
            if np.isfinite(eta := whole.eta(design, None, None, team)).all():
                return eta
        return fits.eta(design, None, None, team)

    def _links(self, newdata: Any, offset: Any) -> Floats:
        """As `eta`, but a gap spoils only the fits that need what is missing."""
        rows = self.spec.new_rows(newdata, offset)
        eta = self.eta(newdata, rows)
        if len(eta) == 1 or not (lost := np.isnan(eta[0, 0])).any():
            return eta
        again = self.spec.some_rows(newdata, lost)
        offset = None if rows.offset is None else rows.offset[lost]
        term_of, alike = self.spec.term_of[self.fits.columns], defaultdict(list)
        for fit, used in enumerate(self.fits.used.T):
            alike[np.unique(term_of[used]).tobytes()].append(fit)
        for fits in alike.values():
            part = replace(self, fits=self.fits[fits]).narrowed(again)
            with quietly():
                found = part.eta(again, part.spec.new_rows(again, offset))
            eta[np.ix_(fits, range(eta.shape[1]), lost)] = found
        return eta

    def predict(self, newdata: Any, kind: str, offset: Any = None) -> NDArray[Any]:
        """[row, output, fit], without the axes that have no meaning."""
        model = (self.centred() if kind == "response" else self).narrowed(newdata)

        def predicted(rows: Any) -> NDArray[Any]:
            return on_scale(self.spec, self.family, model._links(rows, offset), kind)

        return self.squeezed(over_rows(model.spec, newdata, offset, predicted))


def over_rows(
    spec: Spec, newdata: Any, offset: Any, compute: Callable[[Any], NDArray[Any]]
) -> NDArray[Any]:
    """`compute(newdata)`, which is block by block for a lazy frame."""
    if not is_lazy(newdata):
        return compute(newdata)
    if offset is not None:
        raise GlmpyError("offset= cannot be matched to a lazy frame's blocks. Collect it first.")
    return map_blocks(spec, newdata, compute)


def check_type(spec: Spec, kind: str, *others: str) -> None:
    choice("type", kind, ["response", "link", *["class"] * (spec.classes is not None), *others])


def on_scale(spec: Spec, family: BaseFamily, eta: Floats, kind: str) -> NDArray[Any]:
    """eta[fit, output, row] as the predictions [row, output, fit] of a `type`."""
    check_type(spec, kind)
    values = eta[:, : spec.outcome.n_outputs or 1] if kind == "link" else family.mean(eta)
    if kind == "class" and spec.classes is not None:
        labels = spec.classes[
            values.argmax(axis=1) if len(eta[0]) > 1 else (values[:, 0] > 0.5) * 1
        ]
        if (missing := np.isnan(eta[:, 0])).any():
            numeric = labels.dtype.kind in "iuf"
            labels = labels.astype(float if numeric else object)
            labels[missing] = np.nan if numeric else None
        return labels.T
    return values.T if spec.outcome.n_outputs or values.shape[1] > 1 else values[:, 0].T
