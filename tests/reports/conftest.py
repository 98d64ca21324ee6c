import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def rows():
    """Columns of every kind, and a response for every family."""
    rng, n = np.random.default_rng(0), 400
    age, z, g = rng.integers(18, 80, n), rng.normal(size=n), rng.integers(0, 5, n)
    eta, exposure = np.sin(age / 12) + z / 2 + g / 4 - 0.5, rng.uniform(0.2, 2, n)
    grades = pl.Enum(["low", "fair", "good", "top"])
    return pl.DataFrame(
        {
            "age": age,
            "x": rng.lognormal(size=n),
            "z": z,
            "flag": rng.random(n) < 0.3,
            "g": np.array(list("abcde"))[g],
            "h": rng.choice(list("uvw"), n),
            "grade": pl.Series(rng.choice(grades.categories, n), dtype=grades),
            "exposure": exposure,
            "w": rng.integers(0, 4, n).astype(float),
            "y": eta + rng.normal(size=n),
            "count": rng.poisson(np.exp(eta) * exposure),
            "won": eta + rng.logistic(size=n) > 0,
            "kind": np.array(list("pqr"))[np.digitize(eta + rng.logistic(size=n), [-0.7, 0.7])],
            "time": rng.exponential(np.exp(-eta)),
            "died": rng.random(n) < 0.7,
        }
    )
