"""Wide and sparse problems: one fit at a time, touching only its working set's columns."""

from libc.math cimport isfinite
from libc.string cimport memset

from glmpy.losses._loss cimport Gauge
from glmpy.matrix._gram cimport Gram
from glmpy.runtime._kernels cimport axpy, blend, copy, difference, fill, rotate, size, total
from glmpy.losses._loss cimport Loss, LossBuffers
from glmpy.matrix._matrix cimport Matrix, stored_dot
from glmpy.quadratic._hessian cimport AppliedModel, ImplicitModel, centred
from glmpy.newton._objective cimport FIRST_STEP, LATER_STEP, URGENT, Need, Objective, Point
from glmpy.newton._objective cimport rent_for
from glmpy.penalty._penalty cimport BETA, GRADIENT, ORIGIN, STEP
from glmpy.quadratic._rounded cimport RoundedModel
from glmpy.runtime._team cimport Team, share
from glmpy.matrix._sketch cimport Sketch, Survey
from glmpy.quadratic._subset cimport Column, Subset

cdef size LARGEST_MODEL = 3000  # columns: two matrices of 72 MB
cdef double STRIDE = 0.8  # a longer step in lambda swells the working set
cdef double LEAST_SHARE = 1e5, SHARE_PER_ROW = 50  # entries that pay for a thread, and for its eta
cdef double COLUMNS_PER_STEP = 40  # storing a Hessian costs about a step for so many columns
cdef double ROUNDED_PASS = 0.4  # the cost of a pass in float32
cdef double NEEDED_PASSES = 9  # at each lambda, which storing would not save
cdef double FADE = 0.8, STORED_FADE = 0.97  # of the waste, for each lambda; stored, none is seen
cdef double LOYALTY = 1.5  # to a stored Hessian, so that the choice does not flicker
cdef double AFFORDABLE = 4e6  # entries, of which a Hessian is worth storing just to be exact


cdef class ColumnObjective(Objective):
    """The objective of one point. It stores the working set's Hessian while sweeps are slow."""

    cdef Matrix x
    cdef Loss loss
    cdef Survey survey
    cdef Gram gram
    cdef Subset subset
    cdef ImplicitModel implicit
    cdef RoundedModel rounded
    cdef LossBuffers rows
    cdef size length  # of eta
    cdef double* eta  # then r, then the sums of r
    cdef double* past[4]  # the same, at the last points remembered
    cdef double* bound
    cdef char* held  # [output, column]: whether it is in the working set
    cdef int shares  # of an evaluation. Their number, and so the rounding, ignores the team's size.
    cdef double* partial  # eta from each share after the first
    cdef bint linking  # what the team is doing; otherwise the gradient
    cdef double* h  # the curvature behind the stored Hessian, and the loss's scratch with it
    cdef double* raw
    cdef size* columns
    cdef size known, ld, version
    cdef double rent
    cdef double waste  # passes over the working set, beyond the few that each lambda needs
    cdef bint rough  # the diagonal of the loss's Hessian is a poor model of it
    cdef bint exact  # steps have been slow for want of the part of H that only storing gives

    def __init__(self, Matrix x, Loss loss, Sketch sketch, Point point, Team team):
        cdef size length = x.n * loss.outputs, each = 2 * length + loss.outputs, age
        self.length = length
        self.x, self.loss, self.team = x, loss, team
        self.survey, self.gram = Survey(x, sketch), Gram(x)
        self.subset = Subset(x, point.ws, point.w)
        self.implicit = ImplicitModel(self.subset, loss.coupled)
        self.rounded = RoundedModel(self.subset, loss)
        self.quadratic, self.stride = loss.quadratic, STRIDE
        self.rough = loss.rank > 0 and not getattr(loss, "nearly_diagonal", False)
        self.reserve(&self.eta, 5 * each + (1 + loss.coupled) * length + loss.scratch_size,
                     sizeof(double))
        fill(5 * each, 0, self.eta)
        for age in range(4):
            self.past[age] = self.eta + (1 + age) * each
        self.reserve(&self.h, x.n + loss.scratch_size, sizeof(double))
        self.reserve(&self.bound, x.p * loss.outputs, sizeof(double))
        fill(x.p * loss.outputs, 0, self.bound)
        self.reserve(&self.held, x.p * loss.outputs, 1)
        cdef double* h = self.eta + 5 * each
        self.rows = LossBuffers(0, x.n, x.n, &point.w[0], self.eta, self.eta + length,
                                h, h + length, h + (1 + loss.coupled) * length)

    cdef int evaluate(self, void** points, size count) except -1 nogil:
        return self.evaluate_one(<Point>points[0])

    cdef int evaluate_one(self, Point point) except -1 nogil:
        cdef size n = self.x.n, outputs = self.loss.outputs, m = point.ws.count, c, k
        cdef double* gradient = point.ws.v[GRADIENT]
        cdef double* r_sums = self.rows.r + outputs * n
        cdef const Column* z
        self.subset.follow()
        for k in range(outputs):
            self.loss.start(0, n, k, 0, self.eta + k * n)
        self.shares = 1
        cdef double least = max(LEAST_SHARE, SHARE_PER_ROW * self.length)
        while self.shares < 16 and self.subset.stored > self.shares * least:
            self.shares *= 2
        self.reserve(&self.partial, (self.shares - 1) * self.length, sizeof(double))
        cdef int parts = min(self.shares, self.team.members)
        self.linking = True
        self.team.run(self, parts)
        for k in range(self.shares - 1):
            axpy(self.length, 1, self.partial + k * self.length, self.eta)
        point.loss, point.gauge = self.loss.evaluate(&self.rows), Gauge(0, 0)
        if point.gauged and not self.quadratic:
            self.loss.gauge(&self.rows, &point.gauge)
        for k in range(outputs):
            r_sums[k] = total(n, self.rows.r + k * n)
        self.linking = False
        self.team.run(self, parts)
        for c in range(m):
            z = &self.subset.column[c]
            gradient[c] = z.scale * (gradient[c] - z.centre * r_sums[z.output])
        self.team.halted(0, 2 * self.subset.stored + 20 * n)
        return 0

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        """Shares take blocks of columns in turns, since the non-zero ones tend to come first."""
        cdef size m = self.subset.count, first, count, i
        cdef size whole = 4 * self.loss.outputs  # coordinates that the kernels take together
        cdef size step = m if self.shares == 1 else (m // (6 * self.shares * whole) + 1) * whole
        cdef double* eta
        for i in range(share(self.shares, part, parts), share(self.shares, part + 1, parts)):
            eta, first = self.partial + (i - 1) * self.length if i else self.eta, i * step
            fill(self.length if i and self.linking else 0, 0, eta)
            while first < m:
                count = min(step, m - first)
                if self.linking:
                    self.subset.combine(self.subset.ws.every + first, count,
                                        self.subset.ws.v[BETA] + first, eta, True)
                else:
                    self.subset.dots(self.subset.ws.every + first, count, self.rows.r,
                                     self.subset.ws.v[GRADIENT] + first)
                first += self.shares * step
        return 0

    cdef double slope(self, Point point, size j, size k, int age) noexcept nogil:
        cdef const double* r = self.rows.r if age == 0 else self.past[age - 1] + self.length
        cdef double r_sum = r[self.length + k]
        if j == 0:
            return r_sum
        return point.penalty.scale[j] * (
            stored_dot(self.x, j, r + k * self.x.n) - point.penalty.centre[j] * r_sum
        )

    cdef int link(self, Point point, double* eta) except -1 nogil:
        self.subset.follow()
        copy(self.length, self.eta, eta)
        self.subset.add_asides(point.ws.v[BETA], eta)
        return 0

    cdef void remember(self) noexcept nogil:
        rotate(self.past, 4)
        copy(2 * self.length + self.loss.outputs, self.eta, self.past[0])

    cdef bint recentre(self, Point point, const double* weights) except -1 nogil:
        """eta is linear in the coefficients, so only the few that differ from ORIGIN are read."""
        cdef double* change = point.ws.v[STEP]
        if self.quadratic or self.rough or point.model == <void*>point.dense:
            return False
        blend(self.length, weights, <const double**>self.past, self.eta)
        difference(point.ws.count, point.ws.v[BETA], point.ws.v[ORIGIN], change)
        self.subset.combine(point.ws.every, point.ws.count, change, self.eta, True)
        if not isfinite(self.loss.evaluate(&self.rows)):
            return False
        (<AppliedModel>point.model).weigh(&self.rows)
        (<AppliedModel>point.model).extend()
        (<AppliedModel>point.model).load(self.rows.r)
        return True

    cdef const double* bounds(self, Point point) except NULL nogil:
        cdef size p = self.x.p, c, k
        memset(self.held, 0, p * self.loss.outputs)
        for c in range(point.ws.count):
            self.held[point.ws.output[c] * p + point.ws.column[c]] = True
        for k in range(self.loss.outputs):
            self.survey.bound(self.team, self.rows.r + k * self.x.n, &point.penalty.centre[0],
                              &point.penalty.scale[0], self.held + k * p, self.bound + k * p)
        return self.bound

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        cdef size m = point.ws.count // self.loss.outputs
        self.subset.follow()
        cdef void* model = self.choose(point, m, need)
        cdef bint stored = model == <void*>point.dense, stale
        cdef bint renew = model != point.model or self.version != point.ws.version
        point.model, self.version = model, point.ws.version
        if not self.quadratic:
            self.rent += rent_for(need)
            stale = self.rent >= m / COLUMNS_PER_STEP if stored else need != FIRST_STEP
            renew |= stale or need == URGENT
        if renew:
            self.rent, self.known = 0, 0
        if stored:
            self.store(point, m)
        else:
            if renew:
                (<AppliedModel>model).weigh(&self.rows)
            (<AppliedModel>model).extend()
        return renew or self.quadratic

    cdef void* choose(self, Point point, size m, Need need) except NULL nogil:
        """The stored Hessian if it pays, else the rounded one if it serves, else the implicit."""
        cdef bint fits = self.rounded.fits(self.rows.r), chained = self.loss.chain is not None
        cdef bint resolves = fits and self.rounded.resolves()
        if self.loss.rank > 0:
            self.exact |= need >= (
                URGENT if resolves and (chained or not self.rough) else LATER_STEP
            )
        if self.worth_storing(m, point.model == <void*>point.dense, need):
            return <void*>point.dense
        # The implicit model has no chain, and is the rougher for it at any tolerance.
        return <void*>self.rounded if resolves or fits and chained else <void*>self.implicit

    cdef bint worth_storing(self, double m, bint stored_now, Need need) noexcept nogil:
        """Whether a sweep is little dearer that way, and the passes that it would have saved over
        the last few lambdas pay for it. That evidence fades, so the choice is tried again.
        """
        cdef double stored = self.subset.stored / self.loss.outputs
        self.waste += self.implicit.passes + ROUNDED_PASS * self.rounded.passes
        self.implicit.passes = self.rounded.passes = 0
        if need == FIRST_STEP:
            self.waste = self.waste if stored_now else max(self.waste - NEEDED_PASSES, 0)
            self.waste *= STORED_FADE if stored_now else FADE
        if self.subset.ws.unpenalized:
            self.waste = max(self.waste, 100)  # such a fit is solved to rounding error
        if self.loss.coupled or m > LARGEST_MODEL:
            return False
        if self.exact and m <= 1000 and self.x.n * m <= AFFORDABLE:
            return True
        cdef double price = 25 + self.x.n * m * (4 + m / 16) / (2 * self.subset.stored)
        return m * m <= 3 * stored and price <= self.waste * (LOYALTY if stored_now else 1)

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
                    scale[column[a]] * scale[column[b]] * centred(
                        raw[a + b * ld], self.raw[a + 1], self.raw[b + 1], self.raw[0],
                        centre[column[a]], centre[column[b]])
                )
        self.known = m
        return point.dense.use(point.hessian, ld, m, lanes, False)
