"""Which of a design's columns are of interest, and which may be controls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from glmpy.design import Spec
from glmpy.design.terms import Factor, Run, Term
from glmpy.errors import GlmpyError
from glmpy.penalty.spec import PerColumn, columns_named, given_factors
from glmpy.runtime.arrays import Floats, Indices, Mask


def roles(spec: Spec, of: Sequence[str], penalty_factor: PerColumn) -> tuple[Indices, Floats]:
    """The columns of interest, and each column's penalty factor: `inf` if it is no control."""
    named = [found.columns for found in columns_named(spec, "of", of)]
    wanted = np.isin(np.arange(spec.n_columns), np.concatenate(named))
    references = _references(spec, wanted)
    for name, columns in zip(of, named, strict=True):
        if references[columns].all():
            raise GlmpyError(
                f"of names {name!r}, which has only a first level, and effects are measured "
                "against that. Name a factor with other levels, or change its order with relevel()."
            )
    interest = np.array(list(dict.fromkeys(np.concatenate(named).tolist())))
    factors = given_factors(spec, penalty_factor)
    factors[wanted | references] = np.inf
    return interest[~references[interest]], factors


def _references(spec: Spec, wanted: Mask) -> Mask:
    """The columns that R's treatment contrasts lack, in the terms that hold one of interest.

    Other controls keep all their levels, so that the lasso favours none.
    """
    stops = np.cumsum([piece.width for piece in spec.pieces])
    margins: dict[frozenset[str], bool] = {frozenset(): False}  # whether each is of interest
    terms = []
    for piece, stop in zip(spec.pieces, stops, strict=True):
        own = slice(stop - piece.width, stop)
        if isinstance(piece, Run):
            margins |= {frozenset([n]): w for n, w in zip(piece.names, wanted[own], strict=True)}
        else:
            margins[_variables(piece)] = bool(wanted[own].any())
            terms.append((piece, own))
    references = np.zeros(spec.n_columns, bool)
    for term, own in terms:
        names = _variables(term)
        if not any(is_wanted and margin <= names for margin, is_wanted in margins.items()):
            continue
        for variable, name, place in zip(term.variables, _names(term), term.places, strict=True):
            full = isinstance(variable, Factor) and variable.width == len(variable.levels)
            if full and names - {name} in margins:
                references[own] |= place == 0
    return references


def _names(term: Term) -> list[str]:
    return [v.node.value if v.node.kind == "column" else v.node.text for v in term.variables]


def _variables(term: Term) -> frozenset[str]:
    return frozenset(_names(term))
