"""The response as each kind of family needs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from glmpy.design.causes import competing_events, learn_causes
from glmpy.design.plan import Roles
from glmpy.design.records import ResponseKind
from glmpy.design.rows import Given
from glmpy.design.survival import in_survival_order, intervals, tie_times
from glmpy.errors import GlmpyError, NoFiniteFitError, warn
from glmpy.formula.evaluate import Scope
from glmpy.frames.convert import TEXT, to_floats, unnamed
from glmpy.frames.factors import Distinct, Levels
from glmpy.frames.labels import as_in_format_1, label
from glmpy.frames.text import listed, near_duplicates, warn_of_odd_levels
from glmpy.runtime.arrays import Floats

_SAMPLE = 12  # distinct numbers kept from each end of a binomial response
_FEW_CLASSES = 20  # so many are plausible however few the rows
_COUNTS = ("failures", "successes")  # a matrix's order, as in R's glmnet; cbind has the reverse


@dataclass(frozen=True)
class RawResponse:
    """The response's columns as they came."""

    columns: list[pl.Series]
    form: str  # "plain", "cbind", "Surv", or "array" for a y that is not a Surv
    order: list[Any] | None = None

    @classmethod
    def of(cls, roles: Roles, scope: Scope, given: Given, surv: bool = False) -> RawResponse:
        if "y" in given:
            return cls(given["y"], "Surv" if surv else "array")
        columns = [column for node in roles.response for column in scope.columns(node)]
        return cls(columns, roles.form, scope.given_levels(roles.response[-1]))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def in_order(self, names: Sequence[str]) -> RawResponse:
        return replace(self, columns=[self.columns[self.names.index(name)] for name in names])

    def as_survival(self) -> RawResponse:
        """With the columns as [start,] stop, event. Those of Surv(...) already are."""
        if self.form != "array":
            return self
        return replace(self, columns=in_survival_order(self.columns))

    def numbers(self) -> Floats:
        return np.column_stack([to_floats(column) for column in self.columns])

    def kind(self, asked: ResponseKind) -> ResponseKind:
        """The kind of response that this is read as, if it suits the family at all."""
        count, shown = len(self.columns), listed(self.names)
        if asked == "survival":
            if self.form not in ("Surv", "array", "cbind") or count not in (2, 3):
                raise GlmpyError(
                    "family='cox' needs a response Surv(time, event) or Surv(start, stop, event), "
                    f"and FineGray Surv(time, status); got {shown}."
                )
        elif self.form == "Surv":
            raise GlmpyError("A Surv response needs family='cox', or FineGray(cause).")
        elif asked == "numeric" and count > 1:
            return "multi"
        elif asked == "ordinal" and count > 1:
            raise GlmpyError(
                f"An ordinal response is one column, got {shown}. For counts of classes, give "
                "each class a row, with its count as weights."
            )
        elif asked in ("binary", "classes") and count > 1 and self.form == "plain":
            raise GlmpyError(
                f"Several responses ({shown}) need family='mgaussian'. For counts of classes, "
                "write cbind(...)."
            )
        elif asked == "binary" and count > 2:
            raise GlmpyError(f"Counts of {count} classes ({shown}) need family='multinomial'.")
        return asked

    def distinct(self, kind: ResponseKind) -> Distinct | None:
        """What must be known of all rows to read any: the labels, or the codes of events."""
        if kind == "survival":
            return Distinct.of(pl.Series(to_floats(self.as_survival().columns[-1])))
        if kind not in ("binary", "classes", "ordinal") or len(self.columns) > 1:
            return None
        column = self.columns[0]
        if kind == "binary" and column.dtype.is_numeric():
            ends = np.unique(column.cast(pl.Float64) if column.dtype.is_decimal() else column)
            column = pl.Series(np.concatenate([ends[:_SAMPLE], ends[-_SAMPLE:]]))
        return Distinct.of(column, self.order)


@dataclass(frozen=True)
class Outcome:
    """How a fit reads its response."""

    kind: ResponseKind
    names: tuple[str, ...]
    classes: Levels | None = None
    event_code: int = 1
    columns: tuple[str, ...] = ()  # of (failures, successes), or of a survival response
    successes_first: bool = False  # as the fit was given its counts
    literal: bool = False  # of a format 1 file, whose times, counts and formula keep their meaning
    causes: Levels | None = None  # of competing events: censored, the one modelled, the others

    @classmethod
    def learn(
        cls, kind: ResponseKind, names: list[str], form: str, seen: Distinct | None, n_rows: int
    ) -> Outcome:
        if kind in ("numeric", "multi"):
            return cls(kind, tuple(names))
        name = _name(names, form)
        if seen is None and kind == "binary":
            first = form == "cbind" or _folded(names) == _COUNTS[::-1]
            columns = tuple(names[::-1] if first else names)
            return cls(kind, (name,), Levels((0, 1)), columns=columns, successes_first=first)
        if seen is None:
            numbered = names == [f"y{k}" for k in range(len(names))]
            return cls(kind, (name,), Levels(tuple(range(len(names)) if numbered else names)))
        if kind == "survival":
            code = 2 if seen.values == {1, 2} else 1
            return cls(kind, (name,), event_code=code, columns=tuple(names))
        levels = seen.levels(name)
        is_text = seen.order is None and isinstance(levels.values[0], str)
        if kind == "ordinal" and is_text:
            raise no_order(name)
        if kind == "binary" and is_text:
            levels = Levels(tuple(sorted(levels.values, key=_spelling)))
        shares = seen.order is None and all(map(_is_proportion, levels.values))
        if kind == "binary" and shares and levels.values not in ((0,), (1,)):
            return cls(kind, (name,), Levels((0, 1)))
        _check_classes(kind, name, levels.values, n_rows)
        return cls(kind, (name,), levels)

    @classmethod
    def of_causes(cls, raw: RawResponse, cause: int | str) -> Outcome:
        status = raw.as_survival().columns[-1]
        causes = learn_causes(status.name, Distinct.of(status, raw.order), cause)
        name = _name(raw.names, raw.form)
        return cls("survival", (name,), columns=tuple(raw.names), causes=causes)

    @property
    def n_outputs(self) -> int | None:
        """The number of linear predictors of a row, or None for just one."""
        if self.kind == "classes" and self.classes is not None:
            return len(self.classes)
        return len(self.names) if self.kind == "multi" else None

    @property
    def width(self) -> int:
        """How many numbers predict a row."""
        return len(self.outputs) if self.kind == "ordinal" else self.n_outputs or 1

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.names if self.classes is None else tuple(map(label, self.classes.values))

    def read(self, raw: RawResponse) -> tuple[Floats, Floats | None]:
        """The response, and each row's total if it came as counts."""
        count = len(raw.columns)
        if raw.kind(self.kind) != self.kind or (
            self.n_outputs not in (None, count) and (count > 1 or self.kind == "multi")
        ):
            raise GlmpyError(f"y has {count} column(s), but the fit has {self.n_outputs or 1}.")
        raw = self._matched(raw) if count > 1 else raw
        if self.kind == "survival":
            if self.causes is None:
                y = intervals(raw.numbers(), raw.names, self.event_code)
            else:
                y = competing_events(raw.columns, self.causes)
            if not self.literal:
                tie_times(y, raw.names)
            return y, None
        if self.classes is None:
            return self._numbers(raw), None
        if count > 1:
            return self._counts(raw)
        (column,) = raw.columns
        numeric = type(column.dtype) not in TEXT
        if self.kind == "binary" and self.classes.values == (0, 1) and numeric:
            y = np.array(to_floats(column))
            if ((y >= 0) & (y <= 1)).all():
                return y, None
        codes = self.classes.codes(as_in_format_1(column) if self.literal else column, column.name)
        if (codes < 0).any():
            strays = unnamed(column).filter(codes < 0).unique()
            raise GlmpyError(
                f"The response {column.name!r} holds {listed(strays)}, "
                f"but the fit's classes are {listed(self.classes.values)}."
            )
        if self.kind == "binary":
            return codes.astype(np.float64), None
        return np.equal.outer(codes, np.arange(len(self.classes))).astype(np.float64), None

    def _matched(self, raw: RawResponse) -> RawResponse:
        """Several columns in the fit's order: by name if both have names, and else by position."""
        if raw.form != "array":
            backwards = self.kind == "binary"
            return replace(raw, columns=raw.columns[::-1]) if backwards else raw
        own = self.columns or self.outputs
        if sorted(own) == sorted(raw.names):
            raw = raw.in_order(own)
            # A frame's names were kept as they came, and a formula's are in order.
            return raw.as_survival() if self.names == ("y",) and self.kind == "survival" else raw
        if self.kind == "survival":
            return raw.as_survival()
        if self.kind == "binary":
            return self._matched_counts(raw)
        if _are_names(own) and _are_names(raw.names):
            raise _unmatched(raw.names, own)
        return raw

    def _matched_counts(self, raw: RawResponse) -> RawResponse:
        """Failures and then successes, from columns that are not named just as the fit's were."""
        turned = replace(raw, columns=raw.columns[::-1])
        if not _are_names(raw.names):
            if self.successes_first:
                warn(
                    "y's columns have no names, so they are read in the order that the fit had: "
                    f"{self.columns[1]!r} (successes), then {self.columns[0]!r} (failures)."
                )
            return turned if self.successes_first else raw
        for order in (raw, turned):
            in_place = any(map(str.__eq__, order.names, self.columns))  # one settles the other
            usual = _folded(order.names) == _COUNTS and (self.columns or not self.literal)
            if in_place or (usual and set(order.names).isdisjoint(self.columns)):
                return order
        if _are_names(self.columns):
            raise _unmatched(raw.names, self.columns)
        return raw

    def _numbers(self, raw: RawResponse) -> Floats:
        try:
            y = raw.numbers()
        except GlmpyError as error:
            if "must be numbers" not in str(error):
                raise
            hint = "For a response of classes, use family='binomial', 'multinomial' or 'ordinal'."
            raise GlmpyError(f"The response {error} {hint}") from None
        return y if self.kind == "multi" else y[:, 0]

    def _counts(self, raw: RawResponse) -> tuple[Floats, Floats]:
        counts = raw.numbers()
        if (counts < 0).any():
            name = raw.names[int(counts.min(axis=0).argmin())]
            raise GlmpyError(f"Counts must not be negative, but {name!r} holds {counts.min():g}.")
        totals = counts.sum(axis=1)
        # A row with no trials has no weight, so any valid proportions serve.
        counts[totals == 0] = 1.0
        shares = counts / counts.sum(axis=1, keepdims=True)
        if self.kind == "classes":
            return shares, totals
        return shares[:, 1].copy(), totals


def _name(names: list[str], form: str) -> str:
    return (
        names[0] if len(names) == 1 else "y" if form == "array" else f"{form}({', '.join(names)})"
    )


def no_order(name: str) -> GlmpyError:
    return GlmpyError(
        f"The classes of the ordinal response {name!r} have no order. Make it an Enum or an "
        "ordered categorical, or write factor(y, levels=[...]) with the lowest class first."
    )


def _are_names(names: Sequence[str]) -> bool:
    """Whether these were chosen, and are not how glmpy, Polars or pandas number a matrix."""
    return all(
        list(names) != [f"{stem}{k}" for k in range(len(names))] for stem in ("y", "column_", "")
    )


def _unmatched(names: Sequence[str], own: Sequence[str]) -> GlmpyError:
    return GlmpyError(
        f"y has the columns {listed(names)}, but the fit's are {listed(own)}. Rename them."
    )


def _spelling(text: str) -> str:
    """Text without its case, stray spaces and invisible marks."""
    return " ".join("".join(c for c in text if c.isprintable() or c.isspace()).split()).casefold()


def _folded(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(_spelling, names))


def _is_proportion(value: Any) -> bool:
    return not isinstance(value, str | bool) and 0 <= value <= 1


def _check_classes(kind: ResponseKind, name: str, classes: tuple[Any, ...], n_rows: int) -> None:
    if len(classes) == 1:
        raise NoFiniteFitError(
            f"The response {name!r} has only one class, {classes[0]!r}, so there is no finite fit."
        )
    if kind == "binary" and (alike := near_duplicates(name, classes)):
        raise GlmpyError(f"A binomial response needs two levels, got {listed(classes)}. {alike}")
    if kind == "binary" and len(classes) > 2:
        raise GlmpyError(
            f"A binomial response needs two levels or proportions from 0 to 1, but {name!r} holds "
            f"{listed(classes)}. Recode it (making null what means missing), use "
            "cbind(successes, failures) for counts, or use family='multinomial'."
        )
    if len(classes) > max(_FEW_CLASSES, n_rows / 2):
        raise GlmpyError(
            f"The response {name!r} has {len(classes):,} classes in {n_rows:,} rows. Group them, "
            "or for a numeric response use another family."
        )
    warn_of_odd_levels(name, classes)
