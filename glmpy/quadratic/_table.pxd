from libc.stdint cimport int32_t

from glmpy.quadratic._hessian cimport HessianModel
from glmpy.runtime._kernels cimport axpy, size


# A coordinate is the column at `place` less `centre`, times `scale`.
cdef struct Coordinate:
    size place
    double centre, scale
    double tilt  # the centred column's product with the intercept


cdef class TableModel(HessianModel):
    cdef object _table  # owns the arrays below
    cdef size _order, _depth
    cdef const double* _head  # [place, place < depth]
    cdef const double* _wide  # its transpose
    cdef const int32_t* _start  # the tail, by column
    cdef const int32_t* _index
    cdef const double* _value
    cdef Coordinate* _coordinate
    cdef double* _tail  # scratch
    cdef double* levels  # [column]: X'h under the fit's own recent curvatures, if that is known
    cdef double rent  # in steps, what the age of those has cost
    cdef int use(self, table) except -1
    cdef void rescale(self) noexcept nogil
    cdef double _raw(self, size a, size b) noexcept nogil


# (H d)_c
cdef inline double table_slope(TableModel m, const double* state, size c) noexcept nogil:
    cdef const Coordinate* z = &m._coordinate[c]
    return z.scale * (state[z.place] + (z.tilt * state[m._order + 1] - z.centre * state[0]))


# Add the part of a column that is in the tail
cdef inline void add_tail(TableModel m, double* state, size place, double u) noexcept nogil:
    cdef const int32_t* index = m._index
    cdef const double* value = m._value
    cdef size e
    state += m._depth
    for e in range(m._start[place - m._depth], m._start[place - m._depth + 1]):
        state[index[e]] += u * value[e]


# d_c += delta
cdef inline void table_move(TableModel m, double* state, size c, double delta) noexcept nogil:
    cdef const Coordinate* z = &m._coordinate[c]
    cdef double u = delta * z.scale
    state[m._order + 1] -= u * z.centre
    if z.place < m._depth:
        axpy(m._order, u, m._wide + z.place * m._order, state)
    elif z.place < m._order:
        axpy(m._depth, u, m._head + z.place * m._depth, state)
        add_tail(m, state, z.place, u)
