"""An axis of levels, and bars of weight along the foot of a plot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from glmpy.plots import canvas
from glmpy.plots.canvas import GREY, PLAIN, SMALL
from glmpy.runtime.arrays import Floats, Indices

_LABEL = 20  # characters of a level's name
_CHARACTER = 0.62 * SMALL  # points: the width of an average one
_SLANTED, _UPRIGHT = 1.9 * SMALL, 1.0 * SMALL  # points of the axis that such a label takes
_USABLE = 0.8  # of the axis, which is measured before the layout has made room for labels
_BARS = 0.18  # of the height, for the tallest bar
_GAP = 0.06  # of the height, below and above what is drawn over the bars
_APART = 60  # bars that can have gaps between them and not shimmer


def level_axis(ax: Axes, names: Sequence[str], order: Any, sizes: Any = None) -> Indices:
    """Each row's position. Levels too many to name are sorted by their `sizes`, if given."""
    _, firsts, x = np.unique(order, return_index=True, return_inverse=True)
    count = len(firsts)
    labels = [canvas.short(names[row], _LABEL) for row in firsts.tolist()]
    room = _USABLE * canvas.in_points(ax, ax.bbox.width) / count
    margin = max(0.6, count / 100)
    ax.set_xlim(-margin, count - 1 + margin)
    if room < _UPRIGHT and sizes is not None:
        ax.set_xticks([])
        ax.set_xlabel(f"{count:,} levels, from lowest to highest", fontsize=SMALL)
        return np.argsort(np.argsort(np.bincount(x, sizes) / np.bincount(x)))[x]
    turn: dict[str, Any] = {}
    if room < _CHARACTER * (1 + max(map(len, labels))):
        turn = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        turn = turn if room >= _SLANTED else {"rotation": 90}
    step = int(np.ceil(_UPRIGHT / room))
    ax.set_xticks(range(0, count, step), labels[::step], fontsize=SMALL - 1, **turn, **PLAIN)
    return x


def dot_size(count: int) -> float:
    """In points: smaller as the dots crowd."""
    return float(np.clip(40 / np.sqrt(count), 1.5, 4.5))


def weight_bars(ax: Axes, x: Any, weights: Floats) -> None:
    """They have no scale of their own, so that the Axes keeps one."""
    places, at = np.unique(x, return_inverse=True)
    heights = np.bincount(at, weights)
    gap = np.diff(places).min() if len(places) > 1 else 1
    half = gap * (0.15 if len(places) <= 2 else 0.4 if len(places) <= _APART else 0.5)
    across = places[:, None] + half * np.array([-1, -1, 1, 1])
    up = (_BARS * heights / heights.max())[:, None] * np.array([0, 1, 1, 0])
    bars = PolyCollection(list(np.dstack([across, up])), facecolors=GREY, alpha=0.4, lw=0)
    bars.set(transform=ax.get_xaxis_transform(), gid="weight", snap=False)
    ax.add_collection(bars, autolim=False)
    ax.update_datalim([(across.min(), 0), (across.max(), 0)], updatey=False)


def above_bars(ax: Axes, values: Floats) -> None:
    """Set the vertical limits so that these values clear the bars."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array([np.nanmin(values), np.nanmax(values)]))
    height = (high - low or abs(low) or 1) / (1 - _BARS - 2 * _GAP)
    bottom = low - (_BARS + _GAP) * height
    ax.set_ylim(*scale.inverted().transform(np.array([bottom, bottom + height])))
