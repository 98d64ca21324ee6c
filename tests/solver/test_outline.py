"""The cost that a table is given, against a count of its entries."""

import numpy as np
import pytest
import scipy.sparse

from glmpy.matrix.coded import Codes
from glmpy.matrix.design import Design


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_the_tail_is_the_rarest_columns_and_costs_its_pairs(form):
    rng, n = np.random.default_rng(0), 300
    thin = scipy.sparse.coo_array(1.0 * (rng.random((n, 80)) < np.geomspace(0.005, 0.5, 80)))
    factor = Codes(rng.integers(-1, 200, n, dtype=np.int32), 200)
    design = Design(n, [factor, rng.normal(size=(n, 2)), thin.asformat(form)])
    head, cost = design.outline
    x = design.to_array() != 0
    assert x[:, ~head].sum(axis=0).max() <= x[:, head].sum(axis=0).min()
    tail, in_row = (~head).sum(), x[:, ~head].sum(axis=1)
    assert cost == len(head) ** 2 - tail**2 + 5 * (tail + in_row @ (in_row - 1))
