"""glmpy's mathematics in plain NumPy, and seeded data to try it on. It is slow and shares no code.

A linear predictor is always [row, output], offset included. Losses are half the deviance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import expit, log_ndtr, logit, logsumexp, ndtr, xlogy

import glmpy
from glmpy import families

POWER_LINKS = {"identity": 1, "sqrt": 0.5, "inverse": -1, "1/mu^2": -2}
VARIANCE_POWERS = {"Gaussian": 0, "Poisson": 1, "Gamma": 2, "InverseGaussian": 3}
CONCAVITIES = {"mcp": 3, "scad": 3.7}


class Squared:
    def __init__(self, y):
        self.y = np.asarray(y, float).reshape(len(y), -1)
        self.outputs = self.y.shape[1]

    def start(self, w):
        return w @ self.y / w.sum()

    def mean(self, eta):
        return eta

    def evaluate(self, eta, w):
        """The weighted sum of the rows' losses, and its gradient in eta."""
        return w @ ((eta - self.y) ** 2).sum(axis=1) / 2, w[:, None] * (eta - self.y)


class Binary:
    outputs = 1

    def __init__(self, y, link):
        self.y, self.link = np.asarray(y, float)[:, None], link

    def start(self, w):
        return np.zeros(1)

    def mean(self, eta):
        if self.link == "cloglog":
            return -np.expm1(-np.exp(eta))
        return expit(eta) if self.link == "logit" else ndtr(eta)

    def evaluate(self, eta, w):
        if self.link == "logit":
            log_p, log_q = -np.logaddexp(0, -eta), -np.logaddexp(0, eta)
            log_density = log_p + log_q
        elif self.link == "probit":
            log_p, log_q = log_ndtr(eta), log_ndtr(-eta)
            log_density = -(eta**2 + np.log(2 * np.pi)) / 2
        else:
            log_q = -np.exp(np.minimum(eta, 700))
            log_p = np.where(eta < -40, eta, np.log(-np.expm1(np.minimum(log_q, -1e-300))))
            log_density = eta + log_q
        y = self.y
        loss = xlogy(y, y) + xlogy(1 - y, 1 - y) - y * log_p - (1 - y) * log_q
        hazard = -log_q if self.link == "cloglog" else np.exp(log_density - log_q)
        return w @ loss[:, 0], w[:, None] * ((1 - y) * hazard - y * np.exp(log_density - log_p))


class Positive:
    """A positive mean, with variance mu^power or, given theta, mu + mu^2 / theta."""

    outputs = 1

    def __init__(self, y, link, power=None, theta=None):
        self.y, self.link, self.power, self.theta = np.asarray(y, float), link, power, theta

    def start(self, w):
        mean = np.array([w @ self.y / w.sum()])
        return np.log(mean) if self.link == "log" else mean ** POWER_LINKS[self.link]

    def mean(self, eta):
        if self.link == "log":
            return np.exp(np.maximum(eta, -230))  # so that powers of the mean do not underflow
        return np.where(eta > 0, eta, np.nan) ** (1 / POWER_LINKS[self.link])

    def unit_loss(self, mu):
        y, p, theta = self.y, self.power, self.theta
        if theta is not None:
            return xlogy(y, y / mu) - (y + theta) * np.log((y + theta) / (mu + theta))
        if p == 1:
            return xlogy(y, y / mu) - y + mu
        if p == 2:
            return y / mu - np.log(y / mu) - 1
        saturated = y ** (2 - p) / ((1 - p) * (2 - p))
        return saturated - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p)

    def evaluate(self, eta, w):
        eta = np.where(w > 0, eta[:, 0], 1)
        with np.errstate(all="ignore"):
            mu = self.mean(eta)
            slope = mu if self.link == "log" else mu / (eta * POWER_LINKS[self.link])
            variance = mu**self.power if self.theta is None else mu + mu**2 / self.theta
            return w @ self.unit_loss(mu), (w * (mu - self.y) * (slope / variance))[:, None]


class Softmax:
    def __init__(self, y):
        self.y, self.outputs = y, y.shape[1]

    def start(self, w):
        return np.zeros(self.outputs)

    def mean(self, eta):
        return np.exp(eta - logsumexp(eta, axis=1, keepdims=True))

    def evaluate(self, eta, w):
        log_p = eta - logsumexp(eta, axis=1, keepdims=True)
        loss = (xlogy(self.y, self.y) - self.y * log_p).sum(axis=1)
        return w @ loss, w[:, None] * (np.exp(log_p) - self.y)


def weighted_quantile(x, w, tau=0.5):
    """Of the values that minimize the check loss, the middle one."""
    order = np.argsort(x[w > 0])
    x, below = x[w > 0][order], np.cumsum(w[w > 0][order]) / w.sum()
    return (x[below >= tau - 1e-11][0] + x[below > tau + 1e-11][0]) / 2


class Banded:
    """Huber's loss or, given tau, the check loss smoothed by Epanechnikov's kernel."""

    outputs = 1

    def __init__(self, y, width, tau=None):
        self.y, self.width, self.tau = np.asarray(y, float)[:, None], width, tau

    def start(self, w):
        return np.array([weighted_quantile(self.y[:, 0], w, self.tau or 0.5)])

    def evaluate(self, eta, w):
        e, h = eta - self.y, self.width
        t = np.clip(e, -h, h) / h
        if self.tau is None:
            loss, slope = h * t * (e - h * t / 2), h * t
        else:
            size = np.maximum(abs(e), h * (3 + 6 * t**2 - t**4) / 8)
            loss, slope = size / 2 + (0.5 - self.tau) * e, (3 * t - t**3) / 4 + 0.5 - self.tau
        return w @ loss[:, 0], w[:, None] * slope


class ProportionalOdds:
    """At the thresholds that are best for each eta."""

    outputs = 1

    def __init__(self, y):
        self.y = y

    def start(self, w):
        return np.zeros(1)

    def evaluate(self, eta, w):
        rows, gradient = w > 0, np.zeros_like(eta)
        ranks, eta, w = np.unique(self.y[rows], return_inverse=True)[1], eta[rows, 0], w[rows]
        totals = np.bincount(ranks, w)
        shares = np.cumsum(totals)[:-1] / w.sum()

        def at(cuts):
            """The loss, its gradient in eta, and its two derivatives in the thresholds."""
            edges = np.r_[-np.inf, cuts, np.inf]
            upper, lower, gaps = edges[ranks + 1] - eta, edges[ranks] - eta, np.diff(edges)
            if not (gaps > 0).all():
                return (np.inf,)
            tails, inside = np.logaddexp(0, -upper) + np.logaddexp(0, lower), -np.expm1(-gaps)
            over, under, push = expit(-upper), expit(lower), totals * np.exp(-gaps) / inside
            slopes = np.bincount(ranks, w * under)[1:] - np.bincount(ranks, w * over)[:-1]
            bends = np.bincount(ranks, w * over * expit(upper))[:-1]
            bends += np.bincount(ranks, w * under * expit(-lower))[1:]
            steps = np.diff(np.eye(len(edges))[:, 1:-1], axis=0)
            hessian = np.diag(bends) + steps.T * (push / inside) @ steps
            loss = w @ tails - totals @ np.log(inside)
            return loss, w * (over - under), slopes + np.diff(push), hessian

        cuts = logit(shares) + [weighted_quantile(eta, w, share) for share in shares]
        for _ in range(200):
            loss, gradient[rows, 0], slopes, hessian = at(cuts)
            damping = abs(slopes).max(initial=0) / (10 + np.ptp(eta)) + 1e-14 * hessian.trace()
            step = np.linalg.solve(hessian + (damping + 1e-300) * np.eye(len(cuts)), slopes)
            while at(cuts - step)[0] > loss * (1 + 1e-14):
                step /= 2
            if (abs(step) <= 1e-13 * (1 + abs(cuts))).all():
                break
            cuts = cuts - step
        return loss, gradient


class PartialLikelihood:
    """Given a `cause`, rows with another stay at risk while they would have stayed uncensored."""

    outputs = 1

    def __init__(self, y, ties, cause=None):
        columns = {name: np.asarray(values, float) for name, values in y.columns.items()}
        self.stop, self.event = columns.get("stop", columns.get("time")), columns["event"] > 0
        self.entry = columns.get("start", np.full(len(self.stop), -np.inf))
        self.strata = np.zeros(len(self.stop)) if y.strata is None else np.asarray(y.strata)
        self.efron, self.censored = ties == "efron", ~self.event
        if cause is not None:
            self.event = columns["event"] == cause
        self.competing = ~(self.event | self.censored)

    def start(self, w):
        return np.zeros(1)

    def mean(self, eta):
        return np.exp(eta)

    def uncensored(self, w):
        """Kaplan-Meier's curve of censoring in each row's stratum, just before its time."""
        curve = np.ones(len(w))
        for stratum, time in set(zip(self.strata, self.stop, strict=True)):
            own = self.strata == stratum
            later = own & (self.stop > time)
            if lost := w @ (own & (self.stop == time) & self.censored):
                curve[later] *= (w @ later) / (w @ later + lost)
        return np.maximum(curve, 1e-300)

    def risk_sets(self, w):
        """For each event i, the share that each row has in its risk set; and the event's weight.

        Efron's rule takes the l-th of d tied events to have removed l / d of each of them.
        """
        events = np.flatnonzero(self.event & (w > 0))
        time = self.stop[events, None]
        same = (self.strata[events, None] == self.strata) & (w > 0)
        tied = same & self.event & (self.stop == time)
        earlier = (tied & (np.arange(len(w)) < events[:, None])).sum(axis=1) / tied.sum(axis=1)
        removed = earlier * self.efron
        shares = (same & (self.entry < time) & (time <= self.stop)) - removed[:, None] * tied
        if self.competing.any():
            curve = self.uncensored(w)
            shares += (same & self.competing & (self.stop < time)) * curve[events, None] / curve
        return events, shares, tied @ w / tied.sum(axis=1), (tied @ w) * (1 - removed)

    def evaluate(self, eta, w):
        events, shares, weight, saturated = self.risk_sets(w)
        logs = np.where(shares > 0, eta[:, 0], -np.inf)
        top = logs.max(axis=1, keepdims=True)
        risks = shares * w * np.exp(logs - top)
        totals = risks.sum(axis=1)
        loss = weight @ (np.log(totals / saturated) + top[:, 0]) - w[events] @ eta[events, 0]
        return loss, ((weight / totals) @ risks - w * self.event)[:, None]


def likelihood(y, family="gaussian", cox_ties="efron", **_):
    """The loss that the options name, and the number of trials in each row."""
    if family == "cox":
        return PartialLikelihood(y, cox_ties), 1
    if isinstance(family, families.FineGray):
        return PartialLikelihood(y, family.ties, family.cause), 1
    y = np.asarray(y)
    if family == "ordinal":
        return ProportionalOdds(y), 1
    if isinstance(family, families.Huber):
        return Banded(y, family.delta), 1
    if isinstance(family, families.Quantile):
        return Banded(y, family.bandwidth, family.tau), 1
    if family == "multinomial":
        counts = y if y.ndim == 2 else y[:, None] == np.unique(y)
        trials = counts.sum(axis=1)
        return Softmax(counts / np.maximum(trials, 1e-300)[:, None]), trials
    name = family.capitalize() if isinstance(family, str) else type(family).__name__
    if name == "Binomial":
        y = y == np.unique(y)[-1] if y.dtype.kind in "OU" else y
        return Binary(y, getattr(family, "link", "logit")), 1
    link = getattr(family, "link", "identity" if name in ("Gaussian", "Mgaussian") else "log")
    if name == "NegativeBinomial":
        return Positive(y, link, theta=family.theta), 1
    if name in ("Gaussian", "Mgaussian") and link == "identity":
        return Squared(y), 1
    return Positive(y, link, family.power if name == "Tweedie" else VARIANCE_POWERS[name]), 1


def minimize(loss, Z, w, offset, start, lower=-np.inf, upper=np.inf):
    """The unpenalized coefficients [column, output], by projected Newton steps."""

    def evaluate(b):
        value, r = loss.evaluate(Z @ b.reshape(start.shape) + offset, w)
        return value, (Z.T @ r).ravel()

    b, h = start.ravel(), 1e-6
    lower, upper = (np.broadcast_to(limit, start.shape).ravel() for limit in (lower, upper))
    for _ in range(100 if len(b) else 0):
        value, g = evaluate(b)
        free = np.flatnonzero(~((b <= lower) & (g > 0) | (b >= upper) & (g < 0)))
        hessian = np.array([(evaluate(b + e)[1] - g)[free] / h for e in h * np.eye(len(b))[free]])
        if not len(free) or not np.isfinite(hessian).all():
            break
        sizes, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        step = np.zeros_like(b)
        least = 1e-6 * (abs(sizes).max() or abs(g).max() or 1)
        step[free] = axes @ (axes.T @ g[free] / np.maximum(abs(sizes), least))
        for size in 0.5 ** np.arange(60):
            trial = np.clip(b - size * step, lower, upper)
            if evaluate(trial)[0] <= value + 1e-14 * abs(value):
                break
        else:
            break
        moved, b = abs(trial - b).max(), trial
        if moved <= 1e-11 * abs(b).max():
            break
    return b.reshape(start.shape)


class Objective:
    """The penalized loss on the standardized scale. Column 0 of Z is the intercept's.

    The options are `glmnet`'s, as arrays or numbers, and `exclude` gives positions. Two
    more describe columns: `steps` marks those of fuse(), and `variances` has sd^2 / dispersion for
    those of pool() and infinity for the rest.
    """

    def __init__(self, X, y, factors=None, **options):
        get = options.get
        X = np.array(X.toarray() if scipy.sparse.issparse(X) else X, float)
        X = X.reshape(len(X), -1)
        n, p = X.shape
        self.loss, trials = likelihood(y, **options)
        w = np.ones(n) * trials * (1 if get("weights") is None else np.asarray(get("weights")))
        self.weight, self.w = w.sum(), w / w.sum()
        self.offset = np.zeros((n, 1)) if get("offset") is None else np.asarray(get("offset"))
        self.offset = self.offset.reshape(n, -1)
        self.floats = isinstance(self.loss, PartialLikelihood | ProportionalOdds)
        self.intercept = get("intercept", True) and not self.floats
        self.penalty = get("penalty", "elastic_net")
        self.concavity = get("concavity") or CONCAVITIES.get(self.penalty)
        variances = get("variances", np.full(p, np.inf))
        pooled = variances < np.inf
        self.pooling = np.r_[0, 1 / np.where(variances > 0, variances, 1) / self.weight][:, None]

        mean, sd = self.moments(X)
        if not (self.intercept or self.floats):
            sd = np.where(sd > 0, sd, abs(mean))
        standardize = get("standardize", True)
        self.centre = mean * (self.intercept or self.floats)
        self.scale = np.where((sd > 0) & standardize & ~pooled, sd, 1)
        self.scale[get("steps", [])] = 0.5 if standardize else 1
        self.Z = np.column_stack([np.ones(n), (X - self.centre) / self.scale])

        several = isinstance(self.loss, Squared) and self.loss.outputs > 1
        grouped = get("family") == "multinomial" and get("type_multinomial") == "grouped"
        self.tied = several or grouped
        self.y_scale, self.ridge_divisor = np.ones(self.loss.outputs), 1
        scales_y = get("standardize_response")
        scales_y = standardize and not several if scales_y is None else scales_y
        if isinstance(self.loss, Squared) and scales_y:
            mean, spread = self.moments(self.loss.y - self.offset)
            spread = spread if self.intercept else np.hypot(spread, mean)
            spread[spread == 0] = 1
            if several:
                self.y_scale, self.offset = spread, self.offset / spread
                self.loss = Squared(self.loss.y / spread)
            else:
                self.ridge_divisor = spread[0]
        if isinstance(self.loss, Banded) and scales_y:
            errors = (self.loss.y - self.offset)[:, 0]
            sizes = abs(errors - weighted_quantile(errors, w))
            self.ridge_divisor = 1.4826 * weighted_quantile(sizes, w) or self.w @ sizes or 1

        if factors is None:
            given = get("penalty_factor")
            factors = np.ones(p) * (1 if given is None else np.asarray(given, float))
            factors[[] if get("exclude") is None else list(get("exclude"))] = np.inf
            counted = np.where(factors < np.inf, factors, 1)[~pooled]
            factors = np.where(pooled, 0, factors / (counted.mean() if counted.any() else 1))
        usable = (factors < np.inf) & (sd > 0) & (variances > 0)
        self.usable = np.r_[self.intercept, usable].astype(bool)
        labels = get("group_terms", False)
        labels = np.arange(p) if labels is False else np.unique(labels, return_inverse=True)[1]
        self.group, kept = np.r_[0, labels + 1], np.r_[False, factors < np.inf]
        sizes = np.maximum(np.bincount(self.group, kept), 1)
        self.l2 = np.bincount(self.group, np.where(kept, np.r_[0, factors], 0)) / sizes
        self.l1 = self.l2 * np.sqrt(sizes)

        def limit(name, default):
            values = np.ones(p) * (default if get(name) is None else np.asarray(get(name)))
            return np.r_[default, values * self.scale][:, None] / self.y_scale

        self.lower, self.upper = limit("lower_limits", -np.inf), limit("upper_limits", np.inf)

    def moments(self, values):
        shift = values[self.w.argmax()]
        mean = self.w @ (values - shift)
        return shift + mean, np.sqrt(self.w @ (values - shift - mean) ** 2)

    def standardized(self, intercepts, beta):
        beta = np.reshape(beta, (-1, self.loss.outputs))
        level = (intercepts + self.centre @ beta) * self.intercept
        return np.vstack([level, beta * self.scale[:, None]]) / self.y_scale

    def original(self, b):
        """The intercepts [output] and the coefficients [column, output], in the user's units."""
        beta = b[1:] * self.y_scale / self.scale[:, None]
        return (b[0] * self.y_scale - self.centre @ beta) * self.intercept, beta

    def evaluate(self, b):
        value, r = self.loss.evaluate(self.Z @ b + self.offset, self.w)
        return value, (self.Z.T @ r + self.pooling * b) * self.usable[:, None]

    def unpenalized(self, columns):
        """The fit with only some of Z's columns, given as a mask."""
        columns, b = columns & self.usable, np.zeros_like(self.lower)
        if self.intercept:
            b[0] = self.loss.start(self.w) - self.w @ self.offset
        size = np.sqrt(self.w @ self.Z[:, columns] ** 2)[:, None]
        start, *limits = (values[columns] * size for values in (b, self.lower, self.upper))
        Z = self.Z[:, columns] / size.T
        b[columns] = minimize(self.loss, Z, self.w, self.offset, start, *limits) / size
        return b

    def null_gradient(self):
        return self.evaluate(self.unpenalized(self.l1[self.group] == 0))[1]

    def norms(self, values):
        """[group, output], or [group, 1] if a feature's outputs enter together."""
        squares = np.zeros((len(self.l1), values.shape[1]))
        np.add.at(squares, self.group, values**2)
        return np.sqrt(squares.sum(axis=1, keepdims=True) if self.tied else squares)

    def feasible(self, gradient, b):
        """Without the parts that only push a coefficient past its limit."""
        low, high = (b <= self.lower * (1 - 1e-12)), (b >= self.upper * (1 - 1e-12))
        return np.where(low & (gradient > 0) | high & (gradient < 0), 0, gradient)

    def lambda_max(self, alpha):
        g = self.null_gradient()
        scores = self.norms(self.feasible(g, 0 * g))[self.l1 > 0] / self.l1[self.l1 > 0, None]
        return scores.max(initial=0) / alpha

    def curvature(self, null):
        """The loss's mean second derivative at the null fit, or what the docs put in its place."""
        loss, w, eta = self.loss, self.w, self.Z @ null + self.offset
        if type(loss) is Squared:  # differences would blur it by more than a tight tol allows
            return 1
        if isinstance(loss, PartialLikelihood):
            return w @ loss.event
        if isinstance(loss, ProportionalOdds):
            return (1 - (np.bincount(loss.y, w) ** 3).sum()) / 3
        h, total = 1e-5 * max(abs(eta).mean(), 1e-3), 0
        if isinstance(loss, Banded):
            eta = self.offset + weighted_quantile((loss.y - self.offset)[:, 0], w, loss.tau or 0.5)
            h = 2 * abs(loss.y - eta)[w > 0].min() + 1e-4 * loss.width
        for k, step in enumerate(h * np.eye(eta.shape[1])):
            after, before = (loss.evaluate(eta + s, w)[1] for s in (step, -step))
            total += (after - before)[:, k].sum() / (2 * h)
        return total / eta.shape[1]

    def residual(self, b, alpha, strength, curvature=1):
        """How far the objective's subdifferential at b is from holding 0."""
        outside = (b < self.lower * (1 + 1e-12)) | (b > self.upper * (1 + 1e-12))
        if b[~self.usable].any() or outside.any() or not np.isfinite(b).all():
            return np.inf
        l1 = strength * alpha * self.l1[:, None]
        l2 = strength * (1 - alpha) * self.l2[:, None] / self.ridge_divisor
        sizes, a = self.norms(b), self.concavity
        if self.penalty == "mcp":
            l1 = np.maximum(l1 - curvature * sizes / a, 0)
        elif self.penalty == "scad":
            l1 = np.clip((a * l1 - curvature * sizes) / (a - 1), 0, l1)
        pull = (l2 + l1 / np.where(sizes > 0, sizes, 1))[self.group] * b
        gaps = self.norms(self.feasible(self.evaluate(b)[1] + pull, b))
        return max((gaps - l1 * (sizes == 0)).max(), 0)

    def rounding(self, b):
        """How much the gradient moves when eta is blurred by a generous rounding error."""
        eta = self.Z @ b + self.offset
        far = abs(self.centre / self.scale) @ abs(b[1:]) * self.intercept
        size = 1e-11 * (abs(self.Z) @ abs(b) + abs(self.offset)) + 1e-14 * far
        linear = isinstance(self.loss, Squared | Banded)
        if not linear and getattr(self.loss, "link", "") not in POWER_LINKS:
            size += 1e-11  # exp has a rounding error that does not shrink with eta
        signs = np.random.default_rng(0).choice([-1, 1], eta.shape)
        r, blurred = (self.loss.evaluate(at, self.w)[1] for at in (eta, eta + size * signs))
        return (abs(self.Z[:, self.usable].T) @ (abs(blurred - r) + 1e-11 * abs(r))).max(initial=0)


class Kkt(NamedTuple):
    residual: np.ndarray
    bound: np.ndarray


def null_of(fit, objective):
    null = fit.training.null
    return objective.standardized(null.intercepts[0], null.on(np.arange(len(objective.scale))))


def kkt(fit, X, y, **options):
    """For each lambda, the KKT residual and the most allowed: tol * min(G, 100 * lambda).

    The bound has a floor near rounding error. `X` is the design as a matrix, without missing
    values, and the options are the fit's own; see `Objective`.
    """
    learnt = options.get("adaptive") or callable(options.get("exclude"))
    if getattr(options.get("family"), "learns_shape", False):
        options["family"] = fit.family
    objective = Objective(X, y, fit.penalty_factor if learnt else None, **options)
    if objective.pooling.any() or isinstance(objective.loss, Banded):  # beyond `minimize`
        null = null_of(fit, objective)
    else:
        null = objective.unpenalized(objective.l1[objective.group] == 0)
    g = objective.evaluate(null)[1]
    largest = (np.linalg.norm(g, axis=1) if objective.tied else abs(g)).max()
    if np.isnan(largest):  # the simple start above was outside the link's domain
        largest = abs(objective.evaluate(null := null_of(fit, objective))[1]).max()
    curvature = objective.curvature(null) if objective.concavity else 1
    beta, intercepts, residuals, floors = fit.beta, fit.intercepts, [], []
    for k, strength in enumerate(fit.lambdas):
        b = objective.standardized(intercepts[..., k], beta[..., k])
        residuals.append(objective.residual(b, fit.alpha, strength, curvature))
        floors.append(objective.rounding(b))
    bound = options.get("tol", 1e-4) * np.minimum(largest, 100 * fit.lambdas)
    floors = np.nan_to_num(floors, nan=1e-10 * largest)  # the blur left the link's domain
    return Kkt(np.array(residuals), bound + floors + 1e-15 * objective.floats)


def assert_optimal(fit, X, y, **options):
    residual, bound = kkt(fit, X, y, **options)
    assert len(residual), "the path is empty"
    failed = np.flatnonzero(~(residual <= bound))
    assert not len(failed), f"at {failed}, residuals {residual[failed]} pass {bound[failed]}"


def glm(X, y, **options):
    """The unpenalized model's intercepts [output] and coefficients [column, output]."""
    objective = Objective(X, y, **options)
    intercepts, beta = objective.original(objective.unpenalized(objective.usable))
    if options.get("family") == "multinomial":
        return intercepts - intercepts.mean(), beta - beta.mean(axis=1, keepdims=True)
    return intercepts, beta


FAMILIES = {
    "gaussian": {"family": "gaussian"},
    "gaussian-log": {"family": families.Gaussian("log")},
    "gaussian-inverse": {"family": families.Gaussian("inverse")},
    "binomial": {"family": "binomial"},
    "probit": {"family": families.Binomial("probit")},
    "cloglog": {"family": families.Binomial("cloglog")},
    "poisson": {"family": "poisson"},
    "poisson-identity": {"family": families.Poisson("identity")},
    "poisson-sqrt": {"family": families.Poisson("sqrt")},
    "gamma": {"family": "gamma"},
    "gamma-inverse": {"family": families.Gamma("inverse")},
    "gamma-identity": {"family": families.Gamma("identity")},
    "inverse-gaussian": {"family": families.InverseGaussian()},
    "inverse-gaussian-canonical": {"family": families.InverseGaussian("1/mu^2")},
    "negative-binomial": {"family": families.NegativeBinomial(2.5)},
    "negative-binomial-sqrt": {"family": families.NegativeBinomial(2.5, "sqrt")},
    "tweedie": {"family": families.Tweedie(1.5)},
    "mgaussian": {"family": "mgaussian"},
    "multinomial": {"family": "multinomial"},
    "multinomial-grouped": {"family": "multinomial", "type_multinomial": "grouped"},
    "cox": {"family": "cox"},
    "cox-breslow": {"family": "cox", "cox_ties": "breslow"},
    "cox-intervals": {"family": "cox"},  # start-stop rows in strata
    "cox-intervals-breslow": {"family": "cox", "cox_ties": "breslow"},
}
EVERY_FAMILY = FAMILIES | {
    "huber": {"family": families.Huber()},
    "huber-given": {"family": families.Huber(0.5)},
    "median": {"family": families.Quantile(0.5)},
    "quantile": {"family": families.Quantile(0.9)},
    "negative-binomial-learnt": {"family": families.NegativeBinomial()},
    "tweedie-learnt": {"family": families.Tweedie()},
    "ordinal": {"family": "ordinal"},
    "fine-gray": {"family": families.FineGray(1)},
    "fine-gray-breslow": {"family": families.FineGray(2, ties="breslow")},
}
MAIN = ["gaussian", "binomial", "poisson", "mgaussian", "multinomial", "cox"]


def pick(rng, *values):
    return values[rng.integers(len(values))]


def predictors(rng, n, p, density=1.0):
    """Correlated columns of unlike means and scales, of which a share `density` is not 0."""
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    X = X * rng.uniform(0.5, 2, p) + rng.normal(size=p)
    return X * (rng.random((n, p)) < density)


def response(name, rng, X):
    """Outcomes of one of EVERY_FAMILY that depend on the first three columns."""
    n, family = len(X), EVERY_FAMILY[name]["family"]
    Z = (X[:, :3] - X[:, :3].mean(axis=0)) / np.maximum(X[:, :3].std(axis=0), 1e-300)
    signals = Z @ np.array([[0.8, -0.6, 0], [-0.6, 0, 0.7], [0.4, 0.5, -0.5]])[: Z.shape[1]]
    eta, kind = signals[:, 0], family if isinstance(family, str) else type(family).__name__
    if family == "gaussian":
        return 3 + 2 * eta + 2 * rng.normal(size=n)
    if kind in ("Huber", "Quantile"):
        return np.where(rng.random(n) < 0.03, 99999, 3 + 2 * eta + rng.standard_t(3, n))
    if family == "ordinal":
        return np.digitize(eta + rng.logistic(size=n), [-1, 0.3, 1.5])
    if kind == "FineGray":
        status = rng.choice(3, n, p=[0.2, 0.4, 0.4])
        return glmpy.Surv(np.ceil(8 * rng.exponential(np.exp(-eta))), status)
    if family == "mgaussian":
        return (signals + rng.normal(size=(n, 3))) * [1, 3, 0.5] + [0, 5, -2]
    if family == "multinomial":
        return (signals + rng.gumbel(size=(n, 3))).argmax(axis=1)
    if kind.lower() == "binomial":
        return (eta + rng.logistic(size=n) > 0) * 1.0
    if family == "cox":
        time, event = np.ceil(8 * rng.exponential(np.exp(-eta))), (rng.random(n) < 0.75) * 1
        if "intervals" not in name:
            return glmpy.Surv(time, event)
        start = rng.integers(0, 4, n) * 1.0
        return glmpy.Surv(start, start + time, event, strata=rng.integers(0, 2, n))
    logarithmic = getattr(family, "link", "log") == "log"
    mu = np.exp(0.7 + 0.5 * eta) if logarithmic else 8 + 2 * np.tanh(eta)
    if kind.lower() == "poisson":
        return rng.poisson(mu) * 1.0
    if kind == "NegativeBinomial":
        return rng.poisson(mu * rng.gamma(2.5, 0.4, n)) * 1.0
    if kind == "Tweedie":
        return rng.gamma(rng.poisson(mu), 1)
    return mu * rng.gamma(10, 0.1, n)


@dataclass(frozen=True)
class Case:
    """Data, and the options of `glmnet` that go with it."""

    X: np.ndarray
    y: object
    options: dict

    def __getitem__(self, rows):
        y = self.y
        if isinstance(y, glmpy.Surv):
            strata = None if y.strata is None else y.strata[rows]
            y = glmpy.Surv(*(column[rows] for column in y.columns.values()), strata=strata)
        else:
            y = y[rows]
        per_row = {k: self.options[k][rows] for k in ("weights", "offset") if k in self.options}
        return Case(self.X[rows], y, self.options | per_row)

    def fit(self, **options):
        return glmpy.glmnet(self.X, self.y, **self.options | options)

    def cv(self, **options):
        return glmpy.cv_glmnet(self.X, self.y, **self.options | options)

    def optimal_fit(self, **options):
        """A fit, checked against the KKT conditions."""
        fit = self.fit(**options)
        assert_optimal(fit, self.X, self.y, **self.options | options)
        return fit


def simulate(name, n=120, p=6, seed=0, *, weights=False, offset=False, density=1.0):
    rng = np.random.default_rng(seed)
    X = predictors(rng, n, p, density)
    y, options = response(name, rng, X), dict(EVERY_FAMILY[name])
    if weights:
        options["weights"] = rng.uniform(0.3, 3, n)
    if offset:
        size = {"inverse": 0.005, "1/mu^2": 0.0005}.get(getattr(options["family"], "link", ""), 0.3)
        several = name.startswith(("mgaussian", "multinomial"))
        options["offset"] = rng.uniform(-size, size, (n, 3) if several else n)
    return Case(X, y, options)
