from libc.stdint cimport int32_t

from glmpy.losses._loss cimport Loss, LossBuffers
from glmpy.runtime._kernels cimport size


cdef class CoxLoss(Loss):
    cdef const int32_t[::1] enter, leave
    cdef const size[::1] strata  # the first time of each stratum, and the number of times
    cdef const size[::1] events, event_start  # rows with events, grouped by time
    cdef const size[::1] parent  # of each node: see `evaluate_rescaled`
    cdef size times
    cdef size levels_at, eta_at, way_at  # places in the scratch
    cdef bint efron, delayed

    # For a subclass whose risk sets hold more than the rows that are at risk
    cdef void add_to_risk_sets(self, const double* scratch, double* sums) noexcept nogil
    cdef void add_to_levels(self, const double* scratch, double* level) noexcept nogil

    cdef void derivatives(self, const LossBuffers* rows) noexcept nogil
    cdef bint risk_sets(self, const double* risk, double* out, double* gone) noexcept nogil
    cdef void exposure(self, const double* hazard, double* out, double* work) noexcept nogil
    cdef void risk_sets_by_tree(self, const double* risk, double* out, double* tree) noexcept nogil
    cdef void exposure_by_tree(self, const double* hazard, double* out, double* tree) noexcept nogil
    cdef size node_of(self, size t) noexcept nogil
    cdef size nodes(self, size i, const double* w, size* out) noexcept nogil
    cdef void risk_sets_rescaled(
        self, const double* scratch, const double* w, const double* x, double* out, double* sums
    ) noexcept nogil
    cdef double evaluate_rescaled(
        self, const LossBuffers* rows, double* hazard, double* relief, double* terms, double* work
    ) noexcept nogil
    cdef double level_at(self, const double* scratch, size t) noexcept nogil
    cdef double jumps(
        self, const LossBuffers* rows, double top, const double* level, const double* risk,
        double* hazard, double* relief, double* inverse, double* work
    ) noexcept nogil
