"""How each database spells the operations of a tree. `{0}` is the first argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

DialectName = Literal["duckdb", "sqlite", "postgres"]


class Dialect(NamedTuple):
    title: str
    quote: str  # of a name
    told_apart_by: Callable[[str], bytes]  # the part of a name that counts
    number: Callable[[float], str]  # a finite float64
    spellings: dict[str, str]


def _folded(name: str) -> bytes:
    return name.encode().lower()  # only ASCII letters


_FUNCTIONS = (
    "abs floor ceil sqrt exp ln power least greatest sin cos tan sinh cosh tanh "
    "asin acos atan atan2 asinh acosh atanh"
)
_PARTS = {"year": ("year", "%Y"), "month": ("month", "%m"), "hour": ("hour", "%H")}
_STANDARD = {
    **{name: name + "({all})" for name in _FUNCTIONS.split()},
    **{
        op: f"CAST(extract({part} FROM {{0}}) AS double precision)"
        for op, (part, _) in _PARTS.items()
    },
    "wday": "CAST(extract(dow FROM {0}) + 1 AS double precision)",
    "moment": "CAST({0} AS timestamp)",
    "in zone": "timezone({1}, {0})",
    "number": "CAST({0} AS double precision)",
    "Boolean": "CAST(CAST({0} AS integer) AS double precision)",
    "text": "CAST({0} AS text)",
    "start": "substr({0}, 1, {value})",
    "not": "(NOT {0})",
    "is null": "({0} IS NULL)",
    "same": "({0} IS NOT DISTINCT FROM {1})",
    "nonzero": "nullif({0}, 0)",
    # An exponential that could make a sum overflow, which is an error, becomes infinite itself.
    "capped": "CASE WHEN {0} < 690 THEN {0} ELSE 710 END",
    "modulo": "(({0} % {1} + {1}) % {1})",
    "quotient": "({0} / {1})",
    "infinity": "CAST('Infinity' AS double precision)",
    "backslashes": "{0}",
    "binding": "{1} AS {0}",
    "bound": "link.{0}",
    "let": "(SELECT {0} FROM (SELECT {1}) AS link)",
}

_DUCKDB = {
    **dict.fromkeys(("number", "Boolean"), "CAST({0} AS double)"),
    **dict.fromkeys(("dates", "durations", "times of day"), "CAST(epoch_us({0}) AS double)"),
    "any": (
        "coalesce(TRY_CAST({0} AS double), CASE WHEN typeof({0}) LIKE '%ZONE' "
        "THEN epoch(TRY_CAST({0} AS timestamptz)) ELSE coalesce(epoch(TRY_CAST({0} AS timestamp)), "
        "epoch(TRY_CAST(CAST({0} AS text) AS interval))) END / 86400)"
    ),
    "whole": "({0} + CAST(0 AS hugeint))",  # which, unlike a cast, keeps a fraction
    "quotient": "({0} // {1})",
    "parse": "TRY_CAST({0} AS double)",
    "infinity": "CAST('inf' AS double)",
    "lookup": "coalesce([{2}][list_position([{1}], {0})], {3})",  # CASE copies {0} to each branch
    # A subquery would be run as a join, which may reorder the rows.
    "binding": "'{0}': {1}",
    "bound": "link['{0}']",
    "let": "[{0} FOR link IN [{{{1}}}]][1]",
}

# Times are ISO text. julianday() keeps milliseconds only, so the fraction is read apart.
_FRACTION = "CAST(substr({0}, instr({0} || '.', '.')) AS real)"
_SINCE = (
    "CASE WHEN typeof({0}) = 'text' THEN round(1e6 * round((julianday({0}) - ORIGIN) * 86400 - "
    f"{_FRACTION}) + round(1e6 * {_FRACTION})) END"
)
_SINCE_1970, _SINCE_MIDNIGHT = (_SINCE.replace("ORIGIN", day) for day in ("2440587.5", "2451544.5"))
_SQLITE = {
    # Its .import writes a gap as '', which would be cast to 0.
    **dict.fromkeys(("number", "Boolean"), "CAST(nullif({0}, '') AS real)"),
    **{op: f"CAST(strftime('{code}', {{0}}) AS real)" for op, (_, code) in _PARTS.items()},
    "wday": "(strftime('%w', {0}) + 1.0)",
    **dict.fromkeys(("moment", "whole"), "{0}"),
    "dates": _SINCE_1970,
    "times of day": _SINCE_MIDNIGHT,
    "any": (
        f"CASE WHEN {{0}} LIKE '__:__%' THEN {_SINCE_MIDNIGHT} / 864e8 "
        f"WHEN {{0}} LIKE '____-__-__%' THEN {_SINCE_1970} / 864e8 ELSE CAST({{0}} AS real) END"
    ),
    "text": "CAST({0} AS text) COLLATE binary",
    "parse": "CASE WHEN CAST({0} AS real) = ({0} || '') THEN CAST({0} AS real) END",
    "same": "({0} IS {1})",
    "least": "min({all})",
    "greatest": "max({all})",
    "modulo": "((floor({0}) % {1} + {1}) % {1} + ({0} - floor({0})))",  # % drops a fraction
    "infinity": "9e999",
}

_EPOCH = "CAST(extract(epoch FROM {0}) * 1000000 AS float8)"
_POSTGRES = {
    **dict.fromkeys(("dates", "durations", "times of day"), _EPOCH),
    "number": "CAST({0} AS float8)",
    "any": (
        "CASE WHEN pg_typeof({0}) = 'boolean'::regtype THEN {0}::text::boolean::int "
        "WHEN pg_typeof({0}) = 'real'::regtype THEN {0}::text::real::float8 "
        "WHEN pg_typeof({0}) = 'timestamptz'::regtype "
        "THEN extract(epoch FROM {0}::text::timestamptz) / 86400 "
        "WHEN pg_typeof({0}) IN ('date'::regtype, 'timestamp'::regtype) "
        "THEN extract(epoch FROM {0}::text::timestamp) / 86400 "
        "WHEN pg_typeof({0}) IN ('time'::regtype, 'interval'::regtype) "
        "THEN extract(epoch FROM {0}::text::interval) / 86400 ELSE {0}::text::float8 END"
    ),
    "whole": "CAST({0} AS numeric)",
    "parse": (
        "CASE WHEN {0} ~ '^[[:space:]]*[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?"
        "[[:space:]]*$' THEN CAST({0} AS float8) END"
    ),
    # It takes an overflow or an underflow for an error.
    "exp": (
        "CASE WHEN {0} BETWEEN -708 AND 709.78 THEN exp({0}) WHEN {0} < 0 THEN 0 "
        "ELSE {0} + 'Infinity'::float8 END"
    ),
    "infinity": "'Infinity'::float8",
    "backslashes": "E{escaped}",  # whatever standard_conforming_strings is
    "let": "(SELECT {0} FROM (SELECT {1} OFFSET 0) AS link)",  # or it is pasted into each use
}

DIALECTS = {
    "duckdb": Dialect(
        "DuckDB",
        '"',
        _folded,
        lambda x: repr(x) if "e" in repr(x) else f"{x!r}e0",  # 0.5 would be a decimal
        _STANDARD | _DUCKDB,
    ),
    # In double quotes, the name of a column that is not there would be taken for text. It may
    # misread a number by the last bit, unless it is given all 17 digits.
    "sqlite": Dialect(
        "SQLite",
        "`",
        _folded,
        lambda x: repr(x) if x % 1 == 0 and abs(x) < 1e16 else f"{x:.17g}",
        {op: text for op, text in (_STANDARD | _SQLITE).items() if op != "in zone"},
    ),
    "postgres": Dialect(
        "PostgreSQL",
        '"',
        lambda name: name.encode()[:63],
        lambda x: f"{x!r}::float8",
        _STANDARD | _POSTGRES,
    ),
}
