from glmpy.quadratic._cholesky cimport Cholesky
from glmpy.runtime._kernels cimport size
from glmpy.quadratic._hessian cimport HessianModel
from glmpy.penalty._penalty cimport WorkingSet
from glmpy.runtime._team cimport Owner, Team


cdef class Face(Owner):
    cdef WorkingSet ws
    cdef Team team
    cdef size count, _capacity, _patience
    cdef size* coordinate
    cdef size* _group
    cdef double* _residual
    cdef double* _ridge
    cdef double* _bend
    cdef double* _sag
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
    cdef int find(self, HessianModel model, const double* x, const double* linear) except -1 nogil
    cdef int newton(self, HessianModel model, const double* x, double target) except -1 nogil
    cdef double decrement(
        self, HessianModel model, const double* x, const double* gradient
    ) except? -1 nogil
    cdef double first_kink(self, const double* x) noexcept nogil
    cdef void _apply(self, HessianModel model, const double* v, double* out) noexcept nogil
    cdef double _entry(self, HessianModel model, size a, size b) noexcept nogil
    cdef void _precondition(self, HessianModel model, const double* r, double* z) noexcept nogil
    cdef int _update_factor(self, HessianModel model) except -1 nogil
    cdef bint _follow(self, HessianModel model) noexcept nogil
    cdef int _refactor(self, HessianModel model) except -1 nogil
