"""What a fit remembers of its training rows: counts, moments and a checksum, but no row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmpy.design import Dataset, Stream
from glmpy.errors import GlmpyError
from glmpy.matrix.design import checksum
from glmpy.model.coefficients import Coefficients
from glmpy.runtime.arrays import Floats

# Relative differences that do not count as a change of data.
_SUM_ERROR = 1e-13  # another machine may add up in another order
_MOMENT_ERROR = 1e-8  # a stream may be cut into other blocks
_FIT_ERROR = 1e-6  # the null fit is iterative


@dataclass(frozen=True, eq=False)
class Training:
    nobs: int
    n_input: int
    dropped: dict[str, int]
    imputed: dict[str, int]
    weight: float
    null_loss: float  # with the intercepts alone
    null: Coefficients  # with the unpenalized columns too
    lasso_max: float
    mean: Floats
    sd: Floats
    offset_mean: float  # for Cox, whose risks are relative to the mean link; else 0
    checksum: Floats  # empty for streamed rows

    def mean_link(self, fits: Coefficients) -> Floats:
        """The weighted mean of each Cox fit's link over the training rows, as [fit, 1]."""
        slopes = self.mean[fits.columns] @ fits.beta[:, :, 0]
        return fits.intercepts + (slopes + self.offset_mean)[:, None]

    def require_same(self, data: Dataset | Stream) -> None:
        if isinstance(data, Stream) or not len(self.checksum):
            return
        n_rows, p, beside = len(data.weights), len(self.sd), _beside(data)
        now = np.concatenate([checksum(n_rows, data.design.blocks), checksum(n_rows, beside)])
        if n_rows != self.nobs or now.shape != self.checksum.shape:
            raise changed_data()
        slack = _SUM_ERROR * np.abs(now)
        slack[:p] += 10 * _SUM_ERROR * self.sd
        slack[p:] += _SUM_ERROR * np.abs(np.hstack(beside)).mean(axis=0)
        if not (np.abs(now - self.checksum) <= slack).all():
            raise changed_data()

    def require_same_moments(self, now: Training) -> None:
        """The check that streamed rows allow, once they have been read again."""
        spread = np.sqrt(max(self.null_loss, 0))
        pairs = (
            (np.r_[now.weight, now.null_loss], np.r_[self.weight, self.null_loss], 0),
            (now.sd, self.sd, 0),
            (now.mean, self.mean, _MOMENT_ERROR * self.sd),
            (now.lasso_max, self.lasso_max, _FIT_ERROR * self.lasso_max),
            (now.null.intercepts, self.null.intercepts, _FIT_ERROR * spread),
        )
        if not all(np.allclose(a, b, rtol=_MOMENT_ERROR, atol=slack) for a, b, slack in pairs):
            raise changed_data()


def offset_mean(data: Dataset | Stream) -> float:
    if isinstance(data, Stream) or data.offset is None:
        return 0.0
    rows = data.weights > 0
    return float(np.average(data.offset[rows], weights=data.weights[rows]))


def checksum_of(data: Dataset | Stream) -> Floats:
    if isinstance(data, Stream):
        return np.empty(0)
    return np.concatenate([data.design.checksum, checksum(len(data.weights), _beside(data))])


def _beside(data: Dataset) -> list[Floats]:
    """The response, weights, offset and strata, as blocks of columns."""
    y = data.response.y
    if y.ndim == 2:  # a survival time with no start has -inf there
        y = np.where(np.isfinite(y), y, 0)
    arrays = (y, data.weights, data.offset, data.response.strata)
    return [np.asarray(a, float).reshape(len(y), -1) for a in arrays if a is not None]


def changed_data() -> GlmpyError:
    return GlmpyError(
        "The data is not what the fit was made from: it has changed, or its weights or offset "
        "differ. Fit again, or use one of the fit's own lambdas."
    )
