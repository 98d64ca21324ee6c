"""Least squares from cross products. After one pass, no fold, alpha or lambda touches X again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy._arrays import Floats, Indices
from glmpy._gram import Gram
from glmpy._objective import GramObjective, GramPoint, Objective, Point
from glmpy._runtime import Team
from glmpy.design import Dataset
from glmpy.design.matrix import Design
from glmpy.errors import GlmpyError
from glmpy.solver.coefficients import Coefficients
from glmpy.solver.layout import Columns, Layout
from glmpy.solver.problem import Partition, Problem, Split
from glmpy.solver.route import Plan, Route
from glmpy.solver.sample import Sample


class RowReader:
    """Cross products of [1, y - offset, X] over chosen rows, each column less a typical value."""

    def __init__(self, data: Dataset, design: Design, with_response: bool = True) -> None:
        self.w = data.weights if data.weighted else None
        self.data, self.layout = data, Layout(design, self.w)
        y = data.response.y if data.offset is None else data.response.y - data.offset
        self.matrix = self.layout.shifted([y.reshape(len(y), -1)] if with_response else [])
        self.shift = np.concatenate([[0], self.layout.extra_shift, self.layout.shift[1:]])

    def cell_sums(self, cell: NDArray[Any] | None, cells: int, team: Team) -> Floats:
        """[cell, column, column]. A row whose cell is negative is left out."""
        if self.w is not None and not self.w.all():
            cell = np.where(self.w > 0, 0 if cell is None else cell, -1)
        codes = None if cell is None else np.ascontiguousarray(cell, np.intp)
        return Gram(self.matrix).compute(self.w, codes, cells, team)


@dataclass(frozen=True)
class Centred:
    """Means and covariances, from the sums of a matrix whose first column is ones."""

    weight: float
    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, sums: Floats) -> Centred:
        weight = float(sums[0, 0])
        if not weight > 0:
            raise GlmpyError(
                "The folds need rows of positive weight to train on, and one has none."
            )
        covariance = sums / weight
        mean, squares = covariance[0].copy(), covariance.diagonal().copy()
        with np.errstate(over="ignore", invalid="ignore"):
            covariance -= mean[:, None] * mean
            constant = covariance.diagonal() <= 1e-13 * np.minimum(squares, 1e300)
        covariance[constant] = covariance[:, constant] = mean[0] = 0
        return cls(weight, mean, covariance)


class GramRoute(Route):
    """`cells` holds the sums of some partitions' cells; any other rows come from `reader`.

    A training set's sums are added up from its cells, never subtracted from a total, so an
    outlier in the held-out fold cannot take their digits.
    """

    def __init__(
        self,
        problem: Problem,
        design: Design | None,
        columns: Columns,
        y_shift: Floats,
        cells: dict[Partition | None, Floats],
        reader: RowReader | None,
        count_rows: Callable[[Split], Any],
    ) -> None:
        super().__init__(problem, design, 0)
        self.columns, self.y_shift, self.cells, self.reader = columns, y_shift, cells, reader
        self.count_rows = count_rows
        self._latest: tuple[Split, Floats] | None = None
        self.batch = min(max(100_000 // columns.p**2, 1), 16)  # small fits leave the GIL together

    @classmethod
    def of_design(
        cls, problem: Problem, design: Design, partitions: Sequence[Partition], team: Team
    ) -> GramRoute:
        reader = RowReader(problem.dataset, design)
        cells: dict[Partition | None, Floats] = {
            p: reader.cell_sums(p.of(reader.data), p.cells, team) for p in partitions
        }

        def count_rows(split: Split) -> Any:
            return np.count_nonzero(split.weights(reader.data))

        y_shift = reader.layout.extra_shift
        return cls(problem, design, reader.layout, y_shift, cells, reader, count_rows)

    def _sums(self, split: Split, training: bool, team: Team) -> Floats:
        if split.partition is None and self.cells:
            return next(iter(self.cells.values())).sum(axis=0)
        if split.partition in self.cells:
            cells = self.cells[split.partition]
            if not training:
                return cells[split.held_out]
            share = split.trains(np.arange(len(cells))).astype(float)
            return np.dot(share, cells.reshape(len(cells), -1)).reshape(cells.shape[1:])
        assert self.reader is not None
        if split.partition is None:
            return self.reader.cell_sums(None, 1, team)[0]
        cell = split.partition.of(self.reader.data)
        chosen = split.trains(cell) if training else cell == split.held_out
        return self.reader.cell_sums(chosen - 1, 1, team)[0]

    def measure(self, split: Split, team: Team) -> Sample:
        moments, k = Centred.of(self._sums(split, True, team)), self.problem.outputs
        variance, y_mean = moments.covariance.diagonal(), moments.mean[1 : k + 1] + self.y_shift
        # From here on the last response's row and column stand for the intercept.
        mean, x_variance = moments.mean[k:].copy(), variance[k:].copy()
        mean[0] = x_variance[0] = 0
        rows = int(self.count_rows(split))
        sample = Sample(self.problem, self.columns, split, moments.weight, rows, mean, x_variance)
        y_shift, y_scale = sample.scale_response(y_mean, variance[1 : k + 1])
        sample.standardize()
        gram, xy = moments.covariance[k:, k:], moments.covariance[1 : k + 1, k:]
        yy = variance[1 : k + 1] + (y_mean - y_shift) ** 2
        if not self.problem.intercept:
            level = mean - sample.centre
            gram, xy = gram + level[:, None] * level, xy + y_mean[:, None] * level
        gram, xy = gram * sample.scale, xy * sample.scale / y_scale[:, None]
        gram *= sample.scale[:, None]
        gram[0] = gram[:, 0] = xy[:, 0] = 0
        gram[0, 0] = 1
        sample.data = gram, xy, float((yy / y_scale**2).sum())
        return sample

    def objective(self, plans: Sequence[Plan], team: Team) -> tuple[Objective, list[Point]]:
        return GramObjective(team), [GramPoint(plan.penalty, *plan.sample.data) for plan in plans]

    def cross_products(self, sample: Sample, columns: Indices, team: Team) -> Floats:
        chosen = np.concatenate([[0], columns])
        return sample.data[0][np.ix_(chosen, chosen)]

    def sums_are_cheaper(self, split: Split) -> bool:
        """For scoring fits, than the rows that are held out."""
        assert split.partition is not None
        return self.design is None or self.design.stored > split.partition.cells * self.columns.p**2

    def held_out_sums(self, split: Split, team: Team) -> Floats:
        latest = self._latest  # a fold's alphas mostly come together
        if latest is None or latest[0] is not split:
            latest = self._latest = split, self._sums(split, False, team)
        return latest[1]

    def squared_error(self, sums: Floats, fits: Coefficients) -> Floats:
        """Each fit's weighted sum of squared residuals, v'Sv with v = (b0, -1, b)."""
        k, stored = self.problem.outputs, self.columns.stored_index(fits.columns)
        parts = np.zeros((1 + k + len(stored), len(fits), k))
        parts[0], parts[k + 1 :] = fits.intercepts - self.y_shift, fits.beta
        for output in range(k):
            parts[1 + output, :, output] = -1
        v = parts.reshape(len(parts), -1)
        v[0] += self.columns.shift[stored] @ v[k + 1 :]
        if len(v) < len(sums) or self.columns.order is not None:
            chosen = np.concatenate([np.arange(k + 1), stored + k])
            sums = sums[chosen][:, chosen]
        return np.maximum(np.einsum("ij,ij->j", sums @ v, v), 0).reshape(-1, k).sum(axis=1)
