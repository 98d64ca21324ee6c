"""A tree as one SQL expression."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from glmpy.errors import GlmpyError, warn
from glmpy.export.dialects import Dialect
from glmpy.export.tree import OTHER, Cells, Expr, Key, walk
from glmpy.frames.text import listed

_UNSAFE = re.compile(r"[^\w ().,=+-]")  # in a comment, which no column's name may end
_INFIX = {op: op for op in ("+", "-", "*", "/", "<", "<=", ">", ">=")}
_INFIX |= {"==": "=", "!=": "<>", "and": "AND", "or": "OR", "join": "||"}
_LONG_KEY = 200  # characters; a longer one is not worth repeating for each of its values


def to_sql(tree: Expr, dialect: Dialect, others: Iterable[str], note: str = "") -> str:
    """`others` are the names that may stand beside the tree's columns in a table."""
    _check_names({node.value for node in walk(tree) if node.op == "column"}, others, dialect)
    writer = _Writer(dialect)
    body = writer.written(tree)
    comment = f"/* {_UNSAFE.sub('_', note)} */ " if note else ""
    return comment + dialect.spellings["let"].format(body, ", ".join(writer.bindings))


def _check_names(used: set[str], others: Iterable[str], dialect: Dialect) -> None:
    alike = defaultdict(set)
    for name in (*used, *others):
        alike[dialect.told_apart_by(name)].add(name)
    for names in alike.values():
        if len(names) > 1 and names & used:
            problem = f"{dialect.title} cannot tell the columns {listed(sorted(names))} apart"
            if len(names & used) > 1:
                raise GlmpyError(f"{problem}. Rename them, and fit again.")
            warn(f"{problem}. The table must hold only {min(names & used)!r}.")


class _Writer:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.bindings: list[str] = []  # of the named values

    def written(self, tree: Expr) -> str:
        texts: dict[Expr, str] = {}
        for node in walk(tree):
            texts[node] = self._spelled(node, [texts[arg] for arg in node.args])
        return texts[tree]

    def _spelled(self, node: Expr, args: list[str]) -> str:
        match node.op:
            case "named":
                self.bindings.append(self.dialect.spellings["binding"].format(node.value, *args))
                return self.dialect.spellings["bound"].format(node.value)
            case "code":  # a table names the levels themselves
                return args[0]
            case op if op in _INFIX:
                return "(" + f" {_INFIX[op]} ".join(args) + ")"
            case "constant":
                return self.literal(node.value)
            case "column":
                return _quoted(node.value, self.dialect.quote)
            case "case":
                return _case("", zip(args[::2], args[1::2], strict=False), args[-1])
            case "switch":
                values = {key: self.literal(value) for key, value in node.value.items()}
                return self._switch(args[0], values, args[1])
            case "table":
                return self._table(args, [code.value for code in node.args], node.value)
            case "in zone" if node.args[1].value == "UTC" and node.op not in self.dialect.spellings:
                return args[0]
            case op if op in self.dialect.spellings:
                return self.dialect.spellings[op].format(
                    *args, all=", ".join(args), value=node.value
                )
        lacking = "time zones" if node.op == "in zone" else node.op
        raise GlmpyError(
            f"{self.dialect.title} has no {lacking}, which the column {node.args[0].value!r} "
            "needs. Compute what the formula takes from it as numbers, and fit again."
        )

    def literal(self, value: Any) -> str:
        spellings = self.dialect.spellings
        if value is None or isinstance(value, bool):
            return "NULL" if value is None else f"(1 = {value:d})"
        if isinstance(value, str):
            text = _quoted(value, "'")
            template = spellings["backslashes"] if "\\" in text else "{0}"
            return template.format(text, escaped=text.replace("\\", "\\\\"))
        if value < 0:
            return f"(-{self.literal(-value)})"
        if isinstance(value, int):
            return str(value)
        return spellings["infinity"] if math.isinf(value) else self.dialect.number(abs(value))

    def _switch(self, key: str, values: Mapping[Any, str], otherwise: str) -> str:
        """Levels that share a value, as fused ones do, are listed together."""
        if len(key) > _LONG_KEY and values and "lookup" in self.dialect.spellings:
            lists = ", ".join(map(self.literal, values)), ", ".join(values.values())
            return self.dialect.spellings["lookup"].format(key, *lists, otherwise)
        sharing = defaultdict(list)
        for level, value in values.items():
            sharing[value].append(self.literal(level))
        if len(sharing) == len(values) or len(key) > _LONG_KEY:
            return _case(key, ((self.literal(k), value) for k, value in values.items()), otherwise)
        tests = ((f"{key} IN ({', '.join(own)})", value) for value, own in sharing.items())
        return _case("", tests, otherwise)

    def _table(self, args: Sequence[str], keys: Sequence[Key], cells: Cells) -> str:
        """A summand for each set of factors that are unseen, so that no level is listed often."""
        parts: dict[tuple[bool, ...], dict[tuple[int, ...], float]] = defaultdict(dict)
        for cell, value in cells.items():
            known = tuple(code != OTHER for code in cell)
            parts[known][tuple(code for code in cell if code != OTHER)] = value
        factors, summands = list(map(_Factor, args, keys)), []
        for known, part in sorted(parts.items(), reverse=True):
            pairs = list(zip(factors, known, strict=True))
            lookup = self._nested([factor for factor, is_known in pairs if is_known], part)
            unseen = [self._is_unseen(factor) for factor, is_known in pairs if not is_known]
            zero = self.literal(0.0)
            summands.append(_case("", [(" AND ".join(unseen), lookup)], zero) if unseen else lookup)
        return f"({' + '.join(summands)})"

    def _is_unseen(self, factor: _Factor) -> str:
        levels = ", ".join(map(self.literal, factor.key.codes))
        return f"coalesce({factor.sql} NOT IN ({levels}), {self.literal(factor.key.null == OTHER)})"

    def _nested(self, factors: list[_Factor], cells: Cells) -> str:
        if not factors:
            return self.literal(cells[()])
        first, *others = factors
        by_code: dict[int, dict[tuple[int, ...], float]] = defaultdict(dict)
        for (code, *rest), value in cells.items():
            by_code[code][tuple(rest)] = value
        inner = {code: self._nested(others, by_code[code]) for code in sorted(by_code)}
        values = {level: text for code, text in inner.items() for level in first.levels[code]}
        found = self._switch(first.sql, values, self.literal(0.0))
        if first.key.null not in inner:
            return found
        return _case("", [(f"{first.sql} IS NULL", inner[first.key.null])], found)


class _Factor:
    """A key in SQL, and the values that stand for each of its codes."""

    def __init__(self, sql: str, key: Key) -> None:
        self.sql, self.key = sql, key
        self.levels: dict[int, list[Any]] = defaultdict(list)
        for level, code in key.codes.items():
            self.levels[code].append(level)


def _case(subject: str, branches: Iterable[tuple[str, str]], otherwise: str) -> str:
    whens = [f"WHEN {test} THEN {value}" for test, value in branches]
    words = ["CASE", subject, *whens, "" if otherwise == "NULL" else f"ELSE {otherwise}", "END"]
    return " ".join(filter(None, words)) if whens else otherwise


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise GlmpyError(f"{text!r} holds a NUL character, which SQL cannot.")
    return mark + text.replace(mark, mark * 2) + mark
