import polars as pl

from glmpy.runtime.arrays import Indices

def numbered(column: pl.Series) -> tuple[Indices, Indices]: ...
