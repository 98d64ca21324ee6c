"""Every plot. Each draws on the Axes given or on a new figure, and returns the Axes.
Effects take several Axes, and return their figure.

The results import this package on first use, and matplotlib with it.
"""

from glmpy.plots import losses, paths, terms
from glmpy.plots.bins import calibration
from glmpy.plots.curves import roc, survival
from glmpy.plots.losses import nested
from glmpy.plots.panels import effects
from glmpy.plots.paths import path
from glmpy.plots.terms import stability

__all__ = ["OF_TUNING", "calibration", "effects", "nested", "path", "roc", "stability", "survival"]

OF_TUNING = {
    "curves": losses.curves,
    "alpha": losses.by_alpha,
    "surface": losses.surface,
    "path": paths.selected_path,
    "coef": terms.coefficients,
}
