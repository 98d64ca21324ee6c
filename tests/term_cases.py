"""Seeded frames and formulas with factors, fuse() and pool(), for any family.

The largest have the rows and levels at which factors are stored as codes, columns with few values
are bundled, and the table route is taken.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
import reference
from reference import EVERY_FAMILY, pick

import glmpy

SIZES = [(60, 4), (300, 20), (1600, 210), (2400, 260)]  # rows, and the levels of g
TERMS = [  # a formula takes one of each
    ("g", "g", "pool(g)", "pool(g)", "pool(g, sd=0.4)"),
    ("x", "fuse(x, bins=6)", "fuse(x, monotone='increasing')", "fuse(x, breaks=c(-1, 0, 1))", ""),
    ("h", "h + k", "h:factor(k)", "pool(h)", "pool(h, k)", "fuse(k)", "fuse(h)"),
    ("z", "flag + dose", "flag + dose + z", "z:h", ""),
    ("offset(o)", "", ""),
]


@dataclass(frozen=True)
class TermCase:
    formula: str
    frame: pl.DataFrame
    options: dict

    @classmethod
    def random(cls, name, rng):
        n, levels = pick(rng, *SIZES)
        g, h, k = rng.permutation(n) % levels, rng.integers(5, size=n), rng.integers(3, size=n)
        x, effects = rng.normal(size=n), rng.normal(size=levels)[g]
        y = reference.response(name, rng, np.column_stack([x + 0.3 * k, effects, h]))
        left, outcomes = as_columns(y)
        frame = pl.DataFrame(outcomes).with_columns(
            g="g" + pl.Series(g).cast(pl.String),
            h=pl.Series(np.array(list("abcde"))[h], dtype=pl.Enum(list("abcde"))),
            k=k,
            x=x,
            z=rng.normal(size=n) * pick(rng, 1, 100) + pick(rng, 0, 2000),
            flag=rng.random(n) < 0.2,
            dose=rng.choice([0, 2.5, 10], n),
            o=rng.uniform(0, 1e-3 if name.endswith(("inverse", "canonical")) else 0.3, n),
            w=pick(rng, np.ones(n), rng.uniform(0.3, 3, n), rng.integers(9, size=n) * 1.0),
        )
        several = name.startswith(("mgaussian", "multinomial"))
        terms = [pick(rng, *choices) for choices in TERMS[: len(TERMS) - several]]
        candidates = {
            "penalty": pick(rng, "mcp", "scad"),
            "standardize": False,
            "relax": n < 1000,
            "adaptive": True,
        }
        options = {key: value for key, value in candidates.items() if rng.random() < 0.2}
        formula = f"{left} ~ {' + '.join(filter(None, terms))}"
        return cls(formula, frame, EVERY_FAMILY[name] | options)

    def fit(self, **options):
        return glmpy.glmnet(self.formula, self.frame, weights="w", **self.options | options)

    def cv(self, **options):
        return glmpy.cv_glmnet(self.formula, self.frame, weights="w", **self.options | options)

    def assert_optimal(self, fit):
        names, frame = np.array(fit.feature_names), self.frame
        variances = np.full(len(names), np.inf)
        for term, sd in fit.pooled_sd.items():
            variances[np.char.startswith(names, term)] = sd**2 / fit.penalties.pooling.dispersion
        reference.assert_optimal(
            fit,
            fit.model_matrix(frame).to_numpy(),
            as_response(frame),
            weights=frame["w"].to_numpy(),
            offset=frame["o"].to_numpy() if "offset" in self.formula else None,
            steps=np.char.startswith(names, "fuse("),
            variances=variances,
            lower_limits=np.where(np.char.find(names, "increasing") < 0, -np.inf, 0),
            **self.options,
        )


def as_columns(y):
    """A formula's left side, and its columns."""
    if isinstance(y, glmpy.Surv):
        return f"Surv({', '.join(y.columns)})", dict(y.columns)
    columns = {f"y{k}": values for k, values in enumerate(y.reshape(len(y), -1).T)}
    return " + ".join(columns), columns


def as_response(frame):
    columns = frame[:, : frame.get_column_index("g")]
    if "event" in columns:
        return glmpy.Surv(*(column.to_numpy() for column in columns))
    return columns.to_numpy().squeeze()
