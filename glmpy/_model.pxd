from ._kernels cimport axpy, size
from ._penalty cimport WorkingSet
from ._runtime cimport Owner
from ._subset cimport Column, Subset, column_dot, column_weighted_axpy, column_weighted_dot


cdef class Model(Owner):
    cdef WorkingSet ws
    cdef bint explicit   # `entry` works, and the state holds the slopes
    cdef double work     # the cost of a product with every coordinate
    cdef double* diagonal
    cdef double* _state  # H d, in the model's own form
    cdef double* _trial
    cdef size _length
    cdef size* _place    # of each coordinate's slope in the state, if explicit
    cdef int _resize(self, size length) except -1 nogil
    cdef void reset(self) noexcept nogil
    cdef void commit(self, double step) noexcept nogil
    cdef void product(
        self, const size* coordinates, size count, const double* v, double* out
    ) noexcept nogil
    cdef double entry(self, size a, size b) noexcept nogil
    cdef double bound(self, size first, size count) noexcept nogil


cdef class DenseModel(Model):
    cdef const double* _h
    cdef size _ld, _slots, _lanes
    cdef size* slot
    cdef int use(
        self, const double* h, size ld, size slots, size lanes, bint by_column
    ) except -1 nogil


cdef class ImplicitModel(Model):
    cdef Subset x
    cdef size _outputs, _known, _sums
    cdef bint _coupled
    cdef double* _h
    cdef double* _q
    cdef double* _weights
    cdef double* _corner
    cdef double* _cross
    cdef int weigh(self, const double* h, const double* q) except -1 nogil
    cdef int extend(self) except -1 nogil
    cdef const double* _pair(self, size k, size t) noexcept nogil


cdef inline void dense_add(DenseModel m, size c, double delta) noexcept nogil:
    axpy(m._slots, delta, m._h + m.slot[c] * m._ld, m._state + m._place[c] - m.slot[c])


cdef inline void implicit_add(ImplicitModel m, double* state, size c, double delta) noexcept nogil:
    cdef const Column* z = &m.x.column[c]
    cdef size n = m.x.n, outputs = m._outputs, k = z.output, t
    cdef double* shift = state + m._sums
    delta *= z.scale
    shift[k] -= delta * z.centre
    if not m._coupled:
        shift[outputs + k] += delta * (
            m._cross[c * outputs + k] - z.centre * m._corner[k * outputs + k]
        )
        column_weighted_axpy(m.x, z, delta, m._h + k * n, state + k * n)
        return
    for t in range(outputs):
        shift[outputs + t] += delta * (
            m._cross[c * outputs + t] - z.centre * m._corner[k * outputs + t]
        )
    column_weighted_axpy(m.x, z, delta, m._q + (outputs + k) * n, state + k * n)
    column_weighted_axpy(m.x, z, delta, m._q + k * n, state + outputs * n)


cdef inline double implicit_read(ImplicitModel m, const double* state, size c) noexcept nogil:
    cdef const Column* z = &m.x.column[c]
    cdef size n = m.x.n, outputs = m._outputs, k = z.output, t
    cdef const double* shift = state + m._sums
    cdef double result = column_dot(m.x, z, state + k * n) - z.centre * shift[outputs + k]
    if not m._coupled:
        return z.scale * (result + m._cross[c * outputs + k] * shift[k])
    for t in range(outputs):
        result += m._cross[c * outputs + t] * shift[t]
    return z.scale * (result - column_weighted_dot(m.x, z, m._q + k * n, state + outputs * n))


# A sweep calls the next two for each coordinate, so they are inlined and not methods.

# (H d)_c
cdef inline double slope_of(Model model, size c) noexcept nogil:
    if model.explicit:
        return model._state[model._place[c]]
    return implicit_read(<ImplicitModel>model, model._state, c)


# d_c += delta
cdef inline void move(Model model, size c, double delta) noexcept nogil:
    if model.explicit:
        dense_add(<DenseModel>model, c, delta)
    else:
        implicit_add(<ImplicitModel>model, model._state, c, delta)
