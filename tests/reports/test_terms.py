"""The design, each term's part of the link, importance and effects."""

import pickle
import tracemalloc
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import glmpy
from glmpy import GlmpyError, cv_glmnet, glmnet

TERMS = "ns(x, df=3) + z + flag + g + z:h + g:h + fuse(age, bins=6)"
RESPONSES = {
    "gaussian": "y ~",
    "poisson": "count ~ offset(log(exposure)) +",
    "binomial": "won ~",
    "multinomial": "kind ~",
    "mgaussian": "cbind(y, count) ~",
    "cox": "Surv(time, died) ~",
}
S = 0.02


def fitted(formula, data, **options):
    return glmnet(formula, data, **{"alpha": 0.2, "lambdas": [S], "weights": "w"} | options)


def sd(values, w):
    return np.sqrt(np.average((values - np.average(values, weights=w)) ** 2, weights=w))


def by_output(frame):
    if "response" not in frame:
        return [frame]
    return frame.partition_by("response", include_key=False)


def check_parts(fit, data, w, **which):
    """Parts sum to the link, average 0, and have their importance as sd."""
    links = fit.predict(data, S, "link", **which).reshape(len(w), -1).T
    terms, importance = fit.predict(data, S, "terms", **which), fit.importance(S, **which)
    assert importance["importance"].is_sorted(descending=True)
    outputs = terms.partition_by("response") if len(links) > 1 else [terms]
    for link, parts in zip(links, outputs, strict=True):
        own = importance.filter(response=parts["response"][0]) if len(links) > 1 else importance
        assert_allclose(parts.drop("response", strict=False).to_numpy().sum(1), link, atol=1e-10)
        for term, size in own.select("term", "importance").rows():
            assert np.average(parts[term], weights=w) == pytest.approx(0, abs=1e-9)
            assert sd(parts[term].to_numpy(), w) == pytest.approx(size, abs=1e-7)


@pytest.mark.parametrize("family", RESPONSES)
def test_every_family_is_read_by_its_terms(rows, family):
    fit = fitted(f"{RESPONSES[family]} {TERMS}", rows, family=family)
    check_parts(fit, rows, rows["w"])
    effects = fit.effects(S).to_frame()
    if family in ("gaussian", "mgaussian"):
        assert effects["ratio"].null_count() == effects.height
    else:
        assert_allclose(effects["ratio"], np.exp(effects["effect"]))
    parts = by_output(fit.predict(rows, S, "terms"))
    for own, part in zip(by_output(effects), parts, strict=True):
        assert_allclose(own.group_by("term").agg(pl.sum("weight"))["weight"], 1)
        cells = rows.with_columns(level=pl.format("{}:{}", "g", "h"), effect=part["g:h"])
        expected = cells.group_by("level").agg(
            pl.mean("effect"), weight=pl.sum("w") / rows["w"].sum()
        )
        found = own.filter(term="g:h").select(expected.columns)
        assert_frame_equal(found, expected, check_row_order=False)


@pytest.mark.parametrize(
    "options", [{"intercept": False}, {"standardize": False}, {"exclude": ["z"]}, {"relax": True}]
)
def test_parts_follow_the_options(rows, options):
    which = {"gamma": 0.5} if "relax" in options else {}
    check_parts(
        fitted("y ~ bs(x) + z + age + g", rows, alpha=1, **options), rows, rows["w"], **which
    )


VARIABLES = [
    *("age", "z", "flag", "g", "grade", "log(x)", "bs(x, df=4)", "poly(z, 2)", "I(z / exposure)"),
    *("C(h, contr.sum)", "cut(age, 3)", "fuse(z, bins=4)", "fuse(grade)", "I(g == 'a')"),
    "ns(z * exposure, df=2)",
]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.sets(st.sampled_from(VARIABLES), min_size=1, max_size=3), min_size=1, max_size=3)
)
def test_any_formula_is_read_by_its_terms(rows, terms):
    fit = fitted("y ~ " + " + ".join(":".join(sorted(term)) for term in terms), rows, alpha=0)
    check_parts(fit, rows, rows["w"])
    effects = fit.effects(S).to_frame()
    assert effects["effect"].is_finite().all(ignore_nulls=False)
    assert not effects.select("term", "level", "x").is_duplicated().any()
    for (term,), own in effects.group_by("term"):
        assert own["weight"].sum() == pytest.approx(1)
        if own["x"].null_count():  # with no numbers there is no rounding to points
            size = fit.importance(S).filter(term=term)["importance"].item()
            assert np.sqrt(own["weight"] @ own["effect"] ** 2) == pytest.approx(size, abs=1e-7)


@pytest.mark.parametrize(
    "term", ["x", "log(x)", "bs(x, df=5)", "fuse(x)", "I(x > 2)", "ns(x, 2):h"]
)
def test_a_curve_is_what_predict_gives_at_its_points(rows, term):
    fit = fitted(f"y ~ {term}", rows.with_columns(pl.col("y") + pl.col("x").log()))
    curve = fit.effects(S).to_frame()
    parts = fit.predict(curve.select("x", h="level"), S, "terms")
    assert_allclose(curve["effect"], parts[term], atol=1e-10)
    assert curve["x"].max() == rows.filter(pl.col("w") > 0)["x"].max()


def test_a_second_input_is_held_at_the_value_that_the_level_names(rows):
    fit = fitted("y ~ bs(age):z", rows)
    curves = fit.effects(S).to_frame()
    points = curves.select(age="x", z=pl.col("level").str.strip_prefix("z=").cast(float))
    assert points["z"].n_unique() == 3
    assert_allclose(curves["effect"], fit.predict(points, S, "terms")["bs(age):z"], atol=1e-10)


@pytest.mark.parametrize("term", ["age", "ns(age, df=3)"])
def test_whole_numbers_each_have_their_own_weight(rows, term):
    curve = fitted(f"y ~ {term}", rows).effects(S).to_frame()
    weights = np.bincount(rows["age"], rows["w"]) / rows["w"].sum()
    assert_allclose(curve["weight"], weights[curve["x"].cast(int)])
    assert curve["weight"].sum() == pytest.approx(1)


def test_only_the_cells_that_occur_are_reported(rows):
    some = rows.filter(~((pl.col("g") < "c") & (pl.col("h") == "v")))
    fit = fitted("y ~ g:h + g:h:z + fuse(age, bins=3):g:h", some, alpha=0)
    check_parts(fit, some, some["w"])
    cells = fit.effects(terms="g:h:z").to_frame()
    assert cells["level"].n_unique() == 13
    points = cells.select(pl.col("level").str.split(":").list.to_struct(fields=["g", "h"]), z="x")
    parts = fit.predict(points.unnest("level").with_columns(age=30), S, "terms")
    assert_allclose(cells["effect"], parts["g:h:z"], atol=1e-10)


def test_bands_are_merged_where_the_fit_has_no_jump():
    x = np.arange(1, 11).repeat(10)
    grade = pl.Series(np.array(list("abcdefghij"))[x - 1], dtype=pl.Enum(list("abcdefghij")))
    data = pl.DataFrame({"y": 1.0 * (x > 3), "x": x, "grade": grade})
    for term, levels in (("x", ["(-Inf, 3.5]", "(3.5, Inf]"]), ("grade", ["a to c", "d to j"])):
        bands = glmnet(f"y ~ fuse({term})", data, lambdas=[0.01]).effects().to_frame()
        assert bands.select("level", "weight").rows() == list(zip(levels, [0.3, 0.7], strict=True))


def test_gaps_dates_and_undefined_points(rows):
    days = [date(2020, 1, 1) + timedelta(int(age)) for age in rows["age"]]
    gappy = rows.with_columns(
        *(pl.when(pl.col("exposure") > 0.5).then(name) for name in ("x", "z", "g")),
        day=pl.Series(days),
        signed=pl.col("age") % 2 * 2 - 1,
    )
    formula = "y ~ z + bs(x) + is.na(x) + g + ns(day, df=2) + I(1 / signed)"
    fit = fitted(formula, gappy, na_action="impute", alpha=0)
    check_parts(fit, gappy, rows["w"])
    effects, lacking = fit.effects(S).to_frame(), rows.filter(pl.col("exposure") <= 0.5)["w"].sum()
    assert_allclose(effects.group_by("term").agg(pl.sum("weight"))["weight"], 1)
    for place in ({"level": "(missing)"}, {"term": "is.na(x)", "x": 1}):
        assert effects.filter(**place)["weight"].item() == pytest.approx(lacking / rows["w"].sum())
    assert effects.filter(pl.col("effect").is_null())["x"].to_list() == [0]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_a_matrix_is_read_as_a_frame_is(rows, form):
    X = rows.select("age", "flag", pl.col("z").clip(0), minus=-pl.col("x").floor()).to_numpy()
    frame, w = pl.DataFrame(X, schema=[f"x{j}" for j in range(4)]), rows["w"].to_numpy()
    fit, other = (
        fitted(data, rows["y"], weights=w, alpha=0, tol=1e-10) for data in (form(X), frame)
    )
    check_parts(fit, form(X), w)
    assert_frame_equal(fit.effects().to_frame(), other.effects().to_frame())
    assert_frame_equal(fit.model_matrix(form(X)), frame)


@pytest.mark.filterwarnings("ignore:.*never saw")
@pytest.mark.parametrize("copies", [1, 40])
def test_the_model_matrix_times_the_coefficients_is_the_link(rows, copies):
    fit = fitted(f"y ~ {TERMS} + offset(exposure)", rows, alpha=0)
    new = pl.concat([rows] * copies).with_columns(pl.col("g").replace({"a": "new", "b": None}))
    link = fit.predict(new, S, "link", offset=0)
    dense, sparse = (fit.model_matrix(new.drop("exposure"), sparse=flag) for flag in (False, True))
    assert dense.columns == fit.feature_names
    assert isinstance(sparse, scipy.sparse.csc_array)
    for matrix in (dense.to_numpy(), sparse):
        assert_allclose(matrix @ fit.beta[:, 0] + fit.intercepts, link, atol=1e-10)
    assert_allclose(fit.predict(new, S, "terms", offset=0).to_numpy().sum(1), link, atol=1e-10)


def test_a_stream_is_read_as_rows_in_memory_are(rows, tmp_path):
    formula = "count ~ bs(x, knots=c(1), Boundary.knots=c(0, 30)) + age + z:h + g:h + log(x):z"
    tall, options = pl.concat([rows] * 5).sort("x"), {"family": "poisson", "tol": 1e-10}
    tall.write_parquet(tmp_path / "rows")
    lazy = pl.scan_parquet(tmp_path / "rows")
    fit, stream = (
        fitted(formula, tall, **options),
        fitted(formula, lazy, memory_limit=10**6, **options),
    )
    assert stream.passes
    assert_frame_equal(stream.effects().to_frame(), fit.effects().to_frame(), abs_tol=1e-6)
    assert_frame_equal(stream.importance(), fit.importance())
    assert_frame_equal(
        stream.predict(lazy, S, "terms"), fit.predict(tall, S, "terms"), abs_tol=1e-6
    )
    stream.save(tmp_path / "fit")
    with pytest.raises(GlmpyError, match="has changed"):
        glmpy.load(tmp_path / "fit", lazy.with_columns(pl.col("age") + 1)).effects()


def test_a_saved_model_asks_for_rows_only_where_it_needs_them(rows, tmp_path):
    cv = cv_glmnet(f"y ~ {TERMS}", rows, alpha=0.5, nfolds=3, nlambda=10, weights="w")
    cv.save(tmp_path / "fit")
    for bare in (glmpy.load(tmp_path / "fit"), pickle.loads(pickle.dumps(cv))):
        assert str(bare.summary()) == str(cv.summary())
        assert_frame_equal(bare.importance(), cv.importance())
        assert_frame_equal(bare.effects(terms="g").to_frame(), cv.effects(terms="g").to_frame())
        assert_frame_equal(bare.predict(rows, type="terms"), cv.predict(rows, type="terms"))
        with pytest.raises(GlmpyError, match="The effect of z needs the training data"):
            bare.effects(terms="z")
    whole = glmpy.load(tmp_path / "fit", rows.to_pandas())
    assert_frame_equal(whole.effects("1se").to_frame(), cv.effects("1se").to_frame())


def test_a_file_of_format_1_is_read_by_its_terms():
    birds, saved = glmpy.datasets.load_penguins().drop_nulls(), Path(__file__).parents[1] / "saved"
    fit = glmpy.load(saved / "splines.glmpy", birds)
    check_parts(fit, birds, np.ones(len(birds)))
    weights = fit.effects(S, terms="sex").to_frame()["weight"]
    assert_allclose(weights, [165 / 333, 168 / 333])
    assert "Non-zero terms" in str(glmpy.load(saved / "tuned.glmpy").summary())


def test_terms_are_chosen_by_name_and_one_lambda_is_needed(rows):
    fit = glmnet("y ~ ns(x, df=3) + z", rows, nlambda=3)
    assert fit.effects(fit.lambda_max).to_frame().is_empty()
    assert "no term" in str(fit.effects(fit.lambda_max))
    zero = fit.effects(fit.lambda_max, terms=["ns(x,df=3)"]).to_frame()
    assert zero.select("term", "effect").unique().rows() == [("ns(x, df=3)", 0)]
    with pytest.raises(GlmpyError, match="no term 'x'"):
        fit.effects(0.1, terms="x")
    for report in (fit.effects, fit.importance, lambda: fit.predict(rows, type="terms")):
        with pytest.raises(GlmpyError, match="needs one lambda"):
            report()


def test_a_factor_of_many_levels_takes_a_line_and_little_memory():
    rng, n, levels = np.random.default_rng(0), 20_000, 5000
    g = np.arange(n) % levels
    data = pl.DataFrame({"g": g, "x": rng.normal(size=n), "y": g % 7 + rng.normal(size=n)})
    cv = cv_glmnet("y ~ factor(g) + x", data, alpha=0, nfolds=2, lambdas=[9, 3, 1, 0.1, 0.001])
    tracemalloc.start()
    texts = [str(cv.summary()), str(cv.effects()), str(cv.calibration(data, by=g.astype(str)))]
    cv.predict(data, type="terms"), cv.model_matrix(data, sparse=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(len(text.splitlines()) for text in texts) < 40
    assert peak < 8 * n * levels / 50


def test_a_term_may_have_more_possible_cells_than_integers_can_number():
    rng = np.random.default_rng(0)
    codes = {name: [f"{name}{k}" for k in rng.permutation(300).repeat(2)] for name in "abcdefgh"}
    frame = pl.DataFrame(codes | {"y": rng.normal(size=600)})
    fit = glmnet("y ~ " + ":".join(codes), frame, lambdas=[0.01])
    found = fit.effects(0.01).to_frame()
    cells = frame.select(pl.concat_str(list(codes), separator=":")).to_series()
    wanted = fit.predict(frame, 0.01) - frame["y"].mean()
    assert found.height == 300
    exported = frame.select(fit.to_expr(0.01)).to_series()
    np.testing.assert_allclose(exported, fit.predict(frame, 0.01), atol=1e-9)
    np.testing.assert_allclose(
        cells.replace_strict(found["level"], found["effect"]), wanted, atol=1e-9
    )


@pytest.mark.parametrize("term", ["day", "ns(day, df=2)"])
def test_curves_along_dates_print_and_plot_dates(term):
    days = pl.int_range(18262, 20262, 20, eager=True)
    frame = pl.DataFrame({"day": days.cast(pl.Date), "y": days.sqrt()})
    effects = glmnet(f"y ~ {term}", frame, lambdas=[0.01]).effects(0.01)
    assert "2020-01-01" in str(effects)
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    effects.plot(ax)
    assert "2022" in [tick.get_text() for tick in ax.get_xticklabels()]
