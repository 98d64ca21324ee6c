"""From a data set and a family to a response and predictors, with no choice made by hand."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

MISSING = 0.2  # the share of missing values above which a column is dropped
ROWS_PER_LEVEL = 4  # text with fewer is a label for the row
LEAK = 0.9  # the share of the response's variance that no honest predictor explains alone
BINS = 20  # into which a number is cut to measure that share
RARE = 10  # a class needs a row for each fold
CONTINUOUS = 30  # distinct values
RESPONSES = 8  # of a multi-response model
WORDS = 1_000  # in a bag of words
SENTENCE = 8  # words in the average value of a column of prose

ID = re.compile(r"^(x|row.*|index|case|subject|.*id|id.*)$", re.IGNORECASE)
CALENDAR = re.compile(r"year|date|month|^day", re.IGNORECASE)
OUTCOME = re.compile(r"^(y|class|outcome|response|target|score)$", re.IGNORECASE)
TIME = re.compile(r"time|days|months|^stop$", re.IGNORECASE)
EVENT = re.compile(r"status|death|event|delta|cens", re.IGNORECASE)


@dataclass(frozen=True)
class Model:
    outcomes: pl.DataFrame
    predictors: pl.DataFrame

    def rows(self, which: pl.Series | np.ndarray) -> Model:
        predictors = self.predictors.filter(which)
        varying = predictors.select(x.name for x in predictors if x.n_unique() > 1)
        return Model(self.outcomes.filter(which), varying)


def _is_id(x: pl.Series) -> bool:
    if x.dtype == pl.String:
        return x.n_unique() * ROWS_PER_LEVEL > len(x)
    return bool(ID.match(x.name)) or (x.dtype.is_integer() and x.n_unique() == len(x))


def _missing(x: pl.Series) -> int:
    """`read` has made missing text a level."""
    return int((x == "None").sum()) if x.dtype == pl.String else x.null_count()


def usable(df: pl.DataFrame) -> pl.DataFrame:
    """Without ids, constants and columns that are often missing."""
    df = df.select(pl.selectors.numeric() | pl.selectors.string() | pl.selectors.boolean())
    df = df.cast({pl.Boolean: pl.Int64})
    df = df.with_columns(pl.when(pl.col(pl.Float64).is_finite()).then(pl.col(pl.Float64)))
    present = (x for x in df if _missing(x) <= MISSING * len(x))
    return df.select(x.name for x in present if x.drop_nulls().n_unique() > 1 and not _is_id(x))


def _suits(x: pl.Series, family: str) -> bool:
    x = x.drop_nulls()
    distinct = x.n_unique()
    if family == "binomial":
        return distinct == 2 and x.unique_counts().min() >= max(RARE, 0.02 * len(x))
    if family == "multinomial":
        common = x.unique_counts().filter(x.unique_counts() >= RARE)
        return x.dtype == pl.String and 3 <= len(common) <= 20 and common.sum() >= 0.9 * len(x)
    if x.dtype == pl.String:
        return False
    values = x.to_numpy()
    skewed = values.mean() > np.median(values)
    if family == "poisson":
        counts = values.min() == 0 and (values % 1 == 0).all() and values.mean() < 30
        return counts and skewed and distinct >= 8
    if family == "gamma":
        return distinct >= CONTINUOUS and values.min() > 0 and x.skew() > 1
    return distinct >= CONTINUOUS


def _response(df: pl.DataFrame, family: str) -> list[str]:
    """The first suitable column, but one named like an outcome goes before the others."""
    if family == "cox":
        numbers = [x for x in df if x.dtype != pl.String]
        times = [x.name for x in numbers if TIME.search(x.name) and _suits(x, "gaussian")]
        events = [x.name for x in numbers if EVENT.search(x.name) and _suits(x, "binomial")]
        return [times[0], events[0]] if times and events else []
    columns = sorted(df, key=lambda x: not OUTCOME.match(x.name))
    suitable = [x.name for x in columns if not CALENDAR.search(x.name) and _suits(x, family)]
    if family == "mgaussian":
        chosen = suitable[: min(RESPONSES, df.width // 3)]
        return chosen if len(chosen) >= 3 else []
    return suitable[:1]


def _codes(x: pl.Series) -> np.ndarray:
    return x.rank("dense").to_numpy().astype(int) - 1


def _leaks(x: pl.Series, target: np.ndarray) -> bool:
    """Whether the means of `target` within x's levels, or its bins, are nearly all of it."""
    codes = _codes(x)
    if x.dtype != pl.String and codes.max() >= BINS:
        codes = (x.rank("min").to_numpy().astype(int) - 1) * BINS // len(x)
    counts = np.maximum(np.bincount(codes), 1)
    explained = sum((np.bincount(codes, t) ** 2 / counts).sum() for t in target.T)
    return explained > LEAK * (target**2).sum()


def _targets(outcomes: pl.DataFrame, family: str) -> list[np.ndarray]:
    """Each outcome, centred: indicators of classes, or ranks, which see a logged copy too."""
    columns = (y.to_dummies() if family == "multinomial" else y.rank().to_frame() for y in outcomes)
    return [a - a.mean(axis=0) for a in (c.to_numpy().astype(float) for c in columns)]


def prose(df: pl.DataFrame) -> pl.Series | None:
    """The first column that holds sentences, most of them different."""
    for x in df.select(pl.col(pl.String)):
        if x.n_unique() > len(x) / 2 and x.str.count_matches(r"[a-z]+ ").mean() >= SENTENCE:
            return x
    return None


def _bag_of_words(text: pl.Series) -> pl.DataFrame:
    """A column of counts for each of the commonest words."""
    words = text.str.to_lowercase().str.extract_all("[a-z]+").to_frame("word")
    words = words.with_row_index().explode("word").drop_nulls()
    ranked = words.group_by("word").len().sort("len", "word", descending=True).head(WORDS)
    hits = words.join(ranked.with_row_index("column"), on="word")
    counts = np.zeros((len(ranked), len(text)), dtype=np.int32)
    np.add.at(counts, (hits["column"].to_numpy(), hits["index"].to_numpy()), 1)
    return pl.DataFrame(dict(zip(ranked["word"], counts, strict=True)))


def model(df: pl.DataFrame, family: str, text: pl.Series | None = None) -> Model | None:
    """From `usable` columns, or from the words of `text`. None if no response suits the family."""
    if not (names := _response(df, family)):
        return None
    predictors = df.drop(names) if text is None else _bag_of_words(text)
    if not predictors.width:
        return None
    numbers = pl.selectors.numeric()
    predictors = predictors.with_columns(numbers.fill_null(strategy="mean"))
    keep = pl.all_horizontal(pl.col(names).is_not_null())
    if family == "cox":
        keep &= pl.col(names[0]) > 0
    if family == "multinomial":
        keep &= pl.len().over(names) >= RARE
    kept = Model(df[names], predictors).rows(df.select(keep).to_series())
    outcomes, targets = kept.outcomes, _targets(kept.outcomes, family)
    if family in ("binomial", "multinomial", "cox"):
        outcomes = outcomes.with_columns(pl.Series(names[-1], _codes(outcomes[names[-1]])))
    honest = (x.name for x in kept.predictors if not any(_leaks(x, t) for t in targets))
    return Model(outcomes, kept.predictors.select(honest))
