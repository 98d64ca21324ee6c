"""The working set's columns of a packed matrix, in the order that sweeps visit them.

Sparse columns are copied, without the rows of zero weight: short ones scattered over the
matrix cost a cache miss each.
"""

from libc.stdint cimport int64_t

from glmpy.runtime._kernels cimport (
    Combination,
    Dots,
    add_dot,
    add_term,
    begin,
    begin_dots,
    finish,
    finish_dots,
    hot,
)
from glmpy.matrix._entries cimport Compressed
from glmpy.matrix._matrix cimport dense_column

import numpy as np


cdef hot take_dots(
    Subset s, const size* coordinates, size count, const double* v, double* out
) noexcept nogil:
    cdef const Column* column = s.column
    cdef const Quad* quad = s.quad
    cdef const Column* z
    cdef size n = s.n, i
    cdef const double* shared
    cdef const double* own
    cdef Dots dots
    # Neighbours share the vector of their output or, if outputs are tied, their column.
    cdef bint tied = s.ws.penalty.tied
    begin_dots(&dots, n, v)
    for i in range(count):
        z = &column[coordinates[i]]
        if unlikely(z.dense != NULL):
            shared, own = v + z.output * n, z.dense
            if tied:
                shared, own = own, shared
            if dots.y != shared:
                finish_dots(&dots)
                begin_dots(&dots, n, shared)
            out[i] = 0
            add_dot(&dots, own, out + i)
        else:
            out[i] = column_dot(n, quad, z, v + z.output * n)
    finish_dots(&dots)


cdef hot add_columns(
    Subset s, const size* coordinates, size count, const double* a, size output, size stride,
    double* v, bint centred
) noexcept nogil:
    cdef const Column* column = s.column
    cdef const Quad* quad = s.quad
    cdef const Column* z
    cdef double factor, shift = 0
    cdef size i, k, e
    cdef Combination sum
    begin(&sum, s.n, v)
    for i in range(lane_length(count, output, stride)):
        i = i * stride + output % stride
        if a[i] == 0:
            continue
        z = &column[coordinates[i]]
        if z.output != output:
            continue
        factor = a[i] * z.scale
        shift -= factor * z.centre
        if unlikely(z.dense != NULL):
            add_term(&sum, factor, z.dense)
        for e in range(z.first, z.end):
            for k in range(4):
                v[quad[e].row[k]] += factor * quad[e].value[k]
    finish(&sum)
    for i in range(s.n if centred else 0):
        v[i] += shift


cdef class Subset(Owner):
    def __init__(self, Matrix x, WorkingSet ws, const double[::1] w):
        self.x, self.ws, self.n, self.w = x, ws, x.n, w
        self._skips = x.p > x.n_dense and not np.all(w)

    cdef int follow(self) except -1 nogil:
        """Catch up with the working set."""
        cdef Column* z
        cdef size c, j
        if self._version != self.ws.version:
            self._version = self.ws.version
            self.count = self.stored = self._quads = self._asides = 0
        if self.count < self.ws.count:
            self.reserve(&self.column, self.ws.capacity, sizeof(Column))
        for c in range(self.count, self.ws.count):
            z, j = &self.column[c], self.ws.column[c]
            z[0] = Column(NULL, 0, 0, self.ws.output[c],
                          self.ws.penalty.centre[j] if j else -1, self.ws.penalty.scale[j])
            if 0 < j < self.x.n_dense:
                z.dense = dense_column(self.x, j)
            elif j and c and j == self.ws.column[c - 1]:
                z.first, z.end = (z - 1).first, (z - 1).end
            elif j:
                z.first = self._quads
                self._append(j - self.x.n_dense)
                z.end = self._quads
            if self._skips and j >= self.x.n_dense:
                self._set_aside(c, j - self.x.n_dense)
            self.stored += (self.n if z.dense else 4 * (z.end - z.first)) + 10  # 10 to get there
        self.count = self.ws.count
        return 0

    cdef int _append(self, size j) except -1 nogil:
        cdef const Compressed* s = &self.x.by_column
        cdef size at = 4 * self._quads, most = self._quads + (s.start[j + 1] - s.start[j]) // 4 + 1
        cdef int64_t e
        if most > self._room:
            self._room = 2 * most
            self.reserve(&self.quad, self._room, sizeof(Quad))
        for e in range(s.start[j], s.start[j + 1]):
            self.quad[at // 4].row[at % 4] = s.index[e]
            self.quad[at // 4].value[at % 4] = s.value[e]
            at += self.w[s.index[e]] > 0
        while at % 4:
            # Padding points at rows that differ between neighbours, so it chains no updates.
            self.quad[at // 4].row[at % 4], self.quad[at // 4].value[at % 4] = at % self.n, 0
            at += 1
        self._quads = at // 4
        return 0

    cdef int _set_aside(self, size c, size j) except -1 nogil:
        cdef const Compressed* s = &self.x.by_column
        cdef size most = self._asides + s.start[j + 1] - s.start[j]
        cdef size first = self.column[c].output * self.n
        cdef int64_t e
        if most > self._aside_room:
            self._aside_room = 2 * most
            self.reserve(&self._aside, self._aside_room, sizeof(Aside))
        for e in range(s.start[j], s.start[j + 1]):
            self._aside[self._asides] = Aside(
                c, first + s.index[e], s.value[e] * self.column[c].scale
            )
            self._asides += not self.w[s.index[e]] > 0
        return 0

    cdef void add_asides(self, const double* a, double* v) noexcept nogil:
        """What `combine` leaves out of the rows of zero weight, given all the coordinates."""
        cdef const Aside* entry = self._aside
        cdef size i
        for i in range(self._asides):
            v[entry[i].place] += a[entry[i].coordinate] * entry[i].value

    cdef void dots(
        self, const size* coordinates, size count, const double* v, double* out
    ) noexcept nogil:
        """out_i = x_i'v[output], with x neither centred nor scaled."""
        take_dots(self, coordinates, count, v, out)

    cdef void combine(
        self, const size* coordinates, size count, const double* a, double* v, bint centred
    ) noexcept nogil:
        """v[output] += sum a_i scale_i x_i, with x `centred` or not."""
        cdef size stride = lane_stride(self.ws, coordinates, count), k
        for k in range(self.ws.penalty.outputs):
            add_columns(self, coordinates, count, a, k, stride, v + k * self.n, centred)
