"""A panel for each term's effects, over bars of the training weight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from glmpy.errors import GlmpyError
from glmpy.plots import canvas, levels
from glmpy.plots.canvas import BLUE, COLOURS, GREY, PLAIN, SMALL
from glmpy.reports.effects import EffectTable

_MOST_PANELS = 60
_PANEL = 3.4, 2.4  # inches: three fill a page's width at about two thirds of their size
_LEVELS, _WIDEST = 19, 3  # that a panel can name, and the most panels that one term may span
_TITLE = 38  # characters on a line over a panel
_ENTRY, _HANDLE = 15, 4  # characters of a name in a legend, and of the room beside it
_TIGHT = {"handlelength": 1.4, "handletextpad": 0.4, "labelspacing": 0.1, "columnspacing": 0.8}
_MOST_HEADROOM = 0.35  # of a panel's height, for its legend
_DASHES, _MARKERS = ("-", "--", ":", "-."), "os^D"
_SHORT_RANGE = 6  # the largest ratio over the least, up to which ticks are evenly spaced
_MOST_RATIO = 1e100  # past this, a logarithmic axis has no room for its margins


def effects(table: EffectTable, ax: Axes | Sequence[Axes] | None) -> Any:
    """In the formula's order. Of too many terms, those with the largest effects are drawn."""
    sizes = table.sizes()
    given = None if ax is None else list(np.asarray(ax).flat)
    if given is not None and len(given) < max(len(sizes), 1):
        raise GlmpyError(
            f"ax has {len(given)} Axes for {len(sizes):,} terms. Give one for each, or choose "
            "some with effects(terms=...)."
        )
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[: len(given or ()) or _MOST_PANELS]
    drawn = table.frame.filter(pl.col("term").is_in(largest)).partition_by("term")
    panels = given or _new_panels(drawn)
    figure = panels[0].figure
    if not drawn:
        canvas.say(panels[0], "The model uses no term")
    for panel, rows in zip(panels, drawn, strict=False):
        _panel(panel, rows, table)
    if len(drawn) < len(sizes):
        figure.suptitle(f"The {len(drawn)} largest of {len(sizes):,} terms")
    return figure


def _new_panels(drawn: Sequence[pl.DataFrame]) -> list[Axes]:
    """With room for the names of the levels, where they can be named."""
    spans, longest = [], 0
    for rows in drawn:
        names = rows["place"].drop_nulls().unique()
        span = max(-(-len(names) // _LEVELS), 1)
        spans.append(span if span <= _WIDEST else 1)
        longest = max(longest, *names.str.len_chars(), 0) if span <= _WIDEST else longest
    width, height = _PANEL
    return canvas.panels(spans or [1], width, height + levels.inches_for(longest))


def _panel(ax: Axes, rows: pl.DataFrame, table: EffectTable) -> None:
    term, sizes = rows["term"][0], rows["ratio"]
    as_ratio = table.ratio_name and sizes.is_between(1 / _MOST_RATIO, _MOST_RATIO).all()
    y = rows["ratio" if as_ratio else "effect"].to_numpy()
    ax.set_title(canvas.wrapped(table.title(term), _TITLE), fontsize=SMALL + 1, **PLAIN)
    ax.set_ylabel(str(table.ratio_name) if as_ratio else "Effect", fontsize=SMALL)
    ax.tick_params(labelsize=SMALL - 0.5)
    ax.axhline(1 if as_ratio else 0, color=GREY, lw=0.6, zorder=1)

    style: dict[str, Any]
    if rows["place"].null_count():
        x, style = rows["x"].to_numpy(), {"lw": 1.6}
        if len(np.unique(x)) <= 2:
            style["marker"] = "o"
            ax.set_xticks(np.unique(x))
        ax.locator_params(axis="x", nbins=5)
        if term in table.dated:
            ax.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=2, maxticks=6))
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
        if table.across.get(term, term) != term:
            ax.set_xlabel(canvas.short(table.across[term]), fontsize=SMALL, **PLAIN)
    else:
        stepped = term in table.stepped
        x = levels.level_axis(ax, rows["place"].to_list(), rows["order"], None if stepped else y)
        size = levels.dot_size(x.max() + 1)
        style = {"marker": "o", "ms": size, "ls": "-" if stepped else "none", "ds": "steps-mid"}
    levels.weight_bars(ax, x, rows["weight"].to_numpy())
    headroom = _legend(ax, _lines(ax, rows, x, y, style))
    if as_ratio:
        ax.set_yscale("log")
        _ratio_ticks(ax, y)
    levels.above_bars(ax, np.append(y, 1 if as_ratio else 0), headroom)


def _lines(ax: Axes, rows: pl.DataFrame, x: Any, y: Any, style: dict[str, Any]) -> list[Any]:
    """One for each output and each cell of the other variables, and their legend's entries.

    Colours tell the first of those apart and dashes the second, unless there are too many.
    """
    present = (rows[k] for k in ("response", "line") if k in rows and not rows[k].null_count())
    keys = [key.cast(pl.String) for key in present]
    names = [key.unique(maintain_order=True).to_list() for key in keys]
    codes = [key.cast(pl.Enum(own)).to_physical() for key, own in zip(keys, names, strict=True)]
    colour, dash = np.array([*codes, *np.zeros((2 - len(codes), len(x)))], np.intp)
    order = np.lexsort([x, dash, colour])
    lines = np.split(order, np.flatnonzero(np.diff(colour[order]) | np.diff(dash[order])) + 1)
    coloured, dashed = bool(keys) and colour.max() < len(COLOURS), dash.max() < len(_DASHES)
    dots = style.get("ls") == "none"

    def look(colour: int, dash: int) -> dict[str, Any]:
        second = {"marker": _MARKERS[dash]} if dots else {"ls": _DASHES[dash]}
        return style | {"color": COLOURS[colour] if coloured else BLUE} | second

    if not keys or (coloured and dashed):
        for own in lines:
            ax.plot(x[own], y[own], **look(colour[own[0]], dash[own[0]]))
    else:
        colours = np.array(COLOURS)[colour] if coloured else np.full(len(x), BLUE)
        faint = canvas.faint(len(lines))
        if dots:
            ax.scatter(x, y, style["ms"] ** 2, colours, alpha=faint, lw=0)
        else:
            curves, firsts = [np.c_[x[own], y[own]] for own in lines], [own[0] for own in lines]
            ax.add_collection(LineCollection(curves, colors=colours[firsts], lw=0.7, alpha=faint))
    looks = [(look(k, 0), name) for k, name in enumerate(names[0])] if coloured else []
    if coloured and dashed and len(keys) > 1:
        looks += [(look(0, k) | {"color": GREY}, name) for k, name in enumerate(names[1])]
    return [(Line2D([], [], **own), canvas.short(name, _ENTRY)) for own, name in looks]


def _legend(ax: Axes, entries: list[Any]) -> float:
    """Along the top. It gives the share of the height that it takes."""
    if not entries:
        return 0
    across = max(_TITLE // (_HANDLE + max(len(name) for _, name in entries)), 1)
    canvas.legend(ax, entries, True, loc="upper center", ncols=across, borderaxespad=0, **_TIGHT)
    return min(-(-len(entries) // across) / canvas.lines_that_fit(ax, 1.3), _MOST_HEADROOM)


def _ratio_ticks(ax: Axes, ratios: Any) -> None:
    """Round ratios, which over a short range a logarithmic scale does not find by itself."""
    low, high = np.nanmin(ratios, initial=1), np.nanmax(ratios, initial=1)
    canvas.plain_log_ticks(ax.yaxis, np.log10(high / low))
    if high < _SHORT_RANGE * low:
        ticks = ticker.MaxNLocator(7, steps=[1, 2, 2.5, 5]).tick_values(low, high)
        ax.yaxis.set_major_locator(ticker.FixedLocator([tick for tick in ticks if tick > 0]))
    ax.yaxis.set_minor_locator(ticker.NullLocator())
