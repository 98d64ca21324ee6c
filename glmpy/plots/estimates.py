"""Estimates with their intervals."""

from __future__ import annotations

from matplotlib.axes import Axes

from glmpy.model.estimates import Estimates
from glmpy.plots import canvas
from glmpy.plots.canvas import BLUE, PLAIN, SMALL


def intervals(found: Estimates, ax: Axes | None) -> Axes:
    table, places = found.to_frame(), range(len(found.terms))
    ax = canvas.axes(ax, height=1.4 + 0.19 * max(len(places), 4))
    ax.axvline(0, color=canvas.ink(ax), lw=0.8)
    ax.hlines(places, table["lower"], table["upper"], color=BLUE)
    ax.plot(found.estimate, places, "o", color=BLUE, ms=4)
    ax.set_yticks(places, [canvas.short(term) for term in found.terms], fontsize=SMALL, **PLAIN)
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(len(places) - 0.4, -0.6)
    ax.set_xlabel(f"Effect on the link, with its {100 * found.level:g}% interval")
    return ax
