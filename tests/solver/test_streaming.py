"""Data that is read in blocks, here or on a Dask cluster, gives the results of data in memory."""

import os
import re
from functools import partial

import dask.dataframe as dd
import distributed
import joblib
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import simulate

import glmpy
from glmpy import GlmpyError, NoFiniteFitError
from glmpy.cv import dealing
from glmpy.design import census

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning", "ignore::glmpy.DataWarning")
SMALL = 100_000  # bytes: a few blocks of the frame below
TERMS = "a + b + far + g + flag"
MODELS = {
    "gaussian": (f"y ~ {TERMS}", {}),
    "mgaussian": (f"y + count ~ {TERMS}", {"standardize_response": True}),
    "binomial": (f"yes ~ {TERMS}", {}),
    "poisson": (f"count ~ {TERMS} + offset(log(exposure))", {}),
    "multinomial": ("kind ~ a + b + g", {}),
}
QUICK = {"alpha": [0.3, 1], "lambdas": [0.1, 0.02], "tol": 1e-9}


@pytest.fixture(scope="module")
def frame():
    """Sorted by `g`, so that no block has every level, and with nulls in a run and scattered."""
    rng, n = np.random.default_rng(0), 600
    (a, b), g = rng.normal(size=(2, n)), np.sort(rng.choice(list("pqr"), n))
    eta, exposure, row = 0.8 * a + 0.7 * (g == "q"), rng.uniform(0.5, 2, n), pl.int_range(n)
    columns = {
        "y": eta + rng.normal(size=n),
        "yes": np.where(eta + rng.logistic(size=n) > 0, "yes", "no"),
        "count": rng.poisson(exposure * np.exp(eta / 2)),
        "kind": np.array(list("uvw"))[(np.c_[eta, b, 0 * a] + rng.gumbel(size=(n, 3))).argmax(1)],
        "a": a,
        "b": b,
        "far": 1e4 + rng.normal(size=n) + np.arange(n) / 100,
        "g": g,
        "flag": rng.random(n) < 0.3,
        "exposure": exposure,
        "w": rng.integers(0, 4, n),
        "fold": rng.choice(list("xyz"), n),
        "subject": np.arange(n) % 41,
    }
    return pl.DataFrame(columns).with_columns(
        pl.when(row % 37 != 0).then("a"),
        pl.when(~row.is_between(100, 120)).then("g"),
        pl.when(row != 300).then("subject"),
    )


@pytest.fixture(scope="module")
def scans(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    frame.write_parquet(folder / "rows.parquet", row_group_size=130)
    frame.write_csv(folder / "rows.csv")
    return {
        "parquet": pl.scan_parquet(folder / "rows.parquet"),
        "csv": pl.scan_csv(folder / "rows.csv"),
    }


def streamed(formula, lazy, call=glmpy.cv_glmnet, memory_limit=SMALL, **options):
    result = call(formula, lazy, memory_limit=memory_limit, **options)
    assert result.passes
    return result


def assert_same_tuning(cv, wanted):
    assert cv.nobs == wanted.nobs
    columns = ["alpha", "lambda", "cvm", "cvsd", "nonzero"]
    assert_allclose(cv.results[columns], wanted.results[columns], rtol=1e-6)
    assert cv.coef()["term"].equals(wanted.coef()["term"])
    assert_allclose(cv.coef()["estimate"], wanted.coef()["estimate"], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "source"),
    [*((family, "parquet") for family in MODELS), ("gaussian", "csv"), ("mgaussian", "csv")],
)
def test_streamed_tuning_equals_tuning_in_memory(frame, scans, family, source):
    formula, options = MODELS[family]
    options = options | QUICK | {"family": family, "foldid": "fold", "weights": "w"}
    cv = streamed(formula, scans[source], **options)
    wanted = glmpy.cv_glmnet(formula, frame, **options)
    assert_same_tuning(cv, wanted)
    assert_allclose(cv.predict(scans[source]), wanted.predict(frame), atol=1e-6)
    assert_allclose(cv.fit.null_deviance, wanted.fit.null_deviance)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(
    "options",
    [
        {"relax": True, "gamma": [0, 1]},
        {"adaptive": True, "group_terms": True, "type_measure": "mae"},
        {"intercept": False, "standardize": False, "exclude": "far", "upper_limits": 0.3},
        {"penalty_factor": {"b": 0}, "lambdas": None, "nlambda": 4, "lambda_min_ratio": 0.01},
    ],
    ids=lambda options: next(iter(options)),
)
def test_streamed_options(frame, scans, family, options):
    options = QUICK | options | {"family": family, "foldid": "fold", "alpha": 0.8}
    formula = MODELS[family][0]
    cv, wanted = (
        streamed(formula, scans["parquet"], **options),
        glmpy.cv_glmnet(formula, frame, **options),
    )
    assert_same_tuning(cv, wanted)
    assert_allclose(cv.coef(0.033)["estimate"], wanted.coef(0.033)["estimate"], 1e-6, 1e-6)


@pytest.mark.parametrize("measure", ["mse", "mae", lambda y, mu: abs(y - mu) ** 3])
@pytest.mark.parametrize("response", ["y", "I(exposure + y / 50)", "y + count"])
def test_least_squares_is_tuned_in_three_passes(frame, measure, response):
    frame = frame.with_columns(e=pl.col("exposure"))
    options = {"foldid": "fold", "type_measure": measure, "alpha": [0, 1], "nlambda": 30}
    formula = f"{response} ~ {TERMS} + e"
    cv = streamed(formula, frame.lazy(), tol=1e-10, **options)
    assert cv.passes <= 3
    assert_same_tuning(cv, glmpy.cv_glmnet(formula, frame, tol=1e-10, **options))


FOLDINGS = [{}, {"repeats": 2, "weights": "w"}, {"groups": "subject", "weights": "w", "seed": 3}]
COUNTS = {
    "cbind(count, w) ~ a + g": "binomial",
    "cbind(count, w, I(1 * flag)) ~ a + g": "multinomial",
}


def assert_same_folds(cv, wanted):
    assert cv.fold_labels == wanted.fold_labels
    columns = ["weight", "loss"]
    assert_allclose(cv.fold_results[columns], wanted.fold_results[columns], rtol=1e-6)


@pytest.fixture(params=["few rows", "many rows"])
def size(request, monkeypatch):
    if request.param == "many rows":
        monkeypatch.setattr(census, "FEW_ROWS", 50)
        monkeypatch.setattr(dealing, "_WINDOW", 64)


@pytest.mark.parametrize("options", FOLDINGS, ids=str)
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        *((MODELS[name][0], name) for name in ("gaussian", "poisson", "multinomial")),
        *COUNTS.items(),
    ],
)
def test_default_folds_are_those_of_data_in_memory(frame, scans, formula, family, options, size):
    options = QUICK | options | {"family": family, "alpha": 0.5, "lambdas": [0.1], "nfolds": 3}
    cv = streamed(formula, scans["parquet"], memory_limit=50_000, **options)
    assert_same_folds(cv, glmpy.cv_glmnet(formula, frame, **options))


@pytest.mark.parametrize("options", FOLDINGS, ids=str)
def test_default_folds_do_not_depend_on_the_blocks(frame, scans, options, size):
    formula = MODELS["gaussian"][0]
    wanted = glmpy.cv_glmnet(formula, frame, **QUICK, **options)
    for lazy, limit in (scans["parquet"], 20_000), (scans["csv"], SMALL), (frame.lazy(), 70_000):
        cv = streamed(formula, lazy, memory_limit=limit, **QUICK, **options)
        assert_same_folds(cv, wanted)
        assert cv.passes == 2


def test_streamed_groups_stay_whole_and_leave_no_fold_empty(frame):
    lazy = frame.drop_nulls().head(500).with_columns(site=pl.int_range(500) % 5).lazy()
    for seed in range(3):
        cv = streamed(MODELS["gaussian"][0], lazy, groups="site", nfolds=5, seed=seed, **QUICK)
        assert set(cv.fold_results["weight"]) == {100}


def test_a_streamed_fold_of_no_weight_is_not_counted(frame):
    data = frame.with_columns(w=pl.col("fold") != "x")
    formula, options = MODELS["gaussian"][0], {"foldid": "fold", "weights": "w", **QUICK}
    cv = streamed(formula, data.lazy(), **options)
    assert_same_tuning(cv, glmpy.cv_glmnet(formula, data, **options))
    assert cv.fold_labels == ["y", "z"] and re.search(r"Folds\W+2\n", str(cv.summary()))


def test_a_streamed_fold_with_nothing_to_train_on_is_explained(scans):
    with pytest.raises(GlmpyError, match="positive weight"):
        streamed(MODELS["gaussian"][0], scans["parquet"].with_columns(site=1), groups="site")


def test_a_lazy_frame_that_fits_is_collected(frame, scans):
    cv = glmpy.cv_glmnet("y ~ ns(a, df=3) + g", scans["parquet"], **QUICK)
    assert cv.passes is None
    assert_same_tuning(cv, glmpy.cv_glmnet("y ~ ns(a, df=3) + g", frame, **QUICK))


def test_lazy_predictions_of_classes_and_of_no_rows(frame, scans):
    fit = glmpy.glmnet(MODELS["multinomial"][0], frame, family="multinomial", nlambda=3)
    assert_array_equal(fit.predict(scans["csv"], type="class"), fit.predict(frame, type="class"))
    assert fit.predict(scans["parquet"].head(0)).shape == (0, 3, 3)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(exposure, flag) ~ a + b + g", {"family": "cox"}, "Cox.*collect"),
        (f"yes ~ {TERMS}", {"family": "binomial", "type_measure": "auc"}, "AUC.*deviance"),
        (f"y ~ {TERMS}", {"keep": True}, "keep=True"),
        (f"y ~ {TERMS}", {"splitter": [([0], [1])]}, "foldid column"),
        (f"y ~ {TERMS}", {"exclude": lambda X: []}, "Give names"),
        (f"y ~ {TERMS}", {"na_action": "impute"}, "fill_null"),
        (f"y ~ {TERMS}", {"weights": np.ones(600)}, "name a column"),
        (f"y ~ {TERMS}", {"foldid": "fold", "groups": "subject"}, "groups"),
        (f"y ~ {TERMS} + ns(b, df=4)", {}, "knots"),
        (f"y ~ {TERMS}", {"family": "poisson"}, "support"),
        (f"y ~ {TERMS}", {"outer_folds": 3}, "Use cv_glmnet"),
    ],
)
def test_what_cannot_be_streamed_is_refused(frame, formula, options, message):
    call = glmpy.nested_cv_glmnet if "outer_folds" in options else glmpy.cv_glmnet
    with pytest.raises(GlmpyError, match=message):
        call(formula, frame.lazy(), memory_limit=20_000, **options)


def test_stability_is_refused_on_streamed_data(frame):
    with pytest.raises(GlmpyError, match="Collect"):
        streamed(MODELS["gaussian"][0], frame.lazy()).stability()


def test_streamed_separation_is_diagnosed(scans):
    lazy = scans["parquet"].with_columns(leak=pl.col("yes") == "yes")
    with pytest.raises(NoFiniteFitError, match="leak"):
        streamed(f"yes ~ {TERMS} + leak", lazy, family="binomial", penalty_factor={"leak": 0})


@pytest.mark.parametrize(
    "change",
    [pl.col("y") * 2, pl.col("y") + 1, pl.col("y").reverse(), -pl.col("b"), pl.col("b") + 1],
    ids=str,
)
def test_a_file_that_changed_is_noticed_off_the_grid(frame, tmp_path, change):
    frame = frame.drop_nulls()
    frame.write_csv(tmp_path / "rows.csv")
    fit = streamed(MODELS["gaussian"][0], pl.scan_csv(tmp_path / "rows.csv"), glmpy.glmnet)
    frame.with_columns(change).write_csv(tmp_path / "rows.csv")
    with pytest.raises(GlmpyError, match="changed"):
        fit.coef(0.0123)


@pytest.fixture(scope="module")
def client():
    settings = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, host="127.0.0.1", **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.amm.stop()  # it drops idle copies of scattered data, which are then fetched again
        yield client


@pytest.fixture
def partitioned(client, frame):
    return dd.from_pandas(frame.to_pandas(), npartitions=3)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_dask_frame_equals_one_in_memory(frame, partitioned, family):
    formula = MODELS[family][0]
    options = QUICK | {"family": family, "foldid": "fold", "weights": "w", "alpha": 0.5}
    cv = glmpy.cv_glmnet(formula, partitioned, **options)
    wanted = glmpy.cv_glmnet(formula, frame, **options)
    assert_same_tuning(cv, wanted)
    assert_allclose(cv.predict(partitioned), wanted.predict(frame), atol=1e-6)


@pytest.mark.parametrize("options", FOLDINGS, ids=str)
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_dask_makes_the_default_folds_of_data_in_memory(frame, partitioned, family, options):
    formula, options = MODELS[family][0], QUICK | options | {"family": family, "alpha": 0.5}
    cv = glmpy.cv_glmnet(formula, partitioned, **options)
    assert_same_folds(cv, glmpy.cv_glmnet(formula, frame, **options))


@pytest.mark.parametrize("method", ["p2p", "disk"])
def test_a_shuffled_dask_frame_has_the_same_rows_in_each_pass(partitioned, method):
    def in_any_order(partition):
        return partition.sample(frac=1)

    shuffled = partitioned.shuffle("fold", shuffle_method=method)
    shuffled = shuffled.map_partitions(in_any_order, meta=shuffled)
    options = QUICK | {"type_measure": "mae"}
    one, other = (glmpy.cv_glmnet("y ~ a + g", shuffled, **options) for _ in range(2))
    assert_same_folds(one, other)
    with pytest.raises(GlmpyError, match="Collect it first"):
        one.predict(shuffled)


def test_an_adaptive_cluster_with_no_workers_yet():
    case, settings = simulate("gaussian"), {"dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(
        n_workers=0, threads_per_worker=1, host="127.0.0.1", **settings
    ) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="200ms")
        with distributed.Client(cluster), joblib.parallel_config(backend="dask"):
            cv = case.cv(**QUICK)
    assert_same_tuning(cv, case.cv(**QUICK))


def test_joblibs_dask_backend_spreads_long_work(client, tmp_path):
    def squared_error(y, mu):
        (tmp_path / str(os.getpid())).touch()
        return (y - mu) ** 2

    case = simulate("binomial")
    options = {"alpha": [0.5, 1], "nlambda": 8, "nfolds": 3, "type_measure": squared_error}
    options |= {"tol": 1e-9}

    def results():
        cv = case.cv(repeats=2, **options)
        nested = glmpy.nested_cv_glmnet(case.X, case.y, outer_folds=3, **case.options, **options)
        return cv.results["cvm"], nested.results, cv.stability(subsamples=6)["frequency"]

    with joblib.parallel_config(backend="dask"):
        spread = results()
    workers = {str(pid) for pid in client.run(os.getpid).values()}
    assert workers <= {path.name for path in tmp_path.iterdir()}
    for found, wanted in zip(spread, results(), strict=True):
        assert_allclose(found, wanted, rtol=1e-6)


def test_joblibs_dask_backend_sends_the_data_once_to_each_worker(client, tmp_path):
    class Counted:
        """It travels with the data, and notes each arrival."""

        def __call__(self, X):
            return []

        def __getstate__(self):
            return str(tmp_path)

        def __setstate__(self, folder):
            with open(os.path.join(folder, str(os.getpid())), "a") as log:
                log.write("x")

    workers = [tmp_path / str(pid) for pid in client.run(os.getpid).values()]
    case = simulate("gaussian")
    options = {"exclude": Counted(), "alpha": [0, 1], "nlambda": 5, "lambda_min_ratio": 0.1}
    cv = case.cv(**options)
    for work in (
        partial(case.cv, repeats=2, **options),
        partial(glmpy.nested_cv_glmnet, case.X, case.y, **options),
        partial(cv.stability, subsamples=10),
    ):
        with joblib.parallel_config(backend="dask"):
            work()
        assert [log.read_text() for log in workers] == ["x", "x"]
        for log in workers:
            log.unlink()


def test_a_worker_that_dies_during_the_fit(frame, partitioned, tmp_path):
    def absolute_error(y, mu):
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return abs(y - mu)
        assert os.getpid() != tester
        os._exit(1)

    tester, formula, options = os.getpid(), MODELS["gaussian"][0], {"foldid": "fold", **QUICK}
    cv = glmpy.cv_glmnet(formula, partitioned, type_measure=absolute_error, **options)
    assert (tmp_path / "died").exists()
    assert_same_tuning(cv, glmpy.cv_glmnet(formula, frame, type_measure="mae", **options))
