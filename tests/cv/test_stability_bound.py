"""Stability selection with a bound on the false selections."""

import numpy as np
import polars as pl
import pytest

from glmpy import GlmpyError, cv_glmnet


def five_strong(p, family="gaussian", seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(300, p))
    y = x[:, :5].sum(axis=1) + rng.normal(size=300)
    return pl.DataFrame(x, [f"x{j}" for j in range(p)]).with_columns(
        y=y if family == "gaussian" else y > 0
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_each_half_gives_q_terms_and_the_strong_ones_are_stable(family):
    cv = cv_glmnet("y ~ .", five_strong(150, family), family=family, alpha=1, nlambda=30)
    table = cv.stability(false_selections=1, subsamples=30)
    assert table["frequency"].sum() == pytest.approx(8)
    assert set(table.filter("stable")["term"]) == {f"x{j}" for j in range(5)}
    assert cv.stability(subsamples=2).columns == ["term", "frequency", "selected"]


def test_a_factor_takes_one_place_and_an_unpenalized_term_none():
    frame = five_strong(50).with_columns(g=np.array(list("abcdef"))[np.arange(300) % 6])
    frame = frame.with_columns(pl.col("y") + 6 * (pl.col("g") < "d"))
    cv = cv_glmnet("y ~ .", frame, alpha=1, penalty_factor={"x9": 0})
    table = cv.stability(false_selections=2, subsamples=20)
    assert table["frequency"].sum() == pytest.approx(7 + 1)
    assert {"g", "x9"} < set(table.filter("stable")["term"])


def test_too_few_terms_get_a_warning_or_an_error():
    cv = cv_glmnet("y ~ .", five_strong(10), alpha=1)
    with pytest.warns(UserWarning, match="q=2, too few to hold the 5 strong.*false_selections=5 "):
        cv.stability(false_selections=1, subsamples=20)
    for value, cause in ((0.1, "no room"), (0, "positive"), (True, "positive")):
        with pytest.raises(GlmpyError, match=cause):
            cv.stability(false_selections=value)
