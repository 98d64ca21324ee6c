"""Evenly spaced points along numeric columns, and the training weight nearest to each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.design import Dataset
from glmpy.design.terms import Run
from glmpy.runtime.arrays import Floats, Indices, Mask

_STEPS = 50  # enough for a spline to look smooth
_WHOLE_STEPS = 100  # whole numbers each get a point over this wide a range, as ages do
_TILE = 2**16  # values that stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Ranges:
    """Of some columns. Those of several blocks of rows add up."""

    low: Floats
    high: Floats
    whole: Mask  # whether all values are whole numbers

    @classmethod
    def empty(cls, count: int) -> Ranges:
        return cls(np.full(count, np.inf), np.full(count, -np.inf), np.ones(count, bool))

    def include(self, places: slice, tile: Any) -> None:
        """Widen some of the ranges to hold the columns of a dense or sparse tile."""
        low, high, whole = tile.min(axis=0), tile.max(axis=0), self.whole[places]
        if scipy.sparse.issparse(tile):
            low, high = low.toarray().ravel(), high.toarray().ravel()
            whole[tile.col[tile.data % 1 != 0]] = False
        elif whole.any():
            whole &= (tile == np.rint(tile)).all(axis=0)
        np.minimum(self.low[places], low, out=self.low[places])
        np.maximum(self.high[places], high, out=self.high[places])

    def __add__(self, other: Ranges) -> Ranges:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Ranges(low, high, self.whole & other.whole)

    @cached_property
    def counts(self) -> Indices:
        span = self.high - self.low
        steps = np.where((self.whole & (span <= _WHOLE_STEPS)) | (span == 0), span, _STEPS)
        return steps.astype(np.intp) + 1

    @cached_property
    def starts(self) -> Indices:
        """Where each column's points start, among those of all."""
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def steps(self) -> Floats:
        span = self.high - self.low
        return np.divide(span, self.counts - 1, out=np.ones(len(span)), where=span > 0)

    @property
    def points(self) -> Floats:
        """Those of one column after another."""
        column = np.arange(len(self.low)).repeat(self.counts)
        points = (
            self.low[column] + (np.arange(len(column)) - self.starts[column]) * self.steps[column]
        )
        points[self.starts + self.counts - 1] = self.high
        return points

    def nearest(self, columns: Any, values: Any) -> Indices:
        """The place among `points` of the one nearest to each value."""
        places = values - self.low[columns]
        places /= self.steps[columns]
        places += self.starts[columns] + 0.5
        return places.astype(np.intp)


def column_ranges(columns: Indices, data: Dataset) -> Ranges:
    """Of the design's `columns`, which are numeric columns of the input."""
    ranges = Ranges.empty(len(columns))
    for places, tile, _ in _tiles(columns, data):
        ranges.include(places, tile)
    return ranges


def column_weights(columns: Indices, ranges: Ranges, data: Dataset) -> Floats:
    """The weight of the rows nearest to each of the `ranges`' points."""
    totals = np.zeros(ranges.counts.sum())
    for places, tile, w in _tiles(columns, data):
        if scipy.sparse.issparse(tile):
            own = np.arange(len(columns))[places]
            np.add.at(totals, ranges.nearest(own[tile.col], tile.data), w[tile.row])
            has_zeros = np.bincount(tile.col, minlength=len(own)) < len(w)
            rest = np.maximum(w.sum() - np.bincount(tile.col, w[tile.row], len(own)), 0)
            totals[ranges.nearest(own[has_zeros], 0.0)] += rest[has_zeros]
        else:
            counts = np.bincount(ranges.nearest(places, tile).T.ravel(), np.tile(w, tile.shape[1]))
            totals[: len(counts)] += counts
    return totals


def _tiles(columns: Indices, data: Dataset) -> Iterator[tuple[slice, Any, Floats]]:
    """The rows that have weight, in pieces: places among the `columns`, values and weights."""
    w, all_count = data.weights, data.weights.all()
    for places, block, own in _blocks(columns, data):
        if scipy.sparse.issparse(block):
            if w.any():
                yield places, block[:, own][np.flatnonzero(w)].tocoo(), w[w > 0]
            continue
        step = max(_TILE // len(own), _STEPS)
        for first in range(0, len(w), step):
            tile, weights = block[first : first + step], w[first : first + step]
            tile = tile if len(own) == block.shape[1] else tile[:, own]
            if not all_count:
                tile, weights = tile[weights > 0], weights[weights > 0]
            if len(weights):
                yield places, np.asfortranarray(tile, np.float64), weights


def _blocks(columns: Indices, data: Dataset) -> Iterator[tuple[slice, Any, Indices]]:
    """The input's blocks that hold some of the `columns`: which ones, and where in the block."""
    start, scope = 0, data.scope()
    for piece in data.spec.pieces:
        end = start + piece.width
        if isinstance(piece, Run) and np.diff(np.searchsorted(columns, [start, end])).any():
            for block in piece.blocks(scope):
                places = slice(*np.searchsorted(columns, [start, start + block.shape[1]]))
                if places.start < places.stop:
                    yield places, block, columns[places] - start
                start += block.shape[1]
        start = end
