from glmpy.losses._loss cimport Gauge, Loss
from glmpy.runtime._kernels cimport size
from glmpy.quadratic._hessian cimport DenseModel, HessianModel
from glmpy.penalty._penalty cimport Penalty, WorkingSet
from glmpy.runtime._team cimport Owner, Task, Team

# How badly a fit needs fresh curvature for its next step
cdef enum Need:
    FIRST_STEP   # at this lambda
    SECOND_STEP
    LATER_STEP
    URGENT       # the last step failed, or gained little


# In steps, what a stale Hessian has cost: a second one is often needed with a fresh one too.
cdef inline double rent_for(Need need) noexcept nogil:
    return 0 if need == FIRST_STEP else 0.3 if need == SECOND_STEP else 1


cdef class Point(Owner):
    cdef Penalty penalty
    cdef WorkingSet ws
    cdef const double[::1] w
    cdef Loss function  # its own loss, for an objective that serves many
    cdef readonly size sample, kin
    cdef double loss
    cdef bint gauged  # whether an evaluation is to fill the gauge, which otherwise is zeros
    cdef Gauge gauge
    cdef bint alone  # it has given up its kin's Hessian
    cdef void* model
    cdef DenseModel dense
    cdef double* hessian
    cdef double* anchor  # an evaluation that later ones start from
    cdef HessianModel kept  # a model of another kind
    cdef size stamp
    cdef void unstandardize(self, double* b) noexcept nogil
    cdef void standardize(self, const double* raw) noexcept nogil


cdef class Objective(Task):
    cdef Team team
    cdef bint complete   # the working set is all the groups
    cdef bint quadratic
    cdef double stride   # the least ratio between lambdas that a warm start should cross
    cdef int evaluate(self, void** points, size count) except -1 nogil
    cdef bint prepare(self, Point point, Need need) except -1 nogil
    cdef const double* bounds(self, Point point) except NULL nogil
    cdef double slope(self, Point point, size j, size k, int age) noexcept nogil
    cdef bint recentre(self, Point point, const double* weights) except -1 nogil
    cdef int link(self, Point point, double* eta) except -1 nogil
    cdef void remember(self) noexcept nogil
