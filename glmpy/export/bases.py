"""Transforms, as sums of their columns. Such a sum of splines is one polynomial in each piece."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from glmpy.export.tree import Expr, bands, chain, constant, is_finite, where
from glmpy.formula.transforms import TRANSFORMS, State
from glmpy.runtime.arrays import Floats

_CUBIC = 3


class Basis:
    """Some columns, of which only weighted sums are ever needed."""

    def __init__(self, width: int, combined: Callable[[Floats], Expr]) -> None:
        self.width, self.combined = width, combined
        self._columns: dict[int, Expr] = {}

    @classmethod
    def of(cls, columns: Sequence[Expr]) -> Basis:
        return cls(len(columns), partial(_dot, columns))

    def column(self, k: int) -> Expr:
        if k not in self._columns:
            self._columns[k] = self.combined(np.eye(1, self.width, k)[0])
        return self._columns[k]

    def columns(self) -> list[Expr]:
        return list(map(self.column, range(self.width)))


def _dot(columns: Sequence[Expr], weights: Floats) -> Expr:
    used = np.flatnonzero(weights).tolist() or [0]  # a gap must show, even times 0
    return chain("+", (columns[k] if weights[k] == 1 else columns[k] * weights[k] for k in used))


def horner(x: Expr, coefficients: Floats) -> Expr:
    """The polynomial with these coefficients, lowest first."""
    highest, *rest = polynomial.polytrim(coefficients)[::-1]
    return reduce(lambda total, c: total * x + c, rest, constant(highest))


def _scaled(name: str, x: Expr, state: State) -> Basis:
    return Basis.of([(x - state["center"]) / state["scale"]])


def _polynomials(name: str, x: Expr, state: State) -> Basis:
    """Orthogonal ones are products over their roots, which unlike their powers lose no digits."""
    degrees = range(1, state["degree"] + 1)
    if "a" not in state:
        return Basis.of([chain("*", [x] * k) for k in degrees])
    a, b, centred = state["a"], np.array(state["b"]), x - state["mean"]
    jacobi = np.diag(a) + np.diag(b[1:-1], -1)

    def column(k: int) -> Expr:
        roots = np.linalg.eigvalsh(jacobi[:k, :k])
        factors = [(centred - root) * (1 / size) for root, size in zip(roots, b[1:], strict=False)]
        return chain("*", [1 / b[0], *factors])

    return Basis.of([column(k) for k in degrees])


def _spline(name: str, x: Expr, state: State) -> Basis:
    """Each piece is found from the transform's own values at a few points of it."""
    knots = np.unique(state["knots"] or [0.0])
    spans = [(low, high, state.get("degree", _CUBIC)) for low, high in pairwise(knots)]
    if name != "bs":  # which extends its outer pieces, where the others are straight
        reach = np.ptp(knots) or 1.0
        spans = [(knots[0] - reach, knots[0], 1), *spans, (knots[-1], knots[-1] + reach, 1)]

    shifted, pieces = [], []
    for low, high, degree in spans:
        middle, half = (low + high) / 2, (high - low) / 2
        points = middle + half * chebyshev.chebpts1(degree + 1)
        powers = polynomial.polyvander((points - middle) / half, degree)
        found = np.linalg.lstsq(powers, TRANSFORMS[name].apply(points, **state))[0]
        pieces.append(found / half ** np.arange(degree + 1)[:, None])
        shifted.append(x - middle)

    def combined(weights: Floats) -> Expr:
        values = [horner(t, piece @ weights) for t, piece in zip(shifted, pieces, strict=True)]
        return where([is_finite(x)], bands(x, "<", [low for low, *_ in spans[1:]], values))

    return Basis(pieces[0].shape[1], combined)


BASES: dict[str, Callable[[str, Expr, State], Basis]] = {
    **dict.fromkeys(("scale", "center"), _scaled),
    **dict.fromkeys(("bs", "ns", "rcs"), _spline),
    "poly": _polynomials,
}


def steps(x: Expr, breaks: Sequence[float]) -> Basis:
    """The columns 1[x > c]. Their sum has a band for each jump that is not 0."""

    def combined(jumps: Floats) -> Expr:
        levels = np.cumsum([0.0, *jumps[jumps != 0]])
        return bands(x, "<=", np.array(breaks)[jumps != 0].tolist(), levels.tolist())

    return Basis(len(breaks), combined)
