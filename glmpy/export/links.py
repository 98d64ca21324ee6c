"""From the link to the mean. A new family needs a line in `_MEANS`, unless it inherits its mean."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmpy.errors import GlmpyError
from glmpy.export.functions import exp, expm1, normal, plogis, power
from glmpy.export.tree import Expr, call, case, chain, constant, is_defined, where
from glmpy.families import Binomial, Family
from glmpy.families.base import BaseFamily
from glmpy.families.cox import Cox
from glmpy.families.multiple import MultiGaussian, Multinomial
from glmpy.families.ordinal import Ordinal
from glmpy.families.positive import EXPONENTS, PowerLink
from glmpy.families.robust import Location


def _power_link(family: PowerLink, eta: Expr) -> list[Expr]:
    if family.link == "log":
        return [exp(eta)]
    return [power(eta, constant(1 / EXPONENTS[family.link]))]


def _binomial(family: Binomial, eta: Expr) -> list[Expr]:
    if family.link == "cloglog":
        return [0.0 - expm1(-exp(eta))]
    return [plogis(eta) if family.link == "logit" else normal(eta)]


def _softmax(family: Multinomial, *etas: Expr) -> list[Expr]:
    def share(own: Expr) -> Expr:
        odds = (exp(call("capped", eta - own)) for eta in etas if eta is not own)
        total = chain("+", [1.0, *odds])
        return case((own.equals(-inf), 0.0), (is_defined(own), 1.0 / total))

    return list(map(share, etas))


def _ordinal(family: Ordinal, eta: Expr, *thresholds: Expr) -> list[Expr]:
    """Each class's probability, as a product that keeps its tails."""

    def chance(low: float, high: float) -> Expr:
        if low == high:  # the class had no weight
            return where([is_defined(eta)], constant(0.0))
        sides = [plogis(eta - low)] if low > -inf else []
        sides += [plogis(high - eta)] if high < inf else []
        return chain("*", [*sides, -float(np.expm1(low - high))])

    return [chance(*pair) for pair in pairwise([-inf, *(cut.value for cut in thresholds), inf])]


# By the method that computes the mean in NumPy.
_MEANS: dict[Any, Callable[..., list[Expr]]] = {
    PowerLink.linkinv: _power_link,
    Binomial.linkinv: _binomial,
    Multinomial.mean: _softmax,
    Ordinal.mean: _ordinal,
    MultiGaussian.mean: lambda family, *etas: list(etas),
    Location.mean: lambda family, eta: [eta],
    Cox.mean: lambda family, eta: [exp(eta)],
}


def means(family: BaseFamily, etas: list[Expr]) -> list[Expr]:
    method: Any = family.mean
    if isinstance(family, Family) and type(family).mean is Family.mean:
        method = family.linkinv
    if (mean := _MEANS.get(getattr(method, "__func__", None))) is None:
        raise GlmpyError(
            f"{type(family).__name__}.{method.__name__} is your own function, so it cannot be "
            "exported. Export type='link', and apply it to that."
        )
    return mean(family, *etas)


def likeliest(scores: list[Expr], classes: NDArray[Any]) -> Expr:
    """The label of the most probable class; of the first, in a tie."""
    labels = [v if isinstance(v, str | int | float) else str(v) for v in classes.tolist()]
    if len(scores) == 1:
        chosen = case((scores[0] > 0.5, labels[1]), otherwise=labels[0])
    else:
        top = chain("greatest", scores)
        chosen = case(*((p.equals(top), label) for p, label in zip(scores, labels, strict=True)))
    return where([is_defined(scores[0])], chosen)
