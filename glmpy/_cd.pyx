"""Coordinate descent: the one place where a coefficient is updated.

It minimizes g'(x - x0) + (x - x0)'H(x - x0) / 2 + penalty(x) over a working set. Sweeps find
which coefficients are non-zero. When they crawl, as on correlated columns, Newton steps on
that face alternate with them.
"""

from libc.math cimport INFINITY, fabs, pow, sqrt

from glmpy.runtime._kernels cimport axpy, carry_on, copy, difference, dot, hot, largest, unlikely
from glmpy.quadratic._classes cimport ClassModel, class_move, class_slope
from glmpy.quadratic._hessian cimport DenseModel, ImplicitModel, Lane, close_lane, implicit_add
from glmpy.quadratic._hessian cimport implicit_slope, lane_add, lane_slope, open_lane
from glmpy.penalty._penalty cimport BETA, CURVATURE, L1, L2, LOWER, RESIDUAL, STRICTNESS, UPPER
from glmpy.penalty._penalty cimport clip, rise, shrink
from glmpy.quadratic._rounded cimport RoundedModel, rounded_move, rounded_slope
from glmpy.quadratic._subset cimport column_dot
from glmpy.quadratic._table cimport TableModel, table_move, table_slope

cdef double RUNAWAY = 1e12  # a residual that grows so much shows a model broken by rounding error
cdef double TINY = 0.1  # of the target: a solved face's residuals, not worth a product with H
cdef double WORTH_MENDING = 0.2  # tolerances: a smaller residual passes with room to spare
cdef double LEADING = 0.9  # of the worst residual: the few groups that a cautious sweep moves
cdef double NEAR = 0.985  # of lambda alpha: a group with a lower score seldom enters
cdef double MOST_MOMENTUM = 0.75  # more would overshoot on all but the slowest problems
cdef double HOPELESS = 3e4, IMPATIENCE = 0.7  # an outlook that calls for the face; its decay
# A group's curvature: of a bound, just over the half that descends; then of what its last step
# met, or of the one before. A step that meets nearly twice its own has gained little.
cdef double OF_BOUND = 0.55, OF_MET = 1.1, OF_LAST = 0.7, OVERSHOT = 1.8
cdef double SHORT = 0.1, SHORTEST = 0.01  # steps not worth cutting again: past a kink; before one
cdef double PAST_KINK = 1 + 1e-14  # so that rounding error cannot stop a step just short of it

# A sweep calls the next two for each coordinate, so they are chosen when it is compiled.
ctypedef Lane* LanePointer

ctypedef fused Hessian:
    DenseModel
    ImplicitModel
    RoundedModel
    TableModel
    ClassModel
    LanePointer


# (H d)_c
cdef inline double slope_of(Hessian m, size c) noexcept nogil:
    if Hessian is DenseModel:
        return m.state[m._place[c]]
    elif Hessian is ImplicitModel:
        return implicit_slope(m, m.state, c, column_dot(
            m.x.n, m.x.quad, &m.x.column[c], m.state + m.x.column[c].output * m.x.n
        ))
    elif Hessian is RoundedModel:
        return rounded_slope(m, c)
    elif Hessian is TableModel:
        return table_slope(m, m.state, c)
    elif Hessian is ClassModel:
        return class_slope(m, m.state, c)
    else:
        return lane_slope(m, c, column_dot(m.n, m.quad, &m.column[c], m.state))


# d_c += delta
cdef inline void move(Hessian m, size c, double delta) noexcept nogil:
    if Hessian is DenseModel:
        axpy(m._slots, delta, m._h + m.slot[c] * m._ld, m.state + m._place[c] - m.slot[c])
    elif Hessian is ImplicitModel:
        implicit_add(m, m.state, c, delta)
    elif Hessian is RoundedModel:
        rounded_move(m, c, delta)
    elif Hessian is TableModel:
        table_move(m, m.state, c, delta)
    elif Hessian is ClassModel:
        class_move(m, m.state, c, delta)
    else:
        lane_add(m, c, delta)


cdef inline double update_each(
    Descent self, HessianModel model, Hessian hessian, double negligible
) noexcept nogil:
    """x_c = clip(shrink(H_cc x_c - slope_c, l1) / (H_cc + l2))"""
    cdef double** v = self.ws.v
    cdef double* x = v[BETA]
    cdef const double* gradient = self.gradient
    cdef const double* diagonal = model.diagonal
    cdef double worst = 0, stiffness, updated, residual
    cdef bint bounded = self.ws.penalty.bounded
    cdef size i, c
    for i in range(self._visits):
        c = self._visit[i]
        if Hessian is not LanePointer:
            if self.ws.group[c].count > 1:
                worst = max(worst, self._update_group(model, &self.ws.group[c]))
                continue
            c = self.ws.group[c].first
        stiffness = diagonal[c] + v[L2][c]
        if unlikely(not stiffness > 0):
            continue
        updated = diagonal[c] * x[c] - gradient[c] - slope_of(hessian, c)
        updated = shrink(updated, v[L1][c]) * (1 / stiffness)
        if unlikely(bounded):
            updated = clip(updated, v[LOWER][c], v[UPPER][c])
        residual = fabs(updated - x[c]) * (stiffness * v[STRICTNESS][c])
        if residual > negligible or (updated * x[c] <= 0 and updated != x[c]):
            move(hessian, c, updated - x[c])
            x[c], worst = updated, max(worst, residual)
    return worst


cdef hot sweep(Descent self, HessianModel model, double negligible, double* worst) noexcept nogil:
    """Update each listed group in turn. `worst` gets the largest residual that one met.

    A move for a `negligible` residual is not made.
    """
    cdef Lane lane
    if model.tabled:
        worst[0] = update_each(self, model, <TableModel>model, negligible)
    elif model.by_class:
        worst[0] = update_each(self, model, <ClassModel>model, negligible)
    elif model.explicit:
        worst[0] = update_each(self, model, <DenseModel>model, negligible)
    elif model.rounded:
        worst[0] = update_each(self, model, <RoundedModel>model, negligible)
    elif self.ws.penalty.outputs > 1 or not self.ws.scalar:
        worst[0] = update_each(self, model, <ImplicitModel>model, negligible)
    else:
        lane = open_lane(<ImplicitModel>model, model.state, 0)
        worst[0] = update_each[LanePointer](self, model, &lane, negligible)
        close_lane(<ImplicitModel>model, model.state, 0, &lane)


cdef class Descent(Owner):
    def __init__(self, WorkingSet ws, Team team):
        self.ws, self.team, self.face = ws, team, Face(ws, team)

    cdef void _list_residuals(self, const double* residual, double least) noexcept nogil:
        """Visit the groups whose residual is over `least` tolerances."""
        cdef const Group* g
        cdef size count = 0, i, c
        cdef const double* strictness = self.ws.v[STRICTNESS]
        cdef size* visit = self._visit
        cdef bint over
        for i in range(self.ws.groups if self.ws.scalar else 0):
            visit[count] = i
            count += fabs(residual[i]) * strictness[i] > least
        for i in range(0 if self.ws.scalar else self.ws.groups):
            g, over = &self.ws.group[i], False
            for c in range(g.first, g.first + g.count):
                over |= fabs(residual[c]) * strictness[c] > least
            visit[count] = i
            count += over
        self._visits = count

    cdef void _list_near(self, double least) noexcept nogil:
        """Visit the free groups that are not zero, or whose score was `least` or more."""
        cdef const double* score = self.ws.scores(self._first_gradient)
        cdef const double* x = self.ws.v[BETA]
        cdef size* visit = self._visit
        cdef const Group* g
        cdef size count = 0, i, c
        cdef bint near, simple = self.ws.scalar and self.ws.all_free
        for i in range(self.ws.groups if simple else 0):
            visit[count] = i
            count += (score[i] >= least) | (x[i] != 0)
        for i in range(0 if simple else self.ws.groups):
            g, near = &self.ws.group[i], score[i] >= least
            for c in range(g.first, g.first + g.count):
                near |= x[c] != 0
            visit[count] = i
            count += near & g.free
        self._visits = count

    cdef int start(self, HessianModel model, int origin, int gradient) except -1 nogil:
        """Centre the model at the set's vector `origin`, where the loss has this `gradient`."""
        if self.ws.capacity > self._capacity:
            self._capacity = self.ws.capacity
            self.reserve(&self._visit, self._capacity, sizeof(size))
            self.reserve(&self._a, 3 * self._capacity, sizeof(double))
            self._b, self._c = self._a + self._capacity, self._a + 2 * self._capacity
        self.gradient = self._first_gradient = self.ws.v[gradient]
        model.reset()
        self._displace(model, self.ws.v[origin])
        return 0

    cdef void _displace(self, HessianModel model, const double* start) noexcept nogil:
        """Move the model from `start` to BETA."""
        difference(self.ws.count, self.ws.v[BETA], start, self._a)
        model.add(model.state, self.ws.every, self.ws.count, self._a)

    cdef int mend(self, HessianModel model, double least) except -1 nogil:
        """One sweep, over only the groups whose last measured residual is over `least`."""
        self._list_residuals(self.ws.v[RESIDUAL], least)
        self._sweep(model, WORTH_MENDING)
        return 0

    cdef size solve(self, HessianModel model, double target, size budget) except -1 nogil:
        """Improve BETA until its residual is `target` tolerances. Returns the sweeps made."""
        self._cautious = self._cautious and self._crawling > 1 and model.explicit
        self._crawling = max(self._crawling - 1, 0)
        if model.explicit:
            return self._solve_stored(model, target, budget)
        return self._solve_implicit(model, target, budget)

    cdef size _solve_stored(self, HessianModel model, double target, size budget) except -1 nogil:
        """Slopes are free here, and a face has a factor, so it soon takes over."""
        cdef size sweeps = 0, idle = 0
        cdef double worst = INFINITY, best = INFINITY, previous
        cdef double negligible = 0 if self.ws.penalty.bounded else TINY * target
        self._list_near(-INFINITY)
        while sweeps < budget and idle < (200 if self._cautious else 30):
            if self._crawling:
                sweeps += self._solve_face(model, target) // 2
                if sweeps or self._cautious:
                    worst = self._worst(model)
                    if sweeps and worst <= target:
                        break
            if self._cautious:
                # On nearly equal columns a sweep lets in many that the face then expels one by one.
                self._list_residuals(self._b, LEADING * worst)
            self._sweep(model, LEADING * worst if self._cautious else negligible)
            sweeps += 1
            previous, worst = worst, self._worst(model)
            if not target < worst < RUNAWAY * best:
                break
            idle, best = 0 if worst < best else idle + 1, min(best, worst)
            if not self._crawling and worst * pow(worst / previous, 4) > target:
                self._crawling = 12
        return sweeps

    cdef size _solve_implicit(self, HessianModel model, double target, size budget) except -1 nogil:
        """Each slope is a pass over a column. So groups far from entering are skipped, and the
        residuals that a sweep met stand in for those that it leaves.
        """
        cdef size sweeps = 0, idle = 0
        cdef double worst, best = INFINITY, rate, outlook
        self._list_near(NEAR * self.ws.a1)
        # After many passes, the objective may prefer to store the model.
        while sweeps < budget and idle < 30 and not (sweeps and model.passes > 500):
            if self._crawling:
                sweeps += self._solve_face(model, target) // 2
            elif sweeps:
                self._coast(model, min((sweeps - 1.0) / (sweeps + 1), MOST_MOMENTUM))
            if self._seed:
                self._shuffle()
            worst = self._sweep(model, 0)
            sweeps += 1
            rate = worst / best if 0 < worst < best < INFINITY else 1
            if not (target < worst * rate and worst < RUNAWAY * best):
                break
            idle, best = 0 if worst < best else idle + 1, min(best, worst)
            # In targets, the residual that 12 more sweeps would leave
            outlook = worst * pow(rate, 12) / target if sweeps > 3 else 0
            if outlook > (1 if sweeps > 12 else 30) and not self._seed:
                self._seed = 1
            elif outlook > HOPELESS * pow(IMPATIENCE, sweeps):
                # With no factor, the face's steps mostly do no better than momentum.
                self._crawling = 2
        return sweeps

    cdef void _shuffle(self) noexcept nogil:
        """Columns with a common factor make sweeps in any fixed order crawl."""
        cdef size i, j
        for i in range(1, self._visits):
            self._seed = self._seed * 6364136223846793005ULL + 1442695040888963407ULL
            j = (self._seed >> 32) * (i + 1) >> 32
            self._visit[i], self._visit[j] = self._visit[j], self._visit[i]

    cdef double _sweep(self, HessianModel model, double negligible) except? -1 nogil:
        cdef double worst
        self.ws.follow()
        sweep(self, model, negligible, &worst)
        model.passes += 1
        self.team.halted(0, model.work)
        return worst

    cdef int _coast(self, HessianModel model, double momentum) except -1 nogil:
        """Nesterov's momentum: carry on past the last sweep's result, away from the one before."""
        cdef size m = self.ws.count
        self.reserve(&self._last, self.ws.capacity + model.length, sizeof(double))
        model.coast(momentum, self._last + m)
        if self.ws.scalar and not self.ws.penalty.bounded:
            # An exact update does not mind where it starts.
            carry_on(m, momentum, self.ws.v[BETA], self._last, self.ws.v[BETA])
            return 0
        carry_on(m, momentum, self.ws.v[BETA], self._last, self._a)
        self.ws.approach(self._a)
        self._displace(model, self._a)
        return 0

    cdef double _update_group(self, HessianModel model, const Group* g) noexcept nogil:
        """A proximal gradient step, exact if the group's block of H is a multiple of I.

        It descends if its curvature is over half of what it meets. A bound on the block ensures
        that but can be far too large, so a model that tells what was met is trusted to repeat it.
        """
        cdef const size* coordinates = self.ws.every + g.first
        cdef double* x = self.ws.v[BETA] + g.first
        cdef double* known = self.ws.v[CURVATURE] + g.first
        cdef double* step = self._b + g.first
        cdef double* u = self._a + g.first
        cdef double residual, curvature = known[0], met
        cdef size count = g.count, c
        model.read(model.state, coordinates, count, u)
        for c in range(count):
            u[c] += self.gradient[g.first + c]
        residual = self.ws.residual(g, self.ws.v[BETA], self._a, self._b)
        if residual == 0:
            return 0
        if curvature == 0:
            curvature = largest(count, model.diagonal + g.first, NULL)
            if model.tells_curvature:
                curvature *= 2
            else:
                curvature = max(OF_BOUND * model.bound(g.first, count), curvature)
        if not curvature + self.ws.v[L2][g.first] > 0:
            return 0
        for c in range(count):
            u[c] = curvature * x[c] - u[c]
        self.ws.prox(g, curvature, u)
        for c in range(count):
            step[c], x[c] = u[c] - x[c], u[c]
        met = model.step(coordinates, count, step, u)
        known[0] = max(OF_MET * met, OF_LAST * curvature) if met > 0 else 0
        if met > OVERSHOT * curvature:
            for c in range(count):
                step[c] *= curvature / met - 1
                x[c] += step[c]
            model.add(model.state, coordinates, count, step)
        return residual * self.ws.v[STRICTNESS][g.first]

    cdef double _worst(self, HessianModel model) noexcept nogil:
        self.ws.follow()
        model.read(model.state, self.ws.every, self.ws.count, self._a)
        axpy(self.ws.count, 1, self.gradient, self._a)
        return self.ws.worst(self.ws.v[BETA], self._a, self._b)

    cdef int _solve_face(self, HessianModel model, double target) except -1 nogil:
        """Take Newton steps, each on what is left of the face, until one meets no kink.

        Returns the number of steps after the first.
        """
        cdef double* x = self.ws.v[BETA]
        cdef double kink, step
        cdef bint arrived
        cdef size rounds = 0, smooth = 0, i
        for rounds in range(self.ws.count + 20 if model.explicit else 20):
            self._cautious |= rounds > 8 and model.explicit and not self.face.curved
            self.ws.follow()
            self.face.find(model, x, self.gradient)
            if self.face.newton(model, x, target / 2) == 0:
                break
            kink = self.face.first_kink(x)
            if kink > 1 and self.face.single_product and not self.face.curved:
                # The whole step is exact, and the model has its product already.
                for i in range(self.face.count):
                    x[self.face.coordinate[i]] += self.face.direction[i]
                model.commit(self.face.single_product)
                break
            step = self._backtrack(model, kink)
            smooth += kink >= 1
            arrived = step == 1 and (kink > 1 or not model.explicit)
            if step < 0 or arrived or self.face.curved and smooth > 10:
                break
        return rounds

    cdef double _backtrack(self, HessianModel model, double kink) noexcept nogil:
        """Take the longest step that descends, and return it, or -1 if none does.

        Past a kink the step is projected, which may not descend; up to it, on a flat face, it must.
        """
        cdef double step = min(kink, 1) if self._cautious else 1
        while not self._try_step(model, step):
            if step > kink:
                step = max(step / 3, kink) if step > SHORT else kink
            elif self.face.curved and step > SHORTEST * min(kink, 1):
                step /= 3
            else:
                return -1
        return step

    cdef bint _try_step(self, HessianModel model, double step) noexcept nogil:
        """Move along the face's direction, stopping groups at zero, if that lowers the objective.
        """
        cdef const size* face = self.face.coordinate
        cdef double* x = self.ws.v[BETA]
        cdef double* moved = self._c
        cdef double change = 0, before, after, both, growth, inner, l1
        cdef size count = self.face.count, i, c
        cdef const Group* g
        copy(self.ws.count, x, moved)
        for i in range(count):
            c = face[i]
            moved[c] = clip(x[c] + step * PAST_KINK * self.face.direction[i],
                            self.ws.v[LOWER][c], self.ws.v[UPPER][c])
        for i in range(self.ws.groups):
            g = &self.ws.group[i]
            l1 = self.ws.v[L1][g.first]
            before = after = growth = inner = 0
            for c in range(g.first, g.first + g.count):
                inner += x[c] * moved[c]
            for c in range(g.first, g.first + g.count):
                if inner <= 0 and l1 > 0:
                    moved[c] = 0
                before += x[c] * x[c]
                after += moved[c] * moved[c]
                growth += (moved[c] - x[c]) * (moved[c] + x[c])  # after - before, but exact
            if growth != 0:
                both = sqrt(before) + sqrt(after)
                change += rise(l1, self.ws.v[L2][g.first], growth / both, both)
                change -= self.ws.relief(g.first, sqrt(before), sqrt(after))
        for i in range(count):
            self._a[i] = moved[face[i]] - x[face[i]]
            change += self._a[i] * self.face.slope[i]
        model.product(face, count, self._a, self._b)
        if not change + dot(count, self._a, self._b) / 2 < 0:
            return False
        model.commit(1)
        for i in range(count):
            x[face[i]] = moved[face[i]]
        return True
