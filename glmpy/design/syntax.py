"""Moved to glmpy.formula.syntax."""

from glmpy.formula.syntax import Node  # noqa: F401
