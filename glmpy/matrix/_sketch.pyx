"""Upper bounds on every column's gradient, from a copy of the dense columns at one byte each.

With x = middle + step q + e and r = s c + d, where q and c are integers,

    |x'r - middle sum(r) - step s q'c|  <=  |e| |r| + |step q| |d|.

A column whose bound is below its penalty has a KKT residual of exactly zero. The few others
are computed in float64, so the bound changes the time and never the answer.
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcmp, memset

from glmpy.runtime._kernels cimport Bits, dot, hot, total
from glmpy.matrix._entries cimport Compressed
from glmpy.matrix._matrix cimport dense_column, sparse_dot, stored_dot
from glmpy.runtime._team cimport share

cdef double ROUNDER = 6755399441055744.0

cdef enum:
    CHUNK = 256


cdef hot largest_deviation(size n, const double* x, double middle, double* out) noexcept nogil:
    # Non-negative doubles sort as their leading bits do, and a maximum of integers vectorizes.
    cdef int32_t top = 0
    cdef Bits bits
    cdef size i
    for i in range(n):
        bits.real = fabs(x[i] - middle)
        top = max(top, <int32_t>(bits.raw >> 32))
    bits.raw = <uint64_t>(top + 1) << 32
    out[0] = bits.real if top else 0


ctypedef fused code:
    int8_t
    int16_t


# codes = round((x - middle) / step), and rest = (x - middle) / step - codes
cdef hot quantize(
    size n, const double* x, double middle, double step, code* codes, double* rest
) noexcept nogil:
    cdef double inverse = 1 / step if step > 1e-300 else 0, rounder = ROUNDER, v, nearest
    cdef size i
    for i in range(n):
        v = (x[i] - middle) * inverse
        nearest = (v + rounder) - rounder
        codes[i] = <code><int32_t>nearest
        rest[i] = v - nearest


# out_j = q_j'c for `count` columns of n codes, and up to 3 more. It may skip those `held`.
cdef hot products(
    size count, size n, const int8_t* codes, const char* held, const int16_t* c, int32_t* out
) noexcept nogil:
    cdef int32_t s0, s1, s2, s3
    cdef const int8_t* q
    cdef size i, j
    n = n // 32 * 32  # it is a multiple already; this tells the compiler
    for j in range(0, count, 4):
        q, s0, s1, s2, s3 = codes + j * n, 0, 0, 0, 0
        for i in range(0 if j + 4 <= count and memcmp(held + j, b"\1\1\1\1", 4) == 0 else n):
            s0 += <int16_t>q[i] * c[i]
            s1 += <int16_t>q[n + i] * c[i]
            s2 += <int16_t>q[2 * n + i] * c[i]
            s3 += <int16_t>q[3 * n + i] * c[i]
        out[j], out[j + 1], out[j + 2], out[j + 3] = s0, s1, s2, s3


cdef class Sketch(Task):
    """The one-byte copy of a packed matrix. Read-only once built, so fits share it."""

    def __init__(self, Matrix x, Team team):
        cdef size p = x.n_dense
        self.x = x
        self.stride = (x.n + 31) // 32 * 32
        self.reserve(&self.codes, (p + 4) * self.stride, 1)
        memset(self.codes + p * self.stride, 0, 4 * self.stride)
        self.reserve(&self.middle, p, sizeof(double))
        self.reserve(&self.step, p, sizeof(double))
        self.reserve(&self.error, p, sizeof(double))
        self.reserve(&self.norm, p, sizeof(double))
        with nogil:
            team.run(self, team.parts_for(x.n * p))

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        cdef size n = self.x.n, p = self.x.n_dense - 1, first, count, j
        cdef const double* column
        cdef double rest[CHUNK]
        cdef double reach, squares
        for j in range(1 + share(p, part, parts), 1 + share(p, part + 1, parts)):
            column = dense_column(self.x, j)
            self.middle[j] = total(n, column) / n
            largest_deviation(n, column, self.middle[j], &reach)
            self.step[j], self.norm[j] = reach / 127, reach * sqrt(n)
            squares, first = 0, 0
            while first < n:
                count = min(<size>CHUNK, n - first)
                quantize(count, column + first, self.middle[j], self.step[j],
                         self.codes + j * self.stride + first, rest)
                squares += dot(count, rest, rest)
                first += count
            memset(self.codes + j * self.stride + n, 0, self.stride - n)
            self.error[j] = self.step[j] * (sqrt(squares) + 1e-6)  # the margin covers rounding
            if team.halted(part, 4 * n):
                break
        return 0


cdef hot assemble(
    size count, const int32_t* products, const double* middle, const double* step,
    const double* error, const double* norm, const double* centre, const double* scale,
    double r_sum, double r_step, double r_norm, double r_error, double* out
) noexcept nogil:
    cdef size j
    for j in range(count):
        out[j] = scale[j] * (
            fabs(step[j] * r_step * products[j] + (middle[j] - centre[j]) * r_sum)
            + error[j] * r_norm + norm[j] * r_error
        )


cdef hot sparse_bounds(Survey s, size first, size end) noexcept nogil:
    cdef Compressed sparse = s.x.by_column
    cdef const double* r = s._r
    cdef const double* centre = s._centre
    cdef const double* scale = s._scale
    cdef double* bound = s._bound
    cdef double r_sum = s._sum
    cdef size dense = s.x.n_dense, j
    for j in range(first, end):
        # Skipping a short column would cost more, in cache misses, than it saves.
        if sparse.start[j - dense + 1] - sparse.start[j - dense] > 40 and s._held[j]:
            continue
        bound[j] = scale[j] * fabs(sparse_dot(sparse, j - dense, r) - centre[j] * r_sum)


cdef class Survey(Task):
    """One fit's pass over all columns. Without a sketch the bounds are the exact values."""

    def __init__(self, Matrix x, Sketch sketch):
        self.x, self.sketch = x, sketch
        if sketch is not None:
            self.reserve(&self._codes, sketch.stride, sizeof(int16_t))
            memset(self._codes, 0, sketch.stride * sizeof(int16_t))

    cdef int bound(
        self, Team team, const double* r, const double* centre, const double* scale,
        const char* held, double* out
    ) except -1 nogil:
        """out_j >= scale_j |(x_j - centre_j)'r|, for j > 0. It may skip the columns `held`."""
        cdef size n = self.x.n, first = 0, count
        cdef double rest[CHUNK]
        cdef double reach, squares = 0, work = self.x.stored
        self._r, self._centre, self._scale, self._bound = r, centre, scale, out
        self._held, self._sum = held, total(n, r)
        if self.sketch is not None:
            largest_deviation(n, r, 0, &reach)
            self._step = reach / min(32000, 16_000_000 // n)  # so that q'c fits in 32 bits
            while first < n:
                count = min(<size>CHUNK, n - first)
                quantize(count, r + first, 0, self._step, self._codes + first, rest)
                squares += dot(count, rest, rest)
                first += count
            self._norm, self._error = sqrt(dot(n, r, r)), self._step * sqrt(squares)
            work /= 6
        team.run(self, team.parts_for(work))
        team.halted(0, work)
        return 0

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        cdef size dense = self.x.n_dense - 1, sparse = self.x.p - self.x.n_dense, j
        cdef size first = 1 + share(dense, part, parts), end = 1 + share(dense, part + 1, parts)
        if self.sketch is not None:
            self._sketched(first, end)
        for j in range(first, end if self.sketch is None else first):
            if not self._held[j]:
                self._bound[j] = self._scale[j] * fabs(
                    stored_dot(self.x, j, self._r) - self._centre[j] * self._sum
                )
        sparse_bounds(self, 1 + dense + share(sparse, part, parts),
                      1 + dense + share(sparse, part + 1, parts))
        return 0

    cdef void _sketched(self, size first, size end) noexcept nogil:
        cdef int32_t sums[CHUNK]
        cdef size count, stride = self.sketch.stride
        while first < end:
            count = min(<size>CHUNK, end - first)
            products(count, stride, self.sketch.codes + first * stride, self._held + first,
                     self._codes, sums)
            assemble(
                count, sums, self.sketch.middle + first, self.sketch.step + first,
                self.sketch.error + first, self.sketch.norm + first,
                self._centre + first, self._scale + first,
                self._sum, self._step, self._norm, self._error, self._bound + first
            )
            first += count
