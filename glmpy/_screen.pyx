"""Which groups belong in the working set. A group's score is its gradient's norm over its l1.

The strong rule wants those whose score passes `cutoff`. On correlated columns that is nearly all,
so only the best are taken: about as many as are non-zero already.
"""

from libc.math cimport INFINITY, sqrt

from ._kernels cimport dot
from ._penalty cimport GRADIENT, SOLVED, Group, X


cdef class Screen(Owner):
    def __init__(self, Objective objective, Point point):
        self.objective, self.point = objective, point

    cdef size admit(self, bint limited) except -1 nogil:
        """Check every group outside the set, at the last evaluation. Returns how many came in.

        Unless `limited`, all over the cutoff do. Afterwards `complete` says whether all
        that violate the KKT conditions are in.
        """
        cdef size groups = self.point.ws.groups, known = self.point.ws.count, room = 64, count, c
        cdef double score
        self.complete, self._bar = True, 0
        if groups == self.point.penalty.groups:
            return 0
        count = self._collect()
        for c in range(groups):  # members at zero compete for the room too
            score = self._idle_score(c)
            room += score == INFINITY
            if self.cutoff < score < INFINITY:
                self._candidates[count] = Candidate(self.point.ws.group[c].id, score)
                count += 1
        if self.cutoff > 0 and limited:
            count = keep_best(self._candidates, count, room, &self._bar)
        self.complete = self._bar <= self.point.ws.a1
        for c in range(count):
            self.point.ws.add(self._candidates[c].id)
        for c in range(known, self.point.ws.count):
            self.point.ws.v[GRADIENT][c] = self.objective.slope(
                self.point, self.point.ws.column[c], self.point.ws.output[c]
            )
        return self.point.ws.groups - groups

    cdef size _collect(self) except -1 nogil:
        """List the outsiders over the cutoff. A bound serves as the score unless it violates."""
        cdef size blocks = self.point.penalty.blocks, p = self.point.penalty.p, count = 0
        cdef const double* l1 = &self.point.penalty.l1[0]
        cdef const double* bounds = self.objective.bounds(self.point)
        cdef const char* held = self.point.ws.holds
        cdef bint simple = self.point.penalty.singles and not self.point.penalty.tied
        cdef double cutoff = self.cutoff, score
        cdef size lane, block
        self.reserve(&self._candidates, self.point.penalty.groups, sizeof(Candidate))
        for lane in range(self.point.penalty.groups // blocks):
            for block in range(1, blocks):
                # One test, which seldom fails and so is seldom mispredicted.
                if held[lane * blocks + block] | (
                    simple and bounds[lane * p + block] <= cutoff * l1[block]
                ):
                    continue
                score = self._norm(lane, block, bounds) / l1[block]
                if score > self.point.ws.a1:
                    score = self._norm(lane, block, NULL) / l1[block]
                if score > cutoff:
                    self._candidates[count] = Candidate(lane * blocks + block, score)
                    count += 1
        return count

    cdef double _norm(self, size lane, size block, const double* bounds) noexcept nogil:
        """Of a group's bounds or, without them, of its gradient."""
        cdef size first = block, end = block + 1, p = self.point.penalty.p, i, j, k
        cdef size outputs = self.point.penalty.outputs if self.point.penalty.tied else 1
        cdef double result = 0, g
        if not self.point.penalty.singles:
            first, end = self.point.penalty.start[block], self.point.penalty.start[block + 1]
        for i in range(first, end):
            j = i if self.point.penalty.singles else self.point.penalty.members[i]
            for k in range(lane, lane + outputs):
                g = bounds[k * p + j] if bounds else self.objective.slope(self.point, j, k)
                result += g * g
        return sqrt(result)

    cdef double _idle_score(self, size group) noexcept nogil:
        """A member's score, or infinity if it is unpenalized or has lately been non-zero."""
        cdef const Group* g = &self.point.ws.group[group]
        cdef const double* slope = self.point.ws.v[GRADIENT] + g.first
        cdef size c
        for c in range(g.first, g.first + g.count):
            if self.point.ws.v[X][c] != 0 or self.point.ws.v[SOLVED + 2][c] != 0:
                return INFINITY
        return sqrt(dot(g.count, slope, slope)) / g.l1 if g.l1 > 0 else INFINITY

    cdef int prune(self) except -1 nogil:
        """Drop the members that would not be admitted now, if they are many."""
        cdef size groups = self.point.ws.groups, idle = 0, i
        cdef double least = max(0.95 * self.cutoff, min(self._bar, self.point.ws.a1))
        self.reserve(&self._wanted, self.point.ws.capacity, 1)
        for i in range(groups):
            self._wanted[i] = self._idle_score(i) > least
            idle += not self._wanted[i]
        if idle > 8 + groups // 4:
            self.point.ws.keep(self._wanted)
        return 0


cdef size keep_best(Candidate* candidates, size count, size room, double* bar) noexcept nogil:
    """Drop those under the mean until at most `room` are left. `bar` gets the best one dropped."""
    cdef size kept, i
    cdef double mean
    while count > room:
        mean, kept = 0, 0
        for i in range(count):
            mean += candidates[i].score / count
        for i in range(count):
            kept += candidates[i].score >= mean
        if kept == 0 or kept == count:
            break
        kept = 0
        for i in range(count):
            if candidates[i].score >= mean:
                candidates[kept] = candidates[i]
                kept += 1
            else:
                bar[0] = max(bar[0], candidates[i].score)
        count = kept
    return count
