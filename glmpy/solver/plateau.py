"""Stretches of a path on which the loss hardly falls, though it has far to go."""

from __future__ import annotations

import math

from glmpy.model.coefficients import Coefficients
from glmpy.runtime.arrays import Floats

_SLOW = 0.05  # of what is left, for each factor e in lambda; separation gains all of it, and more
_WORTHWHILE = 1e-3  # of the loss
_CHI_SQUARED = 20  # which a handful of columns of noise seldom reach


def by_chance(loss: float, rows: int, unit_dispersion: bool) -> float:
    """How much of the loss a few columns of noise could explain."""
    return _CHI_SQUARED * (0.5 if unit_dispersion else loss) / rows


def is_slow(lambdas: Floats, loss: Floats, k: int, bottom: float) -> bool:
    """Whether the step to fit k gained next to nothing of the way down to `bottom`."""
    pace = (loss[k - 1] - loss[k]) / math.log(lambdas[k - 1] / lambdas[k])
    return bool(pace < _SLOW * (loss[k] - bottom))


def on_plateau(lambdas: Floats, fits: Coefficients, k: int) -> bool:
    """As when the next column is nearly a copy of one in the model, or is penalized far more."""
    bottom = min(fits.bottom, fits.loss.min())
    worthwhile = fits.loss[k] - bottom > fits.loss[k] * _WORTHWHILE
    return k > 0 and bool(worthwhile) and is_slow(lambdas, fits.loss, k, bottom)
