"""The part of a design that some coefficients need."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmpy.design.spec import Spec
from glmpy.design.terms import Piece, Run
from glmpy.runtime.arrays import Indices


def narrowed(spec: Spec, used: Indices) -> tuple[Spec, Indices]:
    """A spec of only the terms that hold the `used` columns, and all of their columns."""
    pieces: list[Piece] = []
    state, kept, start = dict(spec.state), np.zeros(spec.n_columns, bool), 0
    kept[used] = True
    for piece in spec.pieces:
        own, start = kept[start : start + piece.width], start + piece.width
        if not len(places := own.nonzero()[0].tolist()):
            continue
        if isinstance(piece, Run):
            whole, piece = piece, Run([piece.names[j] for j in places])
            if spec.impute:
                state[piece.means_key] = [spec.state[whole.means_key][j] for j in places]
        else:
            own[:] = True
        pieces.append(piece)
    columns = kept.nonzero()[0]
    whole_design = len(columns) == len(kept)
    return spec if whole_design else replace(spec, pieces=tuple(pieces), state=state), columns
