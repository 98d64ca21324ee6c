from glmpy.runtime._kernels cimport size
from glmpy.runtime._team cimport Owner


cdef class Cholesky(Owner):
    cdef size order, capacity
    cdef double* l
    cdef int start(self, size order, size capacity) except -1 nogil
    cdef bint factor(self) noexcept nogil
    cdef bint append(self, double* column, double damping) noexcept nogil
    cdef void remove(self, size k, double* work) noexcept nogil
    cdef void solve(self, double* b) noexcept nogil
