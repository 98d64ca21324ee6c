"""`predict` asks only for the variables of terms that are not zero."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse

import glmpy

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
Y = 3 * X[:, 1] + RNG.normal(size=200)
FRAME = pl.DataFrame(X, ["a", "b", "c"]).with_columns(y=Y, g=RNG.choice(["u", "v", "w"], 200))
LAMBDAS = [1.0, 0.0]  # with only b, and with everything

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("na_action", ["drop", "impute"])
def test_other_columns_may_be_absent_or_hold_anything(na_action, lazy):
    fit = glmpy.glmnet("y ~ a + b + g + ns(c, 2)", FRAME, lambdas=LAMBDAS, na_action=na_action)
    intercept, slope = fit.coef(1.0, nonzero=True)["estimate"]
    new = pl.DataFrame({"b": [2.0, None]})
    gap = X[:, 1].mean() if na_action == "impute" else np.nan
    for rows in (new, new.with_columns(a=np.inf, g=pl.lit("unseen"), c=None)):
        found = fit.predict(rows.lazy() if lazy else rows, 1.0)
        np.testing.assert_allclose(found, intercept + slope * np.array([2, gap]))
    with pytest.raises(glmpy.GlmpyError, match="'a'"):
        fit.predict(new, 0.0)


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("fitted_to", [X, FRAME.select("a", "b", "c")], ids=["array", "frame"])
def test_a_matrix_keeps_its_width(fitted_to, kind):
    fit = glmpy.glmnet(fitted_to, Y, lambdas=LAMBDAS)
    new = kind([[np.nan, 2, np.inf], [0, 2, 0], [np.inf, np.nan, 0]])
    found = fit.predict(new, 1.0)
    assert found[0] == found[1] and np.isnan(found[2])


@pytest.mark.parametrize("gap", ["a", "g", "c", "b"])
def test_each_of_several_lambdas_has_its_own_needs(gap):
    fit = glmpy.glmnet("y ~ a + b + g + ns(c, 2) + offset(a / 100)", FRAME, lambdas=LAMBDAS)
    new = FRAME[:3].with_columns(pl.when(pl.int_range(3) > 0).then(gap).alias(gap))
    together = fit.predict(new)
    np.testing.assert_allclose(together.T, [fit.predict(new, s) for s in LAMBDAS])
    assert np.isnan(together[0]).tolist() == [gap in "ab", True]


def test_survival_curves_need_no_more():
    data = FRAME.with_columns(time=np.exp(-Y), event=1)
    fit = glmpy.glmnet("Surv(time, event) ~ a + b + g", data, family="cox", lambdas=[0.3])
    curves = [fit.survival(rows, 0.3, [1.0]).probabilities for rows in (data, data.select("b"))]
    np.testing.assert_array_equal(*curves)
