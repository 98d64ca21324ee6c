"""Numbering the distinct strings of a column, which is read in place through Arrow's C interface.

Polars' own ways take several times as long, and one pass for the values and another for the codes.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

from glmpy.runtime._kernels cimport size

import numpy as np

cdef enum:
    INLINE = 12  # bytes; a longer string is not in its view, but in a buffer
    LEAST_ROOM = 1024  # strings
    SLOTS = 4  # for each string, so that most are found in the first one tried

cdef struct ArrowSchema:
    const char *format
    const char *name
    const char *metadata
    int64_t flags, n_children
    void *children
    void *dictionary
    void (*release)(ArrowSchema *) noexcept
    void *private_data

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const void **buffers  # validity, views, and then text
    void *children
    void *dictionary
    void (*release)(ArrowArray *) noexcept
    void *private_data

cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream *, ArrowSchema *) noexcept
    int (*get_next)(ArrowArrayStream *, ArrowArray *) noexcept

cdef struct View:
    int32_t length, prefix, buffer, offset

cdef struct Key:
    uint64_t head, rest  # a short string's view; or a long one's length and prefix, and its hash
    const char *text  # of a long string
    size length


def numbered(column):
    """Each row's number among the distinct values, null included, and each value's first row.

    `column` is a Polars series of strings. Values are numbered in the order that they come.
    """
    cdef ArrowSchema schema
    capsule = column.__arrow_c_stream__()
    stream = <ArrowArrayStream *>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    if stream.get_schema(stream, &schema):
        raise RuntimeError("Polars could not export a column.")
    are_views = <bytes>schema.format == b"vu"
    schema.release(&schema)
    cdef Numbering found = Numbering(len(column))
    chunks = []  # the keys point into them
    while found.done < found.numbers.shape[0]:
        chunk = Chunk()
        if not are_views or stream.get_next(stream, &chunk.array) or not chunk.array.release:
            raise RuntimeError("Polars did not export text as string views.")
        chunks.append(chunk)
        found.add(&chunk.array)
    return found.numbers.base, found.first.base[:found.count]


cdef class Chunk:
    cdef ArrowArray array

    def __dealloc__(self):
        if self.array.release:
            self.array.release(&self.array)


cdef class Numbering:
    """A hash table of `count` keys, with `room` for more, after the first `done` rows."""

    cdef size done, count, room
    cdef size[::1] numbers, first
    cdef int32_t[::1] slots
    cdef uint8_t[::1] keys

    def __init__(self, size n_rows):
        self.numbers = np.empty(n_rows, np.intp)
        self.first, self.keys = np.empty(0, np.intp), np.empty(0, np.uint8)

    cdef add(self, const ArrowArray *array):
        cdef size start = self.done
        while self.done < start + array.length:
            if self.count == self.room:
                self.grow()
            with nogil:
                self.fill(array, start)

    cdef void fill(self, const ArrowArray *array, size start) noexcept nogil:
        """Number the rows of a chunk that begins at `start`, while there is room."""
        cdef size row = self.done, stop = start + array.length, room = self.room, slot
        cdef Key *keys = <Key *>&self.keys[0]
        cdef int32_t *slots = &self.slots[0]
        cdef Key key
        while row < stop and self.count < room:
            key = _key(array, row - start)
            slot = _slot(key, keys, slots, SLOTS * room)
            if slots[slot] < 0:
                slots[slot], keys[self.count], self.first[self.count] = self.count, key, row
                self.count += 1
            self.numbers[row] = slots[slot]
            row += 1
        self.done = row

    cdef grow(self):
        cdef size k
        self.room = max(4 * self.room, LEAST_ROOM)
        self.slots = np.full(SLOTS * self.room, -1, np.int32)
        self.first = np.resize(self.first, self.room)
        self.keys = np.resize(self.keys, self.room * sizeof(Key))
        keys = <Key *>&self.keys[0]
        for k in range(self.count):
            self.slots[_slot(keys[k], keys, &self.slots[0], SLOTS * self.room)] = k


cdef inline Key _key(const ArrowArray *array, size row) noexcept nogil:
    cdef size at = array.offset + row, i
    cdef const View *view = <const View *>array.buffers[1] + at
    cdef Key key
    cdef uint64_t word
    key.head, key.rest, key.text, key.length = 0, 1, NULL, 0  # as no string has: null
    if array.null_count and not (<const uint8_t *>array.buffers[0])[at >> 3] >> (at & 7) & 1:
        return key
    memcpy(&key.head, view, 8)
    memcpy(&key.rest, &view.buffer, 8)
    if view.length > INLINE:
        key.text = <const char *>array.buffers[2 + view.buffer] + view.offset
        key.length, key.rest = view.length, 0
        for i in range(4, key.length, 8):
            memcpy(&word, key.text + min(i, key.length - 8), 8)
            key.rest = _mixed(key.rest ^ word)
    return key


cdef inline size _slot(Key key, const Key *keys, const int32_t *slots, size n) noexcept nogil:
    """The one that holds this key's number, or else an empty one. `n` is a power of 2."""
    cdef size slot = _mixed(_mixed(key.head) ^ key.rest) & (n - 1)
    cdef const Key *held
    while slots[slot] >= 0:
        held = &keys[slots[slot]]
        if held.head == key.head and held.rest == key.rest:
            if key.text == NULL or memcmp(held.text, key.text, key.length) == 0:
                break
        slot = (slot + 1) & (n - 1)
    return slot


cdef inline uint64_t _mixed(uint64_t x) noexcept nogil:
    x = (x ^ x >> 32) * 0x9E3779B97F4A7C15ULL
    return x ^ x >> 32
