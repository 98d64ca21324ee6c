"""One least-squares fit at one lambda, with what scikit-learn reports of it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn import exceptions

from glmpy import errors
from glmpy.model.coefficients import OK, Coefficients, failure
from glmpy.model.options import Options
from glmpy.runtime.arrays import Floats
from glmpy.runtime.parallel import Workers
from glmpy.solver.entry import Solver, coefficients
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem

LOOSEST = 0.5
_LOOSER = (1e-8, 1e-4, 1e-2, LOOSEST)  # tolerances to fall back on: scikit-learn always gives a fit


class NotConverged(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Caught by a filter on either library's ConvergenceWarning."""


def solve(problem: Problem, job: PathJob) -> tuple[Coefficients, int, Floats]:
    """The fit, all the sweeps made for it, and the loss's gradient there.

    The solver keeps only converged fits, so the terms are eased until there is one.
    """
    asked, sweeps = problem.options, 0
    more = max(10 * asked.maxit, Options.maxit)
    eased = [asked.tol, *(tol for tol in _LOOSER if tol > asked.tol)]
    while True:
        fit = _attempt(problem, job)
        assert fit.audit is not None
        sweeps += fit.audit.sweeps
        if fit.status[0] == OK:
            break
        if not eased:
            raise failure(fit.status[0], fit.cause)
        problem = replace(problem, options=replace(asked, maxit=more, tol=eased.pop(0)))
    if problem.options is not asked:
        errors.warn(  # it opens as scikit-learn's does, for the filters that go by the message
            "Objective did not converge. You might want to increase the number of iterations "
            f"from max_iter={asked.maxit}. These coefficients were found with max_iter={more} "
            f"and tol={problem.options.tol:g}.",
            NotConverged,
        )
    return fit, sweeps, fit.audit.gradient[0]


def _attempt(problem: Problem, job: PathJob) -> Coefficients:
    with Workers(None) as workers:
        solver = Solver(problem, [ALL_ROWS], 1, workers)
        if (sample := solver.all_rows()).status != OK:
            raise failure(sample.status, sample.cause)
        return solver.solve([job], coefficients)[0]


def duality_gap(
    coef: Floats, loss: float, gradient: Floats, l1: float, l2: float, positive: bool
) -> float:
    """A bound on how far loss + l1 |coef|_1 + l2 |coef|^2 / 2 is above its minimum.

    The dual point is the residual, shrunk until it is feasible. With no penalty there is no such
    point, and the squared length of the gradient stands in.
    """
    if l1 == 0:
        held = np.maximum(gradient, 0) * positive  # the part that the limits at 0 could balance
        residual = gradient - held + l2 * coef
        return float(residual @ residual / (2 * l2 or 1) + held @ coef)
    pull = -l2 * coef - gradient
    shrunk = l1 / max(l1, (pull if positive else np.abs(pull)).max())
    smooth = loss + l2 * coef.dot(coef) / 2
    return max((1 - shrunk) ** 2 * smooth + (l1 * np.sign(coef) - shrunk * pull).dot(coef), 0.0)
