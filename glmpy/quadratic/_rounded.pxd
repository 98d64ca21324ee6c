from glmpy.runtime._kernels cimport NO_SINGLES, SINGLES, across_singles, singles, size
from glmpy.losses._loss cimport Loss
from glmpy.quadratic._hessian cimport AppliedModel


cdef struct RoundedColumn:
    const float* z
    double unit  # what z was divided by


cdef class RoundedModel(AppliedModel):
    cdef Loss _loss
    cdef size n            # the rows with weight, and zeros up to a multiple of 16
    cdef size _each        # coordinates that share a column of the copy
    cdef size _rows, _copied, _room, _version
    cdef size* _row        # where they are in X
    cdef double* _root     # of their weights
    cdef double* _factor   # of each row of the copy: that root, or the root of a chain's h k
    cdef double* _memory   # a chain's k
    cdef double* _buffer
    cdef float* _z
    cdef float* _sum
    cdef float* h          # [output, row]
    cdef RoundedColumn* term        # for each coordinate
    cdef double scale      # of the state
    cdef double steepest   # the scale of h
    cdef double _size      # of the loss's gradient, which sets the next scale
    cdef double gain       # steepest / scale
    cdef bint fits(self, const double* r) except -1 nogil
    cdef bint resolves(self) noexcept nogil
    cdef int _list_rows(self) except -1 nogil
    cdef int _copy(self) except -1 nogil


# The next two are inlined with a constant `width` of at most 4, so their sums stay in registers.

# out_j = z_j'v
cdef inline void strip_dots(
    int width, size n, const float** z, const float* v, double* out
) noexcept nogil:
    cdef singles even[4]
    cdef singles odd[4]
    cdef size i, j
    for j in range(width):
        even[j] = odd[j] = NO_SINGLES
    for i in range(n // (2 * SINGLES)):
        for j in range(width):
            even[j] += (<const singles*>z[j])[2 * i] * (<const singles*>v)[2 * i]
            odd[j] += (<const singles*>z[j])[2 * i + 1] * (<const singles*>v)[2 * i + 1]
    for j in range(width):
        even[j] += odd[j]
        out[j] = across_singles(even[j])


# u = start + sum a_j z_j. Without weights h, out = u. With them, out += h u, and it returns u'hu.
cdef inline double strip_add(
    int width, size n, const float* a, const float** z, const float* start, const float* h,
    float* out
) noexcept nogil:
    cdef singles u, weighted
    cdef singles squares[2]
    cdef const singles* column[4]
    cdef float factor[4]
    cdef size pair, half, i, j
    squares[0] = squares[1] = NO_SINGLES
    for j in range(width):
        factor[j], column[j] = a[j], <const singles*>z[j]
    for pair in range(n // (2 * SINGLES)):
        for half in range(2):
            i = 2 * pair + half
            u = factor[0] * column[0][i]
            for j in range(1, width):
                u += factor[j] * column[j][i]
            if start != NULL:
                u += (<const singles*>start)[i]
            if h == NULL:
                (<singles*>out)[i] = u
            else:
                weighted = (<const singles*>h)[i] * u
                (<singles*>out)[i] += weighted
                squares[half] += weighted * u
    squares[0] += squares[1]
    return across_singles(squares[0])


cdef inline double rounded_slope(RoundedModel m, size c) noexcept nogil:
    cdef double product
    strip_dots(1, m.n, &m.term[c].z, <float*>m.state + m.ws.output[c] * m.n, &product)
    return product * (m.term[c].unit * m.scale)


cdef inline void rounded_move(RoundedModel m, size c, double delta) noexcept nogil:
    cdef float a = delta * (m.term[c].unit * m.gain)
    if m._outputs > 1:
        m.add(m.state, &c, 1, &delta)
        return
    strip_add(1, m.n, &a, &m.term[c].z, NULL, m.h, <float*>m.state)
