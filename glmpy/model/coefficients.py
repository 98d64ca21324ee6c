"""A run of fits, in the user's columns and units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.errors import GlmpyError, NoFiniteFitError
from glmpy.matrix.design import Design
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

OK, NOT_CONVERGED, NO_FINITE_FIT, NO_UNIQUE_FIT = range(4)
STATUS_NAMES = ("ok", "not_converged", "no_finite_fit", "no_unique_fit")
LINKS_AT_ONCE = 2**21  # 16 MB, for work over all rows that goes block by block


def failure(status: int, message: str) -> GlmpyError:
    return (NoFiniteFitError if status == NO_FINITE_FIT else GlmpyError)(message)


@dataclass(frozen=True, eq=False)
class Links:
    """Fits known by their linear predictors, which on wide data are the fewer numbers."""

    values: Floats  # eta[fit, output, row], with the offset
    status: NDArray[np.int8]

    def __len__(self) -> int:
        return len(self.status)

    def __getitem__(self, fits: slice) -> Links:
        return Links(self.values[fits], self.status[fits])

    def eta(self, design: Design, offset: Floats | None, rows: Indices, team: Team) -> Floats:
        return self.values.take(rows, axis=2)


@dataclass(frozen=True, eq=False)
class Audit:
    """What a run of fits cost, and where it ended."""

    sweeps: int
    gradient: Floats  # of the loss at the last fit: [output, column], for standardized columns


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Only the `columns` that some fit uses are stored. `cause` explains the first failure.

    If there are `links`, they hold the whole run, and the rest is only its end. `bottom` is about
    the least loss that smaller lambdas could reach, where that was looked for. An ordinal fit
    has `thresholds`, and intercepts of 0.
    """

    columns: Indices  # ascending
    beta: Floats  # [column, fit, output]
    intercepts: Floats  # [fit, output]
    loss: Floats
    kkt: Floats
    status: NDArray[np.int8]
    cause: str = ""
    links: Links | None = None
    bottom: float = np.inf
    thresholds: Floats | None = None  # [fit, threshold]
    audit: Audit | None = None  # if the job asked for one

    @classmethod
    def guess(cls, beta: Floats, intercept: float) -> Coefficients:
        """One fit of one output, to start from."""
        unknown, status = np.full(1, np.nan), np.full(1, OK, np.int8)
        values = beta[:, None, None], np.full((1, 1), intercept)
        return cls(np.arange(len(beta)), *values, unknown, unknown, status)

    @classmethod
    def failed(cls, fits: int, outputs: int, status: int, cause: str) -> Coefficients:
        nothing, codes = np.full(fits, np.nan), np.full(fits, status, np.int8)
        zeros = np.zeros((0, fits, outputs)), np.zeros((fits, outputs))
        return cls(np.empty(0, np.intp), *zeros, nothing, nothing, codes, cause)

    @classmethod
    def joined(cls, runs: Sequence[Coefficients]) -> Coefficients:
        if len(runs) == 1:
            return runs[0]
        columns = np.unique(np.concatenate([run.columns for run in runs]))
        cuts = [run.thresholds for run in runs if run.thresholds is not None]
        return cls(
            columns,
            np.concatenate([run.on(columns) for run in runs], axis=1),
            np.concatenate([run.intercepts for run in runs]),
            np.concatenate([run.loss for run in runs]),
            np.concatenate([run.kkt for run in runs]),
            np.concatenate([run.status for run in runs]),
            next((run.cause for run in runs if run.cause), ""),
            bottom=min(run.bottom for run in runs),
            thresholds=np.concatenate(cuts) if cuts else None,
        )

    def __len__(self) -> int:
        return len(self.status)

    def __bool__(self) -> bool:
        return True  # even with no fits, so that `refits and ...` asks only whether there are any

    def __getitem__(self, fits: Any) -> Coefficients:
        """The fits of a slice or a list of positions."""
        picked = (self.intercepts[fits], self.loss[fits], self.kkt[fits], self.status[fits])
        cuts = None if self.thresholds is None else self.thresholds[fits]
        return Coefficients(
            self.columns, self.beta[:, fits], *picked, self.cause, None, self.bottom, cuts
        )

    @property
    def converged(self) -> int:
        """How many fits come before the first failure."""
        return int(self.status.nonzero()[0][0]) if self.status.any() else len(self)

    @property
    def used(self) -> NDArray[np.bool_]:
        """[column, fit]: whether any output has a non-zero coefficient."""
        several = self.beta.shape[2] > 1
        return np.asarray(self.beta.any(axis=2) if several else self.beta[:, :, 0] != 0)

    def df(self, is_pooled: NDArray[np.bool_]) -> Indices:
        """How many columns each fit uses, pooled levels aside."""
        return self.used[~is_pooled[self.columns]].sum(axis=0)

    def on(self, columns: Indices) -> Floats:
        """`beta` over a superset of the columns."""
        if len(columns) == len(self.columns):
            return self.beta
        beta = np.zeros((len(columns), *self.beta.shape[1:]))
        beta[np.searchsorted(columns, self.columns)] = self.beta
        return beta

    def blend(self, refit: Coefficients | None, gamma: float) -> Coefficients:
        """The relaxed fit: gamma of these coefficients, and the rest from their refit."""
        if gamma == 1 or refit is None:
            return self
        columns, cuts = np.union1d(self.columns, refit.columns), refit.thresholds
        if gamma and self.thresholds is not None and cuts is not None:  # some may be infinite
            cuts = gamma * self.thresholds + (1 - gamma) * cuts
        return replace(
            self,
            columns=columns,
            beta=gamma * self.on(columns) + (1 - gamma) * refit.on(columns),
            intercepts=gamma * self.intercepts + (1 - gamma) * refit.intercepts,
            thresholds=cuts,
            loss=np.full(len(self), np.nan),
            status=np.where(self.status, self.status, refit.status),
            cause=self.cause or refit.cause,
        )

    def eta(
        self, design: Design, offset: Floats | None, rows: Indices | None, team: Team
    ) -> Floats:
        """eta[fit, output, row]. `offset` is over all rows of the design.

        An ordinal fit's outputs are the link, and then the link less each threshold.
        """
        fits, outputs = self.intercepts.shape
        b = np.ascontiguousarray(self.beta).reshape(len(self.columns), fits * outputs)
        eta = design.link(self.columns, b, rows, team)
        eta = eta.reshape(fits, outputs, eta.shape[1])
        eta += self.intercepts[:, :, None]
        if offset is not None:
            eta += (offset if rows is None else offset[rows]).T
        if self.thresholds is not None:
            eta = eta - np.pad(self.thresholds, [(0, 0), (1, 0)])[:, :, None]
        return eta
