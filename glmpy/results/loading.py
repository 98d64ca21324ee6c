"""Opening a saved fit."""

from __future__ import annotations

from dataclasses import replace
from os import PathLike
from typing import Any

from numpy.typing import ArrayLike

from glmpy.errors import GlmpyError
from glmpy.families.glm import Family
from glmpy.model.options import Functions, PerRow
from glmpy.results.fit import GlmnetFit
from glmpy.results.tuned import CVGlmnetFit
from glmpy.saving.read import read, training_rows, with_rows


def load(
    path: str | PathLike[str],
    data: Any = None,
    *,
    y: Any = None,
    weights: PerRow = None,
    offset: ArrayLike | None = None,
    functions: Functions = None,
    family: Family | None = None,
) -> Any:
    """Open a fit that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path
    data : frame, array or sparse matrix, optional
        The training data, which lambdas off the grid need. It is checked against the fit.
    y, weights, offset : array_like, optional
        With `data`: those that the fit was given as arrays. Columns are found by their names.
    functions : dict, optional
        Your own functions that the formula calls, by name.
    family : glmpy.families.Family, optional
        The family, if it is a subclass of your own.

    Returns
    -------
    GlmnetFit or CVGlmnetFit
        Whichever was saved.

    Raises
    ------
    GlmpyError
        If the file is damaged, is not glmpy's or has a newer format, or if `data` is not what
        the fit was made from.

    Examples
    --------
    >>> import glmpy, pathlib, tempfile
    >>> x, y = [1, 2, 3], [2, 4, 6]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "fit.glmpy")
    ...     glmpy.glmnet(x, y).save(path)
    ...     fit = glmpy.load(path, data=x, y=y)
    >>> fit.predict([4], s=0).round(6)
    array([8.])
    """
    if data is None and not (y is None and weights is None and offset is None):
        raise GlmpyError("y, weights and offset belong to the training data: pass data= too.")
    fits, tuning = read(path, functions, family)
    if data is not None:
        rows = training_rows(fits[0], data, y, weights, offset)
        fits = [with_rows(fit, rows) for fit in fits]
    if tuning is None:
        return GlmnetFit.of(fits[0])
    return CVGlmnetFit.of(replace(tuning, fits={fit.alpha: fit for fit in fits}))
