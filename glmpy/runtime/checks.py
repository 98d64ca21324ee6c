"""Checks of arguments. Each takes a name and a value, and returns the value in its plain form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import field
from numbers import Integral, Real
from typing import Any

import numpy as np

from glmpy.errors import GlmpyError, suggestion
from glmpy.runtime.arrays import Floats


def option(default: Any, check: Callable[..., Any], *terms: Any, saved: bool = True) -> Any:
    """A record's field, for which a user's value goes through `check(name, value, *terms)`."""

    def checked(name: str, value: Any) -> Any:
        return value if value is default else check(name, value, *terms)

    return field(default=default, metadata={"check": checked, "saved": saved})


def number(name: str, value: Any, wanted: str, allowed: Callable[[float], bool]) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not allowed(float(value)):
        raise GlmpyError(f"{name} must be {wanted}, got {value!r}")
    return float(value)


def whole(name: str, value: Any, least: int) -> int:
    integral = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not integral or int(value) < least:
        raise GlmpyError(f"{name} must be a whole number, at least {least}, got {value!r}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise GlmpyError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, known: Sequence[str]) -> str:
    if not (isinstance(value, str) and value in known):
        hint = suggestion(value, known) if isinstance(value, str) else ""
        raise GlmpyError(
            f"{name} must be one of {', '.join(map(repr, known))}, got {value!r}.{hint}"
        )
    return value


def numbers(name: str, value: Any) -> Floats:
    """A number or a flat sequence of them, as a new array."""
    with suppress(TypeError, ValueError):
        values = np.array(value, ndmin=1)
        if values.ndim == 1 and values.dtype.kind in "iuf":
            return values.astype(np.float64)
    raise GlmpyError(f"{name} must be a number or a sequence of numbers, got {value!r}")


def fraction(name: str, value: Any) -> float:
    return number(name, value, "between 0 and 1", lambda x: 0 <= x <= 1)


def probability(name: str, value: Any) -> float:
    return number(name, value, "between 0 and 1, exclusive", lambda x: 0 < x < 1)


def fractions(name: str, value: Any) -> tuple[float, ...]:
    """Distinct numbers between 0 and 1, in ascending order."""
    values = sorted(set(numbers(name, value).tolist()))
    if not values:
        raise GlmpyError(f"{name} is empty")
    return tuple(fraction(name, v) for v in values)


def penalty_strengths(name: str, value: Any) -> Floats:
    values = numbers(name, value)
    if not (len(values) and values.min() >= 0 and values.max() < np.inf):
        raise GlmpyError(f"{name} must be finite and not negative, and not empty, got {value!r}")
    return values
