"""Double selection, against plain least squares, the jackknife and the lasso's own conditions."""

import pickle

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor

import glmpy
from glmpy import DataWarning, GlmpyError, NoFiniteFitError, infer
from glmpy.design import Design
from glmpy.inference.controls import CrossProducts, Standardized
from glmpy.inference.plug_in import PlugIn
from glmpy.inference.refit import LeastSquares


def confounded(n=300, p=30, family="gaussian", seed=0):
    """x0 predicts only d, x1 only y, and x2 both."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    d = x[:, 0] + x[:, 2] + rng.normal(size=n)
    eta = 0.3 * d + x[:, 1] - 0.8 * x[:, 2]
    y = {
        "gaussian": eta + rng.normal(size=n),
        "binomial": rng.binomial(1, expit(1.5 * eta)),
        "poisson": rng.poisson(np.exp(0.6 * eta)),
    }[family]
    return pl.DataFrame({"y": y, "d": d, **{f"x{j}": x[:, j] for j in range(p)}})


def levels(n, count, seed=1):
    return pl.Series("g", [f"l{k:03}" for k in np.random.default_rng(seed).integers(count, size=n)])


def least_squares(x, y, w=1.0):
    roots = np.sqrt(np.broadcast_to(w, y.shape))
    return np.linalg.lstsq(np.c_[x, np.ones(len(y))] * roots[:, None], y * roots, rcond=None)[0]


@pytest.mark.parametrize("clustered", [False, True])
def test_the_estimate_is_least_squares_and_its_error_the_jackknife(clustered):
    rng = np.random.default_rng(2)
    w, g = rng.uniform(0.5, 2, 300), rng.integers(40, size=300) if clustered else np.arange(300)
    frame = confounded().with_columns(w=w, **({"g": g} if clustered else {}))
    found = infer("y ~ .", frame, "d", cluster="g" if clustered else None, level=0.9, weights="w")
    assert found.controls == ["x0", "x1", "x2"]
    x, y = frame.select("d", *found.controls).to_numpy(), frame["y"].to_numpy()
    estimate = least_squares(x, y, w)[0]
    moves = np.array([least_squares(x, y, w * (g != k))[0] - estimate for k in np.unique(g)])
    se = np.sqrt(moves @ moves * (1 - 1 / len(moves)))
    t = stats.t(39 if clustered else 295)
    expected = estimate, se, *(estimate + se * t.ppf([0.05, 0.95])), 2 * t.sf(estimate / se)
    assert found.to_frame().columns == ["term", "estimate", "se", "lower", "upper", "p_value"]
    assert found.to_frame().row(0)[1:] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_glm_is_refitted_on_the_controls_of_both_lassos(family):
    frame = confounded(1000, family=family)
    found = infer("y ~ .", frame, "d", family)
    assert found.controls == ["x0", "x1", "x2"]
    peer = LogisticRegression(C=np.inf) if family == "binomial" else PoissonRegressor(alpha=0)
    x = frame.select("d", *found.controls).to_numpy()
    peer.set_params(solver="newton-cholesky", tol=1e-10).fit(x, frame["y"])
    assert found.estimate[0] == pytest.approx(peer.coef_.ravel()[0], rel=1e-6)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_the_selection_is_a_lasso_at_the_penalty_that_its_own_residuals_give(seed, sparse, grouped):
    rng, n, p = np.random.default_rng(seed), 400, 60
    x = rng.normal(1, 1, (n, p)) * (rng.random((n, p)) < 0.15)
    y = x[:, :8] @ np.geomspace(3, 0.3, 8) + rng.normal(size=n) * (1 + np.abs(x[:, 0]) / 2)
    cluster = np.arange(n) // (2 if grouped else 1)
    design = Design(n, [scipy.sparse.csc_array(x) if sparse else x])
    columns = Standardized(design, cluster if grouped else None)
    target = LeastSquares(CrossProducts(columns, np.ones(n)), y)
    (support,) = PlugIn(columns, np.ones(p)).select([target])
    residuals = y - np.c_[x[:, support], np.ones(n)] @ least_squares(x[:, support], y)
    scores = ((x - x.mean(axis=0)) * residuals[:, None]).reshape(cluster[-1] + 1, -1, p).sum(axis=1)
    psi = scores.std(axis=0) * np.sqrt(len(scores) / n)
    strength = 1.1 * stats.norm.isf(0.1 / np.log(n) / (2 * p)) / np.sqrt(n)
    assert len(support) > 1
    assert list(support) == list(Lasso(strength, tol=1e-10).fit(x / psi, y).coef_.nonzero()[0])


def test_factors_booleans_splines_and_interactions_have_r_s_columns():
    frame = confounded().with_columns(levels(300, 3), b=pl.col("x5") > 0)
    kept = {"penalty_factor": 0}
    found = infer("y ~ g * b + x1", frame, ["g", "b", "g:b"], **kept)
    assert found.terms == ["g[l001]", "g[l002]", "b", "g[l001]:b", "g[l002]:b"]
    g, b = frame["g"].to_dummies().to_numpy()[:, 1:], frame["b"].to_numpy()[:, None]
    expected = least_squares(np.c_[g, b, g * b, frame["x1"]], frame["y"].to_numpy())
    assert found.estimate == pytest.approx(expected[:5])
    assert infer("y ~ g * b + x1", frame, "g", **kept).estimate == pytest.approx(expected[:2])
    assert infer("y ~ g + x1", frame, "g[l002]").terms == ["g[l002]"]
    assert len(infer("y ~ bs(d, df=4) + x0 + x1", frame, "d").terms) == 4


def test_a_rare_level_is_not_selected_for_having_small_residuals():
    found = infer("y ~ .", confounded().with_columns(levels(300, 200)), "d")
    assert found.controls == ["x0", "x1", "x2"]


def test_penalty_factors_keep_a_control_in_or_out():
    found = infer("y ~ .", confounded(), "d", penalty_factor={"x9": 0, "x1": np.inf})
    assert found.controls == ["x0", "x2", "x9"]


def test_offsets_idle_rows_units_and_lazy_frames_change_nothing():
    frame = confounded()
    expected = infer("y ~ .", frame, "d").to_frame().row(0)[1:]
    moved = frame.with_columns(pl.col("y") + pl.col("x7") ** 2, pl.col("x1") * 1e6 + 1e12)
    padded = pl.concat([frame, frame[:50] * 9]).with_columns(w=np.repeat([7.0, 0], [300, 50]))
    for found in (
        infer("y ~ .", moved, "d", offset=frame["x7"] ** 2),
        infer("y ~ .", padded, "d", weights="w"),
        infer("y ~ .", frame.lazy(), "d"),
    ):
        assert found.to_frame().row(0)[1:] == pytest.approx(expected, rel=1e-6)


def test_missing_values_follow_na_action():
    frame = confounded().with_columns(pl.col("x3").shift(10))
    with pytest.warns(DataWarning):
        assert infer("y ~ .", frame, "d").nobs == 290
    assert infer("y ~ .", frame, "d", na_action="impute").nobs == 300


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_level_with_no_event_among_the_controls_only_loses_its_rows(family):
    frame = confounded(600, 5, family).with_columns(levels(600, 12))
    frame = frame.with_columns(pl.col("y") * (pl.col("g") != "l003"))
    found, without = (
        infer("y ~ .", rows, "d", family, penalty_factor=0)
        for rows in (frame, frame.filter(pl.col("g") != "l003"))
    )
    assert found.estimate == pytest.approx(without.estimate, rel=1e-6)
    assert found.covariance == pytest.approx(without.covariance, rel=1e-3)
    assert "g[l003]" in infer("y ~ .", frame, "d", family).controls
    with pytest.raises(NoFiniteFitError, match=r"separated by 'g\[l003\]'"):
        infer("y ~ .", frame, "g", family)


@pytest.mark.parametrize("giver", ["d", "x4"])
def test_complete_separation_is_named(giver):
    frame = confounded().with_columns(y=pl.col(giver) > 0)
    with pytest.raises(NoFiniteFitError, match=f"separated by .*'{giver}'"):
        infer("y ~ .", frame, "d", "binomial")


@pytest.mark.parametrize("p", [30, 400])
def test_a_term_that_the_controls_explain_is_named(p):
    frame = confounded(p=p).with_columns(d=pl.col("x3") - 2 * pl.col("x4"))
    with pytest.raises(GlmpyError, match="controls explain 'd' entirely"):
        infer("y ~ .", frame, "d")


def test_a_term_that_varies_only_between_a_control_s_levels_is_named():
    frame = confounded().with_columns(levels(300, 80))
    with pytest.raises(GlmpyError, match="controls explain 'd' entirely"):
        infer("y ~ .", frame.with_columns(pl.col("d").mean().over("g")), "d")


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ .", {"of": "dd"}, "of names 'dd'.*Did you mean 'd'"),
        ("y ~ .", {"of": []}, "of must name"),
        ("y ~ .", {"family": "gamma"}, "does not support the Gamma"),
        ("y ~ .", {"family": glmpy.families.Binomial("probit")}, "does not support.*probit"),
        ("y ~ .", {"family": "poisson"}, "outside the support"),
        ("y ~ .", {"cluster": np.arange(300) % 4}, "too few clusters"),
        ("y ~ .", {"cluster": "school"}, "cluster='school'"),
        ("y ~ .", {"level": 95}, "level must be between"),
        ("y ~ . + 0", {}, "needs an intercept"),
        ("y ~ d + fuse(x0, monotone='increasing')", {}, "cannot hold a fuse"),
        ("y ~ d + pool(round(x0))", {}, "does not take pool"),
        ("cbind(y, x0) ~ .", {}, "one response"),
        ("I(0 * y) ~ .", {}, "response is constant"),
        ("y ~ . + I(2 * d)", {"of": ["d", "I(2 * d)"]}, "other columns of interest"),
        ("y ~ . + I(0 * d)", {"of": "I(0 * d)"}, "is constant"),
        ("y ~ . + poly(d, 2):.", {"penalty_factor": -1}, "cannot be negative"),
        ("y ~ .^2", {"penalty_factor": 0}, "rows are too few"),
    ],
)
def test_what_cannot_be_estimated_is_refused_by_name(formula, options, cause):
    with pytest.raises(GlmpyError, match=cause):
        infer(formula, confounded(), **{"of": "d", **options})


def test_a_stream_is_refused_by_name():
    with pytest.raises(GlmpyError, match="infer needs all rows"):
        infer("y ~ .", confounded(3000).lazy(), "d", memory_limit=100_000)


def test_one_treated_cluster_gets_a_warning():
    frame = confounded().with_columns(levels(300, 30))
    with pytest.warns(DataWarning, match="One cluster holds most"):
        infer("y ~ .", frame.with_columns(d=pl.col("g") == "l000"), "d", cluster="g")


def test_the_result_prints_plots_and_pickles():
    pytest.importorskip("matplotlib").use("Agg")
    found = pickle.loads(pickle.dumps(infer("y ~ .", confounded().rename({"d": "$<d>"}), "$<d>")))
    assert "3 of 30: x0, x1, x2" in str(found.summary())
    assert "$&lt;d&gt;" in found._repr_html_()
    (segment,) = found.plot().collections[0].get_segments()
    assert tuple(segment[:, 0]) == found.to_frame().select("lower", "upper").row(0)
