"""The losses, gradients and Hessians of many fits, summed over blocks of rows.

A block is read once for eta = XB, the losses and X'R, all while it is in cache.
"""

from libc.math cimport INFINITY

from glmpy.penalty._penalty cimport clip
from glmpy.runtime._kernels cimport axpy, copy, fill, multiply
from glmpy.runtime._team cimport share

import numpy as np

cdef enum:
    CACHED = 40_000  # numbers in a block of rows, which then stays in a core's own cache
    LINK = 1
    LOSS = 2
    BACK = 4


cdef void confine(size n, size outputs, const double* w, double* eta) noexcept nogil:
    """Clip eta[output, row] to its range over the rows with weight."""
    cdef double low = INFINITY, high = -INFINITY
    cdef size i, k
    for k in range(outputs):
        for i in range(n):
            if w[i] > 0:
                low, high = min(low, eta[k * n + i]), max(high, eta[k * n + i])
    for i in range(outputs * n if low <= high else 0):
        eta[i] = clip(eta[i], low, high)


cdef class RowSums(Task):
    """The losses, gradients and Hessians of a packed matrix, in its stored columns."""

    def __init__(self, Matrix x, Loss loss, Team team):
        self.x, self.loss, self.team, self.gram = x, loss, team, Gram(x)

    cdef int make_room(self, size fits) except -1 nogil:
        cdef size width = fits * self.loss.outputs, p = self.x.p
        self.fits, self.width = fits, width
        self.block = min(max(CACHED // (self.x.n_dense + 2 * width), 128), 1024) // 16 * 16
        self.ld = self.block + 8 if self.loss.rowwise else self.x.n
        self.stride = fits + (p + 2 * (self.block + 8)) * width + self.x.table_size(width)
        self.stride += self.loss.scratch_size
        if fits > self.capacity:
            self.capacity = fits
            self.reserve(&self.weights, fits, sizeof(double*))
            self.reserve(&self.functions, fits, sizeof(void*))
            self.reserve(&self.gauges, self.team.members * fits, sizeof(Gauge))
            self.reserve(&self.table, self.x.table_size(width), sizeof(double))
            self.reserve(&self.shared, 0 if self.loss.rowwise else 2 * self.ld * width, 8)
        for fit in range(fits):
            self.functions[fit] = <void*>self.loss
        return self.reserve(&self.private, self.team.members * self.stride, sizeof(double))

    cdef int launch(self, const double* b, double* losses, double* gradients) except -1 nogil:
        """Needs `make_room`, `weights` and `gauged`. b and gradients are [fit, output, column].

        It leaves each fit's gauge in `gauges`.
        """
        cdef size p = self.x.p, width = self.width
        cdef int parts = self.team.parts_for((self.x.stored + 8 * self.x.n) * (1 + width / 3.0))
        cdef double* sums
        cdef Gauge gauge
        cdef size fit
        cdef int part
        self.b = b
        for fit in range(parts * self.fits):
            self.gauges[fit] = Gauge(0, 0)
        if self.gauged or self.curving:
            self.reserve(&self.spare, parts * 2 * self.loss.outputs * self.ld, sizeof(double))
        self.x.spread(width, b, self.table)
        for part in range(parts):
            fill(self.fits + p * width + self.x.table_size(width), 0,
                 self.private + part * self.stride)
        if self.loss.rowwise:
            self.stages = LINK | LOSS | BACK
            self.team.run(self, parts)
        else:
            self.stages = LINK
            self.team.run(self, parts)
            self.losses(0, self.x.n, self.shared, self.shared + self.ld * width, 0)
            self.stages = BACK
            self.team.run(self, parts)
        fill(self.fits, 0, losses)
        fill(p * width, 0, gradients)
        for part in range(parts):
            sums = self.private + part * self.stride
            axpy(self.fits, 1, sums, losses)
            axpy(p * width, 1, sums + self.fits, gradients)
            self.x.collect(width, sums + self.fits + p * width, gradients)
            for fit in range(self.fits if part else 0):
                gauge = self.gauges[part * self.fits + fit]
                self.gauges[fit].squares += gauge.squares
                self.gauges[fit].curvature = max(self.gauges[fit].curvature, gauge.curvature)
        return 0

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        cdef size first = share(self.x.n, part, parts), end = share(self.x.n, part + 1, parts)
        cdef size tile = (self.block + 8) * self.width, count
        cdef double* sums = self.private + part * self.stride
        cdef double* table = sums + self.fits + self.x.p * self.width
        cdef double* eta = table + self.x.table_size(self.width)
        cdef double* r = eta + tile
        cdef double work = self.block * (self.x.n_dense + 8) * (1 + self.width / 3.0)
        while first < end and not team.halted(part, work):
            count = min(self.block, end - first)
            if not self.loss.rowwise:
                eta, r = self.shared + first, self.shared + self.ld * self.width + first
            if self.stages & LINK:
                self.eta(first, count, eta, self.ld)
            if self.stages & LOSS:
                self.losses(first, count, eta, r, part)
            if self.stages & BACK:
                self.x.transpose_times(first, count, self.width, r, self.ld, sums + self.fits,
                                       table)
            first += count
        return 0

    cdef void eta(self, size first, size count, double* out, size ld) noexcept nogil:
        cdef size k
        for k in range(self.width):
            self.loss.start(first, count, k % self.loss.outputs, self.b[k * self.x.p], out + k * ld)
        self.x.times(first, count, self.width, self.b, self.table, out, ld)

    cdef int losses(
        self, size first, size count, const double* eta, double* r, int part
    ) except -1 nogil:
        cdef double* sums = self.private + part * self.stride
        cdef size fit
        cdef LossBuffers rows = LossBuffers(first, count, self.ld, NULL, eta, r, NULL, NULL,
                                            sums + self.stride - self.loss.scratch_size)
        if self.gauged or self.curving:
            rows.h = self.spare + 2 * part * self.loss.outputs * self.ld
            rows.q = rows.h + self.loss.outputs * self.ld
        for fit in range(self.fits):
            rows.w = self.weights[fit] + first
            sums[fit] += (<Loss>self.functions[fit]).evaluate(&rows)
            if self.gauged:
                (<Loss>self.functions[fit]).gauge(&rows, &self.gauges[part * self.fits + fit])
            if self.curving:
                copy(count, rows.h, rows.r)
            rows.eta += self.loss.outputs * self.ld
            rows.r += self.loss.outputs * self.ld
        return 0

    cdef int curve(
        self, Loss loss, const double* b, const double* w, const double* own, LossBuffers* rows
    ) except -1 nogil:
        """Evaluate one fit with its curvatures, under the weights w.

        b was fitted under the weights `own`. In other rows eta is kept within the range of those.
        """
        cdef size n = self.x.n, length = n * self.loss.outputs, first
        self.make_room(1)
        self.reserve(&self.curvature, 4 * length + self.loss.scratch_size, sizeof(double))
        cdef double* eta = self.curvature
        rows[0] = LossBuffers(0, n, n, w, eta, eta + length, eta + 2 * length, eta + 3 * length,
                              eta + 4 * length)
        self.b = b
        self.x.spread(self.width, b, self.table)
        for first in range((n + self.block - 1) // self.block):
            first *= self.block
            self.eta(first, min(self.block, n - first), eta + first, n)
        if own != w:
            confine(n, self.loss.outputs, own, eta)
        loss.evaluate(rows)
        return 0

    cdef int hessian(
        self, Loss loss, const double* b, const double* w, const double* own, double* out
    ) except -1 nogil:
        """out[(output, column), (output, column)]: one weighted X'X for each pair of outputs."""
        cdef size n = self.x.n, p = self.x.p, outputs = self.loss.outputs, i, j, k, t
        cdef LossBuffers rows
        self.curve(loss, b, w, own, &rows)
        self.reserve(&self.block_sums, p * p, sizeof(double))
        cdef double* eta = self.curvature
        for k in range(outputs):
            for t in range(k + 1):
                if k == t:
                    copy(n, rows.h + k * n, eta)
                else:
                    multiply(n, rows.q + k * n, rows.q + t * n, eta)
                self.gram.of_rows(self.team, eta, self.block_sums)
                self.gram.correct(loss, rows.scratch, w)
                for j in range(p):
                    for i in range(p):
                        out[(k * p + j) * p * outputs + t * p + i] = out[
                            (t * p + j) * p * outputs + k * p + i
                        ] = self.block_sums[j * p + i] * (1 if k == t else -1)
        return 0

    def gradients(self, const double[:, :, ::1] b, list functions, const double[:, ::1] w,
                  const size[::1] samples, bint gauged):
        """The losses, gradients and gauges of the fits b[fit], by their samples' functions and w.

        The gauges' curvatures are squared, so that both columns add up over blocks of rows.
        """
        cdef double[::1] losses = np.empty(b.shape[0])
        cdef double[:, :, ::1] gradients = np.empty_like(b)
        cdef double[:, ::1] gauges = np.empty((b.shape[0], 2))
        self.gauged = gauged
        self.make_room(b.shape[0])
        for fit in range(b.shape[0]):
            self.weights[fit] = &w[samples[fit], 0]
            self.functions[fit] = <void*><Loss?>functions[samples[fit]]
        with nogil:
            self.launch(&b[0, 0, 0], &losses[0], &gradients[0, 0, 0])
            for fit in range(b.shape[0]):
                gauges[fit, 0] = self.gauges[fit].squares
                gauges[fit, 1] = self.gauges[fit].curvature ** 2
        return losses.base, gradients.base, gauges.base

    def hessian_at(self, const double[:, ::1] b, const double[::1] w, const double[::1] own,
                   Loss function=None):
        cdef double[:, ::1] out = np.empty((b.size, b.size))
        function = function or self.loss
        with nogil:
            self.hessian(function, &b[0, 0], &w[0], &own[0], &out[0, 0])
        return out.base


cdef class BundledSums(RowSums):
    """The same sums for X = ZM, from a pass over Z."""

    def __init__(self, bundled, Loss loss, Team team):
        RowSums.__init__(self, bundled.z, loss, team)
        self.m = bundled.m

    cdef int launch(self, const double* b, double* losses, double* gradients) except -1 nogil:
        cdef size cells = self.m.n, p = self.m.p, width = self.width, k
        self.reserve(&self.work, 2 * width * cells + self.m.table_size(width), sizeof(double))
        cdef double* by_cell = self.work + width * cells
        cdef double* table = by_cell + width * cells
        fill(width * cells, 0, self.work)
        self.m.spread(width, b, table)
        self.m.times(0, cells, width, b, table, self.work, cells)
        for k in range(width):
            self.work[k * cells] = b[k * p]
        RowSums.launch(self, self.work, losses, by_cell)
        fill(width * p, 0, gradients)
        fill(self.m.table_size(width), 0, table)
        self.m.transpose_times(0, cells, width, by_cell, cells, gradients, table)
        self.m.collect(width, table, gradients)
        for k in range(width):
            gradients[k * p] = by_cell[k * cells]
        return 0
