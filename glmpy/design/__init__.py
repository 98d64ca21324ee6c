"""The input layer: formulas, frames and matrices in; a design, a response and a spec out."""

from glmpy.design.reader import read_data
from glmpy.design.records import NewRows, Reading, Response, Surv
from glmpy.design.spec import Dataset, Spec
from glmpy.design.stream import Stream, map_blocks, open_stream
from glmpy.frames.sources import is_lazy
from glmpy.matrix.design import Design

__all__ = [
    "Dataset",
    "Design",
    "NewRows",
    "Reading",
    "Response",
    "Spec",
    "Stream",
    "Surv",
    "is_lazy",
    "map_blocks",
    "open_stream",
    "read_data",
]
