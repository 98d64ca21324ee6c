"""The unpenalized refit of each fit's non-zero columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from glmpy.errors import GlmpyError
from glmpy.model.coefficients import NO_UNIQUE_FIT, OK, Coefficients
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices, Mask
from glmpy.solver.route import Route
from glmpy.solver.training_set import TrainingSet

MOST_COLUMNS = 4000


def refits(
    route: Route, paths: Sequence[Coefficients], samples: Sequence[TrainingSet], team: Team
) -> Iterator[Coefficients]:
    """One refit for each fit of each path. Runs of fits with the same columns share theirs."""
    plans, layouts = [], []
    for fits, sample in zip(paths, samples, strict=True):
        own = np.flatnonzero(~sample.problem.data.spec.is_pooled[fits.columns])
        stored = route.columns.stored_index(fits.columns[own])
        order = np.argsort(stored)
        supports = _supports(fits, sample)[:, own[order]]
        new = np.concatenate([[True], (supports[1:] != supports[:-1]).any(axis=1)])[: len(fits)]
        supports, stored = supports[new], stored[order]
        unique = _full_rank(route, sample, stored, supports, team)
        if sample.pooling is not None:
            stored, supports = _with_levels(stored, supports, np.flatnonzero(sample.pooling))
        penalty, maxit = sample.for_refits(), sample.problem.options.maxit
        count = int(unique.sum() if route.side_by_side else unique.any())
        for some in np.split(supports[unique], count) if count else ():
            plans.append(route.refits(sample, penalty, stored, some, maxit))
        layouts.append((np.cumsum(new) - 1, unique, count))
    sequences = route.run(plans, team)
    for sample, (source, unique, count) in zip(samples, layouts, strict=True):
        cause = "The relaxed refit has no unique solution: its columns are linearly dependent."
        runs = [Coefficients.failed(1, sample.problem.outputs, NO_UNIQUE_FIT, "")]
        for sequence in islice(sequences, count):
            results, speed = route.results(sample, sequence, True, team)
            runs.append(sample.to_user(results, True))
            if failures := [status for status in runs[-1].status if status != OK]:
                cause = route.cause(sample, speed, failures[-1], "The relaxed refit")
        result = Coefficients.joined(runs)[(np.cumsum(unique) * unique)[source]]
        yield replace(result, cause=cause if result.status.any() else "")


def _supports(fits: Coefficients, sample: TrainingSet) -> NDArray[np.bool_]:
    """[fit, column]. If all of a factor's levels are in, the first is left to the intercept."""
    supports = fits.used.T.copy()
    if sample.problem.intercept and not sample.limits:
        varies = sample.columns.given(sample.scale) > 0
        for levels in sample.problem.data.spec.full_factors:
            first, stop = np.searchsorted(fits.columns, [levels.start, levels.stop])
            if stop - first == varies[levels.start : levels.stop].sum() > 1:
                supports[:, first] &= ~supports[:, first:stop].all(axis=1)
    return supports


def _with_levels(stored: Indices, supports: Mask, levels: Indices) -> tuple[Indices, Mask]:
    """Pooled levels are in every refit, and keep their ridge."""
    stored, order = np.unique(np.append(stored, levels), return_index=True)
    return stored, np.pad(supports, ((0, 0), (0, len(levels))), constant_values=True)[:, order]


def _full_rank(
    route: Route, sample: TrainingSet, stored: Indices, supports: NDArray[np.bool_], team: Team
) -> NDArray[np.bool_]:
    unique = supports.sum(axis=1) + sample.problem.intercept <= sample.rows
    needed = supports[unique].any(axis=0)
    if needed.sum() > MOST_COLUMNS:
        raise GlmpyError(
            f"relax=True would refit {needed.sum():,} columns without a penalty; the limit is "
            f"{MOST_COLUMNS:,}. Set dfmax, or give larger lambdas."
        )
    sums = route.cross_products(sample, stored[needed], team)[1:, 1:]
    if not _independent(sums):
        for index in np.flatnonzero(unique):
            chosen = supports[index, needed]
            unique[index] = _independent(sums[chosen][:, chosen])
            team.check(len(sums) ** 3 / 16)
    return unique


def _independent(sums: Floats) -> bool:
    try:
        return bool((np.linalg.cholesky(sums).diagonal() ** 2 > 1e-11 * sums.diagonal()).all())
    except np.linalg.LinAlgError:
        return False
