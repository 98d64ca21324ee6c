"""Factors as integer codes: Xb is a gather, and X'r a scatter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from glmpy.matrix._matrix import Matrix
from glmpy.matrix.blocks import Storage
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Codes:
    """`width` columns of 0 and 1. Each row has its 1 in column codes[row], or none at -1.

    As `steps`, it has a 1 in each earlier column too.
    """

    codes: NDArray[np.int32]
    width: int
    steps: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.width

    @property
    def size(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Codes:
        return Codes(self.codes[rows], self.width, self.steps)

    def __pow__(self, power: int) -> Codes:
        return self

    def nonzero(self) -> tuple[Indices, NDArray[Any]]:
        """The rows and columns of the ones, by row."""
        if not self.steps:
            rows = np.flatnonzero(self.codes >= 0)
            return rows, self.codes[rows]
        rows = np.repeat(np.arange(self.size), self.codes + 1)
        return rows, np.arange(len(rows)) - (np.cumsum(self.codes + 1) - self.codes - 1)[rows]

    def tocsr(self) -> Any:
        rows, columns = self.nonzero()
        starts = np.zeros(self.size + 1, np.int32 if len(rows) < 2**31 else np.int64)
        np.cumsum(self.codes + 1 if self.steps else self.codes >= 0, out=starts[1:])
        return scipy.sparse.csr_array((np.ones(len(rows)), columns, starts), shape=self.shape)

    def toarray(self) -> Floats:
        compare = np.less_equal if self.steps else np.equal
        return compare.outer(np.arange(self.width), self.codes).T.astype(np.float64)


class Coded(Storage):
    holds = Codes
    blocks: Sequence[Codes]

    @cached_property
    def edges(self) -> Indices:
        """Where each factor's columns start, and the last one's end."""
        return np.cumsum([0, *(block.width for block in self.blocks)])

    @cached_property
    def table(self) -> NDArray[np.int32]:
        """[row, factor]: the column of each 1 among all of these, or their number for none."""
        table = np.empty((self.n_rows, len(self.blocks)), np.int32)
        for k, block in enumerate(self.blocks):
            np.add(block.codes, np.int32(self.edges[k]), out=table[:, k])
            if self.n_rows and block.codes.min() < 0:
                table[block.codes < 0, k] = self.edges[-1]
        return table

    @cached_property
    def steps(self) -> Indices:
        """The first column and the stop of each block of steps."""
        bounds = np.column_stack([self.edges[:-1], self.edges[1:]])
        return bounds[[block.steps for block in self.blocks]]

    def arrays(self, rows: Indices | None = None) -> tuple[Any, ...]:
        """What a `Matrix` reads."""
        return self.table if rows is None else self.table.take(rows, axis=0), self.edges, self.steps

    def _matrix(self, rows: Indices | None) -> Matrix:
        return Matrix(self.n_rows if rows is None else len(rows), [], codes=self.arrays(rows))

    def eta(self, columns: Indices, b: Floats, rows: Indices | None, team: Team) -> Floats:
        full = np.zeros((b.shape[1], 1 + self.edges[-1]))
        full[:, 1 + columns] = b.T
        return self._matrix(rows).products(full, team)

    def means(self, w: Floats, team: Team) -> Floats:
        return self._matrix(None).transpose_products(w[None], team)[0, 1:]

    def moments(self, w: Floats, team: Team) -> Floats:
        """Each column's mean and variance. A level's complement is added up, never subtracted."""
        mean = self.means(w, team)
        rest = 1 - mean
        for j in np.flatnonzero(mean > 0.5):
            k = int(np.searchsorted(self.edges, j, "right")) - 1
            block, own = self.blocks[k], j - self.edges[k]
            rest[j] = w @ (block.codes < own if block.steps else block.codes != own)
            mean[j] = 1 - rest[j]
        return np.array([mean, mean * rest])
