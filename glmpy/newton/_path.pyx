"""Sequences of fits, each started from the last: over lambdas, or over sets of free columns."""

from libc.math cimport INFINITY, fabs, isnan, log
from libc.limits cimport INT_MAX
from libc.string cimport memset

from glmpy.newton._certificate cimport Certificate
from glmpy.runtime._kernels cimport axpy, copy, dot, fill, size
from glmpy.newton._newton cimport NO_FINITE_FIT, OK, RUNNING, Newton
from glmpy.newton._objective cimport Objective, Point
from glmpy.penalty._penalty cimport BETA, GRADIENT, LOWER, POOLING, RESIDUAL, SOLVED, STEP, UPPER
from glmpy.penalty._penalty cimport Group, WorkingSet, block_start, clip, member
from glmpy.runtime._team cimport Owner
from glmpy.newton._screen cimport Screen

import numpy as np

# R glmnet's rules for ending a grid
NEARLY_PERFECT = 1e-3  # of the null loss
cdef double UNEXPLAINED = NEARLY_PERFECT
cdef double STALLED = 1e-5  # of the loss explained so far, in one step
cdef size FEWEST_FITS = 5

# Stepping stones are no use for nearly a ridge, far down the path, or just above the goal.
cdef double NEARLY_RIDGE = 1e-3, LAST_STONE = 1e-5, LEAST_STRIDE = 1.05
cdef double CONCAVE_STRIDE = 0.9  # about a default grid's: a leap could end at another minimum
cdef double LEAST_CUTOFF = 0.7  # of lambda: after a long step, the strong rule would admit all
cdef double AT_TOP = 1 - 1e-12  # of lambda_max, to rounding error
cdef double LEAST_LAMBDA = 1e-300  # so that its log is finite
# How many a path holds, as long as its working set, its rows and its columns
cdef double VECTORS = 70, ROW_VECTORS = 20, COLUMN_VECTORS = 5
cdef double KEPT_SHARE = 0.1  # of a model that the folds have in common


cdef struct Use:
    int slot  # the column's place in the log's rows
    int last  # 1 + the last fit that it was in


cdef struct Record:
    size status
    double loss, kkt
    size start, slots  # of its row of the log


cdef class Sequence(Owner):
    """Fits from `start[output, column]`, which like the results is in the stored columns."""

    cdef readonly Objective objective
    cdef Point point
    cdef WorkingSet ws
    cdef Newton newton
    cdef readonly size done, sweeps
    cdef bint paused
    cdef size planned, slots, logged, room, nonzero
    cdef size first  # of the fits whose coefficients are logged
    cdef double[:, :, ::1] links
    cdef Record* records
    cdef Use* uses
    cdef double* log  # BETA[fit, slot, output], with the slots that each fit knew
    cdef double* speed

    def __init__(self, Objective objective, Point point, const double[:, ::1] start, size planned,
                 size maxit, Certificate certificate):
        self.objective, self.point, self.ws = objective, point, point.ws
        self.newton = Newton(objective, point, maxit, certificate)
        self.reserve(&self.uses, point.penalty.p, sizeof(Use))
        self.plan(planned)
        with nogil:
            self.load(start)

    cdef int plan(self, size planned) except -1:
        """Open an empty log for so many fits."""
        self.planned, self.done = planned, 0
        self.slots = self.logged = self.room = 0
        self.reserve(&self.records, planned, sizeof(Record))
        memset(self.uses, 0, self.point.penalty.p * sizeof(Use))
        return 0

    cdef int load(self, const double[:, ::1] start) except -1 nogil:
        cdef size blocks = self.point.penalty.blocks, block, c, i, j, k
        cdef double* x
        for block in range(blocks):
            if self.objective.complete or self.point.penalty.l1[block] == 0:
                self.add_block(block)
            for i in range(block_start(self.point.penalty, block),
                           block_start(self.point.penalty, block + 1)):
                for k in range(start.shape[0]):
                    if start[k, member(self.point.penalty, i)] != 0:
                        self.add_block(block)
        x = self.ws.v[BETA]
        for c in range(self.ws.count):
            j, k = self.ws.column[c], self.ws.output[c]
            x[c] = start[k, j] / self.point.penalty.scale[j]
            if j == 0:
                x[c] += dot(start.shape[1], &start[k, 0], &self.point.penalty.centre[0])
            x[c] = clip(x[c], self.ws.v[LOWER][c], self.ws.v[UPPER][c])
        return 0

    cdef int add_block(self, size block) except -1 nogil:
        cdef size lane
        for lane in range(self.point.penalty.groups // self.point.penalty.blocks):
            self.ws.add(lane * self.point.penalty.blocks + block)
        return 0

    cdef bint advance(self) except -1 nogil:
        """Take in the evaluation of the point. True if there is another to evaluate."""
        raise NotImplementedError

    cdef int record(self, int status) except -1 nogil:
        """Log BETA as the next fit."""
        cdef size fit = self.done
        if fit < self.first and status == OK:
            self.objective.link(self.point, &self.links[fit, 0, 0])
        if status != OK or fit + 1 == self.planned:
            self.first = min(self.first, fit)
        self.records[fit] = Record(status, self.point.loss, 0, self.logged, 0)
        if fit >= self.first:
            self.records[fit].kkt = self.ws.longest(self.ws.v[RESIDUAL])
        if fit >= self.first and status == OK:
            self.log_coefficients()
        if status == NO_FINITE_FIT:
            self.note_divergence()
        self.done += 1
        self.sweeps += self.newton._sweeps
        self.objective.team.fits_done += 1
        return 0

    cdef int log_coefficients(self) except -1 nogil:
        cdef size outputs = self.point.penalty.outputs, fit = self.done, nonzero = 0, c
        cdef size most = min(self.slots + self.ws.count, self.point.penalty.p) * outputs
        cdef const double* x = self.ws.v[BETA]
        cdef double* row
        cdef Use* use
        if self.logged + most > self.room:
            self.room = min(2 * (self.logged + most),
                            self.logged + (self.planned - fit) * self.point.penalty.p * outputs)
            self.reserve(&self.log, self.room, sizeof(double))
        row = self.log + self.logged
        fill(most, 0, row)
        for c in range(self.ws.count):
            if x[c] == 0:
                continue
            use = &self.uses[self.ws.column[c]]
            if use.last == 0:
                use.slot = self.slots
                self.slots += 1
            row[use.slot * outputs + self.ws.output[c]] = x[c]
            nonzero += (use.last <= fit) & (use != self.uses) & (self.ws.v[POOLING][c] == 0)
            use.last = fit + 1
        self.records[fit].slots, self.nonzero = self.slots, nonzero
        self.logged += self.slots * outputs
        return 0

    def results(self, const size[::1] order=None):
        """(columns, values[column, fit, output], loss, kkt, status), in the stored columns.

        The columns that some fit uses come in the `order` given, which starts at the intercept.
        This empties the log, so it can be called only once.
        """
        cdef size outputs = self.point.penalty.outputs, fits = self.done - self.first
        cdef size count = self.slots + (self.uses[0].last == 0), used = 0, i, j
        cdef size[::1] columns = np.empty(count, dtype=np.intp), places = np.empty_like(columns)
        cdef double[:, :, ::1] values = np.empty((count, fits, outputs))
        cdef double[::1] loss = np.empty(fits), kkt = np.empty(fits)
        cdef signed char[::1] status = np.empty(fits, dtype=np.int8)
        cdef const Record* records = self.records + self.first
        values[0] = 0
        with nogil:
            for i in range(fits):
                loss[i], kkt[i], status[i] = records[i].loss, records[i].kkt, records[i].status
            for i in range(self.point.penalty.p):
                j = i if order is None else order[i]
                if self.uses[j].last:
                    places[self.uses[j].slot] = used
                if j == 0 or self.uses[j].last:
                    columns[used] = j
                    used += 1
            for i in range(self.slots if fits else 0):
                self.unstandardize(i, columns[places[i]], &values[places[i], 0, 0],
                                   &values[0, 0, 0])
        self.reserve(&self.log, 0, 1)
        return columns.base, values.base, loss.base, kkt.base, status.base

    cdef void unstandardize(
        self, size slot, size j, double* values, double* intercepts
    ) noexcept nogil:
        """Column j's values[fit, output], and their part of the intercepts."""
        cdef size outputs = self.point.penalty.outputs, fits = self.done - self.first, i, k
        cdef const Record* records = self.records + self.first
        cdef double scale = self.point.penalty.scale[j], value
        for k in range(outputs):
            for i in range(fits):
                value = 0
                if slot < records[i].slots:
                    value = scale * self.log[records[i].start + slot * outputs + k]
                values[i * outputs + k] = value if j else value + values[i * outputs + k]
        if j:
            axpy(fits * outputs, -self.point.penalty.centre[j], values, intercepts)

    cdef int note_divergence(self) except -1 nogil:
        cdef size c, j
        self.reserve(&self.speed, self.point.penalty.p, sizeof(double))
        fill(self.point.penalty.p, 0, self.speed)
        for c in range(self.ws.count):
            j = self.ws.column[c]
            self.speed[j] += fabs(self.ws.v[STEP][c]) * self.point.penalty.unit[j]
        return 0

    def diverging(self):
        """How fast each column's coefficient grew in the last fit that had no minimizer."""
        return np.array([self.speed[j] if self.speed else 0 for j in range(self.point.penalty.p)])

    def headroom(self, double chance):
        """About how far the last fit's loss would fall with no penalty: see `Newton`."""
        cdef double gain
        with nogil:
            gain = self.newton.headroom(chance)
        return gain

    def gradient(self):
        """The standardized gradient[output, column] at the last fit."""
        cdef double[:, ::1] result = np.zeros((self.point.penalty.outputs, self.point.penalty.p))
        cdef size c, j, k
        with nogil:
            for c in range(self.ws.count):
                result[self.ws.output[c], self.ws.column[c]] = self.ws.v[GRADIENT][c]
            for k in range(0 if self.objective.complete else result.shape[0]):
                for j in range(1, result.shape[1]):
                    result[k, j] = self.objective.slope(self.point, j, k, 0)
        return result.base


cdef class Refits(Sequence):
    """Unpenalized fits, to rounding error. Fit i frees the intercept and the blocks supports[i].
    """

    cdef const unsigned char[:, ::1] supports
    cdef const size[::1] blocks
    cdef double null_loss
    cdef bint warm  # the point is the last fit, less some columns, and is yet to be judged

    def __init__(self, Objective objective, Point point, start, blocks, supports, size maxit,
                 Certificate certificate, double null_loss):
        """`supports[fit, b]` says whether `blocks[b]` is free."""
        Sequence.__init__(self, objective, point, start, len(supports), maxit, certificate)
        self.blocks, self.supports = blocks, supports
        self.ws.all_free, self.null_loss = False, null_loss
        copy(self.ws.count, self.ws.v[BETA], self.ws.v[SOLVED])
        copy(self.ws.count, self.ws.v[BETA], self.ws.v[SOLVED + 1])
        self.begin(False)

    cdef int begin(self, bint warm) except -1 nogil:
        """Set up the next fit, from the last that succeeded or else from the start."""
        cdef size count = self.blocks.shape[0], low, high, block, i, c
        cdef Group* g
        for i in range(count):
            if self.supports[self.done, i]:
                self.add_block(self.blocks[i])
        for i in range(self.ws.groups):
            g = &self.ws.group[i]
            block, low, high = g.block, 0, count
            while low < high:
                if self.blocks[(low + high) // 2] < block:
                    low = (low + high) // 2 + 1
                else:
                    high = (low + high) // 2
            g.free = block == 0 or (
                low < count and self.blocks[low] == block and self.supports[self.done, low]
            )
            for c in range(g.first, g.first + g.count):
                self.ws.v[BETA][c] = self.ws.v[SOLVED + (not warm)][c] if g.free else 0
        self.warm = warm
        self.newton.restart(0, 1, True)
        return 0

    cdef bint advance(self) except -1 nogil:
        if self.warm and (self.point.loss > self.null_loss or isnan(self.point.loss)):
            # Near separation, large coefficients balance each other, and one has just left.
            self.begin(False)
            return True
        self.warm = False
        cdef int status = self.newton.advance()
        if status == RUNNING:
            return True
        self.record(status)
        if status == OK:
            copy(self.ws.count, self.ws.v[BETA], self.ws.v[SOLVED])
        cdef size last = self.done - 1
        while status == NO_FINITE_FIT and self.done < self.planned and self.covers(last):
            self.record(status)
        if self.done < self.planned:
            self.begin(True)
        return self.done < self.planned

    cdef bint covers(self, size fit) noexcept nogil:
        """Whether the next fit frees all that `fit` did. More columns cannot end a separation."""
        cdef size i
        for i in range(self.blocks.shape[0]):
            if self.supports[fit, i] > self.supports[self.done, i]:
                return False
        return True


cdef class Ending:
    """Where a default grid ends early: at a nearly perfect fit, or where the gains stall.

    A stall counts only once the loss is down to `patience`. Fit 0 follows `earlier` fits of the
    same grid, the last of which had the loss `previous`.
    """

    cdef double null_loss, patience, previous
    cdef size earlier

    def __init__(self, double null_loss, double patience, size earlier=0, double previous=INFINITY):
        self.null_loss, self.patience = null_loss, patience
        self.earlier, self.previous = earlier, previous

    cdef bint _ends(self, size k, double before, double loss) noexcept nogil:
        """Whether fit k, whose loss follows the one `before` (unless k is 0), is the last."""
        cdef bint stalls = loss <= self.patience and (
            (before if k else self.previous) - loss < STALLED * (self.null_loss - loss)
        )
        cdef bint perfect = loss < UNEXPLAINED * self.null_loss
        return self.earlier + k + 1 >= FEWEST_FITS and (stalls or perfect)

    def ends(self, const double[:] losses):
        """Whether the last of these fits is the grid's last."""
        cdef size k = losses.shape[0] - 1
        return k >= 0 and self._ends(k, losses[max(k - 1, 0)], losses[k])

    def length(self, const double[::1] losses):
        """How many of these fits it keeps."""
        cdef size k
        for k in range(losses.shape[0]):
            if self._ends(k, losses[max(k - 1, 0)], losses[k]):
                return k + 1
        return losses.shape[0]


cdef class Path(Sequence):
    """Fits at decreasing lambdas. It ends at the first fit that fails.

    `start` solves `start_lambda`, and nothing is penalized away below `lambda_max`. An `ending`
    may end it early. Given `links[fit, output, row]`, it fills them, and keeps only the last fit's
    coefficients. One that `pauses` after its lambdas can `resume` on further ones.
    """

    cdef const double[::1] lambdas
    cdef double alpha, lambda_max, current
    cdef bint pauses
    cdef double spacing  # the ratio of its last step, if it pauses
    cdef size dfmax
    cdef Ending ending

    def __init__(self, Objective objective, Point point, start, *, const double[::1] lambdas,
                 double alpha, Certificate certificate, Ending ending, size maxit,
                 double start_lambda=INFINITY, double lambda_max=INFINITY, size dfmax=INT_MAX,
                 double[:, :, ::1] links=None, bint pauses=False):
        Sequence.__init__(self, objective, point, start, len(lambdas), maxit, certificate)
        self.links, self.first = links, 0 if links is None else self.planned
        self.lambdas, self.alpha, self.lambda_max = lambdas, alpha, lambda_max
        self.ending, self.dfmax, self.current = ending, dfmax, start_lambda
        self.pauses, self.spacing = pauses, 1
        if not objective.complete:
            self.newton.screen = Screen(objective, point)
        self.aim()

    def resume(self, const double[::1] lambdas, Ending ending, double[:, :, ::1] links):
        """Plan further lambdas, once the results of the last ones have been taken."""
        self.plan(len(lambdas))
        self.links, self.first = links, 0 if links is None else self.planned
        self.lambdas, self.ending = lambdas, ending

    def footprint(self, double rows, double stored):
        """About how many numbers it holds, on a design of so many rows and stored entries."""
        cdef double p = self.point.penalty.p, outputs = self.point.penalty.outputs
        cdef double m = self.ws.count, order = self.newton.descent.face._factor.order
        cdef double hessian = (self.point.hessian != NULL) * m * m
        cdef double held = VECTORS * m + order * order + hessian
        if self.objective.complete:
            return held + (0 if self.point.kept is None else KEPT_SHARE * self.point.kept.work)
        held += 2 * hessian + stored * min(m / p, 1)  # the sums behind it, and a copy of the set
        return held + outputs * (ROW_VECTORS * rows + COLUMN_VECTORS * p)

    cdef double next_lambda(self, size index) noexcept nogil:
        """lambdas[index], or a stepping stone to it that keeps the working set small."""
        cdef double stride = CONCAVE_STRIDE if self.ws.penalty.kind.adapts else 0
        cdef double stone = max(stride, self.objective.stride) * min(self.current, self.lambda_max)
        if index == self.planned:
            return self.current * self.spacing
        cdef double goal = self.lambdas[index]
        if self.alpha < NEARLY_RIDGE or goal == 0 or stone < LAST_STONE * self.lambda_max:
            return goal
        return stone if stone > LEAST_STRIDE * goal else goal

    cdef double position(self) noexcept nogil:
        """Where the path is, on a scale along which solutions are nearly straight."""
        if self.alpha == 1 and self.objective.quadratic:
            return self.current
        return log(max(self.current, LEAST_LAMBDA))

    cdef void aim(self) noexcept nogil:
        """Set up the next lambda. The sequential strong rule looks one further ahead.

        It allows for half the usual slope, since an idle member costs more than the rare miss.
        The norm of several gradients is steadier, and gets no allowance.
        """
        cdef double lam = self.next_lambda(self.done), ahead
        cdef bint may_stay = lam >= AT_TOP * self.lambda_max and lam > 0
        may_stay |= self.done == 0 and lam == self.current  # the start may be the solution
        if self.pauses and lam < self.current < INFINITY:
            self.spacing = lam / self.current
        self.current = lam
        ahead = self.next_lambda(self.done + (lam == self.lambdas[self.done]))
        if self.newton.screen is not None:
            self.newton.screen.cutoff = self.alpha * max(
                ahead - self.ws.scalar * (lam - ahead) / 2, LEAST_CUTOFF * ahead
            )
        self.newton.restart(lam, self.alpha, may_stay)

    cdef bint advance(self) except -1 nogil:
        cdef int status = self.move_on() if self.paused else self.newton.advance()
        self.paused = False
        while status == OK:
            if self.current != self.lambdas[self.done]:
                self.sweeps += self.newton._sweeps  # a stepping stone is not recorded
            elif self.finished():
                self.paused = True
                return False
            status = self.move_on()
        if status != RUNNING:
            self.record(status)
        return status == RUNNING

    cdef int move_on(self) except -1 nogil:
        """From a solution, head for the next lambda. Returns Newton's status."""
        # A guess that needed no step would only crowd out the solutions that it came from.
        if not self.newton.guessed():
            self.newton.history.add_solution(self.position())
            self.objective.remember()
        if self.newton.screen is not None and self.alpha > 0:
            self.newton.screen.prune()
        self.aim()
        return self.newton.leap(self.position())

    cdef bint finished(self) except -1 nogil:
        """Record a converged fit, and say whether it is the last."""
        self.record(OK)
        if self.nonzero > self.dfmax:
            self.done -= 1
            return True
        if self.done == self.planned or self.ending is None:
            return self.done == self.planned
        cdef size k = self.done - 1
        return self.ending._ends(k, self.records[max(k - 1, 0)].loss, self.records[k].loss)


def run(Objective objective, list sequences):
    """Advance sequences on one objective together, without the GIL, until all have ended."""
    cdef size count = len(sequences), left, i
    cdef Py_ssize_t[:, ::1] table = np.empty((2, count + 1), dtype=np.intp)
    cdef void** running = <void**>&table[0, 0]
    cdef void** points = <void**>&table[1, 0]
    for i in range(count):
        running[i] = <void*>sequences[i]
        points[i] = <void*>(<Sequence?>sequences[i]).point
    # A paused path stands at a point that has been evaluated.
    cdef bint evaluated = count and (<Sequence>sequences[0]).paused
    with nogil:
        while count:
            if not evaluated:
                objective.evaluate(points, count)
            left, evaluated = 0, False
            for i in range(count):
                if (<Sequence>running[i]).advance():
                    running[left], points[left] = running[i], points[i]
                    left += 1
            count = left
