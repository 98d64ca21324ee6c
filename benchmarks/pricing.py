"""Claim frequency on CASdatasets' beMTPL97: held-out deviance and time, three ways.

python -m benchmarks.pricing beMTPL97.parquet
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import xlogy
from sklearn.ensemble import HistGradientBoostingRegressor

import glmpy

from .timing import once
from .workload import Array

NUMBERS = ["ageph", "bm", "power", "agec"]
FACTORS = ["coverage", "sex", "fuel", "use", "fleet"]
FUSED = ["fuse(ageph)", "fuse(bm, monotone='increasing')", "fuse(power)", "fuse(agec)"]


def constant(train: pl.DataFrame, test: pl.DataFrame) -> Array:
    return test["expo"].to_numpy() * train["nclaims"].sum() / train["expo"].sum()


def tuned(terms: list[str], train: pl.DataFrame, test: pl.DataFrame) -> Array:
    formula = f"nclaims ~ {' + '.join([*terms, *FACTORS])} + offset(log(expo))"
    return glmpy.cv_glmnet(formula, train, family="poisson", progress=False).predict(test)


def boosted(train: pl.DataFrame, test: pl.DataFrame) -> Array:
    """It stops early, on a tenth of the rows. Postcodes are too many for categories, but their
    order follows the map.
    """
    model = HistGradientBoostingRegressor(
        loss="poisson", learning_rate=0.05, max_iter=1000, early_stopping=True, random_state=0
    )
    inputs = pl.col(*NUMBERS, *FACTORS, "postcode")
    train, test = (f.with_columns(pl.col(pl.String).cast(pl.Categorical)) for f in (train, test))
    model.fit(train.select(inputs), train["nclaims"] / train["expo"], sample_weight=train["expo"])
    return model.predict(test.select(inputs)) * test["expo"].to_numpy()


MODELS: dict[str, Callable[[pl.DataFrame, pl.DataFrame], Array]] = {
    "fused and pooled": partial(tuned, [*FUSED, "pool(postcode)"]),
    "plain factors": partial(tuned, [f"factor({name})" for name in (*NUMBERS, "postcode")]),
    "gradient boosting": boosted,
    "one rate": constant,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pricing", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", type=int, help="take a sample of this size")
    parser.add_argument("--folds", type=int, default=5, help="each is held out in turn (5)")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*levels that the fit never saw")  # plain factors meet some
    policies = pl.read_parquet(args.file)
    policies = policies.sample(args.rows or policies.height, shuffle=True, seed=0)
    fold, y = np.arange(policies.height) % args.folds, policies["nclaims"].to_numpy()
    print(
        "| model | held-out deviance | less the first's (se) | seconds a fit |\n|---|---|---|---|"
    )
    first = None
    for name, model in MODELS.items():
        mean, total = np.empty(len(y)), 0.0
        for held in (fold == k for k in range(args.folds)):
            elapsed, mean[held] = once(
                partial(model, policies.filter(~held), policies.filter(held))
            )
            total += elapsed
        deviance = 2 * (xlogy(y, y / mean) - y + mean)
        first = deviance if first is None else first
        gap = deviance - first
        versus = f"{gap.mean():+.5f} ({gap.std() / np.sqrt(len(y)):.5f})"
        print(f"| {name} | {deviance.mean():.5f} | {versus} | {total / args.folds:.2f} |")


if __name__ == "__main__":
    main()
