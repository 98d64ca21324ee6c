"""Formula text to trees. Nothing here runs any of the text or looks at data."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from glmpy.errors import GlmpyError
from glmpy.frames.text import NAME

_TOKEN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?)
    |(?P<name>{NAME})
    |(?P<quoted>`[^`]*`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%in%|%%|%/%|\*\*|//|&&|\|\||[<>=!]=|[-+*/^:~()\[\]{{}},.<>=!&|%])
    |(?P<stray>\S)""",
    re.VERBOSE,
)
# R's precedence, with Python's spellings beside R's.
_LEVELS = ("| ||", "& &&", "", "< <= > >= == !=", "+ -", "* / % //", "%% %/% %in%", ":", "", "^ **")
_BINARY = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_UNARY = {"!": 2, "-": 8, "+": 8}
_SYNONYMS = {"**": "^", "%": "%%", "//": "%/%", "&&": "&", "||": "|"}
LONG = 2**53  # from here up, float64 cannot tell all whole numbers apart


@dataclass(frozen=True)
class Node:
    """An expression. Equal expressions are equal nodes, however they were spaced.

    The parser makes the kinds "name", "column", "constant", "call", "method", "dot" and "nothing"
    (a 0 or 1 among terms). Binding leaves only "column", "constant", "call" and "user".
    """

    kind: str
    value: Any = None
    args: tuple[Node, ...] = ()
    keywords: tuple[tuple[str, Node], ...] = ()
    text: str = field(default="", compare=False)
    at: int = field(default=0, compare=False)

    @classmethod
    def column(cls, name: str) -> Node:
        return cls("column", name, text=name)

    def calls(self, *names: str) -> bool:
        return self.kind == "call" and self.value in names

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.args, *(node for _, node in self.keywords))

    def bare(self) -> Node:
        """This without the brackets or I() around it."""
        wrapped = self.calls("I") and len(self.args) == len(self.children) == 1
        return self.args[0].bare() if wrapped else self

    def columns(self) -> Iterator[str]:
        """The columns that this reads."""
        if self.kind == "column":
            yield self.value
        for child in self.children:
            yield from child.columns()


class Power(NamedTuple):
    """The exponent after ^. `text` is the whole power, as in `(a + b)^2`."""

    order: int
    text: str
    of_dot: bool


Item = Node | str | Power  # an operand, an operator or bracket, or an exponent


@dataclass(frozen=True)
class Formula:
    """A formula cut at its outermost + and -. Each summand is (is added, its items)."""

    response: tuple[Node, ...]
    summands: tuple[tuple[bool, tuple[Item, ...]], ...]
    intercept: bool


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


def point_at(formula: str, at: int, length: int, message: str) -> GlmpyError:
    """An error that underlines part of the formula."""
    start = max(0, at - 50)
    line = re.sub(r"\s", " ", formula[start : at + min(length, 60) + 30])
    marks = " " * (at - start) + "^" * max(1, min(length, 60))
    return GlmpyError(f"{message}\n    {line}\n    {marks}")


@lru_cache(maxsize=64)
def parse(formula: str) -> Formula:
    """Read `response ~ terms`."""
    return _Parser(formula).formula()


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens = [_Token(m.lastgroup or "", m[0], m.start()) for m in _TOKEN.finditer(source)]
        self.tokens.append(_Token("end", "", len(source.rstrip())))
        self.index = 0
        self.intercept = True

    @property
    def next(self) -> _Token:
        return self.tokens[self.index]

    def take(self) -> _Token:
        self.index += 1
        return self.tokens[self.index - 1]

    def accept(self, text: str) -> bool:
        found = self.next.text == text
        self.index += found
        return found

    def error(self, message: str, token: _Token | None = None) -> GlmpyError:
        token = token or self.next
        return point_at(self.source, token.at, len(token.text), message)

    def expected(self, what: str) -> GlmpyError:
        token = self.next
        if token.kind == "end":
            return self.error(f"The formula ends where {what} should follow.")
        if token.kind == "stray" and token.text in "`'\"":
            return self.error(f"This {token.text} is never closed.")
        hint = "" if token.kind == "symbol" else " Put an unusual column name in `backticks`."
        return self.error(f"Expected {what} in the formula, but found {token.text!r}.{hint}")

    def node(self, first: _Token, kind: str, value: Any, *args: Node, **more: Any) -> Node:
        last = self.tokens[self.index - 1]
        text = re.sub(r"\s*\n\s*", " ", self.source[first.at : last.at + len(last.text)])
        return Node(kind, value, args, text=text, at=first.at, **more)

    def formula(self) -> Formula:
        if self.next.text == "~" or all(token.text != "~" for token in self.tokens):
            raise self.error("A formula needs a response, a ~ and terms, as in 'y ~ x1 + x2'.")
        response = [self.expression()]
        while response[0].calls("+") and len(response[0].args) == 2:
            response[:1] = response[0].args
        if not self.accept("~"):
            raise self.expected("~")
        summands = []
        added = self.signs()
        while True:
            summands.append((added, tuple(self.product(added))))
            if self.next.kind == "end":
                return Formula(tuple(response), tuple(summands), self.intercept)
            if self.next.text not in ("+", "-"):
                raise self.expected("an operator (+ - * : / ^)")
            added = self.signs()

    def signs(self) -> bool:
        added = True
        while self.next.text in ("+", "-"):
            added ^= self.take().text == "-"
        return added

    def product(self, added: bool) -> list[Item]:
        """The items up to the next + or - outside brackets."""
        if self.next.text in ("0", "1") and self.tokens[self.index + 1].text in ("+", "-", ")", ""):
            self.intercept = (self.take().text == "1") == added
            return [Node("nothing")]
        first, start = self.next, 0  # of the latest operand
        items = self.operand(added)
        while True:
            if self.accept("^") or self.accept("**"):
                if not self.next.text.isdecimal() or int(self.next.text) < 1:
                    raise self.expected("a whole number from 1 up (for arithmetic, write I(x^0.5))")
                items = ["(", *items, ")"] if items[-2:-1] == ["^"] else items
                order = int(self.take().text)
                text = self.node(first, "nothing", None).text
                items += ["^", Power(order, text, Node("dot") in items[start:])]
            elif self.next.text in ("*", ":", "/", "%in%"):
                items.append(self.take().text.replace("%in%", ":"))
                first, start = self.next, len(items)
                items += self.operand(added)
            else:
                return items

    def operand(self, added: bool) -> list[Item]:
        first = self.next
        if [token.text for token in self.tokens[self.index : self.index + 3]] == ["(", "1", "|"]:
            raise self.error("Write a random intercept (1 | g) as pool(g).")
        if self.accept("("):
            items: list[Item] = ["(", Node("nothing")]
            while True:
                sign = self.signs()
                items += ["+" if sign else "-", *self.product(sign == added)]
                if self.accept(")"):
                    return [*items, ")"]
                if self.next.text not in ("+", "-"):
                    raise self.expected("an operator or )")
        if self.accept("."):
            return [self.node(first, "dot", None)]
        if first.kind == "number":
            raise self.error(
                "A number cannot be a term. Put arithmetic inside I(), as in I(2 * x), and a "
                "column name that starts with a digit in `backticks`."
            )
        if first.kind not in ("name", "quoted") and first.text != "{":
            raise self.expected("a column or a call")
        return [self.atom()]

    def expression(self, weakest: int = 0) -> Node:
        first = self.next
        if first.text in _UNARY:
            self.take()
            left = self.node(first, "call", first.text, self.expression(_UNARY[first.text]))
        else:
            left = self.atom()
        while (level := _BINARY.get(self.next.text, -1)) >= weakest:
            symbol = self.take().text
            symbol = _SYNONYMS.get(symbol, symbol)
            right = self.expression(level if symbol == "^" else level + 1)
            left = self.node(first, "call", symbol, left, right)
            if level == _BINARY.get(self.next.text) == _BINARY["<"]:
                chained = self.take()
                rest = f"{right.text} {chained.text} {self.expression(level + 1).text}"
                raise self.error(
                    f"Comparisons cannot be chained. Write {left.text} & {rest}.", chained
                )
        return left

    def atom(self) -> Node:
        first = self.next
        if first.kind in ("symbol", "stray", "end") and first.text not in ("(", "[", "{"):
            raise self.expected("a column, a number or a call")
        self.take()
        if first.kind == "number":
            digits = first.text.rstrip("L")
            is_key = digits.isdecimal() and LONG <= float(digits) < float("inf")
            return self.node(first, "constant", int(digits) if is_key else float(digits))
        if first.kind == "string":
            return self.node(first, "constant", re.sub(r"\\(.)", r"\1", first.text[1:-1]))
        if first.kind == "quoted":
            node = Node("column", first.text[1:-1], text=first.text[1:-1], at=first.at + 1)
        elif first.kind == "symbol":
            args, keywords = self.arguments({"(": ")", "[": "]", "{": "}"}[first.text])
            name = "I" if len(args) == 1 and first.text != "[" else "c"
            node = self.node(first, "call", name, *args, keywords=keywords)
        elif self.accept("("):
            args, keywords = self.arguments(")")
            node = self.node(first, "call", first.text, *args, keywords=keywords)
        else:
            node = self.node(first, "name", first.text)
        while self.next.kind == "name" and self.next.text.startswith("."):
            method = self.take().text[1:]
            if not self.accept("("):
                raise self.expected("(")
            args, keywords = self.arguments(")")
            node = self.node(first, "method", method, node, *args, keywords=keywords)
        return node

    def arguments(self, closer: str) -> tuple[list[Node], tuple[tuple[str, Node], ...]]:
        args: list[Node] = []
        keywords: dict[str, Node] = {}
        while not self.accept(closer):
            if self.next.kind == "name" and self.tokens[self.index + 1].text == "=":
                key = self.take()
                if key.text in keywords:
                    raise self.error(f"{key.text}= is given twice.", key)
                self.take()
                keywords[key.text] = self.expression()
            else:
                args.append(self.expression())
            if self.next.text != closer and not self.accept(","):
                raise self.expected(f"a comma or {closer}")
        return args, tuple(keywords.items())
