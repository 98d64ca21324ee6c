"""The working set's columns of a packed matrix, in the order that sweeps visit them.

Sparse columns are copied: short ones scattered over the matrix cost a cache miss each.
"""

from libc.stdint cimport int64_t

from ._matrix cimport Compressed, dense_column


cdef class Subset(Owner):
    def __init__(self, Matrix x, WorkingSet ws):
        self.x, self.ws, self.n = x, ws, x.n

    cdef int follow(self) except -1 nogil:
        """Catch up with the working set."""
        cdef const Compressed* s = &self.x.by_column
        cdef Column* z
        cdef Quad* q
        cdef int64_t first, length, e
        cdef size c, j
        if self._version != self.ws.version:
            self._version, self.count, self.stored, self._quads = self.ws.version, 0, 0, 0
        if self.count < self.ws.count:
            self.reserve(&self.column, self.ws.capacity, sizeof(Column))
        for c in range(self.count, self.ws.count):
            z, j, length = &self.column[c], self.ws.column[c], 0
            z[0] = Column(NULL, 0, 0, self.ws.output[c],
                          self.ws.penalty.centre[j] if j else -1, self.ws.penalty.scale[j])
            if 0 < j < self.x.n_dense:
                z.dense, length = dense_column(self.x, j), self.n
            elif j and c and j == self.ws.column[c - 1]:
                z.first, z.end = (z - 1).first, (z - 1).end
                length = 4 * (z.end - z.first)
            elif j:
                first = s.start[j - self.x.n_dense]
                length = s.start[j - self.x.n_dense + 1] - first
                z.first, z.end = self._quads, self._quads + (length + 3) // 4
                self._quads = z.end
                if self._quads > self._room:
                    self._room = 2 * self._quads
                    self.reserve(&self.quad, self._room, sizeof(Quad))
                for e in range(4 * (z.end - z.first)):
                    q = &self.quad[z.first + e // 4]
                    q.row[e % 4] = s.index[first + e] if e < length else e % self.n
                    q.value[e % 4] = s.value[first + e] if e < length else 0
            self.stored += length + 10  # and the cost of getting to a column
        self.count = self.ws.count
        return 0
