"""Dealing rows or groups to folds, in the same way whether they come at once or in blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.design import Dataset, Response
from glmpy.design.census import Census, Tally, strata_with_weight
from glmpy.errors import GlmpyError
from glmpy.frames.factors import label_codes
from glmpy.runtime.arrays import Indices

_WINDOW = 2**12  # rows of a stratum that are shuffled together, where there are too many to list

# The folds of a block's rows, from the block, its strata, and each stratum's count before it
Hand = Callable[[Dataset, NDArray[Any] | None, Indices], Indices]


def shuffle(census: Census, nfolds: int, rng: Any, option: str) -> Hand:
    """Rows, or groups, are shuffled, sorted by stratum and dealt round."""
    totals = list(census.running().values())[-1]
    tally = Tally.total(census.tallies) if census.tallies else None
    count = totals.sum() if tally is None else np.count_nonzero(tally.counts.any(axis=1))
    if count < nfolds:
        raise GlmpyError(
            f"There are only {count} {'rows' if tally is None else 'groups'} of positive weight, "
            f"too few for {nfolds} folds. Lower {option}."
        )
    if tally is not None:
        # A group is of the kind of its rarest row, and groups of like size are dealt together.
        weighted = tally.counts.sum(axis=1) > 0
        counts = tally.counts[weighted]
        rarest = np.where(counts > 0, totals, totals.sum()).min(axis=1)
        folds = np.arange(len(weighted)) % nfolds
        folds[weighted] = _round([-np.log2(counts.sum(axis=1)).round(), rarest], nfolds, rng)
        return partial(_by_group, tally.labels, folds)
    if census.strata is not None:
        return partial(_by_row, nfolds, partial(_listed, _round([census.strata], nfolds, rng)))
    return partial(_by_row, nfolds, partial(_windowed, totals, nfolds, int(rng.integers(2**63))))


def dealt(
    data: Dataset, strata: NDArray[Any] | None, nfolds: int, rng: Any, repeats: int, option: str
) -> list[Indices]:
    """For each repeat, a fold for each row of data in memory."""
    census = Census.of(data.n_input, data.weights, strata, data.groups)
    start = census.running()[0]
    return [shuffle(census, nfolds, rng, option)(data, strata, start) for _ in range(repeats)]


def _round(keys: Sequence[NDArray[Any]], nfolds: int, rng: Any) -> Indices:
    order = rng.permutation(len(keys[0]))
    if any(key.any() for key in keys):
        order = order[np.lexsort([key[order] for key in keys])]
    folds = np.empty(len(order), np.intp)
    folds[order] = np.arange(len(order)) % nfolds
    return folds


def places(labels: NDArray[Any], values: NDArray[Any]) -> Indices:
    """Where each of a block's values is among the sorted labels of all rows."""
    present, codes = label_codes(values)
    found = np.searchsorted(labels, present).clip(max=len(labels) - 1)
    if (labels[found] != present).any():
        raise GlmpyError("The data changed between two passes: it has a new fold or group.")
    return found[codes]


def _by_group(labels: NDArray[Any], folds: Indices, block: Dataset, *_: Any) -> Indices:
    assert block.groups is not None
    return folds[places(labels, block.groups)]


def _by_row(
    nfolds: int,
    with_weight: Callable[[Indices, Indices], Indices],
    block: Dataset,
    strata: NDArray[Any] | None,
    before: Indices,
) -> Indices:
    folds = with_weight(strata_with_weight(block.weights, strata), before)
    if len(folds) == len(block.weights):
        return folds
    cell = np.arange(len(block.weights)) % nfolds
    cell[block.weights > 0] = folds
    return cell


def _listed(folds: Indices, strata: Indices, before: Indices) -> Indices:
    return folds[before.sum() :][: len(strata)]


def _windowed(totals: Indices, nfolds: int, key: int, strata: Indices, before: Indices) -> Indices:
    """Each window has a seed of its own, so a block needs only the windows that it overlaps."""
    folds = np.empty(len(strata), np.intp)
    for stratum in np.flatnonzero(np.bincount(strata)).tolist():
        rows, first = np.flatnonzero(strata == stratum), before[stratum]
        turns = [
            np.random.default_rng([key, stratum, start]).permutation(
                np.arange(start, min(start + _WINDOW, totals[stratum]))
            )
            for start in range(first - first % _WINDOW, first + len(rows), _WINDOW)
        ]
        own = np.concatenate(turns)[first % _WINDOW :][: len(rows)]
        folds[rows] = (totals[:stratum].sum() + own) % nfolds
    return folds


@dataclass(eq=False)
class Dealer:
    """Gives each block of a stream its folds, as [row, repeat].

    `starts` has the counts before every place where reading can begin. From there on, each block
    hands its counts to the next, so a pass may cut the rows anywhere.
    """

    hands: list[Hand]
    strata_of: Callable[[Response], Any] | None
    starts: dict[int, Indices]

    def __call__(
        self, carried: dict[int, Any], block: Dataset | None, first_row: int, stop: int
    ) -> Indices | None:
        before = carried.pop(first_row, self.starts.get(first_row))
        if block is None:
            carried[stop] = before
            return None
        strata = self.strata_of(block.response) if self.strata_of else None
        counts = np.bincount(strata_with_weight(block.weights, strata), minlength=len(self.totals))
        if before is None or len(counts) > len(before) or (before + counts > self.totals).any():
            raise GlmpyError("The data changed between two passes.")
        carried[stop] = before + counts
        return np.array([hand(block, strata, before) for hand in self.hands]).T

    @property
    def totals(self) -> Indices:
        return self.starts[next(reversed(self.starts))]
