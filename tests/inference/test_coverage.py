"""A short, seeded form of benchmarks/coverage.py."""

import importlib
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return importlib.import_module("benchmarks.coverage")


@pytest.mark.filterwarnings("ignore:One row holds")
def test_intervals_for_an_effect_cover(simulation):
    shares = np.array(
        [
            [study.coverage(family, 12, seed) for family in simulation.FAMILIES]
            for seed, study in enumerate(simulation.STUDIES.values())
        ]
    )
    assert 0.91 <= shares.mean() <= 0.98
    assert shares.mean(axis=0).min() > 0.88 and shares.mean(axis=1).min() > 0.8


@pytest.mark.parametrize("name", ["lognormal noise", "grouped folds, new groups", "Poisson counts"])
def test_prediction_intervals_miss_equally_in_each_tail(simulation, name):
    assert simulation.FORECASTS[name].tails(8) == pytest.approx([0.05, 0.05], abs=0.02)
