"""The Hessian of one output as a `Table`, which is mostly zeros until it is centred.

So centring moves the intercept, and that is tracked in a scalar. The state is the table's product
with the uncentred columns' displacement, then a zero, and then the intercept's displacement. The
intercept is the empty column at the place of that zero, with a centre of -1.
"""

from libc.math cimport fabs, sqrt

from glmpy.penalty._penalty cimport WorkingSet, clip
from glmpy.runtime._kernels cimport LANES, ZEROS, Combination, across, add_term, begin, fill
from glmpy.runtime._kernels cimport finish, hot, lanes, pick

cdef double CANCELLED = 1e-14  # of a sum of squares: the least that centring can be said to leave
cdef double ROUNDING = 1e-9  # between the sums of an indicator and of its square
cdef double MOST_STRETCH = 100  # of a curvature; past it a new table is due
# Rows of a factor: past the first, products are cheaper, unless a fit needs its last digits.
cdef size LARGEST_FACTOR = 100, LARGEST_UNPENALIZED = 400
cdef double SCATTERED = 5  # the cost of an entry of the tail, in entries of the head


cdef hot add_columns(
    TableModel m, double* state, const size* coordinates, size count, const double* v,
    double* tail
) noexcept nogil:
    """Given `tail`, it leaves out the products within the tail, and puts their weights there."""
    cdef const Coordinate* z
    cdef Combination wide, head
    cdef double u
    cdef size i
    begin(&wide, m._order, state)
    begin(&head, m._depth, state)
    for i in range(count):
        if v[i] == 0:
            continue
        z = &m._coordinate[coordinates[i]]
        u = v[i] * z.scale
        state[m._order + 1] -= u * z.centre
        if z.place < m._depth:
            add_term(&wide, u, m._wide + z.place * m._order)
        elif z.place < m._order:
            add_term(&head, u, m._head + z.place * m._depth)
            if tail == NULL:
                add_tail(m, state, z.place, u)
            else:
                tail[z.place - m._depth] = u
    finish(&wide)
    finish(&head)


# Those products, which take half as long to gather as to scatter
cdef hot gather_tail(TableModel m, const double* tail, double* state) noexcept nogil:
    cdef const int32_t* index = m._index
    cdef const double* value = m._value
    cdef size e, end, j
    cdef lanes sums
    cdef double rest
    for j in range(m._order - m._depth):
        e, end, sums, rest = m._start[j], m._start[j + 1], ZEROS, 0
        while e + LANES <= end:
            sums += (<const lanes*>(value + e))[0] * pick(tail, index + e)
            e += LANES
        for e in range(e, end):
            rest += value[e] * tail[index[e]]
        state[m._depth + j] += across(sums) + rest


cdef class TableModel(HessianModel):
    def __init__(self, WorkingSet ws):
        self.ws, self.explicit, self.tabled = ws, True, True

    cdef int use(self, table) except -1:
        cdef const double[:, ::1] head = table.head, wide = table.wide
        cdef const int32_t[::1] start = table.tail.indptr, index = table.tail.indices
        cdef const double[::1] value = table.tail.data
        cdef const size[::1] place = table.place
        cdef Coordinate* z
        cdef size c, j
        self._table, self._start = table, &start[0]
        self._head, self._wide = &head[0, 0], &wide[0, 0]
        if value.shape[0]:
            self._index, self._value = &index[0], &value[0]
        self._order, self._depth = head.shape[0], head.shape[1]
        self.work = 2 * self._order * self._depth + SCATTERED * (value.shape[0] + 8 * self._order)
        self._resize(self._order + 2)
        self.reserve(&self._tail, self._order, sizeof(double))
        self.reserve(&self._coordinate, self.ws.capacity, sizeof(Coordinate))
        for c in range(self.ws.count):
            z, j = &self._coordinate[c], self.ws.column[c]
            z.place = place[j] if j else self._order
            z.centre = self.ws.penalty.centre[j] if j else -1
            z.tilt = self._raw(z.place, 0) - z.centre * self._raw(0, 0)
        self.rescale()
        return 0

    cdef void rescale(self) noexcept nogil:
        """Stretch each indicator to its curvature in `levels`.

        A thin level's differs between folds, and changes fast along a path, while the rest of the
        table stays good. But that bends the directions in which factors are redundant, and with no
        penalty a step would run off along them.
        """
        cdef bint penalized = self.ws.a1 + self.ws.a2 > 0
        cdef bint stretches = penalized and self.levels != NULL
        cdef Coordinate* z
        cdef double square
        cdef size c, j
        self.largest_factor = LARGEST_FACTOR if penalized else LARGEST_UNPENALIZED
        for c in range(self.ws.count):
            z, j = &self._coordinate[c], self.ws.column[c]
            z.scale, square = self.ws.penalty.scale[j], self._raw(z.place, z.place)
            if stretches and fabs(self._raw(z.place, 0) - square) < ROUNDING * square:
                z.scale *= sqrt(clip(self.levels[j] / square, 1 / MOST_STRETCH, MOST_STRETCH))
            self.diagonal[c] = max(self.entry(c, c), CANCELLED * z.scale * z.scale * square)

    cdef double _raw(self, size a, size b) noexcept nogil:
        a, b = max(a, b), min(a, b)
        if a == self._order:
            return 0
        if b < self._depth:
            return self._head[a * self._depth + b]
        a, b = a - self._depth, b - self._depth
        cdef size low = self._start[a], high = self._start[a + 1], middle
        while low < high:
            middle = (low + high) // 2
            if self._index[middle] == b:
                return self._value[middle]
            low, high = (middle + 1, high) if self._index[middle] < b else (low, middle)
        return 0

    cdef double entry(self, size a, size b) noexcept nogil:
        cdef const Coordinate* y = &self._coordinate[a]
        cdef const Coordinate* z = &self._coordinate[b]
        return y.scale * z.scale * (
            self._raw(y.place, z.place) - y.centre * (z.tilt + z.centre * self._head[0])
            - z.centre * y.tilt
        )

    cdef void add(
        self, double* state, const size* coordinates, size count, const double* v
    ) noexcept nogil:
        cdef size moved = 0, i
        for i in range(count):
            moved += v[i] != 0
        if 2 * moved < self._order:
            add_columns(self, state, coordinates, count, v, NULL)
            return
        fill(self._order - self._depth, 0, self._tail)
        add_columns(self, state, coordinates, count, v, self._tail)
        gather_tail(self, self._tail, state)

    cdef void read(
        self, const double* state, const size* coordinates, size count, double* out
    ) noexcept nogil:
        cdef size i
        for i in range(count):
            out[i] = table_slope(self, state, coordinates[i])

    cdef double bound(self, size first, size count) noexcept nogil:
        """Gershgorin's, on the uncentred columns if that is less: they are mostly disjoint."""
        cdef double raw = 0, trace = 0, away = 0, row, corner = self._raw(0, 0)
        cdef const Coordinate* z = self._coordinate + first
        cdef size a, b
        for a in range(count):
            trace += self.diagonal[first + a]
            away += (z[a].scale * z[a].tilt) ** 2 / corner
            row = 0
            for b in range(count):
                row += z[a].scale * z[b].scale * fabs(self._raw(z[a].place, z[b].place))
            raw = max(raw, row)
        return min(trace, raw + away)
