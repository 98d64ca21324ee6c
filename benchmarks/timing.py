"""Clocks and memory gauges."""

from __future__ import annotations

import multiprocessing
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
BUDGET = 3.0  # seconds of one job after which it is not repeated


def best_of(run: Callable[[], float], budget: float = BUDGET) -> float:
    """The least of the seconds that `run` returns: 3 to 200 runs, but none begun after `budget`."""
    times = [run()]
    while sum(times) < (budget if len(times) < 3 else 0.15) and len(times) < 200:
        times.append(run())
    return min(times)


def in_turns(run: Callable[[T], float], *sides: T, rounds: int = 7) -> list[float]:
    """Each side's least seconds. They take turns, since a shared machine's speed drifts."""
    times = [[run(side) for side in sides] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def once(job: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def timed(job: Callable[[], T], budget: float = BUDGET) -> tuple[float, T]:
    """The best time, and the last result."""
    last: list[T] = []

    def run() -> float:
        last.clear()
        elapsed, result = once(job)
        last.append(result)
        return elapsed

    return best_of(run, budget), last[0]


def seconds(job: Callable[[], object]) -> float:
    return timed(job)[0]


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s+(\d+) kB", status)[0])


def reset_peak_memory() -> int:
    """Start a new high-water mark, and return the bytes now resident. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")
    return _resident("VmRSS")


def peak_memory() -> int:
    return _resident("VmHWM")
