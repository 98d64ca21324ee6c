"""Streamed rows with many coded or sparse columns, of which no square matrix is formed.

Passes give exact losses and gradients. Hessians, which only steer, are tables of a weighted sample
of the rows. It has a few dozen rows for each column, and all the rows of a rare level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.design import Dataset
from glmpy.errors import GlmpyError
from glmpy.matrix.coded import Codes
from glmpy.matrix.design import Design
from glmpy.matrix.layout import Layout, typical_rows
from glmpy.newton._objective import Objective, Point
from glmpy.newton._rows import StreamObjective
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.solver.moments import Centred, check_some_weight, less_offset, recentred
from glmpy.solver.passes import TableRoute
from glmpy.solver.problem import ALL_ROWS, Problem, Split, loss_on
from glmpy.solver.route import Route, SequenceRequest, numbered
from glmpy.solver.stream import Evaluation, StreamRoute, Trained
from glmpy.solver.training_set import TrainingSet

_ROWS_PER_COLUMN = 64  # of the sample, whose curvatures are then within about a third
_LEAST_ROOM = 2**28  # bytes, for the fits that share a pass
_BYTES_PER_COLUMN = 480  # of one fit


@dataclass(frozen=True)
class Spreads:
    """The weight of some rows, and each column's mean and variance in them."""

    weight: float
    mean: Any = 0.0
    variance: Any = 0.0

    def __add__(self, other: Spreads) -> Spreads:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        own, share = self.weight / weight, other.weight / weight
        with np.errstate(over="ignore", invalid="ignore"):
            variance = own * self.variance + share * other.variance + own * share * gap * gap
        return Spreads(weight, self.mean + share * gap, variance)

    @classmethod
    def of(cls, design: Design, w: Floats, team: Team) -> Spreads:
        if not (weight := float(w.sum())):
            return cls(0.0)
        layout = Layout(design, typical_rows(design.n_rows, w), by_row=True)
        layout.pack(team)
        mean, variance = layout.moments(layout.matrix(by_column=True), w / weight, team)
        return cls(weight, layout.given(mean + layout.shift), layout.given(variance))


@dataclass(frozen=True)
class CellSpreads:
    cells: list[Spreads]

    def __add__(self, other: CellSpreads) -> CellSpreads:
        return CellSpreads(list(map(add, self.cells, other.cells)))

    def pooled(self, split: Split) -> Spreads:
        chosen = np.flatnonzero(split.trains(np.arange(len(self.cells))))
        total = reduce(add, [self.cells[k] for k in chosen], Spreads(0.0))
        check_some_weight(total.weight)
        return total


class WideStreamRoute(StreamRoute):
    """Each path goes from one lambda to the next, since many fits cost more than their passes."""

    side_by_side = False

    @staticmethod
    def summed(
        block: Dataset, cells: Sequence[tuple[Indices, int]], with_response: bool, team: Team
    ) -> list[Any]:
        """The last column is the response less the offset, if that is wanted."""
        blocks = [*block.design.blocks, *([less_offset(block)] if with_response else [])]
        design, w = Design(block.design.n_rows, blocks), block.weights

        def spreads(rows: Indices) -> Spreads:
            return Spreads.of(design.take(rows), w[rows], team)

        return [
            CellSpreads([spreads(np.flatnonzero((cell == k) & (w > 0))) for k in range(count)])
            for cell, count in cells
        ]

    @staticmethod
    def check_room(problem: Problem, cells: int) -> None:
        if problem.outputs > 1 or problem.family.has_thresholds:
            raise GlmpyError(
                f"{problem.data.spec.n_columns:,} columns are too many to stream in the "
                f"{problem.family.label} family. Use fewer levels, or collect the data."
            )

    def _arrange(self, split: Split) -> None:
        total, p = self._spreads(ALL_ROWS), self.stream.spec.n_columns
        squares = total.weight * (total.variance + total.mean**2)[:p]
        chance = partial(_chance, total.weight, 1 / np.where(squares > 0, squares, np.inf))
        rows = self.stream.sampled(chance)
        self.rows = replace(rows, weights=rows.weights / chance(rows), weighted=True)
        problem = replace(self.problem, data=self.rows)
        self.held = TableRoute(problem, rows.design, split.weights(self.rows), 0, Team())
        self.columns = self.held.columns
        room = max(self.problem.options.memory_limit // 3, _LEAST_ROOM)
        self.batch = max(room // (_BYTES_PER_COLUMN * self.columns.p), 1)

    def _spreads(self, split: Split) -> Spreads:
        return self._cells(split).pooled(split)

    def _centred(self, split: Split) -> Centred:
        total, p = self._spreads(split), self.stream.spec.n_columns
        mean, variance = (self.columns.stored(x[:p], 0) for x in (total.mean, total.variance))
        return Centred(total.weight, mean, 0 * mean, scipy.sparse.diags_array(variance))

    def _start(self, sample: TrainingSet) -> None:
        if not self.problem.family.least_squares:
            super()._start(sample)
            return
        total = self._spreads(sample.split)
        sample.scale_response(total.mean[-1:], total.variance[-1:])
        sample.standardize()

    def cross_products(self, sample: TrainingSet, columns: Indices, team: Team) -> Floats:
        sums = self.held.columns.cross_products(columns, self._weights(sample), team)
        return recentred(sums, np.concatenate([[0], sample.centre[columns]]))

    def _weights(self, sample: TrainingSet) -> Floats:
        return sample.split.weights(self.rows) / sample.weight

    def objective(
        self, plans: Sequence[SequenceRequest], team: Team
    ) -> tuple[Objective, list[Point]]:
        samples = list(dict.fromkeys(plan.sample for plan in plans))
        numbers, kins = numbered([p.sample for p in plans]), numbered([p.kin for p in plans])
        weights = [self._weights(sample) for sample in samples]
        losses = [loss_on(self.rows, s.problem.family, s.y_shift) for s in samples]
        points = [
            Point(plan.penalty, weights[k], k, kin, losses[k])
            for plan, k, kin in zip(plans, numbers, kins, strict=True)
        ]
        shared = weights[0] if len(samples) == 1 else self.held.w
        models = self.held.tabled(losses[0], shared, len(plans), max(kins) + 1, team)
        one_pass = partial(self._evaluate, samples, team)
        return StreamObjective(one_pass, len(plans), 1, self.columns.p, team, models), points

    def _evaluate(
        self, samples: list[TrainingSet], team: Team, b: Floats, numbers: Indices, *rest: Any
    ) -> tuple[Any, ...]:
        columns, gauged = self.columns, rest[-1]
        shift = np.concatenate([[0], columns.given(columns.shift)])
        b = np.concatenate([b[..., :1], columns.given(b)], axis=-1)
        asked = Evaluation(shift, list(map(Trained.of, samples)), b, numbers.copy(), [], gauged)
        losses, gradients, gauges = self.derivatives(asked, samples, team)
        return losses, gradients[..., columns.stored(np.arange(1, len(shift)), 0)], gauges, {}

    paths = Route.paths


def _chance(weight: float, rarity: Floats, block: Dataset) -> Floats:
    """Of each row's being sampled: in proportion to its shares of the columns' squares."""
    with np.errstate(over="ignore", invalid="ignore"):
        squares = [b if isinstance(b, Codes) else b * b for b in block.design.blocks]
        design, columns = Design(block.design.n_rows, squares), np.arange(len(rarity))
        shares = design.link(columns, rarity[:, None], None, Team())[0] + 1 / weight
        return np.where(block.weights > 0, np.fmin(_ROWS_PER_COLUMN * block.weights * shares, 1), 0)
