"""What the plots share: axes, colours, the scale of lambda, and text that is never markup."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from glmpy.model.path import FittedPath
from glmpy.model.selection import Choice
from glmpy.model.tuning import Tuning
from glmpy.runtime.arrays import Floats

# Paul Tol's muted scheme, which readers with colour blindness can tell apart.
COLOURS = ("#332288", "#CC6677", "#117733", "#882255", "#44AA99", "#999933", "#AA4499", "#88CCEE")
BLUE, RED, GREY = "#0072B2", "#D55E00", "#8c8c8c"
MARGIN = 0.05  # of a range of values, on either side
SMALL = 8.5  # points
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
ALPHA, LAMBDA, GAMMA = r"$\alpha$", r"$\lambda$", r"$\gamma$"
_LONGEST = 36  # characters of a name
_COUNT_ROOM = 42  # points along the top edge for each count
_FEW_DECADES = 2.5
_ONE_ROW = 3  # panels that stand side by side on a page


def axes(ax: Axes | None, width: float = 6.8, height: float = 4.4) -> Axes:
    """A figure of our own is styled; a user's is left as it is."""
    return panels([1], width, height)[0] if ax is None else ax


def panels(spans: Sequence[int], width: float, height: float) -> list[Axes]:
    """Axes of about this size, or some times as wide, in a grid that is about square."""
    from matplotlib import pyplot

    cells = sum(spans)
    across = cells if cells <= _ONE_ROW else max(int(np.ceil(np.sqrt(cells))), *spans)
    places, row, column = [], 0, 0
    for span in spans:
        if column + span > across:
            row, column = row + 1, 0
        places.append((row, slice(column, column + span)))
        column += span
    figure = pyplot.figure(figsize=(across * width, (row + 1) * height), layout="constrained")
    grid = figure.add_gridspec(row + 1, across)
    return [_styled(figure.add_subplot(grid[place])) for place in places]


def _styled(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def faint(lines: int) -> float:
    """The opacity at which so many lines show where they are dense."""
    return float(np.clip(3 / np.sqrt(lines), 0.03, 0.6))


def ink(ax: Axes) -> Any:
    """The colour of text, which follows a dark style."""
    return ax.xaxis.label.get_color()


def short(name: object, longest: int = _LONGEST) -> str:
    """On one line, and cut in the middle since a level comes at the end."""
    text, half = " ".join(str(name).split()), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def wrapped(name: object, width: int) -> str:
    """On about two lines."""
    return textwrap.fill(short(name, 2 * width), width)


def coefficient_name(fit: FittedPath, column: int, output: int) -> str:
    name = short(fit.spec.feature_names[column])
    if not fit.spec.outcome.n_outputs:
        return name
    return f"{name} ({short(fit.spec.output_labels[output])})"


def described(cv: Tuning, chosen: Choice) -> str:
    gamma = "" if cv.fit.refits is None else f", {GAMMA} = {chosen.gamma:g}"
    return f"{ALPHA} = {chosen.alpha:g}, {LAMBDA} = {chosen.lambda_:.3g}{gamma}"


def legend(
    ax: Axes, entries: Sequence[tuple[Artist, str]], plain: bool = False, **where: Any
) -> None:
    where = where or {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    handles = [handle for handle, _ in entries]
    # The labels go in afterwards, because matplotlib may drop one that starts with "_".
    box = ax.legend(handles, ["-"] * len(entries), frameon=False, fontsize=SMALL, **where)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **(PLAIN if plain else {}))


def say(ax: Axes, message: str) -> None:
    """In place of what there is nothing to draw of."""
    backing = {"facecolor": ax.get_facecolor(), "edgecolor": "none"}
    ax.text(0.5, 0.6, message, transform=ax.transAxes, ha="center", color=GREY, bbox=backing)


def in_points(ax: Axes, pixels: float) -> float:
    return pixels * 72 / ax.figure.dpi


def lines_that_fit(ax: Axes, spacing: float) -> int:
    """How many lines of small text the Axes can hold, one above another."""
    return max(int(in_points(ax, ax.bbox.height) / (spacing * SMALL)), 1)


def plain_log_ticks(axis: Axis, decades: float) -> None:
    """Over a short range, powers of ten are too few to read a value from."""
    if decades < _FEW_DECADES:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def lambda_axis(ax: Axes, values: Floats, label: str = LAMBDA, margin: float = 0.02) -> None:
    """Logarithmic and falling, so that models grow to the right. A zero gets a linear stretch."""
    positive = values[values > 0]
    decades = np.log10(positive.max() / positive.min()) if len(positive) else 0
    if len(np.unique(values)) == 1:
        ax.set_xticks(values[:1], [f"{values[0]:.3g}"])
        ax.set_xlim(2 * values[0] or 1, 0 if values[0] else -1)
    else:
        if len(positive) < len(values):
            least = 10 ** np.floor(np.log10(positive.min()))
            ax.set_xscale("symlog", linthresh=least, linscale=max(0.5, decades / 8))
        else:
            ax.set_xscale("log")
            plain_log_ticks(ax.xaxis, decades)
        scale = ax.xaxis.get_transform()
        low, high = scale.transform(np.array([values.min(), values.max()]))
        room = margin * (high - low)
        ax.set_xlim(*scale.inverted().transform(np.array([high + room, low - room])))
    ax.set_xlabel(label)


def counts_above(ax: Axes, x: Floats, counts: Any, title: str) -> None:
    """The size of the model along the top edge, as in R's plots."""
    across = (ax.transScale + ax.transLimits).transform(np.column_stack([x, np.ones(len(x))]))[:, 0]
    gap, last = _COUNT_ROOM / in_points(ax, ax.bbox.width), -np.inf
    for k in np.argsort(across, kind="stable"):
        if across[k] - last >= gap:
            last = across[k]
            ax.annotate(
                f"{counts[k]:,}",
                (x[k], 1),
                (0, 3),
                xycoords=ax.get_xaxis_transform(),
                textcoords="offset points",
                ha="center",
                va="bottom",
                fontsize=SMALL,
            )
    ax.set_title(title, fontsize=SMALL + 1, pad=18)


def mark_lambdas(ax: Axes, cv: Tuning) -> list[tuple[Artist, str]]:
    marks = (("min", cv.lambda_min, "--"), ("1se", cv.lambda_1se, ":"))
    return [
        (
            ax.axvline(at, color=ink(ax), ls=style, lw=0.9),
            rf"$\lambda_\mathrm{{{name}}}$ = {at:.3g}",
        )
        for name, at, style in marks
    ]
