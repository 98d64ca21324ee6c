"""What a design's columns are: seen in blocks of rows, then settled once for all of them."""

from __future__ import annotations

from glmpy.design.convert import TEXT
from glmpy.design.evaluate import Scope
from glmpy.design.factors import Distinct, Levels
from glmpy.design.functions import is_text
from glmpy.design.grouping import FACTORS
from glmpy.design.plan import Plan
from glmpy.design.syntax import Node
from glmpy.design.terms import Factor, Numbers, Piece, Run, Term
from glmpy.design.text import check_not_id, check_not_unparsed, warn_of_odd_levels
from glmpy.errors import GlmpyError

Seen = Distinct | Numbers


def observe(node: Node, scope: Scope) -> Seen:
    """The values of a factor, or the width of a numeric variable."""
    if node.kind == "column":
        is_factor = type(scope.table.series(node.value).dtype) in TEXT
    else:
        is_factor = node.calls(*FACTORS) or is_text(scope.value(node))
    if is_factor:
        return Distinct.of(scope.labels(node), scope.option(node, "levels"))
    value = scope.value(node)
    return Numbers(node, value.shape[1] if value.ndim == 2 else None)


def checked_levels(node: Node, seen: Distinct, plan: Plan, n_rows: int) -> Levels:
    """A factor's levels, unless they show that it was never meant as one."""
    levels = seen.levels(node.text)
    present = [level for level in levels.values if level is not None]
    if node.kind == "column" and seen.free_text:
        check_not_unparsed(node.value, present, n_rows)
    if node in plan.implicit:
        check_not_id(node.value, len(present), n_rows)
    warn_of_odd_levels(node.text, present)
    return levels


def settle(plan: Plan, seen: dict[Node, Seen], n_rows: int, baseline: bool) -> tuple[Piece, ...]:
    """The pieces of the design. With a `baseline`, a two-level main effect needs one column."""
    variables = {
        node: _factor(node, checked_levels(node, found, plan, n_rows))
        if isinstance(found, Distinct)
        else found
        for node, found in seen.items()
    }

    def term(nodes: tuple[Node, ...]) -> Term:
        only = variables[nodes[0]]
        whole = Term(tuple(variables[node] for node in nodes))
        if baseline and isinstance(only, Factor) and whole.is_full_factor and only.width == 2:
            return Term((Factor(only.node, only.levels, base=0),))
        return whole

    return tuple(t if isinstance(t, Run) else term(t) for t in plan.terms)


def _factor(node: Node, levels: Levels) -> Factor:
    contrast = dict(node.keywords).get("contrasts") if node.calls("factor") else None
    if contrast is None:
        return Factor(node, levels)
    if len(levels) < 2:
        raise GlmpyError(f"{node.text} has only one level, and contrasts need two.")
    base = levels.base(contrast.value, node.text)
    return Factor(node, levels, base, contrast.value[0] if base is None else None)
