from ._kernels cimport size
from ._penalty cimport WorkingSet
from ._runtime cimport Owner
from ._subset cimport Subset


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
    cdef double slope(self, size c) noexcept nogil
    cdef void move(self, size c, double delta) noexcept nogil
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
    cdef const double* _pair(self, size k, size l) noexcept nogil


# (H d)_c
cdef inline double slope_of(Model model, size c) noexcept nogil:
    return model._state[model._place[c]] if model.explicit else model.slope(c)
