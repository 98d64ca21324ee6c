"""The cells of an interaction of factors that occur. Nothing here lists those that do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.frames.factors import Levels, cell_numbers
from glmpy.runtime.arrays import Codes, Floats


@dataclass(frozen=True)
class Occurring:
    """The combinations of levels in some rows. Those of several blocks of rows add up."""

    levels: tuple[Levels, ...]
    codes: Codes  # [factor, cell]; the first factor varies fastest
    weights: Floats

    @classmethod
    def of(cls, levels: Sequence[Levels], codes: Sequence[Codes], weights: Floats) -> Occurring:
        cell, example = cell_numbers(codes)
        distinct = np.array([own[example] for own in codes])
        return cls(tuple(levels), distinct, np.bincount(cell, weights).astype(np.float64))

    def codes_in(self, factor: int, levels: Levels) -> Codes:
        return levels.codes_of(self.levels[factor])[self.codes[factor]]

    def __add__(self, other: Occurring) -> Occurring:
        pairs = zip(self.levels, other.levels, strict=True)
        levels = [Levels(tuple(dict.fromkeys(a.values + b.values))) for a, b in pairs]
        codes = [np.append(self.codes[k], other.codes_in(k, own)) for k, own in enumerate(levels)]
        return Occurring.of(levels, codes, np.append(self.weights, other.weights))


@dataclass(frozen=True)
class Crossing:
    """The cells for which a term has columns. The first factor varies fastest.

    A new cell of known levels adds nothing to the term's margins. If there are none, the cells
    have `weights`, and a new one gets their weighted mean effect, like an unseen level.
    """

    among: tuple[int, ...]  # the factors' positions among the term's variables
    columns: tuple[tuple[int, ...], ...]  # for each factor, its own column in each cell
    weights: tuple[float, ...] | None

    @property
    def width(self) -> int:
        return len(self.columns[0])

    @cached_property
    def places(self) -> Codes:
        """`columns` as an array."""
        return np.array(self.columns, np.intp)

    @cached_property
    def _steps(self) -> list[tuple[int, Codes]]:
        """From the last factor to the first: its radix, and the keys that occur up to it."""
        steps, found = [], np.zeros(self.width, np.intp)
        for places in self.places[::-1]:
            radix = int(places.max(initial=0)) + 2  # the last digit stands for all other codes
            keys, found = np.unique(found * radix + places, return_inverse=True)
            steps.append((radix, keys))
        return steps

    def find(self, codes: Sequence[Codes]) -> Codes:
        """The cell of each row, given its column of each factor; -1 if there is none."""
        found: Any = 0
        for own, (radix, keys) in zip(reversed(codes), self._steps, strict=True):
            found = _positions(keys, found * radix + np.minimum(own, radix - 1))
        return found

    def blends(self, strays: Codes, averages: Sequence[Floats]) -> Any:
        """A sparse row of the cells' shares in the effect of each of the distinct `strays`.

        In strays[factor, row], one column past the factor's last is an unseen level. It is
        averaged over the known levels: over those with a cell, if the term has no margins.
        """
        unseen = strays == np.array([[len(average)] for average in averages])
        kind_of, examples = cell_numbers(list(unseen.astype(np.intp)))
        shape = strays.shape[1], self.width
        result = scipy.sparse.csr_array(shape)
        for kind, free in enumerate(unseen.T[examples]):
            rows = np.flatnonzero(kind_of == kind)
            both = np.hstack([self.places, strays[:, rows]]) * ~free[:, None]
            group, distinct = cell_numbers(list(both))
            row_of = np.full(len(distinct), -1)
            row_of[group[self.width :]] = rows
            cells = np.flatnonzero(row_of[group[: self.width]] >= 0)
            lapsed = np.flatnonzero(free).tolist()
            shares = np.prod([averages[k][self.places[k, cells]] for k in lapsed], 0)
            result += scipy.sparse.csr_array((shares, (row_of[group[cells]], cells)), shape)
        if self.weights is None:
            return result
        totals = result.sum(axis=1)
        return scipy.sparse.diags_array(1 / np.where(totals > 0, totals, 1)) @ result


def _positions(keys: Codes, wanted: Codes) -> Codes:
    """Where each of the `wanted` is among the sorted keys, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    if keys[-1] > len(wanted):
        at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[at] == wanted, at, -1)
    table = np.full(keys[-1] + 2, -1)  # many times faster, and no larger than the rows
    table[keys] = np.arange(len(keys))
    return table[np.clip(wanted, -1, keys[-1] + 1)]
