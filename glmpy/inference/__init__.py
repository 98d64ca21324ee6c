"""Answers that survive selection: intervals for chosen terms, and information criteria."""
