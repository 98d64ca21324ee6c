"""The axes of a term's table of effects: one for each factor, step function and numeric input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from glmpy.design.terms import Factor, Numbers, Steps, Term, Variable
from glmpy.formula.evaluate import Scope
from glmpy.formula.functions import needed_columns
from glmpy.formula.syntax import Node
from glmpy.formula.transforms import TRANSFORMS
from glmpy.frames.labels import label
from glmpy.frames.tables import Table
from glmpy.reports.points import Ranges
from glmpy.runtime.arrays import Codes, Floats, Mask

_BULK = 2  # standard deviations either side of the mean, which hold most rows
_FEW_VALUES = 5  # an input with more is held at its mean, and a standard deviation either side


@dataclass(frozen=True, eq=False)
class Input:
    """What some rows show of a number that a term depends on. Blocks of rows add up."""

    node: Node
    ranges: Ranges
    sums: Floats  # of w, w x and w x^2

    @classmethod
    def of(cls, node: Node, scope: Scope, w: Floats) -> Input:
        x, w, ranges = scope.numbers(node)[w > 0], w[w > 0], Ranges.empty(1)
        if len(x):
            ranges.include(slice(1), x[:, None])
        return cls(node, ranges, np.array([w.sum(), w @ x, w @ x**2]))

    def __add__(self, other: Input) -> Input:
        return Input(self.node, self.ranges + other.ranges, self.sums + other.sums)

    @property
    def moments(self) -> tuple[float, float]:
        """The mean, and a standard deviation that is never 0."""
        _, mean, square = self.sums / self.sums[0]
        return mean, np.sqrt(max(square - mean**2, 0)) or self.ranges.steps[0]

    def points(self) -> Floats:
        """Even over the range, and closer where the rows are if a long tail takes most of it."""
        ranges, (mean, sd) = self.ranges, self.moments
        ends = mean + _BULK * sd * np.array([-1, 1])
        low, high = (np.rint(ends) if ranges.whole[0] else ends).clip(ranges.low, ranges.high)
        even, bulk = ranges.points, Ranges(np.r_[low], np.r_[high], ranges.whole)
        if 2 * bulk.steps[0] > ranges.steps[0]:
            return even
        apart = (even < low - bulk.steps) | (even > high + bulk.steps)
        apart[[0, -1]] = True
        return np.union1d(even[apart], bulk.points)

    def held(self) -> Floats:
        """A few round and typical values."""
        ranges, (mean, sd) = self.ranges, self.moments
        if ranges.counts[0] <= _FEW_VALUES:
            return ranges.points
        decimals = 1 - int(np.floor(np.log10(sd)))
        values = np.round(mean + sd * np.array([-1, 0, 1]), decimals)
        return np.unique(values.clip(ranges.low, ranges.high))


def inputs_of(term: Term, table: Table) -> list[Node]:
    """The numbers that a term's curves and steps are drawn against."""
    found = [_arguments(v, table) for v in term.variables if isinstance(v, Numbers)]
    found += [[v.node.args[0]] for v in term.steps if v.factor is None]
    return list(dict.fromkeys(node for nodes in found for node in nodes))


def _arguments(variable: Numbers, table: Table) -> list[Node]:
    """A column, as in log(x), if that is all there is; else the expression, as in I(a / b)."""
    node, names = variable.node, list(dict.fromkeys(variable.node.columns()))
    if len(names) == 1 and needed_columns(node) and table.series(names[0]).dtype.is_numeric():
        return [Node.column(names[0])]
    if variable.count is None:
        return [node]
    return [node.args[0]] if node.calls(*TRANSFORMS) else list(map(Node.column, names))


@dataclass(frozen=True, eq=False)
class Axis(ABC):
    """Some places, each with a label or a number `x`, or both."""

    labels: list[str] | None
    x: Floats | None

    def __len__(self) -> int:
        return len(self.labels or self.x)  # type: ignore[arg-type]

    @abstractmethod
    def places(self, scope: Scope) -> Codes:
        """Those of the scope's rows."""

    @abstractmethod
    def set(self, places: Codes, setting: Setting) -> None:
        """Make up rows that lie at these places."""


@dataclass(eq=False)
class Setting:
    """Made-up rows, on which a term is evaluated."""

    columns: dict[str, pl.Series]
    coded: dict[Node, Any]
    stand_ins: dict[Node, Node]  # the column that takes the place of each input

    def column(self, values: Floats) -> Node:
        name = f"input {len(self.columns)}"
        self.columns[name] = pl.Series(values)
        return Node.column(name)

    def rewritten(self, node: Node) -> Node:
        """With stand-ins for its inputs. Its text is kept, by which its state is found."""
        if node in self.stand_ins:
            return self.stand_ins[node]
        keywords = tuple((key, self.rewritten(value)) for key, value in node.keywords)
        return replace(node, args=tuple(map(self.rewritten, node.args)), keywords=keywords)

    def variable(self, variable: Variable) -> Variable:
        if isinstance(variable, Factor):
            return variable
        return replace(variable, node=self.rewritten(variable.node))


@dataclass(frozen=True, eq=False)
class Levels(Axis):
    factor: Factor

    @classmethod
    def of(cls, factor: Factor) -> Levels:
        return cls([label(level) for level in factor.levels.values], None, factor)

    def places(self, scope: Scope) -> Codes:
        return self.factor.codes(scope)

    def set(self, places: Codes, setting: Setting) -> None:
        setting.coded[self.factor.node] = self.factor.levels, places


@dataclass(frozen=True, eq=False)
class Points(Axis):
    """Along a curve, or the few values at which a second input is held, which have labels."""

    node: Node
    values: Floats

    @classmethod
    def along(cls, found: Input) -> Points:
        points = found.points()
        return cls(None, points, found.node, points)

    @classmethod
    def held(cls, found: Input) -> Points:
        values = found.held()
        labels = [f"{found.node.text}={label(value)}" for value in values.tolist()]
        return cls(labels, None, found.node, values)

    def places(self, scope: Scope) -> Codes:
        return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, scope.numbers(self.node))

    def set(self, places: Codes, setting: Setting) -> None:
        setting.stand_ins[self.node] = setting.column(self.values[places])


@dataclass(frozen=True, eq=False)
class Bands(Axis):
    """The stretches between a step function's jumps. Where x is a number, it is their last."""

    steps: Steps
    band_of: Codes  # each bin's, or each level's

    @classmethod
    def of_numbers(cls, steps: Steps, jumps: Mask, largest: float | Floats = np.inf) -> Bands:
        ends = ["-Inf", *np.array(steps.labels, object)[jumps], "Inf"]
        labels = [f"({low}, {high}]" for low, high in pairwise(ends)]
        x = np.append(np.array(steps.breaks)[jumps], largest)
        return cls(labels, x, steps, np.append(0, np.cumsum(jumps)))

    @classmethod
    def of_levels(cls, steps: Steps, jumps: Mask) -> Bands:
        assert steps.factor is not None
        levels = steps.factor.levels
        band_of = np.searchsorted(np.array(steps.breaks)[jumps], np.arange(len(levels.present)))
        names = np.array([label(level) for level in levels.present.values], object)
        bands = np.split(names, np.flatnonzero(np.diff(band_of)) + 1)
        labels = [" to ".join(dict.fromkeys(band[[0, -1]])) for band in bands]
        if len(levels) > len(names):
            labels, band_of = [*labels, label(None)], np.append(band_of, len(labels))
        return cls(labels, None, steps, band_of)

    def places(self, scope: Scope) -> Codes:
        factor = self.steps.factor
        return self.band_of[self.steps.bins(scope) if factor is None else factor.codes(scope)]

    def set(self, places: Codes, setting: Setting) -> None:
        steps, first = self.steps, np.searchsorted(self.band_of, places)
        if steps.factor is not None:
            setting.coded[steps.factor.node] = steps.factor.levels, first
        else:
            inside = np.append(steps.breaks, np.nextafter(max(steps.breaks, default=0), np.inf))
            setting.stand_ins[steps.node] = replace(
                steps.node, args=(setting.column(inside[first]),)
            )
