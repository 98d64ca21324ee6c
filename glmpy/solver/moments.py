"""Weighted cross products, cell by cell, from which any training set's moments follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.design import Dataset, Design
from glmpy.errors import GlmpyError
from glmpy.matrix._gram import Gram
from glmpy.matrix.layout import Layout, typical_rows
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats

_UNEVEN = 1e9  # the total weight over the least; past it a level's variance needs a shifted column
_CANCELLED = 1e-13  # of its mean square: a smaller variance is the rounding error of a constant


def recentred(sums: Floats, by: Floats) -> Floats:
    """Cross products [..., a, b] of the columns x_j - by_j x_0, from those of the x_j."""
    sums = sums - sums[..., :, :1] * by
    sums -= by[:, None] * sums[..., :1, :]
    return sums


def check_some_weight(weight: float) -> None:
    if not weight:
        raise GlmpyError("The folds need rows of positive weight to train on, and one has none.")


@dataclass(frozen=True)
class Centred:
    """The means are `origin + excess`, which would lose digits as one number."""

    weight: float
    origin: Floats
    excess: Floats
    covariance: Any  # of many columns, only the diagonal

    @classmethod
    def of(cls, origin: Floats, sums: Floats) -> Centred:
        """Of one cell."""
        with np.errstate(over="ignore", invalid="ignore"):
            covariance = sums / sums[0, 0]
            excess, squares = covariance[0].copy(), np.minimum(covariance.diagonal(), 1e300)
            covariance -= excess[:, None] * excess
        excess[0] = 0
        return cls(float(sums[0, 0]), origin, excess, _cleared(covariance, squares))


@dataclass(frozen=True)
class CellSums:
    """sums[cell, a, b] of a matrix whose first column is ones, less the cell's origin[cell, a].

    Each origin is typical of its own cell, and a training set is added up from its cells, never
    subtracted from a total. So no other row can take its digits.
    """

    origins: Floats
    sums: Floats

    def __add__(self, other: CellSums) -> CellSums:
        origins, sums = np.empty_like(self.origins), np.empty_like(self.sums)
        for k in range(len(sums)):
            light, heavy = sorted((other, self), key=lambda side: side.sums[k, 0, 0])
            origins[k] = heavy.origins[k]
            sums[k] = heavy.sums[k] + light.about(k, heavy.origins[k])
        return CellSums(origins, sums)

    def about(self, cell: int, origin: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return recentred(self.sums[cell], origin - self.origins[cell])

    def pooled(self, chosen: NDArray[np.bool_]) -> Centred:
        """The moments of some cells together."""
        cells = np.flatnonzero(chosen & (self.sums[:, 0, 0] > 0))
        check_some_weight(len(cells))
        if len(cells) == 1:
            return Centred.of(self.origins[cells[0]], self.sums[cells[0]])
        weights = self.sums[cells, 0, 0]
        shares, origin = weights / weights.sum(), self.origins[cells[weights.argmax()]]
        with np.errstate(over="ignore", invalid="ignore"):
            within = self.sums[cells, 0] / weights[:, None]
            means = (self.origins[cells] - origin) + within
            excess = shares @ means
            excess[0], means[:, 0] = 0, 0
            covariance = self.sums[cells[0]].copy()
            for cell in cells[1:]:
                covariance += self.sums[cell]
            covariance /= weights.sum()
            squares = np.minimum(covariance.diagonal(), 1e300)
            gaps = np.concatenate([means - excess, within])
            covariance += (gaps.T * np.concatenate([shares, -shares])) @ gaps
        return Centred(float(weights.sum()), origin, excess, _cleared(covariance, squares))


def _cleared(covariance: Floats, squares: Floats) -> Floats:
    """With zeros for the constant columns."""
    covariance[0] = covariance[:, 0] = 0
    for j in (covariance.diagonal() <= _CANCELLED * squares).nonzero()[0][1:]:
        covariance[j] = covariance[:, j] = 0
    return covariance


def less_offset(data: Dataset) -> Floats:
    """y - offset [row, output], which is all that least squares sees of either."""
    with np.errstate(over="ignore"):
        y = data.response.y if data.offset is None else data.response.y - data.offset
    return y.reshape(len(y), -1)


class RowReader:
    """Reads the cross products of [1, y - offset, X], in the stored columns of its layout.

    Which columns are stored dense is decided by the `typical` rows [set, pick].
    """

    def __init__(self, data: Dataset, design: Design, typical: Any, with_response: bool) -> None:
        self.data, self.w = data, data.weights if data.weighted else None
        w = data.weights
        even = not data.weighted or w.sum() <= _UNEVEN * w.min(initial=np.inf, where=w > 0)
        self.layout = Layout(design, typical, by_row=True, codes=bool(even))
        extra = [less_offset(data)] if with_response else []
        self.lead = 1 + sum(block.shape[1] for block in extra)
        self.matrix = self.layout.matrix(extra)

    def cell_sums(self, cell: NDArray[Any] | None, cells: int, team: Team) -> CellSums:
        """A row whose cell is negative is left out."""
        if self.w is not None and not self.w.all():
            cell = np.where(self.w > 0, 0 if cell is None else cell, -1)
        codes = None if cell is None else np.ascontiguousarray(cell, np.intp)
        picks = typical_rows(self.matrix.n, self.w, codes, cells)
        dense = np.array([self.matrix.typical(rows) for rows in picks])
        sums = Gram(self.matrix).compute(self.w, codes, cells, team, dense)
        origins = np.zeros(sums.shape[:2])
        origins[:, : dense.shape[1]] = dense * (sums[:, :1, 0] > 0)
        return CellSums(origins, sums)
