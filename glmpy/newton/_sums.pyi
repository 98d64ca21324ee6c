from glmpy.losses._loss import Loss
from glmpy.matrix._matrix import Matrix
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

class RowSums:
    def __init__(self, x: Matrix, loss: Loss, team: Team) -> None: ...
    def gradients(
        self, b: Floats, functions: list[Loss], w: Floats, samples: Indices, gauged: bool
    ) -> tuple[Floats, Floats, Floats]: ...
    def hessian_at(
        self, b: Floats, w: Floats, own: Floats, function: Loss | None = None
    ) -> Floats: ...
