"""Scoring without glmpy."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from glmpy.model.fitted import PredictionType
from glmpy.results.base import Default, Fit, Which
from glmpy.runtime.checks import choice

if TYPE_CHECKING:
    import polars as pl

    from glmpy.export.dialects import DialectName


class Exports(Fit):
    def to_expr(
        self,
        s: Which = Default.S,
        type: PredictionType = "response",
        *,
        offset: str | Sequence[str] | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> pl.Expr | dict[Any, pl.Expr]:
        """`predict` as a Polars expression that needs no glmpy; for several outputs, a dict.

        It gives null where `predict` gives NaN. A matrix's columns are called x0, x1, ...

        Parameters
        ----------
        s : float or str
            One lambda. By default a tuned model's "min".
        type : {"response", "link", "class"}
        offset : str or list of str, optional
            The column that holds the whole offset, or one for each output. Needed if the fit's
            offset was an array.
        alpha, gamma : float, optional
            Another alpha of a tuning's grid, and another blend of a relaxed fit.

        Examples
        --------
        >>> import glmpy, polars as pl
        >>> fit = glmpy.glmnet("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 6]}, lambdas=[0])
        >>> pl.DataFrame({"x": [4, None]}).select(fit.to_expr(0).round(6)).to_dicts()
        [{'prediction': 8.0}, {'prediction': None}]
        """
        from glmpy.export.model import expressions
        from glmpy.export.to_polars import to_polars

        trees = expressions(self._one_model("to_expr", s, alpha, gamma), type, offset)
        note = _note(self.pooled_sd)
        if isinstance(trees, dict):
            return {output: to_polars(tree, str(output), note) for output, tree in trees.items()}
        return to_polars(trees, "prediction", note)

    def to_sql(
        self,
        s: Which = Default.S,
        type: PredictionType = "response",
        dialect: DialectName = "duckdb",
        *,
        offset: str | Sequence[str] | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> str | dict[Any, str]:
        """`predict` as one SQL expression, for `SELECT ... FROM t`; for several outputs, a dict.

        `dialect` is "duckdb", "sqlite" or "postgres". The rest is as in `to_expr`.

        Examples
        --------
        >>> import glmpy, sqlite3
        >>> fit = glmpy.glmnet("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 6]}, lambdas=[0])
        >>> sql, database = fit.to_sql(0, dialect="sqlite"), sqlite3.connect(":memory:")
        >>> database.execute(f"SELECT round({sql}, 6) FROM (SELECT 4 AS x)").fetchall()
        [(8.0,)]
        >>> database.close()
        """
        from glmpy.export.dialects import DIALECTS
        from glmpy.export.model import expressions
        from glmpy.export.to_sql import to_sql

        choice("dialect", dialect, list(DIALECTS))
        model = self._one_model("to_sql", s, alpha, gamma)
        trees = expressions(model, type, offset)
        others = [*(model.spec.columns_used or ()), *model.spec.roles.columns()]
        spelled = partial(
            to_sql, dialect=DIALECTS[dialect], others=others, note=_note(self.pooled_sd)
        )
        if isinstance(trees, dict):
            return {key: spelled(tree) for key, tree in trees.items()}
        return spelled(trees)


def _note(pooled_sd: dict[str, float]) -> str:
    """What a reader cannot see from the numbers."""
    return ", ".join(f"{term} has sd {sd:.6g}" for term, sd in pooled_sd.items())
