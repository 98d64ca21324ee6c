"""Each term's effect at each of its levels, bands or points, beside the training weight there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from glmpy.design import Dataset
from glmpy.design.build import build_for_prediction
from glmpy.design.terms import Factor, Numbers, Steps, Term
from glmpy.errors import GlmpyError, quietly
from glmpy.formula.syntax import Node
from glmpy.frames.factors import cell_numbers
from glmpy.frames.tables import FrameTable
from glmpy.frames.text import listed
from glmpy.reports.axes import Axis, Bands, Input, Levels, Points, Setting, inputs_of
from glmpy.reports.links import ratio_name
from glmpy.reports.parts import Parts
from glmpy.reports.points import Ranges, column_ranges, column_weights
from glmpy.reports.rows import Rows, summed
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices


@dataclass(frozen=True, eq=False, repr=False)
class EffectTable:
    """For a plot, `frame` also splits `level` into a `place` on the horizontal axis, with its
    `order` there, and a `line`. Curves are drawn `across` some input, and bands are `stepped`.
    The `x` of `dated` terms counts days since 1970.
    """

    frame: pl.DataFrame
    ratio_name: str | None
    across: dict[str, str]
    stepped: frozenset[str]
    dated: frozenset[str]
    pooled_sd: dict[str, float] = field(default_factory=dict)

    def title(self, term: str) -> str:
        return f"{term}, sd {self.pooled_sd[term]:.4g}" if term in self.pooled_sd else term

    def sizes(self) -> dict[str, float]:
        """About each term's importance, over all outputs."""
        size = (pl.col("weight") * pl.col("effect") ** 2).sum().sqrt()
        return dict(self.frame.group_by("term", maintain_order=True).agg(size).iter_rows())


@dataclass(frozen=True, eq=False)
class _Tally:
    """The weight of each cell that occurs. Those of several blocks of rows add up."""

    cells: Indices  # [axis, cell]; the last axis varies fastest
    weights: Floats

    @classmethod
    def of(cls, places: Any, w: Floats) -> _Tally:
        """From places[axis][row]."""
        cell, examples = cell_numbers(places[::-1])
        return cls(np.array([own[examples] for own in places]), np.bincount(cell, w).astype(float))

    def __add__(self, other: _Tally) -> _Tally:
        return self.of(np.hstack([self.cells, other.cells]), np.append(self.weights, other.weights))

    def all_along(self, axis: int, count: int) -> _Tally:
        """With all `count` places of one axis beside each cell of the others."""
        lines = np.where(np.arange(len(self.cells))[:, None] == axis, 0, self.cells)
        cells = self.of(lines, self.weights).cells.repeat(count, axis=1)
        cells[axis] = np.arange(cells.shape[1]) % count
        return self + _Tally(cells, np.zeros(cells.shape[1]))


@dataclass(frozen=True, eq=False)
class _Grid:
    """A term and its axes. The effects are shown `along` one, with a line for each of the rest."""

    place: int
    term: Term
    axes: list[Axis]
    along: Axis

    @classmethod
    def of(cls, parts: Parts, place: int, inputs: Sequence[Input]) -> _Grid:
        term, found = parts.compound[place], {each.node: each for each in inputs}
        numbers = [v.node for v in term.variables if isinstance(v, Numbers)]
        curved = [each for each in inputs if any(_holds(node, each.node) for node in numbers)]
        points = [*map(Points.along, curved[:1]), *map(Points.held, curved[1:])]
        axes: list[Axis] = []
        for k, variable in enumerate(term.variables):
            if isinstance(variable, Factor):
                axes.append(Levels.of(variable))
            elif isinstance(variable, Steps):
                jumps = np.isin(np.arange(variable.width), _used_columns(parts, place)[k])
                axes.append(
                    Bands.of_levels(variable, jumps)
                    if variable.factor
                    else Bands.of_numbers(variable, jumps, found[variable.node.args[0]].ranges.high)
                )
        preferred = [*points, *(axis for axis in axes if isinstance(axis, Bands))]
        return cls(place, term, [*axes, *points], preferred[0] if preferred else max(axes, key=len))

    def tally(self, data: Dataset) -> _Tally:
        scope, rows = data.scope(), slice(None) if data.weights.all() else data.weights > 0
        return _Tally.of([axis.places(scope)[rows] for axis in self.axes], data.weights[rows])

    def columns(self, parts: Parts, tally: _Tally) -> dict[str, Any]:
        if isinstance(self.along, Points):  # a curve goes on where there are no rows
            tally = tally.all_along(self.axes.index(self.along), len(self.along))
        places, weights = dict(zip(self.axes, tally.cells, strict=True)), tally.weights
        others = [axis for axis in self.axes if axis is not self.along]
        count, order = len(weights), places[self.along]
        return {
            "term": np.full(count, self.place),
            "level": _labels(self.axes, places),
            "x": np.full(count, np.nan) if self.along.x is None else self.along.x[order],
            "effect": self._effects(parts, places, count),
            "weight": weights / weights.sum(),
            "place": _labels([self.along], places),
            "order": order,
            "line": _labels(others, places),
        }

    def _effects(self, parts: Parts, places: dict[Axis, Indices], count: int) -> Floats:
        """[cell, output], by evaluating the term as a prediction would."""
        setting = Setting({}, {}, {})
        for axis, own in places.items():
            axis.set(own, setting)
        term = replace(self.term, variables=tuple(map(setting.variable, self.term.variables)))
        table = FrameTable(pl.DataFrame(setting.columns), count)
        scope = parts.model.spec.scope(table, lenient=True, coded=setting.coded)
        with quietly():  # a point where the term is undefined, such as 1 / x at 0, gets a null
            design = build_for_prediction([term], scope)
        beta = parts.coefficients[parts.first_columns(self.place) :][: term.width]
        link = design.link(np.arange(term.width), np.ascontiguousarray(beta), None, Team())
        return link.T - parts.means[self.place]


def _holds(node: Node, part: Node) -> bool:
    return node == part or any(_holds(child, part) for child in node.children)


def _used_columns(parts: Parts, place: int) -> Indices:
    """[variable, non-zero column of the term]: the variable's own column in it."""
    own = parts.columns[parts.term_of == place] - parts.first_columns(place)
    return parts.compound[place].places[:, own]


def _labels(axes: Sequence[Axis], places: dict[Axis, Indices]) -> pl.Series:
    texts = [pl.Series(axis.labels).gather(places[axis]) for axis in axes if axis.labels]
    if not texts:
        return _nulls(len(next(iter(places.values()))))
    return sum((":" + text for text in texts[1:]), texts[0])


def _nulls(count: int) -> pl.Series:
    return pl.Series(dtype=pl.String).clear(count)


def effect_table(parts: Parts, names: str | Sequence[str] | None, rows: Rows) -> EffectTable:
    term_names, training = parts.model.spec.term_names, parts.model.training
    chosen = parts.terms if names is None else _places(term_names, names)
    plain = chosen[~np.isin(chosen, list(parts.compound))]
    columns = parts.first_columns(plain)
    compound = np.setdiff1d(chosen, plain).tolist()
    tallies = {k: tally for k in compound if (tally := _known_tally(parts.compound[k]))}
    grids = {place: _Grid.of(parts, place, []) for place in tallies}
    ranges, weights = Ranges.empty(0), np.empty(0)

    if (unknown := [place for place in compound if place not in tallies]) or len(plain):
        data = rows(f"The effect of {term_names[[*unknown, *plain][0]]}")
        terms = [parts.compound[place] for place in unknown]
        ranges, seen = summed(data, training, partial(_survey, columns, terms))
        found = [_Grid.of(parts, *each) for each in zip(unknown, seen.by_term, strict=True)]
        weights, *counted = summed(data, training, partial(_weigh, columns, ranges, found))
        grids |= zip(unknown, found, strict=True)
        tallies |= zip(unknown, counted, strict=True)

    pieces = [_lines(parts, columns, ranges, weights / training.weight)]
    pieces += [grid.columns(parts, tallies[place]) for place, grid in grids.items()]
    ratio, along = (
        ratio_name(parts.model.family),
        {term_names[k]: g.along for k, g in grids.items()},
    )
    curves = {name: axis.node for name, axis in along.items() if isinstance(axis, Points)}
    inputs = {name: node.value for name, node in curves.items() if node.kind == "column"}
    inputs |= {term_names[k]: term_names[k] for k in plain.tolist()}
    kinds = parts.model.spec.kinds or {}
    return EffectTable(
        _frame(parts, pieces, ratio is not None),
        ratio,
        {name: node.text for name, node in curves.items()},
        frozenset(name for name, axis in along.items() if isinstance(axis, Bands)),
        frozenset(name for name, column in inputs.items() if kinds.get(column) == "dates"),
    )


def _places(term_names: Sequence[str], names: str | Sequence[str]) -> Indices:
    """Spaces do not matter, unless they are all that tells two terms apart."""
    known = {"".join(name.split()): place for place, name in enumerate(term_names)}
    known |= {name: place for place, name in enumerate(term_names)}
    places = []
    for name in names if np.iterable(names) and not isinstance(names, str) else [names]:
        if (place := known.get(str(name), known.get("".join(str(name).split())))) is None:
            raise GlmpyError(f"The model has no term {name!r}. It has {listed(term_names)}.")
        places.append(place)
    return np.unique(np.array(places, np.intp))


def _known_tally(term: Term) -> _Tally | None:
    """A factor on its own needs no rows, as the fit keeps the weights of its levels."""
    factor, *others = term.variables
    if others or not isinstance(factor, Factor) or factor.weights is None:
        return None
    return _Tally(np.arange(len(factor.levels))[None], np.array(factor.weights))


@dataclass(frozen=True)
class _Inputs:
    by_term: list[list[Input]]

    def __add__(self, other: _Inputs) -> _Inputs:
        pairs = zip(self.by_term, other.by_term, strict=True)
        return _Inputs([[a + b for a, b in zip(*pair, strict=True)] for pair in pairs])


def _survey(columns: Indices, terms: Sequence[Term], data: Dataset) -> list[Any]:
    scope, w = data.scope(), data.weights
    inputs = [[Input.of(node, scope, w) for node in inputs_of(t, scope.table)] for t in terms]
    return [column_ranges(columns, data), _Inputs(inputs)]


def _weigh(columns: Indices, ranges: Ranges, grids: Sequence[_Grid], data: Dataset) -> list[Any]:
    return [column_weights(columns, ranges, data), *(grid.tally(data) for grid in grids)]


def _lines(parts: Parts, columns: Indices, ranges: Ranges, shares: Floats) -> dict[str, Any]:
    """All the plain numeric columns at once, since there may be thousands."""
    x, column = ranges.points, columns.repeat(ranges.counts)
    centred, nothing = x - parts.model.training.mean[column], _nulls(len(x))
    return {
        "term": parts.model.spec.term_of[column],
        "level": nothing,
        "x": x,
        "effect": centred[:, None] * parts.coefficients[column],
        "weight": shares,
        "place": nothing,
        "order": np.zeros(len(x), np.intp),
        "line": nothing,
    }


def _frame(parts: Parts, pieces: Sequence[dict[str, Any]], has_ratio: bool) -> pl.DataFrame:
    """Term by term in the formula's order, and within each, output by output."""

    def joined(name: str) -> Any:
        return np.concatenate([piece[name] for piece in pieces])

    def texts(name: str) -> pl.Series:
        return pl.concat([piece[name] for piece in pieces]).gather(cells)

    terms, effects = joined("term"), joined("effect")
    order = np.argsort(np.tile(terms, effects.shape[1]), kind="stable")
    outputs, cells = np.divmod(order, max(len(terms), 1))
    effect = effects[cells, outputs] + 0.0
    with np.errstate(over="ignore"):
        ratio = np.exp(effect) if has_ratio else effect * np.nan
    columns = {
        "term": pl.Series(parts.model.spec.term_names[:], dtype=pl.String).gather(terms[cells]),
        "level": texts("level"),
        "x": pl.Series(joined("x")[cells], nan_to_null=True),
        "effect": pl.Series(effect, nan_to_null=True),
        "ratio": pl.Series(ratio, nan_to_null=True),
        "weight": joined("weight")[cells],
        "place": texts("place"),
        "order": joined("order")[cells],
        "line": texts("line"),
    }
    return parts.labelled(columns, outputs)
