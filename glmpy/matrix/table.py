"""X'WX where it is mostly zeros, as for factors with many levels.

The columns that meet most others form the head, whose products with all columns are dense. The
products within the tail are sparse: one factor's are a diagonal, and two factors' are their cells.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from glmpy.matrix._gram import Gram
from glmpy.matrix._matrix import Matrix
from glmpy.matrix.coded import Coded
from glmpy.matrix.dense import Dense
from glmpy.matrix.design import Design
from glmpy.matrix.layout import Layout
from glmpy.matrix.sparse import joined
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

_SCATTERED = 5  # the cost of an entry of the tail, in entries of the head
_SAMPLED = 4000  # rows, which tell well enough how often columns occur
_FINER = 1.2  # the ratio between the sizes of head that are tried


@dataclass(frozen=True, eq=False)
class Table:
    """Stored column j is at place[j]. `head` is [place, place in the head]."""

    place: Indices
    head: Floats
    tail: Any

    @cached_property
    def wide(self) -> Floats:
        return np.ascontiguousarray(self.head.T)

    def __add__(self, other: Table) -> Table:
        return Table(self.place, self.head + other.head, self.tail + other.tail)


class Outline(NamedTuple):
    """Which of the user's columns are in the head, and the cost of a product with the table."""

    head: NDArray[np.bool_]
    cost: float


def outline(design: Design) -> Outline:
    """The cheapest whose tail is the rarest columns. Dense columns and steps are in the head."""
    n, p = design.n_rows, design.n_columns
    sample = design.take(np.arange(0, n, max(n // _SAMPLED, 1)))
    blocks, columns, head = [], [np.empty(0, np.intp)], np.ones(p, bool)
    for storage, own in sample.parts:
        edges = np.cumsum([block.shape[1] for block in storage.blocks])
        for block, some in zip(storage.blocks, np.split(own, edges), strict=False):
            if not (isinstance(storage, Dense) or (isinstance(storage, Coded) and block.steps)):
                blocks.append(block)
                columns.append(some)
    if not blocks:
        return Outline(head, float(p * p))
    x = joined(blocks).tocsr()
    order = np.argsort(np.bincount(x.indices, minlength=x.shape[1]), kind="stable")
    rank, rows = np.argsort(order)[x.indices], np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))

    def cost(tail: int) -> float:
        entries = np.bincount(rows[rank < tail])
        pairs = min(entries @ (entries - 1) * (n / x.shape[0]), tail * tail)
        return float(p * p - tail * tail + _SCATTERED * (tail + pairs))

    heads = np.unique(np.int_(_FINER ** np.arange(np.log(len(order) + 1) / np.log(_FINER))) - 1)
    tail = min([0, *(len(order) - heads).tolist()], key=cost)
    head[np.concatenate(columns)[order[:tail]]] = False
    return Outline(head, cost(tail))


class Tabulator:
    """Makes the tables of a packed layout, given a mask of the user's columns for the head."""

    def __init__(self, layout: Layout, matrix: Matrix, head: NDArray[np.bool_]) -> None:
        in_head = layout.stored(head, True)
        in_head[: layout.edge] = True
        self.matrix, self.depth = matrix, int(in_head.sum())
        self.place = np.argsort(np.argsort(~in_head, kind="stable"))
        self.rows = layout.entries(~in_head)
        self.columns = self.rows.T.tocsr()

    def __call__(self, w: Floats, team: Team) -> Table:
        x = self.columns
        weighted = scipy.sparse.csr_array((x.data * w[x.indices], x.indices, x.indptr), x.shape)
        # Being symmetric, it is its own transpose, which comes sorted.
        tail = (weighted @ self.rows).tocsc()
        tail.indptr, tail.indices = tail.indptr.astype(np.int32), tail.indices.astype(np.int32)
        return Table(self.place, Gram(self.matrix).head(w, self.place, self.depth, team), tail)
