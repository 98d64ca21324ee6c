"""Competing risks: against survival::finegray with coxph, and against the expanded rows."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import glmpy
from glmpy import GlmpyError, Surv, cv_glmnet, glmnet
from glmpy.design import Response
from glmpy.families import FineGray

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
R = json.loads((Path(__file__).parents[1] / "r_results/fine_gray.json").read_text())
D = pl.DataFrame(R["data"]).with_columns(fold=pl.int_range(pl.len()) % 3)
X, TIME, STATUS = D.select("x", "age").to_numpy(), D["time"].to_numpy(), D["status"].to_numpy()
FORMULA, FIRST = "Surv(time, status) ~ x + age", FineGray(1)
NAMES = ["none", "relapse", "death", "moved"]


def uncensored(time, status, w, before):
    """Kaplan-Meier's curve of censoring, with events before the censorings that they tie with."""
    curve = 1.0
    for t in np.unique(time[(status == 0) & (time < before) & (w > 0)]):
        lost = w @ ((time == t) & (status == 0))
        curve *= 1 - lost / (lost + w @ (time > t))
    return curve


def by_definition(time, status, w, eta):
    """Half the deviance under Breslow's rule and its gradient, one risk set at a time."""
    loss, gradient = 0.0, -w * (status == 1)
    own = np.array([uncensored(time, status, w, t) for t in time])
    for t in np.unique(time[(status == 1) & (w > 0)]):
        rows = np.flatnonzero((w > 0) & ((time >= t) | (status > 1)))
        share = np.where(time[rows] >= t, 1, uncensored(time, status, w, t) / own[rows].clip(1e-99))
        dying, logs = w * ((time == t) & (status == 1)), eta[rows] + np.log(w[rows] * share)
        loss += dying.sum() * (logsumexp(logs) - np.log(dying.sum())) - dying @ eta
        gradient[rows] += dying.sum() * np.exp(logs - logsumexp(logs))
    return loss, gradient


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["terms"])
def test_an_unpenalized_fit_is_that_of_finegray_and_coxph(case, route):
    family = FineGray(case["cause"], ties=case["ties"])
    fit = glmnet(f"Surv(time, status) ~ {case['terms']}", D, family=family, lambdas=[0], tol=1e-9)
    assert_allclose(fit.coef(0, nonzero=True)["estimate"], case["beta"], atol=1e-7)
    assert_allclose(fit.dev_ratio * fit.null_deviance, case["gain"])
    assert_allclose(fit.incidence(D[:3], 0, R["times"]).probabilities, case["incidence"], atol=1e-7)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(2, 40), st.sampled_from([1, 30, 3000]), st.integers(1, 3))
def test_the_loss_is_exact_however_far_apart_the_links_are(seed, n, spread, count):
    rng = np.random.default_rng(seed)
    time, status, strata = rng.integers(1, 9, n), rng.integers(0, 3, n), rng.integers(0, count, n)
    w, eta = rng.uniform(0.5, 2, n) * (rng.random(n) < 0.8), spread * rng.normal(size=n)
    y = np.column_stack([np.full(n, -np.inf), time, status == 1, status > 1])
    loss, r = FineGray(1, ties="breslow").loss(Response(y, strata), None), np.empty((1, 1, n))
    found = loss.values(eta[None, None], w, r)
    parts = [by_definition(time, status, w * (strata == k), eta) for k in range(count)]
    assert_allclose(found, sum(part[0] for part in parts), atol=1e-9)
    assert_allclose(r[0, 0], sum(part[1] for part in parts), atol=1e-9)


@pytest.mark.parametrize("columns", [3, 200])
def test_paths_meet_the_conditions_for_a_minimum(columns):
    rng = np.random.default_rng(0)
    x, w = np.c_[X, rng.normal(size=(len(X), columns))], rng.uniform(0.5, 2, len(X))
    fit = glmnet(x, Surv(TIME, STATUS), family=FineGray(1, ties="breslow"), weights=w, nlambda=12)
    sd = np.sqrt(np.cov(x.T, aweights=w, ddof=0).diagonal())
    for lam, beta in zip(fit.lambdas, fit.beta.T, strict=True):
        slope = by_definition(TIME, STATUS, w / w.sum(), x @ beta)[1] @ x / sd
        slack = lam * (beta == 0) + 1e-4 * fit.lambda_max
        assert (np.abs(slope + lam * np.sign(beta)) <= slack).all()


def test_with_nothing_competing_it_is_cox():
    y = Surv(TIME, np.minimum(STATUS, 1))
    fit, cox = glmnet(X, y, family=FIRST, tol=1e-9), glmnet(X, y, family="cox", tol=1e-9)
    assert_allclose(fit.beta, cox.beta, atol=1e-8)
    assert_allclose(fit.incidence(X).probabilities, 1 - cox.survival(X).probabilities, atol=1e-8)


def test_each_fold_has_its_own_censoring_weights():
    options = {"family": FIRST, "lambdas": [0.05, 0.001], "alpha": 1, "tol": 1e-9}
    cv = cv_glmnet(FORMULA, D, foldid="fold", keep=True, type_measure="C", **options)
    held = D["fold"].to_numpy() == 0
    fit = glmnet(FORMULA, D.filter(~held), **options)
    assert_allclose(cv.out_of_fold(None)[held], fit.predict(D.filter(held)), rtol=1e-6)
    assert_allclose(cv.curves[0].losses[0, 0], fit.assess(D.filter(held))["C"])


def test_concordance_keeps_competing_rows_at_risk():
    fit = glmnet(FORMULA, D, family=FIRST)
    link = fit.predict(D, 0.01, "link")
    outlasts = (TIME[:, None] < TIME) | ((TIME[:, None] == TIME) & (STATUS != 1)) | (STATUS > 1)
    order = np.sign(link[:, None] - link)[(STATUS == 1)[:, None] & outlasts]
    assert_allclose(fit.assess(D, 0.01)["C"], (order.mean() + 1) / 2)


def test_default_folds_spread_each_cause(tmp_path):
    cv = cv_glmnet(FORMULA, D, family=FIRST, nfolds=5, alpha=1, nlambda=10, relax=True)
    for status in range(4):
        assert np.ptp(np.bincount(cv.foldid[status == STATUS], minlength=5)) <= 1
    cv.save(tmp_path / "fit")
    loaded = glmpy.load(tmp_path / "fit")
    assert loaded.fit.family == FIRST and loaded.assess(D).equals(cv.assess(D))
    found, expected = (fit.incidence(D, gamma=0.5).probabilities for fit in (loaded, cv))
    assert_array_equal(found, expected)
    assert cv.incidence(D[:2]).plot().get_ylabel() == "Cumulative incidence"


def test_reports_count_a_competing_event_as_no_event():
    fit, ones = glmnet(FORMULA, D, family=FIRST), np.ones(len(D))
    known = np.where((TIME > 4.2) | (STATUS > 0), ones, 0)
    w = known / [uncensored(TIME, STATUS, ones, min(t, 4.2)) for t in TIME] / len(D)
    cases, risk = (TIME < 4.2) & (STATUS == 1), fit.incidence(D, 0.01, [4.2]).probabilities[:, 0]
    table = fit.calibration(D, 0.01, bins=1, time=4.2).to_frame()
    assert_allclose(table["observed"], w @ cases)
    assert_allclose(table["expected"], risk.mean())
    assert_allclose(fit.assess(D, 0.01, times=[4.2])["brier"], w @ (cases - risk) ** 2)


def test_the_first_level_is_censored():
    text = D.with_columns(status=pl.Series(NAMES).gather(STATUS))
    enum = text.with_columns(pl.col("status").cast(pl.Enum(NAMES)))
    shifted = D.with_columns(pl.col("status") + 5)
    for rows in (slice(None), STATUS > 0):  # even if no row is
        expected = glmnet(X[rows], np.c_[TIME, STATUS][rows], family=FineGray(2), nlambda=5)
        for status, frame, cause in [
            ("status", enum, "death"),
            (f"factor(status, levels={NAMES})", text, "death"),
            ("factor(status, levels=[5, 6, 7, 8])", shifted, 7),
        ]:
            formula, own = f"Surv(time, {status}) ~ x + age", frame[np.arange(len(D))[rows]]
            fit = glmnet(formula, own, family=FineGray(cause), nlambda=5)
            assert_allclose(fit.beta, expected.beta, atol=1e-6)
            assert_allclose(fit.assess(frame)["C"], expected.assess(X, y=Surv(TIME, STATUS))["C"])
    with pytest.raises(GlmpyError, match="plain text"):
        glmnet(FORMULA, text, family=FineGray("death"))
    fit = glmnet(FORMULA, enum, family=FineGray("death"))
    with pytest.raises(GlmpyError, match="holds 'lost'"):
        fit.assess(D.with_columns(status=pl.lit("lost")))


@pytest.mark.parametrize(
    ("response", "cause", "message"),
    [
        ("Surv(time, status)", 4, "cause 4 never occurs"),
        ("Surv(time, status)", "death", "cause 'death' never occurs"),
        ("Surv(time, status)", 0, "means censored"),
        ("Surv(time, status)", [1, 2], "one status"),
        ("Surv(time, status - 1)", 1, "holds -1"),
        ("Surv(time / 2, time, status)", 1, "followed from time 0"),
        ("time", 1, r"FineGray Surv\(time, status\)"),
    ],
)
def test_bad_input_is_named(response, cause, message):
    with pytest.raises(GlmpyError, match=message):
        glmnet(f"{response} ~ x", D, family=FineGray(cause))


def test_what_has_no_meaning_is_refused():
    with pytest.raises(GlmpyError, match="Fine-Gray model cannot be streamed"):
        glmnet(FORMULA, D.lazy(), family=FIRST, memory_limit=2000)
    with pytest.raises(GlmpyError, match=r"Use incidence\(\)"):
        glmnet(FORMULA, D, family=FIRST).survival(D)
    with pytest.raises(GlmpyError, match="needs a FineGray fit"):
        glmnet("Surv(time, status == 1) ~ x", D, family="cox").incidence(D)
