"""Streamed rows with many coded or sparse columns, of which no square matrix is formed.

Passes give exact losses and gradients. Hessians, which only steer, are tables of a weighted sample
of the rows. It has a few dozen rows for each column, and all the rows of a rare level.
Each pass rakes its weights towards the Hessian's true diagonal, where chance errs the most.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.design import Dataset
from glmpy.errors import GlmpyError
from glmpy.matrix.design import Design
from glmpy.matrix.layout import Layout, typical_rows
from glmpy.matrix.table import Table
from glmpy.model.coefficients import Coefficients
from glmpy.newton._objective import Objective, Point
from glmpy.newton._rows import SampleObjective, StreamObjective
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.solver.moments import Centred, check_some_weight, less_offset, recentred
from glmpy.solver.passes import TableRoute
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem, Split, loss_on
from glmpy.solver.route import Route, SequenceRequest, numbered
from glmpy.solver.stream import Evaluation, StreamRoute, Sums, Trained, block_derivatives, one_pass
from glmpy.solver.training_set import TrainingSet

_ROWS_PER_COLUMN = 32  # of the sample
_RAKINGS, _MOST_RAKED = 3, 10  # rounds after each pass, and the largest ratio in one
_STIFFER = 1.4  # a fit's own table, which it asks for when steps may have overshot
_LEAST_ROOM = 160_000_000  # bytes, for the fits that share a pass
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
    """Its fits take so much memory that few can share a pass, and fewer still a table."""

    side_by_side = False
    lambdas_in_kin = 20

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
        kins = [0] * len(plans) if self.problem.family.least_squares else kins
        weights = [self._weights(sample) for sample in samples]
        stiff = [_STIFFER * w for w in weights]
        losses = [loss_on(self.rows, s.problem.family, s.y_shift) for s in samples]
        points = [
            Point(plan.penalty, stiff[k], k, kin, losses[k])
            for plan, k, kin in zip(plans, numbers, kins, strict=True)
        ]
        passes, held = _Passes(self, samples, team), self.held
        shape = losses[0], weights[0] if len(samples) == 1 else held.w, len(plans), max(kins) + 1
        models = SampleObjective(passes.tabulate, held.cost, held.matrix, None, *shape, team)
        return StreamObjective(passes, len(plans), 1, self.columns.p, team, models), points

    def paths(
        self, jobs: Sequence[PathJob], samples: Sequence[TrainingSet], team: Team
    ) -> Iterator[Coefficients]:
        """A lambda takes about half the passes if it follows another, and not stands beside it."""
        beside = len(jobs) <= self.batch / 4
        return (StreamRoute if beside else Route).paths(self, jobs, samples, team)


class _Passes:
    """Evaluates a batch, and rakes the sample to suit the fit that has moved furthest."""

    def __init__(self, route: WideStreamRoute, samples: list[TrainingSet], team: Team) -> None:
        self.route, self.training, self.team = route, list(map(Trained.of, samples)), team
        self.raked = np.ones(len(route.rows.weights))
        self.squares, self.sd = _squares(route.rows.design), samples[0].sd
        self.goal: tuple[Floats, Floats] | None = None  # the sample's curvatures, and the diagonal

    def __call__(
        self, b: Floats, samples: Indices, kins: Indices, alone: Indices, gauged: bool
    ) -> tuple[Any, ...]:
        columns, rows = self.route.columns, self.route.rows
        fit = int(np.argmax(np.abs(b[:, 0]) @ self.sd))
        shift = np.concatenate([[0], columns.given(columns.shift)])
        b = np.concatenate([b[..., :1], columns.given(b)], axis=-1)
        asked = Evaluation(shift, self.training, b, samples.copy(), [], gauged)
        visit = partial(_derivatives, asked, fit)
        losses, gradients, gauges, diagonal = one_pass(self.route.stream, visit, self.team).arrays
        own = self.training[samples[fit]]
        w = own.split.weights(rows) / own.weight
        self.goal = _curvatures(asked, fit, rows, w, self.team), diagonal
        return losses, gradients[..., columns.stored(np.arange(1, len(shift)), 0)], gauges, {}

    def tabulate(self, h: Floats, team: Team) -> Table:
        if goal := self.goal:
            self.goal = None
            for _ in range(_RAKINGS):
                self._rake(*goal, team)
        return self.route.held.tabulate(h * self.raked, team)

    def _rake(self, h: Floats, diagonal: Floats, team: Team) -> None:
        """A row takes the ratios of its columns, the more so as it has a larger share in them."""
        with np.errstate(all="ignore"):
            found = _sums(self.squares, h * self.raked, team)
            known = (found > 0) & np.isfinite(found * diagonal)
            logs = np.log(np.clip(diagonal / found, 1 / _MOST_RAKED, _MOST_RAKED))
            b = np.where(known, [logs / found, 1 / found], 0).T
            total, shares = self.squares.link(np.arange(len(b)), b.copy(), None, team)
            self.raked *= np.exp(np.nan_to_num(total / shares, posinf=0, neginf=0))


def _derivatives(asked: Evaluation, fit: int, block: Dataset, first_row: int, team: Team) -> Sums:
    """`block_derivatives`, and the diagonal of one fit's Hessian in the user's columns."""
    w = asked.weights(block, first_row)
    h = _curvatures(asked, fit, block, w[asked.samples[fit]], team)
    diagonal = _sums(_squares(block.design), h, team)
    return Sums((*block_derivatives(asked, block, w, team).arrays, diagonal))


def _curvatures(asked: Evaluation, fit: int, block: Dataset, w: Floats, team: Team) -> Floats:
    own, b = asked.training[asked.samples[fit]], asked.b[fit, 0]
    if own.family.least_squares:
        return w
    eta = block.design.link(np.arange(len(b) - 1), b[1:, None], None, team)
    eta += b[0] - b @ asked.shift
    if own.y_shift is None and block.offset is not None:
        eta += block.offset
    return loss_on(block, own.family, own.y_shift).derivatives(eta, w)[1][0]


def _squares(design: Design) -> Design:
    with np.errstate(over="ignore"):
        return Design(design.n_rows, [block**2 for block in design.blocks])


def _sums(design: Design, w: Floats, team: Team) -> Floats:
    total = w.sum()
    return total * design.means(w, team) if 0 < total < np.inf else np.zeros(design.n_columns)


def _chance(weight: float, rarity: Floats, block: Dataset) -> Floats:
    """Of each row's being sampled: in proportion to its shares of the columns' squares."""
    columns, w = np.arange(len(rarity)), block.weights
    with np.errstate(over="ignore", invalid="ignore"):
        shares = _squares(block.design).link(columns, rarity[:, None], None, Team())[0] + 1 / weight
        return np.where(w > 0, np.fmin(_ROWS_PER_COLUMN * w * shares, 1), 0)
