"""Expanding `a * b`, `(a + b)^2` and `a / b` into terms, by formulaic's grammar and operators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from glmpy.errors import GlmpyError
from glmpy.formula.syntax import Item, Node
from glmpy.runtime.size import TooLargeError, check_size, format_bytes

_MOST_TERMS = 1_000_000  # listing more would take minutes, however few the rows


def expand(
    items: Sequence[Item], dot: Sequence[Node], n_rows: int, memory_limit: int
) -> list[tuple[Node, ...]]:
    """The terms of one summand, each a product of variables. `dot` is what `.` stands for."""
    from formulaic.parser import DefaultFormulaParser
    from formulaic.parser.types import ASTNode, Factor, OrderedSet, Term

    # formulaic sees only placeholders, so no name from the data or the formula can confuse it.
    text = " ".join(item if isinstance(item, str) else f"v{i}" for i, item in enumerate(items))
    numbers: dict[Node, int] = {}

    def operand(item: Item) -> Any:
        if not isinstance(item, Node):
            return item
        nodes = {"dot": dot, "nothing": ()}.get(item.kind, (item,))
        indices = (numbers.setdefault(node, len(numbers)) for node in nodes)
        return OrderedSet(Term([Factor(str(index))]) for index in indices)

    def reserve(n_terms: int) -> None:
        n_terms = min(n_terms, 10**100)
        n_bytes = 8 * n_rows * n_terms  # a term holds at least one number for each row
        check_size(n_rows, n_terms, n_bytes, memory_limit, "The design")
        if n_terms > _MOST_TERMS:
            size = format_bytes(n_bytes) if n_rows else f"{format_bytes(8 * n_terms)} a row"
            raise TooLargeError(
                f"The formula expands to {n_terms:,} terms ({size}), and at most "
                f"{_MOST_TERMS:,} are supported. Use fewer interactions."
            )

    def apply(operator: Any, left: Any, right: Any) -> Any:
        if operator.symbol == "^":
            if len(left) <= 1 < right.order and not right.of_dot:
                raise GlmpyError(
                    f"Among terms, ^ makes interactions, so {right.text} is not a power. Write "
                    f"I({right.text}), or poly(x, {right.order}) for all degrees up to that."
                )
            # formulaic's own power lists all len(left) ** order products, repeats included.
            order = min(right.order, len(left))
            reserve(sum(math.comb(len(left), k) for k in range(1, min(order, 60) + 1)))
            terms = left
            for _ in range(order - 1):
                terms = OrderedSet(a * b for a in terms for b in left)
            return terms
        if operator.symbol in ("*", ":"):
            reserve(len(left) * len(right))
        elif operator.symbol == "/" and not (left and right):
            return left | right
        return operator.to_terms(left, right)

    def walk(tree: Any) -> Any:
        spine = []  # a long sum leans left, deeper than Python recurses
        while isinstance(tree, ASTNode):
            spine.append(tree)
            tree = next(iter(tree.args))
        terms = operand(items[int(tree.token[1:])])
        for branch in reversed(spine):
            terms = apply(branch.operator, terms, walk(branch.args[1]))
        return terms

    terms = walk(DefaultFormulaParser(include_intercept=False).get_ast(text))
    variables = list(numbers)
    return [tuple(variables[int(factor.expr)] for factor in term.factors) for term in terms]
