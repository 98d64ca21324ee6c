"""The levels of a factor, the codes of its values, and its contrasts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy.errors import GlmpyError
from glmpy.frames._strings import numbered
from glmpy.frames.convert import TEXT, null_rows, to_floats, unnamed
from glmpy.frames.labels import UTC_MARK, is_long, label, long_numbers, moment_labels, value_of
from glmpy.frames.text import listed
from glmpy.runtime.arrays import Codes, Floats

MISSING, UNSEEN = -1, -2  # the codes of values that are no level
CONTRASTS = ("treatment", "SAS", "sum", "helmert", "diff", "poly")
ORDERED = ("helmert", "diff", "poly")

_SHORT = 1000  # below this many rows, a Python loop beats a call into Polars
_MOST_CONTRASTS = 2000  # these codings are dense, levels by levels


def _as_labels(series: pl.Series) -> pl.Series:
    """A column as text, Booleans or numbers, with null for NaN."""
    dtype = series.dtype
    if type(dtype) in TEXT:
        return unnamed(series)
    if is_long(dtype):
        return series
    if dtype.is_integer() or dtype == pl.Boolean:
        return unnamed(series)
    if dtype == pl.Date or dtype == pl.Datetime:
        return moment_labels(unnamed(series))
    return pl.Series(to_floats(series), nan_to_null=True)


def condensed(series: pl.Series) -> tuple[pl.Series, Codes | slice]:
    """Long text as a short column of the same values and type, and each row's place in that."""
    if len(series) < _SHORT or type(series.dtype) not in TEXT:
        return series, slice(None)
    series = unnamed(series)
    if series.dtype != pl.String and not series.null_count():
        places = series.to_physical().to_numpy().astype(np.intp)
        if (last := places.max()) < len(places):
            rows = np.zeros(last + 1, np.intp)  # any row will do for a category that has none
            rows[places] = np.arange(len(places))
            return series[rows], places
    places, rows = numbered(series.cast(pl.String))
    return series[rows], places


def exact_values(series: pl.Series) -> NDArray[Any]:
    """The values other than null, in a type that keeps them all apart."""
    if is_long(series.dtype):
        return long_numbers(series)
    return (unnamed(series).drop_nulls() if series.null_count() else series).to_numpy()


def label_codes(labels: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    """The sorted distinct labels, and each one's place among them.

    Arrays are never sorted by Polars, whose threads do not survive a fork.
    """
    if labels.dtype != object:
        distinct = np.unique(labels)
        return distinct, np.searchsorted(distinct, labels)
    items = labels.tolist()
    place = {item: code for code, item in enumerate(sorted(set(items)))}
    return np.array(list(place), object), np.fromiter(map(place.__getitem__, items), np.intp)


def combinations(factors: Sequence[tuple[Levels, Codes]]) -> tuple[list[list[Any]], Codes]:
    """The combinations of levels that occur, the last factor varying fastest, and each row's."""
    combined, rows = cell_numbers([codes for _, codes in reversed(factors)])
    return [[levels.values[codes[row]] for levels, codes in factors] for row in rows], combined


def cell_numbers(factors: Sequence[Codes]) -> tuple[Codes, Codes]:
    """Number the combinations of codes that occur, the first factor varying fastest.

    Returns each row's number, and a row that has each number.
    """
    cell = np.zeros(len(factors[0]), np.intp)
    for codes in reversed(factors):
        # Numbering the combinations afresh at each step keeps the product from overflowing.
        keys = cell * (int(codes.max(initial=0)) + 1) + codes
        if keys.max(initial=0) < len(keys):  # a table no larger than the rows spares a sort
            cell = (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
        else:
            cell = np.unique(keys, return_inverse=True)[1]
    rows = np.empty(cell.max(initial=-1) + 1, np.intp)
    rows[cell] = np.arange(len(cell))
    return cell, rows


@dataclass(frozen=True)
class Distinct:
    """The values that a factor takes in some rows. Those of several blocks of rows add up."""

    values: frozenset[Any]  # None stands for missing
    order: tuple[Any, ...] | None  # an Enum's, or as given to factor()
    free_text: bool  # a String column, which nobody declared to be a factor
    weights: Counter[Any] = field(default_factory=Counter)  # of each value, once surveyed

    @classmethod
    def of(cls, series: pl.Series, order: list[Any] | None = None) -> Distinct:
        if order is None and isinstance(series.dtype, pl.Enum):
            order = series.dtype.categories.to_list()
        labels = _as_labels(series)
        if labels.dtype.is_numeric():
            items = np.unique(exact_values(labels)).tolist() + [None] * bool(labels.null_count())
        else:
            items = (labels.unique() if len(labels) >= _SHORT else labels).to_list()
        values = frozenset(items)
        return cls(values, None if order is None else tuple(order), series.dtype == pl.String)

    def __add__(self, other: Distinct) -> Distinct:
        order = self.order if self.order == other.order else None
        return Distinct(
            self.values | other.values, order, self.free_text, self.weights + other.weights
        )

    def levels(self, name: str) -> Levels:
        """The values in order, with missing last."""
        present = self.values - {None}
        if self.order is None:
            ordered = sorted(present)
        else:
            position = {value_of(level): i for i, level in enumerate(self.order)}
            position |= {level: i for i, level in enumerate(self.order)}
            place = {v: position.get(v, position.get(value_of(v), -1)) for v in present}
            if strays := sorted(level for level in present if place[level] < 0):
                raise GlmpyError(f"{name} holds {listed(strays)}, which levels= leaves out.")
            ordered = sorted(sorted(present), key=place.__getitem__)
        return Levels((*ordered, None) if None in self.values else tuple(ordered))


@dataclass(frozen=True)
class Levels:
    """A factor's levels. A last level of None is that of imputed rows."""

    values: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (self.values,)  # without the cached lookups

    @cached_property
    def _code_of(self) -> dict[Any, int]:
        return {None: MISSING} | {level: code for code, level in enumerate(self.values)}

    @cached_property
    def _texts(self) -> pl.Series:
        return pl.Series([*self.present.values, None], dtype=pl.String)

    @cached_property
    def _code_of_value(self) -> dict[Any, int]:
        return {value_of(level): code for code, level in enumerate(self.present.values)}

    @property
    def present(self) -> Levels:
        """Without that of imputed rows."""
        return Levels(self.values[:-1]) if self.values[-1:] == (None,) else self

    def codes(self, series: pl.Series, name: str) -> Codes:
        """Each row's position among the levels, or MISSING, or UNSEEN."""
        if series.null_count() == len(series):
            return np.full(len(series), self._code_of[None], dtype=np.intp)
        labels, of_text = _as_labels(series), isinstance(self.values[0], str)
        if (type(labels.dtype) in TEXT) == of_text:
            codes = self._same(labels)
        else:
            self._check_comparable(series, labels, name)
            codes = np.where(null_rows(labels), self._code_of[None], UNSEEN)
        if codes[codes.argmin()] != UNSEEN or series.dtype == pl.String:
            return codes
        if of_text and getattr(series.dtype, "time_zone", None) and UTC_MARK not in self.values[0]:
            # Levels with no zone are read off the clock, and failing that as UTC.
            codes = self._same(moment_labels(unnamed(series).dt.replace_time_zone(None)))
        rest = codes == UNSEEN
        distinct, places = label_codes(exact_values(unnamed(labels).filter(rest)))
        values = [value_of(level) for level in distinct.tolist()]
        if series.dtype.is_decimal() and all(isinstance(v, float) for v in self.present.values):
            values = [value_of(float(value)) for value in values]  # as format 1 holds them
        codes[rest] = np.array([self._code_of_value.get(v, UNSEEN) for v in values], int)[places]
        return codes

    def codes_of(self, others: Levels) -> Codes:
        """The position here of each of the `others`, which are the same values in any order."""
        return np.array([self._code_of[level] for level in others.values], np.intp)

    def _same(self, labels: pl.Series) -> Codes:
        """The codes of labels that are of the levels' own type."""
        code_of = self._code_of
        if len(labels) < _SHORT and not is_long(labels.dtype):
            return np.array(list(map(code_of.get, labels.to_list(), repeat(UNSEEN))), np.intp)
        if labels.dtype == pl.String:
            # Values are numbered as they come: the levels, null, and then those that are new.
            numbers, firsts = numbered(pl.concat([self._texts, labels], rechunk=False))
            codes, null = numbers[len(self._texts) :], len(self._texts) - 1
            if labels.null_count() or len(firsts) > len(self._texts):
                new = np.full(len(firsts) - len(self._texts), UNSEEN)
                return np.concatenate([np.arange(null), [code_of[None]], new])[codes]
            return codes
        if type(labels.dtype) in TEXT:
            few, rows = condensed(labels)
            return self._same(few.cast(pl.String))[rows]
        distinct, places = label_codes(exact_values(labels))
        present = np.array([code_of.get(v, UNSEEN) for v in distinct.tolist()], np.intp)[places]
        if not labels.null_count():
            return present
        codes = np.full(len(labels), code_of[None], dtype=np.intp)
        codes[~null_rows(labels)] = present
        return codes

    def _check_comparable(self, series: pl.Series, labels: pl.Series, name: str) -> None:
        """Numbers and text compare only if the text is a categorical's way to write numbers."""
        if labels.null_count() == len(labels):
            return
        of_text = type(labels.dtype) not in TEXT
        written = self.present.values if of_text else labels.drop_nulls().unique().to_list()
        numbers = any(isinstance(value_of(text), int | float) for text in written)
        if series.dtype == pl.String or not numbers:
            raise GlmpyError(
                f"{name!r} had the levels {listed(self.values, 4)} in the fit, but now has "
                f"type {series.dtype}. Give it the type and the values that it had then."
            )

    def base(self, contrast: tuple[Any, ...], name: str) -> int | None:
        """The level that treatment contrasts leave out; None for other contrasts."""
        kind, base, *count = contrast
        if kind not in ("treatment", "SAS"):
            return None
        if base is None:
            return 0 if kind == "treatment" else len(self) - 1
        # R counts the base level from 1. A number that is a level means that, except in R's form.
        is_position = base in range(1, len(self) + 1)
        if not (count and is_position):
            if base in self.values:
                return self.values.index(base)
            if value_of(base) in self._code_of_value:
                return self._code_of_value[value_of(base)]
        if is_position and (count or isinstance(self.values[0], str)):
            return int(base) - 1
        raise GlmpyError(f"In {name}, {base!r} is not among the levels {listed(self.values)}.")

    def coding(self, kind: str, name: str) -> tuple[Floats, list[str]]:
        """The matrix of dense contrasts, a row for each level, and its columns' labels."""
        from formulaic.transforms.contrasts import ContrastsRegistry

        if not 2 <= len(self) <= _MOST_CONTRASTS or kind not in CONTRASTS:
            raise GlmpyError(
                f"{name} has {len(self):,} level(s), and contr.{kind} needs from 2 to "
                f"{_MOST_CONTRASTS:,}. Leave the contrasts out."
            )
        contrasts = getattr(ContrastsRegistry, kind)()
        matrix = contrasts.get_coding_matrix(list(range(len(self))), reduced_rank=True)
        names = [c if isinstance(c, str) else label(self.values[c]) for c in matrix.columns]
        return np.asarray(matrix, dtype=np.float64), names
