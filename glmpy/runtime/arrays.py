"""Names for the array types, and an even way to pick rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Codes = NDArray[np.intp]  # each row's level
Mask = NDArray[np.bool_]

_GOLDEN = (5**0.5 - 1) / 2


def evenly_spread(positions: Indices) -> Floats:
    """A number in [0, 1) for each. Those of any run, or of every k-th position, cover it evenly."""
    return np.asarray(positions * _GOLDEN % 1, np.float64)


def is_float_matrix(value: Any) -> bool:
    """Whether it is an array that the solver can read in place, and is not empty."""
    if type(value) is not np.ndarray or value.ndim != 2 or not value.size:
        return False
    return value.dtype in (np.float64, np.float32) and value.flags.aligned
