"""Arguments checked as scikit-learn's users expect."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glmpy.design.response import no_order
from glmpy.errors import GlmpyError
from glmpy.estimators.base import validate_data
from glmpy.frames.convert import TEXT, category_order, is_unordered, to_columns
from glmpy.frames.factors import Distinct
from glmpy.runtime.arrays import Indices


def matrix(estimator: Any, X: Any, *, reset: bool, finite: bool) -> Any:
    """X as an array or a sparse matrix of floats. Without `finite`, no pass is made over it."""
    return validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse=("csc", "csr"),
        dtype=(np.float64, np.float32),
        ensure_all_finite=finite,
    )


def target(estimator: Any, y: ArrayLike | None) -> NDArray[Any]:
    if y is None:
        name = type(estimator).__name__
        raise GlmpyError(f"{name} requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    if values.dtype.kind == "c":
        raise GlmpyError("Complex data not supported: y must be real.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise GlmpyError("Input y contains NaN or infinity.")
    if values.dtype == object and any(map(_is_missing, values.flat)):
        raise GlmpyError("Input y contains NaN or null.")
    return values


def ranks(y: Any, codes: Indices) -> Indices:
    """The place of each class in y's own order, given each row's class."""
    (column,) = to_columns("y", y)
    seen = Distinct.of(column, category_order(y))
    if is_unordered(y) or (seen.order is None and type(column.dtype) in TEXT):
        raise no_order("y")
    return seen.levels("y").codes(column, "y")[np.unique(codes, return_index=True)[1]]


def _is_missing(value: Any) -> bool:
    # A comparison with pandas' NA has no truth value.
    return value is None or type(value).__name__ == "NAType" or value != value


def weights(sample_weight: ArrayLike | None, n_rows: int) -> NDArray[np.float64] | None:
    """One number stands for every row."""
    if sample_weight is None:
        return None
    values = np.asarray(sample_weight, np.float64)
    if values.shape not in ((), (n_rows,)):
        raise GlmpyError(f"sample_weight has shape {values.shape}, but there are {n_rows} rows.")
    return values if values.ndim else np.full(n_rows, values)
