"""A path at any lambdas: from its grid where it can be, and otherwise solved."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmpy.errors import GlmpyError
from glmpy.model.fitted import FittedModel
from glmpy.model.path import FittedPath
from glmpy.runtime.checks import numbers
from glmpy.solver.paths import fit_off_grid


def holding(fit: FittedPath, s: ArrayLike | None) -> tuple[FittedPath, Any]:
    """A fit that has the lambdas `s`, and their positions in it: None for the whole grid."""
    if s is None and not len(fit.lambdas):
        cause = fit.path.cause or "Its first fit has more features than dfmax."
        raise GlmpyError(f"The path at alpha={fit.alpha:g} is empty. {cause}")
    if s is None:
        return fit, None
    if isinstance(s, str):
        raise GlmpyError(
            f"s must be a lambda, 'aic', 'bic' or 'ebic', got {s!r}. Names such as 'min' are for "
            "cv_glmnet's fits."
        )
    if isinstance(s, float) and (place := fit.place(s)) is not None:
        return fit, [place]
    wanted = numbers("s", s)
    if not (len(wanted) and wanted.min() >= 0):
        raise GlmpyError(f"s must be one or more lambdas, none negative or NaN, got {s!r}")
    places = [fit.place(value) for value in wanted]
    if None not in places:
        return fit, places
    absent = np.unique(wanted[[at is None for at in places]])[::-1]
    whole = fit.followed_by(_null(fit)) if absent[0] == np.inf else fit
    if len(finite := absent[absent < np.inf]):
        whole = whole.followed_by(fit_off_grid(fit, finite))
        whole.warn_if_underdetermined()
    return whole, [whole.place(value) for value in wanted]


def _null(fit: FittedPath) -> FittedPath:
    """The fit at an infinite lambda. It has no penalized feature, so it is its own refit."""
    null, lambdas = fit.training.null, np.array([np.inf])
    return replace(fit, lambdas=lambdas, path=null, refits=fit.refits and null, hazards=None)


def model_at(fit: FittedPath, s: ArrayLike | None, gamma: float) -> FittedModel:
    if gamma != 1 and fit.refits is None:
        raise GlmpyError("gamma needs a relaxed fit: pass relax=True.")
    whole, places = holding(fit, s)
    return whole.model_at(places, gamma, is_one(s))


def is_one(s: ArrayLike | None) -> bool:
    return isinstance(s, float) or (s is not None and np.ndim(s) == 0)
