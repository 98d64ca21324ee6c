"""What a saved fit knows of its levels and offsets."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmpy

BIRDS = glmpy.datasets.load_penguins().drop_nulls()


def test_a_file_of_format_1_gives_an_unseen_level_the_mean_effect():
    fit = glmpy.load(Path(__file__).parents[1] / "saved" / "splines.glmpy")
    bird = BIRDS[:1].drop("species")
    each = fit.predict(BIRDS.select("species").join(bird, how="cross"))
    with pytest.warns(glmpy.DataWarning, match="never saw"):
        assert_allclose(fit.predict(bird.with_columns(species=pl.lit("Emperor")))[0], each.mean(0))


def test_load_takes_the_offset_that_the_fit_was_given(tmp_path):
    offset = np.arange(BIRDS.height)
    fit = glmpy.glmnet("body_mass_g ~ sex + offset(year)", BIRDS, offset=offset, nlambda=3)
    fit.save(tmp_path / "fit")
    loaded = glmpy.load(tmp_path / "fit", BIRDS, offset=offset)
    assert_allclose(loaded.coef(7.0)["estimate"], fit.coef(7.0)["estimate"])
