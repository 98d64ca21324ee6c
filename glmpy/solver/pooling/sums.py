"""The loss's derivatives in the effects of pooled levels, summed over the rows by their codes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.design import Dataset, Stream
from glmpy.families.base import BaseFamily
from glmpy.families.ordinal import Ordinal
from glmpy.frames.factors import cell_numbers
from glmpy.matrix.design import Design
from glmpy.model.coefficients import Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Mask
from glmpy.solver.problem import Split


@dataclass(frozen=True)
class LevelSums:
    """Sums over rows at one fit. The coordinates are the levels, by class if classes compete."""

    gradient: Floats  # [coordinate, response]
    hessian: Any  # sparse, and the same for each response
    squares: float  # of the rows' gradients, and
    curvature: float  # their curvatures: the ratio estimates the dispersion

    def __add__(self, other: LevelSums) -> LevelSums:
        return LevelSums(*(own + getattr(other, name) for name, own in vars(self).items()))


@dataclass(frozen=True)
class Request:
    """For the sums over a training set at each of some fits. It may be sent to a cluster."""

    split: Split
    family: BaseFamily
    fits: Coefficients
    units: Floats  # of each response, as the solver sees it
    usable: Mask  # for each level


def level_sums(
    requests: list[Request], data: Dataset | Stream, design: Design | None, team: Team
) -> list[list[LevelSums]]:
    """In one pass. Rows in memory are read from `design`, which may be a fold's own."""
    if isinstance(data, Stream):
        return data.reduce(partial(_block_sums, requests), _added)
    return _block_sums(requests, replace(data, design=design or data.design), 0, team)


def _added(left: list[list[LevelSums]], right: list[list[LevelSums]]) -> list[list[LevelSums]]:
    return [list(map(LevelSums.__add__, *pair)) for pair in zip(left, right, strict=True)]


def _block_sums(
    requests: list[Request], block: Dataset, first_row: int, team: Team | None = None
) -> list[list[LevelSums]]:
    team, n_rows, pooled = team or Team(), block.design.n_rows, block.spec.is_pooled
    number = np.cumsum(pooled, dtype=np.float64)[:, None] - 1  # of each level, over all the terms
    columns = np.arange(len(pooled))
    codes = [
        block.design.link(columns[own], number[own], None, team)[0].round().astype(np.intp)
        for own, _ in block.spec.pooled
    ]
    cell, examples = cell_numbers(codes)
    of_cell = scipy.sparse.csc_array((np.ones(n_rows), cell, np.arange(n_rows + 1)))
    levels = np.column_stack([own[examples] for own in codes]).ravel()
    starts = np.arange(0, len(levels) + 1, len(codes))
    found = []
    for request in requests:
        entries = request.usable[levels].astype(np.float64), levels, starts
        indicators = scipy.sparse.csr_array(entries, (len(examples), len(request.usable)))
        family, w = request.family, request.split.weights(block, first_row)
        if isinstance(family, Ordinal):
            derivatives: Any = partial(family.derivatives, block.response)
        else:
            derivatives = family.loss(block.response, None).derivatives
        links = request.fits.eta(block.design, block.offset, None, team)
        rows = (derivatives(eta, w) for eta in links)
        found.append(
            [_summed(r / request.units[:, None], h, q, w, of_cell, indicators) for r, h, q in rows]
        )
    return found


def _summed(r: Floats, h: Floats, q: Floats | None, w: Floats, of_cell: Any, z: Any) -> LevelSums:
    """From rows to the cells of all the pooled factors, and by their indicators `z` to levels."""
    gradient, classes = z.T @ (of_cell @ r.T), 1 if q is None else len(q)
    if q is None:
        blocks = (of_cell @ h[0])[:, None, None]
    else:
        blocks = np.stack([-(of_cell @ (own * q).T) for own in q], axis=1)
        blocks[:, range(classes), range(classes)] = of_cell @ h.T
        z = scipy.sparse.kron(z, scipy.sparse.eye_array(classes), "csr")
    hessian = scipy.sparse.csr_array(z.T @ (block_diagonal(blocks) @ z))
    squares = np.vdot(r, r / np.where(w > 0, w, np.inf))
    return LevelSums(
        gradient.reshape(hessian.shape[0], -1), hessian, float(squares), float(h.sum())
    )


def block_diagonal(blocks: Floats) -> Any:
    steps = np.arange(len(blocks) + 1)
    return scipy.sparse.bsr_array((blocks, steps[:-1], steps)).tocsr()
