"""Refusing a design that would not fit, before it is built."""

from __future__ import annotations

from glmpy.errors import GlmpyError

NO_LIMIT = 2**62


class TooLargeError(GlmpyError):
    """The design is past `memory_limit`."""


def format_bytes(count: float) -> str:
    """A size for people, such as '1.5 GB'."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"


def check_size(n_rows: int, n_columns: int, n_bytes: int, limit: int, what: str) -> None:
    """Raise if `what`, taking `n_bytes`, is past the limit."""
    if n_bytes > limit:
        raise TooLargeError(
            f"{what} would have {n_rows:,} rows and {n_columns:,} columns and take "
            f"{format_bytes(n_bytes)}, more than memory_limit ({format_bytes(limit)}). "
            "Use fewer terms, raise memory_limit, or pass a LazyFrame (pl.scan_parquet) "
            "so that the rows are streamed."
        )
