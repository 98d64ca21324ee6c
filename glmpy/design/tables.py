"""Moved to glmpy.frames.tables."""

from glmpy.frames.tables import MatrixTable  # noqa: F401
