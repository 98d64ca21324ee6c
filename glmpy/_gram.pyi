from glmpy._arrays import Floats, Indices
from glmpy._matrix import Matrix
from glmpy._runtime import Team

class Gram:
    def __init__(self, x: Matrix) -> None: ...
    def compute(
        self,
        w: Floats | None,
        cell: Indices | None,
        cells: int,
        team: Team,
        origins: Floats | None = None,
    ) -> Floats: ...
