"""The one way into the solver."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

from glmpy.model.coefficients import Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.parallel import Workers
from glmpy.solver.bookmark import Bookmark
from glmpy.solver.engine import Engine, Solved
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem, Split
from glmpy.solver.training_set import TrainingSet

T = TypeVar("T")
# What to keep of each of a task's paths. It runs where they were solved, perhaps on a cluster.
Finish = Callable[[Iterator[Solved], Team], list[T]]


def coefficients(paths: Iterator[Solved], team: Team) -> list[Coefficients]:
    return [solved.fits for solved in paths]


class Solver:
    """Solves rounds of jobs on `splits`, with about `fits` fits on each in all.

    What is learnt from a training set is kept between rounds, as far as memory allows.
    """

    def __init__(
        self, problem: Problem, splits: Sequence[Split], fits: float, workers: Workers
    ) -> None:
        self.problem, self._workers = problem, workers
        self._engine = Engine(problem, splits, fits)
        self._engine.prepare(workers)
        self._shared: dict[Any, Any] = {}  # a cluster is sent the same object only once

    def all_rows(self) -> TrainingSet:
        return self._engine.samples([ALL_ROWS], Team())[0][1]

    def stride(self, alpha: float) -> float:
        """The fewest lambdas of a path that are worth a job of their own."""
        return self._engine.stride(alpha, remote=bool(self._workers.client))

    def bookmark(self, split: Split) -> Bookmark | None:
        """For the jobs of one path, if it can wait here between them."""
        room = 0 if self._workers.client else self._engine.room_to_pause(split)
        return Bookmark(room, self._workers.threads_for(float("inf"))) if room else None

    def solve(self, jobs: Sequence[PathJob], finish: Finish[T], effort: float = 1) -> list[T]:
        """A result for each job. `effort` is the cost of a fit, in warm steps along a path."""
        engine, workers = self._engine, self._workers
        workers.expect(sum(len(job.lambdas) for job in jobs))
        tasks, work = engine.tasks(jobs, workers)
        local = engine.streamed or all(job.split is ALL_ROWS for job in jobs)
        shared = self._shared.setdefault(finish, _Shared(engine, finish))
        done = (workers.map if local else workers.spread)(_Shared.run, shared, tasks, effort * work)
        results = dict(zip(chain(*tasks), chain(*done), strict=True))
        return [results[job] for job in jobs]


@dataclass(frozen=True)
class _Shared:
    """Not a tuple, whose items Dask would pickle apart, each with its own copy of the data."""

    engine: Engine
    finish: Finish[Any]

    def run(self, jobs: Sequence[PathJob], team: Team) -> list[Any]:
        return self.finish(self.engine.solve(jobs, team), team)
