"""The design matrix, as dense and sparse blocks of columns that are never joined or written to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.matrix._matrix import Matrix
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.parallel import team_for

Block = Any  # a 2-D float32 or float64 array of any strides, or a canonical float64 CSR or CSC

_PROBE = 1 + np.arange(4099) * 0.6180339887498949 % 1  # uneven, so that reordered rows show too


def checksum(n_rows: int, blocks: Sequence[Block], n_jobs: int | None = 1) -> Floats:
    """One number per column, which changes with its values and is not finite if one is not."""
    if not (n_rows and blocks):
        return np.zeros(sum(block.shape[1] for block in blocks))
    probe = _PROBE[:n_rows].copy()
    if n_rows > len(_PROBE):
        # Tiles of it, on a ramp so that they differ.
        firsts, within = np.arange(0, n_rows, len(probe)), np.arange(len(probe))
        probe = (firsts[:, None] / (n_rows - 1) + (probe + within / (n_rows - 1))).ravel()[:n_rows]
    probe *= 1 / probe.sum()
    design = Design(n_rows, blocks)
    with team_for(design.stored, n_jobs) as team:
        sums = design.dense.moments(probe, 0, team)[0, 1:]
    if design.sparse_blocks:
        sums = np.concatenate([sums, *(probe @ block for block in design.sparse_blocks)])
    return sums if design.position is None else sums[design.position]


class Design:
    """Blocks of columns, side by side in the order of the feature names."""

    def __init__(self, n_rows: int, blocks: Sequence[Block], n_jobs: int | None = 1) -> None:
        self.n_rows = n_rows
        self.n_jobs = n_jobs  # for the checksum
        self.blocks = tuple(blocks)
        self.n_columns: int = sum([block.shape[1] for block in self.blocks])
        self.dense_blocks = [block for block in self.blocks if isinstance(block, np.ndarray)]
        self.sparse_blocks = [block for block in self.blocks if not isinstance(block, np.ndarray)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Design, (self.n_rows, self.blocks)

    @cached_property
    def checksum(self) -> Floats:
        return checksum(self.n_rows, self.blocks, self.n_jobs)

    @cached_property
    def stored(self) -> int:
        """How many numbers the blocks hold."""
        return sum([block.size for block in self.blocks])

    @cached_property
    def dense(self) -> Matrix:
        return Matrix(self.n_rows, self.dense_blocks)

    @cached_property
    def sparse(self) -> Any:
        """The sparse blocks as one CSR matrix."""
        blocks = [scipy.sparse.csr_array(block) for block in self.sparse_blocks]
        return blocks[0] if len(blocks) == 1 else scipy.sparse.hstack(blocks, format="csr")

    @cached_property
    def position(self) -> Indices | None:
        """Each column's place once the dense ones are put first; None if they are already."""
        if not (self.dense_blocks and self.sparse_blocks):
            return None
        is_sparse = [not isinstance(block, np.ndarray) for block in self.blocks]
        flags = np.repeat(is_sparse, [block.shape[1] for block in self.blocks])
        return np.argsort(np.argsort(flags, kind="stable"))

    def link(self, columns: Indices, b: Floats, rows: Indices | None, team: Team) -> Floats:
        """(X[rows, columns] @ b).T, for all rows if `rows` is None. `columns` ascend."""
        if not self.sparse_blocks:
            return self.dense.link(rows, columns + 1, b, team)
        if self.position is not None:
            order = np.argsort(self.position[columns])
            columns, b = self.position[columns][order], b[order]
        first_sparse = self.dense.p - 1
        split = np.searchsorted(columns, first_sparse)
        eta = self.dense.link(rows, columns[:split] + 1, b[:split], team)
        sparse = self.sparse_blocks[0] if len(self.sparse_blocks) == 1 else self.sparse
        if rows is not None:
            sparse = self.sparse[rows]
        if len(columns) - split < sparse.shape[1]:
            sparse = sparse[:, columns[split:] - first_sparse]
        eta += (sparse @ b[split:]).T
        return eta

    def take(self, rows: Indices) -> Design:
        """The design of some rows."""
        return Design(len(rows), [block[rows] for block in self.blocks])

    def to_array(self) -> Floats:
        """A dense copy."""
        dense = (b if isinstance(b, np.ndarray) else b.toarray() for b in self.blocks)
        return np.hstack([np.empty((self.n_rows, 0)), *dense])


class Mapped(Design):
    """The design `inner @ mapping`, for predictions. Multiplied out, it could be dense."""

    def __init__(self, inner: Design, mapping: Any) -> None:
        super().__init__(inner.n_rows, inner.blocks)
        self.inner, self.mapping, self.n_columns = inner, mapping, mapping.shape[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Mapped, (self.inner, self.mapping)

    def link(self, columns: Indices, b: Floats, rows: Indices | None, team: Team) -> Floats:
        mapping = self.mapping[:, columns]
        used = np.flatnonzero(np.diff(mapping.indptr))
        return self.inner.link(used, np.ascontiguousarray(mapping[used] @ b), rows, team)

    def take(self, rows: Indices) -> Design:
        return Mapped(self.inner.take(rows), self.mapping)

    def to_array(self) -> Floats:
        return np.asarray(self.inner.to_array() @ self.mapping)
