"""The plain records that go into and come out of the input layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike

from glmpy.errors import GlmpyError
from glmpy.formula.functions import Functions
from glmpy.matrix.design import Design
from glmpy.runtime.arrays import Codes, Floats, Mask
from glmpy.runtime.size import NO_LIMIT

ResponseKind = Literal["numeric", "multi", "binary", "classes", "ordinal", "survival"]
NaAction = Literal["drop", "raise", "impute"]


@dataclass(frozen=True)
class Reading:
    """How to read the data. A string for an option with a value for each row is a column."""

    response_kind: ResponseKind
    intercept: bool = True
    weights: str | ArrayLike | None = None
    offset: str | ArrayLike | None = None
    foldid: str | ArrayLike | None = None
    groups: str | ArrayLike | None = None
    cluster: str | ArrayLike | None = None  # `groups`, as `infer` calls them
    na_action: NaAction = "drop"
    memory_limit: int = NO_LIMIT
    functions: Functions | None = None
    needs_all_rows: str | None = None  # why the call cannot be streamed, and the way round
    n_jobs: int | None = 1
    cause: int | str | None = None  # the status that is modelled, if other events compete with it

    @property
    def per_row(self) -> dict[str, Any]:
        """The options given that hold one value for each row."""
        names = ("weights", "offset", "foldid", "groups", "cluster")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


@dataclass(frozen=True)
class Response:
    """The outcome of each row.

    `y` is (n,) for "numeric" and for "binary" (proportions), (n, K) for "multi" and for "classes"
    and "ordinal" (rows sum to 1), and (n, 3) for "survival": start (-inf if there is none), stop,
    event. Where events compete, a fourth column numbers those of the other causes from 1.
    """

    y: Floats
    strata: Codes | None = None


@dataclass(frozen=True)
class NewRows:
    """Rows to predict. One with a missing input is flagged in `missing` or holds a NaN."""

    design: Design
    offset: Floats | None
    missing: Mask | None
    strata: Codes | None


class Surv:
    """A survival response for `glmnet(X, y, family="cox")`, or for `FineGray`.

    Parameters
    ----------
    *columns : array-like
        `time, event` or `start, stop, event`. Events are 0/1, Boolean or R's 1/2.
        For `FineGray` they are statuses.
    strata : array-like, optional
        A label for each row. Each stratum has its own baseline hazard.

    Examples
    --------
    >>> from glmpy.design import Surv
    >>> Surv([5.0, 8.0, 2.0], [1, 0, 1], strata=["a", "a", "b"])
    Surv(time, event, strata)
    """

    def __init__(self, *columns: ArrayLike, strata: ArrayLike | None = None) -> None:
        if len(columns) not in (2, 3):
            raise GlmpyError(
                "Surv takes (time, event) or (start, stop, event), and strata= by name; "
                f"got {len(columns)} arrays"
            )
        names = ("time", "event") if len(columns) == 2 else ("start", "stop", "event")
        self.columns = dict(zip(names, columns, strict=True))
        self.strata = strata

    def __repr__(self) -> str:
        return f"Surv({', '.join(self.columns)}{'' if self.strata is None else ', strata'})"
