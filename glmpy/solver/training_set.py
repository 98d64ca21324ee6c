"""One training set, standardized, with its null fit."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glmpy.errors import GlmpyError
from glmpy.families.base import Start
from glmpy.matrix.layout import Columns
from glmpy.model.coefficients import OK, Coefficients, Links
from glmpy.newton._certificate import Certificate
from glmpy.penalty._penalty import Penalty, PenaltyKind
from glmpy.penalty.spec import PenaltySpec, Pooling
from glmpy.runtime.arrays import Floats, Indices
from glmpy.solver.problem import Problem, Split

_FAR = 300  # standard deviations; centring from further off loses over 5 of a square's digits
_CONSTANT = 2e-15  # of its mean: a column whose sd is smaller varies only by rounding error
_LEADING = 0.02  # of the fastest column's speed: a slower one only follows the others
_STEP_SD = 0.5  # that of a step at the median, so that a jump in a thin tail is no cheaper


def far_from_zero(stored: Floats, variance: Floats, mean: Floats) -> bool:
    """Whether some column, whose `mean` is `stored` less its shift, has lost digits to that."""
    distance = np.abs(stored)
    is_constant = (variance == 0) & (distance <= 8 * np.abs(mean))
    return bool(((distance > _FAR * np.sqrt(variance)) & ~is_constant).any())


@dataclass(eq=False)
class TrainingSet:
    """Arrays over columns are over the stored ones. The route that made it fills it in, once."""

    problem: Problem
    columns: Columns
    split: Split
    weight: float  # of the training rows
    rows: int  # those with weight
    mean: Floats
    variance: Floats
    w: Floats | None = None  # summing to 1
    data: Any = None  # whatever else the route's objective needs
    prepared: Any = None  # what one job found and later ones can use, until the penalties change
    visible: Any = True  # to the loss, for each column; Cox's sees only differences in a risk set

    far: bool = False  # other rows chose how the columns are stored, and it does not suit these
    offset_size: float = 0.0  # its root mean square

    # For least squares and `location` families the solver sees (y - offset - y_shift) / y_scale.
    y_shift: Floats | None = None
    y_scale: Floats | None = None
    ridge_divisor: float = 1.0
    eta_unit: float | None = None  # for a `location` family, the response's spread

    status: int = OK
    cause: str = ""
    penalties: PenaltySpec = field(init=False)
    penalty: Penalty = field(init=False)
    sums: Floats = field(init=False)  # the family's, from which it starts
    kind: PenaltyKind | None = None  # unless it is the elastic net
    stiffness: float = 1.0
    separable: bool = False
    null: Floats = field(init=False)  # [output, column]: intercepts and unpenalized columns
    null_loss: float = np.nan  # with the intercepts alone
    largest_gradient: float = 0.0  # the largest at the null fit
    unit_gradient: float = 0.0  # the same, were every column of unit size
    lasso_max: float = 0.0  # lambda_max(1)

    def begin_at(self, start: Start) -> None:
        self.null = np.zeros((len(start.intercepts), self.columns.p))
        self.null[:, 0], self.stiffness, self.separable = start

    def scale_response(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Set and return `y_shift` and `y_scale`, from the moments of y - offset."""
        options, several = self.problem.options, self.problem.family.response_kind == "multi"
        self.y_shift = mean * self.problem.intercept
        spread = np.sqrt(variance + (mean - self.y_shift) ** 2)
        if not np.isfinite(spread).all():
            raise GlmpyError("The response is too large to square in float64. Rescale it.")
        spread[spread == 0] = 1
        self.y_scale = spread if several and options.standardize_response else np.ones(len(mean))
        wanted = options.standardize_response
        if not several and (options.standardize if wanted is None else wanted):
            self.ridge_divisor = float(spread[0])
        self.begin_at(Start(np.zeros(len(mean)), 1.0))
        return self.y_shift, self.y_scale

    def standardize(self) -> None:
        """Set `centre`, `scale` and `unit`, the root mean square of each standardized column."""
        problem = self.problem
        self.centre = self.mean if problem.intercept else -self.columns.shift
        self.sd = np.sqrt(self.variance)
        # Such as shares that sum to 1: scaling up their rounding error would fit noise.
        self.sd[self.sd <= _CONSTANT * np.abs(self.mean + self.columns.shift)] = 0
        size = self.sd if problem.intercept else np.hypot(self.sd, self.mean - self.centre)
        if not size.max() < np.inf:
            name = self.names(np.flatnonzero(~np.isfinite(size)))
            raise GlmpyError(f"The values of {name} are too large to square in float64. Rescale.")
        varies = (size > 0) & self.visible
        self.scale = varies.astype(float)
        if problem.options.standardize:
            self.scale /= np.where(varies, self._divisors(size), 1)
        self.unit = np.where(varies, size * self.scale, 1)
        self.scale[0] = problem.intercept

    def _divisors(self, size: Floats) -> Floats:
        # Without an intercept a constant column stands in for one, and is scaled by its value.
        divisors = np.where(self.sd > 0, self.sd, size)
        for own, term in self.problem.data.spec.fused:
            if term.steps[0].indicators:
                stored = self.columns.stored_index(np.arange(own.start, own.stop))
                divisors[stored[stored > 0]] = _STEP_SD
        return divisors

    def penalize(self, penalties: PenaltySpec) -> None:
        self.penalties, self.prepared = penalties, None
        factors = self.columns.stored(penalties.factors, 0)
        kept = factors < np.inf
        self.usable_scale = self.scale * kept
        self.pooling = self._pool(penalties.pooling) if self.problem.data.spec.pooled else None
        self.limits: tuple[Floats, ...] = ()
        if penalties.lower is not None and penalties.upper is not None:
            y_scale = np.ones(self.problem.outputs) if self.y_scale is None else self.y_scale
            per_unit = np.outer(y_scale, np.where(self.scale > 0, self.scale, 1))
            lower, upper = (penalties.lower, -np.inf), (penalties.upper, np.inf)
            self.limits = tuple(self.columns.stored(*limit) / per_unit for limit in (lower, upper))
        if penalties.groups is None:
            self.blocks: tuple[Indices, ...] = ()
            self.l1 = self.l2 = np.where(kept, factors, 1)
        else:
            self._group(penalties.groups, penalties.factors)
        l2, tied = self.l2 / self.ridge_divisor, self.problem.family.tied
        self.penalty = self.penalty_with(self.l1, l2, tied, self.blocks, self.kind)

    def _pool(self, pooling: Pooling | None) -> Floats:
        """Each column's ridge weight at every lambda. Levels with no sd, or none yet, stay at 0."""
        spec = self.problem.data.spec
        variances = (
            np.where(spec.is_pooled, 0, np.inf) if pooling is None else pooling.variances(spec)
        )
        variances = self.columns.stored(variances, np.inf)
        self.usable_scale[variances == 0] = 0
        return self.usable_scale**2 / (self.weight * np.where(variances > 0, variances, 1))

    def _group(self, groups: Indices, factors: Floats) -> None:
        kept = factors < np.inf
        sizes = np.bincount(groups, kept)
        means = np.where(sizes > 0, np.bincount(groups, np.where(kept, factors, 0)), 1)
        self.l2 = np.concatenate([[0], means / np.maximum(sizes, 1)])
        self.l1 = self.l2 * np.sqrt(np.concatenate([[1], np.maximum(sizes, 1)]))
        self.block_of = self.columns.stored(groups + 1, 0)
        members = np.argsort(self.block_of, kind="stable")
        self.blocks = np.searchsorted(self.block_of[members], np.arange(len(self.l1) + 1)), members

    def penalty_with(
        self,
        l1: Floats,
        l2: Floats,
        tied: bool,
        blocks: tuple[Indices, ...] = (),
        kind: PenaltyKind | None = None,
    ) -> Penalty:
        standardization = self.centre, self.usable_scale, self.unit
        limits = self.limits or (None, None)
        floating = self.problem.family.response_kind == "classes" and not tied
        arguments: Any = *standardization, l1, l2, *limits, *(blocks or (None, None)), floating
        arguments += kind, self.pooling
        return Penalty(self.problem.outputs, tied, *arguments)

    def for_refits(self) -> Penalty:
        """One in which each column is a block, so that a refit can free any of them."""
        ones = np.minimum(np.arange(self.columns.p, dtype=float), 1)
        return self.penalty_with(ones, ones, tied=self.problem.family.least_squares)

    def take_gradient(self, gradient: Floats) -> None:
        """From the gradient at the null fit: the size of tolerances, and lambda_max."""
        size = np.abs(gradient) * ((self.l1[self.block_of] if self.blocks else self.l1) > 0)
        self.largest_gradient, self.unit_gradient = (
            float(size.max()),
            float((size / self.unit).max()),
        )
        if self.limits:
            size *= np.where(gradient > 0, self.limits[0] < 0, self.limits[1] > 0)
        noise = (
            1e-13 * np.sqrt(2 * self.null_loss * self.stiffness) if self.null_loss > 0 else np.inf
        )
        if self.unit_gradient < noise:
            self.largest_gradient = self.unit_gradient = self.lasso_max = 0
            return  # only rounding error is left to explain
        self.lasso_max = self.penalty.lasso_max(np.ascontiguousarray(size))

    @property
    def column_l2(self) -> Floats:
        return self.l2[self.block_of] if self.blocks else self.l2

    @property
    def ridge_scale(self) -> Floats:
        """What makes each penalized column's factor 1. It is 0 for the others."""
        factors = self.column_l2
        return self.usable_scale / np.sqrt(np.where(factors > 0, factors, np.inf))

    @property
    def free_columns(self) -> Indices:
        """The usable ones with no penalty, apart from the intercept."""
        return 1 + np.flatnonzero(((self.column_l2 == 0) & (self.usable_scale > 0))[1:])

    @property
    def rounding(self) -> float:
        """The size of what eta holds beside the coefficients' part, which for exp is at least 1."""
        family = self.problem.family
        return 0.0 if family.least_squares else family.exponential + self.offset_size

    def certificate(self) -> Certificate:
        """Before `take_gradient` it is that of the null fit, which has only the floor."""
        centred = self.w is None and self.problem.family.least_squares
        distance = 0 if centred else (np.abs(self.centre) * self.scale / self.unit).max()
        sizes = self.largest_gradient, self.unit_gradient, self.stiffness, self.rounding
        columns = 1 + distance, self.unit.max()
        return Certificate(self.problem.options.tol, *sizes, self.rows, *columns, self.eta_unit)

    @property
    def widest(self) -> float:
        """The most by which a group's norm can exceed its largest column's."""
        return float(np.sqrt(np.diff(self.blocks[0]).max())) if self.blocks else 1.0

    def lambda_max(self, alpha: float) -> float:
        return self.lasso_max / alpha if alpha else np.inf

    def null_fit(self) -> Coefficients:
        stored, unknown = (
            np.flatnonzero(self.null.any(axis=0) | (np.arange(self.columns.p) == 0)),
            np.full(1, np.nan),
        )
        values = self.null.T[stored, None]
        return self.to_user((stored, values, unknown, unknown, np.zeros(1, np.int8)), True)

    def names(self, stored: Indices) -> str:
        names = self.problem.data.spec.feature_names
        shown = ", ".join(repr(names[j]) for j in self.columns.user_index(stored[:6]).tolist())
        return shown + (f" and {len(stored) - 6} more" if len(stored) > 6 else "")

    def fastest(self, speed: Floats) -> str:
        """The names of the columns that lead a fit on its way to infinity."""
        speed = speed[1:]
        count = np.count_nonzero(speed > _LEADING * speed.max(initial=0))
        return self.names(np.argsort(-speed)[:count] + 1) or "the offset"

    def to_user(self, results: tuple[Any, ...], free: Any, cause: str = "") -> Coefficients:
        """A sequence's results in the user's terms. `free` marks the unpenalized fits."""
        stored, values, loss, kkt, status = results
        stored, beta, intercepts = stored[1:], values[1:], values[0]
        if self.problem.family.response_kind == "classes":
            self._centre_classes(stored, beta, free)
        if self.y_scale is not None and self.problem.outputs > 1:
            values *= self.y_scale
        shift = self.columns.shift[stored]
        if shift.any():
            intercepts -= np.dot(shift, beta.reshape(len(shift), -1)).reshape(intercepts.shape)
        if self.y_shift is not None:
            intercepts += self.y_shift
        if not (self.problem.family.has_intercept and self.problem.intercept):
            intercepts[:] = 0
        elif self.problem.family.response_kind == "classes":
            intercepts -= intercepts.mean(axis=1, keepdims=True)
        columns = self.columns.user_index(stored)
        if self.columns.order is not None and (np.diff(columns) < 0).any():
            order = np.argsort(columns)
            columns, beta = columns[order], beta[order]
        if self.penalties.lower is not None and self.penalties.upper is not None:
            lower, upper = self.penalties.lower[columns], self.penalties.upper[columns]
            beta = np.clip(beta, lower[:, None, None], upper[:, None, None])  # against rounding
        return Coefficients(columns, beta, intercepts, loss, kkt, status, cause)

    def with_links(self, end: Coefficients, eta: Floats) -> Coefficients:
        """The end of a run, with the solver's eta[fit, output, row] for the whole of it."""
        if self.y_shift is not None and self.y_scale is not None:
            offset = self.problem.dataset.offset
            eta *= self.y_scale[:, None]
            eta += self.y_shift[:, None] + (0 if offset is None else offset.T)
        return replace(end, links=Links(eta, np.pad(end.status, (len(eta) - len(end), 0))))

    def _centre_classes(self, stored: Indices, beta: Floats, free: Any) -> None:
        """Where no penalty or limit settles the level of a feature's coefficients, make it 0."""
        loose = (self.l1[self.block_of[stored] if self.blocks else stored] == 0)[:, None] | free
        if self.limits:
            loose &= (np.isinf(self.limits[0][0, stored]) & np.isinf(self.limits[1][0, stored]))[
                :, None
            ]
        if loose.any():
            beta -= beta.mean(axis=2, keepdims=True) * loose[:, :, None]

    def from_user(self, fit: Coefficients, index: int = -1) -> Floats:
        """One fit as start[output, stored column]."""
        start = np.zeros_like(self.null)
        start[:, self.columns.stored_index(fit.columns)] = fit.beta[:, index].T
        start[:, 0] = 0
        start[:, 0] = fit.intercepts[index] + start @ self.columns.shift
        if self.y_shift is not None and self.y_scale is not None:
            start[:, 0] -= self.y_shift
            start /= self.y_scale[:, None]
        return start
