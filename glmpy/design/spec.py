"""What a fit keeps of its input, and the rows that it is fitted to."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from glmpy._arrays import Floats
from glmpy.design.convert import is_frame, to_floats
from glmpy.design.evaluate import Scope
from glmpy.design.factors import MISSING
from glmpy.design.matrix import Block, Design
from glmpy.design.missing import check_rows_left, missing_cells, missing_in, warn_of_dropped
from glmpy.design.plain import from_plain, to_plain
from glmpy.design.plan import Roles, columns_of, named_columns
from glmpy.design.records import Codes, Functions, Mask, NewRows, Response, ResponseKind, Surv
from glmpy.design.response import Outcome, RawResponse, strata_codes
from glmpy.design.rows import Given, Rows, complete_rows, read_argument
from glmpy.design.tables import FrameTable, MatrixTable, Numbered, Table
from glmpy.design.terms import Piece, Run, Term, join
from glmpy.design.text import listed
from glmpy.errors import GlmpyError, warn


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
        return [name for piece in self.pieces for name in piece.feature_names()]

    @cached_property
    def term_names(self) -> Sequence[str]:
        if not self.by_name:
            return self.feature_names
        return [n for p in self.pieces for n in (p.names if isinstance(p, Run) else [p.name])]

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
        predictors = (name for piece in self.pieces for name in piece.columns())
        return list(dict.fromkeys((*predictors, *columns_of(self.roles.offsets), *option)))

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

    def new_rows(
        self, newdata: Any, offset: Any = None, strata: Any = None, need_strata: bool = False
    ) -> NewRows:
        """The design of `newdata`, a row for each of its rows."""
        table = self._table(newdata, {"offset": offset, "strata": strata})
        scope = self._scope(table)
        design = join(table.n_rows, [b for piece in self.pieces for b in piece.blocks(scope)])
        _warn_of_unseen(scope)
        spec, arguments = self._with_offset(offset, table)
        if strata is not None and self.strata_labels is None:
            raise GlmpyError("strata= is given, but the fit has no strata.")
        if strata is not None:
            arguments["strata"] = strata
        given = {key: read_argument(key, value, table) for key, value in arguments.items()}
        others = Scope(table, self.roles.functions, self.state, missing=scope.missing)
        total = spec._offset(others, given)
        codes = self._strata(others, given) if need_strata or strata is not None else None
        if codes is not None and (absent := codes == MISSING).any():
            others.flag(absent)
            codes[absent] = 0
        return NewRows(design, total, others.missing, codes)

    def explain(self, newdata: Any) -> None:
        """Raise an error naming the column, if an infinity spoilt some predictions."""
        table = self._table(newdata, {})
        for run in self._runs:
            for _ in missing_cells(Design(table.n_rows, table.blocks(run.names)), run.names):
                pass

    def read(
        self, newdata: Any, y: Any = None, *, weights: Any = None, offset: Any = None
    ) -> Dataset:
        """New data with a response, read with the fit's state, levels and classes."""
        if y is None and not self.roles.response:
            raise GlmpyError("y is needed, because the fit was made from X and y.")
        response = self.roles.response if y is None else ()
        named = {"y": y, "weights": self.weights_column if weights is None else weights}
        table = self._table(newdata, {**named, "offset": offset}, columns_of(response))
        if weights is None and not table.has(self.weights_column or ""):
            del named["weights"]
        spec, arguments = self._with_offset(offset, table)
        spec = replace(spec, roles=replace(spec.roles, response=response))
        arguments |= {key: value for key, value in named.items() if value is not None}
        rows = spec.complete_rows(table, arguments)
        check_rows_left(rows.n_input, rows.table.n_rows, rows.dropped, {}, refuse=False)
        scope = self._scope(rows.table)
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
        return self.dataset(rows, self._scope(rows.table), *self.response(rows))

    def complete_rows(self, table: Table, arguments: dict[str, Any]) -> Rows:
        in_terms = [name for p in self.pieces if isinstance(p, Term) for name in p.columns()]
        predictors = list(dict.fromkeys(in_terms))
        others = self.roles.columns()
        return complete_rows(table, self._runs, predictors, others, arguments, self.impute)

    def response(self, rows: Rows, surv: bool = False) -> tuple[Floats, Floats | None]:
        scope = Scope(rows.table, self.roles.functions, self.state)
        return self.outcome.read(RawResponse.of(self.roles, scope, rows.given, surv))

    def dataset(
        self, rows: Rows, scope: Scope, y: Floats, totals: Floats | None, n_jobs: int | None = 1
    ) -> Dataset:
        """Build the design of complete rows, and put it with the rest."""
        n_rows = rows.table.n_rows
        parts = []
        for piece in self.pieces:
            part = rows.ready.get(piece.names[0]) if isinstance(piece, Run) else None
            parts.append(part or Design(n_rows, piece.blocks(scope), n_jobs))
            if isinstance(piece, Term) and not np.isfinite(parts[-1].checksum).all():
                raise GlmpyError(f"{piece.name} is too large for float64. Rescale its columns.")
        design = join(n_rows, [block for part in parts for block in part.blocks])
        if parts and len(design.blocks) == sum(len(part.blocks) for part in parts):
            design.checksum = np.concatenate([part.checksum for part in parts])  # spares a pass
        others = Scope(
            rows.table, self.roles.functions, self.state, scope.weights, first=scope.first
        )
        weights = rows.weights()
        learns = scope.first and bool(scope.learnt)
        return Dataset(
            spec=self,
            design=design,
            response=Response(y, self._strata(others, rows.given)),
            weights=weights if totals is None else weights * totals,
            weighted="weights" in rows.given or totals is not None,
            offset=self._offset(others, rows.given),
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

    def _scope(self, table: Table) -> Scope:
        return Scope(table, self.roles.functions, self.state, impute=self.impute)

    def _table(
        self, newdata: Any, arguments: dict[str, Any], outcomes: Sequence[str] = ()
    ) -> Table:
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

        `offset` stands for the fit's option if it had one, and else for its offset() terms.
        """
        if offset is None:
            if self.offset_option is True:
                raise GlmpyError("The fit had an array as its offset, so offset= is needed here.")
            return self, {"offset": self.offset_option} if self.offset_option else {}
        if not (self.offset_option or self.roles.offsets):
            raise GlmpyError("offset= is given, but the fit had no offset.")
        if isinstance(offset, int | float | np.number):
            offset = np.full(table.n_rows, offset)
        spec = self if self.offset_option else replace(self, roles=replace(self.roles, offsets=()))
        return spec, {"offset": offset}

    def _offset(self, scope: Scope, given: Given) -> Floats | None:
        if not self.roles.offsets and "offset" not in given:
            return None
        parts = [np.column_stack([scope.numbers(node)]) for node in self.roles.offsets]
        if "offset" in given:
            parts.append(np.column_stack([to_floats(column) for column in given["offset"]]))
            for column in given["offset"]:
                if (absent := missing_in(column)) is not None:
                    scope.flag(absent)
        n_outputs = self.outcome.n_outputs
        total = np.zeros((scope.table.n_rows, n_outputs or 1))
        for part in parts:
            if part.shape[1] not in (1, n_outputs):
                raise GlmpyError(
                    f"offset has {part.shape[1]} columns, but the fit needs {n_outputs or 1}."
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

    def design_for(self, train: Mask) -> Design:
        """The design of all rows, with its state learnt from the `train` rows alone."""
        source, spec = self._source, self.spec
        if source is None:
            return self.design
        weights = self.weights * train
        check_weights(weights.sum())
        scope = Scope(source.table, spec.roles.functions, {}, weights, spec.impute)
        blocks: list[Block] = []
        for piece, part in zip(spec.pieces, source.parts, strict=True):
            if isinstance(piece, Run):
                stale = spec.impute and piece.names[0] in source.learnt
            else:
                stale = not source.learnt.isdisjoint(piece.columns())
            blocks += piece.blocks(scope) if stale else part.blocks
        return join(self.design.n_rows, blocks)


def strata_columns(roles: Roles, scope: Scope, given: Given) -> list[pl.Series]:
    return given.get("strata") or [scope.labels(node) for node in roles.strata]


def check_weights(total: float) -> None:
    if not total > 0:
        raise GlmpyError("weights are all zero (or the counts are), so there is nothing to fit.")


def _warn_of_unseen(scope: Scope) -> None:
    for name, levels in scope.unseen.items():
        warn(
            f"{name!r} has levels that the fit never saw: {listed(levels)}. "
            "Their rows get no effect of that factor."
        )
