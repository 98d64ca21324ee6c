"""One alpha's path of fits, and the questions that only it answers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from glmpy.errors import GlmpyError
from glmpy.inference.criteria import CRITERIA, Criteria
from glmpy.model.path import FittedPath, fields_of
from glmpy.model.tuning import SAME_ALPHA
from glmpy.results.base import Default, Which
from glmpy.results.methods import Methods
from glmpy.runtime.checks import fraction
from glmpy.summary import Summary, of_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class GlmnetFit(FittedPath, Methods):
    """The elastic net at one alpha, over a decreasing grid of lambdas. `glmnet` makes it.

    Wherever a method takes `s`, that is one lambda, several, None for the whole grid, or "aic",
    "bic" or "ebic" for the lambda that `criteria` favours. A lambda off the grid is solved
    exactly, from the data that the fit refers to, and `inf` is the model with no penalized
    feature. `gamma` blends a relaxed fit: 1 is the penalized fit and 0 its unpenalized refit. By
    default `s` is the whole grid and `gamma` is 1.

    Attributes
    ----------
    alpha : float
    lambdas : ndarray
        The lambdas that converged, in descending order.
    lambda_max : float
        The least lambda at which every penalized coefficient is 0; `inf` for ridge.
    df, dev_ratio, kkt : ndarray
        At each lambda: the non-zero features, the share of the null deviance explained, and the
        largest KKT residual on the standardized scale.
    null_deviance : float
    nobs : int
    feature_names : list of str
    beta, intercepts : ndarray
        The coefficients as features [x outputs] x lambdas, and [outputs x] lambdas.
    thresholds : ndarray or None
        An ordinal fit's, as thresholds x lambdas.

    Examples
    --------
    >>> import glmpy
    >>> cars = glmpy.datasets.load_automobiles().select("price", "width", "height").drop_nulls()
    >>> fit = glmpy.glmnet("price ~ .", cars)
    >>> fit.feature_names, int(fit.df[0]), int(fit.df[-1])
    (['width', 'height'], 0, 2)
    """

    @classmethod
    def of(cls, record: FittedPath) -> GlmnetFit:
        return cls(**fields_of(record))

    def __repr__(self) -> str:
        return (
            f"GlmnetFit({self.family.label}, alpha={self.alpha:g}, {len(self.lambdas)} lambdas, "
            f"{self.nobs:,} rows, {self.spec.n_columns:,} features)"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _resolve(
        self, s: Which, alpha: float | None, gamma: float | None
    ) -> tuple[FittedPath, Any, float]:
        if alpha is not None and abs(fraction("alpha", alpha) - self.alpha) > SAME_ALPHA:
            raise GlmpyError(f"alpha={alpha!r} was not fitted. This path's is {self.alpha:g}.")
        blend = 1.0 if gamma is None else fraction("gamma", gamma)
        if isinstance(s, str) and s in CRITERIA:
            s = self._criteria.least(s)
        return self, None if s is Default.S else s, blend

    @cached_property
    def _criteria(self) -> Criteria:
        return Criteria(self)

    def criteria(self) -> pl.DataFrame:
        """A frame of `lambda`, the effective `df`, and `aic`, `bic` and `ebic` up to a constant.

        `df` leaves out the intercept, and counts a shrunken coefficient as less than 1. `ebic`
        adds `2 df log(features)` to `bic`, for when features are many. As `s`, each name picks
        its least value among the fits whose `df` is at most half the rows (for Cox, the events).

        Examples
        --------
        >>> import glmpy
        >>> fit = glmpy.glmnet("body_mass_g ~ .", glmpy.datasets.load_penguins().drop_nulls())
        >>> fit.criteria().columns
        ['lambda', 'df', 'aic', 'bic', 'ebic']
        >>> fit.coef("ebic", nonzero=True).height <= fit.coef("aic", nonzero=True).height
        True
        """
        return pl.DataFrame(self._criteria.columns)

    def summary(self) -> Summary:
        """The model, the rows and the path, as an object that prints as text or HTML.

        Examples
        --------
        >>> import glmpy
        >>> "Gaussian" in str(glmpy.glmnet([1, 2, 3], [2, 4, 5]).summary())
        True
        """
        return of_path(self)

    def plot(
        self, xvar: Literal["lambda", "norm", "dev"] = "lambda", ax: Axes | None = None
    ) -> Axes:
        """Draw the coefficients against lambda, their L1 norm, or the deviance explained.

        Examples
        --------
        >>> import glmpy
        >>> ax = glmpy.glmnet([1, 2, 3], [2, 4, 5]).plot(xvar="dev")
        """
        from glmpy import plots

        return plots.path(self, xvar, ax)
