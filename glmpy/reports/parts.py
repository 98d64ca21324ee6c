"""Each term's part of the link: row by row, and as a standard deviation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from glmpy.design import Dataset, Design
from glmpy.design.terms import Term
from glmpy.errors import GlmpyError
from glmpy.model.coefficients import LINKS_AT_ONCE
from glmpy.model.fitted import INTERCEPT, FittedModel, over_rows
from glmpy.reports.rows import Rows, summed
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

OFFSET = "(offset)"
_TERMS_AT_ONCE = 16  # more would multiply by too many zeros, and fewer would make too many calls


@dataclass(frozen=True, eq=False)
class Parts:
    """One fit's link as a sum over terms. Only the `columns` that it uses are held."""

    model: FittedModel
    columns: Indices
    beta: Floats  # [column, output]

    @classmethod
    def of(cls, model: FittedModel) -> Parts:
        used = model.fits.used[:, 0]
        return cls(model, model.fits.columns[used], model.fits.beta[used, 0])

    @cached_property
    def term_of(self) -> Indices:
        return self.model.spec.term_of[self.columns]

    @cached_property
    def terms(self) -> Indices:
        """Those that are not zero, as places among the spec's `term_names`."""
        return np.unique(self.term_of)

    @cached_property
    def compound(self) -> dict[int, Term]:
        """The terms that are not just a numeric column, by their places."""
        found, place = {}, 0
        for piece in self.model.spec.pieces:
            if isinstance(piece, Term):
                found[place] = piece
            place += 1 if isinstance(piece, Term) else piece.width
        return found

    @cached_property
    def means(self) -> Floats:
        """[term, output]: the weighted mean of each part over the training rows."""
        return self.by_term(self.model.training.mean[self.columns, None] * self.beta)

    def by_term(self, values: Floats) -> Floats:
        """[term, output]: the sums of values[column, output] over each term's columns."""
        sums = np.zeros((len(self.model.spec.term_names), values.shape[1]))
        np.add.at(sums, self.term_of, values)
        return sums

    def first_columns(self, terms: Any) -> Any:
        return np.searchsorted(self.model.spec.term_of, terms)

    @cached_property
    def coefficients(self) -> Floats:
        """[column, output], over all of the design's columns."""
        return self.model.fits.on(np.arange(self.model.spec.n_columns))[:, 0]

    def values(self, design: Design, terms: Indices) -> Iterator[Floats]:
        """[output, row] for each of the ascending `terms`: its part, less the training mean."""
        outputs = self.beta.shape[1]
        step = int(np.clip(LINKS_AT_ONCE // max(outputs * design.n_rows, 1), 1, _TERMS_AT_ONCE))
        for first in range(0, len(terms), step):
            some = terms[first : first + step]
            own = np.flatnonzero(np.isin(self.term_of, some))
            b = np.zeros((len(own), len(some), outputs))
            b[np.arange(len(own)), np.searchsorted(some, self.term_of[own])] = self.beta[own]
            with np.errstate(invalid="ignore"):
                eta = design.link(self.columns[own], b.reshape(len(own), -1), None, Team())
            yield from eta.reshape(len(some), outputs, -1) - self.means[some, :, None]

    def labelled(self, columns: dict[str, Any], outputs: Indices) -> pl.DataFrame:
        """A frame that starts with each row's `response`, if the model has several."""
        spec = self.model.spec
        if not spec.outcome.n_outputs:
            return pl.DataFrame(columns)
        return pl.DataFrame({"response": pl.Series(spec.output_labels).gather(outputs), **columns})


def terms_frame(parts: Parts, newdata: Any, offset: Any) -> pl.DataFrame:
    """The rows of the first output, then those of the second, and so on."""
    spec, needed = parts.model.spec, Parts.of(parts.model.narrowed(newdata))
    values = over_rows(needed.model.spec, newdata, offset, partial(_term_values, needed, offset))
    n_rows, outputs, _ = values.shape
    intercept, offsets, *others = values.T.reshape(values.shape[2], outputs * n_rows)
    nonzero = dict(zip(parts.terms.tolist(), others, strict=True))
    zeros = pl.Series(np.zeros(len(intercept)))  # shared, so that wide data stays small
    taken = {OFFSET, "response"} if outputs > 1 else {OFFSET}
    columns: dict[str, Any] = {INTERCEPT: intercept}
    for place, name in enumerate(spec.term_names):
        columns[f"`{name}`" if name in taken else name] = nonzero.get(place, zeros)
    if spec.offset_option or spec.roles.offsets:
        columns[OFFSET] = offsets
    return parts.labelled(columns, np.arange(outputs).repeat(n_rows))


def _term_values(parts: Parts, offset: Any, newdata: Any) -> Floats:
    """[row, output, column]: the intercept, the offset and the non-zero terms."""
    model = parts.model
    rows = model.spec.new_rows(newdata, offset)
    link = model.eta(newdata, rows)[0, : parts.beta.shape[1]]
    values = np.zeros((2 + len(parts.terms), *link.shape))
    values[0] = (model.fits.intercepts[0] + parts.means.sum(axis=0))[:, None]
    if rows.offset is not None:
        values[1] = rows.offset.T
    for place, part in enumerate(parts.values(rows.design, parts.terms), 2):
        values[place] = part
    values[2:, np.isnan(link)] = np.nan
    return values.T


def spreads_from_moments(parts: Parts) -> Floats:
    """[term, output]: each part's weighted sd, or NaN where that takes the training rows.

    Columns that are never non-zero in the same row have the covariance -mean * mean.
    """
    training, columns = parts.model.training, parts.columns
    shifts = training.mean[columns, None] * parts.beta
    crossed = shifts * (parts.means[parts.term_of] - shifts)
    variances = parts.by_term((training.sd[columns, None] * parts.beta) ** 2 - crossed)
    several = np.bincount(parts.term_of, minlength=len(variances)) > 1
    for place, term in parts.compound.items():
        if several[place] and any(variable.nonzeros > 1 for variable in term.variables):
            variances[place] = np.nan
    return np.sqrt(np.maximum(variances, 0))


def spreads(parts: Parts, rows: Rows) -> Floats:
    """[term, output]: each part's weighted sd over the training rows."""
    found, training = spreads_from_moments(parts), parts.model.training
    if len(terms := np.flatnonzero(np.isnan(found[:, 0]))):
        data = rows(f"The importance of {parts.model.spec.term_names[terms[0]]}")
        squares = summed(data, training, partial(_squares, parts, terms))
        found[terms] = np.sqrt(np.array(squares) / training.weight)
    return found


def spreads_if_known(parts: Parts, rows: Rows) -> Floats:
    """With NaN for the terms that need the rows, if those are gone or have changed."""
    try:
        return spreads(parts, rows)
    except (GlmpyError, OSError, pl.exceptions.PolarsError):
        return spreads_from_moments(parts)


def _squares(parts: Parts, terms: Indices, data: Dataset) -> list[Floats]:
    return [part**2 @ data.weights for part in parts.values(data.design, terms)]


def importance_frame(parts: Parts, sds: Floats) -> pl.DataFrame:
    terms, outputs = np.divmod(np.argsort(-sds, axis=None, kind="stable"), sds.shape[1])
    names = pl.Series(list(parts.model.spec.term_names), dtype=pl.String)
    return parts.labelled({"term": names.gather(terms), "importance": sds[terms, outputs]}, outputs)
