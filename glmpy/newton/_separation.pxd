from glmpy.runtime._kernels cimport size
from glmpy.penalty._penalty cimport WorkingSet

# The directions in which the loss may fall for ever, in the order that they are tried
cdef enum Probe:
    NO_PROBE
    SINCE_MARK     # the fit kept moving as its gradient vanished
    SINCE_RELEASE  # it moved far from its tether
    UNSETTLED      # the same, without the small shifts of coordinates that have settled
    OUTWARD        # it is perfect: BETA's own direction


cdef class Separation:
    cdef WorkingSet ws
    cdef bint tethered, _possible, _marked
    cdef int _probe
    cdef double stiffness, loss, _behind
    cdef void restart(self, bint possible) noexcept nogil
    cdef double near(self, size steps) noexcept nogil
    cdef void release(self) noexcept nogil
    cdef void mark(self, double ratio, size steps) noexcept nogil
    cdef bint look_behind(self, double loss) noexcept nogil
    cdef void look_beyond(self, double loss) noexcept nogil
    cdef bint falls(self, double loss, double noise) noexcept nogil
