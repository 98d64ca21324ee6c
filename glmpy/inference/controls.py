"""A design's columns, as the plug-in lasso reads them: for many responses at once."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from glmpy.design import Design
from glmpy.runtime.arrays import Floats, Indices

_DENSE_SHARE = 0.2  # of the entries: with more of them stored, BLAS beats sparse products
_CONSTANT = 1e-14  # of its mean: a column whose sd is smaller varies only by rounding error


class Standardized:
    """Each column is `x - mean`, with an sd of 1. Constant ones are 0, and their `sd` is `inf`."""

    def __init__(self, design: Design, clusters: Indices | None) -> None:
        n = design.n_rows
        if design.stored >= _DENSE_SHARE * n * design.n_columns:
            x = np.asarray(design.to_array(), np.float64)
            shift = x.mean(axis=0)
            x -= shift
        else:
            blocks = [b if isinstance(b, np.ndarray) else b.tocsr() for b in design.blocks]
            x = scipy.sparse.hstack(list(map(scipy.sparse.csc_array, blocks)), "csc", np.float64)
            counts = np.diff(x.indptr)
            shift = x.mean(axis=0) * (counts == n)  # only a full column can lie far from 0
            x.data = x.data - np.repeat(shift, counts)
        mean, squares = x.mean(axis=0), x * x
        sd = np.sqrt(np.maximum(squares.mean(axis=0) - mean**2, 0))
        self.sd = np.where(sd > _CONSTANT * np.abs(mean + shift), sd, np.inf)
        self.x, self.squares, self.mean, self.clusters = x, squares, mean, clusters

    def __getitem__(self, columns: Indices) -> Floats:
        return (_dense(self.x[:, columns]) - self.mean[columns]) / self.sd[columns]

    def gram(self, columns: Indices) -> Floats:
        x, mean, sd = self.x[:, columns], self.mean[columns], self.sd[columns]
        return (_dense(x.T @ x) / x.shape[0] - np.outer(mean, mean)) / np.outer(sd, sd)

    def scores(self, residuals: Floats) -> Floats:
        """[response, column]: the sum over rows, of residuals[response, row] that sum to 0."""
        return residuals @ self.x / self.sd

    def spreads(self, residuals: Floats) -> Floats:
        """The standard error of each of the `scores`."""
        if self.clusters is None:
            squared, count = residuals**2, residuals.shape[1]
            total = squared @ self.squares + np.outer(squared.sum(axis=1), self.mean**2)
            total -= 2 * self.mean * (squared @ self.x)
        else:
            count = self.clusters.max() + 1
            total = np.array([self._clustered(own, self.clusters) for own in residuals])
        return np.sqrt(np.maximum(total / self.sd**2 - self.scores(residuals) ** 2 / count, 0))

    def _clustered(self, residuals: Floats, clusters: Indices) -> Floats:
        """Each column's sum over clusters of their squared scores."""
        summing = scipy.sparse.csr_array((residuals, (clusters, np.arange(len(clusters)))))
        sums, alone = summing @ self.x, summing.sum(axis=1)
        cross = 2 * self.mean * (alone @ sums)
        return (sums * sums).sum(axis=0) - cross + self.mean**2 * (alone @ alone)


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
