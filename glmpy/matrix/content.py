"""Finding the columns that arrived dense but are mostly zeros, as indicators and counts are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from glmpy.matrix.blocks import Block
from glmpy.runtime.arrays import Indices

SCATTERED = 8  # the cost of a sparse entry, in dense ones
_PROBED = 97  # rows
_LEAST_SAVED = 25_000  # dense entries, and this share of all of them, to repay the copy
_SHARE_SAVED = 0.4
_AT_ONCE = 1_000_000  # entries


def compacted(n_rows: int, blocks: Sequence[Block]) -> tuple[list[Block], Indices] | None:
    """New blocks, with the place that each of their columns had. None if they would gain little."""
    total = sum([block.size for block in blocks])
    if total < _LEAST_SAVED:
        return None
    probed = (np.arange(_PROBED) * 0.6180339887498949 % 1 * n_rows).astype(np.intp)
    costs = [_costs(block, probed) for block in blocks]
    saved = n_rows * sum([(1 - cost).sum() for cost in costs])
    if saved < max(_LEAST_SAVED, _SHARE_SAVED * total):
        return None
    kept, thin, first = [], [], 0
    for block, cost in zip(blocks, costs, strict=True):
        places, first = first + np.arange(len(cost)), first + len(cost)
        full, sparse = np.flatnonzero(cost == 1), np.flatnonzero(cost < 1)
        if len(full):
            kept.append((block[:, full] if len(sparse) else block, places[full]))
        step = max(_AT_ONCE // n_rows, 1)
        runs = np.split(sparse, np.searchsorted(sparse, range(step, len(cost), step)))
        thin += [(_sparse(block, some), places[some]) for some in runs if len(some)]
    joined = scipy.sparse.hstack([block for block, _ in thin], format="csc")
    order = np.concatenate([places for _, places in kept + thin])
    return [*(block for block, _ in kept), joined], order


def _costs(block: Block, probed: Indices) -> Block:
    """Each column's in the cheaper storage, as a share of what it is now."""
    if not isinstance(block, np.ndarray):
        return np.ones(block.shape[1])
    if block[probed[:4]].all():
        return np.ones(block.shape[1])
    sample = block if len(block) < 2 * len(probed) else block[probed]  # which is a copy
    return np.minimum(SCATTERED / len(sample) * (sample != 0).sum(axis=0, dtype=np.int16), 1)


def _sparse(block: Block, columns: Indices) -> Block:
    """Columns that ascend. They are compared where they lie, which spares a copy."""
    at = np.flatnonzero((block.T[columns[0] : columns[-1] + 1] != 0)[columns - columns[0]])
    starts = np.searchsorted(at, np.arange(len(columns) + 1) * len(block))
    rows = at - np.repeat(np.arange(len(columns)) * len(block), np.diff(starts))
    entries = block[rows, np.repeat(columns, np.diff(starts))].astype(np.float64), rows, starts
    return scipy.sparse.csc_array(entries, shape=(len(block), len(columns)))
