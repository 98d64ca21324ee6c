"""One Gaussian fit, in scikit-learn's words."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glmpy.design import Dataset, Reading, Response, read_data
from glmpy.errors import GlmpyError, warn
from glmpy.estimators import inputs
from glmpy.estimators.base import BaseEstimator, NotConverged, RegressorMixin, check_is_fitted
from glmpy.families import Gaussian
from glmpy.model.coefficients import Coefficients, failure
from glmpy.model.options import Options
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime.checks import flag, fraction, number, whole
from glmpy.solver.paths import attempt_path
from glmpy.solver.problem import Problem

_LOOSER = (1e-8, 1e-4, 1e-2, 0.5)  # tolerances to fall back on: scikit-learn always gives a fit


class ElasticNet(RegressorMixin, BaseEstimator):
    """Least squares with an elastic-net penalty of one strength, as in scikit-learn.

    It minimizes `mean((y - X @ coef - intercept)**2) / 2` plus
    `alpha * sum(l1_ratio * abs(coef) + (1 - l1_ratio) / 2 * coef**2)`. Nothing is standardized.
    `alpha` here is `glmnet`'s lambda, and `l1_ratio` is its alpha.

    Parameters
    ----------
    alpha : float
        The strength of the penalty.
    l1_ratio : float
        The mix: 1 is the lasso and 0 is ridge.
    fit_intercept : bool
    max_iter : int
        The sweeps of coordinate descent allowed. If they do not suffice, a `ConvergenceWarning`
        says so, and with what more sweeps or looser `tol` the coefficients were found.
    tol : float
        The bound on the KKT residual, as in `glmnet`.

    Attributes
    ----------
    coef_ : ndarray
        [targets x] features. Each column of y is fitted separately. float32 if X was.
    intercept_ : float or ndarray
    n_iter_ : int
        An upper bound on the sweeps taken: the limit under which the fit converged.
    n_features_in_ : int
    feature_names_in_ : ndarray
        If X was a frame.

    Examples
    --------
    >>> from glmpy import ElasticNet
    >>> X, y = [[1, 1], [-1, 1], [1, -1], [-1, -1]], [2, 0, 1, 1]
    >>> ElasticNet(alpha=0.25, l1_ratio=1).fit(X, y).coef_
    array([0.25, 0.  ])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = Options.tol,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to an array, a sparse matrix or a numeric frame. A missing value is an error.

        Examples
        --------
        >>> from glmpy import ElasticNet
        >>> ElasticNet(alpha=0).fit([[1], [2], [3]], [2, 4, 9], sample_weight=[1, 1, 0]).coef_
        array([2.])
        """
        strength = number("alpha", self.alpha, "finite and not negative", lambda x: 0 <= x < np.inf)
        mix = fraction("l1_ratio", self.l1_ratio)
        options = Options(
            lambdas=np.array([strength]),
            standardize=False,
            tol=number("tol", self.tol, "at least 0 and below 1", lambda x: 0 <= x < 1),
            maxit=whole("max_iter", self.max_iter, 1),
            progress=False,
        )
        X = inputs.matrix(self, X, reset=True, finite=False)
        y = inputs.target(self, y).astype(np.float64, copy=False)
        if y.ndim not in (1, 2) or not y.size:
            raise GlmpyError(f"y must be rows or rows by targets, got shape {y.shape}.")
        targets = np.ascontiguousarray(y.reshape(len(y), -1).T)
        data = self._read(X, targets[0], sample_weight)
        penalties = PenaltySpec(np.ones(X.shape[1]))
        coef, intercept = np.zeros((len(targets), X.shape[1]), X.dtype), np.zeros(len(targets))
        limits = []
        for k, values in enumerate(targets):
            rows = replace(data, response=Response(values))
            fit, limit = _solve(Problem(rows, Gaussian(), options, penalties), mix)
            coef[k, fit.columns], intercept[k] = fit.beta[:, 0, 0], fit.intercepts[0, 0]
            limits.append(limit)
        self.n_iter_ = max(limits)
        self.coef_ = coef if len(targets) > 1 else coef[0]
        self.intercept_ = intercept.astype(X.dtype)[slice(None) if y.ndim == 2 else 0]
        return self

    def _read(self, X: Any, y: NDArray[Any], sample_weight: ArrayLike | None) -> Dataset:
        intercept = flag("fit_intercept", self.fit_intercept)
        weights = inputs.weights(sample_weight, X.shape[0])
        try:
            return read_data(X, y, Reading("numeric", intercept, weights, na_action="raise"))
        except GlmpyError:
            # Reading finds a NaN in passing, but its advice is about options that are not here.
            inputs.matrix(self, X, reset=True, finite=True)
            raise

    def predict(self, X: Any) -> NDArray[Any]:
        """`X @ coef_.T + intercept_`.

        Examples
        --------
        >>> from glmpy import ElasticNet
        >>> ElasticNet(alpha=0).fit([[1], [2], [3]], [2, 4, 6]).predict([[4]]).round(6)
        array([8.])
        """
        check_is_fitted(self)
        return inputs.matrix(self, X, reset=False, finite=True) @ self.coef_.T + self.intercept_


def _solve(problem: Problem, mix: float) -> tuple[Coefficients, int]:
    """The fit and its limit on sweeps. The solver keeps only converged fits, so ease the terms."""
    asked = problem.options
    more = max(10 * asked.maxit, Options.maxit)
    looser = [tol for tol in _LOOSER if tol > asked.tol]
    for maxit, tol in [(asked.maxit, asked.tol), *((more, tol) for tol in (asked.tol, *looser))]:
        eased = replace(problem, options=replace(asked, maxit=maxit, tol=tol))
        attempt = attempt_path(eased, mix)
        if len(attempt.fit.lambdas):
            if maxit > asked.maxit:
                warn(
                    f"The objective did not converge within max_iter={asked.maxit}. These "
                    f"coefficients were found with max_iter={maxit} and tol={tol:g}.",
                    NotConverged,
                )
            return attempt.fit.path, maxit
    raise failure(attempt.status, attempt.fit.path.cause)
