"""The working set's columns of a packed matrix, in the order that sweeps visit them.

Sparse columns are copied, without the rows of zero weight: short ones scattered over the
matrix cost a cache miss each.
"""

from libc.stdint cimport int64_t

from ._matrix cimport Compressed, dense_column


cdef class Subset(Owner):
    def __init__(self, Matrix x, WorkingSet ws, const double[::1] w):
        self.x, self.ws, self.n, self.w = x, ws, x.n, w

    cdef int follow(self) except -1 nogil:
        """Catch up with the working set."""
        cdef Column* z
        cdef size c, j
        if self._version != self.ws.version:
            self._version, self.count, self.stored, self._quads = self.ws.version, 0, 0, 0
        if self.count < self.ws.count:
            self.reserve(&self.column, self.ws.capacity, sizeof(Column))
        for c in range(self.count, self.ws.count):
            z, j = &self.column[c], self.ws.column[c]
            z[0] = Column(NULL, 0, 0, self.ws.output[c],
                          self.ws.penalty.centre[j] if j else -1, self.ws.penalty.scale[j])
            if 0 < j < self.x.n_dense:
                z.dense = dense_column(self.x, j)
            elif j and c and j == self.ws.column[c - 1]:
                z.first, z.end = (z - 1).first, (z - 1).end
            elif j:
                z.first = self._quads
                self._append(j - self.x.n_dense)
                z.end = self._quads
            self.stored += (self.n if z.dense else 4 * (z.end - z.first)) + 10  # 10 to get there
        self.count = self.ws.count
        return 0

    cdef int _append(self, size j) except -1 nogil:
        cdef const Compressed* s = &self.x.by_column
        cdef size at = 4 * self._quads, most = self._quads + (s.start[j + 1] - s.start[j]) // 4 + 1
        cdef int64_t e
        if most > self._room:
            self._room = 2 * most
            self.reserve(&self.quad, self._room, sizeof(Quad))
        for e in range(s.start[j], s.start[j + 1]):
            self.quad[at // 4].row[at % 4] = s.index[e]
            self.quad[at // 4].value[at % 4] = s.value[e]
            at += self.w[s.index[e]] > 0
        while at % 4:
            # Padding points at rows that differ between neighbours, so it chains no updates.
            self.quad[at // 4].row[at % 4], self.quad[at // 4].value[at % 4] = at % self.n, 0
            at += 1
        self._quads = at // 4
        return 0
