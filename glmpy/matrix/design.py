"""The design matrix, as blocks of columns that are never joined or written to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.matrix.blocks import Block, Storage
from glmpy.matrix.coded import Coded
from glmpy.matrix.content import compacted
from glmpy.matrix.dense import Dense
from glmpy.matrix.outline import Outline, outline
from glmpy.matrix.sparse import Sparse
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.parallel import team_for

STORAGES: tuple[type[Storage], ...] = (Dense, Sparse, Coded)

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
    design = Design(n_rows, blocks)
    with team_for(design.stored, n_jobs) as team:
        return design.means(probe, team)


def checksums(designs: Sequence[Design]) -> list[Floats]:
    """Of several designs on the same rows. Those that have none yet get theirs in one pass."""
    if new := [design for design in designs if "checksum" not in vars(design)]:
        blocks = [block for design in new for block in design.blocks]
        sums = checksum(new[0].n_rows, blocks, new[0].n_jobs)
        for design in new:
            design.checksum, sums = sums[: design.n_columns], sums[design.n_columns :]
    return [design.checksum for design in designs]


class Design:
    """Blocks of columns, side by side in the order of the feature names, unless they have an
    `order`: the place among those names of each of their columns.
    """

    def __init__(
        self,
        n_rows: int,
        blocks: Sequence[Block],
        n_jobs: int | None = 1,
        order: Indices | None = None,
    ) -> None:
        self.n_rows, self.blocks, self.order = n_rows, tuple(blocks), order
        self.n_jobs = n_jobs  # for the checksum
        self.n_columns: int = sum([block.shape[1] for block in self.blocks])

    def __reduce__(self) -> tuple[Any, ...]:
        return Design, (self.n_rows, self.blocks, 1, self.order)

    @cached_property
    def checksum(self) -> Floats:
        return checksum(self.n_rows, self.blocks, self.n_jobs)

    @cached_property
    def stored(self) -> int:
        """How many numbers the blocks hold."""
        return sum([block.size for block in self.blocks])

    @cached_property
    def is_dense(self) -> bool:
        return all(isinstance(block, Dense.holds) for block in self.blocks)

    @property
    def _places(self) -> Indices:
        return np.arange(self.n_columns) if self.order is None else self.order

    @cached_property
    def outline(self) -> Outline:
        return outline(self.n_rows, self.blocks, self._places)

    @cached_property
    def parts(self) -> list[tuple[Storage, Indices]]:
        """The blocks of each kind that there is, and the design's column for each of theirs."""
        columns = self._places
        if self.is_dense:
            return [(Dense(self.n_rows, self.blocks), columns)]
        widths, parts = [block.shape[1] for block in self.blocks], []
        for kind in STORAGES:
            if any(held := [isinstance(block, kind.holds) for block in self.blocks]):
                blocks = [block for block, own in zip(self.blocks, held, strict=True) if own]
                parts.append((kind(self.n_rows, blocks), columns[np.repeat(held, widths)]))
        return parts

    @cached_property
    def _compacted(self) -> Design | None:
        found = compacted(self.n_rows, self.blocks) if self.order is None else None
        return found and Design(self.n_rows, found[0], order=found[1])

    @property
    def by_content(self) -> Design:
        """The same columns, stored sparse where they are mostly zeros, if that pays."""
        return self._compacted or self

    def link(self, columns: Indices, b: Floats, rows: Indices | None, team: Team) -> Floats:
        """(X[rows, columns] @ b).T, for all rows if `rows` is None. `columns` ascend."""
        if len(self.parts) == 1 and self.order is None:
            return np.ascontiguousarray(self.parts[0][0].eta(columns, b, rows, team))
        place = np.full(self.n_columns, -1)
        place[columns] = np.arange(len(columns))
        eta = np.zeros((b.shape[1], self.n_rows if rows is None else len(rows)))
        for storage, own in self.parts:
            if len(used := np.flatnonzero(place[own] >= 0)):
                eta += storage.eta(used, b[place[own[used]]], rows, team)
        return eta

    def means(self, w: Floats, team: Team) -> Floats:
        """Of the columns, under weights of any positive total."""
        w, means = w * (1 / w.sum()), np.empty(self.n_columns)
        for storage, columns in self.parts:
            means[columns] = storage.means(w, team)
        return means

    def take(self, rows: Indices) -> Design:
        """The design of some rows."""
        return Design(len(rows), [block[rows] for block in self.blocks], order=self.order)

    def to_array(self) -> Floats:
        """A dense copy."""
        dense = (b if isinstance(b, Dense.holds) else b.toarray() for b in self.blocks)
        array = np.hstack([np.empty((self.n_rows, 0)), *dense])
        return array if self.order is None else array[:, np.argsort(self.order)]

    def to_sparse(self) -> Any:
        """A CSC copy."""
        blocks = [b if isinstance(b, Dense.holds) else b.tocsr() for b in self.blocks]
        parts = [scipy.sparse.csc_array(part) for part in ((self.n_rows, 0), *blocks)]
        array = scipy.sparse.hstack(parts, format="csc", dtype=np.float64)
        return array if self.order is None else array[:, np.argsort(self.order)]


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

    def to_sparse(self) -> Any:
        return (self.inner.to_sparse() @ self.mapping).tocsc()
