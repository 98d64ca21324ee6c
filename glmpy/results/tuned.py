"""The tuned model, and the questions that it answers."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from glmpy.cv import tables
from glmpy.cv.folds import over_input
from glmpy.cv.stability import best_above_ridge, selection_frequencies
from glmpy.errors import GlmpyError, warn
from glmpy.model.curves import Roc, SurvivalCurves
from glmpy.model.options import choice, fraction, numbers
from glmpy.model.predictor import on_scale
from glmpy.model.selection import Choice, Curve, select
from glmpy.penalty.spec import PenaltySpec
from glmpy.results.fit import GlmnetFit, PredictionType
from glmpy.runtime.arrays import Floats, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from glmpy.summary import Summary

Which = str | ArrayLike | None
PlotKind = Literal["curves", "alpha", "surface", "path", "coef", "stability"]
RULES = ("min", "1se", "sparsest", "lambda.min", "lambda.1se")


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each alpha and fold, eta[gamma, lambda, output, row] of the fold's `rows`.

    For Cox, one more row at the end is the mean link of the fold's training rows.
    """

    kept: NDArray[np.bool_] | None
    nobs: int
    rows: list[Indices]
    eta: dict[float, list[Floats]]


@dataclass(frozen=True, eq=False, repr=False)
class CVGlmnetFit:
    """An elastic net tuned over alpha and lambda. `cv_glmnet` makes it.

    Wherever a method takes `s`, that is "min" (the best model), "1se" (its alpha's largest lambda
    within one standard error), "sparsest" (the fewest terms within one standard error, over all
    alphas), R's "lambda.min" or "lambda.1se", or lambdas as `GlmnetFit` takes them. `alpha`
    picks another alpha of the grid, and `gamma` another blend of a relaxed fit.

    Attributes
    ----------
    alpha, lambda_min, lambda_1se, gamma_min, gamma_1se : float
        What was selected.
    alphas : tuple of float
    fit : GlmnetFit
        The selected alpha's path on all rows; `fits[alpha]` has the others.
    results, fold_results : polars.DataFrame
        The loss of each candidate, pooled and by fold.
    foldid : ndarray
        The fold of each input row [x repeats], -1 if it was dropped. None with a splitter, for
        streamed data, and once saved.
    at_edge : tuple of float
        The alphas whose loss was still falling at the edge of their grid.

    Examples
    --------
    >>> import glmpy
    >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
    >>> cv.alpha in cv.alphas and cv.lambda_1se >= cv.lambda_min
    True
    """

    measure: str
    curves: tuple[Curve, ...]
    fits: dict[float, GlmnetFit]
    fold_labels: list[Any]
    fold_repeats: list[int]
    failures: list[str]
    # These three come from single rows or hold the user's code, so they are never stored.
    foldid: NDArray[Any] | None = None
    held_out: HeldOut | None = None
    penalties: PenaltySpec | None = None  # before any of them were learnt

    def __reduce__(self) -> tuple[Any, ...]:
        alone = self.without_data()
        return CVGlmnetFit, tuple(getattr(alone, f.name) for f in fields(alone)[:-3])

    def without_data(self) -> CVGlmnetFit:
        """The tuning as it is stored. A relaxed Cox model gives curves at the gammas tuned over."""
        gammas = self.curves[0].gammas
        return replace(self, fits={a: fit.without_data(gammas) for a, fit in self.fits.items()})

    def __copy__(self) -> CVGlmnetFit:
        return self  # it is immutable, and a copy by way of `__reduce__` would lose the data

    def __deepcopy__(self, memo: object) -> CVGlmnetFit:
        return self

    def __repr__(self) -> str:
        return (
            f"CVGlmnetFit({self.fit.family.label}, alpha={self.alpha:g}, "
            f"lambda_min={self.lambda_min:.4g}, {self.measure} {self.best.cvm:.4g})"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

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
    def fit(self) -> GlmnetFit:
        return self.fits[self.alpha]

    @property
    def nobs(self) -> int:
        return self.fit.nobs

    @property
    def passes(self) -> int | None:
        """How many times streamed data has been read; None if it was in memory."""
        return self.fit.passes

    @property
    def results(self) -> pl.DataFrame:
        return tables.candidates(self.curves, self.fits)

    @property
    def fold_results(self) -> pl.DataFrame:
        return tables.by_fold(
            self.curves, self.fold_labels, self.fold_repeats, self.fit.refits is not None
        )

    @property
    def at_edge(self) -> tuple[float, ...]:
        def at_top(curve: Curve) -> bool:
            fit = self.fits[curve.alpha]
            below_null = len(curve.lambdas) > 1 and curve.lambdas[0] < fit.lambda_max * (1 - 1e-9)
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
            if abs(curve.alpha - wanted) <= 1e-9:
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
        return tables.sparsest(self.curves if alpha is None else [curve], self.fits, limit)

    def _at(
        self, s: Which, alpha: float | None, gamma: float | None
    ) -> tuple[GlmnetFit, Any, float]:
        gamma = None if gamma is None else fraction("gamma", gamma)
        if isinstance(s, str):
            chosen = self.choose(s, alpha)
            return self.fits[chosen.alpha], chosen.lambda_, chosen.gamma if gamma is None else gamma
        curve = self._curve(alpha)
        if gamma is None:
            gamma = 1.0 if curve.best is None else curve.best.gamma
        return self.fits[curve.alpha], s, gamma

    def coef(
        self,
        s: Which = "min",
        nonzero: bool = False,
        standardized: bool = False,
        *,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> pl.DataFrame:
        """The selected model's coefficients; see `GlmnetFit.coef`.

        Examples
        --------
        >>> import glmpy
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> cv.coef("1se", nonzero=True).columns
        ['term', 'estimate']
        """
        fit, s, gamma = self._at(s, alpha, gamma)
        return fit.coef(s, nonzero, standardized, gamma=gamma)

    def predict(
        self,
        newdata: Any,
        s: Which = "min",
        type: PredictionType = "response",
        *,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> NDArray[Any]:
        """The selected model's predictions; see `GlmnetFit.predict`.

        Examples
        --------
        >>> import glmpy
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> cv = glmpy.cv_glmnet("sex ~ .", birds, family="binomial")
        >>> cv.predict(birds[:2], type="class").tolist()
        ['male', 'female']
        """
        fit, s, gamma = self._at(s, alpha, gamma)
        return fit.predict(newdata, s, type, offset=offset, gamma=gamma)

    def assess(
        self,
        newdata: Any,
        s: Which = "min",
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> pl.DataFrame:
        """Every measure of the family on new data; see `GlmnetFit.assess`.

        Examples
        --------
        >>> import glmpy
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> glmpy.cv_glmnet("sex ~ .", birds[::2], family="binomial").assess(birds[1::2]).columns
        ['lambda', 'deviance', 'class', 'auc', 'mse', 'mae']
        """
        fit, s, gamma = self._at(s, alpha, gamma)
        return fit.assess(newdata, s, y=y, weights=weights, offset=offset, gamma=gamma)

    def confusion(
        self,
        newdata: Any,
        s: str | float = "min",
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> pl.DataFrame:
        """Counts of actual and predicted classes on new data; see `GlmnetFit.confusion`.

        Examples
        --------
        >>> import glmpy
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> glmpy.cv_glmnet("sex ~ .", birds, family="binomial").confusion(birds)["count"].sum()
        333
        """
        fit, at, gamma = self._at(s, alpha, gamma)
        return fit.confusion(newdata, at, y=y, weights=weights, offset=offset, gamma=gamma)

    def roc(
        self,
        newdata: Any,
        s: str | float = "min",
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> Roc:
        """The ROC curve on new data; see `GlmnetFit.roc`.

        Examples
        --------
        >>> import glmpy
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> glmpy.cv_glmnet("sex ~ .", birds, family="binomial").roc(birds).auc > 0.95
        True
        """
        fit, at, gamma = self._at(s, alpha, gamma)
        return fit.roc(newdata, at, y=y, weights=weights, offset=offset, gamma=gamma)

    def survival(
        self,
        newdata: Any,
        s: Which = "min",
        times: ArrayLike | None = None,
        *,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> SurvivalCurves:
        """A Cox model's survival curves; see `GlmnetFit.survival`.

        Examples
        --------
        >>> import glmpy
        >>> patients = glmpy.datasets.load_breast_cancer().drop_nulls()
        >>> cv = glmpy.cv_glmnet("Surv(months, recurred) ~ .", patients, family="cox", alpha=0)
        >>> cv.survival(patients[:3], times=[12, 60])
        SurvivalCurves(3 rows, 2 times)
        """
        fit, s, gamma = self._at(s, alpha, gamma)
        return fit.survival(newdata, s, times, strata=strata, offset=offset, gamma=gamma)

    def out_of_fold(
        self,
        s: Which = "min",
        type: PredictionType = "response",
        *,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> NDArray[Any]:
        """With `keep=True`: each input row's prediction by the fit that held it out.

        The shape is that of `predict`, with NaN for a row that was dropped or never held out. If
        rows were held out several times there is a first axis of repeats. `s` must be on the grid.

        Examples
        --------
        >>> import glmpy
        >>> cars = glmpy.datasets.load_automobiles().drop_nulls()
        >>> glmpy.cv_glmnet("log(price) ~ .", cars, keep=True).out_of_fold().shape
        (193,)
        """
        if self.held_out is None:
            raise GlmpyError(
                "out_of_fold needs keep=True, and a fit that was not saved or pickled."
            )
        fit, at, gamma = self._at(s, alpha, gamma)
        self.choose("min", fit.alpha)  # raises if this alpha has no fits
        gammas, held = self._curve(fit.alpha).gammas, self.held_out
        wanted = fit.lambdas if at is None else numbers("s", at)
        places = [place for place in map(fit.place, wanted) if place is not None]
        if len(places) < len(wanted) or gamma not in gammas:
            raise GlmpyError(
                "Out-of-fold predictions exist only for the grid's lambdas and gammas."
            )
        outputs, repeats = fit.path.intercepts.shape[1], max(self.fold_repeats) + 1
        eta = np.full((held.nobs, repeats, len(places), outputs), np.nan)
        for rows, repeat, values in zip(
            held.rows, self.fold_repeats, held.eta[fit.alpha], strict=True
        ):
            links = values[gammas.index(gamma), places].transpose(2, 0, 1)
            centred = type == "response" and fit.spec.response_kind == "survival"
            eta[rows, repeat] = links[: len(rows)] - (links[-1] if centred else 0)
        layers = over_input(held.kept, eta, np.nan).transpose(1, 2, 3, 0)
        result = np.array([on_scale(fit.spec, fit.family, layer, type) for layer in layers])
        result = result[..., 0] if at is not None and np.ndim(at) == 0 else result
        return result if repeats > 1 else result[0]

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
        return tables.against_winner(self.curves, self.fits, self._curve(None))

    def stability(
        self,
        s: str | float = "min",
        *,
        subsamples: int = 100,
        seed: int | None = 0,
        alpha: float | None = None,
    ) -> pl.DataFrame:
        """How often each term is selected when the model is refitted on random halves of the rows.

        Halves are stratified and keep `groups` whole, as folds do. Ridge selects every term, so
        if it won, the best alpha above 0 is used, with a warning.

        Returns
        -------
        polars.DataFrame
            `term`, its `frequency`, and whether it is `selected` on all rows; most frequent first.

        Examples
        --------
        >>> import glmpy
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> cv.stability("1se", alpha=1, subsamples=20)["frequency"].max()
        1.0
        """
        fit, at, _ = self._at(s, alpha, 1.0)
        if fit.alpha == 0 and alpha is not None:
            raise GlmpyError("Ridge keeps every term, so stability() needs an alpha above 0.")
        if fit.alpha == 0:
            fit, at, _ = self._at(s, best_above_ridge(self.curves).alpha, 1.0)
            warn(
                f"Ridge won but keeps every term, so stability() uses alpha={fit.alpha:g}, the "
                "best above 0.",
                UserWarning,
            )
        return selection_frequencies(fit, at, self.penalties, subsamples, seed)

    def summary(self) -> Summary:
        """The model, the rows, the selection and its coefficients; it prints as text or HTML.

        Examples
        --------
        >>> import glmpy
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> "1se" in str(cv.summary())
        True
        """
        from glmpy import summary

        return summary.of_tuning(self)

    def plot(self, kind: PlotKind = "curves", ax: Axes | None = None) -> Axes:
        """Draw the tuning.

        Parameters
        ----------
        kind : str
            "curves": each alpha's loss against lambda. "alpha": the best loss against alpha.
            "surface": the loss over alpha and lambda. "path": the selected alpha's coefficients.
            "coef": the selected model's standardized coefficients. "stability": see `stability`.
        ax : matplotlib.axes.Axes, optional

        Examples
        --------
        >>> import glmpy
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> ax = cv.plot("surface")
        """
        from glmpy import plots

        return plots.tuning(self, kind, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, without its training rows, to a file that `glmpy.load` reads.

        Examples
        --------
        >>> import glmpy, pathlib, tempfile
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cv.save(pathlib.Path(folder, "cv.glmpy"))
        ...     glmpy.load(pathlib.Path(folder, "cv.glmpy")).alpha == cv.alpha
        True
        """
        from glmpy.saving import write as archive

        archive.write(self.without_data(), path)
