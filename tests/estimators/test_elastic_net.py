"""`ElasticNet`, against scikit-learn's and against the definition of a duality gap."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import exceptions, linear_model

from glmpy import ElasticNet, GlmpyError


def data(n=60, p=8):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 2, (n, p)) * (rng.random((n, p)) < 0.6)
    X[:, -1] = 3
    return X, X[:, :3] @ [2, -1, 0.5] + 4 + rng.normal(size=n), rng.uniform(0, 2, n)


@pytest.mark.parametrize("shape", [(60, 8), (30, 90), (300, 70)])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("mix", [0.3, 1])
@pytest.mark.parametrize("positive", [False, True])
def test_elastic_net_equals_scikit_learns(shape, kind, intercept, mix, positive):
    X, y, w = data(*shape)
    options = {"l1_ratio": mix, "fit_intercept": intercept, "tol": 1e-12, "max_iter": 100_000}
    options["positive"] = positive
    ours = ElasticNet(0.2, **options).fit(kind(X), y, w)
    theirs = linear_model.ElasticNet(0.2, **options).fit(X, y, w)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert_allclose(ours.predict(kind(X)), theirs.predict(X), atol=1e-7)


@pytest.mark.parametrize("columns", [1, 2])
def test_each_column_of_y_is_its_own_fit(columns):
    X, y, _ = data()
    Y = np.column_stack([y, X[:, 5]])[:, :columns]
    ours, theirs = (cls(tol=1e-12).fit(X, Y) for cls in (ElasticNet, linear_model.ElasticNet))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8, strict=True)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8, strict=True)
    assert_allclose(ours.dual_gap_, theirs.dual_gap_, atol=1e-8, strict=True)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert type(ours.sparse_coef_) is type(theirs.sparse_coef_)
    assert_allclose(ours.sparse_coef_.toarray(), theirs.sparse_coef_.toarray(), atol=1e-8)


def test_no_penalty_is_least_squares_and_no_l1_is_ridge():
    X, y, _ = data()
    ridge = linear_model.Ridge(len(y) * 0.5).fit(X, y)
    assert_allclose(ElasticNet(0.5, 0, tol=0).fit(X, y).coef_, ridge.coef_, atol=1e-9)
    plain = linear_model.LinearRegression().fit(X, y)
    assert_allclose(ElasticNet(0).fit(X, y).coef_, plain.coef_, atol=1e-9)


def test_float32_stays_float32():
    X, y, _ = data()
    model = ElasticNet().fit(X.astype(np.float32), y)
    assert model.coef_.dtype == model.predict(X.astype(np.float32)).dtype == np.float32
    assert_allclose(model.coef_, ElasticNet().fit(X, y).coef_, atol=1e-4)


def test_too_few_sweeps_warn_and_still_give_the_fit():
    X, y, _ = data(30, 90)
    with pytest.warns(exceptions.ConvergenceWarning, match="max_iter=1\\."):
        model = ElasticNet(0.01, max_iter=1).fit(X, y)
    assert_allclose(model.coef_, ElasticNet(0.01).fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize(
    "bad",
    [
        {"alpha": -1},
        {"l1_ratio": 2},
        {"max_iter": 0},
        {"tol": "x"},
        {"positive": 1},
        {"selection": "greedy"},
        {"random_state": "x"},
        {"precompute": "auto"},
        {"precompute": np.eye(8), "fit_intercept": False},
    ],
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(GlmpyError, match=next(iter(bad))):
        ElasticNet(**bad).fit(*data())


def test_the_parameters_and_defaults_are_scikit_learns():
    assert ElasticNet().get_params() == linear_model.ElasticNet().get_params()


def objective(model, X, y, w):
    b, mix = model.coef_, model.l1_ratio
    penalty = model.alpha * (mix * np.abs(b).sum() + (1 - mix) * b @ b / 2)
    return np.average((y - model.predict(X)) ** 2, weights=w) / 2 + penalty


def dual(model, X, y, w):
    """The dual objective at the residual, shrunk if need be."""
    w, b = w / w.sum(), model.coef_
    l1, l2 = model.alpha * model.l1_ratio, model.alpha * (1 - model.l1_ratio)
    X, y = (v - model.fit_intercept * (w @ v) for v in (X, y))
    r = y - X @ b
    products = (w * r) @ X - (l2 * b if l1 else 0)
    products = products.clip(0) if model.positive else np.abs(products)
    if not l1:
        return w @ (r * y - r * r / 2) - products @ products / (2 * l2)
    s = l1 / max(l1, products.max())
    return s * w @ (r * y) - s * s * (w @ r**2 + l2 * b @ b) / 2


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    shape=st.sampled_from([(60, 8), (30, 90), (400, 300)]),
    kind=st.sampled_from([np.asarray, scipy.sparse.csc_array]),
    alpha=st.sampled_from([0.05, 1, 20]),
    mix=st.sampled_from([0, 0.4, 1]),
    flags=st.fixed_dictionaries({"positive": st.booleans(), "fit_intercept": st.booleans()}),
)
def test_the_gap_is_primal_less_dual(shape, kind, alpha, mix, flags):
    X, y, w = data(*shape)
    X[:, 4] = 0
    model = ElasticNet(alpha, mix, tol=1e-2, **flags).fit(kind(X), y, w)
    gap = objective(model, X, y, w) - dual(model, X, y, w)
    assert model.dual_gap_ == pytest.approx(gap, rel=1e-5, abs=1e-11)


@pytest.mark.parametrize("shape", [(60, 8), (30, 900)])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csc_array])
def test_a_warm_start_saves_sweeps_and_changes_no_answer(shape, kind):
    X, y, _ = data(*shape)
    X, options = kind(X), {"tol": 1e-9, "warm_start": True}
    cold = ElasticNet(0.05, **options).fit(X, y)
    warm = ElasticNet(0.051, **options).fit(X, y).set_params(alpha=0.05).fit(X, y)
    assert 0 < warm.n_iter_ < cold.n_iter_
    assert_allclose(warm.coef_, cold.coef_, atol=1e-6)
    assert warm.fit(X, y).n_iter_ == 0


@pytest.mark.parametrize("shape", [(60, 8), (30, 90)])
@pytest.mark.parametrize(
    "options", [{}, {"positive": True}, {"fit_intercept": False}, {"alpha": 99}], ids=str
)
def test_a_warm_start_from_another_problem_is_only_a_start(shape, options):
    X, y, _ = data(*shape)
    model = ElasticNet(0.1, tol=1e-10, warm_start=True).fit(X[:, ::-1], 50 - 9 * y)
    expected = linear_model.ElasticNet(0.1, tol=1e-13, max_iter=10**6).set_params(**options)
    model.set_params(**options).fit(X, y)
    assert_allclose(model.coef_, expected.fit(X, y).coef_, atol=1e-6)
    assert model.intercept_ == pytest.approx(expected.intercept_, abs=1e-5)
    with pytest.raises(GlmpyError, match="warm_start"):
        model.fit(X[:, 1:], y)


def test_a_true_gram_matrix_is_accepted_and_nothing_is_overwritten():
    X, y, w = data()
    before, gram = X.copy(), X.T * w / w.mean() @ X
    model = ElasticNet(fit_intercept=False, precompute=gram, copy_X=False, selection="random")
    model.fit(X, y, w, check_input=False)
    assert_array_equal(model.coef_, ElasticNet(fit_intercept=False).fit(X, y, w).coef_)
    assert_array_equal(X, before)
    with pytest.warns(UserWarning, match="Gram matrix"):
        model.set_params(fit_intercept=True).fit(X, y)


def test_a_fit_to_an_array_forgets_the_names_of_an_earlier_frame():
    X, y, _ = data()
    model = ElasticNet().fit(pd.DataFrame(X).add_prefix("c"), y)
    assert model.feature_names_in_[0] == "c0"
    assert not hasattr(model.fit(X[:, :3], y), "feature_names_in_")
    assert model.n_features_in_ == 3
