"""Calibration and the Gini index, against sums worked out by Polars."""

import pickle
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from glmpy import GlmpyError, cv_glmnet, glmnet, nested_cv_glmnet
from glmpy.families import Quantile

S = 0.02
RATES = "count ~ z + g + offset(log(exposure))"
QUICK = {"alpha": 1, "nfolds": 3, "lambdas": [0.5, 0.1, 0.02, 0]}


def means(rows, by, y, mu, w="w", size=1):
    """The weighted totals of `y` and `mu` over that of `size`."""
    w = pl.col(w)
    total = (w * size).sum()
    sums = {"observed": (w * y).sum() / total, "expected": (w * pl.col("mu")).sum() / total}
    rows = rows.with_columns(mu=mu).filter(w > 0).drop_nans("mu")
    return rows.group_by(bin=by).agg(weight=total, **sums).sort("bin", nulls_last=True)


def test_rates_are_weighed_by_exposure(rows):
    fit = glmnet(RATES, rows, family="poisson", weights="w", lambdas=[S])
    new = rows.with_columns(pl.when(pl.col("age") > 30).then("grade"))
    expected = means(new, "grade", pl.col("count"), fit.predict(new, S), size=pl.col("exposure"))
    assert_frame_equal(fit.calibration(new, by="grade").to_frame(), expected)
    assert_frame_equal(fit.calibration(new.lazy(), by=new["grade"]).to_frame(), expected)
    bins = fit.calibration(rows, bins=5).to_frame()
    assert bins["expected"].is_sorted()
    assert_allclose(bins["weight"], (rows["w"] * rows["exposure"]).sum() / 5, atol=6)


def test_bins_have_equal_weight_and_keep_ties_together(rows):
    fit = glmnet("won ~ z", rows, family="binomial", lambdas=[S])
    ranked = rows.with_columns(tenth=(pl.col("z").rank().cast(int) - 1) // 40 + 1, w=1.0)
    expected = means(ranked, "tenth", pl.col("won"), fit.predict(rows, S))
    assert_frame_equal(fit.calibration(rows).to_frame(), expected)
    tied = glmnet("won ~ flag", rows, family="binomial", lambdas=[0]).calibration(rows).to_frame()
    assert tied["bin"].to_list() == [1, 2]
    assert_allclose(tied["observed"], tied["expected"], atol=1e-6)


def test_numbers_with_many_values_are_banded():
    x = np.arange(12.0)
    fit = glmnet(x, 2 * x)
    bands = fit.calibration(x, 0, by=np.where(x < 9, x, np.nan), bins=3, y=x).to_frame()
    assert bands["bin"].to_list() == ["[0, 2]", "[3, 5]", "[6, 8]", None]
    assert_allclose(bands["observed"], [1, 4, 7, 10])


@pytest.mark.parametrize("family", ["multinomial", "mgaussian"])
def test_each_output_has_its_own_rows(rows, family):
    classes = family == "multinomial"
    formula = ("kind" if classes else "cbind(y, count)") + " ~ z + g"
    fit = glmnet(formula, rows, family=family, weights="w", lambdas=[S])
    found = fit.calibration(rows, by="h").to_frame().partition_by("response")
    for own, mu in zip(found, fit.predict(rows, S).T, strict=True):
        name = own["response"][0]
        y = pl.col("kind") == name if classes else pl.col(name)
        assert_frame_equal(own.drop("response"), means(rows, "h", y, mu))


@pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
@pytest.mark.parametrize("repeats", [1, 2])
def test_out_of_fold_predictions_are_calibrated_by_any_column(rows, repeats):
    gappy = rows.with_columns(pl.when(pl.col("age") > 20).then("z"))
    options = {"family": "poisson", "weights": "w", "keep": True, "repeats": repeats}
    cv = cv_glmnet(RATES, gappy.to_pandas(), **options, **QUICK)
    mu = cv.out_of_fold().reshape(repeats, -1).mean(axis=0)
    expected = means(gappy, "h", pl.col("count"), mu, size=pl.col("exposure"))
    assert_frame_equal(cv.calibration(by="h").to_frame(), expected)


@pytest.mark.parametrize("formula", ["y ~ z + bs(x)", "Surv(time, died) ~ z + g"])
def test_nested_predictions_are_those_of_a_tuning_without_the_fold(rows, formula):
    data, cox = rows.with_columns(fold=pl.arange(0, len(rows)) % 4), "Surv" in formula
    options = {"family": "cox" if cox else "gaussian", "foldid": "fold", "alpha": 1, "tol": 1e-10}
    options["lambdas"] = QUICK["lambdas"]
    nested = nested_cv_glmnet(formula, data, keep=True, **options)
    inner = cv_glmnet(formula, data.filter(pl.col("fold") != 1), **options)
    assert_allclose(nested.out_of_fold()[1::4], inner.predict(data[1::4]), rtol=1e-5)
    table = nested.calibration(by="h", time=1 if cox else None).to_frame()
    assert table["weight"].sum() == len(rows)
    assert_allclose(table["observed"], table["expected"], atol=0.25)
    with pytest.raises(GlmpyError, match="keep=True"):
        pickle.loads(pickle.dumps(nested)).out_of_fold()


def test_a_quantile_is_judged_by_the_share_below_it(rows):
    fit = glmnet("y ~ z + h", rows, family=Quantile(0.8), lambdas=[0])
    assert_allclose(fit.calibration(rows, by="h").to_frame()["below"], 0.8, atol=0.03)


def test_gini_is_a_mean_over_pairs_of_rows(rows):
    fit = glmnet(
        "count ~ g + offset(log(exposure))", rows, family="poisson", weights="w", nlambda=4
    )
    w, y, exposure = rows.select("w", "count", "exposure").to_numpy().T
    for rate, found in zip(fit.predict(rows, offset=0).T, fit.assess(rows)["gini"], strict=True):
        order = np.sign(np.subtract.outer(rate, rate).round(10))
        expected = (w * y) @ order @ (w * exposure) / (w @ y) / (w @ exposure)
        assert found == pytest.approx(expected, abs=1e-12)


def test_what_has_no_meaning_is_refused(rows):
    fit = glmnet("y ~ z", rows, lambdas=[S])
    cox = glmnet("Surv(time, died) ~ z", rows, family="cox", lambdas=[S])
    shuffled = rows.lazy().unique("x")
    refused = {
        "needs newdata": fit.calibration,
        "takes no time": lambda: fit.calibration(rows, time=1),
        "needs time=": lambda: cox.calibration(rows),
        "past the fit's last": lambda: cox.calibration(rows, time=1e3),
        "no column 'q'": lambda: fit.calibration(rows, by="q"),
        "bins": lambda: fit.calibration(rows, bins=0),
        "times= needs a Cox": lambda: fit.assess(rows, times=1),
        "fixed row order": lambda: cv_glmnet("y ~ z", shuffled, keep=True).calibration(by="h"),
    }
    for message, call in refused.items():
        with pytest.raises(GlmpyError, match=message):
            call()


def test_names_and_levels_stay_text_in_html(rows):
    data = rows.select("y", pl.col("g").replace({"a": "<i>&", "e": "<b>"}).alias("<u>"))
    fit = glmnet("y ~ .", data, lambdas=[S])
    for report in (fit.effects(), fit.calibration(data, by="<u>")):
        cells = [cell.text for cell in ElementTree.fromstring(report._repr_html_()).iter("td")]
        assert "<i>&" in cells
