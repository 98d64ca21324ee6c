"""What is to be solved: the data and the model, the training sets, and the paths wanted of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.design import Dataset, Response, Stream
from glmpy.families.base import BaseFamily
from glmpy.losses._loss import Loss
from glmpy.model.coefficients import Coefficients
from glmpy.model.options import Options
from glmpy.penalty.carried import carried
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime.arrays import Floats, Indices
from glmpy.solver.bookmark import Bookmark


@dataclass(frozen=True, eq=False)
class Problem:
    data: Dataset | Stream
    family: BaseFamily
    options: Options
    penalties: PenaltySpec

    @property
    def dataset(self) -> Dataset:
        """The data, where it is known to be in memory."""
        assert isinstance(self.data, Dataset)
        return self.data

    @property
    def outputs(self) -> int:
        return self.data.spec.outcome.n_outputs or 1

    @property
    def is_cox(self) -> bool:
        return self.family.response_kind == "survival"

    @property
    def intercept(self) -> bool:
        """Whether the solver has one. One that changes no prediction still helps Newton's model."""
        return self.data.spec.intercept or not self.family.has_intercept

    def relearnt(self, split: Split) -> Problem:
        """With the design that the split's training rows give, whose columns may be its own."""
        whole = self.dataset
        data = whole.relearnt(split.weights(whole) > 0)
        if data.spec is whole.spec:
            return replace(self, data=data)
        return replace(self, data=data, penalties=carried(self.penalties, whole.spec, data.spec))


def loss_on(data: Dataset, family: BaseFamily, y_shift: Floats | None) -> Loss:
    """The loss that the solver sees. Given a shift, it and the offset come off the response."""
    if y_shift is None:
        return family.loss(data.response, data.offset)
    y = data.response.y if data.offset is None else data.response.y - data.offset
    return family.loss(Response(y - y_shift), None)


@dataclass(frozen=True, eq=False)
class Partition:
    """Each row's cell, of `cells`; for streamed rows, a function of a block and its place."""

    cells: int
    cell: NDArray[Any] | Callable[[Dataset, int], Indices]

    def of(self, block: Dataset, first_row: int = 0) -> NDArray[Any]:
        return self.cell(block, first_row) if callable(self.cell) else self.cell


@dataclass(frozen=True, eq=False)
class Split:
    """One cell is held out, and perhaps another left unused. With no partition, all rows train."""

    number: int = -1
    label: Any = None
    partition: Partition | None = None
    held_out: int = -1
    unused: int = -1
    repeat: int = 0

    def trains(self, cell: NDArray[Any]) -> NDArray[np.bool_]:
        return (cell != self.held_out) & (cell != self.unused)

    def weights(self, block: Dataset, first_row: int = 0) -> Floats:
        if self.partition is None:
            return block.weights
        return block.weights * self.trains(self.partition.of(block, first_row))

    def test_rows(self, block: Dataset, first_row: int = 0) -> Indices:
        assert self.partition is not None
        return np.flatnonzero(self.partition.of(block, first_row) == self.held_out)


ALL_ROWS = Split()


@dataclass(frozen=True, eq=False)
class PathJob:
    """One path. It starts from the null fit, or from `start`, the solution at `start_lambda`."""

    split: Split
    alpha: float
    lambdas: Floats
    patience: float | None = None  # it may end early: see `Ending`
    dfmax: int | None = None
    start: Coefficients | None = None
    start_lambda: float = np.inf
    guide: Coefficients | None = None  # the fit to all rows at these lambdas, if it is known
    finds_bottom: bool = False  # see `Coefficients.bottom`
    links_suffice: bool = False  # so a route may give `Links` for all but the last fit
    earlier: int = 0  # lambdas of the same grid that other jobs have solved, the last being `start`
    partial: bool = False  # the grid goes on after these lambdas, unless it ends early among them
    audited: bool = False  # see `Audit`
    bookmark: Bookmark | None = None  # where the path pauses, and if it is there, resumes from
