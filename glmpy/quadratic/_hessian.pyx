"""The Hessian H of a Newton step, over a working set's coordinates: stored, or applied through X.

A model tracks H d for a displacement d that changes one coordinate at a time.
"""

from libc.math cimport fabs

from glmpy.runtime._blas cimport gemm
from glmpy.runtime._kernels cimport Combination, add_term, axpy, begin, carry_on, copy, dot, fill
from glmpy.runtime._kernels cimport finish, hot, multiply, total, weighted_axpy, weighted_dot
from glmpy.quadratic._subset cimport Column, column_moments, column_weighted_dot, lane_length
from glmpy.quadratic._subset cimport lane_stride

cdef enum:
    PANEL = 16  # columns in one product with all classes

cdef size LARGEST_FACTOR = 3000  # rows: 72 MB
cdef double CANCELLED = 1e-14  # of a sum of squares: the least that centring can be said to leave


cdef class HessianModel(Owner):
    cdef int _resize(self, size length) except -1 nogil:
        self.length = length
        self.reserve(&self.state, length, sizeof(double))
        self.reserve(&self._trial, length, sizeof(double))
        return self.reserve(&self.diagonal, self.ws.capacity, sizeof(double))

    cdef void reset(self) noexcept nogil:
        """d = 0."""
        fill(self.length, 0, self.state)

    cdef void commit(self, double step) noexcept nogil:
        """d += step v, for the v of the last `product`."""
        axpy(self.length, step, self._trial, self.state)

    cdef void coast(self, double momentum, double* last) noexcept nogil:
        """Move d away from the one whose state is `last`, which it then becomes."""
        carry_on(self.length, momentum, self.state, last, self.state)

    cdef void add(
        self, double* state, const size* coordinates, size count, const double* v
    ) noexcept nogil:
        """Move the displacement that `state` tracks by v, on these coordinates."""

    cdef void read(
        self, const double* state, const size* coordinates, size count, double* out
    ) noexcept nogil:
        """out = H d on these coordinates, for the displacement d that `state` tracks."""

    cdef double step(
        self, const size* coordinates, size count, const double* v, double* work
    ) noexcept nogil:
        """d += v. Returns v'Hv / v'v if the model `tells_curvature`, and otherwise 0."""
        self.add(self.state, coordinates, count, v)
        return 0

    cdef void product(
        self, const size* coordinates, size count, const double* v, double* out
    ) noexcept nogil:
        """out = H v on these coordinates."""
        self.passes += 1
        fill(self.length, 0, self._trial)
        self.add(self._trial, coordinates, count, v)
        self.read(self._trial, coordinates, count, out)

    cdef double entry(self, size a, size b) noexcept nogil:
        return 0

    cdef double bound(self, size first, size count) noexcept nogil:
        """An upper bound on the eigenvalues of a diagonal block."""
        return 0


cdef class DenseModel(HessianModel):
    """H as a matrix over slots. With several lanes, each output has its own copy of it."""

    def __init__(self, WorkingSet ws):
        self.ws, self.explicit, self.largest_factor = ws, True, LARGEST_FACTOR

    cdef int use(
        self, const double* h, size ld, size slots, size lanes, bint by_column
    ) except -1 nogil:
        """Borrow a matrix whose slots are the design's columns, or else the set's own order."""
        cdef size c
        self._h, self._ld, self._slots, self._lanes = h, ld, slots, lanes
        self.work = self.ws.count * slots
        self._resize(slots * lanes)
        self.reserve(&self.slot, self.ws.capacity, sizeof(size))
        self.reserve(&self._place, self.ws.capacity, sizeof(size))
        for c in range(self.ws.count):
            self.slot[c] = self.ws.column[c] if by_column else c // lanes
            self._place[c] = self.slot[c] + (self.ws.output[c] * slots if lanes > 1 else 0)
            self.diagonal[c] = h[self.slot[c] * (ld + 1)]
        return 0

    cdef void add(
        self, double* state, const size* coordinates, size count, const double* v
    ) noexcept nogil:
        cdef Combination sum
        cdef size stride = lane_stride(self.ws, coordinates, count) if self._lanes > 1 else 1
        cdef size lane, i, c
        for lane in range(self._lanes):
            begin(&sum, self._slots, state + lane * self._slots)
            for i in range(lane_length(count, lane, stride)):
                i = i * stride + lane % stride
                c = coordinates[i]
                if v[i] != 0 and self._place[c] - self.slot[c] == lane * self._slots:
                    add_term(&sum, v[i], self._h + self.slot[c] * self._ld)
            finish(&sum)

    cdef void read(
        self, const double* state, const size* coordinates, size count, double* out
    ) noexcept nogil:
        cdef size i
        for i in range(count):
            out[i] = state[self._place[coordinates[i]]]

    cdef double entry(self, size a, size b) noexcept nogil:
        if self._place[a] - self.slot[a] != self._place[b] - self.slot[b]:
            return 0
        return self._h[self.slot[a] + self.slot[b] * self._ld]

    cdef double bound(self, size first, size count) noexcept nogil:
        cdef double result = 0, row
        cdef size a, b
        cdef const size* slot = self.slot + first
        for b in range(count // self._lanes):
            row = 0
            for a in range(count // self._lanes):
                row += fabs(self._h[slot[a * self._lanes] + slot[b * self._lanes] * self._ld])
            result = max(result, row)
        return result


cdef class AppliedModel(HessianModel):
    """H = Z'WZ, applied through the columns of a subset."""

    cdef int weigh(self, const LossBuffers* rows) except -1 nogil:
        """Take new curvatures, and forget every coordinate."""
        raise NotImplementedError

    cdef int extend(self) except -1 nogil:
        """Learn the coordinates that are new to the subset."""
        raise NotImplementedError

    cdef void load(self, const double* r) noexcept nogil:
        """d = 0, and from now on the slopes include the gradient Z'r."""

    cdef double bound(self, size first, size count) noexcept nogil:
        # The trace over columns; within a column the outputs' rows are diagonally dominant.
        cdef double result = 0, largest = 0
        cdef size c
        for c in range(first, first + count):
            largest = max(largest, self.diagonal[c])
            if c + 1 == first + count or self.ws.column[c + 1] != self.ws.column[c]:
                result += largest
                largest = 0
        return result * (2 if self._coupled and self.ws.penalty.tied else 1)


# For each new coordinate, its product with its own intercept, and with itself
cdef hot learn_diagonal(ImplicitModel m) noexcept nogil:
    cdef size n = m.x.n, outputs = m._outputs, c
    cdef const Column* z
    cdef double sums[2]
    for c in range(m._known, m.x.count):
        z = &m.x.column[c]
        column_moments(n, m.x.quad, z, m._h + z.output * n, sums)
        m._cross[c * outputs + z.output] = sums[0]
        m.diagonal[c] = z.scale * z.scale * max(CANCELLED * sums[1], centred(
            sums[1], sums[0], sums[0], m._corner[z.output * (outputs + 1)], z.centre, z.centre
        ))


cdef class ImplicitModel(AppliedModel):
    """Z is never formed, so that a coordinate costs its column's non-zeros.

    Centring moves the intercept, and that is tracked in scalars. With u = X d over the uncentred
    columns, the state is: W u for each output (for a coupled loss, its diagonal part and then
    q'u); the intercepts' displacements; and the intercepts' slopes.
    """

    def __init__(self, Subset x, bint coupled):
        self.ws, self.x, self._coupled = x.ws, x, coupled
        self._outputs = x.ws.penalty.outputs
        self.tells_curvature = self._outputs == 1
        self._sums = (self._outputs + coupled) * x.n
        self.reserve(&self._h, self._outputs * x.n, sizeof(double))
        self.reserve(&self._q, 2 * self._outputs * x.n if coupled else 0, sizeof(double))
        self.reserve(&self._weights, PANEL * (x.n + self._outputs) if coupled else x.n,
                     sizeof(double))
        self.reserve(&self._corner, self._outputs * self._outputs, sizeof(double))

    cdef int weigh(self, const LossBuffers* rows) except -1 nogil:
        cdef size n = self.x.n, outputs = self._outputs, i, k, t
        cdef const double* h = rows.h
        cdef const double* q = rows.q
        self._known = 0
        copy(n * outputs, h, self._h)
        for i in range(n * outputs if self._coupled else 0):
            self._q[i], self._q[n * outputs + i] = q[i], h[i] + q[i] * q[i]
        fill(outputs * outputs, 0, self._corner)
        if self._coupled:
            gemm(b"TN", outputs, outputs, n, q, n, q, n, 0, self._corner, outputs)
        for k in range(outputs):
            for t in range(outputs):
                self._corner[k * outputs + t] *= -1
            self._corner[k * (outputs + 1)] = total(n, h + k * n)
        return 0

    cdef int extend(self) except -1 nogil:
        cdef size outputs = self._outputs
        self.work = 2 * self.x.stored
        self._resize(self._sums + 2 * outputs)
        self.reserve(&self._cross, self.ws.capacity * outputs, sizeof(double))
        learn_diagonal(self)
        if self._coupled:
            self._couple()
        self._known = self.x.count
        return 0

    cdef void _couple(self) noexcept nogil:
        """Each new coordinate's product with the other classes' intercepts: -x'(q_k q_t)."""
        cdef size n = self.x.n, outputs = self._outputs, width = 0, c, i, t
        cdef size waiting[PANEL]
        cdef double* sums = self._weights + PANEL * n
        cdef const Column* z
        for c in range(self._known, self.x.count):
            z = &self.x.column[c]
            if z.dense != NULL:
                multiply(n, z.dense, self._q + z.output * n, self._weights + width * n)
                waiting[width] = c
                width += 1
            for t in range(outputs if z.dense == NULL else 0):
                if t != z.output:
                    self._cross[c * outputs + t] = -column_weighted_dot(
                        n, self.x.quad, z, self._q + z.output * n, self._q + t * n
                    )
            if width == PANEL or width and c + 1 == self.x.count:
                gemm(b"TN", outputs, width, n, self._q, n, self._weights, n, 0, sums, outputs)
                for i in range(width):
                    for t in range(outputs):
                        if t != self.ws.output[waiting[i]]:
                            self._cross[waiting[i] * outputs + t] = -sums[i * outputs + t]
                width = 0

    cdef void load(self, const double* r) noexcept nogil:
        cdef size n = self.x.n, k
        self.reset()
        copy(self._outputs * n, r, self.state)
        for k in range(self._outputs):
            self.state[self._sums + self._outputs + k] = total(n, r + k * n)

    cdef void add(
        self, double* state, const size* coordinates, size count, const double* v
    ) noexcept nogil:
        cdef size n = self.x.n, i
        cdef Lane lane
        if not self._sums_first(count):
            for i in range(count):
                if v[i] != 0:
                    implicit_add(self, state, coordinates[i], v[i])
            return
        fill(n, 0, self._weights)
        self.x.combine(coordinates, count, v, self._weights, False)
        weighted_axpy(n, 1, self._h, self._weights, state)
        lane = open_lane(self, state, 0)
        for i in range(count):
            lane_centre(&lane, coordinates[i], v[i])
        close_lane(self, state, 0, &lane)

    cdef bint _sums_first(self, size count) noexcept nogil:
        """Weighing the sum of some columns, not each, pays if they have more entries than rows."""
        return self._outputs == 1 and count * self.x.stored >= 2 * self.x.n * self.x.count

    cdef double step(
        self, const size* coordinates, size count, const double* v, double* work
    ) noexcept nogil:
        cdef double shift = self.state[self._sums], slope = self.state[self._sums + 1], along
        if not self.tells_curvature:
            return HessianModel.step(self, coordinates, count, v, work)
        if self._sums_first(count):
            self.add(self.state, coordinates, count, v)
            shift, slope = self.state[self._sums] - shift, self.state[self._sums + 1] - slope
            weighted_dot(self.x.n, self._weights, self._h, self._weights, &along)
            along += shift * (2 * slope - shift * self._corner[0])
        else:
            self.read(self.state, coordinates, count, work)
            along = -dot(count, v, work)
            self.add(self.state, coordinates, count, v)
            self.read(self.state, coordinates, count, work)
            along += dot(count, v, work)
        return along / dot(count, v, v)

    cdef void read(
        self, const double* state, const size* coordinates, size count, double* out
    ) noexcept nogil:
        cdef size i
        self.x.dots(coordinates, count, state, out)
        for i in range(count):
            out[i] = implicit_slope(self, state, coordinates[i], out[i])
