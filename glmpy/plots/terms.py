"""Bars for the leading terms of a tuned model."""

from __future__ import annotations

from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from glmpy.model.selection import Choice
from glmpy.model.tuning import Tuning
from glmpy.plots import canvas
from glmpy.plots.canvas import ALPHA, BLUE, GREY, PLAIN, RED, SMALL

_MOST_BARS = 25


def _sized(ax: Axes | None, wanted: int) -> tuple[Axes, int]:
    """The Axes, and how many bars to draw on it."""
    count = min(wanted, _MOST_BARS)
    if ax is not None:
        return ax, min(count, canvas.lines_that_fit(ax, 1.3))
    return canvas.axes(None, height=1.4 + 0.19 * max(count, 4)), count


def _bars(ax: Axes, names: list[str], values: Any, colours: list[str]) -> None:
    ax.barh(range(len(names)), values, height=0.7, color=colours or None)
    ax.set_yticks(range(len(names)), names, fontsize=SMALL, **PLAIN)
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)


def _title(ax: Axes, setting: str, shown: int, count: int, which: str) -> None:
    part = f"; the {shown} {which} of {count:,}" if shown < count else ""
    ax.set_title(setting + part, fontsize=SMALL + 1)


def coefficients(cv: Tuning, ax: Axes | None) -> Axes:
    columns, outputs, _, values = cv.model_of(cv.best).ranked()
    ax, count = _sized(ax, len(values))
    names = [canvas.coefficient_name(cv.fit, columns[k], outputs[k]) for k in range(count)]
    _bars(ax, names, values[:count], [BLUE if value > 0 else RED for value in values[:count]])
    if count:
        ax.axvline(0, color=canvas.ink(ax), lw=0.8)
    else:
        canvas.say(ax, "The selected model uses no feature")
    ax.set_xlabel("Coefficient per standard deviation")
    _title(ax, canvas.described(cv, cv.best), count, len(values), "largest")
    return ax


def stability(cv: Tuning, chosen: Choice, table: pl.DataFrame, ax: Axes | None) -> Axes:
    remark = f"Ridge won but keeps every term, so this is the best {ALPHA} above 0\n"
    setting = remark * (cv.alpha == 0) + canvas.described(cv, chosen)
    ax, count = _sized(ax, table.height)
    top = table.head(count)
    colours = [BLUE if selected else GREY for selected in top["selected"]]
    _bars(ax, [canvas.short(term) for term in top["term"]], top["frequency"], colours)
    if not count:
        canvas.say(ax, "The model has no terms")
    if GREY in colours:
        entries = [(Patch(color=BLUE), "selected on all rows"), (Patch(color=GREY), "not selected")]
        canvas.legend(ax, entries)
    ax.set_xlim(0, 1)
    ax.set_xlabel("Share of half-samples that select the term")
    _title(ax, setting, count, table.height, "most frequent")
    return ax
