"""The threads and the progress bar of one call."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from glmpy.runtime._team import Team
from glmpy.runtime.blas import one_blas_thread

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

_WORK_FOR_THREADS = 1e6  # array elements read; below it, starting a thread costs more
_SECONDS_BEFORE_BAR = 2.0


@functools.cache
def _cores_in_quota() -> int:
    import joblib

    return joblib.cpu_count()


def usable_cores() -> int:
    """joblib, Dask and batch systems give a worker its share of cores as OMP_NUM_THREADS."""
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else sys.maxsize
    if share.isdecimal() and int(share):
        allowed = min(allowed, int(share))
    return min(allowed, _cores_in_quota())


def _renew_locks() -> None:
    """A lock that another thread held at a fork is never released in the child."""
    modules = [module for name, module in sys.modules.items() if name.startswith("glmpy.")]
    for kind in {v for module in modules for v in vars(module).values() if isinstance(v, type)}:
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


# Before Python 3.12, a cached property has one lock for all its instances.
if hasattr(os, "register_at_fork") and sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_renew_locks)


class _Stopped(Exception):
    """Another thread failed."""


class Workers:
    """Runs tasks on `n_jobs` threads, the caller's among them. None outlives the `with` block."""

    def __init__(
        self, n_jobs: int | None, progress: bool | None = False, local: bool = False
    ) -> None:
        self.client: Any = None if local else _dask_client()
        self._sent: dict[int, Any] = {}
        self._n_jobs, self._progress = n_jobs, progress
        self._stack = ExitStack()
        self._stop = False
        self._bar: Any = None
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._planned = self._done = 0

    def __enter__(self) -> Workers:
        self._stack.enter_context(one_blas_thread)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop = True
        self._stack.close()

    def threads_for(self, work: float) -> int:
        return 1 if work < _WORK_FOR_THREADS else self._threads

    @functools.cached_property
    def _threads(self) -> int:
        n_jobs = -1 if self._n_jobs is None else self._n_jobs
        return n_jobs if n_jobs > 0 else max(usable_cores() + 1 + n_jobs, 1)

    @functools.cached_property
    def _pool(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(self._threads - 1, "glmpy", one_blas_thread.limit_helper)
        return self._stack.enter_context(pool)

    @contextmanager
    def team(self, members: int) -> Iterator[Team]:
        """The calling thread, with helpers that join in its large kernel calls."""
        team = Team(members, self._watch)
        try:
            for part in range(1, members):
                self._pool.submit(team.serve, part)
            yield team
        finally:
            team.dismiss()
        self._watch(team.fits_done)

    def map(
        self,
        task: Callable[[Shared, Item, Team], Result],
        shared: Shared,
        items: Sequence[Item],
        work: float,
    ) -> list[Result]:
        """`task` of each item, in order. Threads that outnumber the items form teams."""
        threads = self.threads_for(work)
        leaders = max(min(threads, len(items)), 1)
        queue = iter(range(len(items)))
        results: list[Any] = [None] * len(items)

        def lead() -> None:
            try:
                with self.team(threads // leaders) as team:
                    for index in queue:
                        results[index] = task(shared, items[index], team)
                        self._watch(team.fits_done)
                        team.fits_done = 0
            except _Stopped:
                pass
            except BaseException:
                self._stop = True
                raise

        others = [self._pool.submit(lead) for _ in range(leaders - 1)]
        lead()
        for other in others:
            other.result()
        return results

    def spread(
        self,
        task: Callable[[Shared, Item, Team], Result],
        shared: Shared,
        items: Sequence[Item],
        work: float,
    ) -> list[Result]:
        """As `map`, but on the Dask cluster that `joblib.parallel_config` names, if any."""
        if self.client is None:
            return self.map(task, shared, items, work)
        from joblib.parallel import get_active_backend

        # In a task that is itself on the cluster, the context frees its thread while it waits.
        with get_active_backend()[0].retrieval_context():
            sent = self._send(shared)
            calls = (functools.partial(_run_alone, task, item) for item in items)
            futures = [self.client.submit(call, sent, pure=False) for call in calls]
            try:
                return self.client.gather(futures)
            finally:
                self.client.cancel(futures)

    def _send(self, shared: object) -> Any:
        if id(shared) not in self._sent:
            from distributed import Event

            # An adaptive cluster starts and keeps workers for tasks, and not for data.
            sent = Event(client=self.client)
            waiting = self.client.submit(Event.wait, sent, pure=False)
            try:
                self.client.wait_for_workers(1)
                [self._sent[id(shared)]] = self.client.scatter([shared], broadcast=True, hash=False)
            finally:
                sent.set()
            waiting.result()
        return self._sent[id(shared)]

    def expect(self, fits: int) -> None:
        """Add to the number of fits that the progress bar counts up to."""
        self._planned += fits

    def _watch(self, fits: int) -> None:
        if self._stop:
            raise _Stopped
        if self._progress is False:
            return
        with self._lock:
            self._done += fits
            if self._bar is None and self._wants_bar():
                from tqdm.auto import tqdm

                bar = tqdm(desc="glmpy", unit=" fits", total=self._planned, leave=False)
                self._bar = self._stack.enter_context(bar)
            if self._bar is not None:
                self._bar.total = max(self._planned, self._done)
                self._bar.update(self._done - self._bar.n)

    def _wants_bar(self) -> bool:
        if self._progress or time.monotonic() - self._started < _SECONDS_BEFORE_BAR:
            return bool(self._progress)
        return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def team_for(work: float, n_jobs: int | None) -> Iterator[Team]:
    """A team for one pass over `work` numbers, outside any call's `Workers`."""
    if work < 2 * _WORK_FOR_THREADS:
        yield Team()
        return
    with Workers(n_jobs) as workers, workers.team(workers.threads_for(work)) as team:
        yield team


def _dask_client() -> Any:
    if "distributed" not in sys.modules or "joblib" not in sys.modules:
        return None
    return getattr(sys.modules["joblib"].parallel.get_active_backend()[0], "client", None)


def _run_alone(task: Callable[[Shared, Item, Team], Result], item: Item, shared: Shared) -> Result:
    with one_blas_thread:
        return task(shared, item, Team())
