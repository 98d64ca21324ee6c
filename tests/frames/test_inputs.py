"""Frames, matrices and responses, clean and as they really arrive."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from glmpy.design import Reading, Surv, read_data
from glmpy.errors import DataWarning, GlmpyError, NoFiniteFitError

X = np.arange(8.0).reshape(4, 2)
Y = np.array([1.0, 0.0, 2.0, 5.0])


def read(first, second, kind="numeric", **options):
    return read_data(first, second, Reading(kind, **options))


@pytest.mark.parametrize(("n_rows", "width"), [(50, 2), (50, 40), (12_000, 2)])
@pytest.mark.parametrize("hole", [None, np.nan])
def test_one_mask_serves_every_argument(n_rows, width, hole):
    index = np.arange(n_rows, dtype=float)
    frame = pl.DataFrame({f"x{j}": index + j for j in range(width)}).with_columns(y=index)
    frame[3, "x1"] = hole
    folds = [None if i == 7 else f"f{i}" for i in range(n_rows)]
    with pytest.warns(DataWarning, match=rf"Dropped 2 of {n_rows:,} rows .*x1: 1"):
        data = read("y ~ .", frame, weights=index, offset=-index, foldid=folds)
    left = np.delete(index, [3, 7])
    for got in (data.design.to_array()[:, 0], data.response.y, data.weights, -data.offset):
        assert_array_equal(got, left)
    assert data.foldid.tolist() == [f"f{i:.0f}" for i in left]
    assert data.dropped == {"x1": 1, "foldid": 1}
    assert_array_equal(index[data.kept], left)
    with pytest.raises(GlmpyError, match=r"x1: 1.*na_action='raise'"):
        read("y ~ .", frame, na_action="raise")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1], [2], [3], [4]], "'bad' has type List"),
        ([{"a": 1}] * 4, "'bad' has type Struct"),
        ([None] * 4, "'bad' has no values"),
        (pl.Series([None] * 4, dtype=pl.String), "'bad' has no values"),
        ([np.nan] * 4, "'bad' has no values"),
        ([1, np.inf, 2, 3], "'bad' holds an infinite value, in row 1"),
    ],
)
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ I(bad > 0)", "y ~ factor(bad)", "bad ~ y"])
def test_an_unusable_column_is_named_unless_it_is_left_out(values, message, formula):
    frame = {"y": Y, "bad": values}
    for na_action in ("drop", "impute"):
        with pytest.raises(GlmpyError, match=message):
            read(formula, frame, na_action=na_action)
    assert read("y ~ . - bad", frame).design.n_rows == 4


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        ("NA", r"null_values=\['NA'\]"),
        ("1,5", "decimal_comma=True"),
        (" 3", "strip_chars"),
        ("12%", "replace_all"),
        ("$1200", "replace_all"),
        ("Total", "Remove that row"),
    ],
)
def test_numbers_left_as_text(value, fix):
    frame = {"y": range(40), "v": [value, *(str(i / 2) for i in range(39))]}
    for formula in ("y ~ .", "y ~ log(v)", "v ~ y"):
        with pytest.raises(GlmpyError, match=f"'v' holds numbers as text.*{fix}") as caught:
            read(formula, frame)
        assert repr(value) in str(caught.value)


def test_factor_insists_and_codes_or_ranges_are_factors():
    assert read("y ~ factor(v)", {"y": Y, "v": ["1,5", "2", "3", "2"]}).design.n_columns == 3
    assert read("y ~ v", {"y": Y, "v": ["1", "2", "3+", "0-9"]}).design.n_columns == 4
    with pytest.warns(DataWarning, match="used as a factor"):
        assert read("y ~ v", {"y": Y, "v": ["4", "6", "8", "4"]}).design.n_columns == 3


def test_an_id_under_dot_is_refused():
    frame = {"y": range(30), "row id": [f"p{i}" for i in range(30)]}
    with pytest.raises(GlmpyError, match=r"like an id.*'\. - `row id`'"):
        read("y ~ .", frame)
    assert read("y ~ `row id`", frame).design.n_columns == 30


def test_levels_that_differ_by_case_or_spaces():
    frame = {"y": Y, "v": ["Yes", "yes ", "No", "No"]}
    with pytest.warns(DataWarning, match=r"by case.*: 'Yes', 'yes '"):
        read("y ~ v", frame)
    with pytest.raises(GlmpyError, match=r"by case.*: 'Yes', 'yes '"):
        read("v ~ y", frame, "binary")
    with pytest.warns(DataWarning, match="or encoding"):
        read("y ~ v", {"y": Y, "v": ["caf\u00e9", "cafe\u0301", "b", "b"]})
    with pytest.warns(DataWarning, match="'NA' as a level"):
        read("y ~ v", {"y": Y, "v": ["a", "NA", "b", "b"]})


CSV = "cost,age,town\n1.5,30,York\n2.5,41,Hull\n4.0,52,York\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace(",", ";"), "separator=';'"),
        (CSV.replace(",", "\t"), r"separator='\\t'"),
        (CSV.replace("cost", "cost "), r"'cost '.*rename\(str.strip\)"),
        (CSV.replace("\n", "\r"), "eol_char"),
        (CSV.replace("cost", "Cost"), "Did you mean 'Cost'"),
        ("Costs by town,,\n" + CSV, "skip_rows=1"),
        (CSV.replace("\n", ",\n"), "'' has no values"),
        (CSV.replace("1.5", '"1,5"'), "'cost' holds numbers as text.*decimal_comma"),
        (CSV.replace("York", "03/01/2024").replace("Hull", "5 Jan 2024"), "'town' holds dates"),
    ],
)
def test_a_misread_csv_gets_its_cause_and_fix(text, message):
    with pytest.raises(GlmpyError, match=message):
        read("cost ~ .", pl.read_csv(io.StringIO(text)))


def test_empty_rows_of_a_csv_are_dropped():
    with pytest.warns(DataWarning, match="Dropped 2 of 5"):
        data = read("cost ~ .", pl.read_csv(io.StringIO(CSV + ",,\n,,\n")))
    assert_array_equal(data.design.to_array(), [[30, 1], [41, 0], [52, 1]])


MIXED = """pd.DataFrame({
    "y": [1.0, 2, 3, 4, 5],
    "n": pd.array([1, 2, None, 4, 5], dtype="Int64"),
    "b": pd.array([True, False, True, None, True], dtype="boolean"),
    "c": pd.Categorical(["lo", "hi", "hi", "lo", "mid"], categories=["lo", "mid", "hi"]),
    "k": pd.Categorical([10, 2, 2, 2, 10]),
    "s": ["u", "v", None, "u", "u"],
    "d": pd.date_range("1970-01-02", periods=5, tz="UTC"),
}, index=[9, 7, 5, 3, 1])"""
MIXED_DESIGN = [[1, 1, 1, 0, 0, 1, 0, 1], [2, 0, 0, 0, 1, 0, 1, 2], [5, 1, 0, 1, 0, 1, 0, 5]]


@pytest.mark.parametrize(
    "convert", [lambda f: f, dict, lambda f: pa.table(f.reset_index(drop=True))]
)
def test_pandas_arrow_and_dicts_read_alike(convert):
    with pytest.warns(DataWarning):
        data = read("y ~ .", convert(eval(MIXED)))
    assert data.spec.feature_names == ["n", "b", "c[lo]", "c[mid]", "c[hi]", "k[10]", "s[v]", "d"]
    assert_array_equal(data.design.to_array(), MIXED_DESIGN)


def test_heavy_libraries_load_late_and_pyarrow_is_not_needed():
    script = f"""
import sys
sys.modules["pyarrow"] = None
import polars as pl
from glmpy.design import Reading, read_data
assert not {{"formulaic", "pandas", "dask", "scipy.interpolate"}} & set(sys.modules)
import pandas as pd
assert read_data("y ~ .", {MIXED}, Reading("numeric")).design.to_array().tolist() == {MIXED_DESIGN}
frame = pl.DataFrame({{"y": [1, 2], "s": ["a", "b"], "b": [True, False]}}).with_columns(
    c=pl.col("s").cast(pl.Categorical), e=pl.col("s").cast(pl.Enum(["b", "a"]))
)
design = read_data("y ~ . + s:b", frame, Reading("numeric")).design
assert design.to_array().tolist() == [[0, 1, 0, 1, 1, 0], [1, 0, 1, 0, 0, 0]]
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)


@pytest.mark.parametrize("matrix", [X, np.asfortranarray(X), X.astype(np.float32), X[::-1]])
def test_float_matrices_are_not_copied(matrix):
    data = read(matrix, Y)
    assert data.design.blocks[0] is matrix and list(data.spec.feature_names) == ["x0", "x1"]


def test_other_matrices():
    assert_array_equal(read([1, 2, 3, 4], Y).design.to_array(), [[1], [2], [3], [4]])
    spec = read(X.astype(int).tolist(), Y).spec
    assert_array_equal(spec.new_rows([1, 2]).design.to_array(), [[1, 2]])
    with pytest.raises(GlmpyError, match="3 columns, but the fit has 2"):
        spec.new_rows(np.ones((2, 3)))
    with pytest.warns(DataWarning, match="x1: 1"):
        assert read(np.ma.masked_equal(X, 3), Y).kept.tolist() == [True, False, True, True]
    assert_array_equal(read(pd.DataFrame(X), Y).design.to_array(), X)
    framed = read({"a": Y, "g": list("uvuw"), "w": [1, 2, 3, 4]}, Y, weights="w")
    assert framed.spec.feature_names == ["a", "g[u]", "g[v]", "g[w]"]


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "lil"])
def test_sparse_input_becomes_canonical_and_is_left_alone(form):
    entries = (np.ones(4), np.array([499_999, 2, 2, 0]), np.array([0, 3, 3, 3, 4]))
    matrix = scipy.sparse.csr_matrix(entries, shape=(4, 500_000))
    matrix = matrix if form == "csr" else matrix.copy().asformat(form)
    data = read(matrix, Y, memory_limit=1000)
    (block,) = data.design.blocks
    assert block.has_canonical_format and block.nnz == 3
    assert (block[0, 2], block[0, 499_999], block[3, 0]) == (2, 1, 1)
    assert data.spec.feature_names[-1] == "x499999"
    assert entries[0].tolist() == [1] * 4 and (form != "csr" or matrix.indices[0] == 499_999)


def test_sparse_input_with_nan_or_infinity():
    with pytest.warns(DataWarning, match="x1: 1"):
        data = read(scipy.sparse.csc_array(np.where(X == 3, np.nan, X)), Y)
    assert_array_equal(data.design.to_array(), X[[0, 2, 3]])
    with pytest.raises(GlmpyError, match="'x1' holds an infinite value, in row 1"):
        read(scipy.sparse.csr_array(np.where(X == 3, np.inf, X)), Y)


@pytest.mark.parametrize(
    ("y", "classes", "expected"),
    [
        (["yes", "no", "no", "yes"], ["no", "yes"], [1, 0, 0, 1]),
        (pl.Series(list("abba"), dtype=pl.Enum(list("bca"))), ["b", "a"], [1, 0, 0, 1]),
        (pd.Series([2, 1, 1, 2], dtype="category"), [1, 2], [1, 0, 0, 1]),
        ([True, False, False, True], [False, True], [1, 0, 0, 1]),
        (np.array([[1], [-1], [-1], [1]]), [-1, 1], [1, 0, 0, 1]),
        ([0.25, 0.5, 0.5, 0.25], [0, 1], [0.25, 0.5, 0.5, 0.25]),
    ],
)
def test_binomial_responses(y, classes, expected):
    data = read(X, y, "binary")
    assert repr(data.spec.classes.tolist()) == repr(classes)
    assert data.response.y.tolist() == expected and not data.weighted


def test_counts_become_proportions_and_weights():
    frame = pl.DataFrame({"s": [1, 0, 3, 0], "f": [3, 2, 0, 0], "x": Y})
    for first, second in (("cbind(s, f) ~ .", frame), (Y, frame[["f", "s"]].to_numpy())):
        data = read(first, second, "binary", weights=[1, 2, 1, 1])
        assert data.response.y[:3].tolist() == [0.25, 0, 1]
        assert data.weights.tolist() == [4, 4, 3, 0] and data.weighted
    data = read("cbind(s, f, x) ~ 1", frame, "classes", offset=np.c_[Y, X[:, :2]])
    assert data.spec.classes.tolist() == ["s", "f", "x"] and data.offset.shape == (4, 3)
    assert_allclose(data.response.y[0], [0.2, 0.6, 0.2])


@pytest.mark.parametrize("response", ["a + b", "cbind(a, b)"])
def test_several_numeric_responses(response):
    data = read(f"{response} ~ .", {"a": X[:, 0], "b": X[:, 1], "x": Y})
    assert (data.spec.response_kind, data.spec.response_names) == ("multi", ["a", "b"])
    assert_array_equal(data.response.y, X)


@pytest.mark.parametrize("event", [[1, 0, 0, 1], [2, 1, 1, 2], [True, False, False, True]])
def test_survival_responses(event):
    expected = np.c_[np.full(4, -np.inf), Y, [1, 0, 0, 1]]
    assert_array_equal(read(X, np.c_[Y, event], "survival").response.y, expected)
    data = read(X, Surv(Y - 1, Y, event, strata=[10, 9, 10, 9]), "survival")
    assert_array_equal(data.response.y[:, :2], np.c_[Y - 1, Y])
    assert (data.spec.strata_labels, data.response.strata.tolist()) == (["9", "10"], [1, 0, 1, 0])
    frame = {"t": Y, "e": event, "h": list("uvuv")}
    data = read("Surv(t, e) ~ h", frame, "survival", intercept=False)
    assert data.spec.feature_names == ["h[v]"]
    assert_array_equal(data.response.y, expected)


@pytest.mark.parametrize(
    ("y", "kind", "options"),
    [
        ([1, 1, 1, 1], "binary", {}),
        (["a"] * 4, "classes", {}),
        ([[2, 0]] * 4, "binary", {}),
        ([0, 0, 0, 1], "binary", {"weights": [1, 1, 1, 0]}),
    ],
)
def test_one_class_has_no_finite_fit(y, kind, options):
    with pytest.raises(NoFiniteFitError, match="only one class"):
        read(X, y, kind, **options)


@pytest.mark.parametrize(
    ("y", "kind", "options", "message"),
    [
        (Y[:3], "numeric", {}, "y has 3 value.*4 rows"),
        (Y, "numeric", {"foldid": [1, 2]}, "foldid has 2 value"),
        (Y, "numeric", {"weights": -Y}, "weights must not be negative"),
        (Y, "numeric", {"weights": 0 * Y}, "weights are all zero"),
        (Y, "numeric", {"weights": "w"}, "X is a matrix"),
        (Y, "numeric", {"offset": X}, "offset has 2 columns"),
        (Y, "numeric", {"offset": Y + np.inf}, "'offset' holds an infinite"),
        ([None, None, 1, 2], "numeric", {"weights": [1, 1, None, None]}, "No rows are left"),
        (list("abab"), "numeric", {}, "family='binomial'"),
        (Y, "binary", {}, "family='multinomial'"),
        (-X, "binary", {}, "Counts must not be negative"),
        (Surv(Y, Y > 0), "numeric", {}, "family='cox'"),
        (Y, "survival", {}, r"needs a response Surv\(time, event\)"),
        (Surv(Y, Y), "survival", {}, "must be 0/1"),
        (Surv(Y, Y, Y > 0), "survival", {}, "'stop' must be after 'start'"),
    ],
)
def test_a_bad_argument_is_named(y, kind, options, message):
    with pytest.raises(GlmpyError, match=message):
        read(X, y, kind, **options)


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ . - x3", "y ~ . - `^x.*$`"])
@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([True, False, True, True], pl.Boolean, [1, 0, 1, 1]),
        ([0, 1, 2, 20_000], pl.Date, [0, 1, 2, 20_000]),
        (["0.5", "1", "2", "-3.25"], pl.Decimal(5, 2), [0.5, 1, 2, -3.25]),
        ([0, 1, 2, 2**63], pl.UInt64, [0, 1, 2, 2.0**63]),
        ([0, 1, 2, 2**24 + 1], pl.Int32, [0, 1, 2, 2**24 + 1]),
        (["b", "a", "a", "b"], pl.Enum(["b", "a"]), [0, 1, 1, 0]),
    ],
)
def test_a_column_of_any_type_keeps_its_place_among_many_numbers(formula, values, dtype, expected):
    numbers = {f"x{j}": (Y + j).astype(np.float32) for j in range(60)}
    frame = pl.DataFrame(numbers | {"y": Y})
    frame.insert_column(30, pl.Series("^x.*$", values).cast(dtype))
    wanted = {**numbers, "^x.*$": expected}
    names = [name for name in frame.columns[:-1] if not formula.rstrip("`").endswith(name)]
    data = read(formula, frame)
    assert [name.removesuffix("[a]") for name in data.spec.feature_names] == names
    for design in (data.design, data.spec.new_rows(frame[frame.columns[::-1]]).design):
        assert_array_equal(design.to_array().T, [wanted[name] for name in names])


def test_a_wide_frame_names_the_column_that_it_cannot_use():
    frame = pl.DataFrame({f"x{j}": j > Y for j in range(60)} | {"y": Y})
    data = read("y ~ .", frame)
    assert_array_equal(data.design.to_array(), np.arange(60) > Y[:, None])
    with pytest.raises(GlmpyError, match="no column 'x0'"):
        data.spec.new_rows(frame.drop("x0"))
    with pytest.raises(GlmpyError, match="'x7' must be numbers"):
        data.spec.new_rows(frame.with_columns(x7=pl.lit("a")))
    with pytest.raises(GlmpyError, match="'x7' has type List"):
        read("y ~ .", frame.with_columns(x7=[1]))
    with pytest.raises(GlmpyError, match="'x7' has no values"):
        read("y ~ .", frame.with_columns(x7=None))


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas])
@pytest.mark.parametrize("n_rows", [30, 1200])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.Date, pl.Categorical])
@pytest.mark.parametrize("term", ["`{}`", "factor(`{}`)"])
def test_a_name_that_polars_reads_as_a_pattern_is_like_any_other(convert, n_rows, dtype, term):
    codes = pl.Series([None, *[0, 1, 2] * (n_rows // 3)])
    values = pl.Series(list("abc")).gather(codes) if dtype == pl.Categorical else codes
    designs = []
    for name in ("g", "^g.*$"):
        frame = convert(pl.DataFrame({"y": range(len(codes)), name: values.cast(dtype)}))
        with pytest.warns(DataWarning, match="Dropped 1 of"):
            data = read(f"y ~ {term.format(name)}", frame)
        designs.append(data.design.to_array())
        assert_array_equal(data.spec.new_rows(frame).design.to_array()[1:], designs[-1])
    assert_array_equal(*designs)


def test_errors_and_warnings_about_a_name_that_is_a_pattern():
    name = "^g.*$"
    frame, new = (pl.DataFrame({"y": Y, name: list(levels)}) for levels in ("abab", "abcb"))
    with pytest.warns(DataWarning, match="never saw: 'c'"):
        read("y ~ .", frame).spec.new_rows(new)
    with pytest.raises(GlmpyError, match="holds 'c', but the fit's classes"):
        read(f"`{name}` ~ y", frame, "binary").spec.read(new)
    for formula in (f"`{name}` ~ y", f"y ~ log(`{name}`)"):
        with pytest.raises(GlmpyError, match="must be numbers, but holds 'a', 'b'"):
            read(formula, frame)
