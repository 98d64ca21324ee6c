from glmpy.losses._loss import Loss
from glmpy.penalty._penalty import Penalty
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats

class Point:
    def __init__(
        self,
        penalty: Penalty,
        w: Floats | None = None,
        sample: int = 0,
        kin: int = 0,
        loss: Loss | None = None,
    ) -> None: ...

class GramPoint(Point):
    def __init__(self, penalty: Penalty, gram: Floats, xy: Floats, yy: float) -> None: ...

class Objective: ...

class GramObjective(Objective):
    def __init__(self, team: Team) -> None: ...
