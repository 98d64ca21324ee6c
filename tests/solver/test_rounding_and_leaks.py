"""Cases where rounding error, or an option that is ignored, would give a wrong answer quietly."""

import copy

import numpy as np
import pytest
from reference import assert_optimal

import glmpy


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 4))
    return X, X @ [1, 0.5, 0.3, 0.2] + rng.normal(size=120)


def test_a_column_that_is_constant_up_to_rounding_gets_zero(data, route):
    X, y = data
    shares = np.random.default_rng(1).dirichlet(np.ones(3), len(y)).sum(axis=1)
    assert len(set(shares)) > 1
    fit = glmpy.glmnet(np.c_[X, shares], y, alpha=0)
    assert not fit.beta[4].any()
    np.testing.assert_allclose(fit.beta[:4], glmpy.glmnet(X, y, alpha=0).beta, atol=1e-4)


def test_a_splitter_may_not_split_a_group(data):
    rows = np.arange(120)
    splits = [(rows[rows % 4 != k], rows[rows % 4 == k]) for k in range(4)]
    with pytest.raises(glmpy.GlmpyError, match="which groups keeps together"):
        glmpy.cv_glmnet(*data, groups=rows // 4, splitter=splits)


def test_rows_moved_by_any_distance_are_noticed():
    X = np.random.default_rng(0).normal(size=(8198, 2))
    fit = glmpy.glmnet(X, X[:, 0].copy())
    X[:] = np.roll(X, 4099, axis=0)
    with pytest.raises(glmpy.GlmpyError, match="changed"):
        fit.coef(0.0123)


@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
def test_the_error_of_a_nearly_exact_fit_keeps_its_digits(data):
    X, y = data[0], data[1] + 1e8 * data[0][:, 3]
    cv = glmpy.cv_glmnet(X, y, alpha=1, keep=True)
    assert cv.best.cvm == pytest.approx(np.mean((cv.out_of_fold() - y) ** 2), rel=1e-6)


def test_an_underdetermined_fit_says_so():
    X = np.random.default_rng(0).normal(size=(10, 30))
    with pytest.warns(glmpy.DataWarning, match="one of many"):
        glmpy.glmnet(X, X[:, 0]).coef(0)


@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
def test_a_path_that_dfmax_left_empty_says_so(data):
    cv = glmpy.cv_glmnet(*data, dfmax=1, keep=True)
    with pytest.raises(glmpy.GlmpyError, match="dfmax"):
        cv.fits[0].predict(data[0])
    with pytest.raises(glmpy.GlmpyError, match="dfmax"):
        cv.out_of_fold(None, alpha=0)


def test_a_copy_can_still_solve_off_the_grid(data):
    cv = glmpy.cv_glmnet(*data)
    assert copy.deepcopy(cv).coef(0.123).equals(cv.coef(0.123))


@pytest.mark.parametrize("shape", [(60, 1500), (150, 60)])
def test_nearly_equal_columns_converge_all_the_way_down(shape):
    rng = np.random.default_rng(0)
    grid = np.linspace(0, 1, shape[1])
    waves = np.cos(np.arange(12)[:, None] * np.pi * grid) * 0.4 ** np.arange(12)[:, None]
    X = rng.normal(size=(shape[0], 12)) @ waves + 1e-5 * rng.normal(size=shape)
    y = 50 * (X[:, 10] - X[:, 30]) + rng.normal(size=shape[0])
    lambdas = np.geomspace(1, 1e-6, 60)
    fit = glmpy.glmnet(X, y, lambdas=lambdas)
    assert len(fit.lambdas) == 60
    assert_optimal(fit, X, y)
