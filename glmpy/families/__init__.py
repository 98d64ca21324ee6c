"""Response distributions and their links: pass one as `family=`."""

from __future__ import annotations

from typing import Literal, get_args

from glmpy.errors import GlmpyError, suggestion
from glmpy.families.base import BaseFamily
from glmpy.families.binomial import Binomial
from glmpy.families.cox import Cox
from glmpy.families.fine_gray import FineGray
from glmpy.families.glm import Family
from glmpy.families.multiple import MultiGaussian, Multinomial
from glmpy.families.ordinal import Ordinal
from glmpy.families.positive import (
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    Tweedie,
)
from glmpy.families.robust import Huber, Quantile

__all__ = [
    "Binomial",
    "Family",
    "FineGray",
    "Gamma",
    "Gaussian",
    "Huber",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "Quantile",
    "Tweedie",
]

# The built-in families, by their names in saved files, where their fields are stored beside them.
FAMILIES: dict[str, type[BaseFamily]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "negative_binomial": NegativeBinomial,
    "tweedie": Tweedie,
    "quantile": Quantile,
    "huber": Huber,
    "multinomial": Multinomial,
    "mgaussian": MultiGaussian,
    "cox": Cox,
    "fine_gray": FineGray,
    "ordinal": Ordinal,
}
# Those that `family=` takes by name.
FamilyName = Literal[
    "gaussian", "binomial", "poisson", "gamma", "multinomial", "ordinal", "mgaussian", "cox"
]


def resolve(family: object, type_multinomial: str, cox_ties: str) -> BaseFamily:
    """The model that the `family`, `type_multinomial` and `cox_ties` options name."""
    if isinstance(family, BaseFamily):
        return family
    named = get_args(FamilyName)
    if isinstance(family, str) and family.lower() in named:
        return FAMILIES[family.lower()].named(type_multinomial, cox_ties)
    hint = suggestion(family, named) if isinstance(family, str) else ""
    raise GlmpyError(
        f"family must be one of {', '.join(map(repr, named))} or an instance from "
        f"glmpy.families, such as Binomial(link='probit'); got {family!r}.{hint}"
    )
