"""Every error and warning that glmpy raises."""

from __future__ import annotations

import difflib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_quiet = ContextVar("quiet", default=False)
_PACKAGE = os.path.dirname(__file__) + os.sep
# These call an estimator on the user's behalf, so their frames are not the user's.
_GO_BETWEENS = frozenset(
    {"sklearn", "imblearn", "mlxtend", "skopt", "joblib", "loky", "dask", "distributed"}
    | {"concurrent", "contextlib", "functools", "multiprocessing", "runpy", "threading"}
)
_CLOSE = 0.8  # the share of two names that must match: one slip in five letters


class GlmpyError(ValueError):
    """Base of glmpy's errors: the data or the options do not define a fit.

    Examples
    --------
    >>> import glmpy
    >>> glmpy.glmnet([[1.0], [2.0]], [1.0, 3.0], alpha=1.5)
    Traceback (most recent call last):
    glmpy.errors.GlmpyError: alpha must be between 0 and 1, got 1.5
    """


class NoFiniteFitError(GlmpyError):
    """The objective has no finite minimizer, as when all outcomes are alike.

    Examples
    --------
    >>> import glmpy
    >>> try:
    ...     glmpy.glmnet([[1.0], [2.0]], [1, 1], family="binomial")
    ... except glmpy.NoFiniteFitError:
    ...     print("no fit")
    no fit
    """


class ConvergenceWarning(UserWarning):
    """Some fits failed the KKT check or have no solution, and were left out.

    Examples
    --------
    >>> import warnings, glmpy
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", glmpy.ConvergenceWarning)
    ...     fit = glmpy.glmnet([[1.0], [2.0], [4.0]], [1.0, 3.0, 2.0])
    """


class DataWarning(UserWarning):
    """Something about the data deserves a look, such as dropped rows.

    Examples
    --------
    >>> import warnings, glmpy
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", glmpy.DataWarning)
    ...     glmpy.glmnet([[1.0], [2.0], [4.0], [float("nan")]], [1.0, 3.0, 2.0, 0.0]).nobs
    3
    """


class GridWarning(UserWarning):
    """The held-out loss was still falling at the edge of the grid of lambdas.

    Examples
    --------
    >>> import warnings, glmpy
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     cv = glmpy.cv_glmnet(range(20), range(20), lambdas=[2, 1])
    >>> caught[0].category.__name__
    'GridWarning'
    """


def is_library(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    spec = frame.f_globals.get("__spec__")  # a worker process runs joblib's module as __main__
    return (
        frame.f_code.co_filename.startswith(_PACKAGE)
        or (package, frame.f_code.co_filename) == ("glmpy", "<string>")  # a dataclass's __init__
        or package in _GO_BETWEENS
        or getattr(spec, "name", "").partition(".")[0] in _GO_BETWEENS
    )


def user_frame() -> tuple[FrameType, int]:
    """The nearest frame of the user's, or the outermost, and its `stacklevel` for the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and is_library(frame):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn, pointing at the user's own line."""
    if not _quiet.get():
        warnings.warn(message, category, stacklevel=user_frame()[1])


@contextmanager
def quietly() -> Iterator[None]:
    """For work that is done again. Unlike a filter, this leaves other threads their warnings."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def suggestion(name: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' for a known name that is a slip away, or nothing."""
    by_folded = {other.strip().casefold(): other for other in known}
    name = name.strip().casefold()
    for other in difflib.get_close_matches(name, by_folded):
        # A short name cannot match that well, but may have letters swapped or doubled.
        if difflib.SequenceMatcher(None, other, name).ratio() >= _CLOSE or set(other) == set(name):
            return f" Did you mean {by_folded[other]!r}?"
    return ""
