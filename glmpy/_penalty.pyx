"""The penalty sum_g (a1 l1_g |b_g| + a2 l2_g |b_g|^2 / 2), with limits. The lasso is groups of one.
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memset

from ._kernels cimport dot, fill, total


cdef class Penalty:
    """One fit's standardization, penalty factors and limits.

    The solver's column j is (x_j - centre_j) scale_j; a scale of 0 leaves it out. Block b holds
    the columns members[start[b]:start[b + 1]], or column b alone if there is no `start`; block 0
    is the intercept. A group is a block for one output or, if `tied`, for all outputs.
    """

    def __init__(self, size outputs, bint tied, centre, scale, unit, l1, l2,
                 lower=None, upper=None, start=None, members=None):
        self.outputs, self.tied = outputs, tied and outputs > 1
        self.centre, self.scale, self.unit, self.l1, self.l2 = centre, scale, unit, l1, l2
        self.lower, self.upper, self.bounded = lower, upper, lower is not None
        self.start, self.members, self.singles = start, members, start is None
        self.p, self.blocks = len(scale), len(l1)
        self.groups = self.blocks * (1 if self.tied else outputs)


cdef class WorkingSet(Owner):
    """The groups that a fit may move, with their coordinates side by side."""

    def __init__(self, Penalty penalty):
        self.penalty = penalty
        self.reserve(&self.holds, penalty.groups, 1)
        memset(self.holds, 0, penalty.groups)
        self.grow(min(penalty.p * penalty.outputs, 512))

    cdef int grow(self, size capacity) except -1 nogil:
        self.capacity = capacity
        self.reserve(&self.group, capacity, sizeof(Group))
        self.reserve(&self.column, capacity, sizeof(size))
        self.reserve(&self.output, capacity, sizeof(size))
        for i in range(VECTORS):
            self.reserve(&self.v[i], capacity, sizeof(double))
        return 0

    cdef int add(self, size id) except -1 nogil:
        """Append a group, at zero, unless it is here already or has no column left."""
        cdef size block = id % self.penalty.blocks, first = self.count, c, i, j, k
        cdef size left = block, right = block + 1, outputs = 1, lane = id // self.penalty.blocks
        cdef double squares = 0
        if self.holds[id]:
            return 0
        if not self.penalty.singles:
            left, right = self.penalty.start[block], self.penalty.start[block + 1]
        if self.penalty.tied:
            outputs = self.penalty.outputs
        if first + (right - left) * outputs > self.capacity:
            self.grow(max(first + (right - left) * outputs, 2 * self.capacity))
        for j in range(left, right):
            if not self.penalty.singles:
                j = self.penalty.members[j]
            for k in range(outputs if self.penalty.scale[j] != 0 else 0):
                c = self.count
                self.count += 1
                self.column[c], self.output[c] = j, lane + k
                for i in range(VECTORS):
                    self.v[i][c] = 0
                self.v[LOWER][c], self.v[UPPER][c] = -INFINITY, INFINITY
                if self.penalty.bounded:
                    self.v[LOWER][c] = self.penalty.lower[lane + k, j]
                    self.v[UPPER][c] = self.penalty.upper[lane + k, j]
                squares += self.penalty.unit[j] * self.penalty.unit[j]
        if self.count > first:
            self.holds[id] = True
            self.group[self.groups] = Group(
                self.penalty.l1[block], self.penalty.l2[block], id, first, self.count - first, True
            )
            fill(self.count - first, sqrt(squares / (self.count - first)), self.v[UNIT] + first)
            self.groups += 1
        return 0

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
        cdef double norms = 0, squares = 0, square
        cdef const Group* g
        cdef size i
        for i in range(self.groups):
            g = &self.group[i]
            if g.count == 1:
                square = x[g.first] * x[g.first]
                norms += g.l1 * fabs(x[g.first])
            else:
                square = dot(g.count, x + g.first, x + g.first)
                norms += g.l1 * sqrt(square)
            squares += g.l2 * square
        return self.a1 * norms + self.a2 * squares / 2

    cdef double residual(
        self, const Group* g, const double* x, const double* slope, double* out
    ) noexcept nogil:
        """The norm of the group's smallest subgradient of loss + penalty, which goes to `out`."""
        cdef double l1 = self.a1 * g.l1, pull = self.a2 * g.l2, squares = 0, e
        cdef double norm = sqrt(dot(g.count, x + g.first, x + g.first))
        cdef size c
        if norm > 0:
            pull += l1 / norm
        for c in range(g.first, g.first + g.count):
            e = slope[c] + pull * x[c]
            if x[c] <= self.v[LOWER][c] and e > 0 or x[c] >= self.v[UPPER][c] and e < 0:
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
        cdef double result = 0, e, l1
        cdef const Group* g
        cdef size i, c
        for i in range(self.groups):
            g = &self.group[i]
            c = g.first
            if not g.free:
                memset(out + c, 0, g.count * sizeof(double))
                continue
            if g.count > 1 or self.penalty.bounded:
                e = self.residual(g, x, slope, out)
            else:
                # The subgradient of l1 |x| nearest to -slope, without a branch on x == 0.
                l1 = self.a1 * g.l1
                e = clip(x[c] * 1e300 * 1e300 - slope[c], -l1, l1)
                e = out[c] = slope[c] + self.a2 * g.l2 * x[c] + e
            result = max(result, fabs(e) * self.v[STRICTNESS][c])
        return result if isfinite(total(self.count, slope)) else INFINITY

    cdef void prox(self, const Group* g, double curvature, double* u) noexcept nogil:
        """Replace u by argmin_b curvature |b|^2 / 2 - u'b + penalty(b), within the limits.

        The solution is b = clip(t u), where t solves t (curvature + l2 + l1 / |b|) = 1.
        """
        cdef const double* lower = self.v[LOWER] + g.first
        cdef const double* upper = self.v[UPPER] + g.first
        cdef double l1 = self.a1 * g.l1, stiffness = curvature + self.a2 * g.l2
        cdef double norm, t = 0, low = 0, high = 0
        cdef size c, _
        for c in range(g.count):
            if lower[c] == 0 and u[c] < 0 or upper[c] == 0 and u[c] > 0:
                u[c] = 0
        norm = sqrt(dot(g.count, u, u))
        if norm > l1:
            t = low = high = (1 - l1 / norm) / stiffness
            for c in range(g.count):
                if not lower[c] <= t * u[c] <= upper[c]:
                    low = 0
        for _ in range(60 if low < high else 0):
            t, norm = (low + high) / 2, 0
            for c in range(g.count):
                norm += clip(t * u[c], lower[c], upper[c]) ** 2
            if t * (stiffness + l1 / sqrt(norm)) > 1:
                high = t
            else:
                low = t
        for c in range(g.count):
            u[c] = clip(t * u[c], lower[c], upper[c])
