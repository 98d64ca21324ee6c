"""The error of the whole tuning procedure, on rows that it never saw."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from glmpy.cv.folds import Folding, Folds, make_folds
from glmpy.cv.scoring import held_out_totals
from glmpy.cv.tuning import Search, tune
from glmpy.errors import GlmpyError
from glmpy.model.coefficients import Coefficients
from glmpy.model.selection import pooled
from glmpy.results.tuned import CVGlmnetFit
from glmpy.runtime._team import Team
from glmpy.runtime.parallel import Workers
from glmpy.solver.problem import Problem, Split

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from glmpy.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class NestedCV:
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

    cvm: float
    cvsd: float
    null_cvm: float
    s: str
    results: pl.DataFrame
    tuned: CVGlmnetFit

    def __repr__(self) -> str:
        return f"NestedCV({self.tuned.measure} {self.cvm:.4g}, standard error {self.cvsd:.2g})"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def summary(self) -> Summary:
        """The estimate beside the plain minimum, and each outer fold's choice."""
        from glmpy import summary

        return summary.of_nested(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each outer fold's loss beside what its inner cross-validation promised."""
        from glmpy import plots

        return plots.nested(self, ax)


@dataclass(frozen=True, eq=False)
class _Procedure:
    problem: Problem
    folding: Folding
    search: Search
    s: str

    def inner_folds(self, problem: Problem) -> Folds:
        """Folds within the rows that have weight, made as the user's options make them."""
        data = problem.dataset
        if self.folding.splitter is None:
            return make_folds(problem, self.folding)
        rows = np.flatnonzero(data.weights)
        strata = None if data.response.strata is None else data.response.strata[rows]
        subset = replace(
            data,
            response=replace(data.response, y=data.response.y[rows], strata=strata),
            weights=data.weights[rows],
            groups=None if data.groups is None else data.groups[rows],
            kept=None,
            n_input=len(rows),
        )
        folds = make_folds(replace(problem, data=subset), self.folding)
        splits = []
        for split in folds.splits:
            assert split.partition is not None
            cell = np.full(len(data.weights), split.unused, np.int8)
            cell[rows] = split.partition.of(subset)
            splits.append(replace(split, partition=replace(split.partition, cell=cell)))
        return replace(folds, splits=splits)

    def outer_fold(
        self, split: Split, team: Team, workers: Workers | None = None
    ) -> dict[str, Any]:
        data = self.problem.dataset
        weights = split.weights(data)
        design = data.design_for(weights > 0)
        inner = replace(
            self.problem, data=replace(data, design=design, weights=weights, weighted=True)
        )
        try:
            cv = tune(
                inner, self.inner_folds(inner), self.search, workers or Workers(1, local=True)
            )
        except GlmpyError as error:
            raise type(error)(f"Within outer fold {split.label!r}: {error}") from None
        chosen = cv.choose(self.s)
        fit = cv.fits[chosen.alpha]
        fits = Coefficients.joined([fit.at(chosen.lambda_, chosen.gamma)[1], fit.training.null])
        loss, null_loss, weight = held_out_totals(
            self.problem, self.search.measure, design, split, fits, team
        )
        return {
            "fold": split.label,
            "weight": weight,
            "alpha": chosen.alpha,
            "lambda": chosen.lambda_,
            **({"gamma": chosen.gamma} if fit.refits is not None else {}),
            "nonzero": int(fit.df[chosen.index]),
            "inner_cvm": chosen.cvm,
            "loss": loss / weight,
            "null_loss": null_loss / weight,
        }


def nest(
    problem: Problem, folding: Folding, outer_folds: int, search: Search, s: str, workers: Workers
) -> NestedCV:
    if isinstance(folding.splitter, list):
        raise GlmpyError("Nested folds need a splitter with a split method, not fixed positions.")
    outer = make_folds(problem, replace(folding, nfolds=outer_folds, repeats=1), "outer_folds")
    if problem.dataset.foldid is not None and len(outer.splits) < 3:
        raise GlmpyError("Nested folds need a foldid with at least three different labels.")
    procedure = _Procedure(problem, folding, search, s)
    if workers.client:
        rows = workers.spread(_Procedure.outer_fold, procedure, outer.splits, 0)
        workers.client = None  # the data has been sent once, and the rest is one tuning
    else:
        rows = [procedure.outer_fold(split, Team(), workers) for split in outer.splits]
    results = pl.DataFrame(rows)
    losses = np.array([(row["loss"], row["null_loss"]) for row in rows])
    (cvm, null_cvm), (cvsd, _) = pooled(losses, results["weight"].to_numpy(), outer.overlap)
    tuned = tune(problem, make_folds(problem, folding), search, workers)
    return NestedCV(float(cvm), float(cvsd), float(null_cvm), s, results, tuned)
