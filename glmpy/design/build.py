"""Putting the blocks of a design's pieces together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from glmpy.design.cells import join
from glmpy.design.terms import Numbers, Piece, Run, Term
from glmpy.errors import GlmpyError
from glmpy.formula.evaluate import Scope
from glmpy.frames.tables import Table
from glmpy.matrix.coded import Codes
from glmpy.matrix.design import Block, Design, Mapped, checksums
from glmpy.runtime.arrays import Floats

_WILD = 1e100  # a product of larger numbers can overflow, and infinity times no weight is NaN


def build(
    pieces: Sequence[Piece], scope: Scope, ready: Mapping[str, Design], n_jobs: int | None
) -> tuple[Design, list[Design]]:
    """The design of complete rows, and of each piece. Runs may be `ready`, by first column."""
    n_rows, parts = scope.table.n_rows, []
    for piece in pieces:
        part = ready.get(piece.names[0]) if isinstance(piece, Run) else None
        if part is None or part.n_columns != piece.width:  # a Boolean may have been taken out
            part = Design(n_rows, piece.blocks(scope), n_jobs)
        if isinstance(piece, Term) and _has_numbers(piece) and not np.isfinite(part.checksum).all():
            raise GlmpyError(f"{piece.name} is too large for float64. Rescale its columns.")
        parts.append(part)
    design = join(n_rows, [block for part in parts for block in part.blocks])
    if scope.first and parts and len(design.blocks) == sum(len(part.blocks) for part in parts):
        design.checksum = np.concatenate(checksums(parts))  # spares a pass over the runs
    return _averaged(design, pieces, scope), parts


def _has_numbers(term: Term) -> bool:
    return any(isinstance(variable, Numbers) for variable in term.variables)


def build_for_prediction(pieces: Sequence[Piece], scope: Scope) -> Design:
    blocks = [block for piece in pieces for block in piece.blocks(scope)]
    return _averaged(join(scope.table.n_rows, blocks), pieces, scope)


def _averaged(design: Design, pieces: Sequence[Piece], scope: Scope) -> Design:
    """A design whose columns for unseen levels act as the averages that they stand for."""
    if not scope.unseen or design.n_columns == sum(piece.width for piece in pieces):
        return design
    parts = [
        piece.mapping(scope) if isinstance(piece, Term) else scipy.sparse.eye_array(piece.width)
        for piece in pieces
    ]
    return Mapped(design, scipy.sparse.csr_array(scipy.sparse.block_diag(parts)))


@dataclass(frozen=True)
class Source:
    """What it takes to learn a design's state again."""

    table: Table
    parts: list[Design]  # one for each piece
    learnt: set[str]

    def rebuilt(self, pieces: Sequence[Piece], scope: Scope) -> tuple[tuple[Piece, ...], Design]:
        """The pieces and design as `scope` learns them. Those that learn nothing are reused."""
        relearnt: list[Piece] = []
        blocks: list[Block] = []
        for piece, part in zip(pieces, self.parts, strict=True):
            if isinstance(piece, Run):
                stale = scope.impute and piece.names[0] in self.learnt
            else:
                stale = not self.learnt.isdisjoint(piece.columns())
            own = piece.relearnt(scope) if stale and isinstance(piece, Term) else piece
            relearnt.append(own)
            blocks += own.blocks(scope) if stale else part.blocks
        return tuple(relearnt), join(self.table.n_rows, blocks)


def tamed(
    design: Design, y: Floats, offset: Floats | None, weights: Floats
) -> tuple[Design, Floats, Floats | None]:
    """The same, with zeros for the rows of weight zero of any block that is wild in them."""
    if weights.all():
        return design, y, offset
    idle = np.flatnonzero(weights == 0)

    def tame(block: Block) -> Block:
        if isinstance(block, Codes):
            return block
        dense = isinstance(block, np.ndarray)
        sizes = np.abs(block[idle] if dense else block[idle].data)
        if not ((sizes > np.float64(_WILD)) & (sizes < np.inf)).any():
            return block
        if dense:
            return np.where((weights > 0).reshape(-1, *[1] * (block.ndim - 1)), block, 0)
        return block.multiply((weights > 0)[:, None]).asformat(block.format)

    blocks = list(map(tame, design.blocks))
    if any(new is not old for new, old in zip(blocks, design.blocks, strict=True)):
        design = Design(design.n_rows, blocks)
    return design, tame(y), None if offset is None else tame(offset)
