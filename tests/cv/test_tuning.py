"""Cross-validation against separate fits to each fold's training rows."""

import warnings

import numpy as np
import polars as pl
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import MAIN, Case, simulate
from sklearn.metrics import roc_auc_score

import glmpy
from glmpy import ConvergenceWarning, DataWarning, GlmpyError, GridWarning, NoFiniteFitError
from glmpy.model.selection import Curve, pooled, select

LAMBDAS = [0.2, 0.05, 0.01]
FOLDS = np.random.default_rng(0).choice(3, 120, p=[0.25, 0.3, 0.45])


def curve(alpha, losses, lambdas=(0.4, 0.1), sign=1):
    losses = np.broadcast_to(losses, (2, len(lambdas)))[:, None]
    statuses = np.isnan(losses).astype(np.int8)
    return Curve(alpha, np.array(lambdas), (1.0,), losses, statuses, np.ones(2), 1, sign)


def selected(*curves):
    best = select(curves)
    return best.alpha, best.lambda_


def test_folds_are_pooled_by_their_weight():
    cvm, cvsd = pooled(np.array([0.4, 0.5, 0.6]), np.array([10, 10, 20]))
    assert_allclose(cvm, 0.525)
    assert_allclose(cvsd, np.sqrt((0.125**2 + 0.025**2 + 2 * 0.075**2) / 4 / 2))


def test_the_least_loss_over_both_parameters_is_selected():
    curves = curve(0.25, [0.483, 0.510]), curve(0.6, [0.410, 0.447]), curve(1, [0.520, 0.470])
    assert selected(*curves) == (0.6, 0.4)


def test_ties_go_to_the_larger_lambda_and_then_the_larger_alpha():
    assert selected(curve(0.5, [1, 1.0])) == (0.5, 0.4)
    assert selected(curve(0.2, [1, 2.0]), curve(0.7, [2, 1.0]), curve(1, [2, 2.0])) == (0.7, 0.1)
    assert selected(curve(0.2, [0.6, 0.9], sign=-1), curve(1, [0.8, 0.7], sign=-1)) == (0.2, 0.1)


def test_a_pair_that_failed_on_one_fold_cannot_win():
    assert selected(curve(1, [[2, 0.1], [2, np.nan]]), curve(0, [3, 3.0])) == (1, 0.4)


def test_a_users_poisson_loss_ranks_as_the_deviance_does():
    y, folds, scores = np.array([0, 2, 0, 2]), [0, 0, 1, 1], {}
    for name, measure in {"own": lambda y, mu: mu - y * np.log(mu), "deviance": None}.items():
        scores[name] = [
            glmpy.cv_glmnet(
                np.zeros(4),
                y,
                family="poisson",
                offset=np.log(means * 2),
                intercept=False,
                foldid=folds,
                type_measure=measure,
            ).best.cvm
            for means in ([0.5, 1.5], [1, 2])
        ]
    assert_allclose(scores["own"], [0.594535, 0.806853], atol=1e-6)
    assert_allclose(np.diff(scores["deviance"]), 2 * np.diff(scores["own"]))


def fold_loss(case, fit, s, held, measure, gamma=1):
    loss = reference.likelihood(case.y, **case.options)[0]
    offset, everyone = case.options.get("offset"), case.options.get("weights", np.ones(len(held)))
    eta = fit.predict(case.X, s, "link", offset=offset, gamma=gamma).reshape(len(held), -1)
    w, mu = everyone * held / everyone[held].sum(), loss.mean(eta)
    if measure == "deviance" and case.options["family"] == "cox":
        gap = loss.evaluate(eta, everyone)[0] - loss.evaluate(eta, everyone * ~held)[0]
        return 2 * gap / everyone[held].sum()
    if measure == "deviance":
        return 2 * loss.evaluate(eta, w)[0]
    if measure in ("auc", "C"):
        if measure == "auc":
            pairs = case.y[:, None] > case.y
        else:
            time = loss.stop[:, None]
            outlives = (loss.stop > time) | (loss.stop == time) & ~loss.event
            pairs = loss.event[:, None] & outlives & (loss.entry < time)
            pairs &= loss.strata[:, None] == loss.strata
        pairs = pairs * np.outer(w, w)
        return (pairs * (1 + np.sign(eta - eta.T)) / 2).sum() / pairs.sum()
    y = loss.y.reshape(mu.shape)
    if isinstance(loss, reference.Binary):
        y, mu = np.hstack([1 - y, y]), np.hstack([1 - mu, mu])
    if measure == "class":
        return w @ (y.argmax(axis=1) != mu.argmax(axis=1))
    return w @ (abs(y - mu) ** {"mse": 2, "mae": 1, cubed: 3}[measure]).sum(axis=1)


def cubed(y, mu):
    return abs(y - mu) ** 3


def assert_equals_separate_fits(case, measure, **options):
    options = {"lambdas": LAMBDAS, "tol": 1e-10} | options
    gamma = [0, 0.5, 1] if (case.options | options).get("relax") else 1
    cv = case.cv(alpha=[0.2, 1], foldid=FOLDS, type_measure=measure, gamma=gamma, **options)
    weights = np.bincount(FOLDS, case.options.get("weights"))
    for alpha in cv.alphas:
        fits = [case[k != FOLDS].fit(alpha=alpha, **options) for k in range(3)]
        for row in cv.results.filter(alpha=alpha).to_dicts():
            pair = {key: row[key] for key in ("alpha", "lambda", "gamma") if key in row}
            losses = [
                fold_loss(case, fit, row["lambda"], k == FOLDS, measure, row.get("gamma", 1))
                for k, fit in enumerate(fits)
            ]
            by_fold = cv.fold_results.filter(**pair).sort("fold")
            assert_allclose(by_fold["loss"], losses, rtol=1e-6)
            assert_allclose(by_fold["weight"], weights)
            cvm = np.average(losses, weights=weights)
            cvsd = np.sqrt(np.average((np.array(losses) - cvm) ** 2, weights=weights) / 2)
            assert_allclose([row["cvm"], row["cvsd"]], [cvm, cvsd], rtol=1e-4)
    best = cv.results["cvm"].max() if measure in ("auc", "C") else cv.results["cvm"].min()
    assert_allclose(cv.best.cvm, best)


MEASURES = {
    "gaussian": ["mse", "mae", "deviance", cubed],
    "binomial": ["deviance", "class", "auc", "mse", "mae"],
    "probit": ["deviance"],
    "poisson": ["deviance", "mse", "mae", cubed],
    "gamma-inverse": ["deviance"],
    "negative-binomial": ["deviance"],
    "tweedie": ["deviance"],
    "mgaussian": ["mse", "mae", cubed],
    "multinomial": ["deviance", "class", "mse", "mae", cubed],
    "multinomial-grouped": ["deviance"],
    "cox": ["deviance", "C"],
    "cox-breslow": ["deviance"],
    "cox-intervals": ["deviance", "C"],
}


@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
class TestAgainstSeparateFits:
    @pytest.mark.parametrize(("name", "measure"), [(n, m) for n in MEASURES for m in MEASURES[n]])
    def test_each_measure(self, name, measure, route):
        assert_equals_separate_fits(simulate(name, weights=True, offset=True), measure)

    @pytest.mark.parametrize("name", MAIN)
    @pytest.mark.parametrize(
        "options",
        [
            {"adaptive": True},
            {"relax": True, "lambdas": [0.1]},
            {"exclude": lambda X, y, w: np.argsort(w @ np.sin(50 * X))[:3]},
            {"standardize_response": True, "intercept": False, "upper_limits": 0.3},
            {"group_terms": [0, 1, 0, 1, 2, 3], "penalty_factor": [1, 2, 1, 2, 0, 1]},
        ],
        ids=lambda options: next(iter(options)),
    )
    def test_what_each_fold_learns(self, name, options, route):
        assert_equals_separate_fits(simulate(name, weights=True), "deviance", **options)

    @pytest.mark.parametrize("name", MAIN)
    def test_wide_data(self, name):
        case = simulate(name, p=400, weights=True)
        case.X[FOLDS == 0, :2] *= 3
        assert_equals_separate_fits(case, "mse" if name != "cox" else "C", lambdas=[0.3, 0.1])

    @pytest.mark.parametrize("name", ["gaussian", "binomial"])
    def test_a_column_that_is_constant_in_one_folds_training_rows(self, name, route):
        case = simulate(name)
        case.X[FOLDS != 1, 0], case.X[FOLDS != 2, 1] = 0.1, 1e6 + 0.3
        case.X[FOLDS == 2, 1] += 1e6
        assert_equals_separate_fits(case, "mse")

    @pytest.mark.parametrize("family", ["gaussian", "poisson"])
    @pytest.mark.parametrize(
        "terms", ["ns(a, df=4) + b", "bs(a, df=5) * g", "poly(a, 3) + scale(b):g", "a + h + holes"]
    )
    def test_splines_and_imputation(self, family, terms, route):
        case, rng = simulate(family, weights=True), np.random.default_rng(1)
        frame = pl.DataFrame(
            {
                "y": case.y,
                "w": case.options["weights"],
                "a": case.X[:, 0] + FOLDS,
                "b": case.X[:, 1],
                "g": rng.choice(list("pqr"), 120),
                "h": rng.choice(["u", "v", None], 120).tolist(),
                "holes": np.where(rng.random(120) < 0.3, np.nan, case.X[:, 2] + FOLDS),
            }
        )
        shared = {"family": family, "weights": "w", "na_action": "impute", "standardize": False}
        shared |= {"lambdas": LAMBDAS, "alpha": 0.5, "tol": 1e-10}
        cv = glmpy.cv_glmnet(f"y ~ {terms}", frame, foldid=FOLDS, type_measure="mse", **shared)
        for k in range(3):
            held = frame.filter(k == FOLDS)
            mu = glmpy.glmnet(f"y ~ {terms}", frame.filter(k != FOLDS), **shared).predict(held)
            wanted = np.average((mu.T - held["y"].to_numpy()) ** 2, axis=1, weights=held["w"])
            assert_allclose(cv.fold_results.filter(fold=k)["loss"], wanted, rtol=1e-6)

    @pytest.mark.parametrize("name", MAIN)
    def test_kept_predictions(self, name, route):
        case = simulate(name, offset=True)
        case.X[7, 0] = np.nan
        shared = {"lambdas": LAMBDAS, "alpha": 0.5, "tol": 1e-10, "relax": True}
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            cv = case.cv(foldid=FOLDS, keep=True, **shared)
            fit = case[FOLDS != 1].fit(**shared)
        held = case[FOLDS == 1]
        for s, gamma in ((None, 0.25), (cv.lambda_min, cv.gamma_min)):
            wanted = fit.predict(held.X, s, offset=held.options["offset"], gamma=gamma)
            assert_allclose(cv.out_of_fold(s, gamma=gamma)[FOLDS == 1], wanted, atol=1e-6)
        assert np.isnan(cv.out_of_fold()[7]).all()
        with pytest.raises(GlmpyError, match="grid"):
            cv.out_of_fold(0.123)


def test_class_deviance_clips_confident_mistakes():
    x, y = np.r_[-2, -1, 1, 2, -1, 1, 1e3, -1e3], np.r_[0, 1, 0, 1, 0, 1, 0, 1]
    for family in ("binomial", "multinomial"):
        cv = glmpy.cv_glmnet(x, y, family=family, foldid=[0, 0, 0, 0, 1, 1, 2, 2], lambdas=[1e-3])
        assert_allclose(cv.fold_results.filter(fold=2)["loss"], -2 * np.log(1e-5), rtol=1e-6)


def test_an_exclude_function_sees_only_training_rows():
    case, seen = simulate("gaussian"), []
    case.cv(foldid=FOLDS, exclude=lambda X, y: seen.append((len(X), *y)), nlambda=5)
    wanted = [case.y, *(case.y[k != FOLDS] for k in range(3))]
    assert sorted(seen) == sorted((len(y), *y) for y in wanted)


@pytest.mark.parametrize("measure", ["deviance", "auc"])
def test_the_selection_and_the_one_standard_error_rule(measure):
    case = simulate("binomial", n=200, p=15)
    cv = case.cv(type_measure=measure, nlambda=30)
    table = cv.results.with_columns(cost=pl.col("cvm") * (-1 if measure == "auc" else 1))
    best = table.sort("cost", -pl.col("alpha"), -pl.col("lambda")).row(0, named=True)
    assert cv.alphas == (0, 0.1, 0.25, 0.5, 0.75, 1)
    assert (cv.alpha, cv.lambda_min) == (best["alpha"], best["lambda"])
    near = table.filter(pl.col("cost") <= best["cost"] + best["cvsd"], alpha=cv.alpha)
    assert cv.lambda_1se == near["lambda"].max() > cv.lambda_min
    for rule, s in [("min", cv.lambda_min), ("1se", cv.lambda_1se)]:
        assert cv.coef(rule).equals(cv.fit.coef(s)) and cv.coef(f"lambda.{rule}").equals(cv.coef(s))
    for alpha, fit in cv.fits.items():
        own = cv.results.filter(alpha=alpha)
        assert_allclose(own["lambda_fraction"], own["lambda"] / own["lambda"][0])
        assert_array_equal(own["nonzero"], fit.df)
        assert fit.alpha == alpha and cv.coef(0.07, alpha=alpha).equals(fit.coef(0.07))
        reference.assert_optimal(fit, case.X, case.y, **case.options)


def precise(noise):
    X = simulate("gaussian").X
    return Case(X, X @ np.arange(6.0) + noise * np.random.default_rng(1).normal(size=120), {})


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("relax", [False, True])
def test_the_grid_grows_while_the_loss_falls(alpha, relax, route):
    case, shared = precise(0.1), {"alpha": alpha, "relax": relax, "tol": 1e-10}
    shared["gamma"] = [0.9, 1] if relax else 1
    cv, default = case.cv(foldid=FOLDS, **shared), case.fit(alpha=alpha).lambdas
    lambdas = cv.fit.lambdas
    cvm = cv.results["cvm"].to_numpy().reshape(-1, len(lambdas)).min(axis=0)
    assert len(default) < len(lambdas) < 300 and cv.at_edge == ()
    assert_allclose(lambdas, default[0] * (default[1] / default[0]) ** np.arange(len(lambdas)))
    falling = (-np.diff(cvm) > 1e-4 * cvm[1:])[len(default) - 2 :]
    assert falling[:-1].all() and not falling[-1]
    given = case.cv(foldid=FOLDS, lambdas=lambdas, **shared)
    assert_allclose(cv.results["cvm"], given.results["cvm"], rtol=1e-6)
    reference.assert_optimal(cv.fit, case.X, case.y, tol=1e-10)


def test_the_grid_grows_to_three_times_its_length_at_most():
    with pytest.warns(GridWarning, match="edge"):
        cv = precise(1e-3).cv(alpha=1, nlambda=10, lambda_min_ratio=0.3)
    assert len(cv.fit.lambdas) == 30 and cv.at_edge == (1,)


@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
@pytest.mark.parametrize("name", ["gaussian", "cox"])
@pytest.mark.parametrize(
    "options", [{}, {"relax": True, "gamma": [0.9, 1]}, {"keep": True}], ids=str
)
def test_the_grid_does_not_grow_past_dfmax(name, options):
    case = simulate(name)
    cv = case.cv(alpha=1, dfmax=1, **options)
    assert_allclose(cv.fit.lambdas, case.fit(dfmax=1).lambdas)
    assert cv.coef(nonzero=True).height == 1 + (name != "cox")


def test_a_given_grid_is_flagged_at_either_edge_and_never_grown():
    with pytest.warns(GridWarning):
        assert precise(0.1).cv(alpha=1, lambdas=[2, 1]).results.height == 2
    noise = Case(simulate("gaussian", p=60).X, np.random.default_rng(5).normal(size=120), {})
    with pytest.warns(GridWarning):
        assert noise.cv(alpha=1, lambdas=[0.02, 0.01]).at_edge == (1,)
    assert noise.cv(alpha=1, lambdas=[10, 0.01]).at_edge == ()


def test_pairs_that_do_not_converge_are_listed_and_cannot_win(route):
    with pytest.warns(ConvergenceWarning, match="maxit=1"):
        cv = simulate("binomial", p=30).cv(maxit=1, alpha=[0.5, 1], lambdas=[10, 1e-3], tol=1e-9)
    assert set(cv.results["status"]) == {"ok", "not_converged"}
    assert (cv.results["cvm"].is_null() == (cv.results["status"] != "ok")).all()
    assert cv.best.cvm == cv.results["cvm"].min() and cv.failures


def test_a_pair_with_no_finite_fit_on_one_fold_cannot_win(route):
    case = simulate("binomial")
    case.X[FOLDS != 1, 5] = case.y[FOLDS != 1] + np.linspace(0, 0.5, (FOLDS != 1).sum())
    with pytest.warns(ConvergenceWarning, match="fold 1.*x5"):
        cv = case.cv(alpha=1, lambdas=[0.1, 0], foldid=FOLDS)
    assert cv.results["status"].to_list() == ["ok", "no_finite_fit"]
    assert cv.fold_results["status"][3:].to_list() == ["ok", "no_finite_fit", "ok"]
    assert cv.lambda_min == 0.1


@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
@pytest.mark.parametrize("relax", [False, True])
def test_an_alpha_with_no_fit_at_all_is_passed_over(relax):
    case = simulate("gaussian")
    cv = case.cv(dfmax=3, relax=relax, keep=True)
    assert cv.alpha > 0 and cv.compare_alphas().filter(alpha=0)["cvm"].item() is None
    assert cv.choose("sparsest").alpha > 0 and cv.results.filter(alpha=0).is_empty()
    exact = case.fit(alpha=0, lambdas=[0.1], tol=1e-9).coef(0.1)
    assert_allclose(cv.coef(0.1, alpha=0)["estimate"], exact["estimate"], atol=1e-6)
    for ask in (cv.coef, cv.out_of_fold):
        with pytest.raises(GlmpyError, match="alpha=0"):
            ask(alpha=0)


def test_relaxed_pairs_with_no_unique_refit_are_listed():
    case = simulate("gaussian", n=30, p=60)
    with pytest.warns(ConvergenceWarning, match="no unique"):
        cv = case.cv(relax=True, alpha=[0, 0.5], nlambda=10, nfolds=3)
    assert (cv.results.filter(gamma=1)["status"] == "ok").all()
    assert cv.results.filter(pl.col("gamma") < 1, alpha=0)["cvm"].is_null().all()
    assert np.isfinite(cv.predict(case.X)).all()


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial", "cox"])
def test_a_training_fold_with_one_outcome_is_named(family):
    y, folds = np.r_[1, 1, np.zeros(10)], ["north"] * 4 + ["south"] * 4 + ["west"] * 4
    y = glmpy.Surv(np.arange(1, 13), y) if family == "cox" else y
    with pytest.raises(NoFiniteFitError, match="'north'"):
        glmpy.cv_glmnet(np.sin(np.arange(12)), y, family=family, foldid=folds)


def test_a_users_measure_must_give_a_number_for_each_row():
    case = simulate("gaussian")
    for measure in (lambda y, mu: 1.0, lambda y, mu: y * np.nan, "auc", 3):
        with pytest.raises(GlmpyError, match="type_measure"):
            case.cv(type_measure=measure)


@pytest.mark.parametrize("name", [n for n in MEASURES if n in MAIN[:-1] or "group" in n])
@pytest.mark.parametrize("store", [np.array, scipy.sparse.csc_array])
def test_wide_folds_scored_from_their_links_equal_separate_fits(name, store):
    case = simulate(name, n=30, p=130, weights=True, offset=True, density=0.25)
    case.X[:, 0] += 3
    folds, measure = np.arange(30) % 3, MEASURES[name][0]
    options = {"lambdas": np.geomspace(3, 0.1, 25), "tol": 1e-8}
    options["penalty_factor"] = 1 + np.arange(130) % 3
    if name == "mgaussian":
        options["standardize_response"] = True
    cv = glmpy.cv_glmnet(
        store(case.X), case.y, alpha=[0, 0.5], foldid=folds, **case.options | options
    )
    for (alpha, k), rows in cv.fold_results.group_by("alpha", "fold"):
        fit = case[k != folds].fit(alpha=alpha, **options)
        losses = [fold_loss(case, fit, s, k == folds, measure, 1) for s in rows["lambda"]]
        assert_allclose(rows["loss"], losses, rtol=1e-5)


def test_a_wide_fold_that_fails_keeps_the_losses_before_it():
    case, folds = simulate("binomial", n=30, p=90, density=0.25), np.arange(30) % 3
    options = {"alpha": 1, "foldid": folds, "tol": 1e-8}
    with pytest.warns(ConvergenceWarning):
        failing = case.cv(lambdas=[0.2, 0.1, 0.05, 0], **options).results
    assert failing["status"].to_list() == ["ok", "ok", "ok", "no_finite_fit"]
    wanted = case.cv(lambdas=[0.2, 0.1, 0.05], **options).results
    assert_allclose(failing["cvm"][:3], wanted["cvm"], rtol=1e-6)


@pytest.mark.parametrize(("alpha", "p"), [(0, 400), (0.5, 400), (0.5, 37)])
def test_equal_rows_tie_in_a_folds_auc(alpha, p):
    rng = np.random.default_rng(p)
    kinds, kind, folds = rng.normal(size=(12, p)), rng.integers(12, size=83), np.arange(83) % 3
    X, y = kinds[kind], (rng.random(83) < 0.2 + 0.05 * kind) * 1
    options = {"family": "binomial", "alpha": alpha, "lambdas": np.geomspace(0.1, 0.02, 30)}
    cv = glmpy.cv_glmnet(X, y, type_measure="auc", foldid=folds, tol=1e-9, **options)
    for (k,), rows in cv.fold_results.group_by("fold"):
        fit, held = glmpy.glmnet(X[folds != k], y[folds != k], tol=1e-9, **options), folds == k
        links = fit.predict(kinds, type="link")[kind[held]]
        assert_allclose(rows["loss"], [roc_auc_score(y[held], link) for link in links.T])


@pytest.mark.parametrize("p", [3, 18, 71, 150])
@pytest.mark.parametrize("n", [207, 1031])
def test_a_model_has_no_skill_among_equal_rows(n, p):
    case = simulate("binomial", p=p)
    fit, X = case.fit(alpha=0, nlambda=7), np.asfortranarray(np.tile(case.X[0], (n, 1)))
    y = (np.arange(n) >= n - 3) * 1  # BLAS treats the last rows apart
    assert_allclose(fit.assess(X, None, y=y)["auc"], 0.5)
    assert {fit.roc(X, s, y=y).auc for s in fit.lambdas} == {0.5}
