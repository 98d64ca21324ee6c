import numpy as np
from numpy.typing import NDArray

from glmpy._arrays import Floats, Indices
from glmpy._objective import Objective, Point

class Sequence:
    done: int
    def results(
        self, order: Indices | None = None
    ) -> tuple[Indices, Floats, Floats, Floats, NDArray[np.int8]]: ...
    def diverging(self) -> Floats: ...
    def gradient(self) -> Floats: ...

class Refits(Sequence):
    def __init__(
        self,
        objective: Objective,
        point: Point,
        start: Floats,
        blocks: Indices,
        supports: NDArray[np.uint8],
        maxit: int,
        rounding: float,
        stiffness: float,
        null_loss: float,
    ) -> None: ...

class Path(Sequence):
    def __init__(
        self,
        objective: Objective,
        point: Point,
        start: Floats,
        start_lambda: float,
        lambdas: Floats,
        alpha: float,
        lambda_max: float,
        tol: float,
        gradient: float,
        unit_gradient: float,
        null_loss: float,
        dfmax: int,
        maxit: int,
        rounding: float,
        stiffness: float,
        links: Floats | None = None,
    ) -> None: ...

def early_end(dev_ratio: Floats) -> int: ...
def run(objective: Objective, sequences: list[Sequence]) -> None: ...
