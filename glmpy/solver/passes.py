"""Routes that read X for each evaluation: by blocks of rows, or by columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from glmpy.losses._cox import CoxLoss
from glmpy.losses._loss import Squared
from glmpy.matrix._matrix import Matrix
from glmpy.matrix._sketch import Sketch
from glmpy.matrix.bundles import bundled
from glmpy.matrix.design import Design
from glmpy.matrix.layout import Layout, typical_rows
from glmpy.matrix.table import Tabulator
from glmpy.model.coefficients import Coefficients
from glmpy.newton._columns import ColumnObjective
from glmpy.newton._objective import Objective, Point
from glmpy.newton._rows import LARGEST_HESSIAN, ClassObjective, RowObjective, TableObjective
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.solver import lanczos, ridge
from glmpy.solver.choice import by_class
from glmpy.solver.moments import less_offset, recentred
from glmpy.solver.problem import PathJob, Problem, Split
from glmpy.solver.route import Route, SequenceRequest, needs_bottom, numbered
from glmpy.solver.separation import could_be_flat, flat_direction
from glmpy.solver.training_set import TrainingSet, far_from_zero

_ROOM = 6e6  # numbers, for the fits that advance together
_MOST_KEPT = 4e6  # the cost of a table that each fold may keep
_WORTH_BUNDLING = 2e6  # rows times fits
_MOST_CHECKED = 2000  # coefficients, past which a Hessian's eigenvalues cost more than the fit


def offset_squares(offset: Floats | None, w: Floats) -> float:
    """The weighted sum of each row's largest square."""
    if offset is None:
        return 0.0
    rows = np.flatnonzero(w)
    return w[rows] @ np.square(offset[rows]).reshape(len(rows), offset[:1].size).max(axis=1)


class PackedRoute(Route):
    """All training sets share one matrix; a held-out row is a row of zero weight."""

    columns: Layout

    def __init__(
        self, problem: Problem, design: Design, w: Floats, team: Team, by_row: bool
    ) -> None:
        """The rows that `w` weighs decide how the columns are stored."""
        super().__init__(problem, design)
        data = problem.dataset
        self.columns = Layout(design, typical_rows(design.n_rows, w), by_row)
        self.columns.pack(team)
        self.matrix = self.columns.matrix(by_column=True)
        if not problem.family.least_squares:
            self.loss = problem.family.loss(data.response, data.offset)

    def measure(self, split: Split, team: Team) -> TrainingSet:
        data, family = self.problem.dataset, self.problem.family
        w = split.weights(data)
        weight, anchor = float(w.sum()), int(w.argmax())
        w = w / weight
        mean, variance = self.columns.moments(self.matrix, w, team)
        rows = int(np.count_nonzero(w))
        sample = TrainingSet(self.problem, self.columns, split, weight, rows, mean, variance, w)
        sample.far = far_from_zero(mean, variance, mean + self.columns.shift)
        if not family.least_squares:
            sample.data = self.loss
            sample.offset_size = float(np.sqrt(offset_squares(data.offset, w)))
            if isinstance(self.loss, CoxLoss):
                sample.visible = self.columns.differs(*self.loss.compared(w))
            return self.begin(sample, family.sums(data.response, data.offset, w))
        y = less_offset(data)
        shift, scale = sample.scale_response(*Matrix(len(w), [y]).moments(w, anchor, team)[:, 1:])
        y = np.where((w > 0)[:, None], y, shift)
        sample.data = Squared(np.ascontiguousarray(((y - shift) / scale).T))
        sample.standardize()
        return sample

    def cross_products(self, sample: TrainingSet, columns: Indices, team: Team) -> Floats:
        assert sample.w is not None
        sums = self.columns.cross_products(columns, sample.w, team)
        return recentred(sums, np.concatenate([[0], sample.centre[columns]]))

    def diverging(
        self, sample: TrainingSet, stored: Indices, b: Floats, team: Team
    ) -> Floats | None:
        assert sample.w is not None
        if self.problem.family.location:
            return None  # its loss may be flat between two rows, but never for ever
        used = b.any(axis=1) | (stored == 0)
        stored, b = stored[used], b[used]
        if b.size > _MOST_CHECKED or b.size * self.matrix.n > _MOST_CHECKED**2 * 4:
            return None
        whole = np.zeros_like(sample.null)
        whole[:, stored] = b.T
        if not could_be_flat(eta := self.columns.link(whole), sample.w):
            return None
        x = self.columns.dense_columns(stored[1:])
        null = sample.null[:, :1].repeat(len(x), axis=1)
        if sample.null[:, 1:].any():
            null += (sample.null @ sample.mean)[:, None]
        z = np.hstack([np.ones((len(x), 1)), x - sample.centre[stored[1:]]]) * sample.scale[stored]
        if self.problem.is_cox:
            z[:, 0] = 0
        if sample.limits:  # a coefficient that is on its way to a limit will stop there
            ahead = np.where(b.T > 0, sample.limits[1][:, stored], sample.limits[0][:, stored])
            z[:, np.isfinite(ahead).any(axis=0)] = 0
        found = flat_direction(z / sample.unit[stored], eta, null, sample.data, sample.w, team)
        if found is None:
            return None
        speed = np.zeros(self.columns.p)
        speed[stored] = found
        return speed


class RowRoute(PackedRoute):
    """Tall problems: the fits of many folds and alphas share each pass over the rows."""

    def __init__(
        self, problem: Problem, design: Design, w: Floats, fits: float, team: Team
    ) -> None:
        """About so many `fits` will be solved."""
        super().__init__(problem, design, w, team, by_row=True)
        pays = fits >= 30 and fits * problem.outputs * design.n_rows >= _WORTH_BUNDLING
        self.bundled = bundled(self.columns) if pays and not problem.family.least_squares else None
        self.w = w / w.sum()
        self.batch = int(np.clip(max(_ROOM, design.stored / 8) // self._numbers(), 1, 36))

    def _numbers(self) -> float:
        """That each fit holds."""
        rowwise = self.problem.family.least_squares or self.loss.rowwise
        order = self.matrix.p * self.problem.outputs
        if order > LARGEST_HESSIAN and by_class(self.problem, self.matrix.p):
            return (4 * self.matrix.p + 70) * order
        return 2.5 * order**2 + 2 * self.matrix.n * (not rowwise)

    def objective(
        self, plans: Sequence[SequenceRequest], team: Team
    ) -> tuple[Objective, list[Point]]:
        kins, shape = self._sharing(plans, team)
        kind = ClassObjective if by_class(self.problem, self.matrix.p) else RowObjective
        return kind(*shape), _points(plans, kins)

    def _sharing(self, plans: Sequence[SequenceRequest], team: Team) -> tuple[list[int], Any]:
        """The kins that share a Hessian, and the arguments of their `RowObjective`."""
        kins = numbered([plan.kin for plan in plans])
        w: Floats | None = self.w
        if self.problem.family.least_squares:  # a fold's never changes
            kins, w = numbered([plan.sample for plan in plans]), None
        elif self.problem.options.concave:  # its steps choose among minima, so they are its own
            kins, w = list(range(len(plans))), None
        elif len({plan.sample for plan in plans}) == 1:
            w = plans[0].sample.w
        loss = plans[0].sample.data
        return kins, (self.matrix, self.bundled, loss, w, len(plans), max(kins) + 1, team)


class TableRoute(RowRoute):
    """The same where Hessians are mostly zeros, or too large for each fit to have a copy."""

    def __init__(
        self, problem: Problem, design: Design, w: Floats, fits: float, team: Team
    ) -> None:
        head, self.cost = design.outline
        super().__init__(problem, design, w, fits, team)
        self.tabulate = Tabulator(self.columns, self.matrix, head)

    def _numbers(self) -> float:
        own = self.problem.options.concave or self.cost > _MOST_KEPT
        return self.cost / (2 if own else 10) + 60 * self.matrix.p

    def objective(
        self, plans: Sequence[SequenceRequest], team: Team
    ) -> tuple[Objective, list[Point]]:
        kins, shape = self._sharing(plans, team)
        objective = TableObjective(self.tabulate, self.cost, *shape)
        if self.problem.family.least_squares and self.cost <= _MOST_KEPT:
            for kin, sample in enumerate(dict.fromkeys(plan.sample for plan in plans)):
                assert sample.w is not None
                sample.prepared = sample.prepared or self.tabulate(sample.w, team)
                objective.share(kin, sample.prepared)
        return objective, _points(plans, kins)


def _points(plans: Sequence[SequenceRequest], kins: Sequence[int]) -> list[Point]:
    pairs = zip(plans, kins, strict=True)
    return [Point(plan.penalty, plan.sample.w, 0, kin, plan.sample.data) for plan, kin in pairs]


class ColumnRoute(PackedRoute):
    """Wide or sparse designs: a fit touches its working set, and bounds clear the other columns."""

    def __init__(
        self, problem: Problem, design: Design, w: Floats, fits: float, team: Team
    ) -> None:
        super().__init__(problem, design, w, team, by_row=False)
        # The sketch costs about 8 passes, and its bounds loosen as the square root of the rows.
        pays = fits >= 8 and self.matrix.n <= 20_000 and self.matrix.n_dense >= 256
        self.sketch = Sketch(self.matrix, team) if pays else None

    def objective(
        self, plans: Sequence[SequenceRequest], team: Team
    ) -> tuple[Objective, list[Point]]:
        sample = plans[0].sample
        point = Point(plans[0].penalty, sample.w)
        return ColumnObjective(self.matrix, sample.data, self.sketch, point, team), [point]

    def paths(
        self, jobs: Sequence[PathJob], samples: Sequence[TrainingSet], team: Team
    ) -> Iterator[Coefficients]:
        # The parts of a cross-fitted pilot differ only in their weights.
        for _, group in groupby(zip(jobs, samples, strict=True), lambda pair: pair[1].penalty):
            alike = list(group)
            ridges = sum(job.alpha == 0 for job, _ in alike)
            kernel = ridge.Kernel(alike[0][1], self.columns, team, ridges)
            for job, sample in alike:
                yield self._ridge(job, sample, kernel, team) or self._descended(job, sample, team)

    def _ridge(
        self, job: PathJob, sample: TrainingSet, kernel: ridge.Kernel, team: Team
    ) -> Coefficients | None:
        """Plain ridge has two short cuts. The first gives up at about the cost of what follows."""
        if job.alpha > 0 or sample.limits or job.dfmax is not None:
            return None
        if not (sample.lasso_max > 0 and job.lambdas[-1] > 0):
            return None
        wide = ridge.pays(job, sample, self.matrix, kernel)
        steps = 25 if wide else 20 + len(job.lambdas)
        fits = lanczos.ridge_path(job, sample, self.columns, steps, team)
        if fits is None and wide:
            fits = ridge.in_row_space(job, sample, kernel)
        if fits is not None and needs_bottom(job, fits):
            last = job.lambdas[len(fits) - 1 : len(fits)]
            end = replace(job, lambdas=last, start=fits[[-1]], start_lambda=last[0])
            return replace(fits, bottom=self._descended(end, sample, team).bottom)
        return fits

    def _descended(self, job: PathJob, sample: TrainingSet, team: Team) -> Coefficients:
        eta = None
        if job.links_suffice and self.matrix.n < self.matrix.p:
            eta = np.zeros((len(job.lambdas), self.problem.outputs, self.matrix.n))
        sequence = next(self.run([self.path(job, sample, 0, eta)], team))
        fits = self.collect(job, sample, sequence, team)
        return fits if eta is None else sample.with_links(fits, eta)
