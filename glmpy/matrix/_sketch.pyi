from glmpy.matrix._matrix import Matrix
from glmpy.runtime._team import Team

class Sketch:
    def __init__(self, x: Matrix, team: Team) -> None: ...
