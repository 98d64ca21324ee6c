"""Newton's direction on a face: the coordinates that are neither at zero nor at a limit.

There the penalty is smooth, with Hessian ridge + bend (I - u u') in each group, where u is the
group's unit vector. A concave penalty takes sag u u' from that, which only the products see, so
that the preconditioner stays positive. The system is solved by conjugate gradients. The
preconditioner is its diagonal until the iterations have cost as much as a Cholesky factor; then it
is that factor, which follows the face and is renewed each time that its staleness has cost as much
again.
"""

from libc.math cimport INFINITY, fabs, sqrt

from glmpy.runtime._kernels cimport axpy, copy, dot, fill, largest
from glmpy.penalty._penalty cimport L1, L2, LOWER, STRICTNESS, UPPER, Group, length, pull

cdef double DAMPING = 1e-12  # of the diagonal: just above rounding error
cdef double PROGRESS = 0.3  # of the first residual: enough to tell where the step will go
# A direction of little curvature can hold most of the gain, and little of the slope.
cdef double FAINT = 1e-5  # of the steepest slope


cdef class Face(Owner):
    def __init__(self, WorkingSet ws, Team team):
        self.ws, self.team, self._factor = ws, team, Cholesky()
        self._patience = 25

    cdef int find(self, HessianModel model, const double* x, const double* linear) except -1 nogil:
        """List the face of x, and the objective's slope along each of its coordinates."""
        cdef size capacity = self.ws.capacity, i, c, f = 0
        cdef const Group* g
        cdef double norm, l1
        if capacity > self._capacity:
            self.reserve(&self._position, capacity, sizeof(size))
            for c in range(self._capacity, capacity):
                self._position[c] = -1
            self._capacity = capacity
            self.reserve(&self.coordinate, capacity, sizeof(size))
            self.reserve(&self._group, capacity, sizeof(size))
            self.reserve(&self._residual, 11 * capacity, sizeof(double))
            self._ridge, self._bend = self._residual + capacity, self._residual + 2 * capacity
            self._radial, self._z = self._bend + capacity, self._bend + 2 * capacity
            self._p, self._hp = self._z + capacity, self._z + 2 * capacity
            self._strictness, self.direction = self._hp + capacity, self._hp + 2 * capacity
            self.slope, self._sag = self.direction + capacity, self.direction + 2 * capacity
        self.curved = False
        for i in range(self.ws.groups):
            g = &self.ws.group[i]
            l1 = self.ws.v[L1][g.first]
            norm = fabs(x[g.first]) if g.count == 1 else length(g.count, x + g.first)
            if not g.free or norm == 0 and l1 > 0:
                continue
            for c in range(g.first, g.first + g.count):
                if not self.ws.v[LOWER][c] < x[c] < self.ws.v[UPPER][c]:
                    continue
                self.coordinate[f], self._group[f] = c, i
                self._ridge[f] = self.ws.v[L2][c]
                self._radial[f] = x[c] / norm if l1 > 0 else 0
                self._bend[f] = pull(l1, 0, norm) if g.count > 1 else 0
                self._sag[f] = self.ws.sag(c, norm)
                self.curved |= self._bend[f] + self._sag[f] > 0
                self._strictness[f] = self.ws.v[STRICTNESS][c] * sqrt(g.count)
                self._residual[f] = -pull(l1, self._ridge[f], norm) * x[c]
                f += model.diagonal[c] + self._ridge[f] > 0
        self.count = f
        model.read(model.state, self.coordinate, f, self.slope)
        for i in range(f):
            self.slope[i] += linear[self.coordinate[i]]
            self._residual[i] -= self.slope[i]
        return 0

    cdef int newton(self, HessianModel model, const double* x, double target) except -1 nogil:
        """Fill `direction`. Returns the number of iterations, 0 if the face is solved already.

        If the direction is s times the v of the model's last product, `single_product` is s.
        """
        cdef size f = self.count, iterations = 0
        cdef double first = 0, worst, rz = 0, previous, curvature, step
        fill(f, 0, self.direction)
        while True:
            worst = largest(f, self._residual, self._strictness)
            if not worst > target:
                break
            if iterations == 0:
                first = worst
                self._update_factor(model)
            # Precision is wasted on a face that the step will leave.
            elif (worst < PROGRESS * first or iterations >= 8) and self.first_kink(x) < 1:
                break
            elif self._factored and iterations >= 25:
                break  # what a factor leaves for so long is rounding error
            elif iterations >= self._patience:
                self._patience = min(2 * self._patience, 2000)
                break
            elif self._rent > factor_price(f) and f <= model.largest_factor:
                self._refactor(model)
                rz = 0
            self._precondition(model, self._residual, self._z)
            previous, rz = rz, dot(f, self._residual, self._z)
            if previous > 0:
                axpy(f, rz / previous, self._p, self._z)
            copy(f, self._z, self._p)
            self._apply(model, self._p, self._hp)
            curvature = dot(f, self._p, self._hp)
            self.team.halted(0, model.work)
            if not curvature > 0:
                # Flat to rounding error: the objective falls until a coordinate meets a kink.
                if iterations == 0:
                    copy(f, self._p, self.direction)
                    self.single_product, iterations = 1, 1
                break
            step = rz / curvature
            axpy(f, step, self._p, self.direction)
            axpy(f, -step, self._hp, self._residual)
            self.single_product = step if iterations == 0 else 0
            if iterations > 0 or not self._factored:
                self._rent += model.work * f / self.ws.count + self._factored * f * f
            iterations += 1
        return iterations

    cdef double decrement(
        self, HessianModel model, const double* x, const double* gradient
    ) except? -1 nogil:
        """The gain of Newton's step on the face of x, as far as its first kink."""
        cdef size patience = self._patience
        self.find(model, x, gradient)
        self._patience = 200 if model.explicit else 40  # until a factor pays; a tenth of a path
        self.newton(model, x, FAINT * largest(self.count, self._residual, self._strictness))
        self._patience = patience
        cdef double step = min(self.first_kink(x), 1)
        return -dot(self.count, self.slope, self.direction) * step * (1 - step / 2)

    cdef double first_kink(self, const double* x) noexcept nogil:
        """The step along `direction` at which a group first meets zero, or a coordinate a limit."""
        cdef double result = INFINITY, along = 0, norm = 0, d
        cdef size i, c
        for i in range(self.count):
            c, d = self.coordinate[i], self.direction[i]
            along += self._radial[i] * d
            norm += self._radial[i] * x[c]
            if i + 1 == self.count or self._group[i + 1] != self._group[i]:
                if -along * result > norm:
                    result = norm / -along
                along = norm = 0
            if self.ws.penalty.bounded and d != 0:
                result = min(result, (self.ws.v[UPPER if d > 0 else LOWER][c] - x[c]) / d)
        return result

    cdef void _apply(self, HessianModel model, const double* v, double* out) noexcept nogil:
        cdef size first = 0, i, k
        cdef double along = 0, damping
        model.product(self.coordinate, self.count, v, out)
        for i in range(self.count):
            # Undamped, rounding error along a flat direction would get an endless step.
            damping = DAMPING * model.diagonal[self.coordinate[i]]
            out[i] += (self._ridge[i] + self._bend[i] + damping) * v[i]
        for i in range(self.count if self.curved else 0):
            along += self._radial[i] * v[i]
            if i + 1 == self.count or self._group[i + 1] != self._group[i]:
                for k in range(first, i + 1):
                    out[k] -= (self._bend[k] + self._sag[k]) * self._radial[k] * along
                first, along = i + 1, 0

    cdef double _entry(self, HessianModel model, size a, size b) noexcept nogil:
        cdef double result = model.entry(self.coordinate[a], self.coordinate[b])
        if self._group[a] == self._group[b]:
            result += (a == b) * (self._ridge[a] + self._bend[a])
            result -= self._bend[a] * self._radial[a] * self._radial[b]
        return result

    cdef void _precondition(self, HessianModel model, const double* r, double* z) noexcept nogil:
        cdef size first = 0, i, k
        cdef double along = 0, stiffness = 0, d
        if not self._factored:
            for i in range(self.count):
                z[i] = r[i] / (model.diagonal[self.coordinate[i]] + self._ridge[i] + self._bend[i])
            # A group does not bend along its own direction: Sherman and Morrison's correction.
            for i in range(self.count if self.curved else 0):
                d = model.diagonal[self.coordinate[i]] + self._ridge[i]
                along += self._radial[i] * z[i]
                stiffness += self._radial[i] ** 2 * d / (d + self._bend[i])
                if i + 1 == self.count or self._group[i + 1] != self._group[i]:
                    for k in range(first, i + 1 if stiffness > 0 else first):
                        d = model.diagonal[self.coordinate[k]] + self._ridge[k] + self._bend[k]
                        z[k] += self._bend[k] * self._radial[k] * along / (stiffness * d)
                    first, along, stiffness = i + 1, 0, 0
            return
        fill(self._factor.order, 0, self._work)
        for i in range(self.count):
            self._work[self._position[self.coordinate[i]]] = r[i]
        self._factor.solve(self._work)
        for i in range(self.count):
            z[i] = self._work[self._position[self.coordinate[i]]]

    cdef int _update_factor(self, HessianModel model) except -1 nogil:
        if not model.explicit or self.count > model.largest_factor:
            self._factored = False
        elif self._rent > factor_price(self.count) or self._factored and not self._follow(model):
            self._refactor(model)
        return 0

    cdef bint _follow(self, HessianModel model) noexcept nogil:
        """Bring the factor's rows in line with the face. False if a new factor is cheaper."""
        cdef size f = self.count, order = self._factor.order, entering = 0, leaving = 0, i, k
        cdef size* row = self._holder + self._factor.capacity  # each position's place in the face
        if self._version != self.ws.version:
            return False
        for k in range(order):
            row[k] = -1
        for i in range(f):
            k = self._position[self.coordinate[i]]
            if k < 0:
                entering += 1
            else:
                row[k] = i
        for k in range(order):
            leaving += self._holder[k] >= 0 and row[k] < 0
        if order + entering > self._factor.capacity:
            return False
        if (entering + leaving) * order * order / 2 > factor_price(f):
            return False
        self._rent += order * order - f * f if order > f else 0
        for k in range(order - 1, -1, -1):
            if self._holder[k] >= 0 and row[k] < 0:
                self._factor.remove(k, self._work)
                self._position[self._holder[k]], self._holder[k] = -1, -1
        for i in range(f):
            if self._position[self.coordinate[i]] >= 0:
                continue
            order = self._factor.order
            row[order] = i
            for k in range(order + 1):
                self._work[k] = self._entry(model, row[k], i) if row[k] >= 0 else 0
            if not self._factor.append(self._work, self._damping):
                return False
            self._holder[order], self._position[self.coordinate[i]] = self.coordinate[i], order
        return True

    cdef int _refactor(self, HessianModel model) except -1 nogil:
        """Damping lets a singular face (a full set of dummies, twin columns) be factored."""
        cdef size f = self.count, a, b
        cdef double* column
        self._factor.start(f, min(f + f // 2 + 16, self.ws.count + self.ws.count // 8 + 16))
        self.reserve(&self._holder, 2 * self._factor.capacity, sizeof(size))
        self.reserve(&self._work, self._factor.capacity, sizeof(double))
        for a in range(self._capacity):
            self._position[a] = -1
        for a in range(f):
            self._holder[a], self._position[self.coordinate[a]] = self.coordinate[a], a
        self._version, self._rent, self._damping = self.ws.version, 0, DAMPING / 1000
        self._factored = False
        while not self._factored and self._damping < 1:
            self._damping *= 1000
            for b in range(f):
                column = self._factor.l + b * self._factor.capacity
                for a in range(b, f):
                    column[a] = self._entry(model, a, b)
                column[b] *= 1 + self._damping
            self._factored = self._factor.factor()
            self.team.halted(0, factor_price(f))
        return 0


# The cost of a new factor, in array elements read: gathering it, then LAPACK's f^3 / 3 flops
cdef inline double factor_price(double f) noexcept nogil:
    return f * f * (8 + f / 16)
