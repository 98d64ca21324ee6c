"""A path with pool(), beside our own lasso on the same columns and one fit by lme4."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import glmpy

from .report import Check, Report
from .timing import seconds

# The family, the rows, and each factor's levels
MODELS = {
    "pool-small": ("binomial", 5_000, {"g": 200}),
    "pool-gaussian": ("gaussian", 100_000, {"g": 5_000}),
    "pool-binomial": ("binomial", 100_000, {"g": 5_000}),
    "pool-poisson": ("poisson", 100_000, {"g": 600}),
    "pool-crossed": ("gaussian", 70_000, {"g": 3_000, "h": 1_100}),
}
NUMBERS = [f"x{j}" for j in range(10)]


def _rows(family: str, n: int, levels: dict[str, int]) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, len(NUMBERS)))
    codes = {name: rng.integers(0, count, n) for name, count in levels.items()}
    eta = X[:, :3] @ [0.4, -0.3, 0.2] - 1
    eta += sum(rng.normal(0, 0.5, count)[codes[name]] for name, count in levels.items())
    if family == "poisson":
        y = rng.poisson(np.exp(eta))
    else:
        y = eta + rng.normal(size=n) if family == "gaussian" else 1 * (rng.logistic(eta) > 0)
    return pl.DataFrame(X, NUMBERS, orient="row").with_columns(y=y, **codes)


def _lme4(formula: str, rows: pl.DataFrame, family: str, limit: float) -> float:
    script = os.environ.get("GLMPY_RSCRIPT", "Rscript"), str(Path(__file__).with_suffix(".R"))
    with tempfile.TemporaryDirectory() as folder:
        rows.write_csv(file := Path(folder, "rows.csv"))
        command = [*script, str(file), formula, family]
        return float(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=limit))


def cost(job: str, limit: float | None) -> Iterator[Check]:
    family, n, levels = MODELS[job]
    rows = _rows(family, n, levels)
    name = f"{family}, {n:,} rows, {' and '.join(f'{q:,}' for q in levels.values())} levels"

    def formula(term: str) -> str:
        return "y ~ " + " + ".join([*NUMBERS, *map(term.format, levels)])

    ours, lasso = (
        seconds(partial(glmpy.glmnet, formula(term), rows, family=family))
        for term in ("pool({})", "factor({})")
    )
    yield Check(name, ours, lasso, "lasso", "twice", 2 * lasso)
    if limit is not None:
        with suppress(OSError, subprocess.CalledProcessError):  # not installed
            try:
                theirs = _lme4(formula("(1 | {})"), rows, family, limit)
                yield Check(name, ours, theirs, "lme4", "half", theirs / 2)
            except subprocess.TimeoutExpired:
                yield Check(name, ours, None, f"lme4, stopped at {limit:g} s")


def run(report: Report, limit: float | None) -> None:
    """With no `limit` on lme4's seconds, it is not run."""
    report.checks("Pooled levels", {job: partial(cost, job, limit) for job in MODELS})
