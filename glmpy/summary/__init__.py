"""Summaries of results, as text and as HTML."""

from glmpy.summary.content import of_nested, of_path, of_tuning
from glmpy.summary.layout import Summary

__all__ = ["Summary", "of_nested", "of_path", "of_tuning"]
