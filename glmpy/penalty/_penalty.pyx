"""The penalty sum_g (L1_g |b_g| + L2_g |b_g|^2 / 2), with limits. The lasso is groups of one."""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcmp, memset

from glmpy.runtime._kernels cimport axpy, copy, fill, hot, largest, total

import numpy as np

cdef double HUGE = 1e300  # twice over, it takes any non-zero double past any weight
cdef size BISECTIONS = 60  # exhaust a double's digits


cdef class PenaltyKind:
    """The elastic net. Any other penalty is a subclass, which changes the weights.

    A concave one `adapts`: its weights are its tangent's, and are renewed as the fit moves, so that
    the KKT check of the weighted problem is its own. `l1` is always its slope at zero.
    """

    cdef Weights weights(self, size block, Weights net, double norm) noexcept nogil:
        """For a group of this block and norm. `net` includes lambda, alpha and the factors."""
        return net

    cdef double sag(self, double l1, double norm) noexcept nogil:
        """How fast its slope falls at this norm."""
        return 0

    cdef double relief(self, double l1, double start, double end) noexcept nogil:
        """How far it lies, at the norm `end`, under its tangent at `start`."""
        return 0


cdef class Folded(PenaltyKind):
    """The slope is l1 up to a norm of `onset` times l1, and then falls at this `rate` to 0."""

    cdef double onset, rate

    def __init__(self, double onset, double rate):
        self.adapts, self.onset, self.rate = True, onset, rate

    cdef inline double _fall(self, double l1, double norm) noexcept nogil:
        return self.rate * (norm - self.onset * l1)

    cdef Weights weights(self, size block, Weights net, double norm) noexcept nogil:
        return Weights(net.l1 - clip(self._fall(net.l1, norm), 0, net.l1), net.l2)

    cdef double sag(self, double l1, double norm) noexcept nogil:
        return self.rate if 0 < self._fall(l1, norm) < l1 else 0

    cdef double relief(self, double l1, double start, double end) noexcept nogil:
        cdef double fall = self._fall(l1, end)
        cdef double before = clip(self._fall(l1, start), 0, l1), after = clip(fall, 0, l1)
        return (after - before) * (fall - (after + before) / 2) / self.rate


cdef class Penalty:
    """One fit's standardization, penalty factors and limits.

    The solver's column j is (x_j - centre_j) scale_j; a scale of 0 leaves it out. Block b holds
    the columns members[start[b]:start[b + 1]], or column b alone if there is no `start`; block 0
    is the intercept. A group is a block for one output or, if `tied`, for all outputs.
    """

    def __init__(self, size outputs, bint tied, centre, scale, unit, l1, l2,
                 lower=None, upper=None, start=None, members=None, bint floating=False,
                 PenaltyKind kind=None, pooling=None):
        self.floating, self.kind, self.pooling = floating, kind or PenaltyKind(), pooling
        self.outputs, self.tied = outputs, tied and outputs > 1
        self.centre, self.scale, self.unit, self.l1, self.l2 = centre, scale, unit, l1, l2
        self.lower, self.upper, self.bounded = lower, upper, lower is not None
        self.start, self.members, self.singles = start, members, start is None
        self.p, self.blocks, self.width = len(scale), len(l1), outputs if self.tied else 1
        self.groups = self.blocks * outputs // self.width

    def lasso_max(self, const double[:, ::1] gradient):
        """The largest score of a penalized group, given gradient[output, column]."""
        cdef double result = 0
        cdef size lane, block
        for lane in range(self.groups // self.blocks):
            for block in range(self.blocks):
                if self.l1[block] > 0:
                    result = max(result, group_score(self, lane, block, &gradient[0, 0]))
        return result

    def flat(self, const double[:, ::1] b, double a1):
        """For standardized b[output, column]: where the penalty has no slope, at lambda alpha."""
        cdef unsigned char[:, ::1] result = np.zeros_like(b, np.uint8)
        cdef size lane, block, i
        cdef double norm
        cdef Weights net
        for lane in range(self.groups // self.blocks):
            for block in range(self.blocks):
                net = Weights(a1 * self.l1[block], 0)
                norm = group_norm(self, lane, block, &b[0, 0])
                if self.kind.weights(block, net, norm).l1 == 0:
                    for i in range(block_start(self, block), block_start(self, block + 1)):
                        result[lane:lane + self.width, member(self, i)] = True
        return result.base.view(bool)


cdef hot scalar_values(WorkingSet ws, const double* x, double* out) noexcept nogil:
    cdef const double* l1 = ws.v[L1]
    cdef const double* l2 = ws.v[L2]
    cdef size c
    for c in range(ws.count):
        out[c] = rise(l1[c], l2[c], fabs(x[c]), fabs(x[c]))


# `WorkingSet.residual` for groups of one without limits, with no branch on x == 0
cdef hot scalar_residuals(
    WorkingSet ws, const double* x, const double* slope, double* out
) noexcept nogil:
    cdef const double* l1 = ws.v[L1]
    cdef const double* l2 = ws.v[L2]
    cdef size c
    for c in range(ws.count):
        out[c] = slope[c] + l2[c] * x[c] + clip(x[c] * HUGE * HUGE - slope[c], -l1[c], l1[c])


cdef hot scalar_scores(size n, const double* slope, const double* by, double* out) noexcept nogil:
    cdef size c
    for c in range(n):
        out[c] = entry_score(fabs(slope[c]), by[c])


cdef hot scalar_approach(WorkingSet ws, const double* goal) noexcept nogil:
    cdef const double* l1 = ws.v[L1]
    cdef double* x = ws.v[BETA]
    cdef size c
    for c in range(ws.count):
        x[c] = goal[c] if (goal[c] * x[c] > 0) | (l1[c] == 0) else 0


cdef bint holds_all_lanes(WorkingSet ws, size block) noexcept nogil:
    cdef size lane
    for lane in range(ws.penalty.outputs):
        if not ws.holds[lane * ws.penalty.blocks + block]:
            return False
    return True


cdef class WorkingSet(Owner):
    """The groups that a fit may move, with their coordinates side by side."""

    def __init__(self, Penalty penalty):
        self.penalty, self.scalar = penalty, penalty.singles and not penalty.tied
        self.all_free = True
        self.reserve(&self.holds, penalty.groups, 1)
        memset(self.holds, 0, penalty.groups)
        self.grow(min(penalty.p * penalty.outputs, 512))

    cdef int grow(self, size capacity) except -1 nogil:
        cdef size c
        self.reserve(&self.every, capacity, sizeof(size))
        for c in range(self.capacity, capacity):
            self.every[c] = c
        self.capacity = capacity
        self.reserve(&self._work, capacity, sizeof(double))
        self.reserve(&self.group, capacity, sizeof(Group))
        self.reserve(&self.column, capacity, sizeof(size))
        self.reserve(&self.output, capacity, sizeof(size))
        for i in range(VECTORS):
            self.reserve(&self.v[i], capacity, sizeof(double))
        return 0

    cdef int add(self, size id) except -1 nogil:
        """Append a group, at zero, unless it is here already or has no column left."""
        cdef size block = id % self.penalty.blocks, first = self.count, c, i, j, k
        cdef size outputs = self.penalty.width, lane = id // self.penalty.blocks
        cdef size left = block_start(self.penalty, block)
        cdef size right = block_start(self.penalty, block + 1)
        cdef double squares = 0
        if self.holds[id]:
            return 0
        if first + (right - left) * outputs > self.capacity:
            self.grow(max(first + (right - left) * outputs, 2 * self.capacity))
        for j in range(left, right):
            j = member(self.penalty, j)
            for k in range(outputs if self.penalty.scale[j] != 0 else 0):
                c = self.count
                self.count += 1
                self.column[c], self.output[c] = j, lane + k
                for i in range(VECTORS):
                    self.v[i][c] = 0
                self.v[LOWER][c], self.v[UPPER][c] = -INFINITY, INFINITY
                self.v[FACTOR][c] = self.penalty.l1[block]
                if self.penalty.pooling is not None:
                    self.v[POOLING][c] = self.penalty.pooling[j]
                if self.penalty.bounded:
                    self.v[LOWER][c] = self.penalty.lower[lane + k, j]
                    self.v[UPPER][c] = self.penalty.upper[lane + k, j]
                squares += self.penalty.unit[j] * self.penalty.unit[j]
        if self.count > first:
            self.holds[id] = True
            self.group[self.groups] = Group(id, block, first, self.count - first, True)
            fill(self.count - first, sqrt(squares / (self.count - first)), self.v[UNIT] + first)
            self.groups += 1
            self.weigh(self.groups - 1)
        return 0

    cdef void weigh(self, size first=0) noexcept nogil:
        """Set L1 and L2, from the `first` group on, for a1, a2, the tether and BETA."""
        cdef const Group* g
        cdef Weights w
        cdef double norm
        cdef size i, c
        for i in range(first, self.groups):
            g = &self.group[i]
            norm = length(g.count, self.v[BETA] + g.first) if self.penalty.kind.adapts else 0
            w = Weights(self.a1 * self.penalty.l1[g.block], self.a2 * self.penalty.l2[g.block])
            w = self.penalty.kind.weights(g.block, w, norm)
            w.l2 += self.v[POOLING][g.first]
            if self.tether and g.block:
                w.l2 += self.tether * self.v[UNIT][g.first] ** 2
            for c in range(g.first, g.first + g.count):
                self.v[L1][c], self.v[L2][c] = w.l1, w.l2

    cdef void follow(self) noexcept nogil:
        if self.follows:
            self.weigh()

    cdef double sag(self, size c, double norm) noexcept nogil:
        """That of coordinate c's group. A step whose weights stay as they are meets none."""
        return self.penalty.kind.sag(self.a1 * self.v[FACTOR][c], norm) if self.follows else 0

    cdef double relief(self, size c, double start, double end) noexcept nogil:
        cdef double l1 = self.a1 * self.v[FACTOR][c]
        return self.penalty.kind.relief(l1, start, end) if self.follows else 0

    cdef void go(self, double distance, bint limited) noexcept nogil:
        """BETA = BASE + distance STEP."""
        cdef double* x = self.v[BETA]
        cdef size c
        copy(self.count, self.v[BASE], x)
        for c in range(self.count if distance else 0):
            x[c] += distance * self.v[STEP][c]
            x[c] = clip(x[c], self.v[LOWER][c], self.v[UPPER][c]) if limited else x[c]

    cdef void keep(self, const char* wanted) noexcept nogil:
        """Drop each group that is not wanted. This renumbers the coordinates."""
        cdef size groups = self.groups, g, c, i
        cdef Group old
        self.count = self.groups = 0
        self.version += 1
        for g in range(groups):
            old = self.group[g]
            self.holds[old.id] = wanted[g]
            if not wanted[g]:
                continue
            self.group[self.groups] = old
            self.group[self.groups].first = self.count
            self.groups += 1
            for c in range(old.first, old.first + old.count):
                self.column[self.count], self.output[self.count] = self.column[c], self.output[c]
                for i in range(VECTORS):
                    self.v[i][self.count] = self.v[i][c]
                self.count += 1

    cdef double value(self, const double* x) noexcept nogil:
        """The penalty itself, wherever a concave one was last weighed."""
        cdef double result = 0, norm, l1
        cdef size i, c
        if self.scalar and not self.penalty.kind.adapts:
            scalar_values(self, x, self._work)
            return total(self.count, self._work)
        for i in range(self.groups):
            c = self.group[i].first
            norm = length(self.group[i].count, x + c)
            l1 = self.a1 * self.v[FACTOR][c]
            if norm != 0:
                result += rise(l1, self.v[L2][c], norm, norm)
                result -= self.penalty.kind.relief(l1, 0, norm)
        return result

    cdef double residual(
        self, const Group* g, const double* x, const double* slope, double* out
    ) noexcept nogil:
        """The norm of the group's smallest subgradient of loss + penalty, which goes to `out`."""
        cdef double l1 = self.v[L1][g.first], norm = length(g.count, x + g.first), squares = 0, e
        cdef double inward = pull(l1, self.v[L2][g.first], norm)
        cdef bint bounded = self.penalty.bounded
        cdef size c
        for c in range(g.first, g.first + g.count):
            e = slope[c] + inward * x[c]
            if bounded and (x[c] <= self.v[LOWER][c] if e > 0 else x[c] >= self.v[UPPER][c]):
                e = 0
            out[c] = e
            squares += e * e
        if norm > 0 or squares == 0:
            return sqrt(squares)
        e = max(1 - l1 / sqrt(squares), 0)
        for c in range(g.first, g.first + g.count):
            out[c] *= e
        return e * sqrt(squares)

    cdef double worst(self, const double* x, const double* slope, double* out) noexcept nogil:
        """The largest KKT residual of a free group, as a multiple of its tolerance."""
        cdef bint simple = self.scalar and not self.penalty.bounded
        cdef double result = 0
        cdef const Group* g
        cdef size i
        if simple:
            scalar_residuals(self, x, slope, out)
        for i in range(0 if simple and self.all_free else self.groups):
            g = &self.group[i]
            if not g.free:
                fill(g.count, 0, out + g.first)
            elif not simple:
                result = max(result, self.residual(g, x, slope, out) * self.v[STRICTNESS][g.first])
        if simple:
            result = largest(self.count, out, self.v[STRICTNESS])
        return result if isfinite(result + total(self.count, slope)) else INFINITY

    cdef double longest(self, const double* vector) noexcept nogil:
        """The largest of its groups' norms."""
        cdef double result = largest(self.count, vector, NULL)
        cdef size i
        for i in range(0 if self.scalar else self.groups):
            result = max(result, length(self.group[i].count, vector + self.group[i].first))
        return result

    cdef const double* scores(self, const double* slope) noexcept nogil:
        """For each group, the a1 above which these slopes would hold it at zero."""
        cdef size i, c
        if self.scalar:
            scalar_scores(self.count, slope, self.v[FACTOR], self._work)
        for i in range(0 if self.scalar else self.groups):
            c = self.group[i].first
            self._work[i] = entry_score(length(self.group[i].count, slope + c), self.v[FACTOR][c])
        return self._work

    cdef bint approach(self, const double* goal) noexcept nogil:
        """Move BETA to the goal, but stop at limits and at kinks. True if it fell short."""
        cdef double* x = self.v[BETA]
        cdef size first, end, i, c
        cdef double inner
        if self.scalar:
            scalar_approach(self, goal)
        for i in range(0 if self.scalar else self.groups):
            first, end, inner = self.group[i].first, self.group[i].first + self.group[i].count, 0
            for c in range(first, end):
                inner += goal[c] * x[c]
            for c in range(first, end):
                x[c] = goal[c] if inner > 0 or self.v[L1][c] == 0 else 0
        for c in range(self.count if self.penalty.bounded else 0):
            x[c] = clip(x[c], self.v[LOWER][c], self.v[UPPER][c])
        return memcmp(x, goal, self.count * sizeof(double)) != 0

    cdef bint settle_classes(self) except -1 nogil:
        """Of the shifts of BETA for all classes that the lasso cannot tell apart, take the least,
        which the elastic net tends to. The loss and its gradient stay. True if BETA moved.
        """
        cdef size outputs = self.penalty.outputs, blocks = self.penalty.blocks, block, i
        cdef bint moved = False
        if not (self.penalty.floating and outputs % 2 == 0 and self.a1 > 0 and self.a2 == 0):
            return False
        if self.penalty.kind.adapts:  # the classes' weights differ
            return False
        self.reserve(&self._lanes, blocks * outputs, sizeof(int))
        for i in range(self.groups):
            self._lanes[self.group[i].block * outputs + self.group[i].id // blocks] = i
        for i in range(self.groups):
            block = self.group[i].id
            if block < blocks and self.penalty.l1[block] > 0 and holds_all_lanes(self, block):
                moved |= self._settle(self._lanes + block * outputs)
        return moved

    cdef bint _settle(self, const int* lane) noexcept nogil:
        """Any shift between the two middle classes has the same penalty. A group of several columns
        has that freedom only with two classes, and then along the line between them.
        """
        cdef size outputs = self.penalty.outputs, count = self.group[lane[0]].count, c, i, k, at
        cdef double* x = self.v[BETA]
        cdef double low = -INFINITY, high = INFINITY, share = 1, value
        cdef size below, above = 0
        cdef double* shift = self._work
        if count > 1 and outputs > 2:
            return False
        below = 0
        for k in range(outputs if count == 1 else 0):
            below += x[self.group[lane[k]].first] < 0
            above += x[self.group[lane[k]].first] > 0
        if count == 1 and max(below, above) < outputs // 2:
            return False  # both middle classes are at 0
        fill(count, 0, shift)
        for k in range(outputs):
            axpy(count, 1.0 / outputs, x + self.group[lane[k]].first, shift)
        for k in range(outputs if count == 1 else 0):
            value, below = x[self.group[lane[k]].first], 0
            for i in range(outputs):
                at = self.group[lane[i]].first
                below += x[at] < value or (x[at] == value and i < k)
            low = value if below == outputs // 2 - 1 else low
            high = value if below == outputs // 2 else high
        shift[0] = clip(shift[0], low, high)
        for k in range(outputs if self.penalty.bounded else 0):
            for c in range(count):
                at = self.group[lane[k]].first + c
                value = x[at] - clip(x[at] - shift[c], self.v[LOWER][at], self.v[UPPER][at])
                share = min(share, value / shift[c]) if shift[c] != 0 else share
        for k in range(outputs):
            axpy(count, -share, shift, x + self.group[lane[k]].first)
        return share > 0 and length(count, shift) > 0

    cdef void prox(self, const Group* g, double curvature, double* u) noexcept nogil:
        """Replace u by argmin_b curvature |b|^2 / 2 - u'b + penalty(b), within the limits.

        The solution is b = clip(t u), where t solves t (curvature + l2 + l1 / |b|) = 1.
        """
        cdef const double* lower = self.v[LOWER] + g.first
        cdef const double* upper = self.v[UPPER] + g.first
        cdef double l1 = self.v[L1][g.first], stiffness = curvature + self.v[L2][g.first]
        cdef double norm, t = 0, low = 0, high = 0
        cdef size limited = g.count if self.penalty.bounded else 0, c, _
        for c in range(limited):
            if lower[c] == 0 and u[c] < 0 or upper[c] == 0 and u[c] > 0:
                u[c] = 0
        norm = length(g.count, u)
        if norm > l1:
            t = low = high = (norm - l1) / (norm * stiffness)
            for c in range(limited):
                if not lower[c] <= t * u[c] <= upper[c]:
                    low = 0
        for _ in range(BISECTIONS if low < high else 0):
            t, norm = (low + high) / 2, 0
            for c in range(g.count):
                norm += clip(t * u[c], lower[c], upper[c]) ** 2
            if t * (stiffness + l1 / sqrt(norm)) > 1:
                high = t
            else:
                low = t
        for c in range(g.count):
            u[c] = clip(t * u[c], lower[c], upper[c]) if limited else t * u[c]
