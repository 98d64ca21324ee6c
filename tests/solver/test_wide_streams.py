"""Streams with many levels, against the same rows in memory."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmpy
from glmpy.errors import GlmpyError
from glmpy.solver import wide_stream

SMALL = 300_000  # bytes


def crossed(rows, levels, seed=0):
    """One factor has levels of very uneven sizes, and a third is nested in the other."""
    rng = np.random.default_rng(seed)
    a, b = (levels * rng.random(rows) ** 2).astype(int), rng.integers(levels, size=rows)
    x = rng.normal(size=rows)
    eta = 0.3 * (rng.normal(size=levels)[a] + rng.normal(size=levels)[b] + x)
    columns = {"a": a, "b": b, "c": b % 5, "x": 1e6 + x, "fold": np.arange(rows) % 3}
    columns |= {"y": 1e4 * rng.normal(5 + eta), "n": rng.poisson(np.exp(eta)), "w": 1.0 + a % 3}
    return pl.DataFrame(columns)


def scanned(frame, folder):
    frame.write_parquet(folder / "rows.parquet")
    return pl.scan_parquet(folder / "rows.parquet")


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("n", "poisson")])
def test_tuning_equals_that_in_memory(response, family, tmp_path, monkeypatch):
    monkeypatch.setattr(wide_stream, "_ROWS_PER_COLUMN", 12)  # so that most rows are left out
    frame, formula = crossed(40_000, 1050), f"{response} ~ factor(a) + factor(b) + factor(c) + x"
    options = {"family": family, "alpha": 0.5, "foldid": "fold", "weights": "w"}
    options |= {"nlambda": 5, "lambda_min_ratio": 0.02}
    whole = glmpy.cv_glmnet(formula, frame, **options)
    streamed = glmpy.cv_glmnet(formula, scanned(frame, tmp_path), memory_limit=SMALL, **options)
    assert streamed.passes > 3
    assert_allclose(streamed.results["cvm"], whole.results["cvm"], rtol=1e-4)
    assert_allclose(streamed.predict(frame, s="min"), whole.predict(frame, s="min"), rtol=5e-3)


def test_dask_gives_the_same_relaxed_fit():
    frame, formula = crossed(8000, 150), "n ~ factor(a) + factor(b) + factor(c):x"
    options = {"family": "poisson", "lambdas": [0.05, 0.03], "relax": True}
    whole = glmpy.glmnet(formula, frame, **options)
    streamed = glmpy.glmnet(formula, dd.from_pandas(frame.to_pandas(), npartitions=2), **options)
    for gamma in (0, 1):
        assert_allclose(*(f.predict(frame, s=0.03, gamma=gamma) for f in (streamed, whole)), 1e-3)


def test_ten_thousand_levels_make_no_square_matrix(tmp_path):
    lazy = scanned(crossed(100_000, 5000), tmp_path)
    tracemalloc.start()
    fit = glmpy.glmnet("n ~ factor(a) + factor(b)", lazy, lambdas=[0.01], memory_limit=SMALL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(fit.feature_names) > 9900 and fit.df[0] > 100
    assert peak < 0.1 * 8 * 10_000**2


def test_many_levels_by_many_classes_are_refused(tmp_path):
    lazy = scanned(crossed(30_000, 1100), tmp_path)
    with pytest.raises(GlmpyError, match="too many to stream in the multinomial"):
        glmpy.glmnet("fold ~ factor(a) + factor(b)", lazy, family="multinomial", memory_limit=SMALL)
