"""The shapes of count and amount distributions that are likeliest, given their means."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmpy.runtime.arrays import Floats

_LEAST_THETA = 1e-6
_AS_POISSON = 1e4  # theta over the mean count: the variance is then Poisson's to 0.01%
_POWERS = 1.01, 1.99  # nearer 1 the density is a comb of spikes
_SEARCH = {"method": "bounded", "options": {"xatol": 1e-7}}
_BINS = 256  # of log y, over which the density's constant is summed
_LOG_DISPERSIONS = -12.0, 6.0  # about the mean deviance, which rare events make too small
# The series is tabulated at these expected numbers of events. Above them Stirling's formula is
# all but exact, and below them the first term is.
_LOG_EVENTS = np.linspace(np.log(1e-4), np.log(100), 300)
_TERMS = np.arange(1.0, 160)


def likeliest_theta(y: Floats, mu: Floats, w: Floats) -> float:
    """Of the negative binomial. Weights count as frequencies."""
    from scipy.optimize import brentq
    from scipy.special import digamma

    counts, places = np.unique(y, return_inverse=True)
    frequencies = np.bincount(places, w)

    def score(log_theta: float) -> float:
        theta = np.exp(log_theta)
        of_counts = frequencies @ (digamma(counts + theta) - digamma(theta))
        return of_counts + w @ ((mu - y) / (theta + mu) - np.log1p(mu / theta))

    low, high = np.log([_LEAST_THETA, _AS_POISSON * max(np.average(y, weights=w), 1)])
    if score(high) >= 0 or score(low) <= 0:
        return float(np.exp(high if score(high) >= 0 else low))
    return float(np.exp(brentq(score, low, high, xtol=1e-8)))


def likeliest_power(y: Floats, mu: Floats, w: Floats) -> float:
    """Of the Tweedie, between 1 and 2, where a row's variance is dispersion mu^power / w.

    With m = w y^(2 - power) / (dispersion (2 - power)), the log density is -w deviance /
    (2 dispersion), plus for y > 0 a function of m and the power, less log y.
    """
    from scipy.interpolate import CubicSpline
    from scipy.optimize import minimize_scalar

    some = y > 0
    log_y, log_mu, log_w = np.log(y[some]), np.log(mu), np.log(w[some])

    def profile(power: float) -> float:
        """Minus the log likelihood, at the best dispersion."""
        a, b = 2 - power, 1 - power
        saturated, means = np.exp(a * log_y + log_w), w * np.exp(b * log_mu)
        half_deviance = means @ (mu / a - y / b) + saturated.sum() / (a * b)
        usual = max(half_deviance / len(log_y), np.finfo(float).eps * saturated.mean())
        log_events, counts = _binned(np.log(saturated / (a * usual)))
        remainders = CubicSpline(_LOG_EVENTS, _remainders(-a / b))  # kinks would upset the search

        def cost(log_ratio: float) -> float:
            """At the dispersion usual / exp(log_ratio)."""
            peaks = _log_peaks(log_events + log_ratio, -a / b, remainders)
            return half_deviance / usual * np.exp(log_ratio) - counts @ peaks

        return minimize_scalar(cost, bounds=_LOG_DISPERSIONS, **_SEARCH).fun

    return float(minimize_scalar(profile, bounds=_POWERS, **_SEARCH).x)


def _binned(x: Floats) -> tuple[Floats, Floats]:
    """The mean and the number of the values in each of some equal bins that has any."""
    bins = ((x - x.min()) * (_BINS / (np.ptp(x) or 1))).astype(np.intp)
    counts = np.bincount(bins).astype(np.float64)
    return np.bincount(bins, x)[counts > 0] / counts[counts > 0], counts[counts > 0]


def _stirling(log_events: Floats, shape: float) -> Floats:
    return (log_events + np.log(shape / (1 + shape) / (2 * np.pi))) / 2


def _remainders(shape: float) -> Floats:
    """What Stirling's formula leaves of log(y f(y)) at mu = y, for each of `_LOG_EVENTS`.

    y is the sum of j gamma amounts of this shape, where j is Poisson with mean m, so that
    y f(y) = sum_j m^j exp(-m) / j! (m shape)^(j shape) exp(-m shape) / Gamma(j shape).
    """
    from scipy.special import gammaln

    constants = _TERMS * shape * np.log(shape) - gammaln(_TERMS + 1) - gammaln(_TERMS * shape)
    terms = np.outer(_LOG_EVENTS, (1 + shape) * _TERMS) + constants
    top = terms.max(axis=1)
    sums = top + np.log(np.exp(terms - top[:, None]).sum(axis=1))
    return sums - (1 + shape) * np.exp(_LOG_EVENTS) - _stirling(_LOG_EVENTS, shape)


def _log_peaks(log_events: Floats, shape: float, remainders: Callable[[Floats], Floats]) -> Floats:
    """log(y f(y)) at mu = y."""
    below = np.minimum(log_events - _LOG_EVENTS[0], 0)
    above = np.maximum(log_events - _LOG_EVENTS[-1], 0)
    remainder = remainders(log_events - below - above) * np.exp(-above)
    return _stirling(log_events, shape) + remainder + (shape + 0.5) * below
