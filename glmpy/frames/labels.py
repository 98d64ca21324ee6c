"""The values of a column as labels, which are equal if the values are, whatever their types."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy.errors import GlmpyError

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?")  # as Python writes one: not "007"
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?([-+]\d\d:\d\d)?)?")
_BOOLEANS = {"False": False, "True": True}
UTC_MARK = "+00:00"
_DIGITS_SURVIVE = 1e15  # float64 keeps any 15 decimal digits
_SINGLE_WHOLE = 2**24  # from here up, a float32 has no fraction


def label(level: Any) -> str:
    """A level as text, the same whether a whole number came as an integer or as a float."""
    if level is None:
        return "(missing)"
    whole = isinstance(level, float) and level.is_integer() and abs(level) < _DIGITS_SURVIVE
    return str(int(level) if whole else level)


def moment_labels(series: pl.Series) -> pl.Series:
    """Dates or times as text that sorts. With a time zone they are instants, written in UTC."""
    if series.dtype == pl.Date:
        return series.dt.to_string("%F")
    if getattr(series.dtype, "time_zone", None) is None:
        return series.dt.to_string("%F %T%.f")
    return series.dt.convert_time_zone("UTC").dt.to_string(f"%F %T%.f{UTC_MARK}")


def as_in_format_1(series: pl.Series) -> pl.Series:
    """A column as files of format 1 labelled it: times by their own clocks, decimals as floats."""
    if getattr(series.dtype, "time_zone", None):
        return series.alias("").dt.replace_time_zone(None).alias(series.name)
    return series.cast(pl.Float64) if series.dtype.is_decimal() else series


def is_long(dtype: pl.DataType) -> bool:
    """Whether a type holds numbers that no NumPy type can tell apart."""
    return type(dtype) in (pl.Decimal, pl.Int128, pl.UInt128)


def long_numbers(series: pl.Series) -> NDArray[Any]:
    """Such a column without its nulls: whole numbers as exact integers, the rest as floats."""
    series = series.drop_nulls()
    floats = series.cast(pl.Float64).to_numpy()
    if (np.abs(floats) < _DIGITS_SURVIVE / 10 ** getattr(series.dtype, "scale", 0)).all():
        return floats if (floats % 1).any() else floats.astype(np.int64)
    items = series.to_list()
    exact = {item: int(item) if item == int(item) else float(item) for item in set(items)}
    if len(set(exact.values())) < len(exact):
        raise GlmpyError(
            f"{series.name!r} has fractions that differ only past 15 digits. Cast it to pl.String."
        )
    return np.array([exact[item] for item in items], object)


def value_of(level: Any) -> Any:
    """The number or instant that a label stands for, or else the label."""
    if isinstance(level, str):
        if _NUMBER.fullmatch(level):
            level = int(level) if level.lstrip("-").isdecimal() else float(level)
        elif _MOMENT.fullmatch(level):
            with suppress(ValueError):
                level = datetime.fromisoformat(level)
        else:
            return _BOOLEANS.get(level, level)
    if isinstance(level, datetime):
        return level if level.tzinfo else level.replace(tzinfo=UTC)
    if isinstance(level, float) and not level.is_integer() and abs(level) < _SINGLE_WHOLE:
        single = np.float32(level)  # whose 0.1 is not float64's
        return float(str(single)) if float(single) == level else level
    return level
