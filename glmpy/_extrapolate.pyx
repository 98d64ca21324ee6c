"""Better centres for the quadratic model, from points that were evaluated already.

An affine combination of points has nearly that combination of their gradients. So a model
centred there, close to the solution, is accurate even with a stale Hessian, and costs no pass
over the data. Along the path the weights are polynomial; within a lambda they are Anderson's.
"""

from libc.math cimport fabs

from ._kernels cimport Combination, add_term, begin, copy, dot, fill, finish, size
from ._penalty cimport (
    GRADIENT,
    ITERATE,
    ITERATE_GRADIENT,
    ITERATE_RESIDUAL,
    LOWER,
    ORIGIN,
    ORIGIN_GRADIENT,
    RESIDUAL,
    SOLVED,
    SOLVED_GRADIENT,
    UPPER,
    X,
    clip,
)


cdef void push(WorkingSet ws, int source, int first, int depth) noexcept nogil:
    cdef double* oldest = ws.v[first + depth - 1]
    cdef int i
    for i in range(first + depth - 1, first, -1):
        ws.v[i] = ws.v[i - 1]
    ws.v[first] = oldest
    copy(ws.count, ws.v[source], oldest)


cdef void lagrange(const double* nodes, int count, double t, double* weights) noexcept nogil:
    for i in range(count):
        weights[i] = 1
        for k in range(count):
            if k != i:
                weights[i] *= (t - nodes[k]) / (nodes[i] - nodes[k])


cdef class Extrapolator:
    def __init__(self, WorkingSet ws):
        self.ws = ws

    cdef void add_solution(self, double t) noexcept nogil:
        """Remember X as the solution at position t of the path."""
        if self.solutions and not fabs(t - self._t[0]) > 1e-9 * fabs(t):
            self.solutions = 0
        push(self.ws, X, SOLVED, 4)
        push(self.ws, GRADIENT, SOLVED_GRADIENT, 4)
        self._t[3], self._t[2], self._t[1], self._t[0] = self._t[2], self._t[1], self._t[0], t
        self.solutions = min(self.solutions + 1, 4)

    cdef bint predict(self, double t) noexcept nogil:
        """Extrapolate the solutions to ORIGIN, and put a feasible point near it in X.

        The degree is the one that would have predicted the last solution best.
        """
        cdef double weights[3]
        cdef double* x = self.ws.v[X]
        cdef double flat, linear
        cdef int count = min(self.solutions, 2)
        cdef size c
        if count < 2 or not fabs(t - self._t[0]) < 2.5 * fabs(self._t[0] - self._t[1]):
            return False
        if self.solutions > 2:
            flat, linear = self._miss(1), self._miss(2)
            if not linear < flat:
                return False
            count += self._miss(3) < linear if self.solutions > 3 else linear < 0.1 * flat
        lagrange(self._t, count, t, weights)
        self._combine(SOLVED, count, weights, ORIGIN)
        self._combine(SOLVED_GRADIENT, count, weights, ORIGIN_GRADIENT)
        for c in range(self.ws.count):
            x[c] = self.ws.v[ORIGIN][c] if (
                self.ws.v[ORIGIN][c] * x[c] > 0 or self.ws.a1 == 0 or self.ws.column[c] == 0
            ) else 0
            x[c] = clip(x[c], self.ws.v[LOWER][c], self.ws.v[UPPER][c])
        return True

    cdef double _miss(self, int count) noexcept nogil:
        """The squared error in the last solution, had `count` earlier ones predicted it."""
        cdef double weights[4]
        weights[0] = -1
        lagrange(self._t + 1, count, self._t[0], weights + 1)
        self._combine(SOLVED, count + 1, weights, ORIGIN)
        return dot(self.ws.count, self.ws.v[ORIGIN], self.ws.v[ORIGIN])

    cdef void add_iterate(self) noexcept nogil:
        push(self.ws, X, ITERATE, 3)
        push(self.ws, GRADIENT, ITERATE_GRADIENT, 3)
        push(self.ws, RESIDUAL, ITERATE_RESIDUAL, 3)
        self.iterates = min(self.iterates + 1, 3)

    cdef bint mix(self) noexcept nogil:
        """Put in ORIGIN the affine combination of the iterates with the least KKT residual."""
        cdef const double* e = self.ws.v[ITERATE_RESIDUAL]
        cdef double aa = 0, ab = 0, bb = 0, ae = 0, be = 0, a, b
        cdef double weights[3]
        cdef size c
        if self.iterates < 2:
            return False
        for c in range(self.ws.count):
            a = self.ws.v[ITERATE_RESIDUAL + 1][c] - e[c]
            b = self.ws.v[ITERATE_RESIDUAL + 2][c] - e[c] if self.iterates > 2 else 0
            aa, ab, bb, ae, be = aa + a * a, ab + a * b, bb + b * b, ae + a * e[c], be + b * e[c]
        if aa * bb - ab * ab > 1e-6 * aa * bb:
            weights[1] = (ab * be - bb * ae) / (aa * bb - ab * ab)
            weights[2] = (ab * ae - aa * be) / (aa * bb - ab * ab)
        else:
            weights[1], weights[2] = -ae / aa, 0
        if not fabs(weights[1]) + fabs(weights[2]) < 1e3:
            return False
        weights[0] = 1 - weights[1] - weights[2]
        self._combine(ITERATE, self.iterates, weights, ORIGIN)
        self._combine(ITERATE_GRADIENT, self.iterates, weights, ORIGIN_GRADIENT)
        return True

    cdef void _combine(self, int source, int count, const double* weights, int to) noexcept nogil:
        cdef Combination sum
        cdef int i
        fill(self.ws.count, 0, self.ws.v[to])
        begin(&sum, self.ws.count, self.ws.v[to])
        for i in range(count):
            add_term(&sum, weights[i], self.ws.v[source + i])
        finish(&sum)
