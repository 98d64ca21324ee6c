"""The two sources of predictors, a frame and a matrix, behind the same few methods."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, overload

import numpy as np
import polars as pl
import polars.selectors as cs
import scipy.sparse

from glmpy.errors import GlmpyError
from glmpy.frames.convert import PLAIN, column_names, is_frame, to_floats, to_frame, to_series
from glmpy.frames.missing import finite_in
from glmpy.frames.text import unknown_column
from glmpy.matrix.design import Block
from glmpy.runtime.arrays import Mask

TALL = 10_000  # from this many rows, a view of each column beats a copy of them all
_FEW = 24  # up to this many columns, fetching each beats a Polars selection
_MOST = 0.9  # selecting this share of the columns costs more than converting them all
_NOT_PLAIN = ~cs.by_dtype(*PLAIN)


class Numbered(Sequence[str]):
    """The names x0, x1, ... of a matrix's columns, made when asked for."""

    def __init__(self, count: int) -> None:
        self._indices = range(count)

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [f"x{j}" for j in self._indices[index]]
        return f"x{self._indices[index]}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:]) if len(self) <= 20 else f"['x0', 'x1', ..., {self[-1]!r}]"


class FrameTable:
    """Columns found by their literal names. `of` converts only the columns wanted."""

    has_names = True

    def __init__(self, frame: pl.DataFrame, n_rows: int, names: list[str] | None = None) -> None:
        self.frame = frame
        self.n_rows = n_rows
        self._names = names

    @classmethod
    def of(
        cls, data: Any, wanted: Collection[str] | None = None, outcomes: Collection[str] = ()
    ) -> FrameTable:
        names = None if isinstance(data, pl.DataFrame) else column_names(data)
        return cls(*to_frame(data, wanted, outcomes), names)

    @cached_property
    def columns(self) -> list[str]:
        return self.frame.columns

    @cached_property
    def special(self) -> pl.Schema:
        """The columns that are not plain numbers. `frame.dtypes` would make an object for all."""
        return self.frame.lazy().select(_NOT_PLAIN).collect_schema()

    def special_among(self, names: Collection[str]) -> dict[str, pl.DataType]:
        """The types of those of `names` that are here, and are not plain numbers."""
        if len(names) > _FEW:
            wanted = set(names) if self.special else ()
            return {name: dtype for name, dtype in self.special.items() if name in wanted}
        if self.frame.width <= _FEW:
            dtypes = zip(self.frame.columns, self.frame.dtypes, strict=True)
            return {n: dtype for n, dtype in dtypes if type(dtype) not in PLAIN and n in names}
        found = (self.frame.get_column(name, default=None) for name in names)
        return {c.name: c.dtype for c in found if c is not None and type(c.dtype) not in PLAIN}

    def has(self, name: str) -> bool:
        return name in self.columns

    def infinite(self, names: Sequence[str]) -> dict[str, Mask]:
        """Each of these columns that holds infinities, with their rows."""
        floats = (column for column in map(self.series, names) if column.dtype.is_float())
        found = ((column.name, np.isinf(column.to_numpy())) for column in floats)
        return {name: rows for name, rows in found if rows.any()}

    def finite_in(self, spare: Mask) -> FrameTable:
        """With stand-ins for the infinities of the `spare` rows."""
        columns = {column.name: finite_in(column, spare) for column in self.frame}
        return FrameTable(pl.DataFrame(columns), self.n_rows, self._names)

    def series(self, name: str) -> pl.Series:
        try:
            return self.frame.get_column(name)
        except pl.exceptions.ColumnNotFoundError:
            message = unknown_column(name, self._names or self.columns, self.frame)
            raise GlmpyError(message) from None

    def filter(self, keep: Mask, wanted: Sequence[str]) -> FrameTable:
        """Some rows of some columns."""
        frame = self.frame[list(wanted)].filter(pl.Series(keep)) if wanted else pl.DataFrame()
        return FrameTable(frame, int(keep.sum()))

    def blocks(self, names: Sequence[str]) -> list[Block]:
        """Numeric columns side by side, with NaN for null."""
        tall = self.n_rows >= TALL
        if not tall and len(names) > _FEW:
            with suppress(pl.exceptions.ColumnNotFoundError):  # `series` says which, and why
                return [self._at_once(names).astype(np.float64, copy=False)]
        columns = [to_floats(self.series(name)) for name in names]
        return [column[:, None] for column in columns] if tall else [np.array(columns).T]

    def _at_once(self, names: Sequence[str]) -> Block:
        if len(names) < _MOST * self.frame.width:
            return FrameTable(self.frame[list(names)], self.n_rows)._at_once(names)
        # Whole numbers would first be widened to the widest type in the frame.
        if not self.special and self.series(names[0]).dtype.is_float():
            start = self.columns.index(names[0])
            if self.columns[start : start + len(names)] == names:
                return self._whole[:, start : start + len(names)]
        if self.special.keys().isdisjoint(names):
            return self.frame[list(names)].to_numpy(order="fortran")
        plain = [name for name in names if name not in self.special]
        numbers = self.frame[plain].to_numpy(order="fortran")
        apart = np.array([name in self.special for name in names])
        block = np.empty((self.n_rows, len(names)), order="F")
        block[:, ~apart] = numbers.reshape(self.n_rows, len(plain))
        for j in np.flatnonzero(apart).tolist():
            block[:, j] = to_floats(self.series(names[j]))
        return block

    @cached_property
    def _whole(self) -> Block:
        return self.frame.to_numpy(order="fortran")  # kept, as imputing asks again for each fold

    def n_bytes(self, n_columns: int) -> int:
        return 8 * self.n_rows * n_columns


class MatrixTable:
    """A dense or sparse matrix, whose columns are known only by position."""

    has_names = False

    def __init__(self, block: Block, times: dict[int, pl.DataType] | None = None) -> None:
        self.block = block
        self.times = times or {}  # the types of the columns that came as dates or times
        self.n_rows: int = block.shape[0]

    @classmethod
    def of(cls, values: Any, name: str, n_columns: int | None = None) -> MatrixTable:
        """Read `values` without a copy where possible, and check its width if one is given."""
        times: dict[int, pl.DataType] = {}
        if is_frame(values):
            table = FrameTable.of(values)
            special = table.special_among(table.columns)
            times = _times((table.frame.get_column_index(n), table.series(n)) for n in special)
            values = np.hstack([np.empty((table.n_rows, 0)), *table.blocks(table.columns)])
        block = values if scipy.sparse.issparse(values) else _array(values, name)
        if block.ndim == 1:
            one_row = n_columns is not None and n_columns != 1 and block.shape[0] == n_columns
            block = block.reshape((1, -1) if one_row else (-1, 1))
        if block.ndim != 2:
            raise GlmpyError(f"{name} must be a matrix or a frame, got shape {block.shape}.")
        if n_columns is not None and block.shape[1] != n_columns:
            raise GlmpyError(f"{name} has {block.shape[1]} columns, but the fit has {n_columns}.")
        if block.dtype.kind == "c":
            raise GlmpyError(f"{name} must hold real numbers, got {block.dtype}.")
        if not isinstance(block, np.ndarray):
            return cls(_canonical(block))
        if block.dtype.kind != "f":
            columns = [to_series(f"x{j}", column) for j, column in enumerate(block.T)]
            block = np.array(list(map(to_floats, columns))).T.reshape(block.shape)
            times = _times(enumerate(columns))
        return cls(block, times)

    def special_among(self, names: Sequence[str]) -> dict[str, pl.DataType]:
        """The types of the columns that came as dates or times. `names` are those of all."""
        return {names[j]: dtype for j, dtype in self.times.items()}

    def has(self, name: str) -> bool:
        return False

    def series(self, name: str) -> pl.Series:
        raise GlmpyError(f"{name!r} names a column, but X is a matrix. Pass the values themselves.")

    def infinite(self, names: Sequence[str]) -> dict[str, Mask]:
        rows, columns = self._infinite_cells()
        places = np.arange(self.n_rows)
        return {names[j]: np.isin(places, rows[columns == j]) for j in np.unique(columns).tolist()}

    def finite_in(self, spare: Mask) -> MatrixTable:
        rows, columns = self._infinite_cells()
        block = self.block.copy()
        block[rows[spare[rows]], columns[spare[rows]]] = 0
        return MatrixTable(block, self.times)

    def _infinite_cells(self) -> Any:
        return (abs(self.block) == np.inf).nonzero()

    def filter(self, keep: Mask, wanted: Sequence[str]) -> MatrixTable:
        return MatrixTable(self.block[np.flatnonzero(keep)])

    def blocks(self, names: Sequence[str]) -> list[Block]:
        return [self.block]

    def n_bytes(self, n_columns: int) -> int:
        return self.block.nbytes if isinstance(self.block, np.ndarray) else 12 * self.block.nnz


Table = FrameTable | MatrixTable


def _times(columns: Iterable[tuple[int, pl.Series]]) -> dict[int, pl.DataType]:
    return {j: c.dtype for j, c in columns if c.dtype.is_temporal() and c.null_count() < len(c)}


def _array(values: Any, name: str) -> Block:
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise GlmpyError(f"The rows of {name} differ in length.") from None
    if array.dtype in (np.float64, np.float32):
        return np.require(array, requirements="A")
    return array.astype(np.float64) if array.dtype.kind in "biuf" else array


def _canonical(matrix: Any) -> Block:
    # Cast first: duplicates of a small integer type would overflow when summed.
    matrix = matrix.astype(np.float64, copy=False)
    # A new object on the same arrays, as even asking whether it is canonical sets a flag on it.
    block = (scipy.sparse.csr_array if matrix.format == "csr" else scipy.sparse.csc_array)(matrix)
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block
