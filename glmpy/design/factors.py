"""Moved to glmpy.frames.factors."""

from glmpy.frames.factors import label_codes  # noqa: F401
