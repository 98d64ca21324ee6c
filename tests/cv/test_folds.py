"""Which rows are held out together."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Case, simulate
from sklearn import model_selection as splitters

import glmpy
from glmpy import DataWarning, GlmpyError, NoFiniteFitError

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
QUICK = {"alpha": 0.5, "lambdas": [0.3, 0.03], "tol": 1e-10}


@pytest.mark.parametrize("name", ["gaussian", "binomial", "multinomial", "poisson", "cox"])
def test_default_folds_are_even_stratified_and_seeded(name):
    case = simulate(name, n=123)
    folds = case.cv(**QUICK).foldid
    kinds = case.y.columns["event"] if name == "cox" else case.y if "omial" in name else case.y == 0
    for rows in (slice(None), *(kinds == kind for kind in np.unique(kinds))):
        assert np.ptp(np.bincount(folds[rows], minlength=10)) <= 1
    assert_array_equal(folds, case.cv(seed=0, **QUICK).foldid)
    assert (folds != case.cv(seed=1, **QUICK).foldid).mean() > 0.7


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_three_events_can_be_cross_validated_and_one_cannot(family, seed):
    X = simulate("gaussian", n=100, seed=seed).X

    def tuned(events):
        y = np.arange(100) < events
        y = glmpy.Surv(np.arange(1, 101), y) if family == "cox" else y
        return glmpy.cv_glmnet(X, y, family=family, seed=seed, alpha=[0, 1], nlambda=20)

    cv = tuned(3)
    assert len(set(cv.foldid[:3])) == 3 and np.isfinite(cv.best.cvm)
    with pytest.raises(NoFiniteFitError, match="fold"):
        tuned(1)


def test_the_folds_of_many_rows_are_even_stratified_and_shuffled():
    rng, n = np.random.default_rng(0), 90_001
    y, weights = np.arange(n) % 1000 == 0, rng.random(n) < 0.9
    options = {"family": "binomial", "weights": weights, "repeats": 2, "nfolds": 7}
    folds = glmpy.cv_glmnet(rng.normal(size=n), y, alpha=1, lambdas=[1], **options).foldid
    for rows in (weights, weights & y, weights & ~y):
        assert np.ptp(np.bincount(folds[rows, 0], minlength=7)) <= 1
    own = folds[weights & ~y]
    for a, b in own.T, *((own[lag:, 0], own[:-lag, 0]) for lag in (1, 7, 4096)):
        assert (a == b).mean() == pytest.approx(1 / 7, abs=0.01)


def test_the_folds_of_a_seed_stay_as_they_are():
    case = simulate("gaussian", n=12)
    case.y[:] = np.arange(12) % 3 == 0
    options = QUICK | {"nfolds": 3, "family": "binomial"}
    assert case.cv(**options).foldid.tolist() == [0, 1, 0, 1, 2, 0, 2, 1, 0, 2, 2, 1]
    assert case.cv(groups=np.arange(12) ** 2 // 20, **options).foldid.tolist() == [
        0,
        0,
        0,
        0,
        0,
        1,
        1,
        0,
        1,
        2,
        0,
        2,
    ]


def test_rows_of_weight_zero_stay_with_their_group():
    groups = np.arange(120) // 6
    weights = (np.arange(120) % 6 > 0) & (groups != 4)
    folds = simulate("gaussian").cv(groups=groups, weights=weights, repeats=2, **QUICK).foldid
    assert not np.ptp(folds.reshape(20, 6, 2), axis=1).any()


def test_an_auc_that_a_fold_cannot_have_is_explained():
    with pytest.raises(GlmpyError, match="fewer folds"):
        glmpy.cv_glmnet(np.sin(range(50)), np.arange(50) < 3, family="binomial", type_measure="auc")


def test_one_mask_serves_weights_offset_folds_and_groups():
    case = simulate("poisson", n=50, weights=True, offset=True)
    folds, kept = np.arange(50) % 5, np.arange(50) != 7
    wanted = case[kept].cv(foldid=folds[kept], **QUICK)
    case.X[7, 2] = np.nan
    frame = pl.DataFrame(case.X, nan_to_null=True).fill_nan(None).with_columns(y=case.y)
    with pytest.warns(DataWarning, match="1 of 50.*column_2: 1") as caught:
        cv = glmpy.cv_glmnet(
            "y ~ .", frame, foldid=folds, groups=np.arange(50) % 10, **case.options, **QUICK
        )
    assert [w.filename for w in caught if w.category is DataWarning] == [__file__]
    assert cv.nobs == 49 and cv.foldid.tolist() == np.where(kept, folds, -1).tolist()
    assert_allclose(cv.results["cvm"], wanted.results["cvm"])


@pytest.mark.parametrize(
    "labels",
    [
        pl.Series(["a", "b", "c"]),
        pl.Series(["a", "b", "c"], dtype=pl.Categorical),
        pl.Series([-1.5, 0, 9]),
        pl.Series([1, 7, 200], dtype=pl.UInt8),
        pl.Series([1, 2, 3]).cast(pl.Date),
        pl.Series([1, 2, 3]).cast(pl.Datetime("ns")),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_folds_and_groups_may_have_any_labels(labels):
    case, folds = simulate("gaussian"), np.arange(120) % 3
    case.X[5, 0] = np.nan
    frame = pl.DataFrame(case.X).with_columns(y=case.y, f=labels.gather(folds))
    with pytest.warns(DataWarning):
        wanted = case.cv(foldid=folds, **QUICK)
        by_fold = glmpy.cv_glmnet("y ~ .", frame, foldid="f", **QUICK)
        by_group = glmpy.cv_glmnet("y ~ .", frame, groups="f", nfolds=3, **QUICK)
    for cv in (by_fold, by_group):
        assert_allclose(cv.results["cvm"], wanted.results["cvm"])
        assert cv.fold_results["fold"].n_unique() == 3 and len(cv.foldid) == 120


def test_a_fold_of_no_weight_is_not_counted():
    case, folds = simulate("gaussian"), np.arange(120) % 4
    cv = case.cv(foldid=folds, weights=folds > 0, **QUICK)
    wanted = case[folds > 0].cv(foldid=folds[folds > 0], **QUICK)
    assert_allclose(cv.results["cvm", "cvsd"], wanted.results["cvm", "cvsd"])


def test_leaving_one_out_gives_the_closed_form(route):
    case = simulate("gaussian", n=40)
    Z = np.column_stack([np.ones(40), case.X])
    hat = Z @ np.linalg.solve(Z.T @ Z + 39 * 0.3 * np.diag(np.arange(7) > 0), Z.T)
    cv = case.cv(nfolds=40, alpha=0, lambdas=[0.3], standardize=False, tol=1e-10)
    assert_allclose(cv.best.cvm, np.mean(((case.y - hat @ case.y) / (1 - hat.diagonal())) ** 2))


def test_groups_stay_whole_and_so_do_not_leak():
    rng, subject = np.random.default_rng(0), np.arange(160) // 4
    case = Case(rng.normal(size=(40, 60))[subject], rng.normal(size=40)[subject], {"alpha": 0.5})
    leaky, honest = case.cv(nlambda=20), case.cv(nlambda=20, groups=subject)
    assert (np.ptp(honest.foldid.reshape(40, 4), axis=1) == 0).all()
    assert np.bincount(honest.foldid).tolist() == [16] * 10
    assert leaky.best.cvm < 0.1 * case.y.var() and honest.best.cvm > 0.7 * case.y.var()


@pytest.mark.parametrize("name", ["gaussian", "binomial", "cox"])
def test_repeats_average_their_shuffles_and_keep_the_error_of_one(name, route):
    case = simulate(name, weights=True)
    cv = case.cv(repeats=4, nfolds=5, keep=True, **QUICK)
    singles = [case.cv(foldid=folds, keep=True, **QUICK) for folds in cv.foldid.T]
    cvm, cvsd = (np.array([one.results[c] for one in singles]) for c in ("cvm", "cvsd"))
    assert len({tuple(folds) for folds in cv.foldid.T}) == 4
    assert_allclose(cv.results["cvm"], cvm.mean(axis=0), rtol=1e-6)
    assert_allclose(cv.results["cvsd"] ** 2, (cvsd**2).mean(axis=0) + cvm.var(axis=0) / 4, 1e-5)
    assert_allclose(cv.out_of_fold(0.03), [one.out_of_fold(0.03) for one in singles], atol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "binomial"])
@pytest.mark.parametrize(
    "splitter",
    [
        splitters.TimeSeriesSplit(3, gap=5, max_train_size=50),
        splitters.ShuffleSplit(4, train_size=0.4, test_size=0.3, random_state=0),
        splitters.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        splitters.GroupKFold(3),
        [(range(70), range(80, 120))],
    ],
    ids=lambda splitter: type(splitter).__name__,
)
@pytest.mark.filterwarnings("ignore::glmpy.DataWarning")
def test_a_splitters_rows_are_used_as_given(name, splitter, route):
    case, groups = simulate(name, weights=True), np.arange(120) // 7
    if not isinstance(splitter, splitters.GroupKFold):  # it balances the groups' sizes
        case.X[[3, 100], 0], groups = np.nan, None
    cv = case.cv(splitter=splitter, groups=groups, **QUICK)
    pairs = splitter if isinstance(splitter, list) else splitter.split(case.X, case.y, groups)
    wanted = []
    for train, test in pairs:
        fit, held = case[train].fit(**QUICK), case[test]
        wanted.append(fit.assess(held.X, y=held.y, weights=held.options["weights"])["deviance"])
    assert_allclose(cv.fold_results["loss"], np.transpose(wanted).ravel(), rtol=1e-6)
    assert cv.lambda_1se >= cv.lambda_min


@pytest.mark.parametrize("name", ["binomial", "multinomial", "cox"])
def test_a_stratified_splitter_sees_the_outcomes(name):
    case, splitter = simulate(name), splitters.StratifiedKFold(4)
    pairs = splitter.split(case.X, case.y.columns["event"] if name == "cox" else case.y)
    assert case.cv(splitter=splitter, **QUICK).results.equals(
        case.cv(splitter=pairs, **QUICK).results
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nfolds": 1}, "nfolds"),
        ({"nfolds": 121}, "nfolds"),
        ({"groups": np.arange(120) % 3}, "3 groups"),
        ({"seed": -1}, "seed"),
        ({"repeats": 0}, "repeats"),
        ({"gamma": [2]}, "gamma"),
        ({"foldid": np.zeros(120)}, "two different"),
        ({"foldid": np.arange(5)}, "foldid"),
        ({"foldid": np.arange(120) % 3, "repeats": 2}, "foldid and repeats"),
        ({"foldid": np.arange(120) % 3, "groups": np.arange(120) // 2}, "keeps together"),
        ({"foldid": np.arange(120) % 3, "weights": np.arange(120) % 3 == 0}, "positive weight"),
        ({"splitter": 5}, "splitter"),
        ({"splitter": []}, "splitter"),
        ({"splitter": np.arange(120) % 3}, "splitter"),
        ({"splitter": splitters.KFold}, "splitter"),
        ({"splitter": splitters.KFold(500)}, "splitter"),
        ({"splitter": splitters.GroupKFold(3)}, "groups"),
        ({"splitter": [([0, 1, 2], [2, 3])]}, "both"),
        ({"splitter": [([0, 1, 2], [500])]}, "does not fit"),
        ({"splitter": [([], [5])]}, "no training rows"),
        ({"splitter": [(5, 6)]}, "splitter"),
        ({"keep": True, "memory_limit": 50_000}, "keep=True"),
    ],
)
def test_folds_that_cannot_be_made_are_explained(options, message):
    with pytest.raises(GlmpyError, match=message):
        simulate("gaussian").cv(**options)
