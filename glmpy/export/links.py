"""From the link to the mean. A new family needs a line in `_MEANS`, unless it inherits its mean."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from glmpy.errors import GlmpyError
from glmpy.export.bases import horner
from glmpy.export.functions import exp, expm1, plogis, power
from glmpy.export.tree import Expr, case, chain, constant, is_defined, where
from glmpy.families import Binomial, Family
from glmpy.families.base import BaseFamily
from glmpy.families.cox import Cox
from glmpy.families.multiple import MultiGaussian, Multinomial
from glmpy.families.positive import EXPONENTS, PowerLink

_FARTHEST = 37.5  # standard deviations; a tail beyond them is too small for float64
_TAIL_DEGREE, _TAIL_SCALE = 18, 4.0  # these give the normal tail to 13 digits


def _power_link(family: PowerLink, eta: Expr) -> list[Expr]:
    if family.link == "log":
        return [exp(eta)]
    return [power(eta, constant(1 / EXPONENTS[family.link]))]


def _binomial(family: Binomial, eta: Expr) -> list[Expr]:
    if family.link == "cloglog":
        return [0.0 - expm1(-exp(eta))]
    return [plogis(eta) if family.link == "logit" else _normal(eta)]


def _normal(z: Expr) -> Expr:
    """The distribution function, which only PostgreSQL has. Its tail over the density is smooth
    in t = 1 / (|z| + scale), and is interpolated there."""
    from scipy.special import erfcx

    def smooth(t: Any) -> Any:
        return erfcx((1 / t - _TAIL_SCALE) / math.sqrt(2)) / 2

    ends = 1 / (_FARTHEST + _TAIL_SCALE), 1 / _TAIL_SCALE
    series = Chebyshev.interpolate(smooth, _TAIL_DEGREE, ends).convert(ends, Polynomial)
    shift, stretch = series.mapparms()
    tail = horner(stretch / (abs(z) + _TAIL_SCALE) + shift, series.coef) * exp(z * z * -0.5)
    tail = case((abs(z) < _FARTHEST, tail), otherwise=0.0)
    return case((z < 0.0, tail), (is_defined(z), 1.0 - tail))


def _softmax(family: Multinomial, *etas: Expr) -> list[Expr]:
    top = Expr("greatest", etas)
    odds = [exp(eta - top) for eta in etas]
    total = chain("+", odds)
    return [own / total for own in odds]


# By the method that computes the mean in NumPy.
_MEANS: dict[Any, Callable[..., list[Expr]]] = {
    PowerLink.linkinv: _power_link,
    Binomial.linkinv: _binomial,
    Multinomial.mean: _softmax,
    MultiGaussian.mean: lambda family, *etas: list(etas),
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


def likeliest(means: list[Expr], classes: np.ndarray) -> Expr:
    """The label of the most probable class; of the first, in a tie."""
    labels = [v if isinstance(v, str | int | float) else str(v) for v in classes.tolist()]
    if len(means) == 1:
        chosen = case((means[0] > 0.5, labels[1]), otherwise=labels[0])
    else:
        top = Expr("greatest", tuple(means))
        chosen = case(*((p.equals(top), label) for p, label in zip(means, labels, strict=True)))
    return where([is_defined(means[0])], chosen)
