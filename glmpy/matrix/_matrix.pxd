from libc.stdint cimport int64_t

from glmpy.matrix._entries cimport Compressed
from glmpy.runtime._kernels cimport LANES, ZEROS, across, dot, lanes, pick, size, unlikely
from glmpy.runtime._team cimport Owner


cdef struct Dense:
    const char* data
    size step
    bint single
    double shift


cdef class Matrix(Owner):
    cdef readonly size n, p, n_dense, stored
    cdef size first_coded
    cdef const size[::1] _edges  # of the factors among the coded columns
    cdef const size[:, ::1] steps  # the first and stop of each run of them that is cumulative
    cdef size n_steps
    cdef Dense* dense
    cdef const double* block      # the dense columns, if they are one Fortran-ordered float64 array
    cdef const double* row_major  # the same, if it is C-ordered
    cdef Compressed by_column, by_row, coded
    cdef list _keep
    cdef void read(
        self, size j, const size* rows, size first, size count, const double* scale, double* out
    ) noexcept nogil
    cdef void read_less(
        self, size j, double shift, const size* rows, size first, size count, const double* scale,
        double* out
    ) noexcept nogil
    cdef size table_size(self, size fits) noexcept nogil
    cdef void spread(self, size fits, const double* b, double* table) noexcept nogil
    cdef void collect(self, size fits, double* table, double* g) noexcept nogil
    cdef void times(
        self, size first, size count, size fits, const double* b, const double* table,
        double* eta, size ld
    ) noexcept nogil
    cdef void transpose_times(
        self, size first, size count, size fits, const double* r, size ld, double* g,
        double* table
    ) noexcept nogil
    cdef const double* view(
        self, size j, const size* rows, size first, size count, double* buffer
    ) noexcept nogil


# The functions below take a packed matrix and a column other than the intercept.

cdef inline const double* dense_column(Matrix x, size j) noexcept nogil:
    return x.block + (j - 1) * x.n


# x_j'v
cdef inline double stored_dot(Matrix x, size j, const double* v) noexcept nogil:
    if unlikely(j < x.n_dense):
        return dot(x.n, dense_column(x, j), v)
    return sparse_dot(x.by_column, j - x.n_dense, v)


cdef inline double sparse_dot(Compressed s, size j, const double* v) noexcept nogil:
    cdef int64_t e = s.start[j], end = s.start[j + 1]
    cdef lanes sums = ZEROS
    cdef double rest = 0
    while e + LANES <= end:
        sums += (<const lanes*>(s.value + e))[0] * pick(v, s.index + e)
        e += LANES
    if e + 2 <= end:
        rest = s.value[e] * v[s.index[e]] + s.value[e + 1] * v[s.index[e + 1]]
        e += 2
    return across(sums) + (rest + s.value[e] * v[s.index[e]] if e < end else rest)
