from libc.stdint cimport int32_t

from glmpy.runtime._kernels cimport (
    LANES,
    ZEROS,
    across,
    dot,
    lanes,
    pick,
    size,
    unlikely,
    weighted_axpy,
    weighted_dot,
    weighted_moments,
)
from glmpy.matrix._matrix cimport Matrix
from glmpy.penalty._penalty cimport WorkingSet
from glmpy.runtime._team cimport Owner


# Four entries of a sparse column, padded with zeros
cdef struct Quad:
    int32_t row[4]
    double value[4]


# The coordinate's column is (x - centre) scale. The intercept's x is empty, and its centre -1.
cdef struct Column:
    const double* dense
    int32_t first, end  # among the quads
    int32_t output
    double centre, scale


# An entry of a sparse column in a row of zero weight, times the column's scale
cdef struct Aside:
    size coordinate, place  # in eta
    double value


cdef class Subset(Owner):
    cdef Matrix x
    cdef WorkingSet ws
    cdef size n, count, stored, _version, _quads, _room, _asides, _aside_room
    cdef Aside* _aside
    cdef bint _skips  # some entries
    cdef Column* column
    cdef Quad* quad
    cdef const double[::1] w
    cdef int follow(self) except -1 nogil
    cdef int _append(self, size j) except -1 nogil
    cdef int _set_aside(self, size c, size j) except -1 nogil
    cdef void add_asides(self, const double* a, double* v) noexcept nogil
    cdef void dots(
        self, const size* coordinates, size count, const double* v, double* out
    ) noexcept nogil
    cdef void combine(
        self, const size* coordinates, size count, const double* a, double* v, bint centred
    ) noexcept nogil


# The functions below take the rows n and the quads of a subset, so that a caller's loop can keep
# them in registers. A dense column costs so much that it may as well be the unlikely case.

# x'v
cdef inline double column_dot(
    size n, const Quad* quad, const Column* z, const double* v
) noexcept nogil:
    cdef lanes sums = ZEROS
    cdef size i, k
    if unlikely(z.dense != NULL):
        return dot(n, z.dense, v)
    for i in range(z.first, z.end):
        for k in range(4 // LANES):
            sums += (<const lanes*>quad[i].value)[k] * pick(v, quad[i].row + k)
    return across(sums)


# x'(w v)
cdef inline double column_weighted_dot(
    size n, const Quad* quad, const Column* z, const double* w, const double* v
) noexcept nogil:
    cdef lanes sums = ZEROS
    cdef double result = 0
    cdef size i, k
    if unlikely(z.dense != NULL):
        weighted_dot(n, z.dense, w, v, &result)
    for i in range(z.first, z.end):
        for k in range(4 // LANES):
            sums += (
                (<const lanes*>quad[i].value)[k] * pick(w, quad[i].row + k)
                * pick(v, quad[i].row + k)
            )
    return result + across(sums)


# v += a w x
cdef inline void column_weighted_axpy(
    size n, const Quad* quad, const Column* z, double a, const double* w, double* v
) noexcept nogil:
    cdef const Quad* q
    cdef size i, k, row
    if unlikely(z.dense != NULL):
        weighted_axpy(n, a, w, z.dense, v)
    for i in range(z.first, z.end):
        q = &quad[i]
        for k in range(4):
            row = q.row[k]
            v[row] += a * (q.value[k] * w[row])


# out = (sum w x, sum w x^2)
cdef inline void column_moments(
    size n, const Quad* quad, const Column* z, const double* w, double* out
) noexcept nogil:
    cdef lanes first = ZEROS, second = ZEROS, t
    cdef size i, k
    if unlikely(z.dense != NULL):
        weighted_moments(n, z.dense, 0, w, out)
        return
    for i in range(z.first, z.end):
        for k in range(4 // LANES):
            t = (<const lanes*>quad[i].value)[k] * pick(w, quad[i].row + k)
            first += t
            second += t * (<const lanes*>quad[i].value)[k]
    out[0], out[1] = across(first), across(second)


# The distance between one output's coordinates in a list: 1 unless the outputs take turns
cdef inline size lane_stride(WorkingSet ws, const size* coordinates, size count) noexcept nogil:
    cdef size outputs = ws.penalty.outputs, turn = 0, i
    for i in range(count if outputs > 1 else 0):
        if ws.output[coordinates[i]] != turn:
            return 1
        turn = turn + 1 if turn + 1 < outputs else 0
    return outputs


# How many places of that list to look at for an output. Place i is i stride + output % stride.
cdef inline size lane_length(size count, size output, size stride) noexcept nogil:
    return count if stride == 1 else (count - output + stride - 1) // stride
