"""What MCP and SCAD need beyond their weights: the loss's curvature, and a check for runaways."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmpy.design import Dataset
from glmpy.families.base import BaseFamily
from glmpy.model.coefficients import NO_FINITE_FIT, Coefficients
from glmpy.model.options import Options
from glmpy.penalty.kinds import CONCAVE
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.problem import PathJob, Problem, Split
from glmpy.solver.route import Route, SequenceRequest
from glmpy.solver.stream import one_pass
from glmpy.solver.training_set import TrainingSet

_NUDGE = 1e-5  # of the null fit's residuals: a central difference then keeps 10 digits


def bend(route: Route, samples: Sequence[TrainingSet], team: Team) -> None:
    """Give each training set's penalty its shape, which is relative to the loss's curvature."""
    problem, curvatures = route.problem, np.array([sample.stiffness for sample in samples])
    family, shape = problem.family, CONCAVE[problem.options.penalty]
    # Their stiffness is that curvature, or stands for it where a shift of eta changes nothing.
    is_known = family.least_squares or family.location or not family.has_intercept
    if samples and not is_known:
        visit = partial(_curvatures, [_Null.of(sample) for sample in samples])
        totals = one_pass(problem.data, visit, team)
        curvatures = np.where(totals > 0, totals / [s.weight for s in samples], curvatures)
    for sample, curvature in zip(samples, curvatures, strict=True):
        sample.kind = shape.make(problem.options.concavity or shape.default, curvature)
        sample.penalize(sample.penalties)


class _Null(NamedTuple):
    """What a pass over the rows needs of a training set."""

    family: BaseFamily
    split: Split
    fit: Coefficients
    nudge: float

    @classmethod
    def of(cls, sample: TrainingSet) -> _Null:
        nudge = _NUDGE * (np.sqrt(sample.null_loss / sample.stiffness) or 1)
        return cls(sample.problem.family, sample.split, sample.null_fit(), nudge)


def _curvatures(nulls: Sequence[_Null], block: Dataset, first_row: int, team: Team) -> Floats:
    """For each null fit, the weighted sum of the rows' second derivatives, averaged by output."""
    totals = np.zeros(len(nulls))
    for i, (family, split, fit, nudge) in enumerate(nulls):
        loss, w = family.loss(block.response, None), split.weights(block, first_row)
        eta = fit.eta(block.design, block.offset, None, team)
        outputs, slopes = eta.shape[1], np.zeros_like(eta)
        for k, step in enumerate(nudge * np.eye(outputs)[:, :, None]):
            for sign in (1, -1):
                loss.values(eta + sign * step, w, slopes)
                totals[i] += sign * slopes[0, k].sum() / (2 * nudge * outputs)
    return totals


def can_run_away(problem: Problem, alpha: float) -> bool:
    """Whether a fit may have no minimizer: no ridge holds what the penalty has let go."""
    family = problem.family
    return problem.options.concave and alpha == 1 and not (family.least_squares or family.location)


def while_finite(
    route: Route,
    jobs: Sequence[PathJob],
    samples: Sequence[TrainingSet],
    paths: Iterator[Coefficients],
    team: Team,
) -> Iterator[Coefficients]:
    """The paths, failing from the first fit whose flat coefficients separate the outcomes.

    Such a fit passes any check of its gradient on the way to infinity. Its coefficients stay flat
    from then on, so the first is found by bisection, and most paths need only their last tried.
    """
    searches = [
        _Search(job, sample, fits, 0 if can_run_away(route.problem, job.alpha) else fits.converged)
        for job, sample, fits in zip(jobs, samples, paths, strict=True)
    ]
    while pending := [search for search in searches if search.low < search.high]:
        plans = [search.trial(route) for search in pending]
        for search, plan, refit in zip(pending, plans, route.run(plans, team), strict=True):
            search.take(route.results(plan.sample, refit, True, team)[1])
    return (search.result() for search in searches)


@dataclass
class _Search:
    """The fits before `low` are finite, and those from `high` on are not, or have failed."""

    job: PathJob
    sample: TrainingSet
    fits: Coefficients
    low: int
    speed: Floats | None = None  # at which each column runs away at `high`

    def __post_init__(self) -> None:
        self.high = self.fits.converged

    @property
    def index(self) -> int:
        return self.high - 1 if self.speed is None else (self.low + self.high) // 2

    def trial(self, route: Route) -> SequenceRequest:
        """The unpenalized fit of the coefficients that the penalty no longer holds back."""
        held, fit = copy(self.sample), self.fits[[self.index]]
        b = held.from_user(fit) / np.where(held.scale > 0, held.scale, 1)
        flat = held.penalty.flat(b, self.job.lambdas[self.index])
        columns = np.flatnonzero(flat.any(axis=0))[1:]
        if not flat[:, columns].all():  # for some classes only
            lower, upper = held.limits or (-np.inf, np.inf)
            held.limits = np.where(flat, lower, 0), np.where(flat, upper, 0)
        free = np.ones((1, len(columns)), bool)
        return route.refits(held, held.for_refits(), columns, free, Options.maxit)

    def take(self, speed: Floats | None) -> None:
        if speed is None:
            self.low = self.index + 1
        else:
            self.high, self.speed = self.index, speed

    def result(self) -> Coefficients:
        if self.speed is None:
            return self.fits
        cause = (
            f"The fit at alpha=1, lambda={self.job.lambdas[self.high]:g} has no finite minimizer: "
            f"the outcomes are separated by {self.sample.fastest(self.speed)}, which the "
            f"{self.sample.problem.options.penalty.upper()} penalty no longer holds back. An alpha "
            "under 1 does."
        )
        count, outputs = len(self.job.lambdas) - self.high, self.sample.problem.outputs
        failed = Coefficients.failed(count, outputs, NO_FINITE_FIT, "")
        return replace(Coefficients.joined([self.fits[: self.high], failed]), cause=cause)
