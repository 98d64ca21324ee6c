"""What a path asks of the data: the loss and its gradient at a point, and a model of its Hessian.
"""

from glmpy.runtime._kernels cimport Combination, add_term, begin, fill, finish
from glmpy.penalty._penalty cimport BETA, GRADIENT

cdef double STRIDE = 0.5  # sweeps over stored sums are cheap, so their warm starts may be far


cdef class Point(Owner):
    """One fit's place in an objective. Fits of the same `kin` may share a Hessian."""

    def __init__(self, Penalty penalty, const double[::1] w=None, size sample=0, size kin=0,
                 Loss loss=None):
        self.penalty, self.w, self.sample, self.kin = penalty, w, sample, kin
        self.ws, self.function = WorkingSet(penalty), loss
        self.dense = DenseModel(self.ws)

    cdef void unstandardize(self, double* b) noexcept nogil:
        """b[output, column] = the coefficients of the stored columns."""
        cdef size p = self.penalty.p, c, j
        cdef double value
        cdef double* row
        fill(p * self.penalty.outputs, 0, b)
        for c in range(self.ws.count):
            j, row = self.ws.column[c], b + self.ws.output[c] * p
            value = self.ws.v[BETA][c] * self.penalty.scale[j]
            row[j] += value
            row[0] -= value * self.penalty.centre[j]

    cdef void standardize(self, const double* raw) noexcept nogil:
        """Take the gradient raw[output, column] of the stored columns."""
        cdef size c, j
        cdef const double* row
        for c in range(self.ws.count):
            j, row = self.ws.column[c], raw + self.ws.output[c] * self.penalty.p
            self.ws.v[GRADIENT][c] = self.penalty.scale[j] * (
                row[j] - self.penalty.centre[j] * row[0]
            )


cdef class Objective(Task):
    cdef int evaluate(self, void** points, size count) except -1 nogil:
        """Set each point's loss, its gradient on the working set and, unless the loss is
        quadratic, its gauge.
        """
        raise NotImplementedError

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        """Give the point a model that covers its working set. True if that is fresh."""
        raise NotImplementedError

    # An objective that is not complete must also answer for the columns outside the working set,
    # at the point that it evaluated last.

    cdef const double* bounds(self, Point point) except NULL nogil:
        """Upper bounds on |gradient|[output, column]."""
        with gil:
            raise NotImplementedError

    cdef double slope(self, Point point, size j, size k, int age) noexcept nogil:
        """The gradient for column j and output k; at ages 1 to 4, at the last points remembered."""
        return 0

    cdef bint recentre(self, Point point, const double* weights) except -1 nogil:
        """Centre the model at BETA, with the gradient inside its state, if that is cheap.

        ORIGIN is the last points remembered, combined by these weights.
        """
        return False

    cdef int link(self, Point point, double* eta) except -1 nogil:
        """eta[output, row], in the rows of zero weight too."""
        raise NotImplementedError

    cdef void remember(self) noexcept nogil:
        pass


cdef class GramPoint(Point):
    """Least squares from sums alone: (yy - 2 b'xy + b'Gb) / 2, on the standardized columns."""

    cdef const double[:, ::1] gram, xy
    cdef double yy
    cdef double* fitted

    def __init__(self, Penalty penalty, const double[:, ::1] gram, const double[:, ::1] xy,
                 double yy):
        Point.__init__(self, penalty)
        self.gram, self.xy, self.yy = gram, xy, yy
        self.reserve(&self.fitted, gram.shape[0], sizeof(double))

    cdef void evaluate(self) noexcept nogil:
        cdef size p = self.gram.shape[0], outputs = self.xy.shape[0], count, c, j, k
        cdef const double* x = self.ws.v[BETA]
        cdef double* gradient = self.ws.v[GRADIENT]
        cdef double twice = self.yy
        cdef Combination sum
        count = self.ws.count // outputs
        for k in range(outputs):
            fill(p, 0, self.fitted)
            begin(&sum, p, self.fitted)
            for c in range(count):
                c = c * outputs + k
                if x[c] != 0:
                    add_term(&sum, x[c], &self.gram[self.ws.column[c], 0])
            finish(&sum)
            for c in range(count):
                c = c * outputs + k
                j = self.ws.column[c]
                gradient[c] = self.fitted[j] - self.xy[k, j]
                twice += x[c] * (gradient[c] - self.xy[k, j])
        self.loss = max(twice / 2, 0)

    cdef int prepare(self) except -1 nogil:
        cdef size p = self.gram.shape[0]
        self.model = <void*>self.dense
        return self.dense.use(&self.gram[0, 0], p, p, self.xy.shape[0], True)


cdef class GramObjective(Objective):
    """The objective of any GramPoints."""

    def __init__(self, Team team):
        self.team, self.stride = team, STRIDE
        self.complete = self.quadratic = True

    cdef int evaluate(self, void** points, size count) except -1 nogil:
        for i in range(count):
            (<GramPoint>points[i]).evaluate()
        return 0

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        if point.model == NULL:
            (<GramPoint>point).prepare()
        return True
