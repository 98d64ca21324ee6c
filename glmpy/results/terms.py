"""Reading a fit by its terms: the design, each term's effects, and its importance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import polars as pl

from glmpy.model.path import fields_of
from glmpy.reports.effects import EffectTable, effect_table
from glmpy.reports.matrix import model_matrix
from glmpy.reports.parts import Parts, importance_frame, spreads
from glmpy.results.base import Default, Fit, Which
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import flag
from glmpy.summary import of_effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Effects(EffectTable):
    """Each term's part of the link, less its mean over the training rows. `effects` makes it.

    Examples
    --------
    >>> import glmpy
    >>> birds = glmpy.datasets.load_penguins().drop_nulls()
    >>> effects = glmpy.glmnet("body_mass_g ~ sex", birds).effects(0)
    >>> effects.to_frame().select("level", "effect")["effect"].round().to_list()
    [-345.0, 339.0]
    """

    def to_frame(self) -> pl.DataFrame:
        """The columns `term`, `level`, `x`, `effect`, `ratio` and `weight`.

        `level` is a factor's level, an observed cell or a band, and `x` a point on a curve.
        `ratio` is the effect's exponential, for log and logit links and Cox, and otherwise null.
        `weight` is the share of the training weight at the level, or nearest to the point.
        """
        return self.frame.drop("place", "order", "line")

    def plot(self, ax: Axes | Sequence[Axes] | None = None) -> Figure:
        """Draw a panel for each term, over bars of weight. `ax` has an Axes for each term."""
        from glmpy import plots

        return plots.effects(self, ax)

    def __repr__(self) -> str:
        return str(of_effects(self))

    def _repr_html_(self) -> str:
        return of_effects(self)._repr_html_()


class Terms(Fit):
    def model_matrix(self, newdata: Any, sparse: bool = False) -> Any:
        """The design of `newdata`, with no intercept: a frame, or a SciPy CSC array if `sparse`.

        Its columns are `feature_names`. A row with a missing input holds NaN.

        Examples
        --------
        >>> import glmpy
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> glmpy.glmnet("body_mass_g ~ sex + year", birds).model_matrix(birds[:1]).to_dicts()
        [{'sex[male]': 1.0, 'year': 2007.0}]
        """
        fit = self._resolve(None, None, None)[0]
        return model_matrix(fit.spec, newdata, flag("sparse", sparse), fit.options.memory_limit)

    def effects(
        self,
        s: Which = Default.S,
        terms: str | Sequence[str] | None = None,
        *,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> Effects:
        """What the non-zero terms, or the `terms` named, add to the link at one lambda.

        All but a factor on its own need the training rows.

        Examples
        --------
        >>> import glmpy
        >>> cars = glmpy.datasets.load_automobiles().drop_nulls()
        >>> cv = glmpy.cv_glmnet("log(price) ~ ns(horsepower, df=3) + make", cars)
        >>> cv.effects(terms="make").to_frame().columns
        ['term', 'level', 'x', 'effect', 'ratio', 'weight']
        """
        parts = Parts.of(self._one_model("effects", s, alpha, gamma))
        table = effect_table(parts, terms, self._rows)
        return Effects(**fields_of(replace(table, pooled_sd=self.pooled_sd)))

    def importance(
        self, s: Which = Default.S, *, alpha: float | None = None, gamma: float | None = None
    ) -> pl.DataFrame:
        """Each `term` and its `importance`, largest first, at one lambda.

        That is the weighted standard deviation of its part of the link, over the training rows.
        Terms such as splines, whose columns overlap, need those rows.

        Examples
        --------
        >>> import glmpy
        >>> fit = glmpy.glmnet([[1, 1], [-1, 1], [1, -1], [-1, -1]], [3, 1, -1, -3])
        >>> fit.importance(0)["term"].to_list()
        ['x1', 'x0']
        """
        parts = Parts.of(self._one_model("importance", s, alpha, gamma))
        return importance_frame(parts, self._spreads(parts))

    def _spreads(self, parts: Parts) -> Floats:
        return spreads(parts, self._rows)
