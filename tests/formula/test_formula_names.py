"""What names refer to: strata and the outcome among terms, variables in options and pipelines."""

import pickle

import numpy as np
import polars as pl
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from glmpy import DataWarning, GlmnetRegressor, GlmpyError, glmnet

_rng = np.random.default_rng(0)
D = pl.DataFrame(
    {
        **{name: _rng.normal(size=120) for name in "xzy"},
        **{"g": _rng.choice(list("abc"), 120), "h": _rng.integers(0, 2, 120)},
        **{"t": 1 + _rng.exponential(size=120), "s": _rng.random(120), "e": _rng.random(120) < 0.8},
    }
)


def cox(formula, data=D):
    return glmnet(formula, data, family="cox", lambdas=[0], tol=1e-9)


@pytest.mark.parametrize(
    "terms", ["x:strata(g)", "strata(g) / x", "x * strata(g)", "x:strata(g, h)"]
)
def test_each_stratum_gets_the_slope_of_its_own_fit(terms):
    fit = cox(f"Surv(t, e) ~ {terms}")
    for rows in D.partition_by(["g", "h"] if "h" in terms else "g"):
        slope = cox("Surv(t, e) ~ x", rows).beta.item()
        assert_allclose(fit.predict(rows, 0, type="link"), slope * rows["x"], atol=1e-6)


@pytest.mark.parametrize("terms", ["x + x:t", "log(t)", "x + e", "x + strata(t > 2)"])
def test_a_predictor_made_from_the_outcome_is_named(terms):
    with pytest.warns(DataWarning, match="uses '[te]', the response's own time or event"):
        glmnet(f"Surv(t, e) ~ {terms}", D, family="cox", lambdas=[0.1])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("response", ["Surv(s, t, e)", "Surv(t - s, e)", "Surv(s, s + t, e)"])
def test_the_time_of_entry_is_no_leak(response):
    assert list(cox(f"{response} ~ x + s").feature_names) == ["x", "s"]


def test_the_arguments_of_surv_are_matched_by_name():
    assert_allclose(cox("Surv(e, time=t) ~ x").beta, cox("Surv(t, e) ~ x").beta)
    assert_allclose(cox("Surv(e, stop=t, start=s) ~ x").beta, cox("Surv(s, t, e) ~ x").beta)


def factors(given, terms="poly(x, 2) + z + I(x > 0):z + log(t)"):
    return np.array(glmnet(f"y ~ {terms}", D, penalty_factor=given, lambdas=[0.1]).penalty_factor)


@pytest.mark.parametrize(
    ("given", "free"),
    [
        ({"x": 0}, [1, 1, 0, 0, 1]),
        ({"x": False, "poly(x, 2)": True}, [0, 0, 0, 0, 1]),
        ({"z": 0}, [0, 0, 1, 0, 0]),  # the name of a term means that term
        ([True, False, True, True, False], [0, 1, 0, 0, 1]),
    ],
)
def test_penalty_factor_takes_variables_and_booleans(given, free):
    assert (factors(given) == 0).tolist() == free


def test_variables_that_disagree_on_a_term_are_refused():
    with pytest.raises(GlmpyError, match="different values"):
        factors({"x": 0, "t": 2}, "exp(x) * log(t)")
    settled = factors({"x": 0, "t": 2, "exp(x):log(t)": 1}, "exp(x) * log(t)")
    assert settled.tolist() == [0, 2, 1]


def test_a_limit_on_a_variable_binds_all_its_terms():
    data = D.with_columns(y=-pl.col("x") - pl.col("x") ** 2 - pl.col("z"))
    beta = glmnet("y ~ poly(x, 2) + z", data, lower_limits={"x": 0}, lambdas=[0]).beta[:, 0]
    assert beta[:2].tolist() == [0, 0] and beta[2] < -0.5


def test_exclude_gets_its_arguments_whatever_they_are_called():
    seen = []
    for screen in (
        lambda a, b=None, c=None: seen.append((b, c)),
        lambda a, weights=None, y=None, other=1: seen.append((weights, y)),
        lambda a, b, *, weights=None: seen.append((b, weights)),
    ):
        glmnet("y ~ x + z", D, weights="t", exclude=screen, lambdas=[0.1])
        y, weights = seen.pop()
        assert_allclose(y, D["y"])
        assert_allclose(weights / weights.sum(), D["t"] / D["t"].sum())


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_variables_come_from_the_users_code_under_scikit_learn(backend):
    def transform(values):
        return values**2

    X, y, options = D.select("x", "z"), D["y"].to_numpy(), {"alpha": 1, "nlambda": 3, "nfolds": 3}
    # These are also names of variables in scikit-learn's own frames.
    params, estimator = 1, 2  # noqa: F841
    named = make_pipeline(
        GlmnetRegressor("poly(x, params) + transform(z / 2) + poly(z, estimator)", **options)
    )
    plain = make_pipeline(GlmnetRegressor("poly(x, 3) + I((z / 2)^2) + poly(z, 2)", **options))
    params = 3  # noqa: F841
    expected = cross_val_score(plain, X, y, cv=2)
    with parallel_config(backend):
        assert_allclose(cross_val_score(named, X, y, cv=2, n_jobs=2), expected)
        search = GridSearchCV(named, {"glmnetregressor__s": ["min"]}, cv=2, n_jobs=2).fit(X, y)
    assert search.best_score_ == pytest.approx(expected.mean())
    assert_allclose(search.predict(X), plain.fit(X, y).predict(X))


def test_an_estimator_keeps_only_the_variables_that_its_formula_needs():
    x, k = list(range(10**4)), 4  # noqa: F841
    assert len(pickle.dumps(GlmnetRegressor("bs(x, df=k) + log(x)"))) < 2000
