"""The determinant in the marginal likelihood of pooled levels."""

import numpy as np
import pytest
import scipy.sparse

from glmpy.solver.pooling.laplace import Curvature


@pytest.mark.parametrize("v", [[0.5, 2, 0.1], [0, 2, 0.1], [0.5, 0, 0]])
@pytest.mark.parametrize("nested", [False, True])
def test_the_determinant_is_that_of_the_whole_matrix(nested, v):
    rng, levels, v = np.random.default_rng(0), [120, 40, 20], np.array(v)
    codes = rng.integers(levels, size=(900, 3))
    if nested:
        codes = codes[:, :1] // [1, 3, 6]
    z = np.hstack([np.eye(count)[own] for count, own in zip(levels, codes.T, strict=True)])
    hessian, term = z.T * rng.random(len(z)) @ z, np.repeat(range(3), levels)
    found = Curvature(scipy.sparse.csr_array(hessian), term, 1).log_det(v, 2**30)
    expected = np.linalg.slogdet(np.eye(len(term)) + v[term] * hessian).logabsdet
    assert found == pytest.approx(expected, rel=1e-12)
