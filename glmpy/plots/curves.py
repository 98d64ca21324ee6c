"""ROC curves and survival curves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from glmpy.errors import GlmpyError
from glmpy.plots import canvas
from glmpy.plots.canvas import BLUE, COLOURS, GREY
from glmpy.runtime.arrays import Floats

_DASHES = ("-", "--", ":")


def roc(fpr: Floats, tpr: Floats, auc: float, ax: Axes | None) -> Axes:
    """Curves drawn on the same Axes get their own colours, and share the legend."""
    ax = canvas.axes(ax, 4.4, 4.4)
    earlier = [line for line in ax.lines if line.get_gid() == "roc"]
    if not earlier:
        ax.plot([0, 1], [0, 1], color=GREY, lw=0.8, ls="--")
    colour, label = COLOURS[len(earlier) % len(COLOURS)], f"AUC = {auc:.3f}"
    ax.plot(fpr, tpr, color=colour, lw=1.8, gid="roc", label=label)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    ax.legend(loc="lower right", frameon=False)
    return ax


def survival(
    times: Floats, heights: Floats, ax: Axes | None, labels: Sequence[str] | None, rising: bool
) -> Axes:
    """Curves of survival or, `rising` from 0, of cumulative incidence."""
    count = len(heights)
    if labels is not None and len(labels) != count:
        raise GlmpyError(f"labels has {len(labels)} names for {count} curves.")
    ax, order = canvas.axes(ax, 6, 4), np.argsort(times)
    order = order[np.isfinite(times[order])]
    times, heights = times[order], heights[:, order]
    if len(times) and times[0] > 0:
        times, heights = (
            np.r_[0, times],
            np.column_stack([heights[:, 0] * 0 + (not rising), heights]),
        )
    x, y = times.repeat(2)[1:], heights.repeat(2, axis=1)[:, :-1]
    if labels is None and count > len(COLOURS):
        steps = list(np.stack(np.broadcast_arrays(x, y), axis=-1))
        ax.add_collection(LineCollection(steps, colors=BLUE, lw=0.7, alpha=canvas.faint(count)))
        ax.autoscale_view()
    else:
        entries = []
        for row, name in enumerate(
            [f"row {k}" for k in range(count)] if labels is None else labels
        ):
            turn, colour = divmod(row, len(COLOURS))
            (line,) = ax.plot(x, y[row], c=COLOURS[colour], ls=_DASHES[turn % len(_DASHES)])
            entries.append((line, canvas.short(name)))
        if entries and (count > 1 or labels is not None):
            canvas.legend(ax, entries, plain=True)
    ax.set_ylabel("Cumulative incidence" if rising else "Probability of survival")
    ax.set(ylim=(0, None if rising else 1.02), xlabel="Time")
    ax.margins(x=0.01)
    return ax
