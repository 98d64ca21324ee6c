"""A fit to a matrix knows which of its columns held dates."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmpy

DAY = date(2020, 6, 1)
X = np.column_stack([np.arange(9.0), np.arange(9) % 4])


@pytest.mark.parametrize(
    "new", [pl.DataFrame({"a": [1.0], "b": [DAY]}), np.array([[1.0, DAY]], object), [1.0, DAY]]
)
@pytest.mark.parametrize("fitted", [X, X.astype(int).tolist()])
def test_dates_are_refused_where_numbers_were_fitted(fitted, new):
    with pytest.raises(glmpy.GlmpyError, match=r"'x1' held numbers.*now holds dates"):
        glmpy.glmnet(fitted, X.sum(axis=1), lambdas=[0.1]).predict(new)


def test_a_matrix_of_dates_predicts_from_dates_or_their_days():
    days = np.arange(18_000, 18_009)[:, None]
    fit = glmpy.glmnet(days.astype("M8[D]"), X[:, 0], lambdas=[0.0])
    for new in (days.astype("M8[D]"), days):
        assert_allclose(fit.predict(new, s=0.0), X[:, 0], atol=1e-6)
