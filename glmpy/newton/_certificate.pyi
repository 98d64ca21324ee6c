from glmpy.runtime.arrays import Floats

DEFAULT_TOL: float

class Certificate:
    def __init__(
        self,
        tol: float,
        gradient: float,
        unit_gradient: float,
        stiffness: float,
        rounding: float,
        rows: int,
        spread: float,
        widest: float,
        eta_unit: float | None = None,
    ) -> None: ...
    def passes(self, lambdas: Floats, largest: Floats, per_unit: Floats) -> bool: ...
    def resolves(self, lam: float) -> bool: ...
    def tightened(self, factor: float) -> Certificate: ...
