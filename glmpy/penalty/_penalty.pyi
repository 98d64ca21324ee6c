from typing import Any

from glmpy.runtime.arrays import Floats, Mask

class PenaltyKind: ...

class Folded(PenaltyKind):
    def __init__(self, onset: float, rate: float) -> None: ...

class Penalty:
    def __init__(
        self,
        outputs: int,
        tied: bool,
        centre: Floats,
        scale: Floats,
        unit: Floats,
        l1: Floats,
        l2: Floats,
        lower: Any = None,
        upper: Any = None,
        start: Any = None,
        members: Any = None,
        floating: bool = False,
        kind: PenaltyKind | None = None,
        pooling: Floats | None = None,
    ) -> None: ...
    def lasso_max(self, gradient: Floats) -> float: ...
    def flat(self, b: Floats, a1: float) -> Mask: ...
