"""A survival response: which column is which, the codes of events, and times that tie."""

from __future__ import annotations

import numpy as np
import polars as pl

from glmpy.errors import GlmpyError
from glmpy.frames.text import listed
from glmpy.runtime.arrays import Floats, Mask

_ROUNDING = 2.0**-26  # the root of float64's epsilon, which is survival::coxph's tolerance
_MOST_ROUNDING = 0.5  # so that whole numbers stay apart, as seconds since 1970 must

# The usual names of a frame's columns, by their places in (start, stop, event)
_PLACES = {
    **dict.fromkeys(("start", "tstart", "entry"), 0),
    **dict.fromkeys(("stop", "tstop", "exit", "time"), 1),
    **dict.fromkeys(("event", "status"), 2),
}


def in_survival_order(columns: list[pl.Series]) -> list[pl.Series]:
    """A frame's columns as [start,] stop, event, as far as their names and types tell."""
    places = [2 if c.dtype == pl.Boolean else _PLACES.get(c.name.strip().lower()) for c in columns]
    wanted = range(3 - len(columns), 3)
    known = {
        place: column
        for place, column in zip(places, columns, strict=True)
        if place in wanted and places.count(place) == 1
    }
    rest = (c for place, c in zip(places, columns, strict=True) if place not in known)
    return [known[place] if place in known else next(rest) for place in wanted]


def intervals(y: Floats, names: list[str], event_code: int) -> Floats:
    """Columns of [start,] stop and event as start (-inf if there is none), stop and 0/1."""
    if y.shape[1] == 2:
        y = np.column_stack([np.full(len(y), -np.inf), y])
    start, stop, event = y.T
    codes = np.unique(event).tolist()
    if set(codes) == {1, 2} or (event_code == 2 and set(codes) <= {1, 2}):
        event -= 1
    elif not set(codes) <= {0, 1}:
        raise GlmpyError(
            f"The event {names[-1]!r} must be 0/1, Boolean or 1/2 (censored/event), but holds "
            f"{listed(codes)}. Say which is the event, as in Surv(time, status == 2). If another "
            "code is a competing event, that censors it and so estimates the cause-specific "
            "hazard: 1 - survival then overstates the event's cumulative incidence, which "
            "glmpy.families.FineGray(cause) models."
        )
    if (empty := stop <= start).any():
        row = empty.argmax()
        raise GlmpyError(
            f"{names[1]!r} must be after {names[0]!r}, but is not in {empty.sum():,} "
            f"row(s), such as start {start[row]:g}, stop {stop[row]:g}. Fix or drop them."
        )
    return y


def competes(y: Floats) -> Mask:
    """The rows of a survival response that end in a competing event."""
    return np.asarray(y[:, 3:].any(axis=1))


def rounding(times: Floats, scale: float = 0) -> Floats:
    """How far each time may be from one that it equals but for rounding."""
    return np.minimum(_ROUNDING * np.maximum(np.abs(times), scale), _MOST_ROUNDING)


def tie_times(y: Floats, names: list[str]) -> None:
    """Give the times of `intervals` that differ only by rounding the least of their values."""
    times = y[:, 3 - len(names) : 2]
    distinct = np.unique(times)
    # A time near 0 is often a difference of larger ones, and has their rounding error. The median
    # stands for those, since one code such as 1e12 would lift a mean until all times tied.
    typical = float(np.median(np.abs(distinct)))
    if len(names) == 2 and distinct[0] < -rounding(np.zeros(1), typical)[0]:
        raise GlmpyError(
            f"A survival time cannot be negative, but {names[0]!r} is in "
            f"{np.count_nonzero(times < 0):,} row(s), down to {distinct[0]:g}. If that means "
            "missing, make it null."
        )
    for scale in (typical, 0):  # the second, if the first would empty a short interval
        apart = np.diff(distinct) > rounding(distinct[1:], scale)
        if apart.all():
            return
        firsts = distinct[np.r_[True, apart]]
        moved = np.isin(times, distinct[1:][~apart])
        tied = times.copy()
        tied[moved] = firsts[np.searchsorted(firsts, times[moved], side="right") - 1]
        if len(names) == 2 or (tied[:, 0] < tied[:, 1]).all():
            times[:] = tied
            return
    start, stop = times[np.argmin(tied[:, 1] - tied[:, 0])].tolist()
    raise GlmpyError(
        f"{names[1]!r} must be after {names[0]!r} by more than rounding error, but a row has "
        f"start {start!r}, stop {stop!r}. Fix or drop such rows."
    )
