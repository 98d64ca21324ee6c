"""The pieces of a design, and how each is filled from a table."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.errors import GlmpyError
from glmpy.formula.evaluate import Scope
from glmpy.formula.syntax import Node
from glmpy.frames.convert import unnamed
from glmpy.frames.factors import MISSING, UNSEEN, Distinct, Levels
from glmpy.frames.labels import label
from glmpy.frames.missing import filled, observed_mean
from glmpy.matrix.design import Block, Design, Mapped
from glmpy.runtime.arrays import Codes, Floats

_TINY = 200_000  # cells; below this, sparsity and views cost more than they save
_DENSE_ENOUGH = 8  # columns for each non-zero of a row


@dataclass(frozen=True)
class Run:
    """Numeric columns taken as they are. Each is a term, but no object is made for it."""

    names: Sequence[str]

    @property
    def width(self) -> int:
        return len(self.names)

    def columns(self) -> Sequence[str]:
        return self.names

    def feature_names(self) -> Sequence[str]:
        return self.names

    def mapping(self, scope: Scope) -> None:
        return None

    def blocks(self, scope: Scope) -> list[Block]:
        blocks = scope.table.blocks(self.names)
        if not scope.impute:
            return blocks
        key = f"means from {self.names[0]}"
        if key not in scope.state:
            weights = scope.training_weights(self.names[0])
            scope.state[key] = np.concatenate([observed_mean(b, weights) for b in blocks]).tolist()
        edges = np.cumsum([block.shape[1] for block in blocks])
        complete = list(map(filled, blocks, np.split(np.array(scope.state[key]), edges)))
        if any(new is not old for new, old in zip(complete, blocks, strict=True)):
            scope.learnt.add(self.names[0])
        return complete


@dataclass(frozen=True)
class Numbers:
    """A numeric variable: one column if `count` is None, else a basis of `count` columns."""

    node: Node
    count: int | None
    both: bool = False  # a Boolean that has a column for false too

    @property
    def width(self) -> int:
        return self.count or 1 + self.both

    @property
    def nonzeros(self) -> int:
        return self.width

    def feature_names(self) -> list[str]:
        text = self.node.text
        if self.both:
            return [f"{text}[False]", f"{text}[True]"]
        return [text] if self.count is None else [f"{text}[{k + 1}]" for k in range(self.count)]

    def encode(self, scope: Scope) -> Floats:
        values = scope.numbers(self.node)
        values = values if values.ndim == 2 else values[:, None]
        values = np.hstack([1 - values, values]) if self.both else values
        if values.shape[1] == self.width:
            return values
        if not len(values) or (scope.missing is not None and scope.missing.all()):
            return np.zeros((len(values), self.width))  # a user's function was not called
        raise GlmpyError(
            f"{self.node.text} gave {self.width} column(s), but now {values.shape[1]}."
        )


@dataclass(frozen=True)
class Factor:
    """A column for each level but the `base`, or the columns of dense `contrasts`."""

    node: Node
    levels: Levels
    base: int | None = None
    contrasts: str | None = None
    weights: tuple[float, ...] | None = None  # of each level in the fit's rows; None if equal
    missing_apart: bool = False  # the last level has a column of its own, beside the contrasts

    @cached_property
    def width(self) -> int:
        return len(self.levels) - (self.base is not None or self.contrasts is not None)

    @property
    def nonzeros(self) -> int:
        return self.width if self.contrasts else 1

    @cached_property
    def _coding(self) -> tuple[Floats, list[str]]:
        if not self.missing_apart:
            return self.levels.coding(str(self.contrasts), self.node.text)
        matrix, labels = self.levels.present.coding(str(self.contrasts), self.node.text)
        coding = np.pad(matrix, (0, 1))
        coding[-1, -1] = 1
        return coding, [*labels, label(None)]

    @property
    def coding(self) -> Any:
        """A sparse matrix of each level's columns."""
        if self.contrasts:
            return scipy.sparse.csr_array(self._coding[0])
        identity = scipy.sparse.eye_array(len(self.levels), format="csr")
        return identity[:, np.flatnonzero(self._column_of[:-2] >= 0)]

    @cached_property
    def average(self) -> Floats:
        """The weighted mean of the levels' columns, which is how an unseen level is coded."""
        weights = np.array(self.weights or [1.0] * len(self.levels))
        return np.asarray(weights / weights.sum() @ self.coding)

    def weights_for(self, average: Floats) -> tuple[float, ...]:
        """The levels' weights, summing to 1, under which the columns have this `average`."""
        if self.contrasts:
            equations = np.vstack([self._coding[0].T, np.ones(len(self.levels))])
            average = np.linalg.solve(equations, np.append(average, 1))
        elif self.base is not None:
            average = np.insert(average, self.base, 1 - average.sum())
        return tuple(np.maximum(average, 0).tolist())

    @cached_property
    def _column_of(self) -> Codes:
        """Each code's column, or -1 for none; the last two entries serve UNSEEN and MISSING."""
        columns = np.arange(self.width)
        known = columns if self.base is None else np.insert(columns, self.base, -1)
        return np.append(known, [self.width, -1])

    def feature_names(self) -> list[str]:
        if self.contrasts:
            labels = self._coding[1]
        else:
            labels = [label(v) for i, v in enumerate(self.levels.values) if i != self.base]
        return [f"{self.node.text}[{text}]" for text in labels]

    def encode(self, scope: Scope) -> Floats | Codes:
        """Dense columns for contrasts; otherwise the column of each row's 1, or -1 for none.

        A level that the fit never saw has the column `width`, which stands for the `average`.
        """
        series = scope.labels(self.node)
        codes = self.levels.codes(series, self.node.text)
        if len(codes) and codes[codes.argmin()] < 0:
            if (missing := codes == MISSING).any() and scope.impute:
                codes[missing] = UNSEEN
            elif missing.any():
                scope.flag(missing)
            if (unseen := codes == UNSEEN).any():
                strays = Distinct.of(unnamed(series).filter(unseen)).values
                scope.unseen[self.node.text] = [int(unseen.sum()), strays]
        if self.contrasts:
            return np.vstack([self._coding[0], self.average, np.zeros(self.width)])[codes]
        return self._column_of[codes]


@dataclass(frozen=True)
class Term:
    """The row-wise product of some variables. The first one's columns vary fastest, as in R."""

    variables: tuple[Numbers | Factor, ...]

    @property
    def name(self) -> str:
        return ":".join(variable.node.text for variable in self.variables)

    @cached_property
    def width(self) -> int:
        return math.prod(variable.width for variable in self.variables)

    @cached_property
    def nonzeros(self) -> int:
        return math.prod(variable.nonzeros for variable in self.variables)

    @property
    def is_full_factor(self) -> bool:
        first, *others = self.variables
        return not others and isinstance(first, Factor) and first.width == len(first.levels)

    def columns(self) -> list[str]:
        return [name for variable in self.variables for name in variable.node.columns()]

    def feature_names(self) -> list[str]:
        names = [variable.feature_names() for variable in reversed(self.variables)]
        return [":".join(reversed(parts)) for parts in itertools.product(*names)]

    def is_dense(self, n_rows: int) -> bool:
        return self.width <= _DENSE_ENOUGH * self.nonzeros or n_rows * self.width <= _TINY

    def n_bytes(self, n_rows: int) -> int:
        if self.is_dense(n_rows):
            return 8 * n_rows * self.width
        # Even an empty column has a coefficient, a scale and a name.
        return n_rows * (12 * self.nonzeros + 4) + 100 * self.width

    def mapping(self, scope: Scope) -> Any:
        """The term's own columns in terms of those that `blocks` gave; None if they are those."""
        if not (scope.unseen and any(_has_average(variable, scope) for variable in self.variables)):
            return None
        parts = []
        for variable in reversed(self.variables):
            part = scipy.sparse.eye_array(variable.width)
            if isinstance(variable, Factor) and _has_average(variable, scope):
                part = scipy.sparse.vstack([part, scipy.sparse.coo_array(variable.average[None])])
            parts.append(part)
        return reduce(lambda a, b: scipy.sparse.kron(a, b, format="csr"), parts)

    def blocks(self, scope: Scope) -> list[Block]:
        n_rows = scope.table.n_rows
        parts = [variable.encode(scope) for variable in self.variables]
        widths = [variable.width + _has_average(variable, scope) for variable in self.variables]
        width = math.prod(widths)
        if len(parts) == 1 and parts[0].ndim == 1 and n_rows * width <= _TINY:
            return [np.equal.outer(parts[0], np.arange(width)).astype(np.float64)]
        # Each row has the same number of entries: `values`, in the columns `shift + pattern`.
        values: Any = None
        shift: Any = None
        pattern, stride = np.zeros(1, dtype=np.intp), 1
        for own, part in zip(widths, parts, strict=True):
            if part.ndim == 1:
                shift = np.maximum(part, 0) * stride + (0 if shift is None else shift)
                part = (part >= 0).astype(np.float64)[:, None]
            else:
                pattern = np.add.outer(np.arange(own) * stride, pattern).ravel()
            if values is not None:
                with np.errstate(over="ignore", invalid="ignore"):
                    part = (part[:, :, None] * values[:, None, :]).reshape(n_rows, len(pattern))
            values, stride = part, stride * own
        if shift is None:
            return [values]
        columns = shift[:, None] + pattern
        if self.is_dense(n_rows):
            block = np.zeros((n_rows, width), order="F")
            np.put_along_axis(block, columns, values, axis=1)
            return [block]
        index = np.int32 if max(columns.size, width) < 2**31 else np.int64
        starts = np.arange(n_rows + 1, dtype=index) * len(pattern)
        entries = (values.ravel(), columns.ravel().astype(index), starts)
        sparse = scipy.sparse.csr_array(entries, shape=(n_rows, width))
        sparse.eliminate_zeros()
        return [sparse]


Piece = Run | Term


def _has_average(variable: Numbers | Factor, scope: Scope) -> bool:
    """Whether a variable that has been encoded needs one more column, for its unseen levels."""
    coded = isinstance(variable, Factor) and not variable.contrasts
    return coded and variable.node.text in scope.unseen


def with_averages(design: Design, pieces: Sequence[Piece], mappings: Sequence[Any]) -> Design:
    """A design whose columns for unseen levels act as the averages that they stand for."""
    if all(mapping is None for mapping in mappings):
        return design
    parts = [
        scipy.sparse.eye_array(piece.width) if mapping is None else mapping
        for piece, mapping in zip(pieces, mappings, strict=True)
    ]
    return Mapped(design, scipy.sparse.csr_array(scipy.sparse.block_diag(parts)))


def join(n_rows: int, blocks: list[Block]) -> Design:
    """A design of these blocks; of one block, if they are tiny."""
    design = Design(n_rows, blocks)
    tiny = len(blocks) > 1 and n_rows * design.n_columns <= _TINY
    if tiny and all(isinstance(block, np.ndarray) for block in blocks):
        return Design(n_rows, [np.asfortranarray(np.concatenate(blocks, axis=1))])
    return design
