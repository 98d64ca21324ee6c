from collections.abc import Callable

from glmpy.runtime.arrays import Floats

class Loss:
    rowwise: bool
    rank: int
    def values(self, eta: Floats, w: Floats, r: Floats | None = None) -> Floats: ...
    def derivatives(self, eta: Floats, w: Floats) -> tuple[Floats, Floats, Floats | None]: ...

class Squared(Loss):
    def __init__(self, y: Floats | None) -> None: ...

class UnitLoss(Loss):
    def __init__(self, y: Floats, saturated: Floats, offset: Floats | None) -> None: ...

class Logit(UnitLoss): ...
class Probit(UnitLoss): ...
class Cloglog(UnitLoss): ...

class PositiveMean(UnitLoss):
    def __init__(
        self,
        y: Floats,
        saturated: Floats,
        offset: Floats | None,
        exponent: float,
        power: float = 0,
        theta: float = 0,
    ) -> None: ...

class Softmax(Loss):
    def __init__(self, y: Floats | None, saturated: Floats, offset: Floats | None) -> None: ...

class Callback(Loss):
    def __init__(
        self, n: int, function: Callable[[Floats], list[Floats]], offset: Floats | None
    ) -> None: ...
