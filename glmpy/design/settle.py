"""How each variable is coded in each term, once all rows have been seen."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from glmpy.design.crossing import Crossing, Occurring
from glmpy.design.learn import Crossings, Seen, checked_levels
from glmpy.design.plan import BoundFormula, Product
from glmpy.design.terms import Factor, Numbers, Piece, Run, Steps, Term, Variable
from glmpy.errors import GlmpyError
from glmpy.formula.grouping import is_pooled
from glmpy.formula.syntax import Node
from glmpy.frames.factors import ORDERED, Distinct
from glmpy.frames.labels import value_of
from glmpy.frames.tables import FrameTable, Table
from glmpy.frames.text import listed, quote

_TESTS = (
    *("<", "<=", ">", ">=", "==", "!=", "&", "|", "!", "%in%", "is.na", "is.finite"),
    *(f"np.{name}" for name in ("isnan", "isinf", "isfinite", "equal", "not_equal")),
    *(f"np.{name}{end}" for name in ("less", "greater") for end in ("", "_equal")),
    *(f"np.logical_{name}" for name in ("and", "or", "not", "xor")),
)
_BAND = re.compile(r"\d\D{0,3}([-\u2013,]|\bto\b)\D{0,3}\d|[<>\u2264\u2265]\D{0,3}\d|\d\w?\s*\+")
_FIRST_NUMBER = re.compile(r"(.*?)((?:^-)?\d+(?:\.\d+)?)")


def settle(
    plan: BoundFormula,
    seen: tuple[Seen, ...],
    cells: Crossings,
    table: Table,
    n_rows: int,
    baseline: bool,
) -> tuple[Piece, ...]:
    """The pieces of the design. Only the types of `table` are read.

    Booleans and contrasts follow R's rule: a column is left out only if the rest of the term, its
    margin, is spanned by what comes before. A `baseline` spans the margin of a main effect.
    """
    variables = {
        node: _of_levels(node, found, plan, n_rows) if isinstance(found, Distinct) else found
        for node, found in zip(plan.variables, seen, strict=True)
    }
    before: list[frozenset[Node]] = [frozenset()] if baseline else []
    in_runs: set[str] = set()
    crossed = {node for nodes in cells for node in nodes}

    def has_levels(node: Node) -> bool:
        return isinstance(variables.get(node), Factor) or _is_boolean(node, table)

    def spanned(margin: frozenset[Node]) -> bool:
        if (
            len(margin) == 1
            and (only := next(iter(margin))).kind == "column"
            and only.value in in_runs
        ):
            return True
        # Summing a term over the levels of some factors leaves the product of its other variables.
        return any(margin <= term and all(map(has_levels, term - margin)) for term in before)

    def coded(node: Node, term: Product) -> Variable:
        variable = variables.get(node, Numbers(node, None))
        margin = frozenset(term) - {node}
        if isinstance(variable, Steps):
            indicators = all(has_levels(other) or other.calls("fuse") for other in margin)
            return replace(variable, indicators=indicators)
        if isinstance(variable, Numbers):
            both = variable.count is None and _is_boolean(node, table) and not spanned(margin)
            return replace(variable, both=True) if both else variable
        if variable.width < len(variable.levels):
            return variable if spanned(margin) else replace(variable, base=None, contrasts=None)
        # The penalty then favours neither of the two, so the second column would only repeat.
        halved = baseline and not margin and variable.width == 2 and not variable.is_pooled
        return replace(variable, base=0) if halved else variable

    def has_margin(term: Product) -> bool:
        """Whether a term before it is this one, less some of its factors."""
        own, numbers = frozenset(term), frozenset(n for n in term if not has_levels(n))
        columns = (frozenset([n]) for n in term if n.kind == "column" and n.value in in_runs)
        return any(other and numbers <= other < own for other in (*before, *columns))

    def settled(term: Product) -> Term:
        own = tuple(coded(node, term) for node in term)
        nodes = tuple(node for node in term if node in crossed)
        if nodes not in cells:
            return Term(own)
        return Term(own, _crossing(own, nodes, cells[nodes], has_margin(term)))

    pieces: list[Piece] = []
    interacts = any(isinstance(term, tuple) and len(term) > 1 for term in plan.terms)
    for whole in plan.terms:
        for term in (whole,) if baseline or plan.formula is None else _split(whole, table, spanned):
            if isinstance(term, Run):
                pieces.append(term)
                in_runs.update(term.names if interacts else ())
            else:
                pieces.append(_checked(settled(term)))
                before += [] if is_pooled(term[0]) else [frozenset(term)]
    return tuple(pieces)


def _crossing(
    variables: tuple[Variable, ...], nodes: Product, cells: Occurring, has_margin: bool
) -> Crossing | None:
    """The term's cells, unless they all occur. Dense contrasts have none."""
    factors = {
        k: v
        for k, v in enumerate(variables)
        if isinstance(v, Factor) and v.node in nodes and not v.contrasts
    }
    if len(factors) < 2:
        return None
    codes = [f.column_of[cells.codes_in(nodes.index(f.node), f.levels)] for f in factors.values()]
    kept = np.min(codes, axis=0) >= 0  # a cell at a base level has no column
    found = Occurring.of((), [own[kept] for own in codes], cells.weights[kept])
    if len(found.weights) == math.prod(factor.width for factor in factors.values()):
        return None
    weights = None if has_margin or not kept.all() else tuple(found.weights.tolist())
    return Crossing(tuple(factors), tuple(map(tuple, found.codes.tolist())), weights)


def _split(
    term: Run | Product, table: Table, spanned: Callable[[frozenset[Node]], bool]
) -> Iterator[Run | Product]:
    """A run with its first Boolean taken out, if that must stand in for the intercept."""
    if isinstance(term, Run) and isinstance(table, FrameTable) and not spanned(frozenset()):
        booleans = {name for name, dtype in table.special.items() if dtype == pl.Boolean}
        for at, name in enumerate(term.names if booleans else ()):
            if name in booleans:
                yield from [Run(term.names[:at])] if at else ()
                yield (Node.column(name),)
                yield from [Run(term.names[at + 1 :])] if at + 1 < term.width else ()
                return
    yield term


def _is_boolean(node: Node, table: Table) -> bool:
    if node.kind == "column":
        return table.series(node.value).dtype == pl.Boolean
    return _is_boolean(node.args[0], table) if node.calls("I") else node.calls(*_TESTS)


def _checked(term: Term) -> Term:
    signs = {steps.sign for steps in term.steps} - {0}
    if len(signs) > 1:
        raise GlmpyError(f"The jumps of {term.name} cannot both increase and decrease.")
    if signs and any(isinstance(v, Factor) and v.contrasts for v in term.variables):
        raise GlmpyError(
            f"{term.name} cannot be held monotone under contrasts. Leave the contrasts out."
        )
    return term


def _of_levels(node: Node, seen: Distinct, plan: BoundFormula, n_rows: int) -> Factor | Steps:
    return _steps(node, seen) if node.calls("fuse") else _factor(node, seen, plan, n_rows)


def _steps(node: Node, seen: Distinct) -> Steps:
    """A step after each level that has rows. One that is only declared joins the next."""
    (inner,), values = node.args, seen.values
    if dict(node.keywords).keys() & {"bins", "breaks"}:
        raise GlmpyError(f"{node.text} steps between levels, so it takes no bins= or breaks=.")
    if any(isinstance(value, str) for value in values):
        if seen.order is None:
            raise GlmpyError(
                f"{node.text} needs numbers or ordered levels, but {inner.text} is text with no "
                "order. Cast it to a pl.Enum, or write fuse(factor(..., levels=c(...)))."
            )
        values |= {level for level in seen.order if isinstance(level, str)}
    levels = replace(seen, values=values).levels(inner.text)
    weights = tuple(float(seen.weights[level]) for level in levels.values)
    places = [k for k in range(len(levels.present)) if weights[k] > 0]
    if len(places) < 2:
        raise GlmpyError(f"{inner.text} is constant, so {node.text} has no steps. Leave it out.")
    return Steps(node, tuple(places[:-1]), Factor(inner, levels, weights=weights))


def _factor(node: Node, seen: Distinct, plan: BoundFormula, n_rows: int) -> Factor:
    levels = checked_levels(node, seen, plan, n_rows)
    factor = Factor(node, levels, weights=tuple(seen.weights[level] for level in levels.values))
    contrast = dict(node.keywords).get("contrasts") if node.calls("factor") else None
    if factor.is_pooled and np.count_nonzero(factor.weights or ()) < 2:
        raise GlmpyError(f"{node.text} has only one level, and pooling needs two. Leave it out.")
    if contrast is None:
        return factor
    kind, _, *counts = contrast.value
    present = levels.present
    if len(present) < 2:
        raise GlmpyError(f"{node.text} has only one level, and contrasts need two.")
    if counts and counts[0] != len(present):
        raise GlmpyError(
            f"In {node.text}, the first argument of contr.{kind} is the number of levels, which "
            f"is {len(present):,}. To choose the reference level, write contr.treatment(base=...)."
        )
    if kind in ORDERED and seen.order is None and _hides_an_order(present.values):
        example = f"C({quote(next(node.columns()))}, contr.{kind}, levels=c(...))"
        raise GlmpyError(
            f"{node.text} needs its levels in order, but as text they sort as "
            f"{listed(present.values)}. Give levels=, as in {example}, or cast it to a pl.Enum."
        )
    if (left_out := present.base(contrast.value, node.text)) is not None:
        return replace(factor, base=left_out)
    return replace(factor, contrasts=kind, missing_apart=len(present) < len(levels))


def _hides_an_order(levels: tuple[object, ...]) -> bool:
    """Whether these are bands, or text with numbers whose order is not the alphabet's."""
    texts = [level for level in levels if isinstance(value_of(level), str)]
    if any(_BAND.search(str(text)) for text in texts):
        return True
    found = [_FIRST_NUMBER.match(level) for level in levels if isinstance(level, str)]
    return any(a and b and a[1] == b[1] and float(a[2]) > float(b[2]) for a, b in pairwise(found))
