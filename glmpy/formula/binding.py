"""Deciding what each name in a formula means: a column, a constant or a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from glmpy.errors import GlmpyError, suggestion
from glmpy.formula.dates import DATE_PARTS
from glmpy.formula.functions import (
    ACROSS_ROWS,
    ELEMENTWISE,
    INDICATORS,
    LISTS,
    REDUCERS,
    SYNONYMS,
    Functions,
)
from glmpy.formula.grouping import CUT_OPTIONS, SIGNS
from glmpy.formula.syntax import Node, parse, point_at
from glmpy.formula.transforms import KEYWORD_SYNONYMS, TRANSFORMS
from glmpy.formula.variables import ABSENT, as_constant, users_variable
from glmpy.frames.factors import CONTRASTS
from glmpy.frames.text import unknown_column

_CONSTANTS = {
    **dict.fromkeys(("TRUE", "True", "T"), True),
    **dict.fromkeys(("FALSE", "False", "F"), False),
    **dict.fromkeys(("NULL", "None")),
    **dict.fromkeys(("pi", "np.pi"), math.pi),
    **dict.fromkeys(("Inf", "np.inf"), math.inf),
}
_MANY_LOOKUPS = 8  # hashing 100,000 names pays only for a formula that mentions many
_PLACES = {
    "offset": "a term of its own, added with +",
    "strata": "a term, or part of an interaction",
    "Surv": "the whole response",
    "cbind": "the whole response",
    "factor": "the outermost call of a term",
    "relevel": "the outermost call of a term",
    "fuse": "the outermost call of a predictor",
    "pool": "a term of its own, added with +",
}
BUILTINS = frozenset(
    {*ELEMENTWISE, *INDICATORS, *LISTS, *REDUCERS, *TRANSFORMS, *DATE_PARTS}
    | {"factor", "cut", "interaction", "fuse"}
)
# These names, operators and `np.` mean the built-in whatever the user defines. Never add to them:
# every later name yields to a user's function, so that a new built-in changes no one's model.
_RESERVED = frozenset(
    """I c abs sqrt exp expm1 exp2 exp10 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos
    atan asinh floor ceil ceiling sign trunc round qlogis plogis pmin pmax ifelse as.numeric mean
    median min max sd std var quantile scale standardize center poly bs ns C factor as.factor
    offset strata Surv cbind""".split()  # noqa: SIM905
)


class Binder:
    """Binds the nodes of one formula, and collects the user's functions that they call."""

    def __init__(
        self, formula: str, names: list[str], top: pl.DataFrame | None, given: Functions | None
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
        self._lookups += 1
        if self._lookups == _MANY_LOOKUPS:
            self._known = set(self.names)
        return name in self._known

    def predictor(self, node: Node) -> Node:
        """Bind a variable of a term."""
        name = self._builtin(node) if node.kind == "call" else None
        if name == "pool":
            return self._pool(node)
        return self._fuse(node) if name == "fuse" else self.variable(node)

    def variable(self, node: Node, numeric: bool = False) -> Node:
        """Bind a whole variable: something with a value in each row."""
        bound = self._bind(node) if numeric else self._labels(node)
        if next(bound.columns(), None) is None:
            if node.kind == "name":
                raise self.error(node, unknown_column(node.value, self.names, self.top))
            raise self.error(node, f"{node.text} uses no column of the data.")
        return bound

    def _labels(self, node: Node) -> Node:
        """Bind where a factor may stand."""
        name = self._builtin(node) if node.kind == "call" else None
        if name == "relevel":
            return self._relevel(node)
        return self._factor(node) if name == "factor" else self._bind(node)

    def _lookup(self, name: str) -> Any:
        return users_variable(name)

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
        value = _CONSTANTS[node.value] if node.value in _CONSTANTS else self._lookup(node.value)
        if value is ABSENT:
            raise self.error(node, f"{node.value} must be a constant or one of your variables.")
        if (constant := as_constant(value)) is ABSENT:
            raise self.error(node, f"{node.value} must be a number, a string or a list of them.")
        return replace(node, kind="constant", value=constant)

    def _builtin(self, call: Node) -> str | None:
        written = call.value
        if written in self.given:
            return None
        if written.startswith("numpy."):
            written = "np." + written.removeprefix("numpy.")
        name = SYNONYMS.get(written, written)
        if name not in BUILTINS and name not in _PLACES:
            return None
        yields = written[0].isalpha() and written not in _RESERVED and not written.startswith("np.")
        return None if yields and call.kind == "call" and callable(self._lookup(written)) else name

    def _call(self, node: Node, parameter: bool) -> Node:
        if node.calls("Q") and node.args and [n.kind for n in node.children] == ["constant"]:
            quoted = str(node.args[0].value)
            return self._bind(Node("column", quoted, text=quoted, at=node.args[0].at + 1))
        name = self._builtin(node)
        owner, _, method = node.value.rpartition(".")
        if name is None and node.kind == "call" and owner and self._is_owner(node.value, owner):
            args = (Node("column", owner, text=owner, at=node.at), *node.args)
            return self._call(replace(node, kind="method", value=method, args=args), parameter)
        if name is None:
            return self._user_call(node)
        if name in _PLACES:
            raise self.error(node, f"{node.value}() must be {_PLACES[name]}.")
        if name == "cut":
            return self._cut(node)
        if name == "interaction":
            return self.interaction(node)
        if name in DATE_PARTS or name in INDICATORS or name == "as.numeric":
            only = self.matched(node, ["x"], 1)["x"]
            only = self._bind(only, True) if parameter else self._labels(only)
            return replace(node, kind="call", value=name, args=(only,), keywords=())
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
        keywords = self._keywords(node, name, parameter)
        return replace(node, kind="call", value=name, args=args, keywords=keywords)

    def _is_owner(self, call: str, owner: str) -> bool:
        """Whether a call such as `x.mean()` is a method of the column `owner`."""
        return self.is_column(owner)

    def _keywords(self, node: Node, name: str, parameter: bool) -> tuple[tuple[str, Node], ...]:
        bound = {KEYWORD_SYNONYMS.get(k, k): self._bind(v, parameter) for k, v in node.keywords}
        if len(bound) < len(node.keywords):
            raise self.error(node, f"{node.value}() is given one argument under two names.")
        if "na.rm" in bound and name in ("pmin", "pmax"):
            if bound.pop("na.rm") != Node("constant", False):
                raise self.error(
                    node,
                    f"{name}() takes no na.rm=TRUE. Write ifelse(is.na(x), z, {name}(x, z)).",
                )
        elif name in REDUCERS and bound.get("na.rm") not in (None, Node("constant", True)):
            raise self.error(node, "na.rm can only be TRUE: a summary is never missing.")
        return tuple(bound.items())

    def matched(self, call: Node, names: Sequence[str], required: int) -> dict[str, Node]:
        """A call's arguments by name. As in R, those without one fill the places left."""
        given = dict(call.keywords)
        free = [name for name in names if name not in given]
        strays = len(call.args) > len(free) or not given.keys() <= set(names)
        given.update(zip(free, call.args, strict=False))
        if strays or not given.keys() >= set(names[:required]):
            usage = ", ".join(n if i < required else f"{n}=" for i, n in enumerate(names))
            raise self.error(call, f"The arguments are {call.value}({usage}).")
        return {name: given[name] for name in names if name in given}

    def _cut(self, node: Node) -> Node:
        given = self.matched(node, ["x", *CUT_OPTIONS], 2)
        values = self.variable(given.pop("x"), numeric=True)
        options = {key: self._bind(value, True) for key, value in given.items()}
        numbered = "labels" in options and options["labels"].value is False
        if numbered:
            del options["labels"]
        cut = replace(node, kind="call", args=(values,), keywords=tuple(options.items()))
        return replace(cut, value="as.numeric", args=(cut,), keywords=()) if numbered else cut

    def _fuse(self, node: Node) -> Node:
        given = self.matched(node, ["x", "bins", "breaks", "monotone"], 1)
        values = self.variable(given.pop("x"))
        bound = {key: self._bind(value, True) for key, value in given.items()}
        options = {key: value for key, value in bound.items() if value != Node("constant", None)}
        if {"bins", "breaks"} <= options.keys():
            raise self.error(node, "Give fuse() bins= or breaks=, but not both.")
        if "monotone" in options and options["monotone"].value not in SIGNS:
            raise self.error(node, "monotone must be 'increasing' or 'decreasing'.")
        return replace(node, args=(values,), keywords=tuple(options.items()))

    def _pool(self, node: Node) -> Node:
        """A call of factor() with an `sd`, which is None if it is to be learnt."""
        options = dict(node.keywords)
        sd = self._bind(options.pop("sd", Node("constant", None)), True)
        numbers = any(arg.kind == "constant" for arg in node.args)
        if not node.args or numbers or options.keys() - {"sep"}:
            raise self.error(node, "pool() takes one or more columns, and sd= by name.")
        is_number = sd.kind == "constant" and type(sd.value) in (int, float)
        if sd != Node("constant", None) and not (is_number and 0 <= sd.value < math.inf):
            raise self.error(node, "sd must be a number, at least 0; leave it out to learn it.")
        inner, *others = map(self.variable, node.args)
        if others:
            sep = options.get("sep", Node("constant", ":"))
            inner = self.interaction(replace(node, keywords=(("sep", sep),)))
        kept = inner.keywords if inner.calls("factor") else ()
        if "contrasts" in dict(kept):
            raise self.error(node, "Pooled levels take no contrasts: each has its own effect.")
        inner = inner.args[0] if inner.calls("factor") else inner
        return replace(node, value="factor", args=(inner,), keywords=(*kept, ("sd", sd)))

    def interaction(self, node: Node) -> Node:
        options = {key: self._bind(value, True) for key, value in node.keywords}
        dropped = options.pop("drop", Node("constant", True)) == Node("constant", True)
        sep = options.pop("sep", Node("constant", "."))
        if options or not (node.args and dropped and sep.kind == "constant" and sep.value != ()):
            raise self.error(node, "interaction() takes columns, and sep= or drop=TRUE.")
        args = tuple(map(self.variable, node.args))
        return replace(node, kind="call", value="interaction", args=args, keywords=(("sep", sep),))

    def _relevel(self, node: Node) -> Node:
        given = self.matched(node, ["x", "ref"], 2)
        ref = self._bind(given["ref"], True)
        if ref.kind != "constant" or isinstance(ref.value, tuple):
            raise self.error(node, "ref must be one level, such as ref='control'.")
        return self._as_factor(node, given["x"], {"ref": ref})

    def _as_factor(self, node: Node, inner: Node, options: dict[str, Node]) -> Node:
        """A call of factor(). One around another is a single call with the options of both."""
        inner = self._labels(inner)
        if inner.calls("factor"):
            if twice := options.keys() & dict(inner.keywords):
                raise self.error(node, f"{min(twice)}= is given twice.")
            inner, options = inner.args[0], options | dict(inner.keywords)
        keywords = tuple((key, options[key]) for key in sorted(options))
        return replace(node, value="factor", args=(inner,), keywords=keywords)

    def _is_parameter(self, keyword: Node) -> bool:
        """Whether a keyword argument of a user's function is a variable, and not a column."""
        return keyword.kind == "name" and not self.is_column(keyword.value)

    def _user_call(self, node: Node) -> Node:
        name = node.value
        function = self.given[name] if name in self.given else self._lookup(name)
        if node.kind == "method" or not callable(function):
            if name.removeprefix("np.") in ACROSS_ROWS:
                raise self.error(node, across_rows(node))
            known = sorted({*BUILTINS, *SYNONYMS, *_PLACES, *self.given})
            raise self.error(node, f"There is no function {name!r}.{suggestion(name, known)}")
        self.functions[name] = function
        keywords = tuple((k, self._bind(v, self._is_parameter(v))) for k, v in node.keywords)
        return replace(node, kind="user", args=tuple(map(self._bind, node.args)), keywords=keywords)

    def _factor(self, node: Node) -> Node:
        options = dict(node.keywords)
        if len(node.args) == 2:
            is_contrast = str(node.args[1].value).startswith("contr.")
            if (key := "contrasts" if is_contrast else "levels") in options:
                raise self.error(node, f"{key}= is given twice.")
            options[key] = node.args[1]
        if len(node.args) not in (1, 2) or not options.keys() <= {"contrasts", "levels"}:
            raise self.error(node, f"{node.value}() takes a column, and levels= or contrasts=.")
        keywords = tuple(
            (key, self._contrast(value) if key == "contrasts" else self._bind(value, True))
            for key, value in sorted(options.items())
        )
        if any(any(value.columns()) for _, value in keywords):
            raise self.error(node, "levels= must be a list of constants, such as c('lo', 'hi').")
        return self._as_factor(node, node.args[0], dict(keywords))

    def _contrast(self, node: Node) -> Node:
        """A constant (name, base level or None), and then the number of levels if given."""
        name = str(node.value).removeprefix("contr.")
        if name not in CONTRASTS:
            known = ", ".join(f"contr.{name}" for name in CONTRASTS)
            raise self.error(node, f"The contrasts must be one of {known}.")
        if node.children and name not in ("treatment", "SAS"):
            raise self.error(node, "Only contr.treatment takes an argument: base=, a level.")
        given = {k: self._bind(v, True) for k, v in self.matched(node, ["n", "base"], 0).items()}
        if any(arg.kind != "constant" for arg in given.values()):
            raise self.error(node, "base= must be a level, or its position.")
        count, base = (given[key].value if key in given else None for key in ("n", "base"))
        if isinstance(count, str) and base is None:  # no number of levels, so it can only be one
            count, base = None, count
        value = (name, base) if count is None else (name, base, count)
        return Node("constant", value, text=node.text)


def across_rows(node: Node) -> str:
    """Why a call whose rows depend on each other is refused."""
    return (
        f"In {node.text}, a row's value depends on the other rows, so a prediction would change "
        "with the rows beside it. Compute it as a column first, or use scale(), mean() or "
        "quantile(), whose values the fit keeps."
    )


class _Collector(Binder):
    """Binds without data, to find which of the user's variables a formula may need."""

    def __init__(self, formula: str, given: Functions | None) -> None:
        super().__init__(formula, [], None, given)
        self.found: dict[str, Any] = {}

    def is_column(self, name: str) -> bool:
        return True

    def _is_owner(self, call: str, owner: str) -> bool:
        return not callable(self._lookup(call))

    def _is_parameter(self, keyword: Node) -> bool:
        return keyword.kind == "name" and self._lookup(keyword.value) is not ABSENT

    def _lookup(self, name: str) -> Any:
        value = super()._lookup(name)
        if value is not ABSENT and (callable(value) or as_constant(value) is not ABSENT):
            self.found[name] = value
        return value


def variables_in(formula: str, given: Functions | None) -> dict[str, Any]:
    """The user's variables that a formula's terms name. Its errors are left for the fit."""
    collector = _Collector(formula, given)
    with suppress(GlmpyError, RecursionError):
        for item in (item for _, items in parse(formula).summands for item in items):
            if isinstance(item, Node) and item.kind in ("call", "method"):
                with suppress(GlmpyError):
                    for node in item.args if item.calls("offset") else [item]:
                        collector.predictor(node)
    return collector.found
