from glmpy.runtime._kernels cimport size
from glmpy.losses._loss cimport LossBuffers
from glmpy.penalty._penalty cimport WorkingSet
from glmpy.runtime._team cimport Owner
from glmpy.quadratic._subset cimport Column, Quad, Subset
from glmpy.quadratic._subset cimport column_weighted_axpy, column_weighted_dot


cdef class HessianModel(Owner):
    cdef WorkingSet ws
    cdef bint explicit   # `entry` works, and the state holds the slopes
    cdef bint tabled     # explicit, but not dense
    cdef bint by_class   # explicit, in a block for each class
    cdef bint rounded    # to float32
    cdef bint tells_curvature  # in `step`
    cdef double work     # the cost of a product with every coordinate
    cdef size largest_factor  # the most rows of a Cholesky factor that is worth its memory
    cdef size passes     # sweeps and products, for whoever wants to count them
    cdef double* diagonal
    cdef double* state   # H d, in the model's own form
    cdef double* _trial
    cdef size length
    cdef int _resize(self, size length) except -1 nogil
    cdef void reset(self) noexcept nogil
    cdef void commit(self, double step) noexcept nogil
    cdef void coast(self, double momentum, double* last) noexcept nogil
    cdef void add(
        self, double* state, const size* coordinates, size count, const double* v
    ) noexcept nogil
    cdef void read(
        self, const double* state, const size* coordinates, size count, double* out
    ) noexcept nogil
    cdef double step(
        self, const size* coordinates, size count, const double* v, double* work
    ) noexcept nogil
    cdef void product(
        self, const size* coordinates, size count, const double* v, double* out
    ) noexcept nogil
    cdef double entry(self, size a, size b) noexcept nogil
    cdef double bound(self, size first, size count) noexcept nogil


cdef class DenseModel(HessianModel):
    cdef const double* _h
    cdef size _ld, _slots, _lanes
    cdef size* slot
    cdef size* _place  # of each coordinate's slope in the state
    cdef int use(
        self, const double* h, size ld, size slots, size lanes, bint by_column
    ) except -1 nogil


cdef class AppliedModel(HessianModel):
    cdef Subset x
    cdef size _outputs, _known
    cdef bint _coupled
    cdef int weigh(self, const LossBuffers* rows) except -1 nogil
    cdef int extend(self) except -1 nogil
    cdef void load(self, const double* r) noexcept nogil


cdef class ImplicitModel(AppliedModel):
    cdef size _sums
    cdef double* _h
    cdef double* _q
    cdef double* _weights
    cdef double* _corner
    cdef double* _cross
    cdef bint _sums_first(self, size count) noexcept nogil
    cdef void _couple(self) noexcept nogil


# (x - a)'W(y - b), from the sums x'Wy, x'W1, y'W1 and 1'W1
cdef inline double centred(
    double xy, double x1, double y1, double corner, double a, double b
) noexcept nogil:
    return xy - a * y1 - b * (x1 - a * corner)


# One output of an uncoupled implicit model, copied out so that a loop keeps it in registers
cdef struct Lane:
    size n, outputs
    const Column* column
    const Quad* quad
    const double* h
    const double* cross
    double* state
    double corner, shift, slope


cdef inline Lane open_lane(ImplicitModel m, const double* state, size k) noexcept nogil:
    cdef size n = m.x.n, outputs = m._outputs
    return Lane(
        n, outputs, m.x.column, m.x.quad, m._h + k * n, m._cross + k, <double*>state + k * n,
        m._corner[k * outputs + k], state[m._sums + k], state[m._sums + outputs + k]
    )


cdef inline void close_lane(
    ImplicitModel m, double* state, size k, const Lane* lane
) noexcept nogil:
    state[m._sums + k], state[m._sums + m._outputs + k] = lane.shift, lane.slope


# What d_c += delta does to the intercept
cdef inline void lane_centre(Lane* m, size c, double delta) noexcept nogil:
    cdef const Column* z = &m.column[c]
    m.shift -= delta * (z.scale * z.centre)
    m.slope += delta * (z.scale * (m.cross[c * m.outputs] - z.centre * m.corner))


# (H d)_c, given the uncentred column's product with the state
cdef inline double lane_slope(const Lane* m, size c, double product) noexcept nogil:
    cdef const Column* z = &m.column[c]
    return z.scale * (product + (m.cross[c * m.outputs] * m.shift - z.centre * m.slope))


cdef inline void lane_add(Lane* m, size c, double delta) noexcept nogil:
    lane_centre(m, c, delta)
    column_weighted_axpy(m.n, m.quad, &m.column[c], delta * m.column[c].scale, m.h, m.state)


cdef inline void implicit_add(ImplicitModel m, double* state, size c, double delta) noexcept nogil:
    cdef const Column* z = &m.x.column[c]
    cdef size n = m.x.n, outputs = m._outputs, k = z.output, t
    cdef double* shift = state + m._sums
    cdef Lane lane
    if not m._coupled:
        lane = open_lane(m, state, k)
        lane_add(&lane, c, delta)
        close_lane(m, state, k, &lane)
        return
    delta *= z.scale
    shift[k] -= delta * z.centre
    for t in range(outputs):
        shift[outputs + t] += delta * (
            m._cross[c * outputs + t] - z.centre * m._corner[k * outputs + t]
        )
    column_weighted_axpy(n, m.x.quad, z, delta, m._q + (outputs + k) * n, state + k * n)
    column_weighted_axpy(n, m.x.quad, z, delta, m._q + k * n, state + outputs * n)


# (H d)_c, given the uncentred column's product with its output's part of the state
cdef inline double implicit_slope(
    ImplicitModel m, const double* state, size c, double product
) noexcept nogil:
    cdef const Column* z = &m.x.column[c]
    cdef size n = m.x.n, outputs = m._outputs, k = z.output, t
    cdef const double* shift = state + m._sums
    cdef Lane lane
    if not m._coupled:
        lane = open_lane(m, state, k)
        return lane_slope(&lane, c, product)
    product -= z.centre * shift[outputs + k]
    for t in range(outputs):
        product += m._cross[c * outputs + t] * shift[t]
    product -= column_weighted_dot(n, m.x.quad, z, m._q + k * n, state + outputs * n)
    return z.scale * product
