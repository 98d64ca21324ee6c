"""Quantile and Huber paths, and those with a learnt shape, beside our own lasso and peers."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import glmpy
from glmpy.families import Huber, NegativeBinomial, Quantile, Tweedie

from .report import Check, Report
from .synthetic import dense
from .timing import seconds, timed
from .workload import Array

SIZES = [(20_000, 100), (200, 2_000)]
# Each with the family whose responses it is given
FAMILIES = {
    "median": (Quantile(0.5), "gaussian"),
    "quantile-0.9": (Quantile(0.9), "gaussian"),
    "huber": (Huber(), "gaussian"),
    "theta": (NegativeBinomial(), "negative_binomial"),
    "power": (Tweedie(), "tweedie"),
}


def in_r(tool: str, limit: float, **arrays: Any) -> float:
    """The seconds that one of the tools in shapes.R takes."""
    rscript = os.environ.get("GLMPY_RSCRIPT", "Rscript")
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.asarray(array, float).ravel(order="F").tofile(Path(folder, name))
        command = [rscript, str(Path(__file__).with_suffix(".R")), tool, folder]
        return float(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=limit))


def _skglm(X: Array, y: Array, fit: Any) -> float:
    from skglm import datafits, penalties, solvers

    z = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0))
    solver = solvers.AndersonCD(tol=fit.options.tol * fit.lambdas[0], fit_intercept=True)
    path = partial(solver.path, z, y, datafits.Huber(fit.family.delta), penalties.L1(1.0))
    path(fit.lambdas[:2])  # compiles it
    return seconds(partial(path, fit.lambdas))


def _against_peer(
    name: str, X: Array, y: Array, ours: float, fit: Any, limit: float
) -> Iterator[Check]:
    """Peers of paths are given our lambdas and our shape, which our own time includes."""
    family, by = fit.family, partial(in_r, limit=limit, X=X, y=y, lambdas=fit.lambdas)
    if isinstance(family, Quantile):
        peer, theirs = "conquer", by("conquer", shape=[family.tau, family.bandwidth])
    elif isinstance(family, Huber):
        peer, theirs = "skglm", _skglm(X, y, fit)
    elif isinstance(family, NegativeBinomial) and len(y) > X.shape[1]:
        ours = seconds(partial(glmpy.glmnet, X, y, family=NegativeBinomial(), lambdas=[0]))
        peer, theirs = "glm.nb, both with no penalty", by("glm.nb", shape=[])
    else:
        return
    yield Check(name, ours, theirs, peer, "half", theirs / 2)


def cost(job: str, limit: float | None) -> Iterator[Check]:
    family, like = FAMILIES[job]
    for n, p in SIZES:
        workload = dense(n, p, like)
        X, y, name = workload.X, workload.response.astype(float), f"{job}, {workload.shape}"
        ours, fit = timed(partial(glmpy.glmnet, X, y, family=family))
        lassos = {f"{like} lasso": workload.path}
        if like == "gaussian":
            lassos["binomial lasso"] = dense(n, p, "binomial").path
        for against, path in lassos.items():
            plain = seconds(path)
            yield Check(name, ours, plain, against, "twice", 2 * plain)
        if limit is not None:
            with suppress(ImportError, OSError, subprocess.CalledProcessError):  # not installed
                try:
                    yield from _against_peer(name, X, y, ours, fit, limit)
                except subprocess.TimeoutExpired:
                    yield Check(name, ours, None, f"R, stopped at {limit:g} s")


def run(report: Report, limit: float | None) -> None:
    """With no `limit` on a peer's seconds, no peer is run."""
    jobs = {job: partial(cost, job, limit) for job in FAMILIES}
    report.checks("Quantile, Huber and learnt shapes", jobs)
