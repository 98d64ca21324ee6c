from glmpy.quadratic._face cimport Face
from glmpy.runtime._kernels cimport size
from glmpy.quadratic._hessian cimport HessianModel
from glmpy.penalty._penalty cimport Group, WorkingSet
from glmpy.runtime._team cimport Owner, Team


cdef class Descent(Owner):
    cdef WorkingSet ws
    cdef Team team
    cdef const double* gradient  # what the model's slopes leave out
    cdef const double* _first_gradient  # at the origin, even if the model has been recentred
    cdef Face face
    cdef size _capacity
    cdef int _crawling   # for how many more solves to use the face from the start
    cdef bint _cautious  # groups enter and leave a few at a time
    cdef size* _visit  # the groups that a sweep updates
    cdef size _visits
    cdef unsigned long long _seed  # of the order of visits; 0 until sweeps have been slow
    cdef double* _last  # BETA and the model's state, after the sweep before
    cdef double* _a
    cdef double* _b
    cdef double* _c
    cdef void _list_residuals(self, const double* residual, double least) noexcept nogil
    cdef void _list_near(self, double least) noexcept nogil
    cdef int start(self, HessianModel model, int origin, int gradient) except -1 nogil
    cdef void _displace(self, HessianModel model, const double* start) noexcept nogil
    cdef int mend(self, HessianModel model, double least) except -1 nogil
    cdef size solve(self, HessianModel model, double target, size budget) except -1 nogil
    cdef size _solve_stored(self, HessianModel model, double target, size budget) except -1 nogil
    cdef size _solve_implicit(self, HessianModel model, double target, size budget) except -1 nogil
    cdef void _shuffle(self) noexcept nogil
    cdef double _sweep(self, HessianModel model, double negligible) except? -1 nogil
    cdef int _coast(self, HessianModel model, double momentum) except -1 nogil
    cdef double _update_group(self, HessianModel model, const Group* g) noexcept nogil
    cdef double _worst(self, HessianModel model) noexcept nogil
    cdef int _solve_face(self, HessianModel model, double target) except -1 nogil
    cdef double _backtrack(self, HessianModel model, double kink) noexcept nogil
    cdef bint _try_step(self, HessianModel model, double step) noexcept nogil
