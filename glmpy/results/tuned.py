"""The tuned model, and the questions that only it answers."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from glmpy.cv.stability import Bound, selection_frequencies
from glmpy.design import Dataset
from glmpy.errors import GlmpyError, warn
from glmpy.inference.held_out import note_quantiles
from glmpy.model.fitted import PredictionType
from glmpy.model.path import fields_of
from glmpy.model.quantiles import Candidate, require_numbers
from glmpy.model.selection import best_above_ridge
from glmpy.model.tuning import RULES, Tuning
from glmpy.reports.parts import Parts, spreads_if_known
from glmpy.results.base import Default, Which
from glmpy.results.fit import GlmnetFit
from glmpy.results.held_out import held_out_predictions
from glmpy.results.methods import Methods
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import choice, fraction, number, numbers, probability
from glmpy.solver.lambdas import is_one
from glmpy.summary import Summary, of_tuning

if TYPE_CHECKING:
    from matplotlib.axes import Axes


PlotKind = Literal["curves", "alpha", "surface", "path", "coef", "stability"]


@dataclass(frozen=True, eq=False, repr=False)
class CVGlmnetFit(Tuning, Methods):
    """An elastic net tuned over alpha and lambda. `cv_glmnet` makes it.

    Wherever a method takes `s`, that is "min" (the best model), "1se" (its alpha's largest lambda
    within one standard error), "sparsest" (the fewest terms within one standard error, over all
    alphas), R's "lambda.min" or "lambda.1se", or lambdas as `GlmnetFit` takes them. `alpha`
    picks another alpha of the grid, and `gamma` another blend of a relaxed fit. By default `s`
    is "min", and `alpha` and `gamma` are those that it selects.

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

    fits: dict[float, GlmnetFit]

    @classmethod
    def of(cls, record: Tuning) -> CVGlmnetFit:
        fits = {alpha: GlmnetFit.of(fit) for alpha, fit in record.fits.items()}
        return cls(**fields_of(replace(record, fits=fits)))

    @property
    def fit(self) -> GlmnetFit:
        return self.fits[self.alpha]

    def __repr__(self) -> str:
        return (
            f"CVGlmnetFit({self.fit.family.label}, alpha={self.alpha:g}, "
            f"lambda_min={self.lambda_min:.4g}, {self.measure} {self.best.cvm:.4g})"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _resolve(
        self, s: Which, alpha: float | None, gamma: float | None
    ) -> tuple[GlmnetFit, Any, float]:
        gamma = None if gamma is None else fraction("gamma", gamma)
        if s is Default.S or isinstance(s, str):
            chosen = self.choose(s if isinstance(s, str) else "min", alpha)
            return self.fits[chosen.alpha], chosen.lambda_, chosen.gamma if gamma is None else gamma
        curve = self._curve(alpha)
        if gamma is None:
            gamma = 1.0 if curve.best is None else curve.best.gamma
        return self.fits[curve.alpha], s, gamma

    def without_data(self) -> Self:
        """Each rule's residuals are noted first and, from rows in memory, the importances."""
        noted = self
        if self.splits:
            # The family may have no intervals, and the data may have changed. A stream's files or
            # cluster may be gone, with an error of any kind, and the model is still worth saving.
            with suppress(GlmpyError if isinstance(self.fit.data, Dataset) else Exception):
                require_numbers(self.fit.family)
                note_quantiles(self, [self._candidate(rule, None, None) for rule in RULES])
        if self.spreads is None and isinstance(self.fit.data, Dataset):
            sds = spreads_if_known(Parts.of(self.model_of(self.best)), self._rows)
            noted = self if np.isnan(sds).any() else replace(self, spreads=sds)
        return Tuning.without_data(noted)

    def _spreads(self, parts: Parts) -> Floats:
        if self.spreads is not None:
            best = Parts.of(self.model_of(self.best))
            if np.array_equal(parts.coefficients, best.coefficients):
                return self.spreads
        return super()._spreads(parts)

    def _held_out(
        self, s: Which, alpha: float | None, gamma: float | None
    ) -> tuple[NDArray[Any], Any]:
        if self.held_out is None:
            return super()._held_out(s, alpha, gamma)
        return self.out_of_fold(s, alpha=alpha, gamma=gamma), self.source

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
        fit, at, gamma = self._resolve(s, alpha, gamma)
        self.choose("min", fit.alpha)  # raises if this alpha has no fits
        gammas, held = self._curve(fit.alpha).gammas, self.held_out
        wanted = fit.lambdas if at is None else numbers("s", at)
        places = [place for place in map(fit.place, wanted) if place is not None]
        if len(places) < len(wanted) or gamma not in gammas:
            raise GlmpyError(
                "Out-of-fold predictions exist only for the grid's lambdas and gammas."
            )
        links = [eta[gammas.index(gamma), places] for eta in held.eta[fit.alpha]]
        folds = list(zip(held.rows, self.fold_repeats, links, strict=True))
        return held_out_predictions(fit, held.kept, folds, type, is_one(at))

    def _candidate(self, s: Which, alpha: float | None, gamma: float | None) -> Candidate:
        fit, at, gamma = self._resolve(s, alpha, gamma)
        at = number("s", at, "a rule's name or one lambda", lambda x: 0 <= x < np.inf)
        return Candidate(fit.alpha, at, gamma)

    def predict_interval(
        self,
        newdata: Any,
        level: float = 0.9,
        s: str | float = "min",
        *,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> pl.DataFrame:
        """Where a new row's outcome will fall: a frame of `prediction`, `lower` and `upper`.

        Each end comes from its own tail of the out-of-fold Pearson residuals. They cover `level`
        of rows like those held out, on average over such rows. The first call for a model fits
        its folds again. A saved fit holds the residuals' quantiles for "min", "1se" and
        "sparsest", and for any other model that was asked for before saving.

        Examples
        --------
        >>> import glmpy
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> bounds = glmpy.cv_glmnet("body_mass_g ~ .", birds).predict_interval(birds, 0.8)
        >>> round(birds["body_mass_g"].is_between(bounds["lower"], bounds["upper"]).mean(), 1)
        0.8
        """
        level, family = probability("level", level), self.fit.family
        require_numbers(family)
        candidate = self._candidate(s, alpha, gamma)
        mean = self._model(s, alpha, gamma).predict(newdata, "response", offset)
        note_quantiles(self, [candidate])
        return self.quantiles[candidate].around(mean, family, level)

    def stability(
        self,
        s: str | float = "min",
        *,
        false_selections: float | None = None,
        subsamples: int = 100,
        seed: int | None = 0,
        alpha: float | None = None,
    ) -> pl.DataFrame:
        """How often each term is selected when the model is refitted on random halves of the rows.

        Halves are stratified and keep `groups` whole, as folds do. Ridge selects every term, so
        if it won, the best alpha above 0 is used, with a warning.

        Parameters
        ----------
        false_selections : float, optional
            A bound on how many irrelevant terms are expected to be `stable`. In place of the fit
            at `s`, each half then gives the first `sqrt(false_selections * terms / 2)` to enter.

        Returns
        -------
        polars.DataFrame
            `term`, its `frequency`, and whether it is `selected` on all rows; most frequent first.
            With `false_selections`, a term is also `stable` if its frequency is at least 0.75.

        Examples
        --------
        >>> import glmpy
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> cv.stability("1se", alpha=1, subsamples=20)["frequency"].max()
        1.0
        """
        fit, at, _ = self._resolve(s, alpha, 1.0)
        if fit.alpha == 0 and alpha is not None:
            raise GlmpyError("Ridge keeps every term, so stability() needs an alpha above 0.")
        if fit.alpha == 0:
            fit, at, _ = self._resolve(s, best_above_ridge(self.curves).alpha, 1.0)
            warn(
                f"Ridge won but keeps every term, so stability() uses alpha={fit.alpha:g}, the "
                "best above 0.",
                UserWarning,
            )
        bound = None
        if false_selections is not None:
            number("false_selections", false_selections, "positive", lambda x: 0 < x < np.inf)
            bound = Bound(false_selections, self.choose("1se", fit.alpha).lambda_)
        return selection_frequencies(fit, at, self.penalties, subsamples, seed, bound)

    def summary(self) -> Summary:
        """The model, the rows, the selection and its terms; it prints as text or HTML.

        Examples
        --------
        >>> import glmpy
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> "1se" in str(cv.summary())
        True
        """
        return of_tuning(self)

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

        if choice("kind", kind, [*plots.OF_TUNING, "stability"]) != "stability":
            return plots.OF_TUNING[kind](self, ax)
        chosen = self.best if self.alpha else best_above_ridge(self.curves)
        return plots.stability(self, chosen, self.stability(alpha=chosen.alpha), ax)
