"""Cox's scores over time and its calibration, against R's survival package."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from glmpy import DataWarning, GlmpyError, glmnet

R = json.loads((Path(__file__).parents[1] / "r_results" / "over_time.json").read_text())
TRAIN, TEST = (pl.DataFrame(R[name], strict=False) for name in ("train", "test"))


def cox(formula, data=TRAIN):
    return glmnet(formula, data, family="cox", lambdas=[0.1, 0], tol=1e-10)


def test_brier_and_auc_are_those_of_r():
    scores = cox("Surv(time, status) ~ x + z").assess(TEST, times=R["times"], weights="w")
    assert scores["lambda"].to_list() == [0.1] * 3 + [0] * 3
    for column, expected in (("time", R["times"]), ("brier", R["brier"]), ("auc", R["auc"])):
        assert_allclose(scores[column][3:], expected, rtol=1e-7)


def test_calibration_is_that_of_r():
    fit = cox("Surv(time, status) ~ x + z")
    table = fit.calibration(TEST, 0, by="z", time=5.5, weights="w").to_frame()
    assert_allclose(table["observed"], R["observed"], rtol=1e-9)
    assert_allclose(table["expected"], R["expected"], rtol=1e-7)


def test_without_censoring_strata_are_compared_by_their_risks():
    fit, new = cox("Surv(time, status) ~ x + strata(z)"), TEST.with_columns(status=1)
    risk, case = (
        1 - fit.survival(new, 0, times=[6]).probabilities[:, 0],
        new["time"].to_numpy() <= 6,
    )
    found = fit.assess(new, 0, times=6).select("brier", "auc").row(0)
    signs = np.sign(np.subtract.outer(risk[case], risk[~case]))
    assert found == pytest.approx((np.mean((case - risk) ** 2), (1 + signs.mean()) / 2))


def test_follow_up_that_is_split_gives_the_same_observed_risk_but_no_scores():
    early = TEST.with_columns(start=0.0, time=pl.col("time") / 2, status=pl.lit(0, pl.Int64))
    late = TEST.with_columns(start=pl.col("time") / 2, time=pl.col("time") * 1.0)
    split = pl.concat([early, late])
    fit = cox("Surv(start, time, status) ~ x", split)
    table = fit.calibration(split, 0, by="z", time=5.5, weights="w").to_frame()
    assert_allclose(table["observed"], R["observed"], rtol=1e-9)
    with pytest.raises(GlmpyError, match="followed from time 0"):
        fit.assess(split, times=5)


def test_a_time_past_all_follow_up_is_flagged():
    fit, lost = cox("Surv(time, status) ~ x"), pl.col("time") >= 4
    short = TEST.with_columns(pl.col("time").clip(0, 4), status=pl.col("status") * ~lost)
    with pytest.warns(DataWarning, match="null from time 4"):
        scores = fit.assess(short, 0, times=[2, 5])
    assert np.array_equal(scores.select("brier", "auc").null_count().row(0), [1, 1])
    with pytest.warns(DataWarning, match="no row is followed until time 5"):
        fit.calibration(short, 0, time=5, bins=2)
