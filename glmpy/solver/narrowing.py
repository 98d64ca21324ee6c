"""Quantile and Huber fits that Newton's method cannot reach from the fit before.

At small lambdas a fit with many columns leaps out to responses such as 99999. The loss's band is
then so narrow beside the errors that each step brings about one more row into it. So the band is
widened to the largest errors, and narrowed again by stages that each start from the last.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from glmpy.design import Dataset
from glmpy.families.robust import Location
from glmpy.model.coefficients import NOT_CONVERGED, Coefficients
from glmpy.runtime._team import Team
from glmpy.solver.problem import PathJob, loss_on
from glmpy.solver.route import Route, cut_at_end
from glmpy.solver.training_set import TrainingSet

_STAGE = 4.0  # the ratio of one band to the next
_MOST_STAGES = 25  # beyond, rounding error in the largest errors is wider than the band


def completed(
    route: Route,
    jobs: Sequence[PathJob],
    samples: Sequence[TrainingSet],
    paths: Iterator[Coefficients],
    team: Team,
) -> Iterator[Coefficients]:
    """The paths, with the fits that did not converge solved by stages."""
    for job, sample, fits in zip(jobs, samples, list(paths), strict=True):
        if NOT_CONVERGED not in fits.status:
            yield fits
            continue
        if job.bookmark:
            job.bookmark.path = job.bookmark.relay = None
        job = replace(job, bookmark=None, links_suffice=False)
        if fits.links:
            (fits,) = route.paths([job], [sample], team)
        yield _staged(route, job, sample, fits, team)


def _staged(
    route: Route, job: PathJob, sample: TrainingSet, fits: Coefficients, team: Team
) -> Coefficients:
    stages, good = _stages(sample), fits.converged
    done, widest = replace(fits[:good], cause=""), None
    for strength in job.lambdas[good:]:
        trail: list[Coefficients] = []
        for stage, slope in stages:
            start = _heading(trail) if trail else widest
            at = slope * strength
            step = PathJob(job.split, job.alpha, np.array([at]), start=start, start_lambda=at)
            trail.extend(route.paths([step], [stage], team))
        done, widest = Coefficients.joined([done, trail[-1]]), trail[0]
        if done.status.any() or len(cut_at_end(job, sample, done)) < len(done):
            break
    rest = len(job.lambdas) - len(done) if done.status.any() else 0
    failed = Coefficients.failed(rest, 1, NOT_CONVERGED, "")
    return cut_at_end(job, sample, Coefficients.joined([done, failed]))


def _stages(sample: TrainingSet) -> list[tuple[TrainingSet, float]]:
    """Under ever narrower bands, down to its own; each with how much steeper the loss is."""
    problem, family = sample.problem, sample.problem.family
    assert isinstance(family, Location)
    mean_error = sample.null_loss / family.least_slope
    count = np.ceil(np.log(max(mean_error / family.shape, _STAGE)) / np.log(_STAGE))
    stages = []
    for power in np.arange(min(count, _MOST_STAGES), 0, -1):
        stage, wider = copy(sample), family.with_shape(family.shape * _STAGE**power)
        slope = wider.least_slope / family.least_slope
        stage.problem = replace(problem, family=wider)
        stage.lasso_max *= slope
        stage.stiffness *= slope / _STAGE**power
        stage.largest_gradient *= slope
        stage.unit_gradient *= slope
        if isinstance(problem.data, Dataset):
            stage.data = loss_on(problem.data, wider, sample.y_shift)
        stages.append((stage, slope))
    return [*stages, (sample, 1.0)]


def _heading(trail: Sequence[Coefficients]) -> Coefficients:
    """While the same rows are in the band, a fit is about linear in its width."""
    last = trail[-1]
    if len(trail) < 2:
        return last
    ahead = last.blend(trail[-2], 1 + 1 / _STAGE)
    return replace(ahead, beta=ahead.beta * (ahead.beta * last.on(ahead.columns) > 0))
