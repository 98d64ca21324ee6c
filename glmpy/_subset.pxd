from libc.stdint cimport int32_t

from ._kernels cimport axpy, dot, size, weighted_axpy, weighted_dot, weighted_moments
from ._matrix cimport Matrix
from ._penalty cimport WorkingSet
from ._runtime cimport Owner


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


cdef class Subset(Owner):
    cdef Matrix x
    cdef WorkingSet ws
    cdef size n, count, stored, _version, _quads, _room
    cdef Column* column
    cdef Quad* quad
    cdef const double[::1] w
    cdef int follow(self) except -1 nogil
    cdef int _append(self, size j) except -1 nogil


# x'v
cdef inline double column_dot(Subset s, const Column* z, const double* v) noexcept nogil:
    cdef double even = 0, odd = 0
    cdef const Quad* q
    cdef size i
    if z.dense != NULL:
        return dot(s.n, z.dense, v)
    for i in range(z.first, z.end):
        q = &s.quad[i]
        even += q.value[0] * v[q.row[0]] + q.value[2] * v[q.row[2]]
        odd += q.value[1] * v[q.row[1]] + q.value[3] * v[q.row[3]]
    return even + odd


# x'(w v)
cdef inline double column_weighted_dot(
    Subset s, const Column* z, const double* w, const double* v
) noexcept nogil:
    cdef double result = 0
    cdef const Quad* q
    cdef size i, k
    if z.dense != NULL:
        weighted_dot(s.n, z.dense, w, v, &result)
    for i in range(z.first, z.end):
        q = &s.quad[i]
        for k in range(4):
            result += q.value[k] * w[q.row[k]] * v[q.row[k]]
    return result


# v += a x
cdef inline void column_axpy(Subset s, const Column* z, double a, double* v) noexcept nogil:
    cdef const Quad* q
    cdef size i, k
    if z.dense != NULL:
        axpy(s.n, a, z.dense, v)
    for i in range(z.first, z.end):
        q = &s.quad[i]
        for k in range(4):
            v[q.row[k]] += a * q.value[k]


# v += a w x
cdef inline void column_weighted_axpy(
    Subset s, const Column* z, double a, const double* w, double* v
) noexcept nogil:
    cdef const Quad* q
    cdef size i, k, row
    if z.dense != NULL:
        weighted_axpy(s.n, a, w, z.dense, v)
    for i in range(z.first, z.end):
        q = &s.quad[i]
        for k in range(4):
            row = q.row[k]
            v[row] += a * q.value[k] * w[row]


# out = (sum w x, sum w x^2)
cdef inline void column_moments(
    Subset s, const Column* z, const double* w, double* out
) noexcept nogil:
    cdef double first = 0, second = 0
    cdef double t[4]
    cdef const Quad* q
    cdef size i, k
    if z.dense != NULL:
        weighted_moments(s.n, z.dense, 0, w, out)
        return
    for i in range(z.first, z.end):
        q = &s.quad[i]
        for k in range(4):
            t[k] = q.value[k] * w[q.row[k]]
        first += (t[0] + t[1]) + (t[2] + t[3])
        second += (t[0] * q.value[0] + t[1] * q.value[1]) + (t[2] * q.value[2] + t[3] * q.value[3])
    out[0], out[1] = first, second
