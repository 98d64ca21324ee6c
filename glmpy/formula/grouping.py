"""Factors made from other columns, with R's levels in R's order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from glmpy.formula import exact
from glmpy.formula.context import Context
from glmpy.formula.functions import is_rowwise, is_text
from glmpy.formula.syntax import Node
from glmpy.formula.transforms import Training, truth, whole
from glmpy.frames.convert import TEXT, to_series, unnamed
from glmpy.frames.factors import Distinct, Levels, combinations
from glmpy.frames.labels import label
from glmpy.frames.missing import gaps_in
from glmpy.frames.text import listed, not_numbers
from glmpy.runtime.arrays import Codes, Floats

FACTORS = ("factor", "cut", "interaction")  # the calls whose value is a factor
# The arguments after the column, in R's order, with their defaults.
CUT_OPTIONS = {"breaks": None, "labels": None, "include.lowest": False, "right": True, "dig.lab": 3}
SIGNS = {"increasing": 1, "decreasing": -1}  # of the jumps of fuse(), by its monotone=
_MARGIN = 1e-3  # of the range; R widens equal bins by this much, to take in both extremes
_MOST_DIGITS = 17  # these tell any two floats apart


def is_pooled(node: Node) -> bool:
    """Whether a bound variable is a call of pool()."""
    return node.calls("factor") and "sd" in dict(node.keywords)


def from_codes(codes: Codes, labels: Sequence[str]) -> pl.Series:
    """A factor with its levels in order. A negative code is missing."""
    levels = pl.Series([*labels, None], dtype=pl.Enum(list(dict.fromkeys(labels))))
    return levels.gather(np.where(codes < 0, len(labels), codes))


def cut_breaks(x: Training, breaks: Any) -> Floats:
    """The breaks in order. One number is a count of equal bins."""
    if np.size(breaks) > 1:
        return np.sort(np.asarray(breaks, dtype=np.float64))
    count = whole("a single number as breaks", np.ravel(breaks)[0], 2)
    low, high = x().min(), x().max()
    margin = _MARGIN * (high - low or abs(low) or 1.0)
    if low == high:
        return np.linspace(low - margin, high + margin, count + 1)
    return np.r_[low - margin, np.linspace(low, high, count + 1)[1:-1], high + margin]


def cut_labels(breaks: Floats, options: dict[str, Any]) -> list[str]:
    if not (breaks[1:] > breaks[:-1]).all():
        raise ValueError(f"its breaks must differ, but are {listed(breaks.tolist())}")
    if (given := options["labels"]) is not None:
        if np.size(given) != len(breaks) - 1:
            raise ValueError(f"it has {len(breaks) - 1} bins, but {np.size(given)} label(s)")
        return [label(value) for value in np.atleast_1d(given).tolist()]
    ends = written(breaks, whole("dig.lab", options["dig.lab"], 1))
    ends[-1] = ends[-1].replace("Inf", " Inf")  # as R writes it
    left, right = closed_ends(len(ends) - 1, options)
    return [
        f"{'[' if left[k] else '('}{ends[k]},{ends[k + 1]}{']' if right[k] else ')'}"
        for k in range(len(left))
    ]


def written(breaks: Iterable[float], least: int) -> list[str]:
    """With so many digits, or with as many more as it takes to tell them apart."""
    for digits in range(min(least, _MOST_DIGITS), _MOST_DIGITS + 1):
        ends = [f"{end + 0.0:.{digits}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    return ends


def closed_ends(n_bins: int, options: dict[str, Any]) -> tuple[list[bool], list[bool]]:
    """Whether each bin holds its left end, and its right end."""
    right, both = (truth(key, options[key]) for key in ("right", "include.lowest"))
    inner = n_bins - 1
    return [both or not right] + [not right] * inner, [right] * inner + [both or right]


def open_ended(breaks: Floats, x: Floats, options: dict[str, Any]) -> Floats:
    """Learnt breaks, with no bound where the bound was the training rows' own extreme."""
    left, right = closed_ends(len(breaks) - 1, options)
    counted = np.size(options["breaks"]) == 1
    low = -np.inf if counted or (left[0] and breaks[0] == x.min()) else breaks[0]
    high = np.inf if counted or (right[-1] and breaks[-1] == x.max()) else breaks[-1]
    return np.r_[low, breaks[1:-1], high]


def cut_codes(x: Floats, breaks: Floats, options: dict[str, Any]) -> Codes:
    """Each value's bin, or -1 for none."""
    left, right = closed_ends(len(breaks) - 1, options)
    above = x >= breaks[0] if left[0] else x > breaks[0]
    below = x <= breaks[-1] if right[-1] else x < breaks[-1]
    codes = np.searchsorted(breaks[1:-1], x, side="left" if options["right"] else "right")
    return np.where(above & below, codes, -1)


def interaction(factors: Sequence[tuple[Levels, Codes]], sep: str) -> pl.Series:
    """A level for each combination that occurs. The first factor varies fastest."""
    present = np.logical_and.reduce([codes >= 0 for _, codes in factors])
    cells, combined = combinations([(levels, codes[present]) for levels, codes in factors[::-1]])
    labels = [sep.join(map(label, reversed(cell))) for cell in cells]
    if len(set(labels)) < len(labels):
        raise ValueError(f"joined by {sep!r}, two combinations read alike. Give another sep=")
    codes = np.full(len(present), -1)
    codes[present] = combined
    return from_codes(codes, labels)


def with_first(levels: Sequence[Any], ref: Any) -> list[Any]:
    """The levels with `ref` moved to the front: a level, or as in R its position from 1."""
    meant = {i for i, level in enumerate(levels) if level == ref or label(level) == ref}
    if not isinstance(ref, str | bool) and ref in range(1, len(levels) + 1):
        meant.add(int(ref) - 1)
    if not meant:
        raise ValueError(f"{ref!r} is not among the levels {listed(levels)}")
    if len(meant) > 1:
        raise ValueError(f"ref could be a level or a position. Quote the level: ref='{label(ref)}'")
    first = meant.pop()
    return [levels[first], *levels[:first], *levels[first + 1 :]]


def coded(scope: Context, node: Node) -> tuple[Levels, Codes]:
    """The levels that a variable has in these rows, and each row's; negative if missing."""
    series = scope.labels(node)
    order = None if scope.weights is None else scope.given_levels(node)  # only a fit needs it
    levels = Distinct.of(series, order).levels(node.text).present
    return levels, levels.codes(series, node.text) if len(levels) else np.full(len(series), -1)


def as_numeric(scope: Context, node: Node) -> pl.Series | None:
    """As in R, text is parsed and a factor gives its levels' positions. None for numbers."""
    (inner,), key = node.args, f"levels of {node.text}"
    if inner.kind != "column" and not inner.calls(*FACTORS):
        return None
    series = unnamed(scope.labels(inner))
    if key not in scope.state and (inner.kind != "column" or type(series.dtype) in TEXT):
        is_factor = inner.kind != "column" or series.dtype != pl.String
        scope.state[key] = (
            all_levels(scope, inner, scope.given_levels(inner)) if is_factor else None
        )
    if (levels := scope.state.get(key)) is not None:
        codes = Levels(tuple(levels)).codes(series, inner.text)
        strays = (codes < 0) & ~gaps_in(series)
        scope.report(strays, node, "has a level that the fit never saw")
        return pl.Series(np.where(codes < 0, np.nan, codes + 1))
    if type(series.dtype) not in TEXT and not (series.dtype == pl.Null and key in scope.state):
        return None
    numbers = series.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
    scope.report(gaps_in(numbers) & ~gaps_in(series), node, "is not a number", "Clean the text")
    return numbers


def all_levels(scope: Context, node: Node, order: list[Any] | None) -> list[Any]:
    """A factor's levels: those declared, or else those that the training rows show."""
    seen = Distinct.of(scope.labels(node), order)
    if seen.order is None:
        scope.training_weights(node.text)  # one block of rows does not show all the levels
    return [v for v in seen.order or seen.levels(node.text).values if v is not None]


def cut(scope: Context, node: Node) -> pl.Series:
    unfilled, key = scope.unfilled(), f"state of {node.text}"
    x, options = _cut_arguments(unfilled, node)
    if key not in scope.state:
        training = cache(lambda: scope.training(node, x))
        breaks = cut_breaks(training, options["breaks"])
        # A fold has its own breaks, but its bins keep the names that the whole fit gave them.
        labels = scope.fitted[key]["labels"] if scope.fitted else cut_labels(breaks, options)
        if np.size(options["breaks"]) == 1 or any(dict(node.keywords)["breaks"].columns()):
            breaks = open_ended(breaks, training(), options)
        scope.state[key] = {"breaks": breaks.tolist(), "labels": labels}
    breaks = np.array(scope.state[key]["breaks"])
    if exact.is_single(node.args[0], scope.table):
        x, breaks = exact.to_single(x), exact.to_single(breaks)
    codes = cut_codes(x, breaks, options)
    outside = codes < 0 if unfilled.missing is None else (codes < 0) & ~unfilled.missing
    if scope.idle is not None:  # such a row needs no bin, and must not add a level
        codes[outside & scope.idle] = codes.max()
        outside &= ~scope.idle
    if scope.first or scope.weights is None:  # a fold's rows were checked with all the others
        fix = "Widen the breaks (-Inf and Inf will do), give include.lowest=TRUE"
        scope.report(outside, node, "has no bin", fix)
    return from_codes(codes, scope.state[key]["labels"])


def _cut_arguments(scope: Context, node: Node) -> tuple[Floats, dict[str, Any]]:
    (inner,) = node.args
    x = scope.evaluate(inner)
    if is_text(x):
        raise not_numbers(inner.text, to_series("", x))
    if np.ndim(x) != 1 or not is_rowwise(inner) or any(map(is_rowwise, node.children[1:])):
        raise ValueError("its first argument, and no other, must be a column")
    return x, CUT_OPTIONS | {k: scope.evaluate(v) for k, v in node.keywords}
