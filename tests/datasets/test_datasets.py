"""The bundled data sets are what their docstrings say."""

import doctest
from importlib.resources import files

import polars as pl
import pytest

from glmpy import datasets

# name: rows, columns, factors, rows with a null
SHAPES = {
    "automobiles": (205, 24, 10, 12),
    "breast_cancer": (198, 34, 0, 4),
    "doctor_visits": (1232, 13, 2, 0),
    "penguins": (344, 8, 3, 11),
}


@pytest.mark.parametrize("name", SHAPES)
def test_numbers_factors_and_nulls_are_read_as_such(name):
    df = getattr(datasets, f"load_{name}")()
    factors = df.dtypes.count(pl.String)
    assert (*df.shape, factors, df.height - df.drop_nulls().height) == SHAPES[name]


def test_every_file_has_a_loader_and_a_credit():
    folder = files(datasets)
    names = [file.name for file in folder.iterdir() if file.name.endswith(".csv")]
    assert {f"load_{name.removesuffix('.csv')}" for name in names} == set(datasets.__all__)
    credits = (folder / "README.md").read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}`" not in credits] == []


def test_exposures_are_positive_and_differ():
    years = datasets.load_doctor_visits()["years"]
    assert 0 < years.min() < years.max()


def test_docstring_examples_hold():
    result = doctest.testmod(datasets)
    assert result.attempted > 0
    assert result.failed == 0
