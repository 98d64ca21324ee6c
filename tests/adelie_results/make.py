"""Write results.json: group lasso fits from adelie. Run it where adelie is installed."""

import json
from pathlib import Path

import adelie
import numpy as np

rng = np.random.default_rng(0)
X = (rng.normal(size=(60, 8)) + 0.5 * rng.normal(size=(60, 1))).round(3)
eta = X[:, 0] - X[:, 1] + 0.5 * X[:, 4]
responses = {
    "gaussian": (eta + rng.normal(size=60)).round(3),
    "binomial": (eta + rng.logistic(size=60) > 0) * 1.0,
    "poisson": rng.poisson(np.exp(eta / 2)) * 1.0,
}
starts, lambdas = np.array([0, 3, 4, 6]), np.array([0.15, 0.05, 0.01])
cases = {}
for family, y in responses.items():
    state = adelie.grpnet(
        np.asfortranarray(X),
        getattr(adelie.glm, family)(y),
        groups=starts,
        lmda_path=lambdas,
        tol=1e-18,
        irls_tol=1e-18,
        early_exit=False,
        progress_bar=False,
    )
    coefficients = np.column_stack([state.intercepts, state.betas.toarray()])
    cases[family] = {"y": y.tolist(), "coefficients": coefficients.round(9).tolist()}
results = {
    "adelie": adelie.__version__,
    "X": X.tolist(),
    "groups": np.searchsorted(starts, np.arange(8), side="right").tolist(),
    "lambdas": lambdas.tolist(),
    "cases": cases,
}
Path(__file__).with_name("results.json").write_text(json.dumps(results) + "\n")
