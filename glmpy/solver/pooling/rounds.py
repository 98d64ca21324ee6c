"""Each round fits the pilot at the present variances, and then maximizes the marginal likelihood
near that fit. The pilot's other terms hardly depend on the variances, so a few rounds settle them.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from glmpy.errors import GlmpyError
from glmpy.matrix.design import Design
from glmpy.model.coefficients import NOT_CONVERGED, OK, Coefficients
from glmpy.penalty.spec import PenaltySpec, Pooling
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.pilot import Paths
from glmpy.solver.pooling.laplace import Curvature, Marginal
from glmpy.solver.pooling.sums import LevelSums, Request, level_sums
from glmpy.solver.pooling.variances import Variances
from glmpy.solver.problem import PathJob, Problem
from glmpy.solver.thresholds import with_thresholds
from glmpy.solver.training_set import TrainingSet

_MOST_ROUNDS = 100
_RIDGE_ROUNDS = 6  # after these the ridge is held, as on wide data it could drift for ever
_FIRST_SHRINKAGE = 0.25  # of an average level's curvature, in the first round


def is_needed(problem: Problem) -> bool:
    return bool(problem.data.spec.pooled) and problem.penalties.pooling is None


def learn(samples: list[TrainingSet], design: Design | None, paths: Paths, team: Team) -> None:
    """Give each training set its `Pooling`. Streamed rows have no `design`."""
    pilots = [_Pilot(s) for s in samples if s.status == OK and is_needed(s.problem)]
    going = [pilot for pilot in pilots if pilot.variances.count]
    for number in range(_MOST_ROUNDS):
        jobs = [pilot.job(number < _RIDGE_ROUNDS) for pilot in going]
        fits = list(paths(jobs, [pilot.sample for pilot in going], team)) if jobs else []
        if not (going := [p for p, fit in zip(going, fits, strict=True) if p.take(fit)]):
            break
        # The first values are a guess, at which exact slopes would be wasted.
        _measure(going, number > 0, design, team)
        moved = [pilot.variances.move() or number == 0 for pilot in going]
        going = [pilot for pilot in compress(going, moved) if pilot.has_noise()]
    for pilot in going:
        pilot.fail("The sd of the pooled levels did not settle. Give it, as in pool(g, sd=0.5).")
    for pilot in pilots:
        pilot.sample.penalize(replace(pilot.penalties, pooling=pilot.pooling))


def _measure(pilots: list[_Pilot], exactly: bool, design: Design | None, team: Team) -> None:
    """Give each one's variances the marginal likelihood near its fit."""
    problem = pilots[0].sample.problem
    found = _sums([(pilot, pilot.fit) for pilot in pilots], design, team)
    for pilot, (sums,) in zip(pilots, found, strict=True):
        pilot.variances.aim(pilot.marginal(sums))
    stale = [pilot for pilot in pilots if exactly and pilot.variances.is_stale]
    curvatures = [[p.variances.marginal.curvature] * p.variances.count for p in stale]
    if stale and not problem.family.least_squares:
        found = _sums([(pilot, pilot.nudged_fits()) for pilot in stale], design, team)
        curvatures = [list(map(p.curvature, own)) for p, own in zip(stale, found, strict=True)]
    for pilot, own in zip(stale, curvatures, strict=True):
        pilot.variances.correct(own, problem.options.memory_limit)


def _sums(
    runs: list[tuple[_Pilot, Coefficients]], design: Design | None, team: Team
) -> list[list[LevelSums]]:
    problem, fits = runs[0][0].sample.problem, [own for _, own in runs]
    if problem.family.has_thresholds:
        fits = with_thresholds([(own, pilot.sample) for pilot, own in runs], design, team)
    requests = [pilot.request(own) for (pilot, _), own in zip(runs, fits, strict=True)]
    return level_sums(requests, problem.data, design, team)


class _Pilot:
    """One training set's fit of all terms, with no limits and under a ridge of its own.

    On wide data that starts as the usual pilot's. It is weaker where rows are ample, or once the
    coefficients call for that, lest what it holds back pass for noise or for the levels' effects.
    """

    def __init__(self, sample: TrainingSet) -> None:
        spec, given = sample.problem.data.spec, sample.columns.given
        self.sample, self.penalties, self.fit = sample, sample.penalties, sample.null_fit()
        self.names = [term.name for _, term in spec.pooled]
        self.units = np.ones(1) if sample.y_scale is None else sample.y_scale
        self.classes = sample.problem.outputs if sample.problem.family.relative_outputs else 1
        self.levels = np.flatnonzero(spec.is_pooled)
        self.term = np.unique(spec.term_of[self.levels], return_inverse=True)[1]
        usable = (given(sample.scale) > 0) & (self.penalties.factors < np.inf)
        self.usable, self.penalized = usable[self.levels], usable & (self.penalties.factors > 0)
        self.variances = self._first_variances(np.bincount(self.term, self.usable).astype(float))
        count = max(int(self.penalized.sum()), 1)
        # Weights count as rows, except where the columns could then fit the distinct rows exactly.
        self.shape = count / min(sample.weight, sample.rows * max(sample.rows / (2 * count), 1))
        self.scarcity = min(2 * self.shape, 1)  # of rows
        self.ridge = self.tightest = self.shape * self.scarcity  # over the loss's curvature
        self.squares = 0.0  # of the penalized columns' standardized coefficients

    def _first_variances(self, levels: Floats) -> Variances:
        sample, problem, varies = self.sample, self.sample.problem, self.sample.null_loss > 0
        given = np.array([term.given_sd for _, term in problem.data.spec.pooled], np.float64)
        given[np.isnan(given) & ~((levels > 0) & varies)] = 0
        phi = None
        if problem.family.has_dispersion and varies:
            phi, alone = 2 * sample.null_loss / problem.outputs, levels >= sample.rows
            if sample.split.partition is None and (alone := alone & np.isnan(given)).any():
                raise GlmpyError(
                    f"{self.names[alone.argmax()]} has one row for each level, so its sd cannot be "
                    "told from the noise. Pool a coarser factor, or give sd=."
                )
        v = levels / (_FIRST_SHRINKAGE * sample.weight * sample.stiffness)
        v = np.minimum(v, 1) if problem.family.exponential else v
        return Variances(v, phi, given, levels * self.classes, problem.options.tol)

    @property
    def pooling(self) -> Pooling:
        sd = dict(zip(self.names, self.variances.sd.tolist(), strict=True))
        return Pooling(sd, self.variances.phi)

    @property
    def _unfitted(self) -> float:
        """The share of the rows' noise that the ridge leaves, were its columns independent."""
        middle = (1 - self.shape - self.ridge) / 2  # Marchenko and Pastur's equation is a quadratic
        return float(middle + np.sqrt(middle**2 + self.ridge))

    def job(self, learns_ridge: bool) -> PathJob:
        sample, factors = self.sample, self.penalties.factors
        factors = np.where(self.penalized, sample.columns.given(sample.unit) ** 2, factors)
        sample.penalize(PenaltySpec(factors, pooling=self.pooling))
        if learns_ridge and self.squares > 0:
            fitted = self.variances.phi * (1 - self._unfitted) * sample.problem.outputs
            self.ridge = min(fitted / (sample.stiffness * self.squares), self.tightest)
        strength = self.ridge * sample.stiffness * sample.ridge_divisor
        return PathJob(sample.split, 0.0, np.array([strength]), start=self.fit)

    def take(self, fit: Coefficients) -> bool:
        """Whether the job's fit converged."""
        if not fit.converged:
            return self.fail("The first ridge fit, which learns the pooled sd, did not converge.")
        sample, given = self.sample, self.sample.columns.given
        self.fit, self.beta = fit, fit.on(np.arange(len(self.penalized)))[:, 0] / self.units
        sizes = given(sample.unit)[self.penalized] / given(sample.scale)[self.penalized]
        self.squares = float(np.square(self.beta[self.penalized]).sum(axis=1) @ sizes**2)
        return True

    def request(self, fits: Coefficients) -> Request:
        return Request(self.sample.split, self.sample.problem.family, fits, self.units, self.usable)

    def curvature(self, sums: LevelSums) -> Curvature:
        return Curvature(sums.hessian, self.term.repeat(self.classes), self.classes)

    def marginal(self, sums: LevelSums) -> Marginal:
        sample = self.sample
        count = sample.weight * sample.problem.outputs * self.variances.learns_phi
        misfit = sample.weight * sample.stiffness * self.ridge * self.squares
        misfit += count and count * sums.squares / sums.curvature
        # With ample rows this is maximum likelihood, which allows nothing for the other terms.
        unfitted = 1 - (1 - self._unfitted) * self.scarcity * self.penalized.any()
        u = self.beta[self.levels].reshape(sums.gradient.shape)
        return Marginal(sums, self.curvature(sums), u, misfit, count, unfitted)

    def nudged_fits(self) -> Coefficients:
        """The fit, with the levels' effects as they would be after each nudge of the variances."""
        variances, columns = self.variances, np.union1d(self.fit.columns, self.levels)
        fits = replace(self.fit, columns=columns, beta=self.fit.on(columns))[[0] * variances.count]
        here, places = variances.marginal.mode(variances.v), np.searchsorted(columns, self.levels)
        for k, v in enumerate(variances.nudges()):
            fits.beta[places, k] += (variances.marginal.mode(v) - here).reshape(len(places), -1)
        return fits

    def has_noise(self) -> bool:
        if not (vast := self.variances.vast).any():
            return True
        return self.fail(
            f"With {self.names[vast.argmax()]} the model fits the response exactly, so there is no "
            "noise to pool its levels by. Write it as a plain factor."
        )

    def fail(self, cause: str) -> bool:
        self.sample.status, self.sample.cause = NOT_CONVERGED, cause
        return False
