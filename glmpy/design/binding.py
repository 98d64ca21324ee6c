"""Moved to glmpy.formula.binding."""

from glmpy.formula.binding import variables_in  # noqa: F401
