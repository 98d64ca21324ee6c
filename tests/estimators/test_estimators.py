"""The estimators, against scikit-learn and inside it."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import glmpy
from glmpy import ElasticNet, GlmnetClassifier, GlmnetRegressor, GlmpyError

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
BIRDS = glmpy.datasets.load_penguins().drop_nulls()


def data(n=60, p=8):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 2, (n, p)) * (rng.random((n, p)) < 0.6)
    X[:, -1] = 3
    return X, X[:, :3] @ [2, -1, 0.5] + 4 + rng.normal(size=n), rng.uniform(0, 2, n)


@pytest.mark.filterwarnings("ignore::glmpy.ConvergenceWarning")
@pytest.mark.parametrize("cls", [ElasticNet, GlmnetRegressor, GlmnetClassifier])
def test_the_defaults_pass_scikit_learns_checks(cls):
    estimator_checks.check_estimator(cls(), on_skip=None)


@pytest.mark.parametrize("cls", [GlmnetRegressor, GlmnetClassifier])
@pytest.mark.parametrize("columns", [8, 50, 150])  # 50 lies between the two counts of rows
def test_weights_of_any_scale_equal_repeated_rows(cls, columns):
    X, y, _ = data(45, columns)
    y = y > np.median(y) if cls is GlmnetClassifier else y
    counts, fold = np.arange(45) % 4, np.arange(45) % 3

    def fitted(rows, weights):
        model = cls(cv=PredefinedSplit(fold[rows])).fit(X[rows], y[rows], weights)
        return np.hstack([model.alpha_, model.lambda_, model.intercept_, model.coef_.ravel()])

    repeated = fitted(np.arange(45).repeat(counts), None)
    for scale in (1, 0.013):
        assert_allclose(fitted(np.arange(45), scale * counts), repeated, rtol=1e-8, atol=1e-10)


@pytest.mark.filterwarnings("ignore::glmpy.ConvergenceWarning")
@pytest.mark.parametrize("options", [{}, {"s": "sparsest"}, {"s": "1se", "relax": True}], ids=str)
def test_the_selected_model_is_exact_and_is_the_one_in_the_tuning(options):
    X, y, _ = data(40, 60)
    model = GlmnetRegressor(alpha=1, standardize=False, tol=1e-2, **options).fit(X, y)
    exact = linear_model.Lasso(model.lambda_, tol=1e-14, max_iter=100_000).fit(X, y)
    assert_allclose(model.cv_.fit.coef(model.lambda_)["estimate"][1:], exact.coef_, atol=1e-9)
    assert [model.intercept_, *model.coef_] == model.cv_.coef(model.s)["estimate"].to_list()
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_)
    assert model.cv_.fit.lambdas.tolist() == model.cv_.curves[0].lambdas.tolist()


def test_a_regressor_with_a_formula_is_cv_glmnet():
    X, y = BIRDS.drop("body_mass_g").to_pandas(), BIRDS["body_mass_g"]
    right = "species + ns(bill_length_mm, df=3)"
    model = GlmnetRegressor(right, family="gamma", s="1se", alpha=0.5).fit(X, y)
    cv = glmpy.cv_glmnet(f"body_mass_g ~ {right}", BIRDS, family="gamma", alpha=0.5, tol=1e-12)
    assert_allclose([model.intercept_, *model.coef_], cv.coef("1se")["estimate"])
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), cv.predict(BIRDS, "1se"))
    assert list(model.feature_names_in_) == list(X.columns)


def test_a_formula_cannot_reach_the_target():
    X, y, _ = data()
    assert list(GlmnetRegressor("x0:x1", alpha=1).fit(X, y).coef_names_) == ["x0:x1"]
    for formula, message in (("x0 + abs(y)", "'y'"), ("y ~ x0", "right-hand side")):
        with pytest.raises(GlmpyError, match=message):
            GlmnetRegressor(formula).fit(X, y)


@pytest.mark.parametrize("labels", [[10, 9], ["b", "a", "C"], [2, 10, 1]])
def test_probabilities_follow_the_order_of_classes(labels):
    codes = np.arange(90) % len(labels)
    X = np.eye(3)[codes] + np.random.default_rng(0).normal(0, 0.3, (90, 3))
    model = GlmnetClassifier(alpha=0.5, nlambda=20).fit(X, np.array(labels)[codes])
    centres = np.eye(3)[: len(labels)]
    assert model.classes_[model.predict_proba(centres).argmax(axis=1)].tolist() == labels
    link = centres @ model.coef_.T + model.intercept_
    assert_allclose(model.decision_function(centres), link.squeeze())
    assert_allclose(np.exp(model.predict_log_proba(centres)), model.predict_proba(centres))
    assert np.isfinite(model.predict_log_proba(1e4 * centres)).all()


def test_grouping_changes_nothing_with_two_classes():
    X, y, _ = data()
    fits = [GlmnetClassifier(type_multinomial=t).fit(X, y > 5) for t in ("grouped", "ungrouped")]
    assert_allclose(fits[0].coef_, fits[1].coef_)


def test_a_lazy_frame_is_collected():
    X, y = BIRDS.drop("body_mass_g"), BIRDS["body_mass_g"]
    lazily = GlmnetRegressor().fit(X.lazy(), y).predict(X.lazy())
    assert_allclose(lazily, GlmnetRegressor().fit(X, y).predict(X))


def test_a_splitter_serves_fewer_rows_than_the_default_folds():
    X, y, _ = data(8)
    assert len(GlmnetRegressor(cv=PredefinedSplit([0, 1] * 4)).fit(X, y).cv_.fold_labels) == 2
    with pytest.raises(GlmpyError, match="cv must be"):
        GlmnetRegressor(cv=1).fit(X, y)


def test_a_null_in_a_frame_is_an_error_unless_imputed():
    birds = glmpy.datasets.load_penguins().drop_nulls("body_mass_g")
    X, y = birds.drop("body_mass_g"), birds["body_mass_g"]
    with pytest.raises(GlmpyError, match="sex"):
        GlmnetRegressor().fit(X, y)
    with pytest.raises(GlmpyError, match="impute"):
        GlmnetRegressor().fit(BIRDS.drop("body_mass_g"), BIRDS["body_mass_g"]).predict(X)
    assert GlmnetRegressor(na_action="impute").fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("cls", [ElasticNet, GlmnetRegressor, GlmnetClassifier])
def test_weights_reach_an_estimator_in_a_grid_search_over_a_pipeline(cls):
    X, y, w = data()
    X, y = scipy.sparse.csr_array(X), y > 5 if cls is GlmnetClassifier else y
    scaler, step = StandardScaler(with_mean=False), cls.__name__.lower()
    search = GridSearchCV(make_pipeline(scaler, cls()), {f"{step}__alpha": [0.1, 1]}, cv=2)
    search.fit(X, y, **{f"{step}__sample_weight": w})
    alone = cls(alpha=search.best_params_[f"{step}__alpha"]).fit(scaler.fit_transform(X), y, w)
    assert_allclose(search.best_estimator_[-1].coef_, alone.coef_)


@pytest.mark.parametrize("cls", [ElasticNet, GlmnetRegressor, GlmnetClassifier])
@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_target_of_any_kind_is_named(cls, missing):
    with pytest.raises(GlmpyError, match="y contains NaN"):
        cls().fit(data()[0], pd.Series([0, 1, missing] * 20, dtype=object))


def test_errors_advise_what_an_estimator_can_do():
    X, y, _ = data()
    with pytest.raises(GlmpyError, match="or use na_action='impute'"):
        GlmnetRegressor().fit(pd.DataFrame(X).mask(X > 5), y)
    with pytest.raises(GlmpyError, match="l1_ratio"):
        GlmnetRegressor(alpha=[0.1, 10]).fit(X, y)


def test_a_frame_without_names_has_the_names_of_an_array():
    X, y, _ = data()
    frame, array = (GlmnetRegressor("x0 + x2", alpha=1).fit(x, y) for x in (pd.DataFrame(X), X))
    assert_allclose(frame.predict(pd.DataFrame(X)), array.predict(X))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_fit_to_factors_predicts_from_the_frames_array():
    X = BIRDS.drop("body_mass_g").to_pandas().astype({"island": "category"})
    model = GlmnetRegressor(alpha=0).fit(X, BIRDS["body_mass_g"])
    assert_allclose(model.predict(X.to_numpy()), model.predict(X))


def test_the_estimators_are_listed_although_they_load_on_first_use():
    assert {"ElasticNet", "GlmnetClassifier", "GlmnetRegressor"} <= set(dir(glmpy))


def test_a_formula_keeps_the_variables_of_the_place_where_it_was_written():
    def made(degree):
        return GlmnetRegressor("poly(x0, degree)", alpha=1)

    X, y, _ = data()
    assert len(made(3).fit(X, y).coef_) == 3
