"""The honest error of a tuned model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from glmpy.model.path import fields_of
from glmpy.model.tuning import Nesting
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

    def summary(self) -> Summary:
        """The estimate beside the plain minimum, and each outer fold's choice."""
        return of_nested(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each outer fold's loss beside what its inner cross-validation promised."""
        from glmpy import plots

        return plots.nested(self, ax)
