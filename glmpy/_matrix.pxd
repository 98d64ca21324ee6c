from libc.stdint cimport int32_t, int64_t

from ._kernels cimport axpy, dot, size, weighted_axpy, weighted_dot, weighted_moments
from ._runtime cimport Owner


cdef struct Dense:
    const char* data
    size step
    bint single
    double shift


cdef struct Compressed:
    const int64_t* start
    const int32_t* index
    const double* value


cdef class Matrix(Owner):
    cdef readonly size n, p, n_dense, stored
    cdef Dense* dense
    cdef const double* block      # the dense columns, if they are one Fortran-ordered float64 array
    cdef const double* row_major  # the same, if it is C-ordered
    cdef Compressed by_column, by_row
    cdef list _keep
    cdef void read(
        self, size j, const size* rows, size first, size count, const double* scale, double* out
    ) noexcept nogil
    cdef const double* view(
        self, size j, const size* rows, size first, size count, double* buffer
    ) noexcept nogil


# The functions below take a packed matrix and a column other than the intercept.

cdef inline const double* dense_column(Matrix x, size j) noexcept nogil:
    return x.block + (j - 1) * x.n


cdef inline size column_length(Matrix x, size j) noexcept nogil:
    if j < x.n_dense:
        return x.n
    return x.by_column.start[j - x.n_dense + 1] - x.by_column.start[j - x.n_dense]


# x_j'v
cdef inline double column_dot(Matrix x, size j, const double* v) noexcept nogil:
    if j < x.n_dense:
        return dot(x.n, dense_column(x, j), v)
    cdef const Compressed* s = &x.by_column
    cdef double result = 0
    cdef int64_t e
    for e in range(s.start[j - x.n_dense], s.start[j - x.n_dense + 1]):
        result += s.value[e] * v[s.index[e]]
    return result


# x_j'(w v)
cdef inline double column_weighted_dot(
    Matrix x, size j, const double* w, const double* v
) noexcept nogil:
    cdef const Compressed* s = &x.by_column
    cdef double result = 0
    cdef int64_t e
    if j < x.n_dense:
        weighted_dot(x.n, dense_column(x, j), w, v, &result)
        return result
    for e in range(s.start[j - x.n_dense], s.start[j - x.n_dense + 1]):
        result += s.value[e] * w[s.index[e]] * v[s.index[e]]
    return result


# v += a x_j, or v += a w x_j if w is given
cdef inline void column_axpy(
    Matrix x, size j, double a, const double* w, double* v
) noexcept nogil:
    cdef const Compressed* s = &x.by_column
    cdef int64_t e
    if j < x.n_dense and w == NULL:
        axpy(x.n, a, dense_column(x, j), v)
    elif j < x.n_dense:
        weighted_axpy(x.n, a, w, dense_column(x, j), v)
    elif w == NULL:
        for e in range(s.start[j - x.n_dense], s.start[j - x.n_dense + 1]):
            v[s.index[e]] += a * s.value[e]
    else:
        for e in range(s.start[j - x.n_dense], s.start[j - x.n_dense + 1]):
            v[s.index[e]] += a * s.value[e] * w[s.index[e]]


# out = (sum w x_j, sum w x_j^2)
cdef inline void column_moments(Matrix x, size j, const double* w, double* out) noexcept nogil:
    if j < x.n_dense:
        weighted_moments(x.n, dense_column(x, j), 0, w, out)
        return
    cdef const Compressed* s = &x.by_column
    cdef double first = 0, second = 0
    cdef int64_t e
    for e in range(s.start[j - x.n_dense], s.start[j - x.n_dense + 1]):
        first += s.value[e] * w[s.index[e]]
        second += s.value[e] * s.value[e] * w[s.index[e]]
    out[0], out[1] = first, second
