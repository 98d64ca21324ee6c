"""A query may give its rows in another order on each run."""

import errno
import io
import os
import tempfile

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmpy
from glmpy import GlmpyError

pytestmark = pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
N, SMALL = 1200, 40_000
QUICK = {"alpha": 1, "lambdas": [0.1, 0.01], "tol": 1e-9}
X, ID = pl.col("x"), pl.col("id")


@pytest.fixture(scope="module")
def frame():
    x, noise = np.random.default_rng(0).normal(size=(2, N))
    level = pl.Series(np.array(list("abc"))[np.arange(N) % 3], dtype=pl.Enum(list("cab")))
    return pl.DataFrame({"x": x, "y": x + noise, "g": level, "id": np.arange(N)})


@pytest.fixture(scope="module")
def scan(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("queries") / "rows.parquet"
    frame.write_parquet(path, row_group_size=100)
    return pl.scan_parquet(path)


@pytest.fixture
def files(monkeypatch):
    """The temporary files that have been made."""
    made, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: made.append(make()) or made[-1])
    return made


def shuffling(lazy, runs):
    """Each run has an order of its own, and is noted."""

    def shuffle(rows):
        runs.append(rows.sample(fraction=1, shuffle=True, seed=len(runs)))
        return runs[-1]

    return lazy.map_batches(shuffle)


@pytest.mark.parametrize("limit", [SMALL, 200_000, None])  # too many rows, too wide, or neither
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_query_runs_once(scan, files, family, limit):
    runs, formula = [], "I(1 * (y > 0)) ~ g * poly(x, 3, raw=TRUE)"
    options = QUICK | {"family": family, "type_measure": "mae", "nfolds": 3}
    cv = glmpy.cv_glmnet(formula, shuffling(scan, runs), memory_limit=limit, **options)
    assert len(runs) == 1 and len(files) == bool(cv.passes) == bool(limit)
    wanted = glmpy.cv_glmnet(formula, runs[0], **options)
    assert_allclose(cv.fold_results["loss"], wanted.fold_results["loss"], rtol=1e-6)
    assert cv.coef()["term"].equals(wanted.coef()["term"])


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_the_file_is_removed_however_the_call_ends(scan, files, error):
    def loss(y, mu):
        assert not files[0].closed
        raise error

    with pytest.raises(error) as caught:  # which keeps the call's frames alive
        glmpy.cv_glmnet("y ~ x", scan.unique(), memory_limit=SMALL, type_measure=loss, **QUICK)
    assert caught.traceback and files[0].closed


def test_later_passes_run_the_query_again_and_leave_no_file(frame, scan, files, tmp_path):
    runs, options = [], QUICK | {"family": "binomial"}
    query = shuffling(scan, runs)
    fit = glmpy.glmnet("I(y > 0) ~ x + g", query, memory_limit=SMALL, **options)
    fit.save(tmp_path / "fit")
    wanted = glmpy.glmnet("I(y > 0) ~ x + g", frame, **options).coef(0.03)["estimate"]
    for one in (fit, glmpy.load(tmp_path / "fit", data=query)):
        assert_allclose(one.coef(0.03)["estimate"], wanted, atol=1e-6)
    assert len(runs) == len(files) == 3 and all(file.closed for file in files)


def test_a_plain_scan_needs_no_file(frame, scan, files, tmp_path):
    frame.write_csv(tmp_path / "rows.csv")
    plain = [scan.drop("id").slice(5, 1100), pl.concat([scan, scan]), frame.lazy(), scan.tail(999)]
    for lazy in (*plain, pl.scan_csv(tmp_path / "rows.csv")):
        fit = glmpy.glmnet("y ~ x", lazy, memory_limit=SMALL, **QUICK)
        assert fit.passes and not files
        assert_allclose(fit.beta, glmpy.glmnet("y ~ x", lazy.collect(), **QUICK).beta)


def test_a_query_of_no_rows_is_explained(scan):
    with pytest.raises(GlmpyError, match="no rows"):
        glmpy.glmnet("y ~ x", scan.filter(ID < 0))


def test_a_full_disk_is_explained(scan, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        def writelines(self, lines):
            self.write(lines)

    file = Full()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: file)
    with pytest.raises(GlmpyError, match=r"No space left.*TMPDIR"):
        glmpy.glmnet("y ~ x", scan.unique(), memory_limit=SMALL)
    assert file.closed


ORDERED = {
    "row by row": lambda q: q.with_columns(X.exp()).filter(ID % 2 == 0).rename({"id": "key"}),
    "function": lambda q: q.with_columns(X.map_batches(np.sin, pl.Float64)).map_batches(
        lambda f: f
    ),
    "window": lambda q: q.with_columns(X - X.mean().over("g")).with_row_index().drop_nulls(),
    "membership": lambda q: q.filter(ID.is_in(ID.unique().implode())).set_sorted("id"),
    "nested": lambda q: q.select(pl.struct("x", "y")).unnest("x").reverse().gather_every(2),
    "concat": lambda q: pl.concat([q, q.head(5)]),
    "sort with no ties": lambda q: q.group_by("id").agg(X.mean()).sort("id"),
    "stable sort": lambda q: q.sort("g", maintain_order=True),
    "ordered groups": lambda q: q.group_by("g", maintain_order=True).agg(X.mean()),
    "ordered unique": lambda q: q.unique("g", keep="first", maintain_order=True),
    "ordered join": lambda q: q.join(q, on="id", how="left", maintain_order="left"),
    "as of": lambda q: q.join_asof(q, on="id"),
}
UNORDERED = {
    "groups": lambda q: q.group_by("id").agg(X.mean()).with_columns(X + 1),
    "map_groups": lambda q: q.group_by("g").map_groups(lambda f: f, q.collect_schema()),
    "unique": lambda q: q.unique("id"),
    "join": lambda q: q.join(q, on="id"),
    "sort with ties": lambda q: q.sort("g"),
    "under a function": lambda q: q.unique().map_batches(lambda f: f),
    "under a concat": lambda q: pl.concat([q, q.unique()]),
    "under a stable sort": lambda q: q.unique().sort("g", maintain_order=True),
    "unique values": lambda q: q.select(X.unique() * 2),
    "shuffled": lambda q: q.select(pl.all().shuffle()),
    "sampled": lambda q: q.filter(pl.int_range(pl.len()).shuffle() < 50),
}


@pytest.mark.parametrize("name", ORDERED)
def test_predictions_follow_a_query_of_fixed_order(frame, scan, files, name):
    fit = glmpy.glmnet("y ~ x", frame, **QUICK)
    for query in map(ORDERED[name], (scan, frame.lazy())):
        assert_allclose(fit.predict(query), fit.predict(query.collect()))
    assert not files


@pytest.mark.parametrize("name", UNORDERED)
def test_predictions_on_a_query_of_no_fixed_order_are_refused(frame, scan, name):
    with pytest.raises(GlmpyError, match="Collect it first"):
        glmpy.glmnet("y ~ x", frame, **QUICK).predict(UNORDERED[name](scan))
