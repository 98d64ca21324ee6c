"""Which groups belong in the working set: those whose gradient's norm passes cutoff * l1."""

from libc.stdlib cimport free, malloc

from ._kernels cimport dot
from ._penalty cimport GRADIENT, SOLVED, Group, X


cdef size screen(Objective objective, Point point, double cutoff) except -1 nogil:
    """Check every group outside the set, at the last evaluation. Returns how many came in."""
    cdef size blocks = point.penalty.blocks, before = point.ws.groups, lane, block, c
    cdef size known = point.ws.count, p = point.penalty.p
    cdef const double* l1 = &point.penalty.l1[0]
    cdef const double* bounds
    cdef const char* held = point.ws.holds
    cdef bint simple = point.penalty.singles and not point.penalty.tied
    cdef double limit
    if before == point.penalty.groups:
        return 0
    bounds = objective.bounds(point)
    for lane in range(point.penalty.groups // blocks):
        for block in range(1, blocks):
            limit = cutoff * l1[block]
            # One test, which is seldom true, and so seldom mispredicted.
            if (simple and bounds[lane * p + block] <= limit) | held[lane * blocks + block]:
                continue
            if (
                squared_norm(objective, point, lane, block, bounds) > limit * limit
                and squared_norm(objective, point, lane, block, NULL) > limit * limit
            ):
                point.ws.add(lane * blocks + block)
    for c in range(known, point.ws.count):
        point.ws.v[GRADIENT][c] = objective.slope(point, point.ws.column[c], point.ws.output[c])
    return point.ws.groups - before


cdef inline double squared_norm(
    Objective objective, Point point, size lane, size block, const double* bounds
) noexcept nogil:
    """Of a group's bounds or, without them, of its gradient."""
    cdef size first = block, end = block + 1, i, j, k
    cdef double result = 0, g
    if not point.penalty.singles:
        first, end = point.penalty.start[block], point.penalty.start[block + 1]
    for i in range(first, end):
        j = i if point.penalty.singles else point.penalty.members[i]
        for k in range(lane, point.penalty.outputs if point.penalty.tied else lane + 1):
            g = bounds[k * point.penalty.p + j] if bounds else objective.slope(point, j, k)
            result += g * g
    return result


cdef int prune(Point point, double cutoff) except -1 nogil:
    """Drop the groups that have long been zero and are under the cutoff, if they are many."""
    cdef char* wanted = <char*>malloc(point.ws.groups + 1)
    cdef const Group* g
    cdef const double* slope
    cdef size idle = 0, i, c
    if wanted == NULL:
        raise MemoryError
    for i in range(point.ws.groups):
        g = &point.ws.group[i]
        wanted[i] = g.l1 == 0
        for c in range(g.first, g.first + g.count):
            wanted[i] |= point.ws.v[X][c] != 0 or point.ws.v[SOLVED + 2][c] != 0
        if not wanted[i]:
            slope = point.ws.v[GRADIENT] + g.first
            wanted[i] = dot(g.count, slope, slope) > (cutoff * g.l1) ** 2
        idle += not wanted[i]
    if idle > 8 + point.ws.groups // 4:
        point.ws.keep(wanted)
    free(wanted)
    return 0
