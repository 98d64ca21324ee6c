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
_CHARACTER = 0.55 * SMALL  # points: the width of an average one
_SLANTED, _UPRIGHT = 1.9 * SMALL, 1.0 * SMALL  # points of the axis that such a label takes
_BARS = 0.18  # of the height, for the tallest bar
_GAP = 0.06  # of the height, below and above what is drawn over the bars
_TICKS_APART = 0.07  # of the height
_APART = 40  # bars that can have gaps between them and not shimmer
_PAIR, _SPACED = 0.3, 0.8  # of its room that a bar fills, among two and among up to `_APART`
_DOTS = 1.5, 4.5  # points: the least and the most


def level_axis(ax: Axes, names: Sequence[str], order: Any, sizes: Any = None) -> Indices:
    """Each row's position. Levels too many to name are sorted by their `sizes`, if given."""
    _, firsts, x = np.unique(order, return_index=True, return_inverse=True)
    count = len(firsts)
    labels = [canvas.short(names[row], _LABEL) for row in firsts.tolist()]
    room = canvas.in_points(ax, ax.bbox.width) / count
    margin = max(0.6, count / 100)
    ax.set_xlim(-margin, count - 1 + margin)
    if room < _UPRIGHT and sizes is not None:
        ranked = np.argsort(np.bincount(x, sizes) / np.bincount(x))
        ends = [labels[k] for k in ranked[[0, -1]]]
        ax.set_xticks([0, count - 1], ends, fontsize=SMALL - 1, **PLAIN)
        for end, side in zip(ax.get_xticklabels(), ("left", "right"), strict=True):
            end.set(ha=side)
        ax.set_xlabel(f"{count:,} levels, from lowest to highest", fontsize=SMALL)
        return np.argsort(ranked)[x]
    turn: dict[str, Any] = {}
    if room < _CHARACTER * (1 + max(map(len, labels))):
        turn = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        turn = turn if room >= _SLANTED else {"rotation": 90}
    step = int(np.ceil(_UPRIGHT / room))
    ax.set_xticks(range(0, count, step), labels[::step], fontsize=SMALL - 1, **turn, **PLAIN)
    return x


def inches_for(characters: int) -> float:
    """The height of a level's name, if it is turned upright."""
    return min(characters, _LABEL) * _CHARACTER / 72


def dot_size(count: int) -> float:
    """In points: smaller as the dots crowd."""
    return float(np.clip(_DOTS[1] * np.sqrt(_APART / count), *_DOTS))


def weight_bars(ax: Axes, x: Any, weights: Floats) -> None:
    """Their areas are the weights. They have no scale, so that the Axes keeps just one."""
    places, at = np.unique(x, return_inverse=True)
    gaps = np.pad(np.diff(places), 1, mode="edge") if len(places) > 1 else np.ones(2)
    reach = np.column_stack([-gaps[:-1], -gaps[:-1], gaps[1:], gaps[1:]]) / 2
    heights = np.bincount(at, weights) / np.ptp(reach, axis=1)
    filled = _PAIR if len(places) <= 2 else _SPACED if len(places) <= _APART else 1
    across = places[:, None] + filled * reach
    up = (_BARS * heights / heights.max())[:, None] * np.array([0, 1, 1, 0])
    bars = PolyCollection(list(np.dstack([across, up])), facecolors=GREY, alpha=0.4, lw=0)
    bars.set(transform=ax.get_xaxis_transform(), gid="weight", snap=False)
    ax.add_collection(bars, autolim=False)
    ax.update_datalim([(across.min(), 0), (across.max(), 0)], updatey=False)


def above_bars(ax: Axes, values: Floats, headroom: float = 0) -> None:
    """Set the vertical limits so that these values clear the bars, and a share of the top."""
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array([np.nanmin(values), np.nanmax(values)]))
    height = (high - low or abs(low) or 1) / (1 - _BARS - 2 * _GAP - headroom)
    bottom = low - (_BARS + _GAP) * height
    ax.set_ylim(*scale.inverted().transform(np.array([bottom, bottom + height])))

    # A tick beside the bars would be taken for their scale.
    ticks, last = [], bottom + (_BARS - _TICKS_APART) * height
    for tick in ax.get_yticks():
        if last + _TICKS_APART * height <= (at := scale.transform([tick])[0]) <= bottom + height:
            ticks.append(tick)
            last = at
    ax.set_yticks(ticks)
