"""The few parts of scikit-learn's interface that the estimators need when it is absent."""

from __future__ import annotations

import inspect
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from glmpy.errors import GlmpyError
from glmpy.frames.convert import column_names, is_frame
from glmpy.frames.tables import MatrixTable
from glmpy.runtime.checks import choice


class BaseEstimator:
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        for name, value in params.items():
            setattr(self, choice("A parameter", name, list(self.get_params())), value)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        pairs = ((name, repr(value)) for name, value in self.get_params().items())
        changed = [f"{name}={text}" for name, text in pairs if text != repr(defaults[name].default)]
        return f"{type(self).__name__}({', '.join(changed)})"


class RegressorMixin:
    def score(self: Any, X: Any, y: ArrayLike, sample_weight: Any = None) -> float:
        """R^2, averaged over the columns of y."""
        predicted = self.predict(X)
        predicted = predicted.reshape(len(predicted), -1)
        actual = np.asarray(y, float).reshape(predicted.shape)
        left, total = (
            np.average((actual - guess) ** 2, axis=0, weights=sample_weight)
            for guess in (predicted, np.average(actual, axis=0, weights=sample_weight))
        )
        return float(np.mean(1 - np.divide(left, total, out=1.0 * (left > 0), where=total > 0)))


class ClassifierMixin:
    def score(self: Any, X: Any, y: ArrayLike, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        return float(np.average(self.predict(X) == column_or_1d(y), weights=sample_weight))


def check_is_fitted(estimator: Any) -> None:
    if not hasattr(estimator, "coef_"):
        raise GlmpyError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


def check_classification_targets(y: NDArray[Any]) -> None:
    if y.dtype.kind == "f" and (y != y.round()).any():
        raise GlmpyError("y must hold class labels, but it has fractions or NaN.")


def column_or_1d(y: ArrayLike, warn: bool = False) -> NDArray[Any]:
    values = np.asarray(y)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise GlmpyError(f"y must have one value for each row, got shape {values.shape}.")
    return values.ravel()


def validate_data(
    estimator: Any,
    X: Any,
    *,
    reset: bool,
    skip_check_array: bool = False,
    ensure_all_finite: bool = True,
    **formats: Any,
) -> Any:
    """X as a matrix, with its names and width noted if `reset` and else checked."""
    names = column_names(X) if is_frame(X) else None
    if not skip_check_array:
        if names is None and np.ndim(X) != 2:
            raise GlmpyError(f"X must be rows by features, got shape {np.shape(X)}.")
        X = MatrixTable.of(X, "X").block
        if ensure_all_finite and not np.isfinite(X.data if scipy.sparse.issparse(X) else X).all():
            raise GlmpyError("X contains NaN or infinity.")
    width = X.shape[1] if names is None else len(names)
    if reset:
        estimator.n_features_in_ = width
        vars(estimator).pop("feature_names_in_", None)
        if names is not None:
            estimator.feature_names_in_ = np.array(names, object)
    elif width != estimator.n_features_in_:
        raise GlmpyError(f"X has {width} features, but the fit has {estimator.n_features_in_}.")
    elif names is not None and names != list(getattr(estimator, "feature_names_in_", names)):
        raise GlmpyError("The columns of X must be those passed to fit, in the same order.")
    return X
