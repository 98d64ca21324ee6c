from glmpy.losses._loss cimport Gauge
from glmpy.runtime._kernels cimport size


cdef class Certificate:
    cdef readonly double tol, gradient, unit_gradient, stiffness, rounding, eta_unit
    cdef bint location
    cdef double summing, spread, widest
    cdef double allowed(self, double tol, double lam) noexcept nogil
    cdef bint needs_floor(self, double lam) noexcept nogil
    cdef double floor(self, Gauge gauge, double eta, bint quadratic) noexcept nogil
    cdef void strictness(
        self, double lam, double floor, size n, const double* unit, double* out
    ) noexcept nogil
