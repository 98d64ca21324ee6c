"""The folds' predictions, put back in the order of the input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.cv.folds import over_input
from glmpy.model.fitted import on_scale
from glmpy.model.path import FittedPath
from glmpy.runtime.arrays import Floats, Indices, Mask


def held_out_predictions(
    fit: FittedPath,
    kept: Mask | None,
    folds: Sequence[tuple[Indices, int, Floats]],
    kind: str,
    single: bool,
) -> NDArray[Any]:
    """[repeats x] what `predict` gives, from each fold's rows, repeat and eta[fit, output, row]."""
    repeats = max(repeat for _, repeat, _ in folds) + 1
    centred = kind == "response" and fit.family.has_baseline
    eta = np.full((fit.nobs, repeats, *folds[0][2].shape[:2]), np.nan)
    for rows, repeat, values in folds:
        links = values.transpose(2, 0, 1)
        eta[rows, repeat] = links[: len(rows)] - (links[-1] if centred else 0)
    layers = over_input(kept, eta, np.nan).transpose(1, 2, 3, 0)
    result = np.array([on_scale(fit.spec, fit.family, layer, kind) for layer in layers])
    result = result[..., 0] if single else result
    return result if repeats > 1 else result[0]
