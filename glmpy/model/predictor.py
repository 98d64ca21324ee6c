"""Coefficients applied to new rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.design import NewRows, Spec, is_lazy, map_blocks
from glmpy.errors import GlmpyError, warn
from glmpy.families.base import BaseFamily
from glmpy.model.coefficients import Coefficients
from glmpy.model.options import choice
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.runtime.parallel import team_for


@dataclass(frozen=True)
class Predictor:
    spec: Spec
    family: BaseFamily
    fits: Coefficients
    n_jobs: int | None

    def link(self, newdata: Any, rows: NewRows) -> Floats:
        """eta[fit, output, row], NaN for a row with a missing or infinite input."""
        with team_for(rows.design.stored, self.n_jobs) as team:
            eta = self._link(rows, team)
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
        infinite = self.spec.infinite_rows(newdata)
        overflows = np.isinf(eta) if infinite is None else np.isinf(eta) & ~infinite
        if count := np.count_nonzero(overflows):
            warn(f"The link overflows float64 in {count:,} row(s). Their predictions are NaN.")
        return overflows if infinite is None else overflows | infinite

    def _link(self, rows: NewRows, team: Team) -> Floats:
        # Unused columns are multiplied by zero too, so that a NaN in any of them shows.
        everything = np.arange(self.spec.n_columns)
        fits = self.fits
        with np.errstate(invalid="ignore"):
            if fits.intercepts.size == 1 or 2 * len(fits.columns) > len(everything):
                fits = replace(fits, columns=everything, beta=fits.on(everything))
                return fits.link(rows.design, None, None, team)
            zeros = rows.design.link(everything, np.zeros((len(everything), 1)), None, team)
            return fits.link(rows.design, None, None, team) + zeros

    def predict(self, newdata: Any, kind: str, offset: Any = None) -> NDArray[Any]:
        """[row, output, fit], without the axis of outputs if there is one only."""
        if not is_lazy(newdata):
            eta = self.link(newdata, self.spec.new_rows(newdata, offset))
            return on_scale(self.spec, self.family, eta, kind)
        if offset is not None:
            raise GlmpyError(
                "offset= cannot be matched to a lazy frame's blocks. Collect it first."
            )
        return map_blocks(self.spec, newdata, lambda block: self.predict(block, kind))


def on_scale(spec: Spec, family: BaseFamily, eta: Floats, kind: str) -> NDArray[Any]:
    """eta[fit, output, row] as the predictions [row, output, fit] of a `type`."""
    choice(
        "type",
        kind,
        ("response", "link") if spec.classes is None else ("response", "link", "class"),
    )
    values = eta if kind == "link" else family.mean(eta)
    if kind == "class" and spec.classes is not None:
        labels = spec.classes[
            values.argmax(axis=1) if len(eta[0]) > 1 else (values[:, 0] > 0.5) * 1
        ]
        if (missing := np.isnan(eta[:, 0])).any():
            numeric = labels.dtype.kind in "iuf"
            labels = labels.astype(float if numeric else object)
            labels[missing] = np.nan if numeric else None
        return labels.T
    return values.T if spec.outcome.n_outputs else values[:, 0].T
