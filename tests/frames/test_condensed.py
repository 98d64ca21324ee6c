"""Text is numbered in compiled code, which must agree with Python's own comparison of strings."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmpy.frames.factors import MISSING, UNSEEN, Levels, condensed

# Around the 12 bytes that Arrow stores in place, with beginnings and ends in common.
PADS = st.sampled_from(["", "\0", "é", "x" * 5, "x" * 11, "x" * 20])
WORDS = st.none() | st.builds("{}{}{}".format, PADS, st.text(max_size=3), PADS)


@pytest.mark.parametrize("kind", ["String", "Categorical", "Enum"])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(words=st.lists(WORDS, min_size=1, max_size=30), start=st.integers(0, 17), cut=st.booleans())
def test_a_long_column_is_its_few_values_spread_out(kind, words, start, cut):
    items = [words[k] for k in np.random.default_rng(start).integers(len(words), size=1200)]
    dtype = pl.Enum(sorted({*words, "unused"} - {None})) if kind == "Enum" else getattr(pl, kind)
    whole = pl.Series("^a$", items, dtype)
    column = pl.concat([whole[start:600], whole[600:]], rechunk=False) if cut else whole[start:]
    few, rows = condensed(column)
    assert few.dtype == dtype and few[rows].to_list() == items[start:]
    assert kind != "String" or len(few) == len(set(items[start:]))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_many_levels_get_their_codes(dtype):
    names = sorted(f"{'the shop at number ' * (k % 2)}{k}" for k in range(20_000))
    codes = np.random.default_rng(0).integers(-2, len(names), 60_000)
    items = [{MISSING: None, UNSEEN: "new"}.get(code, names[code]) for code in codes.tolist()]
    column = pl.Series(items, dtype=dtype)
    assert Levels(tuple(names)).codes(column, "shop").tolist() == codes.tolist()
    imputed = np.where(codes == MISSING, len(names), codes)
    assert Levels((*names, None)).codes(column, "shop").tolist() == imputed.tolist()
