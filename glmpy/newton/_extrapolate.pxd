from glmpy.penalty._penalty cimport WorkingSet


cdef class Extrapolator:
    cdef WorkingSet ws
    cdef int solutions, iterates
    cdef bint clipped  # the last prediction left BETA short of ORIGIN
    cdef double weights[4]  # of the last solutions in that prediction
    cdef double _t[4]
    cdef void add_solution(self, double t) noexcept nogil
    cdef bint predict(self, double t, bint bends) noexcept nogil
    cdef void add_iterate(self) noexcept nogil
    cdef bint mix(self) noexcept nogil
    cdef void _combine(self, int source, int count, const double* weights, int to) noexcept nogil
    cdef void correct(self) noexcept nogil
    cdef void _extrapolate(self, int count) noexcept nogil
    cdef double _miss(self, int count) noexcept nogil
