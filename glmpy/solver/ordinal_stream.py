"""Ordinal fits to streamed rows. One pass finds the thresholds, and the next the derivatives.

With its thresholds known, the loss is a logistic one for each threshold, over the two classes
beside it, plus a term in the gaps between thresholds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from glmpy.design import Dataset, Response, Stream
from glmpy.families import Binomial
from glmpy.families.ordinal import Ordinal
from glmpy.losses._ordinal import ThresholdSearch
from glmpy.model.coefficients import LINKS_AT_ONCE, Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.problem import Split
from glmpy.solver.stream import Evaluation, StreamRoute, Sums, block_derivatives, one_pass
from glmpy.solver.training_set import TrainingSet

# The logistic function's poles are pi from the real line, so the polynomial through its values at
# 12 Chebyshev points within 0.5 of a threshold is exact to about 1e-13.
_REACH = 0.5
_SHIFTS = _REACH * np.polynomial.chebyshev.chebpts1(12)
_FAR = 1e30  # stands for an infinite threshold, whose rows then have no loss
_TIED = 1e-9  # stands for the share and the gap of an absent class, whose thresholds move as one
_SLIGHT = 1e-6  # of its curvature, which the intercept keeps so that its steps stay finite


class OrdinalStreamRoute(StreamRoute):
    def measure(self, split: Split, team: Team) -> TrainingSet:
        sample = super().measure(split, team)
        sample.data = self._centred(split).covariance[1:, 1:]  # to guess the thresholds from
        return sample

    def derivatives(
        self, asked: Evaluation, samples: Sequence[TrainingSet], team: Team
    ) -> tuple[Floats, ...]:
        b, own = asked.b[:, 0], [samples[k] for k in asked.samples]
        cuts = _searched(own, b[:, 1:], team) + (b[:, 0] - b @ asked.shift)[:, None]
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


def streamed_thresholds(
    runs: Sequence[tuple[Coefficients, TrainingSet]], team: Team
) -> list[Floats]:
    """[fit, threshold] for each run of fits, all from the same passes."""
    everything = np.arange(runs[0][1].columns.n_columns)
    beta = np.concatenate([fits.on(everything)[:, :, 0].T for fits, _ in runs])
    cuts = _searched([sample for fits, sample in runs for _ in range(len(fits))], beta, team)
    return np.split(cuts, np.cumsum([len(fits) for fits, _ in runs])[:-1])


def _searched(samples: Sequence[TrainingSet], beta: Floats, team: Team) -> Floats:
    """The best [fit, threshold] for each beta[fit] on its own sample: as a rule, in one pass."""
    searches = list(map(_begun, samples, beta))
    pending = np.arange(len(searches))
    while len(pending):
        stream = samples[0].problem.data
        assert isinstance(stream, Stream)
        cuts = np.array([searches[fit].cuts for fit in pending])
        visit = partial(
            _slopes, [samples[fit].split for fit in pending.tolist()], beta[pending], cuts
        )
        (slopes,) = one_pass(stream, visit, team).arrays
        powers = np.vander(_SHIFTS, increasing=True)
        series = np.linalg.solve(powers, slopes.swapaxes(1, 2)).swapaxes(1, 2)
        ended = [searches[f].advance(s, _REACH) for f, s in zip(pending, series, strict=True)]
        pending = pending[np.logical_not(ended)]
    return np.array([search.cuts for search in searches])


def _begun(sample: TrainingSet, beta: Floats) -> ThresholdSearch:
    offset = sample.sums[-1] / sample.weight
    mean = beta @ (sample.mean + sample.columns.shift)[1:] + offset
    variance = beta @ sample.data @ beta + sample.offset_size**2 - offset**2
    return ThresholdSearch(sample.sums[:-1], mean, max(variance, 0))


def _slopes(
    splits: Sequence[Split], beta: Floats, cuts: Floats, block: Dataset, first_row: int, team: Team
) -> Sums:
    loss, columns = Ordinal().loss(block.response, None), np.arange(beta.shape[1])
    slopes = np.empty((*cuts.shape, len(_SHIFTS)))
    for split in dict.fromkeys(splits):
        w, own = split.weights(block, first_row), np.flatnonzero([s is split for s in splits])
        for fits in np.array_split(own, min(1 + len(own) * len(w) // LINKS_AT_ONCE, len(own))):
            eta = block.design.link(columns, np.ascontiguousarray(beta[fits].T), None, team)
            eta += 0 if block.offset is None else block.offset
            slopes[fits] = loss.slopes(eta, w, cuts[fits], _SHIFTS)
    return Sums((slopes,))
