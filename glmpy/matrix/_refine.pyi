from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.runtime.arrays import Indices

def refined(
    cells: NDArray[np.int32], values: NDArray[Any], most: int
) -> tuple[NDArray[np.int32], Indices] | None: ...
