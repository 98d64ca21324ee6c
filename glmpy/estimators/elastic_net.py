"""One Gaussian fit, in scikit-learn's words."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import assert_all_finite, metadata_routing
from sklearn.utils.validation import check_is_fitted

from glmpy.design import Dataset, Reading, Response, read_data
from glmpy.errors import GlmpyError
from glmpy.estimators import inputs, least_squares
from glmpy.families import Gaussian
from glmpy.model.coefficients import Coefficients
from glmpy.model.options import Options
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime.checks import choice, flag, fraction, number, whole
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem

_SOONER_DENSE = 20_000  # cells: sorting out so few sparse ones takes longer than fitting them


@dataclass(eq=False, repr=False)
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
        The sweeps of coordinate descent allowed at each step down to `alpha`. If they do not
        suffice, a `ConvergenceWarning` says with what more sweeps or looser `tol` the
        coefficients were found.
    tol : float
        The bound on the KKT residual, as in `glmnet`.
    positive : bool
        Whether coefficients must not be negative.
    warm_start : bool
        Whether to start from `coef_`, if there is one.
    precompute, copy_X, selection, random_state
        Checked, but they change nothing: the solver chooses its own route and order of columns,
        and never writes to X.

    Attributes
    ----------
    coef_ : ndarray
        [targets x] features. Each column of y is fitted separately. float32 if X was.
    intercept_ : float or ndarray
    n_iter_ : int or list of int
        The sweeps made, for each target.
    dual_gap_ : float or ndarray
        A bound on how far the objective is above its minimum, for each target.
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

    alpha: float = 1.0
    l1_ratio: float = 0.5
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float = Options.tol
    _: KW_ONLY
    positive: bool = False
    warm_start: bool = False
    precompute: bool | ArrayLike = False
    copy_X: bool = True
    selection: Literal["cyclic", "random"] = "cyclic"
    random_state: int | np.random.RandomState | None = None

    __metadata_request__fit: ClassVar[dict[str, str]] = {"check_input": metadata_routing.UNUSED}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, check_input: bool = True
    ) -> Self:
        """Fit to an array, a sparse matrix or a numeric frame. A missing value is an error.

        The input is checked whatever `check_input` is.

        Examples
        --------
        >>> from glmpy import ElasticNet
        >>> ElasticNet(alpha=0).fit([[1], [2], [3]], [2, 4, 9], sample_weight=[1, 1, 0]).coef_
        array([2.])
        """
        options = self._options()
        X = inputs.matrix(self, X, reset=True, finite=False)
        y = inputs.target(self, y).astype(np.float64, copy=False)
        if y.ndim not in (1, 2) or not y.size:
            raise GlmpyError(f"y must be rows or rows by targets, got shape {y.shape}.")
        targets, width = np.ascontiguousarray(y.reshape(len(y), -1).T), X.shape[1]
        data = self._read(X, targets[0], sample_weight)
        if not isinstance(self.precompute, bool | np.bool_):
            inputs.check_gram(self.precompute, X, data.weights, self.fit_intercept)
        limits = (np.zeros(width), np.full(width, np.inf)) if self.positive else (None, None)
        penalties = PenaltySpec(np.ones(width), *limits)
        l1, l2 = self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)

        coef, intercept = np.zeros((len(targets), width)), np.zeros(len(targets))
        sweeps, gaps = [0] * len(targets), np.zeros(len(targets), X.dtype)
        for k, job in enumerate(self._jobs(len(targets), width)):
            rows = replace(data, response=Response(targets[k])) if k else data
            problem = Problem(rows, Gaussian(), options, penalties)
            fit, sweeps[k], gradient = least_squares.solve(problem, job)
            coef[k][fit.columns], intercept[k] = fit.beta[:, 0, 0], fit.intercepts[0, 0]
            gaps[k] = least_squares.duality_gap(
                coef[k], fit.loss[0], gradient, l1, l2, self.positive
            )

        each: Any = slice(None) if len(targets) > 1 else 0
        self.coef_ = coef.astype(X.dtype, copy=False)[each]
        self.intercept_ = intercept.astype(X.dtype)[slice(None) if y.ndim == 2 else 0]
        self.n_iter_, self.dual_gap_ = sweeps[each], gaps[each]
        return self

    def _options(self) -> Options:
        """The solver's, once every parameter has been checked."""
        number("alpha", self.alpha, "finite and not negative", lambda x: 0 <= x < np.inf)
        fraction("l1_ratio", self.l1_ratio)
        for name in ("fit_intercept", "positive", "warm_start", "copy_X"):
            flag(name, getattr(self, name))
        choice("selection", self.selection, ("cyclic", "random"))
        if not isinstance(self.random_state, np.random.RandomState | None):
            whole("random_state", self.random_state, 0)
        tol = min(number("tol", self.tol, "at least 0", lambda x: x >= 0), least_squares.LOOSEST)
        return Options(standardize=False, tol=tol, maxit=whole("max_iter", self.max_iter, 1))

    def _read(self, X: Any, y: NDArray[Any], sample_weight: ArrayLike | None) -> Dataset:
        weights = inputs.weights(sample_weight, X.shape[0])
        reading = Reading("numeric", bool(self.fit_intercept), weights, na_action="raise")
        if scipy.sparse.issparse(X) and X.shape[0] * X.shape[1] <= _SOONER_DENSE:
            X = X.toarray()
        try:
            return read_data(X, y, reading)
        except GlmpyError:
            # Reading finds a NaN in passing, but its advice is about options that are not here.
            assert_all_finite(X, input_name="X")
            raise

    def _jobs(self, targets: int, width: int) -> list[PathJob]:
        """One for each target, from its last fit if the start is warm."""
        strength = float(self.alpha)
        job = PathJob(ALL_ROWS, self.l1_ratio, np.array([strength]), audited=True)
        if not (self.warm_start and hasattr(self, "coef_")):
            return [job] * targets
        coef = np.array(self.coef_, np.float64, ndmin=2)
        if coef.shape != (targets, width) or not np.isfinite(coef).all():
            raise GlmpyError(
                f"warm_start needs a finite coef_ for {targets} target(s) and {width} feature(s), "
                f"and this one has shape {np.shape(self.coef_)}."
            )
        intercepts = np.resize(getattr(self, "intercept_", 0.0), targets) * self.fit_intercept
        return [
            replace(job, start=Coefficients.guess(b, b0), start_lambda=strength) if b.any() else job
            for b, b0 in zip(coef, intercepts, strict=True)
        ]

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` in CSR form, with a row for each target."""
        arrays = get_config().get("sparse_interface") == "sparray"
        return (scipy.sparse.csr_array if arrays else scipy.sparse.csr_matrix)(
            np.atleast_2d(self.coef_)
        )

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
