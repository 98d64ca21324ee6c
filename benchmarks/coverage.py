"""How often intervals cover, in simulations where the truth is known.

python -m benchmarks.coverage --replicates 1000
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import stats
from scipy.signal import lfilter
from scipy.special import expit

import glmpy

FAMILIES = ("gaussian", "binomial", "poisson")
EFFECT = {"gaussian": 0.5, "binomial": 0.5, "poisson": 0.25}
SCALE = {"gaussian": 1.0, "binomial": 1.0, "poisson": 0.5}  # of the controls' effects
COVERAGE = 0.91, 0.98  # of a 95% interval
TAIL_ERROR = 0.02


def correlated(rng: np.random.Generator, n: int, p: int, rho: float) -> np.ndarray:
    """Normal columns whose correlation is rho to the power of their distance."""
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(n, p)))


@dataclass(frozen=True)
class Study:
    """One term of interest, `d`, and five confounders among `p` controls."""

    n: int = 400
    p: int = 100
    rho: float = 0.5
    on_term: float = 0.4  # each confounder's effect on d
    on_outcome: float = 0.3
    decaying: bool = False  # every control is a confounder, and the j-th has 1 / j^2 of the effect
    uneven: bool = False  # the noise in d, and in a Gaussian outcome, grows with a control
    dispersed: bool = False  # heavy tails, beta-binomial counts, or negative binomial ones
    clusters: int = 0

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """Standard normal. Half of its variance is shared within a cluster."""
        own = rng.normal(size=self.n)
        if not self.clusters:
            return own
        return (own + rng.normal(size=self.clusters).repeat(self.n // self.clusters)) / np.sqrt(2)

    def draw(self, family: str, rng: np.random.Generator) -> pl.DataFrame:
        x = correlated(rng, self.n, self.p, self.rho)
        frame = pl.DataFrame(x, [f"x{j}" for j in range(self.p)], orient="row")
        place = np.arange(1, self.p + 1)
        confounding = x @ (3 / place**2 if self.decaying else place <= 5)
        spread = np.exp(x[:, 0] / 2) if self.uneven else 1
        d = self.on_term * confounding + spread * self.noise(rng)
        eta = EFFECT[family] * d + SCALE[family] * self.on_outcome * confounding
        u = stats.norm.cdf(self.noise(rng))  # so that clusters leave each row's distribution alone
        if family == "gaussian":
            y = eta + spread * (stats.t(4) if self.dispersed else stats.norm).ppf(u)
        elif family == "binomial" and self.dispersed:
            y = rng.binomial(10, stats.beta.ppf(u, 3 * expit(eta), 3 * expit(-eta))) / 10
        elif family == "binomial":
            y = u < expit(eta)
        elif self.dispersed:
            y = stats.nbinom.ppf(u, 2, 2 / (2 + np.exp(eta)))
        else:
            y = stats.poisson.ppf(u, np.exp(eta))
        frame = frame.with_columns(y=y, d=d)
        if not self.clusters:
            return frame
        return frame.with_columns(g=np.arange(self.n) * self.clusters // self.n)

    def coverage(self, family: str, replicates: int, seed: int = 0) -> float:
        rng, hits = np.random.default_rng(seed), 0
        for _ in range(replicates):
            cluster = "g" if self.clusters else None
            found = glmpy.infer("y ~ .", self.draw(family, rng), "d", family, cluster).to_frame()
            hits += found["lower"].item() <= EFFECT[family] <= found["upper"].item()
        return hits / replicates


STUDIES = {
    "more controls than rows (300 x 500)": Study(n=300, p=500),
    "controls correlated at 0.9": Study(rho=0.9, on_term=0.25, on_outcome=0.2),
    "confounders that predict the outcome weakly": Study(on_term=0.8, on_outcome=0.08),
    "every control matters a little": Study(decaying=True),
    "unequal variances": Study(uneven=True),
    "heavy tails or overdispersion": Study(dispersed=True),
    "50 clusters of 10": Study(n=500, clusters=50),
}


@dataclass(frozen=True)
class Forecast:
    """500 rows and 30 columns, of which five matter."""

    family: str = "gaussian"
    skewed: bool = False
    grouped: bool = False  # ten rows share their noise and much of their columns

    def draw(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        x, noise = correlated(rng, n, 30, 0.5), rng.normal(size=n)
        if self.grouped:
            x = x / 2 + correlated(rng, n // 10, 30, 0.5).repeat(10, axis=0)
            noise = noise / 2 + rng.normal(size=n // 10).repeat(10)
        eta = 1 + 0.2 * x[:, :5].sum(axis=1)
        if self.family == "poisson":
            return x, rng.poisson(np.exp(eta))
        if self.family == "gamma":
            return x, rng.gamma(2, np.exp(eta) / 2)
        return x, eta + (np.exp(noise) if self.skewed else noise)

    def tails(self, replicates: int, seed: int = 0) -> tuple[float, float]:
        """The shares of new rows below and above a 90% interval."""
        rng, misses = np.random.default_rng(seed), []
        groups = np.arange(500) // 10 if self.grouped else None
        for _ in range(replicates):
            cv = glmpy.cv_glmnet(*self.draw(rng, 500), family=self.family, alpha=1, groups=groups)
            x, y = self.draw(rng, 2000)
            _, lower, upper = cv.predict_interval(x, 0.9).to_numpy().T
            misses.append([np.mean(y < lower), np.mean(y > upper)])
        return tuple(np.mean(misses, axis=0))


FORECASTS = {
    "normal noise": Forecast(),
    "lognormal noise": Forecast(skewed=True),
    "grouped folds, new groups": Forecast(grouped=True),
    "Poisson counts": Forecast("poisson"),
    "gamma amounts": Forecast("gamma"),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage")
    parser.add_argument("--replicates", type=int, default=500)
    replicates, sound = parser.parse_args().replicates, True
    print("| 95% intervals of `infer` | Gaussian | binomial | Poisson |\n|---|---|---|---|")
    for seed, (name, study) in enumerate(STUDIES.items()):
        shares = [study.coverage(family, replicates, seed) for family in FAMILIES]
        sound &= all(COVERAGE[0] <= share <= COVERAGE[1] for share in shares)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    print("\n| 90% intervals of `predict_interval` | below | above |\n|---|---|---|")
    for seed, (name, forecast) in enumerate(FORECASTS.items()):
        tails = forecast.tails(replicates, seed)
        sound &= all(abs(tail - 0.05) <= TAIL_ERROR for tail in tails)
        print(f"| {name} | {tails[0]:.1%} | {tails[1]:.1%} |", flush=True)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
