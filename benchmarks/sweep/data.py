"""The sweep's workloads: those that the rule chose, and two with many levels."""

from __future__ import annotations

import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from ..real import read
from ..workload import Array, Workload, coded
from .frames import Model, usable
from .rule import CHOSEN, prepare

BEMTPL = "beMTPL97"


@dataclass(frozen=True)
class Entry:
    half: str
    family: str
    shape: str
    load: Callable[[], Workload]


def _workload(m: Model, family: str, offset: Array | None = None) -> Workload:
    # A data set's own names could clash with the response's.
    predictors = m.predictors.rename({x: f"x{j}" for j, x in enumerate(m.predictors.columns)})
    X, names = coded(predictors)
    response = m.outcomes.to_numpy().squeeze()
    return Workload(X, response, family, predictors=predictors, columns=names, offset=offset)


def _chosen(name: str, family: str, shape: str) -> Workload:
    raw = read(*name.split("/"))
    if (m := prepare(raw, usable(raw), family, shape)) is None:
        raise ValueError(f"{name} no longer fits its stratum: run python -m benchmarks.sweep.rule")
    return _workload(m, family)


def _crossed() -> Workload:
    """Ratings of 1,128 lecturers by 2,972 students."""
    df = read("lme4", "InstEval")
    return _workload(Model(df.select("y"), df.select("s", "d").cast(pl.String)), "gaussian")


def _claims(file: Path) -> Workload:
    """Belgian motor claims, with all ten rating variables as factors."""
    df = pl.read_parquet(file)
    factors = df.drop("expo", "nclaims", "amount").cast(pl.String)
    return _workload(Model(df.select("nclaims"), factors), "poisson", df["expo"].log().to_numpy())


def entries(bemtpl: Path | None = None) -> dict[str, Entry]:
    found = {}
    for row in csv.DictReader(CHOSEN.read_text().splitlines()):
        name, family, shape = row["name"], row["family"], row["shape"]
        found[name] = Entry(row["half"], family, shape, partial(_chosen, name, family, shape))
    found["lme4/InstEval"] = Entry("tuned", "gaussian", "levels", _crossed)
    if bemtpl:
        found[BEMTPL] = Entry("tuned", "poisson", "levels", partial(_claims, bemtpl))
    return found
