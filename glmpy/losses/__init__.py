"""Compiled losses. A loss sees eta and never X."""
