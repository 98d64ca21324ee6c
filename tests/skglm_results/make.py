"""Writes concave.json, with skglm 0.5. From tests/, run `python -m skglm_results.make`."""

import json
from pathlib import Path

import numpy as np
from reference import simulate
from skglm import GeneralizedLinearEstimator
from skglm.datafits import Logistic, Quadratic
from skglm.penalties import SCAD, MCPenalty
from skglm.solvers import AndersonCD

LAMBDAS = np.geomspace(0.5, 0.01, 12)


def path(family, penalty_at):
    """The standardized coefficients, each fit started from the last."""
    case = simulate(family, 300, 8)
    X = (case.X - case.X.mean(axis=0)) / case.X.std(axis=0)
    solver = AndersonCD(tol=1e-11, max_iter=500, warm_start=True, ws_strategy="subdiff")
    model = GeneralizedLinearEstimator(Quadratic() if family == "gaussian" else Logistic())
    model.solver, beta = solver, []
    for strength in LAMBDAS:
        model.penalty = penalty_at(strength, np.var(case.y))
        beta.append(model.fit(X, case.y).coef_.ravel().round(10).tolist())
    return {"lambdas": LAMBDAS.tolist(), "beta": beta}


results = {
    "mcp": {
        "gaussian": path("gaussian", lambda strength, _: MCPenalty(strength, 3.0)),
        "binomial": path("binomial", lambda strength, c: MCPenalty(strength, 3.0 / c)),
    },
    "scad": {"gaussian": path("gaussian", lambda strength, _: SCAD(strength, 3.7))},
}
Path(__file__).with_name("concave.json").write_text(json.dumps(results) + "\n")
