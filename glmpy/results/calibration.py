"""Whether predictions are right on average, bin by bin."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from glmpy.design import Dataset
from glmpy.design.rows import read_argument
from glmpy.errors import GlmpyError
from glmpy.frames.convert import is_frame
from glmpy.frames.queries import has_fixed_order
from glmpy.frames.tables import FrameTable
from glmpy.model.path import FittedPath, fields_of
from glmpy.reports.calibration import CalibrationTable, Predicted, calibration_table
from glmpy.results.base import Default, Fit, Which
from glmpy.results.survival import with_hazards
from glmpy.runtime._team import Team
from glmpy.runtime.checks import number, whole
from glmpy.summary import of_calibration

if TYPE_CHECKING:
    from matplotlib.axes import Axes

By = str | ArrayLike | None


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(CalibrationTable):
    """Outcomes beside predictions, over bins of rows. `calibration` makes it.

    Examples
    --------
    >>> import glmpy
    >>> x, y = [1, 2, 3, 4], [2, 4, 7, 9]
    >>> glmpy.glmnet(x, y).calibration(x, 0, bins=2, y=y).to_frame()["observed"].to_list()
    [3.0, 8.0]
    """

    def to_frame(self) -> pl.DataFrame:
        """Each `bin`, its total `weight`, and the weighted means `observed` and `expected`.

        A quantile's fit also has `below`: the share of outcomes at or below their predictions.
        """
        return self.frame.clone()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw observed against expected, or both along the values of `by`."""
        from glmpy import plots

        return plots.calibration(self, ax)

    def __repr__(self) -> str:
        return str(of_calibration(self))

    def _repr_html_(self) -> str:
        return of_calibration(self)._repr_html_()


class Calibrating(Fit):
    def calibration(
        self,
        newdata: Any = None,
        s: Which = Default.S,
        by: By = None,
        bins: int = 10,
        time: float | None = None,
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
    ) -> Calibration:
        """Observed and expected means at one lambda, over bins of the prediction or of a column.

        Under a log link with an offset they are rates, and weights are times `exp(offset)`.

        Parameters
        ----------
        newdata : frame, array or sparse matrix, optional
            With the response, as in `assess`. Without it, a tuning made with `keep=True` uses its
            out-of-fold predictions.
        by : str or array_like, optional
            A column's name, or a value for each row. Each value is a bin, but numbers and dates
            with more values than `bins` are banded.
        bins : int
            Of equal weight, as far as ties allow: equal values share a bin.
        time : float, optional
            Cox needs it, and compares the risk of an event by then with Kaplan-Meier's.
            So does Fine-Gray, with Aalen and Johansen's.

        Examples
        --------
        >>> import glmpy
        >>> birds = glmpy.datasets.load_penguins().drop_nulls()
        >>> cv = glmpy.cv_glmnet("sex ~ body_mass_g", birds, family="binomial", keep=True)
        >>> cv.calibration(by="species").to_frame()["bin"].to_list()
        ['Adelie', 'Chinstrap', 'Gentoo']
        """
        model = self._one_model("calibration", s, alpha, gamma)
        fit, at, blend = self._resolve(s, alpha, gamma)
        if newdata is None:
            if not (y is None and weights is None and offset is None):
                raise GlmpyError("y, weights and offset belong to newdata, which is missing.")
            held, source = self._held_out(s, alpha, gamma)
            predicted = of_training_rows(fit, held)
        else:
            source = newdata.collect() if isinstance(newdata, pl.LazyFrame) else newdata
            data = model.spec.read(source, y, weights=weights, offset=offset)
            model.family.check(data.weighed_response)
            eta = model.centred().fits.eta(data.design, data.offset, None, Team())[0]
            predicted = Predicted(data, np.arange(len(data.weights)), model.family.mean(eta))
        return calibrated(fit, at, blend, predicted, source, by, bins, time)

    def _held_out(
        self, s: Which, alpha: float | None, gamma: float | None
    ) -> tuple[NDArray[Any], Any]:
        """The out-of-fold predictions, and the input that they are of."""
        raise GlmpyError("calibration needs newdata, or a fit from cv_glmnet(..., keep=True).")


def of_training_rows(fit: FittedPath, held: NDArray[Any]) -> Predicted:
    """From out-of-fold predictions, which are [repeats x] input rows [x outputs]."""
    data = fit.live_data("Calibration on out-of-fold predictions")
    assert isinstance(data, Dataset)
    mu = held.reshape(-1, data.n_input, data.spec.outcome.width)
    mu = mu if data.kept is None else mu[:, data.kept]
    return Predicted(data, np.tile(np.arange(mu.shape[1]), len(mu)), np.concatenate(mu).T)


def calibrated(
    fit: FittedPath,
    s: Any,
    gamma: float,
    predicted: Predicted,
    source: Any,
    by: By,
    bins: int,
    time: float | None,
) -> Calibration:
    """`source` is the input that the predicted rows were read from."""
    if fit.family.has_baseline == (time is None):
        wanted = "needs time=, by which risks are compared" if time is None else "takes no time="
        raise GlmpyError(f"The calibration of a {fit.family.label} fit {wanted}.")
    if time is not None:
        time = number("time", time, "a number", np.isfinite)
        predicted = predicted.as_risks(*with_hazards(fit, s, gamma), time)
    column = None if by is None else _column(by, source, predicted.data)
    table = calibration_table(fit.family, predicted, column, whole("bins", bins, 1), time)
    return Calibration(**fields_of(table))


def _column(by: By, source: Any, data: Dataset) -> pl.Series:
    """The values of `by` in the rows that the data kept of its `source`."""
    table = FrameTable(pl.DataFrame(), data.n_input)
    if isinstance(by, str):
        if isinstance(source, pl.LazyFrame):
            if by in source.collect_schema() and not has_fixed_order(source, [by]):
                raise GlmpyError(
                    f"The query has no fixed row order, so by={by!r} cannot be matched to the "
                    "out-of-fold predictions. Collect it before the tuning."
                )
            source = source.select(pl.selectors.by_name(by, require_all=False)).collect()
        if not is_frame(source):
            raise GlmpyError(f"by={by!r} names a column, but X is a matrix. Pass its values.")
        table = FrameTable.of(source, [by])
    (column,) = read_argument("by", by, table)
    column = column.alias(str(getattr(by, "name", None) or column.name))
    return column if data.kept is None else column.filter(pl.Series(data.kept))
