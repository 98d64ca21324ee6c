from collections.abc import Callable
from typing import Any

from glmpy.losses._loss import Loss
from glmpy.matrix._matrix import Matrix
from glmpy.matrix.bundles import Bundled
from glmpy.newton._objective import Objective
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices

LARGEST_HESSIAN: int

class RowObjective(Objective):
    def __init__(
        self,
        x: Matrix,
        bundled: Bundled | None,
        loss: Loss,
        w: Floats | None,
        fits: int,
        kins: int,
        team: Team,
    ) -> None: ...

class ClassObjective(RowObjective): ...

class TableObjective(RowObjective):
    def __init__(
        self, tabulate: Callable[[Floats, Team], Any], cost: float, *arguments: Any
    ) -> None: ...
    def share(self, kin: int, table: Any) -> None: ...

class SampleObjective(TableObjective): ...

class StreamObjective(Objective):
    def __init__(
        self,
        one_pass: Callable[[Floats, Indices, Indices, Indices, bool], tuple[Any, ...]],
        fits: int,
        outputs: int,
        p: int,
        team: Team,
        models: Objective | None = None,
    ) -> None: ...
