"""The records of a cross-validation, plain and nested."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy.design import Spec
from glmpy.errors import GlmpyError
from glmpy.model.coefficients import STATUS_NAMES, Coefficients
from glmpy.model.fitted import FittedModel
from glmpy.model.path import RIDGE_ALPHA, FittedPath, Record
from glmpy.model.quantiles import Candidate, Quantiles
from glmpy.model.selection import CLEAR, TIE, Choice, Curve, pooled, select
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.checks import choice, fraction

RULES = ("min", "1se", "sparsest", "lambda.min", "lambda.1se")
SAME_ALPHA = 1e-9  # so that 0.3 finds the alpha of a grid made by arithmetic
_BELOW_TOP = 1 - 1e-9  # of lambda_max: a grid that starts lower than rounding explains


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each alpha and fold, eta[gamma, lambda, output, row] of the fold's `rows`.

    For Cox, one more row at the end is the mean link of the fold's training rows.
    """

    kept: NDArray[np.bool_] | None
    rows: list[Indices]
    eta: dict[float, list[Floats]]


@dataclass(frozen=True, eq=False)
class OuterFold:
    """eta[output, row] of the `rows` that a whole tuning never saw, laid out as in `HeldOut`."""

    rows: Indices
    repeat: int
    eta: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Record):
    """Each alpha's path on all rows and its held-out losses, and what they select."""

    measure: str
    curves: tuple[Curve, ...]
    fits: Mapping[float, FittedPath]
    fold_labels: list[Any]
    fold_repeats: list[int]
    failures: list[str]
    # These come from single rows or hold the user's code, so they are never stored.
    foldid: NDArray[Any] | None = None
    held_out: HeldOut | None = None
    penalties: PenaltySpec | None = None  # before any of them were learnt
    splits: Sequence[Any] | None = None  # the folds, as the solver takes them
    source: Any = None  # with `held_out`, the input: any of its columns may be calibrated by
    # The best model's importances, [term, output], noted as its rows are left behind.
    spreads: Floats | None = None
    # Of out-of-fold residuals. A candidate's are added when they are first needed.
    quantiles: dict[Candidate, Quantiles] = field(default_factory=dict)

    def without_data(self) -> Self:
        """The tuning as it is stored. A relaxed Cox model gives curves at the gammas tuned over."""
        fits = {alpha: fit.without_data(self.curves[0].gammas) for alpha, fit in self.fits.items()}
        gone: Any = dict.fromkeys(["foldid", "held_out", "penalties", "splits", "source"])
        return replace(self, fits=fits, **gone)

    @cached_property
    def best(self) -> Choice:
        best = select(self.curves)
        assert best is not None
        return best

    @property
    def alpha(self) -> float:
        return self.best.alpha

    @property
    def alphas(self) -> tuple[float, ...]:
        return tuple(self.fits)

    @property
    def lambda_min(self) -> float:
        return self.best.lambda_

    @property
    def lambda_1se(self) -> float:
        return self.choose("1se").lambda_

    @property
    def gamma_min(self) -> float:
        return self.best.gamma

    @property
    def gamma_1se(self) -> float:
        return self.choose("1se").gamma

    @property
    def fit(self) -> FittedPath:
        return self.fits[self.alpha]

    @property
    def feature_names(self) -> list[str]:
        return self.fit.feature_names

    @property
    def pooled_sd(self) -> dict[str, float]:
        """As learnt from all rows."""
        return self.fit.pooled_sd

    @property
    def nobs(self) -> int:
        return self.fit.nobs

    @property
    def passes(self) -> int | None:
        """How many times streamed data has been read; None if it was in memory."""
        return self.fit.passes

    @property
    def results(self) -> pl.DataFrame:
        frames = []
        for curve in self.curves:
            fit, first = self.fits[curve.alpha], curve.lambdas[:1].sum()
            top = fit.training.lasso_max / max(curve.alpha, RIDGE_ALPHA) or first or 1
            columns = {
                "alpha": curve.alpha,
                "lambda": curve.lambdas,
                **({} if fit.refits is None else {"gamma": np.array(curve.gammas)[:, None]}),
                "lambda_fraction": curve.lambdas / top,
                "cvm": curve.estimates[0],
                "cvsd": curve.estimates[1],
                "nonzero": np.append(fit.df, np.full(len(curve.lambdas) - len(fit.df), np.nan)),
                "status": curve.status,
            }
            frames.append(_frame(curve.status.shape, columns))
        return pl.concat(frames).cast({"nonzero": pl.Int64})

    @property
    def fold_results(self) -> pl.DataFrame:
        # No Polars query makes this frame, since one can hang in a forked process.
        frames, repeats, relaxed = [], self.fold_repeats, self.fit.refits is not None
        for curve in self.curves:
            used = np.flatnonzero(curve.weights)
            columns = {
                "alpha": curve.alpha,
                "lambda": curve.lambdas[:, None],
                **({"gamma": np.array(curve.gammas)[:, None, None]} if relaxed else {}),
                **({"repeat": np.array(repeats)[used]} if max(repeats) else {}),
                "fold": used,
                "weight": curve.weights[used],
                "loss": curve.losses[used].transpose(1, 2, 0),
                "status": curve.statuses[used].transpose(1, 2, 0),
            }
            frames.append(_frame((*curve.status.shape, len(used)), columns))
        frame = pl.concat(frames)
        return pl.DataFrame(
            frame.to_dict() | {"fold": pl.Series(self.fold_labels).gather(frame["fold"])}
        )

    @property
    def at_edge(self) -> tuple[float, ...]:
        def at_top(curve: Curve) -> bool:
            fit = self.fits[curve.alpha]
            below_null = len(curve.lambdas) > 1 and curve.lambdas[0] < fit.lambda_max * _BELOW_TOP
            first = curve.best is not None and curve.best.index == 0
            return (
                first and below_null and fit.options.lambdas is not None and curve.falls_into(0, 1)
            )

        def at_bottom(curve: Curve) -> bool:
            return curve.falling_at_end and curve.lambdas[-1] > 0

        return tuple(curve.alpha for curve in self.curves if at_bottom(curve) or at_top(curve))

    def _curve(self, alpha: float | None) -> Curve:
        wanted = self.alpha if alpha is None else fraction("alpha", alpha)
        for curve in self.curves:
            if abs(curve.alpha - wanted) <= SAME_ALPHA:
                return curve
        raise GlmpyError(f"alpha={alpha!r} was not fitted. The alphas are {self.alphas}.")

    def choose(self, s: str = "min", alpha: float | None = None) -> Choice:
        """The candidate that a rule selects: its `alpha`, `lambda_`, `gamma`, `cvm` and `cvsd`.

        Examples
        --------
        >>> import glmpy
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> cv.choose("1se").cvm <= cv.choose("min").cvm + cv.choose("min").cvsd
        True
        """
        rule, curve = choice("s", s, RULES).removeprefix("lambda."), self._curve(alpha)
        if curve.best is None:
            cause = (
                "failed; see summary()" if len(curve.lambdas) else "has more features than dfmax"
            )
            raise GlmpyError(f"Every fit at alpha={curve.alpha:g} {cause}.")
        if rule == "min":
            return curve.best
        limit = curve.one_se_limit(curve.best)
        if rule == "1se":
            return curve.largest_within(limit)
        return self._sparsest(self.curves if alpha is None else [curve], limit)

    def _sparsest(self, curves: Sequence[Curve], limit: float) -> Choice:
        """Of the candidates that cost at most `limit`, the best of those with the fewest terms."""
        found = []
        for curve in curves:
            fit = self.fits[curve.alpha]
            counts = terms_used(fit.spec, fit.path)[1].sum(axis=0)
            for blend, index in np.argwhere(curve.cost <= limit).tolist():
                rank = counts[index], curve.cost[blend, index], -curve.alpha, index, -blend
                found.append((rank, curve.choice(blend, index)))
        return min(found, key=lambda pair: pair[0])[1]

    def model_of(self, chosen: Choice) -> FittedModel:
        return self.fits[chosen.alpha].model_at([chosen.index], chosen.gamma)

    def compare_alphas(self) -> pl.DataFrame:
        """Each alpha's best model against the winner, on the same folds.

        `difference` is its `cvm` less the winner's, and `se` the standard error of the per-fold
        differences. It is `distinguishable` if the difference is over two standard errors.

        Examples
        --------
        >>> import glmpy
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> cv.compare_alphas().columns
        ['alpha', 'lambda', 'nonzero', 'cvm', 'cvsd', 'difference', 'se', 'distinguishable']
        """
        baseline, rows = self._curve(None).losses[:, self.best.blend, self.best.index], []
        relaxed = self.fit.refits is not None
        for curve in self.curves:
            row: dict[str, Any] = {"alpha": curve.alpha}
            if (best := curve.best) is not None:
                gaps = curve.losses[:, best.blend, best.index] - baseline
                difference, error = map(float, pooled(gaps, curve.weights, curve.overlap))
                row |= {"lambda": best.lambda_, **({"gamma": best.gamma} if relaxed else {})}
                row |= {"nonzero": int(self.fits[curve.alpha].df[best.index]), "cvm": best.cvm}
                row |= {"cvsd": best.cvsd, "difference": difference, "se": error}
                row["distinguishable"] = abs(difference) > CLEAR * error + TIE * abs(best.cvm)
            rows.append(row)
        return pl.DataFrame(rows, infer_schema_length=None)


@dataclass(frozen=True, eq=False, repr=False)
class Nesting(Record):
    """The losses on the outer folds, beside the tuning on all rows."""

    cvm: float
    cvsd: float
    null_cvm: float
    s: str
    results: pl.DataFrame
    tuned: Tuning
    held_out: list[OuterFold] | None = None
    source: Any = None  # as in `Tuning`

    def without_data(self) -> Self:
        return replace(self, held_out=None, source=None)


def _frame(shape: tuple[int, ...], columns: dict[str, Any]) -> pl.DataFrame:
    flat = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    status = pl.Series(STATUS_NAMES).gather(flat["status"])
    return pl.DataFrame(flat | {"status": status}, nan_to_null=True)


def terms_used(spec: Spec, fits: Coefficients) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The terms that some fit uses, and used[term, fit]."""
    terms, first = np.unique(spec.term_of[fits.columns], return_index=True)
    return terms, np.logical_or.reduceat(fits.used, first) if len(terms) else fits.used
