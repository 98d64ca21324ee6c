"""The honest error of a tuned model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from glmpy.design import Dataset
from glmpy.errors import GlmpyError
from glmpy.model.fitted import PredictionType
from glmpy.model.path import fields_of
from glmpy.model.tuning import Nesting
from glmpy.results.calibration import By, Calibration, calibrated, of_training_rows
from glmpy.results.held_out import held_out_predictions
from glmpy.results.tuned import CVGlmnetFit
from glmpy.summary import Summary, of_nested

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class NestedCV(Nesting):
    """An honest estimate of a tuned model's error. `nested_cv_glmnet` makes it.

    Attributes
    ----------
    cvm, cvsd : float
        The loss on the outer folds, and its standard error.
    null_cvm : float
        The loss of the model with no penalized feature, on the same folds.
    results : polars.DataFrame
        For each outer `fold`: its `weight`, the `alpha` and `lambda` chosen without it, their
        `nonzero` count and `inner_cvm`, and then its own `loss` and `null_loss`.
    tuned : CVGlmnetFit
        The procedure applied to all rows: the model whose error `cvm` estimates.

    Examples
    --------
    >>> import glmpy
    >>> cars = glmpy.datasets.load_automobiles().drop_nulls()
    >>> nested = glmpy.nested_cv_glmnet("log(price) ~ .", cars, nfolds=5)
    >>> nested.results.height, nested.cvm < nested.null_cvm
    (5, True)
    """

    tuned: CVGlmnetFit

    @classmethod
    def of(cls, record: Nesting) -> NestedCV:
        return cls(**fields_of(replace(record, tuned=CVGlmnetFit.of(record.tuned))))

    def __repr__(self) -> str:
        return f"NestedCV({self.tuned.measure} {self.cvm:.4g}, standard error {self.cvsd:.2g})"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def out_of_fold(self, type: PredictionType = "response") -> NDArray[Any]:
        """With `keep=True`: each input row's prediction by the tuning that never saw it.

        The shape is that of `predict`, with NaN for a row that was dropped or never held out.

        Examples
        --------
        >>> import glmpy
        >>> cars = glmpy.datasets.load_automobiles().drop_nulls()
        >>> nested = glmpy.nested_cv_glmnet("price ~ width", cars, alpha=1, keep=True)
        >>> nested.out_of_fold().shape, nested.calibration(bins=4).to_frame().height
        ((193,), 4)
        """
        fit = self.tuned.fit
        if self.held_out is None or not isinstance(fit.data, Dataset):
            raise GlmpyError("The outer predictions need keep=True, and a result not pickled.")
        folds = [(fold.rows, fold.repeat, fold.eta[None]) for fold in self.held_out]
        return held_out_predictions(fit, fit.data.kept, folds, type, single=True)

    def calibration(
        self, *, by: By = None, bins: int = 10, time: float | None = None
    ) -> Calibration:
        """With `keep=True`: the outer predictions' calibration, with a fit's options."""
        chosen = self.tuned.choose(self.s)
        fit = self.tuned.fits[chosen.alpha]
        predicted = of_training_rows(fit, self.out_of_fold())
        return calibrated(fit, chosen.lambda_, chosen.gamma, predicted, self.source, by, bins, time)

    def summary(self) -> Summary:
        """The estimate beside the plain minimum, and each outer fold's choice."""
        return of_nested(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each outer fold's loss beside what its inner cross-validation promised."""
        from glmpy import plots

        return plots.nested(self, ax)
