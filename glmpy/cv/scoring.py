"""Solving jobs on folds, and scoring them on the rows held out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from glmpy.design import Dataset, Design, Stream
from glmpy.errors import GlmpyError
from glmpy.families.base import BaseFamily
from glmpy.model.coefficients import LINKS_AT_ONCE, Coefficients, Links
from glmpy.model.metrics import Measure
from glmpy.model.training import Training
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.choice import is_wide_stream
from glmpy.solver.concave import can_run_away
from glmpy.solver.engine import Solved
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
    problem: Problem
    training: Training
    measure: Measure
    gammas: tuple[float, ...]
    keep: bool

    @property
    def needs_passes(self) -> bool:
        streamed = isinstance(self.problem.data, Stream)
        squared = self.measure.is_squared_error(self.problem.family)
        return streamed and (is_wide_stream(self.problem) or not squared)

    def eased(self, job: PathJob) -> PathJob:
        """The job, allowed to give only its links if those are enough to score it."""
        # Links lack the level that is customary for Cox and for classes, which `keep` would show.
        # And ridge's have enough rounding error to break the ties between equal rows.
        needs_level = self.keep or not self.problem.family.has_intercept
        if needs_level or self.problem.options.relax or self.measure.ranks:
            return job
        if can_run_away(self.problem, job.alpha):  # which only its coefficients show
            return job
        return replace(job, links_suffice=job.split.partition is not None)

    def __call__(self, paths: Iterable[Solved], team: Team) -> list[Attempt | Scored]:
        """A fold's path is scored, and one on all rows is kept."""
        streamed: dict[PathJob, Floats] = {}
        if self.needs_passes:
            paths = list(paths)
            streamed = self._streamed_totals(paths, team)
        return [
            Attempt.of(solved, self.training, team)
            if solved.job.split.partition is None
            else self._score(solved, streamed.get(solved.job), team)
            for solved in paths
        ]

    def _blends(self, solved: Solved) -> Coefficients:
        return Coefficients.joined([solved.fits.blend(solved.refits, g) for g in self.gammas])

    def _score(self, solved: Solved, totals: Floats | None, team: Team) -> Scored:
        fits, shape = self._blends(solved), (len(self.gammas), -1)
        if totals is None:
            totals = self._totals(solved, fits, team)
        weight, status = float(totals[-1]), (fits.links or fits).status
        losses = np.where(status, np.nan, totals[:-1] / (weight or 1)).reshape(shape)
        eta = self._held_out_eta(solved, fits, team) if self.keep else None
        return Scored(weight, losses, status.reshape(shape), fits.cause, solved.fits[[-1]], eta)

    def _streamed_totals(self, paths: Sequence[Solved], team: Team) -> dict[PathJob, Floats]:
        """Those of all the folds' paths, from one pass."""
        held_out = [solved for solved in paths if solved.job.split.partition is not None]
        fits = [(solved.job.split, self._blends(solved)) for solved in held_out]
        data, family = self.problem.data, self.problem.family
        assert isinstance(data, Stream)
        totals = one_pass(data, partial(_block_totals, self.measure, family, fits), team)
        return {solved.job: total for solved, total in zip(held_out, totals.arrays, strict=True)}

    def _totals(self, solved: Solved, fits: Coefficients, team: Team) -> Floats:
        """From the fold's cross products where they serve, and otherwise from its rows."""
        route, split, problem = solved.route, solved.sample.split, self.problem
        squared = self.measure.is_squared_error(problem.family)
        if squared and isinstance(route, GramRoute):
            totals = route.held_out_errors(split, fits, team)
            if totals is not None:
                return totals
        assert route.design is not None
        return held_out_totals(problem, self.measure, route.design, split, fits.links or fits, team)

    def _held_out_eta(self, solved: Solved, fits: Coefficients, team: Team) -> Floats:
        design, split = solved.route.design, solved.sample.split
        assert design is not None
        eta = held_out_links(self.problem, design, split, fits, team)
        return eta.reshape(len(self.gammas), -1, *eta.shape[1:])


def held_out_links(
    problem: Problem, design: Design, split: Split, fits: Coefficients, team: Team
) -> Floats:
    """eta[fit, output, row]. For Cox, one more row is the mean link of the training rows."""
    data = problem.dataset
    eta = fits.eta(design, data.offset, split.test_rows(data), team)
    if problem.family.has_baseline:
        centre = _training_link(data, design, split, fits, team)
        eta = np.concatenate([eta, centre[..., None]], axis=2)
    eta[fits.status > 0] = np.nan
    return eta


def _training_link(
    data: Dataset, design: Design, split: Split, fits: Coefficients, team: Team
) -> Floats:
    """[fit, 1]: the weighted mean link of the training rows, which Cox's risks are relative to."""
    w = split.weights(data)
    rows = np.flatnonzero(w)
    blocks = np.array_split(rows, 1 + len(rows) * len(fits) // LINKS_AT_ONCE)
    return sum(fits.eta(design, data.offset, some, team) @ w[some] for some in blocks) / w.sum()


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
    if problem.family.has_baseline and measure.function is not None:
        assert isinstance(fits, Coefficients)
        centre = _training_link(data, design, split, fits, team)
        fits = replace(fits, intercepts=fits.intercepts - centre)
    totals_over = partial(measure.totals, problem.family, data, design, fits=fits, team=team)
    if not problem.family.rowwise and measure == Measure("deviance"):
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
