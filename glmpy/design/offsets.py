"""The offset of each row: the sum of a formula's offset() terms and the one passed in."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from glmpy.design.response import Outcome
from glmpy.errors import GlmpyError, warn
from glmpy.formula.evaluate import Scope
from glmpy.formula.syntax import Node
from glmpy.frames.convert import to_floats
from glmpy.frames.text import listed
from glmpy.runtime.arrays import Floats


def total_offset(
    nodes: Sequence[Node],
    passed: list[pl.Series] | None,
    scope: Scope,
    outcome: Outcome,
    fitted_names: Sequence[str] | None,
    fitting: bool,
) -> Floats:
    """(n,) or, for several outputs, (n, K)."""
    n_outputs = outcome.n_outputs
    parts = [
        _given_offset(scope.columns(node), scope)
        if node.kind == "column"
        else np.column_stack([scope.offset(node)])
        for node in nodes
    ]
    if passed:
        parts.append(_given_offset(_in_order(passed, outcome.outputs, fitted_names), scope))
    total = np.zeros((scope.table.n_rows, n_outputs or 1))
    for part in parts:
        if part.shape[1] not in (1, n_outputs):
            raise GlmpyError(
                f"offset has {part.shape[1]} columns, but the fit needs {n_outputs or 1}."
            )
        if fitting and part.shape[1] == 1 and outcome.kind == "classes" and outcome.classes:
            raise GlmpyError(
                "One offset for all of a multinomial's classes cancels. Give offset= a column "
                f"for each of {listed(outcome.classes.values)}, or use the variable as a predictor."
            )
        total += part
    return total if n_outputs else total[:, 0]


def own_names(offset: Sequence[pl.Series]) -> list[str] | None:
    """The names of an offset's several columns, unless it came as an array."""
    names = [column.name for column in offset]
    return None if len(names) < 2 or names == [f"offset{k}" for k in range(len(names))] else names


def _in_order(
    offset: list[pl.Series], outputs: Sequence[str], fitted: Sequence[str] | None
) -> list[pl.Series]:
    """An offset's columns, by the names of the `outputs` or else by those that the fit's had."""
    if (names := own_names(offset)) is None or len(names) != len(outputs):
        return offset
    for wanted in (outputs, fitted or ()):
        if set(names) == set(wanted):
            return [offset[names.index(name)] for name in wanted]
    if fitted or not set(names).isdisjoint(outputs):
        raise GlmpyError(
            f"offset has the columns {listed(names)}, but needs {listed(fitted or outputs)}. "
            "Rename them, or pass an array to match them by position."
        )
    return offset


def _given_offset(columns: list[pl.Series], scope: Scope) -> Floats:
    """An offset's values. Minus infinity passes, as the logarithm of no exposure."""
    values = np.column_stack([to_floats(column) for column in columns])
    if not (usable := values < np.inf).all():
        scope.flag(np.asarray(~usable.all(axis=1)))
        if count := np.count_nonzero((values == np.inf).any(axis=1)):
            warn(f"offset is infinite in {count:,} row(s). Their predictions are NaN.")
        values[~usable] = np.nan
    return values
