"""What a fit keeps of its input, and the rows that it is fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy.design.build import Source, build, build_for_prediction, tamed
from glmpy.design.columns import Columns
from glmpy.design.matching import check_indexes, check_kinds
from glmpy.design.offsets import total_offset
from glmpy.design.plan import Roles, columns_of, named_columns
from glmpy.design.records import NewRows, Response, ResponseKind, Surv
from glmpy.design.response import Outcome, RawResponse
from glmpy.design.rows import CompleteRows, Given, complete_rows, read_argument
from glmpy.design.strata import strata_codes, strata_columns
from glmpy.design.terms import Term
from glmpy.errors import GlmpyError
from glmpy.formula.evaluate import Scope
from glmpy.frames.convert import is_frame
from glmpy.frames.factors import MISSING
from glmpy.frames.labels import as_in_format_1
from glmpy.frames.missing import InfinityError, check_rows_left, warn_of_dropped, warn_of_infinities
from glmpy.frames.sources import is_lazy
from glmpy.frames.tables import FrameTable, MatrixTable, Table
from glmpy.matrix.design import Design
from glmpy.runtime.arrays import Codes, Floats, Indices, Mask


@dataclass(frozen=True, eq=False, repr=False)
class Spec(Columns):
    """All that is needed to turn new data into the fit's design. It holds no training rows."""

    formula: str | None
    intercept: bool
    roles: Roles
    outcome: Outcome
    state: dict[str, Any]
    impute: bool
    weights_column: str | None
    offset_option: str | bool  # a column's name, True for an array, False for none
    strata_labels: list[str] | None
    kinds: dict[str, str] | None = None  # what columns held, where not numbers; see `check_kinds`
    offset_names: list[str] | None = None  # if the offset was a frame
    storage: dict[str, str] | None = None  # see `column_storage`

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
    def columns_used(self) -> list[str] | None:
        """The input columns that prediction needs."""
        if not self.by_name:
            return None
        option = [self.offset_option] if isinstance(self.offset_option, str) else []
        return list(dict.fromkeys((*self.predictors, *columns_of(self.roles.offsets), *option)))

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
        names = [*self.predictors, *computed]
        spoilt = warn_of_infinities(table.infinite(names))
        mended = table if spoilt is None else table.finite_in(spoilt)
        return spec._new_rows(mended, given, need_strata, spoilt)

    def _new_rows(
        self, table: Table, given: Given, need_strata: bool, missing: Mask | None = None
    ) -> NewRows:
        scope = self.scope(table, impute=self.impute, missing=missing, lenient=True)
        design = build_for_prediction(self.pieces, scope)
        scope.warn_of_unseen()
        if not (given or need_strata or self.roles.offsets):
            return NewRows(design, None, scope.missing, None)
        others = self.scope(table, missing=scope.missing, lenient=True)
        total = self._offset(others, given)
        codes = self._strata(others, given) if need_strata else None
        if codes is not None and (absent := codes == MISSING).any():
            others.flag(absent)
            codes[absent] = 0
        return NewRows(design, total, others.missing, codes)

    def infinite_rows(self, newdata: Any, columns: Indices) -> Mask | None:
        """The rows with an infinite predictor, if there are any, and then a warning too.

        Of a matrix, only these `columns` count.
        """
        table = self._table(newdata, {})
        if table.has_names:
            return warn_of_infinities(table.infinite(self.predictors))
        names = self.feature_names
        found, used = table.infinite(names), [names[j] for j in columns.tolist()]
        return warn_of_infinities({name: found[name] for name in used if name in found})

    def by_position(self, newdata: Any) -> bool:
        """Whether the columns of `newdata` are those of the design, in order."""
        if not self.by_name:
            return True
        if self.formula is not None or is_frame(newdata) or is_lazy(newdata):
            return False
        return len(self.runs) == len(self.pieces)

    def some_rows(self, newdata: Any, keep: Mask) -> Any:
        """These rows of what is needed of `newdata`."""
        table = self._table(newdata, {}).filter(keep, self.predictors)
        return table.frame if isinstance(table, FrameTable) else table.block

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
        scope = rows.scope(impute=self.impute, **self._kept)
        data = spec.dataset(rows, scope, *spec.response(rows, isinstance(y, Surv)))
        check_weights(data.weights.sum())
        scope.warn_of_unseen()
        warn_of_dropped(rows.n_input, rows.table.n_rows, rows.dropped)
        return replace(data, spec=self)

    def read_block(self, table: Table, arguments: dict[str, Any]) -> Dataset | None:
        """A block of streamed rows, without warnings; None if no row of it is complete."""
        rows = self.complete_rows(table, arguments)
        if not rows.table.n_rows:
            return None
        return self.dataset(
            rows, rows.scope(impute=self.impute, **self._kept), *self.response(rows), fitting=True
        )

    def complete_rows(self, table: Table, arguments: dict[str, Any]) -> CompleteRows:
        nodes = [v.node for p in self.pieces if isinstance(p, Term) for v in p.variables]
        return complete_rows(table, self.runs, nodes, self.roles, arguments, self.impute)

    def response(self, rows: CompleteRows, surv: bool = False) -> tuple[Floats, Floats | None]:
        scope = rows.scope(**self._kept)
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
        design, parts = build(self.pieces, scope, rows.ready, n_jobs)
        others = rows.scope(weights=scope.weights, first=scope.first, **self._kept)
        weights = rows.weights()
        weights = weights if totals is None else weights * totals
        learns = scope.first and bool(scope.learnt)
        offset = self._offset(others, rows.given, fitting)
        design, y, offset = tamed(design, y, offset, weights)
        return Dataset(
            spec=self,
            design=design,
            response=Response(y, self._strata(others, rows.given)),
            weights=weights,
            weighted="weights" in rows.given or totals is not None,
            offset=offset,
            foldid=rows.labels("foldid"),
            groups=rows.labels("cluster" if "cluster" in rows.given else "groups"),
            kept=rows.kept,
            n_input=rows.n_input,
            dropped=rows.dropped,
            imputed=rows.imputed,
            _table=rows.table,
            _source=Source(rows.table, parts, scope.learnt) if learns else None,
        )

    def scope(self, table: Table, **settings: Any) -> Scope:
        """An evaluation on a table, with what the fit has learnt."""
        return Scope(table, **settings, **self._kept)

    @property
    def _kept(self) -> dict[str, Any]:
        """What every evaluation takes from the fit."""
        functions, literal = self.roles.functions, self.outcome.literal
        return {"functions": functions, "state": self.state, "literal": literal}

    def _table(
        self, newdata: Any, arguments: dict[str, Any], outcomes: Sequence[str] = ()
    ) -> Table:
        check_indexes({"newdata": newdata, **arguments})
        table = self._converted(newdata, arguments, outcomes)
        if self.kinds is not None:
            used = (self.columns_used or ()) if table.has_names else self.feature_names
            names = [*used, *outcomes] if outcomes else used
            check_kinds(table, names, self.kinds, "unknown" if self.outcome.literal else "numbers")
        return table

    def _converted(self, newdata: Any, arguments: dict[str, Any], outcomes: Sequence[str]) -> Table:
        if isinstance(newdata, pl.LazyFrame):
            newdata = newdata.collect()
        if self.by_position(newdata):
            return MatrixTable.of(newdata, "newdata", self.n_columns)
        if isinstance(newdata, pl.DataFrame):
            return FrameTable(newdata, newdata.height)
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
        nodes, passed = self.roles.offsets, given.get("offset")
        if not (nodes or passed):
            return None
        return total_offset(nodes, passed, scope, self.outcome, self.offset_names, fitting)

    def _strata(self, scope: Scope, given: Given) -> Codes | None:
        if self.strata_labels is None:
            return None
        columns = strata_columns(self.roles, scope, given)
        columns = list(map(as_in_format_1, columns)) if scope.literal else columns
        return strata_codes(columns, self.strata_labels)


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
    _table: Table | None = field(default=None, repr=False)
    _source: Source | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_table": None}  # only reports read it, and a cluster makes none

    def scope(self) -> Scope:
        """An evaluation on these rows as they came, before they were coded."""
        assert self._table is not None
        idle = None if self.weights.all() else self.weights == 0
        return self.spec.scope(self._table, impute=self.spec.impute, idle=idle)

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
        return self.relearnt(train).design

    def relearnt(self, train: Mask) -> Dataset:
        """All rows, with the design's state and breaks learnt from the `train` rows alone."""
        source, spec = self._source, self.spec
        if source is None:
            return self
        weights = self.weights * train
        check_weights(weights.sum())
        scope = Scope(source.table, spec.roles.functions, {}, weights, spec.impute)
        scope.fitted = spec.state
        pieces, design = source.rebuilt(spec.pieces, scope)
        design = tamed(design, self.response.y, None, self.weights)[0]
        spec = replace(spec, pieces=pieces) if spec.fused else spec
        return replace(self, spec=spec, design=design)


def check_weights(total: float) -> None:
    if not total > 0:
        raise GlmpyError("weights are all zero (or the counts are), so there is nothing to fit.")
