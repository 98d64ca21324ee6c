from glmpy.losses._loss import Loss
from glmpy.matrix._matrix import Matrix
from glmpy.matrix._sketch import Sketch
from glmpy.newton._objective import Objective, Point
from glmpy.runtime._team import Team

class ColumnObjective(Objective):
    def __init__(
        self, x: Matrix, loss: Loss, sketch: Sketch | None, point: Point, team: Team
    ) -> None: ...
