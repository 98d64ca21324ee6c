from glmpy.quadratic._hessian cimport HessianModel
from glmpy.runtime._kernels cimport axpy, dot, size


cdef class ClassModel(HessianModel):
    cdef size _p
    cdef double* _rows  # for each coordinate, its column of D and then of M
    cdef int use(self, const double* factors) except -1 nogil


cdef void factor_blocks(size p, size classes, double* factors) noexcept nogil


# Two matrices for each class, and two to work in
cdef inline size factors_size(size p, size classes) noexcept nogil:
    return 2 * (classes + 1) * p * p + 2 * classes


# (H d)_c. The state is M d, and then D d for each class.
cdef inline double class_slope(ClassModel m, const double* state, size c) noexcept nogil:
    cdef size p = m._p
    return state[(1 + m.ws.output[c]) * p + m.ws.column[c]] - dot(
        p, m._rows + (2 * c + 1) * p, state
    )


# d_c += delta
cdef inline void class_move(ClassModel m, double* state, size c, double delta) noexcept nogil:
    cdef size p = m._p
    axpy(p, delta, m._rows + 2 * c * p, state + (1 + m.ws.output[c]) * p)
    axpy(p, delta, m._rows + (2 * c + 1) * p, state)
