"""Dates and times in formulas: their parts, and ISO strings as the numbers that they become."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from glmpy.errors import GlmpyError
from glmpy.formula.context import Context
from glmpy.formula.functions import is_rowwise, is_text
from glmpy.formula.syntax import Node
from glmpy.frames.convert import TICKS_A_DAY, to_floats, unnamed
from glmpy.frames.labels import UTC_MARK

MOMENTS = (pl.Date, pl.Datetime, pl.Time)
DATE_PARTS: dict[str, Callable[[pl.Series], pl.Series]] = {
    "year": lambda x: x.dt.year(),
    "month": lambda x: x.dt.month(),
    "hour": lambda x: (x.cast(pl.Datetime) if x.dtype == pl.Date else x).dt.hour(),
    "wday": lambda x: x.dt.weekday() % 7 + 1,  # Sunday is 1, as in lubridate
}

_DAYS = -719_162, 2_932_896  # the years 1 to 9999, counted from 1970
# How each kind of moment is written, and then how if that does not tell two apart
_FORMS = {
    "date": ("%F", "%F %T%.f"),
    "datetime": ("%F %T", "%F %T%.f"),
    "instant": (f"%F %T{UTC_MARK}", f"%F %T%.f{UTC_MARK}"),
    "time": ("%T", "%T%.f"),
}

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`""")
_BY = r"\s*[-/]\s*"
_BARE_DATE = re.compile(rf"(?<![\w.])(\d{{4}}{_BY}\d\d?{_BY}\d\d?|\d\d?{_BY}\d\d?{_BY}\d{{4}})\b")


def bare_date(text: str) -> str | None:
    """A date in an expression that lacks its quotes, and so is arithmetic."""
    found = _BARE_DATE.search(_QUOTED.sub("", text))
    return found[0] if found else None


def date_part(name: str, series: pl.Series, zone: str | None) -> pl.Series:
    """A part of each date, by the clocks of `zone` if the dates have a zone."""
    series = unnamed(series)
    if series.null_count() == len(series):
        return series.cast(pl.Int64)
    if type(series.dtype) not in MOMENTS or (series.dtype == pl.Time and name != "hour"):
        raise TypeError(
            f"it takes a column of dates, not of {series.dtype}. Parse text with "
            "pl.col(...).str.to_datetime()"
        )
    if zone and getattr(series.dtype, "time_zone", None):
        series = series.dt.convert_time_zone(zone)
    return DATE_PARTS[name](series)


def iso_to_days(text: str, dtype: pl.DataType, zone: str | None) -> float:
    """The number that `text` would be in a column of `dtype`, read by the clocks of `zone`."""
    kind, example = (dt.time, "14:30") if dtype == pl.Time else (dt.datetime, "2020-06-01")
    try:
        moment = kind.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not in ISO form, such as {example!r}") from None
    has_zone = getattr(dtype, "time_zone", None)
    if moment.tzinfo and not has_zone:
        raise ValueError(f"{text!r} has a time zone, but the column has none")
    if has_zone and isinstance(moment, dt.datetime):
        moment = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone or has_zone))
        moment = moment.astimezone(dt.UTC).replace(tzinfo=None)
    return float(to_floats(pl.Series([moment]))[0])


def zone_of(scope: Context, column: Node) -> str | None:
    """The time zone that a column had at fitting, whose clocks the formula goes by."""
    zone = getattr(scope.table.series(column.value).dtype, "time_zone", None)
    return scope.state.setdefault(f"zone of {column.value}", zone)


def _moment(scope: Context, node: Node) -> Node | None:
    """The column of dates or times that gives an expression its type, if there is one."""
    if node.kind == "column":
        return node if type(scope.table.series(node.value).dtype) in MOMENTS else None
    if not node.calls("I", "+", "-", "pmin", "pmax"):
        return None
    found = [column for arg in node.args if (column := _moment(scope, arg))]
    is_duration = node.calls("-") and len(found) > 1
    return found[0] if found and not is_duration else None


def moment_kind(scope: Context, node: Node) -> str | None:
    """A key of `_FORMS`, if an expression gives dates or times."""
    if (column := _moment(scope, node)) is None:
        return None
    dtype = scope.table.series(column.value).dtype
    if dtype == pl.Time:
        return "time"
    if getattr(dtype, "time_zone", None):
        return "instant"
    return "date" if dtype == pl.Date and column is node else "datetime"


def written_moments(days: Sequence[float], kind: str) -> list[str] | None:
    """Ascending days in ISO form, rounded down. None if that cannot tell them apart."""
    if not _DAYS[0] <= days[0] <= days[-1] <= _DAYS[1]:
        return None
    ticks = np.rint(np.multiply(days, TICKS_A_DAY["us"])).astype(np.int64)
    texts = (pl.Series(ticks, dtype=pl.Datetime("us")).dt.to_string(form) for form in _FORMS[kind])
    return next((own.to_list() for own in texts if own.n_unique() == len(own)), None)


def as_days(scope: Context, node: Node, value: Any) -> Any:
    """ISO strings as the numbers that they are beside `node`, if that gives dates or times."""
    if not (is_text(value) and (column := _moment(scope, node))):
        return value
    dtype, zone = scope.table.series(column.value).dtype, zone_of(scope, column)
    days = [iso_to_days(text, dtype, zone) for text in np.ravel(value).tolist()]
    return np.reshape(days, np.shape(value))[()]


def check_quoted(scope: Context, node: Node) -> None:
    if (date := bare_date(node.text)) and any(
        _moment(scope, Node.column(name)) for name in node.columns()
    ):
        raise GlmpyError(
            f"In {node.text}, {date} is arithmetic. Write a date in quotes and in ISO form, "
            "as in '2020-06-01'."
        )


def with_dates(scope: Context, node: Node, args: list[Any]) -> list[Any]:
    """The two operands, with ISO strings beside a date or a time made into its numbers."""
    for side in (0, 1):
        other, value = node.args[1 - side], args[1 - side]
        key = f"days of {other.text} in {node.text}"
        if is_rowwise(other):
            continue
        if not _moment(scope, node.args[side]):
            if key in scope.state:  # new rows that are all null have no type
                args[1 - side] = np.array(scope.state[key])[()]
        elif is_text(value):
            args[1 - side] = as_days(scope, node.args[side], value)
            scope.state.setdefault(key, args[1 - side].tolist())
        elif scope.first and (other.calls(":") or re.fullmatch(r"(19|20)\d{6}", other.text)):
            raise ValueError("write a date or a time in quotes, as in '2020-06-01' or '14:30'")
    return args
