"""Columns in canonical float64 CSR or CSC arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.matrix.blocks import Block, Storage
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices


def joined(blocks: Sequence[Block]) -> Any:
    """Blocks of any kind but dense, as one sparse array."""
    if len(blocks) == 1 and scipy.sparse.issparse(blocks[0]):
        return blocks[0]
    return scipy.sparse.hstack([block.tocsr() for block in blocks], format="csr")


class Sparse(Storage):
    holds = scipy.sparse.sparray, scipy.sparse.spmatrix

    @cached_property
    def whole(self) -> Any:
        return joined(self.blocks)

    @cached_property
    def by_row(self) -> Any:
        return self.whole.tocsr()

    def eta(self, columns: Indices, b: Floats, rows: Indices | None, team: Team) -> Floats:
        x = self.whole if rows is None else self.by_row[rows]
        return ((x[:, columns] if len(columns) < x.shape[1] else x) @ b).T

    def means(self, w: Floats, team: Team) -> Floats:
        return np.concatenate([w @ block for block in self.blocks])
