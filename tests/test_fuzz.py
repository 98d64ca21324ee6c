"""Any call meets the KKT conditions, computed independently, or raises a GlmpyError.

GLMPY_FUZZ_CASES sets the number of cases of each test, and GLMPY_FUZZ_SEED their seed.
"""

import os
import warnings
from collections import Counter

import numpy as np
import polars as pl
import scipy.sparse
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from reference import EVERY_FAMILY, MAIN, Case, assert_optimal, pick, predictors, response
from term_cases import TermCase

import glmpy
from glmpy.design import Reading, read_data

OUTCOMES = Counter()


def fuzz(*strategies, share):
    """At least a `share` of the calls must succeed in full."""
    cases = int(os.environ.get("GLMPY_FUZZ_CASES", "60"))
    chosen = settings(
        max_examples=cases, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    fixed = seed(int(os.environ.get("GLMPY_FUZZ_SEED", "0")))

    def decorate(test):
        run = fixed(chosen(given(*strategies)(test)))

        def counted():
            OUTCOMES.clear()
            run()
            print(test.__name__, dict(OUTCOMES))
            assert OUTCOMES["fitted"] >= share * OUTCOMES.total(), OUTCOMES

        return counted

    return decorate


def outcome(call):
    """The result, or None if it was refused with a GlmpyError."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("error", RuntimeWarning)
        try:
            result = call()
        except glmpy.GlmpyError as error:
            OUTCOMES[type(error).__name__] += 1
            return None
    partial = any(w.category is glmpy.ConvergenceWarning for w in caught)
    OUTCOMES["partial" if partial else "fitted"] += 1
    return result


def awkward(rng, X):
    for _ in range(rng.integers(4)):
        j, k = rng.integers(X.shape[1], size=2)
        X[:, j] = pick(
            rng,
            X[:, k],
            X[:, k] + 1e-6 * X[:, j],
            np.full(len(X), 3.0),
            X[:, j] > 0,
            np.arange(len(X)) == 0,
            np.exp(np.clip(2 * X[:, j], -8, 8)),
            X[:, j] + 1e4,
            np.where(np.arange(len(X)) == 1, pick(rng, 999, -9999), X[:, j]),
            X[:, j] * 10.0 ** rng.integers(-4, 5),
        )
    return X.astype(np.float32).astype(float)


def random_options(rng, name, n, p):
    several = name.startswith(("mgaussian", "multinomial"))
    candidates = {
        "weights": pick(rng, rng.integers(4, size=n) * 1.0, 10 ** rng.uniform(-3, 3, n)),
        "offset": rng.normal(size=(n, 3) if several else n) * pick(rng, 0.001, 0.5, 3),
        "standardize": False,
        "standardize_response": pick(rng, True, False),
        "intercept": False,
        "penalty_factor": rng.choice(
            [0, 0.3, 1, 1, 5, np.inf], p, p=[0.3 / p, *[0.2 - 0.06 / p] * 5]
        ),
        "lower_limits": rng.choice([0, -0.1, -np.inf], p),
        "upper_limits": rng.choice([0, 0.2, np.inf], p),
        "exclude": [int(rng.integers(p))],
        "group_terms": rng.integers(max(p // 3, 1), size=p),
        "adaptive": True,
        "penalty": pick(rng, "mcp", "scad"),
        "relax": True,
        "dfmax": int(rng.integers(p + 1)),
        "tol": pick(rng, 1e-7, 1e-10),
        "lambdas": pick(rng, [0.0], [0.3, 0.01], [1e3, 0.05, 0.0], [0.002]),
    }
    chosen = {key: value for key, value in candidates.items() if rng.random() < 0.2}
    return chosen | {"alpha": pick(rng, 0, 0.0005, 0.3, 1, 1), "nlambda": pick(rng, 1, 4, 12, 30)}


def random_case(name, rng):
    n = pick(rng, 3, 8, 25, 60, 150)
    p = pick(rng, 1, 2, 5, 12, 40, 70, 300)
    X = awkward(rng, predictors(rng, n, p, pick(rng, 1, 1, 0.3, 0.05)))
    y = response(name, rng, X)
    options = EVERY_FAMILY[name] | random_options(rng, name, n, p)
    if name.startswith("multinomial") and len(set(y)) < 3:
        options.pop("offset", None)
    if "weights" in options:
        X[options["weights"] == 0, : rng.integers(3)] = pick(rng, 999, 2.0**40)
    return Case(X, y, options)


STORAGE = {
    "fortran": np.asfortranarray,
    "c": np.ascontiguousarray,
    "float32": lambda X: X.astype(np.float32),
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "csc": scipy.sparse.csc_array,
    "csr": scipy.sparse.csr_matrix,
    "coo": scipy.sparse.coo_array,
    "dok": scipy.sparse.dok_array,
    "frame": lambda X: pl.DataFrame(X, orient="row"),
}
families = st.sampled_from(MAIN * 2 + list(EVERY_FAMILY))
seeds = st.integers(0, 2**32 - 1)


@fuzz(families, st.sampled_from(list(STORAGE)), seeds, share=0.6)
def test_any_path_is_optimal_or_refused(name, storage, number):
    case = random_case(name, np.random.default_rng(number))
    fit = outcome(lambda: glmpy.glmnet(STORAGE[storage](case.X), case.y, **case.options))
    if fit is not None:
        assert_optimal(fit, case.X, case.y, **case.options)


@fuzz(families, st.sampled_from(list(STORAGE)), seeds, share=0.5)
def test_any_tuning_selects_an_optimal_fit_or_is_refused(name, storage, number):
    rng = np.random.default_rng(number)
    case = random_case(name, rng)
    search = {"alpha": [case.options["alpha"], 0.6], "nlambda": 5, "nfolds": pick(rng, 2, 3)}
    X = STORAGE[storage](case.X)
    cv = outcome(lambda: glmpy.cv_glmnet(X, case.y, **case.options | search))
    if cv is not None:
        assert_optimal(cv.fit, case.X, case.y, **case.options)
        assert cv.best.cvm <= cv.results["cvm"].min() + 1e-9 * abs(cv.best.cvm)
        assert np.isfinite(cv.coef()["estimate"].to_numpy()).all()


@fuzz(families, seeds, share=0.6)
def test_any_factors_steps_and_pooled_levels_are_optimal_or_refused(name, number):
    rng = np.random.default_rng(number)
    case = TermCase.random(name, rng)
    search = {
        "nlambda": 5,
        "lambda_min_ratio": pick(rng, 0.2, 0.01),
        "alpha": pick(rng, 0, 0.4, 1, 1),
    }
    if rng.random() < 0.3:
        fit = outcome(lambda: case.cv(nfolds=2, **search).fit)
    else:
        fit = outcome(lambda: case.fit(**search))
    if fit is not None:
        case.assert_optimal(fit)


TERMS = (
    *("a", "`b c`", "g", "h", "flag", "day", ".", "1", "0", "I(a^2)", "log(a)", "sqrt(abs(a))"),
    *("bs(a, df=4)", "ns(`b c`, 2)", "poly(a, 3)", "scale(a)", "factor(k)", "C(g, contr.sum)"),
    *("offset(a)", "(a + g)^2", "k", "missing", "(", "f(a)"),
)
formulas = st.builds(
    lambda first, rest: "y ~ " + first + "".join(operator + term for operator, term in rest),
    st.sampled_from(TERMS),
    st.lists(st.tuples(st.sampled_from("+++:*-/"), st.sampled_from(TERMS)), max_size=3),
)


def random_frame(rng):
    n = pick(rng, 4, 30, 90)
    columns = {
        "a": pl.Series(rng.normal(2, 1.2, n)).cast(pick(rng, pl.Float64, pl.Float32, pl.Int8)),
        "b c": pl.Series(rng.exponential(size=n)),
        "g": pl.Series(rng.choice(list("xyz"), n)).cast(pick(rng, pl.String, pl.Categorical)),
        "h": pl.Series(rng.choice(["no", "yes"], n, p=[0.9, 0.1])),
        "flag": pl.Series(rng.random(n) < 0.5),
        "k": pl.Series(rng.integers(pick(rng, 2, 12), size=n)),
        "day": pl.Series(rng.integers(19000, 19500, n)).cast(pl.Date),
        "y": pl.Series(rng.integers(2, size=n)),
    }
    holes = {name: pl.Series(rng.random(n) < pick(rng, 0, 0, 0.1)) for name in columns}
    return pl.DataFrame(columns).select(
        pl.when(holes[name]).then(None).otherwise(pl.col(name)).alias(name) for name in columns
    )


@fuzz(formulas, st.sampled_from(["gaussian", "binomial", "poisson"]), seeds, share=0.4)
def test_any_formula_is_optimal_or_refused(formula, family, number):
    rng = np.random.default_rng(number)
    frame, na_action = random_frame(rng), pick(rng, "drop", "impute")
    options = {"family": family, "alpha": pick(rng, 0, 0.5, 1), "nlambda": 6}
    fit = outcome(lambda: glmpy.glmnet(formula, frame, na_action=na_action, **options))
    if fit is None:
        return
    kind = "binary" if family == "binomial" else "numeric"
    with warnings.catch_warnings(action="ignore"):
        data = read_data(formula, frame, Reading(kind, na_action=na_action))
    X, options["intercept"] = data.design.to_array(), data.spec.intercept
    if X.shape[1]:
        assert_optimal(fit, X, data.response.y, offset=data.offset, **options)
    link = X @ fit.beta + fit.intercepts + (0 if data.offset is None else data.offset[:, None])
    kept = frame if data.kept is None else frame.filter(data.kept)
    np.testing.assert_allclose(fit.predict(kept, type="link"), link, rtol=1e-6, atol=1e-6)
