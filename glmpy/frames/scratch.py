"""The rows of a query, which is run once and kept on disk until the call ends."""

from __future__ import annotations

import contextlib
import functools
import tempfile
import threading
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import IO, ParamSpec, TypeVar

import polars as pl

from glmpy.errors import GlmpyError

P = ParamSpec("P")
T = TypeVar("T")

_in_use: ContextVar[set[QueryResult] | None] = ContextVar("results", default=None)
_SIZE_BYTES = 8  # the file holds each frame's size and then the frame, in Arrow's format


def removes_scratch(function: Callable[P, T]) -> Callable[P, T]:
    """However `function` ends, remove the temporary files that it used."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        results: set[QueryResult] = set()
        token = _in_use.set(results)
        try:
            return function(*args, **kwargs)
        finally:
            _in_use.reset(token)
            for result in results:
                result.release()

    return call


class QueryResult:
    """What one run of `query` yields. Once released, it takes a new run to read it again.

    The file has no name, so the system removes it even if the process is killed.
    """

    def __init__(self, query: Callable[[], Generator[pl.DataFrame]]) -> None:
        self._query, self._lock, self._calls = query, threading.RLock(), 0
        self._rest, self._end = query(), 0
        self._held: list[pl.DataFrame] = []
        self._file: IO[bytes] | None = None

    def collect(self, most: int) -> list[pl.DataFrame] | None:
        """All rows, or None as soon as there are more than `most`. Nothing is written."""
        self._join_call()
        for frame in self._rest:
            self._held.append(frame)
            if (most := most - frame.height) < 0:
                return None
        return self._held

    def frames(self) -> Generator[pl.DataFrame]:
        with self._lock:
            self._join_call()
            file, place = self._file or self._write(), 0
        while place < self._end:
            with self._lock:
                file.seek(place)
                frame = pl.read_ipc(file.read(int.from_bytes(file.read(_SIZE_BYTES))))
                place = file.tell()
            yield frame

    def release(self) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._discard()

    def _join_call(self) -> None:
        if (results := _in_use.get()) is not None and self not in results:
            results.add(self)
            self._calls += 1

    def _write(self) -> IO[bytes]:
        try:
            file = self._file = _on_disk(tempfile.TemporaryFile)
            self._held.reverse()
            while (frame := self._held.pop() if self._held else next(self._rest, None)) is not None:
                data = frame.write_ipc(None, compression="uncompressed").getbuffer()
                _on_disk(file.writelines, [len(data).to_bytes(_SIZE_BYTES), data])
            _on_disk(file.flush)
        except BaseException:
            self._discard()
            raise
        self._end = file.tell()
        return file

    def _discard(self) -> None:
        file, rest = self._file, self._rest
        self._file, self._held, self._rest = None, [], self._query()
        if file is not None:
            with contextlib.suppress(OSError):  # closing tries again a write that failed
                file.close()
        rest.close()


def _on_disk(action: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    try:
        return action(*args, **kwargs)
    except OSError as error:
        raise GlmpyError(
            f"The query's rows could not be written to a temporary file in {tempfile.tempdir}: "
            f"{error.strerror or error}. Free some disk space, point TMPDIR at another disk, or "
            "write the rows with sink_parquet and pass a scan of that file."
        ) from error
