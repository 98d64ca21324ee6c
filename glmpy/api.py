"""The calls: one path, a tuned model, its honest error, and intervals for chosen terms."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast, get_args

import numpy as np

from glmpy import families
from glmpy.calls import Call, CVCall, NestedCall, PathCall, TuningCall, takes
from glmpy.cv.folds import Folding, make_folds
from glmpy.cv.nested import nest
from glmpy.cv.tuning import Search, tune
from glmpy.design import Dataset, Reading, is_lazy, open_stream, read_data
from glmpy.design.records import NaAction
from glmpy.errors import ConvergenceWarning, GlmpyError, GridWarning, warn
from glmpy.families import Family, FamilyName
from glmpy.families.base import BaseFamily
from glmpy.frames.scratch import removes_scratch
from glmpy.inference.double_selection import double_selection, supported
from glmpy.model.metrics import Measure
from glmpy.model.options import Functions, PerRow
from glmpy.model.path import fields_of
from glmpy.penalty.spec import PenaltySpec, PerColumn
from glmpy.results.fit import GlmnetFit
from glmpy.results.inference import Inference
from glmpy.results.nested import NestedCV
from glmpy.results.tuned import CVGlmnetFit
from glmpy.runtime.checks import choice, fractions, probability, whole
from glmpy.runtime.memory import machine_memory
from glmpy.runtime.parallel import Workers
from glmpy.solver.paths import fit_path, warn_if_constant
from glmpy.solver.problem import Problem


@takes(PathCall)
@removes_scratch
def glmnet(call: PathCall) -> GlmnetFit:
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
        "gaussian", "binomial", "poisson", "multinomial", "ordinal", "mgaussian", "cox", "gamma"
        (log link), or a family object.
    alpha : float
        The mix of penalties: 1 is the lasso and 0 is ridge.
    penalty : {"elastic_net", "mcp", "scad"}
        The last two replace `abs(b)` by a curve that levels off, so large effects are not shrunk.
    concavity : float, optional
        Smaller values level off sooner: 3 for MCP and 3.7 for SCAD.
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
        Scale a Gaussian, quantile or Huber response too. It follows `standardize`, but is False
        for "mgaussian".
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
        Let each term's columns enter together, or those of the terms listed by name; for a matrix,
        give a label for each column.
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
    return GlmnetFit.of(fit_path(_problem(call, _family(call)), call.alpha))


@takes(CVCall)
@removes_scratch
def cv_glmnet(call: CVCall) -> CVGlmnetFit:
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
        for each row. `Quantile` and `Huber` default to their own losses, "check" and "huber".
    gamma : sequence of float
        The blends to try, with `relax=True`.
    stop_early : bool
        End an alpha's default grid once its held-out loss is clearly past its best. `lambdas`
        are always fitted whole.
    keep : bool
        Keep the out-of-fold predictions, for `out_of_fold` and `calibration`.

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
    problem, folding, search = _tuning(call)
    folds = make_folds(problem, folding)
    if call.nfolds != len(folds.splits):
        _warn_if_folds_given(call, "nfolds")
    with Workers(call.n_jobs, call.progress) as workers:
        tuning = tune(problem, folds, search, workers)
    cv = CVGlmnetFit.of(replace(tuning, source=call.kept_input))
    _warn_about(cv)
    return cv


@takes(NestedCall)
@removes_scratch
def nested_cv_glmnet(call: NestedCall) -> NestedCV:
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
    keep : bool
        Keep the outer folds' predictions, for `out_of_fold` and `calibration`.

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
    problem, folding, search = _tuning(call, nested=True)
    _warn_if_folds_given(call, "outer_folds")
    _warn_if_folds_given(call, "nfolds")
    with Workers(call.n_jobs, call.progress) as workers:
        nesting = nest(problem, folding, call.outer_folds, search, call.s, workers)
    nested = NestedCV.of(replace(nesting, source=call.kept_input))
    _warn_about(nested.tuned)
    return nested


@removes_scratch
def infer(
    formula: str,
    data: Any,
    of: str | Sequence[str],
    family: FamilyName | Family = "gaussian",
    cluster: PerRow = None,
    level: float = 0.95,
    *,
    weights: PerRow = None,
    offset: PerRow = None,
    penalty_factor: PerColumn = None,
    na_action: NaAction = "drop",
    functions: Functions = None,
    memory_limit: int | None = None,
) -> Inference:
    """Estimate some terms, adjusted for all the others, with intervals that survive selection.

    Lassos pick the controls that predict the outcome or a term of interest. The terms and those
    controls are then fitted with no penalty, and get sandwich standard errors. This assumes that
    few of the controls matter. The parameters not listed here are those of `glmnet`.

    Parameters
    ----------
    of : str or list of str
        Terms, columns or variables of the formula. A factor is measured against its first level.
    family : {"gaussian", "binomial", "poisson"}
    cluster : str or array_like, optional
        A column, which `.` leaves out, or a label for each row. Rows with the same label may be
        correlated.
    level : float
        Of the intervals.
    weights : str or array_like, optional
        Sampling weights, whose scale does not matter.
    penalty_factor : float, array_like or dict, optional
        Multiplies a control's penalty: 0 keeps it in, and `inf` leaves it out.

    Returns
    -------
    Inference

    Raises
    ------
    NoFiniteFitError
        If a term of interest separates the outcomes, or the controls separate all of them.
    GlmpyError
        If the controls explain a term of interest entirely, or there are under 10 clusters.

    Examples
    --------
    >>> import glmpy
    >>> people = glmpy.datasets.load_doctor_visits().drop_nulls()
    >>> found = glmpy.infer("visits ~ . + offset(log(years))", people, "coinsurance", "poisson")
    >>> found.to_frame()["upper"].item() < 0
    True
    """
    names = [of] if isinstance(of, str) or not isinstance(of, Iterable) else list(of)
    if not (names and all(isinstance(name, str) for name in names)):
        raise GlmpyError(f"of must name one or more terms of the formula, got {of!r}")
    level, model = probability("level", level), supported(families.resolve(family, "", "efron"))
    reading = Reading(
        model.response_kind,
        weights=weights,
        offset=offset,
        cluster=cluster,
        na_action=cast(NaAction, choice("na_action", na_action, get_args(NaAction))),
        memory_limit=whole("memory_limit", memory_limit or machine_memory(), 1),
        functions=functions,
        needs_all_rows="infer needs all rows at once. Use fewer columns",
    )
    rows = (open_stream if is_lazy(data) else read_data)(formula, data, reading)
    assert isinstance(rows, Dataset)
    return Inference(**fields_of(double_selection(rows, model, names, penalty_factor, level)))


def _warn_if_idle(call: Call, name: str, reason: str) -> None:
    if (value := getattr(call, name)) != getattr(type(call), name):
        warn(f"{name}={value!r} has no effect: {reason}.", UserWarning)


def _fold_sources(call: TuningCall) -> list[str]:
    return ["foldid"] * (call.foldid is not None) + ["splitter"] * (call.splitter is not None)


def _warn_if_folds_given(call: TuningCall, name: str) -> None:
    for source in _fold_sources(call):
        _warn_if_idle(call, name, f"{source} decides the folds")


def _family(call: Call) -> BaseFamily:
    family = families.resolve(call.family, call.type_multinomial, call.cox_ties)
    if "type_multinomial" not in family.heeds:
        reason = "it is for family='multinomial'. To group a term's columns, use group_terms=True"
        _warn_if_idle(call, "type_multinomial", reason)
    if "cox_ties" not in family.heeds:
        _warn_if_idle(call, "cox_ties", "it is for family='cox'")
    return family


def _problem(
    call: Call,
    family: BaseFamily,
    foldid: PerRow = None,
    groups: PerRow = None,
    needs_all_rows: str | None = None,
) -> Problem:
    (formula, source), options = call.sources(), call.options()
    if callable(call.exclude):
        needs_all_rows = "a function as exclude needs all rows at once. Give names"
    reading = Reading(
        family.response_kind,
        call.intercept,
        weights=call.weights,
        offset=call.offset,
        foldid=foldid,
        groups=groups,
        na_action=call.na_action,
        memory_limit=options.memory_limit,
        functions=call.functions,
        needs_all_rows=needs_all_rows,
        n_jobs=call.n_jobs,
        cause=family.cause,
    )
    data = (open_stream if is_lazy(source) else read_data)(formula, source, reading)
    if data.spec.response_kind != family.response_kind:
        if not family.least_squares:
            raise GlmpyError(f"The {family.label} family takes one response, but y has several.")
        family = families.MultiGaussian()
    if isinstance(data, Dataset):
        family.check(data.weighed_response)
    return Problem(data, family, options, PenaltySpec.of(data.spec, call))


def _tuning(call: CVCall, nested: bool = False) -> tuple[Problem, Folding, Search]:
    family, gammas = _family(call), fractions("gamma", call.gamma)
    if len(rivals := _fold_sources(call) + ["repeats"] * (call.repeats > 1)) > 1:
        raise GlmpyError(f"{rivals[0]} and {rivals[1]} both decide the folds. Give one of them.")
    alphas, measure = fractions("alpha", call.alpha), Measure.checked(family, call.type_measure)
    if not call.relax and gammas not in (TuningCall.gamma, (1,)):
        warn("gamma has no effect: it blends relaxed fits, which need relax=True.", UserWarning)
    against_streaming = {
        "AUC and C rank all of a fold's rows. Use the deviance": measure.ranks,
        "keep=True holds a prediction for each row. Leave it out": call.keep,
        "a splitter needs all rows at once. Use a foldid column": call.splitter is not None,
        "foldid cannot be checked against groups. Leave groups out": (
            call.foldid is not None and call.groups is not None
        ),
        "nested_cv_glmnet needs all rows at once. Use cv_glmnet": nested,
    }
    reason = next((reason for reason, applies in against_streaming.items() if applies), None)
    return (
        _problem(call, family, call.foldid, call.groups, reason),
        Folding(call.nfolds, call.seed, call.repeats, call.splitter),
        Search(alphas, gammas if call.relax else (1.0,), measure, call.keep, call.stop_early),
    )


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
