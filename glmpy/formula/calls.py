"""Calling a user's function on a table's rows, and checking that it treats each row alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from glmpy.errors import GlmpyError
from glmpy.formula.binding import across_rows
from glmpy.formula.context import Context
from glmpy.formula.functions import is_rowwise, is_text
from glmpy.formula.syntax import Node
from glmpy.frames.convert import TEXT, to_columns, to_floats

_TRIAL_ROWS = 1000  # enough company for a row, and cheap beside the whole call
_SAME, _NOISE = 1e-6, 1e-12  # of a value and of the largest; a function may work in float32


def user_call(scope: Context, node: Node, args: list[Any], keywords: dict[str, Any]) -> Any:
    def call(rows: Any) -> Any:
        def part(arg: Node, value: Any) -> Any:
            if is_rowwise(arg):
                return value[rows]  # a copy, so the function cannot write to the data
            if arg.kind == "constant" and isinstance(arg.value, int):
                return arg.value
            return int(value) if isinstance(value, float) and arg.text.isdecimal() else value

        result = scope.functions[node.value](
            *map(part, node.args, args), **{k: part(v, keywords[k]) for k, v in node.keywords}
        )
        columns = to_columns(node.text, result)
        if not columns or len(columns[0]) != len(rows):
            raise GlmpyError(f"{node.text} must give one value for each row.")
        if len(columns) == 1 and type(columns[0].dtype) in TEXT:
            return columns[0].cast(pl.String).to_numpy()
        numbers = np.column_stack([to_floats(column) for column in columns])
        return numbers if len(columns) > 1 else numbers[:, 0]

    n_rows = scope.table.n_rows
    rows = np.arange(n_rows) if scope.missing is None else np.flatnonzero(~scope.missing)
    if not len(rows):
        return np.full(n_rows, np.nan)
    try:
        result = call(rows)
    except GlmpyError:
        raise
    except Exception as error:
        raise GlmpyError(f"{node.text} raised {type(error).__name__}: {error}") from error
    if scope.first and not _rows_are_independent(call, result):
        raise GlmpyError(across_rows(node))
    if len(rows) == n_rows:
        return result
    whole = np.full((n_rows, *result.shape[1:]), None, dtype=result.dtype)
    whole[rows] = result
    return whole


def _rows_are_independent(call: Callable[[Any], Any], whole: Any) -> bool:
    """Whether rows keep their values when taken alone, or in other company and order."""
    n_rows = len(whole)
    shuffled = np.random.default_rng(0).permutation(n_rows)
    trials = [shuffled[: min(n_rows // 2 + 1, _TRIAL_ROWS)], *shuffled[:3, None]]
    if not is_text(whole):
        totals = whole.reshape(n_rows, -1).sum(axis=1)
        trials += [np.array([totals.argmin()]), np.array([totals.argmax()])]
    for rows in trials:
        try:
            part = call(rows)
        except Exception:
            return False
        if part.shape != whole[rows].shape or is_text(part) != is_text(whole):
            return False
        if is_text(whole):
            same = (part == whole[rows]).all()
        else:
            noise = _NOISE * np.abs(whole[np.isfinite(whole)]).max(initial=0.0)
            same = np.allclose(part, whole[rows], rtol=_SAME, atol=noise, equal_nan=True)
        if not same:
            return False
    return True
