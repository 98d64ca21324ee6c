"""The counts that folds are dealt by. Those of consecutive blocks of rows add up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.frames.factors import label_codes
from glmpy.runtime.arrays import Floats, Indices

FEW_ROWS = 2**16  # up to this many, a stream can afford to list its rows and shuffle them whole


@dataclass(frozen=True)
class Tally:
    """For each of the sorted labels, its rows with weight in each stratum."""

    labels: NDArray[Any]
    counts: Indices

    @classmethod
    def total(cls, parts: tuple[Tally, ...]) -> Tally:
        if len(parts) == 1:
            return parts[0]
        labels, codes = label_codes(np.concatenate([part.labels for part in parts]))
        counts = np.zeros((len(labels), max(part.counts.shape[1] for part in parts)), np.intp)
        for part in parts:
            own, codes = np.split(codes, [len(part.labels)])
            counts[own, : part.counts.shape[1]] += part.counts
        return cls(labels, counts)


@dataclass(frozen=True)
class Census:
    """The rows with weight, by stratum."""

    blocks: tuple[tuple[int, Indices], ...]  # each one's input rows, and its count in each stratum
    strata: Indices | None  # of each row, while they are few
    tallies: tuple[Tally, ...]  # if the rows have labels

    @classmethod
    def of(
        cls, n_input: int, weights: Floats, strata: NDArray[Any] | None, labels: NDArray[Any] | None
    ) -> Census:
        strata = strata_with_weight(weights, strata)
        counts = np.bincount(strata, minlength=1)
        tallies: tuple[Tally, ...] = ()
        if labels is not None and len(labels):
            distinct, codes = label_codes(labels)
            cells = codes[weights > 0] * len(counts) + strata
            table = np.bincount(cells, minlength=len(distinct) * len(counts))
            tallies = (Tally(distinct, table.reshape(len(distinct), -1)),)
        return cls(((n_input, counts),), strata if len(strata) <= FEW_ROWS else None, tallies)

    @classmethod
    def of_none(cls, n_input: int) -> Census:
        """Of a block in which no row is complete."""
        return cls.of(n_input, np.empty(0), None, None)

    def __add__(self, other: Census) -> Census:
        strata = None
        if self.strata is not None and other.strata is not None:
            few = len(self.strata) + len(other.strata) <= FEW_ROWS
            strata = np.concatenate([self.strata, other.strata]) if few else None
        tallies = self.tallies + other.tallies
        # Merging only when the rest outgrow the first keeps the time near linear in the labels.
        if tallies and sum(len(tally.labels) for tally in tallies) >= 2 * len(tallies[0].labels):
            tallies = (Tally.total(tallies),)
        return Census(self.blocks + other.blocks, strata, tallies)

    def running(self) -> dict[int, Indices]:
        """For the first row of each block and for the end, each stratum's count before it."""
        counts = np.zeros((len(self.blocks) + 1, max(len(c) for _, c in self.blocks)), np.intp)
        for row, (_, own) in zip(counts[1:], self.blocks, strict=True):
            row[: len(own)] = own
        edges = np.cumsum([0, *(n_input for n_input, _ in self.blocks)]).tolist()
        return dict(zip(edges, counts.cumsum(axis=0), strict=True))


def strata_with_weight(weights: Floats, strata: NDArray[Any] | None) -> Indices:
    if strata is None:
        return np.zeros(np.count_nonzero(weights), np.intp)
    return strata[weights > 0].astype(np.intp)
