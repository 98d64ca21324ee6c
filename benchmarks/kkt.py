"""How far coefficients are from optimal, computed with no help from any solver."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from .workload import POWER, THETA, Array, Workload

BATCH = 10  # lambdas at a time, to bound memory


@dataclass(frozen=True)
class Solution:
    """A path in the original units."""

    lambdas: Array
    beta: Array
    """features x [outputs x] lambdas"""
    intercepts: Array
    """[outputs x] lambdas"""


def solution_of(fit: Any, workload: Workload) -> Solution:
    intercepts = np.zeros(len(fit.lambdas)) if workload.family == "cox" else fit.intercepts
    return Solution(np.asarray(fit.lambdas), fit.beta, intercepts)


def residual_of(fit: Any, workload: Workload, alpha: float, by_name: bool) -> float | None:
    """Of a glmpy path; a formula's columns are matched with X's `by_name`, or None returned."""
    solution = solution_of(fit, workload)
    if by_name:
        place = {name: j for j, name in enumerate(fit.feature_names)}
        if place.keys() != set(workload.names):
            return None
        solution = replace(solution, beta=solution.beta[[place[c] for c in workload.names]])
    return worst_residual(workload, solution, alpha)


def _cox_residuals(eta: Array, response: Array) -> Array:
    """Events less their expected number in one stratum, with Efron's rule for ties."""
    stop, event = response[:, -2], response[:, -1] > 0
    start = response[:, 0] if response.shape[1] == 3 else np.full(len(stop), -np.inf)
    times, deaths = np.unique(stop[event], return_counts=True)
    # A row is at risk at the event times numbered enter, ..., leave - 1.
    enter, leave = np.searchsorted(times, [start, stop], side="right")
    risk = np.exp(eta - eta.max())
    bins = len(times) + 1
    change = np.bincount(leave, risk, bins) - np.bincount(enter, risk, bins)
    at_risk = np.cumsum(change[::-1])[::-1][1:]
    dying = np.bincount(leave[event] - 1, risk[event], len(times))
    time = np.repeat(np.arange(len(times)), deaths)
    gone = (np.arange(len(time)) - (np.cumsum(deaths) - deaths)[time]) / deaths[time]
    step = 1 / (at_risk[time] - gone * dying[time])
    hazard = np.append(0, np.cumsum(np.bincount(time, step)))
    spared = np.append(0, np.bincount(time, gone * step))
    return event - risk * (hazard[leave] - hazard[enter] - event * spared[leave])


def _residuals(workload: Workload, eta: Array) -> Array:
    """Minus the derivative of each row's loss; eta is rows x outputs x lambdas."""
    y = workload.response.reshape(len(eta), -1, 1)
    match workload.family:
        case "gaussian" | "mgaussian":
            return y - eta
        case "binomial":
            return y - special.expit(eta)
        case "probit":
            sign = 2 * y - 1
            return sign * np.exp(-(eta**2) / 2 - special.log_ndtr(sign * eta)) / np.sqrt(2 * np.pi)
        case "multinomial":
            return (y == np.arange(eta.shape[1])[:, None]) - special.softmax(eta, axis=1)
        case "negative_binomial":
            return (y - np.exp(eta)) / (1 + np.exp(eta) / THETA)
        case "cox":
            strata = np.zeros(len(eta)) if workload.strata is None else workload.strata
            out = np.empty_like(eta)
            for rows in strata == np.unique(strata)[:, None]:
                for k in range(eta.shape[2]):
                    out[rows, 0, k] = _cox_residuals(eta[rows, 0, k], workload.response[rows])
            return out
    power = {"poisson": 1, "tweedie": POWER, "gamma": 2, "inverse_gaussian": 3}[workload.family]
    return (y - np.exp(eta)) * np.exp((1 - power) * eta)


def moments(workload: Workload) -> tuple[Array, Array]:
    """Each column's mean, and the scale on which it is penalized."""
    X = workload.X.astype(float, copy=False)
    mean = np.asarray(X.mean(axis=0)).ravel()
    if not workload.settings.get("standardize", True):
        return mean, np.ones_like(mean)
    if sparse.issparse(X):
        squares = np.asarray(X.power(2).mean(axis=0)).ravel()
        sd = np.sqrt(np.maximum(squares - mean**2, 0))
    else:
        sd = X.std(axis=0)
    return mean, np.where(sd > 0, sd, 1.0)


def response_scale(workload: Workload) -> float:
    scaled = workload.family == "gaussian" and workload.settings.get("standardize", True)
    return float(workload.response.std()) if scaled else 1.0


def _violation(pull: Array, b: Array, threshold: Array, workload: Workload) -> float:
    """The largest distance from `pull` to the subdifferential of threshold * |b|."""
    labels = workload.settings.get("group_terms")
    if labels is not None:
        size = len(labels) // len(set(labels))  # groups are runs of one length
        pull, b = (a.reshape(-1, size, a.shape[2]) for a in (pull, b))
        threshold = threshold * np.sqrt(size)
    elif workload.family == "multinomial" and "type_multinomial" not in workload.settings:
        pull, b = (a.reshape(-1, 1, a.shape[2]) for a in (pull, b))
    norm = np.linalg.norm(b, axis=1, keepdims=True)
    gap = np.linalg.norm(pull - threshold * b / np.where(norm > 0, norm, 1), axis=1)
    return float((gap - threshold * (norm[:, 0] == 0)).max())


def worst_residual(workload: Workload, solution: Solution, alpha: float) -> float:
    """Over the path, on the standardized scale, relative to its first lambda (lambda_max)."""
    X = workload.X.astype(float, copy=False)
    (n, p), count = X.shape, len(solution.lambdas)
    beta = solution.beta.reshape(p, -1, count)
    intercepts = solution.intercepts.reshape(-1, count)
    mean, scale = (a[:, None, None] for a in moments(workload))
    ridge = (1 - alpha) / response_scale(workload)
    worst = [0.0]
    for first in range(0, count, BATCH):
        some = slice(first, first + BATCH)
        lambdas, b = solution.lambdas[some], beta[..., some]
        eta = (X @ b.reshape(p, -1)).reshape(n, *b.shape[1:]) + intercepts[:, some]
        if workload.offset is not None:
            eta += workload.offset[:, None, None]
        r = _residuals(workload, eta) / n
        total = r.sum(axis=0)
        gradient = ((X.T @ r.reshape(n, -1)).reshape(b.shape) - mean * total) / scale
        pull = gradient - ridge * lambdas * b * scale
        worst += [np.abs(total).max(), _violation(pull, b * scale, alpha * lambdas, workload)]
    return float(np.max(worst) / solution.lambdas[0])
