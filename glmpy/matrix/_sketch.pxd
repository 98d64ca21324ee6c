from libc.stdint cimport int8_t, int16_t

from glmpy.runtime._kernels cimport size
from glmpy.matrix._matrix cimport Matrix
from glmpy.runtime._team cimport Task, Team


cdef class Sketch(Task):
    cdef Matrix x
    cdef size stride
    cdef int8_t* codes
    cdef double* middle
    cdef double* step
    cdef double* error
    cdef double* norm


cdef class Survey(Task):
    cdef Matrix x
    cdef Sketch sketch
    cdef const double* _r
    cdef const double* _centre
    cdef const double* _scale
    cdef const char* _held
    cdef double* _bound
    cdef int16_t* _codes
    cdef double _sum, _norm, _step, _error
    cdef int bound(
        self, Team team, const double* r, const double* centre, const double* scale,
        const char* held, double* out
    ) except -1 nogil
    cdef void _sketched(self, size first, size end) noexcept nogil
