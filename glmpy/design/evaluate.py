"""Computing bound expressions on the rows of a table. Nothing is ever passed to `eval`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from glmpy._arrays import Floats
from glmpy.design.binding import across_rows
from glmpy.design.convert import TEXT, to_columns, to_floats, to_series
from glmpy.design.functions import ELEMENTWISE, LISTS, REDUCERS, TAKE_TEXT, is_text
from glmpy.design.missing import missing_in, observed_mean
from glmpy.design.records import NO_LIMIT, Functions, Mask
from glmpy.design.size import check_size
from glmpy.design.syntax import Node
from glmpy.design.tables import Table
from glmpy.design.text import not_numbers
from glmpy.design.transforms import TRANSFORMS, n_columns
from glmpy.errors import GlmpyError, warn


@dataclass
class Scope:
    """One evaluation of a formula on one table.

    What `state` lacks is learnt from the rows of positive `weights`, and added to it.
    """

    table: Table
    functions: Functions
    state: dict[str, Any]
    weights: Floats | None = None
    impute: bool = False
    first: bool = False  # the first reading of these data, when slow checks are made
    memory_limit: int = NO_LIMIT
    missing: Mask | None = None  # rows in which an input read so far is missing
    learnt: set[str] = field(default_factory=set)  # the columns whose rows shaped the state
    unseen: dict[str, list[Any]] = field(default_factory=dict)
    lenient: bool = False  # whether a row that is not finite counts as missing, with a warning
    _values: dict[Node, Any] = field(default_factory=dict)

    def flag(self, rows: Mask) -> None:
        self.missing = rows if self.missing is None else self.missing | rows

    def training_weights(self, what: str) -> Floats:
        if self.weights is None:
            raise GlmpyError(
                f"{what} learns from the rows, which cannot be done exactly while streaming. Give "
                "its constants, as in bs(x, knots=c(1, 2), Boundary.knots=c(0, 5)), scale(x, 10, "
                "2) or poly(x, 3, raw=TRUE), or collect the data."
            )
        return self.weights

    def value(self, node: Node) -> Any:
        """A variable's value: (n,) or (n, k) numbers, or (n,) objects that are text."""
        if node not in self._values:
            value = self._rowwise(node)
            if node.kind != "column":
                # In text, NaN marks a row where the test of an ifelse() is undefined.
                bad = value != value if is_text(value) else ~np.isfinite(value)
                value = self._without(bad, node, value)
            self._values[node] = value
        return self._values[node]

    def numbers(self, node: Node) -> Floats:
        value = self.value(node)
        return to_floats(to_series(node.text, value)) if is_text(value) else value

    def offset(self, node: Node) -> Floats:
        """As `numbers`, but when lenient -inf passes: it is the logarithm of no exposure."""
        if not self.lenient:
            return self.numbers(node)
        value = self._rowwise(node)
        value = to_floats(to_series(node.text, value)) if is_text(value) else value
        return self._without(np.isnan(value) | (value == np.inf), node, value)

    def columns(self, node: Node) -> list[pl.Series]:
        """A variable's values in their own type, which for a column is the frame's."""
        inner = node.args[0] if node.calls("factor") else node
        if inner.kind == "column":
            return [self.table.series(inner.value)]
        return to_columns(node.text, self.value(inner))

    def labels(self, node: Node) -> pl.Series:
        first, *others = self.columns(node)
        if others:
            raise GlmpyError(f"{node.text} must give one value for each row.")
        return first

    def option(self, node: Node, key: str) -> list[Any] | None:
        """The `levels` or `contrasts` given to a call of factor()."""
        given = dict(node.keywords).get(key) if node.calls("factor") else None
        if given is None:
            return None
        with np.errstate(all="ignore"):
            value = given.value if given.kind == "constant" else self._evaluate(given)
        return list(value) if isinstance(value, tuple) else np.atleast_1d(value).tolist()

    def _rowwise(self, node: Node) -> Any:
        with np.errstate(all="ignore"):
            value = self._evaluate(node)
        if np.ndim(value) not in (1, 2) or len(value) != self.table.n_rows:
            raise GlmpyError(f"{node.text} must give one value for each row.")
        return value

    def _without(self, bad: Mask, node: Node, value: Any) -> Any:
        """Refuse the `bad` values, or if lenient make them and their rows missing."""
        if not bad.any():
            return value
        rows = bad.any(axis=1) if bad.ndim == 2 else bad
        if self.missing is not None:
            rows = rows & ~self.missing
        if rows.any():
            row = int(rows.argmax())
            inputs = (f"{c} is {self.table.series(c)[row]}" for c in dict.fromkeys(node.columns()))
            problem = (
                f"{node.text} is not finite in {rows.sum():,} row(s), such as where "
                f"{' and '.join(inputs)}."
            )
            if not self.lenient:
                raise GlmpyError(f"{problem} Change the term, or filter those rows out.")
            warn(f"{problem} Their predictions are NaN.")
            self.flag(rows)
        return np.where(bad, None if is_text(value) else np.nan, value)  # type: ignore[arg-type]

    def _column(self, name: str) -> Any:
        series = self.table.series(name)
        absent = missing_in(series)
        key = f"mean of {name}"
        if series.null_count() < len(series):
            text = type(series.dtype) in TEXT
        else:  # nulls have no type, but every numeric column has a mean to impute
            text = self.impute and self.weights is None and key not in self.state
        values = series.cast(pl.String).to_numpy() if text else to_floats(series)
        if self.impute and not text:
            if key not in self.state:
                self.state[key] = float(observed_mean(values, self.training_weights(name)))
            if absent is not None:
                self.learnt.add(name)
                return np.where(absent, self.state[key], values)
        elif absent is not None and not self.impute:
            self.flag(absent)
        return values

    def _evaluate(self, node: Node) -> Any:
        if node.kind == "column":
            return self._column(node.value)
        if node.kind == "constant":
            return LISTS["c"](*node.value) if isinstance(node.value, tuple) else node.value
        args = [self._evaluate(arg) for arg in node.args]
        keywords = {key: self._evaluate(value) for key, value in node.keywords}
        if node.kind == "user":
            return self._user_call(node, args, keywords)
        if node.value not in TAKE_TEXT:
            for arg, value in zip(node.args, args, strict=True):
                if is_text(value):
                    raise not_numbers(arg.text, to_series("", value))
        try:
            return self._builtin_call(node, args, keywords)
        except GlmpyError:
            raise
        except (TypeError, ValueError, ArithmeticError) as error:
            reason = re.sub(r"^\S+\(\) ", "it ", str(error))  # drop our own function's name
            raise GlmpyError(f"Cannot compute {node.text}: {reason}.") from None

    def _builtin_call(self, node: Node, args: list[Any], keywords: dict[str, Any]) -> Any:
        name = node.value
        if name in LISTS:
            return LISTS[name](*args, **keywords)
        if name in ELEMENTWISE:
            # A list would be matched to the rows by position.
            rowwise = zip(node.args[:1] if name == "%in%" else node.args, args, strict=False)
            lists = [np.ndim(value) > 0 and not _is_rowwise(arg) for arg, value in rowwise]
            if any(lists) and _is_rowwise(node):
                raise ValueError("it combines a column with a list; use %in%")
            if len({np.ndim(value) for value in args} - {0}) > 1 and name != "%in%":
                args = [value[:, None] if np.ndim(value) == 1 else value for value in args]
            result = ELEMENTWISE[name](*args, **keywords)
            return result if is_text(result) else np.asarray(result, dtype=np.float64)[()]
        if np.ndim(args[0]) != 1:
            raise ValueError("it takes a single column")
        if any(_is_rowwise(arg) for arg in (*node.args[1:], *(v for _, v in node.keywords))):
            raise ValueError("only its first argument can be a column")

        @cache
        def training() -> Floats:
            self.learnt.update(node.columns())
            return args[0][self.training_weights(node.text) > 0]

        key = f"state of {node.text}"
        if name in REDUCERS:
            if key not in self.state:
                self.state[key] = REDUCERS[name](training(), *args[1:], **keywords).tolist()
            return np.asarray(self.state[key])[()]
        if key not in self.state:
            self.state[key] = TRANSFORMS[name].learn(training, *args[1:], **keywords)
        state, n_rows = self.state[key], self.table.n_rows
        if self.first and "a" in state and len(state["a"]) < state["degree"]:
            raise ValueError("the degree must be less than the number of distinct values")
        width = n_columns(state)
        check_size(n_rows, width, 8 * n_rows * width, self.memory_limit, node.text)
        return TRANSFORMS[name].apply(args[0], **state)

    def _user_call(self, node: Node, args: list[Any], keywords: dict[str, Any]) -> Any:
        def call(rows: Any) -> Any:
            def part(arg: Node, value: Any) -> Any:
                if _is_rowwise(arg):
                    return value[rows]  # a copy, so the function cannot write to the data
                return int(value) if isinstance(value, float) and arg.text.isdecimal() else value

            result = self.functions[node.value](
                *map(part, node.args, args), **{k: part(v, keywords[k]) for k, v in node.keywords}
            )
            columns = to_columns(node.text, result)
            if not columns or len(columns[0]) != len(rows):
                raise GlmpyError(f"{node.text} must give one value for each row.")
            if len(columns) == 1 and type(columns[0].dtype) in TEXT:
                return columns[0].cast(pl.String).to_numpy()
            numbers = np.column_stack([to_floats(column) for column in columns])
            return numbers if len(columns) > 1 else numbers[:, 0]

        n_rows = self.table.n_rows
        rows = np.arange(n_rows) if self.missing is None else np.flatnonzero(~self.missing)
        if not len(rows):
            return np.full(n_rows, np.nan)
        try:
            result = call(rows)
        except GlmpyError:
            raise
        except Exception as error:
            raise GlmpyError(f"{node.text} raised {type(error).__name__}: {error}") from error
        if self.first and not _rows_are_independent(call, result):
            raise GlmpyError(across_rows(node))
        if len(rows) == n_rows:
            return result
        whole = np.full((n_rows, *result.shape[1:]), None, dtype=result.dtype)
        whole[rows] = result
        return whole


def _is_rowwise(node: Node) -> bool:
    """Whether an expression has a value for each row, as against a constant or a summary."""
    if node.kind == "column":
        return True
    children = (*node.args, *(value for _, value in node.keywords))
    return not node.calls(*REDUCERS) and any(map(_is_rowwise, children))


def _rows_are_independent(call: Callable[[Any], Any], whole: Any) -> bool:
    """Whether rows keep their values when taken alone, or in other company and order."""
    n_rows = len(whole)
    shuffled = np.random.default_rng(0).permutation(n_rows)
    trials = [shuffled[: min(n_rows // 2 + 1, 1000)], *shuffled[:3, None]]
    if not is_text(whole):
        totals = whole.reshape(n_rows, -1).sum(axis=1)
        trials += [np.array([totals.argmin()]), np.array([totals.argmax()])]
    for rows in trials:
        try:
            part = call(rows)
        except Exception:
            return False
        if part.shape != whole[rows].shape or is_text(part) != is_text(whole):
            return False
        if is_text(whole):
            same = (part == whole[rows]).all()
        else:
            noise = 1e-12 * np.abs(whole[np.isfinite(whole)]).max(initial=0.0)
            same = np.allclose(part, whole[rows], rtol=1e-6, atol=noise, equal_nan=True)
        if not same:
            return False
    return True
