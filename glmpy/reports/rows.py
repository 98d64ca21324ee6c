"""Sums over the training rows, whether they are in memory or streamed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from glmpy.design import Dataset, Stream
from glmpy.model.training import Training, changed_data
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats

# Gives the training rows, or raises an error that says what needed them.
Rows = Callable[[str], Dataset | Stream]
Visit = Callable[[Dataset], list[Any]]

_SAME_ROWS = 1e-6  # relative; far above rounding, and below what a changed value does


def summed(data: Dataset | Stream, training: Training, visit: Visit) -> list[Any]:
    """The items of `visit(block)`, each added up over the blocks of rows."""
    if isinstance(data, Dataset) and len(training.checksum):
        return visit(data)
    # Streamed rows left no checksum, so they are known by their means.
    probe = np.divide(1, training.sd, out=np.zeros_like(training.sd), where=training.sd > 0)
    checked = partial(_with_totals, visit, probe)
    *items, totals = data.reduce(checked, _added) if isinstance(data, Stream) else checked(data, 0)
    expected = training.weight * np.array([1, training.mean @ probe])
    if not np.allclose(totals, expected, _SAME_ROWS, _SAME_ROWS * training.weight):
        raise changed_data()
    return items


def _with_totals(visit: Visit, probe: Floats, block: Dataset, first_row: int) -> list[Any]:
    link = block.design.link(np.arange(len(probe)), probe[:, None], None, Team())[0]
    return [*visit(block), np.array([block.weights.sum(), link @ block.weights])]


def _added(left: list[Any], right: list[Any]) -> list[Any]:
    return [a + b for a, b in zip(left, right, strict=True)]
