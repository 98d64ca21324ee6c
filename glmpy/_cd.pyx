"""Coordinate descent: the one place where a coefficient is updated.

It minimizes g'(x - x0) + (x - x0)'H(x - x0) / 2 + penalty(x) over a working set. Sweeps find
which coefficients are non-zero. When they crawl, as on correlated columns, Newton steps on
that face alternate with them.
"""

from libc.math cimport INFINITY, fabs, pow, sqrt

from ._kernels cimport copy, dot, hot
from ._model cimport move, slope_of
from ._penalty cimport GRADIENT, LOWER, RESIDUAL, STRICTNESS, UPPER, X, clip, shrink


cdef hot sweep(
    Descent self, Model model, const double* gradient, double negligible, const double* only,
    double* largest
) noexcept nogil:
    """Update each group in turn. `largest` gets the largest residual that a group met.

    A move for a `negligible` residual is not made. If the residuals are known as `only`,
    those groups are not even looked at.

    x_c = clip(shrink(H_cc x_c - slope_c, l1) / (H_cc + l2))
    """
    cdef double* x = self.ws.v[X]
    cdef const double* strictness = self.ws.v[STRICTNESS]
    cdef double worst = 0, h, stiffness, updated, residual
    cdef const Group* g
    cdef size i, c
    for i in range(self.ws.groups):
        g = &self.ws.group[i]
        c = g.first
        if not g.free or only and fabs(only[c]) * strictness[c] <= negligible:
            continue
        if g.count > 1:
            worst = max(worst, self._update_group(model, g, gradient))
            continue
        h = model.diagonal[c]
        stiffness = h + self.ws.a2 * g.l2
        if not stiffness > 0:
            continue
        updated = h * x[c] - gradient[c] - slope_of(model, c)
        updated = shrink(updated, self.ws.a1 * g.l1) * (1 / stiffness)
        if self.ws.penalty.bounded:
            updated = clip(updated, self.ws.v[LOWER][c], self.ws.v[UPPER][c])
        residual = fabs(updated - x[c]) * stiffness * strictness[c]
        if residual > negligible or (updated == 0) != (x[c] == 0):
            move(model, c, updated - x[c])
            x[c], worst = updated, max(worst, residual)
    largest[0] = worst


cdef class Descent(Owner):
    def __init__(self, WorkingSet ws, Team team):
        self.ws, self.team, self._face = ws, team, Face(ws, team)

    cdef int _make_room(self) except -1 nogil:
        if self.ws.capacity > self._capacity:
            self._capacity = self.ws.capacity
            self.reserve(&self._all, self._capacity, sizeof(size))
            self.reserve(&self._a, 3 * self._capacity, sizeof(double))
            self._b, self._c = self._a + self._capacity, self._a + 2 * self._capacity
        return 0

    cdef int touch_up(self, Model model) except -1 nogil:
        """From an evaluated X, one sweep over only the groups that are near or past tolerance."""
        cdef double worst
        self._make_room()
        model.reset()
        sweep(self, model, self.ws.v[GRADIENT], 0.2, self.ws.v[RESIDUAL], &worst)
        return 0

    cdef size solve(
        self, Model model, const double* origin, const double* gradient, double target, size budget
    ) except -1 nogil:
        """Improve X until its residual is `target` tolerances. Returns the sweeps made."""
        cdef size m = self.ws.count, sweeps = 0, idle = 0, c
        cdef double worst = INFINITY, best = INFINITY, previous, rate
        self._make_room()
        for c in range(m):
            self._all[c], self._a[c] = c, self.ws.v[X][c] - origin[c]
        model.product(self._all, m, self._a, NULL)
        model.reset()
        model.commit(1)
        self._cautious = self._cautious and self._crawling > 1
        self._crawling = max(self._crawling - 1, 0)
        # A solved face leaves tiny residuals, whose moves would cost a product with H.
        cdef double negligible = 0.1 * target * (model.explicit and not self.ws.penalty.bounded)
        while sweeps < budget and idle < (200 if self._cautious else 30):
            if self._crawling:
                sweeps += self._solve_face(model, gradient, target) // 2
                if model.explicit and (sweeps or self._cautious):
                    worst = self._worst(model, gradient)
                    if sweeps and worst <= target:
                        break
            previous = worst
            if self._cautious and model.explicit:
                # On nearly equal columns a sweep lets in many that the face then expels one by one.
                sweep(self, model, gradient, 0.9 * worst, self._b, &worst)
            else:
                sweep(self, model, gradient, negligible, NULL, &worst)
            sweeps += 1
            self.team.halted(0, model.work)
            if model.explicit:
                worst = self._worst(model, gradient)
            rate = worst / previous
            # An implicit model's measure lags a sweep behind.
            if worst * (rate if 0 < rate < 1 and not model.explicit else 1) <= target:
                break
            if not worst < INFINITY:
                break
            idle, best = 0 if worst < best else idle + 1, min(best, worst)
            # An implicit model has no factor to keep up, and its first sweeps say little.
            if model.explicit and not self._crawling and worst * pow(rate, 4) > target:
                self._crawling = 12
            elif not model.explicit and sweeps > 3 and worst * pow(rate, 12) > target:
                self._crawling = 2
        return sweeps

    cdef double _update_group(
        self, Model model, const Group* g, const double* gradient
    ) noexcept nogil:
        """A proximal gradient step, exact if the group's block of H is a multiple of I."""
        cdef double* x = self.ws.v[X]
        cdef double residual, curvature
        cdef size c
        for c in range(g.first, g.first + g.count):
            self._a[c] = gradient[c] + slope_of(model, c)
        residual = self.ws.residual(g, x, self._a, self._b)
        if residual == 0:
            return 0
        # The step descends if its curvature is over half the block's largest eigenvalue.
        curvature = 0.55 * model.bound(g.first, g.count)
        for c in range(g.first, g.first + g.count):
            curvature = max(curvature, model.diagonal[c])
        if not curvature + self.ws.a2 * g.l2 > 0:
            return 0
        for c in range(g.first, g.first + g.count):
            self._a[c] = curvature * x[c] - self._a[c]
        self.ws.prox(g, curvature, self._a + g.first)
        for c in range(g.first, g.first + g.count):
            if self._a[c] != x[c]:
                move(model, c, self._a[c] - x[c])
                x[c] = self._a[c]
        return residual * self.ws.v[STRICTNESS][g.first]

    cdef double _worst(self, Model model, const double* gradient) noexcept nogil:
        cdef size c
        for c in range(self.ws.count):
            self._a[c] = gradient[c] + slope_of(model, c)
        return self.ws.worst(self.ws.v[X], self._a, self._b)

    cdef int _solve_face(self, Model model, const double* gradient, double target) except -1 nogil:
        """Take Newton steps, each on what is left of the face, until one meets no kink.

        Returns the number of steps after the first.
        """
        cdef double* x = self.ws.v[X]
        cdef double kink, step
        cdef size rounds = 0, i
        for rounds in range(self.ws.count + 20 if model.explicit else 20):
            self._cautious |= rounds > 8 and not self._face.curved
            self._face.find(model, x, gradient)
            if self._face.newton(model, x, target / 2) == 0:
                break
            kink = self._face.first_kink(x)
            if kink > 1 and self._face.single_product and not self._face.curved:
                for i in range(self._face.count):
                    x[self._face.coordinate[i]] += self._face.direction[i]
                model.commit(self._face.single_product)
                break
            # Past a kink the step is projected, which may not descend; up to it, it must.
            step = min(kink, 1) if self._cautious and model.explicit else 1
            while not self._try_step(model, step):
                if step > kink:
                    step = step / 3 if step > 0.1 and step / 3 > kink else kink
                elif self._face.curved and step > min(kink, 1) / 100:
                    step /= 3
                else:
                    return rounds
            if step == 1 and (kink > 1 or not model.explicit) or self._face.curved and rounds > 10:
                break
        return rounds

    cdef bint _try_step(self, Model model, double step) noexcept nogil:
        """Move along the face's direction, stopping groups at zero, if that lowers the objective.
        """
        cdef const size* face = self._face.coordinate
        cdef double* x = self.ws.v[X]
        cdef double* moved = self._c
        cdef double change = 0, before, after, growth, inner
        cdef size count = self._face.count, i, c
        cdef const Group* g
        copy(self.ws.count, x, moved)
        for i in range(count):
            c = face[i]
            moved[c] = clip(x[c] + step * (1 + 1e-14) * self._face.direction[i],
                            self.ws.v[LOWER][c], self.ws.v[UPPER][c])
        for i in range(self.ws.groups):
            g = &self.ws.group[i]
            before = after = growth = inner = 0
            for c in range(g.first, g.first + g.count):
                inner += x[c] * moved[c]
            for c in range(g.first, g.first + g.count):
                if inner <= 0 and self.ws.a1 * g.l1 > 0:
                    moved[c] = 0
                before += x[c] * x[c]
                after += moved[c] * moved[c]
                growth += (moved[c] - x[c]) * (moved[c] + x[c])  # after - before, but exact
            if growth != 0:
                change += growth * (
                    self.ws.a1 * g.l1 / (sqrt(before) + sqrt(after)) + self.ws.a2 * g.l2 / 2
                )
        for i in range(count):
            self._a[i] = moved[face[i]] - x[face[i]]
            change += self._a[i] * self._face.slope[i]
        model.product(face, count, self._a, self._b)
        if not change + dot(count, self._a, self._b) / 2 < 0:
            return False
        model.commit(1)
        for i in range(count):
            x[face[i]] = moved[face[i]]
        return True
