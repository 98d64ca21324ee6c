"""Fine and Gray's partial likelihood for one of several causes, in O(n) and with no extra rows.

It is Cox's, but a row j that has a competing event at T_j lingers in every later risk set, with
the weight G(t-) / G(T_j-), where G is the Kaplan-Meier curve of censoring. That is a factor of
the time by a factor of the row, so the lingering risk is one more running sum.
"""

from libc.float cimport DBL_MAX
from libc.math cimport exp

from glmpy.losses._cox cimport CoxLoss
from glmpy.losses._loss cimport LossBuffers
from glmpy.runtime._kernels cimport multiply, size, vector_exp

import numpy as np

cdef struct Rescaling:
    double exponent, value


cdef inline double rescaling(Rescaling* last, double exponent) noexcept nogil:
    """exp(exponent), which seldom changes from one time to the next."""
    if exponent != last.exponent:
        last.exponent, last.value = exponent, exp(exponent)
    return last.value


# What an evaluation adds to Cox's scratch
cdef struct Lingering:
    double* uncensored  # [time]: G, times a constant of the stratum
    double* sums        # [time]: over the rows that linger then
    double* risk        # [competing row]: w exp(eta - top) / G
    double* top         # [stratum]: the largest eta of a competing row
    double* work        # a number for each row, and one more


cdef class FineGrayLoss(CoxLoss):
    """G is estimated within strata, under each evaluation's weights: so each fold has its own.

    Rows of different fates alternate at random, so loops gather from running sums and never branch.
    """

    # All rows by stratum and time. At one time, the censored come last.
    cdef const size[::1] order, order_start
    cdef const double[::1] censored  # along `order`
    cdef const size[::1] competing, competing_start  # the same for the rows that linger
    cdef const size[::1] competing_place, time_place  # in `order`
    cdef const size[::1] lingered  # [time]: the end of the competing rows that linger then
    cdef object until  # the time after the last that each row is in the risk set of
    cdef size own_at

    def __init__(self, sets, stop, event, competes, bint efron, offset):
        """`sets` are the `RiskSets` of the cause's events. `event` and `competes` are masks."""
        CoxLoss.__init__(self, sets.enter, sets.leave, sets.strata_start, sets.events,
                         sets.event_start, efron, False, offset)
        strata, edges = sets.strata, np.arange(len(sets.strata_start))
        censored = ~(event | competes)
        order = np.lexsort([competes + 2 * censored, stop, strata])
        places, competing = np.empty_like(order), order[competes[order]]
        places[order] = np.arange(self.n)
        self.order, self.order_start = order, np.searchsorted(strata[order], edges)
        self.censored = censored[order].astype(float)
        self.competing, self.competing_start = competing, np.searchsorted(strata[competing], edges)
        self.competing_place = places[competing]
        self.time_place = places[sets.events[sets.event_start[:self.times]]]
        self.lingered = np.searchsorted(self.competing_place, self.time_place)
        self.until = np.where(competes, sets.strata_start[strata + 1], sets.leave)
        self.chain = np.argsort(self.until, kind="stable")[::-1].copy()
        self.own_at = self.scratch_size
        self.scratch_size += 2 * self.times + len(competing) + len(edges) + self.n + 1

    cdef Lingering lingering(self, const double* scratch) noexcept nogil:
        cdef double* own = <double*>scratch + self.own_at
        cdef double* risk = own + 2 * self.times
        cdef double* top = risk + self.competing.shape[0]
        return Lingering(own, own + self.times, risk, top, top + self.strata.shape[0])

    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil:
        cdef Lingering own = self.lingering(rows.scratch)
        self.estimate_censoring(rows.w, &own)
        self.find_risks(rows, &own)
        self.add_up(NULL, &own)
        return CoxLoss.evaluate(self, rows)

    cdef void estimate_censoring(self, const double* w, Lingering* own) noexcept nogil:
        """Fill `uncensored`, and leave w / G in `risk`. Only ratios of G count, so it can be built
        backwards. Tied censorings are taken one by one, which gives the same product.
        """
        cdef size s, i
        cdef double later, curve, weight
        for s in range(self.strata.shape[0] - 1):
            later, curve = 0, 1
            for i in range(self.order_start[s + 1] - 1, self.order_start[s] - 1, -1):
                weight = w[self.order[i]]
                if later > 0:
                    curve *= 1 + weight * self.censored[i] / later
                own.work[i] = curve
                later += weight
        for i in range(self.times):
            own.uncensored[i] = own.work[self.time_place[i]]
        for i in range(self.competing.shape[0]):
            own.risk[i] = w[self.competing[i]] / own.work[self.competing_place[i]]

    cdef void find_risks(self, const LossBuffers* rows, Lingering* own) noexcept nogil:
        cdef double top
        cdef size s, first, end, j
        for j in range(self.competing.shape[0]):
            own.work[j] = rows.eta[self.competing[j]]
        for s in range(self.strata.shape[0] - 1):
            first, end, top = self.competing_start[s], self.competing_start[s + 1], -DBL_MAX
            for j in range(first, end):
                own.work[j] = own.work[j] if own.risk[j] > 0 else -DBL_MAX
            for j in range(first, end):
                top = max(top, own.work[j])
            for j in range(first, end):
                own.work[j] -= top
            own.top[s] = top
        vector_exp(self.competing.shape[0], own.work, own.work)
        multiply(self.competing.shape[0], own.work, own.risk, own.risk)

    cdef void add_up(self, const double* x, Lingering* own) noexcept nogil:
        """sums_t = G(t-) times the sum of x risk, or just risk, over the rows that linger at t."""
        cdef double running
        cdef size s, t, j
        for s in range(self.strata.shape[0] - 1):
            own.work[self.competing_start[s]] = running = 0
            for j in range(self.competing_start[s], self.competing_start[s + 1]):
                running += own.risk[j] * (1 if x == NULL else x[self.competing[j]])
                own.work[j + 1] = running
            for t in range(self.strata[s], self.strata[s + 1]):
                own.sums[t] = own.work[self.lingered[t]] * own.uncensored[t]

    cdef void add_to_levels(self, const double* scratch, double* level) noexcept nogil:
        """A competing row is in all its stratum's risk sets, each of which holds the last."""
        cdef Lingering own = self.lingering(scratch)
        cdef size s, node
        for s in range(self.strata.shape[0] - 1):
            if self.strata[s + 1] > self.strata[s]:
                node = self.node_of(self.strata[s + 1] - 1)
                level[node] = max(level[node], own.top[s])

    cdef void add_to_risk_sets(self, const double* scratch, double* sums) noexcept nogil:
        cdef Lingering own = self.lingering(scratch)
        cdef Rescaling by = Rescaling(0, 1)
        cdef size s, t
        for s in range(self.strata.shape[0] - 1):
            for t in range(self.strata[s], self.strata[s + 1]):
                sums[t] += own.sums[t] * rescaling(&by, own.top[s] - self.level_at(scratch, t))

    cdef void derivatives(self, const LossBuffers* rows) noexcept nogil:
        """Each competing row is also expected to have events while it lingers."""
        cdef Lingering own = self.lingering(rows.scratch)
        cdef const double* hazard = rows.scratch + self.n
        cdef Rescaling by = Rescaling(0, 1)
        cdef double running, scale
        cdef size s, t, j
        for s in range(self.strata.shape[0] - 1):
            own.work[self.strata[s + 1]] = running = 0
            for t in range(self.strata[s + 1] - 1, self.strata[s] - 1, -1):
                scale = rescaling(&by, own.top[s] - self.level_at(rows.scratch, t))
                running += hazard[t] * scale * own.uncensored[t]
                own.work[t] = running
            for j in range(self.competing_start[s], self.competing_start[s + 1]):
                rows.r[self.competing[j]] += own.risk[j] * own.work[self.leave[self.competing[j]]]
        CoxLoss.derivatives(self, rows)

    cdef void factor(
        self, double* scratch, const double* w, double* x, double* out
    ) noexcept nogil:
        cdef Lingering own = self.lingering(scratch)
        self.add_up(x, &own)
        CoxLoss.factor(self, scratch, w, x, out)

    def compared(self, w):
        return self.linked(w, self.until)
