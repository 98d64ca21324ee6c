"""Reading data that is in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from glmpy.design.columns import check_distinct
from glmpy.design.learn import survey_cells, survey_variables
from glmpy.design.matching import check_indexes, column_kinds, column_storage
from glmpy.design.offsets import own_names
from glmpy.design.plan import (
    BoundFormula,
    columns_of,
    plan_frame,
    plan_matrix,
)
from glmpy.design.records import Reading, Response, Surv
from glmpy.design.response import Outcome, RawResponse, no_order
from glmpy.design.rows import CompleteRows, complete_rows
from glmpy.design.settle import settle
from glmpy.design.spec import Dataset, Spec, check_weights
from glmpy.design.strata import local_strata, strata_columns
from glmpy.design.terms import Piece, Run
from glmpy.errors import GlmpyError, NoFiniteFitError
from glmpy.frames.convert import category_order, is_arrow, is_frame, is_unordered
from glmpy.frames.missing import check_rows_left, warn_of_dropped
from glmpy.frames.tables import MatrixTable, Numbered, Table
from glmpy.matrix.design import Design
from glmpy.runtime.arrays import is_float_matrix
from glmpy.runtime.size import check_size

_SMALL = 2**21  # bytes of X; beyond them, a look at each value costs more than the general way


def read_data(first: Any, second: Any, reading: Reading) -> Dataset:
    """Read `(formula, frame)` or `(X, y)`."""
    if (data := _as_they_are(first, second, reading)) is not None:
        return data
    plan, table, arguments = _plan(first, second, reading)
    check_indexes(
        {"X": first, **arguments} if plan.formula is None else {"data": second, **arguments}
    )
    return read_plan(plan, table, arguments, reading, response_order(plan, second, reading))


def _as_they_are(X: Any, y: Any, reading: Reading) -> Dataset | None:
    """Small arrays with nothing to convert, drop or learn. The general way would cost a fit."""
    if not is_float_matrix(X) or reading.response_kind != "numeric":
        return None
    if reading.per_row.keys() - {"weights"} or reading.na_action == "impute":
        return None
    if X.nbytes > min(reading.memory_limit, _SMALL):
        return None
    weights: Any = reading.weights
    n_rows, weighted = len(X), weights is not None
    if not (_are_finite(y, n_rows) and np.isfinite(X).all()):
        return None
    if weighted and not (_are_finite(weights, n_rows) and weights.min() > 0):
        return None
    table = MatrixTable(X)
    plan = plan_matrix(table, reading)
    return Dataset(
        spec=make_spec(plan, reading, tuple(plan.runs), Outcome("numeric", ("y",)), {}, table),
        design=Design(n_rows, [X], reading.n_jobs),
        response=Response(y.copy()),
        weights=weights.copy() if weighted else np.ones(n_rows),
        weighted=weighted,
        offset=None,
        foldid=None,
        groups=None,
        kept=None,
        n_input=n_rows,
        dropped={},
        imputed={},
        _table=table,
    )


def _are_finite(values: Any, n_rows: int) -> bool:
    plain = type(values) is np.ndarray and values.dtype == float and values.shape == (n_rows,)
    return plain and bool(np.isfinite(values).all())


def response_order(plan: BoundFormula, source: Any, reading: Reading) -> list[Any] | None:
    """The order of a categorical response of numbers, which no Polars column can carry.

    Nor can one say that its categories have no order, which an ordinal response needs.
    """
    if (column := _response_column(plan, source)) is None:
        return None
    nodes = plan.roles.response if plan.formula else ()
    declared = any("levels" in dict(node.keywords) for node in nodes)
    if reading.response_kind == "ordinal" and is_unordered(column) and not declared:
        raise no_order(nodes[0].text if nodes else "y")
    return category_order(column)


def _response_column(plan: BoundFormula, source: Any) -> Any:
    """The response as another library holds it, if it is one of its columns."""
    if plan.formula is None:
        return None if isinstance(source, np.ndarray) else source
    names = columns_of(plan.roles.response)
    node = plan.roles.response[0]
    as_it_is = (node.args[0] if node.calls("factor") else node).kind == "column"
    if isinstance(source, pl.DataFrame | pl.LazyFrame) or len(names) != 1 or not as_it_is:
        return None
    keys = source.column_names if is_arrow(source) else source
    return source[next(key for key in keys if str(key) == names[0])]


def read_plan(
    plan: BoundFormula,
    table: Table,
    arguments: dict[str, Any],
    reading: Reading,
    order: list[Any] | None = None,
) -> Dataset:
    """Choose the rows, learn from them, and build the design. `arguments` have a value a row."""
    limit, impute = reading.memory_limit, reading.na_action == "impute"
    _check_size(plan.runs, table, limit)
    rows = plan_rows(plan, table, arguments, reading)
    n_rows, refuse = rows.table.n_rows, reading.na_action == "raise"
    check_rows_left(rows.n_input, n_rows, rows.dropped, rows.imputed, refuse)
    weights = rows.weights()
    check_weights(weights.sum())

    state: dict[str, Any] = {}
    scope = rows.scope(plan.roles.functions, state, weights=weights, first=True, memory_limit=limit)
    raw = RawResponse.of(plan.roles, scope, rows.given, isinstance(arguments.get("y"), Surv))
    raw = replace(raw, order=raw.order or order)
    kind = raw.kind(reading.response_kind)
    if reading.cause is None:
        outcome = Outcome.learn(kind, raw.names, raw.form, raw.distinct(kind), n_rows)
    else:
        outcome = Outcome.of_causes(raw, reading.cause)
    if kind in ("classes", "ordinal"):
        width = outcome.width
        check_size(n_rows, width, 8 * n_rows * width, limit, "The table of classes")
    y, totals = outcome.read(raw)
    strata = strata_columns(plan.roles, scope, rows.given)
    labels = local_strata(strata)[0] if strata else None
    if totals is not None:
        weights = weights * totals
        check_weights(weights.sum())
    if outcome.classes is not None:
        _check_two_classes(outcome, weights @ (y if y.ndim == 2 else np.column_stack([1 - y, y])))

    scope = rows.scope(
        scope.functions, state, weights=weights, impute=impute, first=True, memory_limit=limit
    )
    baseline = plan.intercept or kind in ("survival", "ordinal")
    seen = survey_variables(plan, scope, weights)
    pieces = settle(plan, seen, survey_cells(plan, scope, weights), table, n_rows, baseline)
    _check_size(pieces, rows.table, limit)
    offset_names = own_names(rows.given.get("offset", []))
    spec = make_spec(plan, reading, pieces, outcome, state, table, labels, offset_names)
    data = spec.dataset(rows, scope, y, totals, reading.n_jobs, fitting=True)
    warn_of_dropped(rows.n_input, n_rows, rows.dropped)
    return data


def plan_rows(
    plan: BoundFormula, table: Table, arguments: dict[str, Any], reading: Reading
) -> CompleteRows:
    needs = plan.runs, plan.variables, plan.roles
    return complete_rows(table, *needs, arguments, reading.na_action == "impute", reading.n_jobs)


def make_spec(
    plan: BoundFormula,
    reading: Reading,
    pieces: tuple[Piece, ...],
    outcome: Outcome,
    state: dict[str, Any],
    table: Table,
    strata_labels: list[str] | None = None,
    offset_names: list[str] | None = None,
) -> Spec:
    offset = reading.offset
    check_distinct(pieces if table.has_names else ())
    names = plan.columns(reading) if table.has_names else _numbered(pieces)
    return Spec(
        formula=plan.formula,
        intercept=plan.intercept,
        roles=plan.roles,
        pieces=pieces,
        outcome=outcome,
        state=state,
        by_name=table.has_names,
        impute=reading.na_action == "impute",
        weights_column=reading.weights if isinstance(reading.weights, str) else None,
        offset_option=offset if isinstance(offset, str) else offset is not None,
        strata_labels=strata_labels,
        kinds=column_kinds(table, names),
        offset_names=offset_names,
        storage=column_storage(table, names, columns_of((*plan.variables, *plan.roles.offsets))),
    )


def _numbered(pieces: Sequence[Piece]) -> Numbered:
    return Numbered(sum(piece.width for piece in pieces))


def _plan(first: Any, second: Any, reading: Reading) -> tuple[BoundFormula, Table, dict[str, Any]]:
    if isinstance(first, str):
        return *plan_frame(first, second, reading), reading.per_row
    if isinstance(second, str):
        raise GlmpyError("The formula comes first and the data second: glmnet('y ~ .', df).")
    if second is None:
        raise GlmpyError("y is missing. Pass a formula and a frame, or X and y.")
    arguments = {"y": second, **reading.per_row}
    if isinstance(first, pl.LazyFrame):
        first = first.collect()
    if is_frame(first):
        return *plan_frame(None, first, reading), arguments
    table = MatrixTable.of(first, "X")
    return plan_matrix(table, reading), table, arguments


def _check_size(pieces: Sequence[Piece], table: Table, limit: int) -> None:
    n_rows = table.n_rows
    n_bytes = sum(
        table.n_bytes(p.width) if isinstance(p, Run) else p.n_bytes(n_rows) for p in pieces
    )
    check_size(n_rows, sum(piece.width for piece in pieces), n_bytes, limit, "The design")


def _check_two_classes(outcome: Outcome, class_weights: Any) -> None:
    if np.count_nonzero(class_weights) < 2:
        raise NoFiniteFitError(
            f"The response {outcome.names[0]!r} has only one class among the rows of positive "
            "weight, so there is no finite fit."
        )
