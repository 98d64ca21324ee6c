"""Losses of the error e = eta - y that are linear beyond a band about 0."""

from libc.math cimport asin, fabs, sin

from glmpy.losses._loss cimport Loss, LossBuffers
from glmpy.runtime._kernels cimport dot, hot, multiply, size

cdef enum:
    CHUNK = 256

# Outside the band the curvature is 0, as it may be in every row of a rare level. So Newton's model
# also gets this share of the curvature of the quadratic that bounds the loss from above.
cdef double BOUNDING = 3e-3


# The loss of a chunk of rows, and its two derivatives
cdef struct Units:
    double f[CHUNK]
    double d1[CHUNK]
    double d2[CHUNK]


cdef class BandedLoss(Loss):
    cdef const double[::1] y
    cdef double width

    def __init__(self, const double[::1] y, offset, double width):
        Loss.__init__(self, y.shape[0], 1, offset)
        self.y, self.width = y, width

    cdef void units(self, size n, const double* y, const double* eta, Units* u) noexcept nogil:
        pass

    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil:
        cdef Units u
        cdef double result = 0
        cdef size i, count
        for i in range((rows.count + CHUNK - 1) // CHUNK):
            i *= CHUNK
            count = min(<size>CHUNK, rows.count - i)
            self.units(count, &self.y[rows.first + i], rows.eta + i, &u)
            multiply(count, rows.w + i, u.d1, rows.r + i)
            if rows.h != NULL:
                multiply(count, rows.w + i, u.d2, rows.h + i)
            result += dot(count, rows.w + i, u.f)
        return result


# With c = e clipped to the band: f = c (e - c / 2)
cdef hot huber(size n, double delta, const double* y, const double* eta, Units* u) noexcept nogil:
    cdef double e, c
    cdef size i
    for i in range(n):
        e = eta[i] - y[i]
        c = min(max(e, -delta), delta)
        u.f[i], u.d1[i] = c * (e - c / 2), c
        u.d2[i] = 1 if c == e else BOUNDING * c / e


cdef class Huber(BandedLoss):
    """e^2 / 2 up to |e| = `width`, and then its tangent."""

    cdef void units(self, size n, const double* y, const double* eta, Units* u) noexcept nogil:
        huber(n, self.width, y, eta, u)


# With t = e / h clipped to [-1, 1]: f' = 1/2 - tau + (3t - t^3) / 4, f = e f' - h spare(t) - least
cdef hot smoothed_check(
    size n, double tau, double h, double least, const double* y, const double* eta, Units* u
) noexcept nogil:
    cdef double e, t, over_h = 1 / h
    cdef size i
    for i in range(n):
        e = eta[i] - y[i]
        t = min(max(e * over_h, -1), 1)
        u.d1[i] = 0.5 - tau + 0.25 * t * (3 - t * t)
        u.f[i] = e * u.d1[i] - h * spare(t) - least
        u.d2[i] = 0.75 * over_h * (1 - t * t) + 0.5 * BOUNDING / max(fabs(e), h)


cdef inline double spare(double t) noexcept nogil:
    return 0.1875 * t * t * (2 - t * t)


cdef class SmoothedCheck(BandedLoss):
    """The check loss, convolved with Epanechnikov's kernel on the band, less its least value."""

    cdef double tau, least

    def __init__(self, y, offset, double width, double tau):
        BandedLoss.__init__(self, y, offset, width)
        cdef double flat = 2 * sin(asin(2 * tau - 1) / 3)  # the t at which f' = 0
        self.tau, self.least = tau, -width * spare(flat)

    cdef void units(self, size n, const double* y, const double* eta, Units* u) noexcept nogil:
        smoothed_check(n, self.tau, self.width, self.least, y, eta, u)
