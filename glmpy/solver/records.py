"""The plain records that are made of what the solver found."""

from __future__ import annotations

import numpy as np

from glmpy.design import Stream
from glmpy.model.hazards import Hazards
from glmpy.model.path import FittedPath
from glmpy.model.training import Training, checksum_of, offset_mean
from glmpy.runtime._team import Team
from glmpy.solver.engine import Solved
from glmpy.solver.references import referenced
from glmpy.solver.training_set import TrainingSet


def training_of(sample: TrainingSet) -> Training:
    data, given = sample.problem.data, sample.columns.given
    return Training(
        nobs=data.nobs if isinstance(data, Stream) else len(data.weights),
        n_input=data.n_input,
        dropped=data.dropped,
        imputed=data.imputed,
        weight=sample.weight,
        null_loss=sample.null_loss,
        null=referenced(sample.null_fit(), np.array([np.inf]), sample),
        lasso_max=sample.lasso_max,
        mean=given(sample.mean + sample.columns.shift),
        sd=given(sample.sd),
        offset_mean=0.0 if sample.problem.family.has_intercept else offset_mean(data),
        checksum=checksum_of(data),
    )


def path_of(solved: Solved, training: Training, team: Team) -> FittedPath:
    """The fits of a job on all rows, up to its first failure."""
    problem, good = solved.sample.problem, slice(solved.fits.converged)
    path, hazards = solved.fits[good], None
    if problem.family.has_baseline:
        hazards = Hazards.of(problem.dataset, problem.family, path, team)
    return FittedPath(
        problem.data.spec,
        problem.family,
        problem.options,
        solved.sample.penalties,
        training,
        solved.job.alpha,
        solved.sample.lambda_max(solved.job.alpha),
        solved.job.lambdas[good],
        path,
        None if solved.refits is None else solved.refits[good],
        hazards,
        {},
        problem.data,
    )
