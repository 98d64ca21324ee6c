"""Effective degrees of freedom: tr(H (H + P)^-1) over the coefficients that are free to move.

H is the Hessian of the loss and P that of the penalty. For the lasso P is 0, which leaves the rank.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmpy.design import Dataset, Design, Response, Stream
from glmpy.errors import GlmpyError
from glmpy.families import Gaussian
from glmpy.families.base import BaseFamily
from glmpy.inference.refit import independent
from glmpy.matrix._matrix import Matrix
from glmpy.model.coefficients import LINKS_AT_ONCE, Coefficients
from glmpy.model.path import FittedPath
from glmpy.newton._sums import RowSums
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices, Mask
from glmpy.runtime.parallel import Workers
from glmpy.solver.entry import Solver
from glmpy.solver.problem import ALL_ROWS, Problem
from glmpy.solver.stream import one_pass

MOST_COEFFICIENTS = 4000  # a Hessian is factored at each lambda
_COLUMNS_AT_ONCE = 64  # reading them by products costs this many operations for each entry


@dataclass(frozen=True, eq=False)
class _Columns:
    """Some of a design's, standardized as the penalty sees them."""

    index: Indices
    centre: Floats
    scale: Floats

    def __getitem__(self, chosen: Mask | slice) -> _Columns:
        return _Columns(self.index[chosen], self.centre[chosen], self.scale[chosen])

    def parts(self) -> list[_Columns]:
        firsts = range(0, len(self.index), _COLUMNS_AT_ONCE)
        return [self[first : first + _COLUMNS_AT_ONCE] for first in firsts]

    def read(self, design: Design, rows: Indices) -> Floats:
        """[row, column]"""
        parts = [design.link(own.index, np.diag(own.scale), rows, Team()) for own in self.parts()]
        return np.vstack([np.empty((0, len(rows))), *parts]).T - self.centre * self.scale


@dataclass(frozen=True, eq=False)
class _Path:
    """A path as its penalty sees it. Arrays are [column] or [column, fit, output]."""

    design: Design | None  # of the columns, if they are not the data's own
    columns: _Columns
    values: Floats
    free: Mask  # neither 0 nor at a limit
    l1: Floats
    l2: Floats
    blocks: Indices


def intercepts(fit: FittedPath) -> int:
    """How many of them can be told apart. Ordinal thresholds move together as one."""
    if fit.family.has_thresholds:
        return 1
    outputs = fit.path.intercepts.shape[1] - fit.family.relative_outputs
    return outputs * (fit.spec.intercept and fit.family.has_intercept)


def effective_df(fit: FittedPath) -> Floats:
    """At each lambda, without the intercepts and pooled levels."""
    flat = fit.alpha == 1 and fit.penalties.groups is None and not fit.family.tied
    if flat and (fit.data is None or fit.path.beta[:, 0].size > MOST_COEFFICIENTS):
        return _counted(fit)
    data = fit.live_data("criteria()")
    constant = flat or fit.family.least_squares  # a rank is the same under any curvature
    if isinstance(data, Stream) and not constant:
        raise GlmpyError(
            "criteria() cannot be streamed for this family with alpha below 1 or with groups: it "
            "would take a pass for each lambda. Use the lasso, or collect the data."
        )
    path = _as_penalized(fit, data)
    if fit.alpha == 0 and isinstance(data, Dataset) and path.free.all():
        path = _narrowed(path, data)
    if (count := path.values[:, 0].size) > MOST_COEFFICIENTS:
        raise GlmpyError(
            f"criteria() would weigh {count:,} coefficients; the limit is {MOST_COEFFICIENTS:,}. "
            "Use the lasso, or set dfmax."
        )

    def hessian(at: Coefficients, used: Mask) -> Floats:
        # Blocks of a stream do not share their thresholds, but a rank needs none.
        family = Gaussian() if flat and fit.family.has_thresholds else fit.family
        visit = partial(_hessian, family, at, path.design, path.columns[used])
        return one_pass(data, visit, Team()) / fit.training.weight

    if constant:
        whole = hessian(fit.training.null, np.ones(len(path.l1), bool))
        if flat and len(independent(whole)) == len(whole):
            return path.free.sum(axis=(0, 2)).astype(float)
    traces = np.empty(len(fit.lambdas))
    for k, strength in enumerate(fit.lambdas):
        used = np.logical_or(constant, path.free[:, k].any(axis=1))
        own = whole if constant else hessian(fit.path[[k]], used)
        penalty = strength * _bend(path, k, fit)
        traces[k] = _trace(own, path.free[used, k], intercepts(fit) > 0, penalty)
    return np.maximum(traces - intercepts(fit), 0)


def _free(fit: FittedPath) -> Mask:
    beta, lower, upper = fit.path.beta, fit.penalties.lower, fit.penalties.upper
    free = (beta != 0) & ~fit.spec.is_pooled[fit.path.columns, None, None]
    for limits in () if lower is None or upper is None else (lower, upper):
        free &= ~np.isclose(beta, limits[fit.path.columns, None, None], rtol=1e-9, atol=0)
    return free


def _counted(fit: FittedPath) -> Floats:
    """The lasso's rank, if its columns are dependent only as all of a factor's levels are."""
    free = _free(fit)
    if fit.family.relative_outputs:
        free[..., 0] &= ~free.all(axis=2)
    count = free.sum(axis=(0, 2))
    for levels in fit.spec.full_factors if fit.spec.intercept else ():
        own = free[slice(*np.searchsorted(fit.path.columns, [levels.start, levels.stop]))]
        count -= (own.sum(axis=0) == len(levels)).sum(axis=1)
    return count.astype(float)


def _as_penalized(fit: FittedPath, data: Dataset | Stream) -> _Path:
    problem = Problem(data, fit.family, fit.options, fit.penalties)
    with Workers(fit.options.n_jobs) as workers:
        sample = Solver(problem, [ALL_ROWS], 1, workers).all_rows()
    stored = sample.columns.stored_index(fit.path.columns)
    centre, scale = (sample.centre + sample.columns.shift)[stored], sample.scale[stored]
    units = np.where(scale > 0, scale, 1)[:, None, None]
    values = fit.path.beta / units / (1 if sample.y_scale is None else sample.y_scale)
    blocks = sample.block_of[stored] if sample.blocks else stored
    l1, l2 = sample.l1[blocks], sample.l2[blocks] / sample.ridge_divisor
    l1 *= not fit.options.concave  # MCP and SCAD level off, so a selected group counts in full
    own = ~fit.spec.is_pooled[fit.path.columns]
    columns = _Columns(fit.path.columns, centre, scale)[own]
    return _Path(None, columns, values[own], _free(fit)[own], l1[own], l2[own], blocks[own])


def _narrowed(path: _Path, data: Dataset) -> _Path:
    """Ridge sees its columns only through their outer product, which as many as rows can give."""
    rows, penalized = np.arange(len(data.weights)), path.l2 > 0
    if not penalized.sum() > len(rows) <= MOST_COEFFICIENTS:
        return path
    even = path.columns[penalized]
    even = replace(even, scale=even.scale / np.sqrt(path.l2[penalized]))
    outer = np.zeros((len(rows), len(rows)))
    for part in even.parts():
        z = part.read(data.design, rows) * (data.weights > 0)[:, None]
        outer += z @ z.T
    sizes, axes = np.linalg.eigh(outer)
    z = np.hstack([axes * np.sqrt(sizes.clip(0)), path.columns[~penalized].read(data.design, rows)])
    index = np.arange(z.shape[1])
    ones, l2 = np.ones((len(index), *path.values.shape[1:])), (index < len(rows)).astype(float)
    columns = _Columns(index, np.zeros(len(index)), np.ones(len(index)))
    return _Path(Design(len(rows), [z]), columns, ones, ones > 0, l2, l2, index)


def _hessian(
    family: BaseFamily,
    at: Coefficients,
    design: Design | None,
    columns: _Columns,
    block: Dataset,
    first_row: int,
    team: Team,
) -> Floats:
    """Of the weighted sum of the loss, over each output's intercept and columns."""
    rows, b = (
        np.flatnonzero(block.weights),
        np.zeros((len(at.intercepts[0]), 1 + len(columns.index))),
    )
    total, strata = np.zeros((b.size, b.size)), block.response.strata
    in_blocks = family.rowwise and not family.has_thresholds
    step = max(LINKS_AT_ONCE // b.shape[1] if in_blocks else len(rows), 1)
    for some in (rows[first : first + step] for first in range(0, len(rows), step)):
        z, w = columns.read(design or block.design, some), block.weights[some]
        if family.least_squares:
            z = np.column_stack([np.ones(len(z)), z])
            total += np.kron(np.eye(len(b)), z.T * w @ z)
            continue
        response = Response(block.response.y[some], None if strata is None else strata[some])
        eta = at.eta(block.design, block.offset, some, team)[0, : len(b)]
        loss = family.loss(response, eta.T if len(eta) > 1 else eta[0])
        total += RowSums(Matrix(len(some), [z]), loss, team).hessian_at(b, w, w)
    return total


def _bend(path: _Path, k: int, fit: FittedPath) -> Floats:
    """The penalty's Hessian at lambda 1, over fit k's free coefficients, output by output.

    That of a group's norm is (I - u u') / |b|, where u is its direction.
    """
    output, column = path.free[:, k].T.nonzero()
    b = path.values[column, k, output]
    group = path.blocks[column] * path.free.shape[2] + output * (not fit.family.tied)
    norm = np.sqrt(np.bincount(group, b**2)[group])
    across = (np.eye(len(b)) - np.outer(b / norm, b / norm)) * (group[:, None] == group)
    lasso = across * (path.l1[column] / norm)
    return fit.alpha * lasso + (1 - fit.alpha) * np.diag(path.l2[column])


def _trace(hessian: Floats, free: Mask, intercept: bool, bend: Floats) -> float:
    """Over free[column, output]. A direction in which nothing bends counts for nothing."""
    moving = np.hstack([np.full((free.shape[1], 1), intercept), free.T])
    hessian, penalized = hessian[moving.ravel()][:, moving.ravel()], moving.nonzero()[1] > 0
    both = hessian.copy()
    both[np.ix_(penalized, penalized)] += bend
    kept = independent(both)
    if not bend.any():
        return len(kept)
    return float(np.linalg.solve(both[kept][:, kept], hessian[kept][:, kept]).trace())
