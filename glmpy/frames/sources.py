"""Passes over data that is not in memory: a Polars LazyFrame or a Dask DataFrame."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import polars as pl
import polars.selectors as cs

from glmpy.frames.convert import column_names, is_a, to_frame
from glmpy.frames.queries import has_fixed_order, plain_scans
from glmpy.frames.scratch import QueryResult
from glmpy.frames.tables import TALL

_FAN_IN = 8  # results that one Dask task combines


def is_lazy(data: object) -> bool:
    """Whether `data` is a Polars LazyFrame or a Dask DataFrame."""
    return isinstance(data, pl.LazyFrame) or is_a(data, "dask.dataframe", "DataFrame")


@dataclass(frozen=True)
class BlockPass:
    """What a pass does with a frame. A result is a list of one value, or of none."""

    visit: Callable[[pl.DataFrame, int], list[Any]]  # takes a block and its first row's position
    combine: Callable[[Any, Any], Any]
    block_rows: int

    def merge(self, *results: list[Any]) -> list[Any]:
        values = [value for result in results for value in result]
        return [functools.reduce(self.combine, values)] if values else []

    def run(self, frame: pl.DataFrame, first_row: int, total: list[Any]) -> list[Any]:
        for start, stop in itertools.pairwise(self._edges(frame)):
            total = self.merge(total, self.visit(frame[start:stop], first_row + start))
        return total

    def _edges(self, frame: pl.DataFrame) -> list[int]:
        """Where to cut: between Polars' chunks, since a block within one needs no copy."""
        edges = [0]
        for end in itertools.accumulate(frame.to_series().chunk_lengths()):
            start, length = edges[-1], end - edges[-1]
            if length >= TALL or end == frame.height:
                count = -(-length // self.block_rows)
                edges += [start + length * k // count for k in range(1, count + 1)]
        return edges


def empty_frame(lazy: Any) -> pl.DataFrame:
    """A frame of no rows with the schema of `lazy`."""
    if isinstance(lazy, pl.LazyFrame):
        return pl.DataFrame(schema=lazy.collect_schema())
    from dask.dataframe.utils import make_meta

    # With no rows to show its type, a column of Python objects is taken to be text.
    return to_frame(make_meta(lazy))[0].cast({pl.Null: pl.String})


class PolarsSource:
    """Some columns of a LazyFrame, read about `n_bytes` at a time.

    Any query but a plain scan may give other rows, or another order, on each run. So unless it is
    read only `once`, all passes share the result of one run.
    """

    def __init__(
        self, lazy: pl.LazyFrame, columns: Sequence[str], n_bytes: int, once: bool
    ) -> None:
        self.lazy = lazy.select(cs.by_name(columns))
        self.row_bytes = sum(
            8 if t.is_numeric() else 32 for t in self.lazy.collect_schema().values()
        )
        self.batch_rows = max(1, n_bytes // self.row_bytes)
        formats = plain_scans(self.lazy)
        # Polars' own batches read ahead by a few row groups for each core, whatever their size.
        # Slices hold memory down, but are cheap only where the reader can skip to them.
        self.seeks = formats in (["parquet"], ["ipc"])
        self.result = None if once or formats else QueryResult(self._batches)

    @property
    def _batches(self) -> Callable[[], Generator[pl.DataFrame]]:
        """They are small because Polars queues several of them."""
        return functools.partial(_batches, self.lazy, -(-self.batch_rows // 8))

    def collect(self, n_bytes: int) -> pl.DataFrame | None:
        """All rows, or None if they take more than `n_bytes`."""
        most = min(n_bytes // self.row_bytes, 2**31)
        if self.result:
            frames = self.result.collect(most)
            return None if frames is None else pl.concat(frames or [empty_frame(self.lazy)])
        if self.seeks and self.lazy.select(pl.len()).collect().item() > most:
            return None
        frame = self.lazy.head(most + 1).collect(engine="streaming")
        return frame if frame.height <= most else None

    def run(self, job: BlockPass) -> list[Any]:
        total: list[Any] = []
        first_row = 0
        read = self.result.frames if self.result else self._slices if self.seeks else self._batches
        with closing(read()) as frames:
            for frame in frames:
                total = job.run(frame, first_row, total)
                first_row += frame.height
        return total

    def _slices(self) -> Generator[pl.DataFrame]:
        start, length = 0, self.batch_rows
        with ThreadPoolExecutor(1) as reader:
            pending = reader.submit(self.lazy.slice(start, length).collect)
            while (frame := pending.result()).height == length:
                # A row group that two slices share is decoded twice, so end slices with a group.
                groups = frame.to_series().chunk_lengths()
                if groups[-1] < max(groups):
                    frame = frame[: length - groups[-1]]
                    length = self.batch_rows // max(groups) * max(groups)
                start += frame.height
                pending = reader.submit(self.lazy.slice(start, length).collect)
                yield frame
            yield frame


def _batches(lazy: pl.LazyFrame, n_rows: int) -> Generator[pl.DataFrame]:
    # Closing this generator drops Polars' iterator, which stops its query.
    yield from lazy.collect_batches(chunk_size=n_rows)


class DaskSource:
    """Some columns of a Dask DataFrame. The work runs where the partitions are."""

    def __init__(self, lazy: Any, columns: Sequence[str], outcomes: Sequence[str] = ()) -> None:
        keys = dict(zip(column_names(empty_frame(lazy)), lazy.columns, strict=True))
        lazy = lazy[[keys[name] for name in columns]]
        self.partitions = lazy.to_delayed()
        self.read = functools.partial(_read_partition, outcomes, has_fixed_order(lazy))
        self.lengths = [0] * len(self.partitions)  # true after the first pass

    def run(self, job: BlockPass) -> list[Any]:
        import dask

        shared = dask.delayed(job, traverse=False)  # in the graph once, not once for each task
        starts = itertools.accumulate(self.lengths, initial=0)
        tasks = [
            dask.delayed(_run_partition)(shared, partition, self.read, start)
            for partition, start in zip(self.partitions, starts, strict=False)
        ]
        while len(tasks) > 1:
            groups = (tasks[i : i + _FAN_IN] for i in range(0, len(tasks), _FAN_IN))
            tasks = [dask.delayed(_merge_partitions)(shared, *group) for group in groups]
        total, self.lengths = tasks[0].compute()
        return total


def _read_partition(outcomes: Sequence[str], ordered: bool, partition: Any) -> pl.DataFrame:
    """A shuffle sends a row to the same partition each time, so sorting gives it the same place."""
    frame = to_frame(partition, outcomes=outcomes)[0]
    return frame if ordered else frame.sort(pl.all())


def _run_partition(
    job: BlockPass, partition: Any, read: Callable[[Any], pl.DataFrame], first_row: int
) -> tuple[list[Any], list[int]]:
    return job.run(read(partition), first_row, []), [len(partition)]


def _merge_partitions(
    job: BlockPass, *parts: tuple[list[Any], list[int]]
) -> tuple[list[Any], list[int]]:
    return job.merge(*(total for total, _ in parts)), [n for _, lengths in parts for n in lengths]


Source = PolarsSource | DaskSource


def open_source(
    lazy: Any,
    columns: Sequence[str],
    n_bytes: int,
    outcomes: Sequence[str] = (),
    once: bool = False,
) -> Source:
    if isinstance(lazy, pl.LazyFrame):
        return PolarsSource(lazy, columns, n_bytes, once)
    return DaskSource(lazy, columns, outcomes)
