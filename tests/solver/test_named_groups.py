"""group_terms as a list of names."""

import numpy as np
import pytest
from reference import assert_optimal

from glmpy import GlmpyError, glmnet

RNG = np.random.default_rng(0)
DATA = {name: RNG.normal(size=90) for name in "xy"} | {
    name: RNG.choice(list("abc"), 90) for name in "gh"
}
FORMULA = "y ~ g + h + bs(x, df=4)"


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["g"], [0, 0, 0, 1, 2, 3, 4, 5, 6, 7]),
        (("bs(x,df=4)", "h"), [0, 1, 2, 3, 3, 3, 4, 4, 4, 4]),
        ({"x"}, [0, 1, 2, 3, 4, 5, 6, 6, 6, 6]),
        ([], range(10)),
    ],
)
def test_only_the_terms_named_are_grouped(names, labels):
    fit = glmnet(FORMULA, DATA, group_terms=names, nlambda=10)
    assert_optimal(fit, fit.model_matrix(DATA).to_numpy(), DATA["y"], group_terms=list(labels))


@pytest.mark.parametrize(("name", "message"), [("gg", "no term"), ("g[a]", "one column of 'g'")])
def test_a_name_must_be_a_terms(name, message):
    with pytest.raises(GlmpyError, match=message):
        glmnet(FORMULA, DATA, group_terms=[name])
