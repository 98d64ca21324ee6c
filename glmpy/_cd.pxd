from ._face cimport Face
from ._kernels cimport size
from ._model cimport Model
from ._penalty cimport Group, WorkingSet
from ._runtime cimport Owner, Team


cdef class Descent(Owner):
    cdef WorkingSet ws
    cdef Team team
    cdef Face _face
    cdef size _capacity
    cdef int _crawling
    cdef bint _cautious
    cdef size* _all
    cdef double* _a
    cdef double* _b
    cdef double* _c
    cdef int _make_room(self) except -1 nogil
    cdef int touch_up(self, Model model) except -1 nogil
    cdef size solve(
        self, Model model, const double* origin, const double* gradient, double target, size budget
    ) except -1 nogil
    cdef double _update_group(
        self, Model model, const Group* g, const double* gradient
    ) noexcept nogil
    cdef double _worst(self, Model model, const double* gradient) noexcept nogil
    cdef int _solve_face(self, Model model, const double* gradient, double target) except -1 nogil
    cdef bint _try_step(self, Model model, double step) noexcept nogil
