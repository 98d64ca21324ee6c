"""What a fit answers: coefficients at any lambda, predictions, measures and curves."""

import pickle

import numpy as np
import polars as pl
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import MAIN, Case, simulate
from sklearn import metrics

import glmpy
from glmpy import DataWarning, GlmpyError


@pytest.fixture(scope="module")
def birds():
    return glmpy.datasets.load_penguins().drop_nulls()


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("options", [{}, {"adaptive": True, "standardize_response": True}], ids=str)
def test_a_lambda_off_the_grid_is_solved_exactly(name, options, route):
    case = simulate(name, weights=True, offset=True)
    tol = 1e-10 if options else 1e-2  # adaptive factors are only as exact as their first fit
    fit = case.fit(alpha=0.7, nlambda=5, lambda_min_ratio=0.1, tol=tol, **options)
    wanted = fit.lambda_max * np.array([0.001, 3, 0.4, 0, 0.4, 1])
    exact = case.optimal_fit(alpha=0.7, lambdas=wanted, tol=1e-10, **options)
    assert_allclose(fit.coef(wanted)["estimate"], exact.coef(wanted)["estimate"], atol=1e-6)
    assert_array_equal(fit.coef(wanted)["lambda"].to_numpy().reshape(6, -1)[:, 0], wanted)
    assert len(fit.lambdas) == 5


def test_ridge_below_its_grid_is_the_closed_form():
    cars = glmpy.datasets.load_automobiles().select(pl.selectors.numeric()).drop_nulls()
    X, y = cars.drop("price").to_numpy(), cars["price"].to_numpy()
    fit, Z = glmpy.glmnet("price ~ .", cars, alpha=0), (X - X.mean(axis=0)) / X.std(axis=0)
    assert fit.lambdas[-1] > 1
    for s in (1, 0.01, 0):
        gram = Z.T @ Z / len(y) + s / y.std() * np.eye(Z.shape[1])
        wanted = np.linalg.solve(gram, Z.T @ y / len(y))
        assert_allclose(fit.coef(s, standardized=True)["estimate"], [y.mean(), *wanted], 1e-6)
    unpenalized = glmpy.glmnet("price ~ .", cars, lambdas=[0])
    assert_allclose(unpenalized.beta[:, 0], wanted / X.std(axis=0), rtol=1e-6)


def swap(values):
    values[[3, 4]] = values[[4, 3]]


def nudge(values):
    values[3] += 1e-3


@pytest.mark.parametrize("part", ["X", "sparse", "y", "weights", "offset"])
@pytest.mark.parametrize("change", [swap, nudge])
def test_changed_data_is_noticed_or_does_not_matter(part, change):
    case = simulate("gaussian", weights=True, offset=True)
    if part == "sparse":
        case = Case(scipy.sparse.csc_array(case.X), case.y, case.options)
    fit = case.fit(nlambda=5)
    before, on_grid = fit.coef(0.1), fit.coef()
    change(case.X.data if part == "sparse" else ({"X": case.X, "y": case.y} | case.options)[part])
    assert fit.coef().equals(on_grid)
    try:
        assert fit.coef(0.1).equals(before)
    except GlmpyError as error:
        assert "changed" in str(error)


def test_a_pickled_fit_asks_for_its_data_off_the_grid():
    fit = simulate("gaussian").fit()
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.coef().equals(fit.coef())
    with pytest.raises(GlmpyError, match="training data"):
        copy.coef(0.123)


def test_the_shapes_of_coefficients_and_predictions(birds):
    one = glmpy.glmnet("sex ~ .", birds, family="binomial", lambdas=[0.1, 0.01])
    several = glmpy.glmnet("species ~ .", birds, family="multinomial", lambdas=[0.1, 0.01])
    assert one.coef(0.1).columns == ["term", "estimate"]
    assert one.coef([0.1]).columns == ["lambda", "term", "estimate"]
    assert several.coef().columns == ["lambda", "response", "term", "estimate"]
    assert one.coef(0.1)["term"].to_list() == ["(Intercept)", *one.feature_names]
    for fit in (one, several):
        assert fit.coef(nonzero=True).equals(fit.coef().filter(pl.col("estimate") != 0))
    for rows in (0, 1, 7):
        for s, last in ((0.1, ()), (np.float32(0.5), ()), (1, ()), ([0.1], (1,)), (None, (2,))):
            assert one.predict(birds[:rows], s).shape == (rows, *last)
            assert several.predict(birds[:rows], s).shape == (rows, 3, *last)
            assert several.predict(birds[:rows], s, "class").shape == (rows, *last)
    assert_array_equal(one.predict(birds, type="class") == "male", one.predict(birds) > 0.5)
    likeliest = several.classes[several.predict(birds).argmax(axis=1)]
    assert_array_equal(several.predict(birds, type="class"), likeliest)


def test_predictions_keep_every_row_and_match_columns_by_name(birds):
    fit = glmpy.glmnet("body_mass_g ~ .", birds, lambdas=[5000, 10])
    row, wanted = pl.int_range(10), fit.predict(birds[:10])
    holes = birds[:10].with_columns(
        pl.when(row != 2).then("bill_depth_mm"), pl.when(row != 5).then("island"), extra=1
    )
    wanted[[2, 5], 1] = np.nan  # the first fit has no terms, so it needs no column
    assert_allclose(fit.predict(holes[holes.columns[::-1]]), wanted)
    assert_allclose(fit.predict(holes, 5000), wanted[:, 0])
    with pytest.warns(DataWarning, match="Atlantis"):
        assert np.isfinite(fit.predict(birds[:1].with_columns(island=pl.lit("Atlantis")))).all()


def test_an_offset_is_never_silently_left_out():
    case = simulate("poisson", offset=True)
    fit = case.fit()
    with pytest.raises(GlmpyError, match="offset"):
        fit.predict(case.X)
    with pytest.raises(GlmpyError, match="offset"):
        fit.assess(case.X, y=case.y)


@pytest.mark.parametrize("name", ["gaussian", "poisson", "gamma", "tweedie", "inverse-gaussian"])
def test_assessing_amounts(name):
    case = simulate(name, weights=True, offset=True)
    fit, new = case[:80].fit(lambdas=[0.05]), case[80:]
    w, offset = new.options["weights"], new.options["offset"]
    mu = fit.predict(new.X, 0.05, offset=offset)
    power = {"gaussian": 0, "poisson": 1, "gamma": 2, "tweedie": 1.5}.get(name, 3)
    assert fit.assess(new.X, 0.05, y=new.y, weights=w, offset=offset).drop(
        "gini", strict=False
    ).to_dicts() == [
        pytest.approx(
            {
                "lambda": 0.05,
                "deviance": metrics.mean_tweedie_deviance(new.y, mu, sample_weight=w, power=power),
                "mse": metrics.mean_squared_error(new.y, mu, sample_weight=w),
                "mae": metrics.mean_absolute_error(new.y, mu, sample_weight=w),
            }
        )
    ]


@pytest.mark.parametrize("name", ["binomial", "probit", "multinomial"])
def test_assessing_classes(name):
    case = simulate(name, n=200, weights=True)
    fit, new = case[:120].fit(lambdas=[0.03]), case[120:]
    new.X[:20] = new.X[20:40]  # tied scores
    w, p, called = new.options["weights"], *(fit.predict(new.X, 0.03, t) for t in TYPES)
    found = fit.assess(new.X, 0.03, y=new.y, weights=w).row(0, named=True)
    assert_allclose(found["deviance"], 2 * metrics.log_loss(new.y, p, sample_weight=w))
    assert_allclose(found["class"], 1 - metrics.accuracy_score(new.y, called, sample_weight=w))
    shares = np.column_stack([1 - p, p]) if p.ndim == 1 else p
    squares = ((shares - (new.y[:, None] == np.unique(new.y))) ** 2).sum(axis=1)
    assert_allclose(found["mse"], np.average(squares, weights=w))
    table = fit.confusion(new.X, 0.03, y=new.y, weights=w)
    wanted = metrics.confusion_matrix(new.y, called, sample_weight=w)
    assert_allclose(table.sort("actual", "predicted")["count"], wanted.ravel())
    if p.ndim == 1:
        roc = fit.roc(new.X, 0.03, y=new.y, weights=w)
        wanted = metrics.roc_curve(new.y, p, sample_weight=w, drop_intermediate=False)
        assert_allclose([roc.fpr, roc.tpr, roc.threshold], wanted)
        assert_allclose([roc.auc, found["auc"]], metrics.roc_auc_score(new.y, p, sample_weight=w))


TYPES = ("response", "class")


def test_new_data_with_one_class_has_no_auc(birds):
    fit, males = glmpy.glmnet("sex ~ .", birds, family="binomial"), birds.filter(sex="male")
    assert fit.assess(males, 0.1)["auc"].item() is None
    assert fit.confusion(males, 0.1).filter(actual="female")["count"].sum() == 0
    with pytest.raises(GlmpyError, match="both classes"):
        fit.roc(males, 0.1)


@pytest.mark.parametrize("name", ["cox", "cox-breslow", "cox-intervals", "cox-intervals-breslow"])
@pytest.mark.parametrize(("fraction", "gamma"), [(0.1, 1), (0.37, 1), (0.37, 0.5)])
def test_survival_curves_follow_the_baseline_hazard(name, fraction, gamma):
    case = simulate(name, weights=True, offset=True)
    case.options["weights"][:4] = 0
    fit = case.fit(nlambda=5, relax=True)
    s, w, offset = fit.lambda_max * fraction, case.options["weights"], case.options["offset"]
    loss = reference.likelihood(case.y, **case.options)[0]
    risk = fit.predict(case.X, s, offset=offset, gamma=gamma)
    events, shares, weight, _ = loss.risk_sets(w)
    jumps, times = weight / (shares @ (w * risk)), np.array([5, 0, 1, 2.5, 4])
    own = loss.strata[:, None] == loss.strata[events]
    hazard = (own * jumps) @ (loss.stop[events, None] <= times)
    curves = fit.survival(case.X, s, times, strata=case.y.strata, offset=offset, gamma=gamma)
    assert_allclose(curves.probabilities, np.exp(-risk[:, None] * hazard), atol=1e-10)
    assert curves.to_frame().row(6) == (1, 0, 1)


def test_a_row_with_a_missing_input_or_stratum_has_no_survival_curve():
    case = simulate("cox")
    frame = pl.DataFrame({"x": case.X[:, 0], "g": ["a", "b"] * 60, **case.y.columns})
    fit = glmpy.glmnet("Surv(time, event) ~ x + strata(g)", frame, family="cox", lambdas=[0.1, 0])
    curves = fit.survival(pl.DataFrame({"x": [1.0, None, 1.0], "g": ["b", "a", None]}))
    assert_array_equal(curves.times, frame.filter(event=1)["time"].unique().sort())
    assert np.isnan(curves.probabilities).mean(axis=(1, 2)).tolist() == [0, 1, 1]
    assert fit.survival(frame[:0], 0.1, [1, 2]).probabilities.shape == (0, 2)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda cv, X: cv.fit.coef("min"), "cv_glmnet"),
        (lambda cv, X: cv.coef("best"), "'1se'"),
        (lambda cv, X: cv.coef(-1), "s must"),
        (lambda cv, X: cv.coef(np.nan), "s must"),
        (lambda cv, X: cv.coef([]), "s must"),
        (lambda cv, X: cv.coef(alpha=0.3), "not fitted"),
        (lambda cv, X: cv.coef(alpha=[0, 1]), "alpha must"),
        (lambda cv, X: cv.coef(alpha=[]), "alpha must"),
        (lambda cv, X: cv.coef(gamma=0), "relax=True"),
        (lambda cv, X: cv.coef(gamma=2), "gamma must"),
        (lambda cv, X: cv.coef(gamma=np.array([0, 1])), "gamma must"),
        (lambda cv, X: cv.coef("min", 0.5), "nonzero must"),
        (lambda cv, X: cv.predict(X, type="class"), "type must"),
        (lambda cv, X: cv.predict(X[:, :2]), "columns"),
        (lambda cv, X: cv.assess(X), "y"),
        (lambda cv, X: cv.roc(X), "binomial"),
        (lambda cv, X: cv.confusion(X), "binomial"),
        (lambda cv, X: cv.survival(X), "Cox"),
        (lambda cv, X: cv.out_of_fold(), "keep=True"),
        (lambda cv, X: cv.stability(subsamples=1), "subsamples"),
        (lambda cv, X: cv.stability([0.1, 0.2]), "one lambda"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(ask, message):
    case = simulate("gaussian")
    with pytest.raises(GlmpyError, match=message):
        ask(case.cv(alpha=[0, 1], nlambda=5), case.X)


def test_results_cannot_be_changed_through_what_they_return():
    cv = simulate("gaussian").cv(alpha=1)
    before, lambdas = cv.coef(None), cv.results["lambda"].to_list()
    fit = cv.fit
    for values in (fit.beta, fit.intercepts, fit.lambdas, fit.penalty_factor, fit.dev_ratio):
        if values.flags.writeable:
            values[...] = 7
    assert cv.coef(None).equals(before) and cv.results["lambda"].to_list() == lambdas


def test_a_refit_that_failed_has_no_measures():
    case = simulate("binomial", n=30, p=60)
    with pytest.warns(glmpy.ConvergenceWarning):
        table = case.fit(relax=True, nlambda=3, alpha=0.1).assess(case.X, y=case.y, gamma=0)
    assert None not in table.row(0) and set(table.row(2)[1:]) == {None}


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("alpha", [0, 1])
def test_an_infinite_lambda_gives_the_fit_of_the_unpenalized_columns(name, alpha):
    case = simulate(name, weights=True, offset=True)
    options = {"penalty_factor": np.arange(case.X.shape[1]) * 1.0, "tol": 1e-10}
    lasso = case.optimal_fit(nlambda=2, lambda_min_ratio=0.5, **options)
    expected = lasso.coef(lasso.lambda_max)["estimate"]
    fit = case.fit(alpha=alpha, lambdas=[0.01], relax=True, **options)
    for asked in (fit, pickle.loads(pickle.dumps(fit))):
        for gamma in (0, 1):
            assert_allclose(asked.coef(np.inf, gamma=gamma)["estimate"], expected, atol=1e-7)
    wanted = [0.02, np.inf, 0.01]
    assert_allclose(fit.coef(wanted)["estimate"], pl.concat(map(fit.coef, wanted))["estimate"])


def test_survival_at_an_infinite_lambda_is_nelson_aalen():
    fit = glmpy.glmnet([3, 1, 2, 0], glmpy.Surv([1, 2, 3, 4], [1, 1, 0, 1]), family="cox", alpha=0)
    curves = fit.survival([5], [0.123, np.inf], times=[1, 2, 4]).probabilities[0]
    assert_allclose(curves[:, 1], np.exp(-np.cumsum([1 / 4, 1 / 3, 1])))
    assert_allclose(curves[:, 0], fit.survival([5], 0.123, times=[1, 2, 4]).probabilities[0])


def test_an_infinite_lambda_is_not_taken_for_the_first_of_the_grid():
    cv = simulate("gaussian").cv(alpha=0, nlambda=5, keep=True)
    with pytest.raises(GlmpyError, match="only for the grid's lambdas"):
        cv.out_of_fold(np.inf)


def test_nonzero_keeps_the_standardized_intercept_of_a_fit_through_the_origin():
    X = np.random.default_rng(0).normal(5, size=(40, 3))
    fit = glmpy.glmnet(X, X[:, 0], intercept=False)
    term, estimate = fit.coef(0.1, nonzero=True, standardized=True).row(0)
    assert term == "(Intercept)" and estimate == pytest.approx(fit.predict(X, 0.1).mean())
    assert "(Intercept)" not in fit.coef(0.1, nonzero=True)["term"]


def test_stability_under_ridge_uses_the_best_other_alpha_or_is_refused():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 30)) + rng.normal(size=(40, 1))
    y = X.sum(axis=1) + 5 * rng.normal(size=40)
    cv, ridge = (glmpy.cv_glmnet(X, y, alpha=alpha, nlambda=20) for alpha in ([0, 0.5, 1], 0))
    best = min((0.5, 1), key=lambda alpha: cv.choose("min", alpha).cvm)
    with pytest.warns(UserWarning, match=f"Ridge won.*alpha={best}"):
        table = cv.stability("1se", subsamples=6)
    assert table.equals(cv.stability("1se", subsamples=6, alpha=best))
    for ask in (ridge.stability, lambda: ridge.plot("stability"), lambda: cv.stability(alpha=0)):
        with pytest.raises(GlmpyError, match="alpha above 0"):
            ask()


def test_a_path_takes_its_own_alpha_and_no_other():
    fit = glmpy.glmnet([1, 2, 3], [2, 4, 5], alpha=0.5)
    assert_array_equal(fit.predict([4], alpha=0.5), fit.predict([4], None))
    with pytest.raises(GlmpyError, match="alpha=1 was not fitted"):
        fit.coef(alpha=1)


def test_a_pickled_tuning_has_no_row_and_stays_frozen(birds):
    cv = glmpy.cv_glmnet("body_mass_g ~ .", birds, alpha=1, nfolds=3, keep=True)
    again = pickle.loads(pickle.dumps(cv))
    assert again.foldid is again.held_out is again.penalties is again.fit.data is None
    assert_array_equal(again.predict(birds), cv.predict(birds, "min"))
    assert not again.fit.lambdas.flags.writeable
    with pytest.raises(AttributeError):
        again.fit.anything = 1
