"""The functions that a formula may call without the user's help."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from glmpy.formula.syntax import Node

Functions = Mapping[str, Callable[..., Any]]
_LONGEST_RANGE = 10**6  # a longer a:b is a slip, which would fill the memory


def is_text(value: Any) -> bool:
    """Text is a `str` or an array of objects; all else is numbers."""
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype.kind == "O")


def _alike(*values: Any) -> None:
    # A column of nothing but nulls has no type of its own.
    typed = (v for v in values if is_text(v) or not np.isnan(v).all())
    if len({is_text(value) for value in typed}) > 1:
        raise TypeError("it mixes text and numbers")


def _equal(left: Any, right: Any) -> Any:
    _alike(left, right)
    text = is_text(left) or is_text(right)
    return np.equal(np.asarray(left, dtype=object) if text else left, right)


def _is_in(values: Any, choices: Any) -> Any:
    return reduce(np.logical_or, (_equal(values, c) for c in np.atleast_1d(choices).tolist()))


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    _alike(yes, no)
    yes, no = (np.asarray(v, dtype=object) if is_text(v) else v for v in (yes, no))
    return np.where(np.isnan(test), np.nan, np.where(test, yes, no))


def _combine(*values: Any) -> Any:
    _alike(*values)
    items = [item for value in values for item in np.atleast_1d(value).tolist()]
    return np.array(items, dtype=object if items and is_text(items[0]) else np.float64)


def _span(first: float, last: float) -> Any:
    if not abs(last - first) <= _LONGEST_RANGE:
        raise ValueError("the range is too long")
    return first + np.sign(last - first) * np.arange(int(abs(last - first)) + 1)


def _round(x: Any, digits: Any = 0) -> Any:
    if np.ndim(digits) or digits != int(digits):
        raise ValueError("digits must be a whole number")
    return np.round(x, int(digits))


def _logical(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep NaN, so that `log(x) > 0` of a negative x is reported and not taken as false."""

    def call(*values: Any) -> Any:
        undefined = reduce(np.logical_or, (np.isnan(v) for v in values if not is_text(v)), False)
        return np.where(undefined, np.nan, function(*values))

    return call


def _of_numbers(ufunc: Any) -> Callable[..., Any]:
    """A ufunc without its `out` argument, through which a formula could write to the data."""

    def call(*values: Any) -> Any:
        if len(values) != ufunc.nin:
            raise TypeError(f"it takes {ufunc.nin} argument(s), got {len(values)}")
        return ufunc(*(np.asarray(value, dtype=np.float64) for value in values))

    return call


_UFUNCS = {
    name: _of_numbers(ufunc)
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and ufunc.signature is None
}
_SAME_AS_NUMPY = "abs sqrt exp expm1 exp2 log2 log10 log1p sin cos tan sinh cosh tanh floor ceil"
RENAMED = {
    **{name: name for name in f"{_SAME_AS_NUMPY} sign trunc".split()},
    **{"asin": "arcsin", "acos": "arccos", "atan": "arctan", "asinh": "arcsinh"},
    **{"ceiling": "ceil", "*": "multiply", "/": "divide", "^": "power"},
    **{"%%": "mod", "%/%": "floor_divide"},
}
_ORDER = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
COMPARISONS: dict[str, Callable[..., Any]] = {**_ORDER, "==": np.equal, "!=": np.not_equal}
_LOGICAL = {**_ORDER, "&": np.logical_and, "|": np.logical_or, "!": np.logical_not}

# Each row's result depends on that row alone.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{f"np.{name}": function for name, function in _UFUNCS.items()},
    **{name: _UFUNCS[ufunc] for name, ufunc in RENAMED.items()},
    **{name: _logical(_of_numbers(ufunc)) for name, ufunc in _LOGICAL.items()},
    "+": lambda x, y=0.0: np.add(x, y, dtype=np.float64),
    "-": lambda x, y=None: np.subtract(*((0.0, x) if y is None else (x, y)), dtype=np.float64),
    "==": _logical(_equal),
    "!=": _logical(lambda x, y: ~_equal(x, y)),
    "%in%": _is_in,
    "I": lambda x: x,
    "as.numeric": lambda x: x,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "exp10": lambda x: np.power(10.0, x),
    "round": _round,
    "qlogis": lambda p: np.log(p) - np.log1p(-p),
    "plogis": lambda x: 1 / (1 + np.exp(-x)),
    "pmin": lambda *values: reduce(np.minimum, values),
    "pmax": lambda *values: reduce(np.maximum, values),
    "ifelse": _ifelse,
    "np.where": _ifelse,
    "np.clip": lambda x, low, high: np.clip(x, low, high),
}
TAKE_TEXT = frozenset({"==", "!=", "%in%", "I", "ifelse", "np.where", "c"})

# Indicators, which see a column's gaps before they are filled. Each is given the values and gaps.
INDICATORS: dict[str, Callable[..., Any]] = {
    "is.na": lambda x, gaps: gaps if is_text(x) else gaps | np.isnan(x),
    "is.finite": lambda x, gaps: ~gaps & np.isfinite(x),
}

# Lists of constants.
LISTS: dict[str, Callable[..., Any]] = {"c": _combine, ":": _span}

# Summaries of a column, learnt from the training rows.
REDUCERS: dict[str, Callable[..., Any]] = {
    "mean": lambda x: np.mean(x),
    "median": lambda x: np.median(x),
    "min": lambda x: np.min(x),
    "max": lambda x: np.max(x),
    "sd": lambda x: np.std(x, ddof=1),
    "var": lambda x: np.var(x, ddof=1),
    "quantile": lambda x, probs: np.quantile(x, probs),
    "np.std": lambda x: np.std(x),
    "np.var": lambda x: np.var(x),
}
SYNONYMS = {
    **{f"np.{name}": name for name in ("mean", "median", "min", "max", "quantile", "round")},
    **{"std": "sd", "C": "factor", "as.factor": "factor", "standardize": "scale"},
    **{"np.isnan": "is.na", "np.isfinite": "is.finite"},
}
ACROSS_ROWS = frozenset(
    {"rank", "order", "sort", "rev", "lag", "lead", "shift", "diff", "sum", "length", "len"}
    | {"cumsum", "cumprod", "cummin", "cummax", "cum_sum"}
)


def is_rowwise(node: Node) -> bool:
    """Whether an expression has a value for each row, as against a constant or a summary."""
    if node.kind == "column":
        return True
    return not node.calls(*REDUCERS) and any(map(is_rowwise, node.children))


def needed_columns(node: Node) -> set[str]:
    """The columns in which a gap leaves a row without a value, as it does not under is.na()."""
    if node.kind == "column":
        return {node.value}
    if node.calls(*INDICATORS):
        return set()
    needs = [needed_columns(child) for child in node.children]
    if node.calls("ifelse", "np.where") and len(node.args) == 3:
        for branch, outcome in ((1, True), (2, False)):
            needs[branch] -= _known_present(node.args[0], outcome)
    return set().union(*needs)


def _known_present(test: Node, outcome: bool) -> set[str]:
    """The columns that have a value wherever `test` has this outcome."""
    test = test.bare()
    if test.calls("!"):
        return _known_present(test.args[0], not outcome)
    if test.calls("&" if outcome else "|"):
        return set().union(*(_known_present(arg, outcome) for arg in test.args))
    return set(test.columns()) if test.calls("is.finite" if outcome else "is.na") else set()
