"""Solving jobs on folds, and scoring them on the rows held out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from glmpy.design import Dataset, Design, Stream
from glmpy.errors import GlmpyError
from glmpy.families.base import BaseFamily
from glmpy.model.coefficients import Coefficients, Links
from glmpy.model.metrics import Measure
from glmpy.model.training import Training
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.engine import Engine, Solved
from glmpy.solver.gram import GramRoute
from glmpy.solver.paths import Attempt
from glmpy.solver.problem import PathJob, Problem, Split
from glmpy.solver.stream import Sums, one_pass


@dataclass(frozen=True)
class Scored:
    """One fold's path. Arrays are [gamma, lambda], and `eta` is [gamma, lambda, output, row]."""

    weight: float
    losses: Floats
    statuses: NDArray[np.int8]
    cause: str
    last: Coefficients
    eta: Floats | None


@dataclass(frozen=True, eq=False)
class Scorer:
    engine: Engine
    training: Training
    measure: Measure
    gammas: tuple[float, ...]
    keep: bool

    @property
    def needs_passes(self) -> bool:
        return self.engine.streamed and not self.measure.is_squared_error(
            self.engine.problem.family
        )

    def run(self, jobs: Sequence[PathJob], team: Team) -> list[Attempt | Scored]:
        """A job on all rows gives its Attempt."""
        problem = self.engine.problem
        # Links lack the level that is customary for Cox and for classes, which `keep` would show.
        # And ridge's have enough rounding error to break the ties between equal rows.
        if not (self.keep or problem.options.relax or problem.is_cox or self.measure.ranks):
            jobs = [replace(job, links_suffice=job.split.partition is not None) for job in jobs]
        solved = self.engine.solve(jobs, team)
        if not self.needs_passes:
            return [self._finish(one, None, team) for one in solved]
        paths = list(solved)
        held_out = [one for one in paths if one.job.split.partition is not None]
        fits = [(one.job.split, self._blends(one)) for one in held_out]
        assert isinstance(problem.data, Stream)
        totals = one_pass(
            problem.data, partial(_block_totals, self.measure, problem.family, fits), team
        )
        by_job = {one.job: total for one, total in zip(held_out, totals.arrays, strict=True)}
        return [self._finish(one, by_job.get(one.job), team) for one in paths]

    def _blends(self, solved: Solved) -> Coefficients:
        return Coefficients.joined([solved.fits.blend(solved.refits, g) for g in self.gammas])

    def _finish(self, solved: Solved, totals: Floats | None, team: Team) -> Attempt | Scored:
        route, split, problem = solved.route, solved.sample.split, self.engine.problem
        if split.partition is None:
            return Attempt.of(solved, self.training, team)
        fits, eta = self._blends(solved), None
        run = fits.links or fits
        if isinstance(route, GramRoute) and self.measure.is_squared_error(problem.family):
            totals = route.held_out_errors(split, fits, team)
        if totals is None:
            assert route.design is not None
            totals = held_out_totals(problem, self.measure, route.design, split, run, team)
        if self.keep and route.design is not None:
            data = problem.dataset
            eta = fits.link(route.design, data.offset, split.test_rows(data), team)
            if problem.is_cox:
                centre = _training_link(data, route.design, split, fits, team)
                eta = np.concatenate([eta, centre[..., None]], axis=2)
            eta[fits.status > 0] = np.nan
            eta = eta.reshape(len(self.gammas), -1, *eta.shape[1:])
        weight, shape = float(totals[-1]), (len(self.gammas), -1)
        losses = np.where(run.status, np.nan, totals[:-1] / (weight or 1)).reshape(shape)
        return Scored(weight, losses, run.status.reshape(shape), fits.cause, solved.fits[[-1]], eta)


def _training_link(
    data: Dataset, design: Design, split: Split, fits: Coefficients, team: Team
) -> Floats:
    """[fit, 1]: the weighted mean link of the training rows, which Cox's risks are relative to."""
    w = split.weights(data)
    rows = np.flatnonzero(w)
    blocks = np.array_split(rows, 1 + len(rows) * len(fits) // 2**21)
    return sum(fits.link(design, data.offset, some, team) @ w[some] for some in blocks) / w.sum()


def held_out_totals(
    problem: Problem,
    measure: Measure,
    design: Design,
    split: Split,
    fits: Coefficients | Links,
    team: Team,
) -> Floats:
    """Each fit's measure times the weight held out, and last, that weight."""
    data, rows = problem.dataset, split.test_rows(problem.dataset)
    if problem.is_cox and measure.function is not None:
        assert isinstance(fits, Coefficients)
        centre = _training_link(data, design, split, fits, team)
        fits = replace(fits, intercepts=fits.intercepts - centre)
    totals_over = partial(measure.totals, problem.family, data, design, fits=fits, team=team)
    if problem.is_cox and measure == Measure("deviance"):
        # A fold alone has risk sets too small to judge by: take all rows less the training rows.
        assert isinstance(fits, Coefficients)
        w = split.weights(data)
        known = np.isfinite(fits.loss[fits.status == 0]).all()
        training = 2 * fits.loss * w.sum() if known else totals_over(rows=np.flatnonzero(w))
        totals = totals_over(rows=np.union1d(rows, np.flatnonzero(w))) - training
    else:
        totals = totals_over(rows=rows)
    if measure.ranks and np.isnan(totals).any():
        raise GlmpyError(
            f"The {measure.label} is undefined on fold {split.label!r}, which has no pair of rows "
            "with different outcomes. Use fewer folds, or the deviance."
        )
    return np.append(totals, data.weights[rows].sum())


def _block_totals(
    measure: Measure,
    family: BaseFamily,
    paths: Sequence[tuple[Split, Coefficients]],
    block: Dataset,
    first_row: int,
    team: Team,
) -> Sums:
    rows = {split: split.test_rows(block, first_row) for split in dict(paths)}
    return Sums(
        tuple(
            np.append(
                measure.totals(family, block, block.design, rows[split], fits, team),
                block.weights[rows[split]].sum(),
            )
            for split, fits in paths
        )
    )
