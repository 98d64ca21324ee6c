"""Moved to glmpy.frames.missing."""

from glmpy.frames.missing import missing_in  # noqa: F401
