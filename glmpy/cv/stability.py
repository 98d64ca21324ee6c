"""How often each term is selected on halves of the rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from glmpy.cv.folds import deal
from glmpy.design import Stream
from glmpy.errors import ConvergenceWarning, GlmpyError, warn
from glmpy.model.coefficients import Coefficients, failure
from glmpy.model.path import FittedPath
from glmpy.model.tuning import terms_used
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime.checks import number, whole
from glmpy.runtime.parallel import Workers
from glmpy.solver.entry import Solver, coefficients
from glmpy.solver.lambdas import model_at
from glmpy.solver.problem import Partition, PathJob, Problem, Split

_COLD_START = 10  # steps of a path that a fit from the null model costs


def selection_frequencies(
    fit: FittedPath, s: float, penalties: PenaltySpec | None, subsamples: int, seed: int | None
) -> pl.DataFrame:
    strength = np.array([number("s", s, "one lambda", lambda x: 0 <= x < np.inf)])
    if penalties is None:
        raise GlmpyError(
            "stability() needs the groups and the means to learn from each half of the rows, "
            "which a saved or pickled fit does not hold. Tune again."
        )
    data = fit.live_data("stability()")
    if isinstance(data, Stream):
        raise GlmpyError("stability() cannot be streamed. Collect a sample of the data and refit.")
    rng = np.random.default_rng(None if seed is None else whole("seed", seed, 0))
    strata, splits = fit.family.fold_strata(data.response), []
    for index in range(whole("subsamples", subsamples, 2)):
        if index % 2 == 0:  # each half is followed by its complement
            partition = Partition(2, deal(data, strata, 2, rng).astype(np.int8))
        splits.append(Split(index, index, partition, index % 2))
    options = replace(fit.options, relax=False)
    problem = Problem(data, fit.family, options, penalties)
    jobs = [PathJob(split, fit.alpha, strength) for split in splits]
    with Workers(options.n_jobs, options.progress) as workers:
        solver = Solver(problem, splits, _COLD_START, workers)
        fits = Coefficients.joined(solver.solve(jobs, coefficients, _COLD_START))
    if fits.status.all():
        raise failure(fits.status.max(), f"No half of the rows could be fitted. {fits.cause}")
    if fits.status.any():
        failed = np.count_nonzero(fits.status)
        warn(f"{failed} of {subsamples} halves are left out. {fits.cause}", ConvergenceWarning)
    frequency, selected = np.zeros((2, len(fit.spec.term_names)))
    terms, used = terms_used(fit.spec, fits[fits.status == 0])
    frequency[terms] = used.mean(axis=1)
    terms, used = terms_used(fit.spec, model_at(fit, s, 1.0).fits)
    selected[terms] = used[:, 0]
    names = pl.Series(fit.spec.term_names, dtype=pl.String)
    frame: dict[str, pl.Series | np.ndarray] = {
        "term": names,
        "frequency": frequency,
        "selected": selected > 0,
    }
    order = np.argsort(-frequency, kind="stable")  # Polars' sort can hang in a forked process
    return pl.DataFrame({name: values[order] for name, values in frame.items()})
