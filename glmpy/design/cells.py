"""A term's rows as cells and values, and the kind of block that stores them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse

from glmpy.matrix import coded
from glmpy.matrix.design import Block, Design
from glmpy.runtime.arrays import Codes, Floats, Indices

_TINY = 200_000  # entries; below this, sparsity and views cost more than they save
_FEW_CELLS = 20_000  # the same for codes, which cost less
_LEAST_CODED = 3  # columns
_DENSE_ENOUGH = 8  # columns for each non-zero of a row
_FIRST = np.zeros(1, np.intp)


class Cells(NamedTuple):
    """Row i holds `values[i]` in the columns `codes[i] + pattern`, of `width` in all."""

    width: int
    codes: Codes | None  # -1 for a row of zeros; None if there is no factor, as if all were 0
    values: Floats | None = None  # None if there are only factors, as if all were 1
    pattern: Indices = _FIRST
    steps: bool = False  # a row has ones in all the columns up to its code

    def without_steps(self) -> Cells:
        if not self.steps:
            return self
        return Cells(self.width, None, _coded(self).toarray(), np.arange(self.width))

    def times(self, other: Cells) -> Cells:
        """The row-wise product, in which this one's columns vary fastest."""
        if self.steps or other.steps:
            return self.without_steps().times(other.without_steps())
        codes, values = self.codes, self.values
        if other.codes is not None:
            own = 0 if codes is None else codes
            codes = np.where((own < 0) | (other.codes < 0), -1, own + other.codes * self.width)
        pattern = np.add.outer(other.pattern * self.width, self.pattern).ravel()
        if values is None:
            values = other.values
        elif other.values is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                values = (other.values[:, :, None] * values[:, None, :]).reshape(-1, len(pattern))
        return Cells(self.width * other.width, codes, values, pattern)


def stored(cells: Cells) -> Block:
    """The block that suits these cells. A new kind of storage is chosen here."""
    if cells.codes is None:
        return cells.values
    n_rows, width = len(cells.codes), cells.width
    if cells.values is None:
        return _coded(cells) if _is_coded(n_rows, width) else _coded(cells).toarray()
    columns = np.maximum(cells.codes, 0)[:, None] + cells.pattern
    with np.errstate(invalid="ignore"):
        values = (cells.codes >= 0)[:, None] * cells.values
    build = _dense if _is_dense(n_rows, width, len(cells.pattern)) else _sparse
    return build(columns, values, width)


def stored_bytes(n_rows: int, width: int, nonzeros: int) -> int:
    """About the size of what `stored` gives, with so many non-zeros in each row."""
    if _is_dense(n_rows, width, nonzeros):
        return 8 * n_rows * width
    # Even an empty column has a coefficient, a scale and a name.
    return n_rows * (12 * nonzeros + 4) + 100 * width


def _is_coded(n_rows: int, width: int) -> bool:
    return width >= _LEAST_CODED and (n_rows * width > _FEW_CELLS or n_rows > _FEW_CELLS / 20)


def _coded(cells: Cells) -> coded.Codes:
    assert cells.codes is not None
    return coded.Codes(cells.codes.astype(np.int32, copy=False), cells.width, cells.steps)


def _is_dense(n_rows: int, width: int, nonzeros: int) -> bool:
    return width <= _DENSE_ENOUGH * nonzeros or n_rows * width <= _TINY


def _dense(columns: Indices, values: Floats, width: int) -> Block:
    block = np.zeros((len(values), width), order="F")
    np.put_along_axis(block, columns, values, axis=1)
    return block


def _sparse(columns: Indices, values: Floats, width: int) -> Block:
    index = np.int32 if max(columns.size, width) < 2**31 else np.int64
    starts = np.arange(len(values) + 1, dtype=index) * columns.shape[1]
    entries = (values.ravel(), columns.ravel().astype(index), starts)
    block = scipy.sparse.csr_array(entries, shape=(len(values), width))
    block.eliminate_zeros()
    return block


def join(n_rows: int, blocks: list[Block]) -> Design:
    """A design of these blocks; of one block, if they are tiny."""
    tiny = len(blocks) > 1 and n_rows * sum([block.shape[1] for block in blocks]) <= _TINY
    if tiny and all(isinstance(block, np.ndarray) for block in blocks):
        blocks = [np.asfortranarray(np.concatenate(blocks, axis=1))]
    return Design(n_rows, blocks)
