"""From a formula and a table's schema to what must be read: response, terms, offsets, strata."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from glmpy.design.records import Reading, ResponseKind
from glmpy.design.terms import Run
from glmpy.errors import GlmpyError, warn
from glmpy.formula.algebra import expand
from glmpy.formula.binding import Binder
from glmpy.formula.functions import Functions
from glmpy.formula.grouping import is_pooled
from glmpy.formula.syntax import Formula, Item, Node, parse
from glmpy.frames.convert import TEXT, column_names
from glmpy.frames.tables import FrameTable, MatrixTable, Numbered
from glmpy.frames.text import listed, unknown_column

Product = tuple[Node, ...]
Summands = list[tuple[bool, tuple[Item, ...]]]  # each is (is added, its items)

_DOT = Node("dot")
_ONLY_DOT = Formula((), ((True, (_DOT,)),), True)
_FIRST_NAMES = 50  # enough to show a misread header, however wide the frame
_STRATA_SEP = Node("constant", ", ")


@dataclass(frozen=True)
class Roles:
    """What a formula reads besides its predictors."""

    response: tuple[Node, ...] = ()  # none if the response is passed as y
    form: str = "plain"  # or "cbind" or "Surv", if the response is that call's arguments
    offsets: tuple[Node, ...] = ()
    strata: tuple[Node, ...] = ()
    functions: Functions = field(default_factory=dict)

    def columns(self) -> list[str]:
        return columns_of((*self.response, *self.offsets, *self.strata))


@dataclass(frozen=True)
class BoundFormula:
    """A formula bound to a schema, before anything is learnt from the rows."""

    formula: str | None
    intercept: bool
    roles: Roles
    terms: tuple[Run | Product, ...]
    implicit: frozenset[Node] = frozenset()  # the variables that only `.` brought in

    @cached_property
    def variables(self) -> list[Node]:
        return list(dict.fromkeys(v for t in self.terms if not isinstance(t, Run) for v in t))

    @property
    def runs(self) -> list[Run]:
        return [term for term in self.terms if isinstance(term, Run)]

    def columns(self, reading: Reading) -> set[str]:
        """All that a fit reads of a frame."""
        others = *columns_of(self.variables), *self.roles.columns(), *named_columns(reading.per_row)
        return set(others).union(*(run.names for run in self.runs))


def columns_of(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.columns()))


def named_columns(options: dict[str, Any]) -> list[str]:
    return [value for value in options.values() if isinstance(value, str)]


def plan_matrix(table: MatrixTable, reading: Reading) -> BoundFormula:
    width = table.block.shape[1]
    return BoundFormula(None, reading.intercept, Roles(), (Run(Numbered(width)),) if width else ())


def plan_frame(formula: str | None, data: Any, reading: Reading) -> tuple[BoundFormula, FrameTable]:
    """Bind a formula, or `~ .` if there is none."""
    try:
        return _plan_frame(formula, data, reading)
    except RecursionError:
        raise GlmpyError("The formula is nested too deeply. Compute it as columns.") from None


def _plan_frame(
    formula: str | None, data: Any, reading: Reading
) -> tuple[BoundFormula, FrameTable]:
    parsed = _ONLY_DOT if formula is None else parse(formula)
    binder = _binder(formula or "", data, reading)
    roles, summands = _bind(parsed, binder, reading.response_kind)
    for option, name in reading.per_row.items():
        if isinstance(name, str) and not binder.is_column(name):
            raise GlmpyError(f"{option}={name!r}: {unknown_column(name, binder.names, binder.top)}")

    operands = [item for _, items in summands for item in items if isinstance(item, Node)]
    reserved = {*roles.columns(), *named_columns(reading.per_row)}
    wanted = None if _DOT in operands else {*reserved, *columns_of(operands)}
    table = FrameTable.of(data, wanted, columns_of(roles.response))
    if binder.top is not None:
        table.columns = binder.names  # listing 100,000 names a second time would show
    pooled = {n.args[0].value for n in operands if is_pooled(n) and n.args[0].kind == "column"}
    dot = _dot(table, reserved | pooled, operands, summands) if wanted is None else []

    terms = _expanded(summands, dot, table.n_rows, reading.memory_limit)
    for node in operands:
        if roles.form == "plain" and node in roles.response and (node,) in terms:
            raise binder.error(node, f"{node.text} is the response, so it cannot be a predictor.")
    for node in filter(is_pooled, operands):
        if any(not isinstance(term, Run) and len(term) > 1 and node in term for term in terms):
            raise binder.error(
                node, f"{node.text} cannot stand in an interaction. For cells, write pool(a, b)."
            )
    if roles.form == "Surv":
        _warn_of_leaks(roles, terms)

    implicit = frozenset(node for node in dot if isinstance(node, Node)) - set(operands)
    intercept = reading.intercept and parsed.intercept
    return BoundFormula(formula, intercept, roles, _gather_runs(terms, table), implicit), table


def _binder(formula: str, data: Any, reading: Reading) -> Binder:
    names = column_names(data)
    if names and "\r" in "".join(names[:_FIRST_NAMES]) and not len(data):
        raise GlmpyError(
            "The data has no rows, only a header that holds them all: the file's lines end in "
            "'\\r'. Read it with pl.read_csv(..., eol_char='\\r')."
        )
    top = data if isinstance(data, pl.DataFrame) else None
    return Binder(formula, names, top, reading.functions)


def _expanded(
    summands: Summands, dot: list[Run | Node], n_rows: int, memory_limit: int
) -> list[Run | Product]:
    """The terms that are added and not taken away again, by degree."""
    terms: dict[Any, Run | Product] = {}
    for added, items in summands:
        found: Sequence[Any]
        if len(items) > 1:
            found = expand(items, [n for n in dot if isinstance(n, Node)], n_rows, memory_limit)
        elif items == (_DOT,):
            found = [part if isinstance(part, Run) else (part,) for part in dot]
        else:
            found = [(only,) for only in items if getattr(only, "kind", None) != "nothing"]
        for term in found:
            key = id(term) if isinstance(term, Run) else frozenset(term)
            if added:
                terms.setdefault(key, term)
            else:
                terms.pop(key, None)
    # The baseline hazards absorb a term that is made of strata alone.
    kept = [t for t in terms.values() if isinstance(t, Run) or not all(map(_is_strata, t))]
    return sorted(kept, key=lambda term: 1 if isinstance(term, Run) else len(term))


def _bind(parsed: Formula, binder: Binder, kind: ResponseKind) -> tuple[Roles, Summands]:
    roles = _bind_response(parsed.response, binder)
    special: dict[str, list[Node]] = {"offset": [], "strata": []}

    def add(call: Node) -> None:
        if call.keywords or not call.args or (call.calls("offset") and len(call.args) > 1):
            raise binder.error(call, f"{call.value}() takes a column.")
        if call.calls("strata") and kind != "survival":
            raise binder.error(call, "strata() is for family='cox'.")
        special[call.value] += [binder.variable(a, call.calls("offset")) for a in call.args]

    def bind(item: Item, added: bool, alone: bool) -> Item:
        if not isinstance(item, Node) or item.kind in ("dot", "nothing"):
            return item
        if alone or not item.calls("strata"):
            return binder.predictor(item)
        if added:
            add(item)
        return binder.interaction(replace(item, keywords=(("sep", _STRATA_SEP),)))

    summands = []
    for added, items in parsed.summands:
        call = items[0]
        if added and len(items) == 1 and isinstance(call, Node) and call.calls(*special):
            add(call)
        else:
            summands.append((added, tuple(bind(item, added, len(items) == 1) for item in items)))
    offsets, strata = (tuple(dict.fromkeys(nodes)) for nodes in special.values())
    return replace(roles, offsets=offsets, strata=strata, functions=binder.functions), summands


def _is_strata(variable: Node) -> bool:
    return variable.calls("interaction") and variable.text.startswith("strata")


def _bind_response(nodes: tuple[Node, ...], binder: Binder) -> Roles:
    if len(nodes) != 1 or not nodes[0].calls("cbind", "Surv"):
        return Roles(tuple(map(binder.variable, nodes)))
    (call,) = nodes
    if call.calls("cbind"):
        if call.keywords or len(call.args) < 2:
            raise binder.error(call, "cbind() takes two or more columns, without names.")
        return Roles(tuple(map(binder.variable, call.args)), "cbind")
    places = ["time", "time2", "event"] if len(call.children) == 3 else ["time", "event"]
    synonyms = {"start": "time", "stop": places[-2], "time2": places[1]}
    named = {synonyms.get(key, key): value for key, value in call.keywords}
    if len(call.args) + len(named) != len(places) or len(named) < len(call.keywords):
        raise binder.error(call, "Write Surv(time, event) or Surv(start, stop, event).")
    args = binder.matched(replace(call, keywords=tuple(named.items())), places, len(places))
    return Roles(tuple(map(binder.variable, args.values())), "Surv")


def _warn_of_leaks(roles: Roles, terms: Sequence[Run | Product]) -> None:
    """Warn of predictors made from the outcome. The time of entry is known beforehand."""
    *start, stop, event = roles.response
    if stop.bare().calls("-"):  # as in Surv(exit - entry, event)
        start += stop.bare().args[1:]
    outcome = set(columns_of([stop, event])) - set(columns_of(start))
    products = [term for term in terms if not isinstance(term, Run)]
    products += [(node,) for node in (*roles.offsets, *roles.strata)]
    if leaky := [term for term in products if not outcome.isdisjoint(columns_of(term))]:
        used = outcome.intersection(columns_of(node for term in leaky for node in term))
        warn(
            f"{listed(':'.join(node.text for node in term) for term in leaky)} uses "
            f"{listed(sorted(used))}, the response's own time or event. That leaks the outcome "
            "into the predictors, so the fit looks better than it is. For an effect that changes "
            "with time, split the rows as Surv(start, stop, event) and use the start."
        )


def _dot(
    table: FrameTable, reserved: set[str], operands: list[Node], summands: Summands
) -> list[Run | Node]:
    """What `.` stands for. Where it is only added, numeric columns stay together in runs."""
    names = table.columns
    if any(len(items) > 1 and _DOT in items for _, items in summands):
        return [Node.column(name) for name in names if name not in reserved]
    apart = reserved | {node.value for node in operands if node.kind == "column"}
    # Names first: Polars indexes a frame at its first lookup, and `special` then shares the index.
    place = table.frame.get_column_index
    stops = set(map(place, apart))
    stops.update(place(name) for name, dtype in table.special.items() if type(dtype) in TEXT)
    parts: list[Run | Node] = []
    start = 0
    for stop in (*sorted(stops), len(names)):
        if start < stop:
            parts.append(Run(names[start:stop]))
        if stop < len(names) and names[stop] not in reserved:
            parts.append(Node.column(names[stop]))
        start = stop + 1
    return parts


def _gather_runs(terms: list[Run | Product], table: FrameTable) -> tuple[Run | Product, ...]:
    """Merge neighbouring terms that are numeric columns."""
    gathered: list[Run | Product] = []
    names: list[str] = []
    for term in terms:
        if isinstance(term, Run):
            names += term.names
        elif len(term) == 1 and term[0].kind == "column" and not _is_text(table, term[0].value):
            names.append(term[0].value)
        else:
            gathered += [Run(names), term] if names else [term]
            names = []
    return (*gathered, Run(names)) if names else tuple(gathered)


def _is_text(table: FrameTable, name: str) -> bool:
    return type(table.series(name).dtype) in TEXT
