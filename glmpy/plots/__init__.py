"""Every plot. Each draws on the Axes given or on a new figure, and returns the Axes.

The results import this package on first use, and matplotlib with it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from glmpy.model.options import choice
from glmpy.plots import losses, paths, terms
from glmpy.plots.curves import roc, survival
from glmpy.plots.losses import nested
from glmpy.plots.paths import path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from glmpy.results.tuned import CVGlmnetFit

__all__ = ["nested", "path", "roc", "survival", "tuning"]

_KINDS = {
    "curves": losses.curves,
    "alpha": losses.by_alpha,
    "surface": losses.surface,
    "path": paths.selected_path,
    "coef": terms.coefficients,
    "stability": terms.stability,
}


def tuning(cv: CVGlmnetFit, kind: str, ax: Axes | None) -> Axes:
    return _KINDS[choice("kind", kind, list(_KINDS))](cv, ax)
