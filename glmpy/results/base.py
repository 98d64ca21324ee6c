"""What the methods that both fits share are written against."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import Enum
from typing import Any

from numpy.typing import ArrayLike

from glmpy.design import Dataset, Stream
from glmpy.errors import GlmpyError
from glmpy.model.coefficients import failure
from glmpy.model.fitted import FittedModel
from glmpy.model.path import FittedPath
from glmpy.solver.lambdas import model_at


class Default(Enum):
    """No `s` was given: a path answers for its whole grid, and a tuned model for "min"."""

    S = "default"

    def __repr__(self) -> str:
        return "default"


Which = str | ArrayLike | Default | None


class Fit(ABC):
    """Each topic's methods are a subclass of this one, which `Methods` gathers."""

    @abstractmethod
    def _resolve(
        self, s: Which, alpha: float | None, gamma: float | None
    ) -> tuple[FittedPath, Any, float]:
        """The path, the lambdas and the blend that are meant."""

    @property
    @abstractmethod
    def pooled_sd(self) -> dict[str, float]: ...

    def _model(self, s: Which, alpha: float | None, gamma: float | None) -> FittedModel:
        return model_at(*self._resolve(s, alpha, gamma))

    def _one_model(
        self, purpose: str, s: Which, alpha: float | None, gamma: float | None
    ) -> FittedModel:
        model = self._model(s, alpha, gamma)
        if len(model.lambdas) > 1:
            raise GlmpyError(f"{purpose} needs one lambda as s, not {len(model.lambdas):,}.")
        if model.fits.status.any():
            raise failure(model.fits.status[0], model.fits.cause)
        return model

    def _rows(self, purpose: str) -> Dataset | Stream:
        """The training rows, or an error that says that `purpose` needs them."""
        return self._resolve(None, None, None)[0].live_data(purpose)
