"""Files of format 2 keep their meaning."""

import json
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import glmpy

SAVED = Path(__file__).parents[1] / "saved"
SCRIPT = runpy.run_path(str(SAVED / "make_format_2.py"))
each_file = pytest.mark.parametrize("name", SCRIPT["MODELS"])


@each_file
def test_a_file_gives_its_answers_without_data(name):
    model = glmpy.load(SAVED / f"{name}.glmpy")
    expected = json.loads((SAVED / "expected_format_2.json").read_text())[name]
    assert_allclose(SCRIPT["answers"](name, model), expected, rtol=1e-10)


@each_file
def test_with_its_data_it_solves_the_objective_that_it_was_fitted_to(name):
    rows = SCRIPT["frame"]()
    model = glmpy.load(SAVED / f"{name}.glmpy", rows)
    s = getattr(model, "fit", model).lambdas[1]
    stored, solved = (model.predict(rows, at, type="link") for at in (s, s * (1 - 1e-9)))
    assert_allclose(solved, stored, atol=2e-3 * stored.std())
