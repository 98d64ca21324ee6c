"""The design of new rows, as users can hold it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse

from glmpy.design import Spec
from glmpy.errors import GlmpyError
from glmpy.runtime.size import format_bytes


def model_matrix(spec: Spec, newdata: Any, sparse: bool, memory_limit: int) -> Any:
    """A row with a missing input is NaN: throughout, or if `sparse` in its first column."""
    spec = replace(spec, roles=replace(spec.roles, offsets=()), offset_option=False)
    rows = spec.new_rows(newdata)
    n_rows, width = rows.design.n_rows, spec.n_columns
    missing = np.zeros(n_rows, bool) if rows.missing is None else rows.missing
    if not sparse:
        if (size := 8 * n_rows * width) > memory_limit:
            raise GlmpyError(
                f"A frame of {n_rows:,} rows and {width:,} columns would take "
                f"{format_bytes(size)}, which is past memory_limit. Pass sparse=True."
            )
        values = rows.design.to_array()
        values[missing | np.isnan(values).any(axis=1)] = np.nan
        return pl.DataFrame(values, schema=list(spec.feature_names), orient="row")
    matrix = rows.design.to_sparse()
    if missing.any() and width:
        marks = np.where(missing, np.nan, 0)[:, None]
        matrix = matrix + scipy.sparse.hstack(
            [scipy.sparse.csc_array(marks), scipy.sparse.csc_array((n_rows, width - 1))]
        )
    return scipy.sparse.csc_array(matrix)
