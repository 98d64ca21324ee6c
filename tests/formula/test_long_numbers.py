"""Whole numbers beyond 2^53, against Python's integers."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from glmpy import GlmpyError
from glmpy.design import Reading, read_data

KEYS = [2**60 + k for k in (0, 1, 2, 3, 4, 5, 11, 12)]
TYPES = [pl.Int64, pl.UInt64, pl.Int128, pl.Decimal(25, 0)]


def read(term, dtype=pl.Int64):
    frame = pl.DataFrame({"y": np.arange(8.0), "key": KEYS, "k": KEYS[0], "small": range(8)})
    frame = frame.cast({"key": dtype, "k": dtype})
    return read_data(f"y ~ {term}", frame, Reading("numeric")), frame


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize(
    ("term", "meaning"),
    [
        ("key %% 2", lambda key: key % 2),
        ("(key + 1) %/% 2 %% 3", lambda key: (key + 1) // 2 % 3),
        ("key - 1 == k", lambda key: key - 1 == KEYS[0]),
        ("abs(k - key) > 2", lambda key: key - KEYS[0] > 2),
        ("(key - k) %in% c(1, 11)", lambda key: key - KEYS[0] in (1, 11)),
        ("floor(key / 10) > floor(k / 10)", lambda key: key // 10 > KEYS[0] // 10),
        ("pmax(key, k + 2) == 2^60 + 2", lambda key: key <= 2**60 + 2),
        ("(small + 2^60) %% 2", lambda key: KEYS.index(key) % 2),
    ],
)
def test_remainders_and_comparisons_are_exact(term, meaning, dtype):
    data, _ = read(f"I({term})", dtype)
    assert_array_equal(data.design.to_array()[:, 0], [meaning(key) for key in KEYS])


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_computed_levels_keep_their_digits(dtype):
    data, frame = read("factor(key - 1)", dtype)
    assert data.spec.feature_names == [f"factor(key - 1)[{key - 1}]" for key in KEYS]
    assert_array_equal(data.spec.new_rows(frame[::-1]).design.to_array(), np.eye(8)[::-1])


def test_levels_that_are_long_fractions_are_refused():
    with pytest.raises(GlmpyError, match=r"key / 2.*%/%"):
        read("factor(key / 2)")


def test_a_gap_that_a_computed_level_handles_stays_handled():
    frame = pl.DataFrame({"y": [1.0, 2, 3], "key": [None, *KEYS[:2]]})
    data = read_data("y ~ factor(ifelse(is.na(key), 0, key))", frame, Reading("numeric"))
    rows = data.spec.new_rows(frame)
    assert rows.missing is None
    assert_array_equal(rows.design.to_array(), np.eye(3))
