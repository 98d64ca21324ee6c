"""Estimators that tune themselves by `cv_glmnet`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Literal, Self, cast

import numpy as np
import polars as pl
import scipy.sparse
import scipy.special
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from glmpy.api import cv_glmnet
from glmpy.calls import CVCall, Grouping, Rule
from glmpy.errors import GlmpyError
from glmpy.estimators import inputs
from glmpy.families import resolve
from glmpy.families.base import BaseFamily
from glmpy.formula.binding import variables_in
from glmpy.formula.variables import remembering
from glmpy.frames.convert import is_a, is_frame, to_frame, to_series
from glmpy.model.fitted import PredictionType
from glmpy.model.metrics import RowLoss
from glmpy.model.options import Functions
from glmpy.model.selection import Choice
from glmpy.model.tuning import RULES
from glmpy.penalty.kinds import PenaltyName
from glmpy.penalty.spec import PerColumn
from glmpy.results.fit import GlmnetFit
from glmpy.results.tuned import CVGlmnetFit
from glmpy.runtime.checks import choice, numbers, whole
from glmpy.solver.paths import fit_off_grid

_CLASSIFIERS = ("binomial", "multinomial", "ordinal")


@dataclass(eq=False, repr=False)
class _Tuned(BaseEstimator):
    """Parameters other than `formula`, `cv` and `s` go to `cv_glmnet` under their own names."""

    formula: str | None = None
    _: KW_ONLY
    alpha: float | Sequence[float] | ArrayLike = CVCall.alpha
    lambdas: ArrayLike | None = CVCall.lambdas
    nlambda: int = CVCall.nlambda
    lambda_min_ratio: float | None = 1e-4
    nfolds: int = CVCall.nfolds
    cv: Any = None
    repeats: int = CVCall.repeats
    seed: int | None = CVCall.seed
    s: Rule = "min"
    type_measure: str | RowLoss | None = CVCall.type_measure
    stop_early: bool = CVCall.stop_early
    penalty: PenaltyName = CVCall.penalty
    concavity: float | None = CVCall.concavity
    standardize: bool = CVCall.standardize
    intercept: bool = CVCall.intercept
    penalty_factor: PerColumn = CVCall.penalty_factor
    group_terms: bool | ArrayLike = CVCall.group_terms
    adaptive: bool = CVCall.adaptive
    relax: bool = CVCall.relax
    na_action: Literal["raise", "impute"] = "raise"
    tol: float = CVCall.tol
    functions: Functions = CVCall.functions
    n_jobs: int | None = CVCall.n_jobs

    _variables = cast(Mapping[str, Any], {})  # the user's that the formula names, as last seen

    def __post_init__(self) -> None:
        self._remember()

    def _remember(self) -> None:
        """Note the formula's variables, as a joblib worker cannot see the user's code."""
        if isinstance(self.formula, str):
            functions = self.functions if isinstance(self.functions, Mapping) else None
            with remembering(self._variables):
                found = variables_in(f"y ~ {_right_side(self.formula)}", functions)
            if found or self._variables:
                self._variables = found

    def set_params(self, **params: Any) -> Self:
        """Set parameters by name.

        Examples
        --------
        >>> import glmpy
        >>> glmpy.GlmnetRegressor().set_params(s="1se").s
        '1se'
        """
        super().set_params(**params)
        self._remember()
        return self

    def __sklearn_clone__(self) -> Self:
        self._remember()
        with remembering(self._variables):
            return super().__sklearn_clone__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None
        tags.input_tags.allow_nan = self.na_action == "impute"
        return tags

    def _features(self, X: Any, reset: bool) -> Any:
        """A frame stays one, with its factors. A formula makes a frame of an array too."""
        if isinstance(X, pl.LazyFrame):
            X = X.collect()
        named = self.formula is not None or is_frame(X) if reset else bool(self._columns)
        if named and is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = to_frame(X)[0]
            if reset and is_a(getattr(X, "columns", None), "pandas", "RangeIndex"):  # no names
                frame.columns = [f"x{j}" for j in range(frame.width)]
        elif named and not reset and isinstance(X, np.ndarray) and X.dtype == "O" and X.ndim == 2:
            # What `to_numpy` makes of a frame with factors.
            validate_data(self, X, reset=False, skip_check_array=True)
            frame = pl.DataFrame([to_series(f"x{j}", column) for j, column in enumerate(X.T)])
        else:
            X = inputs.matrix(self, X, reset=reset, finite=self.na_action != "impute")
            if not named:
                return X
            if scipy.sparse.issparse(X):
                raise GlmpyError("A formula, or a fit to a frame, cannot take a sparse X.")
            frame = pl.DataFrame(X, [f"x{j}" for j in range(X.shape[1])], orient="row")
        if reset or frame.columns == self._columns:
            return frame
        # Any names have just been checked, so columns that differ had none and go by position.
        return frame.rename(dict(zip(frame.columns, self._columns, strict=True)))

    def _tune(
        self, X: Any, y: pl.Series, sample_weight: ArrayLike | None, groups: Any, **family: Any
    ) -> None:
        options = self.get_params(deep=False) | family
        formula, cv = options.pop("formula"), options.pop("cv")
        choice("s", options.pop("s"), RULES)
        choice("na_action", self.na_action, ("raise", "impute"))
        if numbers("alpha", options["alpha"]).max(initial=0) > 1:
            raise GlmpyError(
                f"alpha must be between 0 and 1, got {options['alpha']!r}. It is the mix, "
                "scikit-learn's l1_ratio; the strength is tuned, over lambdas= if given."
            )
        if len(y) != X.shape[0]:
            raise GlmpyError(f"y has {len(y):,} values, but X has {X.shape[0]:,} rows.")
        weights = inputs.weights(sample_weight, len(y))
        if len(y) < 2:
            raise GlmpyError(f"Cross-validation needs several rows, got n_samples={len(y)}.")
        if isinstance(cv, Integral):
            options["nfolds"], cv = whole("cv", cv, 2), None
        if cv is None:
            rows = len(y) if weights is None else np.count_nonzero(weights)
            options["nfolds"] = min(whole("nfolds", options["nfolds"], 2), max(rows, 2))
        self._columns: list[str] = X.columns if isinstance(X, pl.DataFrame) else []
        given = (X, y) if formula is None else _with_response(formula, X, y)
        with remembering(self._variables):
            tuned = cv_glmnet(*given, weights=weights, groups=groups, splitter=cv, **options)
        self.cv_ = _finished(tuned, self.s)

        chosen = self.cv_.choose(self.s)
        self.alpha_, self.lambda_ = chosen.alpha, chosen.lambda_
        fit = self.cv_.fits[chosen.alpha]
        fits = self.cv_.model_of(chosen).fits
        self.coef_ = fits.on(np.arange(fit.spec.n_columns))[:, 0].T.copy()
        self.intercept_: Any = (fits.intercepts if fits.thresholds is None else -fits.thresholds)[
            0
        ].copy()
        self.coef_names_ = np.array(fit.feature_names, object)
        self._rule = self.s

    def _predict(self, X: Any, kind: PredictionType) -> NDArray[Any]:
        check_is_fitted(self)
        values = self.cv_.predict(self._features(X, reset=False), self._rule, kind)
        if np.isnan(values).any():
            raise GlmpyError("X contains NaN or null. Fill them, or fit with na_action='impute'.")
        return values


def _finished(cv: CVGlmnetFit, rule: str) -> CVGlmnetFit:
    """The tuning, with the model that `rule` selects solved to rounding error."""
    done = set()
    # "sparsest" counts terms, so it may move on if an exact fit has another one.
    while ((chosen := cv.choose(rule)).alpha, chosen.index) not in done:
        done.add((chosen.alpha, chosen.index))
        with suppress(GlmpyError):  # then the fit at `tol` stands, and it has converged
            cv = replace(cv, fits=cv.fits | {chosen.alpha: _exact(cv.fits[chosen.alpha], chosen)})
    return cv


def _exact(fit: GlmnetFit, chosen: Choice) -> GlmnetFit:
    """The path, with one of its fits taken on to the floor of the tolerance."""
    exact = fit_off_grid(
        replace(fit, options=replace(fit.options, tol=0)), fit.lambdas[[chosen.index]]
    )
    exact.model_at([0], chosen.gamma)  # raises if its features have no relaxed refit
    places = np.arange(len(fit.lambdas))
    places[chosen.index] = len(places)
    return fit.followed_by(exact).subset(places)


def _with_response(formula: str, X: pl.DataFrame, y: pl.Series) -> tuple[str, pl.DataFrame]:
    if not isinstance(formula, str) or formula.strip().find("~") > 0:
        raise GlmpyError(f"formula must be a right-hand side, such as 'a + b', got {formula!r}.")
    name = "y"
    while name in X.columns or re.search(rf"\b{name}\b", formula):
        name += "_"
    return f"{name} ~ {_right_side(formula)}", X.with_columns(y.alias(name))


def _right_side(formula: str) -> str:
    return formula.strip().removeprefix("~").strip()


@dataclass(eq=False, repr=False, kw_only=True)
class GlmnetRegressor(RegressorMixin, _Tuned):
    """An elastic net that tunes its alpha and lambda by cross-validation.

    The words are glmnet's: `alpha` is the mix and lambda the strength. The parameters not listed
    here are those of `cv_glmnet`.

    Parameters
    ----------
    formula : str, optional
        A right-hand side over the columns of X, which for an array are x0, x1, ... By default
        every column is used, and a frame's text and categorical columns are factors.
    family : str or glmpy.families.Family
        "gaussian", "poisson", "gamma" or a family object, such as `Quantile(0.9)`.
    lambda_min_ratio : float or None
        The same for data of any shape, so that a weight of 2 gives the grid that a repeated row
        does. None is `cv_glmnet`'s rule, which counts the rows.
    nfolds : int
        Lowered to the number of rows, if there are fewer.
    cv : int, splitter or list of (train, test) positions, optional
        The folds, in place of `nfolds`.
    s : {"min", "1se", "sparsest"}
        The rule that selects the model.
    na_action : {"raise", "impute"}
    tol : float
        For the search. The selected model is then solved to near rounding error.

    Attributes
    ----------
    cv_ : CVGlmnetFit
        The whole tuning, with its `summary()` and `plot()`.
    alpha_, lambda_ : float
        What `s` selected.
    coef_, coef_names_ : ndarray
        A coefficient and a name for each column of the design, where factors are expanded.
    intercept_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray
        If X was a frame.

    Examples
    --------
    >>> import glmpy
    >>> birds = glmpy.datasets.load_penguins().drop_nulls()
    >>> X, y = birds.drop("body_mass_g"), birds["body_mass_g"]
    >>> model = glmpy.GlmnetRegressor("sex + log(flipper_length_mm)").fit(X, y)
    >>> model.coef_names_.tolist(), model.score(X, y) > 0.75
    (['sex[male]', 'log(flipper_length_mm)'], True)
    """

    family: Literal["gaussian", "poisson", "gamma"] | BaseFamily = "gaussian"

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Tune and fit. Rows with the same label in `groups` stay in one fold.

        Examples
        --------
        >>> import glmpy
        >>> X, y = [[k] for k in range(20)], [2 * k + k % 2 for k in range(20)]
        >>> glmpy.GlmnetRegressor().fit(X, y).coef_.round(1)
        array([2.])
        """
        if resolve(self.family, "ungrouped", "efron").response_kind not in ("numeric", "binary"):
            raise GlmpyError("GlmnetRegressor predicts one number. Use cv_glmnet for this family.")
        X = self._features(X, reset=True)
        values = column_or_1d(inputs.target(self, y), warn=True).astype(np.float64)
        self._tune(X, pl.Series("y", values), sample_weight, groups)
        self.coef_, self.intercept_ = self.coef_[0], float(self.intercept_[0])
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The mean of the response, or the quantile that the family fits.

        Examples
        --------
        >>> import glmpy
        >>> X, y = [[k] for k in range(20)], [2 * k + k % 2 for k in range(20)]
        >>> glmpy.GlmnetRegressor().fit(X, y).predict([[9.75]]).round()
        array([20.])
        """
        return self._predict(X, "response")


@dataclass(eq=False, repr=False, kw_only=True)
class GlmnetClassifier(ClassifierMixin, _Tuned):
    """Logistic, multinomial or ordinal regression that tunes its alpha and lambda.

    The parameters and attributes not listed here are those of `GlmnetRegressor`.

    Parameters
    ----------
    family : {"binomial", "multinomial", "ordinal"}, optional
        By default binomial for two classes, and multinomial for more. For "ordinal", y is numbers,
        an Enum or an ordered categorical.
    type_multinomial : {"ungrouped", "grouped"}
        With over two classes, whether a feature enters for all of them together.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    coef_, intercept_ : ndarray
        A row and a value for each class; with two classes, for the second alone. An ordinal fit
        has one row, and minus its thresholds as `intercept_`.

    Examples
    --------
    >>> import glmpy
    >>> birds = glmpy.datasets.load_penguins().drop_nulls()
    >>> model = glmpy.GlmnetClassifier(alpha=1).fit(birds.drop("sex"), birds["sex"])
    >>> model.classes_.tolist(), model.score(birds.drop("sex"), birds["sex"]) > 0.9
    (['female', 'male'], True)
    """

    family: Literal["binomial", "multinomial", "ordinal"] | None = None
    type_multinomial: Grouping = CVCall.type_multinomial

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Tune and fit. Rows with the same label in `groups` stay in one fold.

        Examples
        --------
        >>> import glmpy
        >>> X, y = [[k] for k in range(20)], list("aaaaaaababababbbbbbb")
        >>> model = glmpy.GlmnetClassifier().fit(X, y)
        >>> model.coef_.shape
        (1, 1)
        """
        X = self._features(X, reset=True)
        labels = column_or_1d(inputs.target(self, y), warn=True)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        names = [str(label) for label in self.classes_.tolist()]
        usual = "multinomial" if len(names) > 2 else "binomial"
        family = {"family": choice("family", self.family or usual, _CLASSIFIERS)}
        # An Enum keeps the outputs in order, whatever the labels' type.
        self._ranks = inputs.ranks(y, codes) if self.family == "ordinal" else np.arange(len(names))
        levels = pl.Enum([names[k] for k in self._ranks.argsort()])
        outcome = pl.Series("y", names, levels).gather(codes)
        if family["family"] == "binomial" and self.type_multinomial == "grouped":
            family["type_multinomial"] = "ungrouped"  # one output is a group already
        self._tune(X, outcome, sample_weight, groups, **family)
        return self

    def decision_function(self, X: Any) -> NDArray[Any]:
        """The log of each class's probability, less a constant; with two, the second's log odds.

        Examples
        --------
        >>> import glmpy
        >>> X, y = [[k] for k in range(20)], list("aaaaaaababababbbbbbb")
        >>> model = glmpy.GlmnetClassifier().fit(X, y)
        >>> model.decision_function([[0], [19]]) > 0
        array([False,  True])
        """
        check_is_fitted(self)
        if self.cv_.fit.family.has_thresholds:
            links = np.log(self.predict_proba(X).clip(np.finfo(float).tiny))
        else:
            links = self._predict(X, "link")
        return links[:, 1] - links[:, 0] if links.shape[1:] == (2,) else links

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """The probability of each of `classes_`.

        Examples
        --------
        >>> import glmpy
        >>> X, y = [[k] for k in range(20)], list("aaaaaaababababbbbbbb")
        >>> model = glmpy.GlmnetClassifier().fit(X, y)
        >>> model.predict_proba([[0]]).round()
        array([[1., 0.]])
        """
        p = self._predict(X, "response")
        return p[:, self._ranks] if p.ndim == 2 else np.column_stack([1 - p, p])

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        """The log of `predict_proba`, finite even where a probability rounds to 0.

        Examples
        --------
        >>> import glmpy
        >>> X, y = [[k] for k in range(20)], list("aaaaaaababababbbbbbb")
        >>> model = glmpy.GlmnetClassifier().fit(X, y)
        >>> model.predict_log_proba([[9.5]]).round(1)
        array([[-0.7, -0.7]])
        """
        link = self.decision_function(X)
        links = link if link.ndim == 2 else np.column_stack([np.zeros_like(link), link])
        return scipy.special.log_softmax(links, axis=1)

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class.

        Examples
        --------
        >>> import glmpy
        >>> X, y = [[k] for k in range(20)], list("aaaaaaababababbbbbbb")
        >>> model = glmpy.GlmnetClassifier().fit(X, y)
        >>> model.predict([[0], [19]]).tolist()
        ['a', 'b']
        """
        link = self.decision_function(X)
        return self.classes_[link.argmax(axis=1) if link.ndim == 2 else (link > 0).astype(np.intp)]
