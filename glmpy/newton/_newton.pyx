"""Proximal Newton at one lambda, as a state machine.

It never calls the loss. It leaves a point in BETA, and `advance` goes on once that is evaluated, so
that a driver can evaluate the points of many fits in one pass over the data.
"""

from libc.math cimport INFINITY, fabs, isfinite, isnan

from glmpy.losses._loss cimport Gauge
from glmpy.runtime._kernels cimport copy, difference, hot, largest, total
from glmpy.quadratic._hessian cimport HessianModel
from glmpy.newton._objective cimport FIRST_STEP, LATER_STEP, SECOND_STEP, URGENT, Need
from glmpy.penalty._penalty cimport (
    BASE,
    GRADIENT,
    L2,
    LOWER,
    MARK,
    NOTHING,
    ORIGIN,
    ORIGIN_GRADIENT,
    RELEASE,
    RESIDUAL,
    STEP,
    STRICTNESS,
    UNIT,
    UPPER,
    BETA,
    clip,
)

cdef double NOISE = 1e-13  # in a loss, as a share of the sizes of its terms
cdef double TETHER = 1e-5  # of the loss's curvature
cdef double FAINTEST = 1e-9  # of the null fit's gradient; to follow a fainter one, digits run out
cdef size MOST_STEPS = 500


cdef hot absolute_dot(
    size n, const double* x, const double* y, double* work, double* out
) noexcept nogil:
    cdef size i
    for i in range(n):
        work[i] = fabs(x[i]) * y[i]
    out[0] = total(n, work)


cdef class Newton(Owner):
    def __init__(self, Objective objective, Point point, size maxit, Certificate certificate):
        self.objective, self.point, self.ws = objective, point, point.ws
        self.descent, self.history = Descent(point.ws, objective.team), Extrapolator(point.ws)
        self.maxit, self.certificate, self._slack = maxit, certificate, 1

    cdef void restart(self, double lam, bint may_stay) noexcept nogil:
        """Begin on a new penalty, from BETA. Unless it `may_stay`, at least one step is taken."""
        self._lambda, self.point.gauged = lam, self.certificate.needs_floor(lam)
        self._trial, self._moved = START, may_stay
        self._steps = self._sweeps = self._stale = self._idle = self.history.iterates = 0
        self._urgent = self._touched = self._marked = self._probes = self._overflows = 0
        self._value = self._ratio = self._best = INFINITY
        self._tethered = self.ws.unpenalized and not self.objective.quadratic
        if self._tethered:
            self._tether()

    cdef void _tether(self) noexcept nogil:
        """A fit with no penalty starts with a slight ridge, so that it is seen to move on when that
        is let go. Otherwise a rare level that separates can leap to where its gradient vanishes.
        """
        cdef size c
        self.ws.a2 = TETHER * self.certificate.stiffness
        for c in range(self.ws.count):
            self.ws.v[L2][c] = self.ws.v[UNIT][c] ** 2 if self.ws.column[c] else 0

    cdef int leap(self, double t) except -1 nogil:
        """After `restart`, with BETA the evaluated solution of the last lambda: head for position t.
        """
        cdef double ratio = self._measure() if self._moved else INFINITY
        copy(self.ws.count, self.ws.v[BETA], self.ws.v[BASE])
        self._value = self.point.loss + self.ws.value(self.ws.v[BETA])
        if ratio <= 1:
            return self.advance()
        cdef bint stored = self.point.model == <void*>self.point.dense
        cdef bint bends = stored and not self.objective.quadratic
        if self.ws.unpenalized or not self.history.predict(t, bends):
            return self._step(self._measure())
        if self.objective.quadratic:
            self.history.correct()
        self._trial, ratio = GUESS, self._measure(ORIGIN_GRADIENT)
        if ratio > 0.8 or self.history.clipped:
            self._prepare()
            self._descend_from_guess(ratio)
        return self._propose()

    cdef int _descend_from_guess(self, double ratio) except -1 nogil:
        """The guess is worst where the path has a kink, so those few groups are mended first."""
        self.descent.start(<HessianModel>self.point.model, self.ws.v[ORIGIN], self.ws.v[ORIGIN_GRADIENT])
        if not (<HessianModel>self.point.model).explicit:
            self.descent.mend(<HessianModel>self.point.model, max(0.1 * ratio, 0.5))
        if not self.objective.recentre(self.point, self.history.weights):
            return self._descend(ratio)
        self.descent.gradient = self.ws.v[NOTHING]
        return self._descend(0)  # the model is now exact to second order

    cdef bint guessed(self) noexcept nogil:
        return self._trial == GUESS and not self._steps

    cdef int advance(self) except -1 nogil:
        """Take in the evaluation of BETA. Returns a Status; if RUNNING, BETA is to be evaluated."""
        cdef double value = self.point.loss + self.ws.value(self.ws.v[BETA]), ratio
        if self._trial == BEHIND or self._trial == BEYOND:
            return self._probe()
        if self._trial == START and not isfinite(value):
            return NOT_CONVERGED
        # Least squares rises a little only by rounding error.
        cdef double leeway = self._noise + self.objective.quadratic * 1e-3 * self._value
        if self._trial != START and not value <= self._value + leeway:
            return self._retreat(value - self._value)
        ratio = self._measure()
        cdef double near = 1 if not self._tethered else 1e6 if self._steps < 60 else INFINITY
        if self.screen is not None and (ratio <= near if self._moved else not self._steps):
            if self.screen.admit(True):
                ratio, self.history.iterates = self._measure(), 0
            if ratio <= near and not self.screen.complete and self.screen.admit(False):
                ratio, self.history.iterates = self._measure(), 0
        if self._tethered and ratio <= near:
            copy(self.ws.count, self.ws.v[BETA], self.ws.v[RELEASE])
            self._tethered, self.ws.a2, self.history.iterates = False, 0, 0
            self._best = self._ratio = INFINITY
            value, ratio = self.point.loss, self._measure()
        if self.ws.unpenalized and not (self._tethered or self._marked):
            self._marked = ratio <= 1e6 or self._steps >= 90
            copy(self.ws.count, self.ws.v[BETA], self.ws.v[MARK])
        copy(self.ws.count, self.ws.v[BETA], self.ws.v[BASE])
        if ratio <= 1 and self.ws.settle_classes():
            ratio = self._measure()
            copy(self.ws.count, self.ws.v[BETA], self.ws.v[BASE])
        if ratio <= 1 and self._moved:
            return self._conclude(False)
        self._idle += 1
        if ratio < 0.99 * self._best or value < self._value - self._noise:
            self._idle = 0
        self._value, self._best = value, min(self._best, ratio)
        if self._idle >= 4 and self._slack < 900:
            # The loss's rounding error is larger here than was estimated.
            self._idle, self._slack, self._best = 0, 30 * self._slack, INFINITY
        if self._idle >= 12 or self._sweeps >= self.maxit or self._steps >= MOST_STEPS:
            return self._conclude(True)
        if not isfinite(ratio):
            return NOT_CONVERGED
        return self._step(ratio)

    cdef double _measure(self, int gradient=GRADIENT) noexcept nogil:
        """Set each group's tolerance, and return the worst KKT residual at BETA as a multiple of it.
        """
        cdef const double* x = self.ws.v[BETA]
        cdef Gauge gauge = self.point.gauge
        cdef double eta, floor = 0
        if self._tethered:
            self._tether()  # the working set may have grown
        absolute_dot(self.ws.count, x, self.ws.v[UNIT], self.ws.v[STRICTNESS], &eta)
        if self.objective.quadratic:
            gauge = Gauge(2 * self.point.loss, 1)
        if self.point.gauged:
            floor = self.certificate.floor(gauge, eta, self.objective.quadratic)
        eta += self.certificate.rounding
        self._noise = NOISE * self._slack * (
            fabs(self.point.loss) + self.certificate.stiffness * eta * eta
        )
        self.certificate.strictness(self._lambda, floor, self.ws.count, self.ws.v[UNIT],
                                    self.ws.v[STRICTNESS])
        return self.ws.worst(x, self.ws.v[gradient], self.ws.v[RESIDUAL])

    cdef double headroom(self, double chance) except? -1 nogil:
        """About how far the loss would fall from BETA, which is evaluated, if there were no penalty.

        It is the most that one column gains, or else Newton's step on the working set, if that
        gains more than the `chance` that nearly dependent columns of noise have.
        """
        cdef double a1 = self.ws.a1, a2 = self.ws.a2, steepest = 0, gain
        cdef size c
        self.ws.a1 = self.ws.a2 = 0
        self.ws.worst(self.ws.v[BETA], self.ws.v[GRADIENT], self.ws.v[STEP])
        for c in range(self.ws.count):
            steepest = max(steepest, fabs(self.ws.v[STEP][c]) / self.ws.v[UNIT][c])
        if self.screen is not None:
            steepest = max(steepest, self.screen.steepest())
        self.objective.prepare(self.point, FIRST_STEP)
        self.descent.start(<HessianModel>self.point.model, self.ws.v[BETA], self.ws.v[GRADIENT])
        gain = self.descent.decrement(<HessianModel>self.point.model)
        self.ws.a1, self.ws.a2 = a1, a2
        if gain <= chance or steepest < FAINTEST * self.certificate.unit_gradient:
            gain = 0
        return max(gain, steepest * steepest / (2 * self.certificate.stiffness))

    cdef int _step(self, double ratio) except -1 nogil:
        """From BETA, which is BASE, minimize the quadratic model."""
        cdef bint slow = ratio > 0.5 * self._ratio and (self._stale >= 3 or self._steps >= 4)
        self._urgent |= slow or self._idle >= 3
        self._ratio = ratio
        self._prepare()
        cdef bint implicit = not (<HessianModel>self.point.model).explicit
        self._touched = implicit and ratio < 3 and self._moved and not self._touched
        if self._touched:
            # Sweeps through X are dear, and a near miss is mostly in a few coordinates.
            self._trial = NEWTON
            self.descent.start(<HessianModel>self.point.model, self.ws.v[BASE], self.ws.v[GRADIENT])
            self.descent.mend(<HessianModel>self.point.model, 0.2)
            return self._propose()
        self.history.add_iterate()
        if not self.objective.quadratic and self.history.mix():
            self._trial = GUESS
            self.descent.start(<HessianModel>self.point.model, self.ws.v[ORIGIN],
                               self.ws.v[ORIGIN_GRADIENT])
        else:
            self._trial = NEWTON
            self.descent.start(<HessianModel>self.point.model, self.ws.v[BASE], self.ws.v[GRADIENT])
        self._descend(ratio)
        return self._propose()

    cdef int _propose(self) noexcept nogil:
        """Offer BETA, unless it is far: where curvature has vanished, the model's minimum is wild."""
        self._moved, self._length = True, 1
        difference(self.ws.count, self.ws.v[BETA], self.ws.v[BASE], self.ws.v[STEP])
        if self.objective.quadratic:
            return RUNNING
        cdef double length = self._largest(STEP)
        if not isfinite(length):  # a broken Hessian
            self._urgent = True
            self._go(START, 0)
        elif length > 4 and length > 4 + self._largest(BASE):
            self._go(self._trial, (4 + self._largest(BASE)) / length)
        return RUNNING

    cdef double _largest(self, int vector) noexcept nogil:
        """The most that one of its coordinates adds to eta's root mean square."""
        return largest(self.ws.count, self.ws.v[vector], self.ws.v[UNIT])

    cdef int _prepare(self) except -1 nogil:
        cdef Need need = LATER_STEP
        if self._urgent:
            need = URGENT
        elif self._steps < 2:
            need = SECOND_STEP if self._steps else FIRST_STEP
        self._urgent = False
        self._stale = 0 if self.objective.prepare(self.point, need) else self._stale + 1
        return 0

    cdef int _descend(self, double ratio) except -1 nogil:
        # Sweeps through X are as dear as evaluations, so they leave less margin, at first.
        cdef bint explicit = (<HessianModel>self.point.model).explicit
        cdef double target = 0.3 if explicit else 0.8 / max(self._steps, 1)
        if self.objective.quadratic:
            target = 0.5 if explicit else target
        else:
            target = max(target, (1e-4 if explicit else 0.02) * ratio)
        self._steps += 1
        self._sweeps += self.descent.solve(
            <HessianModel>self.point.model, target, min(self.maxit - self._sweeps, 200)
        )
        return 0

    cdef int _retreat(self, double rise) noexcept nogil:
        """The objective rose. Give up a guess; shorten a Newton step."""
        self.history.iterates = 0
        self._overflows += isnan(rise) != 0
        if self._overflows > 8 and self._largest(BASE) > 20:
            # The loss falls for as far as float64 can follow it.
            return NO_FINITE_FIT if self.ws.unpenalized else NOT_CONVERGED
        if self._trial == GUESS or self._length < 1e-300:
            self._urgent |= self._steps > 1
            self._go(START, 0)
        else:
            self._urgent = True
            self._go(NEWTON, self._length * (0.4 if rise < fabs(self._value) else 0.05))
        return RUNNING

    cdef int _conclude(self, bint failed) noexcept nogil:
        """An unpenalized fit may have no minimizer if it kept moving as its gradient vanished, if
        it moved far from its tether, or if it is perfect. Probe those moves, the second again
        without the small shifts of coordinates that have settled, and BETA's own direction.
        """
        cdef bint perfect = self.point.loss < 1e-6 * self.certificate.stiffness
        cdef const double* start
        cdef double d
        cdef size c
        while self.ws.unpenalized and not self.objective.quadratic and self._probes < 3 + perfect:
            self._probes += 1
            start = self.ws.v[BETA if self._tethered else MARK if self._probes == 1 else RELEASE]
            for c in range(self.ws.count):
                d = self.ws.v[BETA][c] / 3 if self._probes == 4 else self.ws.v[BETA][c] - start[c]
                self.ws.v[STEP][c] = 0 if isfinite(self.ws.v[UPPER if d > 0 else LOWER][c]) else d
            d = 1e-3 * self._largest(STEP)
            for c in range(self.ws.count if self._probes == 3 else 0):
                if fabs(self.ws.v[STEP][c]) * self.ws.v[UNIT][c] < d:
                    self.ws.v[STEP][c] = 0
            if self._largest(STEP) > 1e-3 * self._largest(BETA):
                self._failed, self._loss = failed, self.point.loss
                self._go(BEHIND, -3)
                return RUNNING
        return NOT_CONVERGED if failed else OK

    cdef int _probe(self) noexcept nogil:
        """At a minimum the loss rises on both sides of BETA; on the way to infinity, only behind."""
        cdef double rise = self.point.loss - self._loss
        cdef bint overflow = isnan(rise) and self._probes == 4
        if self._trial == BEHIND:
            self._behind = min(rise, 100.0 if self._probes == 1 and isfinite(rise) else 1.0)
            self._go(BEYOND, 0.5)
            return RUNNING
        self._go(START, 0)
        cdef double clear = min(100 * self._noise, 1e-5 * self.certificate.stiffness)
        cdef double flat = 1e-4 * self._behind
        if 2 <= self._probes <= 3:  # so long a move can end at a minimum steep on one side only
            flat = min(flat, 1e-7 * self.certificate.stiffness)
        if self._behind > clear and (rise < flat or overflow):
            return NO_FINITE_FIT
        self.point.loss = self._loss
        return self._conclude(True) if self._failed else RUNNING

    cdef void _go(self, Trial trial, double length) noexcept nogil:
        """BETA = BASE + length STEP."""
        cdef size c
        self._trial, self._length = trial, length
        copy(self.ws.count, self.ws.v[BASE], self.ws.v[BETA])
        for c in range(self.ws.count if length else 0):
            self.ws.v[BETA][c] = self.ws.v[BETA][c] + length * self.ws.v[STEP][c]
            if trial != BEHIND:  # a limit would bend that probe, and make a flat line rise
                self.ws.v[BETA][c] = clip(self.ws.v[BETA][c], self.ws.v[LOWER][c], self.ws.v[UPPER][c])
