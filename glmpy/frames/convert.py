"""Whatever the user passes, as Polars frames and series or as float64, without needing pyarrow."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse
from numpy.typing import NDArray

from glmpy.errors import GlmpyError
from glmpy.frames.labels import is_long, label, long_numbers
from glmpy.frames.text import listed, not_numbers
from glmpy.runtime.arrays import Floats

TEXT = frozenset({pl.String, pl.Categorical, pl.Enum})
# The types whose mixtures Polars turns into a NumPy array of numbers with nothing lost.
PLAIN = frozenset(
    {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt32, pl.UInt16, pl.UInt8}
)
_FLOAT = np.dtype(np.float64)
TICKS_A_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def is_a(value: object, module: str, *classes: str) -> bool:
    """`isinstance`, for an optional library that need not be imported to tell."""
    library = sys.modules.get(module)
    return library is not None and any(isinstance(value, getattr(library, n, ())) for n in classes)


def is_arrow(data: object) -> bool:
    return is_a(data, "pyarrow", "Table", "RecordBatch")


def is_frame(data: object) -> bool:
    return (
        (isinstance(data, pl.DataFrame | Mapping) and not scipy.sparse.issparse(data))  # as DOK is
        or is_a(data, "pandas", "DataFrame")
        or is_arrow(data)
    )


def column_names(data: Any) -> list[str]:
    """The names of a frame's columns."""
    if isinstance(data, pl.DataFrame):
        return data.columns
    if not is_frame(data):
        raise GlmpyError(
            "The data must be a frame with named columns (Polars, pandas, PyArrow, or a dict of "
            f"columns), got {type(data).__name__}."
        )
    names = [str(name) for name in (data.column_names if is_arrow(data) else data.keys())]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise GlmpyError(f"The data has several columns named {listed(repeated)}. Rename them.")
    return names


def to_frame(
    data: Any, wanted: Collection[str] | None = None, outcomes: Collection[str] = ()
) -> tuple[pl.DataFrame, int]:
    """A Polars frame with at least the `wanted` columns that exist, and its number of rows.

    A pandas categorical of numbers is a factor, except among `outcomes`, which keep their values.
    """
    if isinstance(data, pl.DataFrame):
        return data, data.height
    names = column_names(data)
    keep = set(names if wanted is None else wanted)
    if is_arrow(data):
        chosen = [(name, data.column(name)) for name in names if name in keep]
        n_rows = data.num_rows
    elif not isinstance(data, Mapping) and wanted is None and set(data.dtypes) == {_FLOAT}:
        # Taking a wide pandas frame apart a column at a time is many times slower.
        chosen, n_rows = list(zip(names, data.to_numpy().T, strict=True)), len(data)
    else:
        chosen = [(n, data[key]) for n, key in zip(names, data.keys(), strict=True) if n in keep]
        n_rows = _common_length(data) if isinstance(data, Mapping) else len(data)
    columns = [to_series(name, values, name not in outcomes) for name, values in chosen]
    return pl.DataFrame({column.name: column for column in columns}), n_rows


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def _common_length(data: Mapping[Any, Any]) -> int:
    lengths = {1 if _is_scalar(values) else len(values): name for name, values in data.items()}
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise GlmpyError(f"The columns of the data differ in length: {found}.")
    return next(iter(lengths), 0)


def to_series(name: str, values: Any, as_factor: bool = False) -> pl.Series:
    """One column. What has no Polars type becomes Object, an error only if the model uses it."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if is_a(values, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(name, values, as_factor)
    if is_a(values, "pandas", "Series", "Index", "Categorical") or hasattr(values, "isna"):
        return _from_pandas(name, sys.modules["pandas"].Series(values), as_factor)
    if _is_scalar(values):
        values = [values]
    if isinstance(values, list | tuple | range):
        return _from_objects(name, list(values))
    if isinstance(values, np.ma.MaskedArray):
        return _from_objects(name, values.tolist())
    array = np.asarray(values)
    if array.ndim != 1:
        raise GlmpyError(f"{name} must have one value for each row, got shape {array.shape}.")
    if array.dtype.kind in "mM":
        return pl.Series(name, array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8):
        array = array.astype(np.float64)
    if array.dtype.kind in "biuf":
        return pl.Series(name, array.astype(array.dtype.newbyteorder("="), copy=False))
    return _from_objects(name, (array.astype(str) if array.dtype.kind == "S" else array).tolist())


def _from_objects(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, np.generic) for kind in kinds):
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and float in kinds:  # NaN is how pandas and NumPy mark missing text
        values = [None if isinstance(v, float) and v != v else v for v in values]
        kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds <= {str, float, int, bool}:
        common = str if str in kinds else float
        values = [None if value is None else common(value) for value in values]
    for dtype in (None, pl.Int128, pl.UInt128) if kinds == {int} else (None,):
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            return pl.Series(name, values, dtype=dtype)
    return pl.Series(name, values, dtype=pl.Object)


def _from_arrow(name: str, values: Any, as_factor: bool) -> pl.Series:
    arrow = sys.modules["pyarrow"]
    if arrow.types.is_dictionary(values.type):  # Polars would forget its order
        chunks = getattr(values, "chunks", [values]) or [arrow.array([], values.type)]
        starts = np.cumsum([0, *(len(chunk.dictionary) for chunk in chunks)])
        own = (chunk.indices.cast("int64").fill_null(-1).to_numpy() for chunk in chunks)
        codes = [np.where(c < 0, -1, c + start) for c, start in zip(own, starts, strict=False)]
        levels = to_series(name, arrow.concat_arrays([chunk.dictionary for chunk in chunks]))
        return _from_codes(name, levels, np.concatenate(codes), as_factor)
    if arrow.types.is_decimal256(values.type):  # Polars has 128 bits
        with suppress(ValueError):
            return pl.Series(name, values.cast(arrow.decimal128(38, values.type.scale)))
        return pl.Series(name, values.to_pylist(), dtype=pl.Object)
    return pl.Series(name, values)


def _from_codes(name: str, levels: pl.Series, codes: NDArray[Any], as_factor: bool) -> pl.Series:
    """A categorical's values, as an Enum if they are text or a factor. Code -1 is missing."""
    levels = unnamed(levels)
    if as_factor or levels.dtype == pl.String:
        items = long_numbers(levels) if is_long(levels.dtype) and not levels.has_nulls() else levels
        labels = [None if item is None or item != item else label(item) for item in items]
        order = list(dict.fromkeys(text for text in labels if text is not None))
        levels = pl.Series(labels, dtype=pl.Enum(order))
    return pl.concat([levels, levels.clear(1)], rechunk=True).gather(codes).alias(name)


def _from_pandas(name: str, values: Any, as_factor: bool) -> pl.Series:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return to_series(name, values.to_numpy())
    if dtype.name == "category":
        levels = to_series(name, dtype.categories)
        if levels.dtype == pl.Object or levels.dtype.is_nested():  # such as pd.cut's intervals
            levels = pl.Series([str(level) for level in dtype.categories], dtype=pl.String)
        return _from_codes(name, levels, values.cat.codes.to_numpy().astype(np.int64), as_factor)
    if getattr(dtype, "tz", None) is not None:
        instants = unnamed(to_series(name, values.dt.tz_convert(None))).dt.replace_time_zone("UTC")
        with suppress(pl.exceptions.PolarsError):  # a zone that has no name there
            instants = instants.dt.convert_time_zone(str(dtype.tz))
        return instants.alias(name)
    if hasattr(values.array, "__arrow_array__") and sys.modules.get("pyarrow"):
        return to_series(name, values.array.__arrow_array__(), as_factor)
    return _from_objects(name, values.to_numpy(dtype=object, na_value=None).tolist())


def category_order(values: Any) -> list[Any] | None:
    """The categories of a pandas or Arrow column of numbers, unless they are in sorted order."""
    if is_a(values, "pandas", "DataFrame") and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if is_a(values, "pyarrow", "Array", "ChunkedArray") and hasattr(values.type, "index_type"):
        chunks = getattr(values, "chunks", [values])
        order = [level for chunk in chunks for level in chunk.dictionary.drop_null().to_pylist()]
    else:
        order = list(getattr(getattr(values, "dtype", None), "categories", ()))
    order = list(dict.fromkeys(order))
    numbers = all(isinstance(level, int | float) for level in order)
    return order if numbers and order != sorted(order) else None


def is_unordered(values: Any) -> bool:
    """Whether it is a pandas or Arrow categorical of text that does not claim to have an order."""
    if is_a(values, "pandas", "DataFrame") and values.shape[1] == 1:
        values = values.iloc[:, 0]
    dtype: Any = getattr(values, "dtype", getattr(values, "type", None))
    if getattr(dtype, "ordered", True):
        return False
    labels = getattr(dtype, "categories", None)
    if labels is None:
        return "string" in str(dtype.value_type)
    return any(isinstance(level, str) for level in labels)


def to_columns(name: str, values: Any) -> list[pl.Series]:
    """The columns of a vector, a matrix or a frame. Those without names are numbered."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype == _FLOAT:
        return [pl.Series(name, values)]  # the usual y, spared a dozen tests of its type
    if is_frame(values):
        return to_frame(values, outcomes=column_names(values))[0].get_columns()
    if isinstance(values, np.ndarray) and values.dtype.names:  # as scikit-survival's y is
        return [to_series(field, values[field]) for field in values.dtype.names]
    if scipy.sparse.issparse(values):
        values = values.toarray()
    if isinstance(values, list | tuple) and values and not _is_scalar(values[0]):
        values = np.array(values, dtype=object)
    if isinstance(values, np.ndarray) and values.ndim == 2:
        values = np.asarray(values) if isinstance(values, np.matrix) else values
        if values.shape[1] != 1:
            return [to_series(f"{name}{k}", column) for k, column in enumerate(values.T)]
        values = values[:, 0]
    return [to_series(name, values)]


def unnamed(series: pl.Series) -> pl.Series:
    """The series, safe for the many methods that read a name such as `^x$` as a pattern."""
    return series.alias("")


def null_rows(series: pl.Series) -> NDArray[np.bool_]:
    return unnamed(series).is_null().to_numpy()


def to_floats(series: pl.Series, name: str | None = None) -> Floats:
    """A column as float64, with NaN for null and times in days. It may be a read-only view."""
    dtype = series.dtype
    if type(dtype) in PLAIN:
        return series.to_numpy().astype(np.float64, copy=False)
    if series.null_count() == len(series):
        return np.full(len(series), np.nan)
    if dtype.is_numeric() or dtype == pl.Boolean:
        return series.cast(pl.Float64).to_numpy()
    if dtype.is_temporal():
        per_day = 1 if dtype == pl.Date else TICKS_A_DAY[getattr(dtype, "time_unit", "ns")]
        # Whole days apart from the rest, so that every time unit rounds to the same float.
        ticks = unnamed(series).to_physical().cast(pl.Int64).fill_null(strategy="zero")
        days, rest = np.divmod(ticks.to_numpy(), per_day)
        return np.where(null_rows(series), np.nan, days + rest / per_day)
    name = series.name if name is None else name
    if type(dtype) in TEXT:
        raise not_numbers(name, unnamed(series))
    raise GlmpyError(
        f"{name!r} has type {dtype}, which is neither numbers nor a factor. Convert it, split it "
        "into such columns, or leave it out."
    )
