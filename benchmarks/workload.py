"""One problem, as a frame with a formula and as the matrix that the peers are given."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

import glmpy

Array = NDArray[Any]
THETA = 2.0  # of the negative binomial workload
POWER = 1.5  # of the Tweedie workload
SPARSE_BELOW = 0.25  # the share of non-zeros under which an R user would choose a sparse matrix


@dataclass
class Workload:
    X: Any
    """A dense array or a CSC matrix."""
    response: Array
    """A vector; a column per output for mgaussian; ([start,] stop, event) for Cox."""
    family: str = "gaussian"
    settings: dict[str, Any] = field(default_factory=dict)
    """Options of glmpy other than the family."""
    strata: Array | None = None
    predictors: pl.DataFrame | None = None
    """The columns from which `terms` makes X, if they are not X's own."""
    terms: str = "."
    columns: list[str] | None = None
    offset: Array | None = None

    @property
    def shape(self) -> str:
        return "{:,} x {:,}".format(*self.X.shape)

    @property
    def names(self) -> list[str]:
        return self.columns or [f"x{j}" for j in range(self.X.shape[1])]

    @property
    def y(self) -> Any:
        """The response for `glmnet(X, y)`."""
        if self.family != "cox":
            return self.response
        return glmpy.Surv(*self.response.T, strata=self.strata)

    @property
    def options(self) -> dict[str, Any]:
        objects = {
            "probit": lambda: glmpy.families.Binomial(link="probit"),
            "negative_binomial": lambda: glmpy.families.NegativeBinomial(theta=THETA),
            "tweedie": lambda: glmpy.families.Tweedie(power=POWER),
            "inverse_gaussian": lambda: glmpy.families.InverseGaussian(link="log"),
        }
        family = objects[self.family]() if self.family in objects else self.family
        offset = {} if self.offset is None else {"offset": self.offset}
        return {"family": family, **offset, **self.settings}

    @property
    def outcomes(self) -> dict[str, Array]:
        if self.response.ndim == 1:
            return {"y": self.response}
        names = [f"y{k}" for k in range(self.response.shape[1])]
        if self.family == "cox":
            names = ["start", "stop", "event"][-len(names) :]
        return dict(zip(names, self.response.T, strict=True))

    @property
    def formula(self) -> str:
        if self.family != "cox":
            return f"{' + '.join(self.outcomes)} ~ {self.terms}"
        strata = "" if self.strata is None else " + strata(stratum)"
        return f"Surv({', '.join(self.outcomes)}) ~ {self.terms}{strata}"

    @cached_property
    def frame(self) -> pl.DataFrame | None:
        """None for a sparse matrix that did not come from a frame."""
        strata = {} if self.strata is None else {"stratum": self.strata}
        outcomes = pl.DataFrame(self.outcomes | strata)
        if self.predictors is not None:
            return outcomes.hstack(self.predictors)
        if sparse.issparse(self.X):
            return None
        # A buffer per column, as a file reader gives: one shared buffer would convert for free.
        columns = {name: x.copy() for name, x in zip(self.names, self.X.T, strict=True)}
        return outcomes.hstack(pl.DataFrame(columns))

    def path(self, **options: Any) -> Any:
        """`glmnet(X, y)`."""
        return glmpy.glmnet(self.X, self.y, **self.options, **options)

    def inputs(self) -> tuple[Any, Any]:
        """What a user would pass to `cv_glmnet`."""
        as_arrays = self.frame is None or "group_terms" in self.settings
        return (self.X, self.y) if as_arrays else (self.formula, self.frame)

    def tune(self, **options: Any) -> Any:
        """The default tuning call."""
        return glmpy.cv_glmnet(*self.inputs(), **self.options, progress=False, **options)


def indicators(factor: pl.Series) -> dict[str, Array]:
    """One column per level, in sorted order."""
    levels, codes = factor.unique().sort(), factor.rank("dense").to_numpy()
    return {f"{factor.name}[{level}]": codes == k for k, level in enumerate(levels, 1)}


def main_effects(predictors: pl.DataFrame) -> dict[str, Array]:
    """The columns of `~ .`: a factor has one per level, but only one if it has two levels."""
    columns: dict[str, Array] = {}
    for series in predictors:
        if series.dtype == pl.String:
            coded = list(indicators(series).items())
            columns.update(coded[1:] if len(coded) == 2 else coded)
        else:
            columns[series.name] = series.to_numpy()
    return columns


def widths(predictors: pl.DataFrame) -> list[int]:
    """How many columns each predictor has in `main_effects`."""
    levels = (x.n_unique() if x.dtype == pl.String else 1 for x in predictors)
    return [count if count > 2 else 1 for count in levels]


def coded(predictors: pl.DataFrame) -> tuple[Any, list[str]]:
    """`main_effects` as a sparse matrix, and its names, with one predictor dense at a time."""
    rows, values, names = [], [], []
    for series in predictors:
        for name, column in main_effects(series.to_frame()).items():
            rows.append(np.flatnonzero(column))
            values.append(column[rows[-1]].astype(float))
            names.append(name)
    parts = np.concatenate(values), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    return sparse.csc_matrix(parts, shape=(predictors.height, len(names))), names


def stack(columns: dict[str, Array], family: str) -> Any:
    """Sparse where that is faster for R, whose Gaussian solver prefers a dense matrix."""
    X = np.array(list(columns.values()), dtype=float).T
    if family != "gaussian" and np.count_nonzero(X) < SPARSE_BELOW * X.size:
        return sparse.csc_matrix(X)
    return X


def from_frame(predictors: pl.DataFrame, response: Array, family: str) -> Workload:
    columns = main_effects(predictors)
    X = stack(columns, family)
    return Workload(X, response, family, predictors=predictors, columns=list(columns))
