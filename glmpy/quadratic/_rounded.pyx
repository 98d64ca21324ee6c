"""H from a float32 copy of the working set's columns, which halves the time of a sweep.

A model only proposes a point. The gradient there, and so the KKT check, come from X in float64.
"""

from libc.math cimport sqrt
from libc.string cimport memset

from glmpy.quadratic._subset cimport lane_length, lane_stride
from glmpy.runtime._kernels cimport axpy, carry_on, fill, hot, largest
from glmpy.losses._loss cimport LossBuffers
from glmpy.penalty._penalty cimport STRICTNESS, UNIT, length
from glmpy.quadratic._subset cimport Column, Subset

cdef double RESOLUTION = 1e-6  # of a slope, relative to the largest that its column could have
cdef double MOST_ENTRIES = 8e6  # or a quarter of the design's, if that is more
cdef double SMALLEST = 1e-300, LARGEST = 1e150  # scales whose reciprocal, or square, is finite
cdef double LEAST_WEIGHT = 1e-18  # smaller products would be subnormal in float32, and slow
# Where a diagonal is a difference, rounding error in a slope must not move its coordinate.
cdef double LEAST_DIAGONAL = 1e-8


cdef hot read_slopes(
    RoundedModel m, const float* state, const size* coordinates, size count, double* out
) noexcept nogil:
    """Neighbours share the state or, if there are several outputs, their column."""
    cdef size n = m.n, i = 0, width, j
    cdef const RoundedColumn* term = m.term
    cdef const float* shared = state
    cdef const float* own[4]
    while i < count:
        width = min(count - i, 4)
        if m._outputs == 1:
            for j in range(width):
                own[j] = term[coordinates[i + j]].z
        else:
            shared = term[coordinates[i]].z
            while term[coordinates[i + width - 1]].z != shared:
                width -= 1
            for j in range(width):
                own[j] = state + m.ws.output[coordinates[i + j]] * n
        if width == 4:
            strip_dots(4, n, own, shared, out + i)
        elif width > 1:
            width = 2
            strip_dots(2, n, own, shared, out + i)
        else:
            strip_dots(1, n, own, shared, out + i)
        for j in range(i, i + width):
            out[j] *= term[coordinates[j]].unit * m.scale
        i += width


cdef hot add_moves(
    RoundedModel m, float* state, const size* coordinates, size count, const double* v,
    double* along
) noexcept nogil:
    """`along` gets v'Hv."""
    cdef size n = m.n, first = 0, end = m._outputs, width, i, k
    cdef size stride = lane_stride(m.ws, coordinates, count)
    cdef const size* output = m.ws.output
    cdef const RoundedColumn* term
    cdef const float* start
    cdef const float* h
    cdef float* out
    cdef const float* z[4]
    cdef float a[4]
    cdef double squares = 0
    if count == 1:
        first, end = output[coordinates[0]], output[coordinates[0]] + 1
    for k in range(first, end):
        width, start, h, out = 0, NULL, m.h + k * n, state + k * n
        if m._coupled:
            h, out = NULL, m._sum + k * n
        for i in range(lane_length(count, k, stride)):
            i = i * stride + k % stride
            if output[coordinates[i]] != k or v[i] == 0:
                continue
            if width == 4:
                strip_add(4, n, a, z, start, NULL, m._sum + k * n)
                width, start = 0, m._sum + k * n
            term = &m.term[coordinates[i]]
            a[width], z[width] = v[i] * (term.unit * m.gain), term.z
            width += 1
        if width == 1:
            squares += strip_add(1, n, a, z, start, h, out)
        elif width == 2:
            squares += strip_add(2, n, a, z, start, h, out)
        elif width == 3:
            squares += strip_add(3, n, a, z, start, h, out)
        elif width == 4:
            squares += strip_add(4, n, a, z, start, h, out)
        elif m._coupled:
            memset(out, 0, n * sizeof(float))
    if m._coupled:
        squares = couple(m, first, end, <singles*>state)
    along[0] = squares * (m.scale / m.gain)


cdef inline double couple(RoundedModel m, size first, size end, singles* state) noexcept nogil:
    """state += p (u - p'u) in each row, where u is zero but for the sums of these outputs."""
    cdef const singles* p = <const singles*>m.h
    cdef const singles* u = <const singles*>m._sum
    cdef singles mean, gap, row, squares = NO_SINGLES
    cdef size n = m.n // SINGLES, outputs = m._outputs, i, k
    for i in range(n):
        mean = row = NO_SINGLES
        for k in range(first, end):
            mean += p[k * n + i] * u[k * n + i]
        for k in range(outputs):
            gap = -mean
            if first <= k < end:
                gap += u[k * n + i]
            state[k * n + i] += p[k * n + i] * gap
            row += p[k * n + i] * gap * gap
        squares += row
    return across_singles(squares)


cdef hot round_column(
    RoundedModel m, const double* x, double centre, double scale, float* out
) noexcept nogil:
    cdef const size* row = m._row
    cdef const double* factor = m._factor
    cdef const double* memory = m._memory
    cdef size rows = m._rows, i
    cdef double mean = 0, gap
    if memory != NULL:
        for i in range(rows):
            gap = x[row[i]] - mean
            out[i], mean = gap * factor[i] * scale, x[row[i]] - memory[i] * gap
    elif rows == m.x.n:
        for i in range(rows):
            out[i] = (x[i] - centre) * factor[i] * scale
    else:
        for i in range(rows):
            out[i] = (x[row[i]] - centre) * factor[i] * scale
    memset(out + rows, 0, (m.n - rows) * sizeof(float))


cdef hot learn_diagonal(RoundedModel m) noexcept nogil:
    cdef const singles* z
    cdef const singles* h
    cdef singles even, odd
    cdef float coupled = m._coupled
    cdef double least = LEAST_DIAGONAL if m._coupled or m._memory != NULL else 0
    cdef size c, i
    for c in range(m._known, m.x.count):
        z, h = <const singles*>m.term[c].z, <const singles*>(m.h + m.ws.output[c] * m.n)
        even = odd = NO_SINGLES
        for i in range(0, m.n // SINGLES, 2):
            even += (h[i] - coupled * h[i] * h[i]) * z[i] * z[i]
            odd += (h[i + 1] - coupled * h[i + 1] * h[i + 1]) * z[i + 1] * z[i + 1]
        even += odd
        m.diagonal[c] = (across_singles(even) + least) * m.steepest * m.term[c].unit ** 2


cdef class RoundedModel(AppliedModel):
    """H = Z'hZ, and the state is h Z d for each output. For classes, h holds probabilities p and
    stands for diag(p) - pp'.

    Z has the centred columns times the roots of the weights. Its columns, h and the state are
    each scaled to about 1, so data of any magnitude stays within float32's range.
    """

    def __init__(self, Subset x, Loss loss):
        self._loss, self._coupled = loss, loss.coupled
        self._each = loss.outputs if x.ws.penalty.tied else 1
        self.ws, self.x, self._outputs, self.rounded = x.ws, x, x.ws.penalty.outputs, True
        self.tells_curvature = self._outputs == 1 or not self.ws.penalty.singles

    cdef bint fits(self, const double* r) except -1 nogil:
        """Whether the copy would be small, and faster. r is the loss's gradient."""
        cdef double entries = <double>self.x.n * self.x.count, squares = 0
        cdef size i, k
        if self._outputs > 16 * self._each:
            return False  # each move of one class would touch them all
        if entries > min(6 * self.x.stored, self._each * max(MOST_ENTRIES, self.x.x.stored / 4)):
            return False
        if self.n == 0:
            self._list_rows()
        for k in range(self._outputs):
            for i in range(self._rows):
                squares += (r[k * self.x.n + self._row[i]] / self._root[i]) ** 2
        self._size = sqrt(squares)
        return 0 < self._size < LARGEST

    cdef bint resolves(self) noexcept nogil:
        """After `fits`: whether the tolerance is well above the rounding error in a slope."""
        return RESOLUTION * self._size * largest(
            self.ws.count, self.ws.v[STRICTNESS], self.ws.v[UNIT]
        ) < 1

    cdef int _list_rows(self) except -1 nogil:
        cdef bint chained = self._loss.chain is not None
        cdef size place, i
        self.reserve(&self._row, self.x.n, sizeof(size))
        self.reserve(&self._root, (4 if chained else 2) * self.x.n, sizeof(double))
        self._buffer, self._factor = self._root + self.x.n, self._root
        if chained:
            self._factor, self._memory = self._buffer + self.x.n, self._buffer + 2 * self.x.n
        for place in range(self.x.n):
            i = self._loss.chain[place] if chained else place
            self._row[self._rows], self._root[self._rows] = i, sqrt(self.x.w[i])
            self._rows += self.x.w[i] > 0
        self.n = (self._rows + 15) // 16 * 16
        self.reserve(&self._sum, self._outputs * self.n, sizeof(float))
        self.reserve(&self.h, self._outputs * self.n, sizeof(float))
        memset(self.h, 0, self._outputs * self.n * sizeof(float))
        return 0

    cdef int weigh(self, const LossBuffers* rows) except -1 nogil:
        cdef const double* h = rows.h
        cdef size i, k, row
        cdef double ratio
        self._known, self.steepest, self.scale = 0, SMALLEST, self._size
        if self._coupled:
            self.steepest = 1
        for k in range(0 if self._coupled else self._outputs):
            for i in range(self._rows):
                row = self._row[i]
                self.steepest = max(self.steepest, h[k * self.x.n + row] / self.x.w[row])
        for k in range(self._outputs):
            for i in range(self._rows):
                row = self._row[i]
                if self._coupled:
                    ratio = rows.q[k * self.x.n + row] / self._root[i]
                else:
                    ratio = h[k * self.x.n + row] / (self.x.w[row] * self.steepest)
                self.h[k * self.n + i] = max(ratio, LEAST_WEIGHT)
        self.gain = self.steepest / self.scale
        if self._memory != NULL:
            self._loss.memories(rows.scratch, self._buffer)
            for i in range(self._rows):
                self._memory[i] = self._buffer[self._row[i]]
                self._factor[i], self.h[i] = self._root[i] * sqrt(self.h[i] * self._memory[i]), 1
            self._copied = 0
        return 0

    cdef int extend(self) except -1 nogil:
        self._copy()
        self.work = self.n * self.x.count
        self._resize(self._outputs * self.n // 2)
        learn_diagonal(self)
        self._known = self.x.count
        return 0

    cdef int _copy(self) except -1 nogil:
        cdef size each = self._each, count = self.x.count, c
        cdef const Column* column
        cdef const double* x
        cdef float* z
        if self._version != self.ws.version:
            self._version, self._copied = self.ws.version, 0
        if count > self._room:
            self._room = self.ws.capacity
            self.reserve(&self._z, self._room // each * self.n, sizeof(float))
            self.reserve(&self.term, self._room, sizeof(RoundedColumn))
            for c in range(self._copied):
                self.term[c].z = self._z + c // each * self.n
        for c in range(self._copied, count):
            column, z = &self.x.column[c], self._z + c // each * self.n
            self.term[c] = RoundedColumn(z, self.ws.penalty.unit[self.ws.column[c]])
            if c % each:
                continue
            x = column.dense
            if x == NULL:
                x = self._buffer
                if self.ws.column[c]:
                    self.x.x.read(self.ws.column[c], NULL, 0, self.x.n, NULL, self._buffer)
                else:
                    fill(self.x.n, 0, self._buffer)  # the intercept's centre is -1
            round_column(self, x, column.centre, column.scale / self.term[c].unit, z)
        self._copied = count
        return 0

    cdef void load(self, const double* r) noexcept nogil:
        cdef size i, k
        self.reset()
        for k in range(self._outputs):
            for i in range(self._rows):
                (<float*>self.state)[k * self.n + i] = (
                    r[k * self.x.n + self._row[i]] / (self._root[i] * self.scale)
                )

    cdef void commit(self, double step) noexcept nogil:
        axpy(2 * self.length, step, <float*>self._trial, <float*>self.state)

    cdef void coast(self, double momentum, double* last) noexcept nogil:
        carry_on(2 * self.length, momentum, <float*>self.state, <float*>last, <float*>self.state)

    cdef void add(
        self, double* state, const size* coordinates, size count, const double* v
    ) noexcept nogil:
        cdef double along
        add_moves(self, <float*>state, coordinates, count, v, &along)

    cdef double step(
        self, const size* coordinates, size count, const double* v, double* work
    ) noexcept nogil:
        cdef double along
        add_moves(self, <float*>self.state, coordinates, count, v, &along)
        return along / length(count, v) ** 2 if self.tells_curvature else 0

    cdef void read(
        self, const double* state, const size* coordinates, size count, double* out
    ) noexcept nogil:
        read_slopes(self, <const float*>state, coordinates, count, out)
