"""Computing where float64 would give another answer: long whole numbers, and Float32."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl

from glmpy.formula.context import Context
from glmpy.formula.functions import COMPARISONS, ELEMENTWISE, is_rowwise, is_text
from glmpy.formula.syntax import LONG, Node
from glmpy.frames.convert import null_rows, to_series, unnamed
from glmpy.frames.tables import Table

_WIDEST = 2.0**128  # no column holds a longer whole number
_KEEP_SINGLE = ("I", "+", "-", "*", "/", "abs", "np.abs", "round", "sqrt", "pmin", "pmax")
# Each is given Python's numbers, whose integers and fractions have no rounding.
_EXACT: dict[str, Callable[..., Any]] = {
    "I": operator.pos,
    "+": lambda x, y=0: x + y,
    "-": lambda x, y=None: -x if y is None else x - y,
    "*": operator.mul,
    "/": lambda x, y: Fraction(x) / Fraction(y),
    "^": lambda x, y: x**y if abs(y) <= math.log2(_WIDEST) else float(x) ** y,
    "%%": operator.mod,
    "%/%": operator.floordiv,
    "round": lambda x, digits=0: round(x, digits),
    "pmin": lambda *values: min(values),
    "pmax": lambda *values: max(values),
    "ifelse": lambda test, yes, no: yes if test else no,
    "abs": abs,
    "floor": math.floor,
    "ceiling": math.ceil,
    "trunc": math.trunc,
}
SAME = {
    **{"ceil": "ceiling", "np.ceil": "ceiling", "np.where": "ifelse"},
    **{f"np.{name}": name for name in ("abs", "floor", "trunc")},
    **{"np.mod": "%%", "np.remainder": "%%", "np.floor_divide": "%/%"},
    **{"np.add": "+", "np.subtract": "-", "np.multiply": "*"},
    **{"np.minimum": "pmin", "np.maximum": "pmax"},
}
_EXACT |= {name: _EXACT[usual] for name, usual in SAME.items()}
REMAINDERS = frozenset(n for n, f in _EXACT.items() if f in (operator.mod, operator.floordiv))
_whole_as_int = np.frompyfunc(lambda value: int(value) if value % 1 == 0 else value, 1, 1)


def exact_constant(node: Node, evaluate: Callable[[Node], Any]) -> list[Any]:
    """The items of a constant or a list, with long whole numbers as they were written."""
    if node.kind == "constant":
        return list(node.value) if isinstance(node.value, tuple) else [node.value]
    if node.calls("c"):
        return [item for arg in node.args for item in exact_constant(arg, evaluate)]
    rough = np.atleast_1d(evaluate(node)).tolist()
    if node.calls(*_EXACT) and not node.keywords and len(rough) == 1 and not is_text(rough[0]):
        args = [exact_constant(arg, evaluate)[0] for arg in node.args]
        long = abs(rough[0]) <= _WIDEST and any(abs(value) >= LONG for value in (*rough, *args))
        if long and all(arg % 1 == 0 for arg in args):
            return [_EXACT[node.value](*map(int, args))]
    return rough


def has_whole_numbers(node: Node, table: Table) -> bool:
    dtypes = (table.series(name).dtype for name in node.columns())
    return any(dtype.is_integer() or dtype.is_decimal() for dtype in dtypes)


def long_values(node: Node, rough: Any, scope: Context) -> Any:
    """An expression in Python's numbers; None unless its `rough` float64 value may lack digits."""
    if np.ndim(rough) != 1 or is_text(rough) or not has_whole_numbers(node, scope.table):
        return None
    if node.kind == "column":
        return _long_column(scope.table.series(node.value), rough)
    if not (node.calls(*_EXACT) and is_rowwise(node)) or node.keywords:
        return None
    return from_long(node, list(map(scope.evaluate, node.args)), rough, scope)


def from_long(node: Node, args: list[Any], rough: Any, scope: Context) -> Any:
    """As `long_values`, for a call of arithmetic whose arguments are at hand."""
    overflows = np.ndim(rough) == 1 and bool((np.abs(rough) >= LONG).any())
    operands = _operands(node, args, scope, always=overflows)
    if operands is None:
        return None
    values, rows = rough.astype(object), np.abs(rough) <= _WIDEST
    operands = [np.broadcast_to(operand, rough.shape)[rows] for operand in operands]
    values[rows] = np.frompyfunc(_EXACT[node.value], len(operands), 1)(*operands)
    return values


def _operands(node: Node, args: list[Any], scope: Context, always: bool = False) -> Any:
    """A call's arguments in Python's numbers; None if float64 holds all of their digits."""
    found = [long_values(arg, value, scope) for arg, value in zip(node.args, args, strict=True)]
    if not always and all(values is None for values in found):
        return None
    for k, arg in enumerate(node.args):
        if found[k] is None:
            found[k] = args[k] if is_rowwise(arg) else exact_constant(arg, scope.evaluate)
    return [_whole_as_int(np.array(values, dtype=object)) for values in found]


def _long_column(series: pl.Series, rough: Any) -> Any:
    if not (long := np.abs(rough) >= LONG).any():
        return None
    long &= ~null_rows(series)
    items = unnamed(series).filter(long).to_list()
    values = rough.astype(object)
    values[long] = list(map(Fraction, items)) if series.dtype.is_decimal() else items
    return values


def compare_long(node: Node, args: list[Any], scope: Context) -> Any:
    """A comparison in Python's numbers; None unless a side holds values that float64 merges."""
    if (sides := _operands(node, args, scope)) is None:
        return None
    left, right = sides
    if node.calls("%in%"):
        return np.fromiter(map(set(right).__contains__, left), bool, len(left))
    return COMPARISONS[node.value](left, right)


def long_labels(node: Node, rough: Any, scope: Context) -> pl.Series | None:
    """A factor's values with all their digits; None if the `rough` ones have them."""
    if (values := long_values(node, rough, scope)) is None:
        return None
    items = [None if value != value else value for value in _whole_as_int(values).tolist()]
    distinct = {value for value in items if value is not None}
    if all(isinstance(value, int) for value in distinct):
        return to_series(node.text, items)
    if len(set(map(float, distinct))) < len(distinct):
        raise ValueError("it has fractions that differ only past 15 digits. Divide with %/%")
    return pl.Series(node.text, values.astype(np.float64))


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
