"""A penalty for a fold whose step functions have other breaks than those of all rows."""

from dataclasses import replace

import numpy as np

from glmpy.design import Spec
from glmpy.frames.factors import label_codes
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime.arrays import Floats, Indices


def carried(penalties: PenaltySpec, whole: Spec, fold: Spec) -> PenaltySpec:
    """Each of the fold's columns is treated as its counterpart in the whole fit is."""
    source = fold.counterparts_in(whole)
    if np.array_equal(source, np.arange(whole.n_columns)):
        return penalties
    factors = penalties.factors[source]
    if penalties.exclude is None and not penalties.learnt:  # so they average 1
        counted = _counted(penalties.factors, whole)[source][~fold.is_pooled]
        factors /= counted.mean() or 1
    return replace(
        penalties,
        factors=factors,
        lower=None if penalties.lower is None else penalties.lower[source],
        upper=None if penalties.upper is None else penalties.upper[source],
        groups=_groups(penalties, whole, source),
    )


def _counted(factors: Floats, spec: Spec) -> Floats:
    """The factors as they count in their average of 1, where excluded columns make up the rest."""
    own, excluded = factors[~spec.is_pooled], np.isinf(factors)
    rest = len(own) - own[own < np.inf].sum()
    return np.where(excluded, rest / max(np.isinf(own).sum(), 1), factors)


def _groups(penalties: PenaltySpec, whole: Spec, source: Indices) -> Indices | None:
    """The counterparts of a column that stood alone do so too, unless its term is a group."""
    groups = np.arange(whole.n_columns) if penalties.groups is None else penalties.groups
    joins = (np.bincount(groups)[groups] > 1) | np.isin(whole.term_of, penalties.grouped_terms)
    joins &= ~whole.is_pooled
    labels = np.where(joins[source], groups[source], len(groups) + np.arange(len(source)))
    distinct, codes = label_codes(labels)
    return None if len(distinct) == len(codes) else codes
