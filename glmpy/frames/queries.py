"""What the plan of a lazy frame says of its rows: how they can be read, and in what order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import polars.selectors as cs

# Steps that pass on the rows in the order that they got them. An unknown step may do anything.
_READS = {"Scan", "DataFrameScan", "SimpleProjection", "Select", "Slice", "Cache", "Union"}
_KEEPS_ORDER = _READS | {"PythonScan", "HStack", "Filter", "HConcat", "MapFunction", "Reduce"}
# The operands whose order an expression's values follow
_OPERANDS = {
    "BinaryExpr": ("left", "right"),
    "Ternary": ("predicate", "truthy", "falsy"),
    "Window": ("function",),
    "Cast": ("expr",),
    "Gather": ("expr", "idx"),
    "SortBy": ("by",),
    "Filter": ("input", "by"),
    "Slice": ("input",),
}
_DASK_SHUFFLES = {"DiskShuffle", "P2PShuffle", "HashJoinP2P"}  # rows stay as they arrive


def _steps(lazy: pl.LazyFrame) -> Iterator[tuple[str, Any, Any]]:
    """The kind, the node and the viewer of each step, from the last to the scans.

    This is the view of the optimized plan that Polars gives to other engines.
    """
    viewer = lazy._ldf.visit()
    pending = [viewer.get_node()]
    while pending:
        viewer.set_node(pending.pop())
        pending += viewer.get_inputs()
        try:
            node = viewer.view_current_node()
        except NotImplementedError as error:
            yield "MapFunction" if "mapfunction" in str(error).lower() else "", None, viewer
        else:
            yield type(node).__name__, node, viewer


def _expression(viewer: Any, place: int) -> tuple[str, Any]:
    try:
        node = viewer.view_expression(place)
    except NotImplementedError:  # such as a Python function
        return "", None
    return type(node).__name__, node


def plain_scans(lazy: pl.LazyFrame) -> list[str] | None:
    """The formats that `lazy` reads, if it only picks stored columns and ranges of rows."""
    formats = []
    for kind, node, viewer in _steps(lazy):
        if kind not in _READS or not _keeps_order(kind, node):
            return None
        if any(_expression(viewer, e.node)[0] != "Column" for e in viewer.get_exprs()):
            return None
        if kind in ("Scan", "DataFrameScan"):
            formats.append(node.scan_type[0] if kind == "Scan" else "memory")
    return formats


def has_fixed_order(lazy: Any, columns: Sequence[str] = ()) -> bool:
    """Whether every run of `lazy` gives the rows of `columns` in the same order."""
    if not isinstance(lazy, pl.LazyFrame):
        steps = lazy.optimize(fuse=False).expr.walk()
        return _DASK_SHUFFLES.isdisjoint(type(step).__name__ for step in steps)
    return all(
        _keeps_order(kind, node) and not any(_reorders(viewer, e.node) for e in viewer.get_exprs())
        for kind, node, viewer in _steps(lazy.select(cs.by_name(columns)))
    ) or _ends_in_sort_without_ties(lazy)


def _keeps_order(kind: str, node: Any) -> bool:
    if kind in ("GroupBy", "Union"):
        return node.maintain_order
    if kind == "Sort":
        return node.sort_options[0]
    if kind == "Distinct":
        return node.options[2]
    if kind == "Join":
        how, order = node.options[0], node.options[5]
        return order != "none" or how[0] == "AsOf"
    return kind in _KEEPS_ORDER


def _reorders(viewer: Any, place: int) -> bool:
    kind, node = _expression(viewer, place)
    if kind != "Function":
        operands = (getattr(node, name) for name in _OPERANDS.get(kind, ()))
        places = [p for found in operands for p in (found if isinstance(found, list) else [found])]
        return any(_reorders(viewer, p) for p in places)
    name, *options = node.function_data
    if name in ("shuffle", "sample") and options[-1] is None:  # no seed
        return True
    if name in ("value_counts", "top_k", "top_k_by") or (name == "unique" and not options[0]):
        return True
    return any(_reorders(viewer, p) for p in node.input[:1])


def _ends_in_sort_without_ties(lazy: pl.LazyFrame) -> bool:
    kind, node, viewer = next(_steps(lazy))
    if kind != "Sort" or node.slice is not None:
        return False
    keys = [_expression(viewer, key.node) for key in node.by_column]
    if any(kind != "Column" for kind, _ in keys):
        return False
    rows = pl.struct(cs.by_name([key.name for _, key in keys]))
    return lazy.select(rows.n_unique() == pl.len()).collect().item()
