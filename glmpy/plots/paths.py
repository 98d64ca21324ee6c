"""Coefficients along a path of lambdas."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from glmpy.model.path import FittedPath
from glmpy.model.tuning import Tuning
from glmpy.plots import canvas
from glmpy.plots.canvas import ALPHA, COLOURS, GAMMA, GREY, PLAIN, SMALL
from glmpy.runtime.arrays import Floats
from glmpy.runtime.checks import choice

_MOST_LABELS = 12
_UNDER_AXIS = 4.2  # lines of small text that the ticks and the label take
_MARGIN = 0.01  # of the horizontal range, so that a line's end is near its name
_NAMES_AT = 1.04  # of the Axes' width
_VECTOR_LINES = 2000  # more than this would swell a PDF for no gain


def path(fit: FittedPath, xvar: str, ax: Axes | None) -> Axes:
    choice("xvar", xvar, ("lambda", "norm", "dev"))
    return _draw(fit, xvar, canvas.axes(ax), gamma=1, judged_at=-1)


def selected_path(cv: Tuning, ax: Axes | None) -> Axes:
    ax = _draw(cv.fit, "lambda", canvas.axes(ax), cv.gamma_min, cv.best.index)
    below: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": _UNDER_AXIS}
    canvas.legend(ax, canvas.mark_lambdas(ax, cv), ncols=2, **below)
    return ax


def _draw(fit: FittedPath, xvar: str, ax: Axes, gamma: float, judged_at: int) -> Axes:
    """A line for each feature and output. Those largest at lambda `judged_at` are named."""
    ax.set_ylabel("Coefficient")
    if not len(fit.lambdas):
        canvas.say(ax, "No fit converged")
        return ax
    fits = fit.path.blend(fit.refits, gamma)
    solved = np.flatnonzero(fits.status == 0)
    columns, outputs = np.nonzero(fits.beta[:, solved].any(axis=1))
    lines = fits.beta[columns, :, outputs]
    sizes, lines = np.abs(lines[:, judged_at]), lines[:, solved]
    if xvar == "lambda":
        x = fit.lambdas[solved]
        canvas.lambda_axis(ax, fit.lambdas, margin=_MARGIN)
    else:
        x = np.abs(lines).sum(axis=0) if xvar == "norm" else fit.dev_ratio[solved]
        ax.set_xlabel("L1 norm" if xvar == "norm" else "Fraction of deviance explained")
        room = _MARGIN * np.ptp(x) or 0.1 * x[0] or 1
        ax.set_xlim(x.min() - room, x.max() + room)

    most = min(_MOST_LABELS, canvas.lines_that_fit(ax, 2.0))
    leading = np.argsort(-sizes, kind="stable")[:most]
    leading = leading[np.argsort(-lines[leading, -1], kind="stable")]
    colours = [COLOURS[rank % len(COLOURS)] for rank in range(len(leading))]
    rest = np.delete(lines, leading, axis=0)
    ax.axhline(0, color=GREY, lw=0.6)
    _lines(ax, x, rest, [GREY], lw=0.6, alpha=0.45, rasterized=len(rest) > _VECTOR_LINES)
    _lines(ax, x, lines[leading], colours, lw=1.5)
    low, high = lines.min(initial=0), lines.max(initial=0)
    room = canvas.MARGIN * (high - low) or 1
    ax.set_ylim(low - room, high + room)

    names = [canvas.coefficient_name(fit, fits.columns[columns[k]], outputs[k]) for k in leading]
    _name_ends(ax, x[-1], lines[leading, -1], names, colours)
    if not len(lines):
        canvas.say(ax, "No feature enters the model")
    setting = f"{ALPHA} = {fit.alpha:g}" + (f", {GAMMA} = {gamma:g}" if gamma != 1 else "")
    canvas.counts_above(ax, x, fit.df[solved], f"Features in the model ({setting})")
    return ax


def _lines(ax: Axes, x: Floats, lines: Floats, colours: list[str], **style: Any) -> None:
    if not len(lines):
        return
    if len(x) == 1:
        ax.scatter(x.repeat(len(lines)), lines[:, 0], s=16, c=colours, **style)
    else:
        points = np.stack(np.broadcast_arrays(x, lines), axis=-1)
        ax.add_collection(LineCollection(list(points), colors=colours, **style), autolim=False)


def _name_ends(ax: Axes, x: float, ends: Floats, names: list[str], colours: list[str]) -> None:
    """Names in the right margin, each tied to its line's end. `ends` are in descending order."""
    low, high = ax.get_ylim()
    heights = _spread((ends[::-1] - low) / (high - low), 1 / canvas.lines_that_fit(ax, 1.8))[::-1]
    for end, height, name, colour in zip(ends, heights, names, colours, strict=True):
        tie = {"arrowstyle": "-", "color": colour, "lw": 0.6, "ls": ":", "relpos": (0, 0.5)}
        ax.annotate(
            name,
            (x, end),
            (_NAMES_AT, height),
            textcoords="axes fraction",
            va="center",
            fontsize=SMALL,
            arrowprops={**tie, "shrinkA": 1, "shrinkB": 0, "patchA": None},
            **PLAIN,
        )


def _spread(heights: Floats, gap: float) -> Floats:
    """The heights in [0, 1], at least `gap` apart, that are nearest to some ascending ones."""
    steps = gap * np.arange(len(heights))
    # Less their steps, they need only be in order: pool the neighbours that are not.
    pools: list[list[float]] = []
    for value in heights - steps:
        pools.append([value])
        while len(pools) > 1 and np.mean(pools[-2]) > np.mean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    level = np.array([np.mean(pool) for pool in pools for _ in pool])
    return np.clip(level, 0, 1 - steps.max(initial=0)) + steps
