"""How often each term is selected on halves of the rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from glmpy.cv.folds import deal
from glmpy.design import Spec, Stream
from glmpy.errors import ConvergenceWarning, GlmpyError, warn
from glmpy.model.coefficients import Coefficients, failure
from glmpy.model.path import FittedPath
from glmpy.model.tuning import terms_used
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Mask
from glmpy.runtime.checks import number, whole
from glmpy.runtime.parallel import Workers
from glmpy.solver.engine import Solved
from glmpy.solver.entry import Solver
from glmpy.solver.lambdas import model_at
from glmpy.solver.problem import Partition, PathJob, Problem, Split

STABLE = 0.75  # the frequency at which Meinshausen and Buehlmann's bound is 2 q^2 / terms
_STRONG = 0.95  # the frequency, under the 1se rule's lambda, of a term that is beyond doubt
_COLD_START = 10  # steps of a path that a fit from the null model costs
_ENTRY_GRID = np.geomspace(2, 1e-4, 150)  # of lambda_max, which a half's own may exceed
_SPARE_TERMS = 10  # beyond twice q, so that a path seldom ends on the step that passes q


@dataclass(frozen=True)
class Bound:
    """How many false selections may be expected, and the lambda that shows the strong terms."""

    false_selections: float
    lambda_1se: float


def selection_frequencies(
    fit: FittedPath,
    s: float,
    penalties: PenaltySpec | None,
    subsamples: int,
    seed: int | None,
    bound: Bound | None = None,
) -> pl.DataFrame:
    strength = number("s", s, "one lambda", lambda x: 0 <= x < np.inf)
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
    problem = Problem(data, fit.family, replace(fit.options, relax=False), penalties)
    with Workers(fit.options.n_jobs, fit.options.progress) as workers:
        halves = _Halves(fit, splits, Solver(problem, splits, _COLD_START, workers))
        frequency = halves.frequency(strength) if bound is None else halves.bounded(bound)
    frame: dict[str, pl.Series | np.ndarray] = {
        "term": pl.Series(fit.spec.term_names, dtype=pl.String),
        "frequency": frequency,
        "selected": _uses(fit.spec, model_at(fit, s, 1.0).fits),
        **({} if bound is None else {"stable": frequency >= STABLE}),
    }
    order = np.argsort(-frequency, kind="stable")  # Polars' sort can hang in a forked process
    return pl.DataFrame({name: values[order] for name, values in frame.items()})


def _uses(spec: Spec, fit: Coefficients) -> Mask:
    """For each term, whether one fit uses it."""
    terms, used = terms_used(spec, fit)
    return np.isin(np.arange(len(spec.term_names)), terms[used[:, 0]])


def _by_term(paths: Iterator[Solved], team: Team) -> list[Coefficients]:
    """Each path with a column for each term, which holds its largest effect for one sd.

    Halves have their terms in common, but not the columns of a step function.
    """
    found = []
    for solved in paths:
        fits, sample = solved.fits, solved.sample
        terms, place = np.unique(sample.problem.data.spec.term_of[fits.columns], False, True)
        sd = np.sqrt(sample.columns.given(sample.variance))[fits.columns]
        sizes = np.zeros((len(terms), *fits.beta.shape[1:]))
        np.maximum.at(sizes, place, np.abs(fits.beta) * np.where(sd > 0, sd, 1)[:, None, None])
        found.append(replace(fits, columns=terms, beta=sizes))
    return found


@dataclass(frozen=True)
class _Halves:
    fit: FittedPath
    splits: list[Split]
    solver: Solver

    def frequency(self, strength: float) -> Floats:
        """How often each term is selected at one lambda."""
        fits = Coefficients.joined(self._paths(np.array([strength]), _COLD_START))
        shares = np.zeros(len(self.fit.spec.term_names))
        shares[fits.columns] = fits.used.mean(axis=1)
        return shares

    def bounded(self, bound: Bound) -> Floats:
        """How often each term is among the first q to enter. Unpenalized ones need no place."""
        spec, factors = self.fit.spec, self.solver.problem.penalties.factors
        free = np.bincount(spec.term_of, factors == 0) > 0
        competing = (np.bincount(spec.term_of, factors < np.inf) > 0) & ~free
        count, widths = np.count_nonzero(competing), np.bincount(spec.term_of)
        if not (q := int(np.sqrt(bound.false_selections * count / 2))):
            raise GlmpyError(
                f"false_selections={bound.false_selections:g} leaves no room for any of the "
                f"{count:,} penalized term(s): its product with their number must be at least 2."
            )
        dfmax = widths[free].sum() + np.sort(widths)[::-1][: 2 * q + _SPARE_TERMS].sum()
        lambdas = np.unique(self.fit.lambda_max * _ENTRY_GRID)[::-1].copy()
        paths = self._paths(lambdas, 1, int(dfmax))
        frequency = np.mean([self._first(path, competing, q) for path in paths], axis=0)
        strong = competing & (self.frequency(bound.lambda_1se) >= _STRONG)
        if (wanted := np.count_nonzero(strong)) > q:
            warn(
                f"With only {count:,} terms, false_selections={bound.false_selections:g} lets each "
                f"half select q={q}, too few to hold the {wanted} strong ones. Some will not be "
                f"stable; false_selections={np.ceil(2 * wanted**2 / count):g} has room for them.",
                UserWarning,
            )
        return frequency

    def _first(self, path: Coefficients, competing: Mask, q: int) -> Mask:
        """Of the terms that enter at the same lambda, the larger effects go first."""
        terms, sizes = path.columns, np.pad(path.beta.max(axis=2), [(0, 0), (0, 1)])
        step = (sizes > 0).argmax(axis=1)
        order = np.lexsort([-sizes[np.arange(len(terms)), step], step])
        entered = terms[order[sizes[order].any(axis=1)]]
        chosen = np.isin(np.arange(len(competing)), entered)
        chosen[entered[competing[entered]][q:]] = False
        return chosen

    def _paths(
        self, lambdas: Floats, effort: float, dfmax: int | None = None
    ) -> list[Coefficients]:
        """Each half's by term, up to its first failure. A half with no fit at all is left out."""
        jobs = [PathJob(split, self.fit.alpha, lambdas, dfmax=dfmax) for split in self.splits]
        paths = self.solver.solve(jobs, _by_term, effort)
        failed = [path for path in paths if path.status[:1].any()]
        if len(failed) == len(paths):
            status = max(path.status[0] for path in failed)
            raise failure(status, f"No half of the rows could be fitted. {failed[0].cause}")
        if failed:
            message = f"{len(failed)} of {len(paths)} halves are left out. {failed[0].cause}"
            warn(message, ConvergenceWarning)
        return [path[: path.converged] for path in paths if not path.status[:1].any()]
