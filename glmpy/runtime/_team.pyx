"""Memory that frees itself, and threads that share one kernel call without the GIL."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
)
from libc.stdlib cimport free, realloc

from glmpy.runtime._blas cimport load

# Work is counted in array elements read, about 0.3 ns each.
cdef double WORK_PER_PART = 5e4
cdef double WORK_PER_POLL = 1e8
cdef int SPINS = 20_000


cdef int resize(void** field, size n_bytes) except -1 nogil:
    cdef void* grown = realloc(field[0], n_bytes)
    if grown == NULL:
        raise MemoryError
    field[0] = grown
    return 0


cdef class Owner:
    """Frees, when it dies, each pointer field that went through `reserve`."""

    def __dealloc__(self):
        for i in range(self._count):
            free(self._slots[i][0])
        free(self._slots)

    cdef int reserve(self, void* slot, size count, size width) except -1 nogil:
        """Resize the field at `slot` to `count` items, keeping its contents."""
        cdef void** field = <void**>slot
        cdef bint first = field[0] == NULL
        if first and self._count == self._capacity:
            resize(<void**>&self._slots, (2 * self._capacity + 8) * sizeof(void**))
            self._capacity = 2 * self._capacity + 8
        resize(field, max(count, 1) * width)
        if first:
            self._slots[self._count] = field
            self._count += 1
        return 0


cdef class Task(Owner):
    """Work that splits into parts which write to separate memory."""

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        raise NotImplementedError


cdef inline void wait(PyThread_type_lock lock) noexcept nogil:
    # Waking a sleeping thread takes longer than most tasks, so spin first.
    cdef int _
    for _ in range(SPINS):
        if PyThread_acquire_lock(lock, NOWAIT_LOCK):
            return
    PyThread_acquire_lock(lock, WAIT_LOCK)


cdef class Team(Owner):
    """The calling thread and `members - 1` helpers, each of which must be inside `serve`.

    `watch(fits_done)` is called every few hundredths of a second and may raise to stop the work.
    """

    def __init__(self, int members=1, watch=None):
        load()
        self._watch = watch
        self.reserve(&self._locks, 2 * members, sizeof(PyThread_type_lock))
        for i in range(2, 2 * members):
            self._locks[i] = PyThread_allocate_lock()
            PyThread_acquire_lock(self._locks[i], WAIT_LOCK)
        self.members = members

    def __dealloc__(self):
        for i in range(2, 2 * self.members):
            PyThread_free_lock(self._locks[i])

    def serve(self, int part):
        """Run part `part` of every task until `dismiss`."""
        with nogil:
            while True:
                wait(self._locks[2 * part])
                if self._task == NULL:
                    break
                try:
                    (<Task>self._task).run(self, part, self._parts)
                finally:
                    PyThread_release_lock(self._locks[2 * part + 1])

    def dismiss(self):
        """Let the helpers return."""
        self._task = NULL
        for part in range(1, self.members):
            PyThread_release_lock(self._locks[2 * part])

    def check(self, double work):
        """Count work done in Python, and raise if the call is to stop."""
        self.halted(0, work)

    cdef int parts_for(self, double work) noexcept nogil:
        return <int>max(1.0, min(<double>self.members, work / WORK_PER_PART))

    cdef int run(self, Task task, int parts) except -1 nogil:
        """Only part 0 may raise. A part that its helper has not begun by then is done here, so
        a busy machine costs no waiting.
        """
        cdef int part
        cdef bint failed = True
        self._task, self._parts = <void*>task, parts
        for part in range(1, parts):
            PyThread_release_lock(self._locks[2 * part])
        try:
            task.run(self, 0, parts)
            failed = False
        finally:
            for part in range(1, parts):
                if not PyThread_acquire_lock(self._locks[2 * part], NOWAIT_LOCK):
                    wait(self._locks[2 * part + 1])
                elif not failed:
                    task.run(self, part, parts)
        return 0

    cdef bint halted(self, int part, double work) except -1 nogil:
        """Count work done. Part 0 raises on Ctrl-C or from `watch`; helpers then get True."""
        if part != 0:
            return self._cancelled
        self._work += work
        if self._work >= WORK_PER_POLL:
            self._work = 0
            with gil:
                try:
                    PyErr_CheckSignals()
                    if self._watch is not None:
                        self._watch(self.fits_done)
                        self.fits_done = 0
                except BaseException:
                    self._cancelled = True
                    raise
        return False


cdef class _Dealt(Task):
    """A task's parts, dealt to fewer threads."""

    cdef void* task
    cdef int count

    cdef int run(self, Team team, int part, int parts) except -1 nogil:
        while part < self.count:
            (<Task>self.task).run(team, part, self.count)
            part += parts
        return 0


cdef class Relay(Team):
    """The team of work that pauses. Each stretch is done by a `host` of at most `members`."""

    cdef public Team host
    cdef _Dealt dealt

    def __init__(self, int members):
        Team.__init__(self, members)
        self.dealt = _Dealt()

    cdef int parts_for(self, double work) noexcept nogil:
        return min(self.host.parts_for(work), self.members)

    cdef int run(self, Task task, int parts) except -1 nogil:
        self.dealt.task, self.dealt.count = <void*>task, parts
        return self.host.run(self.dealt, min(parts, self.host.members))

    cdef bint halted(self, int part, double work) except -1 nogil:
        if part == 0:
            self.host.fits_done += self.fits_done
            self.fits_done = 0
        return self.host.halted(part, work)
