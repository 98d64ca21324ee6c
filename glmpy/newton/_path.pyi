import numpy as np
from numpy.typing import NDArray

from glmpy.newton._certificate import Certificate
from glmpy.newton._objective import Objective, Point
from glmpy.runtime.arrays import Floats, Indices

NEARLY_PERFECT: float

class Ending:
    def __init__(
        self, null_loss: float, patience: float, earlier: int = 0, previous: float = ...
    ) -> None: ...
    def ends(self, losses: Floats) -> bool: ...
    def length(self, losses: Floats) -> int: ...

class Sequence:
    done: int
    sweeps: int
    objective: Objective
    def results(
        self, order: Indices | None = None
    ) -> tuple[Indices, Floats, Floats, Floats, NDArray[np.int8]]: ...
    def diverging(self) -> Floats: ...
    def headroom(self, chance: float) -> float: ...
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
        certificate: Certificate,
        null_loss: float,
    ) -> None: ...

class Path(Sequence):
    def __init__(
        self,
        objective: Objective,
        point: Point,
        start: Floats,
        *,
        lambdas: Floats,
        alpha: float,
        certificate: Certificate,
        ending: Ending | None,
        maxit: int,
        start_lambda: float = ...,
        lambda_max: float = ...,
        dfmax: int = ...,
        links: Floats | None = None,
        pauses: bool = False,
    ) -> None: ...
    def resume(self, lambdas: Floats, ending: Ending | None, links: Floats | None) -> None: ...
    def footprint(self, rows: float, stored: float) -> float: ...

def run(objective: Objective, sequences: list[Sequence]) -> None: ...
