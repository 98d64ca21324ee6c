"""Rows that are read in blocks: the same sums as in memory, added up over a pass."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from glmpy import _path
from glmpy._arrays import Floats, Indices
from glmpy._objective import Objective, Point
from glmpy._rows import RowSums, StreamObjective
from glmpy._runtime import Team
from glmpy.design import Dataset, Stream
from glmpy.errors import GlmpyError
from glmpy.families.base import Model
from glmpy.parallel import one_blas_thread
from glmpy.solver.coefficients import Coefficients
from glmpy.solver.gram import Centred, GramRoute, RowReader
from glmpy.solver.layout import Columns, Layout
from glmpy.solver.passes import recentred
from glmpy.solver.problem import Job, Partition, Problem, Split
from glmpy.solver.route import Plan, Route, numbered
from glmpy.solver.sample import Sample

T = TypeVar("T")
_MOST_COEFFICIENTS = 4000
_FITS_AT_ONCE = 48
_LAMBDAS_IN_KIN = 4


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


def one_pass(stream: Stream, visit: Callable[[Dataset, int, Team], T], team: Team) -> T:
    """The sum of `visit` over the blocks."""
    return stream.reduce(_OnBlock(visit, team))


@dataclass(frozen=True)
class Sums:
    """Arrays that add elementwise."""

    arrays: tuple[NDArray[Any], ...]

    def __add__(self, other: Sums) -> Sums:
        return Sums(tuple(a + b for a, b in zip(self.arrays, other.arrays, strict=True)))


@dataclass(frozen=True)
class _Moments:
    """For each partition, its cells' cross products about `shift`, their family's sums,
    and their counts of rows with weight.
    """

    shift: Floats
    cells: list[Floats]
    family_sums: Sums
    counts: Sums
    offset_size: float

    def __add__(self, other: _Moments) -> _Moments:
        pairs = zip(self.cells, other.cells, strict=True)
        cells = [a + recentred(b, self.shift - other.shift) for a, b in pairs]
        size = max(self.offset_size, other.offset_size)
        sums = self.family_sums + other.family_sums, self.counts + other.counts
        return _Moments(self.shift, cells, *sums, size)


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
    family: Model, partitions: Sequence[Partition], block: Dataset, first_row: int, team: Team
) -> _Moments:
    family.check(block.response)
    reader = RowReader(block, block.design, family.least_squares)
    lead = 1 + len(reader.layout.extra_shift)
    cells, sums, counts = [], [], []
    for partition in partitions:
        cell = partition.of(block, first_row)
        by_cell = reader.cell_sums(cell, partition.cells, team)
        counts.append(np.bincount(cell[block.weights > 0], minlength=partition.cells))
        cells.append(_in_user_order(reader.layout, by_cell, lead, (1, 2)))
        if not family.least_squares:
            weights = (block.weights * (cell == k) for k in range(partition.cells))
            sums.append(np.array([family.sums(block.response, block.offset, w) for w in weights]))
    shift = _in_user_order(reader.layout, reader.shift, lead, (0,))
    size = 0.0 if block.offset is None else float(np.abs(block.offset).max())
    return _Moments(shift, cells, Sums(tuple(sums)), Sums(tuple(counts)), size)


def _one_cell(block: Dataset, first_row: int) -> Indices:
    return np.zeros(block.design.n_rows, np.intp)


def stream_route(problem: Problem, partitions: Sequence[Partition], team: Team) -> Route:
    """One pass for every cell's cross products, which is all that least squares needs."""
    stream, outputs = problem.data, problem.outputs
    assert isinstance(stream, Stream)
    p = stream.spec.n_columns
    if not problem.family.least_squares and p * outputs > _MOST_COEFFICIENTS:
        raise GlmpyError(
            f"{p:,} columns by {outputs} classes is more than the {_MOST_COEFFICIENTS:,} "
            "coefficients that can be streamed. Use fewer terms, or collect the data."
        )
    partitions = partitions or [Partition(1, _one_cell)]
    needed = 8 * 4 * (p + outputs + 1) ** 2 * sum(partition.cells for partition in partitions)
    if needed > max(problem.options.memory_limit, 2**28):
        raise GlmpyError(
            f"The folds' cross products would take {needed / 1e9:.1f} GB, which is past "
            "memory_limit. Use fewer folds or columns."
        )
    moments = one_pass(stream, partial(_moments, problem.family, partitions), team)
    if not problem.family.least_squares:
        return StreamRoute(problem, stream, partitions, moments)
    columns = Columns(p, None, np.concatenate([[0], moments.shift[outputs + 1 :]]))
    cells: dict[Partition | None, Floats] = dict(zip(partitions, moments.cells, strict=True))
    rows = partial(_training, partitions=partitions, sums=moments.counts.arrays)
    return GramRoute(problem, None, columns, moments.shift[1 : outputs + 1], cells, None, rows)


def _derivatives(
    family: Model,
    shift: Floats,
    training: Sequence[tuple[Split, float]],
    b: Floats,
    samples: Indices,
    curved: Sequence[int],
    block: Dataset,
    first_row: int,
    team: Team,
) -> Sums:
    """A block's share of each fit's loss and gradient, and of the Hessians of the `curved`."""
    layout = Layout(block.design, block.weights)
    sums = RowSums(layout.packed(team, True), family.loss(block.response, block.offset), team)
    w = np.array([split.weights(block, first_row) / weight for split, weight in training])
    # The block has its own order and shifts: its column is the stream's plus `gap`.
    gap = shift - _in_user_order(layout, layout.shift, 1, (0,))
    own = np.ascontiguousarray(b[..., layout.stored(np.arange(1, len(shift)), 0)])
    own[..., 0] -= b @ gap
    parts = [
        sums.gradients(
            own[first : first + _FITS_AT_ONCE], w, samples[first : first + _FITS_AT_ONCE]
        )
        for first in range(0, len(b), _FITS_AT_ONCE)
    ]
    gradients = _in_user_order(layout, np.concatenate([part[1] for part in parts]), 1, (2,))
    gradients -= gradients[..., :1] * gap
    outputs, hessians = b.shape[1], []
    for fit in curved:
        h = sums.hessian_at(own[fit], block.weights).reshape(outputs, layout.p, outputs, layout.p)
        h = recentred(_in_user_order(layout, h, 1, (1, 3)).swapaxes(1, 2), gap)
        hessians.append(h.swapaxes(1, 2).reshape(b[0].size, -1))
    return Sums((np.concatenate([part[0] for part in parts]), gradients, *hessians))


class StreamRoute(Route):
    """GLMs. Every lambda is a sequence of its own, so that all of them share each pass."""

    side_by_side = True

    def __init__(
        self, problem: Problem, stream: Stream, partitions: Sequence[Partition], moments: _Moments
    ) -> None:
        super().__init__(problem, None, moments.offset_size)
        self.stream, self.partitions, self.moments = stream, list(partitions), moments
        self.columns = Columns(stream.spec.n_columns, None, moments.shift)
        self.weight = float(moments.cells[0][:, 0, 0].sum())
        order = self.columns.p * problem.outputs
        room = max(problem.options.memory_limit // 3, 2**27)
        self.batch = max(int(room // (8 * (2.5 * order**2 + 80 * order))), 1)

    def _training(self, split: Split, by_partition: Sequence[Floats]) -> Floats:
        return _training(split, self.partitions, by_partition)

    def measure(self, split: Split, team: Team) -> Sample:
        moments = Centred.of(self._training(split, self.moments.cells))
        rows = int(self._training(split, self.moments.counts.arrays))
        variance = moments.covariance.diagonal().copy()
        sample = Sample(
            self.problem, self.columns, split, moments.weight, rows, moments.mean, variance
        )
        return self.begin(sample, self._training(split, self.moments.family_sums.arrays))

    def cross_products(self, sample: Sample, columns: Indices, team: Team) -> Floats:
        chosen = np.concatenate([[0], columns])
        sums = self._training(sample.split, self.moments.cells)[np.ix_(chosen, chosen)]
        return recentred(sums, sample.centre[chosen])

    def objective(self, plans: Sequence[Plan], team: Team) -> tuple[Objective, list[Point]]:
        kins, numbers = numbered([p.kin for p in plans]), numbered([p.sample for p in plans])
        samples = list(dict.fromkeys(plan.sample for plan in plans))
        evaluate = _Passes(self, samples, team)
        shape = len(plans), max(kins) + 1, self.problem.outputs, self.columns.p
        places = zip(plans, numbers, kins, strict=True)
        points = [Point(plan.penalty, None, number, kin) for plan, number, kin in places]
        return StreamObjective(evaluate, *shape, team), points

    def paths(
        self, jobs: Sequence[Job], samples: Sequence[Sample], team: Team
    ) -> Iterator[Coefficients]:
        steps = [
            (number, index, _step(job, index))
            for number, job in enumerate(jobs)
            for index in range(len(job.lambdas))
        ]
        steps.sort(key=lambda step: (step[2].alpha, step[1]))  # kins stay within a batch
        plans = [
            self.path(step, samples[number], (step.alpha, index // _LAMBDAS_IN_KIN))
            for number, index, step in steps
        ]
        runs: list[list[Coefficients]] = [[] for _ in jobs]
        for (number, _, step), sequence in zip(steps, self.run(plans, team), strict=True):
            runs[number].append(self.collect(step, samples[number], sequence))
        for job, sample, run in zip(jobs, samples, runs, strict=True):
            yield _ended(job, sample, Coefficients.joined(run))


def _step(job: Job, index: int) -> Job:
    start = job.start if job.guide is None else job.guide[index : index + 1]
    return Job(job.split, job.alpha, job.lambdas[index : index + 1], start=start)


def _ended(job: Job, sample: Sample, fits: Coefficients) -> Coefficients:
    """Cut fits that were solved side by side where a path would have ended."""
    good = length = fits.converged
    if job.stop_early and good and sample.null_loss > 0:
        length = _path.early_end(1 - fits.loss[:good] / sample.null_loss)
    if job.dfmax is not None:
        length = int(np.append(fits.used.sum(axis=0)[:length] > job.dfmax, True).argmax())
    if length < good or good == len(fits):
        return replace(fits[:length], cause="")
    status = fits.status.copy()
    status[good:] = status[good]
    return replace(fits, status=status)


class _Passes:
    """Evaluates a batch. A kin gets a new Hessian when it has moved, or is slow to converge."""

    def __init__(self, route: StreamRoute, samples: list[Sample], team: Team) -> None:
        self.route, self.team, self.count = route, team, 0
        self.training = [(sample.split, sample.weight) for sample in samples]
        self.size = np.concatenate([[1], samples[0].sd[1:]])
        self.last: dict[int, Floats] = {}

    def __call__(self, b: Floats, samples: Indices, kins: Indices) -> tuple[Any, ...]:
        route, self.count = self.route, self.count + 1
        # On a first pass most fits stand at the same point.
        place = np.array(numbered([(s, fit.tobytes()) for s, fit in zip(samples, b, strict=True)]))
        first = np.unique(place, return_index=True)[1]
        renewed = {}
        for kin in np.unique(kins).tolist():
            members = np.flatnonzero(kins == kin)
            middle = members[len(members) // 2]
            if self._has_moved(kin, b[middle]):
                renewed[kin], self.last[kin] = place[middle], b[middle].copy()
        curved = sorted(set(renewed.values()))
        setting = route.problem.family, route.columns.shift, self.training
        visit = partial(_derivatives, *setting, b[first], samples[first], curved)
        losses, gradients, *hessians = one_pass(route.stream, visit, self.team).arrays
        by_kin = {kin: hessians[curved.index(at)] / route.weight for kin, at in renewed.items()}
        return losses[place], gradients[place], by_kin

    def _has_moved(self, kin: int, b: Floats) -> bool:
        if kin not in self.last or self.count > 6:
            return True
        scale = 1 if self.route.problem.family.exponential else np.linalg.norm(b * self.size)
        return bool(np.linalg.norm((b - self.last[kin]) * self.size) > 0.05 * scale)
