from libc.math cimport INFINITY, sqrt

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
    L1 = 29                # the group's weights, at this lambda and alpha
    L2 = 30
    FACTOR = 31            # of lambda alpha, in L1 at zero
    NOTHING = 32           # zeros
    CURVATURE = 33         # for the group's next step, or 0 if that is unknown
    RELEASE = 34           # where an unpenalized fit's tether was let go
    POOLING = 35           # the part of L2 that no lambda scales; 0 but for a pooled level
    VECTORS = 36


cdef struct Weights:
    double l1, l2


cdef class PenaltyKind:
    cdef bint adapts  # its weights depend on the norm
    cdef Weights weights(self, size block, Weights net, double norm) noexcept nogil
    cdef double sag(self, double l1, double norm) noexcept nogil
    cdef double relief(self, double l1, double start, double end) noexcept nogil


cdef class Penalty:
    cdef PenaltyKind kind
    cdef readonly size p, outputs, blocks, groups
    cdef size width  # the outputs in a group
    cdef readonly bint tied, bounded
    cdef readonly bint floating  # the loss ignores a shift that is common to all outputs
    cdef const double[::1] centre, scale, unit, l1, l2
    cdef const double[::1] pooling  # None, or each column's ridge weight at every lambda
    cdef const double[:, ::1] lower, upper
    cdef const size[::1] start, members
    cdef bint singles  # each block is one column


cdef struct Group:
    int id, block, first, count
    bint free


cdef class WorkingSet(Owner):
    cdef Penalty penalty
    cdef size count, groups, capacity, version
    cdef bint scalar    # each group is one coordinate
    cdef bint all_free, unpenalized
    cdef bint follows   # a concave penalty's weights follow BETA within a step too
    cdef double a1, a2  # lambda alpha, lambda (1 - alpha)
    cdef double tether  # a further ridge weight, for columns of unit size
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
    cdef void weigh(self, size first=*) noexcept nogil
    cdef void follow(self) noexcept nogil
    cdef double sag(self, size c, double norm) noexcept nogil
    cdef double relief(self, size c, double start, double end) noexcept nogil
    cdef void go(self, double distance, bint limited) noexcept nogil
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


# The penalty's value at a norm r is (l1 + l2 r / 2) r. This is its rise from one norm to another,
# given their difference and their sum.
cdef inline double rise(double l1, double l2, double gap, double both) noexcept nogil:
    return gap * (l1 + l2 / 2 * both)


# Its slope is pull b. In the group, its Hessian is pull I less (pull - l2) uu', with u = b / r.
cdef inline double pull(double l1, double l2, double norm) noexcept nogil:
    return l2 + l1 / norm if norm > 0 else l2


# The lambda alpha above which a gradient of this norm leaves a group at zero
cdef inline double entry_score(double norm, double factor) noexcept nogil:
    cdef double score = norm / factor
    return score if factor > 0 else INFINITY


# Block b holds the columns member(i) for i from block_start(b) up to block_start(b + 1).
cdef inline size block_start(Penalty penalty, size block) noexcept nogil:
    return block if penalty.singles else penalty.start[block]


cdef inline size member(Penalty penalty, size i) noexcept nogil:
    return i if penalty.singles else penalty.members[i]


# The norm of any group, from values[output, column]
cdef inline double group_norm(
    Penalty penalty, size lane, size block, const double* values
) noexcept nogil:
    cdef double squares = 0
    cdef size i, k
    for k in range(lane, lane + penalty.width):
        for i in range(block_start(penalty, block), block_start(penalty, block + 1)):
            squares += values[k * penalty.p + member(penalty, i)] ** 2
    return sqrt(squares)


cdef inline double group_score(
    Penalty penalty, size lane, size block, const double* gradient
) noexcept nogil:
    return entry_score(group_norm(penalty, lane, block, gradient), penalty.l1[block])
