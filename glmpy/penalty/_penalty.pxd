from libc.math cimport sqrt

from glmpy.runtime._kernels cimport size
from glmpy.runtime._team cimport Owner

# The vectors that a working set keeps in step with its coordinates
cdef enum:
    BETA = 0               # the point being evaluated
    GRADIENT = 1           # the loss's gradient there
    RESIDUAL = 2           # its KKT residual
    LOWER = 3
    UPPER = 4
    BASE = 5               # the best point so far
    STEP = 6               # from there to the end of Newton's step
    ORIGIN = 7             # where the quadratic model is centred
    ORIGIN_GRADIENT = 8
    MARK = 9               # where an unpenalized fit was nearly converged
    SOLVED = 10            # the last 4 solutions, newest first
    SOLVED_GRADIENT = 14
    ITERATE = 18           # the last 3 points at this lambda, newest first
    ITERATE_GRADIENT = 21
    ITERATE_RESIDUAL = 24
    UNIT = 27              # the root mean square of the group's columns
    STRICTNESS = 28        # 1 / the group's tolerance
    L1 = 29                # the group's factor of lambda alpha
    L2 = 30                # and of lambda (1 - alpha)
    NOTHING = 31           # zeros
    CURVATURE = 32         # for the group's next step, or 0 if that is unknown
    RELEASE = 33           # where an unpenalized fit's slight ridge was let go
    VECTORS = 34


cdef class Penalty:
    cdef readonly size p, outputs, blocks, groups
    cdef readonly bint tied, bounded
    cdef readonly bint floating  # the loss ignores a shift that is common to all outputs
    cdef const double[::1] centre, scale, unit, l1, l2
    cdef const double[:, ::1] lower, upper
    cdef const size[::1] start, members
    cdef bint singles  # each block is one column


cdef struct Group:
    int id, first, count
    bint free


cdef class WorkingSet(Owner):
    cdef Penalty penalty
    cdef size count, groups, capacity, version
    cdef bint scalar    # each group is one coordinate
    cdef bint all_free, unpenalized
    cdef double a1, a2  # lambda alpha, lambda (1 - alpha)
    cdef Group* group
    cdef size* every    # 0, 1, 2, ...
    cdef size* column
    cdef size* output
    cdef double* v[VECTORS]
    cdef char* holds
    cdef double* _work
    cdef int* _lanes  # [block, output]: the place of each group
    cdef int grow(self, size capacity) except -1 nogil
    cdef int add(self, size id) except -1 nogil
    cdef void keep(self, const char* wanted) noexcept nogil
    cdef double value(self, const double* x) noexcept nogil
    cdef double residual(
        self, const Group* g, const double* x, const double* slope, double* out
    ) noexcept nogil
    cdef double worst(self, const double* x, const double* slope, double* out) noexcept nogil
    cdef double longest(self, const double* vector) noexcept nogil
    cdef const double* scores(self, const double* slope) noexcept nogil
    cdef bint approach(self, const double* goal) noexcept nogil
    cdef bint settle_classes(self) except -1 nogil
    cdef bint _settle(self, const int* lane) noexcept nogil
    cdef void prox(self, const Group* g, double curvature, double* u) noexcept nogil


# The norm of a group, which is mostly too short for `dot` to pay
cdef inline double length(size n, const double* x) noexcept nogil:
    cdef double squares = 0
    cdef size i
    for i in range(n):
        squares += x[i] * x[i]
    return sqrt(squares)


cdef inline double clip(double u, double lower, double upper) noexcept nogil:
    return min(max(u, lower), upper)


cdef inline double shrink(double u, double threshold) noexcept nogil:
    return u - clip(u, -threshold, threshold)
