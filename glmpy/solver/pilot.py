"""The pilot fit: what is learnt once from each training set, and then held along its paths."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from glmpy.model.coefficients import NOT_CONVERGED, Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.problem import PathJob, Problem
from glmpy.solver.training_set import TrainingSet

Paths = Callable[[Sequence[PathJob], Sequence[TrainingSet], Team], Iterator[Coefficients]]
FAILED = "The first ridge fit did not converge."
_LEAST_VARIANCE = 1e-300  # keeps the ridge above 0 where no column varies


def is_needed(problem: Problem) -> bool:
    return problem.penalties.adaptive


def learn(samples: list[TrainingSet], paths: Paths, team: Team) -> None:
    """Fit each training set's pilot with `paths`, and give it what follows from that."""
    for sample, ridge in zip(samples, ridges(samples, paths, team), strict=True):
        if ridge.converged:
            sample.penalize(sample.penalties.adapted(_sizes(sample, ridge)))
        else:
            sample.status, sample.cause = NOT_CONVERGED, FAILED


def ridges(
    samples: list[TrainingSet], paths: Paths, team: Team, starts: Sequence[Coefficients | None] = ()
) -> list[Coefficients]:
    jobs = [
        PathJob(sample.split, 0.0, np.array([_strength(sample)]), start=start)
        for sample, start in zip(samples, starts or [None] * len(samples), strict=True)
    ]
    return list(paths(jobs, samples, team))


def _strength(sample: TrainingSet) -> float:
    """Of the ridge whose prior gives eta a variance of 1 / stiffness."""
    variances = sample.columns.given(sample.unit**2 * (sample.usable_scale > 0))
    variance = variances[~sample.problem.data.spec.is_pooled].sum()
    return sample.stiffness * max(variance, _LEAST_VARIANCE) / sample.rows * sample.ridge_divisor


def _sizes(sample: TrainingSet, ridge: Coefficients) -> Floats:
    """The norm of each column's coefficients, on the scale that is penalized."""
    scale = sample.columns.given(sample.scale)[ridge.columns]
    sizes = np.zeros(sample.columns.n_columns)
    beta = ridge.beta[:, 0] / (1 if sample.y_scale is None else sample.y_scale)
    sizes[ridge.columns] = np.linalg.norm(beta, axis=1) / np.where(scale > 0, scale, 1)
    return sizes
