from glmpy.runtime._kernels cimport size
from glmpy.newton._objective cimport Objective, Point
from glmpy.runtime._team cimport Owner


cdef struct Candidate:
    size id
    double score


cdef class Screen(Owner):
    cdef Objective objective
    cdef Point point
    cdef double cutoff
    cdef bint complete
    cdef double _bar
    cdef Candidate* _candidates
    cdef char* _wanted
    cdef double* _slopes  # [output, column], where they have been needed
    cdef size admit(self, bint limited) except -1 nogil
    cdef size _collect(self) except -1 nogil
    cdef double _exact_score(self, size lane, size block) noexcept nogil
    cdef const double* _idle_scores(self) noexcept nogil
    cdef double steepest(self) except? -1 nogil
    cdef int prune(self) except -1 nogil
