from glmpy.runtime._kernels cimport size
from glmpy.losses._loss cimport Loss
from glmpy.matrix._matrix cimport Matrix
from glmpy.runtime._team cimport Task, Team


cdef class Gram(Task):
    cdef Matrix x
    cdef const size* _columns
    cdef const size* _cell
    cdef const size* _place
    cdef const double* _w
    cdef const double* _origins
    cdef size _width, _known, _ld, _order, _depth, _cells, _tile
    cdef double* _out
    cdef double* _scratch
    cdef double* _factor
    cdef size _scratch_size, _stride
    cdef int of_rows(self, Team team, const double* w, double* out) except -1 nogil
    cdef int of_columns(
        self, Team team, const double* w, const size* columns, size width, size known,
        double* out, size ld
    ) except -1 nogil
    cdef int correct(self, Loss loss, double* scratch, const double* w) except -1 nogil
    cdef int _launch(self, Team team) except -1 nogil
    cdef void _accumulate(self, double* out) noexcept nogil
    cdef void _begin(
        self, const double* w, const size* columns, size width, size order, size known,
        double* out, size ld
    ) noexcept nogil
    cdef void _sort(self, size first, size end, size* rows, size* edge) noexcept nogil
    cdef void _add_sparse(
        self, size row, double scale, const double* dense, size step, double* work,
        double* out, size ld
    ) noexcept nogil
