"""Blocks of columns, and their products."""
