"""Codes, steps, bundles and tables, against products with the dense array."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glmpy
from glmpy.matrix._refine import refined
from glmpy.matrix.bundles import bundled
from glmpy.matrix.coded import Codes
from glmpy.matrix.design import Design
from glmpy.matrix.layout import Layout, typical_rows
from glmpy.matrix.table import Tabulator
from glmpy.runtime._team import Team

seeded = settings(max_examples=15, derandomize=True, deadline=None)


def mixed(seed, n=1500):
    """A design with each kind of block, and the same numbers made without it."""
    rng = np.random.default_rng(seed)
    small, large, bins = (rng.integers(-1, k, n, dtype=np.int32) for k in (4, 90, 6))
    nested = np.maximum(large, 0) % 3
    flags = (rng.random((n, 9)) < rng.uniform(0.2, 0.6, 9)) * 1.0
    rare = (rng.random((n, 5)) < 0.02) * rng.integers(-2, 3, (n, 5)) * 1.0
    real = rng.normal(100, 1, (n, 2))
    parts = [
        (Codes(small, 4), small[:, None] == np.arange(4)),
        (real, real),
        (Codes(bins, 6, steps=True), bins[:, None] >= np.arange(6)),
        (scipy.sparse.csr_array(rare), rare),
        (Codes(large, 90), large[:, None] == np.arange(90)),
        (flags, flags),
        (Codes(nested, 3), np.eye(3)[nested]),
    ]
    return Design(n, [block for block, _ in parts]), np.hstack([x for _, x in parts]), rng


def packed(design, x):
    layout = Layout(design, typical_rows(len(x), None), by_row=True)
    layout.pack(Team())
    return layout, np.column_stack([np.ones(len(x)), x[:, layout.order]]) - layout.shift


@seeded
@given(st.integers(0, 1000), st.sampled_from([1, 3, 8, 11]))
def test_products_and_moments(seed, fits):
    design, x, rng = mixed(seed)
    assert_array_equal(design.to_array(), x)
    layout, z = packed(design, x)
    matrix, w = layout.matrix(by_column=True), rng.dirichlet(np.ones(len(x)))
    b, r = rng.normal(size=(fits, layout.p)), rng.normal(size=(fits, len(x)))
    assert_allclose(matrix.products(b, Team()), b @ z.T, atol=1e-11)
    assert_allclose(matrix.transpose_products(r, Team()), r @ z, atol=1e-10)
    mean, variance = layout.moments(matrix, w, Team())[:, 1:]
    assert_allclose(mean, w @ z[:, 1:], atol=1e-13)
    assert_allclose(variance, w @ (z[:, 1:] - mean) ** 2, atol=1e-13)


@seeded
@given(st.integers(0, 1000))
def test_a_table_is_the_cross_products_whatever_its_head(seed):
    design, x, rng = mixed(seed)
    layout, z = packed(design, x)
    head, w = design.outline.head | (rng.random(x.shape[1]) < 0.2), rng.random(len(x))
    table = Tabulator(layout, layout.matrix(), head)(w, Team())
    order, depth = np.argsort(table.place), table.head.shape[1]
    expected = (z.T @ (w[:, None] * z))[np.ix_(order, order)]
    assert depth < layout.p / 2
    assert_allclose(table.head, expected[:, :depth], atol=1e-9)
    assert_allclose(table.tail.toarray(), expected[depth:, depth:], atol=1e-9)


@seeded
@given(st.integers(0, 1000))
def test_bundles_multiply_out_to_the_design(seed):
    design, x, _ = mixed(seed, n=6000)
    layout, z = packed(design, x)
    found = bundled(layout)
    assert found.z.stored < 0.6 * layout.matrix().stored
    columns = found.m.products(np.eye(layout.p)[1:], Team())
    assert_allclose(found.z.products(columns, Team()), z.T[1:], atol=1e-12)


@pytest.mark.parametrize("most", range(6))
def test_cells_are_split_unless_they_would_be_too_many(most):
    found = refined(np.int32([0, 0, 1, 1, 0]), np.array([2.5, 7, 2.5, 7, 7]), most)
    assert found is None if most < 4 else found[0].tolist() == [0, 1, 2, 3, 1]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_the_same_numbers_give_the_same_fit_however_they_arrive(family):
    rng = np.random.default_rng(1)
    x = (rng.random((900, 120)) < 0.02) * rng.poisson(2, (900, 120)) * 1.0
    x[:, ::17] = rng.normal(size=(900, 8))
    y = (x[:, :20].sum(axis=1) + rng.logistic(size=900) > 1) * 1.0
    assert Design(900, [x]).by_content.stored < 0.15 * x.size
    assert_array_equal(Design(900, [x]).by_content.to_array(), x)
    options = {"family": family, "lambdas": [0.03, 0.01], "tol": 1e-9, "alpha": 0.5}
    expected = glmpy.glmnet(scipy.sparse.csc_array(x), y, **options).predict(x)
    assert_allclose(glmpy.glmnet(x, y, **options).predict(x), expected, atol=1e-6)
    frame = pl.DataFrame(x).with_columns(y=y)
    assert_allclose(glmpy.glmnet("y ~ .", frame, **options).predict(frame), expected, atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_tuning_on_thin_levels_equals_that_on_their_dense_columns(family, monkeypatch):
    rng = np.random.default_rng(2)
    n = 5000
    a, b = (300 * rng.random(n) ** 3).astype(int), rng.integers(4, size=n)
    flags = rng.random((n, 6)) < 0.4
    y = rng.poisson(np.exp(0.5 * rng.normal(size=300)[a] + 0.2 * b - 0.3 * flags[:, 0]))
    frame = pl.DataFrame(flags * 1.0).with_columns(a=pl.Series(a), b=pl.Series(b), y=pl.Series(y))
    formula = "y ~ . - a - b + factor(a) + factor(b)"
    options = {"family": family, "alpha": (0.2, 1), "foldid": np.arange(n) % 4, "tol": 1e-7}
    options["lambdas"] = np.geomspace(0.1, 0.003, 15)
    coded = glmpy.cv_glmnet(formula, frame, **options)
    monkeypatch.setattr("glmpy.matrix.design.compacted", lambda *_: None)
    dense = glmpy.cv_glmnet(coded.model_matrix(frame).to_numpy(), y, **options)
    assert_allclose(coded.results["cvm"], dense.results["cvm"], rtol=1e-5)


def test_a_ridge_path_on_thin_levels_sees_no_plateau_at_its_end():
    rng = np.random.default_rng(0)
    a, b = (250 * rng.random(4000) ** 4).astype(int), rng.integers(12, size=4000)
    y = rng.poisson(30, 4000) * (rng.random(4000) < 0.95)
    frame = {"a": a, "b": b, "c": a % 40, "y": y}
    fit = glmpy.glmnet("y ~ factor(a) + factor(b) + factor(c)", frame, family="poisson", alpha=0)
    assert len(fit.lambdas) <= 100
