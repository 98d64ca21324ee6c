"""Families with a parameter that can be left for the pilot fit to learn."""

from __future__ import annotations

from abc import abstractmethod
from copy import copy
from typing import ClassVar, NamedTuple, Self

from glmpy.errors import GlmpyError
from glmpy.families.base import BaseFamily
from glmpy.runtime.arrays import Floats


class Outcomes(NamedTuple):
    """Of a training set's rows. All have weight, and the offset is 0 where there is none."""

    y: Floats
    offset: Floats
    w: Floats
    columns: int  # of the design, that vary in these rows


class Shaped(BaseFamily):
    """Its field `shape_name` may be None, until it is learnt."""

    shape_name: ClassVar[str]
    usual_shape: ClassVar[float] = 1.0

    @property
    def shape(self) -> float:
        if self.learns_shape:
            raise GlmpyError(
                f"{type(self).__name__}'s {self.shape_name} is yet to be learnt. Give it, or use "
                "a fit's `family`."
            )
        return float(getattr(self, self.shape_name))

    @property
    def learns_shape(self) -> bool:
        return getattr(self, self.shape_name) is None

    @property
    def provisional(self) -> Self:
        return self.with_shape(self.usual_shape) if self.learns_shape else self

    def with_shape(self, shape: float) -> Self:
        family = copy(self)
        object.__setattr__(family, self.shape_name, float(shape))
        return family

    def first_guess(self, rows: Outcomes) -> Shaped:
        """The family of the first pilot fit."""
        return self.provisional

    @abstractmethod
    def estimate(self, rows: Outcomes, eta: Floats) -> float:
        """The shape, from links (with the offset) that were predicted without their own rows."""

    @property
    def _shape_label(self) -> str:
        return f"{self.shape_name} {'to be learnt' if self.learns_shape else f'{self.shape:g}'}"
