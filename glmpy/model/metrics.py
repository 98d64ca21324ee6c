"""Measures of predictions against held-out outcomes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmpy.design import Dataset, Design, Response
from glmpy.design.survival import competes
from glmpy.errors import GlmpyError
from glmpy.families.base import BaseFamily
from glmpy.losses._cox import concordant_pairs
from glmpy.model.coefficients import Coefficients, Links
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.checks import choice

RowLoss = Callable[[Floats, Floats], Any]

_CACHED = 2**17  # links in a block that stays in the processor's cache
_FEWEST_ROWS = 256  # in a block, lest calls cost more than arithmetic
_MOST_LINKS = 2**22  # held at once where a measure needs all rows together
_TIE = 1e-12  # relative; BLAS gives equal rows links that differ by less
_NO_PAIRS = 1e-14  # of the squared weight: what rounding leaves when no pair is comparable
_LABELS = {
    "mse": "mean squared error",
    "mae": "mean absolute error",
    "class": "misclassification rate",
    "check": "check loss",
    "huber": "Huber loss",
    "auc": "AUC",
    "C": "concordance",
}


@dataclass(frozen=True)
class Measure:
    name: str
    function: RowLoss | None = None  # a user's own

    @classmethod
    def checked(cls, family: BaseFamily, type_measure: str | RowLoss | None) -> Measure:
        if callable(type_measure):
            return cls(getattr(type_measure, "__name__", "loss").strip("<>"), type_measure)
        if type_measure is None:
            return cls(family.measures[0])
        return cls(
            choice(f"type_measure for the {family.label} family", type_measure, family.measures)
        )

    @property
    def label(self) -> str:
        if self.function is not None:
            return "custom loss" if self.name == "lambda" else self.name
        return _LABELS.get(self.name, self.name)

    @property
    def ranks(self) -> bool:
        """Whether it compares pairs of rows. Such a measure is maximized."""
        return self.function is None and self.name in ("auc", "C")

    def is_squared_error(self, family: BaseFamily) -> bool:
        return self.function is None and family.least_squares and self.name != "mae"

    def totals(
        self,
        family: BaseFamily,
        data: Dataset,
        design: Design,
        rows: Indices,
        fits: Coefficients | Links,
        team: Team,
    ) -> Floats:
        """For each fit, the measure over `rows` times their weight."""
        rows = rows[data.weights[rows] > 0]
        outputs, result = data.spec.outcome.width, np.zeros(len(fits))
        if self.ranks or not family.rowwise or self.function is not None:
            row_step = max(len(rows), 1)
        else:
            row_step = max(_CACHED // (outputs * max(len(fits), 1)), _FEWEST_ROWS)
        fit_step = max(_MOST_LINKS // (outputs * row_step), 1)
        for first_row in range(0, len(rows), row_step):
            some = rows[first_row : first_row + row_step]
            strata = None if data.response.strata is None else data.response.strata[some]
            response, w = Response(data.response.y[some], strata), data.weights[some]
            for first in range(0, len(fits), fit_step):
                part = slice(first, first + fit_step)
                eta = fits[part].eta(design, data.offset, some, team)
                result[part] += self._totals(family, response, w, eta)
                team.check(30 * eta.size)
        return result

    def _totals(self, family: BaseFamily, response: Response, w: Floats, eta: Floats) -> Floats:
        y = response.y
        if self.function is not None:
            means = family.mean(eta)
            return np.array([w @ self._own(y, mu.T if len(mu) > 1 else mu[0]) for mu in means])
        if self.name == "auc":
            return w.sum() * auc(y, w, eta[:, 0])
        if self.name == "C":
            return w.sum() * concordance(response, w, eta[:, 0])
        if self.name == family.own_measure:
            return family.held_out_deviance(response, w, eta)
        if self.name == "class":
            return family.misclassified(y, eta) @ w
        with np.errstate(over="ignore"):
            error = (np.square if self.name == "mse" else np.abs)(family.errors(y, eta))
            return (error @ w).sum(axis=1) * family.error_copies

    def _own(self, y: Floats, mu: Floats) -> Floats:
        assert self.function is not None
        loss = np.asarray(self.function(y.copy(), mu), dtype=float)
        if loss.shape not in (mu.shape, mu.shape[:1]):
            raise GlmpyError(
                f"type_measure must return one loss for each row, but for {len(y)} rows it "
                f"returned the shape {loss.shape}."
            )
        if np.isnan(loss).any():
            raise GlmpyError("type_measure returned NaN for some rows.")
        return loss if loss.ndim == 1 else loss.sum(axis=1)


def auc(y: Floats, w: Floats, scores: Floats) -> Floats:
    """The chance that an event outranks a non-event; NaN without both. `y` may be proportions."""
    others, events = np.flatnonzero(y < 1), np.flatnonzero(y > 0)
    rows = np.concatenate([others, events])
    weights = w[rows] * np.concatenate([1 - y[others], y[events]])
    actions = np.repeat([1, 0], [len(others), len(events)])
    return _share_concordant(scores[:, rows], np.arange(len(rows)), actions, weights)


def concordance(response: Response, w: Floats, scores: Floats) -> Floats:
    """Harrell's C. An event is compared with its stratum's rows at risk that have none then.

    A row with a competing event stays at risk for ever, as it will never have this one.
    """
    (start, stop, event), strata = response.y.T[:3], response.strata
    stop = np.where(competes(response.y), np.inf, stop)
    everyone, events = np.arange(len(w)), np.flatnonzero(event)
    late, cleared = np.flatnonzero(start > -np.inf), everyone[: 0 if strata is None else None]
    rows = np.concatenate([late, everyone, events, cleared])
    times = np.concatenate([start[late], stop, stop[events], np.full(len(cleared), -np.inf)])
    actions = np.repeat([-1, 1, 0, 2], [len(late), len(w), len(events), len(cleared)])
    # At one time: late entrants leave, the censored join, events are compared, and then join.
    turn = np.r_[np.zeros(len(late)), 1 + 2 * event, np.full(len(events) + len(cleared), 2)]
    order = np.lexsort([turn, -times] if strata is None else [turn, -times, strata[rows]])
    return _share_concordant(scores, rows[order], actions[order], w)


def dense_ranks(links: Floats) -> Indices:
    """Ranks along each row. Values tie up to rounding error, which BLAS gives even equal inputs."""
    order = np.argsort(links, axis=1)
    ascending = np.take_along_axis(links, order, axis=1)
    ranks, count = np.zeros(links.shape, np.intp), links.shape[1]
    if count:
        quartiles = np.abs(ascending[:, [count // 4, 3 * count // 4]]).max(axis=1, keepdims=True)
        apart = np.diff(ascending) > _TIE * np.maximum(np.abs(ascending[:, 1:]), quartiles)
        np.put_along_axis(ranks, order[:, 1:], np.cumsum(apart, axis=1), axis=1)
    return ranks


def _share_concordant(scores: Floats, rows: Indices, actions: Indices, w: Floats) -> Floats:
    concordant, comparable = concordant_pairs(dense_ranks(scores), rows, actions.astype(np.int8), w)
    return concordant / comparable if comparable > _NO_PAIRS * w.sum() ** 2 else concordant * np.nan
