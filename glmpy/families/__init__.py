"""Response distributions and their links: pass one as `family=`."""

from __future__ import annotations

from collections.abc import Callable

from glmpy.errors import GlmpyError, suggestion
from glmpy.families.base import BaseFamily, Family
from glmpy.families.binomial import Binomial
from glmpy.families.cox import Cox
from glmpy.families.multiple import MultiGaussian, Multinomial
from glmpy.families.positive import (
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    Tweedie,
)

__all__ = [
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "Tweedie",
]


def resolve(family: object, type_multinomial: str, cox_ties: str) -> BaseFamily:
    """The model that the `family`, `type_multinomial` and `cox_ties` options name."""
    if isinstance(family, BaseFamily):
        return family
    named: dict[str, Callable[[], BaseFamily]] = {
        "gaussian": Gaussian,
        "binomial": Binomial,
        "poisson": Poisson,
        "gamma": Gamma,
        "multinomial": lambda: Multinomial(type_multinomial == "grouped"),
        "mgaussian": MultiGaussian,
        "cox": lambda: Cox(cox_ties),
    }
    if isinstance(family, str) and family.lower() in named:
        return named[family.lower()]()
    hint = suggestion(family, named) if isinstance(family, str) else ""
    raise GlmpyError(
        f"family must be one of {', '.join(map(repr, named))} or an instance from "
        f"glmpy.families, such as Binomial(link='probit'); got {family!r}.{hint}"
    )
