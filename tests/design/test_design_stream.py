"""Blocks of streamed rows add up to the data read whole."""

import threading

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmpy.design import Dataset, Reading, is_lazy, map_blocks, open_stream, read_data
from glmpy.errors import DataWarning, GlmpyError

N = 3000
SMALL = 100_000
FORMULA = "y ~ . - note + g:x + bs(x, knots=0.5, Boundary.knots=c(0, 1)) + offset(x / 2)"


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x = rng.random(N)
    x[:700] = np.nan  # whole blocks have no complete row
    return pl.DataFrame(
        {
            "y": np.where(np.arange(N) < 2000, "no", rng.choice(["no", "yes"], N)),
            "x": x,
            "g": [*rng.choice(["b", "c"], N - 2), None, "a"],  # a level only in the last row
            "w": rng.random(N),
            "fold": np.arange(N)[::-1] // 1000,
            "note": [None] * N,
        }
    )


@pytest.fixture(params=["parquet", "csv", "dask"])
def lazy(request, frame, tmp_path):
    if request.param == "dask":
        return dd.from_pandas(frame.to_pandas(), npartitions=11)
    getattr(frame, f"write_{request.param}")(tmp_path / "data")
    overrides = {"schema_overrides": {"x": pl.Float64}} if request.param == "csv" else {}
    return getattr(pl, f"scan_{request.param}")(tmp_path / "data", **overrides)


def positions_and_values(block, first_row):
    rows = np.arange(block.n_input) if block.kept is None else np.flatnonzero(block.kept)
    parts = (block.response.y, block.weights, block.offset, block.foldid, block.design.to_array())
    return [np.column_stack([first_row + rows, *parts])]


def test_blocks_equal_the_whole(frame, lazy):
    options = {"weights": "w", "foldid": "fold"}
    with pytest.warns(DataWarning, match="Dropped 701 of 3,000"):
        whole = read_data(FORMULA, frame, Reading("binary", **options))
    with pytest.warns(DataWarning, match="Dropped 701 of 3,000"):
        stream = open_stream(FORMULA, lazy, Reading("binary", memory_limit=SMALL, **options))
    assert is_lazy(lazy) and not is_lazy(frame)
    assert stream.spec.feature_names == whole.spec.feature_names
    assert stream.spec.outcome == whole.spec.outcome
    assert (stream.n_input, stream.nobs, stream.dropped) == (N, N - 701, {"x": 700, "g": 1})
    assert stream.fold_labels.tolist() == [0, 1, 2]
    blocks = stream.reduce(positions_and_values)
    assert len(blocks) > 10 and stream.passes == 2
    assert_allclose(np.vstack(blocks), positions_and_values(whole, 0)[0])
    assert_array_equal(map_blocks(stream.spec, lazy, lambda part: part["x"].to_numpy()), frame["x"])


def test_a_lazy_frame_is_collected_only_if_its_design_fits(frame):
    lazy = frame.tail(2000).lazy()
    reading = Reading("numeric", memory_limit=3 * SMALL)
    assert isinstance(open_stream("w ~ x", lazy, reading), Dataset)
    assert open_stream("w ~ poly(x, 10, raw=TRUE)", lazy, reading).nobs == 2000


@pytest.mark.parametrize(
    ("formula", "kind", "options", "message"),
    [
        ("Surv(w, fold) ~ x", "survival", {}, "Cox model cannot be streamed"),
        ("w ~ bs(x, df=5)", "numeric", {}, r"bs\(x, df=5\) learns from the rows.*knots="),
        ("w ~ I(x - mean(x))", "numeric", {}, "learns from the rows"),
        ("w ~ x", "numeric", {"na_action": "impute"}, "fill_null"),
        ("w ~ x", "numeric", {"weights": np.ones(N)}, "weights must name a column"),
    ],
)
def test_what_cannot_be_streamed_is_refused_before_a_pass(frame, formula, kind, options, message):
    def unreadable(partition):
        raise AssertionError("a partition was read")

    source = dd.from_pandas(frame.to_pandas(), npartitions=2)
    with pytest.raises(GlmpyError, match=message):
        open_stream(
            formula, source.map_partitions(unreadable, meta=source), Reading(kind, **options)
        )


def test_the_survey_makes_the_checks_of_data_in_memory(frame, monkeypatch):
    monkeypatch.setattr("glmpy.design.stream.MOST_COLUMNS", 2000)
    lazy = frame.with_columns(id=pl.format("p{}", pl.int_range(N))).lazy()
    reading = Reading("numeric", memory_limit=SMALL, na_action="raise")
    for formula, message in [
        ("w ~ . - note - x", "like an id"),
        ("w ~ factor(id)", "at most 2,000 can be streamed"),
        ("w ~ x + y", "na_action='raise'"),
        ("w ~ note + y", "'note' has no values"),
    ]:
        with pytest.raises(GlmpyError, match=message):
            open_stream(formula, lazy, reading)


def test_an_interrupted_pass_leaves_no_thread_and_changed_data_is_noticed(frame, tmp_path):
    frame.write_parquet(tmp_path / "data")
    lazy = pl.scan_parquet(tmp_path / "data")
    stream = open_stream("w ~ fold", lazy, Reading("numeric", memory_limit=SMALL))

    def interrupt(block, first_row):
        raise KeyboardInterrupt

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        stream.reduce(interrupt)
    assert set(threading.enumerate()) <= before
    stream.nobs += 1
    with pytest.raises(GlmpyError, match="changed between two passes"):
        stream.reduce(lambda block, first_row: 1)
