"""Checks that inputs go together: pandas rows by index, offsets by name, columns by type."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from glmpy.design.records import Surv
from glmpy.errors import GlmpyError
from glmpy.frames.convert import TEXT, is_a
from glmpy.frames.tables import Table

_KINDS: dict[Any, str] = {
    **{pl.Date: "dates", pl.Datetime: "dates", pl.Duration: "durations", pl.Time: "times of day"},
    **dict.fromkeys((*TEXT, pl.Null), "text"),
}
_STORAGE: dict[Any, str] = {
    pl.Float32: "single",
    pl.Categorical: "categorical",
    pl.Enum: "categorical",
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


def column_kinds(table: Table, names: Any) -> dict[str, str]:
    """What each of these columns holds, leaving out those of numbers."""
    dtypes = table.special_among(names)
    return {name: _KINDS[type(dtype)] for name, dtype in dtypes.items() if type(dtype) in _KINDS}


def column_storage(table: Table, names: Any, computed: Iterable[str]) -> dict[str, str]:
    """The types that an export must know, as it sees no table.

    They are "Boolean" among all `names`; and among the columns of `computed` terms, "single" for
    Float32, "whole" and "categorical".
    """
    found = {n: "Boolean" for n, dtype in table.special_among(names).items() if dtype == pl.Boolean}
    for name in computed:
        dtype = table.series(name).dtype
        if dtype.is_integer() or getattr(dtype, "scale", None) == 0:
            found[name] = "whole"
        elif type(dtype) in _STORAGE:
            found[name] = _STORAGE[type(dtype)]
    return found


def check_kinds(
    table: Table, names: Sequence[str], fitted: Mapping[str, str], others: str = "numbers"
) -> None:
    """Times count as days, so they would pass unnoticed for numbers in another unit.

    `others` is what the columns that are not in `fitted` held.
    """
    if (now := column_kinds(table, names)) == fitted:
        return
    # Plain numbers in a matrix may well be days.
    for name in {**fitted, **now} if table.has_names else now:
        kinds = fitted.get(name, others), now.get(name, "numbers")
        if kinds[0] == kinds[1] or "text" in kinds or "unknown" in kinds or name not in names:
            continue
        if table.has_names and (
            not table.has(name) or table.series(name).null_count() == table.n_rows
        ):
            continue
        dtype = table.series(name).dtype if table.has_names else table.special_among(names)[name]
        raise GlmpyError(
            f"{name!r} held {kinds[0]} in the fit, but now holds {kinds[1]} ({dtype}). "
            "Give it the type that it had then."
        )
