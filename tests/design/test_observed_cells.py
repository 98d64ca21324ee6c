"""An interaction of factors has columns only for the cells that occur."""

import sqlite3
import tracemalloc
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmpy
from glmpy import DataWarning, cv_glmnet, glmnet
from glmpy.design import Reading, read_data

N = 300
RNG = np.random.default_rng(0)
A = RNG.integers(0, 4, N)
B = (A + RNG.integers(0, 3, N)) % 4  # a quarter of the cells never occur
D = pl.DataFrame(
    {
        "a": np.array(list("pqrs"))[A],
        "b": np.array(list("tuvw"))[B],
        "c": RNG.choice(["k", "l", "m"], N),
        "x": RNG.normal(size=N),
        "w": RNG.uniform(0.5, 3, N),
        "y": A * B + RNG.normal(size=N),
    }
)
NEW_CELL = {"a": ["p"], "b": ["w"], "x": [2.0]}


def columns(formula, frame):
    data = read_data(formula, frame, Reading("numeric"))
    return dict(zip(data.spec.feature_names, data.design.to_array().T, strict=True))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(
        [
            "a:b",
            "a*b*c",
            "x:a:b",
            "a:poly(x, 2, raw=TRUE):b",
            "C(a, contr.treatment)*C(b, contr.SAS)",
            "a*b*C(c, contr.sum)",
        ]
    ),
    st.integers(8, 60),
    st.integers(0, 10**6),
)
def test_the_columns_are_those_of_the_full_grid_that_are_not_zero(terms, n, seed):
    grid = pl.DataFrame({"a": list("pqrs")})
    for name, levels in (("b", "tuvw"), ("c", "klm")):
        grid = grid.join(pl.DataFrame({name: list(levels)}), how="cross")
    grid = grid.with_columns(x=1 + pl.int_range(48) / 7, y=0.0)
    rows = np.r_[0, 16, 32, 47, np.random.default_rng(seed).choice(48, n)]  # every level is there
    full = {name: values[rows] for name, values in columns(f"y ~ {terms}", grid).items()}
    found = columns(f"y ~ {terms}", grid[rows])
    occurring = {name for name, values in full.items() if values.any()}
    assert found.keys() >= occurring
    assert "contr.sum" in terms or found.keys() == occurring
    assert "poly" in terms or list(found) == [name for name in full if name in found]
    for name, values in found.items():
        assert_allclose(values, full[name])


def test_penalty_factors_count_the_cells_that_occur():
    fit = glmnet("y ~ x + a:b", D, penalty_factor={"x": 0}, lambdas=[0.1], tol=1e-10)
    X = np.column_stack(list(columns("y ~ x + a:b", D).values()))
    by_hand = glmnet(X, D["y"], penalty_factor=[0] + [1] * 12, lambdas=[0.1], tol=1e-10)
    assert_allclose(fit.beta, by_hand.beta, atol=1e-6)


@pytest.mark.parametrize("terms", ["a*b", "a/b", "x + a:b:x"])
def test_a_new_cell_adds_nothing_to_the_margins(terms):
    fit = glmnet(f"y ~ {terms}", D, alpha=0, lambdas=[0.1])
    b = dict(zip(fit.feature_names, fit.beta[:, 0], strict=True))
    expected = fit.intercepts[0] + b.get("a[p]", 0) + b.get("b[w]", 0) + 2 * b.get("x", 0)
    assert_allclose(fit.predict(NEW_CELL, 0.1), expected)


@pytest.mark.parametrize("copies", [1, 20_000])
def test_with_no_margins_a_new_cell_is_an_unseen_level(copies, tmp_path):
    glmnet("y ~ a:b", D, weights="w", lambdas=[0.01]).save(tmp_path / "fit")
    fit = glmpy.load(tmp_path / "fit")
    fitted = fit.predict(D, 0.01)
    new = pl.DataFrame({"a": ["p", D["a"][0], None] * copies, "b": ["w", D["b"][0], "t"] * copies})
    with pytest.warns(DataWarning, match=f"'a:b' has levels .* 'p:w', in {copies:,} of"):
        got = fit.predict(new, 0.01)
    assert_allclose(got[-3:], [np.average(fitted, weights=D["w"]), fitted[0], np.nan])


@pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
@pytest.mark.parametrize("terms", ["a*b*x", "C(a, contr.treatment)*b", "a:b"])
def test_an_unseen_level_is_averaged_over_the_known_ones(terms):
    fit = glmnet(f"y ~ {terms}", D, alpha=0, lambdas=[0.1])
    known = fit.predict({"a": list("pqrs"), "b": ["w"] * 4, "x": [2.0] * 4}, 0.1)
    shares = np.bincount(A) * [terms != "a:b", 1, 1, 1]
    got = fit.predict({"a": ["new", "q", "new"], "b": ["w", "w", "new"], "x": [2.0] * 3}, 0.1)
    assert_allclose(got[:2], [np.average(known, weights=shares), known[1]])
    assert np.isfinite(got[2])


@pytest.mark.parametrize("terms", ["a*b", "a:b", "a*b*c", "a*b*x"])
def test_an_unpenalized_fit_keeps_its_reference_levels(terms):
    fit = glmnet(f"y ~ {terms}", D, lambdas=[0], tol=1e-10)
    X = np.column_stack([np.ones(N), *columns(f"y ~ {terms}", D).values()])
    assert_allclose(fit.predict(D, 0), X @ np.linalg.lstsq(X, D["y"].to_numpy())[0], atol=1e-5)
    assert fit.beta[fit.feature_names.index("a[p]:b[t]"), 0] == 0


@pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
@pytest.mark.parametrize(
    "terms",
    ["a:b", "a*b", "x:a:c:b", "C(a, contr.SAS)*b*c", "a:fuse(x, 3):b", "a:b:C(c, contr.sum)"],
)
def test_an_exported_model_follows_the_same_rules(terms):
    fit = glmnet(f"y ~ {terms}", D[:40], weights="w", alpha=0.5, lambdas=[0.02])
    new = pl.DataFrame({"x": [-1.0, 2.0]})
    for name in "abc":
        new = new.join(pl.DataFrame({name: [*D[name].unique(), "new", None]}), how="cross")
    expected = fit.predict(new, 0.02)
    assert_allclose(new.select(fit.to_expr(0.02)).to_series(), expected, atol=1e-9)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (x, a, b, c)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", new.rows())
        rows = database.execute(f"SELECT {fit.to_sql(0.02, dialect='sqlite')} FROM t").fetchall()
    assert_allclose(np.array(rows, float)[:, 0], expected, atol=1e-9)


def test_an_interaction_may_have_no_cell_beyond_its_base_levels():
    frame = {"a": list("ppqqpp"), "b": list("tutttu"), "y": [1.0, 2, 4, 4, 1, 2]}
    fit = glmnet("y ~ C(a, contr.treatment)*C(b, contr.treatment)", frame, lambdas=[0], tol=1e-10)
    assert len(fit.feature_names) == 2
    assert_allclose(fit.predict({"a": ["q"], "b": ["u"]}, 0), 5)
    assert fit.importance(0).height == 3


def test_a_stream_finds_the_same_cells():
    options = {"weights": "w", "lambdas": [0.05], "alpha": 0.5, "tol": 1e-10}
    frame = D.sort("b", descending=True)
    streamed = glmnet("y ~ a:b + b:c:a", frame.lazy(), memory_limit=20_000, **options)
    whole = glmnet("y ~ a:b + b:c:a", frame, **options)
    assert streamed.passes
    assert streamed.feature_names == whole.feature_names
    new = {**NEW_CELL, "c": ["k"]}
    with pytest.warns(DataWarning, match="never saw"):
        assert_allclose(streamed.predict(new), whole.predict(new), atol=1e-6)


def test_a_fold_may_reach_cells_with_bins_of_its_own():
    frame, folds = D.with_columns(x=pl.col("x") + A), np.arange(N) % 3
    options = {"alpha": 0, "lambdas": [1.0, 0.1], "tol": 1e-10}
    cv = cv_glmnet("y ~ a + cut(x, 4):a", frame, foldid=folds, keep=True, **options)
    alone = glmnet("y ~ a + cut(x, 4):a", frame.filter(folds > 0), **options)
    held_out = cv.out_of_fold(0.1)[folds == 0]
    assert_allclose(held_out, alone.predict(frame.filter(folds == 0), 0.1), atol=1e-6)


@pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
def test_memory_does_not_grow_with_the_product_of_the_level_counts():
    k = np.arange(4000)
    frame = pl.DataFrame(np.outer(k, [1, 3, 7, 9, 11, 13]) % 2000, list("abcdef"), orient="row")
    term = ":".join(f"factor({name})" for name in frame.columns)  # over 2^63 cells
    tracemalloc.start()
    fit = glmnet(f"y ~ {term}", frame.with_columns(y=np.sin(k)), alpha=0, lambdas=[1.0])
    fit.predict(frame.with_columns(a=-1), 1.0)
    assert len(fit.feature_names) == 2000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
