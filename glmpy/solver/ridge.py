"""Wide ridge paths, solved in the space of the rows.

With A the penalized columns, standardized and divided by the roots of their factors, the solution
is A'c for some c. If AA' = LL', ridge on the n columns of L is the same problem, and c = L'^-1 t.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmpy.matrix._matrix import Matrix
from glmpy.matrix.layout import Layout
from glmpy.model.coefficients import Coefficients
from glmpy.newton import _path
from glmpy.newton._columns import ColumnObjective
from glmpy.newton._objective import Point
from glmpy.penalty._penalty import Penalty
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.solver.problem import PathJob
from glmpy.solver.route import ending
from glmpy.solver.training_set import TrainingSet

_MOST_ROWS = 2500  # AA' and its factor then take 100 MB
_MOST_ROWS_KEPT = 600  # by each fold, for when its grid is extended
_JITTER = 1e-11  # of the diagonal of AA', which centring made singular


@dataclass(eq=False)
class Kernel:
    """AA' over all rows, for so many `paths` with this sample's penalty, whatever their weights."""

    sample: TrainingSet
    layout: Layout
    team: Team
    paths: int
    _products: Floats | None = None

    def products(self) -> Floats:
        if self._products is None:
            self._products, weight = np.zeros((self.layout.n,) * 2), self.sample.ridge_scale
            for part, x in _chunks(self.layout, self.team):
                a = x - self.sample.centre[part]
                a *= weight[part]
                self._products += a @ a.T
        return self._products


def _chunks(layout: Layout, team: Team) -> Iterator[tuple[slice, Floats]]:
    width = max(200_000 // layout.n, 256)
    for first in range(1, layout.p, width):
        part = slice(first, min(first + width, layout.p))
        yield part, layout.dense_copy(first, part.stop)
        team.check(layout.n**2 * width / 16)


def pays(job: PathJob, sample: TrainingSet, x: Matrix, kernel: Kernel) -> bool:
    """Whether AA' and its factors cost less than about ten passes over X for each lambda."""
    if sample.pooling is not None:  # here, every ridge scales with lambda
        return False
    if job.audited:  # and the gradient is in other coordinates
        return False
    passes = (20 + 10 * len(job.lambdas)) * sample.problem.outputs * x.stored
    wide = 2 * x.n <= x.p and x.n <= _MOST_ROWS
    in_columns = x.n * x.p * ((10 + x.n / 16) / kernel.paths + len(job.lambdas) / 2)
    in_rows = x.n**3 * min((2 + len(job.lambdas)) / 16, 1)
    return wide and in_columns + in_rows < passes


def in_row_space(job: PathJob, sample: TrainingSet, kernel: Kernel) -> Coefficients | None:
    """The path, or None unless every fit passes the KKT check over the original columns."""
    try:
        space = _RowSpace(sample, kernel)
    except np.linalg.LinAlgError:
        return None
    used, values, loss, _, status = space.path(job).results()
    if status.any():
        return None
    layout, (fits, outputs) = kernel.layout, values.shape[1:]
    lambdas, first = job.lambdas[:fits], fits - 1 if job.links_suffice else 0
    t, c, eta = space.expand(used, values)
    r = _loss_gradient(sample, eta).reshape(-1, layout.n).T
    # A penalized column's KKT residual is its product with r + lambda c.
    pulled = r + c * np.repeat(lambdas / sample.ridge_divisor, outputs)

    # Where only links are wanted, a bound on those products stands in for the largest.
    bounded, exact = slice(first * outputs), slice(first * outputs, None)
    b, residuals = space.in_columns(t[:, exact], c[:, exact], pulled[:, exact])
    residuals = np.hstack([space.bound(pulled[:, bounded]), residuals])
    residuals = np.maximum(residuals, space.free_residuals(r))
    residuals[0, exact] *= sample.widest
    kkt, per_unit = np.linalg.norm(residuals.reshape(2, fits, outputs), axis=2)
    if not sample.certificate().passes(lambdas, kkt, per_unit * sample.widest):
        return None
    records = loss[first:], kkt[first:], status[first:]
    path = sample.to_user((np.arange(layout.p), b.reshape(layout.p, -1, outputs), *records), False)
    return sample.with_links(path, eta) if job.links_suffice else path


class _RowSpace:
    """Arrays have a column for each fit and output. KKT residuals have two rows: the largest, and
    the largest for a column of unit size.
    """

    def __init__(self, sample: TrainingSet, kernel: Kernel) -> None:
        assert sample.w is not None
        layout = kernel.layout
        self.sample, self.layout, self.team, self.w = sample, layout, kernel.team, sample.w
        self.train, self.free = np.flatnonzero(sample.w), sample.free_columns
        self.weight = sample.ridge_scale
        both: tuple[Floats, Floats] = sample.prepared or self._factored(kernel.products())
        self.kernel, self.factor = both
        if layout.n <= _MOST_ROWS_KEPT:
            sample.prepared = both
        self.z = np.zeros((layout.n, len(self.free)), order="F")  # the free columns
        for k, j in enumerate(self.free.tolist()):
            self.z[:, k] = (layout.dense_copy(j, j + 1)[:, 0] - sample.centre[j]) * sample.scale[j]

    def _factored(self, kernel: Floats) -> tuple[Any, Any]:
        """AA' over all rows, and L over the training rows."""
        square = kernel[np.ix_(self.train, self.train)]
        square.flat[:: len(square) + 1] *= 1 + _JITTER
        return kernel, np.linalg.cholesky(square)

    def path(self, job: PathJob) -> _path.Path:
        """Ridge on the intercept, the free columns and L, solved."""
        sample, problem, free = self.sample, self.sample.problem, self.free
        z = np.zeros((self.layout.n, len(free) + len(self.train)), order="F")
        z[:, : len(free)], z[self.train, len(free) :] = self.z, self.factor
        scale, l2 = np.ones(z.shape[1] + 1), np.full(z.shape[1] + 1, 1 / sample.ridge_divisor)
        scale[0], l2[: 1 + len(free)] = problem.intercept, 0
        unit = np.sqrt(np.concatenate([[1], self.w @ z**2]))
        penalty = Penalty(problem.outputs, problem.family.tied, 0 * scale, scale, unit, l2, l2)
        point = Point(penalty, self.w)
        objective = ColumnObjective(Matrix(len(z), [z]), sample.data, None, point, self.team)
        start = np.zeros((problem.outputs, len(scale)))
        start[:, 0] = sample.null[:, 0] + sample.null @ sample.centre
        start[:, 1 : 1 + len(free)] = sample.null[:, free] / sample.scale[free]
        # A residual of r in each of n coordinates is at most sqrt(n) r in any original one.
        growth = np.sqrt(len(self.train) * problem.outputs * max(sample.column_l2.max(), 1))
        path = _path.Path(
            objective, point, start, lambdas=job.lambdas, alpha=0, ending=ending(job, sample),
            certificate=sample.certificate().tightened(growth), maxit=problem.options.maxit,
        )  # fmt: skip
        _path.run(objective, [path])
        return path

    def expand(self, used: Indices, values: Floats) -> tuple[Floats, Floats, Floats]:
        """From that path: the unpenalized coefficients, c, and eta[fit, output, row]."""
        from scipy.linalg import solve_triangular

        edge = 1 + len(self.free)
        t = np.zeros((edge + len(self.train), values[0].size))
        t[used] = values.reshape(len(used), -1)
        c = np.zeros((self.layout.n, t.shape[1]))
        c[self.train] = solve_triangular(self.factor, t[edge:], "T", lower=True, check_finite=False)
        eta = np.ascontiguousarray((t[0] + self.z @ t[1:edge] + self.kernel @ c).T)
        return t[:edge], c, eta.reshape(*values.shape[1:], -1)

    def free_residuals(self, r: Floats) -> Floats:
        slopes = np.vstack([r.sum(axis=0) * self.sample.problem.intercept, self.z.T @ r])
        return _largest(slopes, self.sample.unit[np.r_[0, self.free]])

    def bound(self, pulled: Floats) -> Floats:
        """On the penalized columns' residuals, from their norm or from the rows'."""
        roots = np.sqrt(self.sample.column_l2)
        norm = np.sqrt(np.abs((pulled * (self.kernel @ pulled)).sum(axis=0)))
        by_rows = np.sqrt((1 / self.w[self.train]) @ pulled[self.train] ** 2)
        per_unit = np.minimum(norm * (roots / self.sample.unit).max(), by_rows)
        return np.array([norm * roots.max(), per_unit])

    def in_columns(self, t: Floats, c: Floats, pulled: Floats) -> tuple[Floats, Floats]:
        """The coefficients, and the penalized columns' residuals, in one pass over X."""
        sample, count, both = self.sample, c.shape[1], np.hstack([c, pulled])
        b, residuals = np.empty((self.layout.p, count)), np.zeros((2, count))
        sums, penalized = both.sum(axis=0), sample.usable_scale * (sample.column_l2 > 0)
        for part, x in _chunks(self.layout, self.team):
            products = x.T @ both
            products -= sample.centre[part, None] * sums
            np.multiply(products[:, :count], self.weight[part, None], out=b[part])
            b[part] *= self.weight[part, None]  # its square could overflow
            slopes = products[:, count:] * penalized[part, None]
            residuals = np.maximum(residuals, _largest(slopes, sample.unit[part]))
        b[self.free] = t[1:] * sample.scale[self.free, None]
        b[0] = t[0] - sample.centre[1:] @ b[1:]
        return b, residuals


def _largest(slopes: Floats, units: Floats) -> Floats:
    sizes = np.abs(slopes)
    return np.array([sizes.max(axis=0), (sizes / units[:, None]).max(axis=0)])


def _loss_gradient(sample: TrainingSet, eta: Floats) -> Floats:
    """It adds the offset to eta, if the loss expects one."""
    offset, r = sample.problem.dataset.offset, np.empty_like(eta)
    if offset is not None and sample.y_shift is None:
        eta += offset.T
    sample.data.values(eta, sample.w, r)
    return r
