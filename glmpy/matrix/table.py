"""X'WX where it is mostly zeros, as for factors with many levels.

The columns that meet most others form the head, whose products with all columns are dense. The
products within the tail are sparse: one factor's are a diagonal, and two factors' are their cells.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from glmpy.matrix._gram import Gram
from glmpy.matrix._matrix import Matrix
from glmpy.matrix.layout import Layout
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices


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
