"""Draw the speed-ups in a file written by `python -m benchmarks sweep --json FILE`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

PANELS = {
    "Sweep, held half: tuning": "Tuning alpha and lambda",
    "Sweep, held half: one path": "One path",
}


def _panel(ax: Axes, table: dict[str, Any], order: list[str]) -> None:
    rows = [row for row in table["rows"] if row["ratio"] and row["name"] in order]
    places = [order.index(row["name"]) for row in rows]
    ax.scatter([row["ratio"] for row in rows], places, color="#0072B2", zorder=3)
    mean = table["geometric_mean"]
    ax.axvline(1, color="black", linewidth=1)
    ax.axvline(mean, color="0.4", linewidth=1, linestyle="--")
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_xlabel("R glmnet's time / glmpy's")
    ax.set_title(f"{PANELS[table['title']]}\ngeometric mean {mean:.1f}x (dashed)", loc="left")
    ax.grid(color="0.92")
    ax.tick_params(length=0, labelsize=9)
    ax.spines[:].set_visible(False)


def draw(results: dict[str, Any]) -> Figure:
    by_title = {t["title"]: t for t in results["tables"] if "geometric_mean" in t}
    tables = [by_title[title] for title in PANELS if title in by_title]
    if not tables:
        raise SystemExit("No speed-ups to draw: run the sweep's held half, with R.")
    rows = sorted(tables[0]["rows"], key=lambda row: -(row["ratio"] or 0))
    figure = Figure((4 + 3.6 * len(tables), 1.6 + 0.21 * len(rows)), layout="constrained")
    axes = figure.subplots(1, len(tables), sharey=True, squeeze=False)[0]
    for ax, table in zip(axes, tables, strict=True):
        _panel(ax, table, [row["name"] for row in rows])
    labels = [f"{r['name'].partition('/')[2]} ({r['shape'].rpartition(',')[0]})" for r in rows]
    axes[0].set_yticks(range(len(rows)), labels)
    axes[0].set_ylim(len(rows) - 0.4, -0.6)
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
