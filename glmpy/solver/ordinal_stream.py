"""Ordinal fits to streamed rows. One pass finds the thresholds, and the next the derivatives.

With its thresholds known, the loss is a logistic one for each threshold, over the two classes
beside it, plus a term in the gaps between thresholds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from glmpy.design import Dataset, Response
from glmpy.families import Binomial
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.stream import Evaluation, StreamRoute, Sums, block_derivatives, one_pass
from glmpy.solver.thresholds import searched
from glmpy.solver.training_set import TrainingSet

_FAR = 1e30  # stands for an infinite threshold, whose rows then have no loss
_TIED = 1e-9  # stands for the share and the gap of an absent class, whose thresholds move as one
_SLIGHT = 1e-6  # of its curvature, which the intercept keeps so that its steps stay finite


class OrdinalStreamRoute(StreamRoute):
    def derivatives(
        self, asked: Evaluation, samples: Sequence[TrainingSet], team: Team
    ) -> tuple[Floats, ...]:
        b, own = asked.b[:, 0], [samples[k] for k in asked.samples]
        cuts = searched(own, b[:, 1:]) + (b[:, 0] - b @ asked.shift)[:, None]
        visit = partial(_by_threshold, asked, cuts)
        losses, gradients, gauges, crosses, *sums = one_pass(self.stream, visit, team).arrays

        shares = np.array([sample.sums[:-1] / sample.weight for sample in own])
        with np.errstate(invalid="ignore"):
            gaps = np.diff(cuts, prepend=-np.inf, append=np.inf)
        gaps = np.where(gaps > 0, gaps, _TIED)
        losses = losses - (shares * np.log(-np.expm1(-gaps))).sum(axis=1)
        losses[np.isnan(cuts).any(axis=1)] = np.inf
        # The intercept's only slope is the thresholds' error, which the features must not keep.
        gradients -= gradients[..., :1] * np.array([np.r_[1, s.mean[1:]] for s in own])[:, None]
        hessians = [
            _profiled(h, cross, shares[fit], gaps[fit], 1 if alone else self.weight)
            for h, cross, (fit, alone) in zip(sums, crosses, asked.curved, strict=True)
        ]
        return losses, gradients, gauges, *hessians


def _by_threshold(
    asked: Evaluation, cuts: Floats, block: Dataset, first_row: int, team: Team
) -> Sums:
    """`block_derivatives` over all thresholds, with cross[Hessian, threshold, column] fourth."""
    w, y, parts, family = asked.weights(block, first_row), block.response.y, [], Binomial()
    crosses = np.zeros((len(asked.curved), cuts.shape[1], len(asked.shift)))
    logistic = [own._replace(family=family) for own in asked.training]
    for k, cut in enumerate(np.nan_to_num(cuts, posinf=_FAR, neginf=-_FAR).T):
        if not len(rows := np.flatnonzero(y[:, k] + y[:, k + 1])):
            continue
        pair = replace(
            block,
            design=block.design.take(rows),
            response=Response(y[rows, k + 1]),
            weights=block.weights[rows],
            offset=None if block.offset is None else block.offset[rows],
        )
        moved = replace(asked, training=logistic, b=asked.b.copy())
        moved.b[:, 0, 0] -= cut
        parts.append(block_derivatives(moved, pair, w.take(rows, axis=1), team))
        for cross, hessian in zip(crosses, parts[-1].arrays[3:], strict=True):
            cross[k] = hessian[0]
    arrays = sum(parts[1:], parts[0]).arrays
    return Sums((*arrays[:3], crosses, *arrays[3:]))


def _profiled(
    hessian: Floats, cross: Floats, shares: Floats, gaps: Floats, weight: float
) -> Floats:
    """The Schur complement that eliminates the thresholds, from sums over this much `weight`."""
    with np.errstate(over="ignore"):
        springs = weight * np.maximum(shares, _TIED) / (2 * np.sinh(gaps / 2)) ** 2
    widening = np.diff(np.eye(len(cross)), axis=0)
    own = np.diag(cross[:, 0]) + widening.T @ (springs[1:-1, None] * widening)
    result = hessian - cross.T @ np.linalg.lstsq(own, cross)[0]
    result[0, 0] += _SLIGHT * hessian[0, 0]
    return result
