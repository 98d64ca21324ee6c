from glmpy._cd cimport Descent
from glmpy.newton._certificate cimport Certificate
from glmpy.newton._extrapolate cimport Extrapolator
from glmpy.runtime._kernels cimport size
from glmpy.newton._objective cimport Objective, Point
from glmpy.penalty._penalty cimport WorkingSet
from glmpy.runtime._team cimport Owner
from glmpy.newton._screen cimport Screen
from glmpy.newton._separation cimport Separation

cpdef enum Status:
    OK = 0
    NOT_CONVERGED = 1
    NO_FINITE_FIT = 2
    RUNNING = 3

# Why the point in BETA is being evaluated
cdef enum Trial:
    START     # or a return to the best point: there is nothing to compare it with
    GUESS     # extrapolated
    NEWTON
    BEHIND    # the two probes of a direction in which the loss may fall for ever
    BEYOND


cdef class Newton(Owner):
    cdef Objective objective
    cdef Point point
    cdef WorkingSet ws
    cdef Descent descent
    cdef Screen screen  # None unless groups outside the working set may enter
    cdef Extrapolator history
    cdef Separation separation
    cdef size maxit
    cdef Certificate certificate
    cdef double _lambda
    cdef Trial _trial
    cdef size _steps, _sweeps, _stale, _idle, _overflows
    cdef bint _moved, _urgent, _touched, _failed, _retreated
    cdef double _value, _ratio, _best, _length, _noise, _slack
    cdef void restart(self, double lam, double alpha, bint may_stay) noexcept nogil
    cdef int leap(self, double t) except -1 nogil
    cdef bint guessed(self) noexcept nogil
    cdef int advance(self) except -1 nogil
    cdef double _widen(self, double ratio, double near) except? -1 nogil
    cdef double _reweigh(self) noexcept nogil
    cdef bint _stuck(self, double value, double ratio) noexcept nogil
    cdef double _measure(self, int gradient=*) noexcept nogil
    cdef double headroom(self, double chance) except? -1 nogil
    cdef int _step(self, double ratio) except -1 nogil
    cdef int _propose(self) noexcept nogil
    cdef double _largest(self, int vector) noexcept nogil
    cdef int _prepare(self) except -1 nogil
    cdef int _descend(self, double ratio) except -1 nogil
    cdef int _retreat(self, double rise) noexcept nogil
    cdef int _conclude(self, bint failed) noexcept nogil
    cdef int _probe(self) noexcept nogil
    cdef void _go(self, Trial trial, double length) noexcept nogil
