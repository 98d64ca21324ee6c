"""A last check on fits with no penalty: that the rows still determine them.

Where outcomes are separated, some rows' curvature vanishes as the gradient does, and the loss is
flat along a direction that only those rows see. Newton's probes find most such directions from its
own moves; this finds the rest from the Hessian.
"""

from __future__ import annotations

import numpy as np

from glmpy.losses._loss import Loss
from glmpy.matrix._matrix import Matrix
from glmpy.matrix.layout import Layout
from glmpy.newton._sums import RowSums
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.training_set import TrainingSet

_WIDE = 20  # the range of eta under which no row's curvature has vanished
_FLAT = 1e-11  # of the null fit's curvature; rounding error hides a slope along less
_DEPENDENT = 1e-8  # of the largest singular value, or curvature: a direction that changes nothing
_MOST_PROGRAMMED = 1e6  # entries of a linear programme, which then takes some seconds


def could_be_flat(eta: Floats, w: Floats) -> bool:
    """Whether some row's curvature may have vanished, at a fit's eta[output, row]."""
    return bool(np.ptp(eta if w.all() else eta[:, w > 0]) > _WIDE)


def flat_direction(
    z: Floats, eta: Floats, null: Floats, loss: Loss, w: Floats, team: Team
) -> Floats | None:
    """How fast each of the free columns z[row, column] moves along such a direction, if any.

    The fit's eta[output, row] and the `null` fit's are without the offset.
    """
    if not z.any():
        return None
    rows = np.flatnonzero(w)
    roots = np.sqrt(w[rows, None])
    _, sizes, axes = np.linalg.svd(z[rows] * roots, full_matrices=False)
    kept = sizes > _DEPENDENT * sizes[0]
    basis = axes[kept].T / sizes[kept]
    outputs, count = len(eta), basis.shape[1]
    # Each eta stands as a column of its own, so that the fit's other columns are not needed.
    columns = np.zeros((len(w), count + 2 * outputs), order="F")
    columns[rows] = np.hstack([z[rows] @ basis, eta.T[rows], null.T[rows]])
    sums = RowSums(Matrix(len(w), [columns]), loss, team)

    def hessian(first: int) -> Floats:
        b = np.eye(outputs, 1 + columns.shape[1], 1 + first)
        whole = sums.hessian_at(b, w, w).reshape(*b.shape, *b.shape)
        return whole[:, 1 : 1 + count, :, 1 : 1 + count].reshape(outputs * count, -1)

    at_null, directions = np.linalg.eigh(hessian(count + outputs))
    seen = at_null > np.sqrt(_DEPENDENT) * at_null[-1]
    directions = directions[:, seen] / np.sqrt(at_null[seen])
    curvatures, mixes = np.linalg.eigh(directions.T @ hessian(count) @ directions)
    if not (curvatures[:1] < _FLAT).any():
        return None
    flat = (directions @ mixes[:, 0]).reshape(outputs, count)
    return np.abs(flat @ basis.T).sum(axis=0)


def ordering_direction(sample: TrainingSet) -> Floats | None:
    """Each stored column's part in a direction that moves no row of an ordinal fit towards another
    class, and some away. Newton's method can stall on it before its probes show anything.

    It is the shortest such direction, from a linear programme over rows in memory.
    """
    from scipy.optimize import linprog

    free = sample.usable_scale > 0
    stored = np.flatnonzero(free if sample.pooling is None else free & (sample.pooling == 0))[1:]
    if sample.w is None or sample.rows * len(stored) > _MOST_PROGRAMMED:
        return None
    assert isinstance(sample.columns, Layout)
    rows = np.flatnonzero(sample.w)
    x = sample.columns.dense_columns(stored)[rows] - sample.centre[stored]
    z = x * (sample.scale / sample.unit)[stored]
    present, ranks = np.unique(sample.problem.dataset.response.y[rows].argmax(axis=1), False, True)
    # The unknowns are each column's rise, its fall, and the thresholds' moves.
    links, cuts = np.hstack([z, -z]), np.eye(len(present) + 1)[:, 1:-1]
    under = np.hstack([links, -cuts[ranks + 1]])[ranks < len(present) - 1]
    over = np.hstack([-links, cuts[ranks]])[ranks > 0]
    nearing = np.vstack([under, over])
    lower, upper = sample.limits or np.full((2, 1, sample.columns.p), np.inf)
    most = np.where(np.isinf(np.append(upper[0, stored], lower[0, stored])), np.inf, 0)
    bounds = [(0, end) for end in most] + [(None, None)] * cuts.shape[1]
    length = np.append(np.ones(len(most)), np.zeros(cuts.shape[1]))
    found = linprog(length, nearing, np.zeros(len(nearing)), [nearing.mean(axis=0)], [-1], bounds)
    if not found.success:
        return None
    speed = np.zeros(sample.columns.p)
    speed[stored] = found.x[: len(most)].reshape(2, -1).sum(axis=0)
    return speed
