"""Wide ridge paths, solved in the space of the rows.

With A the penalized columns, standardized and divided by the roots of their factors, the solution
is A'c for some c. If AA' = LL', ridge on the n columns of L is the same problem, and c = L'^-1 t.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from glmpy.matrix._matrix import Matrix
from glmpy.matrix.layout import Layout
from glmpy.model.coefficients import Coefficients
from glmpy.newton import _path
from glmpy.newton._columns import ColumnObjective
from glmpy.newton._objective import Point
from glmpy.penalty._penalty import Penalty
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.problem import PathJob
from glmpy.solver.route import ending
from glmpy.solver.training_set import TrainingSet

_MOST_ROWS = 2500


def pays(job: PathJob, sample: TrainingSet, x: Matrix) -> bool:
    """Whether AA' and its factors cost less than about ten passes over X for each lambda."""
    passes = (20 + 10 * len(job.lambdas)) * sample.problem.outputs * x.stored
    wide = 2 * x.n <= x.p and x.n <= _MOST_ROWS
    return wide and x.n * x.p * (10 + x.n / 16 + len(job.lambdas) / 2) + x.n**3 < passes


def in_row_space(
    job: PathJob, sample: TrainingSet, layout: Layout, team: Team
) -> Coefficients | None:
    """The path, or None unless every fit passes the KKT check over the original columns."""
    from scipy.linalg import solve_triangular

    assert sample.w is not None
    problem, n, train = sample.problem, layout.n, np.flatnonzero(sample.w)
    factors, free, weight = sample.column_l2, sample.free_columns, sample.ridge_scale

    def chunks() -> Iterator[tuple[slice, Floats]]:
        width = max(40_000 // n, 256)
        for first in range(1, layout.p, width):
            part = slice(first, min(first + width, layout.p))
            yield part, layout.dense_copy(first, part.stop)
            team.check(n * n * width / 16)

    kernel = np.zeros((n, n))
    for part, x in chunks():
        a = x - sample.centre[part]
        a *= weight[part]
        kernel += a @ a.T
    square = kernel[np.ix_(train, train)]
    square.flat[:: len(train) + 1] *= 1 + 1e-11  # centring made it singular
    try:
        factor = np.linalg.cholesky(square)
    except np.linalg.LinAlgError:
        return None

    edge = 1 + len(free)
    z = np.zeros((n, len(free) + len(train)), order="F")
    z[train, len(free) :] = factor
    for k, j in enumerate(free.tolist()):
        z[:, k] = (layout.dense_copy(j, j + 1)[:, 0] - sample.centre[j]) * sample.scale[j]
    scale, l2 = np.ones(z.shape[1] + 1), np.full(z.shape[1] + 1, 1 / sample.ridge_divisor)
    scale[0], l2[:edge] = problem.intercept, 0
    unit = np.sqrt(np.concatenate([[1], sample.w @ z**2]))
    point = Point(
        Penalty(problem.outputs, problem.family.tied, 0 * scale, scale, unit, l2, l2), sample.w
    )
    objective = ColumnObjective(Matrix(n, [z]), sample.data, None, point, team)
    start = np.zeros((problem.outputs, len(scale)))
    start[:, 0] = sample.null[:, 0] + sample.null @ sample.centre
    start[:, 1:edge] = sample.null[:, free] / sample.scale[free]
    # A residual of r in each of n coordinates is at most sqrt(n) r in any original one.
    certificate = sample.certificate()
    tighter = certificate.tightened(np.sqrt(len(train) * problem.outputs * max(factors.max(), 1)))
    path = _path.Path(
        objective, point, start, np.inf, job.lambdas, 0, np.inf, tighter, ending(job, sample),
        len(scale), problem.options.maxit,
    )  # fmt: skip
    _path.run(objective, [path])
    used, values, loss, _, status = path.results()
    if status.any():
        return None

    shape = values.shape[1:]
    t = np.zeros((len(scale), values[0].size))
    t[used] = values.reshape(len(used), -1)
    c = np.zeros((n, t.shape[1]))
    c[train] = solve_triangular(factor, t[edge:], trans="T", lower=True, check_finite=False)
    eta = np.ascontiguousarray((t[0] + z[:, : len(free)] @ t[1:edge] + kernel @ c).T)
    eta = eta.reshape(*shape, n)
    r = _loss_gradient(sample, eta).reshape(-1, n).T
    lambdas = job.lambdas[: shape[0]]
    # A penalized column's KKT residual is its product with r + lambda c.
    pulled = r + c * np.repeat(lambdas / sample.ridge_divisor, shape[1])
    kkt = np.abs(np.vstack([r.sum(axis=0) * problem.intercept, z[:, : len(free)].T @ r]))
    per_unit = (kkt / sample.unit[np.r_[0, free], None]).max(axis=0)
    kkt = kkt.max(axis=0)

    # Where only links are wanted, the norm of those products stands in for the largest.
    first = shape[0] - 1 if job.links_suffice else 0
    bounded, exact = slice(first * shape[1]), slice(first * shape[1], None)
    squares = (pulled[:, bounded] * (kernel @ pulled[:, bounded])).sum(axis=0)
    kkt[bounded] = np.maximum(kkt[bounded], np.sqrt(np.abs(squares) * factors.max()))
    by_norm = np.sqrt(np.abs(squares)) * (np.sqrt(factors) / sample.unit).max()
    by_rows = np.sqrt((1 / sample.w[train]) @ pulled[train, bounded] ** 2)
    per_unit[bounded] = np.maximum(per_unit[bounded], np.minimum(by_norm, by_rows))
    b, c, t = np.empty((layout.p, t[0, exact].size)), c[:, exact], t[:, exact]
    both = np.hstack([c, pulled[:, exact]])
    sums, penalized = both.sum(axis=0), sample.usable_scale * (factors > 0)
    for part, x in chunks():
        products = x.T @ both
        products -= sample.centre[part, None] * sums
        np.multiply(products[:, : c.shape[1]], weight[part, None], out=b[part])
        b[part] *= weight[part, None]  # its square could overflow
        residual = np.abs(products[:, c.shape[1] :] * penalized[part, None])
        kkt[exact] = np.maximum(kkt[exact], residual.max(axis=0))
        residual /= sample.unit[part, None]
        per_unit[exact] = np.maximum(per_unit[exact], residual.max(axis=0))
    kkt[exact] *= sample.widest
    kkt, per_unit = (np.linalg.norm(v.reshape(shape), axis=1) for v in (kkt, per_unit))
    if not certificate.passes(lambdas, kkt, per_unit * sample.widest):
        return None
    b[free] = t[1:edge] * sample.scale[free, None]
    b[0] = t[0] - sample.centre[1:] @ b[1:]
    records = loss[first:], kkt[first:], status[first:]
    fits = sample.to_user((np.arange(layout.p), b.reshape(layout.p, -1, shape[1]), *records), False)
    return sample.with_links(fits, eta) if job.links_suffice else fits


def _loss_gradient(sample: TrainingSet, eta: Floats) -> Floats:
    """It adds the offset to eta, if the loss expects one."""
    offset, r = sample.problem.dataset.offset, np.empty_like(eta)
    if offset is not None and not sample.problem.family.least_squares:
        eta += offset.T
    sample.data.values(eta, sample.w, r)
    return r
