"""The costs around the solver: formulas, prediction, memory, growth, import and threads."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

from scipy import sparse

import glmpy

from .report import Check, Report
from .synthetic import dense
from .timing import in_fresh_process, in_turns, peak_memory, reset_peak_memory, seconds
from .workload import Workload
from .workloads import make


def formula() -> Iterator[Check]:
    from glmpy.design import Reading, read_data

    for n, p in [(300, 20), (200_000, 50), (2_000, 2_000), (100, 100_000)]:
        workload = dense(n, p)
        _, df = workload.inputs()
        ours = seconds(partial(read_data, "y ~ .", df, Reading("numeric", True)))
        bare = seconds(partial(df.to_numpy, order="fortran"))
        name = f"formula to design, {workload.shape}"
        yield Check(name, ours, bare, "`df.to_numpy`", "3x + 2 ms", 3 * bare + 0.002)


def predict() -> Iterator[Check]:
    training, new = dense(2_000, 20), dense(1_000_000, 20)
    fits = {"array": training.path(), "frame": glmpy.glmnet(*training.inputs())}
    for kind, data in {"array": new.X, "frame": new.inputs()[1]}.items():
        fit = fits[kind]
        s, beta = fit.lambdas[-1], fit.beta[:, -1].copy()
        bare = seconds(partial(new.X.__matmul__, beta))
        ours = seconds(partial(fit.predict, data, s=s))
        yield Check(f"predict, {new.shape} {kind}", ours, bare, "`X @ b`", "2x", 2 * bare)
        ours = seconds(partial(fit.predict, data[:1], s=s))
        yield Check(f"predict, one row, {kind}", ours, target="0.3 ms", ceiling=3e-4)


def _memory_of_tuning(name: str) -> tuple[int, int]:
    """Bytes at the peak beyond those held before the call, and the bytes of the design."""
    workload = make(name)
    workload.inputs()
    before = reset_peak_memory()
    workload.tune()
    X = workload.X
    return peak_memory() - before, 12 * X.nnz if sparse.issparse(X) else 8 * X.size


def memory() -> Iterator[Check]:
    for name in ("tall-gaussian", "tall-binomial", "wide-gaussian", "sparse-binomial"):
        extra, design = in_fresh_process(_memory_of_tuning, name)
        job, ceiling = f"peak memory of tuning, {name}", 2 * design + 200e6
        yield Check(job, extra, design, "the design", "2x + 200 MB", ceiling, "bytes")


def _tuning(workload: Workload, **options: int) -> float:
    workload.inputs()
    return seconds(partial(workload.tune, **options))


def growth() -> Iterator[Check]:
    for family in ("gaussian", "binomial"):
        for what, shapes in {
            "rows": [(4_000, 50), (40_000, 50)],
            "columns": [(100, 2_000), (100, 20_000)],
        }.items():
            small, large = (dense(n, p, family) for n, p in shapes)
            base, name = _tuning(small), f"tuning {family}, 10x the {what}"
            yield Check(name, _tuning(large), base, small.shape, "12x", 12 * base)


def _import_time(modules: str) -> float:
    code = f"from time import perf_counter as now; t = now(); import {modules}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def importing() -> Iterator[Check]:
    base, ours = in_turns(_import_time, "numpy, polars, scipy.sparse", "glmpy")
    yield Check("import glmpy", ours, base, "numpy, polars, scipy.sparse", "+ 0.1 s", base + 0.1)


def threads() -> Iterator[Check]:
    for name in ("tall-gaussian", "tall-binomial", "wide-binomial"):
        workload = make(name)
        one, two = in_turns(lambda n_jobs, w=workload: _tuning(w, n_jobs=n_jobs), 1, 2, rounds=3)
        yield Check(f"tuning {name}, `n_jobs=2`", two, one, "`n_jobs=1`", "1 / 1.7", one / 1.7)


def estimator(with_peer: bool) -> Iterator[Check]:
    for n, p in [(100, 10), (50_000, 200), (200, 10_000)]:
        workload = dense(n, p)
        X, y, name = workload.X, workload.y, f"`ElasticNet.fit`, {workload.shape}"
        ours = seconds(partial(glmpy.ElasticNet(alpha=0.1).fit, X, y))
        if with_peer:
            from sklearn.linear_model import ElasticNet

            theirs = seconds(partial(ElasticNet(alpha=0.1).fit, X, y))
            yield Check(name, ours, theirs, "scikit-learn's")
        else:
            yield Check(name, ours)


def jobs(with_peer: bool) -> dict[str, Callable[[], Iterator[Check]]]:
    return {
        "formula": formula,
        "predict": predict,
        "memory": memory,
        "growth": growth,
        "import": importing,
        "threads": threads,
        "estimator": partial(estimator, with_peer),
    }


def run(report: Report, with_peer: bool) -> None:
    report.checks("Interfaces", jobs(with_peer))
