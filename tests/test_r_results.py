"""glmpy gives R glmnet 5.0's numbers. r_results/make.R made the data and the results."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import glmpy

RESULTS = json.loads((Path(__file__).parent / "r_results" / "results.json").read_text())
DATA = {name: np.array(values) for name, values in RESULTS["data"].items()}
CASES = RESULTS["cases"]
X = DATA["x"]
NAMES = [f"x{j + 1}" for j in range(X.shape[1])]


def cases_with(key):
    return pytest.mark.parametrize("name", [name for name in CASES if key in CASES[name]])


def arguments(name):
    """The positional arguments and the options that repeat R's call."""
    case, predictors = CASES[name], X
    options = {"alpha": 1.0, "tol": 1e-9} | case["options"]
    options |= {key: DATA[key] for key in case["using"]}
    if isinstance(options["family"], dict):
        parameters = dict(options["family"])
        options["family"] = getattr(glmpy.families, parameters.pop("name"))(**parameters)
    if "penalty_factor" in options:  # JSON spells infinity as a string
        options["penalty_factor"] = [float(v) for v in options["penalty_factor"]]
    if "exclude" in options:  # R counts columns from 1; glmpy names them
        predictors = pl.DataFrame(X, schema=NAMES, orient="row")
        options["exclude"] = [NAMES[j - 1] for j in options["exclude"]]
    y = [DATA[key] for key in case["y"]]
    if options["family"] == "cox":
        y = [glmpy.Surv(*y, strata=DATA["stratum"] if case["strata"] else None)]
    return (predictors, *y), options


@cache
def fitted(name):
    inputs, options = arguments(name)
    return glmpy.glmnet(*inputs, lambdas=CASES[name]["lambdas"], **options)


def assert_close(got, want, tolerance=2e-5):
    """Equal in shape, and in value to within `tolerance` of the largest expected value."""
    want = np.array(want, dtype=float)
    atol = tolerance * np.abs(want).max()
    np.testing.assert_allclose(np.asarray(got, dtype=float), want, 0, atol, strict=True)


@cases_with("coefficients")
def test_coefficients(name):
    fit = fitted(name)
    want = np.array(CASES[name]["coefficients"])  # [outputs x] terms x lambdas
    if want.ndim == 3:
        want = want.swapaxes(0, 1)
    if CASES[name]["options"]["family"] != "cox":
        assert_close(fit.intercepts, want[0])
        want = want[1:]
    assert_close(fit.beta, want)
    np.testing.assert_array_equal(fit.beta != 0, want != 0)


@cases_with("dev_ratio")
def test_deviance_explained(name):
    assert_close(fitted(name).dev_ratio, CASES[name]["dev_ratio"])


@cases_with("lambda_max")
def test_default_grid_starts_at_the_same_lambda(name):
    inputs, options = arguments(name)
    assert_close(glmpy.glmnet(*inputs, nlambda=5, **options).lambdas[0], CASES[name]["lambda_max"])


@cases_with("probabilities")
def test_class_probabilities(name):
    want = CASES[name]["probabilities"]
    assert_close(fitted(name).predict(X[: len(want)]), want)


@cases_with("survival")
def test_survival_curves(name):
    want = CASES[name]["survival"]
    rows = X[: len(want["probabilities"])]
    curves = fitted(name).survival(rows, want["s"], times=want["times"])
    assert_close(curves.probabilities, want["probabilities"])


@cases_with("relaxed")
def test_relaxed_coefficients(name):
    fit = fitted(name)
    for blend in CASES[name]["relaxed"]:
        got = [fit.coef(s, gamma=blend["gamma"])["estimate"] for s in CASES[name]["lambdas"]]
        # R's gamma = 0 is really 1e-5.
        assert_close(np.column_stack(got), blend["coefficients"], 1e-4)


@pytest.mark.parametrize(
    ("name", "measure"), [(name, m) for name in CASES for m in CASES[name].get("cv", ())]
)
def test_cross_validation_curve(name, measure):
    inputs, options = arguments(name)
    options |= {"lambdas": CASES[name]["lambdas"], "foldid": DATA["foldid"]}
    cv = glmpy.cv_glmnet(*inputs, type_measure=measure, **options)
    want, curve = CASES[name]["cv"][measure], cv.results.sort("lambda", descending=True)
    assert_close(curve["cvm"], want["cvm"])
    assert_close(curve["cvsd"], want["cvsd"], 1e-4)
    assert_close([cv.lambda_min, cv.lambda_1se], [want["lambda_min"], want["lambda_1se"]])
