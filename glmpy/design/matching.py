"""Checks that inputs go together: pandas rows by index, offsets by name, columns by type."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import polars as pl

from glmpy.design.records import Surv
from glmpy.errors import GlmpyError
from glmpy.frames.convert import TEXT, is_a
from glmpy.frames.tables import FrameTable, Table

_KINDS: dict[Any, str] = {
    **{pl.Date: "dates", pl.Datetime: "dates", pl.Duration: "durations", pl.Time: "times of day"},
    **dict.fromkeys((*TEXT, pl.Null), "text"),
}


def check_indexes(inputs: Mapping[str, Any]) -> None:
    """Refuse pandas objects whose rows would pair up differently by index and by position."""
    found = list(_indexes(inputs)) if "pandas" in sys.modules else []
    for name, index in found[1:]:
        first, expected = found[0]
        if len(index) == len(expected) and not index.equals(expected):
            raise GlmpyError(
                f"The pandas indexes of {first} and {name} differ, and rows are paired by "
                "position. Align them with .loc[...], or pass .to_numpy() if the order is right."
            )


def _indexes(inputs: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in inputs.items():
        if isinstance(value, Surv):
            yield from _indexes({**value.columns, "strata": value.strata})
        elif type(value) is dict:
            yield from _indexes(value)
        elif is_a(value, "pandas", "DataFrame", "Series"):
            yield name, value.index


def column_kinds(table: Table, names: Collection[str]) -> dict[str, str]:
    """What each of these columns holds, leaving out those of numbers."""
    dtypes = table.special_among(names) if isinstance(table, FrameTable) else {}
    return {name: _KINDS[type(dtype)] for name, dtype in dtypes.items() if type(dtype) in _KINDS}


def check_kinds(table: Table, names: Collection[str], fitted: Mapping[str, str]) -> None:
    """Times count as days, so they would pass unnoticed for numbers in another unit."""
    if not isinstance(table, FrameTable):
        return
    now = column_kinds(table, names)
    for name in {**fitted, **now} if now != fitted else ():
        kinds = fitted.get(name, "numbers"), now.get(name, "numbers")
        if kinds[0] == kinds[1] or "text" in kinds or name not in names or not table.has(name):
            continue
        if table.series(name).null_count() < table.n_rows:
            raise GlmpyError(
                f"{name!r} held {kinds[0]} in the fit, but now holds {kinds[1]} "
                f"({table.series(name).dtype}). Give it the type that it had then."
            )
