"""The default `cv_glmnet` call, formula included, against peers that are given the matrix."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from .kkt import residual_of
from .peers import Peers
from .report import Race, Report, Timing
from .timing import timed
from .workload import Workload
from .workloads import make


def timing_of_tuning(seconds: float, cv: Any, workload: Workload) -> Timing:
    """With the residual of the lasso path on all rows."""
    failed = (cv.results["status"] != "ok").sum()
    note = f"{failed} pairs failed" * bool(failed)
    residual = residual_of(cv.fits[1.0], workload, 1.0, by_name=workload.frame is not None)
    return Timing(seconds, residual, note=note)


def race(name: str, peers: Peers) -> Iterator[Race]:
    workload = make(name)
    workload.inputs()  # builds the frame, off the clock
    best, cv = timed(workload.tune)
    ours = timing_of_tuning(best, cv, workload)
    request = {"alphas": sorted(map(float, cv.alphas)), "alpha": 1.0}
    (theirs,) = peers.time("tune", workload, [request])
    yield Race(name, workload.shape, ours, theirs, target=5)


def run(report: Report, peers: Peers, names: Sequence[str]) -> None:
    jobs = {name: partial(race, name, peers) for name in names}
    report.races("Tuning", peers.among("R", "scikit-learn"), jobs, mean_target=12)
