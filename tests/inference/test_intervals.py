"""Prediction intervals, against the quantiles of the predictions that keep=True holds."""

import pickle

import numpy as np
import polars as pl
import pytest

import glmpy
from glmpy import DataWarning, GlmpyError, cv_glmnet, datasets, families
from glmpy.inference import held_out

PEOPLE = datasets.load_doctor_visits().drop_nulls()
FORMULA = "visits ~ bs(age, df=4) + health + coinsurance + offset(log(years))"
QUICK = {"alpha": [0, 1], "nfolds": 4, "nlambda": 20}


@pytest.mark.parametrize(
    ("family", "power", "s", "options"),
    [
        ("gaussian", 0, "min", {"adaptive": True}),
        ("gaussian", 0, "1se", {"relax": True, "formula": "visits ~ age + income + years"}),
        ("poisson", 1, "sparsest", {"groups": np.arange(len(PEOPLE)) // 9}),
        (families.Tweedie(1.5), 1.5, "min", {}),
        (families.Quantile(0.7, 0.5), 0, "min", {}),
        ("gaussian", 0, "min", {"alpha": 1, "penalty": "mcp"}),
        ("poisson", 1, "min", {"formula": "visits ~ fuse(age) + pool(family_size)"}),
    ],
)
def test_each_end_is_a_quantile_of_the_out_of_fold_pearson_residuals(family, power, s, options):
    options = {"formula": FORMULA, "data": PEOPLE, "family": family, **QUICK, **options}
    cv, held = cv_glmnet(**options), cv_glmnet(keep=True, **options).out_of_fold(s)
    residuals = (PEOPLE["visits"].to_numpy() - held) / held ** (power / 2)
    mean, lower, upper = cv.predict_interval(PEOPLE, 0.8, s).to_numpy().T
    assert mean == pytest.approx(cv.predict(PEOPLE, s))
    for end, tail in ((lower, 0.1), (upper, 0.9)):
        quantile = np.median((end - mean) / mean ** (power / 2))
        below, through = (np.mean(residuals < quantile + tie) for tie in (-1e-6, 1e-6))
        assert below - 0.002 < tail < through + 0.002
    assert (cv.predict_interval(PEOPLE, 0.998, s)["lower"].min() == 0) == (power > 0)


def test_weights_count_as_copies_of_rows():
    rows = PEOPLE.with_columns(w=np.arange(len(PEOPLE)) % 3, fold=np.arange(len(PEOPLE)) % 4)
    copies = rows[np.repeat(np.arange(len(rows)), rows["w"])]
    options = {"alpha": 1, "foldid": "fold", "lambdas": [0.1]}
    weighted = cv_glmnet("log1p(visits) ~ age + income", rows, weights="w", **options)
    copied = cv_glmnet("log1p(visits) ~ age + income", copies, **options)
    expected = copied.predict_interval(rows, 0.5).to_numpy()
    assert weighted.predict_interval(rows, 0.5).to_numpy() == pytest.approx(expected, abs=0.01)


def test_a_saved_fit_holds_each_rule_s_quantiles(tmp_path):
    cv = cv_glmnet(FORMULA, PEOPLE, family="poisson", **QUICK)
    cv.save(path := tmp_path / "fit.glmpy")
    live = cv_glmnet(FORMULA, PEOPLE, family="poisson", **QUICK)
    for saved in (glmpy.load(path), pickle.loads(pickle.dumps(cv))):
        for s in ("min", "1se", "sparsest"):
            expected = live.predict_interval(PEOPLE, 0.73, s).to_numpy()
            assert saved.predict_interval(PEOPLE, 0.73, s).to_numpy() == pytest.approx(
                expected, 1e-3
            )
    other = cv.fit.lambdas[1] * 1.01
    with pytest.raises(GlmpyError, match="needs the training data"):
        glmpy.load(path).predict_interval(PEOPLE, s=other)
    with pytest.warns(DataWarning, match="deals the rows afresh"):
        afresh = glmpy.load(path, PEOPLE).predict_interval(PEOPLE, s=other)
    expected = cv.predict_interval(PEOPLE, s=other).to_numpy()
    assert afresh.to_numpy() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_stream_gives_what_memory_does_even_when_its_residuals_are_thinned(family, monkeypatch):
    options = {"family": family, "alpha": 1, "nfolds": 3, "nlambda": 5}
    expected = cv_glmnet("visits ~ .", PEOPLE, **options).predict_interval(PEOPLE, 0.8).to_numpy()
    cv = cv_glmnet("visits ~ .", PEOPLE.lazy(), memory_limit=200_000, **options)
    monkeypatch.setattr(held_out, "_MOST_HELD", 1000)
    monkeypatch.setattr(held_out, "_THINNED", 900)
    assert cv.passes
    assert cv.predict_interval(PEOPLE.lazy(), 0.8).to_numpy() == pytest.approx(expected, abs=0.3)
    assert (
        pickle.loads(pickle.dumps(cv)).predict_interval(PEOPLE).equals(cv.predict_interval(PEOPLE))
    )


@pytest.mark.parametrize("fate", ["kept", "changed", "removed"])
def test_a_tuned_stream_is_saved_with_its_intervals_while_its_file_is_the_same(fate, tmp_path):
    file, options = tmp_path / "people.parquet", {"alpha": 1, "nfolds": 3, "nlambda": 5}
    PEOPLE.write_parquet(file)
    cv = cv_glmnet("visits ~ .", pl.scan_parquet(file), memory_limit=200_000, **options)
    if fate == "changed":
        PEOPLE.with_columns(pl.col("visits") * 2).write_parquet(file)
    elif fate == "removed":
        file.unlink()
    cv.save(tmp_path / "cv.glmpy")
    saved = glmpy.load(tmp_path / "cv.glmpy")
    assert cv.passes and saved.predict(PEOPLE) == pytest.approx(cv.predict(PEOPLE))
    if fate == "kept":
        wanted = cv_glmnet("visits ~ .", PEOPLE, **options).predict_interval(PEOPLE).to_numpy()
        assert saved.predict_interval(PEOPLE).to_numpy() == pytest.approx(wanted, abs=0.01)
    else:
        with pytest.raises(GlmpyError, match="needs the training data"):
            saved.predict_interval(PEOPLE)


def test_awkward_rows_and_levels():
    cv = cv_glmnet(FORMULA, PEOPLE[:80], family="poisson", **QUICK)
    rows = PEOPLE[:2].with_columns(age=pl.Series([None, 30.0]), years=pl.Series([1.0, 0.0]))
    assert cv.predict_interval(rows).fill_nan(None).rows() == [(None,) * 3, (0, 0, 0)]
    with pytest.warns(DataWarning, match="too few for level=0.99"):
        cv.predict_interval(PEOPLE[:2], 0.99)
    for options, cause in (({"level": 1}, "level must be"), ({"s": [1, 2]}, "one lambda")):
        with pytest.raises(GlmpyError, match=cause):
            cv.predict_interval(rows, **options)
    with pytest.raises(GlmpyError, match=r"one numeric response.*binomial"):
        cv_glmnet("sex ~ age", PEOPLE, family="binomial", **QUICK).predict_interval(rows)
