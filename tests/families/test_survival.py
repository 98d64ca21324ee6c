"""Survival responses, relative risks, concordance and curves."""

import json
import pickle
import runpy
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmpy
from glmpy import DataWarning, GlmpyError, Surv, cv_glmnet, glmnet

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
HERE = Path(__file__).parents[1]
R = json.loads((HERE / "r_results/survival.json").read_text())
D = pl.DataFrame(R["data"]).with_columns(t=(pl.col("exit") - pl.col("entry")).round(1))
X = D.select("x", "year")


def cox(*given, **options):
    return glmnet(*given, family="cox", lambdas=[0], tol=1e-9, **options)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])
def test_ties_and_concordance_are_those_of_coxph(case):
    fit = cox(case["formula"], D, weights="w")
    assert_allclose(fit.beta[:, 0], case["beta"], rtol=1e-6)
    assert fit.assess(D, 0)["C"].item() == pytest.approx(case["C"], rel=1e-8)


def test_curves_at_rounded_times_are_those_of_survfit():
    fit = cox("Surv(exit - entry, e) ~ x + year", D, weights="w")
    curves = fit.survival(D[:3], 0, R["curves"]["times"])
    assert_allclose(curves.probabilities, R["curves"]["survival"], rtol=1e-5)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-12), (0, 1e12), (1.7e9, 1)])
def test_distinct_times_stay_apart_in_any_unit(origin, unit):
    ticks = (10 * D["t"]).round().to_numpy()
    got, wanted = (cox(X, Surv(t, D["e"])).beta for t in (origin + unit * ticks, ticks))
    assert_allclose(got, wanted, rtol=1e-6)


def test_one_huge_time_ties_no_others():
    got, wanted = (cox(X, Surv(D["t"].scatter(0, t), D["e"])).beta for t in (1e15, 1e3))
    assert_allclose(got, wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Surv([-999, 1, 2], [0, 1, 1]), "negative"),
        (np.array([[-1, 1], [1, 1], [2, 1]]), "negative"),
        (Surv([0.3, 0, 0], [0.1 + 0.2, 1, 2], [1, 1, 1]), "rounding"),
        (Surv([1, 2, 3], [0, 1, 2]), "cause-specific hazard"),
    ],
)
def test_a_bad_response_is_refused(y, message):
    with pytest.raises(GlmpyError, match=message):
        cox([1, 3, 2], y)


def test_intervals_may_begin_before_zero():
    got, wanted = (cox(X, Surv(D["entry"] - k, D["exit"] - k, D["e"])).beta for k in (41, 0))
    assert_allclose(got, wanted, rtol=1e-6)


@pytest.mark.parametrize(
    "y",
    [
        D.select(event="e", time="t"),
        D.select(Status="e", months="t").to_pandas(),
        D.select(dead=pl.col("e") == 1, months="t"),
        D.select(event="e", stop="t", start=0),
        np.array(D["e", "t"].rows(), dtype=[("cens", "?"), ("days", "f8")]),
        np.rec.fromarrays([D["t"], D["e"] == 1], names="futime,death"),
    ],
)
def test_a_survival_frame_is_read_by_its_names_and_types(y):
    fit = cox(X, Surv(D["t"], D["e"]))
    assert_allclose(cox(X, y).beta, fit.beta)
    assert fit.assess(X, y=y)["C"].equals(fit.assess(X, y=Surv(D["t"], D["e"]))["C"])


def test_survival_columns_are_matched_to_the_fits_own_names():
    for fit in (cox("Surv(t, e) ~ x + year", D), cox(X, D["t", "e"])):
        assert fit.assess(X, y=D["e", "t"]).equals(fit.assess(X, y=Surv(D["t"], D["e"])))


def test_new_strata_are_assessed():
    fit = cox("Surv(t, e) ~ x + strata(g)", D)
    assert_allclose(fit.assess(D.with_columns(pl.col("g") + "!")), fit.assess(D))
    fit = cox(X, Surv(D["t"], D["e"], strata=D["g"]))
    new, old = (fit.assess(X, y=Surv(D["t"], D["e"], strata=g)) for g in (D["g"] + "!", D["g"]))
    assert_allclose(new, old)


def test_cross_validation_compares_rows_within_strata():
    apart = D.with_columns(pl.col("x") + 9 * (pl.col("g") == "a"))
    options = {"family": "cox", "type_measure": "C", "alpha": 1, "lambdas": [0], "nfolds": 3}
    got, wanted = (cv_glmnet("Surv(t, e) ~ x + strata(g)", d, **options) for d in (apart, D))
    assert got.best.cvm == pytest.approx(wanted.best.cvm)


def test_a_curve_ends_with_the_follow_up_of_its_stratum():
    d = D.with_columns(w=(pl.col("t") < pl.when(g="a").then(0.55).otherwise(99)).cast(float))
    fit, new = cox("Surv(t, e) ~ x + strata(g)", d, weights="w"), {"x": [0, 0], "g": ["a", "b"]}
    ends = [d.filter(g=g, w=1)["t"].max() for g in "ab"]
    with pytest.warns(DataWarning, match="last follow-up"):
        curves = fit.survival(new, 0, [ends[0], 0.6, ends[1], ends[1] + 0.01]).probabilities
    assert np.isnan(curves).tolist() == [[False, True, True, True], [False, False, False, True]]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit.survival({"x": [0], "g": ["b"]}, 0, ends)


@pytest.mark.parametrize("tuned", [False, True])
def test_a_stored_relaxed_model_gives_curves_and_risks(tmp_path, tuned):
    options = {"family": "cox", "relax": True, "lambdas": [0.1, 0.01], "offset": "o"}
    gamma, more = (0.3, {"gamma": [0.3], "nfolds": 3}) if tuned else (0.5, {})
    model = (cv_glmnet if tuned else glmnet)("Surv(t, e) ~ x + year", D, **options, **more)
    model.save(tmp_path / "once")
    glmpy.load(tmp_path / "once").save(tmp_path / "twice")
    wanted = model.survival(D, 0.1, gamma=gamma).probabilities
    for stored in (glmpy.load(tmp_path / "twice"), pickle.loads(pickle.dumps(model))):
        assert_allclose(stored.survival(D, 0.1, gamma=gamma).probabilities, wanted, atol=1e-10)
        assert_allclose(stored.predict(D), model.predict(D))
        with pytest.raises(GlmpyError, match="data=df"):
            stored.survival(D, 0.1, gamma=0.123)


def test_a_cox_file_of_format_1_ends_its_curves():
    d = runpy.run_path(str(HERE / "saved/make.py"))["frames"]()["cox"]
    alone, whole = (glmpy.load(HERE / "saved/cox.glmpy", data) for data in (None, d))
    own = d.filter("spread")
    times = [own.filter(pl.col("recurred") == 1)["months"].max(), own["months"].max(), 999]
    for fit, known in ((alone, 1), (whole, 2)):
        with pytest.warns(DataWarning, match="last follow-up"):
            curve = fit.survival(own[:1], times=times).probabilities[0, :, -1]
        assert_array_equal(np.isfinite(curve), np.arange(3) < known)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])
def test_risks_are_those_of_coxph_about_the_mean_link(case):
    fit = cox(case["formula"], D, weights="w")
    link, risk = fit.predict(D, 0, "link"), fit.predict(D, 0)
    assert link.min() > 600  # uncentred
    assert_allclose(np.log(risk), link - np.average(link, weights=D["w"]), atol=1e-9)
    assert np.ptp(np.log(risk / case["risk"])) < 1e-5


def test_a_file_of_format_1_keeps_its_times_and_derives_its_mean_offset():
    file = HERE / "saved/cox_offset.glmpy"
    alone, whole = glmpy.load(file), glmpy.load(file, D)
    assert np.log(whole.predict(D, 0.01)).mean() == pytest.approx(0, abs=1e-9)
    assert abs(np.log(alone.predict(D, 0.01)).mean()) < 0.05 < D["o"].mean()


def test_a_cox_file_of_format_1_centres_its_risks():
    d = runpy.run_path(str(HERE / "saved/make.py"))["frames"]()["cox"]
    risk = glmpy.load(HERE / "saved/cox.glmpy").predict(d)
    assert_allclose(np.log(risk).mean(axis=0), 0, atol=1e-10)


def test_held_out_risks_are_relative_to_their_folds_training_rows():
    folds, formula = np.arange(len(D)) % 2, "Surv(t, e) ~ x + year + offset(o)"
    options = {"family": "cox", "weights": "w", "alpha": 1, "lambdas": [0], "tol": 1e-9}
    cv = cv_glmnet(formula, D, foldid=folds, keep=True, type_measure=lambda y, mu: mu, **options)
    for k in range(2):
        fit, held = glmnet(formula, D.filter(folds != k), **options), D.filter(folds == k)
        for kind in ("link", "response"):
            assert_allclose(cv.out_of_fold(0, kind)[folds == k], fit.predict(held, 0, kind), 1e-5)
        wanted = np.average(fit.predict(held, 0), weights=held["w"])
        assert cv.fold_results["loss"][k] == pytest.approx(wanted, rel=1e-5)
