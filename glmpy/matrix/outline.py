"""Which columns form the head of a `Table`, and what the table then costs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from glmpy.matrix.blocks import Block
from glmpy.matrix.coded import Codes
from glmpy.runtime.arrays import Floats, Indices, Mask

_SCATTERED = 5  # the cost of an entry of the tail, in entries of the head
_SAMPLED = 4000  # rows, which tell well enough how often columns occur
_FINER = 1.2  # the ratio between the sizes of head that are tried


class Outline(NamedTuple):
    """Which of the user's columns are in the head, and the cost of a product with the table."""

    head: Mask
    cost: float


def outline(n_rows: int, blocks: Sequence[Block], places: Indices) -> Outline:
    """The cheapest whose tail is the rarest columns. Dense columns and steps are in the head.

    `places` has the user's column for each of the blocks'.
    """
    p, head = len(places), np.ones(len(places), bool)
    thin = [not (b.steps if isinstance(b, Codes) else isinstance(b, np.ndarray)) for b in blocks]
    if not any(thin):
        return Outline(head, float(p * p))
    places = places[np.repeat(thin, [block.shape[1] for block in blocks])]
    step = max(n_rows // _SAMPLED, 1)
    rows, columns = _entries(list(compress(blocks, thin)), step)
    order = np.argsort(np.bincount(columns, minlength=len(places)), kind="stable")
    heads = np.unique(np.int_(_FINER ** np.arange(np.log(len(order) + 1) / np.log(_FINER))) - 1)
    tails = np.append(0, len(order) - heads)
    found = _pairs(rows, np.argsort(order)[columns], len(order))[tails]
    pairs = np.minimum(found * (n_rows / math.ceil(n_rows / step)), tails * tails)
    costs = p * p - tails * tails + _SCATTERED * (tails + pairs)
    head[places[order[: tails[costs.argmin()]]]] = False
    return Outline(head, float(costs.min()))


def _entries(blocks: Sequence[Block], step: int) -> tuple[Indices, Indices]:
    """The rows and columns of the non-zeros in each `step`th row of these blocks, side by side."""
    sample = [block[::step] for block in blocks] if step > 1 else blocks
    found = (b.nonzero() if isinstance(b, Codes) else b.tocoo().coords for b in sample)
    rows, columns = zip(*found, strict=True)
    firsts = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return np.concatenate(rows, dtype=np.intp), np.concatenate(list(map(np.add, columns, firsts)))


def _pairs(rows: Indices, columns: Indices, width: int) -> Floats:
    """For each k up to `width`, how many ordered pairs of the first k columns meet in a row."""
    bits, counts = width.bit_length(), np.bincount(rows)
    by_row = np.sort(rows << bits | columns) & (1 << bits) - 1
    earlier = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    return 2 * np.cumsum(np.bincount(1 + by_row, earlier, 1 + width), dtype=np.float64)
