"""Where the steps of fuse() stand."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmpy.formula import exact
from glmpy.formula.dates import as_days
from glmpy.formula.evaluate import Scope, computing
from glmpy.formula.functions import is_text
from glmpy.formula.syntax import Node
from glmpy.formula.transforms import whole
from glmpy.frames.text import listed
from glmpy.runtime.arrays import Floats

_BINS = 20


def breaks_of(scope: Scope, node: Node) -> Floats:
    """Those that a call of fuse() gives, or else those that it learns from the training rows."""
    options, (inner,) = dict(node.keywords), node.args
    x = scope.numbers(inner)
    with computing(node):
        if x.ndim != 1:
            raise ValueError("it takes a single column")
        if scope.first and scope.weights is not None and not np.ptp(x[scope.weights > 0]):
            raise ValueError(f"{inner.text} is constant, so it has no steps. Leave the term out")
        if "breaks" not in options:
            bins = scope.evaluate(options["bins"]) if "bins" in options else _BINS
            return _learnt(scope.training(node, x), whole("bins", bins, 2))
        given = as_days(scope, inner, scope.evaluate(options["breaks"]))
        breaks = _given(given, any(options["breaks"].columns()))
    return np.unique(exact.to_single(breaks)) if exact.is_single(inner, scope.table) else breaks


def _learnt(x: Floats, bins: int) -> Floats:
    ordered = np.sort(x)
    distinct = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
    if len(distinct) == 1:  # in a fold, which then has a step that none of its rows takes
        return distinct
    if len(distinct) <= bins:
        return distinct[:-1] / 2 + distinct[1:] / 2
    quantiles = np.unique(np.quantile(ordered, np.arange(1, bins) / bins))
    inside = quantiles[quantiles < distinct[-1]]  # no row lies above the largest value
    return inside if len(inside) else distinct[-2:-1]


def _given(breaks: Any, may_tie: bool) -> Floats:
    """Breaks that are computed from a column, as quantiles are, `may_tie`."""
    if breaks is None or is_text(breaks) or not np.size(breaks) or not np.isfinite(breaks).all():
        raise ValueError("breaks must be finite numbers; the outer bands need no bounds")
    breaks = np.ravel(breaks).astype(np.float64)
    gaps = np.diff(breaks)
    if (gaps < 0 if may_tie else gaps <= 0).any():
        raise ValueError(f"breaks must increase, but are {listed(breaks.tolist())}")
    return np.unique(breaks)
