"""Tall problems: many fits advance in one pass over blocks of rows.

A block is read once for eta = XB, the losses and X'R, all while it is in cache. With several
fits these are matrix products.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from glmpy.runtime._blas cimport gemm
from glmpy.losses._loss cimport Gauge
from glmpy.matrix._gram cimport Gram
from glmpy.runtime._kernels cimport (
    Combination,
    Dots,
    add_dot,
    add_term,
    axpy,
    begin,
    begin_dots,
    copy,
    fill,
    finish,
    finish_dots,
    hot,
    multiply,
    size,
    total,
)
from glmpy.losses._loss cimport Loss, LossBuffers
from glmpy.matrix._matrix cimport Compressed, Matrix, dense_column
from glmpy.newton._objective cimport FIRST_STEP, SECOND_STEP, URGENT, Need, Objective, Point
from glmpy.penalty._penalty cimport clip
from glmpy.runtime._team cimport Task, Team, share

import numpy as np

cdef enum:
    LINK = 1
    LOSS = 2
    BACK = 4


# For each non-zero x_ij: eta[i, :] += x_ij b[j, :], or if `back`, b[j, :] += x_ij eta[i, :]
cdef hot sparse_product(
    const Compressed* s, size first, size count, size width, double* b, double* eta, bint back
) noexcept nogil:
    cdef double* source
    cdef double* target
    cdef int64_t e
    cdef size i, k
    for i in range(count):
        for e in range(s.start[first + i], s.start[first + i + 1]):
            source, target = b + s.index[e] * width, eta + i * width
            if back:
                source, target = target, source
            if width == 1:
                target[0] += s.value[e] * source[0]
                continue
            for k in range(width):
                target[k] += s.value[e] * source[k]


# b += a', where a has `rows` rows
cdef void add_transposed(
    size rows, size columns, const double* a, size lda, double* b, size ldb
) noexcept nogil:
    cdef size i, j
    for j in range(columns):
        for i in range(rows):
            b[j + i * ldb] += a[i + j * lda]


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

    cdef Matrix x
    cdef Loss loss
    cdef Team team
    cdef Gram gram
    cdef size fits, width, block, ld, stride, capacity
    cdef int stages
    cdef const double* b
    cdef const double** weights
    cdef double* sparse_b
    cdef double* shared  # eta and r for all rows, if the loss needs them at once
    cdef double* private
    cdef double* curvature
    cdef double* block_sums
    cdef bint gauged
    cdef Gauge* gauges  # [part, fit]
    cdef double* spare  # each part's curvatures, for gauging

    def __init__(self, Matrix x, Loss loss, Team team):
        self.x, self.loss, self.team, self.gram = x, loss, team, Gram(x)

    cdef int make_room(self, size fits) except -1 nogil:
        cdef size width = fits * self.loss.outputs, p = self.x.p
        self.fits, self.width = fits, width
        self.block = min(max(40_000 // (self.x.n_dense + 2 * width), 128), 1024) // 16 * 16
        self.ld = self.block + 8 if self.loss.rowwise else self.x.n
        self.stride = fits + (2 * p + 3 * (self.block + 8)) * width + self.loss.scratch_size
        if fits > self.capacity:
            self.capacity = fits
            self.reserve(&self.weights, fits, sizeof(double*))
            self.reserve(&self.gauges, self.team.members * fits, sizeof(Gauge))
            self.reserve(&self.sparse_b, (p - self.x.n_dense) * width, sizeof(double))
            self.reserve(&self.shared, 0 if self.loss.rowwise else 2 * self.ld * width, 8)
        return self.reserve(&self.private, self.team.members * self.stride, sizeof(double))

    cdef int launch(self, const double* b, double* losses, double* gradients) except -1 nogil:
        """Needs `make_room`, `weights` and `gauged`. b and gradients are [fit, output, column].

        It leaves each fit's gauge in `gauges`.
        """
        cdef size p = self.x.p, dense = self.x.n_dense, width = self.width
        cdef int parts = self.team.parts_for((self.x.stored + 8 * self.x.n) * (1 + width / 3.0))
        cdef double* sums
        cdef Gauge gauge
        cdef size fit
        cdef int part
        self.b = b
        for fit in range(parts * self.fits):
            self.gauges[fit] = Gauge(0, 0)
        if self.gauged:
            self.reserve(&self.spare, parts * 2 * self.loss.outputs * self.ld, sizeof(double))
        fill((p - dense) * width, 0, self.sparse_b)
        add_transposed(p - dense, width, b + dense, p, self.sparse_b, width)
        for part in range(parts):
            fill(self.fits + 2 * p * width, 0, self.private + part * self.stride)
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
            add_transposed(width, p - dense, sums + self.fits + p * width, width,
                           gradients + dense, p)
            for fit in range(self.fits if part else 0):
                gauge = self.gauges[part * self.fits + fit]
                self.gauges[fit].squares += gauge.squares
                self.gauges[fit].curvature = max(self.gauges[fit].curvature, gauge.curvature)
        return 0

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        cdef size first = share(self.x.n, part, parts), end = share(self.x.n, part + 1, parts)
        cdef size tile = (self.block + 8) * self.width, count
        cdef double* sums = self.private + part * self.stride
        cdef double* across = sums + self.fits + 2 * self.x.p * self.width
        cdef double* eta = across + tile
        cdef double* r = eta + tile
        cdef double work = self.block * (self.x.n_dense + 8) * (1 + self.width / 3.0)
        while first < end and not team.halted(part, work):
            count = min(self.block, end - first)
            if not self.loss.rowwise:
                eta, r = self.shared + first, self.shared + self.ld * self.width + first
            if self.stages & LINK:
                self.link(self.b, self.width, first, count, eta, self.ld, across)
            if self.stages & LOSS:
                self.losses(first, count, eta, r, part)
            if self.stages & BACK:
                self.gradient(first, count, r, sums + self.fits, across)
            first += count
        return 0

    cdef void link(
        self, const double* b, size width, size first, size count,
        double* eta, size ld, double* across
    ) noexcept nogil:
        cdef size p = self.x.p, dense = self.x.n_dense, used = 0, j, k
        cdef Combination sum
        for k in range(width):
            self.loss.start(first, count, k % self.loss.outputs, b[k * p], eta + k * ld)
            for j in range(1, dense):
                used += b[k * p + j] != 0
        # BLAS first copies the block, which pays only if each column is used several times.
        if used > dense * (2 + width / 3.0):
            gemm(b"NN", count, width, dense - 1, self.x.block + first, self.x.n,
                 b + 1, p, 1, eta, ld)
        else:
            for k in range(width):
                begin(&sum, count, eta + k * ld)
                for j in range(1, dense):
                    if b[k * p + j] != 0:
                        add_term(&sum, b[k * p + j], dense_column(self.x, j) + first)
                finish(&sum)
        if p > dense:
            fill(count * width, 0, across)
            sparse_product(&self.x.by_row, first, count, width, self.sparse_b, across, False)
            add_transposed(width, count, across, width, eta, ld)

    cdef int losses(
        self, size first, size count, const double* eta, double* r, int part
    ) except -1 nogil:
        cdef double* sums = self.private + part * self.stride
        cdef size fit
        cdef LossBuffers rows = LossBuffers(first, count, self.ld, NULL, eta, r, NULL, NULL,
                              sums + self.stride - self.loss.scratch_size)
        if self.gauged:
            rows.h = self.spare + 2 * part * self.loss.outputs * self.ld
            rows.q = rows.h + self.loss.outputs * self.ld
        for fit in range(self.fits):
            rows.w = self.weights[fit] + first
            sums[fit] += self.loss.evaluate(&rows)
            if self.gauged:
                self.loss.gauge(&rows, &self.gauges[part * self.fits + fit])
            rows.eta += self.loss.outputs * self.ld
            rows.r += self.loss.outputs * self.ld
        return 0

    cdef void gradient(
        self, size first, size count, const double* r, double* sums, double* across
    ) noexcept nogil:
        cdef size p = self.x.p, dense = self.x.n_dense, width = self.width, ld = self.ld, j, k
        cdef Dots dots
        for k in range(width):
            sums[k * p] += total(count, r + k * ld)
        if width > 3 and dense > 1:
            gemm(b"TN", dense - 1, width, count, self.x.block + first, self.x.n,
                 r, ld, 1, sums + 1, p)
        else:
            for k in range(width):
                begin_dots(&dots, count, r + k * ld)
                for j in range(1, dense):
                    add_dot(&dots, dense_column(self.x, j) + first, sums + k * p + j)
                finish_dots(&dots)
        if p > dense:
            fill(count * width, 0, across)
            add_transposed(count, width, r, ld, across, width)
            sparse_product(&self.x.by_row, first, count, width, sums + p * width, across, True)

    cdef int hessian(
        self, const double* b, const double* w, const double* own, double* out
    ) except -1 nogil:
        """out[(output, column), (output, column)]: one weighted X'X for each pair of outputs.

        b was fitted under the weights `own`. In other rows eta is kept within the range of those.
        """
        cdef size n = self.x.n, p = self.x.p, outputs = self.loss.outputs, dense = self.x.n_dense
        cdef size length = n * outputs, first, i, j, k, t
        self.make_room(1)
        self.reserve(&self.curvature, 4 * length + self.loss.scratch_size, sizeof(double))
        self.reserve(&self.block_sums, p * p, sizeof(double))
        cdef double* eta = self.curvature
        cdef LossBuffers rows = LossBuffers(0, n, n, w, eta, eta + length, eta + 2 * length, eta + 3 * length,
                              eta + 4 * length)
        fill((p - dense) * outputs, 0, self.sparse_b)
        add_transposed(p - dense, outputs, b + dense, p, self.sparse_b, outputs)
        for i in range((n + self.block - 1) // self.block):
            first = i * self.block
            self.link(b, outputs, first, min(self.block, n - first), eta + first, n, self.private)
        if own != w:
            confine(n, outputs, own, eta)
        self.loss.evaluate(&rows)
        for k in range(outputs):
            for t in range(k + 1):
                if k == t:
                    copy(n, rows.h + k * n, eta)
                else:
                    multiply(n, rows.q + k * n, rows.q + t * n, eta)
                self.gram.of_rows(self.team, eta, self.block_sums)
                self.gram.correct(self.loss, rows.scratch, w)
                for j in range(p):
                    for i in range(p):
                        out[(k * p + j) * p * outputs + t * p + i] = out[
                            (t * p + j) * p * outputs + k * p + i
                        ] = self.block_sums[j * p + i] * (1 if k == t else -1)
        return 0

    def gradients(self, const double[:, :, ::1] b, const double[:, ::1] w, const size[::1] samples,
                  bint gauged):
        """The losses, gradients and gauges of the fits b[fit], each under w[samples[fit]].

        The gauges' curvatures are squared, so that both columns add up over blocks of rows.
        """
        cdef double[::1] losses = np.empty(b.shape[0])
        cdef double[:, :, ::1] gradients = np.empty_like(b)
        cdef double[:, ::1] gauges = np.empty((b.shape[0], 2))
        self.gauged = gauged
        with nogil:
            self.make_room(b.shape[0])
            for fit in range(b.shape[0]):
                self.weights[fit] = &w[samples[fit], 0]
            self.launch(&b[0, 0, 0], &losses[0], &gradients[0, 0, 0])
            for fit in range(b.shape[0]):
                gauges[fit, 0] = self.gauges[fit].squares
                gauges[fit, 1] = self.gauges[fit].curvature ** 2
        return losses.base, gradients.base, gauges.base

    def hessian_at(self, const double[:, ::1] b, const double[::1] w, const double[::1] own):
        cdef double[:, ::1] out = np.empty((b.size, b.size))
        with nogil:
            self.hessian(&b[0, 0], &w[0], &own[0], &out[0, 0])
        return out.base


cdef class BatchObjective(Objective):
    """Evaluates all its points together. Each keeps a copy of its kin's Hessian, or of its own."""

    cdef double[:, :, ::1] b, gradients
    cdef double[::1] losses

    def __init__(self, size fits, size outputs, size p, Team team):
        self.team, self.complete = team, True
        self.b, self.gradients = np.empty((2, fits, outputs, p))
        self.losses = np.empty(fits)

    cdef int add_up(self, void** points, size count) except -1 nogil:
        """Fill `losses`, `gradients` and the points' gauges for the coefficients in `b`."""
        raise NotImplementedError

    cdef int evaluate(self, void** points, size count) except -1 nogil:
        for i in range(count):
            (<Point>points[i]).unstandardize(&self.b[i, 0, 0])
        self.add_up(points, count)
        for i in range(count):
            (<Point>points[i]).loss = self.losses[i]
            (<Point>points[i]).standardize(&self.gradients[i, 0, 0])
        return 0

    cdef int adopt(self, Point point, const double* raw) except -1 nogil:
        """Centre and scale a Hessian of the stored columns into the point's own model."""
        cdef size m = point.ws.count, p = point.penalty.p, order = p * point.penalty.outputs, a, b
        cdef const size* column = point.ws.column
        cdef const size* output = point.ws.output
        cdef double* centred = &self.gradients[0, 0, 0]
        cdef const double* row
        point.reserve(&point.hessian, m * m, sizeof(double))
        for b in range(m):
            row = raw + output[b] * p * order
            copy(order, row + column[b] * order, centred)
            axpy(order, -point.penalty.centre[column[b]], row, centred)
            for a in range(m):
                row = centred + output[a] * p
                point.hessian[b * m + a] = (
                    (row[column[a]] - point.penalty.centre[column[a]] * row[0])
                    * point.penalty.scale[column[a]] * point.penalty.scale[column[b]]
                )
        point.dense.use(point.hessian, m, m, 1, False)
        point.model = <void*>point.dense
        return 0


cdef class RowObjective(BatchObjective):
    """Rows in memory. A kin renews its Hessian once extra steps have cost as much as one.

    The shared Hessian weighs rows by `w`. A fit that cannot get on with it computes its own.
    """

    cdef RowSums sums
    cdef const double[::1] w
    cdef double[:, :, ::1] hessians  # each kin's, and a spare
    cdef size[::1] stamps
    cdef double[::1] rent
    cdef double price

    def __init__(self, Matrix x, Loss loss, const double[::1] w, size fits, size kins, Team team):
        BatchObjective.__init__(self, fits, loss.outputs, x.p, team)
        self.hessians = np.empty((kins + 1, loss.outputs * x.p, loss.outputs * x.p))
        self.stamps = np.zeros(kins, dtype=np.intp)
        self.sums, self.w, self.rent = RowSums(x, loss, team), w, np.zeros(kins)
        cdef double row = x.stored / <double>x.n, order = x.p * loss.outputs
        cdef double step = x.n * (row * (0.7 if fits > 3 else 1.5) + 12) * loss.outputs
        cdef double pairs = loss.outputs * (loss.outputs + 1) / 2.0
        self.price = (
            x.n * pairs * row * (4 + row / 8) + 20 * order * order * fits / kins
        ) / (step + 10 * order * order)

    cdef int add_up(self, void** points, size count) except -1 nogil:
        self.sums.make_room(count)
        self.sums.gauged = False
        for i in range(count):
            self.sums.weights[i] = &(<Point>points[i]).w[0]
            self.sums.gauged |= (<Point>points[i]).gauged
        self.sums.launch(&self.b[0, 0, 0], &self.losses[0], &self.gradients[0, 0, 0])
        for i in range(count):
            (<Point>points[i]).gauge = self.sums.gauges[i]
        return 0

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        cdef size kin = point.kin, source = kin
        if need == URGENT:
            source = self.stamps.shape[0]
            self.compute(point, &point.w[0], source)
        else:
            if point.stamp == self.stamps[kin] and need != FIRST_STEP:
                self.rent[kin] += 0.3 if need == SECOND_STEP else 1
            if self.stamps[kin] == 0 or self.rent[kin] >= self.price:
                self.compute(point, &self.w[0], kin)
                self.stamps[kin] += 1
                self.rent[kin] = 0
            if point.stamp == self.stamps[kin]:
                return False
        self.adopt(point, &self.hessians[source, 0, 0])
        point.stamp = self.stamps[kin]
        return True

    cdef int compute(self, Point point, const double* w, size place) except -1 nogil:
        point.unstandardize(&self.b[0, 0, 0])
        return self.sums.hessian(&self.b[0, 0, 0], w, &point.w[0], &self.hessians[place, 0, 0])


cdef class StreamObjective(BatchObjective):
    """Rows that only `one_pass(b, samples, kins, alone, gauged)` can see.

    It returns the losses, the gradients, the gauges, and {fit: Hessian} for the fits that get a
    new one, which on the first pass must be all. A fit that is `alone` wants one of its own rows.
    """

    cdef object one_pass

    def __init__(self, one_pass, size fits, size outputs, size p, Team team):
        BatchObjective.__init__(self, fits, outputs, p, team)
        self.one_pass = one_pass

    cdef int add_up(self, void** points, size count) except -1 nogil:
        with gil:
            return self.call([<Point>points[i] for i in range(count)])

    cdef int call(self, list points) except -1:
        cdef const double[:, ::1] hessian
        cdef Point point
        cdef size count = len(points), i
        samples, kins, alone, gauged = np.array(
            [(point.sample, point.kin, point.alone, point.gauged) for point in points], np.intp
        ).T
        losses, gradients, gauges, hessians = self.one_pass(
            np.asarray(self.b)[:count], samples, kins, alone, gauged.any()
        )
        for i, hessian in hessians.items():
            self.adopt(points[i], &hessian[0, 0])
            (<Point>points[i]).stamp = True
        for i, point in enumerate(points):
            point.gauge = Gauge(gauges[i, 0], gauges[i, 1] ** 0.5)
        np.asarray(self.losses)[:count] = losses
        np.asarray(self.gradients)[:count] = gradients
        return 0

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        cdef bint fresh = point.stamp
        point.alone |= need == URGENT
        point.stamp = False
        return fresh
