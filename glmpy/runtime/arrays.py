"""Names for the array types, and an even way to pick rows."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Codes = NDArray[np.intp]  # each row's level
Mask = NDArray[np.bool_]

_GOLDEN = (5**0.5 - 1) / 2


def evenly_spread(positions: Indices) -> Floats:
    """A number in [0, 1) for each. Those of any run, or of every k-th position, cover it evenly."""
    return positions * _GOLDEN % 1
