"""How often each term is selected on halves of the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from glmpy.cv.folds import deal
from glmpy.cv.tables import terms_used
from glmpy.design import Stream
from glmpy.errors import ConvergenceWarning, GlmpyError, warn
from glmpy.model.coefficients import Coefficients, failure
from glmpy.model.options import number, whole
from glmpy.model.selection import Choice, Curve, select
from glmpy.penalty.spec import PenaltySpec
from glmpy.results.fit import GlmnetFit
from glmpy.runtime._team import Team
from glmpy.runtime.parallel import Workers
from glmpy.solver.engine import Engine
from glmpy.solver.problem import Partition, PathJob, Problem, Split


def best_above_ridge(curves: Sequence[Curve]) -> Choice:
    """The best candidate that can leave a term out."""
    best = select([curve for curve in curves if curve.alpha > 0])
    if best is None:
        raise GlmpyError(
            "Ridge keeps every term, so stability() needs an alpha above 0, and this tuning has "
            "no fit at one. Tune again with one, such as alpha=[0, 1]."
        )
    return best


def _fits(engine: Engine, jobs: Sequence[PathJob], team: Team) -> list[Coefficients]:
    return [solved.fits for solved in engine.solve(jobs, team)]


def selection_frequencies(
    fit: GlmnetFit, s: float, penalties: PenaltySpec | None, subsamples: int, seed: int | None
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
    engine = Engine(Problem(data, fit.family, options, penalties), splits, 10)
    with Workers(options.n_jobs, options.progress) as workers:
        workers.expect(subsamples)
        engine.prepare(workers)
        tasks, work = engine.tasks(
            [PathJob(split, fit.alpha, strength) for split in splits], workers
        )
        done = workers.spread(_fits, engine, tasks, 10 * work)
    fits = Coefficients.joined([one for task in done for one in task])
    if fits.status.all():
        raise failure(fits.status.max(), f"No half of the rows could be fitted. {fits.cause}")
    if fits.status.any():
        failed = np.count_nonzero(fits.status)
        warn(f"{failed} of {subsamples} halves are left out. {fits.cause}", ConvergenceWarning)
    frequency, selected = np.zeros((2, len(fit.spec.term_names)))
    terms, used = terms_used(fit.spec, fits[fits.status == 0])
    frequency[terms] = used.mean(axis=1)
    terms, used = terms_used(fit.spec, fit.at(s)[1])
    selected[terms] = used[:, 0]
    names = pl.Series(fit.spec.term_names, dtype=pl.String)
    frame: dict[str, pl.Series | np.ndarray] = {
        "term": names,
        "frequency": frequency,
        "selected": selected > 0,
    }
    order = np.argsort(-frequency, kind="stable")  # Polars' sort can hang in a forked process
    return pl.DataFrame({name: values[order] for name, values in frame.items()})
