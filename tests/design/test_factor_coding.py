"""What a factor's columns span, how its levels are matched, and what an unseen level gets."""

import datetime as dt
import json
import tracemalloc
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import glmpy
from glmpy import DataWarning, GlmpyError, glmnet
from glmpy.design import Reading, read_data
from glmpy.saving.spec import with_level_weights

N = 120
RNG = np.random.default_rng(0)
K = RNG.choice(3, N, p=[0.6, 0.3, 0.1])
D = pl.DataFrame(
    {
        "g": np.array(["a", "b", "c"])[K],
        "h": RNG.choice(["u", "v"], N),
        "x": RNG.normal(size=N),
        "w": RNG.uniform(0.5, 3, N),
        "y": K**2 + RNG.normal(size=N),
    }
)


def plain(*args, **options):
    return glmnet(*args, lambdas=[0], tol=1e-9, **options)


def test_terms_span_what_they_do_in_r():
    stored = json.loads((Path(__file__).parents[1] / "r_results" / "margins.json").read_text())
    frame, wrong = pl.DataFrame(stored["data"]), []
    for space in stored["spaces"]:
        data = read_data(space["formula"], frame, Reading("numeric"))
        X = np.hstack([np.ones((frame.height, int(data.spec.intercept))), data.design.to_array()])
        beta, _, rank, _ = np.linalg.lstsq(X, frame["y"].to_numpy(), rcond=1e-9)
        if rank != space["rank"] or not np.allclose((X @ beta)[:4], space["fitted"], atol=1e-6):
            wrong.append(space["formula"])
    assert len(stored["spaces"]) > 100
    assert not wrong


def test_a_boolean_under_a_dot_stands_in_for_the_intercept():
    frame = D.select("y", "x", b=pl.col("h") == "u", w="w")
    assert plain("y ~ . - 1", frame).feature_names == ["x", "b[False]", "b[True]", "w"]
    assert plain(frame.drop("y"), frame["y"], intercept=False).feature_names == ["x", "b", "w"]


@pytest.mark.parametrize("copies", [1, 30_000])
@pytest.mark.parametrize(
    "terms",
    ["g", "g*x", "h:g + g:x", "C(g, contr.sum)*h", "C(g, contr.treatment)*x", "g - 1"],
)
def test_an_unseen_level_gets_the_weighted_mean_effect(terms, copies):
    fit = glmnet(f"y ~ {terms}", D, weights="w", lambdas=[0.05, 0.01])
    known = fit.predict({"g": ["a", "b", "c"], "h": ["v"] * 3, "x": [2.0] * 3})
    new = pl.DataFrame({"g": ["new", "b", "other"] * copies}).with_columns(h=pl.lit("v"), x=2.0)
    with pytest.warns(DataWarning, match=f"'new', 'other', in {2 * copies:,} of"):
        got = fit.predict(new)
    mean = np.average(known, axis=0, weights=np.bincount(K, D["w"]))
    assert_allclose(got[-3:], [mean, known[1], mean], atol=1e-10)


@pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
def test_two_unseen_levels_and_a_first_null_in_assess_and_after_saving(tmp_path):
    plain("y ~ g*h", D, na_action="impute").save(tmp_path / "fit")
    fit = glmpy.load(tmp_path / "fit")
    shares = [D[name].value_counts(normalize=True) for name in "gh"]
    cells = shares[0].join(shares[1], how="cross")
    mean = fit.predict(cells, 0) @ (cells["proportion"] * cells["proportion_right"]).to_numpy()
    new = {"g": ["new", None], "h": [None, "new"], "y": [0.0, 0.0]}
    assert_allclose(fit.predict(new, 0), mean)
    assert fit.assess(new, 0)["mse"].item() == pytest.approx(mean**2)


@pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
def test_unseen_levels_of_a_large_factor_stay_sparse():
    k = np.arange(10_000) % 5000
    fit = glmnet("y ~ factor(k)", {"k": k, "y": np.sin(k)}, alpha=0, lambdas=[1.0])
    tracemalloc.start()
    got = fit.predict({"k": np.full(50_000, -1)}, 1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # dense, it would take 2e9
    assert_allclose(got, np.sin(k).mean(), atol=1e-6)


@pytest.mark.parametrize("terms", ["g*x", "h + C(g, contr.helmert)", "C(g, contr.SAS)"])
def test_level_weights_follow_from_the_means_of_the_columns(terms):
    fit = plain(f"y ~ {terms}", D, weights="w")
    factor = with_level_weights(fit.spec, fit.training.mean).pieces[-1].variables[0]
    assert_allclose(factor.weights, np.bincount(K, D["w"]) / D["w"].sum())


DAYS = [dt.datetime(2020, 6, day) for day in (1, 2, 3)]
NOONS = pd.to_datetime(DAYS, utc=True) + pd.Timedelta(hours=12)
LONG = [2**60, 2**60 + 1, 2**60 + 2]
SAME_VALUES = {
    "whole": [
        pl.Series([1, 2, 30]),
        np.array([1.0, 2, 30]),
        pd.Categorical([1, 2, 30]),
        pd.Categorical([1.0, 2.0, 30.0]),
        pa.array([1, 2, 30]).dictionary_encode(),
        pl.Series([1, 2, 30]).cast(pl.Decimal(10, 2)),
    ],
    "fractions": [
        np.array([0.1, 0.2, 0.3]),
        np.array([0.1, 0.2, 0.3], np.float32),
        pd.Categorical([0.1, 0.2, 0.3]),
        pl.Series([Decimal("0.1"), Decimal("0.2"), Decimal("0.3")]),
    ],
    "days": [
        pl.Series(DAYS),
        pl.Series(DAYS).cast(pl.Date),
        pd.Series(DAYS),
        pd.Categorical(DAYS),
        pa.array([day.date() for day in DAYS]),
    ],
    "instants": [
        pd.Series(NOONS),
        pd.Series(NOONS.tz_convert("Asia/Tokyo")),
        pd.Categorical(NOONS.tz_convert("Europe/Paris")),
        pl.Series(NOONS.to_pydatetime().tolist()).dt.convert_time_zone("America/New_York"),
    ],
    "long": [
        *(pl.Series(LONG).cast(t) for t in (pl.Int64, pl.UInt64, pl.Int128, pl.Decimal(38, 2))),
        pa.array(map(Decimal, LONG), pa.decimal256(50, 0)),
        pd.Categorical(LONG),
    ],
}


@pytest.mark.parametrize("kind", SAME_VALUES)
def test_levels_match_by_value(kind):
    for fitted in SAME_VALUES[kind]:
        fit = plain("y ~ factor(k)", {"k": fitted, "y": [1.0, 5.0, 2.0]})
        for new in SAME_VALUES[kind]:
            assert_allclose(fit.predict({"k": new}, 0), [1, 5, 2], atol=1e-6)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Int128, pl.Decimal(38, 0)])
def test_long_keys_stay_distinct_as_folds_groups_and_strata(dtype):
    frame = D.with_columns(key=pl.Series(K + 2**60).cast(dtype), e=True)
    options = {"alpha": 1, "lambdas": [1e3, 1e2]}
    assert len(glmpy.cv_glmnet("y ~ x", frame, foldid="key", **options).fold_labels) == 3
    grouped = glmpy.cv_glmnet("y ~ x", frame, groups="key", nfolds=3, **options)
    assert len(set(zip(grouped.foldid, K, strict=True))) == 3
    by_key, by_name = (
        plain(f"Surv(w, e) ~ x + strata({s})", frame, family="cox") for s in ("key", "g")
    )
    assert_allclose(by_key.beta, by_name.beta)


def test_an_arrow_dictionary_may_hold_a_null_and_differ_between_chunks():
    first = pa.DictionaryArray.from_arrays([0, 1, 2, None], ["b", None, "a"])
    second = pa.DictionaryArray.from_arrays([1, 0], ["c", "a"])
    table = pa.table({"g": pa.chunked_array([first, second]), "y": np.arange(6.0)})
    with pytest.warns(DataWarning, match="Dropped 2 of 6"):
        assert plain("y ~ g", table).feature_names == ["g[b]", "g[a]", "g[c]"]


def test_a_decimal_too_long_for_polars_is_named():
    big = pa.array([Decimal(10**45), Decimal(1)], pa.decimal256(50, 0))
    with pytest.raises(GlmpyError, match="'big'"):
        plain("y ~ big", pa.table({"big": big, "y": [1.0, 2.0]}))


@pytest.mark.parametrize("order", [[2, 1], [1, 0]])
def test_a_categorical_response_keeps_its_order(order):
    event = (D["y"] > 0.5).to_numpy()
    frame = D.to_pandas().assign(c=pd.Categorical.from_codes(event * 1, order))
    expected = plain(D.select("x"), event, family="binomial").beta
    for given in [("c ~ x", frame), ("c ~ x", pa.table(frame)), (frame[["x"]], frame["c"])]:
        fit = plain(*given, family="binomial")
        assert fit.classes.tolist() == order
        assert_allclose(fit.beta, expected)


@pytest.mark.parametrize("contrast", ["poly", "diff", "helmert"])
@pytest.mark.parametrize(
    "bands", [["0-5", "5-10", "10-15"], ["<18", "18 to 64", "65+"], ["week 2", "week 9", "week 10"]]
)
def test_ordered_contrasts_ask_for_the_order_of_bands(bands, contrast):
    data = {"band": bands * 4, "y": [1.0, 2, 4] * 4}
    with pytest.raises(GlmpyError, match="levels="):
        plain(f"y ~ C(band, contr.{contrast})", data)
    fit = plain(f"y ~ C(band, contr.diff, levels=c{tuple(bands)})", data)
    assert_allclose(fit.beta[:, 0], [1, 2], atol=1e-6)


@pytest.mark.parametrize("contrast", ["poly", "diff", "sum", "SAS"])
def test_missing_takes_no_place_in_an_order(contrast):
    gappy = D.with_columns(g=pl.when(pl.col("w") > 1).then("g"))
    whole = plain(f"y ~ C(g, contr.{contrast})", gappy, na_action="impute")
    known = plain(f"y ~ C(g, contr.{contrast})", gappy.drop_nulls())
    assert whole.feature_names == [*known.feature_names, f"C(g, contr.{contrast})[(missing)]"]
    assert_allclose(whole.beta[:-1], known.beta, atol=1e-6)
