"""pool(): against lme4, a likelihood written out in full, and the stated objective."""

import json
import sqlite3
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit

import glmpy
from glmpy import GlmpyError, cv_glmnet, families, glmnet

LME4 = json.loads((Path(__file__).parents[1] / "r_results" / "lme4.json").read_text())
D = pl.DataFrame(LME4["data"], strict=False).with_columns(one=1, row=pl.int_range(600))
MEANS = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}
RESPONSES = {"gaussian": "y", "binomial": "event", "poisson": "count"}


def sd_of(fit):
    return list(fit.pooled_sd.values())


def is_pooled(fit):
    return np.array([name.startswith("pool(") for name in fit.feature_names])


@pytest.mark.parametrize("case", LME4["cases"], ids=lambda case: case["formula"])
def test_it_agrees_with_lme4(case):
    """In a GLM the other terms are at the joint mode, from which lme4 moves them a little."""
    fit = glmnet(case["formula"], D, family=case["family"], lambdas=[0])
    close = 1 if case["family"] == "gaussian" else 20
    assert_allclose(sd_of(fit), case["sd"], rtol=5e-4 * close)
    assert_allclose(fit.beta[:2, 0], case["fixed"][1:], atol=2e-3 * close)
    assert_allclose(fit.beta[2:42, 0], case["effects"], atol=4e-3 * close)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.3, 3]), st.sampled_from([None, 0.5]))
def test_a_gaussian_fit_maximizes_the_likelihood(seed, size, given_sd):
    rng = np.random.default_rng(seed)
    g, x = rng.integers(0, 8, 40), rng.normal(size=40)
    y = x + size * rng.normal(size=8)[g] + rng.normal(size=40)
    fit = glmnet(
        "y ~ x + pool(g, sd=given_sd)", {"y": y, "x": x, "g": g}, penalty_factor=0, tol=1e-10
    )
    X, same = np.column_stack([np.ones(40), x]), np.equal.outer(g, g)

    def deviance(sd, phi):
        inverse = np.linalg.inv(phi * np.eye(40) + sd**2 * same)
        e = y - X @ np.linalg.solve(X.T @ inverse @ X, X.T @ inverse @ y)
        return e @ inverse @ e - np.linalg.slogdet(inverse)[1]

    (sd,), phi = sd_of(fit), fit.penalties.pooling.dispersion
    rivals = [(sd, phi * 1.002), (sd, phi / 1.002)]
    rivals += [] if given_sd else [(sd + 0.002, phi), (sd / 1.002, phi)]
    assert deviance(sd, phi) <= min(deviance(*rival) for rival in rivals) + 1e-9


@pytest.mark.parametrize("terms", [["k"], ["g", "h"]])
def test_a_multinomial_fit_maximizes_the_laplace_likelihood(terms):
    frame = D.with_columns(c=(pl.col("y") > -1).cast(int) + (pl.col("y") > 0.5), k=pl.col("g") // 3)
    y, options = np.eye(3)[frame["c"]], {"family": "multinomial", "intercept": False, "tol": 1e-10}
    first, *others = sd_of(glmnet(f"c ~ pool({') + pool('.join(terms)})", frame, **options))

    def deviance(sd):
        sds = dict(zip(terms, [sd, *others], strict=True))
        fit = glmnet(
            "c ~ " + "+".join(f"pool({t}, sd={s})" for t, s in sds.items()), frame, **options
        )
        scale = np.array([sds[name[5]] for name in fit.feature_names])
        z, p = fit.model_matrix(frame).to_numpy() * scale, fit.predict(frame, 0)
        curvatures = p[:, :, None] * (np.eye(3) - p[:, None, :])
        h = np.einsum("ia,ikl,ib->akbl", z, curvatures, z, optimize=True).reshape(
            z.shape[1] * 3, -1
        )
        ridge = np.square(fit.beta[:, :, 0] / scale[:, None]).sum()
        return ridge - 2 * (y * np.log(p)).sum() + np.linalg.slogdet(np.eye(len(h)) + h)[1]

    assert minimize_scalar(deviance, (0.9 * first, first), tol=1e-4).x == pytest.approx(first, 1e-3)


@pytest.mark.parametrize(
    "name", ["gamma", "tweedie", "negbin", "cox", "mgaussian", "ordinal", "quantile", "huber"]
)
def test_every_family_finds_the_sd_that_made_the_data(name):
    rng = np.random.default_rng(0)
    g, x, u = rng.integers(0, 150, 3000), rng.normal(size=3000), rng.normal(size=(150, 3))
    u = 0.7 * (u - u.mean(axis=0)) / u.std(axis=0)
    etas = u[g] + 0.5 * x[:, None]
    eta, mean = etas[:, 0], np.exp(etas[:, 0])
    family, y = {
        "gamma": (families.Gamma("log"), rng.gamma(2, mean / 2)),
        "tweedie": (families.Tweedie(1.5), rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2)),
        "negbin": (families.NegativeBinomial(), rng.negative_binomial(2, 2 / (2 + 3 * mean))),
        "cox": ("cox", rng.exponential(1 / mean)),
        "mgaussian": ("mgaussian", eta + rng.normal(size=3000)),
        "ordinal": (name, np.digitize(rng.logistic(eta), [-1, 0, 1])),
        "quantile": (families.Quantile(0.7), eta + rng.normal(size=3000)),
        "huber": (families.Huber(), eta + rng.standard_t(3, 3000)),
    }[name]
    frame = {
        "y": y,
        "g": g,
        "x": x,
        "other": etas[:, 1] + rng.normal(size=3000),
        "e": np.ones(3000),
    }
    response = {"cox": "Surv(y, e)", "mgaussian": "cbind(y, other)"}.get(name, "y")
    fit = glmnet(f"{response} ~ x + pool(g)", frame, family=family, nlambda=3)
    assert fit.pooled_sd == {"pool(g)": pytest.approx(0.7, rel=0.1)}
    assert fit.df.tolist() == [0, 1, 1]
    assert name != "negbin" or 1.6 < fit.family.theta < 2.4


@pytest.mark.parametrize("family", MEANS)
@pytest.mark.parametrize(
    ("options", "gamma"),
    [
        ({"alpha": 1}, 1),
        ({"alpha": 0}, 1),
        ({"alpha": 0.5, "standardize": False, "adaptive": True}, 1),
        ({"alpha": 1, "group_terms": True}, 1),
        ({"alpha": 1, "penalty": "mcp"}, 1),
        ({"alpha": 1, "relax": True, "lower_limits": {"x": 0}}, 0),
    ],
)
def test_the_levels_have_the_stated_penalty_at_every_lambda(family, options, gamma):
    formula = f"{RESPONSES[family]} ~ x + fuse(z, 4) + factor(k) + pool(g) + pool(h, sd=0.3)"
    fit = glmnet(formula, D, family=family, weights="trials", nlambda=6, tol=1e-9, **options)
    own, w, y = is_pooled(fit), D["trials"].to_numpy(), D[RESPONSES[family]].to_numpy()
    z, sd = fit.model_matrix(D).to_numpy()[:, own], np.repeat(sd_of(fit), [40, 15])
    for s in [*fit.lambdas, 0.0] if gamma else fit.lambdas:
        u = fit.coef(s, gamma=gamma)[1:, -1].to_numpy()[own]
        pull = z.T @ (w * (y - fit.predict(D, s, gamma=gamma)))
        assert_allclose(pull, fit.penalties.pooling.dispersion * u / sd**2, atol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_on_wide_data_the_noise_does_not_vanish_into_the_fit(family):
    rng = np.random.default_rng(0)
    g, X, u = np.arange(400) // 5, rng.normal(size=(400, 900)), rng.normal(size=80)
    eta = X[:, 0] / 2 + (u / u.std())[g]
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    frame = pl.DataFrame(X).with_columns(y=y, g=g)
    fit = glmnet("y ~ . + pool(g)", frame, family=family, alpha=0, lambdas=[3.0], tol=1e-8)
    (sd,), phi = sd_of(fit), fit.penalties.pooling.dispersion
    assert 0.8 < sd < 1.2
    assert 0.5 < phi < 1.3
    pull = np.bincount(g, y - fit.predict(frame, 3.0))
    assert_allclose(pull, phi * fit.beta[900:, 0] / sd**2, atol=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_with_an_sd_of_zero_nothing_else_changes(family):
    """So the levels count neither in the average of the penalty factors nor in df or dfmax."""
    options = {"family": family, "penalty_factor": {"x": 3}, "tol": 1e-9, "nlambda": 5}
    formula = f"{RESPONSES[family]} ~ x + z"
    plain, pooled = (glmnet(formula + t, D, **options) for t in ("", "+ pool(row, sd=0)"))
    assert_allclose(pooled.lambdas, plain.lambdas)
    assert_allclose(pooled.predict(D), plain.predict(D), atol=1e-6)


def test_levels_do_not_count_as_features():
    fit = glmnet("y ~ x + z + noise + pool(g) + pool(h) + pool(row, sd=0.1)", D, dfmax=2)
    assert fit.df.max() == 2 == np.count_nonzero(fit.beta[:3, -1])
    assert fit.beta[3:, 0].all()
    assert fit.lambdas[1] / fit.lambdas[0] == pytest.approx(1e-4 ** (1 / 99))
    assert fit.criteria()["df"].to_list() == fit.df.tolist()


@pytest.mark.parametrize("family", MEANS)
def test_weights_are_frequencies(family):
    formula, frame = f"{RESPONSES[family]} ~ x + pool(g)", D.with_columns(w=pl.col("trials") - 1)
    options = {"family": family, "lambdas": [0.01], "tol": 1e-10}
    weighted = glmnet(formula, frame, weights="w", **options)
    repeated = glmnet(formula, frame[np.arange(600).repeat(frame["w"])], **options)
    assert_allclose(sd_of(weighted), sd_of(repeated), rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("by", ["k", "g"])
@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
def test_each_fold_learns_its_own_sd(family, by):
    formula, folds = f"{RESPONSES[family]} ~ x + fuse(z, 4) + pool(g)", D[by].to_numpy() % 3
    options = {"family": family, "alpha": 1, "lambdas": [0.1, 0.01], "tol": 1e-10}
    cv = cv_glmnet(formula, D, foldid=folds, keep=True, **options)
    alone = glmnet(formula, D.filter(folds > 0), **options)
    assert alone.pooled_sd != pytest.approx(cv.pooled_sd, rel=1e-3)
    expected = alone.predict(D.filter(folds == 0), 0.01)
    assert_allclose(cv.out_of_fold(0.01)[folds == 0], expected, atol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_stream_gives_the_same_fit(family):
    formula = f"{RESPONSES[family]} ~ x + pool(h) + pool(k, trials)"
    options = {"family": family, "lambdas": [0.05], "tol": 1e-7}
    streamed = glmnet(formula, D.lazy(), memory_limit=400_000, **options)
    assert streamed.passes
    assert_allclose(streamed.predict(D), glmnet(formula, D, **options).predict(D), atol=1e-4)


def test_a_new_level_gets_zero_everywhere_and_the_sd_is_shown(tmp_path):
    frame = D.rename({"g": "*/g"})
    cv_glmnet("y ~ x + pool(`*/g`) + pool(h, k)", frame, alpha=1, nfolds=3).save(tmp_path / "cv")
    cv = glmpy.load(tmp_path / "cv", data=frame)
    new = pl.DataFrame({"x": 0.0, "*/g": [99, 1, 99, None], "h": [99, 1, 1, 1], "k": [1, 9, 1, 1]})
    b = dict(cv.coef(0.0123).iter_rows())
    expected = b["(Intercept)"] + np.array([0, b["pool(`*/g`)[1]"], b["pool(h, k)[1:1]"], np.nan])
    assert_allclose(cv.predict(new, 0.0123), expected)
    assert_allclose(new.select(cv.to_expr(0.0123)).to_series(), expected)
    sql = cv.to_sql(0.0123, dialect="sqlite")
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute('CREATE TABLE t (x, "*/g", h, k)')
        database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", new.rows())
        rows = database.execute(f"SELECT {sql} FROM t").fetchall()
    assert_allclose(np.array(rows, float)[:, 0], expected)
    sd = cv.pooled_sd["pool(h, k)"]
    assert all(f"sd {sd:.4g}" in str(text) for text in (cv.summary(), cv.effects()))
    assert all(f"sd {sd:.6g}" in str(text) for text in (sql, cv.to_expr()))


def test_levels_with_no_events_do_not_separate_an_unpenalized_fit():
    frame = D.with_columns(event=pl.col("g") % 2, leak=pl.col("g") % 2 + pl.col("x") / 100)
    fit = glmnet("event ~ x + pool(g)", frame, family="binomial", lambdas=[0], relax=True)
    assert np.isfinite(fit.beta).all()
    with pytest.raises(glmpy.NoFiniteFitError, match="separated by 'leak',"):
        glmnet("event ~ leak + pool(h, sd=1)", frame, family="binomial", lambdas=[0])


def test_a_level_of_extreme_rows_is_no_separation():
    frame = D.with_columns(x=pl.when(g=1).then(pl.col("event") * 200 - 100).otherwise("x"))
    fit = glmnet("event ~ x + pool(g)", frame, family="binomial", lambdas=[0])
    assert fit.beta[1, 0] == pytest.approx(0, abs=1e-6)


def test_limits_do_not_change_the_sd():
    free, held = (glmnet("y ~ x + pool(g)", D, upper_limits=most) for most in (np.inf, 0.2))
    assert held.pooled_sd == pytest.approx(free.pooled_sd, rel=1e-3)
    assert held.beta.max() == pytest.approx(0.2)


def test_a_dot_leaves_a_pooled_column_to_its_term():
    fit = glmnet("y ~ . + pool(k)", D.select("y", "x", pl.col("k").cast(str)), lambdas=[0])
    assert fit.feature_names == ["x", "pool(k)[1]", "pool(k)[2]", "pool(k)[3]"]


def test_many_nested_levels_need_no_dense_matrix():
    rng = np.random.default_rng(0)
    cell = np.arange(30_000) // 3
    y = rng.normal(size=5000)[cell // 2] + rng.normal(size=10_000)[cell] + rng.normal(size=30_000)
    tracemalloc.start()
    fit = glmnet("y ~ pool(a) + pool(a, b)", {"y": y, "a": cell // 2, "b": cell % 2})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6  # one table of the smaller term's levels would take 200e6
    assert_allclose(sd_of(fit), 1, atol=0.05)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ pool(one)", {}, "only one level"),
        ("y ~ pool(row)", {}, "one row for each level"),
        ("z ~ x + pool(g)", {}, "fits the response exactly"),
        ("y ~ pool(g, sd=-1)", {}, "sd must be a number"),
        ("y ~ pool(g, 0.5)", {}, "sd= by name"),
        ("y ~ x * pool(g)", {}, "cannot stand in an interaction"),
        ("y ~ log(pool(g))", {}, "a term of its own"),
        ("y ~ pool(C(g, contr.sum))", {}, "no contrasts"),
        ("y ~ x + pool(g)", {"penalty_factor": {"pool(g)": 2}}, "their sd sets"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    with pytest.raises(GlmpyError, match=message):
        glmnet(formula, D, **options)
