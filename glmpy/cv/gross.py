"""What responses far beyond all others, such as codes for missing values, add to a fold's loss.

It is much the same for every model, so the folds that happen to hold more of them say nothing of
how surely one model beats another.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from glmpy.design import Dataset
from glmpy.families.base import BaseFamily
from glmpy.model.coefficients import Coefficients
from glmpy.model.metrics import Measure
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.problem import Split
from glmpy.solver.stream import one_pass
from glmpy.solver.training_set import TrainingSet

_GROSS = 100  # robust sds from the null fit, which even Cauchy errors pass once in 200 rows


def gross_losses(all_rows: TrainingSet, measure: Measure, splits: Sequence[Split]) -> Floats | None:
    """For each split, the null fit's loss on any such rows, over the weight held out."""
    if all_rows.eta_unit is None or measure.function is not None:
        return None
    data, family = all_rows.problem.data, all_rows.problem.family
    sums = partial(_sums, family, measure, all_rows.null_fit(), _GROSS * all_rows.eta_unit, splits)
    totals = one_pass(data, sums, Team())
    losses, weights = totals.T
    return losses / np.where(weights > 0, weights, 1) if losses.any() else None


def _sums(
    family: BaseFamily,
    measure: Measure,
    null: Coefficients,
    limit: float,
    splits: Sequence[Split],
    block: Dataset,
    first_row: int,
    team: Team,
) -> Floats:
    eta = null.eta(block.design, block.offset, None, team)[0, 0]
    gross = np.abs(block.response.y - eta) > limit
    total = partial(measure.totals, family, block, block.design, fits=null, team=team)
    held_out = (split.test_rows(block, first_row) for split in splits)
    return np.array([(total(rows[gross[rows]])[0], block.weights[rows].sum()) for rows in held_out])
