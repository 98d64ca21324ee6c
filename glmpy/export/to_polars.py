"""A tree as a Polars expression. It calls no Python, so it can be serialized."""

from __future__ import annotations

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import polars as pl
import polars.selectors as cs

from glmpy.export.tree import OTHER, Cells, Expr, Key, walk
from glmpy.frames.convert import TICKS_A_DAY

_CHEAP = ("constant", "column", "number")  # these cost nothing to compute again
_MOST_CELLS = 50_000  # of a table that is written out, zeros and all


def _folded(function: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> Callable[..., pl.Expr]:
    return lambda *operands: reduce(function, operands)


def _case(*parts: pl.Expr) -> pl.Expr:
    result: Any = pl
    for test, value in zip(parts[::2], parts[1::2], strict=False):
        result = result.when(test).then(value)
    return result.otherwise(parts[-1])


def _any(x: pl.Expr) -> pl.Expr:
    """Numbers, or times in days."""
    dtype, scale = pl.dtype_of(x), pl.lit(1.0)
    for unit, ticks in TICKS_A_DAY.items():
        types = cs.datetime(unit) | cs.duration(unit)  # type: ignore[arg-type]
        types = types | cs.time() if unit == "ns" else types
        scale = pl.when(dtype.matches(types)).then(float(ticks)).otherwise(scale)
    return x.cast(pl.Float64) / scale


_SAME_NAME = "abs floor ceil sqrt exp sin cos tan sinh cosh tanh".split()  # noqa: SIM905
_SPELLINGS: dict[str, Callable[..., pl.Expr]] = {
    **{name: getattr(pl.Expr, name) for name in _SAME_NAME},
    **{
        f"a{f}{h}": getattr(pl.Expr, f"arc{f}{h}") for f in ("sin", "cos", "tan") for h in ("", "h")
    },
    **{"+": _folded(operator.add), "-": operator.sub, "*": _folded(operator.mul)},
    **{"/": operator.truediv, "modulo": operator.mod, "quotient": operator.floordiv},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "same": pl.Expr.eq_missing},
    **{"and": _folded(operator.and_), "or": _folded(operator.or_), "not": operator.invert},
    **dict.fromkeys(("named", "nonzero", "capped"), lambda x: x),
    **dict.fromkeys(("number", "Boolean"), lambda x: x.cast(pl.Float64)),
    **{"is null": pl.Expr.is_null, "case": _case, "join": _folded(operator.add), "any": _any},
    **{"least": pl.min_horizontal, "greatest": pl.max_horizontal},
    **{"ln": pl.Expr.log, "power": pl.Expr.pow, "atan2": pl.arctan2},
    "text": lambda x: x.cast(pl.String),
    "whole": lambda x: x + pl.lit(0, pl.Int128),  # which, unlike a cast, keeps a fraction
    "parse": lambda x: x.str.strip_chars().cast(pl.Float64, strict=False),
    "dates": lambda x: x.dt.epoch("us").cast(pl.Float64),
    "durations": lambda x: x.dt.total_microseconds().cast(pl.Float64),
    "times of day": lambda x: (x.to_physical() // 1000).cast(pl.Float64),
    "moment": lambda x: x.cast(pl.Datetime),
    "year": lambda x: x.dt.year().cast(pl.Float64),
    "month": lambda x: x.dt.month().cast(pl.Float64),
    "hour": lambda x: x.dt.hour().cast(pl.Float64),
    "wday": lambda x: (x.dt.weekday() % 7 + 1).cast(pl.Float64),
}


def to_polars(tree: Expr, name: str, note: str = "") -> pl.Expr:
    """Polars computes a repeated expression again, so those become the fields of a struct."""
    nodes = walk(tree)
    uses = Counter(arg for node in nodes for arg in node.args)
    spelled: dict[Expr, pl.Expr] = {}
    stage_of: dict[Expr, int] = {}  # how many rounds of fields a node needs before it
    stages: dict[int, list[pl.Expr]] = defaultdict(list)
    for number, node in enumerate(nodes):
        spelled[node] = _spelled(node, [spelled[arg] for arg in node.args])
        stage_of[node] = max((stage_of[arg] for arg in node.args), default=0)
        if uses[node] > 1 and node.op not in _CHEAP:
            stages[stage_of[node]].append(spelled[node].alias(str(number)))
            spelled[node] = pl.field(str(number))
            stage_of[node] += 1

    result = spelled[tree]
    if stages:
        fields = pl.struct(stages.pop(0))
        for stage in sorted(stages):
            fields = fields.struct.with_fields(stages[stage])
        result = fields.struct.with_fields(result.alias("result")).struct.field("result")
    if not any(node.op == "column" for node in nodes):
        result = pl.repeat(result, pl.len())
    return (result.alias(note) if note else result).alias(name)


def _spelled(node: Expr, args: list[pl.Expr]) -> pl.Expr:
    match node.op:
        case "constant":
            long = type(node.value) is int and abs(node.value) >= 2**63
            types = {int: pl.Int128 if long else pl.Int64, float: pl.Float64}
            return pl.lit(node.value, types.get(type(node.value)))
        case "column":
            is_pattern = node.value == "*" or node.value.startswith("^")
            return cs.by_name(node.value).as_expr() if is_pattern else pl.col(node.value)
        case "in zone":
            return args[0].cast(pl.Datetime(time_zone=node.args[1].value))
        case "start":
            return args[0].str.head(node.value)
        case "switch":
            return _switch(args[0], node.value, node.args[1].value)
        case "table":
            return _table(args, [code.value for code in node.args], node.value)
        case "code":
            return _code(args[0], node.value)
        case "/" | "modulo" | "quotient" if node.args[1].op == "constant":
            # Polars multiplies by a constant's reciprocal, and 49 * (1 / 49) is below 1.
            return _SPELLINGS[node.op](args[0], args[0].clip(args[1], args[1]))
    return _SPELLINGS[node.op](*args)


def _switch(key: pl.Expr, values: Mapping[Any, Any], otherwise: Any) -> pl.Expr:
    of_integers = isinstance(next(iter(values)), int)
    old = pl.Series(list(values), dtype=pl.Int128 if of_integers else None)
    new = pl.Series(list(values.values()))
    return key.replace_strict(old, new, default=pl.lit(otherwise, new.dtype))


def _code(x: pl.Expr, key: Key) -> pl.Expr:
    in_order = list(key.codes.values()) == list(range(len(key.codes)))
    if in_order and all(isinstance(value, str) for value in key.codes):  # quicker than a join
        places = x.cast(pl.Enum(list(key.codes)), strict=False).to_physical()
        found = places.cast(pl.Int64).fill_null(OTHER)
    else:
        found = _switch(x, key.codes, OTHER)
    return found if key.null == OTHER else pl.when(x.is_null()).then(key.null).otherwise(found)


def _table(codes: list[pl.Expr], keys: list[Key], cells: Cells) -> pl.Expr:
    """The cells are numbered, and found by position; or, if they are too many, by a hash."""
    sizes = [max(key.null, *key.codes.values()) - OTHER + 1 for key in keys]
    if (size := math.prod(sizes)) >= 2**63:  # too many to number, so they are spelled out
        texts = {" ".join(map(str, cell)): value for cell, value in cells.items()}
        return _switch(pl.concat_str(codes, separator=" "), texts, 0.0)
    strides = [math.prod(sizes[:k]) for k in range(len(keys))]

    def number(cell: Any) -> Any:
        return reduce(operator.add, ((c - OTHER) * k for c, k in zip(cell, strides, strict=True)))

    values = {number(cell): value for cell, value in cells.items()}
    if size > _MOST_CELLS:
        return _switch(number(codes), values, 0.0)
    listed = [values.get(cell, 0.0) for cell in range(size)]
    return pl.lit(listed, pl.List(pl.Float64)).list.get(number(codes))
