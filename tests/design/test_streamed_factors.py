"""Streamed rows give the factors, margins and idle rows that the same rows do in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from glmpy import GlmpyError, glmnet

N = 600
RNG = np.random.default_rng(3)
D = pl.DataFrame(
    {
        "g": RNG.choice(["a", "b", "c"], N, p=[0.7, 0.2, 0.1]),
        "b": RNG.random(N) < 0.5,
        "x": RNG.normal(size=N),
        "k": RNG.poisson(2, N),
        "years": np.r_[np.zeros(250), RNG.integers(0, 4, N - 250)],
    }
)


@pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
@pytest.mark.parametrize("source", ["polars", "dask"])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("I(k / years) ~ g:x + log(years)", "poisson"),
        ("cbind(k, years) ~ g", "binomial"),
        ("k ~ b + x - 1", "gaussian"),
    ],
)
def test_a_stream_predicts_as_a_frame_does(formula, family, source):
    lazy = D.lazy() if source == "polars" else dd.from_pandas(D.to_pandas(), npartitions=3)
    options = {"family": family, "weights": "years", "lambdas": [0.01], "alpha": 0.5, "tol": 1e-9}
    streamed = glmnet(formula, lazy, memory_limit=40_000, **options)
    new = D[-4:].with_columns(g=pl.lit("new"), years=2)
    assert streamed.passes
    assert_allclose(streamed.predict(new), glmnet(formula, D, **options).predict(new), atol=1e-6)
    with pytest.raises(GlmpyError, match="held numbers"):
        streamed.assess(new.with_columns(pl.col("k").cast(pl.Date)))


def test_a_streamed_categorical_response_keeps_its_order():
    frame = D.to_pandas().assign(c=pd.Categorical(D["b"].to_numpy() + 1, [2, 1]))
    fit = glmnet("c ~ x", dd.from_pandas(frame, npartitions=2), family="binomial", lambdas=[0.01])
    assert fit.classes.tolist() == [2, 1]
