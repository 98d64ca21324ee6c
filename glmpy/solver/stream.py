"""Rows that are read in blocks: the same sums as in memory, added up over a pass."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from glmpy.design import Dataset, Stream
from glmpy.errors import GlmpyError
from glmpy.families.base import BaseFamily
from glmpy.losses._loss import Loss
from glmpy.matrix.layout import Columns, Layout, typical_rows
from glmpy.model.coefficients import Coefficients
from glmpy.newton._objective import Objective, Point
from glmpy.newton._rows import StreamObjective
from glmpy.newton._sums import RowSums
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.parallel import one_blas_thread
from glmpy.solver.choice import cross_products_fit
from glmpy.solver.gram import GramRoute
from glmpy.solver.moments import CellSums, Centred, RowReader, recentred
from glmpy.solver.passes import offset_squares
from glmpy.solver.problem import ALL_ROWS, Partition, PathJob, Problem, Split, loss_on
from glmpy.solver.route import Route, SequenceRequest, cut_at_end, numbered
from glmpy.solver.training_set import TrainingSet, far_from_zero

T = TypeVar("T")
_MOST_COEFFICIENTS = 4000
_FITS_AT_ONCE = 48
_NEAR = 10  # standard deviations from 0, within which a column needs no shift


class _OnBlock:
    """`visit(block, first_row, team)`. Only the thread that owns the team may use it."""

    def __init__(self, visit: Callable[[Dataset, int, Team], Any], team: Team | None) -> None:
        self.visit, self.team, self.owner = visit, team, (os.getpid(), threading.get_ident())

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnBlock, (self.visit, None)

    def __call__(self, block: Dataset, first_row: int) -> Any:
        at_home = self.owner == (os.getpid(), threading.get_ident())
        with one_blas_thread:
            return self.visit(block, first_row, self.team if self.team and at_home else Team())


def one_pass(data: Dataset | Stream, visit: Callable[[Dataset, int, Team], T], team: Team) -> T:
    """The sum of `visit(block, first_row, team)` over the blocks. Rows in memory are one block."""
    return data.reduce(_OnBlock(visit, team)) if isinstance(data, Stream) else visit(data, 0, team)


@dataclass(frozen=True)
class Sums:
    """Arrays that add elementwise."""

    arrays: tuple[NDArray[Any], ...]

    def __add__(self, other: Sums) -> Sums:
        return Sums(tuple(a + b for a, b in zip(self.arrays, other.arrays, strict=True)))


@dataclass(frozen=True)
class Moments:
    """For each partition, its cells' sums of columns, their family's sums, their counts of rows
    with weight, and their offsets' squares.
    """

    cells: list[Any]  # as a route has `summed` them
    family_sums: Sums
    counts: Sums
    offsets: Sums

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            [a + b for a, b in zip(self.cells, other.cells, strict=True)],
            self.family_sums + other.family_sums,
            self.counts + other.counts,
            self.offsets + other.offsets,
        )


def _training(split: Split, partitions: Sequence[Partition], sums: Sequence[Floats]) -> Floats:
    """The total over a split's training cells, of sums that are by partition and cell."""
    cells = sums[partitions.index(split.partition) if split.partition else 0]
    return cells[split.trains(np.arange(len(cells)))].sum(axis=0)


def _in_user_order(layout: Layout, values: Floats, lead: int, axes: Sequence[int]) -> Floats:
    """Along `axes`, spread the stored columns that follow the first `lead` over the user's."""
    for axis in axes if layout.order is not None else ():
        values = np.moveaxis(values, axis, -1)
        values = np.concatenate([values[..., :lead], layout.given(values[..., lead - 1 :])], -1)
        values = np.moveaxis(values, -1, axis)
    return values


def _moments(
    kind: type[StreamRoute],
    family: BaseFamily,
    partitions: Sequence[Partition],
    block: Dataset,
    first_row: int,
    team: Team,
) -> Moments:
    family.check(block.weighed_response)
    w, sums, counts, offsets = block.weights, [], [], []
    pairs = [(np.asarray(p.of(block, first_row), np.intp), p.cells) for p in partitions]
    for cell, count in pairs:
        counts.append(np.bincount(cell[w > 0], minlength=count))
        weights = [] if family.least_squares else [w * (cell == k) for k in range(count)]
        sums.append(np.array([family.sums(block.response, block.offset, v) for v in weights]))
        offsets.append(np.array([offset_squares(block.offset, v) for v in weights]))
    cells = kind.summed(block, pairs, family.least_squares, team)
    return Moments(cells, Sums(tuple(sums)), Sums(tuple(counts)), Sums(tuple(offsets)))


def _one_cell(block: Dataset, first_row: int) -> Indices:
    return np.zeros(block.design.n_rows, np.intp)


def stream_route(
    problem: Problem, partitions: Sequence[Partition], kind: type[StreamRoute], team: Team
) -> Route:
    """One pass for every cell's sums. Cross products are all that least squares needs."""
    stream = problem.data
    assert isinstance(stream, Stream)
    partitions = partitions or [Partition(1, _one_cell)]
    kind.check_room(problem, sum(partition.cells for partition in partitions))
    moments = one_pass(stream, partial(_moments, kind, problem.family, partitions), team)
    if not (problem.family.least_squares and kind is StreamRoute):
        return kind(problem, stream, partitions, moments, ALL_ROWS)
    p = stream.spec.n_columns
    cells: dict[Partition | None, CellSums] = dict(zip(partitions, moments.cells, strict=True))
    rows = partial(_training, partitions=partitions, sums=moments.counts.arrays)
    return GramRoute(problem, None, Columns(p, None, np.zeros(p + 1)), cells, None, rows)


class Trained(NamedTuple):
    """What a block needs to know of a training set."""

    split: Split
    weight: float
    family: BaseFamily
    y_shift: Floats | None

    @classmethod
    def of(cls, sample: TrainingSet) -> Trained:
        return cls(sample.split, sample.weight, sample.problem.family, sample.y_shift)


def _losses(block: Dataset, training: Sequence[Trained]) -> list[Loss]:
    family = training[0].family
    if all(own.family is family and own.y_shift is None for own in training):
        return [loss_on(block, family, None)] * len(training)
    return [loss_on(block, own.family, own.y_shift) for own in training]


@dataclass(frozen=True)
class Evaluation:
    """The fits b[fit, output, column] of one pass, each on the set training[samples[fit]].

    Some are `curved`: they get a Hessian, over their own rows (True) or over all.
    """

    shift: Floats
    training: Sequence[Trained]
    b: Floats
    samples: Indices
    curved: Sequence[tuple[int, bool]]
    gauged: bool

    def weights(self, block: Dataset, first_row: int) -> Floats:
        """[training set, row], summing to 1 over all blocks."""
        return np.array([s.split.weights(block, first_row) / s.weight for s in self.training])


def _derivatives(asked: Evaluation, block: Dataset, first_row: int, team: Team) -> Sums:
    return block_derivatives(asked, block, asked.weights(block, first_row), team)


def block_derivatives(asked: Evaluation, block: Dataset, w: Floats, team: Team) -> Sums:
    """A block's share of each fit's loss, gradient and gauge, and then of the Hessians."""
    shift, b, samples, gauged = asked.shift, asked.b, asked.samples, asked.gauged
    layout = Layout(block.design, [], by_row=True, dense=shift[1:] != 0)
    layout.pack(team, layout.stored(shift[1:], 0))
    functions = _losses(block, asked.training)
    sums = RowSums(layout.matrix(), functions[0], team)
    b = np.ascontiguousarray(b[..., layout.stored(np.arange(1, len(shift)), 0)])
    runs = (slice(first, first + _FITS_AT_ONCE) for first in range(0, len(b), _FITS_AT_ONCE))
    parts = [sums.gradients(b[run], functions, w, samples[run], gauged) for run in runs]
    losses, gradients, gauges = map(np.concatenate, zip(*parts, strict=True))
    outputs, hessians = b.shape[1], []
    for fit, alone in asked.curved:
        own = w[samples[fit]]
        h = sums.hessian_at(b[fit], own if alone else block.weights, own, functions[samples[fit]])
        h = _in_user_order(layout, h.reshape(outputs, layout.p, outputs, layout.p), 1, (1, 3))
        hessians.append(h.reshape(outputs * len(shift), -1))
    return Sums((losses, _in_user_order(layout, gradients, 1, (2,)), gauges, *hessians))


class StreamRoute(Route):
    """GLMs. Every lambda is a sequence of its own, so that all of them share each pass."""

    side_by_side = True
    lambdas_in_kin = 4

    def __init__(
        self,
        problem: Problem,
        stream: Stream,
        partitions: Sequence[Partition],
        moments: Moments,
        split: Split,
    ) -> None:
        """The training rows of `split` decide the columns' shifts."""
        super().__init__(problem, None)
        self.stream, self.partitions, self.moments = stream, list(partitions), moments
        self._arrange(split)

    @staticmethod
    def check_room(problem: Problem, cells: int) -> None:
        p, outputs = problem.data.spec.n_columns, problem.outputs
        if not problem.family.least_squares and p * outputs > _MOST_COEFFICIENTS:
            raise GlmpyError(
                f"{p:,} columns by {outputs} classes is more than the {_MOST_COEFFICIENTS:,} "
                "coefficients that can be streamed. Use fewer terms, or collect the data."
            )
        if not cross_products_fit(problem, cells):
            raise GlmpyError(
                f"The cross products of {p:,} columns in {cells} folds would take more than "
                "memory_limit. Use fewer folds or columns."
            )

    @staticmethod
    def summed(
        block: Dataset, cells: Sequence[tuple[Indices, int]], with_response: bool, team: Team
    ) -> list[Any]:
        """The cross products in each partition's cells, given each row's cell and their number."""
        design, w = block.design, block.weights
        typical = [typical_rows(design.n_rows, w, *pair) for pair in cells if not design.is_dense]
        reader = RowReader(block, design, list(chain(*typical)), with_response)
        in_order = partial(_in_user_order, reader.layout, lead=reader.lead)
        found = (reader.cell_sums(cell, count, team) for cell, count in cells)
        return [
            CellSums(in_order(s.origins, axes=[1]), in_order(s.sums, axes=[1, 2])) for s in found
        ]

    def _arrange(self, split: Split) -> None:
        problem, found = self.problem, self._centred(split)
        mean = found.origin + found.excess
        shift = np.where(
            np.abs(mean) > _NEAR * np.sqrt(found.covariance.diagonal().clip(0)), mean, 0
        )
        self.columns = Columns(self.stream.spec.n_columns, None, shift)
        self.weight = float(self.moments.cells[0].sums[:, 0, 0].sum())
        order = self.columns.p * problem.outputs
        room = max(problem.options.memory_limit // 3, 2**27)
        self.batch = max(int(room // (8 * (2.5 * order**2 + 80 * order))), 1)

    def around(self, split: Split) -> Route:
        return type(self)(self.problem, self.stream, self.partitions, self.moments, split)

    def _training(self, split: Split, by_partition: Sums) -> Floats:
        return _training(split, self.partitions, by_partition.arrays)

    def _cells(self, split: Split) -> Any:
        return self.moments.cells[self.partitions.index(split.partition) if split.partition else 0]

    def _centred(self, split: Split) -> Centred:
        cells = self._cells(split)
        return cells.pooled(split.trains(np.arange(len(cells.sums))))

    def measure(self, split: Split, team: Team) -> TrainingSet:
        found, shift = self._centred(split), self.columns.shift
        rows = int(self._training(split, self.moments.counts))
        mean, variance = (found.origin - shift) + found.excess, found.covariance.diagonal().clip(0)
        sample = TrainingSet(self.problem, self.columns, split, found.weight, rows, mean, variance)
        sample.far = far_from_zero(mean, variance, mean + shift)
        self._start(sample)
        return sample

    def _start(self, sample: TrainingSet) -> None:
        squares = self._training(sample.split, self.moments.offsets)
        sample.offset_size = math.sqrt(squares / sample.weight)
        self.begin(sample, self._training(sample.split, self.moments.family_sums))

    def cross_products(self, sample: TrainingSet, columns: Indices, team: Team) -> Floats:
        chosen = np.concatenate([[0], columns])
        sums = self._centred(sample.split).covariance[np.ix_(chosen, chosen)]
        sums[0, 0] = 1
        return recentred(sums, (sample.centre - sample.mean)[chosen])

    def objective(
        self, plans: Sequence[SequenceRequest], team: Team
    ) -> tuple[Objective, list[Point]]:
        kins, numbers = numbered([p.kin for p in plans]), numbered([p.sample for p in plans])
        samples = list(dict.fromkeys(plan.sample for plan in plans))
        evaluate = _Passes(self, samples, team)
        shape = len(plans), self.problem.outputs, self.columns.p
        places = zip(plans, numbers, kins, strict=True)
        points = [Point(plan.penalty, None, number, kin) for plan, number, kin in places]
        return StreamObjective(evaluate, *shape, team), points

    def derivatives(
        self, asked: Evaluation, samples: Sequence[TrainingSet], team: Team
    ) -> tuple[Floats, ...]:
        """The total of `block_derivatives`."""
        return one_pass(self.stream, partial(_derivatives, asked), team).arrays

    def paths(
        self, jobs: Sequence[PathJob], samples: Sequence[TrainingSet], team: Team
    ) -> Iterator[Coefficients]:
        if self.problem.options.concave and any(job.alpha for job in jobs):
            yield from super().paths(jobs, samples, team)  # each fit is defined by the one before
            return
        steps = [
            (number, index, _step(job, index))
            for number, job in enumerate(jobs)
            for index in range(len(job.lambdas))
        ]
        steps.sort(key=lambda step: (step[2].alpha, step[1]))  # kins stay within a batch
        plans = [
            self.path(step, samples[number], (step.alpha, index // self.lambdas_in_kin))
            for number, index, step in steps
        ]
        runs: list[list[Coefficients]] = [[] for _ in jobs]
        for (number, _, step), sequence in zip(steps, self.run(plans, team), strict=True):
            runs[number].append(self.collect(step, samples[number], sequence, team))
        for job, sample, run in zip(jobs, samples, runs, strict=True):
            yield cut_at_end(job, sample, Coefficients.joined(run))


def _step(job: PathJob, index: int) -> PathJob:
    start = job.start if job.guide is None else job.guide[index : index + 1]
    last = job.finds_bottom and index + 1 == len(job.lambdas)
    return PathJob(
        job.split, job.alpha, job.lambdas[index : index + 1], start=start, finds_bottom=last
    )


class _Passes:
    """Evaluates a batch. A kin gets a new Hessian when it has moved, or is slow to converge."""

    def __init__(self, route: StreamRoute, samples: list[TrainingSet], team: Team) -> None:
        self.route, self.team, self.count = route, team, 0
        self.training = list(map(Trained.of, samples))
        self.samples = samples
        self.size = np.concatenate([[1], samples[0].sd[1:]])
        self.last: dict[tuple[int, int], Floats] = {}

    def __call__(
        self, b: Floats, samples: Indices, kins: Indices, alone: Indices, gauged: bool
    ) -> tuple[Any, ...]:
        route, self.count = self.route, self.count + 1
        # On a first pass most fits stand at the same point.
        place = np.array(numbered([(s, fit.tobytes()) for s, fit in zip(samples, b, strict=True)]))
        first = np.unique(place, return_index=True)[1]
        sharing: dict[tuple[int, int], list[int]] = {}
        for fit, key in enumerate(zip(kins, np.where(alone, samples, -1), strict=True)):
            sharing.setdefault(key, []).append(fit)
        sources: dict[int, tuple[int, bool]] = {}
        for kin, members in sharing.items():
            middle = members[len(members) // 2]
            if self._has_moved(kin, b[middle]):
                self.last[kin] = b[middle].copy()
                sources |= dict.fromkeys(members, (place[middle], bool(alone[middle])))
        curved = sorted(set(sources.values()))
        asked = Evaluation(
            route.columns.shift, self.training, b[first], samples[first], curved, gauged
        )
        losses, gradients, gauges, *sums = route.derivatives(asked, self.samples, self.team)
        hessians = {
            source: np.ascontiguousarray(h if source[1] else h / route.weight)
            for source, h in zip(curved, sums, strict=True)
        }
        by_fit = {fit: hessians[source] for fit, source in sources.items()}
        return losses[place], gradients[place], gauges[place], by_fit

    def _has_moved(self, kin: tuple[int, int], b: Floats) -> bool:
        if kin not in self.last or self.count > 6:
            return True
        scale = 1 if self.route.problem.family.exponential else np.linalg.norm(b * self.size)
        return bool(np.linalg.norm((b - self.last[kin]) * self.size) > 0.05 * scale)
