"""What a fit keeps of its input, and the rows that it is fitted to."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy.design.idle import tamed
from glmpy.design.matching import check_indexes, check_kinds, offsets_in_order
from glmpy.design.names import as_named
from glmpy.design.plain import from_plain, to_plain
from glmpy.design.plan import Roles, columns_of, named_columns, tolerated_columns
from glmpy.design.records import NewRows, Response, ResponseKind, Surv
from glmpy.design.response import Outcome, RawResponse, strata_codes
from glmpy.design.rows import CompleteRows, Given, complete_rows, read_argument
from glmpy.design.terms import Factor, Piece, Run, Term, join, with_averages
from glmpy.errors import GlmpyError, warn
from glmpy.formula.evaluate import Scope
from glmpy.formula.functions import Functions
from glmpy.frames.convert import is_frame, to_floats
from glmpy.frames.factors import MISSING
from glmpy.frames.labels import label
from glmpy.frames.missing import InfinityError, check_rows_left, warn_of_dropped
from glmpy.frames.tables import FrameTable, MatrixTable, Numbered, Table
from glmpy.frames.text import listed
from glmpy.matrix.design import Block, Design
from glmpy.runtime.arrays import Codes, Floats, Mask


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """All that is needed to turn new data into the fit's design. It holds no training rows."""

    formula: str | None
    intercept: bool
    roles: Roles
    pieces: tuple[Piece, ...]
    outcome: Outcome
    state: dict[str, Any]
    by_name: bool  # False if X was a matrix
    impute: bool
    weights_column: str | None
    offset_option: str | bool  # a column's name, True for an array, False for none
    strata_labels: list[str] | None
    kinds: dict[str, str] | None = None  # of the columns that were not numbers; None if unknown
    offset_names: list[str] | None = None  # if the offset was a frame

    def __repr__(self) -> str:
        return f"Spec({self.formula or 'X, y'!r}, {self.n_columns} columns)"

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, tuple(getattr(self, f.name) for f in fields(self))  # without the caches

    @property
    def response_kind(self) -> ResponseKind:
        return self.outcome.kind

    @property
    def response_names(self) -> list[str]:
        return list(self.outcome.names)

    @cached_property
    def classes(self) -> NDArray[Any] | None:
        """The labels of a binomial or multinomial response, in their own type."""
        return None if self.outcome.classes is None else np.array(self.outcome.classes.values)

    @property
    def output_labels(self) -> list[Any]:
        """What the outputs are called, if there are several: the classes or the responses."""
        return self.response_names if self.classes is None else self.classes.tolist()

    @cached_property
    def n_columns(self) -> int:
        return sum(piece.width for piece in self.pieces)

    @cached_property
    def feature_names(self) -> Sequence[str]:
        if not self.by_name:
            return Numbered(self.n_columns)
        return [name for piece in as_named(self.pieces) for name in piece.feature_names()]

    @cached_property
    def term_names(self) -> Sequence[str]:
        if not self.by_name:
            return self.feature_names
        pieces = as_named(self.pieces)
        return [n for p in pieces for n in (p.names if isinstance(p, Run) else [p.name])]

    @cached_property
    def term_of(self) -> Codes:
        """The position in `term_names` of each column's term."""
        widths = [
            np.ones(p.width, np.intp) if isinstance(p, Run) else [p.width] for p in self.pieces
        ]
        counts = np.concatenate([np.empty(0, np.intp), *widths])
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def full_factors(self) -> list[range]:
        """The columns of each main-effect factor that is coded with all its levels."""
        stops = itertools.accumulate(piece.width for piece in self.pieces)
        return [
            range(stop - piece.width, stop)
            for piece, stop in zip(self.pieces, stops, strict=True)
            if isinstance(piece, Term) and piece.is_full_factor
        ]

    @cached_property
    def columns_used(self) -> list[str] | None:
        """The input columns that prediction needs."""
        if not self.by_name:
            return None
        option = [self.offset_option] if isinstance(self.offset_option, str) else []
        return list(dict.fromkeys((*self._predictors, *columns_of(self.roles.offsets), *option)))

    def to_dict(self) -> dict[str, Any]:
        """The spec in plain JSON types. A user's function is kept by its name only."""
        return {f.name: to_plain(getattr(self, f.name)) for f in fields(self)}

    @classmethod
    def from_dict(cls, d: dict[str, Any], functions: Functions | None = None) -> Spec:
        """The inverse of `to_dict`. No code comes from `d` or from the caller's variables."""
        try:
            return cls(**{key: from_plain(value, functions or {}) for key, value in d.items()})
        except GlmpyError:
            raise
        except (TypeError, KeyError, ValueError, AttributeError, RecursionError) as error:
            raise GlmpyError(f"The saved description of the design is damaged: {error}") from None

    def with_level_weights(self, mean: Floats) -> Spec:
        """For a file that lacks them: each factor's weights, from the means of its main effect."""
        weights, start = {}, 0
        for piece in self.pieces:
            if isinstance(piece, Term) and len(piece.variables) == 1:
                (only,) = piece.variables
                if isinstance(only, Factor):
                    weights[only.node] = only.weights_for(mean[start : start + piece.width])
            start += piece.width

        def weighed(term: Term) -> Term:
            variables = (
                replace(v, weights=weights.get(v.node)) if isinstance(v, Factor) else v
                for v in term.variables
            )
            return Term(tuple(variables))

        pieces = tuple(weighed(p) if isinstance(p, Term) else p for p in self.pieces)
        return replace(self, pieces=pieces)

    def new_rows(
        self, newdata: Any, offset: Any = None, strata: Any = None, need_strata: bool = False
    ) -> NewRows:
        """The design of `newdata`, a row for each of its rows."""
        table = self._table(newdata, {"offset": offset, "strata": strata})
        spec, arguments = self._with_offset(offset, table)
        if strata is not None and self.strata_labels is None:
            raise GlmpyError("strata= is given, but the fit has no strata.")
        if strata is not None:
            arguments["strata"] = strata
        given = {key: read_argument(key, value, table) for key, value in arguments.items()}
        need_strata |= strata is not None
        with suppress(InfinityError):
            return spec._new_rows(table, given, need_strata)
        computed = columns_of(node for node in spec.roles.offsets if node.kind != "column")
        names = [*self._predictors, *computed]
        spoilt = _warn_of_infinities(table, names)
        mended = table if spoilt is None else table.finite_in(spoilt)
        return spec._new_rows(mended, given, need_strata, spoilt)

    def _new_rows(
        self, table: Table, given: Given, need_strata: bool, missing: Mask | None = None
    ) -> NewRows:
        functions, state = self.roles.functions, self.state
        scope = Scope(table, functions, state, impute=self.impute, missing=missing, lenient=True)
        blocks = [block for piece in self.pieces for block in piece.blocks(scope)]
        design = self._averaged(join(table.n_rows, blocks), scope)
        others = Scope(table, functions, state, missing=scope.missing, lenient=True)
        total = self._offset(others, given)
        codes = self._strata(others, given) if need_strata else None
        if codes is not None and (absent := codes == MISSING).any():
            others.flag(absent)
            codes[absent] = 0
        _warn_of_unseen(scope)
        return NewRows(design, total, others.missing, codes)

    def infinite_rows(self, newdata: Any) -> Mask | None:
        """The rows with an infinite predictor, if there are any, and then a warning too."""
        table = self._table(newdata, {})
        names = self._predictors if table.has_names else self.feature_names
        return _warn_of_infinities(table, names)

    def read(
        self,
        newdata: Any,
        y: Any = None,
        *,
        weights: Any = None,
        offset: Any = None,
        as_fitted: bool = False,
    ) -> Dataset:
        """New data with a response, read with the fit's state, levels and classes.

        `offset` is the whole offset; or, `as_fitted`, the option that the fit was given.
        """
        if y is None and not self.roles.response:
            raise GlmpyError("y is needed, because the fit was made from X and y.")
        response = self.roles.response if y is None else ()
        named = {"y": y, "weights": self.weights_column if weights is None else weights}
        table = self._table(newdata, {**named, "offset": offset}, columns_of(response))
        if weights is None and not table.has(self.weights_column or ""):
            del named["weights"]
        spec, arguments = self._with_offset(offset, table)
        spec = self if as_fitted and self.offset_option else spec
        spec = replace(spec, roles=replace(spec.roles, response=response))
        arguments |= {key: value for key, value in named.items() if value is not None}
        rows = spec.complete_rows(table, arguments)
        check_rows_left(rows.n_input, rows.table.n_rows, rows.dropped, {}, refuse=False)
        scope = self._scope(rows)
        data = spec.dataset(rows, scope, *spec.response(rows, isinstance(y, Surv)))
        check_weights(data.weights.sum())
        _warn_of_unseen(scope)
        warn_of_dropped(rows.n_input, rows.table.n_rows, rows.dropped)
        return replace(data, spec=self)

    def read_block(self, table: Table, arguments: dict[str, Any]) -> Dataset | None:
        """A block of streamed rows, without warnings; None if no row of it is complete."""
        rows = self.complete_rows(table, arguments)
        if not rows.table.n_rows:
            return None
        return self.dataset(rows, self._scope(rows), *self.response(rows), fitting=True)

    def complete_rows(self, table: Table, arguments: dict[str, Any]) -> CompleteRows:
        nodes = [v.node for p in self.pieces if isinstance(p, Term) for v in p.variables]
        needs = self._runs, columns_of(nodes), self.roles.columns()
        return complete_rows(table, *needs, arguments, self.impute, 1, tolerated_columns(nodes))

    def response(self, rows: CompleteRows, surv: bool = False) -> tuple[Floats, Floats | None]:
        scope = rows.scope(self.roles.functions, self.state)
        return self.outcome.read(RawResponse.of(self.roles, scope, rows.given, surv))

    def dataset(
        self,
        rows: CompleteRows,
        scope: Scope,
        y: Floats,
        totals: Floats | None,
        n_jobs: int | None = 1,
        fitting: bool = False,
    ) -> Dataset:
        """Build the design of complete rows, and put it with the rest."""
        n_rows = rows.table.n_rows
        parts = []
        for piece in self.pieces:
            part = rows.ready.get(piece.names[0]) if isinstance(piece, Run) else None
            if part is not None and part.n_columns != piece.width:  # a Boolean was taken out
                part = None
            parts.append(part or Design(n_rows, piece.blocks(scope), n_jobs))
            if isinstance(piece, Term) and not np.isfinite(parts[-1].checksum).all():
                raise GlmpyError(f"{piece.name} is too large for float64. Rescale its columns.")
        design = join(n_rows, [block for part in parts for block in part.blocks])
        if parts and len(design.blocks) == sum(len(part.blocks) for part in parts):
            design.checksum = np.concatenate([part.checksum for part in parts])  # spares a pass
        others = rows.scope(
            self.roles.functions, self.state, weights=scope.weights, first=scope.first
        )
        weights = rows.weights()
        weights = weights if totals is None else weights * totals
        learns = scope.first and bool(scope.learnt)
        offset = self._offset(others, rows.given, fitting)
        design, y, offset = tamed(self._averaged(design, scope), y, offset, weights)
        return Dataset(
            spec=self,
            design=design,
            response=Response(y, self._strata(others, rows.given)),
            weights=weights,
            weighted="weights" in rows.given or totals is not None,
            offset=offset,
            foldid=rows.labels("foldid"),
            groups=rows.labels("groups"),
            kept=rows.kept,
            n_input=rows.n_input,
            dropped=rows.dropped,
            imputed=rows.imputed,
            _source=_Source(rows.table, parts, scope.learnt) if learns else None,
        )

    @property
    def _runs(self) -> list[Run]:
        return [piece for piece in self.pieces if isinstance(piece, Run)]

    @cached_property
    def _predictors(self) -> list[str]:
        return list(dict.fromkeys(name for piece in self.pieces for name in piece.columns()))

    def _scope(self, rows: CompleteRows) -> Scope:
        return rows.scope(self.roles.functions, self.state, impute=self.impute)

    def _averaged(self, design: Design, scope: Scope) -> Design:
        if not scope.unseen:
            return design
        return with_averages(design, self.pieces, [piece.mapping(scope) for piece in self.pieces])

    def _table(
        self, newdata: Any, arguments: dict[str, Any], outcomes: Sequence[str] = ()
    ) -> Table:
        check_indexes({"newdata": newdata, **arguments})
        table = self._converted(newdata, arguments, outcomes)
        if self.kinds is not None and self.columns_used is not None:
            names = [*self.columns_used, *outcomes] if outcomes else self.columns_used
            check_kinds(table, names, self.kinds)
        return table

    def _converted(self, newdata: Any, arguments: dict[str, Any], outcomes: Sequence[str]) -> Table:
        if isinstance(newdata, pl.LazyFrame):
            newdata = newdata.collect()
        if not self.by_name:
            return MatrixTable.of(newdata, "newdata", self.n_columns)
        if isinstance(newdata, pl.DataFrame):
            return FrameTable(newdata, newdata.height)
        if not is_frame(newdata) and self.formula is None and len(self._runs) == len(self.pieces):
            return MatrixTable.of(newdata, "newdata", self.n_columns)
        others = [*outcomes, *columns_of(self.roles.strata), *named_columns(arguments)]
        return FrameTable.of(newdata, [*(self.columns_used or ()), *others], outcomes)

    def _with_offset(self, offset: Any, table: Table) -> tuple[Spec, dict[str, Any]]:
        """The spec and arguments that give the offset of new data.

        `offset` is the whole of it, in place of the fit's option and its offset() terms.
        """
        if offset is None:
            if self.offset_option is True:
                raise GlmpyError("The fit had an array as its offset, so offset= is needed here.")
            return self, {"offset": self.offset_option} if self.offset_option else {}
        if not (self.offset_option or self.roles.offsets):
            raise GlmpyError("offset= is given, but the fit had no offset.")
        if isinstance(offset, int | float | np.number):
            offset = np.full(table.n_rows, offset)
        spec = replace(self, roles=replace(self.roles, offsets=())) if self.roles.offsets else self
        return spec, {"offset": offset}

    def _offset(self, scope: Scope, given: Given, fitting: bool = False) -> Floats | None:
        if not self.roles.offsets and "offset" not in given:
            return None
        n_outputs = self.outcome.n_outputs
        parts = [
            _given_offset(scope.columns(node), scope)
            if node.kind == "column"
            else np.column_stack([scope.offset(node)])
            for node in self.roles.offsets
        ]
        if "offset" in given:
            outputs = [label(output) for output in self.output_labels]
            columns = offsets_in_order(given["offset"], outputs, self.offset_names)
            parts.append(_given_offset(columns, scope))
        total = np.zeros((scope.table.n_rows, n_outputs or 1))
        for part in parts:
            if part.shape[1] not in (1, n_outputs):
                raise GlmpyError(
                    f"offset has {part.shape[1]} columns, but the fit needs {n_outputs or 1}."
                )
            if fitting and part.shape[1] == 1 and self.response_kind == "classes":
                raise GlmpyError(
                    "One offset for all of a multinomial's classes cancels. Give offset= a column "
                    f"for each of {listed(self.output_labels)}, or use the variable as a predictor."
                )
            total += part
        return total if n_outputs else total[:, 0]

    def _strata(self, scope: Scope, given: Given) -> Codes | None:
        if self.strata_labels is None:
            return None
        columns = strata_columns(self.roles, scope, given)
        if not columns:
            raise GlmpyError(
                "The fit has strata, so each row's is needed: pass strata=, or y as "
                "Surv(..., strata=)."
            )
        return strata_codes(columns, self.strata_labels)


@dataclass(frozen=True)
class _Source:
    """What it takes to learn a design's state again."""

    table: Table
    parts: list[Design]  # one for each piece
    learnt: set[str]


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows kept, as arrays. Counts are folded into `weights`, which are not normalized."""

    spec: Spec
    design: Design
    response: Response
    weights: Floats
    weighted: bool
    offset: Floats | None
    foldid: NDArray[Any] | None
    groups: NDArray[Any] | None
    kept: Mask | None
    n_input: int
    dropped: dict[str, int]
    imputed: dict[str, int]
    _source: _Source | None = field(default=None, repr=False)

    @property
    def learns(self) -> bool:
        """Whether the design depends on state learnt from the rows."""
        return self._source is not None

    @property
    def weighed_response(self) -> Response:
        """Of the rows that have weight. The others may hold anything."""
        if not self.weighted or self.weights.all():
            return self.response
        return Response(self.response.y[self.weights > 0])

    def design_for(self, train: Mask) -> Design:
        """The design of all rows, with its state learnt from the `train` rows alone."""
        source, spec = self._source, self.spec
        if source is None:
            return self.design
        weights = self.weights * train
        check_weights(weights.sum())
        scope = Scope(source.table, spec.roles.functions, {}, weights, spec.impute)
        scope.fitted = spec.state
        blocks: list[Block] = []
        for piece, part in zip(spec.pieces, source.parts, strict=True):
            if isinstance(piece, Run):
                stale = spec.impute and piece.names[0] in source.learnt
            else:
                stale = not source.learnt.isdisjoint(piece.columns())
            blocks += piece.blocks(scope) if stale else part.blocks
        return tamed(join(self.design.n_rows, blocks), self.response.y, None, self.weights)[0]


def strata_columns(roles: Roles, scope: Scope, given: Given) -> list[pl.Series]:
    return given.get("strata") or [scope.labels(node) for node in roles.strata]


def check_weights(total: float) -> None:
    if not total > 0:
        raise GlmpyError("weights are all zero (or the counts are), so there is nothing to fit.")


def _given_offset(columns: list[pl.Series], scope: Scope) -> Floats:
    """An offset's values. Minus infinity passes, as the logarithm of no exposure."""
    values = np.column_stack([to_floats(column) for column in columns])
    if not (usable := values < np.inf).all():
        scope.flag(np.asarray(~usable.all(axis=1)))
        if count := np.count_nonzero((values == np.inf).any(axis=1)):
            warn(f"offset is infinite in {count:,} row(s). Their predictions are NaN.")
        values[~usable] = np.nan
    return values


def _warn_of_infinities(table: Table, names: Sequence[str]) -> Mask | None:
    if not (found := table.infinite(names)):
        return None
    rows: Mask = np.logical_or.reduce(list(found.values()))
    warn(
        f"{rows.sum():,} row(s) hold an infinite value in {listed(found)}, such as row "
        f"{rows.argmax()}. Their predictions are NaN."
    )
    return rows


def _warn_of_unseen(scope: Scope) -> None:
    for name, (count, levels) in scope.unseen.items():
        shown = listed([*sorted(levels - {None}), *[label(None)] * (None in levels)])
        warn(
            f"{name!r} has levels that the fit never saw: {shown}, in {count:,} of "
            f"{scope.table.n_rows:,} rows. They get the weighted mean of the known levels' effects."
        )
