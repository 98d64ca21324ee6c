"""Computing bound expressions on the rows of a table. Nothing is ever passed to `eval`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from glmpy.errors import GlmpyError
from glmpy.formula import exact, grouping
from glmpy.formula.calls import user_call
from glmpy.formula.context import Context
from glmpy.formula.dates import DATE_PARTS, check_quoted, date_part, with_dates, zone_of
from glmpy.formula.functions import (
    COMPARISONS,
    ELEMENTWISE,
    INDICATORS,
    LISTS,
    REDUCERS,
    TAKE_TEXT,
    is_rowwise,
    is_text,
    needed_columns,
)
from glmpy.formula.syntax import LONG, Node
from glmpy.formula.transforms import TRANSFORMS, n_columns
from glmpy.frames.convert import TEXT, to_columns, to_floats, to_series
from glmpy.frames.labels import as_in_format_1
from glmpy.frames.missing import InfinityError, missing_in, observed_mean, with_stand_ins
from glmpy.frames.text import not_numbers
from glmpy.runtime.arrays import Floats, Mask
from glmpy.runtime.size import check_size


class Scope(Context):
    """One evaluation of a formula on one table."""

    def value(self, node: Node) -> Any:
        """A variable's value: (n,) or (n, k) numbers, or (n,) objects that are text."""
        if (value := self._values.get(node)) is None:
            try:
                value = self._rowwise(node)
                if node.kind != "column":
                    value = self._without(_undefined(value), node, value)
            except GlmpyError:
                if self.idle is None:
                    raise
                value = self._borrowing(node, self.idle)
            self._values[node] = value
        return value

    def _borrowing(self, node: Node, idle: Mask) -> Any:
        """A variable whose `idle` rows take another row's value where they have none."""
        # A scope passes over the rows that it takes for missing, and still refuses the others.
        value = replace(self, idle=None, missing=idle, first=False, _values={}).value(node)
        nulls = is_text(value) and np.equal(value, np.array(None))
        return with_stand_ins(value, _undefined(value) | nulls, idle)

    def numbers(self, node: Node) -> Floats:
        return _as_numbers(node, self.value(node))

    def offset(self, node: Node) -> Floats:
        """As `numbers`, but when lenient -inf passes: it is the logarithm of no exposure."""
        if not self.lenient:
            return self.numbers(node)
        value = _as_numbers(node, self._rowwise(node))
        return self._without(np.isnan(value) | (value == np.inf), node, value)

    def columns(self, node: Node) -> list[pl.Series]:
        """A variable's values in their own type, which for a column is the frame's."""
        node = node.args[0] if node.calls("factor") else node
        if (series := self._typed(node)) is not None:
            return [series]
        return to_columns(node.text, self.value(node))

    def labels(self, node: Node) -> pl.Series:
        first, *others = self.columns(node)
        if others:
            raise GlmpyError(f"{node.text} must give one value for each row.")
        if self.literal:
            return as_in_format_1(first)
        inner = node.args[0] if node.calls("factor") else node
        if inner.kind == "column" or first.dtype != pl.Float64:
            return first
        with np.errstate(all="ignore"), computing(inner):
            again = replace(self, first=False, _variable=inner)  # its gaps are flagged already
            digits = exact.long_labels(inner, first.to_numpy(), again)
        return first if digits is None else digits

    def given_levels(self, node: Node) -> list[Any] | None:
        options = dict(node.keywords) if node.calls("factor") else {}
        order = None
        if "levels" in options:
            with np.errstate(all="ignore"):
                order = exact.exact_constant(options["levels"], self.evaluate)
        if "ref" not in options:
            return order
        levels = grouping.all_levels(self, node, order)
        with computing(node):
            return grouping.with_first(levels, options["ref"].value)

    def _rowwise(self, node: Node) -> Any:
        if self.first and node.kind != "column":
            check_quoted(self, node)
        outer, self._variable = self._variable, node
        with np.errstate(all="ignore"):
            value = self.evaluate(node)
        self._variable = outer
        if np.ndim(value) not in (1, 2) or len(value) != self.table.n_rows:
            raise GlmpyError(f"{node.text} must give one value for each row.")
        return value

    def _without(self, bad: Mask, node: Node, value: Any) -> Any:
        """Refuse the `bad` values, or if lenient make them and their rows missing."""
        if not bad.any():
            return value
        self.report(np.asarray(bad.any(axis=1)) if bad.ndim == 2 else bad, node, "is not finite")
        return np.where(bad, np.array(None) if is_text(value) else np.nan, value)

    def _typed(self, node: Node) -> pl.Series | None:
        """The value as a series with null for gaps, if the expression has a type of its own."""
        if node.kind == "column":
            return self.table.series(node.value)
        if node.kind != "call":
            return None
        if node.value in DATE_PARTS:
            inner = node.args[0].bare()
            with computing(node):
                if inner.kind != "column":
                    raise TypeError("it takes a column of dates")
                return date_part(node.value, self.table.series(inner.value), zone_of(self, inner))
        if node.calls("cut"):
            with np.errstate(all="ignore"), computing(node):
                return grouping.cut(self, node)
        if node.calls("interaction"):
            factors = [grouping.coded(self, arg) for arg in node.args]
            with computing(node):
                return grouping.interaction(factors, str(node.keywords[0][1].value))
        return None

    def _needs(self, node: Node) -> bool:
        return not needed_columns(self._variable or node).isdisjoint(node.columns())

    def _numpy(self, node: Node, series: pl.Series) -> Any:
        """A series as floats or text, with its gaps filled or flagged."""
        name = node.value if node.kind == "column" else node.text
        try:
            absent = missing_in(series)
        except InfinityError:
            if not self.lenient:
                raise
            values = to_floats(series)
            return self._numpy(node, pl.Series(self._without(np.isinf(values), node, values)))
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
                self.learnt.update(node.columns())
                return np.where(absent, self.state[key], values)
        elif absent is not None and not self.impute and self._needs(node):
            self.flag(absent)
        return values

    def evaluate(self, node: Node) -> Any:
        if node.kind == "constant":
            if isinstance(node.value, tuple):
                return LISTS["c"](*map(_as_float, node.value))
            return _as_float(node.value)
        series = grouping.as_numeric(self, node) if node.calls("as.numeric") else self._typed(node)
        if series is not None:
            return self._numpy(node, series)
        if node.calls(*INDICATORS):
            return self._indicator(node)
        keywords = {key: self.evaluate(value) for key, value in node.keywords}
        observed = node.calls(*REDUCERS) and keywords.pop("na.rm", False)
        args = list(map((self.unfilled() if observed else self).evaluate, node.args))
        if node.kind == "user":
            return user_call(self, node, args, keywords)
        with computing(node):
            if node.calls(*COMPARISONS, "%in%", "-") and len(args) == 2:
                args = with_dates(self, node, args)
            if node.value not in TAKE_TEXT:
                for arg, value in zip(node.args, args, strict=True):
                    if is_text(value):
                        raise not_numbers(arg.text, to_series("", value))
            if node.value in LISTS:
                return LISTS[node.value](*args, **keywords)
            if node.value in ELEMENTWISE:
                return self._elementwise(node, args, keywords)
            return self._learning(node, args, keywords)

    def _elementwise(self, node: Node, args: list[Any], keywords: dict[str, Any]) -> Any:
        name = node.value
        # A list would be matched to the rows by position.
        rowwise = node.args[:1] if name == "%in%" else node.children
        pairs = zip(rowwise, (*args, *keywords.values()), strict=False)
        if any(np.ndim(value) and not is_rowwise(arg) for arg, value in pairs) and is_rowwise(node):
            raise ValueError("it combines a column with a list; use %in%")
        of_vectors = all(np.ndim(value) <= 1 for value in args)
        if not of_vectors and name != "%in%":
            args = [value[:, None] if np.ndim(value) == 1 else value for value in args]
        typed = of_vectors and not self.literal and not any(map(is_text, args))
        compares = typed and (name in COMPARISONS or name == "%in%")
        if compares and exact.all_single(node.args, self.table):
            args = [exact.in_single(arg, self.evaluate) for arg in node.args]
        result = ELEMENTWISE[name](*args, **keywords)
        if compares and (by_digits := exact.compare_long(node, args, self)) is not None:
            result = np.where(np.isnan(result), np.nan, by_digits)
        elif typed and name in exact.REMAINDERS:
            by_digits = exact.from_long(node, args, result, self)
            result = result if by_digits is None else by_digits.astype(np.float64)
        return result if is_text(result) else np.asarray(result, dtype=np.float64)[()]

    def _learning(self, node: Node, args: list[Any], keywords: dict[str, Any]) -> Any:
        """A summary or a transform, whose state the fit keeps."""
        name, key = node.value, f"state of {node.text}"
        if np.ndim(args[0]) != 1:
            raise ValueError("it takes a single column")
        if any(map(is_rowwise, node.children[1:])):
            raise ValueError("only its first argument can be a column")
        training = cache(lambda: self.training(node, args[0]))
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

    def _indicator(self, node: Node) -> Floats:
        inner = node.args[0].args[0] if node.args[0].calls("factor") else node.args[0]
        unfilled = self.unfilled()
        values = unfilled.evaluate(inner)
        gaps = np.zeros(self.table.n_rows, bool) if unfilled.missing is None else unfilled.missing
        with computing(node):
            if np.ndim(values) != 1 or not is_rowwise(inner):
                raise ValueError("it takes a single column")
            return INDICATORS[node.value](values, gaps).astype(np.float64)


@contextmanager
def computing(node: Node) -> Iterator[None]:
    """Name the call in what a built-in function raises."""
    try:
        yield
    except GlmpyError:
        raise
    except (TypeError, ValueError, ArithmeticError) as error:
        reason = re.sub(r"^\S+\(\) ", "it ", str(error))  # drop our own function's name
        raise GlmpyError(f"Cannot compute {node.text}: {reason}.") from None


def _undefined(value: Any) -> Any:
    # In text, NaN marks a row where the test of an ifelse() is undefined.
    return value != value if is_text(value) else ~np.isfinite(value)


def _as_numbers(node: Node, value: Any) -> Floats:
    return to_floats(to_series(node.text, value)) if is_text(value) else value


def _as_float(constant: Any) -> Any:
    return float(constant) if isinstance(constant, int) and abs(constant) >= LONG else constant
