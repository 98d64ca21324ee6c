"""Of the equal fits that an unpenalized factor allows, the one with its first level at 0.

Summed over one factor's levels, a term's columns are those of its margin. So any amount can pass
from every level to the margin without changing the link, and if neither has a penalty, the
objective does not change either.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.design import Spec
from glmpy.design.records import Mask
from glmpy.design.terms import Factor, Numbers, Run, Term, Variable
from glmpy.formula.syntax import Node
from glmpy.frames.factors import cell_numbers
from glmpy.model.coefficients import OK, Coefficients
from glmpy.runtime.arrays import Floats, Indices
from glmpy.solver.training_set import TrainingSet

_ROUNDING = 1e-12  # of the mean of a column of zeros, which the solver may have shifted


@dataclass(frozen=True)
class Freedom:
    """What may be done to each of the design's columns."""

    empty: Mask  # 0 in every training row, like a level that a fold lacks; it stays at 0
    usable: Mask
    unpenalized: Mask
    lower: Floats | None
    upper: Floats | None


def referenced(fits: Coefficients, lambdas: Floats, sample: TrainingSet) -> Coefficients:
    """`with_references` for fits at the first of `lambdas`, made from this sample."""
    spec, given = sample.problem.data.spec, sample.columns.given
    if not spec.by_name:  # a matrix has no factors
        return fits
    at_zero = lambdas[: len(fits)] == 0
    unpenalized = (given(sample.column_l2) == 0) & ~spec.is_pooled
    if fits.links is not None or not (at_zero.any() or unpenalized.any()):
        return fits
    empty = (given(sample.sd) == 0) & (
        np.abs(given(sample.mean + sample.columns.shift)) < _ROUNDING
    )
    limits = sample.penalties.lower, sample.penalties.upper
    freedom = Freedom(empty, given(sample.usable_scale) > 0, unpenalized, *limits)
    return with_references(fits, at_zero, spec, freedom)


def with_references(
    fits: Coefficients, at_zero: Mask, spec: Spec, freedom: Freedom
) -> Coefficients:
    """The same fits with reference levels. `at_zero` marks those at lambda 0.

    A link with no intercept changes by a constant, so hazards and thresholds must come afterwards.
    """
    absorbed, p = spec.response_kind in ("survival", "ordinal"), spec.n_columns
    families = _families(spec, spec.intercept or absorbed)
    if not families:
        return fits
    in_effects = (effect.columns.ravel() for family in families for effect in family)
    columns = np.union1d(fits.columns, np.concatenate([[p], *in_effects]))  # the intercept is `p`
    beta = np.concatenate([fits.on(columns[:-1]), fits.intercepts[None]])

    def of(values: Any, intercept: Any) -> Any:
        return np.append(values, intercept)[columns]

    free = of(freedom.usable, True)[:, None] & (of(freedom.unpenalized, True)[:, None] | at_zero)
    lower = np.full(p, -np.inf) if freedom.lower is None else freedom.lower
    upper = np.full(p, np.inf) if freedom.upper is None else freedom.upper
    ledger = _Ledger(
        beta,
        of(freedom.empty, False),
        free & (fits.status == OK),
        of(lower, -np.inf),
        of(upper, np.inf),
    )
    for family in families:
        effects = [replace(e, columns=np.searchsorted(columns, e.columns)) for e in family]
        effects = [effect for effect in effects if ledger.free[effect.columns].any()]
        for last in reversed(range(1, len(effects))):
            for margin in effects[:last]:
                if ledger.shift(effects[last], margin, effects[0]) and len(effects[last].axes) == 1:
                    break
    kept = beta[:-1].any(axis=(1, 2)) | np.isin(columns[:-1], fits.columns)
    intercepts = fits.intercepts if absorbed else beta[-1]
    return replace(fits, columns=columns[:-1][kept], beta=beta[:-1][kept], intercepts=intercepts)


@dataclass(frozen=True)
class _Effect:
    """A term's columns, by the cells of its factors."""

    axes: tuple[Variable, ...]
    places: Indices  # [axis, cell]: the factor's own column
    columns: Indices  # [cell, column of the term's numbers]

    @property
    def nodes(self) -> list[Node]:
        return [variable.node for variable in self.axes]

    def axis(self, node: Node) -> Variable:
        return self.axes[self.nodes.index(node)]

    def at(self, nodes: list[Node]) -> Indices:
        return self.places[[*map(self.nodes.index, nodes)]]


def _is_full(variable: Variable) -> bool:
    if isinstance(variable, Factor):
        return variable.width == len(variable.levels)
    return isinstance(variable, Numbers) and variable.both


def _coding(variable: Variable) -> Any:
    """Each level's columns. The levels of a Boolean are false and true."""
    if isinstance(variable, Factor):
        return variable.coding
    return scipy.sparse.csr_array(np.eye(2)[:, 2 - variable.width :])


def _families(spec: Spec, baseline: bool) -> list[list[_Effect]]:
    """Effects that differ only in their factors, from the lowest order to the highest."""
    variables = [v for piece in spec.pieces if isinstance(piece, Term) for v in piece.variables]
    if not any(map(_is_full, variables)):
        return []
    with_levels = {v.node for v in variables if isinstance(v, Factor) or _is_full(v)}
    plain = {v.node.value: v.node for v in variables if v.node.kind == "column"}
    terms: list[tuple[int, Term]] = []
    start = 0
    for piece in spec.pieces:
        if isinstance(piece, Run):
            named = enumerate(piece.names, start)
            terms += [
                (j, Term((Numbers(plain[name], None),))) for j, name in named if name in plain
            ]
        elif not piece.is_pooled:
            terms.append((start, piece))
        start += piece.width
    rank = {node: k for k, node in enumerate(dict.fromkeys(v.node for v in variables))}
    families: dict[frozenset[Node], list[_Effect]] = defaultdict(list)
    if baseline:
        intercept = _Effect((), np.empty((0, 1), np.intp), np.array([[spec.n_columns]]))
        families[frozenset()].append(intercept)
    for start, term in terms:
        own = term.variables
        order = sorted(
            range(len(own)), key=lambda k: (own[k].node not in with_levels, rank[own[k].node])
        )
        axes = tuple(own[k] for k in order if own[k].node in with_levels)
        numbers, places = [own[k] for k in order[len(axes) :]], term.places[order]
        columns = np.lexsort(places[::-1]).reshape(-1, math.prod(v.width for v in numbers))
        effect = _Effect(axes, places[: len(axes), columns[:, 0]], start + columns)
        families[frozenset(v.node for v in numbers)].append(effect)
    return [sorted(f, key=lambda e: len(e.axes)) for f in families.values() if len(f) > 1]


@dataclass(frozen=True)
class _Ledger:
    """The coefficients while they are shifted, and what each may do."""

    beta: Floats  # [column, fit, output]
    empty: Mask
    free: Mask  # [column, fit]
    lower: Floats
    upper: Floats

    def shift(self, source: _Effect, target: _Effect, lowest: _Effect) -> bool:
        """Pass to `target` what `source` holds at the first levels of its other factors.

        Returns whether every fit allowed that.
        """
        shared = [node for node in source.nodes if node in target.nodes]
        own = [v for e in (source, target) for v in e.axes if v.node not in shared]
        if len(shared) == len(source.axes) or not all(map(_is_full, own)):
            return False
        recoded = [node for node in shared if source.axis(node).width != target.axis(node).width]
        alike = [node for node in shared if node not in recoded]
        both = np.hstack([source.at(alike), target.at(alike)])
        group, distinct = cell_numbers([np.zeros(both.shape[1], np.intp), *both])
        giving = (group[: len(source.columns)], *source.at(recoded))
        taking = (group[len(source.columns) :], *target.at(recoded))
        shape = len(distinct), *(source.axis(node).width for node in recoded)
        amount = self._firsts(source.columns, giving, shape)
        changes = [(source.columns, -amount[giving])]
        for axis, node in enumerate(recoded, 1):
            given, taken = source.axis(node), target.axis(node)
            if given.width < taken.width:
                amount = _along(axis, _coding(given).dot, amount)
            else:
                # Contrasts cannot hold a constant, which goes on to the lowest effect.
                if len(target.axes) > 1 or not all(map(_is_full, lowest.axes)):
                    return False
                amount = _along(axis, _solver(_coding(taken)), amount)
                changes.append((lowest.columns, amount[0, 0]))
                amount = amount[:, 1:]
        return self._apply([*changes, (target.columns, amount[taking])])

    def _firsts(self, columns: Indices, at: tuple[Indices, ...], shape: tuple[int, ...]) -> Floats:
        """[*shape, numbers, fit, output]: the first cell `at` each place that is not empty."""
        none = len(self.beta)
        first = np.full((*shape, columns.shape[1]), none)
        np.minimum.at(first, at, np.where(self.empty[columns], none, columns))
        return self.beta[first % none] * (first < none)[..., None, None]

    def _apply(self, changes: list[tuple[Indices, Floats]]) -> bool:
        columns = np.concatenate([at.ravel() for at, _ in changes])
        shape = self.beta.shape[1:]
        steps = np.concatenate(
            [np.broadcast_to(by, (*at.shape, *shape)).reshape(-1, *shape) for at, by in changes]
        )
        columns, places = np.unique(columns, return_inverse=True)
        step = np.zeros((len(columns), *shape))
        np.add.at(step, places, steps)
        step[self.empty[columns]] = 0
        after = self.beta[columns] + step
        within = (after >= self.lower[columns, None, None]) & (
            after <= self.upper[columns, None, None]
        )
        allowed = ((step == 0) | (self.free[columns, :, None] & within)).all(axis=(0, 2))
        self.beta[columns] = np.where(allowed[:, None], after, self.beta[columns])
        return bool(allowed.all())


def _along(axis: int, function: Any, values: Floats) -> Floats:
    moved = np.moveaxis(values, axis, 0)
    result = function(moved.reshape(len(moved), -1))
    return np.moveaxis(result.reshape(-1, *moved.shape[1:]), 0, axis)


def _solver(coding: Any) -> Any:
    """From the levels' effects to a constant, followed by the coefficients of the contrasts."""
    from scipy.sparse.linalg import splu

    ones = scipy.sparse.csc_array(np.ones((coding.shape[0], 1)))
    return splu(scipy.sparse.hstack([ones, coding], format="csc")).solve
