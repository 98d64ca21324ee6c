"""Threads, processes and interrupts, and what a fit must leave as it was."""

import copy
import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext

import joblib
import numpy as np
import polars as pl
import pytest
import reference
import scipy.sparse
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from reference import MAIN, Case, simulate

import glmpy
from glmpy.design import Design
from glmpy.runtime import blas, parallel

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
QUICK = {"alpha": [0, 0.5, 1], "nlambda": 10, "nfolds": 4}


@pytest.fixture
def eager_threads(monkeypatch):
    """Start threads however little work there is."""
    monkeypatch.setattr(parallel, "_WORK_FOR_THREADS", 0)


@pytest.mark.parametrize("name", MAIN)
def test_results_repeat_and_do_not_depend_on_n_jobs(name, route, eager_threads):
    case = simulate(name, n=300, p=12, weights=True)
    alone, *threaded = (case.cv(n_jobs=n, tol=1e-8, **QUICK) for n in (1, 3, 3))
    assert threaded[0].results.equals(threaded[1].results)
    assert_array_equal(threaded[0].fit.beta, threaded[1].fit.beta)
    assert_allclose(threaded[0].results["cvm"], alone.results["cvm"], rtol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "multinomial"])
@pytest.mark.parametrize(("n", "p", "density"), [(9000, 12, 1), (100, 3000, 1), (4000, 60, 0.3)])
def test_one_path_shared_among_threads(name, n, p, density, eager_threads):
    case = simulate(name, n, p, density=density)
    case = Case(scipy.sparse.csr_array(case.X) if density < 1 else case.X, case.y, case.options)
    options = {"n_jobs": 3, "nlambda": 4, "lambda_min_ratio": 0.05}
    assert_array_equal(case.optimal_fit(**options).beta, case.fit(**options).beta)


def blas_threads():
    pools = threadpoolctl.threadpool_info()
    return [pool["num_threads"] for pool in pools if pool["user_api"] == "blas"]


def test_fits_from_several_threads_at_once(eager_threads):
    cases = [simulate(name, n=200, p=10) for name in MAIN]

    def tune(case):
        cv = case.cv(n_jobs=2, **QUICK)
        return [*cv.results["cvm"], *cv.coef(0.0123)["estimate"]]

    with threadpoolctl.threadpool_limits(2):
        before = blas_threads()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(tune, cases)) == [tune(case) for case in cases]
        assert blas_threads() == before
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("glmpy")]


@contextmanager
def a_fit_running():
    """Another thread is inside a fit for as long as this is open."""
    inside, may_end = threading.Event(), threading.Event()

    def loss(y, mu):
        inside.set()
        may_end.wait(60)
        return abs(y - mu)

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(simulate("gaussian").cv, type_measure=loss, n_jobs=1, **QUICK)
        try:
            assert inside.wait(60)
            yield
        finally:
            may_end.set()
        done.result()


@pytest.fixture
def three_blas_threads():
    """Set by a thread that has ended, so that no thread owns the limit."""
    simulate("gaussian").fit()  # loads every BLAS
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpoolctl.threadpool_limits, 3, "blas").result()
    yield
    with limiter:  # leaving restores the setting
        pass


@pytest.mark.parametrize("owned", [False, True])
def test_the_last_of_two_overlapping_fits_restores_blas(three_blas_threads, owned):
    def loss(y, mu):
        if not started:
            started.append(later.enter_context(a_fit_running()))
        return abs(y - mu)

    started = []
    with threadpoolctl.threadpool_limits(3, "blas") if owned else nullcontext():
        with ExitStack() as later:
            simulate("gaussian").cv(type_measure=loss, n_jobs=1, **QUICK)
            assert set(blas_threads()) == {1}
        assert set(blas_threads()) == {3}


def test_a_limit_that_the_user_sets_during_or_after_a_fit_holds(three_blas_threads):
    with ExitStack() as later:
        with threadpoolctl.threadpool_limits(2, "blas"):
            later.enter_context(a_fit_running())
        assert set(blas_threads()) == {3}
    assert set(blas_threads()) == {3}

    def limited():
        with threadpoolctl.threadpool_limits(2, "blas"):
            return set(blas_threads())

    simulate("gaussian").fit()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {2}


def test_a_blas_with_a_limit_for_each_thread(monkeypatch, eager_threads):
    class Library(threading.local):
        internal_api, threads = "mkl", 4

        def get_num_threads(self):
            return self.threads

        def set_num_threads(self, threads):
            self.threads = threads

    def loss(y, mu):
        seen[threading.get_ident()] = library.threads
        if len(seen) == 2:
            both.set()
        assert both.wait(60)
        return abs(y - mu)

    library, seen, both = Library(), {}, threading.Event()
    monkeypatch.setattr(blas, "_libraries", lambda: [library])
    with a_fit_running():
        simulate("gaussian").cv(type_measure=loss, n_jobs=2, **QUICK)
        assert library.threads == 4 and list(seen.values()) == [1, 1]


def fit_and_count_blas_threads():
    simulate("binomial").cv(**QUICK)
    return set(blas_threads())


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_another_threads_fit(three_blas_threads):
    lock = getattr(Design.checksum, "lock", nullcontext())  # Python 3.11 has one
    with a_fit_running(), ThreadPoolExecutor(1) as holder:
        holder.submit(lock.__enter__).result()
        try:
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply_async(fit_and_count_blas_threads).get(30) == {3}
        finally:
            holder.submit(lock.__exit__, None, None, None).result()


def tables_from_arrays():
    case, rows = simulate("binomial", 30_000), np.arange(30_000)
    case.X[3, 0], y = np.nan, np.where(rows == 5, None, np.where(case.y, "yes", "no"))
    options = {"family": "binomial", "alpha": 1, "lambdas": [0.1], "nfolds": 3}
    nested = glmpy.nested_cv_glmnet(case.X, y, groups=(rows % 30).astype("M8[D]"), **options)
    cv = nested.tuned
    tables = cv.results, cv.fold_results, cv.coef(0.05), cv.stability(subsamples=2)
    return str(nested.summary()), [table.rows() for table in tables]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore::glmpy.DataWarning")
def test_a_forked_child_does_without_the_threads_of_polars():
    pl.select(a=pl.int_range(10**6) % 77).group_by("a").len().sort("a")  # starts them
    wanted = tables_from_arrays()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(tables_from_arrays).get(30) == wanted


def test_a_joblib_worker_keeps_to_its_share_of_cores(monkeypatch):
    def threads(n_jobs):
        return parallel.Workers(n_jobs).threads_for(1e12)

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)(joblib.delayed(threads)(n) for n in (None, -1, 3)) == [1, 1, 3]
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = threads(None)
    for odd in ("", "0", "many", "4096,2"):
        monkeypatch.setenv("OMP_NUM_THREADS", odd)
        assert threads(None) == cores


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_fits_in_child_processes(method):
    """Arrays only: Polars itself hangs in a child forked after its threads have started."""
    rows, named = np.arange(1200), simulate("multinomial", 1200)
    cases = [
        simulate("binomial", 1200, weights=True),
        simulate("multinomial", 1200),
        simulate("cox-intervals", 1200),
        Case(named.X, np.array(list("abc"))[named.y], named.options),
    ]
    options = QUICK | {
        "n_jobs": 2,
        "nfolds": 3,
        "foldid": rows % 3,
        "groups": (rows % 30).astype(str),
    }
    options |= {"group_terms": list("aabbcc"), "nlambda": 4}
    wanted = [case.cv(**options).results for case in cases]
    with multiprocessing.get_context(method).Pool(1) as pool:
        for case, results in zip(cases, wanted, strict=True):
            tuned = pool.apply_async(glmpy.cv_glmnet, (case.X, case.y), case.options | options)
            assert tuned.get(30).results.equals(results)


@pytest.mark.parametrize("name", MAIN[:-1])
@pytest.mark.parametrize("store", [np.array, np.asfortranarray, scipy.sparse.csc_array])
def test_inputs_and_global_state_are_left_alone(name, store, route):
    case = simulate(name, weights=True, offset=True, density=0.35)
    case.X[:, 0] += 1e6
    options = case.options | QUICK | {"foldid": np.arange(120) % 4, "exclude": [4]}
    options |= {"penalty_factor": np.arange(6.0), "lambdas": np.array([0.01, 0.1])}
    X, y = store(case.X), case.y.copy()
    given, state = copy.deepcopy(options), np.random.get_state()[1:3]  # noqa: NPY002
    with threadpoolctl.threadpool_limits(2):
        threads = blas_threads()
        glmpy.cv_glmnet(X, y, **given).stability(0.05, subsamples=2, seed=None)
        assert blas_threads() == threads
    np.testing.assert_equal(
        (X.toarray() if scipy.sparse.issparse(X) else X, y, given), (case.X, case.y, options)
    )
    np.testing.assert_equal(np.random.get_state()[1:3], state)  # noqa: NPY002


def test_read_only_inputs():
    case = simulate("poisson", weights=True, offset=True)
    for values in (case.X, case.y, case.options["weights"], case.options["offset"]):
        values.flags.writeable = False
    reference.assert_optimal(case.cv(**QUICK).fit, case.X, case.y, **case.options)


def test_the_progress_bar_shows_only_when_wanted(capsys):
    case = simulate("binomial")
    case.cv(**QUICK)
    assert capsys.readouterr() == ("", "")
    case.cv(progress=True, **QUICK)
    assert "fits" in capsys.readouterr().err


ENDLESS = """
import signal, threading, numpy as np, glmpy
from glmpy.solver import engine
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 300))
y = X[:, 0] + rng.normal(size=2000) > 0
options = dict(lambdas=np.geomspace(0.1, 1e-4, 20_000), tol=1e-11, n_jobs=2)
for name, family in ("gram", "gaussian"), ("rows", "binomial"), ("columns", "binomial"):
    engine.cheapest_route = lambda *_: name
    for call in glmpy.glmnet, glmpy.cv_glmnet:
        ready = threading.Timer(0.3, print, ["running"], {"flush": True})
        try:
            ready.start()
            while True:
                call(X, y * 1.0, family=family, **options)
        except KeyboardInterrupt:
            ready.join()
            print("threads:", threading.active_count(), flush=True)
print(glmpy.glmnet(X, y * 1.0, nlambda=3, n_jobs=2).df[0])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_each_route_and_leaves_no_threads():
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS], stdout=subprocess.PIPE, text=True
    ) as run:
        watchdog = threading.Timer(60, run.kill)
        watchdog.start()
        try:
            for _ in range(6):
                assert run.stdout.readline() == "running\n"
                run.send_signal(signal.SIGINT)
                assert run.stdout.readline() == "threads: 1\n"
            assert run.stdout.readline() == "0\n"
        finally:
            watchdog.cancel()
            run.kill()
