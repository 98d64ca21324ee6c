"""Telling a factor's level in each row, by the rules of `Levels.codes`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import combinations
from typing import Any, Protocol, Self

import numpy as np

from glmpy.errors import GlmpyError
from glmpy.export.columns import Inputs
from glmpy.export.tree import OTHER, Expr, Key, call, chain, is_defined, is_finite, switch, where
from glmpy.export.whole import whole
from glmpy.formula.syntax import LONG, Node
from glmpy.frames.labels import label, value_of

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TO_SECONDS = len("2020-01-01 00:00:00")
_NO_LABEL = "\N{REPLACEMENT CHARACTER}"  # stands for a number that is in no level's label


class Translator(Protocol):
    """What is needed here of `variables.Translation`, which in turn needs this module."""

    inputs: Inputs
    impute: bool
    required: dict[Any, Expr]

    def within(self, variable: Node) -> Self: ...
    def number(self, node: Node) -> Expr: ...
    def typed(self, node: Node) -> Expr | None: ...
    def is_text(self, node: Node) -> bool: ...
    def text(self, node: Node) -> Expr: ...
    def decided(self, node: Node) -> Expr: ...
    def bins(self, node: Node) -> tuple[Expr, list[str]]: ...


def key(translation: Translator, node: Node, levels: Sequence[Any]) -> Key:
    """A variable's positions among `levels`. Its expression is null where it is missing."""
    node = node.args[0] if node.calls("factor") else node
    translation = translation.within(node)
    codes = {level: code for code, level in enumerate(levels)}
    null = codes.pop(None, OTHER)
    if node.calls("cut"):
        bins, names = translation.bins(node)
        return Key(bins, {float(k): codes[n] for k, n in enumerate(names) if n in codes}, null)
    read = _text if any(isinstance(level, str) for level in codes) else _number
    expr, spellings = read(translation, node, list(codes))
    # A level's own spelling wins over another's variants.
    variants = {value: code for level, code in codes.items() for value in spellings(level)[1:]}
    return Key(expr, variants | {spellings(level)[0]: code for level, code in codes.items()}, null)


Spellings = Callable[[Any], list[Any]]  # the values that stand for a level, its own first


def _text(translation: Translator, node: Node, levels: list[str]) -> tuple[Expr, Spellings]:
    inputs = translation.inputs
    if node.calls("interaction"):
        return _joined(translation, node, levels), lambda level: [level]
    if node.kind != "column":
        translation.required[node, "decided"] = is_defined(translation.decided(node))
        return translation.text(node), lambda level: [level]
    kind, text = inputs.kind(node.value), inputs.read("text", node.value)
    if kind == "dates":
        return inputs.read(kind, node.value), lambda level: [_microseconds(value_of(level))]
    if kind == "unknown" and all(isinstance(value_of(level), datetime) for level in levels):
        if len({level[:_TO_SECONDS] for level in levels}) < len(levels):
            raise GlmpyError(f"The levels of {node.text} differ by under a second. Fit it again.")
        return call("start", text, value=_TO_SECONDS), lambda level: [level[:_TO_SECONDS]]
    return text, _as_written if inputs.stored(node.value) == "categorical" else lambda v: [v]


def _microseconds(moment: datetime) -> float:
    return float((moment - _EPOCH) // timedelta(microseconds=1))


def _as_written(level: str) -> list[str]:
    """A categorical's numbers and Booleans, as a table that holds them plainly writes them."""
    value = value_of(level)
    if isinstance(value, bool):
        return [level, level.lower(), str(int(value))]
    return [level, f"{value}.0"] if isinstance(value, int) else [level]


def _number(translation: Translator, node: Node, levels: list[Any]) -> tuple[Expr, Spellings]:
    inputs = translation.inputs
    if (x := translation.typed(node)) is None:
        x = translation.number(node)
        present = translation.required[node, "level"] = is_finite(x)
    else:
        present = is_defined(x)
    if any(isinstance(level, int) and abs(level) >= LONG for level in levels):
        bare = node.kind == "column"
        digits = (
            inputs.read("whole", node.value) if bare else whole(node, inputs, translation.impute)
        )
        if digits is None:
            raise GlmpyError(f"{node.text} has levels too long to export. Compute it as a column.")
        return digits, lambda level: [int(level)]
    return where([present], x), _in_either_precision


def _in_either_precision(level: float) -> list[float]:
    """A Float32's 0.1 and a Float64's are one level."""
    with np.errstate(over="ignore"):
        near = level, value_of(level), float(np.float32(level))
    return [float(value) for value in near if value_of(value) == value_of(level)]


def labels(translation: Translator, node: Node) -> Expr:
    """A column of text, a cut() or an interaction() of those, as its labels."""
    if node.kind == "column":
        return translation.inputs.read("text", node.value)
    if node.calls("cut"):
        bins, names = translation.bins(node)
        return switch(bins, {float(k): name for k, name in enumerate(names)})
    if not all(map(translation.is_text, node.args)):
        raise GlmpyError(f"{node.text} can be exported as a factor, but not as text.")
    return _joined(translation, node, [])


def _joined(translation: Translator, node: Node, levels: list[str]) -> Expr:
    """An interaction's labels. Its numbers are written as they stand in any of the `levels`."""
    sep = str(node.keywords[0][1].value)
    parts: list[Any] = []
    for arg in node.args:
        arg = arg.args[0] if arg.calls("factor") else arg
        if arg.calls("interaction"):
            part = _joined(translation, arg, levels)
        elif translation.is_text(arg):
            part = translation.within(arg).text(arg)
        else:
            part = _written(translation, arg, _pieces(levels, sep))
        parts += [part, sep]
    return chain("join", parts[:-1])


def _pieces(levels: list[str], sep: str) -> set[str]:
    """Every stretch of a level that could be one factor's label, which may hold `sep` itself."""
    splits = (level.split(sep) if sep else list(level) for level in levels)
    return {sep.join(s[i:j]) for s in splits for i, j in combinations(range(len(s) + 1), 2)}


def _written(translation: Translator, node: Node, pieces: set[str]) -> Expr:
    """The label of a number, a Boolean or a date, if it is among `pieces`."""
    inputs, name = translation.inputs, node.value if node.kind == "column" else ""
    values = {piece: value_of(piece) for piece in sorted(pieces)}
    known: dict[str, Any]
    if inputs.kind(name) == "dates":
        # A midnight's label begins with its day's, and sorts after it, so it takes its place.
        known = {piece: piece for piece, value in values.items() if isinstance(value, datetime)}
    elif inputs.stored(name) == "Boolean":
        known = {piece: value for piece, value in values.items() if isinstance(value, bool)}
    else:
        numbers = {p: type(v)(p) for p, v in values.items() if type(v) in (int, float)}
        known = {piece: value for piece, value in numbers.items() if label(value) == piece}
    found, texts = key(translation, node, list(known.values())), list(known)
    written = switch(found.expr, {v: texts[code] for v, code in found.codes.items()}, _NO_LABEL)
    return where([call("not", call("is null", found.expr))], written)
