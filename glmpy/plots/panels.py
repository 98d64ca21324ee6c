"""A panel for each term's effects, over bars of the training weight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from glmpy.errors import GlmpyError
from glmpy.plots import canvas, levels
from glmpy.plots.canvas import BLUE, COLOURS, GREY, PLAIN, SMALL
from glmpy.reports.effects import EffectTable

_MOST_PANELS = 60
_PANEL = 3.4, 2.7  # inches: three fill a page's width at about two thirds of their size
_TITLE = 44  # characters on a line over a panel
_MOST_RATIO = 1e100  # past this, a logarithmic axis has no room for its margins


def effects(table: EffectTable, ax: Axes | Sequence[Axes] | None) -> Any:
    """In the formula's order. Of too many terms, those with the largest effects are drawn."""
    sizes = table.sizes()
    given = None if ax is None else list(np.ravel(ax))  # type: ignore[arg-type]
    if given is not None and len(given) < max(len(sizes), 1):
        raise GlmpyError(
            f"ax has {len(given)} Axes for {len(sizes):,} terms. Give one for each, or choose "
            "some with effects(terms=...)."
        )
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[: len(given or ()) or _MOST_PANELS]
    drawn = table.frame.filter(pl.col("term").is_in(largest)).partition_by("term")
    panels = given or canvas.panels(max(len(drawn), 1), *_PANEL)
    figure = panels[0].figure
    if not drawn:
        canvas.say(panels[0], "The model uses no term")
    for panel, rows in zip(panels, drawn, strict=False):
        _panel(panel, rows, table)
    if len(drawn) < len(sizes):
        figure.suptitle(f"The {len(drawn)} largest of {len(sizes):,} terms")
    return figure


def _panel(ax: Axes, rows: pl.DataFrame, table: EffectTable) -> None:
    term, sizes = rows["term"][0], rows["ratio"]
    as_ratio = table.ratio_name and sizes.is_between(1 / _MOST_RATIO, _MOST_RATIO).all()
    y = rows["ratio" if as_ratio else "effect"].to_numpy()
    ax.set_title(canvas.wrapped(term, _TITLE), fontsize=SMALL + 1, **PLAIN)
    ax.set_ylabel(str(table.ratio_name) if as_ratio else "Effect", fontsize=SMALL)
    ax.tick_params(labelsize=SMALL - 0.5)
    ax.axhline(1 if as_ratio else 0, color=GREY, lw=0.6, zorder=1)

    style: dict[str, Any]
    if rows["place"].null_count():
        x, style = rows["x"].to_numpy(), {"lw": 1.6}
        if len(np.unique(x)) <= 2:
            style["marker"] = "o"
            ax.set_xticks(np.unique(x))
        ax.xaxis.get_major_locator().set_params(nbins=5)
        if table.across.get(term, term) != term:
            ax.set_xlabel(canvas.short(table.across[term]), fontsize=SMALL, **PLAIN)
    else:
        stepped = term in table.stepped
        x = levels.level_axis(ax, rows["place"].to_list(), rows["order"], None if stepped else y)
        size = levels.dot_size(x.max() + 1)
        style = {"marker": "o", "ms": size, "ls": "-" if stepped else "none", "ds": "steps-mid"}
    levels.weight_bars(ax, x, rows["weight"].to_numpy())
    _lines(ax, rows, x, y, style)
    if as_ratio:
        ax.set_yscale("log")
    levels.above_bars(ax, np.append(y, 1 if as_ratio else 0))
    if as_ratio:
        _ratio_ticks(ax, y)


def _lines(ax: Axes, rows: pl.DataFrame, x: Any, y: Any, style: dict[str, Any]) -> None:
    """One for each output and each cell of the other variables. Too many to name are faint."""
    keys = [name for name in ("response", "line") if name in rows and not rows[name].null_count()]
    if not keys:
        ax.plot(x[np.argsort(x)], y[np.argsort(x)], color=BLUE, **style)
        return
    names = pl.concat_str([pl.col(key).cast(pl.String) for key in keys], separator=", ")
    numbered = rows.select(name=names, x=pl.Series(x)).with_row_index()
    lines = numbered.group_by("name", maintain_order=True).agg(pl.col("index").sort_by("x")).rows()
    if len(lines) <= len(COLOURS):
        entries = [
            (ax.plot(x[own], y[own], color=colour, **style)[0], canvas.short(name))
            for (name, own), colour in zip(lines, COLOURS, strict=False)
        ]
        canvas.legend(ax, entries, plain=True, loc="best", handlelength=1, labelspacing=0.2)
    elif style.get("ls") == "none":
        ax.plot(x, y, color=BLUE, alpha=canvas.faint(len(lines)), **style)
    else:
        curves = [np.column_stack([x[own], y[own]]) for _, own in lines]
        ax.add_collection(
            LineCollection(curves, colors=BLUE, lw=0.7, alpha=canvas.faint(len(lines)))
        )


def _ratio_ticks(ax: Axes, ratios: Any) -> None:
    """Round ratios, which over a short range a logarithmic scale does not find by itself."""
    low, high = np.nanmin(ratios, initial=1), np.nanmax(ratios, initial=1)
    canvas.plain_log_ticks(ax.yaxis, np.log10(high / low))
    if high < 6 * low:
        ticks = ticker.MaxNLocator(5).tick_values(low, high)
        ax.set_yticks(ticks[(ticks >= low / 1.001) & (ticks <= ax.get_ylim()[1])])
    ax.yaxis.set_minor_locator(ticker.NullLocator())
