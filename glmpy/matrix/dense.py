"""Columns in float32 or float64 arrays of any strides, which are read in place."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from glmpy.matrix._matrix import Matrix
from glmpy.matrix.blocks import Storage
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices


class Dense(Storage):
    holds = np.ndarray

    @cached_property
    def matrix(self) -> Matrix:
        return Matrix(self.n_rows, list(self.blocks))

    def eta(self, columns: Indices, b: Floats, rows: Indices | None, team: Team) -> Floats:
        return self.matrix.eta(rows, columns + 1, b, team)

    def means(self, w: Floats, team: Team) -> Floats:
        return self.matrix.moments(w, 0, team)[0, 1:]
