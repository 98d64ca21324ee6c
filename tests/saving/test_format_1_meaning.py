"""A file of format 1 gives what the release that wrote it gave."""

import json
import runpy
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmpy

SAVED = Path(__file__).parents[1] / "saved"
SCRIPT = runpy.run_path(str(SAVED / "make_types.py"))


@pytest.mark.parametrize("how", ["as it is", "with data", "saved again"])
def test_float32_long_keys_isnan_and_time_zones_keep_their_meaning(how, tmp_path):
    data = SCRIPT["frame"]() if how == "with data" else None
    fits = [glmpy.load(SAVED / f"{name}.glmpy", data) for name in ("types", "zones")]
    for k, fit in enumerate(fits if how == "saved again" else ()):
        fit.save(tmp_path / "fit")
        fits[k] = glmpy.load(tmp_path / "fit")
    expected = json.loads((SAVED / "types.json").read_text())
    for key, found in SCRIPT["answers"](*fits).items():
        assert_allclose(found, expected[key], rtol=1e-9)


def test_a_time_that_no_level_shows_on_its_clock_is_unseen():
    # 03:00 in Paris is 02:00 in UTC, and the levels read 00:00, 01:00 and 02:00.
    late = pl.Series([datetime(2020, 1, 1, 3)]).dt.replace_time_zone("Europe/Paris")
    with pytest.warns(glmpy.DataWarning, match="never saw"):
        glmpy.load(SAVED / "types.glmpy").predict(SCRIPT["frame"]()[:1].with_columns(at=late))


def test_dates_are_refused_for_a_column_that_cannot_have_held_them():
    row = SCRIPT["frame"]()[:1].with_columns(seconds=datetime(2020, 9, 13))
    with pytest.raises(glmpy.GlmpyError, match="'seconds' held numbers"):
        glmpy.load(SAVED / "types.glmpy").predict(row)
