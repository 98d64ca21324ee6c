"""The levels of a factor, the codes of its values, and its contrasts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy._arrays import Floats
from glmpy.design.convert import TEXT, null_rows, to_floats, unnamed
from glmpy.design.records import Codes
from glmpy.design.text import listed
from glmpy.errors import GlmpyError

MISSING, UNSEEN = -1, -2  # the codes of values that are no level
CONTRASTS = ("treatment", "SAS", "sum", "helmert", "diff", "poly")

_SHORT = 100  # below this many rows, a Python loop beats a call into Polars
_MOST_CONTRASTS = 2000  # these codings are dense, levels by levels


def _as_labels(series: pl.Series) -> pl.Series:
    """A column as text, Booleans, integers or floats, with null for NaN."""
    dtype = series.dtype
    if type(dtype) in TEXT or dtype.is_integer() or dtype == pl.Boolean:
        return unnamed(series)
    if dtype == pl.Date or dtype == pl.Datetime:
        return unnamed(series).dt.to_string("%F" if dtype == pl.Date else "%F %T%.f")
    return pl.Series(to_floats(series), nan_to_null=True)


def label(level: Any) -> str:
    """A level as text, the same whether a whole number came as an integer or as a float."""
    if level is None:
        return "(missing)"
    whole = isinstance(level, float) and level.is_integer() and abs(level) < 1e15
    return str(int(level) if whole else level)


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


@dataclass(frozen=True)
class Distinct:
    """The values that a factor takes in some rows. Those of several blocks of rows add up."""

    values: frozenset[Any]  # None stands for missing
    order: tuple[Any, ...] | None  # an Enum's, or as given to factor()
    free_text: bool  # a String column, which nobody declared to be a factor

    @classmethod
    def of(cls, series: pl.Series, order: list[Any] | None = None) -> Distinct:
        if order is None and isinstance(series.dtype, pl.Enum):
            order = series.dtype.categories.to_list()
        labels = _as_labels(series)
        if labels.dtype.is_numeric() and not labels.null_count():
            labels = pl.Series(np.unique(labels.to_numpy()))
        elif len(labels) >= 10 * _SHORT:
            labels = labels.unique()
        values = frozenset(labels.to_list())
        return cls(values, None if order is None else tuple(order), series.dtype == pl.String)

    def __add__(self, other: Distinct) -> Distinct:
        order = self.order if self.order == other.order else None
        return Distinct(self.values | other.values, order, self.free_text)

    def levels(self, name: str) -> Levels:
        """The values in order, with missing last."""
        present = self.values - {None}
        if self.order is None:
            ordered = sorted(present)
        elif strays := present - set(self.order):
            raise GlmpyError(f"{name} holds {listed(sorted(strays))}, which levels= leaves out.")
        else:
            position = {level: i for i, level in enumerate(self.order)}
            ordered = sorted(present, key=position.__getitem__)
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
    def _enum(self) -> pl.Enum:
        return pl.Enum([level for level in self.values if level is not None])

    def codes(self, series: pl.Series, name: str) -> Codes:
        """Each row's position among the levels, or MISSING, or UNSEEN."""
        series = _as_labels(series)
        code_of, text = self._code_of, type(series.dtype) in TEXT
        if text != isinstance(self.values[0], str):
            if series.null_count() < len(series):
                raise GlmpyError(
                    f"{name!r} had the levels {listed(self.values, 4)} in the fit, but now has "
                    f"type {series.dtype}. Give it the type and the values that it had then."
                )
            return np.full(len(series), code_of[None], dtype=np.intp)
        if len(series) < _SHORT:
            return np.array([code_of.get(v, UNSEEN) for v in series.to_list()], dtype=np.intp)
        if text:
            found = series.cast(pl.String).cast(self._enum, strict=False).to_physical()
            codes = found.fill_null(strategy="zero").to_numpy().astype(np.intp)
            if found.null_count():
                codes[null_rows(found)] = UNSEEN
        else:
            distinct, places = label_codes(series.fill_null(strategy="zero").to_numpy())
            codes = np.array([code_of.get(v, UNSEEN) for v in distinct.tolist()], np.intp)[places]
        if series.null_count():
            codes[null_rows(series)] = code_of[None]
        return codes

    def base(self, contrast: tuple[str, Any], name: str) -> int | None:
        """The level that treatment contrasts leave out; None for other contrasts."""
        kind, base = contrast
        if kind not in ("treatment", "SAS"):
            return None
        if base is None:
            return 0 if kind == "treatment" else len(self) - 1
        if base in self.values:
            return self.values.index(base)
        if isinstance(self.values[0], str) and base in range(1, len(self) + 1):
            return int(base) - 1  # R counts the base level from 1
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
