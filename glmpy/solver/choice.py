"""Which route suits a problem. Costs are in dense array elements read."""

from __future__ import annotations

from typing import Literal

import numpy as np

from glmpy.design.stream import MOST_DENSE, Stream, row_width
from glmpy.matrix.coded import Codes
from glmpy.matrix.content import SCATTERED
from glmpy.matrix.design import Block, Design
from glmpy.newton._rows import LARGEST_HESSIAN
from glmpy.solver.problem import Problem

RouteName = Literal["gram", "rows", "table", "columns"]
_BLAS = 16  # multiply-adds inside BLAS for each element read
_ALWAYS_SQUARE = 48  # coefficients in a GLM's dense Hessian
_FEWEST_CLASSES, _FEWEST_BY_CLASS = 5, 150  # and coefficients; with fewer, the whole is as quick
_MOST_IN_BLOCKS = 2e6  # entries
_TIGHT = 1e-7  # a tolerance
_LEAST_TABLED = 200  # columns
_USUAL_FOLDS = 10


def cheapest_route(problem: Problem, design: Design, grams: int, fits: float) -> RouteName:
    """A square matrix over all columns pays when a sweep over it is cheaper than one through X.

    Least squares must also repay the `grams` passes that build it, out of about 3 passes saved
    for each of its fits.
    """
    n, p, outputs = design.n_rows, design.n_columns + 1, problem.outputs
    stored, through = design.stored + n, n + sum(map(_sweep_cost, design.blocks))
    tabled = p >= _LEAST_TABLED and outputs == 1 and not (design.is_dense or problem.is_cox)
    # Least squares has no other use for a table than its zeros; other fits can share one.
    if tabled and design.outline.cost <= min(p * p / (1 + problem.family.least_squares), through):
        return "table"
    if not problem.family.least_squares:
        # Without a stored Hessian, coupled classes are several times slower.
        order, tall = p * outputs, (3 if outputs == 1 else 1.5) * p * p <= through
        fits_in = order <= LARGEST_HESSIAN or by_class(problem, p)
        square = order <= _ALWAYS_SQUARE or (fits_in and tall)
        return "rows" if square else "columns"
    if p > 64 and (p > n or p * p > min(2 * through, max(4e6, stored / 4))):
        return "columns"
    building = grams * stored * (2 + stored / n / _BLAS)
    return "gram" if building < (3 * fits + 20) * outputs * stored else "columns"


def cross_products_fit(problem: Problem, cells: int) -> bool:
    """Whether a stream's do, with the copies that adding them up takes."""
    order = problem.data.spec.n_columns + problem.outputs + 1
    return 8 * 4 * order**2 * cells <= max(problem.options.memory_limit, 2**28)


def is_wide_stream(problem: Problem) -> bool:
    """Whether rows are streamed with no square matrix over their columns."""
    p, family = problem.data.spec.n_columns, problem.family
    if not isinstance(problem.data, Stream) or p > MOST_DENSE:
        return isinstance(problem.data, Stream)
    thin = p >= max(_LEAST_TABLED, SCATTERED * row_width(problem.data.spec))
    suits = thin and problem.outputs == 1 and not family.has_thresholds
    return suits and not (family.least_squares and cross_products_fit(problem, _USUAL_FOLDS))


def by_class(problem: Problem, p: int) -> bool:
    """Whether the rows route starts with a Hessian's block for each class, over p columns."""
    order, options = p * problem.outputs, problem.options
    if problem.family.response_kind != "classes" or problem.outputs < _FEWEST_CLASSES:
        return False
    if order <= LARGEST_HESSIAN:
        return order >= _FEWEST_BY_CLASS
    # The whole cannot take over, and fits with no penalty or a tight tolerance may need it.
    free = options.relax or not problem.penalties.factors.all()
    free |= options.lambdas is not None and not options.lambdas.all()
    return order * p <= _MOST_IN_BLOCKS and options.tol >= _TIGHT and not free


def _sweep_cost(block: Block) -> float:
    if isinstance(block, np.ndarray) or (isinstance(block, Codes) and block.steps):
        return block.shape[0] * block.shape[1]
    return SCATTERED * block.size
