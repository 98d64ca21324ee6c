"""Every term of the formula language, exported, against `predict` on awkward rows."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal
from functools import cache

import numpy as np
import polars as pl
import pytest
from engines import ENGINES, assert_agrees
from hypothesis import given, settings
from hypothesis import strategies as st

import glmpy
from glmpy.export.functions import FUNCTIONS
from glmpy.formula.functions import ELEMENTWISE

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
LAMBDA = 0.01


@cache
def rows(new):
    """New rows reach further, and have infinities and levels that the fit never saw."""
    rng, n = np.random.default_rng(new), 150
    reach, hours = 1 + 2 * new, rng.integers(-20_000, 20_000, n).tolist()
    moments = [dt.datetime(2020, 6, 1, 9) + dt.timedelta(hours=h * (h % 5 > 0)) for h in hours]
    frame = pl.DataFrame(
        {
            "x": rng.normal(size=n) * reach,
            "z": rng.integers(-10 * reach, 10 * reach, n) / 10,
            "p": rng.uniform(0.05 - 0.2 * new, 0.95 + 0.2 * new, n),
            "i": pl.Series(rng.integers(-3 * reach, 4 * reach, n), dtype=pl.Int32),
            "j": pl.Series(rng.choice([49, 98, 100, 1000, 2**31 - 1], n), dtype=pl.Int32),
            "key": 2**53 + rng.integers(0, 4 + new, n),
            "f": np.float32(rng.choice([0.1, 0.2, 0.3, 0.7], n)),
            "cost": [Decimal(int(k)) / 100 for k in rng.integers(1, 999, n)],
            "b": rng.random(n) < 0.4,
            "g": rng.choice(list("abcd") + ["new"] * new, n),
            "h": rng.choice(list("auv") + ["novel"] * new, n),
            "e": pl.Series(rng.choice(["lo", "mid", "hi"], n), dtype=pl.Enum(["lo", "mid", "hi"])),
            "s": rng.choice(["1.5", " 2", "-3e1"] + ["many"] * new, n),
            "day": [
                dt.date(2020, 5, 30) + dt.timedelta(int(k)) for k in rng.integers(0, 4 + new, n)
            ],
            "at": moments,
            "clock": [moment.time().replace(microsecond=250) for moment in moments],
        }
    ).with_columns(
        zoned=pl.col("at").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        wait=pl.col("at") - dt.datetime(2020, 1, 1),
    )
    gaps = (pl.when(pl.Series(rng.random(n) > 0.03)).then(pl.col(name)) for name in frame.columns)
    frame = frame.select(gaps).with_columns(y=rng.normal(size=n))
    for row, value in enumerate([np.nan, np.inf, -np.inf, 0.0] if new else []):
        frame[row, "x"] = value
    return frame


@cache
def fitted(terms, na_action):
    return glmpy.glmnet(f"y ~ {terms}", rows(False), alpha=0, lambdas=[LAMBDA], na_action=na_action)


def check(engine, terms, na_action):
    assert_agrees(engine, fitted(terms, na_action), rows(True), LAMBDA)


TERMS = [
    "x + i + b + f + cost + day + at + clock + g + e",
    "0 + b + x:g + b:z",
    "g * h + g:h:e",
    "g:h + x:z:e",
    "bs(x, df=6) + ns(z, df=3) + rcs(p, 4)",
    "bs(x, knots=c(0, 0, 1), degree=2, intercept=TRUE) + bs(i, degree=1, df=3) + ns(at, 3)",
    "poly(x, 6) + poly(z, 2, raw=TRUE) + scale(i) + center(p) + I(2 * poly(p, 2) + x)",
    "bs(x, df=4):g + ns(z, 2):poly(p, 2)",
    "C(g, contr.sum) * C(e, contr.poly) + C(h, contr.helmert):x",
    "C(g, contr.treatment(base='b')) * C(relevel(h, 'u'), contr.SAS) + C(e, contr.diff)",
    "factor(i) + factor(b) + factor(f) + factor(day) + factor(round(z)) + factor(hour(clock))",
    "factor(key) + factor(key - 1) + I(key > 9007199254740993) + I(key %% 2)"
    " + I(key %in% c(9007199254740993, 1))",
    "I(i / 2) + I(j / i ^ 0) + I(j * j) + I(j %/% 49) + I(i %% 3) + I(j * j > 5) + floor(j / 49)",
    "I(z %% 0.1) + I(z %/% 0.1) + I(x %% -0.7) + floor(log10(j)) + round(z * 5) + round(x, 1)",
    "I(f > 0.1) + I(f * 3 == 0.3) + I(f %in% c(0.2, 0.7)) + cut(f, c(0, 0.2, 0.3, 1))",
    "I(x > 0 & g != 'a') + I(!b | z <= 0.5) + I(g == h) + I(g %in% c('a', 'new')) + I(i %in% 1:3)",
    "ifelse(x > 0, log(x), -1) + ifelse(is.na(z), 0, z) + is.na(g) + is.finite(log(abs(i)))",
    "ifelse(is.na(z), 'none', ifelse(log(p) > -1, no='low', yes=g)) + is.na(x)",
    "cut(x, 4) + cut(z, c(-1, 0, 1), right=FALSE)"
    " + cut(p, quantile(p, c(0, 0.5, 1)), include.lowest=TRUE)",
    "cut(x, c(-Inf, 0, 1, Inf), labels=c('a', 'b', 'a')):g + cut(z, 3, labels=FALSE)",
    "interaction(g, h) + interaction(b, i > 0, round(z / 2, 1))"
    " + interaction(day, cut(p, 2), sep='_')",
    "as.numeric(s) + as.numeric(e) + as.numeric(factor(i)) + as.numeric(b) + as.numeric(day)",
    "I(x - mean(z)) + I(p / sd(i, na.rm=TRUE)) + pmax(x, z, median(p)) + np.clip(z, -0.5, p)",
    "year(at) + factor(month(at)) + hour(at) + factor(wday(day)) + I(clock >= '09:00:00.000250')",
    "I(at >= '2020-06-01 09:00') + I(day == '2020-06-01') + I(at - '2020-01-01')"
    " + I(zoned > '2020-06-01 18:00')",
    "log(p) + sqrt(p) + qlogis(p) + log(p, base=3) + I(1 / (i + 5)) + I(p ^ z) + I(p ^ -0.5)",
    "pmax(log(abs(z)), -3) + exp(-1 / abs(z)) + plogis(500 * x) + I(log(p) > -1) + I(z ^ 3)",
    "fuse(x) + fuse(i):g + fuse(e) + fuse(z, bins=4):fuse(p, bins=3) + fuse(day)",
    "x + pool(g, sd=0.5) + pool(h, e, sd=1) + pool(i, sd=0.3)",
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("na_action", ["drop", "impute"])
@pytest.mark.parametrize("terms", TERMS)
def test_a_term_is_exported_as_it_is_predicted(terms, na_action, engine):
    check(engine, terms, na_action)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("terms", ["wait", "hour(zoned) + wday(zoned)"])
def test_durations_and_zones_are_refused_only_by_sqlite(terms, engine):
    if engine != "sqlite":
        return check(engine, terms, "drop")
    with pytest.raises(glmpy.GlmpyError, match=r"SQLite has no .* the column '(wait|zoned)'"):
        check(engine, terms, "drop")


@pytest.mark.parametrize("name", ["x", "g", "day", "key", "at", "zoned", "b", "s"])
def test_a_column_of_nothing_but_nulls_has_no_type(name):
    terms = "x + g + day + I(key %% 2) + hour(at) + month(zoned) + b + as.numeric(s)"
    new = rows(True).with_columns(pl.lit(None).alias(name))
    assert_agrees("polars", fitted(terms, "impute"), new, LAMBDA)


@pytest.mark.parametrize("engine", ENGINES)
def test_columns_of_unknown_types_are_compared_as_they_are(engine):
    fit = fitted("I(g == h) + I(i != z)", "drop")
    outcome = replace(fit.spec.outcome, literal=True)
    as_in_format_1 = replace(fit.spec, kinds=None, storage=None, outcome=outcome)
    assert_agrees(engine, replace(fit, spec=as_in_format_1), rows(True), LAMBDA)


def test_only_functions_of_bits_have_no_export():
    of_bits = "bitwise_ _shift invert gcd lcm ldexp isnat nextafter spacing".split()  # noqa: SIM905
    lacking = ELEMENTWISE.keys() - FUNCTIONS.keys() - {"%in%"}
    assert not [name for name in lacking if not any(part in name for part in of_bits)]


@pytest.mark.parametrize("engine", ENGINES)
def test_each_function_has_numpys_values_and_domain(engine):
    ufuncs = [getattr(np, name[3:]) for name in FUNCTIONS if name.startswith("np.")]
    ufuncs = {u.__name__: u.nin for u in ufuncs if isinstance(u, np.ufunc)}
    calls = [f"np.{name}({', '.join(['z', 'i'][:count])})" for name, count in ufuncs.items()]
    # Where one has no value, it still leaves the others to be compared.
    guarded = [f"ifelse(is.finite({call}), np.cbrt({call}), 7)" for call in calls]
    check(engine, " + ".join(guarded), "drop")


def arithmetic(inner):
    one = st.sampled_from(
        ["abs({})", "sin({})", "tanh({})", "sqrt(abs({}))", "(-{})", "({} > 0.3)"]
    )
    two = st.sampled_from(["({} + {})", "({} * {})", "pmin({}, {})", "ifelse(b, {}, {})"])
    return st.builds(str.format, one, inner) | st.builds(str.format, two, inner, inner)


NUMBERS = st.recursive(st.sampled_from(["x", "z", "i", "cost", "b"]), arithmetic, max_leaves=3)
SHAPES = [
    "I({})",
    "scale({})",
    "ns({} + p, 3)",
    "bs({} + p, df=4)",
    "cut({} + p, 3)",
    "fuse({} + p, 4)",
]
FACTORS = st.sampled_from(["g", "e", "C(h, contr.sum)", "factor(i)", "b"])
VARIABLES = st.builds(str.format, st.sampled_from(SHAPES), NUMBERS) | FACTORS
PRODUCTS = st.lists(VARIABLES, min_size=1, max_size=2).map(":".join)


@pytest.mark.parametrize("engine", ENGINES)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    terms=st.lists(PRODUCTS, min_size=1, max_size=3),
    na_action=st.sampled_from(["drop", "impute"]),
    step=st.integers(1, 4),
)
def test_generated_formulas_at_any_sparsity(engine, terms, na_action, step):
    options = {"nlambda": 5, "lambda_min_ratio": 0.1, "alpha": 0.8, "na_action": na_action}
    fit = glmpy.glmnet(f"y ~ p + {' + '.join(terms)}", rows(False), **options)
    assert_agrees(engine, fit, rows(True), fit.lambdas[min(step, len(fit.lambdas) - 1)])
