"""The record of one alpha's path on all rows."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from glmpy.design import Dataset, Spec, Stream
from glmpy.errors import ConvergenceWarning, GlmpyError, warn
from glmpy.families.base import BaseFamily
from glmpy.model.coefficients import Coefficients, failure
from glmpy.model.fitted import FittedModel
from glmpy.model.hazards import Hazards
from glmpy.model.options import Options
from glmpy.model.training import Training
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

RIDGE_ALPHA = 1e-3  # ridge has no lambda_max, so its grid starts at this alpha's, as in R
_KEPT_GAMMAS = (0.0, 0.25, 0.5, 0.75)  # at which a relaxed Cox fit gives curves without its data
_SAME_LAMBDA = 1e-12  # relative, so that a lambda survives being printed and typed again


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """An immutable result. Its pickle holds only what `without_data` leaves."""

    def without_data(self) -> Self:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **fields_of(self.without_data())), ()

    def __copy__(self) -> Self:
        return self  # a copy by way of `__reduce__` would lose the data

    def __deepcopy__(self, memo: object) -> Self:
        return self


def fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


@dataclass(frozen=True, eq=False, repr=False)
class FittedPath(Record):
    """The fits on a grid. It refers to the training rows, but cannot solve another lambda."""

    spec: Spec
    family: BaseFamily
    options: Options
    penalties: PenaltySpec  # as learnt from all rows
    training: Training
    alpha: float
    lambda_max: float
    lambdas: Floats
    path: Coefficients
    refits: Coefficients | None
    hazards: Hazards | None
    relaxed_hazards: dict[float, Hazards]  # by gamma; worked out when the data is left behind
    data: Dataset | Stream | None

    def __post_init__(self) -> None:
        self.lambdas.flags.writeable = self.path.kkt.flags.writeable = False

    def without_data(self, gammas: Iterable[float] = _KEPT_GAMMAS) -> Self:
        """The fit as it is stored. If it is a relaxed Cox fit, it gives curves at `gammas`."""
        relaxed = dict(self.relaxed_hazards)
        if self.hazards is not None and self.refits is not None:
            with suppress(GlmpyError):  # the data is gone or has changed, and the rest still serves
                for gamma in sorted(set(gammas) - {1, *relaxed}):
                    relaxed[gamma] = self.hazards_of(self.path.blend(self.refits, gamma), "It")
        return replace(self, relaxed_hazards=relaxed, data=None)

    def hazards_of(self, fits: Coefficients, purpose: str) -> Hazards:
        data = self.live_data(purpose)
        assert isinstance(data, Dataset)
        return Hazards.of(data, self.family, fits, Team())

    def followed_by(self, more: FittedPath) -> Self:
        refits = [fit.refits for fit in (self, more) if fit.refits is not None]
        return replace(
            self,
            lambdas=np.concatenate([self.lambdas, more.lambdas]),
            path=Coefficients.joined([self.path, more.path]),
            refits=Coefficients.joined(refits) if refits else None,
            hazards=self.hazards and more.hazards and self.hazards + more.hazards,
            relaxed_hazards={},
        )

    def subset(self, chosen: Indices | slice) -> Self:
        return replace(
            self,
            lambdas=self.lambdas[chosen],
            path=self.path[chosen],
            refits=None if self.refits is None else self.refits[chosen],
            hazards=self.hazards and self.hazards[chosen],
            relaxed_hazards={gamma: own[chosen] for gamma, own in self.relaxed_hazards.items()},
        )

    @property
    def nobs(self) -> int:
        return self.training.nobs

    @property
    def passes(self) -> int | None:
        """How many times streamed data has been read; None if it was in memory."""
        return self.data.passes if isinstance(self.data, Stream) else None

    @property
    def null_deviance(self) -> float:
        return 2 * self.training.null_loss * self.training.weight

    @property
    def dev_ratio(self) -> Floats:
        null_loss = self.training.null_loss
        return np.maximum(1 - self.path.loss / null_loss, 0) if null_loss > 0 else 0 * self.lambdas

    @property
    def df(self) -> Indices:
        return self.path.df(self.spec.is_pooled)

    @property
    def kkt(self) -> Floats:
        return self.path.kkt

    @property
    def feature_names(self) -> list[str]:
        return list(self.spec.feature_names)

    @property
    def classes(self) -> NDArray[Any] | None:
        """The outcomes of a fit to classes, in the order of its outputs."""
        return self.spec.classes

    @property
    def penalty_factor(self) -> Floats:
        """Each feature's factor as it was used: rescaled or adaptive, and `inf` if excluded."""
        return self.penalties.factors.copy()

    @property
    def pooled_sd(self) -> dict[str, float]:
        """The standard deviation of each pooled term's effects, as learnt or given."""
        return {} if self.penalties.pooling is None else dict(self.penalties.pooling.sd)

    @property
    def beta(self) -> Floats:
        beta = self.path.on(np.arange(self.spec.n_columns)).swapaxes(1, 2).copy()
        return beta if self.spec.outcome.n_outputs else beta[:, 0]

    @property
    def intercepts(self) -> Floats:
        intercepts = self.path.intercepts.T.copy()
        return intercepts if self.spec.outcome.n_outputs else intercepts[0]

    @property
    def thresholds(self) -> Floats | None:
        """An ordinal fit's, as thresholds x lambdas."""
        return None if self.path.thresholds is None else self.path.thresholds.T.copy()

    @cached_property
    def _places(self) -> dict[float, int]:
        return {value: index for index, value in enumerate(self.lambdas.tolist())}

    def place(self, s: float) -> int | None:
        """The position of a lambda on the grid, if it is there."""
        if s in self._places:
            return self._places[s]
        near = np.flatnonzero(
            np.abs(self.lambdas - s) <= _SAME_LAMBDA * np.minimum(self.lambdas, s)
        )
        return int(near[0]) if len(near) else None

    def model_at(self, places: list[int] | None, gamma: float, single: bool = True) -> FittedModel:
        """At positions on the grid, or None for all of it, where a failed refit gives NaN."""
        chosen: Any = slice(None) if places is None else places
        fits, lambdas = self.path[chosen], self.lambdas[chosen]
        if gamma != 1 and self.refits is not None:
            fits = fits.blend(self.refits[chosen], gamma)
            if fits.status.any() and places is not None:
                raise failure(fits.status.max(), f"{fits.cause} Use a larger s, or gamma=1.")
            if fits.status.any():
                warn(f"{fits.cause} Those lambdas give NaN.", ConvergenceWarning)
                fits.beta[:, fits.status > 0] = fits.intercepts[fits.status > 0] = np.nan
                if fits.thresholds is not None:
                    fits.thresholds[fits.status > 0] = np.nan
        n_jobs = self.options.n_jobs
        return FittedModel(self.spec, self.family, self.training, lambdas, fits, single, n_jobs)

    def warn_if_underdetermined(self) -> None:
        if len(self.lambdas) and self.lambdas[-1] == 0 and self.df[-1] > self.nobs:
            warn("At lambda=0 there are more features than rows, so this fit is one of many.")

    def live_data(self, purpose: str) -> Dataset | Stream:
        """The data that the fit was made from, checked to be unchanged."""
        if self.data is None:
            raise GlmpyError(
                f"{purpose} needs the training data, which a saved or pickled fit does not hold. "
                "Open it with glmpy.load(path, data=df)."
            )
        self.training.require_same(self.data)
        return self.data
