"""A path, tuning with and without early stopping, and one lambda, on each frame of a half."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import glmpy

from ..path import timing_of_path
from ..peers import Peers
from ..report import Check, Race, Report, Timing
from ..timing import timed
from ..tuning import timing_of_tuning
from ..workload import Workload
from .data import Entry, entries

BUDGET = 0.5  # seconds of one job after which it is not repeated
DENSE_CELLS = 20_000_000  # beyond which R is not offered a dense matrix
SPARSE_SHARE = 0.5  # of non-zeros, beyond which it is not offered a sparse one
ALPHAS = inspect.signature(glmpy.cv_glmnet).parameters["alpha"].default

Sides = tuple[Timing, dict[str, Timing]]


class Contest:
    """One frame's timings. What several tables need is measured once."""

    def __init__(self, name: str, entry: Entry, peers: Peers) -> None:
        self.name, self.entry, self.peers = name, entry, peers
        self._tunings: dict[bool, tuple[Timing, list[Any]]] = {}

    @cached_property
    def workload(self) -> Workload:
        workload = self.entry.load()
        workload.inputs()  # builds the frame, off the clock
        return workload

    def _fit(self, **options: Any) -> Any:
        return glmpy.glmnet(*self.workload.inputs(), **self.workload.options, alpha=1, **options)

    @cached_property
    def lambdas(self) -> list[float]:
        return [float(s) for s in self._fit().lambdas]

    def _ours(self, lambdas: list[float]) -> Timing:
        best, fit = timed(partial(self._fit, lambdas=lambdas), BUDGET)
        return timing_of_path(best, fit, self.workload, 1.0, len(lambdas), by_name=True)

    def _theirs(
        self, peer: str, task: str, workload: Workload, **request: Any
    ) -> dict[str, Timing]:
        requests = [{"alpha": 1.0, **request}]
        return self.peers.time(task, workload, requests, only=[peer], budget=BUDGET)[0]

    @cached_property
    def _r_path(self) -> tuple[Workload, dict[str, Timing]]:
        """R's path with the storage that is faster for it, and the workload stored so."""
        if not self.peers.among("R"):
            return self.workload, {}
        X = self.workload.X
        cells = X.shape[0] * X.shape[1]
        offers = [self.workload] if SPARSE_SHARE * cells > X.nnz or cells > DENSE_CELLS else []
        if cells <= DENSE_CELLS:
            offers.append(replace(self.workload, X=X.toarray()))
        tried = [(w, self._theirs("R", "path", w, lambdas=self.lambdas)) for w in offers]
        return min(tried, key=lambda pair: pair[1]["R"].rank)

    @cached_property
    def _r_tuning(self) -> dict[str, Timing]:
        return self._theirs("R", "tune", self._r_path[0], alphas=ALPHAS)

    def path(self) -> Sides:
        return self._ours(self.lambdas), self._r_path[1]

    def _tuned(self, stop_early: bool) -> tuple[Timing, list[Any]]:
        """The timing, and the candidates that two rules select."""
        if stop_early not in self._tunings:
            best, cv = timed(partial(self.workload.tune, stop_early=stop_early), BUDGET)
            chosen = [(c.alpha, c.index) for c in map(cv.choose, ("min", "1se"))]
            self._tunings[stop_early] = timing_of_tuning(best, cv, self.workload), chosen
        return self._tunings[stop_early]

    def tuning(self, stop_early: bool = True) -> Sides:
        return self._tuned(stop_early)[0], self._r_tuning

    def selections(self) -> list[Check]:
        pairs = zip(self._tuned(True)[1], self._tuned(False)[1], strict=True)
        changed = sum(early != whole for early, whole in pairs)
        return [Check(self.name, changed, target="none", ceiling=0, unit="of 2 changed")]

    def one_lambda(self) -> Sides:
        middle = [self.lambdas[len(self.lambdas) // 2]]
        ours, glum = self._ours(middle), self._theirs("glum", "path", self.workload, lambdas=middle)
        # Residuals come relative to the first lambda fitted; the tables promise lambda_max.
        share = middle[0] / self.lambdas[0]

        def rescaled(side: Timing) -> Timing:
            return replace(side, kkt=side.kkt and side.kkt * share)

        return rescaled(ours), {name: rescaled(side) for name, side in glum.items()}

    def race(self, measure: Any, target: float) -> list[Race]:
        shape = f"{self.workload.shape}, {self.entry.family}, {self.entry.shape}"
        return [Race(self.name, shape, *measure(self), target)]


TABLES = [  # title, measure, peer, and the targets for the geometric mean and the worst
    ("one path", Contest.path, "R", 8, 2),
    ("tuning", Contest.tuning, "R", 20, 8),
    ("tuning with stop_early=False", partial(Contest.tuning, stop_early=False), "R", 12, 4),
    ("one lambda", Contest.one_lambda, "glum", 5, 5),
]


def run(report: Report, peers: Peers, halves: Sequence[str], bemtpl: Path | None) -> None:
    for half in halves:
        contests = [Contest(n, e, peers) for n, e in entries(bemtpl).items() if e.half == half]
        for title, measure, peer, mean, worst in TABLES:
            entered = (c for c in contests if peer == "R" or c.entry.shape == "levels")
            jobs = {c.name: partial(c.race, measure, worst) for c in entered}
            report.races(f"Sweep, {half} half: {title}", peers.among(peer), jobs, mean)
        jobs = {contest.name: contest.selections for contest in contests}
        report.checks(f"Sweep, {half} half: selections that stop_early changed", jobs)
