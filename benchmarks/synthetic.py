"""Seeded synthetic workloads."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator, default_rng
from scipy import sparse, special
from scipy.interpolate import BSpline

from .workload import POWER, THETA, Array, Workload, from_frame, indicators, main_effects, stack

OUTPUTS = {"multinomial": 5, "mgaussian": 4}


def autoregressive(rng: Generator, n: int, p: int) -> Array:
    """Columns with correlation 0.5^|i-j|."""
    columns = rng.standard_normal((p, n))
    for j in range(1, p):
        columns[j] = 0.5 * columns[j - 1] + 0.75**0.5 * columns[j]
    return columns.T


def signal(rng: Generator, X: Any, nonzero: int = 20) -> Array:
    """A linear predictor of mean 0 and variance 1, from at most half of the columns."""
    p = X.shape[1]
    support = rng.choice(p, min(nonzero, p // 2), replace=False)
    eta = X[:, support] @ rng.standard_normal(len(support))
    return (eta - eta.mean()) / eta.std()


def draw(rng: Generator, X: Any, family: str, nonzero: int = 20) -> Array:
    """A response of the family."""
    if family in OUTPUTS:
        eta = np.column_stack([signal(rng, X, nonzero) for _ in range(OUTPUTS[family])])
    else:
        eta = signal(rng, X, nonzero)
    n, mean = len(eta), np.exp(0.5 + 0.5 * eta)
    match family:
        case "gaussian" | "mgaussian":
            return 2 * eta + rng.standard_normal(eta.shape)
        case "binomial":
            return rng.binomial(1, special.expit(1.5 * eta))
        case "probit":
            return rng.binomial(1, special.ndtr(eta))
        case "multinomial":
            return (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
        case "poisson":
            return rng.poisson(mean)
        case "negative_binomial":
            return rng.negative_binomial(THETA, THETA / (THETA + mean))
        case "gamma":
            return rng.gamma(3, mean / 3)
        case "inverse_gaussian":
            return rng.wald(mean, 10)
        case "tweedie":
            claims = rng.poisson(mean ** (2 - POWER) / (2 - POWER))
            shape = (2 - POWER) / (POWER - 1)
            return rng.gamma(claims * shape, (POWER - 1) * mean ** (POWER - 1))
        case "cox":
            time, censored = rng.exponential(np.exp(-eta)), rng.exponential(2, n)
            return np.column_stack([np.minimum(time, censored), time <= censored])
    raise ValueError(f"unknown family {family!r}")


def dense(n: int, p: int, family: str = "gaussian", **settings: Any) -> Workload:
    rng = default_rng(0)
    X = autoregressive(rng, n, p)
    return Workload(X, draw(rng, X, family), family, settings)


def stored_as(workload: Workload, dtype: str, order: str) -> Workload:
    return replace(workload, X=workload.X.astype(dtype, order=order))


def equicorrelated(n: int, p: int, family: str) -> Workload:
    """Correlation 0.8 between all columns."""
    rng = default_rng(0)
    X = (0.2**0.5 * rng.standard_normal((p, n)) + 0.8**0.5 * rng.standard_normal(n)).T
    return Workload(X, draw(rng, X, family), family)


def scattered(n: int, p: int) -> Workload:
    """0.2% filled, at random."""
    rng = default_rng(0)
    count = round(0.002 * n * p)
    places = rng.integers(n, size=count), rng.integers(p, size=count)
    X = sparse.csc_matrix((rng.standard_normal(count), places), shape=(n, p))
    return Workload(X, draw(rng, X, "binomial", 500), "binomial", {"standardize": False})


def text(n: int, vocabulary: int) -> Workload:
    """Log counts of words that follow Zipf's law, without the words of a single document."""
    rng = default_rng(0)
    documents = np.repeat(np.arange(n), 5 + rng.lognormal(3.8, 0.6, n).astype(int))
    frequency = 1 / np.arange(1, vocabulary + 1)
    words = rng.choice(vocabulary, len(documents), p=frequency / frequency.sum())
    counts = sparse.csc_matrix((np.ones(len(words)), (documents, words)), shape=(n, vocabulary))
    X = counts[:, counts.getnnz(axis=0) > 1].log1p()
    return Workload(X, draw(rng, X[:, :2000], "binomial", 200), "binomial")


def start_stop(n: int, p: int) -> Workload:
    """Late entry, 5 strata and tied times."""
    workload, rng = dense(n, p, "cox"), default_rng(1)
    duration, event = workload.response.T
    start = rng.integers(50, size=n)
    response = np.column_stack([start, start + np.ceil(100 * duration), event])
    return replace(workload, response=response, strata=rng.integers(5, size=n))


def _factor(rng: Generator, name: str, n: int, levels: int) -> pl.Series:
    share = 1 / np.arange(1, levels + 1)
    labels = pl.Series(name, [f"level{k:02}" for k in range(levels)])
    return labels.gather(rng.choice(levels, n, p=share / share.sum()))


def _numbers(rng: Generator, n: int, p: int) -> pl.DataFrame:
    return pl.DataFrame({f"x{j}": x.copy() for j, x in enumerate(autoregressive(rng, n, p).T)})


def with_factors(n: int) -> Workload:
    """40 numbers, and 10 factors of 3 to 21 unevenly used levels."""
    rng = default_rng(0)
    factors = [_factor(rng, f"g{k}", n, 3 + 2 * k) for k in range(10)]
    workload = from_frame(_numbers(rng, n, 40).hstack(factors), np.empty(n), "gaussian")
    return replace(workload, response=draw(rng, workload.X, "gaussian"))


def _b_spline(x: pl.Series, df: int) -> dict[str, Array]:
    """Cubic, with knots at quantiles and without the first basis function."""
    values = x.to_numpy()
    knots = np.pad(np.quantile(values, np.linspace(0, 1, df - 1)), 3, mode="edge")
    basis = BSpline.design_matrix(values, knots, 3).toarray()
    return {f"bs({x.name}, df={df})[{k}]": basis[:, k] for k in range(1, df + 1)}


def splines(n: int) -> Workload:
    """Six splines, two factors, and three kinds of interaction."""
    rng = default_rng(0)
    df = _numbers(rng, n, 8).hstack([_factor(rng, "g", n, 6), _factor(rng, "h", n, 4)])
    g, h, x6 = indicators(df["g"]), indicators(df["h"]), df["x6"].to_numpy()
    columns: dict[str, Array] = {}
    for j in range(6):
        columns |= _b_spline(df[f"x{j}"], 6)
    columns |= main_effects(df.select("x6", "x7", "g", "h"))
    columns["x6:x7"] = x6 * df["x7"].to_numpy()
    columns |= {f"{a}:x6": g[a] * x6 for a in g}
    columns |= {f"{a}:{b}": g[a] & h[b] for b in h for a in g}
    terms = [f"bs(x{j}, df=6)" for j in range(6)] + ["x6 + x7 + g + h + x6:x7 + g:x6 + g:h"]
    X = stack(columns, "gaussian")
    y = draw(rng, X, "gaussian")
    return Workload(X, y, predictors=df, terms=" + ".join(terms), columns=list(columns))
