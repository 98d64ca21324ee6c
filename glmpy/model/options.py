"""The options of a call, checked once."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmpy.design import records
from glmpy.design.records import NO_LIMIT
from glmpy.errors import GlmpyError, suggestion
from glmpy.runtime.arrays import Floats

PerColumn = ArrayLike | Mapping[str, float] | None
PerRow = str | ArrayLike | None
Exclude = str | Sequence[str] | Sequence[int] | Callable[..., Any] | None
Functions = records.Functions | None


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


@functools.cache
def machine_memory() -> int:
    """Half of the least of the physical memory and the limits on this process."""
    limits = [NO_LIMIT, _physical_memory(), *_cgroup_limits(Path("/"))]
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0) // 2


def _physical_memory() -> int:
    if not hasattr(os, "sysconf"):  # Windows
        import psutil

        return psutil.virtual_memory().total
    with suppress(ValueError, OSError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return NO_LIMIT


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Under cgroup v1 or v2, a limit may be on the process's own group or on any above it."""
    groups = {Path()}
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                group = Path(path.lstrip("/"))
                groups.update([group, *group.parents])
    for group in groups:
        for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # no such file, or "max"
                yield int((root / "sys/fs/cgroup" / file).read_text())


@dataclass(frozen=True, eq=False)
class Options:
    """How paths are solved. What the penalty weighs is in `PenaltySpec`."""

    lambdas: Floats | None = None
    nlambda: int = 100
    lambda_min_ratio: float | None = None
    standardize: bool = True
    standardize_response: bool | None = None
    dfmax: int | None = None
    relax: bool = False
    tol: float = 1e-4
    maxit: int = 10_000
    memory_limit: int = NO_LIMIT
    n_jobs: int | None = None
    progress: bool | None = None

    @property
    def grid_length(self) -> int:
        return self.nlambda if self.lambdas is None else len(self.lambdas)

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Options:
        def optional(name: str, check: Callable[..., Any], *arguments: Any) -> Any:
            return None if given[name] is None else check(name, given[name], *arguments)

        lambdas = optional("lambdas", penalty_strengths)
        dfmax = optional("dfmax", whole, 0)
        limit = optional("memory_limit", number, "a positive number of bytes", lambda x: x >= 1)
        if (n_jobs := optional("n_jobs", whole, -1024)) == 0:
            raise GlmpyError("n_jobs must be positive, or negative to count back from all cores")
        return cls(
            lambdas=None if lambdas is None else np.unique(lambdas)[::-1].copy(),
            nlambda=whole("nlambda", given["nlambda"], 1),
            lambda_min_ratio=optional("lambda_min_ratio", number, "in (0, 1)", lambda x: 0 < x < 1),
            standardize=flag("standardize", given["standardize"]),
            standardize_response=optional("standardize_response", flag),
            dfmax=None if dfmax is None else min(dfmax, NO_LIMIT),
            relax=flag("relax", given["relax"]),
            tol=number("tol", given["tol"], "between 0 and 1, exclusive", lambda x: 0 < x < 1),
            maxit=min(whole("maxit", given["maxit"], 1), NO_LIMIT),
            memory_limit=machine_memory() if limit is None else int(min(limit, NO_LIMIT)),
            n_jobs=n_jobs,
            progress=optional("progress", flag),
        )
