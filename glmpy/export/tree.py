"""The expressions that a model is translated to, and that each engine can spell.

Numbers are float64. Null and NaN both mean "no value", and no operation may raise an error, as a
database's logarithm of 0 does: whoever builds one keeps its arguments in its domain with `case`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

Cells = Mapping[tuple[int, ...], float]

OTHER = -1  # the code of every value that a `Key` does not list
_FAN = 32  # operands or branches side by side; more are nested, to keep the tree shallow


@dataclass(frozen=True, eq=False)
class Expr:
    """An operation on `args`. What is used twice is one object, which Polars computes once."""

    op: str
    args: tuple[Expr, ...] = ()
    value: Any = None

    def __add__(self, other: Any) -> Expr:
        return call("+", self, other)

    def __sub__(self, other: Any) -> Expr:
        return call("-", self, other)

    def __rsub__(self, other: Any) -> Expr:
        return call("-", other, self)

    def __mul__(self, other: Any) -> Expr:
        return call("*", self, other)

    def __rmul__(self, other: Any) -> Expr:
        return call("*", other, self)

    def __truediv__(self, other: Any) -> Expr:
        return call("/", self, other)

    def __rtruediv__(self, other: Any) -> Expr:
        return call("/", other, self)

    def __neg__(self) -> Expr:
        return -1.0 * self

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __lt__(self, other: Any) -> Expr:
        return call("<", self, other)

    def __le__(self, other: Any) -> Expr:
        return call("<=", self, other)

    def __gt__(self, other: Any) -> Expr:
        return call(">", self, other)

    def __ge__(self, other: Any) -> Expr:
        return call(">=", self, other)

    def equals(self, other: Any) -> Expr:
        return call("==", self, other)


@dataclass(frozen=True, eq=False)
class Key:
    """A factor: the code of each value that `expr` can have, and that of a null."""

    expr: Expr
    codes: Mapping[Any, int]
    null: int = OTHER

    @cached_property
    def code(self) -> Expr:
        """Each row's. All tables of the factor share it."""
        return call("code", self.expr, value=self)


def constant(value: Any) -> Expr:
    """A float, text or None; an `int` is for exact arithmetic, or a code."""
    if isinstance(value, Expr):
        return value
    value = float(value) if isinstance(value, float) else value  # and not NumPy's
    return Expr("constant", value=None if value != value else value)


def call(op: str, *args: Any, value: Any = None) -> Expr:
    return Expr(op, tuple(map(constant, args)), value)


def chain(op: str, operands: Iterable[Any]) -> Expr:
    """An associative operation on any number of operands."""
    parts = list(map(constant, operands))
    if len(parts) > _FAN:
        return chain(op, (chain(op, parts[k : k + _FAN]) for k in range(0, len(parts), _FAN)))
    return parts[0] if len(parts) == 1 else Expr(op, tuple(parts))


def case(*branches: tuple[Expr, Any], otherwise: Any = None) -> Expr:
    """The value of the first branch whose test is true, which a null test is not."""
    parts = [part for branch in branches for part in branch]
    return call("case", *parts, otherwise) if parts else constant(otherwise)


def where(tests: Iterable[Expr], value: Any) -> Expr:
    """`value`, or null unless all of the tests are true."""
    tests = list(tests)
    return case((chain("and", tests), value)) if tests else constant(value)


def is_defined(x: Expr) -> Expr:
    return x <= inf  # every engine that has NaN puts it above infinity


def is_finite(x: Expr) -> Expr:
    return abs(x) < inf


def bands(x: Expr, op: str, breaks: Sequence[float], values: Sequence[Any]) -> Expr:
    """The value before the first of the ascending breaks for which `x op break`, or the last."""
    if len(breaks) > _FAN:
        k = len(breaks) // 2
        below = bands(x, op, breaks[:k], values[: k + 1])
        above = bands(x, op, breaks[k + 1 :], values[k + 1 :])
        return case((call(op, x, breaks[k]), below), otherwise=above)
    branches = [(call(op, x, end), value) for end, value in zip(breaks, values, strict=False)]
    return case(*branches, otherwise=values[-1])


def switch(key: Expr, values: Mapping[Any, Any], otherwise: Any = None) -> Expr:
    """The constant that is listed for the key's value. A null key is not listed."""
    if not values:
        return constant(otherwise)
    return call("switch", key, otherwise, value=values)


def table(keys: Sequence[Key], cells: Cells) -> Expr:
    """The number in the cell that the keys' codes name; 0 if it is not listed."""
    return call("table", *(key.code for key in keys), value=cells)


def named(name: str, value: Expr) -> Expr:
    """A value that SQL too computes once. Every column is read inside one, and they do not nest."""
    return call("named", value, value=name)


def walk(tree: Expr) -> list[Expr]:
    """Each distinct node, after its arguments."""
    done: dict[Expr, None] = {}
    stack = [tree]
    while stack:
        if waiting := [arg for arg in stack[-1].args if arg not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
