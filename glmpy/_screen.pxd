from ._kernels cimport size
from ._objective cimport Objective, Point

cdef size screen(Objective objective, Point point, double cutoff) except -1 nogil
cdef int prune(Point point, double cutoff) except -1 nogil
