"""What a family's link means to a reader. It is found by trying it, so users' families work."""

from __future__ import annotations

import numpy as np

from glmpy.families.base import BaseFamily

_TRIED = np.array([[0.25, 1.0, 3.0]])  # links, as [output, row]


def has_log_link(family: BaseFamily) -> bool:
    return bool(np.allclose(family.mean(_TRIED), np.exp(_TRIED)))


def ratio_name(family: BaseFamily) -> str | None:
    """What the exponential of an effect is called, if it has a meaning."""
    if family.cause is not None:
        return "Subdistribution hazard ratio"
    if has_log_link(family):
        return "Hazard ratio" if family.has_baseline else "Ratio"
    if family.relative_outputs or family.has_thresholds:
        return "Odds ratio"
    logistic = np.allclose(family.mean(_TRIED), 1 / (1 + np.exp(-_TRIED)))
    return "Odds ratio" if logistic else None
