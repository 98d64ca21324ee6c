"""Sums over the training rows, wherever they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from glmpy.design import Dataset, Stream
from glmpy.runtime._team import Team
from glmpy.solver.stream import one_pass

T = TypeVar("T")


def summed(data: Dataset | Stream, visit: Callable[[Dataset, int, Team], T]) -> T:
    """The sum of `visit(block, first_row, team)`. Rows in memory are one block."""
    return one_pass(data, visit, Team()) if isinstance(data, Stream) else visit(data, 0, Team())
