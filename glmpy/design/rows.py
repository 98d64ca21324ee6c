"""Choosing the rows to use: one mask for predictors, response, weights, offset and folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from glmpy.design.plan import Roles, columns_of
from glmpy.design.records import Surv
from glmpy.design.terms import Run
from glmpy.errors import GlmpyError
from glmpy.formula.evaluate import Scope
from glmpy.formula.functions import Functions, needed_columns
from glmpy.formula.syntax import Node
from glmpy.frames.convert import TEXT, is_a, to_columns, to_floats
from glmpy.frames.factors import exact_values
from glmpy.frames.missing import InfinityError, finite_in, missing_cells, missing_in
from glmpy.frames.tables import Table
from glmpy.matrix.design import Design, checksums
from glmpy.runtime.arrays import Floats, Mask

Given = dict[str, list[pl.Series]]  # the columns of each per-row argument


@dataclass(frozen=True)
class CompleteRows:
    """The complete rows of a table, and of the arguments that go with it."""

    table: Table
    given: Given
    kept: Mask | None
    n_input: int
    dropped: dict[str, int]
    imputed: dict[str, int]
    ready: dict[str, Design]  # the runs built to look for NaN and still valid, by first column

    def labels(self, option: str) -> Any:
        return exact_values(self.given[option][0]) if option in self.given else None

    def weights(self) -> Floats:
        if "weights" not in self.given:
            return np.ones(self.table.n_rows)
        weights = np.array(to_floats(self.given["weights"][0]))
        if (weights < 0).any():
            raise GlmpyError(f"weights must not be negative, got {weights.min():g}.")
        return weights

    def scope(self, functions: Functions, state: dict[str, Any], **settings: Any) -> Scope:
        """A scope on these rows, in which those of weight zero cannot fail."""
        return Scope(self.table, functions, state, idle=_idle(self.given), **settings)


def _idle(given: Given) -> Mask | None:
    """The rows of weight zero, if there are any."""
    if "weights" not in given:
        return None
    idle: Mask = to_floats(given["weights"][0]) == 0
    return idle if idle.any() else None


def read_argument(option: str, value: Any, table: Table) -> list[pl.Series]:
    """The columns of an argument that is a column's name or has a value for each row."""
    if isinstance(value, str):
        return [table.series(value)]
    if isinstance(value, Surv):
        parts = (read_argument(name, part, table) for name, part in value.columns.items())
        return [column for part in parts for column in part]
    if isinstance(value, pl.Expr | pl.LazyFrame):
        raise GlmpyError(f"{option} must be a column's name or an array, not a Polars query.")
    columns = to_columns(option, value)
    if not columns or (len(columns) > 1 and option not in ("y", "offset")):
        raise GlmpyError(f"{option} must have one value for each row, got {len(columns)} columns.")
    if len(columns[0]) != table.n_rows:
        raise GlmpyError(
            f"{option} has {len(columns[0]):,} value(s), but the data has {table.n_rows:,} rows."
        )
    named = isinstance(value, pl.Series) or is_a(value, "pandas", "Series")
    return [columns[0].alias(str(value.name or "y"))] if named and option == "y" else columns


def complete_rows(
    table: Table,
    runs: Sequence[Run],
    variables: Sequence[Node],
    roles: Roles,
    arguments: dict[str, Any],
    impute: bool,
    n_jobs: int | None = 1,
) -> CompleteRows:
    """Drop the rows with a missing value.

    The `runs` and `variables` are spared if `impute`, and a column that only is.na() reads always
    is. The `roles` and the per-row `arguments` never are.
    """
    if isinstance(y := arguments.get("y"), Surv) and y.strata is not None:
        arguments = {**arguments, "strata": y.strata}
    given = {option: read_argument(option, value, table) for option, value in arguments.items()}
    needs = runs, variables, roles.columns(), impute, n_jobs
    try:
        return _complete(table, given, *needs)
    except InfinityError:
        if (idle := _idle(given)) is None:
            raise
    given = {option: [finite_in(c, idle) for c in columns] for option, columns in given.items()}
    return _complete(table.finite_in(idle), given, *needs)


def _complete(
    table: Table,
    given: Given,
    runs: Sequence[Run],
    variables: Sequence[Node],
    others: Sequence[str],
    impute: bool,
    n_jobs: int | None,
) -> CompleteRows:
    keep = np.ones(table.n_rows, dtype=bool)
    dropped: dict[str, int] = {}
    imputable: dict[str, Any] = {}

    def note(name: str, rows: Any, spared: bool) -> None:
        if spared:
            imputable[name] = rows
        else:
            keep[rows], dropped[name] = False, len(rows)

    required = [*map(table.series, others), *(c for columns in given.values() for c in columns)]
    predictors, needs = columns_of(variables), set().union(*map(needed_columns, variables))
    needed = (table.series(name) for name in predictors if name in needs)
    for columns, spared in ((required, False), (needed, impute)):
        for series in columns:
            if type(series.dtype) not in TEXT and not series.dtype.is_numeric():
                to_floats(series)  # refuses lists, structs and the like by name
            if (absent := missing_in(series)) is not None:
                note(series.name, np.flatnonzero(absent), spared)
    ready = {run.names[0]: Design(table.n_rows, table.blocks(run.names), n_jobs) for run in runs}
    checksums(list(ready.values()))
    for run in runs:
        for name, rows in missing_cells(ready[run.names[0]], run.names):
            note(name, rows, impute)

    counts = {name: int(keep[rows].sum()) for name, rows in imputable.items()}
    imputed = {name: count for name, count in counts.items() if count}
    if not dropped:
        return CompleteRows(table, given, None, table.n_rows, {}, imputed, {} if impute else ready)
    in_runs = (name for run in runs for name in run.names) if table.has_names else ()
    rest = table.filter(keep, list(dict.fromkeys((*others, *predictors, *in_runs))))
    mask = pl.Series(keep)
    given = {option: [c.filter(mask) for c in columns] for option, columns in given.items()}
    return CompleteRows(rest, given, keep, table.n_rows, dropped, imputed, {})
