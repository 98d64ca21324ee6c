"""Moved to glmpy.frames.scratch."""

from glmpy.frames.scratch import removes_scratch  # noqa: F401
