"""R's glmnet for Polars: elastic-net paths, tuned over alpha and lambda by cross-validation."""

from glmpy import datasets, families
from glmpy.api import cv_glmnet, glmnet, nested_cv_glmnet
from glmpy.curves import Roc, SurvivalCurves
from glmpy.cv.nested import NestedCV
from glmpy.cv.result import CVGlmnetFit
from glmpy.design import Surv
from glmpy.errors import (
    ConvergenceWarning,
    DataWarning,
    GlmpyError,
    GridWarning,
    NoFiniteFitError,
)
from glmpy.fit import GlmnetFit

__version__ = "0.1.0"

__all__ = [
    "CVGlmnetFit",
    "ConvergenceWarning",
    "DataWarning",
    "GlmnetFit",
    "GlmpyError",
    "GridWarning",
    "NestedCV",
    "NoFiniteFitError",
    "Roc",
    "Surv",
    "SurvivalCurves",
    "cv_glmnet",
    "datasets",
    "families",
    "glmnet",
    "nested_cv_glmnet",
]
