from glmpy._matrix import Matrix
from glmpy._runtime import Team

class Sketch:
    def __init__(self, x: Matrix, team: Team) -> None: ...
