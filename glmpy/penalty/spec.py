"""What the penalty weighs: factors, limits, exclusions and groups, for each design column."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse
from numpy.typing import ArrayLike

from glmpy.design import Dataset, Design, Spec
from glmpy.design.terms import Run
from glmpy.errors import GlmpyError, suggestion
from glmpy.frames.convert import is_a, to_series
from glmpy.frames.factors import label_codes
from glmpy.frames.missing import missing_in
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.checks import flag, numbers, option

PerColumn = ArrayLike | Mapping[str, float] | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PenaltyOptions:
    """As the user gives them. A field here is an argument of all three calls."""

    penalty_factor: PerColumn = None
    lower_limits: PerColumn = None
    upper_limits: PerColumn = None
    exclude: str | Sequence[str] | Sequence[int] | Callable[..., Any] | None = None
    group_terms: bool | ArrayLike = False
    adaptive: bool = option(False, flag)


@dataclass(frozen=True)
class Pooling:
    """A pooled term's effects u have the penalty dispersion |u|^2 / (2 W sd^2)."""

    sd: dict[str, float]  # by term, in the formula's order
    dispersion: float

    def variances(self, spec: Spec) -> Floats:
        """Each column's sd^2 / dispersion; infinite if it is not pooled."""
        variances = np.full(spec.n_columns, np.inf)
        for (own, _), sd in zip(spec.pooled, self.sd.values(), strict=True):
            variances[own] = sd * sd / self.dispersion
        return variances


@dataclass(frozen=True, eq=False)
class PenaltySpec:
    """`factors` are as the solver uses them, and `inf` excludes a column.

    While `exclude` holds a function or `adaptive` is set, each training set makes its own.
    """

    factors: Floats
    lower: Floats | None = None
    upper: Floats | None = None
    groups: Indices | None = None
    exclude: Callable[..., Any] | None = None
    adaptive: bool = False
    learnt: bool = False  # whether `factors` came from one training set in that way
    pooling: Pooling | None = None  # once it is learnt; pooled levels have the factor 0
    grouped_terms: Sequence[int] = ()  # those that are groups, even if of one column

    @classmethod
    def of(cls, spec: Spec, options: PenaltyOptions) -> Self:
        factors = given_factors(spec, options.penalty_factor)
        _check_pooled_factors(spec, options.penalty_factor)
        factors[spec.is_pooled & (factors < np.inf)] = 0
        lower, upper = _limits(spec, options)
        rule = options.exclude if callable(options.exclude) else None
        if rule is None:
            factors = _without(spec, factors, options.exclude)
        groups, terms = _groups(spec, options.group_terms)
        return cls(factors, lower, upper, groups, rule, options.adaptive, grouped_terms=terms)

    def excluding(self, data: Dataset, design: Design, w: Floats, memory_limit: int) -> Self:
        """With the columns excluded that `exclude` names, given only the rows that have weight."""
        if self.exclude is None:
            return self
        rows = np.flatnonzero(w)
        arguments = (
            _as_given(data.spec, design.take(rows), memory_limit),
            data.response.y[rows],
            w[rows],
        )
        factors = _without(data.spec, self.factors, _call(self.exclude, arguments))
        return replace(self, factors=factors, exclude=None, learnt=True)

    def adapted(self, sizes: Floats) -> Self:
        """With each factor divided by the size of its term in a first fit.

        Sizes are relative to their root mean square. Rescaling the factors to average 1 instead
        would let the smallest size, which is noise, set the meaning of lambda in each fold.
        """
        if self.groups is not None:
            means = np.bincount(self.groups, sizes**2) / np.bincount(self.groups)
            sizes = np.sqrt(means)[self.groups]
        factors = self.factors.copy()
        penalized = (factors > 0) & (factors < np.inf)
        if sizes[penalized].any():
            with np.errstate(divide="ignore"):
                factors[penalized] *= np.sqrt(np.mean(sizes[penalized] ** 2)) / sizes[penalized]
        return replace(self, factors=factors, adaptive=False, learnt=True)


def given_factors(spec: Spec, penalty_factor: PerColumn) -> Floats:
    factors = _per_column(spec, "penalty_factor", penalty_factor, 1.0)
    if (factors < 0).any():
        raise GlmpyError(f"penalty_factor cannot be negative, got {factors.min():g}")
    return factors


def _limits(spec: Spec, options: PenaltyOptions) -> tuple[Floats, Floats] | tuple[None, None]:
    """The user's, and those that keep a fused term monotone."""
    monotone = [(own, steps.sign) for own, term in spec.fused for steps in term.steps if steps.sign]
    if options.lower_limits is None and options.upper_limits is None and not monotone:
        return None, None
    lower = _per_column(spec, "lower_limits", options.lower_limits, -np.inf)
    upper = _per_column(spec, "upper_limits", options.upper_limits, np.inf)
    if (lower > 0).any():
        raise GlmpyError("lower_limits must be at most 0, because every path starts at 0")
    if (upper < 0).any():
        raise GlmpyError("upper_limits must be at least 0, because every path starts at 0")
    for own, sign in monotone:
        (lower if sign > 0 else upper)[own] = 0
    return lower, upper


def _without(spec: Spec, factors: Floats, excluded: Any) -> Floats:
    """With these columns excluded, and rescaled to average 1. They count as 1, as in R."""
    if excluded is not None:
        factors = factors.copy()
        factors[_chosen(spec, excluded)] = np.inf
    counted = np.where(np.isinf(factors), 1, factors)[~spec.is_pooled]
    return factors * (len(counted) / counted.sum()) if counted.any() else factors


def _check_pooled_factors(spec: Spec, factors: PerColumn) -> None:
    if not (spec.pooled and isinstance(factors, Mapping)):
        return
    for name, found in zip(factors, columns_named(spec, "penalty_factor", factors), strict=True):
        if spec.is_pooled[found.columns].all() and not np.isinf(factors[name]).all():
            raise GlmpyError(
                f"penalty_factor names {name!r}, whose levels are pooled, so that their sd sets "
                "their penalty. Give that, as in pool(g, sd=0.5)."
            )


def _per_column(spec: Spec, option: str, value: Any, default: float) -> Floats:
    result = np.full(spec.n_columns, default)
    if is_a(value, "pandas", "Series") and value.index.inferred_type == "string":
        value = value.to_dict()
    if isinstance(value, Mapping):
        found = columns_named(spec, option, value)
        named = zip(found, value.items(), strict=True)
        by_variable = np.zeros(spec.n_columns, bool)
        disputed = by_variable.copy()
        # A column's entry overrides that of its term, and a term's that of its variable.
        for (columns, is_variable), (_, entry) in sorted(
            named, key=lambda pair: (not pair[0].is_variable, -len(pair[0].columns))
        ):
            values = _fitted(option, entry, len(columns))
            differs = by_variable[columns] & (result[columns] != values)
            disputed[columns] = is_variable & (disputed[columns] | differs)
            result[columns], by_variable[columns] = values, is_variable
        if disputed.any():
            term = spec.term_names[spec.term_of[disputed.argmax()]]
            raise GlmpyError(
                f"{option} gives the variables of {term!r} different values. Name the term too."
            )
    elif value is not None:
        result[:] = _fitted(option, value, len(result))
    return result


def _fitted(option: str, value: Any, length: int) -> Floats:
    with suppress(ValueError):  # a ragged list
        if option == "penalty_factor" and np.asarray(value).dtype == bool:
            value = np.asarray(value, dtype=np.float64)
    values = numbers(option, value)
    if np.isnan(values).any():
        raise GlmpyError(f"{option} holds NaN")
    if np.ndim(value) and len(values) != length:
        raise GlmpyError(
            f"{option} has {len(values)} values for {length} columns of the design. "
            "A dict by term or column name works too."
        )
    return values


class _Named(NamedTuple):
    columns: Indices
    is_variable: bool = False


def columns_named(spec: Spec, option: str, names: Iterable[Any]) -> list[_Named]:
    """The columns of each term or column, or failing that of all the terms that use a variable.

    Spaces inside a term's calls do not matter.
    """
    columns = {name: index for index, name in enumerate(spec.feature_names)}
    terms = {name: index for index, name in enumerate(spec.term_names)}
    starts = np.searchsorted(spec.term_of, np.arange(len(spec.term_names) + 1))
    found = []
    for name in names:
        same = [name] if name in terms or name in columns else _same_call(name, terms)
        if same and same[0] in terms:
            term = terms[same[0]]
            found.append(_Named(np.arange(starts[term], starts[term + 1])))
        elif same:
            found.append(_Named(np.array([columns[name]])))
        elif len(using := _columns_using(spec, name)):
            found.append(_Named(using, is_variable=True))
        else:
            known = [*terms, *columns, *(spec.columns_used or ())]
            raise GlmpyError(
                f"{option} names {name!r}, which is no term or column of the design, and no "
                f"variable in it.{suggestion(str(name), known)}"
            )
    return found


def _columns_using(spec: Spec, variable: Any) -> Indices:
    uses = [
        [name == variable for name in piece.names]
        if isinstance(piece, Run)
        else [variable in piece.columns()] * piece.width
        for piece in spec.pieces
    ]
    return np.flatnonzero([used for piece in uses for used in piece])


def _same_call(name: Any, terms: Iterable[str]) -> list[str]:
    squeezed = str(name).replace(" ", "")
    return [term for term in terms if "(" in term and term.replace(" ", "") == squeezed]


def _in_design_order(spec: Spec, values: Any) -> Any:
    """A pandas Series whose index names every column is matched by name, and not by position."""
    if is_a(values, "pandas", "Series") and set(values.index) == set(spec.feature_names):
        return values.loc[list(spec.feature_names)]
    return values


def _chosen(spec: Spec, selection: Any) -> Indices:
    """The columns that names, positions or a mask select."""
    items = (
        list(_in_design_order(spec, selection))
        if isinstance(selection, Iterable) and not isinstance(selection, str)
        else [selection]
    )
    if all(isinstance(item, str) for item in items):
        named = columns_named(spec, "exclude", items)
        return np.concatenate([np.empty(0, np.intp), *(found.columns for found in named)])
    with suppress(ValueError):  # a ragged list
        values = np.asarray(items)
        if values.dtype.kind == "b" and values.shape == (spec.n_columns,):
            return np.flatnonzero(values)
        if values.dtype.kind in "iu" and ((values >= 0) & (values < spec.n_columns)).all():
            return values.ravel()
    raise GlmpyError(
        f"exclude must give names, positions from 0 to {spec.n_columns - 1}, or a Boolean for "
        f"each of the {spec.n_columns} columns; got {selection!r}"
    )


def _groups(spec: Spec, group_terms: Any) -> tuple[Indices | None, Sequence[int]]:
    """Each column's group, unless all stand alone; and the terms that are groups."""
    terms: Sequence[int] = ()
    if isinstance(group_terms, bool | np.bool_):
        if group_terms and not spec.by_name:
            raise GlmpyError("A matrix has no terms: give group_terms a label for each column.")
        groups, terms = (spec.term_of, range(len(spec.term_names))) if group_terms else (None, ())
    elif spec.by_name and _names_terms(spec, group_terms):
        terms = _named_terms(spec, list(group_terms))
        continues = np.isin(spec.term_of, terms) & (np.diff(spec.term_of, prepend=-1) == 0)
        groups = np.cumsum(~continues) - 1
    else:
        labels = _labels(_in_design_order(spec, group_terms))
        if labels is None or len(labels) != spec.n_columns:
            raise GlmpyError(
                "group_terms must be True, False, the names of some of a formula's terms, or a "
                f"label for each of the {spec.n_columns} columns; got {group_terms!r}"
            )
        groups = label_codes(labels.to_numpy())[1]
    if groups is not None and spec.pooled:  # each pooled level stands alone
        apart = np.where(spec.is_pooled, len(groups) + np.arange(len(groups)), groups)
        groups = label_codes(apart)[1]
    alone = groups is None or groups.max(initial=-1) + 1 == len(groups)
    return None if alone else groups, terms


def _names_terms(spec: Spec, value: Any) -> bool:
    """Whether this is a list of names, and not a label for each column."""
    listed = isinstance(value, Collection) and np.iterable(value) and not isinstance(value, str)
    return listed and len(value) != spec.n_columns and all(isinstance(v, str) for v in value)


def _named_terms(spec: Spec, names: list[str]) -> list[int]:
    """The places of these terms, and of those that use these variables."""
    found: set[int] = set()
    for name, (columns, _) in zip(names, columns_named(spec, "group_terms", names), strict=True):
        terms = spec.term_of[columns]
        if np.isin(spec.term_of, terms).sum() > len(columns):
            term = spec.term_names[terms[0]]
            raise GlmpyError(f"group_terms names {name!r}, which is one column of {term!r}.")
        found.update(terms.tolist())
    return sorted(found)


def _labels(values: Any) -> pl.Series | None:
    """None unless the values are a flat sequence of labels, with none missing."""
    with suppress(ValueError):  # a ragged list, or an infinity
        if np.ndim(values) == 1:
            labels = to_series("group_terms", values)
            plain = not (labels.dtype.is_nested() or labels.dtype == pl.Object)
            return labels if plain and missing_in(labels) is None else None
    return None


def _call(exclude: Callable[..., Any], arguments: tuple[Any, Any, Any]) -> Any:
    """Call with as many of X, y and weights as the function has places for, in that order."""
    parameters = inspect.signature(exclude).parameters.values()
    if any(p.kind == p.VAR_POSITIONAL for p in parameters):
        return exclude(*arguments)
    count = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
    rest = dict(zip(("X", "y", "weights")[count:], arguments[count:], strict=True))
    keywords = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}
    return exclude(*arguments[:count], **{key: rest[key] for key in rest.keys() & keywords})


def _as_given(spec: Spec, design: Design, memory_limit: int) -> Any:
    """A design in the form that the user's data had: a frame, a sparse matrix or an array."""
    if not (design.is_dense or spec.by_name):
        return scipy.sparse.csr_array(design.blocks[0])
    if design.n_rows * design.n_columns * 8 > memory_limit:
        raise GlmpyError(
            f"A function as exclude needs the design as a dense frame of {design.n_rows:,} by "
            f"{design.n_columns:,}, which is past memory_limit. Give exclude names instead."
        )
    array = design.to_array()
    return pl.DataFrame(array, list(spec.feature_names), orient="row") if spec.by_name else array
