"""The design as the solver stores it, and the way back to the user's columns."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from glmpy.matrix._gram import Gram
from glmpy.matrix._matrix import Matrix
from glmpy.matrix.design import Design
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

_DENSE_FROM = 0.4  # a fuller sparse column is stored dense, where it can be shifted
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
    """Dense columns, then the sparse ones that are not empty. No column is copied until packed."""

    def __init__(
        self, design: Design, typical: Any, by_length: bool = False, dense: Any = False
    ) -> None:
        """`typical` rows are [set, pick]. Sorting sparse columns `by_length` makes the loops over
        them predictable. A mask of the user's columns says which must be `dense`.
        """
        self.n, self.blocks, self.typical = design.n_rows, list(design.dense_blocks), typical
        self.csc = order = None
        if design.sparse_blocks:
            order = self._arrange(design, by_length, dense)
        self.edge = 1 + sum(block.shape[1] for block in self.blocks)  # the first sparse column
        sparse_columns = 0 if self.csc is None else self.csc.shape[1]
        super().__init__(design.n_columns, order, np.zeros(self.edge + sparse_columns))

    def _arrange(self, design: Design, by_length: bool, forced: Any) -> Indices:
        only = design.sparse_blocks[0] if len(design.sparse_blocks) == 1 else design.sparse
        csc = scipy.sparse.csc_array(only)
        counts = np.diff(csc.indptr)
        dense = design.n_columns - csc.shape[1]
        users = np.arange(design.n_columns)
        users = users if design.position is None else np.argsort(design.position)
        filled = (counts > _DENSE_FROM * self.n) | np.broadcast_to(forced, len(users))[
            users[dense:]
        ]
        for rows in self.typical:
            filled |= np.bincount(only[rows].nonzero()[1], None, len(counts)) >= _NEARLY_ALL
        full, thin = np.flatnonzero(filled), np.flatnonzero((counts > 0) & ~filled)
        if len(full):
            self.blocks.append(csc[:, full].toarray(order="F"))
        if by_length:
            thin = thin[np.argsort(counts[thin], kind="stable")]
        if len(thin) == csc.shape[1] and not by_length:
            self.csc = csc
            if only.format == "csr":
                self.csr = only
        elif len(thin):
            self.csc = csc[:, thin]
        return users[np.concatenate([np.arange(dense), dense + full, dense + thin])]

    @cached_property
    def csr(self) -> Any:
        return None if self.csc is None else self.csc.tocsr()

    def packed(self, team: Team, by_row: bool, shift: Floats | None = None) -> Matrix:
        """With the dense columns in one block, less `shift`, or else less their typical values if
        one is far from 0. They are copied only if need be.
        """
        dense = Matrix(self.n, self.blocks)
        if shift is None and (not dense.is_packed or dense.is_far(self.typical[0])):
            shift = dense.typical(self.typical[0])
        if shift is not None and (shift.any() or not dense.is_packed):
            self.shift[: self.edge] = shift[: self.edge]
            dense.shift_by(self.shift)
            self.blocks = [dense.packed(team)]
        return Matrix(self.n, self.blocks, self.csc, self.csr if by_row else None)

    def dense_copy(self, first: int, stop: int) -> Floats:
        """Stored columns first to stop of a packed layout, as an array that may be a view."""
        edge = self.edge
        parts = [block[:, first - 1 : stop - 1] for block in self.blocks]
        if self.csc is not None and stop > edge:
            parts.append(self.csc[:, max(first - edge, 0) : stop - edge].toarray())
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def dense_columns(self, stored: Indices) -> Floats:
        """A copy of some stored columns of a packed layout, other than the intercept."""
        x, dense = np.empty((self.n, len(stored)), order="F"), stored < self.edge
        if dense.any():
            x[:, dense] = self.blocks[0][:, stored[dense] - 1]
        if self.csc is not None:
            x[:, ~dense] = self.csc[:, stored[~dense] - self.edge].toarray()
        return x

    def link(self, b: Floats) -> Floats:
        """eta[k, row], for the coefficients b[k, column] of a packed layout."""
        eta = b[:, :1].repeat(self.n, axis=1)
        if self.blocks:
            eta += b[:, 1 : self.edge] @ self.blocks[0].T
        return eta if self.csc is None else eta + (self.csc @ b[:, self.edge :].T).T

    def products(self, r: Floats) -> Floats:
        """[k, column]: r[k, row] times the columns of a packed layout."""
        blocks = self.blocks if self.csc is None else [*self.blocks, self.csc]
        return np.hstack([r.sum(axis=1, keepdims=True), *(r @ block for block in blocks)])

    def differs(self, a: Indices, b: Indices) -> NDArray[np.bool_]:
        """Whether each column of a packed layout differs between some row a[i] and row b[i]."""
        result, first = np.ones(self.p, bool), 0
        equal = np.arange(self.edge - 1)
        while len(equal) and first < len(a):  # most columns drop out at once
            pairs = slice(first, first + min(4 + first, 1 + 1_000_000 // len(equal)))
            x, y = (self.blocks[0][rows[pairs, None], equal] for rows in (a, b))
            equal, first = equal[(x == y).all(axis=0)], pairs.stop
        result[1 + equal] = False
        if self.csc is not None:
            result[self.edge :] = np.diff((self.csc[a] != self.csc[b]).tocsc().indptr) > 0
        return result

    def cross_products(self, columns: Indices, w: Floats, team: Team) -> Floats:
        """X'WX for the intercept and some ascending stored columns of a packed layout."""
        edge = self.edge
        dense = [self.blocks[0][:, j - 1 : j] for j in columns[columns < edge]]
        sparse = None if self.csc is None else self.csc[:, columns[columns >= edge] - edge].tocsr()
        return Gram(Matrix(self.n, dense, csr=sparse)).compute(w, None, 1, team)[0]
