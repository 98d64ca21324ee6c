"""Exact fits of a few columns, of which double selection makes hundreds.

Setting up the path solver costs many times as much as one of them. And it would refuse any
separation, while a rare level with no event is common among controls, and harmless: its rows lose
their weight, and the other coefficients converge.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmpy.design import Response
from glmpy.families import Family
from glmpy.inference.controls import CrossProducts, Standardized
from glmpy.runtime.arrays import Floats, Indices

DEPENDENT = 1e-10  # of a column's variance: with less left by the others, it adds nothing
_MOST_STEPS = 60
_SETTLED = 1e-10  # of the null deviance, as a gain in one step
_LEAST_VARIANCE = 1e-15  # of a row whose fitted mean has reached the edge of the support


def independent(gram: Floats) -> Indices:
    """A largest set of linearly independent columns, given their cross products."""
    from scipy.linalg.lapack import dpstrf

    if not len(gram):
        return np.empty(0, np.intp)
    size = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    _, order, rank, _ = dpstrf(gram / size / size[:, None], tol=DEPENDENT)
    return np.sort(order[:rank] - 1).astype(np.intp)


def solved(gram: Floats, products: Floats) -> Floats:
    """Least squares from cross products. A column that adds nothing gets 0."""
    solution = np.zeros(products.shape)
    if len(kept := independent(gram)):
        solution[kept] = np.linalg.solve(gram[kept][:, kept], products[kept])
    return solution


def _lasso(gram: Floats, products: Floats, penalties: Floats) -> Floats:
    """The minimizer of b' gram b / 2 - b' products + sum(penalties |b|), for the last columns'.

    With the others eliminated, the fit is the shortest vector that keeps each score within its
    penalty. Lawson and Hanson's least distance programming finds that exactly.
    """
    from scipy.optimize import nnls

    free = len(gram) - len(penalties)
    across, b = gram[free:, :free], np.zeros(len(penalties))
    fitted = solved(gram[:free, :free], np.column_stack([across.T, products[:free]]))
    scores = products[free:] - across @ fitted[:, -1]
    if (np.abs(scores) > penalties).any():
        sizes, axes = np.linalg.eigh(gram[free:, free:] - across @ fitted[:, :-1])
        root, unit = (axes * np.sqrt(sizes.clip(0) / sizes[-1])).T, np.abs(scores).max()
        bounds = np.concatenate([scores - penalties, -scores - penalties]) / unit
        system = np.vstack([np.hstack([root, -root]), bounds])
        z, distance = nnls(system, np.eye(len(system))[-1], maxiter=_MOST_STEPS * len(bounds))
        b = np.subtract(*z.reshape(2, -1)) * unit / sizes[-1] / distance**2
    return np.concatenate([fitted @ np.append(-b, 1), b])


@dataclass(frozen=True, eq=False)
class Fit:
    """`scores` are those of all the columns, and `residuals` are weighted.

    `curvature` is each row's weight in the Hessian. `step` is Newton's last, which stays large
    along a direction that separates the outcomes.
    """

    coefficients: Floats
    scores: Floats
    residuals: Floats
    curvature: Floats
    step: Floats


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """Something to predict, from cross products that it may share with others."""

    products: CrossProducts
    y: Floats

    @cached_property
    def _centred(self) -> Floats:
        return self.y - np.average(self.y, weights=self.products.weights)

    @cached_property
    def _null_scores(self) -> Floats:
        return self.products.columns.scores(self.products.weights * self._centred)

    def lasso(self, chosen: Indices, penalties: Floats) -> tuple[Floats, Floats]:
        """The coefficients, and all columns' scores. Only the last columns have `penalties`."""
        gram = self.products.of(chosen)
        b = _lasso(gram[:, chosen], self._null_scores[chosen], penalties)
        return b, self._null_scores - b @ gram

    def fit(self, chosen: Indices) -> Fit:
        (b, scores), w = self.lasso(chosen, np.empty(0)), self.products.weights
        residuals = self._centred - self.products.columns.times(chosen, b)
        return Fit(b, scores, w * (residuals - w @ residuals / len(w)), w, np.zeros_like(b))


@dataclass(frozen=True, eq=False)
class Glm:
    """The same, by Newton's method, for a family with its canonical link."""

    columns: Standardized
    family: Family
    y: Floats
    weights: Floats
    offset: Floats

    def lasso(self, chosen: Indices, penalties: Floats) -> tuple[Floats, Floats]:
        fit = self.fit(chosen, penalties)
        return fit.coefficients, fit.scores

    def fit(self, chosen: Indices, penalties: Floats | None = None) -> Fit:
        family, y, w, x = self.family, self.y, self.weights, self.columns.with_intercept(chosen)
        penalties = np.empty(0) if penalties is None else penalties

        def objective(b: Floats) -> tuple[float, Floats]:
            mu = family.mean(x @ b + self.offset)
            penalty = penalties @ np.abs(b[len(b) - len(penalties) :])
            with np.errstate(all="ignore"):
                return float(w @ family.deviance(y, mu) / 2 + penalty), mu

        b = np.zeros(x.shape[1])
        b[:1] = family.start(family.sums(Response(y), self.offset, w), True, None).intercepts
        value, mu = objective(b)
        slack = _SETTLED * value
        for _ in range(_MOST_STEPS):
            curvature = w * np.maximum(family.variance(mu), _LEAST_VARIANCE * mu.mean())
            hessian, before = (x.T * curvature) @ x, value
            step = _lasso(hessian, (w * (y - mu)) @ x + hessian @ b, penalties) - b
            for halvings in range(_MOST_STEPS):
                value, mu = objective(moved := b + step / 2**halvings)
                if value <= before + slack:
                    break
            b = moved
            if before - value <= slack:
                break
        residuals = w * (y - mu)
        return Fit(b[1:], self.columns.scores(residuals), residuals, curvature, step[1:])


Target = LeastSquares | Glm
