from ._kernels cimport size
from ._loss cimport Loss
from ._matrix cimport Matrix
from ._runtime cimport Task, Team


cdef class Gram(Task):
    cdef Matrix x
    cdef const size* _columns
    cdef const size* _rows
    cdef const double* _w
    cdef size _width, _known, _count, _ld, _order
    cdef double* _out
    cdef double* _scratch
    cdef double* _factor
    cdef size _scratch_size, _stride
    cdef int of_rows(
        self, Team team, const double* w, const size* rows, size count, double* out
    ) except -1 nogil
    cdef int of_columns(
        self, Team team, const double* w, const size* columns, size width, size known,
        double* out, size ld
    ) except -1 nogil
    cdef int correct(self, Loss loss, double* scratch, const double* w) except -1 nogil
    cdef int _launch(self, Team team) except -1 nogil
    cdef void _add_sparse(
        self, size first, size count, const double* root, double* tile, double* out, size ld
    ) noexcept nogil
