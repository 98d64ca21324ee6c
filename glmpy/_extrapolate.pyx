"""Better centres for the quadratic model, from points that were evaluated already.

An affine combination of points has nearly that combination of their gradients. So a model
centred there, close to the solution, is accurate even with a stale Hessian, and costs no pass
over the data. Along the path the weights are polynomial; within a lambda they are Anderson's.
"""

from libc.math cimport fabs

from ._kernels cimport blend, copy, dot, fill, rotate, size
from ._penalty cimport (
    GRADIENT,
    ITERATE,
    ITERATE_GRADIENT,
    ITERATE_RESIDUAL,
    ORIGIN,
    ORIGIN_GRADIENT,
    RESIDUAL,
    SOLVED,
    SOLVED_GRADIENT,
    X,
)


cdef void push(WorkingSet ws, int source, int first, int depth) noexcept nogil:
    rotate(&ws.v[first], depth)
    copy(ws.count, ws.v[source], ws.v[first])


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

    cdef bint predict(self, double t, bint bends) noexcept nogil:
        """Extrapolate the solutions to ORIGIN, and put a feasible point near it in X.

        The degree is the one that would have predicted the last solution best, or cubic if
        the path is very smooth. If the gradient `bends` and cannot be had otherwise, it is
        at least quadratic: a poor ORIGIN costs only sweeps, but a poor gradient an evaluation.
        """
        cdef double flat, linear, curved
        cdef int count = min(self.solutions, 2)
        if count < 2 or not fabs(t - self._t[0]) < 6 * fabs(self._t[0] - self._t[1]):
            return False
        if self.solutions > 2:
            flat, linear = self._miss(1), self._miss(2)
            if not linear < flat:
                return False
            curved = self._miss(3) if self.solutions > 3 else 10 * linear * (linear / flat)
            count += (bends or curved < linear) + (self.solutions > 3 and curved < 0.02 * linear)
        fill(4, 0, self.weights)
        lagrange(self._t, count, t, self.weights)
        self._combine(SOLVED, count, self.weights, ORIGIN)
        self._combine(SOLVED_GRADIENT, count, self.weights, ORIGIN_GRADIENT)
        self.clipped = self.ws.approach(self.ws.v[ORIGIN])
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
        cdef double padded[4]
        cdef const double* vectors[4]
        cdef int i
        for i in range(4):
            padded[i] = weights[i] if i < count else 0
            vectors[i] = self.ws.v[source + min(i, count - 1)]
        blend(self.ws.count, padded, vectors, self.ws.v[to])
