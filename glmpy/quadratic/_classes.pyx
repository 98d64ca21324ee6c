"""A model of the softmax's Hessian whose size and cost grow with the classes, not their square.

Only each class's own block is summed over the rows. With D_k a multiple of that, and S = sum D_k,

    H_kl = [k = l] D_k - D_k S^-1 D_l = [k = l] D_k - M_k'M_l.

Like the Hessian it is flat along a shift of all classes, and at the null fit it is the Hessian.
"""

from glmpy.penalty._penalty cimport WorkingSet
from glmpy.runtime._blas cimport gemm, potrf
from glmpy.runtime._kernels cimport copy, fill, total

cdef double DAMPING = 1e-8  # of the diagonal of S, which a full set of dummies makes singular
cdef int ROUNDS = 30  # of the search for the multiples; a class with most rows needs many
cdef size FACTOR_ROWS = 8  # times the columns: a larger face's factor would outgrow the model


cdef void factor_blocks(size p, size classes, double* factors) noexcept nogil:
    """From the classes' own blocks, with which `factors` begins, to D and then M."""
    cdef size square = p * p, i, k
    cdef double* m = factors + classes * square
    cdef double* s = m + classes * square
    cdef double* inverse = s + square
    cdef double* shares = inverse + square
    cdef double* own = shares + classes
    for k in range(classes):
        own[k] = factors[k * square]
    match_intercepts(classes, own, shares)
    fill(square, 0, s)
    for k in range(classes):
        for i in range(square if own[k] > 0 else 0):
            factors[k * square + i] *= shares[k] / own[k]
        axpy(square, 1, factors + k * square, s)
    for i in range(p):
        s[i * (p + 1)] = s[i * (p + 1)] * (1 + DAMPING) if s[i * (p + 1)] > 0 else 1
    if potrf(p, s, p):
        invert(p, s, inverse)
        gemm(b"NN", p, classes * p, p, inverse, p, factors, p, 0, m, p)
    else:
        fill(classes * square, 0, m)  # D alone still bounds the curvature


cdef void match_intercepts(size classes, const double* own, double* a) noexcept nogil:
    """Solve a_k (1 - a_k / sum a) = own_k, so that the intercepts have their true curvature."""
    cdef double whole
    cdef size k
    cdef int _
    copy(classes, own, a)
    for _ in range(ROUNDS):
        whole = total(classes, a)
        for k in range(classes if whole > 0 else 0):
            a[k] = own[k] + a[k] * (a[k] / whole)


cdef void invert(size p, const double* lower, double* out) noexcept nogil:
    cdef double* x
    cdef size i, j
    fill(p * p, 0, out)
    for j in range(p):
        x = out + j * p
        x[j] = 1
        for i in range(j, p):
            x[i] /= lower[i * (p + 1)]
            axpy(p - i - 1, -x[i], lower + i * (p + 1) + 1, x + i + 1)


cdef class ClassModel(HessianModel):
    def __init__(self, WorkingSet ws):
        self.ws, self._p, self.explicit, self.by_class = ws, ws.penalty.p, True, True
        self.largest_factor = FACTOR_ROWS * self._p

    cdef int use(self, const double* factors) except -1 nogil:
        """Centre and scale those of the stored columns."""
        cdef size p = self._p, classes = self.ws.penalty.outputs, c, i, j, part
        cdef const double* centre = &self.ws.penalty.centre[0]
        cdef const double* scale = &self.ws.penalty.scale[0]
        cdef const double* block
        cdef double* row
        cdef double first
        self.work = 3.0 * p * self.ws.count
        self._resize((1 + classes) * p)
        self.reserve(&self._rows, 2 * p * self.ws.count, sizeof(double))
        for c in range(self.ws.count):
            j = self.ws.column[c]
            for part in range(2):
                block = factors + (part * classes + self.ws.output[c]) * p * p
                row = self._rows + (2 * c + part) * p
                for i in range(p):
                    row[i] = scale[j] * (block[j * p + i] - centre[j] * block[i])
            row = self._rows + 2 * c * p
            first = row[0]
            for i in range(p):
                row[i] = scale[i] * (row[i] - centre[i] * first)
            self.diagonal[c] = max(self.entry(c, c), DAMPING * row[j])
        return 0

    cdef void add(
        self, double* state, const size* coordinates, size count, const double* v
    ) noexcept nogil:
        cdef size i
        for i in range(count):
            if v[i] != 0:
                class_move(self, state, coordinates[i], v[i])

    cdef void read(
        self, const double* state, const size* coordinates, size count, double* out
    ) noexcept nogil:
        cdef size i
        for i in range(count):
            out[i] = class_slope(self, state, coordinates[i])

    cdef double entry(self, size a, size b) noexcept nogil:
        cdef size p = self._p
        cdef bint same = self.ws.output[a] == self.ws.output[b]
        return (self._rows[2 * a * p + self.ws.column[b]] if same else 0) - dot(
            p, self._rows + (2 * a + 1) * p, self._rows + (2 * b + 1) * p
        )

    cdef double bound(self, size first, size count) noexcept nogil:
        # That of D: the trace over columns, of the stiffest class in each.
        cdef double result = 0, largest = 0
        cdef size c
        for c in range(first, first + count):
            largest = max(largest, self._rows[2 * c * self._p + self.ws.column[c]])
            if c + 1 == first + count or self.ws.column[c + 1] != self.ws.column[c]:
                result += largest
                largest = 0
        return result
