"""Routes that read X for each evaluation: by blocks of rows, or by columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from glmpy._arrays import Floats, Indices
from glmpy._columns import ColumnObjective
from glmpy._cox import Cox
from glmpy._loss import Squared
from glmpy._matrix import Matrix
from glmpy._objective import Objective, Point
from glmpy._rows import RowObjective
from glmpy._runtime import Team
from glmpy._sketch import Sketch
from glmpy.design.matrix import Design
from glmpy.solver import lanczos, ridge
from glmpy.solver.coefficients import Coefficients
from glmpy.solver.layout import Layout
from glmpy.solver.problem import Job, Problem, Split
from glmpy.solver.route import Plan, Route, numbered
from glmpy.solver.sample import Sample


class PackedRoute(Route):
    """All training sets share one matrix; a held-out row is a row of zero weight."""

    columns: Layout

    def __init__(self, problem: Problem, design: Design, team: Team, by_row: bool) -> None:
        data = problem.dataset
        super().__init__(problem, design, 0 if data.offset is None else np.abs(data.offset).max())
        self.columns = Layout(design, data.weights, by_length=not by_row)
        self.matrix = self.columns.packed(team, by_row)
        if not problem.family.least_squares:
            self.loss = problem.family.loss(data.response, data.offset)

    def measure(self, split: Split, team: Team) -> Sample:
        data, family = self.problem.dataset, self.problem.family
        w = split.weights(data)
        weight, anchor = float(w.sum()), int(w.argmax())
        w = w / weight
        mean, variance = np.ascontiguousarray(self.matrix.moments(w, anchor, team))
        rows = int(np.count_nonzero(w))
        sample = Sample(self.problem, self.columns, split, weight, rows, mean, variance, w)
        if not family.least_squares:
            sample.data = self.loss
            if isinstance(self.loss, Cox):
                sample.visible = self.columns.differs(*self.loss.compared(w))
            return self.begin(sample, family.sums(data.response, data.offset, w))
        y = data.response.y if data.offset is None else data.response.y - data.offset
        y = y.reshape(len(w), -1)
        shift, scale = sample.scale_response(*Matrix(len(w), [y]).moments(w, anchor, team)[:, 1:])
        sample.data = Squared(np.ascontiguousarray(((y - shift) / scale * (w > 0)[:, None]).T))
        sample.standardize()
        return sample

    def cross_products(self, sample: Sample, columns: Indices, team: Team) -> Floats:
        assert sample.w is not None
        sums = self.columns.cross_products(columns, sample.w, team)
        return recentred(sums, np.concatenate([[0], sample.centre[columns]]))


def recentred(sums: Floats, by: Floats) -> Floats:
    """Cross products [..., a, b] of the columns x_j - by_j x_0, from those of the x_j."""
    sums = sums - sums[..., :, :1] * by
    sums -= by[:, None] * sums[..., :1, :]
    return sums


class RowRoute(PackedRoute):
    """Tall GLMs: the fits of many folds and alphas share each pass over the rows."""

    def __init__(self, problem: Problem, design: Design, team: Team) -> None:
        super().__init__(problem, design, team, by_row=True)
        self.w = problem.dataset.weights / problem.dataset.weights.sum()
        numbers = 2.5 * (self.matrix.p * problem.outputs) ** 2
        numbers += 0 if self.loss.rowwise else 2 * design.n_rows
        self.batch = int(np.clip(max(6e6, design.stored / 8) // numbers, 1, 36))

    def objective(self, plans: Sequence[Plan], team: Team) -> tuple[Objective, list[Point]]:
        kins = numbered([plan.kin for plan in plans])
        w = plans[0].sample.w if len({plan.sample for plan in plans}) == 1 else self.w
        objective = RowObjective(self.matrix, self.loss, w, len(plans), max(kins) + 1, team)
        pairs = zip(plans, kins, strict=True)
        return objective, [Point(plan.penalty, plan.sample.w, 0, kin) for plan, kin in pairs]


class ColumnRoute(PackedRoute):
    """Wide or sparse designs: a fit touches its working set, and bounds clear the other columns."""

    def __init__(self, problem: Problem, design: Design, fits: float, team: Team) -> None:
        super().__init__(problem, design, team, by_row=False)
        # The sketch costs about 8 passes, and its bounds loosen as the square root of the rows.
        pays = fits >= 8 and self.matrix.n <= 20_000 and self.matrix.n_dense >= 256
        self.sketch = Sketch(self.matrix, team) if pays else None

    def objective(self, plans: Sequence[Plan], team: Team) -> tuple[Objective, list[Point]]:
        sample = plans[0].sample
        point = Point(plans[0].penalty, sample.w)
        return ColumnObjective(self.matrix, sample.data, self.sketch, point, team), [point]

    def paths(
        self, jobs: Sequence[Job], samples: Sequence[Sample], team: Team
    ) -> Iterator[Coefficients]:
        for job, sample in zip(jobs, samples, strict=True):
            yield self._ridge(job, sample, team) or self._descended(job, sample, team)

    def _ridge(self, job: Job, sample: Sample, team: Team) -> Coefficients | None:
        """Plain ridge has two short cuts. The first gives up at about the cost of what follows."""
        if job.alpha > 0 or sample.limits or job.dfmax is not None:
            return None
        if not (sample.lasso_max > 0 and job.lambdas[-1] > 0):
            return None
        wide = ridge.pays(job, sample, self.matrix)
        steps = 25 if wide else 20 + len(job.lambdas)
        fits = lanczos.ridge_path(job, sample, self.columns, steps, team)
        if fits is None and wide:
            return ridge.in_row_space(job, sample, self.columns, self.rounding, team)
        return fits

    def _descended(self, job: Job, sample: Sample, team: Team) -> Coefficients:
        eta = None
        if job.links_suffice and self.matrix.n < self.matrix.p:
            eta = np.zeros((len(job.lambdas), self.problem.outputs, self.matrix.n))
        fits = self.collect(job, sample, next(self.run([self.path(job, sample, 0, eta)], team)))
        return fits if eta is None else sample.with_links(fits, eta)
