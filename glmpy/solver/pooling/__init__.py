"""Learning each pooled term's sd, and the dispersion, from a training set's pilot fit."""

from glmpy.solver.pooling.rounds import Paths, is_needed, learn

__all__ = ["Paths", "is_needed", "learn"]
