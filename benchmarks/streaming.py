"""Tuning from Parquet files whose design is four times the memory limit."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

import glmpy

from .report import Check, Report
from .synthetic import autoregressive
from .timing import in_fresh_process, once, peak_memory, seconds

MEMORY_LIMIT = 1_500_000_000
COLUMNS = 100
ROWS_PER_FILE = 250_000
FILES = math.ceil(4 * MEMORY_LIMIT / (8 * COLUMNS * ROWS_PER_FILE))
MODELS: dict[str, dict[str, Any]] = {
    "stream-gaussian": {"family": "gaussian"},
    "stream-binomial": {"family": "binomial", "alpha": (0.5, 1), "nlambda": 20, "nfolds": 5},
}


def _write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    beta = np.zeros(COLUMNS)
    beta[::5] = 0.3 * rng.standard_normal(len(beta[::5]))
    for part in range(FILES):
        X = autoregressive(rng, ROWS_PER_FILE, COLUMNS)
        eta = X @ beta
        responses = {"gaussian": rng.normal(eta), "binomial": rng.binomial(1, expit(eta))}
        df = pl.DataFrame(responses | {f"x{j}": x for j, x in enumerate(X.T)})
        df.write_parquet(folder / f"part-{part:03}.parquet", row_group_size=50_000)


def _scan(folder: Path, family: str) -> pl.LazyFrame:
    predictors = [f"x{j}" for j in range(COLUMNS)]
    return pl.scan_parquet(folder / "*.parquet").select(pl.col(family).alias("y"), *predictors)


def _scan_and_sum(folder: Path, family: str) -> float:
    return seconds(lambda: _scan(folder, family).sum().collect(engine="streaming"))


def _tune(folder: Path, options: dict[str, Any]) -> tuple[float, int, int]:
    data = _scan(folder, options["family"])
    elapsed, cv = once(
        lambda: glmpy.cv_glmnet("y ~ .", data, memory_limit=MEMORY_LIMIT, progress=False, **options)
    )
    return elapsed, cv.passes, peak_memory()


def measure(name: str, folder: Path) -> Iterator[Check]:
    if not any(folder.iterdir()):
        _write(folder)
    family = MODELS[name]["family"]
    # Twice, so that the baseline is never the run that fills the page cache.
    scan = min(in_fresh_process(_scan_and_sum, folder, family) for _ in range(2))
    elapsed, passes, peak = in_fresh_process(_tune, folder, MODELS[name])
    rows, gaussian = FILES * ROWS_PER_FILE, family == "gaussian"
    time = Check(f"{name}, {rows:,} x {COLUMNS}", elapsed, scan, "Polars scan and sum")
    count = Check(f"{name}, passes", passes, unit="passes")
    yield replace(time, target="3x", ceiling=3 * scan) if gaussian else time
    yield replace(count, target="3", ceiling=3) if gaussian else count
    job, design = f"{name}, peak RSS", 8 * rows * COLUMNS
    yield Check(job, peak, design, "the design", "the memory limit", MEMORY_LIMIT, "bytes")


def run(report: Report) -> None:
    with tempfile.TemporaryDirectory() as folder:
        report.checks("Streaming", {name: partial(measure, name, Path(folder)) for name in MODELS})
