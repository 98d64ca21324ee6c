"""The seam for storage: what a design asks of its columns of one kind.

A block is a 2-D value with `shape`, `size`, `**` and rows by `[]`; one that is not an array also
has `tocsr()` and `toarray()`, which is all that the solver needs of it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

Block = Any


class Storage(ABC):
    """Some blocks of one kind, side by side."""

    holds: ClassVar[Any]  # the blocks' types

    def __init__(self, n_rows: int, blocks: Sequence[Block]) -> None:
        self.n_rows, self.blocks = n_rows, blocks

    @abstractmethod
    def eta(self, columns: Indices, b: Floats, rows: Indices | None, team: Team) -> Floats:
        """(X[rows, columns] @ b).T, for all rows if `rows` is None. `columns` ascend."""

    @abstractmethod
    def means(self, w: Floats, team: Team) -> Floats:
        """w @ X, for weights that sum to 1."""
