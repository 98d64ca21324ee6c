"""The state of an evaluation, which is all that a built-in function may use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from glmpy.errors import GlmpyError, warn
from glmpy.formula.functions import Functions
from glmpy.formula.syntax import Node
from glmpy.frames.factors import Levels
from glmpy.frames.labels import label
from glmpy.frames.tables import Table
from glmpy.frames.text import listed
from glmpy.runtime.arrays import Codes, Floats, Mask
from glmpy.runtime.size import NO_LIMIT


@dataclass
class Context(ABC):
    """What one evaluation knows, and what it has found so far.

    What `state` lacks is learnt from the rows of positive `weights`, and added to it.
    """

    table: Table
    functions: Functions
    state: dict[str, Any]
    weights: Floats | None = None
    impute: bool = False
    first: bool = False  # the first reading of these data, when slow checks are made
    memory_limit: int = NO_LIMIT
    missing: Mask | None = None  # rows in which an input read so far is missing
    learnt: set[str] = field(default_factory=set)  # the columns whose rows shaped the state
    unseen: dict[str, list[Any]] = field(default_factory=dict)
    lenient: bool = False  # whether a row that is not finite counts as missing, with a warning
    idle: Mask | None = None  # the rows that have no weight in the whole fit
    fitted: dict[str, Any] = field(default_factory=dict)  # in a fold, the whole fit's state
    literal: bool = False  # as in format 1: all is float64, and times are read off the clock
    coded: dict[Node, tuple[Levels, Codes]] = field(default_factory=dict)  # by the survey
    _values: dict[Node, Any] = field(default_factory=dict)
    _variable: Node | None = None  # being computed; it may handle some columns' gaps itself

    @abstractmethod
    def evaluate(self, node: Node) -> Any:
        """Any expression, as numbers or text."""

    @abstractmethod
    def labels(self, node: Node) -> pl.Series:
        """A variable of one column, in its own type."""

    @abstractmethod
    def given_levels(self, node: Node) -> list[Any] | None:
        """The order that a call of factor() or relevel() gives its levels."""

    def flag(self, rows: Mask) -> None:
        self.missing = rows if self.missing is None else self.missing | rows

    def training_weights(self, what: str) -> Floats:
        if self.weights is None:
            raise GlmpyError(
                f"{what} learns from the rows, which cannot be done exactly while streaming. Give "
                "its constants, as in bs(x, knots=c(1, 2), Boundary.knots=c(0, 5)), scale(x, 10, "
                "2), poly(x, 3, raw=TRUE), fuse(x, breaks=c(1, 2)) or factor(g, levels=c(...)), "
                "or collect the data."
            )
        return self.weights

    def report(self, rows: Mask, node: Node, fault: str, fix: str = "Change the term") -> None:
        if self.missing is not None:
            rows = rows & ~self.missing
        if not rows.any():
            return
        row = int(rows.argmax())
        inputs = (f"{c} is {self.table.series(c)[row]}" for c in dict.fromkeys(node.columns()))
        problem = (
            f"{node.text} {fault} in {rows.sum():,} row(s), such as where {' and '.join(inputs)}."
        )
        if not self.lenient:
            raise GlmpyError(f"{problem} {fix}, or filter those rows out.")
        warn(f"{problem} Their predictions are NaN.")
        self.flag(rows)

    def unfilled(self) -> Self:
        """A scope with the same state, in which gaps stay gaps and are flagged apart."""
        return replace(self, impute=False, missing=None, _values={}, _variable=None)

    def training(self, node: Node, values: Floats) -> Floats:
        self.learnt.update(node.columns())
        return values[(self.training_weights(node.text) > 0) & ~np.isnan(values)]

    def warn_of_unseen(self) -> None:
        for name, (count, levels) in self.unseen.items():
            shown = listed([*sorted(levels - {None}), *[label(None)] * (None in levels)])
            warn(
                f"{name!r} has levels that the fit never saw: {shown}, in {count:,} of "
                f"{self.table.n_rows:,} rows. They get the weighted mean of the known "
                "levels' effects."
            )
