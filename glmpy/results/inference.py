"""Estimates and intervals for the terms of interest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from glmpy.model.estimates import Estimates
from glmpy.summary import Summary
from glmpy.summary.estimates import of_estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Estimates):
    """Effects whose intervals allow for the selection of the controls. `infer` makes it.

    Attributes
    ----------
    controls : list of str
        The columns that were adjusted for.
    covariance : ndarray
        Of the estimates, in the order of `to_frame()`, for contrasts and joint tests.
    nobs : int

    Examples
    --------
    >>> import glmpy
    >>> birds = glmpy.datasets.load_penguins().drop_nulls()
    >>> glmpy.infer("body_mass_g ~ .", birds, of="species").to_frame()["term"].to_list()
    ['species[Chinstrap]', 'species[Gentoo]']
    """

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def summary(self) -> Summary:
        """The estimates, the controls and the assumption; it prints as text or HTML."""
        return of_estimates(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each estimate with its interval."""
        from glmpy.plots.estimates import intervals

        return intervals(self, ax)
