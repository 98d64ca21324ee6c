"""The three calls: one path, a tuned model, and the tuned model's honest error."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from glmpy import families
from glmpy.cv.folds import Folding, make_folds
from glmpy.cv.nested import NestedCV, nest
from glmpy.cv.tuning import Search, tune
from glmpy.design import Dataset, Reading, is_lazy, open_stream, read_data
from glmpy.design.records import NaAction
from glmpy.design.scratch import removes_scratch
from glmpy.errors import ConvergenceWarning, GlmpyError, GridWarning, warn
from glmpy.families.base import BaseFamily
from glmpy.model.metrics import RowLoss
from glmpy.model.options import (
    Exclude,
    Functions,
    Options,
    PerColumn,
    PerRow,
    choice,
    flag,
    fraction,
    fractions,
    whole,
)
from glmpy.penalty.spec import PenaltySpec
from glmpy.results.fit import GlmnetFit
from glmpy.results.tuned import RULES, CVGlmnetFit
from glmpy.runtime.parallel import Workers
from glmpy.solver.paths import fit_path, warn_if_constant
from glmpy.solver.problem import Problem

FamilyName = Literal["gaussian", "binomial", "poisson", "multinomial", "mgaussian", "cox", "gamma"]
ALPHAS = (0, 0.1, 0.25, 0.5, 0.75, 1)
GAMMAS = (0, 0.25, 0.5, 0.75, 1)
NFOLDS, OUTER_FOLDS = 10, 5


@removes_scratch
def glmnet(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    family: FamilyName | families.Family = "gaussian",
    alpha: float = 1.0,
    lambdas: ArrayLike | None = None,
    nlambda: int = 100,
    lambda_min_ratio: float | None = None,
    weights: PerRow = None,
    offset: PerRow = None,
    standardize: bool = True,
    standardize_response: bool | None = None,
    intercept: bool = True,
    penalty_factor: PerColumn = None,
    lower_limits: PerColumn = None,
    upper_limits: PerColumn = None,
    exclude: Exclude = None,
    dfmax: int | None = None,
    relax: bool = False,
    type_multinomial: Literal["ungrouped", "grouped"] = "ungrouped",
    cox_ties: Literal["efron", "breslow"] = "efron",
    group_terms: bool | ArrayLike = False,
    adaptive: bool = False,
    na_action: NaAction = "drop",
    tol: float = 1e-4,
    maxit: int = 10_000,
    memory_limit: int | None = None,
    functions: Functions = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> GlmnetFit:
    """Fit the elastic net at one alpha, over a path of lambdas.

    It minimizes the weighted mean of half the deviance, plus
    `lambda * sum(v * (alpha * abs(b) + (1 - alpha) / 2 * b**2))`.

    Parameters
    ----------
    formula, data
        A formula and a frame (Polars, lazy or not; pandas; PyArrow; Dask).
    X, y
        In their place, by position or by name: an array, a SciPy sparse matrix or a frame, and
        the response's values.
    family : str or glmpy.families.Family
        "gaussian", "binomial", "poisson", "multinomial", "mgaussian", "cox", "gamma" (log link),
        or a family object.
    alpha : float
        The mix of penalties: 1 is the lasso and 0 is ridge.
    lambdas : array_like, optional
        Fitted whole, in place of the default grid: `nlambda` geometric steps from lambda_max down
        to `lambda_min_ratio` of it, ending early once the fit stops gaining.
    nlambda : int
    lambda_min_ratio : float, optional
        1e-4, or 1e-2 with fewer rows than columns.
    weights, offset : str or array_like, optional
        A column's name, or a value for each row.
    standardize : bool
        Penalize columns on the scale of their standard deviations. Results are in the original
        units either way.
    standardize_response : bool, optional
        Scale a Gaussian response too. It follows `standardize`, but is False for "mgaussian".
    intercept : bool
    penalty_factor, lower_limits, upper_limits : float, array_like or dict, optional
        For each column, or by term or column name. Factors are rescaled to average 1; 0 leaves a
        column unpenalized and `inf` excludes it. Limits must include 0.
    exclude : names, positions or callable, optional
        `exclude(X, y, weights)` gets the design's training rows, in each fold too, and returns
        names, positions or a mask. It may take only the first one or two arguments.
    dfmax : int, optional
        End the path before it has more features than this.
    relax : bool
        Also refit each lambda's features without a penalty, for `gamma=` in `coef` and `predict`.
    type_multinomial : {"ungrouped", "grouped"}
        Whether a feature enters for all classes together.
    cox_ties : {"efron", "breslow"}
    group_terms : bool or array_like
        Let each term's columns enter together; for a matrix, give a label for each column.
    adaptive : bool
        Divide the penalty factors by the coefficients' sizes in a first ridge fit.
    na_action : {"drop", "raise", "impute"}
    tol : float
        A fit has converged when its KKT residual is at most `tol * min(G, 100 * lambda)`, where G
        is the largest gradient at the null fit.
    maxit : int
        The most sweeps of coordinate descent at one lambda.
    memory_limit : int, optional
        In bytes; by default half the machine's. A larger LazyFrame is streamed, and any other
        larger design is refused.
    functions : dict, optional
        Functions for the formula to call, beside those that the caller can see.
    n_jobs : int, optional
        Threads; by default, all usable cores.
    progress : bool, optional
        By default a bar shows on long work in a terminal or a notebook.

    Returns
    -------
    GlmnetFit

    Raises
    ------
    NoFiniteFitError
        If the objective has no finite minimizer.
    GlmpyError
        For any other fault in the data or the options.

    Examples
    --------
    >>> import glmpy
    >>> birds = glmpy.datasets.load_penguins().drop_nulls()
    >>> fit = glmpy.glmnet("body_mass_g ~ .", birds)
    >>> fit.coef(s=500, nonzero=True)["term"].to_list()
    ['(Intercept)', 'flipper_length_mm']
    """
    given = _with_data(locals())
    if isinstance(alpha, list | tuple | np.ndarray):
        raise GlmpyError("alpha must be one number here. cv_glmnet takes several.")
    alpha = fraction("alpha", alpha)
    return fit_path(_problem(given, _family(given)), alpha)


@removes_scratch
def cv_glmnet(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    family: FamilyName | families.Family = "gaussian",
    alpha: float | Sequence[float] | ArrayLike = ALPHAS,
    nfolds: int = NFOLDS,
    foldid: PerRow = None,
    seed: int | None = 0,
    groups: PerRow = None,
    repeats: int = 1,
    splitter: Any = None,
    type_measure: str | RowLoss | None = None,
    gamma: Sequence[float] | ArrayLike = GAMMAS,
    keep: bool = False,
    lambdas: ArrayLike | None = None,
    nlambda: int = 100,
    lambda_min_ratio: float | None = None,
    weights: PerRow = None,
    offset: PerRow = None,
    standardize: bool = True,
    standardize_response: bool | None = None,
    intercept: bool = True,
    penalty_factor: PerColumn = None,
    lower_limits: PerColumn = None,
    upper_limits: PerColumn = None,
    exclude: Exclude = None,
    dfmax: int | None = None,
    relax: bool = False,
    type_multinomial: Literal["ungrouped", "grouped"] = "ungrouped",
    cox_ties: Literal["efron", "breslow"] = "efron",
    group_terms: bool | ArrayLike = False,
    adaptive: bool = False,
    na_action: NaAction = "drop",
    tol: float = 1e-4,
    maxit: int = 10_000,
    memory_limit: int | None = None,
    functions: Functions = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> CVGlmnetFit:
    """Tune alpha and lambda together by cross-validation.

    Every pair is scored on the same folds, and all that is learnt from data is learnt inside each
    fold. The parameters not listed here are those of `glmnet`.

    Parameters
    ----------
    alpha : float or sequence of float
    nfolds : int
        Unless `foldid` or `splitter` decides the folds.
    foldid : str or array_like, optional
        A column's name, or a label for each row. By default folds are shuffled by `seed`, and
        stratified by class, event or zero count.
    seed : int or None
    groups : str or array_like, optional
        Rows with the same label stay in one fold.
    repeats : int
        Average over this many shuffles. `cvsd` stays that of one.
    splitter : object, optional
        A scikit-learn style splitter, or a list of (train, test) positions.
    type_measure : str or callable, optional
        "deviance" (the default), "mse", "mae", "class", "auc", "C", or `f(y, mu)` giving a loss
        for each row.
    gamma : sequence of float
        The blends to try, with `relax=True`.
    keep : bool
        Keep the out-of-fold predictions, for `out_of_fold`.

    Returns
    -------
    CVGlmnetFit

    Examples
    --------
    >>> import glmpy
    >>> birds = glmpy.datasets.load_penguins().drop_nulls()
    >>> cv = glmpy.cv_glmnet("sex ~ .", birds, family="binomial")
    >>> cv.predict(birds[:2], type="class").tolist()
    ['male', 'female']
    """
    given = _with_data(locals())
    problem, folding, search = _tuning(given)
    folds = make_folds(problem, folding)
    if nfolds != len(folds.splits):
        _warn_if_folds_given(given, "nfolds", NFOLDS)
    with Workers(problem.options.n_jobs, problem.options.progress) as workers:
        cv = tune(problem, folds, search, workers)
    _warn_about(cv)
    return cv


@removes_scratch
def nested_cv_glmnet(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    outer_folds: int = OUTER_FOLDS,
    s: Literal["min", "1se", "sparsest"] = "min",
    family: FamilyName | families.Family = "gaussian",
    alpha: float | Sequence[float] | ArrayLike = ALPHAS,
    nfolds: int = NFOLDS,
    foldid: PerRow = None,
    seed: int | None = 0,
    groups: PerRow = None,
    repeats: int = 1,
    splitter: Any = None,
    type_measure: str | RowLoss | None = None,
    gamma: Sequence[float] | ArrayLike = GAMMAS,
    lambdas: ArrayLike | None = None,
    nlambda: int = 100,
    lambda_min_ratio: float | None = None,
    weights: PerRow = None,
    offset: PerRow = None,
    standardize: bool = True,
    standardize_response: bool | None = None,
    intercept: bool = True,
    penalty_factor: PerColumn = None,
    lower_limits: PerColumn = None,
    upper_limits: PerColumn = None,
    exclude: Exclude = None,
    dfmax: int | None = None,
    relax: bool = False,
    type_multinomial: Literal["ungrouped", "grouped"] = "ungrouped",
    cox_ties: Literal["efron", "breslow"] = "efron",
    group_terms: bool | ArrayLike = False,
    adaptive: bool = False,
    na_action: NaAction = "drop",
    tol: float = 1e-4,
    maxit: int = 10_000,
    memory_limit: int | None = None,
    functions: Functions = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> NestedCV:
    """Estimate the error of a model that `cv_glmnet` tunes, by tuning inside each outer fold.

    The least `cvm` of a tuning is optimistic, because it was picked for being least. The
    parameters not listed here are those of `cv_glmnet`.

    Parameters
    ----------
    outer_folds : int
        `nfolds` and `repeats` are for the inner folds. In place of all three, `foldid` or
        `splitter` makes the outer folds and the inner ones. `groups` holds at both levels.
    s : {"min", "1se", "sparsest"}
        The rule by which each tuning selects its model.

    Returns
    -------
    NestedCV

    Examples
    --------
    >>> import glmpy
    >>> birds = glmpy.datasets.load_penguins().drop_nulls()
    >>> nested = glmpy.nested_cv_glmnet("sex ~ .", birds, family="binomial", type_measure="auc")
    >>> nested.cvm > 0.95
    True
    """
    given = _with_data(locals())
    outer = whole("outer_folds", outer_folds, 2), choice("s", s, RULES)
    problem, folding, search = _tuning(given)
    _warn_if_folds_given(given, "outer_folds", OUTER_FOLDS)
    _warn_if_folds_given(given, "nfolds", NFOLDS)
    with Workers(problem.options.n_jobs, problem.options.progress) as workers:
        nested = nest(problem, folding, outer[0], search, outer[1], workers)
    _warn_about(nested.tuned)
    return nested


def _with_data(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with X and y in the places of `formula` and `data` if they were named."""
    given = dict(arguments)
    if isinstance(given["X"], str) or isinstance(given["y"], str):
        raise GlmpyError(
            "X and y take values. To name columns, use a formula: glmnet('y ~ .', df)."
        )
    with_formula = isinstance(given["formula"], str)
    if with_formula and not (given["X"] is None and given["y"] is None):
        raise GlmpyError("X and y cannot go with a formula, which takes its columns from data.")
    for place, name in (("formula", "X"), ("data", "y")):
        if (given[place] is None) == (given[name] is None):
            missing = "data" if with_formula else name
            fault = f"{missing} is missing" if given[name] is None else f"{name} is given twice"
            raise GlmpyError(f"{fault}. Pass a formula and a frame, or X and y.")
        if given[place] is None:
            given[place] = given[name]
    return given


def _warn_if_idle(given: Mapping[str, Any], name: str, default: Any, reason: str) -> None:
    if given[name] != default:
        warn(f"{name}={given[name]!r} has no effect: {reason}.", UserWarning)


def _warn_if_folds_given(given: Mapping[str, Any], name: str, default: int) -> None:
    for source in ("foldid", "splitter"):
        if given[source] is not None:
            _warn_if_idle(given, name, default, f"{source} decides the folds")


def _family(given: Mapping[str, Any]) -> BaseFamily:
    grouping = choice("type_multinomial", given["type_multinomial"], ("ungrouped", "grouped"))
    ties = choice("cox_ties", given["cox_ties"], ("efron", "breslow"))
    family = families.resolve(given["family"], grouping, ties)
    if family.response_kind not in ("classes", "multi"):  # mgaussian is always grouped
        reason = "it is for family='multinomial'. To group a term's columns, use group_terms=True"
        _warn_if_idle(given, "type_multinomial", "ungrouped", reason)
    if family.response_kind != "survival":
        _warn_if_idle(given, "cox_ties", "efron", "it is for family='cox'")
    return family


def _problem(given: Mapping[str, Any], family: BaseFamily, ranks: bool = False) -> Problem:
    options = Options.checked(given)
    na_action: Any = choice("na_action", given["na_action"], ("drop", "raise", "impute"))
    reading = Reading(
        family.response_kind,
        flag("intercept", given["intercept"]),
        weights=given["weights"],
        offset=given["offset"],
        foldid=given.get("foldid"),
        groups=given.get("groups"),
        na_action=na_action,
        memory_limit=options.memory_limit,
        functions=given["functions"],
        needs_all_rows=_needs_all_rows(given, ranks),
        n_jobs=options.n_jobs,
    )
    read = open_stream if is_lazy(given["data"]) else read_data
    data = read(given["formula"], given["data"], reading)
    if data.spec.response_kind != family.response_kind:
        if not family.least_squares:
            raise GlmpyError(f"The {family.label} family takes one response, but y has several.")
        family = families.MultiGaussian()
    if isinstance(data, Dataset):
        family.check(data.weighed_response)
    return Problem(data, family, options, PenaltySpec.checked(data.spec, given))


def _needs_all_rows(given: Mapping[str, Any], ranks: bool) -> str | None:
    """The option, if any, that rules out streaming, and what to do about it."""
    reasons = {
        "AUC and C rank all of a fold's rows. Use the deviance": ranks,
        "keep=True holds a prediction for each row. Leave it out": given.get("keep"),
        "a splitter needs all rows at once. Use a foldid column": given.get("splitter") is not None,
        "a function as exclude needs all rows at once. Give names": callable(given["exclude"]),
        "foldid cannot be checked against groups. Leave groups out": all(
            given.get(name) is not None for name in ("foldid", "groups")
        ),
        "nested_cv_glmnet needs all rows at once. Use cv_glmnet": "outer_folds" in given,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _tuning(given: Mapping[str, Any]) -> tuple[Problem, Folding, Search]:
    family = _family(given)
    folding, search = Folding.checked(given), Search.checked(family, given)
    relax = flag("relax", given["relax"])
    if not relax and fractions("gamma", given["gamma"]) not in (GAMMAS, (1,)):
        warn("gamma has no effect: it blends relaxed fits, which need relax=True.", UserWarning)
    return _problem(given, family, search.measure.ranks), folding, search


def _warn_about(cv: CVGlmnetFit) -> None:
    if cv.failures:
        failed = sum(np.count_nonzero(curve.status) for curve in cv.curves)
        total = sum(curve.status.size for curve in cv.curves)
        message = f"{failed} of {total} candidates failed and cannot be selected. {cv.failures[0]}"
        warn(message, ConvergenceWarning)
    if cv.alpha in cv.at_edge:
        warn(
            f"The held-out {cv.measure} was still improving at the edge of the grid "
            f"(lambda={cv.lambda_min:.4g}), so a better lambda may lie beyond it."
            + " dfmax ends the grid there."
            * (cv.fit.options.dfmax is not None),
            GridWarning,
        )
    warn_if_constant(cv.fit)
