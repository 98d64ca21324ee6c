"""Losses: half the weighted deviance, and its first two derivatives in the linear predictor."""

from libc.math cimport INFINITY, erfc, exp, expm1, fabs, log, sqrt

from glmpy.runtime._kernels cimport (
    axpy,
    copy,
    difference,
    dot,
    fill,
    hot,
    largest,
    multiply,
    total,
    vector_exp,
    vector_log,
    wide,
)

import numpy as np

cdef extern from *:
    """
    #ifdef __GNUC__
    #define GLMPY_PREFETCH(x, ahead) __builtin_prefetch((const void*)((size_t)(x) + (ahead)))
    #else
    #define GLMPY_PREFETCH(x, ahead)
    #endif
    """
    void prefetch "GLMPY_PREFETCH"(const double* x, size ahead) noexcept nogil  # in bytes

cdef enum:
    CHUNK = 256
    CACHED_ROWS = 10_000
    EXP_RANGE = 700  # `vector_exp` clips its argument there


cdef wide shifted(size n, double shift, const double* x, double* out) noexcept nogil:
    cdef size i
    for i in range(n):
        out[i] = shift + (x[i] if x else 0)


cdef class Loss:
    """A loss over n rows. It sees eta and never X. `offset` has shape (outputs, n)."""

    def __init__(self, size n, size outputs, const double[:, ::1] offset):
        self.n, self.outputs, self.chain = n, outputs, None
        self.rowwise = True
        if offset is not None:
            self._offset, self.offset = offset, &offset[0, 0]

    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil:
        raise NotImplementedError

    cdef void factor(
        self, double* scratch, const double* w, double* x, double* out
    ) noexcept nogil:
        """out = M x, given the scratch and weights of an evaluation. It may overwrite x."""

    cdef void memories(self, const double* scratch, double* out) noexcept nogil:
        """Each row's k, given the scratch of an evaluation, such that x'Hx is near sum h k e^2.

        Going along the `chain`, e = x - mean, and then the mean becomes k mean + (1 - k) x.
        """

    cdef void gauge(self, const LossBuffers* rows, Gauge* gauge) noexcept nogil:
        """Take in some rows that were evaluated with their curvatures."""
        cdef size at, i, k
        for k in range(self.outputs):
            for i in range(rows.count):
                if rows.w[i] > 0:
                    at = k * rows.stride + i
                    gauge.squares += rows.r[at] / rows.w[i] * rows.r[at]
                    gauge.curvature = max(gauge.curvature, rows.h[at] / rows.w[i])

    cdef void start(self, size first, size count, size k, double b0, double* eta) noexcept nogil:
        """eta = b0 + offset, for output k."""
        shifted(count, b0, self.offset + k * self.n + first if self.offset else NULL, eta)

    def values(self, const double[:, :, ::1] eta, const double[::1] w, double[:, :, ::1] r=None):
        """The loss of each fit in eta[fit, output, row], offset included; its gradient into r."""
        cdef double[::1] result = np.empty(eta.shape[0])
        cdef double[::1] work = np.empty(self.n * self.outputs + self.scratch_size + 1)
        cdef bint keep = r is not None
        cdef LossBuffers rows = LossBuffers(
            0, self.n, self.n, &w[0], NULL, &work[0], NULL, NULL, &work[self.n * self.outputs]
        )
        with nogil:
            for fit in range(eta.shape[0]):
                rows.eta = &eta[fit, 0, 0]
                if keep:
                    rows.r = &r[fit, 0, 0]
                result[fit] = self.evaluate(&rows)
        return result.base

    def derivatives(self, const double[:, ::1] eta, const double[::1] w):
        """`LossBuffers`' r, h and q at eta[output, row], offset included; q only if coupled."""
        cdef double[:, :, ::1] out = np.empty((2 + self.coupled, self.outputs, self.n))
        cdef double[::1] scratch = np.empty(self.scratch_size + 1)
        cdef LossBuffers rows = LossBuffers(
            0, self.n, self.n, &w[0], &eta[0, 0], &out[0, 0, 0], &out[1, 0, 0],
            &out[1 + self.coupled, 0, 0], &scratch[0]
        )
        with nogil:
            self.evaluate(&rows)
        return out.base[0], out.base[1], out.base[2] if self.coupled else None


cdef class Squared(Loss):
    """|y - eta|^2 / 2, with y of shape (outputs, n)."""

    cdef const double[:, ::1] y

    def __init__(self, const double[:, ::1] y):
        Loss.__init__(self, y.shape[1], y.shape[0], None)
        self.y, self.quadratic = y, True

    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil:
        cdef double error[CHUNK]
        cdef double result = 0
        cdef size i, k, at, count
        for k in range(self.outputs):
            for i in range((rows.count + CHUNK - 1) // CHUNK):
                i *= CHUNK
                at, count = k * rows.stride + i, min(<size>CHUNK, rows.count - i)
                difference(count, rows.eta + at, &self.y[k, rows.first + i], error)
                multiply(count, rows.w + i, error, rows.r + at)
                result += dot(count, error, rows.r + at)
            if rows.h != NULL:
                copy(rows.count, rows.w, rows.h + k * rows.stride)
        return result / 2


# The loss of a chunk of rows, less its saturated value, and its two derivatives
cdef struct Units:
    double f[CHUNK]
    double d1[CHUNK]
    double d2[CHUNK]


# out = w x, and 0 wherever w is: a held-out row may be outside the link's domain
cdef wide weigh(size n, const double* w, const double* x, double* out) noexcept nogil:
    cdef double product
    cdef size i
    for i in range(n):
        product = w[i] * x[i]
        out[i] = product if w[i] > 0 else 0


# The same for the gradient, and in place for the loss less its saturated value
cdef wide weigh_units(
    size n, const double* w, const double* saturated, Units* u, double* r
) noexcept nogil:
    cdef double loss, slope, weight
    cdef size i
    for i in range(n):
        weight = w[i]
        loss, slope = weight * (u.f[i] - saturated[i]), weight * u.d1[i]
        u.f[i], r[i] = loss if weight > 0 else 0, slope if weight > 0 else 0


# Ask for the chunk after this one. Fits take turns too often for the processor to foresee it.
cdef inline void fetch_next(const double* chunk) noexcept nogil:
    cdef size line
    for line in range(CHUNK // 8):
        prefetch(chunk, 8 * CHUNK + 64 * line)


cdef class UnitLoss(Loss):
    """A sum over rows of a function of (y, eta). `saturated` is its least value in each row."""

    cdef const double[::1] y, saturated

    def __init__(self, const double[::1] y, const double[::1] saturated, offset):
        Loss.__init__(self, y.shape[0], 1, offset)
        self.y, self.saturated = y, saturated

    cdef void units(self, size n, const double* y, const double* eta, Units* u) noexcept nogil:
        pass

    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil:
        cdef Units u
        cdef double result = 0
        cdef size i, count
        for i in range((rows.count + CHUNK - 1) // CHUNK):
            i *= CHUNK
            count = min(<size>CHUNK, rows.count - i)
            if self.n > CACHED_ROWS:
                fetch_next(rows.w + i)
                fetch_next(&self.y[rows.first + i])
                fetch_next(&self.saturated[rows.first + i])
            self.units(count, &self.y[rows.first + i], rows.eta + i, &u)
            weigh_units(count, rows.w + i, &self.saturated[rows.first + i], &u, rows.r + i)
            if rows.h != NULL:
                weigh(count, rows.w + i, u.d2, rows.h + i)
            result += total(count, u.f)
        return result


# f = log(1 + exp(eta)) - y eta, from e = exp(-|eta|) so that neither tail cancels
cdef wide logistic(size n, const double* y, const double* eta, Units* u) noexcept nogil:
    cdef double larger, smaller, side
    cdef size i
    for i in range(n):
        u.f[i] = -fabs(eta[i])
    vector_exp(n, u.f, u.d1)
    for i in range(n):
        u.d2[i] = 1 + u.d1[i]
    vector_log(n, u.d2, u.f)
    for i in range(n):
        larger = 1 / u.d2[i]
        smaller = u.d1[i] * larger
        side = (1.0 if eta[i] > 0 else 0.0) - y[i]
        u.f[i] += side * eta[i]
        u.d1[i] = side + (-smaller if eta[i] > 0 else smaller)
        u.d2[i] = smaller * larger


cdef class Logit(UnitLoss):
    cdef void units(self, size n, const double* y, const double* eta, Units* u) noexcept nogil:
        logistic(n, y, eta, u)


cdef class Probit(UnitLoss):
    """f = -y log Phi(eta) - (1 - y) log Phi(-eta)."""

    cdef void units(self, size n, const double* y, const double* eta, Units* u) noexcept nogil:
        cdef double density[CHUNK]
        cdef double tail[CHUNK]
        cdef double t, rare, small, large, e
        cdef size i
        for i in range(n):
            t = min(fabs(eta[i]), 35)
            density[i] = -t * t / 2
            tail[i] = erfc(t * 0.7071067811865476) / 2
            u.d2[i] = 1 - tail[i]
        vector_exp(n, density, density)
        vector_log(n, tail, u.f)
        vector_log(n, u.d2, u.d1)
        for i in range(n):
            t = min(fabs(eta[i]), 35)
            rare = 1 - y[i] if eta[i] > 0 else y[i]  # the share of the unlikely outcome
            small = 0.3989422804014327 * density[i] / u.d2[i]
            large = 0.3989422804014327 * density[i] / tail[i]
            if fabs(eta[i]) > t:  # the tail underflows, but Mills's ratio has a series
                t = fabs(eta[i])
                e = 1 / (t * t)
                large = t / (1 - e * (1 - 3 * e * (1 - 5 * e * (1 - 7 * e * (1 - 9 * e)))))
                u.f[i] = -t * t / 2 - log(large / 0.3989422804014327)
            u.f[i] = -rare * u.f[i] - (1 - rare) * u.d1[i]
            u.d1[i] = (rare * large - (1 - rare) * small) * (1 if eta[i] > 0 else -1)
            u.d2[i] = rare * (large * (large - t) if t < 1e4 else 1) + (
                (1 - rare) * small * (small + t)
            )


cdef class Cloglog(UnitLoss):
    """f = -y log(1 - exp(-e)) + (1 - y) e, with e = exp(eta)."""

    cdef void units(self, size n, const double* y, const double* eta, Units* u) noexcept nogil:
        cdef double e, ratio
        cdef size i
        vector_exp(n, eta, u.d1)
        for i in range(n):
            u.d2[i] = -expm1(-u.d1[i])
        vector_log(n, u.d2, u.f)
        for i in range(n):
            e = u.d1[i]
            ratio = e * (1 - u.d2[i]) / u.d2[i]
            u.f[i] = (1 - y[i]) * e - y[i] * u.f[i]
            u.d1[i] = (1 - y[i]) * e - y[i] * ratio
            u.d2[i] = (1 - y[i]) * e + y[i] * ratio * max(e + ratio - 1, 0)


# f = exp(eta) - y eta
cdef wide poisson(size n, const double* y, const double* eta, Units* u) noexcept nogil:
    cdef size i
    vector_exp(n, eta, u.d2)
    for i in range(n):
        u.f[i] = u.d2[i] - y[i] * eta[i]
        u.d1[i] = u.d2[i] - y[i]


# For V = mu^power and t = log mu: f = mu^(2 - power) / (2 - power) - y mu^(1 - power) / (1 - power)
# and its derivatives in t, where mu^0 / 0 stands for t. Fisher's weight goes to `fisher`.
cdef wide tweedie(
    size n, double power, const double* y, const double* t, Units* u, double* fisher
) noexcept nogil:
    cdef double a = 2 - power, b = 1 - power, second
    cdef double over_a = 1 / a if a else 0, over_b = 1 / b if b else 0
    cdef double log_a = a == 0, log_b = b == 0
    cdef size i
    for i in range(n):
        fisher[i], u.d1[i] = a * t[i], b * t[i]
    vector_exp(n, fisher, fisher)
    vector_exp(n, u.d1, u.d1)
    for i in range(n):
        second = y[i] * u.d1[i]
        u.f[i] = fisher[i] * over_a - second * over_b + (log_a - log_b * y[i]) * t[i]
        u.d1[i] = fisher[i] - second
        u.d2[i] = a * fisher[i] - b * second


# For V = mu + mu^2 / theta and t = log mu: f = (y + theta) log(1 + mu / theta) - y t
cdef wide negative_binomial(
    size n, double theta, const double* y, const double* t, Units* u, double* fisher
) noexcept nogil:
    cdef double mu, inverse
    cdef size i
    vector_exp(n, t, u.d1)
    for i in range(n):
        u.d2[i] = 1 + u.d1[i] / theta
    vector_log(n, u.d2, u.f)
    for i in range(n):
        mu, inverse = u.d1[i], 1 / u.d2[i]
        # The second term restores what rounding took from 1 + mu / theta, as log1p does.
        u.f[i] = (y[i] + theta) * (u.f[i] + (mu / theta - (u.d2[i] - 1)) * inverse) - y[i] * t[i]
        u.d1[i] = (mu - y[i]) * inverse
        u.d2[i] = (1 + y[i] / theta) * mu * inverse * inverse
        fisher[i] = mu * inverse


cdef class PositiveMean(UnitLoss):
    """Tweedie (theta = 0) or negative binomial, with the link eta = mu^exponent (0: log).

    Where the loss is not convex in eta, Fisher's weight stands in for its curvature.
    """

    cdef double power, theta, exponent
    cdef bint convex

    def __init__(self, y, saturated, offset, double exponent, double power=0, double theta=0):
        UnitLoss.__init__(self, y, saturated, offset)
        self.exponent, self.power, self.theta = exponent, power, theta
        if theta > 0:
            self.convex = exponent == 0
        else:
            self.convex = 1 - power <= exponent <= 2 - power

    cdef void units(self, size n, const double* y, const double* eta, Units* u) noexcept nogil:
        cdef double logs[CHUNK]
        cdef double fisher[CHUNK]
        cdef const double* t = eta
        cdef double slope
        cdef size i
        if self.power == 1 and self.exponent == 0:
            poisson(n, y, eta, u)
            self.far_out(n, y, t, u)
            return
        if self.exponent != 0:
            vector_log(n, eta, logs)
            for i in range(n):
                logs[i] /= self.exponent
            t = logs
        if self.theta > 0:
            negative_binomial(n, self.theta, y, t, u, fisher)
        else:
            tweedie(n, self.power, y, t, u, fisher)
        self.far_out(n, y, t, u)
        if not self.convex:
            copy(n, fisher, u.d2)
        if self.exponent != 0:
            for i in range(n):
                slope = 1 / (self.exponent * eta[i])  # dt / deta
                u.d2[i] = max(u.d2[i] - self.convex * self.exponent * u.d1[i], 0) * slope * slope
                u.d1[i] *= slope
                u.f[i] = u.f[i] if eta[i] > 1e-300 else INFINITY

    cdef void far_out(self, size n, const double* y, const double* t, Units* u) noexcept nogil:
        """Mend the loss of rows whose mean, exp(t), has powers past the range of `vector_exp`."""
        cdef double a = 2 - self.power, b = 1 - self.power
        cdef double reach = EXP_RANGE / (2 if self.theta > 0 else max(fabs(a), fabs(b)))
        cdef size i
        for i in range(0 if largest(n, t, NULL) <= reach else n):
            if not fabs(t[i]) > reach:
                continue
            if self.theta > 0 and t[i] > 0:
                u.f[i] = self.theta * t[i] - (y[i] + self.theta) * log(self.theta)
                u.d1[i], u.d2[i] = self.theta, 0
            elif self.theta == 0:
                u.f[i] = exp(a * t[i]) / a if a else t[i]
                if y[i] != 0 and u.f[i] < INFINITY:
                    u.f[i] -= y[i] * (exp(b * t[i]) / b if b else t[i])
                u.f[i] = u.f[i] if u.f[i] > -INFINITY else INFINITY  # the larger power is positive


cdef hot running_maximum(size n, const double* eta, double* top, bint first) noexcept nogil:
    cdef size i
    for i in range(n):
        top[i] = eta[i] if first or eta[i] > top[i] else top[i]


cdef hot softmax_gradient(
    size n, const double* w, const double* y, const double* inverse, double* r
) noexcept nogil:
    cdef size i
    for i in range(n):
        r[i] = w[i] * (r[i] * inverse[i] - y[i])


cdef class Softmax(Loss):
    """log sum_k exp(eta_k) - y'eta, with proportions y of shape (classes, n)."""

    cdef const double[:, ::1] y
    cdef const double[::1] saturated

    def __init__(self, const double[:, ::1] y, const double[::1] saturated, offset):
        Loss.__init__(self, y.shape[1], y.shape[0], offset)
        self.y, self.saturated, self.coupled = y, saturated, True

    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil:
        cdef double top[CHUNK]
        cdef double mass[CHUNK]
        cdef double work[CHUNK]
        cdef double result = 0, p
        cdef const double* w
        cdef size first, count, at, i, k
        for first in range((rows.count + CHUNK - 1) // CHUNK):
            first *= CHUNK
            count, w = min(<size>CHUNK, rows.count - first), rows.w + first
            for k in range(self.outputs):
                running_maximum(count, rows.eta + k * rows.stride + first, top, k == 0)
            fill(count, 0, mass)
            for k in range(self.outputs):
                at = k * rows.stride + first
                difference(count, rows.eta + at, top, work)
                vector_exp(count, work, rows.r + at)
                axpy(count, 1, rows.r + at, mass)
                multiply(count, work, &self.y[k, rows.first + first], work)
                result -= dot(count, w, work)
            vector_log(count, mass, work)
            result += dot(count, w, work) - dot(count, w, &self.saturated[rows.first + first])
            for i in range(count):
                mass[i] = 1 / mass[i]
            for k in range(self.outputs):
                at = k * rows.stride + first
                if rows.h != NULL:
                    for i in range(count):
                        p = rows.r[at + i] * mass[i]
                        rows.h[at + i] = w[i] * p * (1 - p + 4e-16)  # rounding must not zero it
                        rows.q[at + i] = sqrt(w[i]) * p
                softmax_gradient(count, w, &self.y[k, rows.first + first], mass, rows.r + at)
        return result


cdef class Callback(Loss):
    """A loss written in NumPy: `function(eta)` gives the unit losses and their two derivatives."""

    cdef object function

    def __init__(self, size n, function, offset):
        Loss.__init__(self, n, 1, offset)
        self.function, self.rowwise = function, False

    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil:
        with gil:
            return self.call(rows)

    cdef double call(self, const LossBuffers* rows) except? -1:
        cdef double[::1] eta = np.empty(self.n)
        copy(self.n, rows.eta, &eta[0])
        cdef double[:, ::1] units = np.array(self.function(eta.base), dtype=np.float64, order="C")
        weigh(self.n, rows.w, &units[1, 0], rows.r)
        if rows.h != NULL:
            weigh(self.n, rows.w, &units[2, 0], rows.h)
        weigh(self.n, rows.w, &units[0, 0], &eta[0])
        return total(self.n, &eta[0])
