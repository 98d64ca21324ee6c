"""Each kind of penalty, by name."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from glmpy.penalty._penalty import Folded, PenaltyKind

PenaltyName = Literal["elastic_net", "mcp", "scad"]


class Concave(NamedTuple):
    """`make(concavity, c)` is p(c r) / c, for the textbook's p and a loss of curvature c."""

    default: float
    least: float  # a concavity must exceed this, or the penalty bends more than the loss does
    make: Callable[[float, float], PenaltyKind]


CONCAVE = {
    "mcp": Concave(3.0, 1, lambda concavity, c: Folded(0, c / concavity)),
    "scad": Concave(3.7, 2, lambda concavity, c: Folded(1 / c, c / (concavity - 1))),
}
