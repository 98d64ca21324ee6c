from libc.stdint cimport int32_t, int64_t

from glmpy.runtime._kernels cimport size


# The non-zero entries of `width` columns by row, or the same by column. Codes have no `start` and
# no `value`: each row has `per_row` ones, of which those at the index `width` are in no column.
cdef struct Compressed:
    const int64_t* start
    const int32_t* index
    const double* value
    size width, per_row


cdef size table_size(const Compressed* s, size fits) noexcept nogil
cdef void spread(
    const Compressed* s, size fits, const double* b, size ld, double* table
) noexcept nogil
cdef void collect(
    const Compressed* s, size fits, const double* table, double* g, size ld
) noexcept nogil
cdef void accumulate(
    const Compressed* s, size fits, size first, size stop, bint backwards, double* table
) noexcept nogil
cdef void times(
    const Compressed* s, size first, size count, size fits, const double* table, double* eta,
    size ld
) noexcept nogil
cdef void transpose_times(
    const Compressed* s, size first, size count, size fits, const double* r, size ld,
    double* table
) noexcept nogil


# List one row's entries, with `shift` added to their columns. Returns how many there are.
cdef inline size list_row(
    const Compressed* s, size row, size shift, size* column, double* value
) noexcept nogil:
    cdef size count = 0
    cdef int64_t e
    if s.start != NULL:
        for e in range(s.start[row], s.start[row + 1]):
            column[count], value[count] = shift + s.index[e], s.value[e]
            count += 1
    for e in range(row * s.per_row, (row + 1) * s.per_row):
        column[count], value[count] = shift + s.index[e], 1
        count += s.index[e] < s.width
    return count
