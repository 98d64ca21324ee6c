"""How effects and calibration print."""

from __future__ import annotations

import polars as pl

from glmpy.reports.calibration import CalibrationTable
from glmpy.reports.effects import EffectTable
from glmpy.summary.layout import Note, Part, Summary, SummaryTable

_TERMS, _BINS = 20, 30  # the most that are shown, so that each fits on a screen


def of_effects(table: EffectTable) -> Summary:
    """Each term's extremes, and where they are."""
    sizes, value = table.sizes(), pl.col("ratio" if table.ratio_name else "effect")
    if not sizes:
        return Summary("Effects", [Note("The model uses no term.")])
    frame, largest = table.frame, sorted(sizes, key=sizes.__getitem__, reverse=True)[:_TERMS]
    x = pl.when(pl.col("place").is_null()).then(pl.col("x"))
    dated = pl.col("term").is_in(pl.Series(list(table.dated), dtype=pl.String).implode())
    day = pl.when(dated).then(x.floor()).cast(pl.Int32).cast(pl.Date).cast(pl.String)
    number = x.round_sig_figs(4).cast(pl.String).str.strip_suffix(".0")
    where = [day.fill_null(number), pl.col("level")]
    where += [pl.col("response").cast(pl.String)] * ("response" in frame)
    at = pl.concat_str(where, separator=", ", ignore_nulls=True)
    extremes = {
        "lowest": value.min(),
        "at": at.get(value.arg_min()),
        "highest": value.max(),
        "at ": at.get(value.arg_max()),
    }
    rows = frame.filter(pl.col("term").is_in(largest)).group_by("term").agg(**extremes).to_dicts()
    rows.sort(key=lambda row: largest.index(row["term"]))
    rows = [row | {"term": table.title(row["term"])} for row in rows]
    caption = f"{table.ratio_name or 'Effect on the link'}, against the training rows' mean"
    return Summary("Effects", [SummaryTable(caption, rows), *_more(len(sizes) - _TERMS, "terms")])


def of_calibration(table: CalibrationTable) -> Summary:
    over = "bins of the prediction" if table.by is None else table.by
    caption = f"Observed and expected {table.quantity}, by {over}"
    rows = SummaryTable(caption, table.frame.head(_BINS).to_dicts())
    parts = [rows, *_more(table.frame.height - _BINS, "rows")]
    if table.tau is not None:
        parts.append(Note(f"Judge a quantile by whether below is near {table.tau:g}."))
    return Summary("Calibration", parts)


def _more(count: int, noun: str) -> list[Part]:
    return [Note(f"... and {count:,} more {noun}: see to_frame().")] if count > 0 else []
