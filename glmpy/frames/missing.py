"""Finding, counting and filling missing values. An infinity is never taken for missing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from glmpy.errors import GlmpyError, warn
from glmpy.frames.convert import null_rows
from glmpy.frames.text import listed, quote
from glmpy.matrix.design import Block, Design
from glmpy.runtime.arrays import Codes, Floats, Mask


class InfinityError(GlmpyError):
    """Caught where the rows that hold infinities can be done without."""


def _infinity(name: str, row: int) -> GlmpyError:
    return InfinityError(
        f"{name!r} holds an infinite value, in row {row}. Filter such rows out, or make the "
        "values missing (null or NaN)."
    )


def missing_in(series: pl.Series) -> Mask | None:
    """The rows that are null or NaN, if there are any."""
    if not series.dtype.is_float():
        return null_rows(series) if series.null_count() else None
    values = series.to_numpy()
    finite = np.isfinite(values)
    if finite.all():
        return None
    if (infinite := np.isinf(values)).any():
        raise _infinity(series.name, int(infinite.argmax()))
    return ~finite


def gaps_in(series: pl.Series) -> Mask:
    return np.zeros(len(series), bool) if (absent := missing_in(series)) is None else absent


def missing_cells(design: Design, names: Sequence[str]) -> Iterator[tuple[str, Codes]]:
    """Each column that holds NaN, with those rows. Only columns with a bad checksum are read."""
    suspects = ~np.isfinite(design.checksum)
    start = 0
    for block in design.blocks if suspects.any() else ():
        columns = np.flatnonzero(suspects[start : start + block.shape[1]])
        if len(columns) and not isinstance(block, np.ndarray):
            block = block.tocsc()
        for j in columns.tolist():
            if isinstance(block, np.ndarray):
                rows = np.flatnonzero(~np.isfinite(block[:, j]))
                values = block[rows, j]
            else:
                stored = slice(block.indptr[j], block.indptr[j + 1])
                bad = ~np.isfinite(block.data[stored])
                rows, values = block.indices[stored][bad], block.data[stored][bad]
            if np.isinf(values).any():
                raise _infinity(names[start + j], int(rows[np.isinf(values)][0]))
            if len(rows):
                yield names[start + j], rows
        start += block.shape[1]


def with_stand_ins(values: Any, bad: Mask, spare: Mask) -> Any:
    """A copy in which the `bad` cells of `spare` rows hold a value from some other row.

    That value suits the column, whatever it is used as: it is no new level, class or sign.
    """
    bad_rows = bad.any(axis=1) if bad.ndim == 2 else bad
    sound = ~bad_rows & (values == values).reshape(len(values), -1).all(axis=1)
    donors = sound & ~spare if (sound & ~spare).any() else sound
    stand_in = values[donors.argmax()] if donors.any() else 1.0
    return np.where(bad & (spare[:, None] if bad.ndim == 2 else spare), stand_in, values)


def finite_in(series: pl.Series, spare: Mask) -> pl.Series:
    """A column with stand-ins for the infinities of its `spare` rows."""
    if not series.dtype.is_float() or not (bad := np.isinf(values := series.to_numpy())).any():
        return series
    return pl.Series(series.name, with_stand_ins(values, bad, spare))


def observed_mean(values: Any, weights: Floats) -> Any:
    """The weighted mean of each column's values other than NaN; 0 where there are none."""
    if isinstance(values, np.ndarray):
        present = ~np.isnan(values)
        total, seen = weights @ np.where(present, values, 0.0), weights @ present
    else:
        absent = values.copy()
        absent.data = np.isnan(values.data).astype(np.float64)
        total = weights @ filled(values, np.zeros(values.shape[1]))
        seen = weights.sum() - weights @ absent
    return np.divide(total, seen, out=np.zeros_like(total), where=seen > 0)


def filled(block: Block, fills: Floats) -> Block:
    """The block with each NaN replaced by its column's fill; a copy only if it has any."""
    dense = isinstance(block, np.ndarray)
    absent = np.isnan(block if dense else block.data)
    if not absent.any():
        return block
    if dense:
        return np.where(absent, fills, block)
    block = block.copy()
    block.data[absent] = fills[block.tocoo().col[absent]]
    return block


def _by_column(counts: Mapping[str, int]) -> str:
    most = sorted(counts.items(), key=lambda item: -item[1])[:10]
    rest = f", and {len(counts) - 10:,} more columns" if len(counts) > 10 else ""
    return ", ".join(f"{name}: {count:,}" for name, count in most) + rest


def check_rows_left(
    n_input: int, n_kept: int, dropped: Mapping[str, int], imputed: Mapping[str, int], refuse: bool
) -> None:
    """Raise if there is nothing to fit, or if rows were dropped and the user would `refuse`."""
    if not n_input:
        raise GlmpyError("The data has no rows.")
    for name, count in {**dropped, **imputed}.items():
        if count == n_input:
            raise GlmpyError(
                f"{name!r} has no values: it is missing in every row. Fill it, or leave it out "
                f"(in a formula, '. - {quote(name)}')."
            )
    if refuse and dropped:
        raise GlmpyError(
            f"{n_input - n_kept:,} of {n_input:,} rows have missing values ({_by_column(dropped)}) "
            "and na_action='raise'. Drop those rows, fill them, or use na_action='impute'."
        )
    if not n_kept:
        raise GlmpyError(
            f"No rows are left: each has a missing value ({_by_column(dropped)}). Leave out the "
            "emptiest columns, or use na_action='impute'."
        )


def warn_of_dropped(n_input: int, n_kept: int, dropped: Mapping[str, int]) -> None:
    if dropped:
        warn(
            f"Dropped {n_input - n_kept:,} of {n_input:,} rows with missing values "
            f"({_by_column(dropped)})."
        )


def warn_of_infinities(found: Mapping[str, Mask]) -> Mask | None:
    if not found:
        return None
    rows: Mask = np.logical_or.reduce(list(found.values()))
    warn(
        f"{rows.sum():,} row(s) hold an infinite value in {listed(found)}, such as row "
        f"{rows.argmax()}. Their predictions are NaN."
    )
    return rows
