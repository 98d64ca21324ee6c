"""Estimating some terms, adjusted for each control that predicts either them or the outcome."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glmpy.design import Dataset, Spec
from glmpy.errors import GlmpyError, NoFiniteFitError, warn
from glmpy.families import Binomial, Family, Gaussian, Poisson
from glmpy.families.base import BaseFamily
from glmpy.frames.factors import label_codes
from glmpy.frames.text import listed
from glmpy.inference.controls import CrossProducts, Standardized
from glmpy.inference.plug_in import PlugIn
from glmpy.inference.refit import DEPENDENT, Fit, Glm, LeastSquares, Target, independent, solved
from glmpy.inference.roles import roles
from glmpy.inference.sandwich import sandwich
from glmpy.model.estimates import Estimates
from glmpy.penalty.spec import PerColumn
from glmpy.runtime.arrays import Floats, Indices

FEWEST_CLUSTERS = 10  # with fewer, their scores cannot tell the size of an error
_FEWEST_SPARE_ROWS = 5
_MOST_CHECKED = 2000  # controls, whose cross products are taken to look for an exact dependence
_DIVERGING = 1e-2  # per sd, in Newton's last step: it is about 1 on the way to infinity
_UNINFORMED = 1e-6  # of the null fit's curvature: what is left once all rows are separated
_MOST_SHARE = 0.5  # of the information on a term, in one cluster


def supported(family: BaseFamily) -> Family:
    for known in (Gaussian(), Binomial(), Poisson()):
        if family == known:
            return known
    raise GlmpyError(
        f"infer does not support the {family.label} family. It takes 'gaussian', 'binomial' and "
        "'poisson', with their default links. Its errors allow for overdispersion, so 'poisson' "
        "suits any count or amount."
    )


def double_selection(
    data: Dataset, family: Family, of: Sequence[str], penalty_factor: PerColumn, level: float
) -> Estimates:
    spec, names = data.spec, np.array(list(data.spec.feature_names), object)
    _check_formula(spec)
    interest, factors = roles(spec, of, penalty_factor)
    outcome, products = _weighed_rows(data, family)
    columns, terms, n = products.columns, names[interest], len(outcome.y)
    if (constant := np.isinf(columns.sd[interest])).any():
        raise GlmpyError(f"{listed(terms[constant])} is constant, so it has no effect to estimate.")
    factors[np.isinf(columns.sd)] = np.inf
    candidates = np.flatnonzero(factors < np.inf)
    _check_room(n, len(interest), int((factors == 0).sum()))
    if len(candidates) + len(interest) < min(n - _FEWEST_SPARE_ROWS, _MOST_CHECKED):
        _check_identified(products.among(np.concatenate([candidates, interest])) / n, terms)

    controls = _selected(outcome, products, interest, factors)
    _check_room(n, len(interest), len(controls))
    _check_identified(products.among(np.concatenate([controls, interest])) / n, terms)
    chosen = np.concatenate([controls[independent(products.among(controls))], interest])
    fit = outcome.fit(chosen)
    _check_finite(outcome, fit, names[chosen], len(interest))
    x = columns.with_intercept(chosen)
    covariance, share = sandwich(x, len(interest), fit, columns.clusters)
    clusters = None if columns.clusters is None else int(columns.clusters.max()) + 1
    if (lone := share > _MOST_SHARE).any():
        warn(
            f"One {'cluster' if clusters else 'row'} holds most of the information on "
            f"{listed(terms[lone])}, so its standard error cannot be trusted."
        )
    sd = columns.sd[interest]
    return Estimates(
        formula=spec.formula,
        family=family.label,
        terms=terms.tolist(),
        estimate=fit.coefficients[-len(interest) :] / sd,
        covariance=covariance / np.outer(sd, sd),
        freedom=clusters - 1 if clusters else n - x.shape[1],
        level=level,
        controls=names[controls].tolist(),
        candidates=len(candidates),
        nobs=n,
        n_input=data.n_input,
        clusters=clusters,
    )


def _check_formula(spec: Spec) -> None:
    if not spec.intercept:
        raise GlmpyError("infer needs an intercept. Leave `0 +` or `- 1` out of the formula.")
    if spec.outcome.n_outputs:
        raise GlmpyError("infer takes one response, but the formula has several.")
    if spec.pooled:
        raise GlmpyError(
            "infer does not take pool() terms. Give the groups as cluster=, or as a plain factor."
        )
    if any(steps.sign for _, term in spec.fused for steps in term.steps):
        raise GlmpyError("infer cannot hold a fuse() term monotone. Leave monotone= out.")


def _weighed_rows(data: Dataset, family: Family) -> tuple[Target, CrossProducts]:
    """The outcome and the columns, in the rows that have weight."""
    family.check(data.weighed_response)
    family.start(family.sums(data.response, data.offset, data.weights), True, data.spec.classes)
    rows = np.flatnonzero(data.weights)
    clusters = None if data.groups is None else label_codes(data.groups[rows])[1]
    if clusters is not None and (count := clusters.max() + 1) < FEWEST_CLUSTERS:
        raise GlmpyError(
            f"cluster has {count} different label(s), which is too few clusters: standard errors "
            f"need at least {FEWEST_CLUSTERS}. Put it in the formula with penalty_factor 0 instead."
        )
    design = data.design if len(rows) == len(data.weights) else data.design.take(rows)
    products = CrossProducts(Standardized(design, clusters), data.weights[rows])
    y = data.response.y[rows]
    if not np.ptp(y) and data.offset is None:
        raise GlmpyError("The response is constant, so there is no effect to estimate.")
    offset = np.zeros(len(rows)) if data.offset is None else data.offset[rows]
    if family.least_squares:
        return LeastSquares(products, y - offset), products
    return Glm(products.columns, family, y, products.weights, offset), products


def _selected(
    outcome: Target, products: CrossProducts, interest: Indices, factors: Floats
) -> Indices:
    """The controls that are kept in, or that predict the outcome or a column of interest.

    The outcome is predicted beside those columns, and also without them, where a confounder's
    two effects add up. They are predicted under the last fit's curvature; since few rows count
    if that is uneven, and a lasso then finds little, under the rows' own weights too.
    """
    columns, weightings = products.columns, [products]
    beside = np.where(np.isin(np.arange(len(factors)), interest), 0, factors)
    (support,) = PlugIn(columns, beside).select([outcome])
    if isinstance(outcome, Glm):
        weightings.append(CrossProducts(columns, outcome.fit(support).curvature))
    each = columns.with_intercept(interest).T[1:]
    targets = [LeastSquares(weighting, column) for weighting in weightings for column in each]
    supports = PlugIn(columns, factors).select([outcome, *targets])
    return np.setdiff1d(np.concatenate([support, *supports]), interest)


def _check_room(rows: int, terms: int, controls: int) -> None:
    if rows < 1 + terms + controls + _FEWEST_SPARE_ROWS:
        raise GlmpyError(
            f"{rows:,} rows are too few for {terms:,} column(s) of interest and the {controls:,} "
            "control(s) that they need. Name fewer terms in of, or keep fewer controls in."
        )


def _check_identified(gram: Floats, terms: np.ndarray) -> None:
    """`gram` is that of some standardized controls, and then of the `terms`."""
    split = len(gram) - len(terms)
    fitted = solved(gram[:split, :split], gram[:split, split:])
    left = gram[split:, split:] - gram[split:, :split] @ fitted
    if (explained := left.diagonal() < DEPENDENT).any():
        raise GlmpyError(
            f"The controls explain {listed(terms[explained])} entirely, so its effect cannot be "
            "told from theirs. Leave out the controls that repeat it."
        )
    if len(kept := independent(left)) < len(terms):
        raise GlmpyError(
            f"The other columns of interest, with the controls, explain "
            f"{listed(np.delete(terms, kept))} entirely, so its effect cannot be told from theirs."
        )


def _check_finite(outcome: Target, fit: Fit, names: np.ndarray, count: int) -> None:
    """`names` are the columns of the fit, of which the last `count` are of interest."""
    speed, null = np.abs(fit.step), outcome.fit(np.empty(0, np.intp))
    complete = fit.curvature.sum() < _UNINFORMED * null.curvature.sum()
    if complete or speed[-count:].max() > _DIVERGING:
        raise NoFiniteFitError(
            f"The outcomes are separated by {listed(names[speed > _DIVERGING * speed.max()])}, so "
            "there is no finite estimate. Merge rare levels, or leave out what gives the outcome "
            "away."
        )
