"""The default `cv_glmnet` call, formula included, against peers that are given the matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .kkt import solution_of, worst_residual
from .peers import Peers
from .report import Race, Report, Timing
from .timing import timed
from .workload import Workload
from .workloads import make


def _lasso_residual(cv: Any, workload: Workload) -> float | None:
    """Of the lasso path on all rows; None if its columns cannot be matched with X's by name."""
    fit = cv.fits[1.0]
    solution = solution_of(fit, workload)
    if workload.frame is not None:
        place = {name: j for j, name in enumerate(fit.feature_names)}
        if place.keys() != set(workload.names):
            return None
        solution = replace(solution, beta=solution.beta[[place[c] for c in workload.names]])
    return worst_residual(workload, solution, 1.0)


def race(name: str, peers: Peers) -> Iterator[Race]:
    workload = make(name)
    workload.inputs()  # builds the frame, off the clock
    best, cv = timed(workload.tune)
    failed = (cv.results["status"] != "ok").sum()
    ours = Timing(best, _lasso_residual(cv, workload), note=f"{failed} pairs failed" * bool(failed))
    request = {"alphas": sorted(map(float, cv.alphas)), "alpha": 1.0}
    (theirs,) = peers.time("tune", workload, [request])
    yield Race(name, workload.shape, ours, theirs, target=5)


def run(report: Report, peers: Peers, names: Sequence[str]) -> None:
    jobs = {name: partial(race, name, peers) for name in names}
    report.races("Tuning", peers.among("R", "scikit-learn"), jobs, mean_target=12)
