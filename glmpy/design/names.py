"""Keeping the names of coefficients distinct."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from glmpy.design.terms import Factor, Piece, Run, Term
from glmpy.errors import GlmpyError
from glmpy.frames.factors import label
from glmpy.frames.text import listed, quote

_LIKE_A_TERM = re.compile(r"[\[({:`]")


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
        return Term(tuple(variables))

    return [quoted(piece) for piece in pieces]


def check_distinct(pieces: Sequence[Piece]) -> None:
    if repeated := _repeated(as_named(pieces)):
        raise GlmpyError(
            f"Several coefficients would be called {listed(sorted(repeated))}. Rename the columns "
            "or the levels that make those names."
        )


def _repeated(pieces: Sequence[Piece]) -> set[str]:
    """The names that two coefficients share, or two terms."""
    if not any(_may_collide(pieces)):
        return set()
    features = [name for piece in pieces for name in piece.feature_names()]
    terms = [name for p in pieces for name in (p.names if isinstance(p, Run) else [p.name])]
    counts = (Counter(["(Intercept)", *names]) for names in (features, terms))
    return {name for count in counts for name, times in count.items() if times > 1}


def _may_collide(pieces: Sequence[Piece]) -> Iterator[object]:
    """A quick look at the names and levels, which spares listing every column of most designs."""
    for piece in pieces:
        yield _LIKE_A_TERM.search("".join(piece.columns()))
        for variable in piece.variables if isinstance(piece, Term) else ():
            if isinstance(variable, Factor):
                texts = [level for level in variable.levels.values if isinstance(level, str)]
                yield "[" in "".join(texts) or label(None) in texts
