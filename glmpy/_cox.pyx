"""Cox's partial likelihood and Harrell's concordance.

Event times are numbered within strata, one stratum after another. Row i is at risk at the times
[enter_i, leave_i), so risk sets and cumulative hazards are running sums, in O(n) with no sort.
"""

from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport int32_t

from ._kernels cimport dot, fill, multiply, size, vector_exp, vector_log
from ._loss cimport Loss, Rows

import numpy as np


cdef class Cox(Loss):
    """Half the deviance: the saturated log partial likelihood less that of eta.

    At a time with d events of total weight W and risk D, in a risk set of risk S, Efron's rule
    adds (W / d) sum_l log((S - D l / d) / (W - W l / d)). Breslow's takes l = 0 throughout.
    The Hessian is the equivalent Poisson model's diagonal, less a row for each of those terms.
    """

    cdef const int32_t[::1] enter, leave
    cdef const size[::1] strata  # the first time of each stratum, and the number of times
    cdef const size[::1] events, event_start  # rows with events, grouped by time
    cdef size times
    cdef bint efron, delayed

    def __init__(self, enter, leave, strata, events, event_start, bint efron, bint delayed, offset):
        Loss.__init__(self, len(enter), 1, offset)
        self.enter, self.leave, self.strata = enter, leave, strata
        self.events, self.event_start = events, event_start
        self.times = len(event_start) - 1
        self.efron, self.delayed = efron, delayed
        if not delayed:
            self.chain = np.argsort(leave, kind="stable")[::-1].copy()
        self.rowwise, self.rank = False, len(events) if efron else self.times
        self.scratch_size = self.n + 4 * len(events) + 5 * (self.times + 1)

    cdef double evaluate(self, const Rows* rows) except? -1 nogil:
        cdef size n = self.n, times = self.times, i, t, e
        cdef double* risk = rows.scratch
        cdef double* hazard = risk + n  # first the risk sets, then the hazard's jumps
        cdef double* relief = hazard + times + 1  # what Efron's rule spares a row at its own event
        cdef double* terms = relief + times + 1
        cdef double* work = terms + 2 * self.events.shape[0]
        cdef double top = -INFINITY, result
        for i in range(n):
            if rows.w[i] > 0 and rows.eta[i] > top:
                top = rows.eta[i]
        for i in range(n):
            risk[i] = rows.eta[i] - top
        vector_exp(n, risk, risk)
        for i in range(n):
            risk[i] *= rows.w[i]
        cdef bint cancels = self.risk_sets(risk, hazard, work)
        rows.scratch[self.scratch_size - 1] = cancels
        if cancels:
            self.risk_sets_by_tree(risk, hazard, work)
        result = self.jumps(rows, top, risk, hazard, relief, terms, work)
        if cancels:
            self.exposure_by_tree(hazard, rows.r, work)
        else:
            self.exposure(hazard, rows.r, work)
        for t in range(times if self.efron else 0):
            if relief[t] != 0:
                for e in range(self.event_start[t], self.event_start[t + 1]):
                    rows.r[self.events[e]] -= relief[t]
        for i in range(n):
            rows.r[i] *= risk[i]
        if rows.h != NULL:
            for i in range(n):
                rows.h[i] = max(rows.r[i], 0)
        for e in range(self.events.shape[0]):
            rows.r[self.events[e]] -= rows.w[self.events[e]]
        return result

    cdef bint risk_sets(self, const double* risk, double* out, double* gone) noexcept nogil:
        """out_t = the risk at time t. True if late entries made the subtraction lose digits."""
        cdef size i, s, t
        cdef double present, seen
        cdef bint cancels = False
        fill(self.times + 1, 0, out)
        fill(self.times + 1, 0, gone)
        for i in range(self.n):
            if self.leave[i] > self.enter[i]:
                out[self.leave[i] - 1] += risk[i]
                if self.delayed:
                    gone[self.enter[i]] += risk[i]
        for s in range(self.strata.shape[0] - 1):
            present = seen = 0
            for t in range(self.strata[s + 1] - 1, self.strata[s] - 1, -1):
                present += out[t]
                seen += out[t]
                out[t] = present
                present -= gone[t]
            if self.delayed:
                for t in range(self.strata[s], self.strata[s + 1]):
                    cancels |= out[t] < 1e-6 * seen
        return cancels

    cdef void exposure(self, const double* hazard, double* out, double* work) noexcept nogil:
        """out_i = the sum of the hazard's jumps while row i is at risk."""
        cdef double* through = work
        cdef double* before = work + self.times + 1
        cdef double running
        cdef size i, s, t
        for s in range(self.strata.shape[0] - 1):
            running = 0
            for t in range(self.strata[s], self.strata[s + 1]):
                before[t] = running
                running += hazard[t]
                through[t] = running
        for i in range(self.n):
            out[i] = 0
            if self.leave[i] > self.enter[i]:
                out[i] = through[self.leave[i] - 1] - before[self.enter[i]]

    # The same two sums over a binary tree of the times: O(n log n), but with no subtraction.

    cdef void risk_sets_by_tree(self, const double* risk, double* out, double* tree) noexcept nogil:
        cdef size i, left, right, times = self.times
        fill(2 * times, 0, tree)
        for i in range(self.n):
            left, right = self.enter[i] + times, self.leave[i] + times
            while left < right:
                tree[left] += risk[i] * (left & 1)
                tree[right - 1] += risk[i] * (right & 1)
                left, right = (left + 1) >> 1, right >> 1
        for i in range(2, 2 * times):
            tree[i] += tree[i >> 1]
        for i in range(times):
            out[i] = tree[times + i]

    cdef void exposure_by_tree(
        self, const double* hazard, double* out, double* tree
    ) noexcept nogil:
        cdef size i, left, right, times = self.times
        for i in range(times):
            tree[times + i] = hazard[i]
        for i in range(times - 1, 0, -1):
            tree[i] = tree[2 * i] + tree[2 * i + 1]
        for i in range(self.n):
            left, right, out[i] = self.enter[i] + times, self.leave[i] + times, 0
            while left < right:
                out[i] += tree[left] * (left & 1) + tree[right - 1] * (right & 1)
                left, right = (left + 1) >> 1, right >> 1

    cdef double jumps(
        self, const Rows* rows, double top, const double* risk,
        double* hazard, double* relief, double* inverse, double* work
    ) noexcept nogil:
        """Turn risk sets into the hazard's jumps, and return the loss.

        Each term's 1 / (S - D l / d) is left in `inverse`, and the terms' weights after those.
        """
        cdef double* ratio = work
        cdef double* weight = inverse + self.events.shape[0]
        cdef double linear = 0, at_risk, event_weight, event_risk, part, rest
        cdef size terms = 0, deaths, steps, t, e, i
        for t in range(self.times):
            event_weight, event_risk, deaths = 0, 0, 0
            for e in range(self.event_start[t], self.event_start[t + 1]):
                i = self.events[e]
                event_weight += rows.w[i]
                event_risk += risk[i]
                deaths += rows.w[i] > 0
                linear += rows.w[i] * (rows.eta[i] - top)
            at_risk, hazard[t], relief[t] = hazard[t], 0, 0
            steps = deaths if self.efron else min(deaths, 1)
            if steps and at_risk < 1e-280:
                linear = NAN  # hazard ratios past float64's range
            if steps == 1:
                inverse[terms] = 1 / at_risk
                hazard[t] = event_weight * inverse[terms]
                ratio[terms], weight[terms] = hazard[t], event_weight
                terms += 1
                continue
            for e in range(steps):
                part = <double>e / steps
                weight[terms] = event_weight / steps
                rest = inverse[terms] = 1 / (at_risk - part * event_risk)
                hazard[t] += weight[terms] * rest
                relief[t] += weight[terms] * rest * part
                ratio[terms] = event_weight * (1 - part) * rest
                terms += 1
        vector_log(terms, ratio, ratio)
        return -dot(terms, weight, ratio) - linear

    cdef void factor(
        self, double* scratch, const double* w, double* x, double* out
    ) noexcept nogil:
        """Each term's mean of x over its risk set, times the root of its weight."""
        cdef const double* inverse = scratch + self.n + 2 * (self.times + 1)
        cdef const double* weight = inverse + self.events.shape[0]
        cdef double* sums = scratch + self.n + 2 * (self.times + 1 + self.events.shape[0])
        cdef size terms = 0, deaths, steps, t, e
        cdef double dying
        multiply(self.n, scratch, x, x)
        if scratch[self.scratch_size - 1]:
            self.risk_sets_by_tree(x, sums, sums + self.times + 1)
        else:
            self.risk_sets(x, sums, sums + self.times + 1)
        for t in range(self.times):
            dying, deaths = 0, 0
            for e in range(self.event_start[t], self.event_start[t + 1]):
                dying += x[self.events[e]]
                deaths += w[self.events[e]] > 0
            steps = deaths if self.efron else min(deaths, 1)
            for e in range(steps):
                out[terms] = sums[t] - dying * e / steps if e else sums[t]
                terms += 1
        for t in range(terms):
            out[t] *= inverse[t] * sqrt(weight[t])
        fill(self.rank - terms, 0, out + terms)

    cdef void memories(self, const double* scratch, double* out) noexcept nogil:
        """The Hessian adds up variances over risk sets. Without late entries each set extends the
        next, so Welford's update gives them all. That is exact unless Efron's rule meets ties.
        """
        cdef double before, risk = 0
        cdef size stratum = -1, place, i
        for place in range(self.n):
            i = self.chain[place]
            out[i] = 1
            if self.leave[i] > self.enter[i] and scratch[i] > 0:
                before = risk if self.enter[i] == stratum else 0
                risk, stratum = before + scratch[i], self.enter[i]
                out[i] = before / risk

    def compared(self, w):
        """Pairs of rows, as two arrays, which link up all that share a risk set under weights w.

        The loss ignores a column that is equal within each pair.
        """
        deaths = np.add.reduceat(w[self.events] > 0, self.event_start[:self.times], dtype=np.intp)
        before = np.append(0, np.cumsum(deaths > 0))
        enter, leave = before[self.enter], before[self.leave]
        rows = np.flatnonzero((w > 0) & (enter < leave))
        rows = rows[np.argsort(enter[rows], kind="stable")]
        earlier, later = rows[:len(rows) - 1], rows[1:]
        linked = enter[later] < np.maximum.accumulate(leave[earlier])
        return earlier[linked], later[linked]

    def hazards(self, const double[:, ::1] eta, const double[::1] w):
        """For each eta[fit], the hazard's jumps at the largest eta of a row with weight."""
        cdef double[::1] work = np.empty(self.n + self.scratch_size)
        cdef Rows rows = Rows(0, self.n, self.n, &w[0], NULL, &work[0], NULL, NULL, &work[self.n])
        result = np.empty((eta.shape[0], self.times))
        for fit in range(eta.shape[0]):
            rows.eta = &eta[fit, 0]
            with nogil:
                self.evaluate(&rows)
            result[fit] = work.base[2 * self.n:2 * self.n + self.times]
        return result


def concordant_pairs(
    const size[:, ::1] ranks, const size[::1] rows, const signed char[::1] actions,
    const double[::1] w
):
    """The weight of concordant pairs (ties count half) for each fit, and of comparable ones.

    `ranks[fit, row]` are dense ranks of the scores. The steps run backwards in time: action 1
    puts a row at risk, -1 takes it out, and 0 compares its event with every row at risk.
    """
    cdef size n = ranks.shape[1], fit, step, row, k
    cdef double[::1] tree = np.empty(n + 1)  # Fenwick's: running totals of weight by rank
    cdef double[::1] concordant = np.zeros(ranks.shape[0])
    cdef double comparable = 0, at_risk, below
    with nogil:
        for fit in range(ranks.shape[0]):
            fill(n + 1, 0, &tree[0])
            comparable = at_risk = 0
            for step in range(rows.shape[0]):
                row = rows[step]
                if actions[step] == 0:
                    below = up_to(&tree[0], ranks[fit, row]) + up_to(&tree[0], ranks[fit, row] + 1)
                    concordant[fit] += w[row] * below / 2
                    comparable += w[row] * at_risk
                    continue
                at_risk += actions[step] * w[row]
                k = ranks[fit, row] + 1
                while k <= n:
                    tree[k] += actions[step] * w[row]
                    k += k & -k
    return concordant.base, comparable


cdef inline double up_to(const double* tree, size count) noexcept nogil:
    cdef double result = 0
    while count > 0:
        result += tree[count]
        count -= count & -count
    return result
