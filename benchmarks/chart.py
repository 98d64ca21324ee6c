"""Draw the speed-ups in a file written by `python -m benchmarks --json FILE`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

PANELS = {"Tuning": "Tuning alpha and lambda", "One path": "One path"}
STYLES: list[dict[str, Any]] = [
    {"marker": "o", "color": "#0072B2"},
    {"marker": "D", "color": "#E69F00", "s": 20},
]


def _series(table: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Speed-ups by variant (the part of a row's name after the comma), then by workload."""
    series: dict[str, dict[str, float]] = {}
    for row in table["rows"]:
        workload, _, variant = row["name"].partition(", ")
        if row["ratio"]:
            series.setdefault(variant, {})[workload] = row["ratio"]
    return series


def _panel(ax: Axes, table: dict[str, Any], order: list[str]) -> None:
    series = _series(table)
    for (variant, ratios), style in zip(series.items(), STYLES, strict=False):
        places = [order.index(workload) for workload in ratios]
        ax.scatter(list(ratios.values()), places, label=variant or None, zorder=3, **style)
    mean = table["geometric_mean"]
    ax.axvline(1, color="black", linewidth=1)
    ax.axvline(mean, color="0.4", linewidth=1, linestyle="--")
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_xlabel("the fastest peer's time / glmpy's")
    ax.set_title(f"{PANELS[table['title']]}\ngeometric mean {mean:.1f}x (dashed)", loc="left")
    ax.grid(color="0.92")
    ax.tick_params(length=0, labelsize=9)
    ax.spines[:].set_visible(False)
    if len(series) > 1:
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)


def draw(results: dict[str, Any]) -> Figure:
    by_title = {t["title"]: t for t in results["tables"] if "geometric_mean" in t}
    tables = [by_title[title] for title in PANELS if title in by_title]
    if not tables:
        raise SystemExit("No speed-ups to draw: run the path or tuning section, with peers.")
    ranked = (
        sorted(s, key=s.__getitem__, reverse=True) for t in tables for s in _series(t).values()
    )
    order = list(dict.fromkeys(workload for names in ranked for workload in names))
    figure = Figure((1.5 + 4.3 * len(tables), 1.6 + 0.21 * len(order)), layout="constrained")
    axes = figure.subplots(1, len(tables), sharey=True, squeeze=False)[0]
    for ax, table in zip(axes, tables, strict=True):
        _panel(ax, table, order)
    axes[0].set_yticks(range(len(order)), order)
    axes[0].set_ylim(len(order) - 0.4, -0.6)
    figure.supxlabel(results["machine"]["hardware"], fontsize=8, color="0.4")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("image", type=Path)
    args = parser.parse_args()
    draw(json.loads(args.results.read_text())).savefig(args.image, dpi=150)


if __name__ == "__main__":
    main()
