from glmpy.runtime._kernels cimport size


# Some rows of one fit. Arrays start at the first of these rows; outputs are `stride` apart.
# The Hessian of a row is diag(h), but for a coupled loss its entry (k, l) is -q_k q_l.
cdef struct LossBuffers:
    size first, count, stride
    const double* w
    const double* eta
    double* r        # out: w dloss/deta
    double* h        # out, unless NULL: w d2loss/deta2
    double* q        # out, with h, for a coupled loss
    double* scratch  # `scratch_size` numbers


# What bounds the rounding error in a gradient, over the rows of a fit that have weight
cdef struct Gauge:
    double squares    # sum of w (dloss/deta)^2
    double curvature  # the largest d2loss/deta2


cdef class Loss:
    cdef readonly size n, outputs, scratch_size
    cdef readonly bint quadratic  # the Hessian does not depend on eta
    cdef readonly bint rowwise    # any range of rows can be evaluated alone, on any thread
    cdef readonly bint coupled
    cdef readonly size rank       # the Hessian is diag(h) - M'M, and M has this many rows
    cdef const size[::1] chain    # None, or an order of the rows: see `memories`
    cdef const double* offset
    cdef object _offset
    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil
    cdef void factor(
        self, double* scratch, const double* w, double* x, double* out
    ) noexcept nogil
    cdef void memories(self, const double* scratch, double* out) noexcept nogil
    cdef void gauge(self, const LossBuffers* rows, Gauge* gauge) noexcept nogil
    cdef void start(self, size first, size count, size k, double b0, double* eta) noexcept nogil
