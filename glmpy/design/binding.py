"""Deciding what each name in a formula means: a column, a constant or a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from glmpy.design.factors import CONTRASTS
from glmpy.design.functions import ACROSS_ROWS, ELEMENTWISE, LISTS, REDUCERS, SYNONYMS
from glmpy.design.records import Functions
from glmpy.design.syntax import Node, point_at
from glmpy.design.text import unknown_column
from glmpy.design.transforms import KEYWORD_SYNONYMS, TRANSFORMS
from glmpy.errors import GlmpyError, suggestion, user_frame

_CONSTANTS = {
    **dict.fromkeys(("TRUE", "True", "T"), True),
    **dict.fromkeys(("FALSE", "False", "F"), False),
    **dict.fromkeys(("NULL", "None")),
    **dict.fromkeys(("pi", "np.pi"), math.pi),
    **dict.fromkeys(("Inf", "np.inf"), math.inf),
}
_PLACES = {
    "offset": "a term of its own, added with +",
    "strata": "a term of its own, added with +",
    "Surv": "the whole response",
    "cbind": "the whole response",
    "factor": "the outermost call of a term",
}
_ABSENT: Any = object()


class Binder:
    """Binds the nodes of one formula, and collects the user's functions that they call."""

    def __init__(
        self, formula: str, names: Sequence[str], top: pl.DataFrame | None, given: Functions | None
    ) -> None:
        self.formula = formula
        self.names = names
        self.top = top
        self.given = given or {}
        self.functions: dict[str, Callable[..., Any]] = {}
        self._known: Sequence[str] | set[str] = names
        self._lookups = 0

    def error(self, node: Node, message: str) -> GlmpyError:
        return point_at(self.formula, node.at, len(node.text), message)

    def is_column(self, name: str) -> bool:
        # Hashing 100,000 names pays only for a formula that mentions many.
        self._lookups += 1
        if self._lookups == 8:
            self._known = set(self.names)
        return name in self._known

    def variable(self, node: Node, numeric: bool = False) -> Node:
        """Bind a whole variable: something with a value in each row."""
        is_factor = node.kind == "call" and self._builtin(node.value) == "factor"
        bound = self._factor(node) if is_factor and not numeric else self._bind(node)
        if next(bound.columns(), None) is None:
            if node.kind == "name":
                raise self.error(node, unknown_column(node.value, self.names, self.top))
            raise self.error(node, f"{node.text} uses no column of the data.")
        return bound

    def _bind(self, node: Node, parameter: bool = False) -> Node:
        """Only a `parameter` may come from the caller's variables."""
        if node.kind == "constant":
            return node
        if node.kind in ("call", "method"):
            return self._call(node, parameter)
        if parameter and node.kind == "name":
            return self._parameter(node)
        if self.is_column(node.value):
            return replace(node, kind="column")
        if node.kind == "name" and node.value in _CONSTANTS:
            return replace(node, kind="constant", value=_CONSTANTS[node.value])
        raise self.error(node, unknown_column(node.value, self.names, self.top))

    def _parameter(self, node: Node) -> Node:
        value = _CONSTANTS[node.value] if node.value in _CONSTANTS else _callers(node.value)
        if value is _ABSENT:
            raise self.error(node, f"{node.value} must be a constant or one of your variables.")
        array = np.asarray(value)
        items = array.ravel().tolist()
        if array.ndim > 1 or not all(isinstance(v, str | int | float | None) for v in items):
            raise self.error(node, f"{node.value} must be a number, a string or a list of them.")
        return replace(node, kind="constant", value=tuple(items) if array.ndim else items[0])

    def _builtin(self, name: str) -> str | None:
        if name in self.given:
            return None
        name = "np." + name.removeprefix("numpy.") if name.startswith("numpy.") else name
        name = SYNONYMS.get(name, name)
        tables = (ELEMENTWISE, LISTS, REDUCERS, TRANSFORMS, _PLACES)
        return name if any(name in table for table in tables) else None

    def _call(self, node: Node, parameter: bool) -> Node:
        if node.calls("Q") and [arg.kind for arg in node.args] == ["constant"]:
            quoted = str(node.args[0].value)
            return self._bind(Node("column", quoted, text=quoted, at=node.args[0].at + 1))
        name = self._builtin(node.value)
        owner, _, method = node.value.rpartition(".")
        if name is None and node.kind == "call" and owner and self.is_column(owner):
            args = (Node("column", owner, text=owner, at=node.at), *node.args)
            return self._call(replace(node, kind="method", value=method, args=args), parameter)
        if name is None:
            return self._user_call(node)
        if name in _PLACES:
            raise self.error(node, f"{node.value}() must be {_PLACES[name]}.")
        if name in REDUCERS or name in TRANSFORMS:
            if not node.args:
                raise self.error(node, f"{node.value}() needs a column as its first argument.")
            values = self.variable(node.args[0], numeric=True)
            args = (values, *(self._bind(arg, parameter=True) for arg in node.args[1:]))
            parameter = True
        else:
            listing = name in LISTS
            args = tuple(
                self._bind(arg, parameter or listing or (name, i) == ("%in%", 1))
                for i, arg in enumerate(node.args)
            )
        keywords = tuple(
            (KEYWORD_SYNONYMS.get(key, key), self._bind(value, parameter))
            for key, value in node.keywords
            if key != "na.rm"  # rows with missing values never reach a summary
        )
        return replace(node, kind="call", value=name, args=args, keywords=keywords)

    def _user_call(self, node: Node) -> Node:
        name = node.value
        function = self.given[name] if name in self.given else _callers(name)
        if node.kind == "method" or not callable(function):
            if name.removeprefix("np.") in ACROSS_ROWS:
                raise self.error(node, across_rows(node))
            known = [*ELEMENTWISE, *REDUCERS, *TRANSFORMS, *_PLACES, *self.given]
            raise self.error(node, f"There is no function {name!r}.{suggestion(name, known)}")
        self.functions[name] = function
        keywords = tuple(
            (key, self._bind(value, value.kind == "name" and not self.is_column(value.value)))
            for key, value in node.keywords
        )
        return replace(node, kind="user", args=tuple(map(self._bind, node.args)), keywords=keywords)

    def _factor(self, node: Node) -> Node:
        options = dict(node.keywords)
        if len(node.args) == 2:
            is_contrast = str(node.args[1].value).startswith("contr.")
            options["contrasts" if is_contrast else "levels"] = node.args[1]
        if len(node.args) not in (1, 2) or not options.keys() <= {"contrasts", "levels"}:
            raise self.error(node, f"{node.value}() takes a column, and levels= or contrasts=.")
        keywords = tuple(
            (key, self._contrast(value) if key == "contrasts" else self._bind(value, True))
            for key, value in sorted(options.items())
        )
        if any(any(value.columns()) for _, value in keywords):
            raise self.error(node, "levels= must be a list of constants, such as c('lo', 'hi').")
        return replace(node, value="factor", args=(self._bind(node.args[0]),), keywords=keywords)

    def _contrast(self, node: Node) -> Node:
        """A constant (name, base level or None)."""
        name = str(node.value).removeprefix("contr.")
        if name not in CONTRASTS:
            known = ", ".join(f"contr.{name}" for name in CONTRASTS)
            raise self.error(node, f"The contrasts must be one of {known}.")
        bases = [self._bind(arg, True) for arg in (*node.args, *(v for _, v in node.keywords))]
        allowed = name in ("treatment", "SAS") and all(key == "base" for key, _ in node.keywords)
        if bases and not (allowed and [base.kind for base in bases] == ["constant"]):
            raise self.error(node, "Only contr.treatment takes an argument: base=, a level.")
        return Node("constant", (name, bases[0].value if bases else None), text=node.text)


def across_rows(node: Node) -> str:
    """Why a call whose rows depend on each other is refused."""
    return (
        f"In {node.text}, a row's value depends on the other rows, so a prediction would change "
        "with the rows beside it. Compute it as a column first, or use scale(), mean() or "
        "quantile(), whose values the fit keeps."
    )


def _callers(name: str) -> Any:
    """The caller's variable of this name. Python's builtins are not looked in."""
    frame, _ = user_frame()
    first, *attributes = name.split(".")
    value = frame.f_locals.get(first, frame.f_globals.get(first, _ABSENT))
    for attribute in attributes:
        value = _ABSENT if attribute.startswith("_") else getattr(value, attribute, _ABSENT)
    return value
