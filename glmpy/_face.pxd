from ._cholesky cimport Cholesky
from ._kernels cimport size
from ._model cimport Model
from ._penalty cimport WorkingSet
from ._runtime cimport Owner, Team


cdef class Face(Owner):
    cdef WorkingSet ws
    cdef Team team
    cdef size count, _capacity, _patience
    cdef size* coordinate
    cdef size* _group
    cdef double* _residual
    cdef double* _ridge
    cdef double* _bend
    cdef double* _radial
    cdef double* _strictness
    cdef double* direction
    cdef double* slope
    cdef double* _z
    cdef double* _p
    cdef double* _hp
    cdef double single_product
    cdef bint curved
    cdef Cholesky _factor
    cdef size* _position
    cdef size* _holder
    cdef double* _work
    cdef bint _factored
    cdef size _version
    cdef double _rent, _damping
    cdef int find(self, Model model, const double* x, const double* gradient) except -1 nogil
    cdef int newton(self, Model model, const double* x, double target) except -1 nogil
    cdef double decrement(
        self, Model model, const double* x, const double* gradient
    ) except? -1 nogil
    cdef double first_kink(self, const double* x) noexcept nogil
    cdef void _apply(self, Model model, const double* v, double* out) noexcept nogil
    cdef double _entry(self, Model model, size a, size b) noexcept nogil
    cdef void _precondition(self, Model model, const double* r, double* z) noexcept nogil
    cdef int _update_factor(self, Model model) except -1 nogil
    cdef bint _follow(self, Model model) noexcept nogil
    cdef int _refactor(self, Model model) except -1 nogil
