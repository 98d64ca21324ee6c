"""Least squares from cross products. After one pass, no fold, alpha or lambda touches X again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from glmpy.matrix.design import Design
from glmpy.matrix.layout import Columns, typical_rows
from glmpy.model.coefficients import Coefficients
from glmpy.newton._objective import GramObjective, GramPoint, Objective, Point
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.solver.moments import CellSums, Centred, RowReader
from glmpy.solver.problem import Partition, Problem, Split
from glmpy.solver.route import Route, SequenceRequest
from glmpy.solver.training_set import TrainingSet, far_from_zero

FEW_PRODUCTS = 400_000  # which take less time than asking for the rows
_CANCELLED = 1e-9  # of the response's squares: a smaller error has lost too many digits to them


class GramRoute(Route):
    """`cells` holds the sums of some partitions' cells; any other rows come from `reader`."""

    def __init__(
        self,
        problem: Problem,
        design: Design | None,
        columns: Columns,
        cells: dict[Partition | None, CellSums],
        reader: RowReader | None,
        count_rows: Callable[[Split], Any],
    ) -> None:
        super().__init__(problem, design)
        self.columns, self.cells, self.reader = columns, cells, reader
        self.count_rows = count_rows
        self._latest: tuple[Split, CellSums] | None = None
        self.batch = min(max(100_000 // columns.p**2, 1), 16)  # small fits leave the GIL together

    @classmethod
    def of_design(
        cls, problem: Problem, design: Design, partitions: Sequence[Partition], w: Any, team: Team
    ) -> GramRoute:
        data = problem.dataset
        reader = RowReader(data, design, typical_rows(design.n_rows, w), True)
        cells: dict[Partition | None, CellSums] = {
            p: reader.cell_sums(p.of(data), p.cells, team) for p in partitions
        }

        def count_rows(split: Split) -> Any:
            return np.count_nonzero(split.weights(data))

        return cls(problem, design, reader.layout, cells, reader, count_rows)

    def _moments(self, split: Split, team: Team) -> Centred:
        cells = self.cells.get(split.partition)
        if split.partition is None and self.cells:
            cells = next(iter(self.cells.values()))
        if cells is not None:
            return cells.pooled(split.trains(np.arange(len(cells.sums))))
        assert self.reader is not None
        cell = None
        if split.partition is not None:
            cell = split.trains(split.partition.of(self.reader.data)) - 1
        return self.reader.cell_sums(cell, 1, team).pooled(np.ones(1, bool))

    def measure(self, split: Split, team: Team) -> TrainingSet:
        moments, k = self._moments(split, team), self.problem.outputs
        means, variance = (
            moments.origin + moments.excess,
            np.maximum(moments.covariance.diagonal(), 0),
        )
        y_mean = means[1 : k + 1]
        # From here on the last response's row and column stand for the intercept.
        mean, x_variance = means[k:].copy(), variance[k:].copy()
        mean[0] = x_variance[0] = 0
        rows = int(self.count_rows(split))
        sample = TrainingSet(
            self.problem, self.columns, split, moments.weight, rows, mean, x_variance
        )
        if split.partition is not None:  # the shifts were chosen to suit all rows
            sample.far = far_from_zero(moments.excess[k + 1 :], variance[k + 1 :], mean[1:])
        y_shift, y_scale = sample.scale_response(y_mean, variance[1 : k + 1])
        sample.standardize()
        gram, xy = moments.covariance[k:, k:], moments.covariance[1 : k + 1, k:]
        yy = variance[1 : k + 1] + (y_mean - y_shift) ** 2
        if not self.problem.intercept:
            gram, xy = gram + mean[:, None] * mean, xy + y_mean[:, None] * mean
        gram, xy = gram * sample.scale, xy * sample.scale / y_scale[:, None]
        gram *= sample.scale[:, None]
        gram[0] = gram[:, 0] = xy[:, 0] = 0
        gram[0, 0] = 1
        sample.data = gram, xy, float((yy / y_scale**2).sum())
        return sample

    def fit_nulls(self, samples: list[TrainingSet], team: Team) -> None:
        """If every column is penalized, the null fit is 0, as the response has been centred."""
        others = []
        for sample in samples:
            if not sample.l1[1:].all():
                others.append(sample)
                continue
            _, xy, yy = sample.data
            sample.null, sample.null_loss = np.zeros(xy.shape), yy / 2
            sample.take_gradient(-xy * (sample.usable_scale > 0))
        if others:
            super().fit_nulls(others, team)

    def objective(
        self, plans: Sequence[SequenceRequest], team: Team
    ) -> tuple[Objective, list[Point]]:
        return GramObjective(team), [GramPoint(plan.penalty, *plan.sample.data) for plan in plans]

    def cross_products(self, sample: TrainingSet, columns: Indices, team: Team) -> Floats:
        chosen = np.concatenate([[0], columns])
        return sample.data[0][np.ix_(chosen, chosen)]

    def _held_out(self, split: Split, team: Team) -> CellSums:
        assert split.partition is not None
        if cells := self.cells.get(split.partition):
            chosen = slice(split.held_out, split.held_out + 1)
            return CellSums(cells.origins[chosen], cells.sums[chosen])
        assert self.reader is not None
        latest = self._latest  # a fold's alphas mostly come together
        if latest is None or latest[0] is not split:
            cell = (split.partition.of(self.reader.data) == split.held_out) - 1
            latest = self._latest = split, self.reader.cell_sums(cell, 1, team)
        return latest[1]

    def held_out_errors(self, split: Split, fits: Coefficients, team: Team) -> Floats | None:
        """Each fit's weighted sum of squared residuals, and last, the weight held out.

        None if the rows themselves would give them sooner, or with more digits.
        """
        assert split.partition is not None
        products = split.partition.cells * self.columns.p**2
        free = FEW_PRODUCTS if split.partition in self.cells else 0
        if self.design and products > self.design.stored + free:
            return None
        cell = self._held_out(split, team)
        sums, origin = cell.sums[0], cell.origins[0]
        errors = self._squared_error(sums, origin, fits)
        squares = sums.diagonal()[1 : 1 + self.problem.outputs].sum()
        if self.design and not errors.min() >= _CANCELLED * squares:
            return None
        return np.append(errors, sums[0, 0])

    def _squared_error(self, sums: Floats, origin: Floats, fits: Coefficients) -> Floats:
        """v'Sv with v = (b0, -1, b)."""
        k, stored = self.problem.outputs, self.columns.stored_index(fits.columns)
        parts = np.zeros((1 + k + len(stored), len(fits), k))
        parts[0], parts[k + 1 :] = fits.intercepts - origin[1 : k + 1], fits.beta
        for output in range(k):
            parts[1 + output, :, output] = -1
        v = parts.reshape(len(parts), -1)
        v[0] += origin[stored + k] @ v[k + 1 :]
        if len(v) < len(sums) or self.columns.order is not None:
            chosen = np.concatenate([np.arange(k + 1), stored + k])
            sums = sums[chosen][:, chosen]
        return np.maximum(np.einsum("ij,ij->j", sums @ v, v), 0).reshape(-1, k).sum(axis=1)
