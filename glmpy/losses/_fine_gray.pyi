from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.losses._cox import CoxLoss
from glmpy.runtime.arrays import Floats

class FineGrayLoss(CoxLoss):
    def __init__(
        self,
        sets: Any,
        stop: Floats,
        event: NDArray[np.bool_],
        competes: NDArray[np.bool_],
        efron: bool,
        offset: Floats | None,
    ) -> None: ...
