"""The design matrix, as dense and sparse blocks of columns that are never joined or written to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Block = Any  # a 2-D float32 or float64 array of any strides, or a canonical float64 CSR or CSC


class Design:
    """Blocks of columns, side by side in the order of the feature names."""

    def __init__(self, n_rows: int, blocks: Sequence[Block]) -> None:
        self.n_rows = n_rows
        self.blocks = tuple(blocks)
        self.n_columns: int = sum(block.shape[1] for block in self.blocks)

    @cached_property
    def checksum(self) -> Floats:
        """One number per column, not finite if the column holds a NaN or an infinity."""
        probe = np.ones(self.n_rows)
        with np.errstate(invalid="ignore"):
            return np.concatenate([np.empty(0), *(probe @ block for block in self.blocks)])

    def take(self, rows: NDArray[np.intp]) -> Design:
        """The design of some rows."""
        return Design(len(rows), [block[rows] for block in self.blocks])

    def to_array(self) -> Floats:
        """A dense copy."""
        dense = (b if isinstance(b, np.ndarray) else b.toarray() for b in self.blocks)
        return np.hstack([np.empty((self.n_rows, 0)), *dense])
