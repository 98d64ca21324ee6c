"""Cox's partial likelihood and Harrell's concordance.

Event times are numbered within strata, one stratum after another. Row i is at risk at the times
[enter_i, leave_i), so risk sets and cumulative hazards are running sums, in O(n) with no sort.
"""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, exp, isnan, sqrt

from glmpy.runtime._kernels cimport copy, dot, fill, hot, multiply, size, vector_exp, vector_log
from glmpy.losses._loss cimport Loss, LossBuffers

import numpy as np

# How an evaluation added up its risk sets, from the fastest way to the safest
cdef enum:
    RUNNING, BY_TREE, RESCALED

cdef enum:
    MOST_NODES = 64  # that a row can have: two on each level of a tree over 2^31 times

# exp stops at e^-700 = 1e-304, which is below the rounding error of a risk set of this size.
cdef double LEAST_RISK = 1e-280
cdef double CANCELLED = 1e-6  # of the risk added so far: what is left has only 10 good digits


cdef inline double bounded(double x) noexcept nogil:
    """Finite even for NaN, so that a weight of 0 cancels it with no branch to mispredict."""
    x = x if x < DBL_MAX else DBL_MAX
    return x if x > -DBL_MAX else -DBL_MAX


cdef hot risks(size n, const double* w, const double* eta, double top, double* out) noexcept nogil:
    cdef double below
    cdef size i
    for i in range(n):
        below = eta[i] - top
        out[i] = below if w[i] > 0 else 0
    vector_exp(n, out, out)
    for i in range(n):
        out[i] *= w[i]


cdef class CoxLoss(Loss):
    """Half the deviance: the saturated log partial likelihood less that of eta.

    At a time with d events of total weight W and risk D, in a risk set of risk S, Efron's rule
    adds (W / d) sum_l log((S - D l / d) / (W - W l / d)). Breslow's takes l = 0 throughout.
    The Hessian is the equivalent Poisson model's diagonal, less a row for each of those terms.
    """

    def __init__(self, enter, leave, strata, events, event_start, bint efron, bint delayed, offset):
        Loss.__init__(self, len(enter), 1, offset)
        self.enter, self.leave, self.strata = enter, leave, strata
        self.events, self.event_start = events, event_start
        self.times = len(event_start) - 1
        self.efron, self.delayed = efron, delayed
        if delayed:
            self.parent = np.arange(2 * self.times, dtype=np.intp) // 2
        else:
            self.chain = np.argsort(leave, kind="stable")[::-1].copy()
            parent = np.arange(-1, self.times + 1, dtype=np.intp)
            parent[self.times + 1 - strata] = 0  # a stratum's last time
            self.parent = parent[:self.times + 1]
        self.rowwise, self.rank = False, len(events) if efron else self.times
        self.levels_at = self.n + 4 * len(events) + 5 * (self.times + 1)
        self.eta_at = self.levels_at + len(self.parent)
        self.way_at = self.eta_at + self.n
        self.scratch_size = self.way_at + 1

    cdef void add_to_risk_sets(self, const double* scratch, double* sums) noexcept nogil:
        """Each time's sum is relative to its `level_at`."""

    cdef void add_to_levels(self, const double* scratch, double* level) noexcept nogil:
        """Raise the levels of nodes, before they are passed on."""

    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil:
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
        risks(n, rows.w, rows.eta, top, risk)
        cdef bint cancels = self.risk_sets(risk, hazard, work)
        rows.scratch[self.way_at] = BY_TREE if cancels else RUNNING
        if cancels:
            self.risk_sets_by_tree(risk, hazard, work)
        rows.scratch[self.way_at - 1] = top
        self.add_to_risk_sets(rows.scratch, hazard)
        result = self.jumps(rows, top, NULL, risk, hazard, relief, terms, work)
        if isnan(result):
            return self.evaluate_rescaled(rows, hazard, relief, terms, work)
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
        self.derivatives(rows)
        return result

    cdef void derivatives(self, const LossBuffers* rows) noexcept nogil:
        """Given in r the weight of events that each row is expected to have."""
        cdef size i, e
        if rows.h != NULL:
            for i in range(self.n):
                rows.h[i] = max(rows.r[i], 0)
        for e in range(self.events.shape[0]):
            rows.r[self.events[e]] -= rows.w[self.events[e]]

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
                    cancels |= out[t] < CANCELLED * seen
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

    # The same again where the risks are too far apart for one scale. The times are nodes of a
    # forest, such that a time's risk set is the rows of its node and of that node's ancestors:
    # a chain for each stratum, or with late entries the binary tree. Node 0 is an empty root.
    # Each node's sums are relative to exp of its level, the largest eta among those rows.

    cdef size node_of(self, size t) noexcept nogil:
        return self.times + t if self.delayed else self.times - t

    cdef size nodes(self, size i, const double* w, size* out) noexcept nogil:
        """List the nodes that hold row i, and return their number."""
        cdef size left = self.enter[i] + self.times, right = self.leave[i] + self.times, count = 0
        if left >= right or not w[i] > 0:
            return 0
        if not self.delayed:
            out[0] = self.node_of(self.leave[i] - 1)
            return 1
        while left < right:
            out[count] = left
            count += left & 1
            out[count] = right - 1
            count += right & 1
            left, right = (left + 1) >> 1, right >> 1
        return count

    cdef void risk_sets_rescaled(
        self, const double* scratch, const double* w, const double* x, double* out, double* sums
    ) noexcept nogil:
        """out_t = the sum of x exp(eta - level_t) over the rows with weight at risk at time t."""
        cdef const double* level = scratch + self.levels_at
        cdef const double* eta = scratch + self.eta_at
        cdef size own[MOST_NODES]
        cdef size i, k
        fill(self.parent.shape[0], 0, sums)
        for i in range(self.n):
            for k in range(self.nodes(i, w, own)):
                sums[own[k]] += x[i] * exp(eta[i] - level[own[k]])
        for k in range(1, self.parent.shape[0]):
            sums[k] += sums[self.parent[k]] * exp(level[self.parent[k]] - level[k])
        for k in range(self.times):
            out[k] = sums[self.node_of(k)]

    cdef double evaluate_rescaled(
        self, const LossBuffers* rows, double* hazard, double* relief, double* terms, double* work
    ) noexcept nogil:
        cdef double* risk = rows.scratch  # relative to the level of the row's last time
        cdef double* level = rows.scratch + self.levels_at
        cdef const double* eta = rows.eta
        cdef size own[MOST_NODES]
        cdef size count = self.parent.shape[0], i, k, t
        rows.scratch[self.way_at] = RESCALED
        copy(self.n, eta, rows.scratch + self.eta_at)
        fill(count, -DBL_MAX, level)  # finite, so that two empty nodes differ by 0
        for i in range(self.n):
            for k in range(self.nodes(i, rows.w, own)):
                level[own[k]] = max(level[own[k]], eta[i])
        self.add_to_levels(rows.scratch, level)
        for k in range(1, count):
            level[k] = max(level[k], level[self.parent[k]])
        for i in range(self.n):
            risk[i] = 0
            if rows.w[i] > 0 and self.leave[i] > self.enter[i]:
                risk[i] = rows.w[i] * exp(eta[i] - level[self.node_of(self.leave[i] - 1)])
        self.risk_sets_rescaled(rows.scratch, rows.w, rows.w, hazard, work)
        self.add_to_risk_sets(rows.scratch, hazard)
        cdef double result = self.jumps(rows, 0, level, risk, hazard, relief, terms, work)
        fill(count, 0, work)
        for t in range(self.times):
            work[self.node_of(t)] = hazard[t]
        for k in range(count - 1, 0, -1):
            work[self.parent[k]] += work[k] * exp(level[self.parent[k]] - level[k])
        for i in range(self.n):
            rows.r[i] = 0
            for k in range(self.nodes(i, rows.w, own)):
                rows.r[i] += rows.w[i] * work[own[k]] * exp(eta[i] - level[own[k]])
        for t in range(self.times):
            for k in range(self.event_start[t], self.event_start[t + 1]):
                rows.r[self.events[k]] -= relief[t] * risk[self.events[k]]
        self.derivatives(rows)
        return result

    cdef double level_at(self, const double* scratch, size t) noexcept nogil:
        """The eta that an evaluation's risks at time t are relative to."""
        if scratch[self.way_at] == RESCALED:
            return scratch[self.levels_at + self.node_of(t)]
        return scratch[self.way_at - 1]

    cdef double jumps(
        self, const LossBuffers* rows, double top, const double* level, const double* risk,
        double* hazard, double* relief, double* inverse, double* work
    ) noexcept nogil:
        """Turn risk sets into the hazard's jumps, and return the loss, or NaN if they underflowed.

        Risks are relative to each time's `level`, or if that is NULL, to `top`.
        Each term's 1 / (S - D l / d) is left in `inverse`, and the terms' weights after those.
        """
        cdef double* ratio = work
        cdef double* weight = inverse + self.events.shape[0]
        cdef double linear = 0, at_risk, event_weight, event_risk, part, rest
        cdef size terms = 0, deaths, steps, t, e, i
        for t in range(self.times):
            event_weight, event_risk, deaths = 0, 0, 0
            if level != NULL:
                top = level[self.node_of(t)]
            for e in range(self.event_start[t], self.event_start[t + 1]):
                i = self.events[e]
                event_weight += rows.w[i]
                event_risk += risk[i]
                deaths += rows.w[i] > 0
                linear += rows.w[i] * bounded(rows.eta[i] - top)
            at_risk, hazard[t], relief[t] = hazard[t], 0, 0
            steps = deaths if self.efron else min(deaths, 1)
            if steps and not at_risk >= LEAST_RISK:
                linear = NAN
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
        cdef const double* eta = scratch + self.eta_at
        cdef size terms = 0, deaths, steps, t, e, i
        cdef double dying
        cdef double way = scratch[self.way_at]
        if way == RESCALED:
            multiply(self.n, w, x, x)
            self.risk_sets_rescaled(scratch, w, x, sums, sums + self.times + 1)
            for e in range(self.events.shape[0]):
                i = self.events[e]
                if w[i] > 0:
                    x[i] *= exp(eta[i] - self.level_at(scratch, self.leave[i] - 1))
        elif way == BY_TREE:
            multiply(self.n, scratch, x, x)
            self.risk_sets_by_tree(x, sums, sums + self.times + 1)
        else:
            multiply(self.n, scratch, x, x)
            self.risk_sets(x, sums, sums + self.times + 1)
        self.add_to_risk_sets(scratch, sums)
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
        cdef double before, risk = 0, level = 0, last_level
        cdef bint rescaled = scratch[self.way_at] == RESCALED
        cdef size stratum = -1, place, i
        for place in range(self.n):
            i = self.chain[place]
            out[i] = 1
            if self.leave[i] > self.enter[i] and scratch[i] > 0:
                before = risk if self.enter[i] == stratum else 0
                if rescaled:
                    last_level, level = level, self.level_at(scratch, self.leave[i] - 1)
                    before *= exp(min(last_level - level, 0))
                risk, stratum = before + scratch[i], self.enter[i]
                out[i] = before / risk

    def compared(self, w):
        """Pairs of rows, as two arrays, which link up all that share a risk set under weights w.

        The loss ignores a column that is equal within each pair.
        """
        return self.linked(w, self.leave)

    def linked(self, w, until):
        deaths = np.add.reduceat(w[self.events] > 0, self.event_start[:self.times], dtype=np.intp)
        before = np.append(0, np.cumsum(deaths > 0))
        enter, leave = before[self.enter], before[until]
        rows = np.flatnonzero((w > 0) & (enter < leave))
        rows = rows[np.argsort(enter[rows], kind="stable")]
        earlier, later = rows[:len(rows) - 1], rows[1:]
        linked = enter[later] < np.maximum.accumulate(leave[earlier])
        return earlier[linked], later[linked]

    def log_hazards(self, const double[:, ::1] eta, const double[::1] w):
        """For each eta[fit], the logs of the hazard's jumps at eta = 0."""
        cdef double[::1] work = np.empty(self.n + self.scratch_size)
        cdef LossBuffers rows = LossBuffers(0, self.n, self.n, &w[0], NULL, &work[0], NULL,
                                            NULL, &work[self.n])
        cdef double[:, ::1] result = np.empty((eta.shape[0], self.times))
        cdef const double* jumps = rows.scratch + self.n
        cdef size fit, t
        for fit in range(eta.shape[0]):
            rows.eta = &eta[fit, 0]
            with nogil:
                self.evaluate(&rows)
                vector_log(self.times, jumps, &result[fit, 0])
                for t in range(self.times):
                    result[fit, t] -= self.level_at(rows.scratch, t) if jumps[t] > 0 else INFINITY
        return result.base


def concordant_pairs(
    const size[:, ::1] ranks, const size[::1] rows, const signed char[::1] actions,
    const double[::1] w
):
    """The weight of concordant pairs (ties count half) for each fit, and of comparable ones.

    `ranks[fit, row]` are dense ranks of the scores. The steps run backwards in time: action 1
    puts a row at risk, -1 takes it out, and 0 compares its event with every row at risk.
    Action 2, done to each row of a stratum, ends that stratum and leaves no rounding error behind.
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
                k = ranks[fit, row] + 1
                if actions[step] == 2:
                    at_risk = 0
                    while k <= n:
                        tree[k] = 0
                        k += k & -k
                    continue
                at_risk += actions[step] * w[row]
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
