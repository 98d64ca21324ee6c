"""The design as the solver stores it, and the way back to the user's columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from glmpy.matrix._gram import Gram
from glmpy.matrix._matrix import Matrix
from glmpy.matrix.blocks import Block
from glmpy.matrix.coded import Coded
from glmpy.matrix.dense import Dense
from glmpy.matrix.design import Design
from glmpy.matrix.sparse import joined
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

_DENSE_FROM = 0.4  # a fuller sparse column is stored dense, where it can be shifted
_COMPARED = 1_000_000  # values at a time
_PICKS = (np.arange(9) + 0.5) / 9  # shares of the weight at which typical rows are picked
_NEARLY_ALL = 8  # of the picks; a column that is non-zero in so many may be far from 0


def typical_rows(
    n_rows: int, w: Floats | None, cell: Indices | None = None, cells: int = 1
) -> Indices:
    """[cell, pick]: rows picked in proportion to their weight, whose median lies within the bulk.

    A row whose cell is negative is never picked for a cell that has rows.
    """
    if cell is None:
        if w is None:
            return (_PICKS * n_rows).astype(np.intp)[None]
        running = np.cumsum(w)
        return np.searchsorted(running, _PICKS * running[-1])[None]
    order = np.argsort(cell.astype(np.min_scalar_type(-cells)), kind="stable")
    edges = np.cumsum(np.bincount(cell + 1, minlength=cells + 1))
    picks = np.zeros((cells, len(_PICKS)), np.intp)
    for k, rows in enumerate(np.split(order, edges)[1:-1]):
        if len(rows):
            picks[k] = rows[typical_rows(len(rows), None if w is None else w[rows])[0]]
    return picks


class Columns:
    """Stored column j is the user's column order[j - 1] less shift[j]; column 0 is the intercept.

    With no `order`, the user's columns are all there, in their own order.
    """

    def __init__(self, n_columns: int, order: Indices | None, shift: Floats) -> None:
        self.n_columns, self.order, self.shift = n_columns, order, shift
        self.p = len(shift)

    def stored(self, values: Any, intercept: float) -> Any:
        """One value for each of the user's columns, as one for each stored column."""
        return np.concatenate([[intercept], values if self.order is None else values[self.order]])

    def given(self, values: Floats) -> Floats:
        """The reverse of `stored`, along the last axis. A column that is not stored gets 0."""
        if self.order is None:
            return values[..., 1:]
        result = np.zeros((*values.shape[:-1], self.n_columns))
        result[..., self.order] = values[..., 1:]
        return result

    def user_index(self, stored: Indices) -> Indices:
        return stored - 1 if self.order is None else self.order[stored - 1]

    def stored_index(self, columns: Indices) -> Indices:
        """0 for a column that is not stored."""
        return columns + 1 if self.order is None else self._places[columns]

    @cached_property
    def ascending(self) -> Indices | None:
        """The stored columns in the user's order, unless that is their own."""
        return None if self.order is None else np.concatenate([[0], 1 + np.argsort(self.order)])

    @cached_property
    def _places(self) -> Indices:
        return self.given(np.arange(self.p, dtype=float)).astype(np.intp)


class Layout(Columns):
    """Dense columns, the sparse ones that are not empty, and then coded ones, if rows are read.

    No column is copied until it is packed.
    """

    def __init__(
        self, design: Design, typical: Any, by_row: bool, codes: bool = True, dense: Any = None
    ) -> None:
        """`typical` rows are [set, pick]. Without `codes`, factors are stored as sparse columns.
        A mask of the user's columns says which of those must be `dense`.
        """
        dense = np.zeros(design.n_columns, bool) if dense is None else dense
        self.n, self.typical, self.by_row = design.n_rows, typical, by_row
        self.blocks: list[Block] = []
        self.sparse: Any = None
        self.coded: Coded | None = None
        orders, others = [np.empty(0, np.intp)] * 4, []
        for storage, columns in design.parts:
            if isinstance(storage, Dense):
                self.blocks, orders[0] = list(storage.blocks), columns
            elif by_row and codes and isinstance(storage, Coded) and not dense[columns].any():
                self.coded, orders[3] = storage, columns
            else:
                others.append((storage.blocks, columns))
        if others:
            columns = np.concatenate([columns for _, columns in others])
            x = joined([block for blocks, _ in others for block in blocks])
            full, thin = self._sort(x, dense[columns])
            orders[1:3] = columns[full], columns[thin]
        self.edge = 1 + len(orders[0]) + len(orders[1])  # the first column that is not dense
        order = np.concatenate(orders)
        in_order = design.is_dense and design.order is None
        super().__init__(design.n_columns, None if in_order else order, np.zeros(1 + len(order)))

    def _sort(self, x: Any, filled: NDArray[np.bool_]) -> tuple[Indices, Indices]:
        """Store sparse columns, and say which became dense and which stayed sparse."""
        counts = (
            np.diff(x.indptr) if x.format == "csc" else np.bincount(x.indices, None, x.shape[1])
        )
        filled = filled | (counts > _DENSE_FROM * self.n)
        for rows in self.typical:
            filled |= np.bincount(x[rows].nonzero()[1], None, len(counts)) >= _NEARLY_ALL
        full, thin = np.flatnonzero(filled), np.flatnonzero((counts > 0) & ~filled)
        if not self.by_row:
            # Columns in order of length make the loops over them predictable.
            x, thin = x.tocsc(), thin[np.argsort(counts[thin], kind="stable")]
        if len(full):
            self.blocks.append(x[:, full].toarray(order="F"))
        if len(thin):
            self.sparse = x if self.by_row and len(thin) == len(counts) else x[:, thin]
        return full, thin

    @property
    def _thin(self) -> list[Block]:
        """The blocks that are not dense."""
        blocks = [] if self.sparse is None else [self.sparse]
        return blocks if self.coded is None else [*blocks, *self.coded.blocks]

    @cached_property
    def csc(self) -> Any:
        """All the columns that are not dense."""
        return joined(self._thin).tocsc() if self._thin else None

    def entries(self, chosen: NDArray[np.bool_]) -> Any:
        """By row, a mask of stored columns that has no dense one."""
        edges = np.cumsum([self.edge, *(block.shape[1] for block in self._thin)])
        pairs = zip(self._thin, np.split(chosen, edges)[1:], strict=False)
        blocks = [block.tocsr()[:, np.flatnonzero(own)] for block, own in pairs if own.any()]
        return joined(blocks) if blocks else scipy.sparse.csr_array((self.n, 0))

    def matrix(self, extra: Sequence[Floats] = (), by_column: bool = False) -> Matrix:
        """The columns as they lie, after some `extra` dense ones."""
        csc = self.sparse.tocsc() if by_column and self.sparse is not None else None
        csr = self.sparse.tocsr() if self.by_row and self.sparse is not None else None
        codes = None if self.coded is None else self.coded.arrays()
        return Matrix(self.n, [*extra, *self.blocks], csc, csr, codes)

    def pack(self, team: Team, shift: Floats | None = None) -> None:
        """Put the dense columns in one block, less `shift`, or else less their typical values if
        one is far from 0. They are copied only if need be.
        """
        dense = Matrix(self.n, self.blocks)
        if shift is None and (not dense.is_packed or dense.is_far(self.typical[0])):
            shift = dense.typical(self.typical[0])
        if shift is not None and (shift.any() or not dense.is_packed):
            self.shift[: self.edge] = shift[: self.edge]
            dense.shift_by(self.shift)
            self.blocks = [dense.packed(team)]

    # The methods below take a layout that is packed.

    def moments(self, matrix: Matrix, w: Floats, team: Team) -> Floats:
        """Each column's mean and variance, under weights that sum to 1."""
        parts = [matrix.moments(w, int(w.argmax()), team)]
        parts += [] if self.coded is None else [self.coded.moments(w, team)]
        return np.ascontiguousarray(np.concatenate(parts, axis=1))

    def dense_copy(self, first: int, stop: int) -> Floats:
        """Stored columns first to stop, as an array that may be a view."""
        if stop <= self.edge:
            return self.blocks[0][:, first - 1 : stop - 1]
        return self.dense_columns(np.arange(first, stop))

    def dense_columns(self, stored: Indices, rows: Indices | None = None) -> Floats:
        """A copy of some stored columns other than the intercept, in all rows or in some."""
        dense = stored < self.edge
        x = np.empty((self.n if rows is None else len(rows), len(stored)), order="F")
        if dense.any():
            some = slice(None) if rows is None else rows[:, None]
            x[:, dense] = self.blocks[0][some, stored[dense] - 1]
        if not dense.all():
            thin = self.csc if rows is None else joined([block[rows] for block in self._thin])
            x[:, ~dense] = thin[:, stored[~dense] - self.edge].toarray()
        return x

    def link(self, b: Floats) -> Floats:
        """eta[k, row], for the coefficients b[k, column]."""
        eta = b[:, :1].repeat(self.n, axis=1)
        if self.blocks:
            eta += b[:, 1 : self.edge] @ self.blocks[0].T
        return eta if self.csc is None else eta + (self.csc @ b[:, self.edge :].T).T

    def products(self, r: Floats) -> Floats:
        """[k, column]: r[k, row] times the columns."""
        blocks = self.blocks if self.csc is None else [*self.blocks, self.csc]
        return np.hstack([r.sum(axis=1, keepdims=True), *(r @ block for block in blocks)])

    def differs(self, a: Indices, b: Indices) -> NDArray[np.bool_]:
        """Whether each column differs between some row a[i] and row b[i]."""
        result, first = np.ones(self.p, bool), 0
        equal = np.arange(self.edge - 1)
        while len(equal) and first < len(a):  # most columns drop out at once
            pairs = slice(first, first + min(4 + first, 1 + _COMPARED // len(equal)))
            x, y = (self.blocks[0][rows[pairs, None], equal] for rows in (a, b))
            equal, first = equal[(x == y).all(axis=0)], pairs.stop
        result[1 + equal] = False
        if self.csc is not None:
            result[self.edge :] = np.diff((self.csc[a] != self.csc[b]).tocsc().indptr) > 0
        return result

    def cross_products(self, columns: Indices, w: Floats, team: Team) -> Floats:
        """X'WX for the intercept and some ascending stored columns."""
        edge = self.edge
        dense = [self.blocks[0][:, j - 1 : j] for j in columns[columns < edge]]
        sparse = None if self.csc is None else self.csc[:, columns[columns >= edge] - edge].tocsr()
        return Gram(Matrix(self.n, dense, csr=sparse)).compute(w, None, 1, team)[0]
