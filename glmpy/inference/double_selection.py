"""Estimating some terms, adjusted for each control that predicts either them or the outcome."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glmpy.design import Dataset
from glmpy.errors import GlmpyError, NoFiniteFitError, warn
from glmpy.families import Binomial, Family, Gaussian, Poisson
from glmpy.families.base import BaseFamily
from glmpy.frames.factors import label_codes
from glmpy.frames.text import listed
from glmpy.inference.controls import Standardized
from glmpy.inference.plug_in import PlugIn
from glmpy.inference.refit import DEPENDENT, Refit, Target, independent, refit, sandwich, solved
from glmpy.inference.roles import roles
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
    if not spec.intercept:
        raise GlmpyError("infer needs an intercept. Leave `0 +` or `- 1` out of the formula.")
    interest, factors = roles(spec, of, penalty_factor)
    outcome, columns = _weighed_rows(data, family)
    terms, n = names[interest], len(outcome.y)
    factors[np.isinf(columns.sd)] = np.inf
    candidates = np.flatnonzero(factors < np.inf)
    if (constant := np.isinf(columns.sd[interest])).any():
        raise GlmpyError(f"{listed(terms[constant])} is constant, so it has no effect to estimate.")
    _check_room(n, len(interest), np.count_nonzero(factors == 0))
    if len(candidates) + len(interest) < min(n - _FEWEST_SPARE_ROWS, _MOST_CHECKED):
        _check_identified(columns.gram(np.concatenate([candidates, interest])), terms)

    controls = _selected(outcome, columns, interest, factors, terms)
    _check_room(n, len(interest), len(controls))
    _check_identified(columns.gram(np.concatenate([controls, interest])), terms)
    basis = controls[independent(columns.gram(controls))] if len(controls) else controls
    x = np.column_stack([np.ones(n), columns[np.concatenate([basis, interest])]])
    fit = refit(outcome, x)
    _check_finite(outcome, fit, names[np.concatenate([basis, interest])], len(interest))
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


def _weighed_rows(data: Dataset, family: Family) -> tuple[Target, Standardized]:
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
    y, weights = data.response.y[rows], data.weights[rows] / data.weights[rows].mean()
    offset = None if data.offset is None else data.offset[rows]
    design = data.design if len(rows) == len(data.weights) else data.design.take(rows)
    return Target(family, y, weights, offset), Standardized(design, clusters)


def _selected(
    outcome: Target, columns: Standardized, interest: Indices, factors: Floats, terms: np.ndarray
) -> Indices:
    """The controls that are kept in, or that predict the outcome or a column of interest.

    Those are predicted under the outcome's curvature, so that their residuals are orthogonal to
    the controls in the metric of the last fit.
    """
    beside = PlugIn(columns, np.where(np.isin(np.arange(len(factors)), interest), 0, factors))
    (support,) = beside.select([outcome])
    weights = refit(outcome, beside.matrix(support)).curvature
    each = Target(Gaussian(), outcome.y, weights / weights.mean())
    targets = [replace(each, y=column) for column in columns[interest].T]
    supports = PlugIn(columns, factors).select(targets)
    return np.unique(np.concatenate([np.flatnonzero(factors == 0), support, *supports]))


def _check_room(rows: int, terms: int, controls: int) -> None:
    if rows < 1 + terms + controls + _FEWEST_SPARE_ROWS:
        raise GlmpyError(
            f"{rows:,} rows are too few for {terms:,} column(s) of interest and the {controls:,} "
            "control(s) that they need. Name fewer terms in of, or keep fewer controls in."
        )


def _check_identified(gram: Floats, terms: np.ndarray) -> None:
    """`gram` is that of some standardized controls, and then of the `terms`."""
    split = len(gram) - len(terms)
    left = gram[split:, split:]
    if split:
        left = left - gram[split:, :split] @ solved(gram[:split, :split], gram[:split, split:])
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


def _check_finite(outcome: Target, fit: Refit, names: np.ndarray, count: int) -> None:
    """`names` are the columns of the fit, of which the last `count` are of interest."""
    speed = np.abs(fit.step[1:])
    null = refit(outcome, np.ones((len(outcome.y), 1)))
    if (
        speed[-count:].max() > _DIVERGING
        or fit.curvature.sum() < _UNINFORMED * null.curvature.sum()
    ):
        raise NoFiniteFitError(
            f"The outcomes are separated by {listed(names[speed > _DIVERGING * speed.max()])}, so "
            "there is no finite estimate. Merge rare levels, or leave out what gives the outcome "
            "away."
        )
