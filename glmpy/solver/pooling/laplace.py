"""The Laplace marginal likelihood of pooled levels, near a fit and with its other terms held.

With `v` each term's variance over the dispersion `phi`, minus twice its logarithm is

    min_u (2 loss(u) + |u|^2 / v) / phi + count log(phi) + log det(I + v H),

where H is the loss's Hessian in the levels' effects u. A term's own block of H is diagonal, so the
largest term is eliminated exactly, and only the levels of the others need a matrix.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.matrix._gram import Gram
from glmpy.matrix._matrix import Matrix
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.size import check_size
from glmpy.solver.pooling.sums import LevelSums, block_diagonal

_SOLVED = 1e-10  # of a residual; differences of modes are divided by small steps
_SPARSE_ROW = 4  # entries in an average row; with more, a sparse factor fills in


class Curvature:
    """H, given each coordinate's term and the number of coordinates that a level has."""

    def __init__(self, hessian: Any, term: Indices, classes: int) -> None:
        self.term, self.largest = term, int(np.bincount(term).argmax())
        self.own = slice(*np.searchsorted(term, [self.largest, self.largest + 1]))
        self.others = np.flatnonzero(term != self.largest)
        self.diagonal, self._rotation = hessian.diagonal()[self.own], None
        if classes > 1:
            self.diagonal, self._rotation = _diagonalized(hessian[self.own, self.own], classes)
        if len(self.others):
            rows = hessian[self.others]
            cross = rows[:, self.own] if classes == 1 else rows[:, self.own] @ self._rotation
            self.cross, self.rest = scipy.sparse.csr_array(cross), rows[:, self.others]

    @cached_property
    def _squares(self) -> Any:
        return self.cross.power(2)

    def _gains(self, v: Floats) -> Floats:
        """The diagonal of (H + 1 / v)^-1 over the largest term alone."""
        return v[self.largest] / (1 + v[self.largest] * self.diagonal)

    def _left(self, v: Floats) -> Floats:
        """The diagonal of what its elimination leaves of the others' block."""
        return np.maximum(self.rest.diagonal() - self._squares @ self._gains(v), 0)

    def solve(self, v: Floats, b: Floats) -> Floats:
        """(H + 1 / v)^-1 b, which is 0 where v is."""
        gains, result = self._gains(v)[:, None], np.empty_like(b)
        own = b[self.own] if self._rotation is None else self._rotation.T @ b[self.own]
        if len(self.others):
            sides = b[self.others] - self.cross @ (gains * own)
            result[self.others] = np.column_stack([self._solve_rest(v, side) for side in sides.T])
            own = own - self.cross.T @ result[self.others]
        result[self.own] = gains * own if self._rotation is None else self._rotation @ (gains * own)
        return result

    def _solve_rest(self, v: Floats, b: Floats) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        variances, gains, back = v[self.term[self.others]], self._gains(v), self.cross.T
        prior = 1 / (1 + variances * self._left(v))
        scale = np.sqrt(variances * prior)  # which makes the diagonal 1

        def times(z: Floats) -> Floats:
            u = scale * z
            return prior * z + scale * (self.rest @ u - self.cross @ (gains * (back @ u)))

        operator = LinearOperator(self.rest.shape, times, dtype=np.float64)
        return scale * cg(operator, scale * b, rtol=_SOLVED)[0]

    def rough_log_det(self, v: Floats) -> tuple[float, Floats]:
        """log det(I + v H) and its gradient, as if the elimination left a diagonal."""
        own = 1 + v[self.largest] * self.diagonal
        value, slopes = np.log(own).sum(), np.zeros(len(v))
        if len(self.others):
            term, left = self.term[self.others], self._left(v)
            rest = 1 + v[term] * left
            value += np.log(rest).sum()
            slopes += np.bincount(term, left / rest, len(v))
            slopes[self.largest] = -(v[term] / rest) @ (self._squares @ own**-2)
        slopes[self.largest] += (self.diagonal / own).sum()
        return float(value), slopes

    def log_det(self, v: Floats, memory_limit: int) -> float:
        from scipy.linalg import cholesky
        from scipy.sparse.linalg import splu

        value = float(np.log1p(v[self.largest] * self.diagonal).sum())
        if not (m := len(self.others)):
            return value
        roots, gains = np.sqrt(v[self.term[self.others]]), self._gains(v)
        scale = scipy.sparse.diags_array(roots)
        rest, cross = scipy.sparse.eye_array(m) + scale @ self.rest @ scale, scale @ self.cross
        if (room := 2 * _SPARSE_ROW * m - rest.nnz) >= _fewest_products(cross):
            taken = cross @ scipy.sparse.diags_array(gains) @ cross.T
            if taken.nnz <= room:  # as when the terms are nested
                pivots = splu((rest - taken).tocsc(), "MMD_AT_PLUS_A", 0).U.diagonal()
                return value + float(np.log(np.abs(pivots)).sum())
        check_size(m, m, 16 * m * m, memory_limit, "The table that learns crossed terms' sd")
        rows = Matrix(len(gains), [], csr=cross.T.tocsr())
        dense, rest = -Gram(rows).compute(gains, None, 1, Team())[0, 1:, 1:], rest.tocoo()
        dense[rest.row, rest.col] += rest.data
        factor = cholesky(dense.T, lower=True, overwrite_a=True, check_finite=False)
        return value + 2 * float(np.log(factor.diagonal()).sum())


def _fewest_products(x: Any) -> float:
    """A lower bound on the entries of xx', for a CSR x: a row has those of its average column."""
    lengths = np.diff(x.indptr)
    return float((np.bincount(x.indices)[x.indices] / lengths.repeat(lengths)).sum())


def _diagonalized(hessian: Any, classes: int) -> tuple[Floats, Any]:
    """The eigenvalues and eigenvectors of a matrix with a block for each level."""
    levels, entries = hessian.shape[0] // classes, hessian.tocoo()
    blocks = np.zeros((levels, classes, classes))
    blocks.reshape(-1, classes)[entries.row, entries.col % classes] = entries.data
    values, vectors = np.linalg.eigh(blocks)
    return np.maximum(values.ravel(), 0), block_diagonal(vectors)


@dataclass(frozen=True)
class Marginal:
    """The criterion, with the loss taken as quadratic about the effects `u` of a fit."""

    sums: LevelSums
    curvature: Curvature
    u: Floats
    misfit: float  # twice the loss there, and the ridge on the other terms
    count: float
    unfitted: float  # the share of H that is left once the other terms' ridge fit has its part

    @property
    def responses(self) -> int:
        return self.u.shape[1]

    def mode(self, v: Floats) -> Floats:
        return self.curvature.solve(v, self._pull)

    @cached_property
    def _pull(self) -> Floats:
        return self.sums.hessian @ self.u - self.sums.gradient

    def at(self, v: Floats, phi: float) -> tuple[float, Floats, float]:
        """Its value with the rough determinant, and its slopes in v and in log(phi)."""
        step = self.mode(v) - self.u
        gradient = self.sums.gradient + self.sums.hessian @ step  # -u / v, even where v is 0
        squares = np.bincount(self.curvature.term, np.square(gradient).sum(axis=1), len(v))
        ridge = np.square(self.u + step).sum(axis=1) @ _reciprocal(v)[self.curvature.term]
        misfit = (self.misfit + np.vdot(step, gradient + self.sums.gradient) + ridge) / phi
        log_det, slopes = self.curvature.rough_log_det(self.unfitted * v)
        value = misfit + self.count * np.log(phi) + self.responses * log_det
        return value, self.responses * self.unfitted * slopes - squares / phi, self.count - misfit


def _reciprocal(v: Floats) -> Floats:
    return 1 / np.where(v > 0, v, np.inf)
