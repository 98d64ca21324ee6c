"""One path from a matrix, every side at the lambdas of glmpy's default grid."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from scipy import sparse

from .kkt import residual_of
from .peers import Peers
from .report import Race, Report, Timing
from .timing import seconds, timed
from .workload import Workload
from .workloads import make

SMALL = 10_000  # entries of X, up to which the target is only to be level with the peers


def timing_of_path(
    best: float, fit: Any, workload: Workload, alpha: float, wanted: int, by_name: bool = False
) -> Timing:
    count = len(fit.lambdas)
    note = f"fitted {count} of {wanted} lambdas" if count < wanted else ""
    return Timing(best, residual_of(fit, workload, alpha, by_name), note=note)


def race(name: str, peers: Peers, alphas: Sequence[float] = (1.0, 0.5)) -> Iterator[Race]:
    workload = make(name)
    X, ours, requests = workload.X, [], []
    for alpha in alphas:
        lambdas = workload.path(alpha=alpha).lambdas
        best, fit = timed(partial(workload.path, alpha=alpha, lambdas=lambdas))
        ours.append(timing_of_path(best, fit, workload, alpha, len(lambdas)))
        requests.append({"alpha": alpha, "lambdas": [float(s) for s in lambdas]})
    n, p = X.shape
    tall = workload.family == "gaussian" and n > p and not sparse.issparse(X)
    gram = seconds(lambda: X.T @ X) if tall else None
    theirs = peers.time("path", workload, requests)
    for alpha, mine, times in zip(alphas, ours, theirs, strict=True):
        target = 1 if n * p <= SMALL else 2
        yield Race(f"{name}, alpha {alpha:g}", workload.shape, mine, times, target, gram)


def run(report: Report, peers: Peers, names: Sequence[str]) -> None:
    jobs = {name: partial(race, name, peers) for name in names}
    report.races("One path", peers.among("R", "adelie", "scikit-learn"), jobs, mean_target=3)
