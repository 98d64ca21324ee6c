"""Arguments checked as scikit-learn's users expect."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import validate_data

from glmpy.design.response import no_order
from glmpy.errors import GlmpyError, warn
from glmpy.frames.convert import TEXT, category_order, is_unordered, to_columns
from glmpy.frames.factors import Distinct
from glmpy.runtime.arrays import Floats, Indices, is_float_matrix

_GRAM_ERROR = 1e-3  # of its size: far above float32's rounding error


def matrix(estimator: Any, X: Any, *, reset: bool, finite: bool) -> Any:
    """X as an array or a sparse matrix of floats. Without `finite`, no pass is made over it."""
    if reset and not finite and is_float_matrix(X):  # `validate_data` takes as long as a small fit
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = X.shape[1]
        return X
    return validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse=("csc", "csr"),
        dtype=(np.float64, np.float32),
        ensure_all_finite=finite,
    )


def check_gram(gram: Any, X: Any, weights: Floats, intercept: bool) -> None:
    """`precompute` is not used, but one that is not X'WX shows that another fit was meant."""
    if np.shape(gram) != (X.shape[1],) * 2:
        raise GlmpyError(
            f"precompute must be True, False or a Gram matrix of order {X.shape[1]}, got {gram!r}"
        )
    gram, weights = np.asarray(gram), weights / weights.mean()
    if intercept and not np.allclose(weights @ X / len(weights), 0):
        warn(
            "Gram matrix was provided but X was centered to fit intercept: recomputing Gram matrix."
        )
        return
    probe = np.linspace(1, 2, X.shape[1])
    error = np.abs(gram @ probe - (weights * (X @ probe)) @ X)
    if not (error <= _GRAM_ERROR * np.abs(gram) @ probe).all():
        raise GlmpyError("The Gram matrix in precompute did not pass validation: it is not X'WX.")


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
