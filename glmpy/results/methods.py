"""The methods of both fits, gathered from a file for each topic."""

from __future__ import annotations

from os import PathLike

from glmpy.model.path import FittedPath
from glmpy.model.tuning import Tuning
from glmpy.results.assessment import Assessment
from glmpy.results.calibration import Calibrating
from glmpy.results.exports import Exports
from glmpy.results.predictions import Predictions
from glmpy.results.survival import Survival
from glmpy.results.terms import Terms
from glmpy.saving.write import write


class Methods(Predictions, Terms, Assessment, Calibrating, Survival, Exports):
    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, without its training rows, to a file that `glmpy.load` reads.

        Examples
        --------
        >>> import glmpy, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     glmpy.glmnet([1, 2, 3], [2, 4, 5]).save(pathlib.Path(folder, "fit.glmpy"))
        ...     glmpy.load(pathlib.Path(folder, "fit.glmpy")).nobs
        3
        """
        assert isinstance(self, FittedPath | Tuning)
        write(self.without_data(), path)
