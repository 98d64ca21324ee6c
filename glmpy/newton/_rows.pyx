"""Tall problems: many fits advance in one pass over the rows, and share Hessians."""

from glmpy.losses._loss cimport Gauge, Loss, LossBuffers
from glmpy.matrix._matrix cimport Matrix
from glmpy.newton._objective cimport FIRST_STEP, SECOND_STEP, LATER_STEP, URGENT, Need
from glmpy.newton._objective cimport Objective, Point
from glmpy.newton._objective cimport rent_for
from glmpy.newton._sums cimport BundledSums, RowSums
from glmpy.penalty._penalty cimport BETA, GRADIENT
from glmpy.quadratic._classes cimport ClassModel, factor_blocks, factors_size
from glmpy.quadratic._table cimport TableModel
from glmpy.runtime._kernels cimport axpy, copy, difference, dot, size
from glmpy.runtime._team cimport Team

import numpy as np

LARGEST_HESSIAN = 2000  # coefficients
cdef double RENEWALS = 0.05  # of a whole Hessian, for each fit
cdef double RECENT = 4  # lambdas, over which wasted steps are remembered

cdef size CACHED_ENTRIES = 30_000, FEW_DENSE = 8, AT_ONCE = 8  # in tables; columns; fits
cdef double TABLE_MARKUP = 3  # most extra steps are due to thin levels, and a table saves few
cdef double SAMPLE_PATIENCE = 2  # urgent requests for each table of a fit's own
cdef double LEVELS_PRICE = 1.5  # in steps side by side, of a pass for one fit
cdef double CANCELLED = 1e-3  # of the loss at an anchor: a smaller one needs a new anchor


cdef class BatchObjective(Objective):
    """Evaluates all its points together. Each keeps a copy of its kin's Hessian, or of its own."""

    cdef double[:, :, ::1] b, gradients
    cdef double[::1] losses

    def __init__(self, size fits, size outputs, size p, Team team):
        self.team, self.complete = team, True
        self.b, self.gradients = np.empty((2, fits, outputs, p))
        self.losses = np.empty(fits)

    cdef int add_up(self, void** points, size count) except -1 nogil:
        """Fill `losses`, `gradients` and the points' gauges for the coefficients in `b`."""
        raise NotImplementedError

    cdef int evaluate(self, void** points, size count) except -1 nogil:
        for i in range(count):
            (<Point>points[i]).unstandardize(&self.b[i, 0, 0])
        self.add_up(points, count)
        for i in range(count):
            (<Point>points[i]).loss = self.losses[i]
            (<Point>points[i]).standardize(&self.gradients[i, 0, 0])
        return 0

    cdef int adopt(self, Point point, const double* raw) except -1 nogil:
        """Centre and scale a Hessian of the stored columns into the point's own model."""
        cdef size m = point.ws.count, p = point.penalty.p, order = p * point.penalty.outputs, a, b
        cdef const size* column = point.ws.column
        cdef const size* output = point.ws.output
        cdef double* centred = &self.gradients[0, 0, 0]
        cdef const double* row
        point.reserve(&point.hessian, m * m, sizeof(double))
        for b in range(m):
            row = raw + output[b] * p * order
            copy(order, row + column[b] * order, centred)
            axpy(order, -point.penalty.centre[column[b]], row, centred)
            for a in range(m):
                row = centred + output[a] * p
                point.hessian[b * m + a] = (
                    (row[column[a]] - point.penalty.centre[column[a]] * row[0])
                    * point.penalty.scale[column[a]] * point.penalty.scale[column[b]]
                )
        point.dense.use(point.hessian, m, m, 1, False)
        point.model = <void*>point.dense
        return 0


cdef class RowObjective(BatchObjective):
    """Rows in memory. A kin renews its Hessian once extra steps have cost as much as one.

    The shared Hessian weighs rows by `w`, or with no `w` by those of the fit that renews it. A fit
    that cannot get on with it computes its own.
    """

    cdef RowSums sums, passes  # for Hessians, and for evaluations
    cdef const double[::1] w
    cdef double[:, :, ::1] hessians  # each kin's, and a spare
    cdef size[::1] stamps
    cdef double[::1] rent
    cdef double price

    def __init__(self, Matrix x, bundled, Loss loss, const double[::1] w, size fits, size kins,
                 Team team):
        BatchObjective.__init__(self, fits, loss.outputs, x.p, team)
        self.stamps = np.zeros(kins, dtype=np.intp)
        self.sums, self.w, self.rent = RowSums(x, loss, team), w, np.zeros(kins)
        self.passes = self.sums if bundled is None else BundledSums(bundled, loss, team)
        self.quadratic = loss.quadratic
        self.make_room(fits, kins)

    cdef int make_room(self, size fits, size kins) except -1:
        cdef size outputs = self.sums.loss.outputs, order = outputs * self.sums.x.p
        self.hessians = np.empty((kins + 1, order, order))
        self.set_price(fits, outputs * (outputs + 1) // 2, 20.0 * order * order * fits / kins,
                       10.0 * order * order)
        return 0

    cdef void set_price(self, size fits, size blocks, double adopting, double descending) noexcept:
        """That of a Hessian's blocks in steps, given the costs of adopting and of descending."""
        cdef size n = self.sums.x.n, outputs = self.sums.loss.outputs
        cdef double dense = self.sums.x.n_dense, entries = self.sums.x.stored / <double>n - dense
        cdef double row = 2.0 * self.passes.x.stored / n - self.passes.x.n_dense
        cdef double step = row * (0.7 if fits > 3 else 1.5) + 12
        cdef double products = dense * (4 + dense / 8) + entries * (20 + 3 * entries + dense)
        self.price = (n * products * blocks + adopting) / (n * step * outputs + descending)

    cdef int add_up(self, void** points, size count) except -1 nogil:
        """Dense columns are best read once for all fits, but large tables must stay in cache."""
        cdef size entries = self.passes.x.p - self.passes.x.n_dense, first = 0
        cdef bint apart = entries * count > CACHED_ENTRIES and self.passes.x.n_dense <= FEW_DENSE
        cdef size step = AT_ONCE if apart else count
        while first < count:
            self.add_some(points, first, min(step, count - first))
            first += step
        return 0

    cdef int add_some(self, void** points, size first, size count) except -1 nogil:
        points += first
        self.passes.make_room(count)
        self.passes.gauged = False
        for i in range(count):
            self.passes.weights[i] = &(<Point>points[i]).w[0]
            self.passes.functions[i] = <void*>(<Point>points[i]).function
            self.passes.gauged |= (<Point>points[i]).gauged and not self.quadratic
        self.passes.launch(&self.b[first, 0, 0], &self.losses[first], &self.gradients[first, 0, 0])
        for i in range(count):
            (<Point>points[i]).gauge = self.passes.gauges[i]
        return 0

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        cdef size kin = point.kin, source = kin
        if need == URGENT and not (self.quadratic and self.w is None):
            source = self.stamps.shape[0]
            self.compute(point, &point.w[0], source)
        else:
            if point.stamp == self.stamps[kin] and not self.quadratic:
                self.rent[kin] += rent_for(need)
            if self.stamps[kin] == 0 or self.rent[kin] >= self.price:
                self.compute(point, &point.w[0] if self.w is None else &self.w[0], kin)
                self.stamps[kin] += 1
                self.rent[kin] = 0
            if point.stamp == self.stamps[kin]:
                return self.quadratic
        self.hand_over(point, source)
        point.stamp = self.stamps[kin]
        return True

    cdef int compute(self, Point point, const double* w, size place) except -1 nogil:
        point.unstandardize(&self.b[0, 0, 0])
        return self.sums.hessian(point.function, &self.b[0, 0, 0], w, &point.w[0],
                                 &self.hessians[place, 0, 0])

    cdef int hand_over(self, Point point, size place) except -1 nogil:
        return self.adopt(point, &self.hessians[place, 0, 0])


cdef class ClassObjective(RowObjective):
    """The same for many classes, with a block of the Hessian for each and not for each pair.

    Near separation that takes more steps. Once they cost more than the `whole` Hessian would, and
    if there is room for it, that takes over.
    """

    cdef size fits
    cdef bint whole
    cdef double waste, premium  # in steps: lately, in all; what the whole would add to each fit

    cdef int make_room(self, size fits, size kins) except -1:
        cdef size p = self.sums.x.p, classes = self.sums.loss.outputs
        cdef double order = classes * p, length = factors_size(p, classes)
        cdef double step = classes * (self.sums.x.stored + 12.0 * self.sums.x.n)
        self.hessians = np.empty((kins + 1, 1, <size>length))
        self.set_price(fits, classes, length * (p / 8.0 + 4.0 * fits / kins), 10 * length)
        self.premium = RENEWALS * self.price * (classes + 1) / 2 + 4 * order * order / step
        self.fits, self.premium = fits, self.premium if order <= LARGEST_HESSIAN else np.inf
        return 0

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        if need == FIRST_STEP:
            self.waste *= 1 - 1 / (RECENT * self.fits)
            point.alone = False
        elif need == URGENT and not point.alone:  # so dear a Hessian waits for a second request
            point.alone, need = True, LATER_STEP
        self.waste += (need >= LATER_STEP) + (need == URGENT) * self.price
        if not self.whole and self.waste > RECENT * self.fits * self.premium:
            with gil:
                RowObjective.make_room(self, self.fits, self.stamps.shape[0])
            self.whole = True
            self.rent[:] = self.price
        return RowObjective.prepare(self, point, need)

    cdef int compute(self, Point point, const double* w, size place) except -1 nogil:
        if self.whole:
            return RowObjective.compute(self, point, w, place)
        cdef size p = self.sums.x.p, n = self.sums.x.n, k
        cdef double* factors = &self.hessians[place, 0, 0]
        cdef LossBuffers rows
        point.unstandardize(&self.b[0, 0, 0])
        self.sums.curve(point.function, &self.b[0, 0, 0], w, &point.w[0], &rows)
        for k in range(self.sums.loss.outputs):
            self.sums.gram.of_rows(self.team, rows.h + k * n, factors + k * p * p)
        factor_blocks(p, self.sums.loss.outputs, factors)
        return 0

    cdef int hand_over(self, Point point, size place) except -1 nogil:
        if self.whole:
            return RowObjective.hand_over(self, point, place)
        if point.kept is None:
            with gil:
                point.kept = ClassModel(point.ws)
        point.model = <void*>point.kept
        return (<ClassModel>point.kept).use(&self.hessians[place, 0, 0])


cdef class TableObjective(RowObjective):
    """The same for one output, with Hessians that `tabulate(curvatures, team)` gives as tables.

    A product with one has about this `cost`.
    """

    cdef object tabulate
    cdef list tables
    cdef double cost
    cdef void** waiting

    def __init__(self, tabulate, double cost, *arguments):
        self.tabulate, self.cost = tabulate, cost
        RowObjective.__init__(self, *arguments)

    cdef int evaluate(self, void** points, size count) except -1 nogil:
        """Least squares needs the rows only until it has a table, or to the last digits."""
        cdef size left = 0, i
        self.reserve(&self.waiting, count, sizeof(void*))
        for i in range(count):
            if not (self.quadratic and moved_by_table(<Point>points[i])):
                self.waiting[left] = points[i]
                left += 1
        if left:
            BatchObjective.evaluate(self, self.waiting, left)
        for i in range(left if self.quadratic else 0):
            anchor(<Point>self.waiting[i])
        return 0

    cdef int make_room(self, size fits, size kins) except -1:
        self.tables = [None] * (kins + 1)
        self.set_price(fits, 1, 20 * self.cost + 2e6, 10 * self.cost)
        self.price *= TABLE_MARKUP
        return 0

    def share(self, size kin, table):
        """Give a kin its first table."""
        self.tables[kin], self.stamps[kin] = table, 1

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        """New curvatures of the levels come before a new table, since they cost only a pass."""
        if point.kept is None or self.quadratic or not self.sums.loss.rowwise:
            return RowObjective.prepare(self, point, need)
        if point.ws.a1 + point.ws.a2 == 0:
            (<TableModel>point.kept).rescale()
            return RowObjective.prepare(self, point, need)
        cdef bint weighed = self.weigh_levels(point, <TableModel>point.kept, need)
        point.alone &= need != FIRST_STEP
        if need == URGENT and not point.alone:
            point.alone, need = True, SECOND_STEP
        elif need == SECOND_STEP and not weighed:
            need = FIRST_STEP
        return RowObjective.prepare(self, point, need) | weighed

    cdef bint weigh_levels(self, Point point, TableModel model, Need need) except -1 nogil:
        """Give the model the fit's own X'h, if that is due."""
        cdef double loss
        if not is_due(model, LEVELS_PRICE if need == URGENT else rent_for(need), LEVELS_PRICE):
            return False
        model.reserve(&model.levels, self.sums.x.p, sizeof(double))
        point.unstandardize(&self.b[0, 0, 0])
        self.passes.make_room(1)
        self.passes.weights[0], self.passes.functions[0] = &point.w[0], <void*>point.function
        self.passes.gauged, self.passes.curving = False, True
        self.passes.launch(&self.b[0, 0, 0], &loss, model.levels)
        self.passes.curving = False
        model.rescale()
        return True

    cdef int compute(self, Point point, const double* w, size place) except -1 nogil:
        cdef LossBuffers rows
        point.unstandardize(&self.b[0, 0, 0])
        self.sums.curve(point.function, &self.b[0, 0, 0], w, &point.w[0], &rows)
        with gil:
            self.tables[place] = self.tabulate(np.asarray(<double[:rows.count]>rows.h), self.team)
        return 0

    cdef int hand_over(self, Point point, size place) except -1 nogil:
        with gil:
            return adopt_table(point, self.tables[place])


cdef class SampleObjective(TableObjective):
    """Over a sample of the rows, only for its tables. Those stay rough however often renewed."""

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        if need == URGENT and point.kept is not None:
            if not is_due(<TableModel>point.kept, 1, SAMPLE_PATIENCE):
                need = FIRST_STEP
        return RowObjective.prepare(self, point, need)


cdef bint is_due(TableModel model, double rent, double price) noexcept nogil:
    """Add to the model's rent, and clear that once it reaches the price."""
    cdef bint due = model.rent + rent >= price
    model.rent = 0 if due else model.rent + rent
    return due


cdef int anchor(Point point) except -1 nogil:
    """Keep BETA, the gradient and the loss, as the rows gave them."""
    cdef size m = point.ws.count
    point.reserve(&point.anchor, 3 * m + 1, sizeof(double))
    copy(m, point.ws.v[BETA], point.anchor)
    copy(m, point.ws.v[GRADIENT], point.anchor + m)
    point.anchor[3 * m] = point.loss
    return 0


cdef bint moved_by_table(Point point) noexcept nogil:
    """Evaluate a quadratic loss from its anchor, unless that would lose too many digits."""
    if point.kept is None or point.gauged:
        return False
    cdef size m = point.ws.count
    cdef double* gradient = point.ws.v[GRADIENT]
    cdef double* step = point.anchor + 2 * m
    difference(m, point.ws.v[BETA], point.anchor, step)
    point.kept.product(point.ws.every, m, step, gradient)
    point.loss = point.anchor[3 * m] + dot(m, step, point.anchor + m) + dot(m, step, gradient) / 2
    axpy(m, 1, point.anchor + m, gradient)
    return point.loss > CANCELLED * point.anchor[3 * m]


cdef int adopt_table(Point point, table) except -1:
    if point.kept is None:
        point.kept = TableModel(point.ws)
    point.model = <void*>point.kept
    return (<TableModel>point.kept).use(table)


cdef class StreamObjective(BatchObjective):
    """Rows that only `one_pass(b, samples, kins, alone, gauged)` can see.

    It returns the losses, the gradients, the gauges, and {fit: Hessian} for the fits that get a
    new one, which on the first pass must be all. A fit that is `alone` wants one of its own rows.
    But given `models`, an objective over rows in memory, all Hessians come from that.
    """

    cdef object one_pass
    cdef Objective models

    def __init__(self, one_pass, size fits, size outputs, size p, Team team,
                 Objective models=None):
        BatchObjective.__init__(self, fits, outputs, p, team)
        self.one_pass, self.models = one_pass, models
        self.quadratic = models is not None and models.quadratic

    cdef int add_up(self, void** points, size count) except -1 nogil:
        with gil:
            return self.call([<Point>points[i] for i in range(count)])

    cdef int call(self, list points) except -1:
        cdef const double[:, ::1] hessian
        cdef Point point
        cdef size count = len(points), i
        samples, kins, alone, gauged = np.array(
            [(point.sample, point.kin, point.alone, point.gauged) for point in points], np.intp
        ).T
        losses, gradients, gauges, hessians = self.one_pass(
            np.asarray(self.b)[:count], samples, kins, alone, gauged.any()
        )
        for i, hessian in hessians.items():
            self.adopt(points[i], &hessian[0, 0])
            (<Point>points[i]).stamp = True
        for i, point in enumerate(points):
            point.gauge = Gauge(gauges[i, 0], gauges[i, 1] ** 0.5)
        np.asarray(self.losses)[:count] = losses
        np.asarray(self.gradients)[:count] = gradients
        return 0

    cdef bint prepare(self, Point point, Need need) except -1 nogil:
        if self.models is not None:
            return self.models.prepare(point, need)
        cdef bint fresh = point.stamp
        point.alone |= need == URGENT
        point.stamp = False
        return fresh
