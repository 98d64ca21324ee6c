"""Data larger than memory, as a spec and passes over blocks of rows."""

from __future__ import annotations

import contextlib
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy.design.census import Census, Tally
from glmpy.design.learn import (
    Crossings,
    Seen,
    checked_levels,
    observe,
    survey_cells,
    survey_variables,
)
from glmpy.design.plan import BoundFormula, columns_of, plan_frame
from glmpy.design.reader import make_spec, plan_rows, read_plan, response_order
from glmpy.design.records import Reading, Response
from glmpy.design.response import Outcome, RawResponse
from glmpy.design.rows import CompleteRows
from glmpy.design.settle import settle
from glmpy.design.spec import Dataset, Spec, check_weights
from glmpy.design.terms import Run
from glmpy.errors import GlmpyError
from glmpy.formula.evaluate import Scope
from glmpy.frames.factors import Distinct
from glmpy.frames.missing import check_rows_left, warn_of_dropped
from glmpy.frames.queries import has_fixed_order
from glmpy.frames.sources import BlockPass, PolarsSource, Source, empty_frame, open_source
from glmpy.frames.tables import FrameTable
from glmpy.runtime.size import NO_LIMIT, TooLargeError

T = TypeVar("T")

MOST_DENSE = 2000  # numbers in a row of the design; passes sum matrices of these by these
MOST_COLUMNS = 100_000  # with coded and sparse ones, for each of which a fit keeps 60 numbers
_ROOM = 3  # a fit in memory needs this many times its design
_BLOCKS_IN_LIMIT = 16  # two are in flight, each is copied on its way, and Polars has buffers
_NUMBERS_BESIDE = 32  # for each row of a design: its response, and each fold's weight and errors
_ROWS_PER_COLUMN = 8
_SEED = 0x676C6D7079  # not one that a user would simulate the rows with
_LARGEST_BLOCK = 2**27  # bytes
_WAY_ROUND = "collect the data (or a sample of it), raising memory_limit if need be"


@dataclass(eq=False)
class Stream:
    """Rows that are read again for each pass. `nobs` of the `n_input` are kept."""

    spec: Spec
    n_input: int
    nobs: int
    dropped: dict[str, int]
    fold_labels: NDArray[Any] | None
    _source: Source = field(repr=False)
    _arguments: dict[str, Any] = field(repr=False)
    _block_rows: int = field(repr=False)
    imputed: dict[str, int] = field(default_factory=dict)
    passes: int = 1  # the survey was one
    surveyed: Census | None = field(default=None, repr=False)
    dealer: Callable[..., Any] | None = field(default=None, repr=False)  # sets a block's `foldid`

    def reduce(
        self, fn: Callable[[Dataset, int], T], combine: Callable[[T, T], T] = operator.add
    ) -> T:
        """One pass: `fn(block, first_row)` of each block, combined in order.

        `first_row` is the block's position in the input. `combine` must be associative.
        """
        deal = partial(self.dealer, {}) if self.dealer else None
        visit = partial(_visit, self.spec, self._arguments, deal, fn)
        total = self._source.run(BlockPass(visit, partial(_count_too, combine), self._block_rows))
        self.passes += 1
        if not total or total[0][1] != self.nobs:
            raise GlmpyError(
                "The data changed between two passes. If the query samples or is otherwise "
                "random, write its result to a file first."
            )
        return total[0][0]

    def thinned(self, n_bytes: int) -> Dataset:
        """One pass: rows from all through the data, that take about this much memory at most."""
        share = n_bytes / (8 * self.nobs * (row_width(self.spec) + _NUMBERS_BESIDE))
        return self.sampled(partial(_always, share))

    def sampled(self, chance: Callable[[Dataset], Any]) -> Dataset:
        """One pass: each row of a block with its `chance`, and the same rows on every run."""
        deal = partial(self.dealer, {}) if self.dealer else None
        visit = partial(_sampled, self.spec, self._arguments, deal, chance)
        (parts,) = self._source.run(BlockPass(visit, operator.add, self._block_rows))
        frames, foldids = zip(*parts, strict=True)
        self.passes += 1
        frame = FrameTable.of(pl.concat(frames, how="vertical_relaxed"))
        rows = self.spec.read_block(frame, self._arguments)
        assert rows is not None
        return replace(rows, foldid=np.concatenate(foldids)) if deal else rows

    def census(self, strata_of: Callable[[Response], Any] | None = None) -> Census:
        """The survey's, unless strata or weights come from the response: that takes a pass."""
        if self.surveyed and strata_of is None and self.spec.roles.form != "cbind":
            return self.surveyed
        visit = partial(_census, self.spec, self._arguments, strata_of)
        self.passes += 1
        return self._source.run(BlockPass(visit, operator.add, self._block_rows))[0]


def _census(
    spec: Spec, arguments: dict[str, Any], strata_of: Any, frame: pl.DataFrame, first_row: int
) -> list[Census]:
    rows = spec.complete_rows(FrameTable.of(frame), arguments)
    if not rows.table.n_rows:
        return [Census.of_none(rows.n_input)]
    y, totals = spec.response(rows)
    weights = rows.weights() if totals is None else rows.weights() * totals
    strata = strata_of(Response(y, None)) if strata_of else None
    return [Census.of(rows.n_input, weights, strata, _labels(rows))]


def _labels(rows: CompleteRows) -> NDArray[Any] | None:
    return rows.labels("foldid" if "foldid" in rows.given else "groups")


def _visit(
    spec: Spec, arguments: dict[str, Any], deal: Any, fn: Any, frame: pl.DataFrame, first_row: int
) -> list[Any]:
    block = spec.read_block(FrameTable.of(frame), arguments)
    foldid = deal(block, first_row, first_row + frame.height) if deal else None
    if block is None:
        return []
    return [(fn(replace(block, foldid=foldid) if deal else block, first_row), block.design.n_rows)]


def _always(share: float, block: Dataset) -> float:
    return share


def _sampled(
    spec: Spec,
    arguments: dict[str, Any],
    deal: Any,
    chance: Callable[[Dataset], Any],
    frame: pl.DataFrame,
    first_row: int,
) -> list[Any]:
    """Some of a block's complete rows, with their folds."""

    def picked(block: Dataset, first_row: int) -> list[Any]:
        rows = np.arange(frame.height) if block.kept is None else np.flatnonzero(block.kept)
        # A generator that skips to the block's place draws the same whatever the blocks are.
        draws = np.random.Generator(np.random.PCG64(_SEED).advance(first_row)).random(frame.height)
        chosen = draws[rows] < chance(block)
        return [(frame[rows[chosen]], None if block.foldid is None else block.foldid[chosen])]

    return [some for some, _ in _visit(spec, arguments, deal, picked, frame, first_row)]


def _count_too(combine: Any, left: tuple[Any, int], right: tuple[Any, int]) -> tuple[Any, int]:
    return combine(left[0], right[0]), left[1] + right[1]


def open_stream(first: Any, second: Any, reading: Reading) -> Dataset | Stream:
    """Read a formula and a lazy frame: into memory if it is a LazyFrame that fits."""
    if not isinstance(first, str):
        raise GlmpyError("A LazyFrame or a Dask frame needs a formula: glmnet('y ~ .', frame).")
    empty = empty_frame(second)
    plan, _ = plan_frame(first, empty, replace(reading, memory_limit=NO_LIMIT))
    used = plan.columns(reading)
    columns = [name for name in empty.columns if name in used]
    n_bytes = min(reading.memory_limit // _BLOCKS_IN_LIMIT, _LARGEST_BLOCK)
    source = open_source(second, columns, n_bytes, columns_of(plan.roles.response))
    if isinstance(source, PolarsSource):
        with contextlib.suppress(TooLargeError):
            return _collect(source, plan, reading)

    _check_streamable(plan, reading)
    # Even with no rows, this refuses terms that learn and a response that does not suit.
    state: dict[str, Any] = {}
    scope = Scope(FrameTable.of(empty), plan.roles.functions, state)
    raw = RawResponse.of(plan.roles, scope, {})
    kind = raw.kind(reading.response_kind)
    known = [observe(node, scope) for node in plan.variables]
    for node in plan.roles.offsets:
        scope.value(node)

    width = sum(seen.width for seen in known if not isinstance(seen, Distinct))
    # A block may be read on a Dask worker, whose other cores have tasks of their own.
    visit = partial(_survey, plan, replace(reading, n_jobs=1))
    job = BlockPass(visit, partial(_add, plan), max(1, n_bytes // (8 * max(width, len(columns)))))
    survey: _Survey = next(iter(source.run(job)), _Survey(0, 0, Counter(), Census.of_none(0)))
    n_input, nobs, dropped = survey.n_input, survey.nobs, dict(survey.dropped)
    check_rows_left(n_input, nobs, dropped, {}, reading.na_action == "raise")
    check_weights(survey.weight)
    classes, order = survey.classes, raw.order or response_order(plan, second, reading)
    if classes and order:
        classes = replace(classes, order=tuple(order))
    outcome = Outcome.learn(kind, raw.names, raw.form, classes, nobs)
    baseline = plan.intercept or kind == "ordinal"
    pieces = settle(plan, survey.seen, survey.cells, scope.table, nobs, baseline)
    spec = make_spec(plan, reading, pieces, outcome, state, scope.table)
    _check_width(spec.n_columns, row_width(spec))
    warn_of_dropped(n_input, nobs, dropped)
    rows = rows_in_block(spec, n_bytes, len(columns))
    if isinstance(source, PolarsSource):
        source.batch_rows = max(source.batch_rows, rows)
    census, arguments = survey.census, reading.per_row
    folds = Tally.total(census.tallies).labels if "foldid" in arguments else None
    return Stream(spec, n_input, nobs, dropped, folds, source, arguments, rows, surveyed=census)


def _collect(source: PolarsSource, plan: BoundFormula, reading: Reading) -> Dataset:
    room = reading.memory_limit // _ROOM
    if (frame := source.collect(room)) is None:
        raise TooLargeError
    return read_plan(
        plan, FrameTable.of(frame), reading.per_row, replace(reading, memory_limit=room)
    )


def _check_streamable(plan: BoundFormula, reading: Reading) -> None:
    if reading.response_kind == "survival":
        model = "Cox" if reading.cause is None else "Fine-Gray"
        raise GlmpyError(
            f"A {model} model cannot be streamed, as its risk sets span all rows; {_WAY_ROUND}."
        )
    if reading.needs_all_rows:
        raise GlmpyError(
            f"This call cannot be streamed: {reading.needs_all_rows}, or {_WAY_ROUND}."
        )
    if reading.na_action == "impute":
        raise GlmpyError(
            "na_action='impute' cannot be streamed, as each fold has its own means. Fill the "
            "values in the query (fill_null), use na_action='drop', or collect the data."
        )
    for option, value in reading.per_row.items():
        if not isinstance(value, str):
            raise GlmpyError(
                f"With streamed data, {option} must name a column: an array cannot be matched to "
                "the blocks of rows. Add it to the frame."
            )
    least = sum(term.width if isinstance(term, Run) else 1 for term in plan.terms)
    _check_width(least, least)


def row_width(spec: Spec) -> int:
    """How many numbers a row of the design takes, a factor being one."""
    return sum(piece.nonzeros for piece in spec.pieces)


def rows_in_block(spec: Spec, n_bytes: int, n_variables: int) -> int:
    """A block costs some work for each column, so many levels need many rows to spread it over."""
    width = min(spec.n_columns, row_width(spec) + _NUMBERS_BESIDE)
    least = _ROWS_PER_COLUMN * spec.n_columns if spec.n_columns > 2 * width else 1
    return max(least, n_bytes // (8 * max(width + spec.outcome.width, n_variables)))


def _check_width(n_columns: int, in_row: int = 1) -> None:
    if in_row > MOST_DENSE:
        raise GlmpyError(
            f"The design has at least {in_row:,} columns, counting each factor as one, and at most "
            f"{MOST_DENSE:,} can be streamed. Use fewer terms, or {_WAY_ROUND}."
        )
    if n_columns > MOST_COLUMNS:
        raise GlmpyError(
            f"The design has at least {n_columns:,} columns, and at most {MOST_COLUMNS:,} can be "
            f"streamed. Use fewer terms or levels, or {_WAY_ROUND}."
        )


@dataclass(frozen=True)
class _Survey:
    """What the first pass finds in some rows. With none kept, only the counts are known."""

    n_input: int
    nobs: int
    dropped: Counter[str]
    census: Census
    weight: float = 0.0
    seen: tuple[Seen, ...] = ()  # for each of the plan's variables
    cells: Crossings = field(default_factory=dict)
    classes: Distinct | None = None


def _survey(
    plan: BoundFormula, reading: Reading, frame: pl.DataFrame, first_row: int
) -> list[_Survey]:
    rows = plan_rows(plan, FrameTable.of(frame), reading.per_row, reading)
    census = Census.of(rows.n_input, rows.weights(), None, _labels(rows))
    counts = _Survey(rows.n_input, rows.table.n_rows, Counter(rows.dropped), census)
    if not counts.nobs:
        return [counts]
    scope = rows.scope(plan.roles.functions, {}, first=True)
    raw = RawResponse.of(plan.roles, scope, {})
    for node in plan.roles.offsets:
        scope.value(node)
    weights = rows.weights()
    if len(raw.columns) > 1 and reading.response_kind in ("binary", "classes"):
        weights = weights * raw.numbers().sum(axis=1)
    found = replace(
        counts,
        weight=float(weights.sum()),
        seen=survey_variables(plan, scope, weights),
        cells=survey_cells(plan, scope, weights),
        classes=raw.distinct(reading.response_kind),
    )
    return [_checked(plan, found)]


def _add(plan: BoundFormula, left: _Survey, right: _Survey) -> _Survey:
    n_input, dropped = left.n_input + right.n_input, left.dropped + right.dropped
    census = left.census + right.census
    if not (left.nobs and right.nobs):
        return replace(
            left if left.nobs else right, n_input=n_input, dropped=dropped, census=census
        )
    seen = tuple(
        a + b if isinstance(a, Distinct) and isinstance(b, Distinct) else a
        for a, b in zip(left.seen, right.seen, strict=True)
    )
    both = replace(
        left,
        n_input=n_input,
        nobs=left.nobs + right.nobs,
        dropped=dropped,
        weight=left.weight + right.weight,
        seen=seen,
        cells={nodes: cells + right.cells[nodes] for nodes, cells in left.cells.items()},
        classes=left.classes and right.classes and left.classes + right.classes,
        census=census,
    )
    return _checked(plan, both)


def _checked(plan: BoundFormula, survey: _Survey) -> _Survey:
    """Stop the pass as soon as a factor has too many levels, before they fill the memory."""
    for node, seen in zip(plan.variables, survey.seen, strict=True):
        if isinstance(seen, Distinct) and len(seen.values) > MOST_COLUMNS + 1:
            checked_levels(node, seen, plan, survey.nobs)  # an id or unparsed text says more
            _check_width(len(seen.values))
    for cells in survey.cells.values():
        _check_width(len(cells.weights) - 1)  # the intercept may stand for one
    return survey


def map_blocks(spec: Spec, lazy: Any, fn: Callable[[pl.DataFrame], NDArray[Any]]) -> NDArray[Any]:
    """`fn` of each block of the columns that `spec` predicts from, joined along the rows."""
    empty = FrameTable.of(empty_frame(lazy))
    # Even a fit with no predictors needs a column, to count the rows by.
    columns = empty.columns if spec.columns_used is None else spec.columns_used or empty.columns[:1]
    for name in columns:
        empty.series(name)
    if not has_fixed_order(lazy, columns):
        raise GlmpyError(
            "This query has no fixed row order (as after a join, group_by, unique, a sort with "
            "ties or a shuffle), so its predictions could not be matched to its rows. "
            "Collect it first, with collect() or Dask's compute(), and predict on the result."
        )
    n_bytes = _LARGEST_BLOCK // 2
    rows = rows_in_block(spec, n_bytes, len(columns))
    source = open_source(lazy, columns, n_bytes, once=True)
    total = source.run(BlockPass(partial(_listed, fn), operator.add, rows))
    return np.concatenate(total[0]) if total else fn(empty.frame[columns])


def _listed(fn: Any, frame: pl.DataFrame, first_row: int) -> list[Any]:
    return [[fn(frame)]]
