"""An ordinal fit's thresholds, which its loss profiles out, found again for the fits it ends at."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glmpy.losses._ordinal import CumulativeLogit
from glmpy.matrix.design import Design
from glmpy.model.coefficients import LINKS_AT_ONCE, Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.ordinal_stream import streamed_thresholds
from glmpy.solver.training_set import TrainingSet


def with_thresholds(
    runs: Sequence[tuple[Coefficients, TrainingSet]], design: Design | None, team: Team
) -> list[Coefficients]:
    """Each run of fits, with the thresholds that are best on its training set."""
    if design is None:
        found = streamed_thresholds(runs, team)
    else:
        found = [_in_memory(fits, sample, design, team) for fits, sample in runs]
    return [replace(fits, thresholds=cuts) for (fits, _), cuts in zip(runs, found, strict=True)]


def _in_memory(fits: Coefficients, sample: TrainingSet, design: Design, team: Team) -> Floats:
    loss, offset = sample.data, sample.problem.dataset.offset
    assert isinstance(loss, CumulativeLogit) and sample.w is not None
    step, cuts = max(LINKS_AT_ONCE // design.n_rows, 1), np.empty((len(fits), loss.rank))
    for first in range(0, len(fits), step):
        eta = fits[first : first + step].eta(design, offset, None, team)
        cuts[first : first + step] = loss.thresholds(eta[:, 0], sample.w)
    return cuts
