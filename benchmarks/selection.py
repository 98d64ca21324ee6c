"""The group lasso against adelie's, and what each model-selection tool and report costs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

import glmpy

from . import path
from .peers import Peers
from .report import Check, Report
from .synthetic import dense
from .timing import seconds, timed
from .workload import Workload
from .workloads import GROUPED


def _forward_in_time(workload: Workload, cv: Any) -> Any:
    from sklearn.model_selection import TimeSeriesSplit

    return workload.tune(splitter=TimeSeriesSplit(10))


TOOLS: dict[str, Callable[[Workload, Any], object]] = {
    "adaptive": lambda w, cv: w.tune(adaptive=True),
    "groups": lambda w, cv: w.tune(groups=np.arange(len(w.response)) // 5),
    "repeats": lambda w, cv: w.tune(repeats=3),
    "splitter": _forward_in_time,
    "compare_alphas": lambda w, cv: cv.compare_alphas(),
    "nested": lambda w, cv: glmpy.nested_cv_glmnet(*w.inputs(), **w.options, progress=False),
    "stability": lambda w, cv: cv.stability(),
    "effects": lambda w, cv: cv.effects(),
    "importance": lambda w, cv: cv.importance(),
    "calibration": lambda w, cv: cv.calibration(w.frame),
}

EXPORTS = {
    "expr_numbers": "y ~ . - g - h",
    "expr_levels": "y ~ factor(g)",
    "expr_mixed": "y ~ bs(x0, df=8) + fuse(x1) + h * x2 + I(x3 > 0)",
}


@cache
def _plain(family: str) -> tuple[Workload, float, Any]:
    workload = dense(2_000, 50, family)
    workload.inputs()
    return workload, *timed(workload.tune)


def cost(tool: str) -> Iterator[Check]:
    for family in ("gaussian", "binomial"):
        workload, plain, cv = _plain(family)
        ours = seconds(partial(TOOLS[tool], workload, cv))
        yield Check(f"{tool}, {family} {workload.shape}", ours, plain, "plain tuning")


def scoring(name: str, n_rows: int = 1_000_000) -> Iterator[Check]:
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(n_rows, 20)), [f"x{j}" for j in range(20)]).with_columns(
        g=pl.Series(rng.integers(5000, size=n_rows)).cast(pl.String),
        h=rng.choice(list("abcde"), n_rows),
        y=rng.random(n_rows) < 0.3,
    )
    fit = glmpy.glmnet(EXPORTS[name], frame[:100_000], family="binomial", alpha=0, lambdas=[0.1])
    theirs = seconds(partial(fit.predict, frame, 0.1))
    ours = seconds(lambda: frame.select(fit.to_expr(0.1)))
    yield Check(f"{name}, {n_rows:,} rows", ours, theirs, "predict", "at most 2x", 2 * theirs)


def run(report: Report, peers: Peers) -> None:
    races = {name: partial(path.race, name, peers, alphas=[1.0]) for name in GROUPED}
    report.races("Group lasso path", peers.among("adelie"), races, mean_target=2)
    report.checks("Model selection", {tool: partial(cost, tool) for tool in TOOLS})
    report.checks("to_expr", {name: partial(scoring, name) for name in EXPORTS})
