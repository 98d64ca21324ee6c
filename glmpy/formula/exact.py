"""Comparing where float64 would give another answer: long whole numbers, and Float32."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from glmpy.formula.functions import COMPARISONS, ELEMENTWISE, is_rowwise
from glmpy.formula.syntax import LONG, Node
from glmpy.frames.convert import null_rows, unnamed
from glmpy.frames.tables import Table

_WHOLE: dict[tuple[str, int], Callable[..., Any]] = {
    ("I", 1): operator.pos,
    ("+", 1): operator.pos,
    ("-", 1): operator.neg,
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("^", 2): operator.pow,
}
_WIDEST = 2.0**128  # no column holds a longer whole number
_KEEP_SINGLE = ("I", "+", "-", "*", "/", "abs", "np.abs", "round", "sqrt", "pmin", "pmax")


def exact_constant(node: Node, evaluate: Callable[[Node], Any]) -> list[Any]:
    """The items of a constant or a list, with long whole numbers as they were written."""
    if node.kind == "constant":
        return list(node.value) if isinstance(node.value, tuple) else [node.value]
    if node.calls("c"):
        return [item for arg in node.args for item in exact_constant(arg, evaluate)]
    rough = np.atleast_1d(evaluate(node)).tolist()
    function = _WHOLE.get((node.value, len(node.args)))
    if function and len(rough) == 1 and isinstance(rough[0], float):
        args = [exact_constant(arg, evaluate)[0] for arg in node.args]
        if LONG <= abs(rough[0]) <= _WIDEST and all(arg % 1 == 0 for arg in args):
            return [function(*map(int, args))]
    return rough


def compare_long(node: Node, args: list[Any], table: Table, evaluate: Callable[[Node], Any]) -> Any:
    """A comparison in Python's numbers; None unless a column holds values that float64 merges."""
    sides = [_long_column(arg, value, table) for arg, value in zip(node.args, args, strict=True)]
    if all(side is None for side in sides):
        return None
    left, right = (
        side
        if side is not None
        else value
        if is_rowwise(arg)
        else np.array(exact_constant(arg, evaluate), dtype=object)
        for side, arg, value in zip(sides, node.args, args, strict=True)
    )
    if node.calls("%in%"):
        return np.fromiter(map(set(right).__contains__, left), bool, len(left))
    # Decimal refuses to be ordered against NaN; those rows are undefined anyway.
    left, right = (np.where(side != side, 0, side) for side in (left, right))
    return COMPARISONS[node.value](left, right)


def _long_column(node: Node, values: Any, table: Table) -> Any:
    node = node.bare()
    if node.kind != "column":
        return None
    series = table.series(node.value)
    if not (series.dtype.is_integer() or series.dtype.is_decimal()):
        return None
    long = np.abs(values) >= LONG
    if not long.any():
        return None
    long &= ~null_rows(series)
    exact = values.astype(object)
    exact[long] = np.array(unnamed(series).filter(long).to_list(), dtype=object)
    return exact


def is_single(node: Node, table: Table) -> bool:
    """Whether Polars would hold this in Float32, to which it rounds the constants that it meets."""
    if node.kind == "column":
        return table.series(node.value).dtype == pl.Float32
    return node.calls(*_KEEP_SINGLE) and all_single(node.args, table)


def all_single(nodes: tuple[Node, ...], table: Table) -> bool:
    columns = [node for node in nodes if is_rowwise(node)]
    return bool(columns) and all(is_single(node, table) for node in columns)


def in_single(node: Node, evaluate: Callable[[Node], Any]) -> Any:
    """The value of a Float32 expression or of a constant, rounded at each step."""
    if node.kind == "call" and is_rowwise(node) and not node.keywords:
        return to_single(ELEMENTWISE[node.value](*(in_single(a, evaluate) for a in node.args)))
    return to_single(evaluate(node))


def to_single(values: Any) -> Any:
    return np.asarray(values, dtype=np.float32).astype(np.float64)[()]
