"""Splitting cells of rows by the values of one more column."""

from libc.stdint cimport int32_t, uint64_t

from glmpy.runtime._kernels cimport Bits, size

import numpy as np

ctypedef fused Value:
    double
    int32_t


def refined(const int32_t[::1] cells, const Value[::1] values, size most):
    """Each row's number among the distinct pairs of cell and value, and each pair's first row.

    None, and soon, if there are over `most` pairs.
    """
    cdef size n = cells.shape[0], bits = int(8 * most + 8).bit_length(), count = 0, i, slot
    cdef int32_t[::1] pairs = np.empty(n, np.int32), numbers = np.full(1 << bits, -1, np.int32)
    cdef size[::1] first = np.empty(most + 1, np.intp)
    cdef Bits key
    with nogil:
        for i in range(n):
            key.real = values[i]
            key.raw = (key.raw ^ key.raw >> 32) * 0x9E3779B97F4A7C15ULL + <uint64_t>cells[i]
            slot = key.raw * 0xD6E8FEB86659FD93ULL >> (64 - bits)
            while numbers[slot] >= 0 and (
                (cells[first[numbers[slot]]] != cells[i])
                | (values[first[numbers[slot]]] != values[i])
            ):
                slot = (slot + 1) & ((1 << bits) - 1)
            if numbers[slot] < 0:
                numbers[slot], first[count] = count, i
                count += 1
                if count > most:
                    break
            pairs[i] = numbers[slot]
    return None if count > most else (pairs.base, first.base[:count])
