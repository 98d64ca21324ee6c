"""Frames and counts over all of a tuning's candidates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy.design import Spec
from glmpy.model.coefficients import STATUS_NAMES, Coefficients
from glmpy.model.path import RIDGE_ALPHA, FittedPath
from glmpy.model.selection import CLEAR, TIE, Choice, Curve, pooled

Fits = Mapping[float, FittedPath]


def _frame(shape: tuple[int, ...], columns: dict[str, Any]) -> pl.DataFrame:
    flat = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    status = pl.Series(STATUS_NAMES).gather(flat["status"])
    return pl.DataFrame(flat | {"status": status}, nan_to_null=True)


def candidates(curves: Sequence[Curve], fits: Fits) -> pl.DataFrame:
    frames = []
    for curve in curves:
        fit, first = fits[curve.alpha], curve.lambdas[:1].sum()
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


def by_fold(
    curves: Sequence[Curve], labels: list[Any], repeats: list[int], relaxed: bool
) -> pl.DataFrame:
    """No Polars query makes this frame, since one can hang in a forked process."""
    frames = []
    for curve in curves:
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
    return pl.DataFrame(frame.to_dict() | {"fold": pl.Series(labels).gather(frame["fold"])})


def against_winner(curves: Sequence[Curve], fits: Fits, winner: Curve) -> pl.DataFrame:
    assert winner.best is not None
    baseline, rows = winner.losses[:, winner.best.blend, winner.best.index], []
    relaxed = fits[winner.alpha].refits is not None
    for curve in curves:
        row: dict[str, Any] = {"alpha": curve.alpha}
        if (best := curve.best) is not None:
            gaps = curve.losses[:, best.blend, best.index] - baseline
            difference, error = map(float, pooled(gaps, curve.weights, curve.overlap))
            row |= {"lambda": best.lambda_, **({"gamma": best.gamma} if relaxed else {})}
            row |= {"nonzero": int(fits[curve.alpha].df[best.index]), "cvm": best.cvm}
            row |= {"cvsd": best.cvsd, "difference": difference, "se": error}
            row["distinguishable"] = abs(difference) > CLEAR * error + TIE * abs(best.cvm)
        rows.append(row)
    return pl.DataFrame(rows, infer_schema_length=None)


def terms_used(spec: Spec, fits: Coefficients) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The terms that some fit uses, and used[term, fit]."""
    terms, first = np.unique(spec.term_of[fits.columns], return_index=True)
    return terms, np.logical_or.reduceat(fits.used, first) if len(terms) else fits.used


def sparsest(curves: Sequence[Curve], fits: Fits, limit: float) -> Choice:
    """The candidate with the fewest terms among those that cost at most `limit`; then the best."""
    found = []
    for curve in curves:
        fit = fits[curve.alpha]
        counts = terms_used(fit.spec, fit.path)[1].sum(axis=0)
        for blend, index in np.argwhere(curve.cost <= limit).tolist():
            rank = counts[index], curve.cost[blend, index], -curve.alpha, index, -blend
            found.append((rank, curve.choice(blend, index)))
    return min(found, key=lambda pair: pair[0])[1]
