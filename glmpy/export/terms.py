"""The sum of a model's terms. A new kind of variable needs a line in `_AXES`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from glmpy.design.terms import Crossed, Factor, Numbers, Run, Steps, Term
from glmpy.export import levels
from glmpy.export.bases import Basis, steps
from glmpy.export.tree import OTHER, Expr, Key, call, chain, constant, is_finite, table
from glmpy.export.variables import Translation, filled
from glmpy.frames.factors import cell_numbers
from glmpy.runtime.arrays import Codes, Floats


class Coded(NamedTuple):
    """Factors: in the rows where `keys` have `codes[i]`, their columns are `coding[i]`."""

    keys: list[Key]
    codes: Codes  # [row, key]
    coding: Any  # sparse


def _numbers(variable: Numbers, translation: Translation) -> Basis:
    basis = translation.within(variable.node).basis(variable.node)
    if not variable.both:
        return basis
    (true,) = basis.columns()
    return Basis.of([1.0 - true, true])


def _key(factor: Factor, translation: Translation) -> Key:
    node, keys = factor.node, translation.keys
    if node not in keys:
        keys[node] = levels.key(translation, node, factor.levels.values)
        if not translation.impute:
            translation.required[node, "present"] = call("not", call("is null", keys[node].expr))
    return keys[node]


def _by_level(factor: Factor, translation: Translation, coding: Any) -> Coded:
    """`coding` has a row for each level, and then one for those that the fit never saw."""
    codes = np.append(np.arange(len(factor.levels)), OTHER)[:, None]
    return Coded([_key(factor, translation)], codes, scipy.sparse.csr_array(coding))


def _factor(factor: Factor, translation: Translation) -> Coded:
    unseen = scipy.sparse.csr_array(factor.average[None])
    return _by_level(factor, translation, scipy.sparse.vstack([factor.coding, unseen]))


def _crossed(crossed: Crossed, translation: Translation) -> Coded:
    """A row for each cell, and for what is left of it when some of its levels are unseen."""
    factors, places = crossed.factors, crossed.crossing.places
    unseen = np.array([[factor.width] for factor in factors])
    _, *lapses = product([[False], [True]], repeat=len(factors))
    strays = np.hstack([np.where(lapse, unseen, places) for lapse in lapses])
    strays = strays[:, cell_numbers(list(strays))[1]]
    blends = crossed.crossing.blends(strays, [factor.average for factor in factors])
    codes = [
        np.append(np.flatnonzero(factor.column_of[:-2] >= 0), OTHER)[columns]
        for factor, columns in zip(factors, np.hstack([places, strays]), strict=True)
    ]
    coding = scipy.sparse.vstack([scipy.sparse.eye_array(crossed.width), blends], "csr")
    return Coded([_key(factor, translation) for factor in factors], np.column_stack(codes), coding)


def _steps(variable: Steps, translation: Translation) -> Basis | Coded:
    if variable.factor is not None:
        return _by_level(variable.factor, translation, variable.coding[:-1])
    (inner,) = variable.node.args
    x = translation.within(inner).number(inner)
    translation.required[inner, translation.impute] = is_finite(x)
    return steps(x, variable.breaks)


_AXES: dict[type, Callable[[Any, Translation], Basis | Coded]] = {
    Numbers: _numbers,
    Factor: _factor,
    Crossed: _crossed,
    Steps: _steps,
}


def summands(translation: Translation, beta: Floats) -> list[list[Expr]]:
    """What each term adds to each output, for `beta[column, output]`."""
    spec, start = translation.inputs.spec, 0
    outputs: list[list[Expr]] = [[] for _ in beta.T]
    for piece in spec.pieces:
        own, start = beta[start : start + piece.width], start + piece.width
        if not own.any():
            continue
        part = (
            _run(piece, translation, own) if isinstance(piece, Run) else _term(piece, translation)
        )
        for parts, coefficients in zip(outputs, own.T, strict=True):
            parts += part(coefficients)
    return outputs


def _run(run: Run, translation: Translation, beta: Floats) -> Callable[[Floats], Iterator[Expr]]:
    """A gap in one of these columns spoils the sum, so they need no test of their own."""
    inputs = translation.inputs
    columns = {j: inputs.number(run.names[j]) for j in np.flatnonzero(beta.any(axis=1)).tolist()}
    if translation.impute:
        means = inputs.spec.state[run.means_key]
        columns = {j: filled(x, means[j]) for j, x in columns.items()}
    return lambda coefficients: (x * coefficients[j] for j, x in columns.items())


def _term(term: Term, translation: Translation) -> Callable[[Floats], Iterator[Expr]]:
    axes = [_AXES[type(axis)](axis, translation) for axis in term.axes]
    widths, crossing = [axis.width for axis in term.axes], term.crossing
    if crossing is None or crossing.weights is None:
        return lambda coefficients: _products(axes, widths, coefficients)
    at = crossing.among[0]
    others, narrower = axes[:at] + axes[at + 1 :], widths[:at] + widths[at + 1 :]

    def about_the_mean(coefficients: Floats) -> Iterator[Expr]:
        """All rows get the cells' mean effect, and those in a known cell its difference too."""
        beta = coefficients.reshape(widths, order="F")
        mean = np.average(beta, at, crossing.weights, keepdims=True)
        yield from _products(axes, widths, (beta - mean).ravel("F"))
        yield from (
            _products(others, narrower, mean.ravel("F")) if others else [constant(mean.item())]
        )

    return about_the_mean


def _products(axes: list[Basis | Coded], widths: list[int], beta: Floats) -> Iterator[Expr]:
    """A term as products of a weighted sum, or else a lookup, and columns of its other bases."""
    used = np.flatnonzero(beta) if beta.any() else np.zeros(1, np.intp)  # for its gaps
    places, values = np.column_stack(np.unravel_index(used, widths, order="F")), beta[used]
    coded = {k: axis for k, axis in enumerate(axes) if isinstance(axis, Coded)}
    bases = {k: axis for k, axis in enumerate(axes) if isinstance(axis, Basis)}
    for k, axis in coded.items() if beta.any() else ():
        places, values = _recoded(places, values, k, axis.coding)
    first = None if coded else bases.pop(0)

    groups = defaultdict(list)
    for entry, columns in enumerate(places[:, list(bases)].tolist()):
        groups[tuple(columns)].append(entry)
    for columns, entries in groups.items():
        if first is None:
            weight = _lookup(list(coded.values()), places[entries][:, list(coded)], values[entries])
        else:
            sums = np.bincount(places[entries, 0], values[entries], first.width)
            weight = first.combined(sums.astype(float))
        others = (basis.column(j) for basis, j in zip(bases.values(), columns, strict=True))
        yield chain("*", [weight, *others])


def _recoded(places: Codes, values: Floats, axis: int, coding: Any) -> tuple[Codes, Floats]:
    """The entries of a sparse array, with one axis turned from `coding`'s columns to its rows."""
    rests, rest_of = np.unique(np.delete(places, axis, 1), axis=0, return_inverse=True)
    entries = values, (places[:, axis], rest_of.ravel())
    recoded = (coding @ scipy.sparse.csr_array(entries, (coding.shape[1], len(rests)))).tocoo()
    return np.insert(rests[recoded.col], axis, recoded.row, axis=1), recoded.data


def _lookup(axes: Sequence[Coded], rows: Codes, values: Floats) -> Expr:
    codes = np.hstack([axis.codes[own] for axis, own in zip(axes, rows.T, strict=True)])
    cells = {tuple(cell): v for cell, v in zip(codes.tolist(), values.tolist(), strict=True) if v}
    return table([key for axis in axes for key in axis.keys], cells) if cells else constant(0.0)
