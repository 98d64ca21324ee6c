"""Formulas give the columns that R's rules and plain NumPy give."""

import datetime as dt
import decimal
import time

import numpy as np
import polars as pl
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from glmpy.design import Reading, read_data
from glmpy.errors import GlmpyError

Y = np.array([1.0, 3.0, 2.0, 5.0, 4.0, 7.0])
X = np.array([1.0, 2.0, 3.0, 4.0, 6.0, 9.0])
Z = np.array([2, -1, 0, 3, 1, 2])
G = np.array(list("bacabc"))
H = np.array(list("uvuvvu"))
FRAME = pl.DataFrame({"y": Y, "x": X, "z": Z, "g": G, "h": H})


def read(formula, frame=FRAME, kind="numeric", **options):
    return read_data(formula, frame, Reading(kind, **options))


def columns(formula, frame=FRAME, **options):
    data = read(formula, frame, **options)
    return dict(zip(data.spec.feature_names, data.design.to_array().T, strict=True))


@pytest.mark.parametrize(
    ("terms", "names", "intercept"),
    [
        (".", "x z g[a] g[b] g[c] h[v]", True),
        (". - z - g", "x h[v]", True),
        ("z + . - g - h", "z x", True),
        ("h - 1", "h[u] h[v]", False),
        ("0 + h", "h[u] h[v]", False),
        ("(x - 1)", "x", False),
        ("-1 + x + 1", "x", True),
        ("1", "", True),
        ("1 + -x + z", "z", True),
        ("x:z + x + z:x", "x x:z", True),
        ("h*x", "h[v] x h[u]:x h[v]:x", True),
        ("h/x", "h[v] h[u]:x h[v]:x", True),
        ("x %in% h", "x:h[u] x:h[v]", True),
        ("(. - g - h)^2", "x z x:z", True),
        ("(x + z)^99", "x z x:z", True),
        ("(x + z + h)**2 - x:h - z:h", "x z h[v] x:z", True),
        (". + x:. - g - g:x - h - h:x", "x z x:z", True),
        ("log(x) + log( x ) + z", "log(x) z", True),
        ("g:h", "g[b]:h[u] g[c]:h[u] g[a]:h[v] g[b]:h[v]", True),
    ],
)
def test_term_algebra(terms, names, intercept):
    spec = read(f"y ~ {terms}").spec
    assert (list(spec.feature_names), spec.intercept) == (names.split(), intercept)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(z^2)", Z**2),
        ("I(-x^2 + 2^-z)", -(X**2) + 2.0**-Z),
        ("I(2^z^2)", 2.0 ** (Z**2)),
        ("{x / 2}", X / 2),
        ("exp10(z)", 10.0**Z),
        ("sqrt(x)", np.sqrt(X)),
        ("log(x, base=2)", np.log2(X)),
        ("np.log1p(x)", np.log1p(X)),
        ("I(2 * z %% 2)", 2 * (Z % 2)),
        ("I(x > 2 & z < 3 | !x > 1)", (X > 2) & (Z < 3) | (X <= 1)),
        ("I(g %in% c('a', ') + ('))", G == "a"),
        ("I(z %in% 0:2)", np.isin(Z, [0, 1, 2])),
        ("ifelse(g != 'a', x, TRUE)", np.where(G != "a", X, 1)),
        ("pmin(x, 4, z + 2)", np.minimum(np.minimum(X, 4), Z + 2)),
        ("scale(x)", (X - X.mean()) / X.std(ddof=1)),
        ("scale(x, center=FALSE)", X / np.sqrt(X @ X / 5)),
        ("center(x)", X - X.mean()),
        ("I((x - x.mean()) / sd(x))", (X - X.mean()) / X.std(ddof=1)),
        ("I(`x`.median() - Q('x'))", np.median(X) - X),
        ("I(scale(x) * scale(z))", (X - X.mean()) * (Z - Z.mean()) / X.std(ddof=1) / Z.std(ddof=1)),
        ("x:z", X * Z),
    ],
)
def test_expressions(term, expected):
    assert_allclose(columns(f"y ~ {term}")[term], expected)


def test_arithmetic_is_float64_whatever_the_column_type():
    frame = pl.DataFrame(
        {
            "y": [1, 2],
            "a": pl.Series([100, 127], dtype=pl.Int8),
            "d": [decimal.Decimal("1.10"), decimal.Decimal("2.25")],
            "b": [True, False],
        }
    )
    got = columns("y ~ d + b + log(a) + I(a * a) + a:d", frame)
    assert_allclose(
        list(got.values()), [[1.1, 2.25], [1, 0], np.log([100, 127]), [1e4, 16129], [110, 285.75]]
    )


def test_times_are_days_in_any_unit():
    stamps = pl.Series([dt.datetime(1970, 1, 3, 6), dt.datetime(2021, 5, 6, 7, 8, 9)])
    frame = pl.DataFrame({u: stamps.cast(pl.Datetime(u)) for u in ("ms", "us", "ns")})
    got = columns("y ~ .", frame.with_columns(y=1, d=stamps.dt.date(), span=stamps - stamps[0]))
    assert got["ms"].tolist() == got["us"].tolist() == got["ns"].tolist()
    assert (got["ms"][0], got["d"][0]) == (2.25, 2)
    assert_allclose(got["span"], got["ms"] - 2.25)


@pytest.mark.parametrize("response", ["scale(`a.b`)", "center(a.b)", "log(`a.b`)", "I(a.b / 2)"])
def test_dot_never_holds_the_response(response):
    assert list(columns(f"{response} ~ .", FRAME.select("x", pl.col("y").alias("a.b")))) == ["x"]


def test_dot_leaves_out_every_column_with_another_role():
    frame = FRAME.with_columns(w=1.0, o=2.0, f=pl.col("z"), keep=pl.col("x"))
    options = {"weights": "w", "offset": "o", "foldid": "f", "groups": "h"}
    data = read("Surv(y, z > 0) ~ . + strata(g) + offset(log(x))", frame, "survival", **options)
    assert data.spec.feature_names == ["keep"]
    assert_allclose(data.offset, 2 + np.log(X))
    assert data.spec.columns_used == ["keep", "x", "o"]
    assert (data.foldid.tolist(), data.groups.tolist()) == (Z.tolist(), H.tolist())


@pytest.mark.parametrize("width", [1, 30])
def test_any_column_name_works_and_none_is_evaluated(width):
    odd = ["1", "Intercept", "*", "^x.*$", "class", "a`b", "", "__import__('os').abort()", "a:b"]
    names = odd + [f"c{j}" for j in range(width)]
    frame = pl.DataFrame({"y": Y, **{name: X**j for j, name in enumerate(names)}})
    got = columns("y ~ .", frame.with_columns(g=pl.Series(["__other__", "1", "{x}"] * 2)))
    assert list(got) == [*names, "g[1]", "g[__other__]", "g[{x}]"]
    assert_array_equal(got["*"], X**2)
    assert_array_equal(columns("y ~ .^2", frame)["*:class"], X**6)
    assert_allclose(columns("y ~ log(`class`) + `1`", frame)["log(`class`)"], 4 * np.log(X))


def test_levels_are_sorted_but_an_enum_keeps_its_order():
    categorical = FRAME.cast({"g": pl.Categorical})
    assert list(columns("y ~ g", categorical)) == ["g[a]", "g[b]", "g[c]"]
    enum = FRAME.cast({"g": pl.Enum(["c", "never", "a", "b"])})
    got = columns("y ~ C(g)", enum)
    assert list(got) == ["C(g)[c]", "C(g)[a]", "C(g)[b]"]
    assert_array_equal(got["C(g)[c]"], G == "c")
    assert list(columns("y ~ factor(x * 2)"))[-2:] == ["factor(x * 2)[12]", "factor(x * 2)[18]"]
    assert_array_equal(*columns("y ~ factor(h, levels=c('v', 'u'))").values(), H == "u")


@pytest.mark.parametrize(
    ("contrast", "coding"),
    [
        ("contr.sum", [[1, 0], [0, 1], [-1, -1]]),
        ("contr.helmert", [[-1, -1], [1, -1], [0, 2]]),
        ("contr.treatment", [[0, 0], [1, 0], [0, 1]]),
        ("contr.treatment(base='b')", [[1, 0], [0, 0], [0, 1]]),
        ("contr.SAS", [[1, 0], [0, 1], [0, 0]]),
        ("contr.poly", np.array([[-1, 1], [0, -2], [1, 1]]) / np.sqrt([2, 6])),
    ],
)
def test_contrasts_are_rs(contrast, coding):
    expected = np.array(coding)[np.searchsorted(["a", "b", "c"], G)]
    got = read(f"y ~ C(g, {contrast}) + x + C(g, {contrast}):x")
    assert_allclose(got.design.to_array(), np.c_[expected, X, expected * X[:, None]], atol=1e-12)
    assert got.spec.full_factors == []


def test_columns_map_to_terms():
    spec = read("y ~ . + poly(x, 2) + g:x").spec
    assert spec.term_names == ["x", "z", "g", "h", "poly(x, 2)", "g:x"]
    assert spec.term_of.tolist() == [0, 1, 2, 2, 2, 3, 4, 4, 5, 5, 5]
    assert spec.full_factors == [range(2, 5)]


def test_a_large_interaction_is_sparse_and_right():
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(0, 40, 3000), rng.integers(0, 3, 3000), rng.normal(size=3000)
    frame = {"y": x, "a": a, "b": b, "x": x}
    (block,) = read("y ~ factor(a):poly(x, 2, raw=TRUE):factor(b)", frame).design.blocks
    expected = np.einsum("ia,ip,ib->ibpa", np.eye(40)[a], np.c_[x, x**2], np.eye(3)[b])
    assert scipy.sparse.issparse(block) and block.has_canonical_format
    assert_allclose(block.toarray(), expected.reshape(3000, -1))


def test_fifty_thousand_levels_are_never_dense():
    codes = np.arange(200_000) % 50_000
    frame = pl.DataFrame({"y": codes, "g": "L" + pl.Series(codes).cast(pl.String).str.zfill(5)})
    (block,) = read("y ~ .", frame, memory_limit=20 * 10**6).design.blocks
    assert_array_equal(block.codes, codes)


def test_designs_past_the_limit_are_refused_before_they_are_built():
    frame = pl.DataFrame(np.ones((100, 2001)))
    read("y ~ x * z")  # imports formulaic
    start = time.process_time()
    with pytest.raises(GlmpyError, match=r"1,333,335,000 columns and take 1.07 TB"):
        read("column_0 ~ .^3", frame, memory_limit=10**10)
    assert time.process_time() - start < 1
    with pytest.raises(GlmpyError, match="1,333,335,000 terms"):
        read("column_0 ~ .^3", frame)
    with pytest.raises(GlmpyError, match=r"1.6 MB, more than memory_limit \(1 MB\)"):
        read("column_0 ~ .", frame, memory_limit=10**6)


def test_users_functions_and_parameters():
    def hinge(values, at):
        values -= at  # writes to its argument
        return np.maximum(values, 0)

    degree, knot = 2, 3  # noqa: F841
    formula = "y ~ hinge(x, at=knot) + poly(x, degree, raw=TRUE) + scipy.special.expit(z)"
    got = read_data(formula, FRAME, Reading("numeric")).design.to_array()
    assert_allclose(got.T, [np.maximum(X - 3, 0), X, X**2, scipy.special.expit(Z)])
    assert FRAME["x"].to_list() == [1, 2, 3, 4, 6, 9]
    size = {"size": lambda v: np.where(v > 3, "big", "small")}
    assert_array_equal(columns("y ~ size(x)", functions=size)["size(x)[small]"], X <= 3)


@pytest.mark.parametrize(
    "function", [np.cumsum, np.argsort, lambda v: v - v.mean(), lambda v: v / v.max()]
)
def test_a_function_whose_rows_depend_on_each_other_is_refused(function):
    with pytest.raises(GlmpyError, match="depends on the other rows"):
        read("y ~ f(x)", functions={"f": function})


def test_a_callers_variable_never_stands_in_for_a_column():
    age, k = X, 2.0  # noqa: F841
    for term in ("age", "log(age)", "bs(age)", "I(x + k)"):
        with pytest.raises(GlmpyError, match="no column"):
            read_data(f"y ~ {term}", FRAME, Reading("numeric"))


@pytest.mark.parametrize(
    ("formula", "message", "culprit"),
    [
        ("y ~ . - zz", "no column 'zz'. Did you mean 'z'", "zz"),
        ("y ~ x + lgo(z)", "Did you mean 'log'", "lgo(z)"),
        ("y ~ eval('1')", "no function 'eval'", "eval('1')"),
        ("y ~ x + * z", "Expected a column", "*"),
        ("y ~ x z", "backticks", "z"),
        ("y ~ 2 * x", r"inside I\(\)", "2"),
        ("y ~ x^0.5", "whole number", "0.5"),
        ("y ~ `x", "never closed", "`"),
        ("y ~ x | g", "Expected an operator", "|"),
        ("y ~ g:offset(x)", "term of its own", "offset(x)"),
        ("y ~ strata(g)", "family='cox'", "strata(g)"),
        ("y ~ cumsum(x)", "other rows", "cumsum(x)"),
        ("y ~ x + y", "is the response", "y"),
        ("y ~ I(1)", "uses no column", "I(1)"),
        ("y + x", "needs a response", "y"),
    ],
)
def test_errors_point_at_the_text(formula, message, culprit):
    with pytest.raises(GlmpyError, match=message) as caught:
        read(formula)
    line, marks = str(caught.value).splitlines()[-2:]
    assert line[marks.index("^") : len(marks)] == culprit


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("log(z)", r"log\(z\) is not finite in 2 row\(s\), such as where z is -1"),
        ("I(sqrt(z) > 1)", "not finite"),
        ("log(g)", "'g' must be numbers"),
        ("I(g == 1)", "mixes text and numbers"),
        ("I(x == c(1, 2))", "use %in%"),
        ("np.add(x, z, x)", "takes 2 argument"),
        ("bs(x, df=2)", "df must be a whole number from 3"),
        ("bs(x, dof=4)", "unexpected keyword argument 'dof'"),
        ("poly(h == 'u', 2)", "less than the number of distinct"),
        ("poly(factor(z))", "outermost call"),
        ("factor(x, levels=bs(z))", "list of constants"),
        ("mean(x)", "one value for each row"),
        ("factor(g, levels=c('a', 'b'))", "'c', which levels= leaves out"),
    ],
)
def test_a_term_that_cannot_be_computed_is_named(term, message):
    with pytest.raises(GlmpyError, match=message):
        read(f"y ~ {term}")


_ATOMS = st.sampled_from(["x", "z", "g", "h", ".", "1", "0", "2", "'a'", "TRUE", "NULL", "c(1, 3)"])
_CALLS = st.sampled_from(
    "I log factor C scale bs ns poly offset ifelse pmin mean quantile c round np.clip".split()  # noqa: SIM905
)
_OPERATORS = st.sampled_from(["+", "-", "*", ":", "/", "^", "%in%", "==", "&", "<", ","])
_TERMS = st.recursive(
    _ATOMS,
    lambda inner: (
        st.builds("{} {} {}".format, inner, _OPERATORS, inner)
        | st.builds("{}({})".format, _CALLS | st.just(""), inner)
        | st.builds("{}({}, {})".format, _CALLS, st.sampled_from("xzg"), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(_TERMS)
def test_any_formula_is_refused_or_gives_rows_that_stand_alone(terms):
    try:
        data = read(f"y ~ {terms}")
    except GlmpyError:
        return
    design = data.design.to_array()
    assert np.isfinite(design).all() and design.shape == (6, len(data.spec.feature_names))
    for rows in (slice(0, 0), slice(2, 3), slice(1, 6)):
        assert_allclose(data.spec.new_rows(FRAME[rows]).design.to_array(), design[rows], atol=1e-12)


def test_an_undefined_test_chooses_no_level():
    term = "ifelse(sqrt(z) > 1, 'hi', 'lo')"
    with pytest.raises(GlmpyError, match=r"not finite in 1 row.*z is -1"):
        read(f"y ~ {term}")
    got = columns(f"y ~ ifelse(z < 0, 'lo', {term})")
    assert_array_equal(*got.values(), Z <= 1)
    spec = read(f"y ~ {term}", FRAME.filter(Z >= 0)).spec
    rows = spec.new_rows({"z": [None, 0, 4]})
    assert rows.missing.tolist() == [True, False, False]
    assert rows.design.to_array()[1:, 0].tolist() == [1, 0]
    assert spec.new_rows({"z": [np.nan]}).missing.all()


def test_lme4s_random_intercept_points_to_pool():
    with pytest.raises(GlmpyError, match=r"as pool\(g\)"):
        read("y ~ (1 | g)", {"y": [1.0, 2.0], "g": ["a", "b"]})
