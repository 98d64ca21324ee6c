"""An ordinal fit's thresholds, which its loss profiles out, found again for the fits it ends at."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from glmpy.design import Dataset, Stream
from glmpy.families.ordinal import Ordinal
from glmpy.losses._ordinal import CumulativeLogit, ThresholdSearch
from glmpy.matrix.design import Design
from glmpy.model.coefficients import LINKS_AT_ONCE, Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.problem import Split
from glmpy.solver.training_set import TrainingSet

# The logistic function's poles are pi from the real line, so the polynomial through its values at
# 12 Chebyshev points within 0.5 of a threshold is exact to about 1e-13.
_REACH = 0.5
_SHIFTS = _REACH * np.polynomial.chebyshev.chebpts1(12)
_TOGETHER = 16  # fits, which repay a pass over the design; more would only take fresh memory


def with_thresholds(
    runs: Sequence[tuple[Coefficients, TrainingSet]], design: Design | None, team: Team
) -> list[Coefficients]:
    """Each run of fits, with the thresholds that are best on its training set."""
    if design is None:
        found = _streamed(runs)
    else:
        found = [_in_memory(fits, sample, design, team) for fits, sample in runs]
    return [replace(fits, thresholds=cuts) for (fits, _), cuts in zip(runs, found, strict=True)]


def _in_memory(fits: Coefficients, sample: TrainingSet, design: Design, team: Team) -> Floats:
    loss, offset = sample.data, sample.problem.dataset.offset
    assert isinstance(loss, CumulativeLogit) and sample.w is not None
    step = min(max(LINKS_AT_ONCE // design.n_rows, 1), _TOGETHER)
    cuts = np.empty((len(fits), loss.rank))
    for first in range(0, len(fits), step):
        eta = fits[first : first + step].eta(design, offset, None, team)
        cuts[first : first + step] = loss.thresholds(eta[:, 0], sample.w)
    return cuts


def _streamed(runs: Sequence[tuple[Coefficients, TrainingSet]]) -> list[Floats]:
    """[fit, threshold] for each run of fits, all from the same passes."""
    everything = np.arange(runs[0][1].columns.n_columns)
    beta = np.concatenate([fits.on(everything)[:, :, 0].T for fits, _ in runs])
    cuts = searched([sample for fits, sample in runs for _ in range(len(fits))], beta)
    cuts = cuts.reshape(len(beta), runs[0][1].problem.data.spec.outcome.width - 1)  # even if empty
    return np.split(cuts, np.cumsum([len(fits) for fits, _ in runs])[:-1])


def searched(samples: Sequence[TrainingSet], beta: Floats) -> Floats:
    """The best [fit, threshold] for each beta[fit] on its streamed set: as a rule, in one pass."""
    searches = list(map(_begun, samples, beta))
    pending = np.arange(len(searches))
    while len(pending):
        stream = samples[0].problem.data
        assert isinstance(stream, Stream)
        cuts = np.array([searches[fit].cuts for fit in pending])
        splits = [samples[fit].split for fit in pending.tolist()]
        slopes = stream.reduce(partial(_slopes, splits, beta[pending], cuts))
        powers = np.vander(_SHIFTS, increasing=True)
        series = np.linalg.solve(powers, slopes.swapaxes(1, 2)).swapaxes(1, 2)
        ended = [searches[f].advance(s, _REACH) for f, s in zip(pending, series, strict=True)]
        pending = pending[np.logical_not(ended)]
    cuts = np.array([search.cuts for search in searches])
    for sample in set(samples):
        own = np.array([s is sample for s in samples]) & ~np.isnan(cuts).any(axis=1)
        sample.data = (beta[own], cuts[own]) if own.any() else None
    return cuts


def _begun(sample: TrainingSet, beta: Floats) -> ThresholdSearch:
    """From the thresholds of the nearest fit in the set's last search, moved with the mean link."""
    weights, mean = sample.sums[:-1], (sample.mean + sample.columns.shift)[1:]
    if sample.data is None:
        return ThresholdSearch(weights, beta @ mean + sample.sums[-1] / sample.weight, None)
    betas, cuts = sample.data
    nearest = (np.square(betas - beta) @ sample.variance[1:]).argmin()
    return ThresholdSearch(weights, (beta - betas[nearest]) @ mean, cuts[nearest])


def _slopes(
    splits: Sequence[Split], beta: Floats, cuts: Floats, block: Dataset, first_row: int
) -> Floats:
    loss, columns = Ordinal().loss(block.response, None), np.arange(beta.shape[1])
    slopes = np.empty((*cuts.shape, len(_SHIFTS)))
    for split in dict.fromkeys(splits):
        w, own = split.weights(block, first_row), np.flatnonzero([s is split for s in splits])
        for fits in np.array_split(own, min(1 + len(own) * len(w) // LINKS_AT_ONCE, len(own))):
            eta = block.design.link(columns, np.ascontiguousarray(beta[fits].T), None, Team())
            eta += 0 if block.offset is None else block.offset
            slopes[fits] = loss.slopes(eta, w, cuts[fits], _SHIFTS)
    return slopes
