"""A design's columns, as double selection reads them."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from glmpy.design import Design
from glmpy.runtime.arrays import Floats, Indices

_DENSE_SHARE = 0.2  # of the entries: with more of them stored, BLAS beats sparse products
_AT_ONCE = 128  # columns that are copied for one product
_CONSTANT = 1e-11  # of its mean: a column whose sd is smaller varies only by rounding error


class Standardized:
    """Each column is `(x - mean) / sd`. A constant one's `sd` is `inf`, which makes it 0."""

    def __init__(self, design: Design, clusters: Indices | None) -> None:
        n, self.clusters = design.n_rows, clusters
        if design.stored >= _DENSE_SHARE * n * design.n_columns:
            self.x = np.asarray(design.to_array(), np.float64, "F" if clusters is None else "C")
            shift, self.mean = self.x.mean(axis=0), np.zeros(design.n_columns)
            self.x -= shift
        else:
            self.x = design.to_sparse()
            counts = np.diff(self.x.indptr)
            shift = self.x.mean(axis=0) * (counts == n)  # only a full column can lie far from 0
            self.x.data = self.x.data - np.repeat(shift, counts)
            self.mean = self.x.mean(axis=0)
        self.squares = self.x * self.x
        self._peaks = _dense(self.squares.max(axis=0)).ravel()
        sd = np.sqrt(np.maximum(self.squares.mean(axis=0) - self.mean**2, 0))
        self.sd = np.where(sd > _CONSTANT * np.abs(shift), sd, np.inf)

    def with_intercept(self, columns: Indices) -> Floats:
        z = np.ones((self.x.shape[0], 1 + len(columns)), order="F")
        np.subtract(_dense(self.x[:, columns]), self.mean[columns], out=z[:, 1:])
        z[:, 1:] *= 1 / self.sd[columns]
        return z

    def times(self, columns: Indices, b: Floats) -> Floats:
        b = b / self.sd[columns]
        return self.x[:, columns] @ b - self.mean[columns] @ b

    def scores(self, residuals: Floats) -> Floats:
        """Each column's product with residuals that sum to 0."""
        return residuals @ self.x / self.sd

    def spreads(self, residuals: Floats, scores: Floats) -> Floats:
        """The standard error of scores[fit, column], from residuals[fit, row].

        It is at least what a typical residual gives in the column's farthest row. A rare level's
        own residuals may be near 0 by chance, and it would then be selected for nothing.
        """
        squared = residuals**2
        if self.clusters is None:
            total, count = squared @ self.squares, residuals.shape[1]
            if self.mean.any():
                total += np.outer(squared.sum(axis=1), self.mean**2)
                total -= 2 * self.mean * (squared @ self.x)
        else:
            count = self.clusters.max() + 1
            total = np.array([self._clustered(own, self.clusters) for own in residuals])
        least = np.outer(squared.mean(axis=1), self._peaks / self.sd**2)
        return np.sqrt(np.maximum(total / self.sd**2 - scores**2 / count, least))

    def _clustered(self, residuals: Floats, clusters: Indices) -> Floats:
        """Each column's sum over clusters of their squared scores."""
        summing = scipy.sparse.csr_array((residuals, (clusters, np.arange(len(clusters)))))
        sums, alone = summing @ self.x, summing.sum(axis=1)
        cross = 2 * self.mean * (alone @ sums)
        return (sums * sums).sum(axis=0) - cross + self.mean**2 * (alone @ alone)


class CrossProducts:
    """Of the columns about their weighted means. Each is taken once, for all fits that need it."""

    def __init__(self, columns: Standardized, weights: Floats) -> None:
        self.columns, self.weights = columns, weights / weights.mean()
        self.mean = self.weights @ columns.x / len(weights)
        self._known: dict[int, Floats] = {}

    def of(self, chosen: Indices) -> Floats:
        """[chosen column, any column]"""
        x, sd, mean = self.columns.x, self.columns.sd, self.mean
        unknown = [j for j in chosen.tolist() if j not in self._known]
        for new in (unknown[k : k + _AT_ONCE] for k in range(0, len(unknown), _AT_ONCE)):
            sums = _dense((x[:, new] * self.weights[:, None]).T @ x)
            sums -= len(self.weights) * np.outer(mean[new], mean)
            self._known |= zip(new, sums / np.outer(sd[new], sd), strict=True)
        return np.array([self._known[j] for j in chosen.tolist()]).reshape(len(chosen), len(sd))

    def among(self, chosen: Indices) -> Floats:
        return self.of(chosen)[:, chosen]


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
