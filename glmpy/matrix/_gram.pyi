from glmpy.matrix._matrix import Matrix
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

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
    def head(self, w: Floats, place: Indices, depth: int, team: Team) -> Floats: ...
