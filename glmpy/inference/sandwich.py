"""Standard errors that allow for unequal variances, overdispersion and clusters."""

from __future__ import annotations

import numpy as np

from glmpy.inference.refit import Fit
from glmpy.runtime.arrays import Floats, Indices

_FULL_LEVERAGE = 1e-8  # from 1: such rows fit themselves, and tell nothing of the error


def sandwich(x: Floats, count: int, fit: Fit, clusters: Indices | None) -> tuple[Floats, Floats]:
    """The covariance of the last `count` coefficients, and the largest share of the information
    on each that one cluster holds.

    Each cluster's residuals are those it would have if it were left out (HC3 and CR3), because
    its own are too small where the columns are many or the weights uneven.
    """
    from scipy.linalg import qr, solve_triangular

    roots = np.sqrt(fit.curvature)
    q, r = qr(x * roots[:, None], mode="economic", check_finite=False)
    influence = solve_triangular(r[-count:, -count:], q[:, -count:].T).T
    residuals = fit.residuals / roots
    if clusters is None:
        scores = influence * (residuals * _inflation((q * q).sum(axis=1)))[:, None]
        information = influence**2
    else:
        sums = [_left_out(q[rows], residuals[rows], influence[rows]) for rows in _by_size(clusters)]
        scores, information = np.concatenate(sums, axis=1)
    share = information.max(axis=0) / information.sum(axis=0)
    return scores.T @ scores * (1 - 1 / len(scores)), share


def _inflation(leverage: Floats) -> Floats:
    return 1 / np.where(leverage < 1 - _FULL_LEVERAGE, 1 - leverage, np.inf)


def _by_size(clusters: Indices) -> list[Indices]:
    """The rows of the clusters of each size, as [cluster, member]."""
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    starts = np.cumsum(sizes) - sizes
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]


def _left_out(q: Floats, residuals: Floats, influence: Floats) -> Floats:
    """The scores and the information of clusters of one size. Arrays are [cluster, member, ...]."""
    axes, sizes, _ = np.linalg.svd(q, full_matrices=False)
    along = np.einsum("gmk,gm->gk", axes, residuals) * (_inflation(sizes**2) - 1)
    residuals = residuals + np.einsum("gmk,gk->gm", axes, along)
    return np.array([np.einsum("gm,gmj->gj", residuals, influence), (influence**2).sum(axis=1)])
