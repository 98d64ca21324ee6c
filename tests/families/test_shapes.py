"""Shapes that the pilot fit learns, and the families that have one in every kind of call."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special, stats

import glmpy
from glmpy.families import Huber, NegativeBinomial, Quantile, Tweedie
from glmpy.families.likelihood import likeliest_power, likeliest_theta
from glmpy.solver import engine, ridge

R = json.loads((Path(__file__).parents[1] / "r_results/robust.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
ROWS = pl.DataFrame(R["data"])
FORMULA = "count ~ a + b + g + offset(log(years))"
ALL = pytest.mark.parametrize(
    "family", [NegativeBinomial(), Tweedie(), Huber(), Quantile(0.7)], ids=repr
)


def means(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, np.exp(1 + X[:, :3] @ [0.4, -0.3, 0.2]), rng


def amounts(mu, power, dispersion, rng):
    events = rng.poisson(mu ** (2 - power) / (dispersion * (2 - power)))
    scale = dispersion * (power - 1) * mu ** (power - 1)
    return rng.gamma(events * (2 - power) / (power - 1), scale)


def test_the_negative_binomial_is_that_of_glm_nb(route):
    theirs = R["glm.nb"]
    given = glmpy.glmnet(FORMULA, ROWS, family=NegativeBinomial(theirs["shape"]), lambdas=[0])
    np.testing.assert_allclose(given.predict(ROWS[:20], 0, type="link"), theirs["link"], atol=1e-6)
    y = ROWS["count"].to_numpy().astype(float)
    theta = likeliest_theta(y, given.predict(ROWS, 0), np.ones(len(y)))
    assert theta == pytest.approx(theirs["shape"], rel=1e-5)
    learnt = glmpy.glmnet(FORMULA, ROWS, family=NegativeBinomial(), lambdas=[0])
    assert learnt.family.theta == pytest.approx(theirs["shape"], rel=0.1)


@pytest.mark.parametrize("family", [Huber(), NegativeBinomial(), Tweedie()])
def test_a_wide_pilot_finds_the_same_shape_in_the_space_of_the_rows(family, monkeypatch):
    rng, solved, original = np.random.default_rng(0), [], ridge.in_row_space
    X, offset = rng.normal(3, 2, size=(50, 600)), rng.normal(size=50) / 4
    y, factors = rng.poisson(rng.gamma(2, np.exp(X[:, 0] / 4))), np.arange(600) % 599 / 300
    options = {"family": family, "weights": rng.uniform(1, 2, 50), "offset": offset, "tol": 1e-7}
    options |= {"penalty_factor": factors, "nlambda": 2, "lambda_min_ratio": 0.9}
    monkeypatch.setattr(ridge, "in_row_space", lambda *a: solved.append(original(*a)) or solved[-1])
    shape = glmpy.glmnet(X, y, **options).family.shape
    assert len(solved) >= 5 and None not in solved
    monkeypatch.setattr(ridge, "pays", lambda *_: False)
    assert glmpy.glmnet(X, y, **options).family.shape == pytest.approx(shape, rel=1e-5)


def test_theta_is_not_inflated_by_as_many_columns_as_rows():
    X, mu, rng = means(500, 500)
    y = rng.poisson(rng.gamma(2, mu / 2))
    assert 1 < glmpy.glmnet(X, y, family=NegativeBinomial(), nlambda=1).family.theta < 2.5


@pytest.mark.parametrize("spread", ["poisson", "less"])
def test_counts_with_no_overdispersion_are_tuned_as_poisson(spread):
    X, mu, rng = means(1000, 4)
    y = rng.poisson(mu) if spread == "poisson" else rng.binomial(np.ceil(2 * mu).astype(int), 0.5)
    options = {"alpha": 1, "foldid": np.arange(1000) % 5}
    cv = glmpy.cv_glmnet(X, y, family=NegativeBinomial(), **options)
    assert cv.fit.family.theta > 20
    poisson = glmpy.cv_glmnet(X, y, family="poisson", **options)
    np.testing.assert_allclose(cv.predict(X), poisson.predict(X), rtol=0.05)


@pytest.mark.parametrize("power, dispersion", [(1.15, 1), (1.5, 40), (1.5, 0.3), (1.8, 2)])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_tweedie_power_is_recovered(power, dispersion, weighted):
    X, mu, rng = means(8000, 5)
    w = rng.uniform(0.2, 2, len(mu)) if weighted else np.ones(len(mu))
    y = amounts(mu, power, dispersion / w, rng)
    fit = glmpy.glmnet(X, y, family=Tweedie(), weights=w, nlambda=1)
    assert fit.family.power == pytest.approx(power, abs=0.04)


def test_the_tweedie_power_maximizes_the_likelihood():
    _, mu, rng = means(300, 3)
    y, events = amounts(mu, 1.4, 1.5, rng), np.arange(1, 80)[:, None]

    def cost(at):
        power, dispersion = at
        rate, some = mu ** (2 - power) / (dispersion * (2 - power)), y > 0
        shape, scale = (2 - power) / (power - 1), dispersion * (power - 1) * mu ** (power - 1)
        terms = stats.poisson.logpmf(events, rate[some])
        terms += stats.gamma.logpdf(y[some], events * shape, scale=scale[some])
        return rate[~some].sum() - special.logsumexp(terms, axis=0).sum()

    best = optimize.minimize(cost, [1.4, 1.5], bounds=[(1.1, 1.9), (0.5, 5)]).x[0]
    assert likeliest_power(y, mu, np.ones(len(y))) == pytest.approx(best, abs=1e-3)


@ALL
def test_a_fold_learns_from_its_training_rows_alone(family, route):
    fold = np.arange(len(ROWS)) % 3
    options = {"family": family, "lambdas": [0.05], "alpha": 0.5, "tol": 1e-9}
    cv = glmpy.cv_glmnet(FORMULA, ROWS, foldid=fold, keep=True, **options)
    alone = glmpy.glmnet(FORMULA, ROWS.filter(fold > 0), **options)
    assert alone.family != cv.fit.family
    expected = alone.predict(ROWS.filter(fold == 0), 0.05)
    np.testing.assert_allclose(cv.out_of_fold()[fold == 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "family, folds",
    [
        (NegativeBinomial(), {"nfolds": 3}),
        (Huber(), {"foldid": "w"}),
        (Quantile(0.7), {"nfolds": 3}),
    ],
)
def test_a_stream_gives_the_fit_in_memory(family, folds):
    rows = ROWS.with_columns(pl.when(pl.col("a") < 2).then("a"))
    options = {"family": family, "alpha": 0.5, "lambdas": [0.2, 0.02], "tol": 1e-8, **folds}
    with pytest.warns(glmpy.DataWarning, match="ropped"):
        held = glmpy.cv_glmnet(FORMULA, rows, **options)
        streamed = glmpy.cv_glmnet(FORMULA, rows.lazy(), memory_limit=45_000, **options)
    assert streamed.fit.passes
    assert streamed.fit.family.shape == pytest.approx(held.fit.family.shape, rel=1e-5)
    np.testing.assert_allclose(streamed.results["cvm"], held.results["cvm"], rtol=1e-5)
    np.testing.assert_allclose(streamed.predict(ROWS, 0.03), held.predict(ROWS, 0.03), atol=1e-5)


def test_a_long_stream_learns_from_rows_all_through_it(monkeypatch):
    monkeypatch.setattr(engine, "_LEAST_HELD", 500_000)
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"x": rng.normal(size=20_000), "e": rng.normal(size=20_000)})
    rows = rows.with_columns(y=pl.col("x") + pl.col("e")).sort("e")
    fit = glmpy.glmnet("y ~ x", rows.lazy(), family=Huber(), lambdas=[0], memory_limit=400_000)
    assert fit.passes
    assert fit.family.delta == pytest.approx(1.345, rel=0.03)
    np.testing.assert_allclose(fit.predict(pl.DataFrame({"x": [0, 1]}), 0), [0, 1], atol=0.03)


@ALL
def test_a_saved_fit_keeps_its_shape(family, tmp_path):
    fit = glmpy.glmnet(FORMULA, ROWS, family=family, alpha=0.5)
    fit.save(tmp_path / "fit.glmpy")
    loaded = glmpy.load(tmp_path / "fit.glmpy", data=ROWS)
    assert loaded.family == fit.family != family
    expected = glmpy.glmnet(FORMULA, ROWS, family=family, alpha=0.5, lambdas=[0.0123], tol=1e-8)
    np.testing.assert_allclose(
        loaded.predict(ROWS, 0.0123), expected.predict(ROWS, 0.0123), atol=1e-3
    )


@ALL
def test_nested_folds_are_scored_at_the_shape_of_all_rows(family):
    options = {"alpha": 1, "nfolds": 3, "outer_folds": 3, "nlambda": 15}
    learnt = glmpy.nested_cv_glmnet(FORMULA, ROWS, family=family, **options)
    given = glmpy.nested_cv_glmnet(FORMULA, ROWS, family=learnt.tuned.fit.family, **options)
    np.testing.assert_allclose(learnt.results["loss"], given.results["loss"], rtol=0.02)


@ALL
def test_the_regressor_takes_the_family(family):
    X, y = ROWS.select("a", "b", "g"), ROWS["count"]
    model = glmpy.GlmnetRegressor(family=family, alpha=1, nfolds=3).fit(X, y)
    assert model.family.learns_shape
    expected = glmpy.glmnet("count ~ a + b + g", ROWS, family=family, lambdas=[model.lambda_])
    np.testing.assert_allclose(model.predict(X), expected.predict(X, model.lambda_), atol=0.01)
