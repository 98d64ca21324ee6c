"""Whether a fit with no penalty has a minimizer, from its own moves.

At a minimum the loss rises on both sides of the fit; on the way to infinity, only behind it.
"""

from libc.math cimport INFINITY, fabs, isfinite, isnan

from glmpy.runtime._kernels cimport copy, largest
from glmpy.penalty._penalty cimport BETA, LOWER, MARK, POOLING, RELEASE, STEP, UNIT, UPPER

# Shares of the loss's curvature: a ridge too slight to matter, and a loss that is as good as none
cdef double TETHER = 1e-5, PERFECT = 1e-6
cdef double NEARLY = 1e6  # tolerances: so far from the end, a runaway still has far to go
cdef size RELEASE_BY = 60, MARK_BY = 90  # steps, for a fit that never gets so near
cdef double SETTLED = 1e-3  # of a move, or of BETA: a shift that is only convergence
cdef double BACK = -3, AHEAD = 0.5  # moves; far ahead, their own errors would raise the loss
cdef double CLEAR_NOISES = 100, CLEAR = 1e-5  # a real rise, in rounding errors or of the curvature
cdef double FLAT = 1e-4  # of the rise behind
cdef double FLAT_AFAR = 1e-7  # of the curvature: a long move can end at a lopsided minimum


cdef class Separation:
    def __init__(self, WorkingSet ws, double stiffness):
        self.ws, self.stiffness = ws, stiffness

    cdef void restart(self, bint possible) noexcept nogil:
        """The fit starts with a slight ridge, so that it is seen to move on when that is let go.
        Otherwise a rare level that separates can leap to where its gradient vanishes.
        """
        self._possible = self.tethered = possible
        self._marked, self._probe = False, NO_PROBE
        self.ws.tether = TETHER * self.stiffness if possible else 0

    cdef double near(self, size steps) noexcept nogil:
        """The residual, in tolerances, that ends the present stage of the fit."""
        return 1 if not self.tethered else NEARLY if steps < RELEASE_BY else INFINITY

    cdef void release(self) noexcept nogil:
        copy(self.ws.count, self.ws.v[BETA], self.ws.v[RELEASE])
        self.tethered, self.ws.tether = False, 0

    cdef void mark(self, double ratio, size steps) noexcept nogil:
        """Keep MARK at BETA until the released fit has nearly converged."""
        if self._possible and not (self.tethered or self._marked):
            self._marked = ratio <= NEARLY or steps >= MARK_BY
            copy(self.ws.count, self.ws.v[BETA], self.ws.v[MARK])

    cdef bint look_behind(self, double loss) noexcept nogil:
        """From BASE, with this loss, move BETA back along the next probe. False if none is left."""
        cdef int last = OUTWARD if loss < PERFECT * self.stiffness else UNSETTLED, start
        cdef double** v = self.ws.v
        cdef size count = self.ws.count, c
        cdef double d
        while self._possible and self._probe < last:
            self._probe += 1
            start = BETA if self.tethered else MARK if self._probe == SINCE_MARK else RELEASE
            for c in range(count):
                d = v[BETA][c] / -BACK if self._probe == OUTWARD else v[BETA][c] - v[start][c]
                v[STEP][c] = 0 if v[POOLING][c] or isfinite(v[UPPER if d > 0 else LOWER][c]) else d
            d = SETTLED * largest(count, v[STEP], v[UNIT])
            for c in range(count if self._probe == UNSETTLED else 0):
                if fabs(v[STEP][c]) * v[UNIT][c] < d:
                    v[STEP][c] = 0
            if largest(count, v[STEP], v[UNIT]) > SETTLED * largest(count, v[BETA], v[UNIT]):
                self.loss = loss
                self.ws.go(BACK, False)  # a limit would bend the probe, and make a flat line rise
                return True
        return False

    cdef void look_beyond(self, double loss) noexcept nogil:
        """Take in the loss behind, where a huge rise proves no more, and move BETA ahead."""
        cdef double rise = loss - self.loss
        self._behind = min(rise, 100 if self._probe == SINCE_MARK and isfinite(rise) else 1)
        self.ws.go(AHEAD, True)

    cdef bint falls(self, double loss, double noise) noexcept nogil:
        """Given the loss beyond: whether it falls for ever."""
        cdef double rise = loss - self.loss, flat = FLAT * self._behind
        if self._probe == SINCE_RELEASE or self._probe == UNSETTLED:
            flat = min(flat, FLAT_AFAR * self.stiffness)
        if not self._behind > min(CLEAR_NOISES * noise, CLEAR * self.stiffness):
            return False
        return rise < flat or isnan(rise) and self._probe == OUTWARD
