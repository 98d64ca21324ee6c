"""The strata of a Cox model."""

from __future__ import annotations

import numpy as np
import polars as pl

from glmpy.design.plan import Roles
from glmpy.design.rows import Given
from glmpy.errors import GlmpyError
from glmpy.formula.evaluate import Scope
from glmpy.frames.factors import MISSING, Distinct, combinations
from glmpy.frames.labels import label
from glmpy.frames.text import listed
from glmpy.runtime.arrays import Codes


def strata_columns(roles: Roles, scope: Scope, given: Given) -> list[pl.Series]:
    return given.get("strata") or [scope.labels(node) for node in roles.strata]


def local_strata(columns: list[pl.Series]) -> tuple[list[str], Codes]:
    """The labels of the combinations that occur, in order, and each row's code or MISSING."""
    factors = [(Distinct.of(column).levels(column.name), column) for column in columns]
    cells, codes = combinations([(levels, levels.codes(c, c.name)) for levels, c in factors])
    codes[np.array([None in cell for cell in cells])[codes]] = MISSING
    return [", ".join(map(label, cell)) for cell in cells], codes


def strata_codes(columns: list[pl.Series], labels: list[str]) -> Codes:
    """Each row's position among a fit's strata, or MISSING; with no `labels`, among their own."""
    if not columns:
        raise GlmpyError(
            "The fit has strata, so each row's is needed: pass strata=, or y as Surv(..., strata=)."
        )
    if not len(columns[0]):
        return np.empty(0, dtype=np.intp)
    local, codes = local_strata(columns)
    if not labels:
        return codes
    position = {text: code for code, text in enumerate(labels)}
    if new := [local[c] for c in np.unique(codes) if c != MISSING and local[c] not in position]:
        raise GlmpyError(f"The fit has no stratum {listed(new)}. Its strata are {listed(labels)}.")
    return np.array([*(position.get(text, MISSING) for text in local), MISSING])[codes]
