"""How far past its default end a grid is kept."""

from __future__ import annotations

from glmpy.model.selection import Curve
from glmpy.newton._path import NEARLY_PERFECT
from glmpy.solver.paths import Attempt


def extent(curve: Curve, attempt: Attempt, default_length: int) -> tuple[int, bool]:
    """How many of the curve's lambdas to keep, and whether more are wanted.

    The grid goes on if the held-out loss clearly falls, and then for as long as it falls at all.
    Where the outcomes could be separated, each step must be clear, and none follows a nearly
    perfect fit. It also crosses a plateau of the training loss, and keeps what lies beyond if the
    held-out loss then clearly falls again.
    """
    kept, fitted = default_length, len(attempt.fit.lambdas)
    crossing = 0.0  # the training loss that ends the present plateau
    for k in range(default_length - 1, fitted):
        if k < 1 or curve.status[:, k].all():
            return kept, False
        loss = attempt.fit.path.loss[k]
        if attempt.separable and loss < NEARLY_PERFECT * attempt.fit.training.null_loss:
            return kept, False
        clear = k >= default_length and kept == k + 1 and not attempt.separable
        if curve.still_falls(k, known=clear):
            kept = min(k + 2, len(curve.lambdas))
        elif attempt.on_plateau(k):
            crossing = max(crossing, (loss + min(attempt.fit.path.bottom, loss)) / 2)
        elif loss <= crossing or not crossing:
            return kept, False
    return kept, True
