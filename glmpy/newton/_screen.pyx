"""Which groups belong in the working set. A group's score is its gradient's norm over its factor.

The strong rule wants those whose score passes `cutoff`. On correlated columns that is nearly all,
so only the best are taken: about as many as are non-zero already.
"""

from libc.math cimport INFINITY, fabs

from glmpy.runtime._kernels cimport hot
from glmpy.penalty._penalty cimport BETA, GRADIENT, SOLVED, SOLVED_GRADIENT, WorkingSet
from glmpy.penalty._penalty cimport block_start, group_score, member

cdef double STAYS = 0.95  # of the cutoff: a member so near it would soon be back


cdef hot mark_used(WorkingSet ws, double* score) noexcept nogil:
    cdef const double* x = ws.v[BETA]
    cdef const double* earlier = ws.v[SOLVED + 2]
    cdef size i, c
    if ws.scalar:
        for c in range(ws.count):
            score[c] = INFINITY if (x[c] != 0) | (earlier[c] != 0) else score[c]
        return
    for i in range(ws.groups):
        for c in range(ws.group[i].first, ws.group[i].first + ws.group[i].count):
            score[i] = INFINITY if x[c] != 0 or earlier[c] != 0 else score[i]


cdef class Screen(Owner):
    def __init__(self, Objective objective, Point point):
        self.objective, self.point = objective, point
        self.reserve(&self._slopes, point.penalty.p * point.penalty.outputs, sizeof(double))

    cdef size admit(self, bint limited) except -1 nogil:
        """Check every group outside the set, at the last evaluation. Returns how many came in.

        Unless `limited`, all over the cutoff do. Afterwards `complete` says whether all
        that violate the KKT conditions are in.
        """
        cdef size groups = self.point.ws.groups, known = self.point.ws.count, room = 64, count, c
        cdef const double* score
        cdef int age
        self.complete, self._bar = True, 0
        if groups == self.point.penalty.groups:
            return 0
        count = self._collect()
        score = self._idle_scores()
        for c in range(groups):  # members at zero compete for the room too
            self._candidates[count] = Candidate(self.point.ws.group[c].id, score[c])
            count += (self.cutoff < score[c]) & (score[c] < INFINITY)
            room += score[c] == INFINITY
        if self.cutoff > 0 and limited:
            count = keep_best(self._candidates, count, room, &self._bar)
        self.complete = self._bar <= self.point.ws.a1
        for c in range(count):
            self.point.ws.add(self._candidates[c].id)
        for c in range(known, self.point.ws.count):
            for age in range(5):  # the past too, from which the next solution is extrapolated
                self.point.ws.v[SOLVED_GRADIENT + age - 1 if age else GRADIENT][c] = (
                    self.objective.slope(
                        self.point, self.point.ws.column[c], self.point.ws.output[c], age
                    )
                )
        return self.point.ws.groups - groups

    cdef size _collect(self) except -1 nogil:
        """List the outsiders over the cutoff. A bound serves as the score unless it violates."""
        cdef size blocks = self.point.penalty.blocks, p = self.point.penalty.p, count = 0
        cdef const double* l1 = &self.point.penalty.l1[0]
        cdef const double* bounds = self.objective.bounds(self.point)
        cdef const char* held = self.point.ws.holds
        cdef bint simple = self.point.ws.scalar
        cdef double cutoff = self.cutoff, score
        cdef size lane, block
        self.reserve(&self._candidates, self.point.penalty.groups + 1, sizeof(Candidate))
        for lane in range(self.point.penalty.groups // blocks):
            for block in range(1, blocks):
                # One test, which seldom fails and so is seldom mispredicted.
                if held[lane * blocks + block] | (
                    simple and bounds[lane * p + block] <= cutoff * l1[block]
                ) or l1[block] == 0:
                    continue
                score = group_score(self.point.penalty, lane, block, bounds)
                if not (score <= cutoff or score <= self.point.ws.a1):
                    score = self._exact_score(lane, block)
                if score > cutoff:
                    self._candidates[count] = Candidate(lane * blocks + block, score)
                    count += 1
        return count

    cdef double _exact_score(self, size lane, size block) noexcept nogil:
        cdef size first = block_start(self.point.penalty, block), p = self.point.penalty.p, i, j, k
        for k in range(lane, lane + self.point.penalty.width):
            for i in range(first, block_start(self.point.penalty, block + 1)):
                j = member(self.point.penalty, i)
                self._slopes[k * p + j] = self.objective.slope(self.point, j, k, 0)
        return group_score(self.point.penalty, lane, block, self._slopes)

    cdef const double* _idle_scores(self) noexcept nogil:
        """Each member's score, or infinity if it is unpenalized or has lately been non-zero."""
        cdef double* score = <double*>self.point.ws.scores(self.point.ws.v[GRADIENT])
        mark_used(self.point.ws, score)
        return score

    cdef double steepest(self) except? -1 nogil:
        """The largest gradient of a column of unit size that its limits let it follow."""
        cdef double result = 0, slope
        cdef size j, k
        for k in range(self.point.penalty.outputs):
            for j in range(1, self.point.penalty.p):
                slope = self.objective.slope(self.point, j, k, 0)
                if not self.point.penalty.bounded or (
                    self.point.penalty.lower[k, j] if slope > 0 else self.point.penalty.upper[k, j]
                ):
                    result = max(result, fabs(slope) / self.point.penalty.unit[j])
        return result

    cdef int prune(self) except -1 nogil:
        """Drop the members that would not be admitted now, if they are many."""
        cdef size groups = self.point.ws.groups, idle = 0, i
        cdef double least = max(STAYS * self.cutoff, min(self._bar, self.point.ws.a1))
        cdef const double* score = self._idle_scores()
        cdef char* wanted
        self.reserve(&self._wanted, self.point.ws.capacity, 1)
        wanted = self._wanted
        for i in range(groups):
            wanted[i] = score[i] > least
            idle += not score[i] > least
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
