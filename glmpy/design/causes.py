"""A status that tells competing events apart."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from glmpy.errors import GlmpyError, NoFiniteFitError
from glmpy.frames.convert import to_floats, unnamed
from glmpy.frames.factors import Distinct, Levels
from glmpy.frames.labels import value_of
from glmpy.frames.text import listed
from glmpy.runtime.arrays import Floats


def learn_causes(name: str, seen: Distinct, cause: Any) -> Levels:
    """The statuses in the order: censored, `cause`, and the events that compete with it."""
    present = seen.levels(name).values
    if seen.order is None and isinstance(present[0], str):
        raise GlmpyError(
            f"The status {name!r} is plain text, which does not say what is censored. Make it an "
            "Enum, or write factor(status, levels=[...]), with the censored level first."
        )
    censored, *others = (0,) if seen.order is None else seen.order
    if value_of(cause) == value_of(censored):
        raise GlmpyError(f"The cause {cause!r} is the level of {name!r} that means censored.")
    if not (own := [level for level in present if value_of(level) == value_of(cause)]):
        raise NoFiniteFitError(
            f"The cause {cause!r} never occurs: {name!r} holds {listed(present)}."
        )
    taken = value_of(censored), value_of(cause)
    rest = [level for level in others or present if value_of(level) not in taken]
    return Levels((censored, own[0], *rest))


def competing_events(columns: list[pl.Series], causes: Levels) -> Floats:
    """start (-inf), stop, 1 for the cause, and the number from 1 of an event that competes."""
    if len(columns) > 2:
        raise GlmpyError(
            "FineGray needs Surv(time, status), with every row followed from time 0. For late "
            "entries, fit the cause-specific hazard with family='cox'."
        )
    time, status = columns
    codes = causes.codes(status, status.name)
    if isinstance(causes.values[0], str):
        strays, wanted = codes < 0, f"among {listed(causes.values)}"
    else:
        numbers = to_floats(status)
        strays = (codes != 0) & ((numbers < 0) | (numbers % 1 != 0))
        wanted = "0 for censored, or a cause's whole number"
    if strays.any():
        raise GlmpyError(
            f"The status {status.name!r} must be {wanted}, but holds "
            f"{listed(unnamed(status).filter(strays).unique())}."
        )
    rival = np.where(codes < 0, len(causes), np.maximum(codes - 1, 0))
    return np.column_stack([np.full(len(codes), -np.inf), to_floats(time), codes == 1, rival])
