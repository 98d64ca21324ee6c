"""Weighted cross products X'WX, summed over tiles of rows."""

from libc.math cimport sqrt

from glmpy.runtime._blas cimport gemm, syrk
from glmpy.runtime._kernels cimport axpy, fill
from glmpy.matrix._entries cimport list_row
from glmpy.runtime._team cimport share

import numpy as np

cdef enum:
    TILE = 256  # rows for each cell, which is enough for BLAS to reach its speed
    LARGEST_TILE = 4096
    SHORT = 6  # values, which a call to a vector kernel would take longer over


cdef class Gram(Task):
    """Cross products of one matrix's columns under non-negative weights."""

    def __init__(self, Matrix x):
        self.x = x

    def compute(self, const double[::1] w, const size[::1] cell, size cells, Team team,
                const double[:, ::1] origins=None):
        """X'WX over the rows of each cell, with unit weights if `w` is None.

        A row whose cell is negative is left out; with no `cell`, all rows are in one. A cell's
        dense columns are taken less origins[cell, column].
        """
        cdef double[:, :, ::1] out = np.empty((cells, self.x.p, self.x.p))
        self._begin(NULL, NULL, self.x.n_dense, self.x.p, 0, &out[0, 0, 0], self.x.p)
        if w is not None:
            self._w = &w[0]
        if cell is not None:
            self._cell, self._cells = &cell[0], cells
        if origins is not None:
            self._origins = &origins[0, 0]
        with nogil:
            self._launch(team)
        return out.base

    def head(self, const double[::1] w, const size[::1] place, size depth, Team team):
        """[a, b] of X'WX for b < depth, once column j is moved to place[j].

        The places below `depth` keep their columns' order, and hold all the dense ones and steps.
        """
        cdef double[:, ::1] out = np.empty((self.x.p, depth))
        self._begin(&w[0], NULL, self.x.n_dense, self.x.p, 0, &out[0, 0], depth)
        self._place, self._depth = &place[0], depth
        with nogil:
            self._launch(team)
        return out.base

    cdef int of_rows(self, Team team, const double* w, double* out) except -1 nogil:
        """All p x p entries. Sparse and coded columns are read by row."""
        self._begin(w, NULL, self.x.n_dense, self.x.p, 0, out, self.x.p)
        return self._launch(team)

    cdef int of_columns(
        self, Team team, const double* w, const size* columns, size width, size known,
        double* out, size ld
    ) except -1 nogil:
        """Extend the cross products of columns[:known] to those of columns[:width]."""
        self._begin(w, columns, width, width, known, out, ld)
        return self._launch(team)

    cdef void _begin(
        self, const double* w, const size* columns, size width, size order, size known,
        double* out, size ld
    ) noexcept nogil:
        self._w, self._columns, self._cell, self._cells = w, columns, NULL, 1
        self._origins, self._place, self._depth = NULL, NULL, order
        self._width, self._order, self._known, self._out, self._ld = width, order, known, out, ld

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
        cdef size n = self.x.n, m = self._order, fresh = m - self._known, i, j, k
        cdef size depth = self._depth, sums = self._cells * depth * fresh
        cdef double* out
        # Each helper sums into its own copy, which must stay small beside its share of the rows.
        cdef double entries = self.x.stored / <double>n - self._width if m > self._width else 0
        cdef double row = self._width * (1 + (self._width - self._known) / 16.0) / 4 + entries * (
            4 + entries + self._width / 4.0
        )
        cdef int parts = team.parts_for(n * row), part
        parts = <int>max(1, min(parts, n // 32, n * (self._width + entries * entries) / sums))
        self._tile = min(TILE * self._cells, LARGEST_TILE, n)
        self._stride = (self._tile + 9) * (self._width + 1) + self._cells + 1 + sums * (parts > 1)
        self._stride += 2 * (m + 1)
        if parts * self._stride > self._scratch_size:
            self._scratch_size = parts * self._stride * 5 // 4
            self.reserve(&self._scratch, self._scratch_size, sizeof(double))
        team.run(self, parts)
        for k in range(self._cells):
            out = self._out + k * m * self._ld
            for j in range(self._known, m):
                for part in range(1, parts):
                    axpy(min(j + 1, depth), 1, self._scratch + (part + 1) * self._stride - sums
                         + (k * fresh + j - self._known) * depth, out + j * self._ld)
                for i in range(j if j < depth else 0):
                    out[j + i * self._ld] = out[i + j * self._ld]
            if self._columns == NULL:
                self._accumulate(out)
        return 0

    cdef void _accumulate(self, double* out) noexcept nogil:
        """From the products of bins to those of steps, each of which holds the later bins too."""
        cdef size ld = self._ld, first, last, i, j, k
        for k in range(self.x.n_steps):
            first = self.x.first_coded + self.x.steps[k, 0]
            first = self._place[first] if self._place else first
            last = first + self.x.steps[k, 1] - self.x.steps[k, 0] - 1
            for j in range(last, first, -1):
                axpy(self._depth, 1, out + j * ld, out + (j - 1) * ld)
            for j in range(self._order):
                for i in range(last, first, -1):
                    out[j * ld + i - 1] += out[j * ld + i]

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        cdef size first = share(self.x.n, part, parts), end = share(self.x.n, part + 1, parts)
        cdef size width = self._width, known = self._known, m = self._order, count, i, j, k
        cdef size tall = self._tile + 8  # a power of two would map columns to the same cache sets
        cdef size ld = self._depth if part else self._ld
        cdef double* tile = self._scratch + part * self._stride
        cdef double* work = tile + tall * (width + 1)
        cdef double* root = NULL if self._w == NULL else work - tall
        cdef size* edge = <size*>(work + width + 1 + 2 * (m + 1))
        cdef double* out = <double*>(edge + self._cells + 1) if part else self._out + known * ld
        cdef size rows[LARGEST_TILE]
        cdef const size* listed = &rows[0] if self._cell else NULL
        cdef size base
        for j in range(self._cells * (m - known)):
            fill(self._depth, 0, out + j * ld)
        while first < end and not team.halted(part, self._tile * m * (1 + (width - known) / 16)):
            self._sort(first, min(first + self._tile, end), rows, edge)
            count, base = edge[self._cells], 0 if self._cell else first
            for i in range(count if root != NULL else 0):
                root[i] = sqrt(self._w[rows[i]])
            for j in range(width):
                if self._origins == NULL:
                    self.x.read(j if self._columns == NULL else self._columns[j], listed, base,
                                count, root, tile + j * tall)
                    continue
                for k in range(self._cells):
                    i = edge[k]
                    self.x.read_less(j, self._origins[k * width + j], listed, base + i,
                                     edge[k + 1] - i, root + i if root else NULL,
                                     tile + j * tall + i)
            for k in range(self._cells):
                i, count = edge[k], edge[k + 1] - edge[k]
                if known:
                    gemm(b"TN", width, width - known, count,
                         tile, tall, tile + known * tall, tall, 1, out, ld)
                elif count:
                    syrk(width, count, tile + i, tall, out + k * m * ld, ld)
                for j in range(i, i + count if m > width else i):
                    self._add_sparse(rows[j], 1 if root == NULL else root[j], tile + j, tall,
                                     work, out + k * m * ld, ld)
            first += self._tile
        return 0

    cdef void _sort(self, size first, size end, size* rows, size* edge) noexcept nogil:
        """List a tile's rows by cell, so that X is read once for all cells."""
        cdef size i, k
        if self._cell == NULL:
            edge[0], edge[1] = 0, end - first
            for i in range(first, end):
                rows[i - first] = i
            return
        for k in range(self._cells + 1):
            edge[k] = 0
        for i in range(first, end):
            edge[max(self._cell[i], 0)] += self._cell[i] >= 0
        for k in range(self._cells):
            edge[k + 1] += edge[k]
        for i in range(end - 1, first - 1, -1):
            if self._cell[i] >= 0:
                edge[self._cell[i]] -= 1
                rows[edge[self._cell[i]]] = i

    cdef void _add_sparse(
        self, size row, double scale, const double* dense, size step, double* work,
        double* out, size ld
    ) noexcept nogil:
        """The products of one row's entries with its dense values, and with each other."""
        cdef size width = self._width, count, leading, e, f, j
        cdef double* value = work + width
        cdef size* column = <size*>(value + self._order - width + 1)
        cdef double* target
        cdef double factor
        for j in range(width):
            work[j] = dense[j * step]
        count = list_row(&self.x.by_row, row, width, column, value)
        count += list_row(&self.x.coded, row, self.x.first_coded, column + count, value + count)
        leading = 0 if self._place else count
        for e in range(count if self._place else 0):
            column[e] = self._place[column[e]]
            if column[e] < self._depth:
                column[e], column[leading] = column[leading], column[e]
                value[e], value[leading] = value[leading], value[e]
                leading += 1
        for e in range(count):
            target, factor = out + column[e] * ld, scale * value[e]
            if width > SHORT:
                axpy(width, factor, work, target)
            for j in range(width if width <= SHORT else 0):
                target[j] += factor * work[j]
            factor *= scale
            for f in range(min(e + 1, leading)):
                target[column[f]] += factor * value[f]
