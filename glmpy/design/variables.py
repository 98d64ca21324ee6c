"""Moved to glmpy.formula.variables."""

from glmpy.formula.variables import remembering  # noqa: F401
