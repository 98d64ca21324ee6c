"""How an export reads a column, which it must know without seeing the table."""

from __future__ import annotations

from functools import cached_property

import polars as pl

from glmpy.design import Spec
from glmpy.design.plan import columns_of
from glmpy.design.terms import Term
from glmpy.export.tree import Expr, call
from glmpy.formula.evaluate import Scope
from glmpy.frames.convert import TICKS_A_DAY
from glmpy.frames.tables import FrameTable

TIMES = ("dates", "durations", "times of day")
MICROSECONDS_A_DAY = float(TICKS_A_DAY["us"])


def days(microseconds: Expr) -> Expr:
    """Rounded as `to_floats` rounds them, so that a time equals its own level or threshold."""
    whole = call("floor", microseconds / MICROSECONDS_A_DAY)
    return whole + (microseconds - whole * MICROSECONDS_A_DAY) / MICROSECONDS_A_DAY


class Inputs:
    """The columns of a fit, by the types that they had then."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._read: dict[tuple[str, str], Expr] = {}

    def kind(self, name: str) -> str:
        """Either "text", "numbers" or one of `TIMES`; in a file of format 1, also "unknown"."""
        return (self.spec.kinds or {}).get(
            name, "unknown" if self.spec.outcome.literal else "numbers"
        )

    def stored(self, name: str) -> str | None:
        """As `design.matching.column_storage` says."""
        return (self.spec.storage or {}).get(name)

    def read(self, op: str, name: str) -> Expr:
        """The column under one of the engines' conversions."""
        if (op, name) not in self._read:
            self._read[op, name] = call(op, Expr("column", value=name))
        return self._read[op, name]

    def number(self, name: str) -> Expr:
        kind = self.kind(name)
        if kind in TIMES:
            return days(self.read(kind, name))
        if kind == "unknown":
            return self.read("any", name)
        return self.read("Boolean" if self.stored(name) == "Boolean" else "number", name)

    @cached_property
    def scope(self) -> Scope:
        """One with no rows. It gives the formula's constants, and what the fit learnt."""
        spec = self.spec
        terms = [piece for piece in spec.pieces if isinstance(piece, Term)]
        names = {*columns_of(spec.roles.offsets), *(n for term in terms for n in term.columns())}
        schema = {n: pl.Float32 if self.stored(n) == "single" else pl.Float64 for n in names}
        table = FrameTable(pl.DataFrame(schema=schema), 0)
        return Scope(table, {}, dict(spec.state), literal=spec.outcome.literal)
