"""Moved to glmpy.frames.convert."""

from glmpy.frames.convert import column_names, is_a, is_frame, to_frame, to_series  # noqa: F401
