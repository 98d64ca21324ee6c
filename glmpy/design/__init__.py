"""The input layer: formulas, frames and matrices in; a design, a response and a spec out."""

from glmpy.design.matrix import Design
from glmpy.design.reader import read_data
from glmpy.design.records import NewRows, Reading, Response, Surv
from glmpy.design.spec import Dataset, Spec

__all__ = ["Dataset", "Design", "NewRows", "Reading", "Response", "Spec", "Surv", "read_data"]
