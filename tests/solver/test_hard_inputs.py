"""Awkward data gets the right fit, or an error that names the cause."""

import io
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose
from reference import MAIN, Case, simulate

import glmpy
from glmpy import DataWarning, GlmpyError
from glmpy.model.coefficients import NOT_CONVERGED

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")


def converges(case, **options):
    """Every fit of a tuning is there, and the paths on all rows meet the KKT conditions."""
    cv = case.cv(**{"alpha": [0, 0.5, 1], "nlambda": 12, "nfolds": 3} | options)
    assert not cv.failures and cv.results["cvm"].is_not_null().all()
    for fit in cv.fits.values():
        reference.assert_optimal(fit, case.X, case.y, **case.options | options)
    return cv


@pytest.mark.parametrize("name", MAIN)
class TestNumerics:
    @pytest.mark.parametrize("gap", [0, 1e-9, 1e-4])
    def test_collinear_columns(self, name, gap, route):
        case = simulate(name)
        case.X[:, 3] = case.X[:, 0] + gap * case.X[:, 3]
        case.X[:, 4] = case.X[:, 0] - 2 * case.X[:, 1] + gap * case.X[:, 4]
        converges(case)
        ridge = case.fit(alpha=0.5, lambdas=[0.05], tol=1e-9).beta
        assert_allclose(ridge[3], ridge[0], atol=1e-2 if gap else 1e-6)

    def test_a_polynomial_of_degree_15(self, name, route):
        case = simulate(name)
        x = case.X[:, :1] - case.X[:, 0].min() + 1
        converges(Case(x ** np.arange(1, 16), case.y, case.options))

    def test_weights_across_twelve_orders_of_magnitude(self, name, route):
        case = simulate(name, n=200)
        converges(Case(case.X, case.y, case.options | {"weights": np.logspace(-6, 6, 200)}))

    @pytest.mark.parametrize("factor", [1e-200, 1e200])
    def test_the_weights_units_do_not_matter(self, name, factor, route):
        case = simulate(name, weights=True)
        options = {"alpha": 0.5, "nlambda": 5, "nfolds": 3, "tol": 1e-9}
        cv, wanted = (
            case.cv(weights=case.options["weights"] * factor, **options),
            case.cv(**options),
        )
        assert_allclose(cv.results["cvm", "cvsd"], wanted.results["cvm", "cvsd"], rtol=1e-5)

    @pytest.mark.parametrize("shift", [-50, 50])
    def test_a_level_offset_moves_only_the_intercept(self, name, shift, route):
        case, options = simulate(name, offset=True), {"nlambda": 6, "tol": 1e-9}
        fit = case.optimal_fit(offset=case.options["offset"] + shift, **options)
        assert_allclose(fit.beta, case.fit(**options).beta, atol=1e-6)

    def test_offsets_of_50_in_both_directions(self, name, route):
        case = simulate(name, offset=True)
        offset = 50 * np.sign(case.options["offset"])
        assert case.optimal_fit(offset=offset, nlambda=8).df[-1] > 0

    @pytest.mark.parametrize("sparse", [False, True])
    def test_columns_far_from_zero_and_of_any_scale(self, name, sparse, route):
        case = simulate(name)
        scale, shift = np.array([1, 1e-12, 1e12, 1, 1e-6, 1e6]), np.array([1e9, 0, 0, -1e9, 1, 0])
        X = case.X * scale + shift
        options = {"alpha": 0.5, "nlambda": 8, "nfolds": 3, "tol": 1e-9}
        plain = Case((X - shift) / scale, case.y, case.options).cv(**options)
        cv = Case(scipy.sparse.csr_array(X) if sparse else X, case.y, case.options).cv(**options)
        assert_allclose(cv.fit.beta.T * scale, plain.fit.beta.T, atol=1e-6)
        assert_allclose(cv.results["cvm"], plain.results["cvm"], rtol=1e-5)

    def test_one_predictor_and_none(self, name, route):
        case = simulate(name, p=1)
        converges(case)
        cv = Case(np.ones((120, 1)), case.y, case.options).cv()
        assert not cv.fit.beta.any() and np.isfinite(cv.best.cvm)

    def test_leaving_one_out(self, name):
        assert converges(simulate(name, n=30, p=3), nfolds=30).fold_results["fold"].n_unique() == 30


@pytest.mark.parametrize("name", ["binomial", "probit", "cloglog", "multinomial"])
def test_near_separation(name, route):
    case = simulate("binomial")
    y = (case.X[:, 0] > np.median(case.X[:, 0])) * 1
    y[np.argsort(case.X[:, 0])[[58, 61]]] = 1, 0
    case = Case(case.X[:, :1], y, reference.FAMILIES[name])
    assert len(case.optimal_fit(lambdas=[*np.logspace(-1, -9, 9), 0]).lambdas) == 10
    converges(Case(simulate("binomial").X, y, case.options))


@pytest.mark.parametrize("seed", [15, 19])
def test_nearly_separated_folds_converge_though_their_shared_hessian_misleads(seed):
    case = simulate("cloglog", seed=seed)
    y = (case.X[:, 0] > np.median(case.X[:, 0])) * 1
    y[np.argsort(case.X[:, 0])[[58, 61]]] = 1, 0
    converges(Case(case.X, y, case.options), group_terms=np.arange(6) // 3)


@pytest.mark.parametrize("name", ["poisson", "negative-binomial", "tweedie", "gamma"])
def test_counts_up_to_a_billion(name, route):
    X = simulate(name).X
    rate = 1e9 ** ((X[:, 0] - X[:, 0].min()) / np.ptp(X[:, 0]))
    case = Case(X, np.random.default_rng(0).poisson(rate) + 1.0, reference.FAMILIES[name])
    converges(case)
    assert_allclose(case.optimal_fit(lambdas=[0]).beta[0], np.log(1e9) / np.ptp(X[:, 0]), 0.05)


@pytest.mark.parametrize("factor", [1e-100, 1e-12, 1e12, 1e100])
def test_the_responses_units_do_not_matter(factor, route):
    case, options = simulate("gaussian"), {"nlambda": 10, "nfolds": 3, "tol": 1e-9}
    cv, wanted = Case(case.X, case.y * factor, {}).cv(**options), case.cv(**options)
    assert cv.alpha == wanted.alpha
    for column in ("cvm", "cvsd"):
        assert_allclose(cv.results[column] / factor**2, wanted.results[column], rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
@pytest.mark.parametrize("value", [0.1, 3, 1e9 + 0.1])
def test_a_constant_response(family, value, route):
    case = simulate("gaussian", weights=True)
    for call in (glmpy.glmnet, glmpy.cv_glmnet):
        with pytest.warns(DataWarning, match="constant"):
            fit = call(case.X, np.full(120, value), family=family, weights=case.options["weights"])
        assert_allclose(fit.predict(case.X), value)
        assert fit.coef(0.1, nonzero=True).height == 1


@pytest.mark.parametrize("p", [1, 5])
@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("gaussian", np.array([1, 4, 2])),
        ("binomial", np.array([0, 1, 0])),
        ("poisson", np.array([0, 3, 1])),
        ("multinomial", np.arange(3)),
        ("cox", glmpy.Surv([0, 2, 1], [1, 1, 0])),
    ],
)
def test_three_rows(family, y, p, route):
    case = Case(np.random.default_rng(0).normal(size=(3, p)), y, {"family": family})
    assert case.optimal_fit().df[-1] > 0
    with pytest.raises(GlmpyError, match="nfolds"):
        case.cv()
    if family in ("gaussian", "poisson"):
        converges(case)


def test_a_formula_with_no_predictors():
    visits = glmpy.datasets.load_doctor_visits()
    for call in (glmpy.glmnet, glmpy.cv_glmnet):
        fit = call("visits ~ 1 + offset(log(years))", visits, family="poisson")
        assert_allclose(
            fit.coef()["estimate"], np.log(visits["visits"].sum() / visits["years"].sum())
        )


@pytest.mark.parametrize("form", ["csr", "coo", "int64", "unsorted"])
def test_any_sparse_format_gives_the_dense_fit(form):
    case = simulate("binomial", p=30, density=0.2)
    X = scipy.sparse.csr_array(case.X)
    if form == "coo":  # each entry in two halves
        X = X.tocoo()
        X = scipy.sparse.coo_array((np.tile(X.data / 2, 2), np.tile(X.coords, 2)), X.shape)
    elif form == "int64":
        X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    elif form == "unsorted":
        X = scipy.sparse.csr_array(case.X[:, ::-1])
        X = scipy.sparse.csr_array((X.data, 29 - X.indices, X.indptr), X.shape)
    fit, dense = (
        glmpy.glmnet(x, case.y, family="binomial", nlambda=8, tol=1e-9) for x in (X, case.X)
    )
    assert_allclose(fit.predict(X), dense.predict(case.X), atol=1e-6)


def test_imputation_equals_filling_by_hand():
    birds = glmpy.datasets.load_penguins().drop_nulls("body_mass_g")
    birds = birds.with_columns(pl.when(pl.int_range(pl.len()) % 9 > 0).then("bill_depth_mm"))
    w, depth = np.linspace(1, 5, birds.height), birds["bill_depth_mm"].to_numpy()
    mean = np.average(depth[~np.isnan(depth)], weights=w[~np.isnan(depth)])
    filled = birds.with_columns(
        pl.col("bill_depth_mm").fill_null(mean), pl.col("sex").fill_null("?")
    )
    options = {"weights": w, "alpha": 0.5, "nlambda": 8, "tol": 1e-10}
    fit = glmpy.glmnet("body_mass_g ~ .", birds, na_action="impute", **options)
    wanted = glmpy.glmnet("body_mass_g ~ .", filled, **options)
    assert fit.nobs == birds.height
    assert_allclose(fit.predict(birds[:10]), wanted.predict(filled[:10]), rtol=1e-7)


def sales(separator=",", number=str, region=str, day=str):
    rng = np.random.default_rng(0)
    lines = [["sales", "price", "units", "region", "day"]]
    for k in range(60):
        price, where = round(rng.uniform(1, 20), 2), ["North", "South", "West"][k % 3]
        amount = round(900 - 9 * price + 40 * (k % 3) + k + rng.normal(0, 9), 1)
        date = np.datetime64("2024-01-01") + k
        lines.append([number(amount), number(price), str(k % 7), region(where), day(date)])
    return "".join(separator.join(line) + "\n" for line in lines)


def fit_csv(text, formula="sales ~ . - day"):
    frame = pl.read_csv(io.BytesIO(text.encode()))
    return glmpy.glmnet(formula, frame, alpha=0.5, lambdas=[1], tol=1e-10).coef(1)["estimate"]


@pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
@pytest.mark.parametrize(
    "text",
    [
        sales().replace("\n", "\r\n"),
        "\ufeff" + sales(),
        sales() + ",,,,\n,,,,\n",
        sales().replace("\n", "\n\n", 5),
        sales() + "800,,3,North,2024-04-01\n",
        sales(region=str.upper),
        sales(region='"{}"'.format, number='"{}"'.format),
        sales(number="{:e}".format),
    ],
    ids=["crlf", "bom", "empty rows", "blank lines", "empty cell", "upper", "quoted", "exponents"],
)
def test_a_csv_saved_another_way_gives_the_same_fit(text):
    assert_allclose(fit_csv(text), fit_csv(sales()), rtol=1e-7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (sales(";"), "separator"),
        (sales("\t"), "separator"),
        (sales(number=lambda v: f'"{v}"'.replace(".", ",")), "(sales|price).*decimal_comma"),
        (sales(number="${}".format), r"(sales|price).*\$"),
        (sales(", "), "space|strip"),
        (sales() + "800,NA,3,North,2024-04-01\n", "price.*NA.*null_values"),
        (sales() + "800,-,3,North,2024-04-01\n", "price.*'-'.*null_values"),
        ("Sales report,,,,\n" + sales(), "skip_rows"),
        (sales().replace("sales", "Sales"), "Did you mean 'Sales'"),
        (sales().replace("\n", ",\n"), "no values"),
    ],
    ids=[
        "semicolons",
        "tabs",
        "commas",
        "currency",
        "spaces",
        "NA",
        "dash",
        "title",
        "case",
        "trailing",
    ],
)
def test_a_misread_csv_is_refused_with_the_fix(text, message):
    with pytest.raises(GlmpyError, match=f"(?s){message}"):
        fit_csv(text)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%d.%m.%Y"])
def test_dates_left_as_text_are_refused(spelling):
    with pytest.raises(GlmpyError, match=r"(?s)day.*(try_parse_dates|to_date)"):
        fit_csv(sales(day=lambda date: date.item().strftime(spelling)), "sales ~ .")


def test_levels_spelt_two_ways_are_pointed_out():
    with pytest.warns(DataWarning, match="north "):
        fit_csv(sales().replace("North", "north ", 2))


@pytest.mark.parametrize("kind", ["pandas", "nullable", "arrow-backed", "arrow"])
@pytest.mark.parametrize(
    ("formula", "family"),
    [("body_mass_g ~ .", "gaussian"), ("sex ~ .", "binomial"), ("species ~ .", "multinomial")],
)
def test_pandas_and_arrow_give_the_results_of_polars(kind, formula, family):
    birds = glmpy.datasets.load_penguins().with_columns(
        pl.col("island").cast(pl.Enum(["Torgersen", "Dream", "Biscoe"])),
        heavy=pl.col("body_mass_g") % 100 == 0,
    )
    other = {
        "pandas": birds.to_pandas,
        "nullable": lambda: birds.to_pandas().convert_dtypes().set_index(np.arange(344)[::-1]),
        "arrow-backed": lambda: birds.to_pandas(use_pyarrow_extension_array=True),
        "arrow": birds.to_arrow,
    }[kind]()
    options = {"family": family, "alpha": 0.5, "lambdas": [0.1, 0.01], "nfolds": 3, "tol": 1e-9}
    with pytest.warns(DataWarning, match="Dropped 11"):
        cv, wanted = (glmpy.cv_glmnet(formula, data, **options) for data in (other, birds))
    assert cv.fit.feature_names == wanted.fit.feature_names
    assert_allclose(cv.results["cvm"], wanted.results["cvm"], rtol=1e-7)
    assert_allclose(wanted.predict(other), cv.predict(birds), rtol=1e-6)


CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
import numpy as np, polars as pl, scipy.sparse, glmpy
rng = np.random.default_rng(0)

wide = pl.DataFrame(rng.normal(size=(100, 2001))).rename({"column_0": "y"})
try:
    glmpy.glmnet("y ~ .^3", wide)
except glmpy.GlmpyError as error:
    print(error)

level = rng.integers(50_000, size=1_000_000)
y = 10 * (level < 5) + rng.normal(size=len(level))
frame = pl.DataFrame({"y": y, "g": level}).with_columns(pl.format("id{}", "g"))
fit = glmpy.glmnet("y ~ g", frame, nlambda=5, lambda_min_ratio=0.2, n_jobs=2)
print(fit.coef(fit.lambdas[-1], nonzero=True)["term"][1:].to_list())

places = np.arange(1000).repeat(10), rng.integers(500_000, size=10_000)
X = scipy.sparse.coo_array((rng.normal(size=10_000), places), (1000, 500_000))
cv = glmpy.cv_glmnet(X, y[:1000], alpha=[0, 1], nlambda=10, nfolds=3, n_jobs=2)
print(cv.fits[0].df[-1] == len(set(places[1])))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_large_designs_under_a_memory_cap():
    few_threads = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    run = subprocess.run(
        [sys.executable, "-c", CAPPED], capture_output=True, text=True, env=os.environ | few_threads
    )
    assert run.returncode == 0, run.stderr
    refusal, terms, ridge = run.stdout.splitlines()
    assert "memory_limit" in refusal and "1,333,335,000" in refusal
    assert terms == str([f"g[id{k}]" for k in range(5)]) and ridge == "True"


def test_wide_ridge_does_not_depend_on_a_tiny_columns_units():
    case = simulate("gaussian", n=40, p=300)
    units = np.where(np.arange(300) == 3, 1e-155, 1)
    fit = Case(case.X * units, case.y, case.options).fit(alpha=0)
    assert_allclose(fit.beta * units[:, None], case.fit(alpha=0).beta, rtol=1e-2, atol=1e-6)


@pytest.mark.parametrize("name", ["poisson", "cox"])
def test_refits_on_the_edge_of_separation_are_solved_or_named(name):
    case = simulate(name, n=100, p=600)
    with pytest.warns(glmpy.ConvergenceWarning, match="relaxed refit"):
        fit = case.fit(relax=True, maxit=400)
    assert NOT_CONVERGED not in fit.refits.status and not fit.refits.status[:20].any()


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("options", [{"penalty_factor": [1, 1, 1, 0, 0, 1]}, {"lambdas": [0.1, 0]}])
def test_a_column_that_the_strata_absorb_gets_no_coefficient(store, options, route):
    case, strata = simulate("cox", weights=True), np.arange(120) % 30
    case.X[:, 3], case.X[:, 4] = 50 + 0.7 * strata, strata < 5
    case.options["weights"][0], case.X[0, 3] = 0, -1
    y = glmpy.Surv(*case.y.columns.values(), strata=strata)
    fit = Case(store(case.X), y, case.options).optimal_fit(**options)
    assert not fit.beta[3:5].any() and fit.beta[:3, -1].all()


@pytest.mark.parametrize("seed", range(3))
def test_several_responses_on_smooth_spectra(seed):
    """Each sweep lets in dozens of nearly equal groups, which must all leave again."""
    case = simulate("mgaussian", n=130, p=100, seed=seed)
    case.X[:, 3:] = case.X[:, 3:].cumsum(axis=1).cumsum(axis=1)
    assert len(case.optimal_fit(standardize=False, nlambda=10, maxit=2000).lambdas) == 10


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
def test_columns_that_vary_only_between_risk_sets_get_no_coefficient(store, route):
    rng, rows = np.random.default_rng(1), np.arange(200)
    X, event, w = rng.normal(size=(200, 6)), np.ones(200), np.ones(200)
    start = 1000.0 * (rows >= 150)
    stop = start + rng.exponential(np.exp(-X[:, 0]))
    stop[:5], event[:5] = 1e-9, 0
    stop[5], w[5] = 1e-10, 0  # the only event at which those five are at risk
    X[:, 1], X[:, 2], X[:, 3] = rows < 5, rows >= 150, rows >= 197
    case = Case(store(X), glmpy.Surv(start, stop, event), {"family": "cox", "weights": w})
    fit = case.optimal_fit(lambdas=[0.1, 0])
    assert not fit.beta[1:3].any() and fit.beta[[0, 3, 4, 5], -1].all()


@pytest.mark.parametrize("name", ["binomial", "multinomial", "cox"])
@pytest.mark.parametrize(("n", "members"), [(60, 1), (300, 3), (3000, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_level_that_separates_is_named(name, n, members, seed, route):
    """Newton's first step for it is so long that its gradient vanishes at once."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    time = rng.exponential(np.exp(-X[:, 0]))
    first = time.argsort().argsort()
    y = {
        "binomial": (first < 0.05 * n + 3) & (rng.random(n) < 0.5) | (first < 5),
        "multinomial": np.where(first % 20 < 5, 2, rng.integers(2, size=n)),
        "cox": glmpy.Surv(time, np.ones(n)),
    }[name]
    X[:, 3] = first < members
    case = Case(X, y, {"family": name})
    for options in {"lambdas": [0.1, 0]}, {"penalty_factor": [1, 1, 1, 0]}:
        with pytest.raises(glmpy.NoFiniteFitError, match="'x3'"):
            case.fit(**options)
