"""Every workload, by name.

w = make("tall-binomial")
glmpy.glmnet(w.X, w.y, **w.options)                 # or w.path()
glmpy.cv_glmnet(w.formula, w.frame, **w.options)    # or w.tune()
"""

from __future__ import annotations

from collections.abc import Callable

from . import real
from .synthetic import (
    dense,
    equicorrelated,
    scattered,
    splines,
    start_stop,
    stored_as,
    text,
    with_factors,
)
from .workload import Workload

Recipes = dict[str, Callable[[], Workload]]

DEFAULT: Recipes = {
    "small-gaussian": lambda: dense(300, 20),
    "small-binomial": lambda: dense(300, 20, "binomial"),
    "tall-gaussian": lambda: dense(50_000, 200),
    "tall-binomial": lambda: dense(20_000, 100, "binomial"),
    "tall-poisson": lambda: dense(20_000, 100, "poisson"),
    "wide-gaussian": lambda: dense(200, 10_000),
    "wide-binomial": lambda: dense(200, 10_000, "binomial"),
    "eq-gaussian": lambda: equicorrelated(2_000, 600, "gaussian"),
    "eq-binomial": lambda: equicorrelated(3_000, 200, "binomial"),
    "sparse-binomial": lambda: scattered(5_000, 20_000),
    "multinomial": lambda: dense(3_000, 50, "multinomial"),
    "cox": lambda: dense(3_000, 100, "cox"),
    "mgaussian": lambda: dense(3_000, 100, "mgaussian"),
    "grouped-multinomial": lambda: dense(1_500, 40, "multinomial", type_multinomial="grouped"),
    "gamma": lambda: dense(1_500, 30, "gamma"),
    "probit": lambda: dense(1_500, 30, "probit"),
    "negative-binomial": lambda: dense(1_500, 30, "negative_binomial"),
    "tweedie": lambda: dense(1_500, 30, "tweedie"),
    "inverse-gaussian": lambda: dense(1_500, 30, "inverse_gaussian"),
    "start-stop-cox": lambda: start_stop(3_000, 50),
    "relaxed": lambda: dense(1_000, 50, relax=True),
    "square-gaussian": lambda: dense(1_000, 1_500),
    "square-binomial": lambda: dense(1_000, 1_500, "binomial"),
    "wide-mgaussian": lambda: dense(200, 2_000, "mgaussian"),
    "text": lambda: text(2_000, 10_000),
    "splines": lambda: splines(10_000),
    "c-order": lambda: stored_as(dense(8_000, 80, "binomial"), "float64", "C"),
    "float32": lambda: stored_as(dense(15_000, 100), "float32", "F"),
    "ames": real.ames,
    "diamonds": real.diamonds,
    "chicago": real.chicago,
    "meats": real.meats,
    "caravan": real.caravan,
    "lending-club": real.lending_club,
    "nmes": real.nmes,
    "flchain": real.flchain,
}

LARGE: Recipes = {
    "million-rows": lambda: with_factors(1_000_000),
    "very-wide": lambda: dense(500, 100_000),
}


def _grouped(n: int, p: int, family: str, size: int = 5) -> Workload:
    return dense(n, p, family, group_terms=[j // size for j in range(p)])


GROUPED: Recipes = {
    "group-tall-gaussian": lambda: _grouped(10_000, 200, "gaussian"),
    "group-wide-gaussian": lambda: _grouped(200, 5_000, "gaussian"),
    "group-binomial": lambda: _grouped(5_000, 100, "binomial"),
    "group-wide-binomial": lambda: _grouped(200, 5_000, "binomial"),
    "group-square-threes": lambda: _grouped(1_000, 1_500, "gaussian", 3),
    "group-wide-twenties": lambda: _grouped(500, 4_000, "gaussian", 20),
}


def make(name: str) -> Workload:
    return (DEFAULT | LARGE | GROUPED)[name]()
