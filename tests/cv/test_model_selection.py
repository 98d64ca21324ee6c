"""Whole terms, adaptive penalties, comparisons of alphas, nested folds and stability."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import Case, simulate
from sklearn import model_selection as splitters

import glmpy
from glmpy import ConvergenceWarning, GlmpyError

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
ADELIE = json.loads((Path(__file__).parents[1] / "adelie_results" / "results.json").read_text())


@pytest.fixture(scope="module")
def frame():
    """y depends on a curve in `a` and on `g`; `b`, `c` and `h` are noise."""
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 200))
    g, h = rng.choice(list("pqrs"), (2, 200))
    y = a**2 + (g == "q") - (g == "r") + rng.normal(size=200)
    return pl.DataFrame({"y": y, "a": a, "b": b, "c": c, "g": g, "h": h})


@pytest.mark.parametrize("family", ADELIE["cases"])
def test_the_group_lasso_is_adelies(family, route):
    stored = ADELIE["cases"][family]
    options = {"group_terms": ADELIE["groups"], "lambdas": ADELIE["lambdas"], "tol": 1e-10}
    fit = glmpy.glmnet(ADELIE["X"], stored["y"], family=family, standardize=False, **options)
    assert_allclose(fit.coef()["estimate"], np.ravel(stored["coefficients"]), atol=1e-6)


@pytest.mark.parametrize("alpha", [0.4, 1])
def test_a_term_enters_whole(frame, alpha, route):
    fit = glmpy.glmnet("y ~ a + b + g + h", frame, group_terms=True, alpha=alpha, nlambda=30)
    X, labels = frame["a", "b", "g", "h"].to_dummies(["g", "h"]), [0, 1, *[2] * 4, *[3] * 4]
    reference.assert_optimal(fit, X, frame["y"], group_terms=labels)
    objective = reference.Objective(X, frame["y"], group_terms=labels)
    assert_allclose(fit.lambda_max, objective.lambda_max(alpha))
    for columns in (slice(2, 6), slice(6, 10)):
        assert set((fit.beta[columns] != 0).sum(axis=0)) == {0, 4}


def test_the_true_terms_enter_a_grouped_path_first(frame):
    cv = glmpy.cv_glmnet("y ~ ns(a, df=4) + ns(b, df=4) + g + h", frame, group_terms=True, alpha=1)
    terms = cv.coef(cv.fit.lambdas[cv.fit.df == 8][-1], nonzero=True)["term"][1:]
    assert len(terms) == 8 and all(term.startswith(("ns(a", "g[")) for term in terms)


def test_adaptive_factors_are_inverse_to_a_ridge_fit(route):
    case = simulate("gaussian")
    Z = (case.X - case.X.mean(axis=0)) / case.X.std(axis=0)
    sizes = abs(np.linalg.solve(Z.T @ Z + 6 * np.eye(6), Z.T @ case.y))
    factors = case.fit(adaptive=True, tol=1e-10).penalty_factor
    assert_allclose(factors, np.sqrt(np.mean(sizes**2)) / sizes, rtol=1e-6)
    rescaled = Case(case.X * np.logspace(-3, 3, 6), 1000 * case.y, {})
    assert_allclose(rescaled.fit(adaptive=True, tol=1e-10).penalty_factor, factors, rtol=1e-6)


def test_the_adaptive_lasso_lets_in_less_noise():
    noise = np.zeros(2)
    for seed in range(5):
        case = simulate("gaussian", n=400, p=30, seed=seed)
        for adaptive in (False, True):
            used = case.cv(alpha=1, adaptive=adaptive).coef()["estimate"][1:] != 0
            assert used[:3].all()
            noise[int(adaptive)] += used[3:].sum()
    assert noise[1] < 0.6 * noise[0]


@pytest.mark.parametrize("measure", ["deviance", "auc"])
def test_alphas_are_compared_fold_by_fold(measure):
    case = simulate("binomial", n=200, p=60, weights=True)
    case.X[:, 0] += 4 * case.y
    cv = case.cv(type_measure=measure, nlambda=20)
    winner = cv.fold_results.filter(pl.col("lambda") == cv.lambda_min, alpha=cv.alpha)
    table = cv.compare_alphas()
    for row in table.to_dicts():
        curve = cv.results.filter(alpha=row["alpha"])["cvm"]
        own = cv.fold_results.filter(pl.col("lambda") == row["lambda"], alpha=row["alpha"])
        gaps, w = (own["loss"] - winner["loss"]).to_numpy(), own["weight"]
        difference = np.average(gaps, weights=w)
        se = np.sqrt(np.average((gaps - difference) ** 2, weights=w) / 9)
        best = curve.max() if measure == "auc" else curve.min()
        assert_allclose(
            [row["cvm"], row["difference"], row["se"]], [best, difference, se], 0, 1e-12
        )
        assert row["distinguishable"] == (abs(difference) > 2 * se)
    if measure == "deviance":  # one strong column, which ridge cannot single out
        assert table["distinguishable"][0] and not table["distinguishable"][-1]


def test_the_sparsest_model_has_the_fewest_terms_within_one_standard_error(frame):
    cv = glmpy.cv_glmnet("y ~ I(a^2) + b + c + g + h", frame, nlambda=30)

    def terms(s, alpha=None):
        return cv.coef(s, nonzero=True, alpha=alpha)["term"].str.head(1).n_unique()

    near = cv.results.filter(pl.col("cvm") <= cv.best.cvm + cv.best.cvsd)
    wanted = min((terms(s, a), cvm, a, s) for a, s, cvm in near["alpha", "lambda", "cvm"].rows())
    chosen = cv.choose("sparsest")
    assert (terms("sparsest"), chosen.cvm, chosen.alpha, chosen.lambda_) == wanted
    assert wanted[0] == 3 < terms("min")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gaussian", {}),
        ("gaussian", {"adaptive": True, "relax": True, "gamma": [0, 0.5]}),
        ("gaussian", {"exclude": lambda X, y: [np.sin(50 * y @ X).argmax()]}),
        ("binomial", {}),
        ("poisson", {}),
        ("multinomial", {}),
        ("mgaussian", {}),
        ("cox", {"type_measure": "C"}),
    ],
)
@pytest.mark.parametrize("by", ["foldid", "splitter"])
def test_nested_folds_equal_tuning_each_outer_fold_by_hand(name, options, by):
    case, folds = simulate(name, n=160, weights=True, offset=True), np.arange(160) % 4
    options = {"alpha": [0.2, 1], "nlambda": 12, "tol": 1e-10} | options
    splitter = splitters.TimeSeriesSplit(2, test_size=30)

    def folding(rows):
        return {"foldid": folds[rows]} if by == "foldid" else {"splitter": splitter}

    outer = (splitters.PredefinedSplit(folds) if by == "foldid" else splitter).split(case.X)
    nested = glmpy.nested_cv_glmnet(
        case.X, case.y, s="1se", **case.options, **options, **folding(slice(None))
    )
    measure = options.get("type_measure", "deviance")
    for row, (train, test) in zip(nested.results.to_dicts(), outer, strict=True):
        cv, held = case[train].cv(**options, **folding(train)), case[test]
        given = {"y": held.y, "weights": held.options["weights"], "offset": held.options["offset"]}
        loss, null_loss = (cv.assess(held.X, s, **given)[measure].item() for s in ("1se", 1e12))
        wanted = [cv.alpha, cv.lambda_1se, cv.choose("1se").cvm, loss, null_loss]
        found = [row[key] for key in ("alpha", "lambda", "inner_cvm", "loss", "null_loss")]
        assert_allclose(found, wanted, rtol=1e-6)
    assert_allclose(
        nested.cvm, np.average(nested.results["loss"], weights=nested.results["weight"])
    )
    assert_allclose(nested.tuned.best.cvm, case.cv(**options, **folding(slice(None))).best.cvm)


def test_nested_folds_learn_splines_and_means_without_the_outer_fold(frame):
    folds = np.arange(200) % 3
    data = frame.with_columns(a=pl.col("a") + folds, f=folds, b=pl.when(pl.col("c") > -1).then("b"))
    options = {"foldid": "f", "alpha": 0.5, "nlambda": 10, "na_action": "impute", "tol": 1e-10}
    formula = "y ~ ns(a, df=3) + b + g"
    nested = glmpy.nested_cv_glmnet(formula, data, **options)
    for k, loss in nested.results["fold", "loss"].rows():
        cv = glmpy.cv_glmnet(formula, data.filter(folds != k), **options)
        assert_allclose(loss, cv.assess(data.filter(folds == k))["mse"], rtol=1e-6)


def test_on_noise_nested_folds_show_no_skill_where_the_plain_minimum_does():
    """Skill is the share of the null model's held-out loss that is saved."""
    skills = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(40, 30)), rng.normal(size=40)
        options = {"alpha": [0.1, 1], "nlambda": 15, "lambda_min_ratio": 0.05, "nfolds": 5}
        nested = glmpy.nested_cv_glmnet(X, y, **options)
        null = glmpy.cv_glmnet(0 * y, y, foldid=nested.tuned.foldid).best.cvm
        skills.append([1 - nested.tuned.best.cvm / null, 1 - nested.cvm / nested.null_cvm])
    plain, honest = np.mean(skills, axis=0)
    assert plain > 0.01 and honest < 0


def test_nested_folds_keep_groups_whole():
    rng, subject = np.random.default_rng(0), np.arange(160) // 4
    X, y = rng.normal(size=(40, 60))[subject], rng.normal(size=40)[subject]
    nested = glmpy.nested_cv_glmnet(X, y, groups=subject, alpha=0.5, nlambda=10, nfolds=4)
    assert nested.cvm > 0.8 * y.var() and nested.results["inner_cvm"].min() > 0.3 * y.var()


def test_nested_folds_that_cannot_be_made_are_explained():
    case = simulate("gaussian")
    for options, message in [
        ({"outer_folds": 1}, "outer_folds"),
        ({"outer_folds": 121}, "outer_folds"),
        ({"s": 0.1}, "s must"),
        ({"foldid": np.arange(120) % 2}, "three"),
        ({"splitter": [([0, 1], [2])]}, "split method"),
    ]:
        with pytest.raises(GlmpyError, match=message):
            glmpy.nested_cv_glmnet(case.X, case.y, **options)


def test_stability_separates_signal_from_noise(frame):
    cv = glmpy.cv_glmnet("y ~ I(a^2) + b + c + g", frame, alpha=1)
    table = cv.stability("1se")
    assert table["selected"].to_list() == [True, True, False, False]
    assert set(table["term"][2:]) == {"b", "c"}
    assert table["frequency"][1] > 0.9 and table["frequency"][2] < 0.5
    assert table.equals(cv.stability("1se")) and not table.equals(cv.stability("1se", seed=1))


@pytest.mark.parametrize("name", ["gaussian", "binomial", "multinomial", "cox"])
def test_stability_equals_separate_fits_to_the_halves(name, route):
    case, halves, groups = simulate(name, p=10), [], np.arange(120) // 3

    def spy(X):
        halves.append(np.isin(case.X[:, 0], X[:, 0]))
        return []

    options = {"alpha": 0.9, "lambdas": [0.06], "adaptive": True, "tol": 1e-10}
    cv = case.cv(exclude=spy, groups=groups, nfolds=3, **options)
    halves.clear()
    table = cv.stability(subsamples=8).sort("term")
    fits = [case[half].fit(**options) for half in halves]
    wanted = np.mean([fit.beta.reshape(10, -1).any(axis=1) for fit in fits], axis=0)
    assert_array_equal(table["frequency"], wanted)
    assert len(halves) == 8 and (np.sum(halves, axis=0) == 4).all()
    assert all(half.sum() == 60 and set(np.bincount(groups, half)) == {0, 3} for half in halves)


def test_halves_that_cannot_be_fitted_are_left_out():
    case, groups = simulate("binomial"), np.arange(120) // 10
    case.X[:, 5] = case.y
    case.X[[0, 1, 10, 11, 20, 21], 5] = np.where(case.y[[0, 1, 10, 11, 20, 21]], -1, 2)
    cv = case.cv(alpha=1, lambdas=[0.1], groups=groups, penalty_factor={"x5": 0}, nfolds=12)
    with pytest.warns(ConvergenceWarning, match="halves are left out"):
        assert cv.stability(subsamples=40).row(0)[1:] == (1, True)
