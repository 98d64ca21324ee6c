"""Observed beside expected."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from glmpy.frames.labels import label
from glmpy.plots import canvas, levels
from glmpy.plots.canvas import BLUE, COLOURS, GREY, PLAIN, RED
from glmpy.reports.calibration import CalibrationTable


def calibration(table: CalibrationTable, ax: Axes | None) -> Axes:
    if table.tau is not None:  # a quantile is right if it has the right share of outcomes below it
        shares = table.frame.with_columns(observed="below", expected=table.tau)
        by = table.by or "Bin of the prediction"
        table = replace(table, frame=shares, by=by, quantity="share at or below the prediction")
    frame = table.frame
    outputs = frame.partition_by("response") if "response" in frame else [frame]
    return (_on_diagonal if table.by is None else _along_column)(table, outputs, ax)


def _on_diagonal(table: CalibrationTable, outputs: list[pl.DataFrame], ax: Axes | None) -> Axes:
    ax, entries = canvas.axes(ax, 4.6 + (len(outputs) > 1), 4.4), []
    for k, rows in enumerate(outputs):
        colour = COLOURS[k % len(COLOURS)] if len(outputs) > 1 else BLUE
        (line,) = ax.plot(rows["expected"], rows["observed"], "o-", color=colour, lw=1, ms=5)
        if "response" in rows:
            entries.append((line, canvas.short(rows["response"][0])))
    both = np.array([ax.get_xlim(), ax.get_ylim()])
    ends = both.min(), both.max()
    ax.plot(ends, ends, color=GREY, lw=0.8, ls="--", zorder=1)
    ax.set(xlim=ends, ylim=ends, aspect="equal")
    ax.set(xlabel=f"Expected {table.quantity}", ylabel=f"Observed {table.quantity}")
    if 0 < len(entries) <= len(COLOURS):
        canvas.legend(ax, entries, plain=True)
    return ax


def _along_column(table: CalibrationTable, outputs: list[pl.DataFrame], ax: Axes | None) -> Axes:
    """Observed values are dots, and expected ones are a line."""
    ax, first = canvas.axes(ax), outputs[0]
    names, sizes = list(map(label, first["bin"])), None if table.ordered else first["expected"]
    x = levels.level_axis(ax, names, range(len(names)), sizes)
    order, entries = np.argsort(x), list[Any]()
    size = levels.dot_size(len(x))
    for k, rows in enumerate(outputs):
        colours = [COLOURS[k % len(COLOURS)]] * 2 if len(outputs) > 1 else [BLUE, RED]
        (dots,) = ax.plot(x, rows["observed"], "o", color=colours[0], ms=size)
        (line,) = ax.plot(
            x[order], rows["expected"][order], "-" if len(x) > 1 else "_", color=colours[1], lw=1.3
        )
        name = f"{canvas.short(rows['response'][0])}, " if "response" in rows else ""
        entries += [(dots, f"{name}observed"), (line, f"{name}expected")]
    levels.weight_bars(ax, x, first["weight"].to_numpy())
    levels.above_bars(ax, table.frame.select("observed", "expected").to_numpy().ravel())
    ax.set_xlabel(", ".join(filter(None, [canvas.short(table.by), ax.get_xlabel()])), **PLAIN)
    ax.set_ylabel(table.quantity.capitalize())
    if len(outputs) <= len(COLOURS):
        canvas.legend(ax, entries, plain=True)
    return ax
