"""An expression means what it does in R or in Polars, or is refused with the right spelling."""

import datetime as dt
import json
import operator
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmpy
from glmpy import DataWarning, GlmpyError, glmnet
from glmpy.design import Reading, read_data
from glmpy.formula.evaluate import Scope
from glmpy.frames.tables import FrameTable
from glmpy.saving.spec import read_spec, write_spec

R = json.loads((Path(__file__).parents[1] / "r_results" / "terms.json").read_text())
FRAME = pl.DataFrame(R["data"], strict=False).with_columns(y=pl.col("x").sin())
OPERATORS = {"==": operator.eq, "!=": operator.ne, ">": operator.gt, "<=": operator.le}


def read(terms, frame=FRAME, **options):
    frame = pl.DataFrame(frame).with_columns(y=pl.int_range(pl.len()) * 1.0)
    return read_data(f"y ~ {terms}", frame, Reading("numeric", **options))


def matrix(terms, frame=FRAME, **options):
    return read(terms, frame, **options).design.to_array()


def column(term, frame, **options):
    return matrix(term, frame, **options)[:, 0].tolist()


def reloaded(spec, functions=None):
    return read_spec(json.loads(json.dumps(write_spec(spec))), functions)


@pytest.mark.parametrize("term", R["factors"])
def test_factors_have_rs_levels(term):
    levels, codes = R["factors"][term].values()
    data = read(term, intercept=False)
    assert list(data.spec.feature_names) == [f"{term}[{level}]" for level in levels]
    assert_array_equal(data.design.to_array(), np.eye(len(levels))[codes])
    alone = reloaded(data.spec).new_rows(FRAME[3:4]).design.to_array()
    assert_array_equal(alone, np.eye(len(levels))[codes[3:4]])


@pytest.mark.parametrize("term", R["numbers"])
def test_numbers_are_rs(term):
    expected = np.reshape(R["numbers"][term], (25, -1))
    data = read(term)
    assert_allclose(data.design.to_array()[:25], expected, rtol=1e-8, atol=1e-12)
    alone = reloaded(data.spec).new_rows(FRAME[3:4]).design.to_array()
    assert_allclose(alone, expected[3:4], rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("breaks", ["2", "quantile(x, c(0, 0.5, 1)), include.lowest=TRUE"])
def test_a_fold_learns_its_own_breaks_and_has_a_bin_for_every_row(breaks):
    x = np.arange(20.0)
    design = (
        read(f"cut(x, {breaks})", {"x": x}, intercept=False)
        .design_for((x > 0) & (x < 11))
        .to_array()
    )
    assert_array_equal(design, np.c_[x < 5.5, x > 5.5])


def test_contr_treatment_counts_levels_and_takes_a_base():
    for arguments, kept in {"3": "bc", "3, 2": "ac", "n=3, base=3": "ab", "'b'": "ac"}.items():
        names = read(f"C(g, contr.treatment({arguments}))").spec.feature_names
        assert "".join(name[-2] for name in names) == kept
    with pytest.raises(GlmpyError, match="number of levels"):
        read("C(g, contr.treatment(2))")


def test_relevel_orders_a_response():
    assert glmnet("relevel(h, 'v') ~ x", FRAME, family="binomial").classes.tolist() == ["v", "u"]


def test_as_numeric_parses_text_and_numbers_an_enum():
    assert column("as.numeric(s)", {"s": ["1.5", " 20", "-3"]}) == [1.5, 20, -3]
    grade = pl.Series(["hi", "lo", "hi"], dtype=pl.Enum(["lo", "mid", "hi"]))
    data = read("as.numeric(s)", {"s": grade})
    assert data.design.to_array()[:, 0].tolist() == [3, 1, 3]
    assert data.spec.new_rows({"s": ["mid"]}).design.to_array().item() == 2


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + x^2", r"Write I\(x\^2\)"),
        ("x**3", r"Write I\(x\*\*3\)"),
        ("g:log(k)^2", r"Write I\(log\(k\)\^2\)"),
        ("(x - 1)^2", r"Write I\(\(x - 1\)\^2\)"),
        ("(x + k^2)^2", r"Write I\(k\^2\)"),
        ("I(1 < x <= 3)", "Write 1 < x & x <= 3"),
        ("ifelse(k == x == few + 1, 1, 0)", r"Write k == x & x == few \+ 1"),
        ("pmax(x, k, na.rm=TRUE)", r"ifelse\(is.na"),
        ("log(k, na.rm=TRUE)", "na.rm"),
        ("scale(x, na.rm=TRUE)", "na.rm"),
        ("I(x - mean(x, na.rm=FALSE))", "only be TRUE"),
        ("scale(x, scale=0)", "must not be 0"),
        ("round(x, 1.5)", "whole number"),
        ("poly(x, 2, raw='no')", "TRUE or FALSE"),
        ("bs(x, df=9, knots=50)", "df=4"),
        ("ns(x, 3, Boundary.knots=c(0, 99), lower_bound=5)", "not both"),
        ("factor(h, c('u', 'v'), levels=c('v', 'u'))", "twice"),
        ("Q('x', k=1)", "no function"),
        ("interaction(g, h, lex.order=TRUE)", "sep="),
        ("cut(x, 3, ordered_result=TRUE)", "The arguments are"),
        ("cut(x)", "The arguments are"),
        ("cut(whole, c(0, 5, 10))", "no bin.*whole is 0.*include.lowest"),
        ("cut(x, quantile(x, c(0, 0.5, 1)))", "no bin in 1 row"),
        ("cut(x, c(-Inf, 5, 5, Inf))", "must differ"),
        ("cut(x, 3, c('a', 'b'))", "3 bins"),
        ("relevel(g, 'z')", "not among the levels"),
        ("relevel(factor(k), 2)", "level or a position"),
        ("as.numeric(g)", "not a number"),
        ("rcs(x, 2)", "number of knots"),
        ("year(x)", "column of dates"),
    ],
)
def test_refusals_give_the_right_spelling(terms, message):
    with pytest.raises(GlmpyError, match=message):
        read(terms)


def test_a_power_of_dot_and_bracketed_comparisons_stand():
    assert column(".^2", {"x": [1.0, 2]}) == [1, 2]
    assert column("I((x > 1) == (x > 2))", {"x": [1.0, 2, 3]}) == [1, 0, 1]


@pytest.mark.parametrize("name", ["te", "lo2ss", "strptime", "mday", "nchar"])
def test_a_distant_name_gets_no_hint(name):
    with pytest.raises(GlmpyError, match="no function") as caught:
        read(f"{name}(x)")
    assert "Did you mean" not in str(caught.value)


GAPS = {"x": [1.0, None, 2, float("nan"), 9], "g": ["a", "b", None, "a", "b"]}


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("is.na(x)", [0, 1, 0, 1, 0]),
        ("np.isnan(log(x))", [0, 1, 0, 1, 0]),
        ("np.isfinite(x)", [1, 0, 1, 0, 1]),
        ("is.na(g)", [0, 0, 1, 0, 0]),
        ("ifelse(is.na(x), -1, x)", [1, -1, 2, -1, 9]),
        ("I(x - median(x, na.rm=TRUE))", [-1, 2, 0, 2, 7]),
    ],
)
def test_gaps_are_seen_before_imputation(term, expected):
    data = read(term, GAPS, na_action="impute")
    assert data.design.to_array()[:, 0].tolist() == expected
    assert data.spec.new_rows(GAPS).design.to_array()[:, 0].tolist() == expected


def test_rows_whose_gaps_the_formula_handles_are_kept():
    data = read("is.na(x) + ifelse(!is.na(x), log(x), 0)", GAPS)
    expected = [[0, 1, 0, 1, 0], np.log([1, 1, 2, 1, 9])]
    for rows in (data, data.spec.read({**GAPS, "y": range(5)}), data.spec.new_rows(GAPS)):
        assert_allclose(rows.design.to_array().T, expected)
    assert data.spec.new_rows(GAPS).missing is None
    with pytest.warns(DataWarning, match="Dropped 2"):
        read("is.na(x) + log(x)", GAPS)


def test_rows_of_weight_zero_shape_no_bins():
    frame = {"x": [0.0, 4, 6, 10, 99], "w": [1, 1, 1, 1, 0]}
    data = read("cut(x, 2)", frame, weights="w")
    assert list(data.spec.feature_names) == ["cut(x, 2)[(5,10]]"]
    assert data.design_for(np.arange(5) != 3).to_array()[:4, 0].tolist() == [0, 1, 1, 1]
    assert column("cut(x, c(-1, 5, 10))", frame, weights="w")[:4] == [0, 0, 1, 1]


def test_coefficients_have_distinct_names():
    frame = FRAME.select("y", "h", **{"(Intercept)": "x", "h[v]": "k", "log(k)": "few", "k": "k"})
    fit = glmnet("y ~ . + log(k)", frame, lambdas=[1e-4], penalty_factor={"(Intercept)": 0})
    names = ["h[v]", "`(Intercept)`", "`h[v]`", "`log(k)`", "k", "log(k)"]
    assert list(fit.feature_names) == names
    assert fit.coef(1e-4)["term"].is_unique().all()
    assert (np.array(fit.penalty_factor) == 0).tolist() == [0, 1, 0, 0, 0, 0]
    with pytest.raises(GlmpyError, match="Several coefficients"):
        read("g", {"g": ["a", None, "(missing)", "b"]}, na_action="impute")


def test_a_gap_in_a_cut_is_a_level_of_its_own():
    got = matrix("cut(x, c(0, 5, 10))", GAPS, na_action="impute")
    assert got.argmax(axis=1).tolist() == [0, 2, 0, 2, 1]


@pytest.mark.parametrize("symbol", OPERATORS)
def test_float32_compares_as_in_polars(symbol):
    frame = pl.DataFrame({"d": np.arange(10) / 10}).with_columns(s=pl.col("d").cast(pl.Float32))
    s, compare = pl.col("s"), OPERATORS[symbol]
    for text, expression in {
        f"s {symbol} 0.1": compare(s, 0.1),
        f"0.7 {symbol} s": compare(0.7, s),
        f"abs(-s) + 0.1 {symbol} 0.3": compare(s + 0.1, 0.3),
        f"s {symbol} d": compare(s, pl.col("d")),
        "s %in% c(0.1, 0.3)": (s == 0.1) | (s == 0.3),
    }.items():
        assert column(f"I({text})", frame) == frame.select(expression).to_series().to_list()


@pytest.mark.parametrize(
    ("dtype", "first"),
    [
        (pl.Int64, 2**53),
        (pl.Int64, -(2**62)),
        (pl.UInt64, 2**64 - 4),
        (pl.Int128, 2**100),
        (pl.Decimal(38, 0), 10**30),
        (pl.Decimal(38, 2), 2**60),
    ],
)
def test_long_keys_stay_distinct(dtype, first):
    keys = pl.Series([str(first + k) for k in range(3)]).cast(dtype)
    frame = pl.DataFrame({"a": keys, "b": keys.reverse()})
    for symbol, compare in OPERATORS.items():
        expected = [compare(k, 1) for k in range(3)]
        assert column(f"I(a {symbol} {first + 1})", frame) == expected
        assert column(f"I(a {symbol} b)", frame) == expected
    wanted = [first + 1, 7]  # noqa: F841
    for choices in ("wanted", f"c(7, {first + 1})"):
        spec = read_data(f"b ~ I(a %in% {choices})", frame, Reading("numeric")).spec
        assert reloaded(spec).new_rows(frame).design.to_array()[:, 0].tolist() == [0, 1, 0]


def test_a_long_key_may_be_written_as_arithmetic():
    assert column("I(a == 2^60 + 1)", {"a": [2**60, 2**60 + 1]}) == [0, 1]


MOMENTS = pl.Series(
    [dt.datetime(2020, 5, 31, 23, 30), dt.datetime(2020, 6, 1), dt.datetime(2021, 1, 2, 9)]
)


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns"), "Asia/Tokyo"])
def test_dates_compare_with_iso_strings_and_have_parts(dtype):
    zoned = isinstance(dtype, str)
    frame = {"d": MOMENTS.dt.replace_time_zone(dtype) if zoned else MOMENTS.cast(dtype)}
    assert column("I(d > '2020-06-01')", frame) == [0, 0, 1]
    assert column("I('2020-06-01' == d)", frame) == [0, 1, 0]
    assert column("I(d + 1 <= '2020-06-02T00:00')", frame) == [1, 1, 0]
    assert column("I(d %in% c('2020-06-01', '1999-01-01'))", frame) == [0, 1, 0]
    assert matrix("year(d) + month(d) + wday(d) + hour(d)", frame).T.tolist() == [
        [2020, 2020, 2021],
        [5, 6, 1],
        [1, 2, 7],
        [0, 0, 0] if dtype == pl.Date else [23, 0, 9],
    ]
    for bare in ("d > 2020-06-01", "d > 1/6/2020", "d - 2020-06-01", "d > 20200601"):
        with pytest.raises(GlmpyError, match="in quotes"):
            read(f"I({bare})", frame)
    with pytest.raises(GlmpyError, match="ISO"):
        read("I(d > '01/06/2020')", frame)


def test_a_null_date_is_imputed_before_it_is_compared():
    spec = read("I(d > '2020-06-01')", {"d": MOMENTS}, na_action="impute").spec
    assert spec.new_rows({"d": [None]}).design.to_array().item() == 1


def test_times_compare_with_iso_strings():
    assert column("I(t >= '09:00')", {"t": MOMENTS.dt.time()}) == [1, 0, 1]
    with pytest.raises(GlmpyError, match="in quotes"):
        read("I(t > 9:30)", {"t": MOMENTS.dt.time()})


def test_new_rows_are_read_by_the_clocks_of_the_fit():
    tokyo = MOMENTS.dt.replace_time_zone("Asia/Tokyo")
    data = read("hour(d) + I(d >= '2020-06-01') + I(d == '2020-05-31T15:00Z')", {"d": tokyo})
    new = reloaded(data.spec).new_rows({"d": tokyo.dt.convert_time_zone("UTC")})
    assert new.design.to_array().T.tolist() == [[23, 0, 9], [0, 1, 1], [0, 1, 0]]


def test_measurements_with_a_unit_are_numbers_as_text():
    for unit in ("kg", " mg/dL", " °C"):
        with pytest.raises(GlmpyError, match="numbers as text, with a unit"):
            read("m", {"m": [f"{60 + k / 10:.1f}{unit}" for k in range(40)] * 5})
    stages = [f"{number}{letter}" for number in range(1, 9) for letter in "abcd"]
    for labels in ([f"{5 * k}mg" for k in range(1, 13)], stages):
        assert matrix("m", {"m": labels * 20}).shape[1] == len(labels)


def test_a_users_function_wins_over_a_newer_name_but_not_over_log(tmp_path):
    def cut(values):
        return 2 * values

    log, year = cut, 2020  # noqa: F841
    frame = FRAME.with_columns(d=pl.date(2000 + pl.col("k"), 1, 1))
    spec = read_data("y ~ cut(k) + log(k) + year(d)", frame, Reading("numeric")).spec
    k = FRAME["k"].to_numpy()
    for same in (spec, reloaded(spec, {"cut": cut, "year": cut})):
        assert_allclose(same.new_rows(frame).design.to_array().T, [2 * k, np.log(k), 2000 + k])
    glmnet("y ~ cut(k)", frame).save(tmp_path / "fit")
    with pytest.raises(GlmpyError, match="your function 'cut'"):
        glmpy.load(tmp_path / "fit")


def test_a_lenient_scope_flags_bad_rows_and_lets_no_exposure_through():
    spec = read("log(x) + offset(log(k))", {"x": [1, 2], "k": [1, 2]}).spec
    table = FrameTable.of({"x": [1.0, -1, 2, 3, np.inf], "k": [1, 1, 0, -1, 1]})
    scope = Scope(table, {}, {}, lenient=True)
    with pytest.warns(DataWarning, match="not finite in 1 row"):
        scope.numbers(spec.pieces[0].variables[0].node)
        assert scope.offset(spec.roles.offsets[0])[2] == -np.inf
    assert scope.missing.tolist() == [False, True, False, True, True]
