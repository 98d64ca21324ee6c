"""How well a fit predicts new rows: measures, confusion tables and ROC curves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from glmpy.errors import GlmpyError
from glmpy.model.fitted import FittedModel
from glmpy.model.metrics import Measure, auc, dense_ranks
from glmpy.model.path import FittedPath
from glmpy.reports.calibration import gini
from glmpy.reports.censoring import scores_over_time
from glmpy.results.base import Default, Fit, Which
from glmpy.results.survival import with_hazards
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import numbers
from glmpy.solver.lambdas import is_one, model_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Roc:
    """An ROC curve: the rates of false and true positives when p >= `threshold` is called an event.

    Rows are ranked by their links, so thresholds repeat where probabilities round to 0 or 1.
    `auc` is the area under the curve.

    Examples
    --------
    >>> import glmpy
    >>> x, y = [1, 2, 3, 4], [0, 1, 0, 1]
    >>> glmpy.glmnet(x, y, family="binomial").roc(x, 0.01, y=y).auc
    0.75
    """

    threshold: Floats
    fpr: Floats
    tpr: Floats
    auc: float

    @classmethod
    def of(cls, y: Floats, w: Floats, link: Floats, probability: Floats) -> Roc:
        y, w, link, probability = (values[w > 0] for values in (y, w, link, probability))
        level = dense_ranks(link[None])[0]
        threshold = np.ones(level.max() + 1)
        np.minimum.at(threshold, level, probability)
        counts = [np.bincount(level, w * share)[::-1].cumsum() for share in (1 - y, y)]
        if not (counts[0][-1] > 0 and counts[1][-1] > 0):
            raise GlmpyError("An ROC curve needs both classes among the rows.")
        fpr, tpr = (np.r_[0, c / c[-1]] for c in counts)
        return cls(np.r_[np.inf, threshold[::-1]], fpr, tpr, float(auc(y, w, link[None])[0]))

    def to_frame(self) -> pl.DataFrame:
        """The columns `threshold`, `fpr` and `tpr`."""
        return pl.DataFrame({"threshold": self.threshold, "fpr": self.fpr, "tpr": self.tpr})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve."""
        from glmpy import plots

        return plots.roc(self.fpr, self.tpr, self.auc, ax)

    def __repr__(self) -> str:
        return f"Roc(auc={self.auc:.4f}, {len(self.fpr)} points)"


class Assessment(Fit):
    def assess(
        self,
        newdata: Any,
        s: Which = Default.S,
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
        times: ArrayLike | None = None,
    ) -> pl.DataFrame:
        """Every measure of the family on new data: a column for each, and a row for each lambda.

        `newdata` holds the response, unless the fit was made from X and y: then pass `y`.
        Rows are weighted by `weights`, or else by the fit's weights column if `newdata` has it.
        Cox's measures compare rows within their strata, which may be new. Counts and amounts
        also get `gini`: 1 less twice the area under the Lorenz curve, ordered by the prediction.

        With `times`, a Cox fit gives a row for each `time` instead, with the `brier` score and the
        `auc` of an event by then. Rows are weighted by the inverse of their chance of being
        uncensored, from Kaplan-Meier's estimate on `newdata`.

        Examples
        --------
        >>> import glmpy
        >>> fit = glmpy.glmnet([1, 2, 3], [2, 4, 6])
        >>> round(fit.assess([4, 5], s=0, y=[9, 13])["mse"].item(), 6)
        5.0
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> glmpy.cv_glmnet("sex ~ .", birds[::2], family="binomial").assess(birds[1::2]).columns
        ['lambda', 'deviance', 'class', 'auc', 'mse', 'mae']
        """
        if times is not None:
            fit, at, blend = self._resolve(s, alpha, gamma)
            if not fit.family.has_baseline:
                raise GlmpyError(
                    f"times= needs a Cox or Fine-Gray fit, and this one is {fit.family.label}."
                )
            data = fit.spec.read(newdata, y, weights=weights, offset=offset)
            return scores_over_time(*with_hazards(fit, at, blend), data, numbers("times", times))
        model = self._model(s, alpha, gamma)
        spec, family, fits = model.spec, model.family, model.fits
        # Rows are compared only within their strata, so those need not be the fit's.
        spec = replace(spec, strata_labels=[]) if spec.strata_labels else spec
        data = spec.read(newdata, y, weights=weights, offset=offset)
        family.check(data.weighed_response)
        setting = family, data, data.design, np.arange(len(data.weights)), fits, Team()
        measures = {name: Measure(name).totals(*setting) for name in family.measures}
        weight = np.where(fits.status, np.nan, data.weights.sum())
        columns = {name: totals / weight for name, totals in measures.items()}
        if family.amounts:
            columns["gini"] = np.where(fits.status, np.nan, gini(family, data, fits))
        return pl.DataFrame({"lambda": model.lambdas, **columns}, nan_to_null=True)

    def confusion(
        self,
        newdata: Any,
        s: Which = Default.S,
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> pl.DataFrame:
        """The (weighted) `count` of each pair of `actual` and `predicted` classes on new data.

        Examples
        --------
        >>> import glmpy
        >>> x, y = [1, 2, 3, 4], ["no", "yes", "no", "yes"]
        >>> glmpy.glmnet(x, y, family="binomial").confusion(x, 0.01, y=y).row(0)
        ('no', 'no', 1)
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> glmpy.cv_glmnet("sex ~ .", birds, family="binomial").confusion(birds)["count"].sum()
        333
        """
        model = _classifier("confusion", *self._resolve(s, alpha, gamma))
        data = model.spec.read(newdata, y, weights=weights, offset=offset)
        p = model.family.mean(model.fits.eta(data.design, data.offset, None, Team())[0])
        return _confusion_table(data.response.y, data.weights, p, model.spec.output_labels)

    def roc(
        self,
        newdata: Any,
        s: Which = Default.S,
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> Roc:
        """The ROC curve of a binomial fit on new data, with `fpr`, `tpr`, `auc` and `plot()`.

        Examples
        --------
        >>> import glmpy
        >>> x, y = [1, 2, 3, 4], [0, 1, 0, 1]
        >>> glmpy.glmnet(x, y, family="binomial").roc(x, 0.01, y=y).tpr
        array([0. , 0.5, 0.5, 1. , 1. ])
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> glmpy.cv_glmnet("sex ~ .", birds, family="binomial").roc(birds).auc > 0.95
        True
        """
        model = _classifier("roc", *self._resolve(s, alpha, gamma))
        data = model.spec.read(newdata, y, weights=weights, offset=offset)
        eta = model.fits.eta(data.design, data.offset, None, Team())[0]
        return Roc.of(data.response.y, data.weights, eta[0], model.family.mean(eta)[0])


def _classifier(purpose: str, fit: FittedPath, s: Any, gamma: float) -> FittedModel:
    if fit.classes is None or (purpose == "roc" and fit.spec.response_kind != "binary"):
        kinds = "binomial" if purpose == "roc" else "binomial, multinomial or ordinal"
        raise GlmpyError(f"{purpose} needs a {kinds} fit, and this one is {fit.family.label}.")
    if not is_one(s):
        raise GlmpyError(f"{purpose} needs one lambda as s, got {s!r}.")
    return model_at(fit, s, gamma)


def _confusion_table(y: Floats, w: Floats, p: Floats, classes: list[Any]) -> pl.DataFrame:
    """The weight of each actual and predicted class, from probabilities p[output, row]."""
    if len(p) == 1:
        y, p = np.column_stack([1 - y, y]), np.concatenate([1 - p, p])
    counts = (y.T * w) @ np.eye(len(p))[p.argmax(axis=0)]
    labels, (actual, predicted) = pl.Series(classes), np.indices(counts.shape)
    return pl.DataFrame(
        {
            "actual": labels.gather(actual.ravel()),
            "predicted": labels.gather(predicted.ravel()),
            "count": counts.ravel().astype(float if (counts % 1).any() else np.int64),
        }
    )
