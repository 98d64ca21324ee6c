"""A factor A = LL' that follows A as it gains and loses rows, at O(order^2) for each."""

from libc.math cimport sqrt

from glmpy.runtime._blas cimport potrf
from glmpy.runtime._kernels cimport Combination, add_term, begin, dot, fill, finish, hot

cdef double INDEFINITE = -100  # dampings: a pivot below this is not rounding error


cdef hot rotate(size n, double c, double s, double* x, double* y) noexcept nogil:
    cdef size i
    for i in range(n):
        x[i], y[i] = c * x[i] + s * y[i], c * y[i] - s * x[i]


# b = L^-1 b, four columns for each pass over b
cdef void forward(size order, const double* l, size ld, double* b) noexcept nogil:
    cdef Combination rest
    cdef size first, end, i, j
    for first in range(0, order, 4):
        end = min(first + 4, order)
        begin(&rest, order - end, b + end)
        for j in range(first, end):
            b[j] /= l[j + j * ld]
            for i in range(j + 1, end):
                b[i] -= b[j] * l[i + j * ld]
            add_term(&rest, -b[j], l + end + j * ld)
        finish(&rest)


cdef class Cholesky(Owner):
    """L is lower triangular and column-major, with leading dimension `capacity`."""

    cdef int start(self, size order, size capacity) except -1 nogil:
        """Make room. The caller writes the lower triangle of A to `l`, and calls `factor`."""
        if capacity > self.capacity:
            self.capacity = capacity | 8  # not a power of two, which the cache maps badly
            self.reserve(&self.l, self.capacity * self.capacity, sizeof(double))
        self.order = order
        return 0

    cdef bint factor(self) noexcept nogil:
        return potrf(self.order, self.l, self.capacity)

    cdef bint append(self, double* column, double damping) noexcept nogil:
        """Add a last row, given with its diagonal entry. False if A would be indefinite."""
        cdef size k = self.order, j
        forward(k, self.l, self.capacity, column)
        cdef double pivot = column[k] - dot(k, column, column)
        if not pivot > INDEFINITE * damping * column[k]:
            return False
        column[k] = sqrt(max(pivot, damping * column[k]))
        for j in range(k + 1):
            self.l[k + j * self.capacity] = column[j]
        self.order += 1
        return True

    cdef void remove(self, size k, double* work) noexcept nogil:
        """Replace row and column k of A by the identity's, so that no other row has to move."""
        cdef size ld = self.capacity, j
        cdef double* column
        cdef double radius
        for j in range(k):
            self.l[k + j * ld] = 0
        for j in range(k + 1, self.order):
            work[j] = self.l[j + k * ld]
        fill(self.order - k, 0, self.l + k + k * ld)
        self.l[k + k * ld] = 1
        for j in range(k + 1, self.order):
            column = self.l + j + j * ld
            radius = sqrt(column[0] * column[0] + work[j] * work[j])
            rotate(self.order - j, column[0] / radius, work[j] / radius, column, work + j)

    cdef void solve(self, double* b) noexcept nogil:
        """b = A^-1 b."""
        cdef const double* column
        cdef size j
        forward(self.order, self.l, self.capacity, b)
        for j in range(self.order - 1, -1, -1):
            column = self.l + j + j * self.capacity
            b[j] = (b[j] - dot(self.order - j - 1, column + 1, b + j + 1)) / column[0]
