"""Proximal Newton along a path, and the objectives that it evaluates."""
