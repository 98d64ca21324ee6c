"""The arguments of the three calls, as records from which the calls take their signatures."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal, ParamSpec, TypeVar, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from glmpy.design.records import NaAction
from glmpy.errors import GlmpyError
from glmpy.families import FamilyName
from glmpy.families.base import BaseFamily
from glmpy.model.metrics import RowLoss
from glmpy.model.options import Functions, Options, PerRow
from glmpy.model.tuning import RULES
from glmpy.penalty.spec import PenaltyOptions
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import choice, flag, fraction, number, option, penalty_strengths, whole
from glmpy.runtime.memory import NO_LIMIT, machine_memory

Arguments = ParamSpec("Arguments")
Record = TypeVar("Record")
Result = TypeVar("Result")
Grouping = Literal["ungrouped", "grouped"]
Ties = Literal["efron", "breslow"]
Rule = Literal["min", "1se", "sparsest"]
_OF_A_FIT = [field.name for field in fields(Options)]


def takes(
    record: Callable[Arguments, Record],
) -> Callable[[Callable[[Record], Result]], Callable[Arguments, Result]]:
    """Turn a function of one record into a function of its fields, which are checked."""
    checks = {field.name: field.metadata.get("check") for field in fields(cast(Any, record))}

    def decorate(function: Callable[[Record], Result]) -> Any:
        @functools.wraps(function)
        def call(formula: Any = None, data: Any = None, **options: Any) -> Result:
            if unknown := [name for name in options if name not in checks]:
                fault = f"got an unexpected keyword argument {unknown[0]!r}"
                raise TypeError(f"{function.__name__}() {fault}")
            for name, value in options.items():
                if check := checks[name]:
                    options[name] = check(name, value)
            return function(cast(Any, record)(formula, data, **options))

        shown = inspect.signature(record).replace(return_annotation=call.__annotations__["return"])
        vars(call)["__signature__"] = shown
        call.__annotations__ = {name: p.annotation for name, p in shown.parameters.items()}
        call.__annotations__["return"] = shown.return_annotation
        return call

    return decorate


def _one_alpha(name: str, value: Any) -> float:
    if isinstance(value, list | tuple | np.ndarray):
        raise GlmpyError("alpha must be one number here. cv_glmnet takes several.")
    return fraction(name, value)


def _grid(name: str, value: Any) -> Floats:
    return np.unique(penalty_strengths(name, value))[::-1].copy()


def _bytes(name: str, value: Any) -> int:
    return int(min(number(name, value, "a positive number of bytes", lambda x: x >= 1), NO_LIMIT))


def _splitter(name: str, value: Any) -> Any:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    if isinstance(value, str | type) or not hasattr(value, "split"):
        raise GlmpyError(
            f"{name} must be an object with a split(X, y, groups) method or a list of "
            f"(train, test) positions, got {value!r}"
        )
    return value


@dataclass(frozen=True, eq=False, repr=False)
class Inputs:
    """What is modelled, and how it is read."""

    formula: Any = None
    data: Any = None
    _: KW_ONLY
    X: Any = None
    y: Any = None
    family: FamilyName | BaseFamily = "gaussian"
    weights: PerRow = None
    offset: PerRow = None
    intercept: bool = option(True, flag)
    type_multinomial: Grouping = option("ungrouped", choice, get_args(Grouping))
    cox_ties: Ties = option("efron", choice, get_args(Ties))
    na_action: NaAction = option("drop", choice, get_args(NaAction))
    functions: Functions = None

    def sources(self) -> tuple[Any, Any]:
        """The formula and the frame, or X and y, whether they came by position or by name."""
        if isinstance(self.X, str) or isinstance(self.y, str):
            raise GlmpyError(
                "X and y take values. To name columns, use a formula: glmnet('y ~ .', df)."
            )
        with_formula = isinstance(self.formula, str)
        if with_formula and not (self.X is None and self.y is None):
            raise GlmpyError("X and y cannot go with a formula, which takes its columns from data.")
        for placed, named, name in ((self.formula, self.X, "X"), (self.data, self.y, "y")):
            if (placed is None) == (named is None):
                missing = "data" if with_formula else name
                fault = f"{missing} is missing" if named is None else f"{name} is given twice"
                raise GlmpyError(f"{fault}. Pass a formula and a frame, or X and y.")
        return self.formula if self.X is None else self.X, self.data if self.y is None else self.y


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Call(PenaltyOptions, Options, Inputs):
    """What all three take. Two options may be given more loosely than a fit keeps them."""

    lambdas: ArrayLike | None = option(None, _grid)  # type: ignore[assignment]
    memory_limit: int | None = option(None, _bytes)  # type: ignore[assignment]

    def options(self) -> Options:
        kept = {name: getattr(self, name) for name in _OF_A_FIT}
        kept.update(memory_limit=self.memory_limit or machine_memory())
        return Options(**kept)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PathCall(Call):
    alpha: float = option(1.0, _one_alpha)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TuningCall(Call):
    alpha: float | Sequence[float] | ArrayLike = (0, 0.1, 0.25, 0.5, 0.75, 1)
    nfolds: int = option(10, whole, 2)
    foldid: PerRow = None
    seed: int | None = option(0, lambda name, seed: None if seed is None else whole(name, seed, 0))
    groups: PerRow = None
    repeats: int = option(1, whole, 1)
    splitter: Any = option(None, _splitter)
    type_measure: str | RowLoss | None = None
    gamma: Sequence[float] | ArrayLike = (0, 0.25, 0.5, 0.75, 1)
    stop_early: bool = option(True, flag)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CVCall(TuningCall):
    keep: bool = option(False, flag)

    @property
    def kept_input(self) -> Any:
        """What the out-of-fold predictions are of, if they are kept."""
        first, second = self.sources()
        return None if not self.keep else second if isinstance(first, str) else first


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NestedCall(CVCall):
    outer_folds: int = option(5, whole, 2)
    s: Rule = option("min", choice, RULES)
