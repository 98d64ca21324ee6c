"""Moved to glmpy.frames.sources."""

from glmpy.frames.sources import open_source  # noqa: F401
