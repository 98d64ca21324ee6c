"""Least-squares ridge paths, all from one Krylov space.

With A the columns, standardized and divided by the roots of their factors, each fit solves
(A'WA + lambda) t = A'Wy. Lanczos's basis for that does not depend on lambda, and each fit's
residual is a known multiple of the next basis vector, whether or not the basis stays orthogonal.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmpy.matrix.layout import Layout
from glmpy.model.coefficients import Audit, Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.problem import PathJob
from glmpy.solver.route import ending
from glmpy.solver.training_set import TrainingSet

_MOST_ENTRIES = 4e6  # in a basis and its links, or a quarter of the design's if that is more


class _Krylov:
    """One space for each output, grown in step. Arrays are [output, ...]."""

    def __init__(self, sample: TrainingSet, layout: Layout, shifts: Floats) -> None:
        assert sample.w is not None
        self.layout, self.w, self.centre, self.shifts = layout, sample.w, sample.centre, shifts
        self.loss = sample.data
        self.roots, self.weight = np.sqrt(sample.column_l2), sample.ridge_scale
        self.following = -self.gradient(np.zeros((sample.problem.outputs, layout.n)))
        self.basis: list[Floats] = []
        self.links: list[Floats] = []  # A times the basis
        self.diagonal: list[Floats] = []
        self.norms: list[Floats] = []
        # [lambda, output]: the last pivots of the tridiagonal systems, and those multiples
        self.pivot, self.multiple = np.full((1, 1), np.inf), np.ones((1, 1))

    def gradient(self, eta: Floats) -> Floats:
        """The loss's, with respect to t."""
        r = np.empty((1, *eta.shape))
        self.loss.values(eta[None], self.w, r)
        return self._back(r[0])

    def _back(self, r: Floats) -> Floats:
        products = self.layout.products(r)
        return self.weight * (products - products[:, :1] * self.centre)

    def grow(self) -> None:
        norm = np.linalg.norm(self.following, axis=1)
        v = self.following / np.where(self.following.any(axis=1), norm, 1)[:, None]
        b = v * self.weight
        b[:, 0] = -(b @ self.centre)
        eta = self.layout.link(b)
        along = np.einsum("ki,ki->k", eta * self.w, eta)
        self.following = self._back(eta * self.w) - along[:, None] * v
        if self.basis:
            self.following -= norm[:, None] * self.basis[-1]
        self.pivot = along + self.shifts - norm * (norm / self.pivot)
        self.multiple = self.multiple * (norm / self.pivot)
        self.basis.append(v)
        self.links.append(eta)
        self.diagonal.append(along)
        self.norms.append(norm)

    def residuals(self, units: Floats | float = 1.0) -> Floats:
        """Each fit's largest KKT residual in a column, in these units."""
        largest = np.abs(self.following * (self.roots / units)).max(axis=1)
        return np.hypot.reduce(self.multiple * largest, axis=1, initial=0)

    def coordinates(self) -> Floats:
        """[output, lambda, basis vector]"""
        solutions = []
        for diagonal, norms in zip(
            *np.transpose([self.diagonal, self.norms], (0, 2, 1)), strict=True
        ):
            values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(norms[1:], -1))
            solutions.append((norms[0] * vectors[0] / (values + self.shifts)) @ vectors.T)
        return np.array(solutions)


def ridge_path(
    job: PathJob, sample: TrainingSet, layout: Layout, steps: int, team: Team
) -> Coefficients | None:
    """The path, or None if it has unpenalized columns or needs over `steps` basis vectors."""
    problem, certificate = sample.problem, sample.certificate()
    if not problem.family.least_squares or len(sample.free_columns):
        return None
    if not certificate.resolves(job.lambdas[-1]):
        return None
    stored = problem.dataset.design.stored
    room = max(_MOST_ENTRIES, stored / 4) / (problem.outputs * (layout.p + layout.n))
    with np.errstate(all="ignore"):  # an overflow fails the check
        space = _Krylov(sample, layout, job.lambdas[:, None] / sample.ridge_divisor)
        for _ in range(int(min(steps, room))):
            space.grow()
            team.check(2 * problem.outputs * stored)
            kkt = space.residuals() * sample.widest
            if certificate.passes(job.lambdas, kkt, space.residuals(sample.unit) * sample.widest):
                return _fits(job, sample, space, kkt, team)
    return None


def _fits(
    job: PathJob, sample: TrainingSet, space: _Krylov, kkt: Floats, team: Team
) -> Coefficients:
    t = space.coordinates()
    eta = np.ascontiguousarray((t @ np.stack(space.links, axis=1)).swapaxes(0, 1))
    loss = sample.data.values(eta, space.w)
    rule = ending(job, sample)
    end = rule.length(loss) if rule else len(loss)
    kept = slice(end - 1 if job.links_suffice else 0, end)
    b = np.empty((space.layout.p, end - kept.start, len(t)))
    for k in range(len(t)):
        b[:, :, k] = (np.array([v[k] for v in space.basis]) * space.weight).T @ t[k, kept].T
    b[0] = -np.tensordot(sample.centre[1:], b[1:], 1)
    records = loss[kept], kkt[kept], np.zeros(b.shape[1], np.int8)
    fits = sample.to_user((np.arange(len(b)), b, *records), False)
    if job.audited:
        gradient = space.layout.given(space.gradient(eta[end - 1]) * space.roots)
        fits = replace(fits, audit=Audit(len(space.basis), gradient))
    team.fits_done += end
    return sample.with_links(fits, eta[:end]) if job.links_suffice else fits
