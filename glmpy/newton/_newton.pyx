"""Proximal Newton at one lambda, as a state machine.

It never calls the loss. It leaves a point in BETA, and `advance` goes on once that is evaluated,
so that a driver can evaluate the points of many fits in one pass over the data.
"""

from libc.math cimport INFINITY, fabs, isfinite, isnan

from glmpy.losses._loss cimport Gauge
from glmpy.runtime._kernels cimport copy, difference, hot, largest, total
from glmpy.quadratic._hessian cimport HessianModel
from glmpy.newton._objective cimport FIRST_STEP, LATER_STEP, SECOND_STEP, URGENT, Need
from glmpy.penalty._penalty cimport BASE, BETA, GRADIENT, NOTHING, ORIGIN, ORIGIN_GRADIENT
from glmpy.penalty._penalty cimport RESIDUAL, STEP, STRICTNESS, UNIT

cdef double NOISE = 1e-13  # in a loss, as a share of the sizes of its terms
cdef double SQUARES_NOISE = 1e-3  # of least squares, which rises a little only by rounding error
cdef double FAINTEST = 1e-9  # of the null fit's gradient; to follow a fainter one, digits run out
cdef double GOOD_GUESS = 0.8  # tolerances: a guess so close is evaluated as it stands
cdef double KINKED = 0.1, LEAST_KINKED = 0.5  # of its worst residual, and in tolerances: at a kink
cdef double NEAR_MISS = 3, MISSED = 0.2  # tolerances: the worst residual; any with a part in it
cdef double PROGRESS = 0.99, BRISK = 0.5  # of a residual: any gain; what a sound Hessian gains
# A descent's target, in tolerances. Sweeps through X are as dear as evaluations, so they leave less
# margin, at first. A model that is not exact is solved only to a share of the residual.
cdef double STORED_TARGET = 0.3, EXACT_TARGET = 0.5, APPLIED_TARGET = 0.8
cdef double STORED_SHARE = 1e-4, APPLIED_SHARE = 0.02
cdef double REACH = 4, VAST = 20  # in eta: how far a model is trusted; where exp loses the fit
cdef double CUT = 0.4, DEEP_CUT = 0.05  # of a step that raised the objective, or doubled it
cdef double SHORTEST = 1e-300  # step; the next cut could underflow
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
        self.separation = Separation(point.ws, certificate.stiffness)

    cdef void restart(self, double lam, double alpha, bint may_stay) noexcept nogil:
        """Begin on a new penalty, from BETA. Unless it `may_stay`, at least one step is taken."""
        self._lambda, self.point.gauged = lam, self.certificate.needs_floor(lam)
        self._trial, self._moved = START, may_stay
        self._steps = self._sweeps = self._stale = self._idle = self.history.iterates = 0
        self._urgent = self._touched = self._overflows = 0
        self._value = self._ratio = self._best = INFINITY
        self.ws.a1, self.ws.a2, self.ws.unpenalized = lam * alpha, lam * (1 - alpha), lam == 0
        cdef bint finite = self.objective.quadratic or self.certificate.location
        self.separation.restart(lam == 0 and not finite)
        self.ws.follows = self.ws.penalty.kind.adapts and lam > 0
        self.ws.weigh()

    cdef int leap(self, double t) except -1 nogil:
        """After `restart`, with BETA the last lambda's evaluated solution: head for position t."""
        cdef double ratio = self._measure() if self._moved else INFINITY
        copy(self.ws.count, self.ws.v[BETA], self.ws.v[BASE])
        self._value = self.point.loss + self.ws.value(self.ws.v[BETA])
        if ratio <= 1:
            return self.advance()
        cdef bint stored = self.point.model != NULL and (<HessianModel>self.point.model).explicit
        cdef bint bends = stored and not self.objective.quadratic
        if self.ws.unpenalized or not self.history.predict(t, bends):
            return self._step(self._measure())
        self.ws.follow()
        if self.objective.quadratic:
            self.history.correct()
            self.ws.follow()
        self._trial, ratio = GUESS, self._measure(ORIGIN_GRADIENT)
        if ratio > GOOD_GUESS or self.history.clipped:
            self._prepare()
            self.descent.start(<HessianModel>self.point.model, ORIGIN, ORIGIN_GRADIENT)
            if not (<HessianModel>self.point.model).explicit:
                self.descent.mend(<HessianModel>self.point.model, max(KINKED * ratio, LEAST_KINKED))
            if self.objective.recentre(self.point, self.history.weights):
                # The model is now exact to second order, and holds the gradient.
                self.descent.gradient, ratio = self.ws.v[NOTHING], 0
            self._descend(ratio)
        return self._propose()

    cdef bint guessed(self) noexcept nogil:
        return self._trial == GUESS and not self._steps

    cdef int advance(self) except -1 nogil:
        """Take in the evaluation of BETA. Returns a Status; if RUNNING, BETA is to be evaluated."""
        if self._trial == BEHIND or self._trial == BEYOND:
            return self._probe()
        cdef double value = self.point.loss + self.ws.value(self.ws.v[BETA]), ratio
        cdef double leeway = self._noise + self.objective.quadratic * SQUARES_NOISE * self._value
        if self._trial == START and not isfinite(value):
            return NOT_CONVERGED
        if self._trial != START and not value <= self._value + leeway:
            return self._retreat(value - self._value)

        if self.ws.penalty.kind.adapts:
            self.ws.weigh()
        cdef double near = self.separation.near(self._steps)
        ratio = self._widen(self._measure(), near)
        if self.separation.tethered and ratio <= near:
            self.separation.release()
            self._best = self._ratio = INFINITY
            value, ratio = self._reweigh(), self._measure()
        self.separation.mark(ratio, self._steps)
        if ratio <= 1 and self.ws.settle_classes():
            ratio = self._measure()
        copy(self.ws.count, self.ws.v[BETA], self.ws.v[BASE])

        if ratio <= 1 and self._moved:
            return self._conclude(False)
        if self._stuck(value, ratio):
            return self._conclude(True)
        return self._step(ratio) if isfinite(ratio) else NOT_CONVERGED

    cdef double _reweigh(self) noexcept nogil:
        """Renew the penalty's weights, which outdates the iterates. Returns the objective."""
        self.ws.weigh()
        self.history.iterates = 0
        return self.point.loss + self.ws.value(self.ws.v[BETA])

    cdef double _widen(self, double ratio, double near) except? -1 nogil:
        """At the start, and once the set is solved, let other groups in. Returns the new ratio."""
        if self.screen is not None and (ratio <= near if self._moved else not self._steps):
            if self.screen.admit(True):
                ratio, self.history.iterates = self._measure(), 0
            if ratio <= near and not self.screen.complete and self.screen.admit(False):
                ratio, self.history.iterates = self._measure(), 0
        return ratio

    cdef bint _stuck(self, double value, double ratio) noexcept nogil:
        """Note what the last step gained, and say whether it is time to give up."""
        self._idle += 1
        if ratio < PROGRESS * self._best or value < self._value - self._noise:
            self._idle = 0
        self._value, self._best = value, min(self._best, ratio)
        if self._idle >= 4 and self._slack < 900:
            # The loss's rounding error is larger here than was estimated.
            self._idle, self._slack, self._best = 0, 30 * self._slack, INFINITY
        return self._idle >= 12 or self._sweeps >= self.maxit or self._steps >= MOST_STEPS

    cdef double _measure(self, int gradient=GRADIENT) noexcept nogil:
        """Set each group's tolerance, and return the worst KKT residual at BETA, in tolerances."""
        cdef const double* x = self.ws.v[BETA]
        cdef Gauge gauge = self.point.gauge
        cdef double eta, floor = 0
        absolute_dot(self.ws.count, x, self.ws.v[UNIT], self.ws.v[STRICTNESS], &eta)
        if self.objective.quadratic:
            gauge = Gauge(2 * self.point.loss, 1)
        if self.point.gauged:
            floor = self.certificate.floor(gauge, eta, self.objective.quadratic)
        eta += self.certificate.rounding
        cdef double bent = min(eta, self.certificate.eta_unit) if self.certificate.location else eta
        self._noise = NOISE * self._slack * (
            fabs(self.point.loss) + self.certificate.stiffness * bent * eta
        )
        self.certificate.strictness(self._lambda, floor, self.ws.count, self.ws.v[UNIT],
                                    self.ws.v[STRICTNESS])
        return self.ws.worst(x, self.ws.v[gradient], self.ws.v[RESIDUAL])

    cdef double headroom(self, double chance) except? -1 nogil:
        """About how far the loss would fall from the evaluated BETA if there were no penalty.

        It is the most that one column gains, or else Newton's step on the working set, if that
        gains more than the `chance` that nearly dependent columns of noise have. It ends the fit.
        """
        cdef double steepest = 0, gain
        cdef size c
        self.ws.a1 = self.ws.a2 = self.ws.tether = 0
        self.ws.weigh()
        self.ws.worst(self.ws.v[BETA], self.ws.v[GRADIENT], self.ws.v[STEP])
        for c in range(self.ws.count):
            steepest = max(steepest, fabs(self.ws.v[STEP][c]) / self.ws.v[UNIT][c])
        if self.screen is not None:
            steepest = max(steepest, self.screen.steepest())
        self.objective.prepare(self.point, FIRST_STEP)
        self.descent.start(<HessianModel>self.point.model, BETA, GRADIENT)
        gain = self.descent.face.decrement(<HessianModel>self.point.model, self.ws.v[BETA],
                                           self.ws.v[GRADIENT])
        if gain <= chance or steepest < FAINTEST * self.certificate.unit_gradient:
            gain = 0
        cdef double stiffness = self.certificate.stiffness
        if self.certificate.location and self.ws.count:  # its curvature grows as the errors shrink
            stiffness = max(stiffness, (<HessianModel>self.point.model).diagonal[0]
                            / self.ws.v[UNIT][0] ** 2)
        return max(gain, steepest * steepest / (2 * stiffness))

    cdef int _step(self, double ratio) except -1 nogil:
        """From BETA, which is BASE, minimize the quadratic model."""
        cdef bint slow = ratio > BRISK * self._ratio and (self._stale >= 3 or self._steps >= 4)
        self._urgent |= slow or self._idle >= 3
        self._ratio = ratio
        # Under a tangent that stays, any step that is short enough descends.
        self.ws.follows = self.ws.penalty.kind.adapts and self._lambda > 0 and not self._retreated
        self._retreated = False
        self._prepare()
        cdef bint implicit = not (<HessianModel>self.point.model).explicit
        self._touched = implicit and ratio < NEAR_MISS and self._moved and not self._touched
        if self._touched:
            # Sweeps through X are dear, and a near miss is mostly in a few coordinates.
            self._trial = NEWTON
            self.descent.start(<HessianModel>self.point.model, BASE, GRADIENT)
            self.descent.mend(<HessianModel>self.point.model, MISSED)
            return self._propose()
        self.history.add_iterate()
        # A quadratic's model is exact, unless it is the table of a sample.
        cdef bint rough = not self.objective.quadratic or (<HessianModel>self.point.model).tabled
        if rough and self.history.mix():
            self._trial = GUESS
            self.descent.start(<HessianModel>self.point.model, ORIGIN, ORIGIN_GRADIENT)
        else:
            self._trial = NEWTON
            self.descent.start(<HessianModel>self.point.model, BASE, GRADIENT)
        self._descend(ratio)
        return self._propose()

    cdef int _propose(self) noexcept nogil:
        """Offer BETA, unless it is far: where curvature has vanished, the model is wild."""
        self._moved, self._length = True, 1
        difference(self.ws.count, self.ws.v[BETA], self.ws.v[BASE], self.ws.v[STEP])
        if self.objective.quadratic:
            return RUNNING
        cdef double length = self._largest(STEP), reach = REACH * self.certificate.eta_unit
        if not isfinite(length):  # a broken Hessian
            self._urgent = True
            self._go(START, 0)
        elif length > reach and length > reach + self._largest(BASE):
            self._go(self._trial, (reach + self._largest(BASE)) / length)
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
        cdef bint explicit = (<HessianModel>self.point.model).explicit
        cdef double target = STORED_TARGET if explicit else APPLIED_TARGET / max(self._steps, 1)
        if self.objective.quadratic:
            target = EXACT_TARGET if explicit else target
        else:
            target = max(target, (STORED_SHARE if explicit else APPLIED_SHARE) * ratio)
        self._steps += 1
        self._sweeps += self.descent.solve(
            <HessianModel>self.point.model, target, min(self.maxit - self._sweeps, 200)
        )
        return 0

    cdef int _retreat(self, double rise) noexcept nogil:
        """The objective rose. Give up a guess; shorten a Newton step."""
        self.history.iterates = 0
        self._overflows += isnan(rise) != 0
        if self._overflows > 8 and self._largest(BASE) > VAST:
            # The loss falls for as far as float64 can follow it.
            return NO_FINITE_FIT if self.ws.unpenalized else NOT_CONVERGED
        self._retreated = self._trial == NEWTON and self.ws.follows
        if self._trial == GUESS or self._retreated or self._length < SHORTEST:
            self._urgent |= self._steps > 1 or self._retreated
            self._go(START, 0)
        else:
            self._urgent = True
            self._go(NEWTON, self._length * (CUT if rise < fabs(self._value) else DEEP_CUT))
        return RUNNING

    cdef int _conclude(self, bint failed) noexcept nogil:
        """The steps are over, but a probe may yet show that there is no minimizer."""
        if self.separation.look_behind(self.point.loss):
            self._trial, self._failed = BEHIND, failed
            return RUNNING
        return NOT_CONVERGED if failed else OK

    cdef int _probe(self) noexcept nogil:
        if self._trial == BEHIND:
            self.separation.look_beyond(self.point.loss)
            self._trial = BEYOND
            return RUNNING
        self._go(START, 0)
        if self.separation.falls(self.point.loss, self._noise):
            return NO_FINITE_FIT
        self.point.loss = self.separation.loss
        return self._conclude(True) if self._failed else RUNNING

    cdef void _go(self, Trial trial, double length) noexcept nogil:
        self._trial, self._length = trial, length
        self.ws.go(length, True)
