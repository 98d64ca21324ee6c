from cpython.pythread cimport PyThread_type_lock

from glmpy.runtime._kernels cimport size


cdef class Owner:
    cdef void*** _slots
    cdef int _count, _capacity
    cdef int reserve(self, void* slot, size count, size width) except -1 nogil


cdef class Task(Owner):
    cdef int run(self, Team team, int part, int parts) except -1 nogil


cdef class Team(Owner):
    cdef readonly int members
    cdef public size fits_done
    cdef object _watch
    cdef PyThread_type_lock* _locks
    cdef void* _task
    cdef int _parts
    cdef bint _cancelled
    cdef double _work
    cdef int parts_for(self, double work) noexcept nogil
    cdef int run(self, Task task, int parts) except -1 nogil
    cdef bint halted(self, int part, double work) except -1 nogil


# Where part `part` of `parts` starts among n items
cdef inline size share(size n, int part, int parts) noexcept nogil:
    return n * part // parts
