"""Rows of weight zero. They keep their places, folds and levels, but nothing in them can fail."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmpy.design.evaluate import Scope
from glmpy.design.functions import is_text
from glmpy.design.missing import with_stand_ins
from glmpy.design.records import Mask
from glmpy.design.syntax import Node
from glmpy.errors import GlmpyError


@dataclass
class IdleScope(Scope):
    """Where a variable is undefined in an `idle` row, it borrows the value of another row."""

    idle: Mask | None = None

    def value(self, node: Node) -> Any:
        try:
            return super().value(node)
        except GlmpyError:
            if self.idle is None:
                raise
        # A scope passes over the rows that it takes for missing, and still refuses the others.
        value = replace(self, idle=None, missing=self.idle, first=False, _values={}).value(node)
        if is_text(value):
            undefined = (value != value) | np.equal(value, np.array(None))
        else:
            undefined = ~np.isfinite(value)
        self._values[node] = with_stand_ins(value, undefined, self.idle)
        return self._values[node]
