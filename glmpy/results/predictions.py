"""Coefficients and predictions."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from glmpy.model.fitted import PredictionType, check_type
from glmpy.reports.parts import Parts, terms_frame
from glmpy.results.base import Default, Fit, Which
from glmpy.runtime.checks import flag


class Predictions(Fit):
    def coef(
        self,
        s: Which = Default.S,
        nonzero: bool = False,
        standardized: bool = False,
        *,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> pl.DataFrame:
        """The coefficients, as a frame of `term` and `estimate`.

        It also has `lambda` unless `s` is one number, and `response` for several outputs.
        An ordinal fit's thresholds stand first, with names such as `Low|Medium`.

        Parameters
        ----------
        s : float, array_like or str, optional
            By default a path's whole grid, or a tuned model's "min".
        nonzero : bool
            Leave out the features whose coefficient is 0.
        standardized : bool
            Give effects per standard deviation, and the intercept at the features' means.
        alpha, gamma : float, optional
            Another alpha of a tuning's grid, and another blend of a relaxed fit.

        Examples
        --------
        >>> import glmpy
        >>> fit = glmpy.glmnet([[1, 1], [-1, 1], [1, -1], [-1, -1]], [2, 0, 1, 1])
        >>> fit.coef(0.25).rows()
        [('(Intercept)', 1.0), ('x0', 0.25), ('x1', 0.0)]
        >>> cv = glmpy.cv_glmnet("log(price) ~ .", glmpy.datasets.load_automobiles().drop_nulls())
        >>> cv.coef("1se", nonzero=True).columns
        ['term', 'estimate']
        """
        nonzero, standardized = flag("nonzero", nonzero), flag("standardized", standardized)
        model = self._model(s, alpha, gamma)
        spec, fits = model.spec, model.standardized() if standardized else model.fits
        columns = fits.columns if nonzero else np.arange(spec.n_columns)
        firsts, constants = model.constants(fits)
        values = np.concatenate([constants, fits.on(columns)]).transpose(1, 2, 0)
        shown = values != 0 if nonzero else np.ones(values.shape, bool)
        shown[..., : len(firsts)] |= spec.intercept or model.family.has_thresholds
        fit, output, term = shown.nonzero()
        names = spec.feature_names
        table: dict[str, Any] = {} if model.single else {"lambda": model.lambdas[fit]}
        if spec.outcome.n_outputs:
            table["response"] = pl.Series(spec.output_labels).gather(output)
        terms = [*firsts, *(names[j] for j in columns.tolist())]
        table["term"] = pl.Series(terms, dtype=pl.String).gather(term)
        return pl.DataFrame(table | {"estimate": values[shown]})

    def predict(
        self,
        newdata: Any,
        s: Which = Default.S,
        type: PredictionType | Literal["terms"] = "response",
        *,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> Any:
        """Predictions, as an array of rows [x outputs] [x lambdas].

        Parameters
        ----------
        newdata : frame, array or sparse matrix
            Columns are matched by name. A row with a missing input gets NaN (a text class, None).
            A LazyFrame or a Dask frame is read block by block.
        s : float, array_like or str, optional
            By default a path's whole grid, or a tuned model's "min".
            With one number there is no axis of lambdas.
        type : {"response", "link", "class", "terms"}
            Cox's response is the risk relative to the training rows' weighted mean link.
            An ordinal fit's is each class's probability, and it has one link.
            "terms" gives a frame, at one lambda, of each term's part of the link less its training
            mean. With `(Intercept)` and any `(offset)`, each row sums to the link.
        offset : array_like, optional
            Needed if the fit's offset was an array.
        alpha, gamma : float, optional
            Another alpha of a tuning's grid, and another blend of a relaxed fit.

        Examples
        --------
        >>> import glmpy
        >>> glmpy.glmnet([1, 2, 3], [2, 4, 6]).predict([4, float("nan")], s=0).round(6)
        array([ 8., nan])
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> cv = glmpy.cv_glmnet("sex ~ .", birds, family="binomial")
        >>> cv.predict(birds[:2], type="class").tolist()
        ['male', 'female']
        """
        if type == "terms":
            model = self._one_model('type="terms"', s, alpha, gamma)
            return terms_frame(Parts.of(model), newdata, offset)
        model = self._model(s, alpha, gamma)
        check_type(model.spec, type, "terms")
        return model.predict(newdata, type, offset)
