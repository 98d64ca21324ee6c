"""Wide and sparse problems: one fit at a time, touching only its working set's columns."""

from ._gram cimport Gram
from ._kernels cimport Combination, add_term, begin, copy, finish, size, total
from ._loss cimport Loss, Rows
from ._matrix cimport Matrix, stored_dot
from ._model cimport ImplicitModel
from ._objective cimport FIRST_STEP, LATER_STEP, SECOND_STEP, URGENT, Need, Objective, Point
from ._penalty cimport GRADIENT, X
from ._runtime cimport Team
from ._sketch cimport Sketch, Survey
from ._subset cimport Column, Subset, column_axpy, column_dot

cdef size LARGEST_MODEL = 3000


cdef class ColumnObjective(Objective):
    """The objective of one point. It stores the working set's Hessian while that is cheaper."""

    cdef Matrix x
    cdef Loss loss
    cdef Survey survey
    cdef Gram gram
    cdef Subset subset
    cdef ImplicitModel implicit
    cdef Rows rows
    cdef double* eta
    cdef double* r_sums
    cdef double* bound
    cdef double* h  # the curvature behind the stored Hessian, and the loss's scratch with it
    cdef double* raw
    cdef size* columns
    cdef size known, ld, version
    cdef double rent
    cdef bint exact  # steps have been slow for want of the part of H that only storing gives

    def __init__(self, Matrix x, Loss loss, Sketch sketch, Point point, Team team):
        cdef size length = x.n * loss.outputs
        self.x, self.loss, self.team = x, loss, team
        self.survey, self.gram = Survey(x, sketch), Gram(x)
        self.subset = Subset(x, point.ws, point.w)
        self.implicit = ImplicitModel(self.subset, loss.coupled)
        self.quadratic, self.stride = loss.quadratic, 0.8
        self.reserve(&self.eta, (3 + loss.coupled) * length + loss.scratch_size, sizeof(double))
        self.reserve(&self.h, x.n + loss.scratch_size, sizeof(double))
        self.reserve(&self.r_sums, loss.outputs, sizeof(double))
        self.reserve(&self.bound, x.p * loss.outputs, sizeof(double))
        self.rows = Rows(0, x.n, x.n, &point.w[0], self.eta, self.eta + length,
                         self.eta + 2 * length, self.eta + 3 * length,
                         self.eta + (3 + loss.coupled) * length)

    cdef int evaluate(self, void** points, size count) except -1 nogil:
        return self.evaluate_one(<Point>points[0])

    cdef int evaluate_one(self, Point point) except -1 nogil:
        cdef size n = self.x.n, c, k
        cdef const Column* z
        self.subset.follow()
        for k in range(self.loss.outputs):
            self.link(point.ws.v[X], k, self.eta + k * n)
        point.loss = self.loss.evaluate(&self.rows)
        for k in range(self.loss.outputs):
            self.r_sums[k] = total(n, self.rows.r + k * n)
        for c in range(point.ws.count):
            z = &self.subset.column[c]
            point.ws.v[GRADIENT][c] = z.scale * (
                column_dot(self.subset, z, self.rows.r + z.output * n)
                - z.centre * self.r_sums[z.output]
            )
        self.team.halted(0, 2 * self.subset.stored + 20 * n)
        return 0

    cdef void link(self, const double* x, size k, double* eta) noexcept nogil:
        cdef double intercept = 0
        cdef const Column* z
        cdef Combination sum
        cdef size c
        self.loss.start(0, self.x.n, k, 0, eta)
        begin(&sum, self.x.n, eta)
        for c in range(self.subset.count):
            z = &self.subset.column[c]
            if x[c] == 0 or z.output != k:
                continue
            intercept -= x[c] * z.scale * z.centre
            if z.dense != NULL:
                add_term(&sum, x[c] * z.scale, z.dense)
            else:
                column_axpy(self.subset, z, x[c] * z.scale, eta)
        finish(&sum)
        for c in range(self.x.n):
            eta[c] += intercept

    cdef double slope(self, Point point, size j, size k) noexcept nogil:
        if j == 0:
            return self.r_sums[k]
        return point.penalty.scale[j] * (
            stored_dot(self.x, j, self.rows.r + k * self.x.n)
            - point.penalty.centre[j] * self.r_sums[k]
        )

    cdef const double* bounds(self, Point point) except NULL nogil:
        cdef size k
        for k in range(self.loss.outputs):
            self.bound[k * self.x.p] = 0
            self.survey.bound(self.team, self.rows.r + k * self.x.n, &point.penalty.centre[0],
                              &point.penalty.scale[0], self.bound + k * self.x.p)
        return self.bound

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        cdef size m = point.ws.count // self.loss.outputs
        self.subset.follow()
        self.exact |= need >= LATER_STEP and self.loss.rank > 0
        cdef bint store = self.worth_storing(m)
        cdef void* model = <void*>point.dense if store else <void*>self.implicit
        cdef bint renew = model != point.model or self.version != point.ws.version
        if not self.quadratic:
            self.rent += 0 if need == FIRST_STEP else 0.3 if need == SECOND_STEP else 1
            renew |= need == URGENT or not store or self.rent >= m / 40.0
        if renew:
            self.rent, self.known = 0, 0
        point.model, self.version = model, point.ws.version
        if store:
            self.store(point, m)
        else:
            if renew:
                self.implicit.weigh(self.rows.h, self.rows.q)
            self.implicit.extend()
        return renew or self.quadratic

    cdef bint worth_storing(self, double m) noexcept nogil:
        """Whether a sweep is no dearer that way, and building it costs under 100 sweeps."""
        cdef double stored = self.subset.stored / self.loss.outputs
        if self.loss.coupled or m > LARGEST_MODEL:
            return False
        if self.exact and m <= 1000 and self.x.n * m <= 4e6:
            return True
        return m * m <= 1.6 * stored and self.x.n * m * (4 + m / 16) <= 200 * stored

    cdef int store(self, Point point, size m) except -1 nogil:
        """Extend the stored Hessian to the m columns of the working set.

        raw holds the cross products of the stored columns, after the intercept's.
        """
        cdef size lanes = self.loss.outputs, known = self.known, ld, a, b
        cdef const double* centre = &point.penalty.centre[0]
        cdef const double* scale = &point.penalty.scale[0]
        cdef size* column
        cdef const double* raw
        if m + 1 > self.ld:
            self.ld, known = (m + m // 2 + 16) | 8, 0
            self.reserve(&self.columns, self.ld, sizeof(size))
            self.reserve(&self.raw, self.ld * self.ld, sizeof(double))
            point.reserve(&point.hessian, self.ld * self.ld, sizeof(double))
        if self.known == 0:
            copy(self.x.n, self.rows.h, self.h)
            copy(self.loss.scratch_size, self.rows.scratch, self.h + self.x.n)
        ld, column, raw = self.ld, self.columns + 1, self.raw + self.ld + 1
        self.columns[0] = 0
        for b in range(known, m):
            column[b] = point.ws.column[b * lanes]
        if m > known:
            self.gram.of_columns(self.team, self.h, self.columns, m + 1, known + (known > 0),
                                 self.raw, ld)
            self.gram.correct(self.loss, self.h + self.x.n, &point.w[0])
        for b in range(known, m):
            for a in range(b + 1):
                point.hessian[a + b * ld] = point.hessian[b + a * ld] = (
                    scale[column[a]] * scale[column[b]] * (
                        raw[a + b * ld] - centre[column[a]] * self.raw[b + 1]
                        - centre[column[b]] * (self.raw[a + 1] - centre[column[a]] * self.raw[0])
                    )
                )
        self.known = m
        return point.dense.use(point.hessian, ld, m, lanes, False)
