"""An unpenalized factor is reported against its first level, and the fit stays the same."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from glmpy import cv_glmnet, glmnet

N = 240
RNG = np.random.default_rng(2)
D = pl.DataFrame(
    {
        "g": RNG.choice(["a", "b", "c"], N),
        "h": RNG.choice(["u", "v"], N),
        "f": RNG.choice(["p", "q", "r"], N),
        "b": RNG.random(N) < 0.5,
        "x": RNG.normal(size=N),
        "z": RNG.normal(size=N),
        "e": RNG.random(N) < 0.7,
    }
).with_columns(y=(0.5 * pl.col("z") + (pl.col("g") == "a") + RNG.normal(size=N)).exp())
RESPONSES = {
    "gaussian": "y",
    "binomial": "e",
    "poisson": "y",
    "gamma": "y",
    "multinomial": "f",
    "mgaussian": "cbind(y, x)",
    "cox": "Surv(y, e)",
}


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("s", [0.02, 0.013, np.inf])
def test_an_unpenalized_factor_equals_treatment_contrasts(family, s):
    # With the factors averaging 1, the two designs weigh z as 4 and as 3.
    full, coded = (
        glmnet(
            f"{RESPONSES[family]} ~ {g} + z",
            D,
            family=family,
            penalty_factor={g: 0},
            lambdas=[0.02 * scale],
            tol=1e-9,
        )
        for g, scale in (("g", 1), ("C(g, contr.treatment)", 4 / 3))
    )
    got, wanted = full.coef(s), coded.coef(s * 4 / 3)
    assert (got.filter(term="g[a]")["estimate"] == 0).all()
    assert_allclose(got.filter(pl.col("term") != "g[a]")["estimate"], wanted["estimate"], atol=1e-5)
    if family == "cox":
        curves = full.survival(D, s, [0.5, 2]), coded.survival(D, s * 4 / 3, [0.5, 2])
        assert_allclose(curves[0].probabilities, curves[1].probabilities, atol=1e-5)


@pytest.mark.parametrize(
    "terms",
    [
        *("g*x", "g*h", "g*f", "g*h*f", "g/h", "g/x", "g:h", "g + f - 1", "g:x + f:x", "g*b"),
        *("b + b:g", "b*g - 1", "g*poly(x, 2)", "g*h*x", "C(g, contr.sum)*f", "C(g, contr.sum)/f"),
    ],
)
def test_at_lambda_zero_the_columns_in_use_are_independent(terms):
    fit = glmnet(f"y ~ {terms}", D, lambdas=[0], tol=1e-10)
    X = np.hstack([np.ones((N, int(fit.spec.intercept))), fit.data.design.to_array()])
    beta, _, rank, _ = np.linalg.lstsq(X, D["y"].to_numpy(), rcond=1e-10)
    assert_allclose(fit.predict(D, 0), X @ beta, atol=1e-5)
    assert fit.df[0] + fit.spec.intercept == rank


def test_a_penalized_margin_or_a_limit_forbids_the_shift():
    fit = glmnet("y ~ g*z", D, penalty_factor={"g:z": 0}, lambdas=[10], tol=1e-9)
    assert dict(fit.coef(10).rows())["z"] == 0
    assert dict(fit.coef(10).rows())["g[a]:z"] != 0
    fit = glmnet("y ~ g", D, lower_limits=0, lambdas=[0], tol=1e-9)
    assert fit.beta.min() >= 0
    assert_allclose(fit.predict(D, 0), D.select(pl.col("y").mean().over("g"))["y"], atol=1e-6)


def test_the_reference_is_the_first_level_that_has_weight():
    fit = glmnet("y ~ g", D, weights=D["g"] != "a", lambdas=[0], tol=1e-9)
    means = dict(D.group_by("g").agg(pl.col("y").mean()).rows())
    assert_allclose(fit.beta[:, 0], [0, 0, means["c"] - means["b"]], atol=1e-6)


@pytest.mark.filterwarnings("ignore::glmpy.GridWarning")
def test_unpenalized_interactions_can_be_relaxed():
    free = dict.fromkeys(["g", "f", "g:f"], 0)
    cv = cv_glmnet("y ~ g*f + z", D, penalty_factor=free, relax=True, alpha=1, nlambda=5, tol=1e-9)
    plain = glmnet("y ~ g*f + z", D, lambdas=[0], tol=1e-9)
    refit = cv.fit.coef(cv.fit.lambdas[-1], gamma=0)
    assert not cv.failures
    assert_allclose(refit["estimate"], plain.coef(0)["estimate"], atol=1e-5)
