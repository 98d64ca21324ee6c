"""Choosing a route, and solving jobs on it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from glmpy.design import Stream
from glmpy.errors import GlmpyError
from glmpy.model.coefficients import OK, Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.parallel import Workers
from glmpy.solver import concave, narrowing, relax, shapes
from glmpy.solver.choice import cheapest_route, is_wide_stream
from glmpy.solver.gram import FEW_PRODUCTS, GramRoute
from glmpy.solver.ordinal_stream import OrdinalStreamRoute
from glmpy.solver.passes import ColumnRoute, RowRoute, TableRoute
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem, Split
from glmpy.solver.references import referenced
from glmpy.solver.route import Route
from glmpy.solver.stream import StreamRoute, stream_route
from glmpy.solver.thresholds import with_thresholds
from glmpy.solver.training_set import TrainingSet
from glmpy.solver.wide_stream import WideStreamRoute

_SPARE_NUMBERS = 12e6  # what may be kept beside the design even when that is small
_SHARE_HELD, _LEAST_HELD = 8, 2**25  # of memory_limit, and bytes: for a stream's rows in memory
_PAUSED_NUMBERS = 16e6  # the same, for paths that wait to be resumed
# The shortest strides, in lambdas, by how much of a path's state is made anew for each
_RESUMED, _RESTARTED, _RELEARNT = 4, 10, 34
_PASSES_SHARED = 4
_SWEEPS = 4  # for each fit
_STRIDE_WORK = 2e7  # the least in a job, so that handing it out and scoring it cost little beside


@dataclass(frozen=True, eq=False)
class Solved:
    job: PathJob
    route: Route
    sample: TrainingSet
    fits: Coefficients
    refits: Coefficients | None


class Engine:
    """A problem with its route, and the training sets that fit in memory at once.

    `fits` is about how many will be solved on each training set.
    """

    def __init__(self, problem: Problem, splits: Sequence[Split], fits: float) -> None:
        self.problem, self.splits, self.fits = problem, splits, fits
        self._posed = shapes.provisional(problem)  # to the routes
        self._lock = threading.Lock()
        self._route: Route | None = None
        self._samples: dict[int, tuple[Route, TrainingSet]] = {}
        partitions = list(dict.fromkeys(s.partition for s in splits if s.partition is not None))
        data = problem.data
        if isinstance(data, Stream):
            self.partitions, self.learns, self.keeps, self.pass_work = partitions, False, True, 1e12
            return
        design, count = data.design.by_content, len(splits)
        spare = max(_SPARE_NUMBERS, design.stored / 3)
        square = (design.n_columns + problem.outputs + 1) ** 2
        cells = sum(partition.cells for partition in partitions)
        by_cell = not data.learns and cells * square <= min(spare, 8 * design.stored + FEW_PRODUCTS)
        self.partitions, self.learns = partitions if by_cell else [], data.learns
        grams = len(partitions) if by_cell else count
        self.name = cheapest_route(problem, design, max(grams, 1), fits * count)
        own = data.learns * design.stored  # a fold's own design, which other routes also pack
        gram = self.name == "gram"
        each = square + own if gram else 2 * (design.n_rows + own) + 12 * design.n_columns
        self.keeps = count == 1 or count * each <= spare
        self.pass_work = design.stored + 10.0 * design.n_rows
        self._fit_work = self.pass_work * problem.outputs
        if gram:
            self._fit_work = 200 + _SWEEPS * (design.n_columns + 1) ** 2
        elif self.name == "table":
            rows = self.pass_work * (not problem.family.least_squares)
            self._fit_work = rows + _SWEEPS * design.outline.cost

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.problem, self.splits, self.fits)

    @property
    def streamed(self) -> bool:
        return isinstance(self.problem.data, Stream)

    def work(self, fits: float) -> float:
        """The rough cost of so many fits, to judge whether threads pay."""
        return fits * (self.pass_work if self.streamed else self._fit_work)

    @property
    def _shared_work(self) -> float:
        """What counts for threads that share each pass, and so need the passes to be long."""
        return _PASSES_SHARED * self.pass_work * self.problem.outputs

    def stride(self, alpha: float, remote: bool) -> float:
        """The fewest lambdas that are worth a job of their own; infinite if each job is dear."""
        problem = self.problem
        if self.streamed:
            return _RESTARTED if is_wide_stream(problem) else np.inf
        design = problem.dataset.design
        n, p = design.n_rows, design.n_columns + 1
        if self.name == "columns" and alpha == 0 and (problem.family.least_squares or 2 * n <= p):
            return np.inf  # ridge's short cuts solve all lambdas at once
        if remote or not self.keeps:
            return np.inf if self.name == "gram" else _RELEARNT
        # Screening spares a wide fit all but about as many columns as there are rows.
        used = min(n, p) if alpha else p
        work = self.work(1) * used / p
        if self.name in ("rows", "columns"):
            work += _SWEEPS * (used * problem.outputs) ** 2
        return max(_STRIDE_WORK / work, _RESTARTED if problem.options.relax else _RESUMED)

    def room_to_pause(self, split: Split) -> float:
        """The numbers that one path may hold between jobs, if its training set is kept."""
        if self.streamed or split.number not in self._samples:
            return 0
        paths = len(self.splits) * self.fits / self.problem.options.grid_length
        return max(_PAUSED_NUMBERS, self.problem.dataset.design.stored / 2) / paths

    def prepare(self, workers: Workers) -> None:
        """Build the shared route and, if they can be kept, all the samples."""
        keeps = self.streamed or (self.keeps and not workers.client)
        splits = [split for split in self.splits if keeps or split.partition is None]
        with workers.team(workers.threads_for(self._shared_work)) as team:
            route = self.route(team)
            if self.streamed or len(splits) <= 1:
                self._keep(self.samples(splits, team))
                return
        work = len(splits) * (self.work(3) + 50 * self.learns * self.pass_work)
        tasks = dealt(splits, workers.threads_for(work), 1 if self.learns else route.batch)
        for samples in workers.map(Engine.samples, self, tasks, work):
            self._keep(samples)

    def _keep(self, samples: list[tuple[Route, TrainingSet]]) -> None:
        for route, sample in samples:
            # A training set that needed a route of its own holds a copy of the columns.
            copied = route is not self._route and not self.learns and not self.streamed
            if not copied or self.pass_work * len(self.splits) <= _SPARE_NUMBERS:
                self._samples[sample.split.number] = route, sample

    def route(self, team: Team) -> Route:
        with self._lock:
            if self._route is None and self.streamed:
                kind = OrdinalStreamRoute if self.problem.family.has_thresholds else StreamRoute
                kind = WideStreamRoute if is_wide_stream(self.problem) else kind
                self._route = stream_route(self._posed, self.partitions, kind, team)
            if self._route is None:
                self._route = self._route_of(self._posed, ALL_ROWS, team)
            return self._route

    def _route_of(self, problem: Problem, split: Split, team: Team) -> Route:
        """One whose columns are stored to suit the split's training rows."""
        data = problem.dataset
        design, w = data.design.by_content, split.weights(data)
        if self.name == "gram":
            shared = split.partition is None
            partitions, weighs = self.partitions if shared else [], data.weighted or not shared
            return GramRoute.of_design(problem, design, partitions, w if weighs else None, team)
        if self.name != "columns":
            kind = RowRoute if self.name == "rows" else TableRoute
            return kind(
                problem, design, w, self.fits * (1 if self.learns else len(self.splits)), team
            )
        return ColumnRoute(problem, design, w, self.fits, team)

    def samples(self, splits: Sequence[Split], team: Team) -> list[tuple[Route, TrainingSet]]:
        found = {s.number: self._samples[s.number] for s in splits if s.number in self._samples}
        # The engine's own splits: a job that came from another process has copies.
        wanted = {split.number for split in splits} - found.keys()
        missing = [split for split in self.splits if split.number in wanted] if wanted else []
        measured: dict[Route, list[TrainingSet]] = {}
        for split in missing:
            route, sample = found[split.number] = self._measured(split, team)
            measured.setdefault(route, []).append(sample)
        for route, samples in measured.items():
            if shapes.are_needed(self.problem.family):
                shapes.learn(self.problem.family, samples, *self._held(route, samples, team), team)
            route.learn(samples, team)
            if self.problem.options.concave:
                concave.bend(route, [sample for sample in samples if sample.status == OK], team)
        return [found[split.number] for split in splits]

    def _held(
        self, route: Route, samples: list[TrainingSet], team: Team
    ) -> tuple[Route, list[TrainingSet]]:
        """The same in memory. Of streamed rows, as many as there is room for."""
        data, options = self.problem.data, self.problem.options
        if not isinstance(data, Stream):
            return route, samples
        rows = data.thinned(max(options.memory_limit // _SHARE_HELD, _LEAST_HELD))
        route = Engine(replace(self.problem, data=rows), self.splits, 1).route(team)
        return route, [route.measure(sample.split, team) for sample in samples]

    def _measured(self, split: Split, team: Team) -> tuple[Route, TrainingSet]:
        """On the shared route, unless the split has its own design or lies far from the others."""
        if split.partition is not None and self.learns:
            route = self._route_of(self._relearnt(split), split, team)
            return route, route.measure(split, team)
        route = self.route(team)
        sample = route.measure(split, team)
        if split.partition is None or not sample.far:
            return route, sample
        if route.design is None:
            route = route.around(split)
        else:
            route = self._route_of(self._posed, split, team)
        return route, route.measure(split, team)

    def _relearnt(self, split: Split) -> Problem:
        try:
            return self._posed.relearnt(split)
        except GlmpyError as error:
            raise type(error)(f"In the training rows of fold {split.label!r}: {error}") from None

    def tasks(self, jobs: Sequence[PathJob], workers: Workers) -> tuple[list[list[PathJob]], float]:
        """Jobs in groups that each run on one thread, and the work in all of them."""
        work = self.work(sum(len(job.lambdas) for job in jobs))
        if self.streamed or len(jobs) == 1:
            return [list(jobs)], work
        resumed: dict[Any, list[PathJob]] = {}
        for job in jobs:
            resumed.setdefault(job.bookmark and job.bookmark.relay, []).append(job)
        fresh = resumed.pop(None, [])
        groups = self._grouped(fresh, workers, workers.threads_for(work)) if fresh else []
        groups += resumed.values()
        if len(groups) == 1:
            work = 0 if self.name == "gram" else min(work, self._shared_work)
        return groups, work

    def _grouped(self, jobs: list[PathJob], workers: Workers, threads: int) -> list[list[PathJob]]:
        batch = 1 if self._route is None else self._route.batch
        if not self.keeps or workers.client or (self.learns and batch > 1):
            by_split = groupby(
                sorted(jobs, key=lambda job: job.split.number), lambda job: job.split
            )
            tasks = [list(group) for _, group in by_split]
            if len(tasks) > 1:
                return tasks
        if batch == 1:
            return [[job] for job in sorted(jobs, key=lambda job: job.alpha)]
        # Jobs of one alpha share Hessians, so they stay together if there are enough alphas.
        kins = [list(g) for _, g in groupby(sorted(jobs, key=lambda j: j.alpha), lambda j: j.alpha)]
        if len(kins) % threads or max(map(len, kins)) > batch:
            return chunks([job for kin in kins for job in kin], threads, batch)
        groups = dealt(kins, threads, batch // max(map(len, kins)))
        return [[job for kin in group for job in kin] for group in groups]

    def solve(self, jobs: Sequence[PathJob], team: Team) -> Iterator[Solved]:
        """Each job's fits, in order. One with no null fit, or a failed start, fails throughout."""
        paths = self._paths(jobs, team)
        return _thresholded(paths, team) if self.problem.family.has_thresholds else paths

    def _paths(self, jobs: Sequence[PathJob], team: Team) -> Iterator[Solved]:
        pairs = zip(jobs, self.samples([job.split for job in jobs], team), strict=True)
        for route, group in groupby(pairs, lambda pair: pair[1][0]):
            members = [(job, sample) for job, (_, sample) in group]
            good_jobs = [job for job, sample in members if not _doomed(job, sample)]
            samples = [sample for job, sample in members if not _doomed(job, sample)]
            lambdas = (job.lambdas for job in good_jobs)
            paths = route.paths(good_jobs, samples, team)
            if self.problem.family.location:
                paths = narrowing.completed(route, good_jobs, samples, paths, team)
            if self.problem.options.concave:
                paths = concave.while_finite(route, good_jobs, samples, paths, team)
            paths = map(referenced, paths, lambdas, samples)
            refits = None
            if self.problem.options.relax:
                solved = list(paths)
                paths, refits = iter(solved), relax.refits(route, solved, samples, team)
            for job, sample in members:
                if not (status := _doomed(job, sample)):
                    yield Solved(job, route, sample, next(paths), next(refits) if refits else None)
                    continue
                shape = len(job.lambdas), self.problem.outputs
                fits = Coefficients.failed(*shape, status, sample.cause)
                yield Solved(job, route, sample, fits, fits if refits else None)


def _doomed(job: PathJob, sample: TrainingSet) -> int:
    """The status of a job that cannot begin, and otherwise OK."""
    return sample.status or (OK if job.start is None else int(job.start.status[-1]))


def _thresholded(paths: Iterator[Solved], team: Team) -> Iterator[Solved]:
    for route, group in groupby(paths, lambda solved: solved.route):
        some = list(group)
        runs = [(fits, s.sample) for s in some for fits in (s.fits, s.refits) if fits]
        done = iter(with_thresholds(runs, route.design, team))
        for solved in some:
            yield replace(solved, fits=next(done), refits=solved.refits and next(done))


def _task_count(items: int, threads: int, most: int) -> int:
    """The least multiple of `threads` that leaves at most `most` items to a task."""
    return min(items, threads * -(-items // (threads * most)))


def dealt(items: Sequence[Any], threads: int, most: int) -> list[list[Any]]:
    count = _task_count(len(items), threads, most)
    return [list(items[first::count]) for first in range(count)]


def chunks(items: Sequence[Any], threads: int, most: int) -> list[list[Any]]:
    edges = np.linspace(0, len(items), _task_count(len(items), threads, most) + 1).astype(int)
    return [list(items[a:b]) for a, b in pairwise(edges)]
