"""A fitted model as one tree of expressions, which is written out for Polars or as SQL."""
