from glmpy._loss import Loss
from glmpy._matrix import Matrix
from glmpy._objective import Objective, Point
from glmpy._runtime import Team
from glmpy._sketch import Sketch

class ColumnObjective(Objective):
    def __init__(
        self, x: Matrix, loss: Loss, sketch: Sketch | None, point: Point, team: Team
    ) -> None: ...
