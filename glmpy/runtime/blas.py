"""Holding BLAS to one thread while any call runs, and restoring its setting after the last."""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Any

from glmpy.runtime import _blas


@functools.cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    _blas.load()  # only libraries that are loaded can be found
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _is_per_thread(library: Any) -> bool:
    """Whether threadpoolctl's limit holds for the calling thread alone, or for the process."""
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp" and sys.platform != "win32"
    return library.internal_api == "mkl"


def _set(library: Any, threads: int) -> None:
    # For OpenBLAS, `set_num_threads` makes the first thread to call it the owner of the limit and
    # ignores all others. The last call to end, on whatever thread, must be able to restore it.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(threads)


class _Hold:
    """The calls that are running, and the settings that the first of them found."""

    def __init__(self, per_thread: bool) -> None:
        self.per_thread, self.calls = per_thread, 0
        self.found: list[tuple[Any, int]] = []

    def enter(self) -> None:
        if not self.calls:
            own = [lib for lib in _libraries() if _is_per_thread(lib) == self.per_thread]
            self.found = [(lib, count) for lib in own if (count := lib.get_num_threads() or 1) > 1]
            for library, _ in self.found:
                _set(library, 1)
        self.calls += 1

    def leave(self, calls: int = 1) -> None:
        self.calls -= calls
        while self.found and not self.calls:
            library, threads = self.found.pop()
            if library.get_num_threads() == 1:  # else the user has set a newer limit
                _set(library, threads)


class _ThreadHold(_Hold, threading.local):
    """Each thread sees its own."""


class _OneBlasThread:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.process, self.thread = _Hold(per_thread=False), _ThreadHold(per_thread=True)

    def __enter__(self) -> None:
        with self.lock:
            self.process.enter()
            self.thread.enter()

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.thread.leave()
            self.process.leave()

    def limit_helper(self) -> None:
        """For a thread that ends with the call, and so has nothing to restore."""
        self.thread.enter()

    def in_child(self) -> None:
        """Only the thread that forked lives on, so the other threads' calls will never end."""
        self.lock = threading.RLock()
        self.process.leave(max(self.process.calls - self.thread.calls, 0))


one_blas_thread = _OneBlasThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: one_blas_thread.lock.acquire(),
        after_in_parent=lambda: one_blas_thread.lock.release(),
        after_in_child=one_blas_thread.in_child,
    )
