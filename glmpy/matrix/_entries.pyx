"""Products with columns that are stored by their entries, for many fits side by side.

Coefficients and gradients lie in a table [chunk of fits, column, fit], so that an entry's work for
a whole chunk is a few vector operations on one line of cache. One fit's table is its own vector.
"""

from glmpy.runtime._kernels cimport LANES, ZEROS, fill, hot, lanes, pick

cdef enum:
    CHUNK = 8


cdef inline size chunk_of(size fits) noexcept nogil:
    return 1 if fits == 1 else CHUNK


cdef size table_size(const Compressed* s, size fits) noexcept nogil:
    return (s.width + 1) * (1 if fits == 1 else (fits + CHUNK - 1) // CHUNK * CHUNK)


cdef void spread(
    const Compressed* s, size fits, const double* b, size ld, double* table
) noexcept nogil:
    """The table of b[fit, column]."""
    cdef size chunk = chunk_of(fits), j, k
    cdef double* lane
    fill(table_size(s, fits), 0, table)
    for k in range(fits):
        lane = table + k // chunk * chunk * (s.width + 1) + k % chunk
        for j in range(s.width):
            lane[j * chunk] = b[k * ld + j]


cdef void collect(
    const Compressed* s, size fits, const double* table, double* g, size ld
) noexcept nogil:
    """Add a table to g[fit, column]."""
    cdef size chunk = chunk_of(fits), j, k
    cdef const double* lane
    for k in range(fits):
        lane = table + k // chunk * chunk * (s.width + 1) + k % chunk
        for j in range(s.width):
            g[k * ld + j] += lane[j * chunk]


cdef void accumulate(
    const Compressed* s, size fits, size first, size stop, bint backwards, double* table
) noexcept nogil:
    """Turn some columns of a table into their running sums."""
    cdef size chunk = chunk_of(fits), count = (stop - first - 1) * chunk, i, k
    cdef double* part
    for k in range((fits + chunk - 1) // chunk):
        part = table + (k * (s.width + 1) + first) * chunk
        for i in range(count):
            if backwards:
                part[count - 1 - i] += part[count - 1 - i + chunk]
            else:
                part[i + chunk] += part[i]


# eta[k, i] += sum_j x_ij table[j, k]
cdef hot gather(
    Compressed s, size first, size count, size used, const double* table, double* eta, size ld
) noexcept nogil:
    cdef lanes sums[CHUNK]
    cdef const lanes* line
    cdef int64_t e
    cdef size i, k
    for i in range(count):
        for k in range(CHUNK // LANES):
            sums[k] = ZEROS
        if s.start == NULL:
            for e in range((first + i) * s.per_row, (first + i + 1) * s.per_row):
                line = <const lanes*>(table + CHUNK * <size>s.index[e])
                for k in range(CHUNK // LANES):
                    sums[k] += line[k]
        else:
            for e in range(s.start[first + i], s.start[first + i + 1]):
                line = <const lanes*>(table + CHUNK * <size>s.index[e])
                for k in range(CHUNK // LANES):
                    sums[k] += s.value[e] * line[k]
        for k in range(CHUNK):
            if k < used:
                eta[k * ld + i] += (<double*>sums)[k]


# table[j, k] += sum_i x_ij r[k, i]
cdef hot scatter(
    Compressed s, size first, size count, size used, const double* r, size ld, double* table
) noexcept nogil:
    cdef int32_t places[CHUNK]
    cdef lanes row[CHUNK]
    cdef lanes* line
    cdef int64_t e
    cdef size i, k
    cdef double value
    for k in range(CHUNK):
        places[k] = min(k, used - 1) * ld
    for i in range(count):
        for k in range(CHUNK // LANES):
            row[k] = pick(r + i, places + k * LANES)
        if s.start == NULL:
            for e in range((first + i) * s.per_row, (first + i + 1) * s.per_row):
                line = <lanes*>(table + CHUNK * <size>s.index[e])
                for k in range(CHUNK // LANES):
                    line[k] += row[k]
        else:
            for e in range(s.start[first + i], s.start[first + i + 1]):
                line, value = <lanes*>(table + CHUNK * <size>s.index[e]), s.value[e]
                for k in range(CHUNK // LANES):
                    line[k] += value * row[k]


cdef hot gather_one(
    Compressed s, size first, size count, const double* b, double* eta
) noexcept nogil:
    cdef const int32_t* index = s.index + first * s.per_row
    cdef double sum
    cdef int64_t e
    cdef size i
    for e in range(s.per_row):
        for i in range(count):
            eta[i] += b[index[i * s.per_row + e]]
    for i in range(count if s.start else 0):
        sum = 0
        for e in range(s.start[first + i], s.start[first + i + 1]):
            sum += s.value[e] * b[s.index[e]]
        eta[i] += sum


cdef void scatter_one(
    Compressed s, size first, size count, const double* r, double* g
) noexcept nogil:
    cdef double value
    cdef int64_t e
    cdef size i
    for i in range(count):
        value = r[i]
        if s.start == NULL:
            for e in range((first + i) * s.per_row, (first + i + 1) * s.per_row):
                g[s.index[e]] += value
        else:
            for e in range(s.start[first + i], s.start[first + i + 1]):
                g[s.index[e]] += s.value[e] * value


cdef void times(
    const Compressed* s, size first, size count, size fits, const double* table, double* eta,
    size ld
) noexcept nogil:
    """eta[fit, row] += Xb, over `count` rows from `first`."""
    cdef size k
    if s.width and fits == 1:
        gather_one(s[0], first, count, table, eta)
    for k in range((fits + CHUNK - 1) // CHUNK if s.width and fits > 1 else 0):
        k *= CHUNK
        gather(s[0], first, count, fits - k, table + k * (s.width + 1), eta + k * ld, ld)


cdef void transpose_times(
    const Compressed* s, size first, size count, size fits, const double* r, size ld,
    double* table
) noexcept nogil:
    """table += X'r, for r[fit, row] over `count` rows from `first`."""
    cdef size k
    if s.width and fits == 1:
        scatter_one(s[0], first, count, r, table)
    for k in range((fits + CHUNK - 1) // CHUNK if s.width and fits > 1 else 0):
        k *= CHUNK
        scatter(s[0], first, count, fits - k, r + k * ld, ld, table + k * (s.width + 1))
