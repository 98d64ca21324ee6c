from glmpy.losses._loss cimport Gauge, Loss, LossBuffers
from glmpy.matrix._gram cimport Gram
from glmpy.matrix._matrix cimport Matrix
from glmpy.runtime._kernels cimport size
from glmpy.runtime._team cimport Task, Team


cdef class RowSums(Task):
    cdef Matrix x
    cdef Loss loss
    cdef Team team
    cdef Gram gram
    cdef size fits, width, block, ld, stride, capacity
    cdef int stages
    cdef const double* b
    cdef const double** weights
    cdef void** functions  # each fit's Loss, of the same shape as `loss`
    cdef double* table  # of b
    cdef double* shared  # eta and r for all rows, if the loss needs them at once
    cdef double* private  # each part's losses, gradients, table, eta, r and scratch
    cdef double* curvature
    cdef double* block_sums
    cdef bint gauged
    cdef bint curving  # whether to add up X'h in place of the gradient X'r
    cdef Gauge* gauges  # [part, fit]
    cdef double* spare  # each part's curvatures, for gauging
    cdef int make_room(self, size fits) except -1 nogil
    cdef int launch(self, const double* b, double* losses, double* gradients) except -1 nogil
    cdef void eta(self, size first, size count, double* out, size ld) noexcept nogil
    cdef int losses(
        self, size first, size count, const double* eta, double* r, int part
    ) except -1 nogil
    cdef int curve(
        self, Loss loss, const double* b, const double* w, const double* own, LossBuffers* rows
    ) except -1 nogil
    cdef int hessian(
        self, Loss loss, const double* b, const double* w, const double* own, double* out
    ) except -1 nogil


cdef class BundledSums(RowSums):
    cdef Matrix m
    cdef double* work
