"""A spec as plain JSON types, and back. The tables here are the file format."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from glmpy.design.crossing import Crossing
from glmpy.design.plan import Roles
from glmpy.design.response import Outcome
from glmpy.design.spec import Spec
from glmpy.design.terms import Factor, Numbers, Run, Steps, Term
from glmpy.errors import GlmpyError
from glmpy.formula.binding import BUILTINS
from glmpy.formula.functions import Functions
from glmpy.formula.syntax import Node
from glmpy.frames.factors import Levels
from glmpy.frames.tables import Numbered
from glmpy.runtime.arrays import Floats


class Record(NamedTuple):
    cls: type
    keys: dict[str, str]  # the attribute that each key of the file holds
    format_1: dict[str, Any]  # the values of the keys that format 1 lacks


def _keys(same: str = "", **renamed: str) -> dict[str, str]:
    """Keys of the file, which never change. To rename an attribute, write `key="attribute"`."""
    return {key: key for key in same.split()} | renamed


# Only these classes can be made from a file.
RECORDS = {
    "spec": Record(
        Spec,
        _keys(
            "formula intercept roles pieces outcome state by_name impute weights_column "
            "offset_option strata_labels kinds offset_names storage"
        ),
        {"kinds": None, "offset_names": None, "storage": None},
    ),
    "node": Record(Node, _keys("kind value args keywords text at"), {}),
    "levels": Record(Levels, _keys("values"), {}),
    "run": Record(Run, _keys("names"), {}),
    "numbers": Record(Numbers, _keys("node count both"), {"both": False}),
    "factor": Record(
        Factor,
        _keys("node levels base contrasts weights missing_apart"),
        {"weights": None, "missing_apart": False},
    ),
    "steps": Record(Steps, _keys("node breaks factor indicators moment"), {}),
    "crossing": Record(Crossing, _keys("among columns weights"), {}),
    "term": Record(Term, _keys("variables crossing"), {"crossing": None}),
    "roles": Record(Roles, _keys("response form offsets strata functions"), {}),
    "outcome": Record(
        Outcome,
        _keys("kind names classes event_code columns successes_first literal causes"),
        {"columns": (), "successes_first": False, "literal": True, "causes": None},
    ),
}
# How the keys of `Spec.state` begin, before the text of a call or the name of a column.
STATE = {f"{word} of ": f"{word} of " for word in ("state", "mean", "levels", "zone", "days")}
STATE["means from "] = "means from "
# What transforms and cut() learn. A transform's `apply` takes these as its parameters.
PARAMETERS = _keys("center scale degree mean a b knots intercept width breaks labels")

_LAST_DAY = 2_932_896  # of the year 9999, counted from 1970
_NAME_OF = {record.cls: name for name, record in RECORDS.items()}
_WRAPPED = {"numbered": Numbered, "float": float, "tuple": tuple}


def write_spec(spec: Spec) -> dict[str, Any]:
    """The spec in plain JSON types. A user's function is kept by its name only."""
    state = _renamed(spec.state, _inverse(STATE), _inverse(PARAMETERS))
    return dict(_to_plain(replace(spec, state=state))["spec"])


def read_spec(saved: dict[str, Any], functions: Functions | None = None) -> Spec:
    """The inverse of `write_spec`. No code comes from `saved` or from the caller's variables."""
    try:
        spec: Spec = _from_plain({"spec": saved}, functions or {})
        return replace(spec, state=_renamed(spec.state, STATE, PARAMETERS))
    except GlmpyError:
        raise
    except (TypeError, KeyError, ValueError, AttributeError, RecursionError) as error:
        raise GlmpyError(f"The saved description of the design is damaged: {error}") from None


def _inverse(table: dict[str, str]) -> dict[str, str]:
    return {value: key for key, value in table.items()}


def _renamed(
    state: dict[str, Any], starts: dict[str, str], parameters: dict[str, str]
) -> dict[str, Any]:
    """The state under the other side's keys. One that the tables lack is a KeyError."""
    renamed = {}
    for key, value in state.items():
        first, second, subject = key.split(" ", 2)
        if isinstance(value, dict):
            value = {parameters[name]: item for name, item in value.items()}
        renamed[starts[f"{first} {second} "] + subject] = value
    return renamed


def _to_plain(value: Any) -> Any:
    """Lists and scalars stay as they are; all else becomes {what it is: its content}."""
    if name := _NAME_OF.get(type(value)):
        content = {key: getattr(value, attribute) for key, attribute in RECORDS[name].keys.items()}
        if name == "roles":
            content["functions"] = list(content["functions"])
        return {name: {key: _to_plain(item) for key, item in content.items()}}
    if isinstance(value, Numbered):
        return {"numbered": len(value)}
    if isinstance(value, tuple | list):
        items = [_to_plain(item) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        return {"dict": {key: _to_plain(item) for key, item in value.items()}}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value


def _from_plain(value: Any, functions: Functions) -> Any:
    if isinstance(value, list):
        return [_from_plain(item, functions) for item in value]
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    if name in _WRAPPED:
        return _WRAPPED[name](_from_plain(content, functions))
    content = {key: _from_plain(item, functions) for key, item in content.items()}
    if name == "dict":
        return content
    if name == "roles":
        content["functions"] = {own: _passed(own, functions) for own in content["functions"]}
    if name == "node" and content["kind"] == "user":
        _passed(content["value"], functions)
    elif name == "node" and content["kind"] not in ("column", "constant"):
        known = BUILTINS if content["kind"] == "call" else ()
        if content["value"] not in known:
            raise ValueError(f"unknown function {content['value']!r}")
    cls, keys, format_1 = RECORDS[name]
    return cls(**{keys[key]: item for key, item in (format_1 | content).items()})


def _passed(name: str, functions: Functions) -> Any:
    if name not in functions:
        raise GlmpyError(
            f"The formula calls your function {name!r}, and a saved fit holds no code. "
            f"Pass it with functions={{{name!r}: ...}}."
        )
    return functions[name]


def with_level_weights(spec: Spec, mean: Floats) -> Spec:
    """For format 1, from its columns' means: each factor's weights, and what held no dates."""
    weights, start = {}, 0
    for piece in spec.pieces:
        if isinstance(piece, Term) and len(piece.variables) == 1:
            (only,) = piece.variables
            if isinstance(only, Factor):
                weights[only.node] = only.weights_for(mean[start : start + piece.width])
        start += piece.width

    def weighed(term: Term) -> Term:
        variables = (
            replace(v, weights=weights.get(v.node)) if isinstance(v, Factor) else v
            for v in term.variables
        )
        return replace(term, variables=tuple(variables))

    pieces = tuple(weighed(p) if isinstance(p, Term) else p for p in spec.pieces)
    large = np.flatnonzero(np.abs(mean) > _LAST_DAY).tolist()
    names = [n for p in pieces for n in (p.names if isinstance(p, Run) else [""] * p.width)]
    kinds = {names[j]: "numbers" for j in large if names[j]}
    return replace(spec, pieces=pieces, kinds=kinds)
