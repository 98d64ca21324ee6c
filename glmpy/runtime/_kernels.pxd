# Short loops that the compiler vectorizes. A function that returns `hot` is built twice on
# x86-64 glibc, with and without AVX2, and the loader picks one; a `wide` one, whose arithmetic
# outweighs its loads, with AVX-512 too. The compiler may not reorder
# additions, so sums are written over `lanes`, a few doubles side by side.

from cython cimport floating
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint64_t

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__clang__) && __clang_major__ >= 14
    #define GLMPY_HOT __attribute__((target_clones("avx2", "default")))
    #define GLMPY_WIDE __attribute__((target_clones("avx512f", "avx2", "default")))
    #elif defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
    #define GLMPY_HOT __attribute__((target_clones("arch=x86-64-v3", "default")))
    #define GLMPY_WIDE __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
    #else
    #define GLMPY_HOT
    #define GLMPY_WIDE
    #endif
    #ifdef __GNUC__
    typedef double glmpy_lanes __attribute__((vector_size(32), aligned(8), may_alias));
    #define GLMPY_ACROSS(v) (((v)[0] + (v)[2]) + ((v)[1] + (v)[3]))
    typedef float glmpy_singles __attribute__((vector_size(32), aligned(4), may_alias));
    #define GLMPY_FOLD(v, i) ((v)[i] + (v)[i + 4])
    #define GLMPY_ACROSS_SINGLES(v) \
        ((GLMPY_FOLD(v, 0) + GLMPY_FOLD(v, 2)) + (GLMPY_FOLD(v, 1) + GLMPY_FOLD(v, 3)))
    #define GLMPY_PICK(v, i) ((glmpy_lanes){(v)[(i)[0]], (v)[(i)[1]], (v)[(i)[2]], (v)[(i)[3]]})
    #else
    typedef double glmpy_lanes;
    typedef float glmpy_singles;
    #define GLMPY_ACROSS(v) (v)
    #define GLMPY_ACROSS_SINGLES(v) (v)
    #define GLMPY_PICK(v, i) ((v)[*(i)])
    #endif
    static const glmpy_lanes glmpy_zeros = {0};
    static const glmpy_singles glmpy_no_singles = {0};
    """
    ctypedef void hot "GLMPY_HOT void"
    ctypedef void wide "GLMPY_WIDE void"
    ctypedef double lanes "glmpy_lanes"
    const lanes ZEROS "glmpy_zeros"
    const Py_ssize_t LANES "((Py_ssize_t)(sizeof(glmpy_lanes) / 8))"
    double across "GLMPY_ACROSS"(lanes v) noexcept nogil
    lanes pick "GLMPY_PICK"(const double* v, const int32_t* places) noexcept nogil
    ctypedef float singles "glmpy_singles"
    const singles NO_SINGLES "glmpy_no_singles"
    const Py_ssize_t SINGLES "((Py_ssize_t)(sizeof(glmpy_singles) / 4))"
    float across_singles "GLMPY_ACROSS_SINGLES"(singles v) noexcept nogil
    bint unlikely(bint condition) noexcept nogil  # Cython's own macro

ctypedef Py_ssize_t size

cdef union Bits:
    double real
    uint64_t raw


cdef inline hot _dot(size n, const double* x, const double* y, double* out) noexcept nogil:
    cdef const lanes* u = <const lanes*>x
    cdef const lanes* v = <const lanes*>y
    cdef lanes a = ZEROS, b = ZEROS, c = ZEROS, d = ZEROS
    cdef size count = n // LANES, i
    cdef double rest = 0
    for i in range(count // 4):
        a += u[4 * i] * v[4 * i]
        b += u[4 * i + 1] * v[4 * i + 1]
        c += u[4 * i + 2] * v[4 * i + 2]
        d += u[4 * i + 3] * v[4 * i + 3]
    for i in range(count // 4 * 4, count):
        a += u[i] * v[i]
    for i in range(count * LANES, n):
        rest += x[i] * y[i]
    a = (a + b) + (c + d)
    out[0] = across(a) + rest


cdef inline double dot(size n, const double* x, const double* y) noexcept nogil:
    cdef double result
    _dot(n, x, y, &result)
    return result


cdef inline hot _dot4(size n, const double** x, const double* y, double** out) noexcept nogil:
    cdef const lanes* v = <const lanes*>y
    cdef lanes a = ZEROS, b = ZEROS, c = ZEROS, d = ZEROS
    cdef size i, k
    for i in range(n // LANES):
        a += (<const lanes*>x[0])[i] * v[i]
        b += (<const lanes*>x[1])[i] * v[i]
        c += (<const lanes*>x[2])[i] * v[i]
        d += (<const lanes*>x[3])[i] * v[i]
    out[0][0] += across(a)
    out[1][0] += across(b)
    out[2][0] += across(c)
    out[3][0] += across(d)
    for i in range(n // LANES * LANES, n):
        for k in range(4):
            out[k][0] += x[k][i] * y[i]


# A running out_j += x_j'y that takes four vectors at a time, which keeps more loads in flight.
cdef struct Dots:
    size n, waiting
    const double* y
    const double* x[4]
    double* out[4]


cdef inline void begin_dots(Dots* d, size n, const double* y) noexcept nogil:
    d.n, d.y, d.waiting = n, y, 0


cdef inline void add_dot(Dots* d, const double* x, double* out) noexcept nogil:
    d.x[d.waiting] = x
    d.out[d.waiting] = out
    d.waiting += 1
    if d.waiting == 4:
        _dot4(d.n, d.x, d.y, d.out)
        d.waiting = 0


cdef inline void finish_dots(Dots* d) noexcept nogil:
    cdef double spare = 0
    cdef size k
    if d.waiting == 3:
        add_dot(d, d.y, &spare)
    for k in range(d.waiting):
        d.out[k][0] += dot(d.n, d.x[k], d.y)
    d.waiting = 0


cdef inline wide _largest(size n, const double* x, const double* y, double* out) noexcept nogil:
    # Non-negative doubles sort as their bits do, and a maximum of integers vectorizes.
    cdef int64_t top = 0
    cdef Bits bits
    cdef size i
    for i in range(n):
        bits.real = fabs(x[i] * (1 if y == NULL else y[i]))
        top = max(top, <int64_t>bits.raw)
    bits.raw = top
    out[0] = bits.real


# max |x_i y_i|, or NaN if there is one. No y is all ones.
cdef inline double largest(size n, const double* x, const double* y) noexcept nogil:
    cdef double result
    _largest(n, x, y, &result)
    return result


cdef inline hot _total(size n, const double* x, double* out) noexcept nogil:
    cdef const lanes* u = <const lanes*>x
    cdef lanes a = ZEROS, b = ZEROS
    cdef double rest = 0
    cdef size i
    for i in range(n // (2 * LANES)):
        a += u[2 * i]
        b += u[2 * i + 1]
    for i in range(n - n % (2 * LANES), n):
        rest += x[i]
    a += b
    out[0] = across(a) + rest


cdef inline double total(size n, const double* x) noexcept nogil:
    cdef double result
    _total(n, x, &result)
    return result


cdef inline hot weighted_dot(
    size n, const double* x, const double* w, const double* y, double* out
) noexcept nogil:
    cdef const lanes* u = <const lanes*>x
    cdef const lanes* v = <const lanes*>y
    cdef lanes a = ZEROS, b = ZEROS
    cdef double rest = 0
    cdef size i
    for i in range(n // (2 * LANES)):
        a += u[2 * i] * (<const lanes*>w)[2 * i] * v[2 * i]
        b += u[2 * i + 1] * (<const lanes*>w)[2 * i + 1] * v[2 * i + 1]
    for i in range(n - n % (2 * LANES), n):
        rest += x[i] * w[i] * y[i]
    a += b
    out[0] = across(a) + rest


# out = (sum w (x - centre), sum w (x - centre)^2)
cdef inline hot weighted_moments(
    size n, const double* x, double centre, const double* w, double* out
) noexcept nogil:
    cdef const lanes* u = <const lanes*>x
    cdef const lanes* v = <const lanes*>w
    cdef lanes a = ZEROS, b = ZEROS, aa = ZEROS, bb = ZEROS, d, e
    cdef double first = 0, second = 0
    cdef size i
    for i in range(n // (2 * LANES)):
        d, e = u[2 * i] - centre, u[2 * i + 1] - centre
        a += v[2 * i] * d
        b += v[2 * i + 1] * e
        aa += v[2 * i] * d * d
        bb += v[2 * i + 1] * e * e
    for i in range(n - n % (2 * LANES), n):
        first += w[i] * (x[i] - centre)
        second += w[i] * (x[i] - centre) * (x[i] - centre)
    a, aa = a + b, aa + bb
    out[0], out[1] = across(a) + first, across(aa) + second


cdef inline void fill(size n, double value, double* y) noexcept nogil:
    cdef size i
    for i in range(n):
        y[i] = value


cdef inline void copy(size n, const double* x, double* y) noexcept nogil:
    cdef size i
    for i in range(n):
        y[i] = x[i]


# Make the last of some vectors the first
cdef inline void rotate(double** vectors, int count) noexcept nogil:
    cdef double* last = vectors[count - 1]
    cdef int i
    for i in range(count - 1, 0, -1):
        vectors[i] = vectors[i - 1]
    vectors[0] = last


# y += a x
cdef inline hot axpy(size n, double a, const floating* x, floating* y) noexcept nogil:
    cdef floating factor = a
    cdef size i
    for i in range(n):
        y[i] += factor * x[i]


# y += a w x, elementwise
cdef inline hot weighted_axpy(
    size n, double a, const double* w, const double* x, double* y
) noexcept nogil:
    cdef size i
    for i in range(n):
        y[i] += a * w[i] * x[i]


# z = x y, elementwise
cdef inline hot multiply(size n, const double* x, const double* y, double* z) noexcept nogil:
    cdef size i
    for i in range(n):
        z[i] = x[i] * y[i]


# z = x - y
cdef inline hot difference(size n, const double* x, const double* y, double* z) noexcept nogil:
    cdef size i
    for i in range(n):
        z[i] = x[i] - y[i]


# out = x + momentum (x - last), and then last = x
cdef inline hot carry_on(
    size n, double momentum, floating* x, floating* last, floating* out
) noexcept nogil:
    cdef floating now, factor = momentum
    cdef size i
    for i in range(n if momentum == 0 else 0):
        last[i] = x[i]
    for i in range(n):
        now = x[i]
        out[i], last[i] = now + factor * (now - last[i]), now


# out = the sum of four weighted vectors
cdef inline hot blend(size n, const double* weights, const double** x, double* out) noexcept nogil:
    cdef double a = weights[0], b = weights[1], c = weights[2], d = weights[3]
    cdef size i
    for i in range(n):
        out[i] = a * x[0][i] + b * x[1][i] + c * x[2][i] + d * x[3][i]


cdef inline hot _axpy4(size n, const double* a, const double** x, double* y) noexcept nogil:
    cdef const double* x0 = x[0]
    cdef const double* x1 = x[1]
    cdef const double* x2 = x[2]
    cdef const double* x3 = x[3]
    cdef double a0 = a[0], a1 = a[1], a2 = a[2], a3 = a[3]
    cdef size i
    for i in range(n):
        y[i] += (a0 * x0[i] + a1 * x1[i]) + (a2 * x2[i] + a3 * x3[i])


# A running y += sum a_j x_j that takes four vectors for each pass over y.
cdef struct Combination:
    size n, waiting
    double* y
    double a[4]
    const double* x[4]


cdef inline void begin(Combination* c, size n, double* y) noexcept nogil:
    c.n, c.y, c.waiting = n, y, 0


cdef inline void add_term(Combination* c, double a, const double* x) noexcept nogil:
    c.a[c.waiting] = a
    c.x[c.waiting] = x
    c.waiting += 1
    if c.waiting == 4:
        _axpy4(c.n, c.a, c.x, c.y)
        c.waiting = 0


cdef inline void finish(Combination* c) noexcept nogil:
    cdef size k
    for k in range(c.waiting):
        axpy(c.n, c.a[k], c.x[k], c.y)
    c.waiting = 0


# y = exp(x) to about one ulp, with x clamped so that y is positive and finite.
# x = k log 2 + r with |r| <= log(2) / 2; exp(r) by its series; 2^k by its bits.
cdef inline wide vector_exp(size n, const double* x, double* y) noexcept nogil:
    cdef double rounder = 6755399441055744.0, v, k, r, r2, r4, low, middle, high
    cdef Bits bits
    cdef size i
    for i in range(n):
        v = x[i]
        v = -700.0 if v < -700.0 else v
        v = 700.0 if v > 700.0 else v
        bits.real = v * 1.4426950408889634 + rounder
        k = bits.real - rounder
        r = (v - k * 0.6931471803691238) - k * 1.9082149292705877e-10
        r2 = r * r
        r4 = r2 * r2
        low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120))
        middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880))
        high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600)
        bits.raw = (bits.raw + 1023) << 52
        y[i] = (1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))) * bits.real


# y = log(x) for positive normal x. x = 2^k m with m within sqrt(2) of 1;
# log m = 2 atanh(s) with s = (m - 1) / (m + 1), by its series.
cdef inline wide vector_log(size n, const double* x, double* y) noexcept nogil:
    cdef double s, s2, s4, s8, series
    cdef Bits m, k
    cdef uint64_t exponent
    cdef size i
    for i in range(n):
        m.real = x[i]
        exponent = (m.raw + 0x00095F619980C433ULL) >> 52
        m.raw -= (exponent - 1023) << 52
        k.raw = exponent | 0x4330000000000000ULL
        s = (m.real - 1.0) / (m.real + 1.0)
        s2 = s * s
        s4 = s2 * s2
        s8 = s4 * s4
        series = (2.0 / 3 + s2 * (2.0 / 5)) + s4 * (2.0 / 7 + s2 * (2.0 / 9)) + s8 * (
            (2.0 / 11 + s2 * (2.0 / 13)) + s4 * (2.0 / 15 + s2 * (2.0 / 17)) + s8 * (2.0 / 19)
        )
        y[i] = (k.real - 4503599627371519.0) * 0.6931471805599453 + s * (2.0 + s2 * series)
