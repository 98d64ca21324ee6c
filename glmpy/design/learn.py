"""What a design's columns are: as seen in blocks of rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmpy.design.crossing import Occurring
from glmpy.design.plan import BoundFormula
from glmpy.design.terms import Numbers, Run, Steps
from glmpy.formula.breaks import breaks_of
from glmpy.formula.dates import moment_kind
from glmpy.formula.evaluate import Scope
from glmpy.formula.functions import is_text
from glmpy.formula.grouping import FACTORS
from glmpy.formula.syntax import Node
from glmpy.frames.convert import TEXT
from glmpy.frames.factors import Distinct, Levels, condensed
from glmpy.frames.text import check_not_id, check_not_unparsed, warn_of_odd_levels
from glmpy.runtime.arrays import Floats

Seen = Distinct | Numbers | Steps
Crossings = dict[tuple[Node, ...], Occurring]  # by the factors of an interaction


def observe(node: Node, scope: Scope) -> Seen:
    """The values of a factor, whose codes the scope then keeps, or a numeric variable's columns."""
    if node.calls("fuse"):
        seen = observe(node.args[0], scope)
        if isinstance(seen, Distinct):
            if scope.weights is not None:  # a fold steps only between the levels that it has
                scope.learnt.update(node.columns())
            return seen
        breaks = tuple(breaks_of(scope, node).tolist())
        return Steps(node, breaks, moment=moment_kind(scope, node.args[0]))
    if node.kind == "column":
        is_factor = type(scope.table.series(node.value).dtype) in TEXT
    else:
        is_factor = node.calls(*FACTORS) or is_text(scope.value(node))
    if is_factor:
        few, rows = condensed(scope.labels(node))
        seen = Distinct.of(few, scope.given_levels(node))
        levels = replace(seen, order=None).levels(node.text)
        scope.coded[node] = levels, levels.codes(few, node.text)[rows]
        return seen
    value = scope.value(node)
    return Numbers(node, value.shape[1] if value.ndim == 2 else None)


def survey_variables(plan: BoundFormula, scope: Scope, weights: Floats) -> tuple[Seen, ...]:
    """What some rows show of each of the plan's variables, with the weight of each level."""
    found = [observe(node, scope) for node in plan.variables]
    for variable, seen in zip(plan.variables, found, strict=True):
        if isinstance(seen, Distinct):
            levels, codes = scope.coded[variable.args[0] if variable.calls("fuse") else variable]
            totals = np.bincount(codes, weights, len(levels)).tolist()
            seen.weights.update(dict(zip(levels.values, totals, strict=True)))
    return tuple(found)


def survey_cells(plan: BoundFormula, scope: Scope, weights: Floats) -> Crossings:
    """The cells that occur in each interaction, once `survey_variables` has coded its factors.

    A factor that each fold learns afresh, such as cut(x, 4), may reach any cell, so it is left out.
    """

    def is_fixed(node: Node) -> bool:
        inner = node.args[0] if node.calls("factor") else node
        return inner.kind == "column" or scope.learnt.isdisjoint(node.columns())

    found: Crossings = {}
    for term in plan.terms:
        variables = () if isinstance(term, Run) else term
        nodes = tuple(node for node in variables if node in scope.coded and is_fixed(node))
        if len(nodes) > 1 and nodes not in found:
            levels, codes = zip(*(scope.coded[node] for node in nodes), strict=True)
            found[nodes] = Occurring.of(levels, codes, weights)
    return found


def checked_levels(node: Node, seen: Distinct, plan: BoundFormula, n_rows: int) -> Levels:
    """A factor's levels, unless they show that it was never meant as one."""
    levels = seen.levels(node.text)
    present = [level for level in levels.values if level is not None]
    if node.kind == "column" and seen.free_text:
        check_not_unparsed(node.value, present, n_rows)
    if node in plan.implicit:
        check_not_id(node.value, len(present), n_rows)
    warn_of_odd_levels(node.text, present)
    return levels
