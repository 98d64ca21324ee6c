"""Summaries of results, as text and as HTML."""

from glmpy.summary.content import of_nested, of_path, of_tuning
from glmpy.summary.layout import Summary
from glmpy.summary.reports import of_calibration, of_effects

__all__ = ["Summary", "of_calibration", "of_effects", "of_nested", "of_path", "of_tuning"]
