"""A formula's variables as expressions. This follows `formula.evaluate`, which computes them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from glmpy.errors import GlmpyError
from glmpy.export import levels
from glmpy.export.bases import BASES, Basis
from glmpy.export.columns import Inputs
from glmpy.export.functions import FUNCTIONS, ifelse, indicator, to_single
from glmpy.export.tree import (
    Expr,
    Key,
    bands,
    call,
    case,
    chain,
    constant,
    is_defined,
    is_finite,
    switch,
    where,
)
from glmpy.export.whole import integers, may_be_long, whole
from glmpy.formula import exact
from glmpy.formula.dates import DATE_PARTS, with_dates
from glmpy.formula.functions import COMPARISONS, INDICATORS, REDUCERS, is_rowwise, needed_columns
from glmpy.formula.grouping import CUT_OPTIONS, closed_ends
from glmpy.formula.syntax import Node

_CHOICES = ("ifelse", "np.where")


@dataclass
class Translation:
    """Translates variables, and gathers what a row must meet if it is to have a prediction."""

    inputs: Inputs
    impute: bool
    required: dict[Any, Expr] = field(default_factory=dict)  # by a key that tells repeats
    keys: dict[Node, Key] = field(default_factory=dict)  # of the factors met so far
    variable: Node | None = None  # being translated; it may handle some columns' gaps itself

    def within(self, variable: Node) -> Translation:
        _check_built_in(variable)
        return replace(self, variable=variable)

    def unfilled(self) -> Translation:
        """One in which gaps stay gaps, and are gathered apart."""
        return Translation(self.inputs, impute=False)

    def number(self, node: Node) -> Expr:
        (only,) = self.basis(node).columns()
        return only

    def basis(self, node: Node) -> Basis:
        node = node.bare()
        if not is_rowwise(node):
            return Basis.of([constant(float(self._constant(node)))])
        if node.calls(*BASES):
            for parameter in node.children[1:]:
                self._read_summaries(parameter)
            state = self.inputs.spec.state[f"state of {node.text}"]
            return BASES[node.value](node.value, self.number(node.args[0]), state)
        if (
            raw := self._parsed(node) if node.calls("as.numeric") else self.typed(node)
        ) is not None:
            return Basis.of([self._filled(node, raw)])
        if node.calls(*INDICATORS):
            return Basis.of([self._indicator(node)])
        return Basis.of(self._elementwise(node))

    def typed(self, node: Node) -> Expr | None:
        """A column or a part of a date, with its gaps."""
        if node.kind == "column":
            return self.inputs.number(node.value)
        if not node.calls(*DATE_PARTS):
            return None
        name = node.args[0].bare().value
        moment = Expr("column", value=name)
        if zone := self.inputs.spec.state.get(f"zone of {name}"):
            moment = call("in zone", moment, zone)
        elif self.inputs.kind(name) == "dates":
            moment = call("moment", moment)
        return call(node.value, moment)

    def is_text(self, node: Node) -> bool:
        node = node.bare()
        if node.kind == "column":
            return self.inputs.kind(node.value) == "text"
        if node.calls(*_CHOICES, "c"):
            return any(map(self.is_text, node.children))
        if node.kind == "constant":
            return any(isinstance(item, str) for item in np.array(node.value, object).flat)
        return node.calls("cut", "interaction")

    def text(self, node: Node) -> Expr:
        """An expression whose values are text."""
        node = node.bare()
        if not is_rowwise(node):
            return constant(str(self._constant(node)))
        if node.calls(*_CHOICES):
            test, yes, no = _branches(node)
            return ifelse(self.number(test), self.text(yes), self.text(no))
        text = levels.labels(self, node)
        if not self.impute and self._needs(node):
            self.required[node, "text"] = call("not", call("is null", text))
        return text

    def decided(self, node: Node) -> Expr:
        """1 unless a test that chooses between texts has no value."""
        if not (node := node.bare()).calls(*_CHOICES):
            return constant(1.0)
        test, yes, no = _branches(node)
        return ifelse(self.number(test), self.decided(yes), self.decided(no))

    def bins(self, node: Node) -> tuple[Expr, list[str]]:
        """The position of each row's bin in a cut(), and the bins' labels."""
        state, unfilled = self.inputs.spec.state[f"state of {node.text}"], self.unfilled()
        x, breaks = unfilled.number(node.args[0]), np.array(state["breaks"])
        options = CUT_OPTIONS | {key: unfilled._constant(value) for key, value in node.keywords}
        if exact.is_single(node.args[0], self.inputs.scope.table):
            x = x if node.args[0].kind == "column" else to_single(x)
            breaks = exact.to_single(breaks)
        left, right = closed_ends(len(breaks) - 1, options)
        above = x >= breaks[0] if left[0] else x > breaks[0]
        inside = call("and", above, x <= breaks[-1] if right[-1] else x < breaks[-1])
        present = chain("and", unfilled.required.values() or [is_defined(x)])
        self.required[node, "bin"] = case((present, inside), otherwise=True)
        places = np.arange(len(breaks) - 1.0).tolist()
        found = bands(x, "<=" if options["right"] else "<", breaks[1:-1].tolist(), places)
        return where([present], found), state["labels"]

    def _constant(self, node: Node) -> Any:
        self._read_summaries(node)
        return self.inputs.scope.evaluate(node)

    def _read_summaries(self, node: Node) -> None:
        """The fit keeps mean(z), but `predict` still asks each row for its z."""
        if not node.calls(*REDUCERS):
            for child in node.children:
                self._read_summaries(child)
        elif "na.rm" not in dict(node.keywords):
            self.number(node.args[0])

    def _needs(self, node: Node) -> bool:
        return not needed_columns(self.variable or node).isdisjoint(node.columns())

    def _filled(self, node: Node, raw: Expr) -> Expr:
        """With its gaps filled or refused. An infinity is refused in any case."""
        if self.impute:
            name = node.value if node.kind == "column" else node.text
            raw = filled(raw, self.inputs.spec.state[f"mean of {name}"])
        if self.impute or self._needs(node):
            self.required[node, self.impute] = is_finite(raw)
        else:
            self.required[node, "bounded"] = case((abs(raw).equals(inf), False), otherwise=True)
        return raw

    def _parsed(self, node: Node) -> Expr | None:
        """as.numeric() of a factor or of text."""
        (inner,), key, state = node.args, f"levels of {node.text}", self.inputs.spec.state
        if key not in state:
            return None
        if state[key] is None:
            given = self.inputs.read("text", inner.value)
            number = call("parse", given)
        else:
            factor = levels.key(self, inner, state[key])
            given = factor.expr
            number = switch(given, {value: code + 1.0 for value, code in factor.codes.items()})
        self.required[node, "known"] = call("or", call("is null", given), is_defined(number))
        return number

    def _indicator(self, node: Node) -> Expr:
        inner = node.args[0].args[0] if node.args[0].calls("factor") else node.args[0]
        unfilled = self.unfilled()
        if self.is_text(inner):
            sound = call("not", call("is null", unfilled.text(inner)))
        else:
            sound = (is_defined if node.calls("is.na") else is_finite)(unfilled.number(inner))
        present = indicator(chain("and", [*unfilled.required.values(), sound]))
        return 1.0 - present if node.calls("is.na") else present

    def _elementwise(self, node: Node) -> list[Expr]:
        name, args = node.value, node.args
        if node.calls(*COMPARISONS, "%in%", "-") and len(args) == 2:
            args = self._with_dates(node)
        if node.calls("==", "!=", "%in%") and any(map(self.is_text, args)):
            return [self._same_text(name, *args)]
        if node.calls("==", "!=") and all(map(self._is_untyped, args)):
            return [self._same_untyped(name, *args)]
        if name == "%in%":
            rough = self._among(*args)
        elif name in FUNCTIONS:
            rough = self._applied(name, args, node.keywords)
        else:
            raise GlmpyError(f"{node.text} cannot be exported: there is no {name}() in SQL.")
        if (precise := self._in_integers(node, args)) is None:
            return rough
        state = self.inputs.spec.state
        gappy = [c for c in node.columns() if not self.impute or state[f"mean of {c}"] % 1]
        if not gappy:
            return [precise]
        present = chain("and", (is_defined(self.inputs.number(column)) for column in gappy))
        return [case((present, precise), otherwise=rough[0] if self.impute else None)]

    def _with_dates(self, node: Node) -> tuple[Node, ...]:
        """The operands, with ISO strings as the numbers that they were in the fit."""
        found = with_dates(self.inputs.scope, node, [None, None])
        return tuple(
            arg if days is None else Node("constant", _hashable(days.tolist()))
            for arg, days in zip(node.args, found, strict=True)
        )

    def _applied(
        self, name: str, args: tuple[Node, ...], keywords: tuple[tuple[str, Node], ...]
    ) -> list[Expr]:
        """A function of numbers. Given a basis, it is applied to each column."""
        if name in COMPARISONS and exact.all_single(args, self.inputs.scope.table):
            return [FUNCTIONS[name](*map(self._single, args))]
        columns = [self.basis(arg).columns() for arg in (*args, *dict(keywords).values())]
        rows = zip(*np.broadcast_arrays(*(np.array(own, object) for own in columns)), strict=True)
        names, n = list(dict(keywords)), len(args)
        return [FUNCTIONS[name](*row[:n], **dict(zip(names, row[n:], strict=True))) for row in rows]

    def _single(self, node: Node) -> Expr:
        """A Float32 expression, rounded at each step."""
        if node.kind == "column" and not self.impute:
            return self.number(node)
        if node.kind == "call" and is_rowwise(node) and not node.keywords:
            return to_single(FUNCTIONS[node.value](*map(self._single, node.args)))
        return to_single(self.number(node))

    def _among(self, node: Node, choices: Node) -> list[Expr]:
        values = np.atleast_1d(self._constant(choices)).astype(float)
        if exact.all_single((node,), self.inputs.scope.table):
            columns, values = [self._single(node)], exact.to_single(values)
        else:
            columns = self.basis(node).columns()
        return [
            switch(x, dict.fromkeys(values[values == values].tolist(), 1.0), 0.0) for x in columns
        ]

    def _same_text(self, op: str, left: Node, right: Node) -> Expr:
        if op == "%in%":
            choices = np.atleast_1d(self._constant(right)).tolist()
            return switch(self.text(left), dict.fromkeys(choices, 1.0), 0.0)
        same = indicator(call("same", self.text(left), self.text(right)))
        decided = [self.decided(side) for side in (left, right) if side.bare().calls(*_CHOICES)]
        return chain("*", [same if op == "==" else 1.0 - same, *decided])

    def _is_untyped(self, node: Node) -> bool:
        """Whether this is a column that a file of format 1 does not show to be numbers."""
        unknown = node.kind == "column" and self.inputs.kind(node.value) == "unknown"
        return unknown and f"mean of {node.value}" not in self.inputs.spec.state

    def _same_untyped(self, op: str, left: Node, right: Node) -> Expr:
        for side in (left, right):
            self.text(side)  # for its gaps
        same = call("same", Expr("column", value=left.value), Expr("column", value=right.value))
        return indicator(same if op == "==" else call("not", same))

    def _in_integers(self, node: Node, args: tuple[Node, ...]) -> Expr | None:
        """A remainder or a comparison of whole numbers that may be too long for float64."""
        inputs, of = self.inputs, partial(whole, inputs=self.inputs, impute=self.impute)
        if node.calls(*exact.REMAINDERS):
            return (value := of(node)) and call("number", value)
        if not (node.calls(*COMPARISONS, "%in%") and may_be_long(args, inputs)):
            return None
        if (left := of(args[0])) is None:
            return None
        if node.calls("%in%"):
            choices = integers(args[1], inputs)
            return switch(left, dict.fromkeys(choices, 1.0), 0.0) if choices else None
        return (right := of(args[1])) and indicator(call(node.value, left, right))


def filled(x: Expr, mean: float) -> Expr:
    return case((is_defined(x), x), otherwise=mean)


def _branches(choice: Node) -> tuple[Node, ...]:
    keywords = dict(choice.keywords)
    return (*choice.args, *(keywords[name] for name in ("test", "yes", "no") if name in keywords))


def _check_built_in(node: Node) -> None:
    if node.kind == "user":
        raise GlmpyError(
            f"{node.text} calls your function {node.value!r}, which cannot be exported. Compute it "
            "as a column, or write it with the built-in functions, and fit again."
        )
    for child in node.children:
        _check_built_in(child)


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
