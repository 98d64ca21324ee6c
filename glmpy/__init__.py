"""R's glmnet for Polars: elastic-net paths, tuned over alpha and lambda by cross-validation."""

from typing import TYPE_CHECKING, Any

from glmpy import datasets, families
from glmpy.api import cv_glmnet, glmnet, infer, nested_cv_glmnet
from glmpy.design import Surv
from glmpy.errors import (
    ConvergenceWarning,
    DataWarning,
    GlmpyError,
    GridWarning,
    NoFiniteFitError,
)
from glmpy.results.assessment import Roc
from glmpy.results.calibration import Calibration
from glmpy.results.fit import GlmnetFit
from glmpy.results.inference import Inference
from glmpy.results.loading import load
from glmpy.results.nested import NestedCV
from glmpy.results.survival import IncidenceCurves, SurvivalCurves
from glmpy.results.terms import Effects
from glmpy.results.tuned import CVGlmnetFit

if TYPE_CHECKING:
    from glmpy.estimators import ElasticNet, GlmnetClassifier, GlmnetRegressor

__version__ = "0.2.0"

__all__ = [
    "CVGlmnetFit",
    "Calibration",
    "ConvergenceWarning",
    "DataWarning",
    "Effects",
    "ElasticNet",
    "GlmnetClassifier",
    "GlmnetFit",
    "GlmnetRegressor",
    "GlmpyError",
    "GridWarning",
    "IncidenceCurves",
    "Inference",
    "NestedCV",
    "NoFiniteFitError",
    "Roc",
    "Surv",
    "SurvivalCurves",
    "cv_glmnet",
    "datasets",
    "families",
    "glmnet",
    "infer",
    "load",
    "nested_cv_glmnet",
]


def __getattr__(name: str) -> Any:
    # The estimators import scikit-learn, which is slow to load, so they wait until asked for.
    if name in ("ElasticNet", "GlmnetClassifier", "GlmnetRegressor"):
        from glmpy import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'glmpy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
