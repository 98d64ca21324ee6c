"""Arithmetic on integer columns that keeps every digit, as `formula.exact` does in `predict`."""

from __future__ import annotations

from glmpy.export.columns import Inputs
from glmpy.export.tree import Expr, call, case, constant
from glmpy.formula.exact import SAME, exact_constant
from glmpy.formula.functions import is_rowwise
from glmpy.formula.syntax import LONG, Node

_WIDEST = 2**127


def integers(node: Node, inputs: Inputs) -> list[int] | None:
    """The items of a constant, if all are whole numbers."""
    items = exact_constant(node, inputs.scope.evaluate)
    whole = all(isinstance(v, int | float) and abs(v) < _WIDEST and v % 1 == 0 for v in items)
    return list(map(int, items)) if whole else None


def may_be_long(nodes: tuple[Node, ...], inputs: Inputs) -> bool:
    """Whether float64 could get a comparison wrong; not so for a column and short constants."""
    rowwise = [node.bare().kind for node in nodes if is_rowwise(node)]
    constants = (integers(node, inputs) or () for node in nodes if not is_rowwise(node))
    return rowwise != ["column"] or any(abs(v) >= LONG for items in constants for v in items)


def whole(node: Node, inputs: Inputs, impute: bool = False) -> Expr | None:
    """An expression in integers; None unless all of it is whole."""
    node = node.bare()
    if not is_rowwise(node):
        items = integers(node, inputs)
        return constant(items[0]) if items else None
    if node.kind == "column":
        return _column(node.value, inputs, impute) if inputs.stored(node.value) == "whole" else None
    args = [arg for child in node.args if (arg := whole(child, inputs, impute))]
    if node.kind != "call" or len(args) < len(node.children):
        return None
    match SAME.get(node.value, node.value), args:
        case "+" | "floor" | "ceiling" | "trunc" | "round", [x]:
            return x
        case "-", [x]:
            return 0 - x
        case "abs", [x]:
            return abs(x)
        case (("+" | "-" | "*") as op, [x, y]):
            return call(op, x, y)
        case (("pmin" | "pmax") as op, [x, y]):
            low, high = (x, y) if op == "pmin" else (y, x)
            return case((x < y, low), (x >= y, high))
        case (("%%" | "%/%") as op, [x, y]) if y.op == "constant" and y.value > 0:
            rest = call("modulo", x, y)
            return rest if op == "%%" else call("quotient", x - rest, y)
    return None


def _column(name: str, inputs: Inputs, impute: bool) -> Expr:
    x = inputs.read("whole", name)
    if not impute:
        return x
    return case((call("is null", x), round(inputs.spec.state[f"mean of {name}"])), otherwise=x)
