"""Small arrays skip most of the reading, and must come out as any others do."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from glmpy.design import Reading, read_data


@pytest.mark.parametrize("weights", [None, np.arange(1.0, 7), np.arange(6.0)], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_arrays_are_read_as_lists_are(weights, intercept, dtype):
    X, y = np.arange(12, dtype=dtype).reshape(6, 2), np.arange(6.0)
    reading = Reading("numeric", intercept, weights)

    def contents(data):
        plain = vars(data) | {"design": data.design.to_array(), "_table": data._table.block}
        return plain | {"spec": repr(data.spec.__reduce__()), "response": vars(data.response)}

    assert_equal(contents(read_data(X, y, reading)), contents(read_data(X, list(y), reading)))
