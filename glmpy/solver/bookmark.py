"""Paths that are solved a stretch at a time."""

from __future__ import annotations

from dataclasses import dataclass

from glmpy.matrix.design import Design
from glmpy.newton._path import Path
from glmpy.runtime._team import Relay


@dataclass(eq=False)
class Bookmark:
    """Holds a path between two jobs, with its working set, its history and its Hessian.

    A path that has outgrown the `room` is let go, and its next job starts from coefficients.
    Paths with the same `relay` share an objective, so one thread must resume them together.
    """

    room: float  # in numbers
    threads: int  # the most that may share its work
    path: Path | None = None
    relay: Relay | None = None

    def hold(self, path: Path, relay: Relay, design: Design | None) -> None:
        fits = design is not None and path.footprint(design.n_rows, design.stored) <= self.room
        self.path, self.relay = (path, relay) if fits else (None, None)
