"""Rows of weight zero. They keep their places, folds and levels, but nothing in them can fail."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmpy.errors import GlmpyError
from glmpy.formula.evaluate import Scope
from glmpy.formula.functions import is_text
from glmpy.formula.syntax import Node
from glmpy.frames.missing import with_stand_ins
from glmpy.matrix.design import Block, Design
from glmpy.runtime.arrays import Floats, Mask

_WILD = 1e100  # a product of larger numbers can overflow, and infinity times no weight is NaN


def tamed(
    design: Design, y: Floats, offset: Floats | None, weights: Floats
) -> tuple[Design, Floats, Floats | None]:
    """The same, with zeros for the rows of weight zero of any block that is wild in them."""
    if weights.all():
        return design, y, offset
    idle = np.flatnonzero(weights == 0)

    def tame(block: Block) -> Block:
        dense = isinstance(block, np.ndarray)
        sizes = np.abs(block[idle] if dense else block[idle].data)
        if not ((sizes > np.float64(_WILD)) & (sizes < np.inf)).any():
            return block
        if dense:
            return np.where((weights > 0).reshape(-1, *[1] * (block.ndim - 1)), block, 0)
        return block.multiply((weights > 0)[:, None]).asformat(block.format)

    blocks = list(map(tame, design.blocks))
    if any(new is not old for new, old in zip(blocks, design.blocks, strict=True)):
        design = Design(design.n_rows, blocks)
    return design, tame(y), None if offset is None else tame(offset)


@dataclass
class IdleScope(Scope):
    """Where a variable is undefined in an `idle` row, it borrows the value of another row."""

    idle: Mask | None = None

    def value(self, node: Node) -> Any:
        try:
            return super().value(node)
        except GlmpyError:
            if self.idle is None:
                raise
        # A scope passes over the rows that it takes for missing, and still refuses the others.
        value = replace(self, idle=None, missing=self.idle, first=False, _values={}).value(node)
        if is_text(value):
            undefined = (value != value) | np.equal(value, np.array(None))
        else:
            undefined = ~np.isfinite(value)
        self._values[node] = with_stand_ins(value, undefined, self.idle)
        return self._values[node]
