"""Proportional odds: against MASS::polr, and against its own definition."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import glmpy
from glmpy import GlmpyError, cv_glmnet, glmnet
from glmpy.losses._ordinal import CumulativeLogit

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
R = json.loads((Path(__file__).parents[1] / "r_results/ordinal.json").read_text())
LEVELS = R["levels"]
D = pl.DataFrame(R["data"]).with_columns(
    pl.col("y").cast(pl.Enum(LEVELS)), fold=pl.int_range(pl.len()) % 3
)
X, RANKS = D.select("x", "age").to_numpy(), D["y"].to_physical().to_numpy().astype(int)


def ordinal(*given, **options):
    return glmnet(*given, family="ordinal", **options)


def scores(ranks, eta, cuts):
    """Each row's derivatives of minus its log likelihood, in its upper and its lower threshold."""
    edges = np.r_[-np.inf, cuts, np.inf]
    upper, lower = edges[ranks + 1] - eta, edges[ranks] - eta
    gap = 1 / np.expm1(edges[ranks + 1] - edges[ranks]).clip(max=1e300)
    return -expit(-upper) - gap, expit(lower) + gap


def assert_optimal(fit, x, ranks, w, atol):
    w, sd = w / w.sum(), np.sqrt(np.cov(x.T, aweights=w, ddof=0).diagonal())
    for lam, beta, cuts in zip(fit.lambdas, fit.beta.T, fit.thresholds.T, strict=True):
        with np.errstate(over="ignore"):
            upper, lower = (w * part for part in scores(ranks, x @ beta, cuts))
        assert_allclose(
            np.bincount(ranks, upper)[:-1] + np.bincount(ranks, lower)[1:], 0, atol=1e-9
        )
        slope = -(upper + lower) @ x / sd + lam * (1 - fit.alpha) * beta * sd
        bound = lam * fit.alpha
        assert (np.abs(slope + bound * np.sign(beta)) <= bound * (beta == 0) + atol).all()


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])
def test_an_unpenalized_fit_is_polrs(case, route):
    fit = ordinal(case["formula"], D, weights="w", lambdas=[0], tol=1e-9)
    coef = fit.coef(0, nonzero=True)
    assert coef["term"][:3].to_list() == case["thresholds"]
    assert_allclose(coef["estimate"], case["zeta"] + case["beta"], atol=1e-5)
    assert_allclose(fit.predict(D[:10], 0), case["probabilities"], atol=1e-6)
    assert_allclose((1 - fit.dev_ratio) * fit.null_deviance, case["deviance"])
    assert_allclose(fit.assess(D, 0)["deviance"] * D["w"].sum(), case["deviance"])
    assert_allclose(fit.criteria()["aic"], case["deviance"] + 2 * len(coef))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(0, 999),
    st.sampled_from([(60, 3), (30, 70), (400, 8)]),
    st.integers(2, 9),
    st.sampled_from([0, 0.5, 1]),
    st.sampled_from([0, 1, 1000]),
)
def test_paths_meet_the_conditions_for_a_minimum(seed, shape, classes, alpha, signal):
    rng = np.random.default_rng(seed)
    x, w = rng.normal(size=shape), rng.uniform(0.2, 2, shape[0])
    latent = signal * (x[:, 0] - x[:, 1]) + rng.logistic(size=len(x))
    ranks = latent.argsort().argsort() * classes // len(x)
    fit = ordinal(x, ranks, weights=w, alpha=alpha, nlambda=20)
    assert_optimal(fit, x, ranks, w, 1e-4 * fit.training.lasso_max)


def test_the_loss_is_exact_however_far_apart_the_links_are():
    rng = np.random.default_rng(0)
    ranks, w = np.arange(200) % 4, rng.uniform(0.5, 1, 200)
    loss = CumulativeLogit(ranks, 4, None)
    noise, wild = rng.normal(size=200), 1e9 * (ranks == 3) * (np.arange(200) < 50)
    for eta in (noise + 1e4, 3000 * noise, noise + 900 * ranks, noise - 90 * ranks, noise + wild):
        (cuts,), r = loss.thresholds(eta[None], w), np.empty((1, 1, 200))
        edges = np.r_[-np.inf, cuts, np.inf]
        tails = np.logaddexp(0, eta - edges[ranks + 1]) + np.logaddexp(0, edges[ranks] - eta)
        expected = w @ (tails - np.log(-np.expm1(-np.diff(edges)))[ranks])
        assert_allclose(loss.values(eta[None, None], w, r), expected, atol=1e-9)
        with np.errstate(over="ignore"):
            upper, lower = (w * part for part in scores(ranks, eta, cuts))
        assert_allclose(r[0, 0], -upper - lower, atol=1e-9)
        assert_allclose(np.bincount(ranks, upper)[:-1], -np.bincount(ranks, lower)[1:], atol=1e-8)


def test_two_classes_give_the_binomial_fit():
    fit, binomial = (
        ordinal(X, RANKS > 1, tol=1e-9),
        glmnet(X, RANKS > 1, family="binomial", tol=1e-9),
    )
    assert_allclose(fit.lambdas, binomial.lambdas)
    assert_allclose(fit.beta, binomial.beta, atol=1e-7)
    assert_allclose(-fit.thresholds[0], binomial.intercepts, atol=1e-6)


def test_predictions_follow_from_the_coefficients():
    fit = ordinal("y ~ x + age - 1", D, relax=True)
    for s, gamma in [(0.02, 1), (fit.lambdas[9], 0.5), (np.inf, 0)]:
        cuts, beta = np.split(fit.coef(s, gamma=gamma)["estimate"].to_numpy(), [3])
        p = fit.predict(D, s, gamma=gamma)
        assert_allclose(fit.predict(D, s, "link", gamma=gamma), X @ beta)
        assert_allclose(p.cumsum(axis=1), expit(np.r_[cuts, np.inf] - (X @ beta)[:, None]))
        assert_array_equal(fit.predict(D, s, "class", gamma=gamma), np.take(LEVELS, p.argmax(1)))
    assert_allclose(p[0], np.bincount(RANKS) / len(D))
    assert np.isnan(fit.predict(D[:1].with_columns(x=None), 0.02)).all()
    at_means = fit.coef(0.02, standardized=True)["estimate"][:3].to_numpy()
    assert_allclose(expit(at_means), fit.predict(D.select("x", "age").mean(), 0.02)[0, :3].cumsum())
    unpenalized = ordinal("y ~ x + age", D, lambdas=[0], tol=1e-9).coef(0)["estimate"]
    assert_allclose(fit.coef(fit.lambdas[-1], gamma=0)["estimate"], unpenalized, atol=1e-6)


@pytest.mark.parametrize("measure", ["deviance", "class", "mae"])
def test_tuning_scores_each_folds_own_fit(measure):
    options = {"lambdas": [0.1, 0.01], "alpha": 1, "tol": 1e-9}
    cv = cv_glmnet(
        "y ~ x + g", D, family="ordinal", foldid="fold", type_measure=measure, keep=True, **options
    )
    p, folds = np.empty((len(D), 4, 2)), D["fold"].to_numpy()
    for k in range(3):
        fit = ordinal("y ~ x + g", D.filter(folds != k), **options)
        p[folds == k] = fit.predict(D.filter(folds == k))
    assert_allclose(cv.out_of_fold(None), p, atol=1e-7)
    errors = np.abs(p.argmax(axis=1) - RANKS[:, None])
    losses = {"deviance": -2 * np.log(p[range(len(D)), RANKS]), "class": errors > 0, "mae": errors}
    assert_allclose(cv.curves[0].estimates[0][0], losses[measure].mean(axis=0), atol=1e-7)


@pytest.mark.parametrize("rare", [-1, 1.5, 9])
def test_a_class_that_a_training_fold_lacks_does_not_fail_the_tuning(rare, route):
    y = np.r_[rare, RANKS[1:]]
    cv = cv_glmnet(X, y, family="ordinal", foldid=D["fold"], alpha=1, keep=True, relax=True)
    assert not cv.failures and np.isfinite(cv.curves[0].estimates[0][0]).all()
    others, held = D["fold"].to_numpy() != 0, D["fold"].to_numpy() == 0
    expected = ordinal(X[others], y[others]).predict(X[held], cv.lambda_min)
    place = cv.fit.classes.tolist().index(rare)
    found = cv.out_of_fold(cv.lambda_min, gamma=1)[held]
    assert_allclose(found, np.insert(expected, place, 0, axis=1), atol=1e-4)


def test_a_training_fold_may_have_one_class():
    cv = cv_glmnet(X, np.arange(len(X)) == 0, family="ordinal", nfolds=3, nlambda=10)
    assert not cv.failures


def test_default_folds_spread_each_class():
    cv = cv_glmnet("y ~ x", D, family="ordinal", nfolds=5, nlambda=5)
    counts = pd.crosstab(RANKS, cv.foldid).to_numpy()
    assert np.ptp(counts, axis=1).max() <= 1
    assert "None|Low" in str(cv.summary())
    assert cv.confusion(D)["count"].sum() == len(D)


def test_streamed_rows_give_the_fit_in_memory(monkeypatch):
    monkeypatch.setattr("glmpy.design.stream._ROOM", 1000)  # three blocks, and not dozens
    rare = pl.when(pl.col("y") == "Low", pl.col("fold") != 0).then(0).otherwise("w")
    frame = D.with_columns(w=rare).sort("y")  # a fold lacks one class, and each block some
    options = {"family": "ordinal", "weights": "w", "foldid": "fold", "alpha": 1, "relax": True}
    options |= {"lambdas": [0.1, 0.03, 0.001], "tol": 1e-8}
    formula = "y ~ x + I(age + 1000) + g + offset(o)"
    streamed = cv_glmnet(formula, frame.lazy(), memory_limit=60_000, **options)
    whole = cv_glmnet(formula, frame, **options)
    assert streamed.fit.passes and not streamed.failures
    assert_allclose(streamed.curves[0].estimates[0], whole.curves[0].estimates[0], rtol=1e-6)
    for s, gamma in [(0.03, 1), (0.001, 0), (np.inf, 1)]:
        found, expected = (cv.coef(s, gamma=gamma)["estimate"] for cv in (streamed, whole))
        assert_allclose(found, expected, rtol=1e-5, atol=1e-7)


def test_pooled_levels_have_one_sd_however_the_rows_come(monkeypatch):
    monkeypatch.setattr("glmpy.design.stream._ROOM", 1000)
    formula, frame = "y ~ x + pool(g)", D.sort("y")
    streamed = ordinal(formula, frame.lazy(), memory_limit=30_000, lambdas=[0.01])
    assert streamed.passes
    assert streamed.pooled_sd == pytest.approx(ordinal(formula, frame).pooled_sd, rel=1e-3)
    halves = D.with_columns(pl.col("y") > "Low")
    binomial = glmnet(formula, halves, family="binomial")
    assert ordinal(formula, halves).pooled_sd == pytest.approx(binomial.pooled_sd, rel=0.02)


def test_the_order_comes_from_the_response():
    text = D.with_columns(pl.col("y").cast(pl.String))
    ordered = pd.Categorical(text["y"], LEVELS, ordered=True)
    unordered = text.to_pandas().astype({"y": "category"})
    expected = ordinal(X, 10 * RANKS, lambdas=[0.01]).predict(X)
    assert_allclose(ordinal(X, ordered, lambdas=[0.01]).predict(X), expected)
    for frame in (text, unordered):
        fit = ordinal(f"factor(y, levels={LEVELS}) ~ x + age", frame, lambdas=[0.01])
        assert_allclose(fit.predict(frame), expected)
    categorical = text.with_columns(pl.col("y").cast(pl.Categorical))
    for refused in [("y ~ x", text), ("factor(y) ~ x", text), ("y ~ x", categorical)]:
        with pytest.raises(GlmpyError, match="have no order"):
            ordinal(*refused)
    for refused in [("y ~ x", unordered), (X, unordered["y"]), (X, text["y"].to_list())]:
        with pytest.raises(GlmpyError, match="have no order"):
            ordinal(*refused)
    with pytest.raises(GlmpyError, match="one column"):
        ordinal("cbind(w, fold) ~ x", D)


def test_separated_classes_have_no_unpenalized_fit():
    with pytest.raises(glmpy.NoFiniteFitError, match="separated by 'x'"):
        ordinal("y ~ x + age", D.with_columns(y=pl.col("x").round()), lambdas=[0])


def test_a_fit_that_stalls_is_called_separated_only_if_it_is(route):
    x = np.random.default_rng(0).normal(size=(300, 4))
    ranks = (x[:, 2] - x[:, 0]).argsort().argsort() // 60
    with pytest.raises(glmpy.NoFiniteFitError, match=r"separated by 'x[02]', 'x[02]', left"):
        ordinal(x, ranks, lambdas=[0], maxit=1)
    for columns, limit in ((x[:, 1:], -np.inf), (x, -5)):
        with pytest.raises(GlmpyError, match="did not converge"):
            ordinal(columns, ranks, lambdas=[0], maxit=1, lower_limits=limit)


def test_reports_read_the_one_link():
    cv = cv_glmnet("y ~ x + g", D, family="ordinal", nfolds=3, alpha=1, nlambda=10, keep=True)
    assert_allclose(cv.predict(D, type="terms").sum_horizontal(), cv.predict(D, type="link"))
    effects = cv.effects().to_frame()
    assert_allclose(effects["ratio"], np.exp(effects["effect"]))
    for table, p in [
        (cv.calibration(D, bins=1), cv.predict(D)),
        (cv.calibration(bins=1), cv.out_of_fold()),
    ]:
        assert table.to_frame()["response"].to_list() == LEVELS
        assert_allclose(table.to_frame()["observed"], np.bincount(RANKS) / len(D))
        assert_allclose(table.to_frame()["expected"], p.mean(axis=0))


def test_the_classifier_takes_its_order_from_y():
    options = {"family": "ordinal", "alpha": 1, "nfolds": 3, "lambdas": [0.01]}
    model = glmpy.GlmnetClassifier(**options).fit(X, D["y"])
    fit = ordinal(X, D["y"], lambdas=[0.01], tol=1e-9)
    assert model.classes_.tolist() == sorted(LEVELS)
    assert_allclose(model.predict_proba(X), fit.predict(X, 0.01)[:, np.argsort(LEVELS)], atol=1e-7)
    assert_allclose(model.predict_log_proba(X), np.log(model.predict_proba(X)))
    assert_array_equal(model.predict(X), fit.predict(X, 0.01, "class"))
    assert_allclose(model.intercept_, -fit.thresholds[:, 0], atol=1e-6)
    with pytest.raises(GlmpyError, match="have no order"):
        model.fit(X, D["y"].to_list())


def test_many_levels_meet_the_conditions_for_a_minimum():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"g": rng.integers(0, 250, 3000), "x": rng.normal(size=3000)})
    latent = 3 * np.sin(frame["g"].to_numpy()) + 2 * frame["x"].to_numpy() + rng.logistic(size=3000)
    ranks = np.digitize(latent, [-3, 0, 1, 4])
    fit = ordinal("y ~ factor(g) + x", frame.with_columns(y=ranks), nlambda=20)
    assert_optimal(fit, fit.model_matrix(frame).to_numpy(), ranks, np.ones(3000), 1e-4)


def test_a_saved_fit_keeps_its_thresholds(tmp_path):
    cv = cv_glmnet("y ~ x + g", D, family="ordinal", nfolds=3, alpha=1, relax=True, nlambda=10)
    cv.save(tmp_path / "fit")
    loaded = glmpy.load(tmp_path / "fit")
    assert loaded.coef(gamma=0.5).equals(cv.coef(gamma=0.5))
    assert_array_equal(loaded.predict(D, np.inf), cv.predict(D, np.inf))
    assert_allclose(glmpy.load(tmp_path / "fit", data=D).predict(D, 0.04), cv.predict(D, 0.04))
