"""The pieces of a design, and how each is filled from a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse

from glmpy.design.cells import Cells, stored, stored_bytes
from glmpy.design.crossing import Crossing
from glmpy.errors import GlmpyError
from glmpy.formula.breaks import breaks_of
from glmpy.formula.dates import written_moments
from glmpy.formula.evaluate import Scope
from glmpy.formula.grouping import SIGNS, is_pooled, written
from glmpy.formula.syntax import Node
from glmpy.frames.convert import unnamed
from glmpy.frames.factors import MISSING, UNSEEN, Distinct, Levels, cell_numbers
from glmpy.frames.labels import label
from glmpy.frames.missing import filled, observed_mean
from glmpy.matrix.design import Block
from glmpy.runtime.arrays import Codes, Floats

_DIGITS = 7  # of a break in a name, unless it takes more to tell two apart


@dataclass(frozen=True)
class Run:
    """Numeric columns taken as they are. Each is a term, but no object is made for it."""

    names: Sequence[str]

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def nonzeros(self) -> int:
        return self.width

    @property
    def means_key(self) -> str:
        """Where a fit's state holds the values that fill the gaps."""
        return f"means from {self.names[0]}"

    def columns(self) -> Sequence[str]:
        return self.names

    def feature_names(self) -> Sequence[str]:
        return self.names

    def blocks(self, scope: Scope) -> list[Block]:
        blocks = scope.table.blocks(self.names)
        if not scope.impute:
            return blocks
        key = self.means_key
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

    def cells(self, scope: Scope) -> Cells:
        values, width = scope.numbers(self.node), self.width
        values = values if values.ndim == 2 else values[:, None]
        values = np.hstack([1 - values, values]) if self.both else values
        if values.shape[1] != width:
            if len(values) and (scope.missing is None or not scope.missing.all()):
                raise GlmpyError(
                    f"{self.node.text} gave {width} column(s), but now {values.shape[1]}."
                )
            values = np.zeros((len(values), width))  # a user's function was not called
        return Cells(width, None, values, np.arange(width))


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
    def is_pooled(self) -> bool:
        return is_pooled(self.node)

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
        return identity[:, np.flatnonzero(self.column_of[:-2] >= 0)]

    @cached_property
    def average(self) -> Floats:
        """The weighted mean of the levels' columns, which is how an unseen level is coded.

        Pooled effects are drawn from a distribution whose mean is 0.
        """
        if self.is_pooled:
            return np.zeros(self.width)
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
    def column_of(self) -> Codes:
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

    def cells(self, scope: Scope) -> Cells:
        """Levels that the fit never saw share one more column, which stands for the `average`."""
        width = self.width
        if self.contrasts:
            table = np.vstack([self._coding[0], self.average, np.zeros(width)])
            return Cells(width, None, table[self.codes(scope)], np.arange(width))
        columns = self.columns_in(scope)
        return Cells(width + (self.node.text in scope.unseen), columns)

    def columns_in(self, scope: Scope) -> Codes:
        return self.column_of[self.codes(scope)]

    def blends(self, scope: Scope) -> Any:
        """What the further column of `cells` stands for, if there is one."""
        if self.contrasts or self.node.text not in scope.unseen:
            return None
        return scipy.sparse.coo_array(self.average[None])

    def codes(self, scope: Scope) -> Codes:
        if scope.coded and self.node in scope.coded:
            levels, codes = scope.coded[self.node]
            return codes if levels == self.levels else self.levels.codes_of(levels)[codes]
        series = scope.labels(self.node)
        codes = self.levels.codes(series, self.node.text)
        if len(codes) and codes[codes.argmin()] < 0:
            if (missing := codes == MISSING).any() and scope.impute:
                codes[missing] = UNSEEN
            elif missing.any():
                scope.flag(missing)
            if self.is_pooled:
                codes[codes == UNSEEN] = MISSING  # which has no column
            elif (unseen := codes == UNSEEN).any():
                strays = Distinct.of(unnamed(series).filter(unseen)).values
                scope.unseen[self.node.text] = [int(unseen.sum()), strays]
        return codes


@dataclass(frozen=True)
class Steps:
    """A call of fuse(): the column 1[x > c] for each break c."""

    node: Node
    breaks: tuple[float, ...]
    factor: Factor | None = None  # if x is an ordered factor, which stands for its level's place
    indicators: bool = True  # whether its term's columns have no units, as no number multiplies it
    moment: str | None = None  # if x holds dates or times, their `moment_kind`

    @property
    def width(self) -> int:
        return len(self.breaks)

    @property
    def nonzeros(self) -> int:
        """In an interaction. Alone, steps are stored as codes."""
        return self.width

    @property
    def sign(self) -> int:
        """That of every jump, or 0 if they are free."""
        monotone = dict(self.node.keywords).get("monotone")
        return 0 if monotone is None else SIGNS[monotone.value]

    @property
    def labels(self) -> list[str]:
        """Each break as text."""
        if self.factor is None:
            moments = self.moment and written_moments(self.breaks, self.moment)
            return moments or written(self.breaks, _DIGITS)
        return [label(self.factor.levels.values[int(place)]) for place in self.breaks]

    def feature_names(self) -> list[str]:
        return [f"{self.node.text}[>{text}]" for text in self.labels]

    @cached_property
    def coding(self) -> Floats:
        """For an ordered factor, each level's columns, and then those of UNSEEN and MISSING.

        What has no place in the order gets the weighted mean of the levels.
        """
        assert self.factor is not None and self.factor.weights is not None
        count = len(self.factor.levels.present)
        known = np.greater.outer(self._level_bins, np.arange(self.width))
        average = np.average(known, axis=0, weights=self.factor.weights[:count])
        placeless = len(self.factor.levels) - count + 1
        return np.vstack([known, *[average] * placeless, np.zeros(self.width)])

    def bins(self, scope: Scope) -> Codes:
        """For numbers, how many breaks lie below each row."""
        return np.searchsorted(self.breaks, scope.numbers(self.node.args[0]))

    def relearnt(self, scope: Scope) -> Steps:
        """With the breaks that the scope's training rows give, however many they are."""
        if self.factor is None:
            return replace(self, breaks=tuple(breaks_of(scope, self.node).tolist()))
        levels = self.factor.levels
        weights = np.bincount(self.factor.codes(scope), scope.weights, len(levels))
        places = np.flatnonzero(weights[: len(levels.present)]).tolist()
        if not places:
            return self
        factor = replace(self.factor, weights=tuple(weights.tolist()))
        return replace(self, breaks=tuple(places[:-1] or places), factor=factor)

    def counterparts_in(self, other: Steps) -> Codes:
        """For each break, the other's in its place; or if their numbers differ, the nearest."""
        if self.width == other.width:
            return np.arange(self.width)
        theirs = np.array(other.breaks)
        return np.searchsorted(theirs[:-1] / 2 + theirs[1:] / 2, self.breaks)

    def cells(self, scope: Scope) -> Cells:
        if self.factor is None:
            return Cells(self.width, self.bins(scope) - 1, steps=True)
        codes = self.factor.codes(scope)
        if ((codes >= 0) & (codes < len(self.factor.levels.present))).all():
            return Cells(self.width, self._level_bins[codes] - 1, steps=True)
        return Cells(self.width, None, self.coding[codes], np.arange(self.width))

    @cached_property
    def _level_bins(self) -> Codes:
        assert self.factor is not None
        return np.searchsorted(self.breaks, np.arange(len(self.factor.levels.present)))


Variable = Numbers | Factor | Steps


@dataclass(frozen=True)
class Crossed:
    """The factors of an interaction as one variable, with a column for each cell that occurs."""

    factors: tuple[Factor, ...]
    crossing: Crossing

    @property
    def width(self) -> int:
        return self.crossing.width

    def cells(self, scope: Scope) -> Cells:
        codes, blends = self._coded(scope)
        return Cells(self.width + (0 if blends is None else blends.shape[0]), codes)

    def blends(self, scope: Scope) -> Any:
        return self._coded(scope)[1]

    def _coded(self, scope: Scope) -> tuple[Codes, Any]:
        """Each row's column, and the blends of cells that any further columns stand for."""
        crossing, own = self.crossing, [factor.columns_in(scope) for factor in self.factors]
        codes = crossing.find(own)
        lost = np.flatnonzero(codes < 0)
        lost = lost[np.logical_and.reduce([columns[lost] >= 0 for columns in own])]
        if not len(lost):
            return codes, None
        strays = np.array([columns[lost] for columns in own])
        known = ([factor.width for factor in self.factors] > strays.T).all(axis=1)
        stray_of, examples = cell_numbers(list(strays[:, ~known]))
        averages = [factor.average for factor in self.factors]
        blends = crossing.blends(strays[:, ~known][:, examples], averages)
        codes[lost[~known]] = self.width + stray_of
        if crossing.weights is None:
            return codes, blends
        if known.any():
            self._note_unseen(scope, strays[:, known])
        without_cells = np.concatenate([lost[known], lost[~known][blends.sum(1)[stray_of] == 0]])
        codes[without_cells] = self.width + len(examples)
        mean = scipy.sparse.csr_array([np.divide(crossing.weights, sum(crossing.weights))])
        return codes, scipy.sparse.vstack([blends, mean])

    def _note_unseen(self, scope: Scope, cells: Codes) -> None:
        distinct = cells.T[cell_numbers(list(cells))[1]].tolist()
        levels = [factor.levels.values for factor in self.factors]
        labels = {":".join(label(v[k]) for v, k in zip(levels, c, strict=True)) for c in distinct}
        scope.unseen[":".join(f.node.text for f in self.factors)] = [cells.shape[1], labels]


@dataclass(frozen=True)
class Term:
    """The row-wise product of some variables. The first one's columns vary fastest, as in R."""

    variables: tuple[Variable, ...]
    crossing: Crossing | None = None  # if some cells of its factors do not occur

    @property
    def name(self) -> str:
        return ":".join(variable.node.text for variable in self.variables)

    @cached_property
    def axes(self) -> tuple[Any, ...]:
        """What is multiplied out: the variables, with crossed ones in the place of their first."""
        if self.crossing is None:
            return self.variables
        first, *others = among = self.crossing.among
        factors: Any = tuple(self.variables[k] for k in among)
        axes = {**dict(enumerate(self.variables)), first: Crossed(factors, self.crossing)}
        return tuple(axis for k, axis in axes.items() if k not in others)

    @cached_property
    def width(self) -> int:
        return math.prod(axis.width for axis in self.axes)

    @property
    def places(self) -> Codes:
        """[variable, column of the term]: the variable's own column in it."""
        widths = [axis.width for axis in reversed(self.axes)]
        places = list(np.indices(widths).reshape(len(widths), self.width)[::-1])
        if self.crossing is not None:
            cell = places.pop(self.crossing.among[0])
            for k, columns in zip(self.crossing.among, self.crossing.places, strict=True):
                places.insert(k, columns[cell])
        return np.array(places)

    @property
    def is_full_factor(self) -> bool:
        first, *others = self.variables
        if others or not isinstance(first, Factor) or first.is_pooled:
            return False
        return first.width == len(first.levels)

    @property
    def is_pooled(self) -> bool:
        return is_pooled(self.variables[0].node)

    @property
    def given_sd(self) -> float | None:
        """Of a pooled term, unless it is to be learnt."""
        return dict(self.variables[0].node.keywords)["sd"].value

    @property
    def steps(self) -> list[Steps]:
        return [variable for variable in self.variables if isinstance(variable, Steps)]

    def relearnt(self, scope: Scope) -> Term:
        own = (v.relearnt(scope) if isinstance(v, Steps) else v for v in self.variables)
        return replace(self, variables=tuple(own))

    def counterparts_in(self, other: Term) -> Codes:
        """For each column, the one like it in the same term with other breaks."""
        places = [
            own.counterparts_in(theirs) if isinstance(own, Steps) else np.arange(own.width)
            for own, theirs in zip(self.axes, other.axes, strict=True)
        ]
        widths = [axis.width for axis in other.axes]
        return np.ravel_multi_index(np.ix_(*places), widths, order="F").ravel("F")

    def columns(self) -> list[str]:
        return [name for variable in self.variables for name in variable.node.columns()]

    def feature_names(self) -> list[str]:
        pairs = zip(self.variables, self.places, strict=True)
        names = [np.array(variable.feature_names(), object)[places] for variable, places in pairs]
        return list(map(":".join, zip(*names, strict=True)))

    @property
    def nonzeros(self) -> int:
        """How many numbers each row stores."""
        alone = len(self.variables) == 1 and isinstance(self.variables[0], Steps)
        return 1 if alone else math.prod(v.nonzeros for v in self.variables)

    def n_bytes(self, n_rows: int) -> int:
        return stored_bytes(n_rows, self.width, self.nonzeros)

    def mapping(self, scope: Scope) -> Any:
        """The term's own columns in terms of those that `blocks` gave."""
        parts = []
        for axis in reversed(self.axes):
            part = scipy.sparse.eye_array(axis.width)
            blends = axis.blends(scope) if isinstance(axis, Factor | Crossed) else None
            parts.append(part if blends is None else scipy.sparse.vstack([part, blends]))
        return reduce(lambda a, b: scipy.sparse.kron(a, b, format="csr"), parts)

    def blocks(self, scope: Scope) -> list[Block]:
        return [stored(reduce(Cells.times, [axis.cells(scope) for axis in self.axes]))]


Piece = Run | Term
