"""MCP, SCAD and fused terms, beside our own lasso on the same design and beside skglm."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

import glmpy
from glmpy.penalty.kinds import CONCAVE

from .report import Check, Report
from .synthetic import dense, draw
from .timing import seconds, timed
from .workload import Array

SIZES = [(20_000, 100), (2_000, 500), (200, 5_000)]
JOBS = (*CONCAVE, "fuse")


def _skglm(z: Array, y: Array, fit: Any, penalty: str) -> float:
    """On the scale that is penalized, at our lambdas, to our tolerance at the top of the path."""
    from skglm import datafits, penalties, solvers

    logistic = fit.classes is not None
    curvature = y.var() if logistic else 1.0
    kinds = {"mcp": penalties.MCPenalty(1.0, 3 / curvature), "scad": penalties.SCAD(1.0, 3.7)}
    solver = solvers.AndersonCD(tol=fit.options.tol * fit.lambdas[0], fit_intercept=True)
    loss, y = (datafits.Logistic(), 2 * y - 1) if logistic else (datafits.Quadratic(), y)
    path = partial(
        solver.path, np.asfortranarray(z), y, loss, kinds.get(penalty, penalties.L1(1.0))
    )
    path(fit.lambdas[:2])  # compiles it
    return seconds(partial(path, fit.lambdas))


def _concave(penalty: str, with_peer: bool) -> Iterator[Check]:
    """Both take the lambdas that the lasso's default grid has and that the concave path reaches."""
    for family in ("gaussian", "binomial"):
        for size in SIZES:
            workload = dense(*size, family)
            X, y, name = workload.X, workload.y, f"{penalty}, {family} {workload.shape}"
            with warnings.catch_warnings(action="ignore", category=glmpy.ConvergenceWarning):
                lambdas = workload.path(penalty=penalty, lambdas=workload.path().lambdas).lambdas
            ours, fit = timed(partial(workload.path, penalty=penalty, lambdas=lambdas))
            lasso = seconds(partial(workload.path, lambdas=lambdas))
            yield Check(name, ours, lasso, "our lasso", "2x", 2 * lasso)
            # skglm's SCAD cannot be scaled to the logistic loss's curvature.
            if with_peer and (penalty, family) != ("scad", "binomial"):
                peer = _skglm((X - X.mean(axis=0)) / X.std(axis=0), y, fit, penalty)
                yield Check(name, ours, peer, "skglm", "0.5x", peer / 2)


def _fused(with_peer: bool, rows: int = 50_000, terms: int = 5) -> Iterator[Check]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, terms))
    formula = "y ~ " + " + ".join(f"fuse(column_{j})" for j in range(terms))
    for family in ("gaussian", "binomial"):
        y, name = draw(rng, np.round(X), family, terms), f"fuse, {family} {rows:,} x {terms} terms"
        frame = pl.DataFrame(X).with_columns(y=y)
        ours, fit = timed(partial(glmpy.glmnet, formula, frame, family=family))
        steps = fit.model_matrix(frame).to_numpy(order="fortran") * 2
        explicit = {"family": family, "lambdas": fit.lambdas, "standardize": False}
        lasso = seconds(partial(glmpy.glmnet, steps, y, **explicit))
        yield Check(name, ours, lasso, "our lasso on the steps", "2x", 2 * lasso)
        if with_peer:
            peer = _skglm(steps - steps.mean(axis=0), y, fit, "lasso")
            yield Check(name, ours, peer, "skglm on the steps", "0.5x", peer / 2)


def run(report: Report, peers: bool) -> None:
    with_peer = peers and find_spec("skglm") is not None
    jobs = {penalty: partial(_concave, penalty, with_peer) for penalty in CONCAVE}
    report.checks("Concave and fused paths", {**jobs, "fuse": partial(_fused, with_peer)})
