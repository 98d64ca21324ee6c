"""The user's own variables, as a formula may use them."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from types import MappingProxyType
from typing import Any

import numpy as np

from glmpy.errors import is_library, user_frame

ABSENT: Any = object()

_remembered: ContextVar[Mapping[str, Any]] = ContextVar("remembered", default=MappingProxyType({}))


@contextmanager
def remembering(variables: Mapping[str, Any]) -> Iterator[None]:
    """Fall back on these, for a fit in a thread or a process that has no frame of the user's."""
    token = _remembered.set(variables)
    try:
        yield
    finally:
        _remembered.reset(token)


def users_variable(name: str) -> Any:
    """The user's variable of this name, or ABSENT. Python's builtins are not looked in."""
    frame, _ = user_frame()
    first, *attributes = name.split(".")
    value = ABSENT
    if not is_library(frame):
        value = frame.f_locals.get(first, frame.f_globals.get(first, ABSENT))
    for attribute in attributes:
        value = ABSENT if attribute.startswith("_") else getattr(value, attribute, ABSENT)
    return _remembered.get().get(name, ABSENT) if value is ABSENT else value


def as_constant(value: Any) -> Any:
    """A number, a string or a tuple of them, which a saved fit can hold; otherwise ABSENT."""
    # As objects, since NumPy would round a list of long keys to floats.
    listed = value.to_list() if hasattr(value, "to_list") else value
    array = np.asarray(listed, dtype=object if isinstance(listed, list | tuple) else None)
    items = [_plain(item) for item in array.ravel().tolist()]
    if array.ndim > 1 or not all(isinstance(item, str | int | float | None) for item in items):
        return ABSENT
    return tuple(items) if array.ndim else items[0]


def _plain(item: Any) -> Any:
    item = item.item() if isinstance(item, np.generic) else item
    if isinstance(item, Decimal):
        return int(item) if item.is_finite() and item == int(item) else float(item)
    return item.isoformat() if isinstance(item, dt.date | dt.time) else item
