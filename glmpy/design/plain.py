"""The parts of a spec as plain JSON types, and back. Only the classes listed here can be made."""

from __future__ import annotations

import math
from dataclasses import fields
from typing import Any

from glmpy.design.plan import Roles
from glmpy.design.response import Outcome
from glmpy.design.terms import Factor, Numbers, Run, Term
from glmpy.errors import GlmpyError
from glmpy.formula.binding import BUILTINS
from glmpy.formula.functions import Functions
from glmpy.formula.syntax import Node
from glmpy.frames.factors import Levels
from glmpy.frames.tables import Numbered

# Saved files hold these keys and the classes' field names, so renaming either changes the format.
_CLASSES: dict[str, Any] = {
    "node": Node,
    "levels": Levels,
    "run": Run,
    "numbers": Numbers,
    "factor": Factor,
    "term": Term,
    "roles": Roles,
    "outcome": Outcome,
}
_KEYS = {cls: key for key, cls in _CLASSES.items()}


def to_plain(value: Any) -> Any:
    """Lists and scalars stay as they are; all else becomes {what it is: its content}."""
    if type(value) in _KEYS:
        content = {f.name: getattr(value, f.name) for f in fields(value)}
        if isinstance(value, Roles):
            content["functions"] = list(value.functions)
        return {_KEYS[type(value)]: {key: to_plain(item) for key, item in content.items()}}
    if isinstance(value, Numbered):
        return {"numbered": len(value)}
    if isinstance(value, tuple):
        return {"tuple": [to_plain(item) for item in value]}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: to_plain(item) for key, item in value.items()}}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value


def from_plain(value: Any, functions: Functions) -> Any:
    if isinstance(value, list):
        return [from_plain(item, functions) for item in value]
    if not isinstance(value, dict):
        return value
    ((what, content),) = value.items()
    if what in ("numbered", "float", "tuple"):
        return {"numbered": Numbered, "float": float, "tuple": tuple}[what](
            from_plain(content, functions)
        )
    content = {key: from_plain(item, functions) for key, item in content.items()}
    if what == "dict":
        return content
    if what == "roles":
        content["functions"] = {name: _passed(name, functions) for name in content["functions"]}
    if what == "node" and content["kind"] == "user":
        _passed(content["value"], functions)
    elif what == "node" and content["kind"] not in ("column", "constant"):
        known = BUILTINS if content["kind"] == "call" else ()
        if content["value"] not in known:
            raise ValueError(f"unknown function {content['value']!r}")
    return _CLASSES[what](**content)


def _passed(name: str, functions: Functions) -> Any:
    if name not in functions:
        raise GlmpyError(
            f"The formula calls your function {name!r}, and a saved fit holds no code. "
            f"Pass it with functions={{{name!r}: ...}}."
        )
    return functions[name]
