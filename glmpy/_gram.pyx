"""Weighted cross products X'WX, summed over tiles of rows."""

from libc.math cimport sqrt
from libc.stdint cimport int64_t

from ._blas cimport gemm, syrk
from ._kernels cimport axpy, fill
from ._matrix cimport Compressed
from ._runtime cimport share

import numpy as np

cdef enum:
    TILE = 256
    LD = TILE + 8  # a power of two would map a tile's columns to the same cache sets


cdef class Gram(Task):
    """Cross products of one matrix's columns under non-negative weights."""

    def __init__(self, Matrix x):
        self.x = x

    def compute(self, const double[::1] w, const size[::1] rows, Team team):
        """X'WX over `rows` (all if None), with unit weights if `w` is None."""
        cdef double[:, ::1] out = np.empty((self.x.p, self.x.p))
        cdef size count = self.x.n if rows is None else rows.shape[0]
        cdef const size* chosen = NULL if rows is None or count == 0 else &rows[0]
        cdef const double* weights = NULL if w is None else &w[0]
        with nogil:
            self.of_rows(team, weights, chosen, count, &out[0, 0])
        return out.base

    cdef int of_rows(
        self, Team team, const double* w, const size* rows, size count, double* out
    ) except -1 nogil:
        """All p x p entries. Sparse columns are read by row and stay sparse."""
        self._w, self._rows, self._count, self._columns = w, rows, count, NULL
        self._width, self._order, self._known = self.x.n_dense, self.x.p, 0
        self._out, self._ld = out, self.x.p
        return self._launch(team)

    cdef int of_columns(
        self, Team team, const double* w, const size* columns, size width, size known,
        double* out, size ld
    ) except -1 nogil:
        """Extend the cross products of columns[:known] to those of columns[:width]."""
        self._w, self._rows, self._count, self._columns = w, NULL, self.x.n, columns
        self._width, self._order, self._known = width, width, known
        self._out, self._ld = out, ld
        return self._launch(team)

    cdef int correct(self, Loss loss, double* scratch, const double* w) except -1 nogil:
        """Subtract (MX)'MX from the new entries of the last product, for the loss's M.

        If MX would be larger than X, the product stays as an upper bound. The intercept, which
        such a loss ignores, keeps a little curvature so that steps stay finite.
        """
        cdef size m = self._order, known = self._known, rank = loss.rank, n = self.x.n, i, j
        if rank == 0 or rank * m > max(self.x.stored, 4_000_000):
            return 0
        self.reserve(&self._factor, n + (rank + m - known) * m, sizeof(double))
        cdef double* mx = self._factor + n
        cdef double* square = mx + rank * m
        for j in range(m):
            self.x.read(j if self._columns == NULL else self._columns[j],
                        NULL, 0, n, NULL, self._factor)
            loss.factor(scratch, w, self._factor, mx + j * rank)
        fill(m * (m - known), 0, square)
        if known:
            gemm(b"TN", m, m - known, rank, mx, rank, mx + known * rank, rank, 0, square, m)
        else:
            syrk(m, rank, mx, rank, square, m)
        for j in range(known, m):
            for i in range(j + 1):
                self._out[i + j * self._ld] -= square[i + (j - known) * m] * (
                    1 if (j if self._columns == NULL else self._columns[j]) else 1 - 1e-6
                )
                self._out[j + i * self._ld] = self._out[i + j * self._ld]
        return 0

    cdef int _launch(self, Team team) except -1 nogil:
        cdef size m = self._order, fresh = m - self._known, i, j
        # Each helper sums into its own copy, which must stay small beside its share of the rows.
        cdef int parts = team.parts_for(self._count * self._width * (1.0 + fresh / 16.0) / 4), part
        parts = max(1, min(parts, self._count // max(fresh, 32)))
        self._stride = 2 * LD * self._width + (m * fresh if parts > 1 else 0)
        if parts * self._stride > self._scratch_size:
            self._scratch_size = parts * self._stride * 5 // 4
            self.reserve(&self._scratch, self._scratch_size, sizeof(double))
        team.run(self, parts)
        for j in range(self._known, m):
            for part in range(1, parts):
                axpy(j + 1, 1, self._scratch + (part + 1) * self._stride - (m - j) * m,
                     self._out + j * self._ld)
            for i in range(j):
                self._out[j + i * self._ld] = self._out[i + j * self._ld]
        return 0

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        cdef size first = share(self._count, part, parts), end = share(self._count, part + 1, parts)
        cdef size width = self._width, known = self._known, m = self._order, count, i, j
        cdef double* tile = self._scratch + part * self._stride
        cdef double* out = tile + 2 * LD * width if part else self._out + known * self._ld
        cdef size ld = m if part else self._ld
        cdef double roots[TILE]
        cdef double* root = NULL if self._w == NULL else roots
        for j in range(m - known):
            fill(m, 0, out + j * ld)
        while first < end and not team.halted(part, TILE * m * (1 + (width - known) / 16)):
            count = min(<size>TILE, end - first)
            if root != NULL:
                for i in range(first, first + count):
                    root[i - first] = sqrt(self._w[i if self._rows == NULL else self._rows[i]])
            for j in range(width):
                self.x.read(j if self._columns == NULL else self._columns[j],
                            self._rows, first, count, root, tile + j * LD)
            if known:
                gemm(b"TN", width, width - known, count,
                     tile, LD, tile + known * LD, LD, 1, out, ld)
            else:
                syrk(width, count, tile, LD, out, ld)
            if m > width:
                self._add_sparse(first, count, root, tile, out, ld)
            first += count
        return 0

    cdef void _add_sparse(
        self, size first, size count, const double* root, double* tile, double* out, size ld
    ) noexcept nogil:
        cdef const Compressed* s = &self.x.by_row
        cdef size width = self._width, i, j, row
        cdef double* dense_row = tile + LD * width
        cdef double* target
        cdef double scale
        cdef int64_t e, f
        for i in range(count):
            row = first + i if self._rows == NULL else self._rows[first + i]
            scale = 1 if root == NULL else root[i]
            for j in range(width):
                dense_row[j] = tile[i + j * LD]
            for e in range(s.start[row], s.start[row + 1]):
                target = out + (width + s.index[e]) * ld
                axpy(width, scale * s.value[e], dense_row, target)
                for f in range(s.start[row], e + 1):
                    target[width + s.index[f]] += scale * scale * s.value[e] * s.value[f]
