from glmpy.losses._loss import Loss
from glmpy.runtime.arrays import Floats

class Huber(Loss):
    def __init__(self, y: Floats, offset: Floats | None, width: float) -> None: ...

class SmoothedCheck(Loss):
    def __init__(self, y: Floats, offset: Floats | None, width: float, tau: float) -> None: ...
