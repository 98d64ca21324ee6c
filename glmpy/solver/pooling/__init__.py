"""Learning each pooled term's sd, and the dispersion, from a training set's pilot fit."""

from glmpy.solver.pooling.rounds import is_needed, learn

__all__ = ["is_needed", "learn"]
