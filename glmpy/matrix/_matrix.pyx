"""The solver's view of a design: the intercept, then dense, sparse and coded columns."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int32_t

from glmpy.matrix cimport _entries as entries
from glmpy.runtime._blas cimport gemm
from glmpy.runtime._kernels cimport (
    Combination,
    Dots,
    add_dot,
    add_term,
    begin,
    begin_dots,
    fill,
    finish,
    finish_dots,
    hot,
    total,
    weighted_moments,
)
from glmpy.runtime._team cimport Task, Team, share

import numpy as np

cdef double ONE = 1

cdef enum:
    TILE = 1024
    FEW = 16
    LINE = 64  # bytes, of cache


cdef inline double* aligned(const double* table) noexcept nogil:
    return <double*>((<size_t>table + LINE - 1) // LINE * LINE)


cdef hot gather(
    const floating* x, size step, double shift,
    const size* rows, size count, const double* scale, double* out
) noexcept nogil:
    cdef size i
    if rows != NULL:
        for i in range(count):
            out[i] = x[rows[i] * step] - shift
    elif step != 1:
        for i in range(count):
            out[i] = x[i * step] - shift
    else:
        for i in range(count):
            out[i] = x[i] - shift
    if scale != NULL:
        for i in range(count):
            out[i] *= scale[i]


cdef Compressed compressed(matrix, list keep):
    cdef const int64_t[::1] start = matrix.indptr.astype(np.int64, copy=False)
    cdef const int32_t[::1] index = np.ascontiguousarray(matrix.indices, dtype=np.int32)
    cdef const double[::1] value = np.ascontiguousarray(matrix.data, dtype=np.float64)
    keep.append((start, index, value))
    if value.shape[0] == 0:
        return Compressed(&start[0], NULL, NULL, matrix.shape[1], 0)
    return Compressed(&start[0], &index[0], &value[0], matrix.shape[1], 0)


cdef size sorted_values(Matrix x, size j, const size[::1] rows, double* out) noexcept nogil:
    """Returns how many there are."""
    cdef size count = min(rows.shape[0], <size>FEW), i, k
    x.read(j, &rows[0], 0, count, NULL, out)
    for i in range(1, count):
        for k in range(i, 0, -1):
            out[k - 1], out[k] = min(out[k - 1], out[k]), max(out[k - 1], out[k])
    return count


cdef class Matrix(Owner):
    """Columns read in place from float32 or float64 blocks of any strides, less their shifts.

    Column 0 is all ones. The sparse columns come as CSC, CSR or both, according to the
    products that are wanted, and `codes` as `Coded.arrays`. Most products need the dense columns
    `packed`.
    """

    def __init__(self, size n, blocks, csc=None, csr=None, codes=None):
        cdef const int32_t[:, ::1] table
        cdef Py_buffer view
        cdef size j = 1, k
        self._keep = [blocks]
        self.n = n
        self.p = self.n_dense = 1 + sum([block.shape[1] for block in blocks])
        self.stored = n * self.n_dense
        self.reserve(&self.dense, self.n_dense, sizeof(Dense))
        self.dense[0] = Dense(<const char*>&ONE, 0, False, 0)
        for block in blocks:
            PyObject_GetBuffer(block, &view, PyBUF_STRIDES)
            for k in range(view.shape[1]):
                self.dense[j + k] = Dense(
                    <const char*>view.buf + k * view.strides[1],
                    view.strides[0] // view.itemsize, view.itemsize == 4, 0
                )
            j += view.shape[1]
            if len(blocks) == 1 and view.itemsize == 8:
                self.block = <const double*>view.buf if block.flags.f_contiguous else NULL
                self.row_major = <const double*>view.buf if block.flags.c_contiguous else NULL
            PyBuffer_Release(&view)
        if csc is not None:
            self.by_column = compressed(csc, self._keep)
        if csr is not None:
            self.by_row = compressed(csr, self._keep)
        sparse = csr if csc is None else csc
        if sparse is not None:
            self.p += sparse.shape[1]
            self.stored += sparse.nnz
        self.first_coded = self.p
        if codes is not None:
            table, self._edges, self.steps = codes
            self.n_steps = self.steps.shape[0]
            self._keep.append(table)
            self.coded = Compressed(NULL, NULL, NULL, self._edges[table.shape[1]], table.shape[1])
            if n:
                self.coded.index = &table[0, 0]
            self.p += self.coded.width
            self.stored += n * table.shape[1]

    # Entries are multiplied through a table: see `_entries`. b and g are [fit, column].

    cdef size table_size(self, size fits) noexcept nogil:
        cdef size room = entries.table_size(&self.by_row, fits) + LINE // 8
        return room + entries.table_size(&self.coded, fits)

    cdef void spread(self, size fits, const double* b, double* table) noexcept nogil:
        table = aligned(table)
        entries.spread(&self.by_row, fits, b + self.n_dense, self.p, table)
        table += entries.table_size(&self.by_row, fits)
        entries.spread(&self.coded, fits, b + self.first_coded, self.p, table)
        for k in range(self.n_steps):
            entries.accumulate(&self.coded, fits, self.steps[k, 0], self.steps[k, 1], False, table)

    cdef void collect(self, size fits, double* table, double* g) noexcept nogil:
        """It spoils the table."""
        table = aligned(table)
        entries.collect(&self.by_row, fits, table, g + self.n_dense, self.p)
        table += entries.table_size(&self.by_row, fits)
        for k in range(self.n_steps):
            entries.accumulate(&self.coded, fits, self.steps[k, 0], self.steps[k, 1], True, table)
        entries.collect(&self.coded, fits, table, g + self.first_coded, self.p)

    cdef void times(
        self, size first, size count, size fits, const double* b, const double* table,
        double* eta, size ld
    ) noexcept nogil:
        """eta[fit, row] += Xb without the intercept, over `count` rows from `first`."""
        cdef size p = self.p, dense = self.n_dense, used = 0, j, k
        cdef Combination sum
        for k in range(fits):
            for j in range(1, dense):
                used += b[k * p + j] != 0
        # BLAS first copies the block, which pays only if each column is used several times.
        if used > dense * (2 + fits / 3.0):
            gemm(b"NN", count, fits, dense - 1, self.block + first, self.n, b + 1, p, 1, eta, ld)
        else:
            for k in range(fits):
                begin(&sum, count, eta + k * ld)
                for j in range(1, dense):
                    if b[k * p + j] != 0:
                        add_term(&sum, b[k * p + j], dense_column(self, j) + first)
                finish(&sum)
        table = aligned(table)
        entries.times(&self.by_row, first, count, fits, table, eta, ld)
        table += entries.table_size(&self.by_row, fits)
        entries.times(&self.coded, first, count, fits, table, eta, ld)

    cdef void transpose_times(
        self, size first, size count, size fits, const double* r, size ld, double* g,
        double* table
    ) noexcept nogil:
        """Add X'r to g for the dense columns, and to the table for the others."""
        cdef size p = self.p, dense = self.n_dense, j, k
        cdef Dots dots
        for k in range(fits):
            g[k * p] += total(count, r + k * ld)
        if fits > 3 and dense > 1:
            gemm(b"TN", dense - 1, fits, count, self.block + first, self.n, r, ld, 1, g + 1, p)
        else:
            for k in range(fits):
                begin_dots(&dots, count, r + k * ld)
                for j in range(1, dense):
                    add_dot(&dots, dense_column(self, j) + first, g + k * p + j)
                finish_dots(&dots)
        table = aligned(table)
        entries.transpose_times(&self.by_row, first, count, fits, r, ld, table)
        table += entries.table_size(&self.by_row, fits)
        entries.transpose_times(&self.coded, first, count, fits, r, ld, table)

    def products(self, const double[:, ::1] b, Team team):
        """eta[fit, row] = Xb."""
        cdef Products task = Products(self)
        task.b, task.out = b, np.empty((self.n, b.shape[0]), order="F")
        if task.out.size:
            task.reserve(&task.table, self.table_size(b.shape[0]), sizeof(double))
            self.spread(b.shape[0], &b[0, 0], task.table)
            task.launch(team, self.stored * (1 + b.shape[0] / 3.0))
        return task.out.base.T

    def transpose_products(self, const double[:, ::1] r, Team team):
        """g[fit, column] = X'r."""
        cdef size fits = r.shape[0]
        cdef double[:, ::1] g = np.zeros((fits, self.p))
        cdef double[::1] table = np.zeros(self.table_size(fits))
        with nogil:
            self.transpose_times(0, self.n, fits, &r[0, 0], self.n, &g[0, 0], &table[0])
            self.collect(fits, &table[0], &g[0, 0])
        return g.base

    cdef void read(
        self, size j, const size* rows, size first, size count, const double* scale, double* out
    ) noexcept nogil:
        """out = scale * x_j, over rows[first:first + count], or that range itself if no rows."""
        cdef int64_t e
        cdef size factor = 0, stop, code, i
        if j >= self.first_coded:
            j -= self.first_coded
            while self._edges[factor + 1] <= j:
                factor += 1
            stop = j + 1
            for i in range(self.n_steps):
                if self.steps[i, 0] <= j < self.steps[i, 1]:
                    stop = self.steps[i, 1]
            for i in range(count):
                code = self.coded.index[(first + i) * self.coded.per_row + factor]
                out[i] = (j <= code < stop) * (1 if scale == NULL else scale[i])
            return
        if j >= self.n_dense:
            fill(count, 0, out)
            j -= self.n_dense
            for e in range(self.by_column.start[j], self.by_column.start[j + 1]):
                i = self.by_column.index[e] - first
                if 0 <= i < count:
                    out[i] = self.by_column.value[e] * (1 if scale == NULL else scale[i])
            return
        self.read_less(j, self.dense[j].shift, rows, first, count, scale, out)

    cdef void read_less(
        self, size j, double shift, const size* rows, size first, size count, const double* scale,
        double* out
    ) noexcept nogil:
        """As `read` for a dense column, with another shift."""
        cdef const Dense* column = &self.dense[j]
        cdef const char* data = column.data
        if rows == NULL:
            data += first * column.step * (4 if column.single else 8)
        else:
            rows += first
        if column.single:
            gather(<const float*>data, column.step, shift, rows, count, scale, out)
        else:
            gather(<const double*>data, column.step, shift, rows, count, scale, out)

    cdef const double* view(
        self, size j, const size* rows, size first, size count, double* buffer
    ) noexcept nogil:
        """As `read` for a dense column, but where the values lie if they need no change."""
        cdef const Dense* column = &self.dense[j]
        if rows == NULL and column.step == 1 and not column.single and column.shift == 0:
            return <const double*>column.data + first
        self.read(j, rows, first, count, NULL, buffer)
        return buffer

    def typical(self, const size[::1] rows):
        """Each dense column's median over a few rows."""
        cdef double[::1] middle = np.zeros(self.n_dense)
        cdef double values[FEW]
        for j in range(1, self.n_dense):
            middle[j] = values[sorted_values(self, j, rows, values) // 2]
        return middle.base

    def is_far(self, const size[::1] rows):
        """Whether some dense column's median over two or more rows is 10 times their range.

        Centring such a column implicitly would lose digits.
        """
        cdef double values[FEW]
        cdef size count, j
        for j in range(1, self.n_dense):
            self.read(j, &rows[0], 0, 2, NULL, values)
            if fabs(values[0]) <= 9 * fabs(values[0] - values[1]):
                continue  # whatever the other rows hold
            count = sorted_values(self, j, rows, values)
            if fabs(values[count // 2]) > 10 * (values[count - 1] - values[0]):
                return True
        return False

    def shift_by(self, const double[::1] shift):
        """From now on, subtract `shift[j]` from dense column j."""
        for j in range(1, self.n_dense):
            self.dense[j].shift = shift[j]
        self.block = self.row_major = NULL

    @property
    def is_packed(self):
        return self.block != NULL or self.n_dense == 1

    def packed(self, Team team):
        """The shifted dense columns as one Fortran-ordered float64 array."""
        cdef Packing task = Packing(self)
        task.out = np.empty((self.n, self.n_dense - 1), order="F")
        task.launch(team)
        return task.out.base

    def moments(self, const double[::1] w, size anchor, Team team):
        """The mean and variance of each column but the coded, under weights that sum to 1.

        Sums are taken about the value in row `anchor`, which must have weight, so that a column
        that is constant where w > 0 has a variance of exactly 0.
        """
        cdef Moments task = Moments(self)
        task.w, task.anchor = w, anchor
        task.out = np.zeros((2, self.first_coded), order="F")
        task.launch(team)
        return task.out.base

    def eta(self, const size[::1] rows, const size[::1] columns, const double[:, ::1] b, Team team):
        """(X[rows, columns] b)' for ascending dense columns; all rows if `rows` is None."""
        cdef Eta task = Eta(self)
        task.count = self.n if rows is None else rows.shape[0]
        task.columns, task.b = columns, b
        task.out = np.zeros((task.count, b.shape[1]), order="F")
        if task.out.size and columns.shape[0]:
            if rows is not None:
                task.rows = &rows[0]
            task.reserve(&task.tiles, team.members * task.width() * TILE, sizeof(double))
            task.launch(team, task.count * columns.shape[0])
        return task.out.base.T


cdef class MatrixTask(Task):
    cdef Matrix x
    cdef double[::1, :] out

    def __init__(self, Matrix x):
        self.x = x

    cdef int launch(self, Team team, double work=-1) except -1:
        cdef int parts = team.parts_for(self.x.stored if work < 0 else work)
        with nogil:
            team.run(self, parts)
        return 0


cdef class Packing(MatrixTask):
    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        # Tiles of rows, so that a row-major source is read from cache.
        cdef size n = self.x.n, p = self.x.n_dense - 1, first = 0, count, j
        cdef size left = share(p, part, parts), right = share(p, part + 1, parts)
        while first < n and not team.halted(part, TILE * p):
            count = min(<size>TILE, n - first)
            for j in range(left, right):
                self.x.read(j + 1, NULL, first, count, NULL, &self.out[first, j])
            first += count
        return 0


cdef class Moments(MatrixTask):
    cdef const double[::1] w
    cdef size anchor

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        cdef size n = self.x.n, dense = self.x.n_dense, weighted_rows = 0, first = 0, count, j
        cdef size left = 1 + share(self.x.first_coded - 1, part, parts)
        cdef size right = 1 + share(self.x.first_coded - 1, part + 1, parts)
        cdef double centre
        # Tiles of rows, so that a row-major source is read from cache; long runs otherwise.
        cdef size step = 16 * TILE if self.x.dense[dense - 1].step == 1 else TILE
        while first < n and not team.halted(part, step * (right - left)):
            count = min(step, n - first)
            for j in range(left, min(right, dense)):
                self.add_dense(j, first, count, &self.out[0, j])
            first += count
        for j in range(n if right > dense else 0):
            weighted_rows += self.w[j] > 0
        for j in range(left, right):
            if j < dense:
                self.x.read(j, NULL, self.anchor, 1, NULL, &centre)
            else:
                centre = self.sparse_sums(j - dense, weighted_rows, &self.out[0, j])
            self.out[1, j] = max(0, self.out[1, j] - self.out[0, j] * self.out[0, j])
            self.out[0, j] += centre
        return 0

    cdef void add_dense(self, size j, size first, size count, double* sums) noexcept nogil:
        cdef double tile[16 * TILE]
        cdef double partial[2]
        cdef double centre
        self.x.read(j, NULL, self.anchor, 1, NULL, &centre)
        weighted_moments(
            count, self.x.view(j, NULL, first, count, tile), centre, &self.w[first], partial
        )
        sums[0] += partial[0]
        sums[1] += partial[1]

    cdef double sparse_sums(self, size j, size weighted_rows, double* sums) noexcept nogil:
        cdef const Compressed* s = &self.x.by_column
        cdef double centre = 0, zeros = 1, w, d
        cdef int64_t e
        for e in range(s.start[j], s.start[j + 1]):
            if s.index[e] == self.anchor:
                centre = s.value[e]
        sums[0] = sums[1] = 0
        for e in range(s.start[j], s.start[j + 1]):
            w, d = self.w[s.index[e]], s.value[e] - centre
            sums[0] += w * d
            sums[1] += w * d * d
            zeros -= w
            weighted_rows -= w > 0
        if weighted_rows > 0:
            sums[0] -= zeros * centre
            sums[1] += zeros * centre * centre
        return centre


cdef class Products(MatrixTask):
    cdef const double[:, ::1] b
    cdef double* table

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        cdef size first = share(self.x.n, part, parts), end = share(self.x.n, part + 1, parts)
        cdef size fits = self.b.shape[0], count, k
        while first < end and not team.halted(part, TILE * fits * self.x.stored / self.x.n):
            count = min(<size>TILE, end - first)
            for k in range(fits):
                fill(count, self.b[k, 0], &self.out[first, k])
            self.x.times(first, count, fits, &self.b[0, 0], self.table, &self.out[first, 0],
                         self.x.n)
            first += count
        return 0


cdef class Eta(MatrixTask):
    cdef const size* rows
    cdef size count
    cdef const size[::1] columns
    cdef const double[:, ::1] b
    cdef double* tiles

    cdef size width(self) noexcept nogil:
        return min(self.columns.shape[0], 64)

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        cdef size first = share(self.count, part, parts), end = share(self.count, part + 1, parts)
        cdef size m = self.columns.shape[0], count, left, width, j
        cdef double* tile = self.tiles + part * self.width() * TILE
        cdef bint by_rows = (
            self.x.row_major and not self.rows and self.b.shape[1] == 1 and m + 1 == self.x.n_dense
        )
        while first < end and not team.halted(part, TILE * m * (1 + self.b.shape[1] / 8)):
            count = min(<size>TILE, end - first)
            left = 0
            if by_rows:
                left = m
                for j in range(first, first + count):
                    self.out[j, 0] = dot(m, self.x.row_major + j * m, &self.b[0, 0])
            while left < m:
                width = min(self.width(), m - left)
                if self.b.shape[1] == 1:
                    self.combine(first, count, left, width, tile)
                else:
                    for j in range(width):
                        self.x.read(
                            self.columns[left + j], self.rows, first, count, NULL, tile + j * count
                        )
                    gemm(b"NT", count, self.b.shape[1], width, tile, count,
                         &self.b[left, 0], self.b.shape[1], 1, &self.out[first, 0], self.count)
                left += width
            first += count
        return 0

    cdef void combine(
        self, size first, size count, size left, size width, double* tile
    ) noexcept nogil:
        """One coefficient vector, for which BLAS would only add a copy."""
        cdef Combination sum
        cdef size j
        begin(&sum, count, &self.out[first, 0])
        for j in range(left, left + width):
            add_term(&sum, self.b[j, 0], self.x.view(
                self.columns[j], self.rows, first, count, tile + (j - left) * count
            ))
        finish(&sum)
