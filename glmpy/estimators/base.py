"""What the estimators take from scikit-learn, or from `standalone` without it."""

from __future__ import annotations

from typing import TYPE_CHECKING

__all__ = [
    "BaseEstimator",
    "ClassifierMixin",
    "NotConverged",
    "RegressorMixin",
    "check_classification_targets",
    "check_is_fitted",
    "column_or_1d",
    "validate_data",
]

from glmpy import errors

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError:
    if not TYPE_CHECKING:
        from glmpy.estimators.standalone import (
            BaseEstimator,
            ClassifierMixin,
            RegressorMixin,
            check_classification_targets,
            check_is_fitted,
            column_or_1d,
            validate_data,
        )

        ConvergenceWarning = UserWarning


class NotConverged(errors.ConvergenceWarning, ConvergenceWarning):
    """Caught by a filter on either library's ConvergenceWarning."""
