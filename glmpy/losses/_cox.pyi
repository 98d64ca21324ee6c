import numpy as np
from numpy.typing import NDArray

from glmpy.losses._loss import Loss
from glmpy.runtime.arrays import Floats, Indices

class CoxLoss(Loss):
    def __init__(
        self,
        enter: NDArray[np.int32],
        leave: NDArray[np.int32],
        strata: Indices,
        events: Indices,
        event_start: Indices,
        efron: bool,
        delayed: bool,
        offset: Floats | None,
    ) -> None: ...
    def compared(self, w: Floats) -> tuple[Indices, Indices]: ...
    def log_hazards(self, eta: Floats, w: Floats) -> Floats: ...

def concordant_pairs(
    ranks: Indices, rows: Indices, actions: NDArray[np.int8], w: Floats
) -> tuple[Floats, float]: ...
