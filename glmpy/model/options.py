"""The options that a fit keeps. A field here is an argument of all three calls, and is saved."""

from dataclasses import dataclass, fields
from math import inf
from typing import Any, get_args

from numpy.typing import ArrayLike

from glmpy.design import records
from glmpy.errors import GlmpyError
from glmpy.penalty.kinds import CONCAVE, PenaltyName
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import choice, flag, number, option, whole
from glmpy.runtime.memory import NO_LIMIT

PerRow = str | ArrayLike | None
Functions = records.Functions | None


def _count(name: str, value: Any, least: int) -> int:
    return min(whole(name, value, least), NO_LIMIT)


def _threads(name: str, value: Any) -> int:
    if (count := whole(name, value, -1024)) == 0:
        raise GlmpyError("n_jobs must be positive, or negative to count back from all cores")
    return count


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """How paths are solved. What the penalty weighs is in `PenaltyOptions`."""

    lambdas: Floats | None = None
    nlambda: int = option(100, whole, 1)
    lambda_min_ratio: float | None = option(None, number, "in (0, 1)", lambda x: 0 < x < 1)
    penalty: PenaltyName = option("elastic_net", choice, get_args(PenaltyName))
    concavity: float | None = option(None, number, "a finite number", lambda x: -inf < x < inf)
    standardize: bool = option(True, flag)
    standardize_response: bool | None = option(None, flag)
    dfmax: int | None = option(None, _count, 0)
    relax: bool = option(False, flag)
    tol: float = option(1e-4, number, "between 0 and 1, exclusive", lambda x: 0 < x < 1)
    maxit: int = option(10_000, _count, 1)
    # These belong to the machine, and not to the solution.
    memory_limit: int = NO_LIMIT
    n_jobs: int | None = option(None, _threads, saved=False)
    progress: bool | None = option(None, flag, saved=False)

    def __post_init__(self) -> None:
        if self.concavity is None:
            return
        if not self.concave:
            raise GlmpyError("concavity is for penalty='mcp' or 'scad'; the elastic net has none.")
        least = CONCAVE[self.penalty].least
        wanted = f"over {least:g} for penalty={self.penalty!r}"
        number("concavity", self.concavity, wanted, lambda x: x > least)

    @property
    def concave(self) -> bool:
        return self.penalty in CONCAVE

    @property
    def grid_length(self) -> int:
        return self.nlambda if self.lambdas is None else len(self.lambdas)


# Those that a file holds as plain values, under the names by which users know them.
SAVED = tuple(field.name for field in fields(Options) if field.metadata.get("saved"))
