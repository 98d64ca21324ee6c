"""The unpenalized fit of a few columns, and its sandwich covariance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from glmpy.families import Family
from glmpy.runtime.arrays import Floats, Indices

DEPENDENT = 1e-10  # of a column's variance: with less left by the others, it adds nothing
_MOST_STEPS = 60
_SETTLED = 1e-10  # of the null deviance, as a gain in one step
_FULL_LEVERAGE = 1e-8  # from 1: such rows fit themselves, and tell nothing of the error
_LEAST_VARIANCE = 1e-15  # of a row whose fitted mean has reached the edge of the support


@dataclass(frozen=True, eq=False)
class Target:
    """Something to predict, by a family with its canonical link."""

    family: Family
    y: Floats
    weights: Floats
    offset: Floats | None = None

    def mean(self, eta: Floats) -> Floats:
        return self.family.mean(eta if self.offset is None else eta + self.offset)


@dataclass(frozen=True, eq=False)
class Refit:
    """`residuals` are weighted, and `curvature` is each row's weight in the Hessian.

    `step` is Newton's last, which stays large along a direction that separates the outcomes.
    """

    coefficients: Floats
    residuals: Floats
    curvature: Floats
    step: Floats


def independent(gram: Floats) -> Indices:
    """A largest set of linearly independent columns, given their cross products."""
    size = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    _, order, rank, _ = scipy.linalg.lapack.dpstrf(gram / size / size[:, None], tol=DEPENDENT)
    return np.sort(order[:rank] - 1)


def solved(gram: Floats, products: Floats) -> Floats:
    """Least squares from cross products. A column that adds nothing gets 0."""
    kept, solution = independent(gram), np.zeros(products.shape)
    solution[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], products[kept])
    return solution


def refit(target: Target, x: Floats) -> Refit:
    """By Newton's method. The first column of `x` is the intercept.

    The path solver would refuse any separation. Here a rare level with no event is common among
    the controls, and harmless: its rows lose their weight, and the other coefficients converge.
    """
    family, y, w = target.family, target.y, target.weights
    b = np.zeros(x.shape[1])
    b[0] = family.linkfun(np.array([np.average(y, weights=w)]))[0]
    if target.offset is not None:
        b[0] -= np.average(target.offset, weights=w)
    mu = target.mean(x @ b)
    deviance = first = w @ family.deviance(y, mu)
    for _ in range(_MOST_STEPS):
        curvature = w * np.maximum(family.variance(mu), _LEAST_VARIANCE * np.abs(mu).mean())
        step = full = solved((x.T * curvature) @ x, (w * (y - mu)) @ x)
        before, slack = deviance, _SETTLED * first
        for _ in range(_MOST_STEPS):
            mu = target.mean(x @ (b + step))
            with np.errstate(all="ignore"):
                deviance = w @ family.deviance(y, mu)
            if deviance <= before + slack:
                break
            step = step / 2
        b += step
        if family.least_squares or before - deviance <= slack:
            break
    return Refit(b, w * (y - mu), curvature, full * (not family.least_squares))


def sandwich(x: Floats, count: int, fit: Refit, clusters: Indices | None) -> tuple[Floats, Floats]:
    """The covariance of the last `count` coefficients, and the largest share of the information
    on each that one cluster holds.

    Each cluster's residuals are those it would have if it were left out (HC3 and CR3), because
    its own are too small where the columns are many or the weights uneven.
    """
    roots = np.sqrt(fit.curvature)
    q, r = scipy.linalg.qr(x * roots[:, None], mode="economic", check_finite=False)
    influence = scipy.linalg.solve_triangular(r[-count:, -count:], q[:, -count:].T).T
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
