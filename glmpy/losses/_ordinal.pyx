"""The cumulative logit loss, at the thresholds that minimize it.

A row in the class between the thresholds a < b has the loss
    log(1 + exp(a - eta)) + log(1 + exp(eta - b)) - log(1 - exp(a - b)),
which is two logistic losses and a term that is the same for the whole class. With the thresholds
profiled out, the solver sees one output, as it does for Cox: a constant in eta changes nothing,
and the Hessian is a diagonal less a row for each threshold.
"""

from libc.math cimport INFINITY, NAN, exp, expm1, fabs, isfinite, log, sqrt
from libc.stdlib cimport qsort

from glmpy.losses._loss cimport Loss, LossBuffers
from glmpy.runtime._kernels cimport dot, fill, hot, size, total, vector_exp, vector_log
from glmpy.runtime._kernels cimport weighted_moments

import numpy as np

cdef enum:
    CHUNK = 256
    MOST_STEPS = 400  # in an exponential tail, a threshold moves by only 1 in each

cdef double ABSENT = 1e-12  # of the weight: a rarer class has thresholds that rounding merges
cdef double SETTLED = 1e-7  # a Newton step that leaves only rounding error
cdef double FLAT = 1e-17  # of the weight: a slope that no gradient would show
cdef double LOGISTIC_VARIANCE = 3.29  # pi^2 / 3
cdef double WIDE = 400  # a variance of eta past which quantiles guess better than moments
# The log of the largest odds that are stored, and how far a threshold may move from where they
# were stored: a product of two stays finite, and what was clipped stays 0 or 1 to rounding error.
cdef double MOST_LOG_ODDS = 250, MOST_DRIFT = 100


# A class with weight, and the threshold above it, which for the last is infinite
cdef struct Grade:
    size number
    double weight
    double cut, anchor  # the threshold, and where it was when the rows' odds were stored
    double slope, curvature  # in `cut`, of the logistic losses
    double spring  # the curvature of the class's own term, in the gap between its thresholds
    double pivot, step  # of Newton's tridiagonal system

cdef struct Scale:
    size count
    double weight
    Grade* grade

cdef struct Weighted:
    double value, weight


cdef void keep_present(Scale* scale, size classes) noexcept nogil:
    """Given each class's weight in its own place, list those that have any."""
    cdef size k
    scale.count, scale.weight = 0, 0
    for k in range(classes):
        scale.weight += scale.grade[k].weight
    for k in range(classes):
        if scale.grade[k].weight > ABSENT * scale.weight:
            scale.grade[scale.count] = Grade(k, scale.grade[k].weight, INFINITY, 0, 0, 0, 0, 0, 0)
            scale.count += 1


cdef void guess(Scale* scale, double mean, double variance) noexcept nogil:
    """As if eta plus the logistic error were itself logistic."""
    cdef double stretch = sqrt(1 + variance / LOGISTIC_VARIANCE), below = 0
    cdef size k
    for k in range(scale.count - 1):
        below += scale.grade[k].weight
        scale.grade[k].cut = mean + stretch * log(below / (scale.weight - below))


cdef inline double cut_below(const Scale* scale, size k) noexcept nogil:
    return scale.grade[k - 1].cut if k else -INFINITY


cdef bint newton_step(Scale* scale) noexcept nogil:
    """Move the thresholds, given their slopes and curvatures. True once they have settled.

    A logistic loss's curvature changes by at most a factor of e in a step of 1, so a step that is
    cut to 1 + log of its length always gains, with no line search.
    """
    cdef Grade* g = scale.grade
    cdef size last = scale.count - 1, k
    cdef double push, held = 0, carried = 0, longest = 0, length = 1, closing
    for k in range(last + 1):
        push = 1 / expm1(g[k].cut - cut_below(scale, k))
        g[k].spring, g[k].step = g[k].weight * push * (1 + push), g[k].weight * push
    for k in range(last):
        push = g[k].step - g[k + 1].step - g[k].slope
        # The pivot is built up without subtraction, since a rare class's spring is very stiff.
        held = g[k].curvature + held * carried
        g[k].pivot = held + g[k + 1].spring
        g[k].step = (push if fabs(push) > FLAT * scale.weight else 0) + (
            carried * g[k - 1].step if k else 0
        )
        carried = g[k + 1].spring / g[k].pivot
    for k in range(last - 1, -1, -1):
        g[k].step = (g[k].step + g[k + 1].spring * g[k + 1].step) / g[k].pivot
        longest = max(fabs(g[k].step), longest)
    if longest > 1:
        length = (1 + log(longest)) / longest
    for k in range(1, last):  # no gap may close by more than half
        closing = 2 * (g[k - 1].step - g[k].step) / (g[k].cut - g[k - 1].cut)
        length = 1 / closing if length * closing > 1 else length
    for k in range(last):
        g[k].cut += length * g[k].step
    return longest < SETTLED and length == 1


cdef void write_cuts(const Scale* scale, size classes, double* out) noexcept nogil:
    """All the thresholds. Those round an absent class are equal, or at an end, infinite."""
    cdef size k
    fill(classes - 1, -INFINITY, out)
    for k in range(scale.count):
        fill(classes - 1 - scale.grade[k].number, scale.grade[k].cut, out + scale.grade[k].number)


# out = exp(sign (eta - cut)), with the exponent clipped
cdef hot odds_against(
    size n, const double* eta, double cut, double sign, double* out
) noexcept nogil:
    cdef double x
    cdef size i
    for i in range(n):
        x = sign * (eta[i] - cut)
        x = x if x < MOST_LOG_ODDS else MOST_LOG_ODDS
        out[i] = x if x > -MOST_LOG_ODDS else -MOST_LOG_ODDS
    if isfinite(cut):
        vector_exp(n, out, out)
    else:
        fill(n, 0, out)


# A chunk of one class: its chances of lying over and under its thresholds, and their slopes
cdef struct Tails:
    double over[CHUNK]
    double under[CHUNK]
    double d_over[CHUNK]
    double d_under[CHUNK]
    double product[CHUNK]  # (1 + the odds of over) (1 + the odds of under)


cdef hot tails(
    size n, const double* over, const double* under, double rise, double fall, Tails* t
) noexcept nogil:
    cdef double a, b, inverse
    cdef size i
    for i in range(n):
        a, b = over[i] * rise, under[i] * fall
        t.product[i] = (1 + a) * (1 + b)
        inverse = 1 / t.product[i]
        t.over[i], t.under[i] = a * ((1 + b) * inverse), b * ((1 + a) * inverse)
        t.d_over[i] = t.over[i] * ((1 + b) * inverse)
        t.d_under[i] = t.under[i] * ((1 + a) * inverse)


# What clipping took from the loss of rows whose eta is outside [low, high]
cdef hot excess(size n, const double* eta, double low, double high, double* out) noexcept nogil:
    cdef double beyond
    cdef size i
    for i in range(n):
        beyond = eta[i] - high if eta[i] > high else low - eta[i]
        out[i] += beyond if beyond > 0 else 0


cdef int by_value(const void* a, const void* b) noexcept nogil:
    cdef double x = (<const Weighted*>a).value, y = (<const Weighted*>b).value
    return (x > y) - (x < y)


# An evaluation's scratch. Its rows are sorted by class.
cdef struct Work:
    double* w
    double* eta
    double* over   # the odds of lying over the class; at the end, the curvature from that side
    double* under
    Scale* scale


cdef class CumulativeLogit(Loss):
    """Minus the log likelihood of `ranks` from 0 to classes - 1."""

    cdef const size[::1] order, first  # the rows by class, and where each class begins
    cdef size classes
    nearly_diagonal = True

    def __init__(self, ranks, size classes, offset):
        Loss.__init__(self, len(ranks), 1, offset)
        self.order = np.argsort(ranks.astype(np.min_scalar_type(classes)), kind="stable")
        self.first = np.append(0, np.bincount(ranks, minlength=classes).cumsum())
        self.classes, self.rank, self.rowwise = classes, classes - 1, False
        self.scratch_size = 4 * self.n + (sizeof(Scale) + classes * sizeof(Grade)) // sizeof(double)

    cdef Work work(self, double* scratch) noexcept nogil:
        cdef size n = self.n
        cdef Scale* scale = <Scale*>(scratch + 4 * n)
        scale.grade = <Grade*>(scale + 1)  # a scratch may have been copied
        return Work(scratch, scratch + n, scratch + 2 * n, scratch + 3 * n, scale)

    cdef double evaluate(self, const LossBuffers* rows) except? -1 nogil:
        cdef Work work = self.work(rows.scratch)
        cdef double result = 0
        cdef size k
        self.sort(&work, rows.eta, rows.w)
        fill(self.n, 0, rows.r)
        if rows.h != NULL:
            fill(self.n, 0, rows.h)
        if not self.profile(&work):
            work.scale.count = 0
            return INFINITY
        for k in range(work.scale.count):
            result += self.finish(&work, k, rows)
        return result

    cdef void sort(self, Work* work, const double* eta, const double* w) noexcept nogil:
        """Take in the rows, and list the classes that have weight."""
        cdef const size* order = &self.order[0]
        cdef double link
        cdef size i, k
        for i in range(self.n):
            work.w[i], link = w[order[i]], eta[order[i]]
            work.eta[i] = link if work.w[i] > 0 else 0
        for k in range(self.classes):
            i = self.first[k]
            work.scale.grade[k].weight = total(self.first[k + 1] - i, work.w + i)
        keep_present(work.scale, self.classes)

    cdef bint profile(self, Work* work) noexcept nogil:
        """Find the best thresholds. False if there are none, as where eta is not finite."""
        cdef Scale* scale = work.scale
        cdef double mean = dot(self.n, work.w, work.eta) / scale.weight
        cdef double sums[2]
        cdef size step
        weighted_moments(self.n, work.eta, mean, work.w, sums)
        if not isfinite(sums[1]):
            return False
        if sums[1] < WIDE * scale.weight:
            guess(scale, mean, sums[1] / scale.weight)
        else:
            self.guess_by_quantiles(work)
        for step in range(MOST_STEPS):
            if step == 0 or has_drifted(scale):
                self.store_odds(work)
            self.measure(work)
            if newton_step(scale):
                return True
        return False

    cdef void guess_by_quantiles(self, Work* work) noexcept nogil:
        cdef Weighted* row = <Weighted*>work.over
        cdef double missing = 0
        cdef size i, k
        for i in range(self.n):
            row[i] = Weighted(work.eta[i], work.w[i])
        qsort(row, self.n, sizeof(Weighted), by_value)
        guess(work.scale, 0, 0)
        i = 0
        for k in range(work.scale.count - 1):
            missing += work.scale.grade[k].weight
            while i < self.n - 1 and row[i].weight < missing:
                missing -= row[i].weight
                i += 1
            work.scale.grade[k].cut += row[i].value

    cdef void store_odds(self, Work* work) noexcept nogil:
        cdef Grade* g
        cdef size first, count, k
        for k in range(work.scale.count):
            g = &work.scale.grade[k]
            first, count = self.first[g.number], self.first[g.number + 1] - self.first[g.number]
            g.anchor = g.cut
            odds_against(count, work.eta + first, g.cut, 1, work.over + first)
            odds_against(count, work.eta + first, cut_below(work.scale, k), -1, work.under + first)

    cdef size chunk(self, const Work* work, size k, size first, Tails* t) noexcept nogil:
        """The tails of grade k's rows from `first` on, and how many that is."""
        cdef const Grade* g = work.scale.grade
        cdef size count = min(<size>CHUNK, self.first[g[k].number + 1] - first)
        cdef double rise = exp(g[k].anchor - g[k].cut) if k + 1 < work.scale.count else 0
        cdef double fall = exp(g[k - 1].cut - g[k - 1].anchor) if k else 0
        tails(count, work.over + first, work.under + first, rise, fall, t)
        return count

    cdef void measure(self, Work* work) noexcept nogil:
        """Each threshold's slope and curvature."""
        cdef Grade* g = work.scale.grade
        cdef Tails t
        cdef size first, count, k
        for k in range(work.scale.count):
            first, g[k].slope, g[k].curvature = self.first[g[k].number], 0, 0
            while first < self.first[g[k].number + 1]:
                count = self.chunk(work, k, first, &t)
                g[k].slope -= dot(count, work.w + first, t.over)
                g[k].curvature += dot(count, work.w + first, t.d_over)
                if k:
                    g[k - 1].slope += dot(count, work.w + first, t.under)
                    g[k - 1].curvature += dot(count, work.w + first, t.d_under)
                first += count

    cdef double finish(self, Work* work, size k, const LossBuffers* rows) noexcept nogil:
        """The loss of grade k, and its rows' derivatives."""
        cdef const Grade* g = work.scale.grade
        cdef double low = g[k - 1].anchor if k else -INFINITY
        cdef double result = -g[k].weight * log(-expm1(cut_below(work.scale, k) - g[k].cut))
        cdef size first = self.first[g[k].number], count, i
        cdef const size* order
        cdef const double* w
        cdef Tails t
        while first < self.first[g[k].number + 1]:
            count, order, w = self.chunk(work, k, first, &t), &self.order[first], work.w + first
            vector_log(count, t.product, t.product)
            excess(count, work.eta + first, low - MOST_LOG_ODDS, g[k].anchor + MOST_LOG_ODDS,
                   t.product)
            result += dot(count, w, t.product)
            for i in range(count):
                rows.r[order[i]] = w[i] * (t.over[i] - t.under[i])
            for i in range(count if rows.h != NULL else 0):
                work.over[first + i] = w[i] * t.d_over[i]
                work.under[first + i] = w[i] * t.d_under[i]
                rows.h[order[i]] = work.over[first + i] + work.under[first + i]
            first += count
        return result

    cdef void factor(
        self, double* scratch, const double* w, double* x, double* out
    ) noexcept nogil:
        """x's curvature with each threshold, through the root of the thresholds' own Hessian."""
        cdef Work work = self.work(scratch)
        cdef const Grade* g = work.scale.grade
        cdef double over, under, value
        cdef size i, k
        fill(self.rank, 0, out)
        for k in range(work.scale.count):
            over = under = 0
            for i in range(self.first[g[k].number], self.first[g[k].number + 1]):
                value = x[self.order[i]]
                over += work.over[i] * value
                under += work.under[i] * value
            if k + 1 < work.scale.count:
                out[k] = over
            if k:
                out[k - 1] += under
        for k in range(work.scale.count - 1):
            if k + 2 < work.scale.count:
                out[k + 1] += out[k] * g[k + 1].spring / g[k].pivot
            out[k] /= sqrt(g[k].pivot)

    def thresholds(self, const double[:, ::1] eta, const double[::1] w):
        """The best [fit, threshold] for each eta[fit], offset included."""
        cdef double[::1] scratch = np.empty(self.scratch_size)
        cdef double[:, ::1] result = np.full((eta.shape[0], self.rank), NAN)
        cdef Work work = self.work(&scratch[0])
        with nogil:
            for fit in range(eta.shape[0]):
                self.sort(&work, &eta[fit, 0], &w[0])
                if self.profile(&work):
                    write_cuts(work.scale, self.classes, &result[fit, 0])
        return result.base

    def slopes(self, const double[:, ::1] eta, const double[::1] w, const double[:, ::1] cuts,
               const double[::1] shifts):
        """[fit, threshold, shift]: the logistic losses' slopes at cuts[fit] plus each shift.

        They add up over blocks of rows.
        """
        cdef double[::1] scratch = np.empty(self.scratch_size)
        cdef double[:, :, ::1] result = np.empty((eta.shape[0], self.rank, shifts.shape[0]))
        cdef Work work = self.work(&scratch[0])
        cdef Grade* g = work.scale.grade
        cdef size fit, j, k
        with nogil:
            for fit in range(eta.shape[0]):
                self.sort(&work, &eta[fit, 0], &w[0])
                work.scale.count = self.classes
                for k in range(self.classes):
                    g[k].number, g[k].cut = k, cuts[fit, k] if k < self.rank else INFINITY
                self.store_odds(&work)
                for k in range(self.rank):
                    g[k].anchor = 0  # only its distance counts, which must be finite
                for j in range(shifts.shape[0]):
                    for k in range(self.rank):
                        g[k].cut = shifts[j]
                    self.measure(&work)
                    for k in range(self.rank):
                        result[fit, k, j] = g[k].slope
        return result.base


cdef bint has_drifted(const Scale* scale) noexcept nogil:
    cdef size k
    for k in range(scale.count - 1):
        if fabs(scale.grade[k].cut - scale.grade[k].anchor) > MOST_DRIFT:
            return True
    return False


cdef class ThresholdSearch:
    """The search for one fit's thresholds, where its rows are seen only through `slopes`."""

    cdef Scale scale
    cdef double[::1] memory
    cdef size classes, steps

    def __init__(self, const double[:] weights, double level, const double[:] start):
        """The classes' weights. It begins `level` above `start`, or else above the null fit's."""
        self.classes = weights.shape[0]
        self.memory = np.empty(self.classes * sizeof(Grade) // sizeof(double))
        self.scale.grade = <Grade*>&self.memory[0]
        for k in range(self.classes):
            self.scale.grade[k].weight = weights[k]
        keep_present(&self.scale, self.classes)
        guess(&self.scale, level, 0)
        for k in range(0 if start is None else self.scale.count - 1):
            self.scale.grade[k].cut = level + start[self.scale.grade[k].number]

    @property
    def cuts(self):
        """The thresholds so far, or NaN if the search has failed."""
        cdef double[::1] result = np.full(self.classes - 1, NAN)
        if self.steps < MOST_STEPS:
            write_cuts(&self.scale, self.classes, &result[0])
        return result.base

    def advance(self, const double[:, :] series, double reach):
        """Take in each threshold's slope, as a power series in its move from `cuts`.

        True if the search has ended, and False if it has left the series' `reach`.
        """
        cdef Grade* g = self.scale.grade
        cdef size last = self.scale.count - 1, k, power
        cdef double move
        for k in range(last):
            g[k].anchor = g[k].cut
        while self.steps < MOST_STEPS:
            for k in range(last):
                move, g[k].slope, g[k].curvature = g[k].cut - g[k].anchor, 0, 0
                if fabs(move) > reach:
                    return False
                for power in range(series.shape[1] - 1, -1, -1):
                    g[k].curvature = g[k].curvature * move + g[k].slope
                    g[k].slope = g[k].slope * move + series[g[k].number, power]
                    if g[k + 1].number - 1 > g[k].number:  # the classes between are absent
                        g[k].slope += series[g[k + 1].number - 1, power]
                g[k].curvature = max(g[k].curvature, FLAT * fabs(g[k].slope), 1e-100)
            self.steps += 1
            if newton_step(&self.scale):
                break
        return True
