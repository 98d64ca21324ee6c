"""What the rest of glmpy asks of a family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from glmpy.design.records import Response, ResponseKind
from glmpy.losses import _loss
from glmpy.runtime.arrays import Floats, Indices

CLIP = 1e-5  # of class probabilities in a held-out deviance, as in R


class Start(NamedTuple):
    """Near the null model: its intercepts, and the loss's curvature there.

    Outcomes are `separable` if only an infinite fit would be perfect.
    """

    intercepts: Floats
    stiffness: float
    separable: bool = False


class BaseFamily(ABC):
    """A family, as the rest of glmpy sees it. Linear predictors are [..., output, row]."""

    response_kind: ClassVar[ResponseKind] = "numeric"
    measures: ClassVar[tuple[str, ...]] = ("deviance", "mse", "mae")
    own_measure = "deviance"  # the name of what `held_out_deviance` gives
    location = False  # eta is in the response's units, and the loss always has a minimizer
    least_squares = False  # sums of squares and products are all that a fit needs
    tied = False  # a feature's coefficients for all outputs enter and leave together
    exponential = True  # eta goes through exp, whose rounding does not shrink with eta
    has_intercept = True  # if not, adding a constant to eta changes nothing
    has_baseline = False  # its fits have a hazard over time, from `baseline`
    has_thresholds = False  # its fits have those between ordered classes, in place of an intercept
    cause: int | str | None = None  # of the events that it models, if others compete with them
    rowwise = True  # the loss is a sum over rows, so any block of them can be scored alone
    relative_outputs = False  # adding the same to every output's eta changes nothing
    discrete = False  # the outcomes are classes or events, each of which a fit must see
    amounts = False  # the outcomes are counts or amounts, which have a Lorenz curve
    stratifies_by_rarity = False  # `fold_strata` of counts depends on the totals of all rows
    error_copies = 1  # how often each output's error counts in "mse" and "mae"
    heeds: ClassVar[tuple[str, ...]] = ()  # which of `named`'s options mean something for it

    @classmethod
    def named(cls, type_multinomial: str, cox_ties: str) -> Self:
        """The family that its name stands for."""
        return cls()

    @classmethod
    def parameters(cls) -> list[str]:
        """What a saved file holds of a built-in family: its fields as a dataclass."""
        return list(getattr(cls, "__dataclass_fields__", ()))

    @property
    def has_dispersion(self) -> bool:
        """Whether the variance has a factor that is learnt from the data, rather than 1."""
        return not self.discrete

    @property
    def label(self) -> str:
        """The family's name in summaries."""
        return type(self).__name__

    @abstractmethod
    def loss(self, response: Response, offset: Floats | None) -> _loss.Loss:
        """Half the deviance of these rows, as a function of eta."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The prediction on the response's scale."""

    @abstractmethod
    def sums(self, response: Response, offset: Floats | None, w: Floats) -> Floats:
        """Weighted sums over rows, from which `start` can work; they add across blocks."""

    @abstractmethod
    def start(self, sums: Floats, intercept: bool, classes: NDArray[Any] | None) -> Start:
        """Raises NoFiniteFitError if the outcomes leave the null model without a minimizer."""

    def check(self, response: Response) -> None:  # noqa: B027
        """Raise if the response is outside the family's support."""

    def fold_strata(self, response: Response) -> NDArray[Any] | None:
        """Labels that default folds spread evenly."""
        return None

    def splitter_labels(self, response: Response) -> NDArray[Any]:
        """The y that a scikit-learn splitter sees."""
        return np.asarray(self.fold_strata(response), np.intp) if self.discrete else response.y

    def held_out_deviance(self, response: Response, w: Floats, eta: Floats) -> Floats:
        """The weighted total for each fit's eta, which holds the offset and may be overwritten."""
        return 2 * self.loss(response, None).values(eta, w)

    def misclassified(self, y: Floats, eta: Floats) -> Floats:
        """[fit, row]: the share of each row that is not in the class predicted."""
        raise NotImplementedError

    def errors(self, y: Floats, eta: Floats) -> Floats:
        """[fit, output, row]: what "mse" and "mae" measure."""
        return self.mean(eta) - y.T

    def compared(self, loss: Any, w: Floats) -> tuple[Indices, Indices] | None:
        """If its `loss` sees only differences between rows: pairs that span them."""
        return None

    def baseline(self, response: Response) -> tuple[Any, Any]:
        """The risk sets, and a loss with no offset that gives `log_hazards` at their times."""
        raise NotImplementedError


def by_output(offset: Floats | None) -> Floats | None:
    """An array of rows [x outputs] as outputs x rows."""
    return None if offset is None else np.ascontiguousarray(offset.reshape(len(offset), -1).T)


def x_log_x(x: Floats) -> Floats:
    return x * np.log(x, out=np.zeros_like(x), where=x > 0)
