"""What a fit remembers of its training rows: counts, moments and a checksum, but no row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmpy.design import Dataset, Stream
from glmpy.errors import GlmpyError
from glmpy.matrix.design import checksum
from glmpy.model.coefficients import OK, Coefficients
from glmpy.runtime.arrays import Floats
from glmpy.solver.references import referenced
from glmpy.solver.training_set import TrainingSet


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

    @classmethod
    def of(cls, sample: TrainingSet) -> Training:
        data, given = sample.problem.data, sample.columns.given
        if isinstance(data, Stream):
            nobs, sums = data.nobs, np.empty(0)
        else:
            nobs = len(data.weights)
            sums = np.concatenate([data.design.checksum, checksum(nobs, _beside(data))])
        counts = nobs, data.n_input, data.dropped, data.imputed
        moments = given(sample.mean + sample.columns.shift), given(sample.sd)
        fit = referenced(sample.null_fit(), np.array([np.inf]), sample)
        null = sample.null_loss, fit, sample.lasso_max
        return cls(*counts, sample.weight, *null, *moments, offset_mean(data), sums)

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
            raise _changed()
        # Another machine may add up in another order.
        slack = 1e-13 * np.abs(now)
        slack[:p] += 1e-12 * self.sd
        slack[p:] += 1e-13 * np.abs(np.hstack(beside)).mean(axis=0)
        if not (np.abs(now - self.checksum) <= slack).all():
            raise _changed()

    def require_same_moments(self, sample: TrainingSet) -> None:
        """The check that streamed rows allow, once they have been read again."""
        if len(self.checksum) and isinstance(sample.problem.data, Dataset):
            return
        if sample.status != OK:
            raise _changed()
        now, spread = Training.of(sample), np.sqrt(max(self.null_loss, 0))
        pairs = (
            (np.r_[now.weight, now.null_loss], np.r_[self.weight, self.null_loss], 0),
            (now.sd, self.sd, 0),
            (now.mean, self.mean, 1e-8 * self.sd),
            (now.lasso_max, self.lasso_max, 1e-6 * self.lasso_max),
            (now.null.intercepts, self.null.intercepts, 1e-6 * spread),
        )
        if not all(np.allclose(a, b, rtol=1e-8, atol=slack) for a, b, slack in pairs):
            raise _changed()


def offset_mean(data: Dataset | Stream) -> float:
    if isinstance(data, Stream) or data.offset is None or data.spec.response_kind != "survival":
        return 0.0
    rows = data.weights > 0
    return float(np.average(data.offset[rows], weights=data.weights[rows]))


def _beside(data: Dataset) -> list[Floats]:
    """The response, weights, offset and strata, as blocks of columns."""
    y = data.response.y
    if data.spec.response_kind == "survival":
        y = np.where(np.isfinite(y), y, 0)
    arrays = (y, data.weights, data.offset, data.response.strata)
    return [np.asarray(a, float).reshape(len(y), -1) for a in arrays if a is not None]


def _changed() -> GlmpyError:
    return GlmpyError(
        "The data is not what the fit was made from: it has changed, or its weights or offset "
        "differ. Fit again, or use one of the fit's own lambdas."
    )
