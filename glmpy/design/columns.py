"""A design's columns and terms, and their names, which are kept distinct."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmpy.design.terms import Factor, Piece, Run, Term
from glmpy.errors import GlmpyError
from glmpy.frames.labels import label
from glmpy.frames.tables import Numbered
from glmpy.frames.text import listed, quote
from glmpy.runtime.arrays import Codes, Mask

_LIKE_A_TERM = re.compile(r"[\[({:`]")


@dataclass(frozen=True, eq=False, repr=False)
class Columns:
    """The columns that some pieces make, side by side."""

    pieces: tuple[Piece, ...]
    by_name: bool  # False if X was a matrix

    @cached_property
    def n_columns(self) -> int:
        return sum(piece.width for piece in self.pieces)

    @cached_property
    def feature_names(self) -> Sequence[str]:
        if not self.by_name:
            return Numbered(self.n_columns)
        return [name for piece in as_named(self.pieces) for name in piece.feature_names()]

    @cached_property
    def term_names(self) -> Sequence[str]:
        if not self.by_name:
            return self.feature_names
        return _term_names(as_named(self.pieces))

    @cached_property
    def term_of(self) -> Codes:
        """The position in `term_names` of each column's term."""
        widths = [
            np.ones(p.width, np.intp) if isinstance(p, Run) else [p.width] for p in self.pieces
        ]
        counts = np.concatenate([np.empty(0, np.intp), *widths])
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def _terms(self) -> list[tuple[slice, Term]]:
        stops = itertools.accumulate(piece.width for piece in self.pieces)
        return [
            (slice(stop - piece.width, stop), piece)
            for piece, stop in zip(self.pieces, stops, strict=True)
            if isinstance(piece, Term)
        ]

    @property
    def full_factors(self) -> list[range]:
        """The columns of each main-effect factor that is coded with all its levels."""
        return [range(own.start, own.stop) for own, term in self._terms if term.is_full_factor]

    @cached_property
    def fused(self) -> list[tuple[slice, Term]]:
        """The columns of each term that holds a fuse()."""
        return [(own, term) for own, term in self._terms if term.steps]

    def counterparts_in(self, other: Columns) -> Codes:
        """For each column, the one like it among columns that differ only in their breaks."""
        found, start = [np.empty(0, np.intp)], 0
        for own, theirs in zip(self.pieces, other.pieces, strict=True):
            if isinstance(own, Term) and isinstance(theirs, Term):
                found.append(start + own.counterparts_in(theirs))
            else:
                found.append(start + np.arange(own.width))
            start += theirs.width
        return np.concatenate(found)

    @cached_property
    def pooled(self) -> list[tuple[slice, Term]]:
        """The columns of each call of pool()."""
        return [(own, term) for own, term in self._terms if term.is_pooled]

    @cached_property
    def is_pooled(self) -> Mask:
        """For each column."""
        mask = np.zeros(self.n_columns, bool)
        for own, _ in self.pooled:
            mask[own] = True
        return mask

    @cached_property
    def predictors(self) -> list[str]:
        return list(dict.fromkeys(name for piece in self.pieces for name in piece.columns()))

    @property
    def runs(self) -> list[Run]:
        return [piece for piece in self.pieces if isinstance(piece, Run)]


def as_named(pieces: Sequence[Piece]) -> Sequence[Piece]:
    """The pieces, with backticks on each column whose name would be taken for something else."""
    if not (repeated := _repeated(pieces)):
        return pieces

    def quoted(piece: Piece) -> Piece:
        if isinstance(piece, Run):
            return Run([quote(name) if name in repeated else name for name in piece.names])
        if repeated.isdisjoint([piece.name, *piece.feature_names()]):
            return piece
        variables = (
            replace(v, node=replace(v.node, text=quote(v.node.value)))
            if v.node.kind == "column"
            else v
            for v in piece.variables
        )
        return replace(piece, variables=tuple(variables))

    return [quoted(piece) for piece in pieces]


def check_distinct(pieces: Sequence[Piece]) -> None:
    if repeated := _repeated(as_named(pieces)):
        raise GlmpyError(
            f"Several coefficients would be called {listed(sorted(repeated))}. Rename the columns "
            "or the levels that make those names."
        )


def _term_names(pieces: Sequence[Piece]) -> list[str]:
    return [name for p in pieces for name in (p.names if isinstance(p, Run) else [p.name])]


def _repeated(pieces: Sequence[Piece]) -> set[str]:
    """The names that two coefficients share, or two terms."""
    if not any(_may_collide(pieces)):
        return set()
    features = [name for piece in pieces for name in piece.feature_names()]
    counts = (Counter(["(Intercept)", *names]) for names in (features, _term_names(pieces)))
    return {name for count in counts for name, times in count.items() if times > 1}


def _may_collide(pieces: Sequence[Piece]) -> Iterator[object]:
    """A quick look at the names and levels, which spares listing every column of most designs."""
    for piece in pieces:
        yield _LIKE_A_TERM.search("".join(piece.columns()))
        for variable in piece.variables if isinstance(piece, Term) else ():
            if isinstance(variable, Factor):
                texts = [level for level in variable.levels.values if isinstance(level, str)]
                yield "[" in "".join(texts) or label(None) in texts
