"""The error of the whole tuning procedure, on rows that it never saw."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from glmpy.cv.folds import Folding, Folds, make_folds
from glmpy.cv.scoring import held_out_links, held_out_totals
from glmpy.cv.tuning import Search, tune
from glmpy.errors import GlmpyError
from glmpy.model.coefficients import Coefficients
from glmpy.model.selection import pooled
from glmpy.model.tuning import Nesting, OuterFold
from glmpy.runtime._team import Team
from glmpy.runtime.parallel import Workers
from glmpy.solver import shapes
from glmpy.solver.entry import Solver
from glmpy.solver.problem import ALL_ROWS, Problem, Split


@dataclass(frozen=True, eq=False)
class _Procedure:
    problem: Problem
    folding: Folding
    search: Search
    s: str
    keep: bool
    scored: Problem  # with any shape as all rows have it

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
    ) -> tuple[dict[str, Any], OuterFold | None]:
        inner = self.problem.relearnt(split)
        data, design = inner.dataset, inner.dataset.design
        inner = replace(inner, data=replace(data, weights=split.weights(data), weighted=True))
        try:
            cv = tune(
                inner, self.inner_folds(inner), self.search, workers or Workers(1, local=True)
            )
        except GlmpyError as error:
            raise type(error)(f"Within outer fold {split.label!r}: {error}") from None
        chosen = cv.choose(self.s)
        fit = cv.fits[chosen.alpha]
        fits = Coefficients.joined([cv.model_of(chosen).fits, fit.training.null])
        loss, null_loss, weight = held_out_totals(
            self.scored, self.search.measure, design, split, fits, team
        )
        row = {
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
        if not self.keep:
            return row, None
        eta = held_out_links(self.problem, design, split, fits[:1], team)[0]
        return row, OuterFold(split.test_rows(data), split.repeat, eta)


def _with_shape(problem: Problem, workers: Workers) -> Problem:
    if not shapes.are_needed(problem.family):
        return problem
    return Solver(problem, [ALL_ROWS], 1, workers).all_rows().problem


def nest(
    problem: Problem, folding: Folding, outer_folds: int, search: Search, s: str, workers: Workers
) -> Nesting:
    keep, search = search.keep, replace(search, keep=False)  # only the outer predictions
    if isinstance(folding.splitter, list):
        raise GlmpyError("Nested folds need a splitter with a split method, not fixed positions.")
    outer = make_folds(problem, replace(folding, nfolds=outer_folds, repeats=1), "outer_folds")
    if problem.dataset.foldid is not None and len(outer.splits) < 3:
        raise GlmpyError("Nested folds need a foldid with at least three different labels.")
    procedure = _Procedure(problem, folding, search, s, keep, _with_shape(problem, workers))
    if workers.client:
        done = workers.spread(_Procedure.outer_fold, procedure, outer.splits, 0)
        workers.client = None  # the data has been sent once, and the rest is one tuning
    else:
        done = [procedure.outer_fold(split, Team(), workers) for split in outer.splits]
    rows, held_out = [row for row, _ in done], [fold for _, fold in done if fold]
    results = pl.DataFrame(rows)
    losses = np.array([(row["loss"], row["null_loss"]) for row in rows])
    (cvm, null_cvm), (cvsd, _) = pooled(losses, results["weight"].to_numpy(), outer.overlap)
    tuned = tune(problem, make_folds(problem, folding), search, workers)
    return Nesting(float(cvm), float(cvsd), float(null_cvm), s, results, tuned, held_out or None)
