"""Ordinal and Fine-Gray paths, beside our own lasso on the same design, and R's packages."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

import glmpy
from glmpy.families import FineGray

from .report import Check, Report
from .shapes import in_r
from .synthetic import autoregressive, signal
from .timing import seconds
from .workload import Array

SIZES = [(2_000, 20), (20_000, 100), (200, 2_000)]  # the peers, with no penalty, get the first


def _graded(rng: np.random.Generator, eta: Array) -> tuple[Array, Array]:
    """Five ordered classes, and the same cut in two."""
    ranks = np.digitize(1.5 * eta + rng.logistic(size=len(eta)), [-2, -0.5, 0.5, 2])
    return ranks, ranks > 2


def _competing(rng: np.random.Generator, eta: Array) -> tuple[Array, Array]:
    """Times with two causes, and the same with the second as censored."""
    times = rng.exponential(np.column_stack([np.full(len(eta), 2), np.exp(-eta), np.exp(eta / 2)]))
    time, status = times.min(axis=1), times.argmin(axis=1)
    return np.column_stack([time, status]), np.column_stack([time, status == 1])


# The family, its responses, the plain family that is its yardstick, and its peers
FAMILIES = {
    "ordinal": ("ordinal", _graded, "binomial", ["clm", "polr"]),
    "fine-gray": (FineGray(1), _competing, "cox", ["crr"]),
}


def cost(job: str, limit: float | None) -> Iterator[Check]:
    family, draw, like, peers = FAMILIES[job]
    for n, p in SIZES:
        rng, name = np.random.default_rng(0), f"{job}, {n:,} x {p:,}"
        X = autoregressive(rng, n, p)
        y, plain_y = draw(rng, signal(rng, X, 20))
        ours = seconds(partial(glmpy.glmnet, X, y, family=family))
        plain = seconds(partial(glmpy.glmnet, X, plain_y, family=like))
        yield Check(name, ours, plain, f"{like} lasso", "twice", 2 * plain)
        for peer in peers if limit is not None and (n, p) == SIZES[0] else ():
            with suppress(OSError, subprocess.SubprocessError):  # not installed, or too slow
                theirs = in_r(peer, limit, X=X, y=y)
                yield Check(name, ours, theirs, f"one fit by {peer}", "half", theirs / 2)


def run(report: Report, limit: float | None) -> None:
    """With no `limit` on a peer's seconds, no peer is run."""
    jobs = {job: partial(cost, job, limit) for job in FAMILIES}
    report.checks("Ordered classes and competing risks", jobs)
