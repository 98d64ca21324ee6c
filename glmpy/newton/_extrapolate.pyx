"""Better centres for the quadratic model, from points that were evaluated already.

An affine combination of points has nearly that combination of their gradients. So a model
centred there, close to the solution, is accurate even with a stale Hessian, and costs no pass
over the data. Along the path the weights are polynomial; within a lambda they are Anderson's.
"""

from libc.math cimport INFINITY, fabs
from libc.string cimport memset

from glmpy.runtime._kernels cimport blend, copy, dot, fill, hot, rotate, size
from glmpy.penalty._penalty cimport BASE, BETA, GRADIENT, ITERATE, ITERATE_GRADIENT
from glmpy.penalty._penalty cimport ITERATE_RESIDUAL, L1, L2, LOWER, ORIGIN, ORIGIN_GRADIENT
from glmpy.penalty._penalty cimport RESIDUAL, SOLVED, SOLVED_GRADIENT, UPPER, Group, length, pull

cdef double MOST_WEIGHT = 1e3  # more would magnify the points' own errors past any gain
cdef double SAME_PLACE = 1e-9  # relative; no polynomial passes through two points so close
cdef double VERY_SMOOTH = 0.02  # of the line's squared error: a parabola so good warrants a cubic
# The least share of its pivot that a point must keep. Iterates are rougher than solutions.
cdef double NEW_SOLUTION = 1e-10, NEW_ITERATE = 1e-6


cdef void push(WorkingSet ws, int source, int first, int depth) noexcept nogil:
    rotate(&ws.v[first], depth)
    copy(ws.count, ws.v[source], ws.v[first])


cdef void lagrange(const double* nodes, int count, double t, double* weights) noexcept nogil:
    for i in range(count):
        weights[i] = 1
        for k in range(count):
            if k != i:
                weights[i] *= (t - nodes[k]) / (nodes[i] - nodes[k])


cdef struct System:
    double a[3][3]
    double b[3]


cdef bint add_minimizer(System* s, int count, double least, double* weights) noexcept nogil:
    """Move weight from the first point to the `count` others, by the w that minimizes
    w'aw / 2 + b'w. One whose pivot has shrunk below `least` adds nothing new, and gets none.
    """
    cdef double diagonal[3]
    cdef double w[3]
    cdef double ratio, moved = 0
    cdef int i, j, k
    for i in range(count):
        diagonal[i] = s.a[i][i]
    for i in range(count):
        if not s.a[i][i] > least * fabs(diagonal[i]):
            s.a[i][i] = INFINITY
        for j in range(i + 1, count):
            ratio = s.a[i][j] / s.a[i][i]
            s.b[j] -= ratio * s.b[i]
            for k in range(j, count):
                s.a[j][k] -= ratio * s.a[i][k]
    for i in range(count - 1, -1, -1):
        for j in range(i + 1, count):
            s.b[i] += s.a[i][j] * w[j]
        w[i] = -s.b[i] / s.a[i][i]
        moved += fabs(w[i])
    if not moved < MOST_WEIGHT:
        return False
    for i in range(count):
        weights[0] -= w[i]
        weights[i + 1] += w[i]
    return True


cdef hot project_objective(WorkingSet ws, System* out) noexcept nogil:
    """Its Hessian and slope at ORIGIN, on BETA's face, from the last solution to three more."""
    cdef double** v = ws.v
    cdef System s
    cdef double d[3]
    cdef double h[3]
    cdef double along[3]
    cdef double norm, inverse, bend, inward, x, slope
    cdef bint bounded = ws.penalty.bounded
    cdef const Group* g
    cdef size group, c
    cdef int i, j
    memset(&s, 0, sizeof(System))
    for group in range(ws.groups):
        g = &ws.group[group]
        norm = length(g.count, v[BETA] + g.first)
        if norm == 0:
            continue
        inverse, inward = 1 / norm, pull(v[L1][g.first], v[L2][g.first], norm)
        bend = inward - v[L2][g.first]
        along[0] = along[1] = along[2] = 0
        for c in range(g.first, g.first + g.count):
            x = v[BETA][c]
            if bounded and not v[LOWER][c] < x < v[UPPER][c]:
                continue
            slope = v[ORIGIN_GRADIENT][c] + inward * x
            for i in range(3):
                d[i] = v[SOLVED + 1 + i][c] - v[SOLVED][c]
                h[i] = v[SOLVED_GRADIENT + 1 + i][c] - v[SOLVED_GRADIENT][c] + inward * d[i]
                along[i] += d[i] * x * inverse
                s.b[i] += d[i] * slope
            for i in range(3):
                for j in range(3):
                    s.a[i][j] += d[i] * h[j]
        for i in range(3):
            for j in range(3):
                s.a[i][j] -= bend * along[i] * along[j]
    for i in range(3):
        for j in range(i):
            s.a[j][i] = (s.a[i][j] + s.a[j][i]) / 2
    out[0] = s


cdef class Extrapolator:
    def __init__(self, WorkingSet ws):
        self.ws = ws

    cdef void add_solution(self, double t) noexcept nogil:
        """Remember BETA as the solution at position t of the path."""
        if self.solutions and not fabs(t - self._t[0]) > SAME_PLACE * fabs(t):
            self.solutions = 0
        push(self.ws, BETA, SOLVED, 4)
        push(self.ws, GRADIENT, SOLVED_GRADIENT, 4)
        self._t[3], self._t[2], self._t[1], self._t[0] = self._t[2], self._t[1], self._t[0], t
        self.solutions = min(self.solutions + 1, 4)

    cdef bint predict(self, double t, bint bends) noexcept nogil:
        """Extrapolate the solutions to ORIGIN, and put a feasible point near it in BETA.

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
            count += bends or curved < linear
            count += self.solutions > 3 and curved < VERY_SMOOTH * linear
        fill(4, 0, self.weights)
        lagrange(self._t, count, t, self.weights)
        self._extrapolate(count)
        return True

    cdef void correct(self) noexcept nogil:
        """After `predict` from BASE: change the weights by one Newton step on the objective."""
        cdef System system
        project_objective(self.ws, &system)
        if add_minimizer(&system, self.solutions - 1, NEW_SOLUTION, self.weights):
            copy(self.ws.count, self.ws.v[BASE], self.ws.v[BETA])
            self._extrapolate(self.solutions)

    cdef void _extrapolate(self, int count) noexcept nogil:
        self._combine(SOLVED, count, self.weights, ORIGIN)
        self._combine(SOLVED_GRADIENT, count, self.weights, ORIGIN_GRADIENT)
        self.clipped = self.ws.approach(self.ws.v[ORIGIN])

    cdef double _miss(self, int count) noexcept nogil:
        """The squared error in the last solution, had `count` earlier ones predicted it."""
        cdef double weights[4]
        weights[0] = -1
        lagrange(self._t + 1, count, self._t[0], weights + 1)
        self._combine(SOLVED, count + 1, weights, ORIGIN)
        return dot(self.ws.count, self.ws.v[ORIGIN], self.ws.v[ORIGIN])

    cdef void add_iterate(self) noexcept nogil:
        push(self.ws, BETA, ITERATE, 3)
        push(self.ws, GRADIENT, ITERATE_GRADIENT, 3)
        push(self.ws, RESIDUAL, ITERATE_RESIDUAL, 3)
        self.iterates = min(self.iterates + 1, 3)

    cdef bint mix(self) noexcept nogil:
        """Put in ORIGIN the affine combination of the iterates with the least KKT residual."""
        cdef const double* e = self.ws.v[ITERATE_RESIDUAL]
        cdef double aa = 0, ab = 0, bb = 0, ae = 0, be = 0, a, b
        cdef double weights[3]
        cdef System system
        cdef size c
        if self.iterates < 2:
            return False
        for c in range(self.ws.count):
            a = self.ws.v[ITERATE_RESIDUAL + 1][c] - e[c]
            b = self.ws.v[ITERATE_RESIDUAL + 2][c] - e[c] if self.iterates > 2 else 0
            aa, ab, bb, ae, be = aa + a * a, ab + a * b, bb + b * b, ae + a * e[c], be + b * e[c]
        system.a[0][0], system.a[0][1], system.a[1][1] = aa, ab, bb
        system.b[0], system.b[1], weights[0], weights[1], weights[2] = ae, be, 1, 0, 0
        if not add_minimizer(&system, 2, NEW_ITERATE, weights):
            return False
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
