"""Information criteria along a path."""

from __future__ import annotations

from functools import partial

import numpy as np

from glmpy import families
from glmpy.design import Dataset
from glmpy.errors import GlmpyError
from glmpy.frames.scratch import removes_scratch
from glmpy.inference.freedom import effective_df, intercepts
from glmpy.model.path import FittedPath
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats
from glmpy.solver.stream import one_pass

CRITERIA = ("aic", "bic", "ebic")


class Criteria:
    """`n` counts the rows that have weight, or for survival, the events among them."""

    @removes_scratch
    def __init__(self, fit: FittedPath) -> None:
        self.n = fit.nobs
        weighted = fit.training.weight != fit.nobs or getattr(fit.data, "weighted", False)
        if weighted or fit.family.response_kind == "survival":
            self.n = one_pass(fit.live_data("criteria()"), _observations, Team())
        misfit = _minus_twice_log_likelihood(fit, self.n)
        df = effective_df(fit)
        candidates = np.isfinite(fit.penalties.factors[~fit.spec.is_pooled]).sum()
        cuts = fit.path.thresholds
        parameters = df + (intercepts(fit) if cuts is None else cuts.shape[1])
        bic = misfit + np.log(self.n) * parameters
        self.columns = {
            "lambda": fit.lambdas,
            "df": df,
            "aic": misfit + 2 * parameters,
            "bic": bic,
            "ebic": bic + 2 * np.log(max(candidates, 1)) * df,
        }

    def least(self, name: str) -> float:
        """The lambda that a criterion chooses. Near a perfect fit, all would fall without end."""
        allowed = np.flatnonzero(self.columns["df"] <= self.n / 2)
        if not len(allowed):
            raise GlmpyError(
                f"s={name!r} has no fit to choose: each has a df over half of the {self.n:,} "
                "observations. Give larger lambdas."
            )
        return float(self.columns["lambda"][allowed[self.columns[name][allowed].argmin()]])


def _observations(block: Dataset, first_row: int, team: Team) -> int:
    counted = block.response.y[:, 2] if block.spec.response_kind == "survival" else 1
    return int(np.count_nonzero(block.weights * counted))


def _minus_twice_log_likelihood(fit: FittedPath, n: int) -> Floats:
    """Up to a constant. Dispersions are estimated, and weights are read, as in R's `logLik`."""
    from scipy.special import gammaln

    family, weight = fit.family, fit.training.weight
    deviance = np.maximum(2 * weight * fit.path.loss, np.finfo(float).eps * fit.null_deviance)
    deviance += _pooled_penalty(fit)
    if family.discrete or isinstance(family, families.Poisson):
        return deviance
    if isinstance(family, families.NegativeBinomial):
        saturated = partial(_saturated, family.shape)
        return deviance - 2 * one_pass(fit.live_data("criteria()"), saturated, Team())
    dispersion = np.maximum(deviance / weight, np.finfo(float).tiny ** 0.5)
    if family.least_squares or isinstance(family, families.Gaussian):
        return n * fit.path.intercepts.shape[1] * np.log(dispersion)
    if isinstance(family, families.InverseGaussian):
        return weight * np.log(dispersion)
    if isinstance(family, families.Gamma):
        shape = 1 / dispersion
        return 2 * weight * (gammaln(shape) + shape * (1 - np.log(shape)))
    raise GlmpyError(
        f"criteria() needs a likelihood, which glmpy does not have for the {family.label} family. "
        "Choose lambda with cv_glmnet."
    )


def _pooled_penalty(fit: FittedPath) -> Floats | float:
    """This makes the likelihood the marginal one, but for a nearly constant determinant."""
    if fit.penalties.pooling is None:
        return 0.0
    if fit.family.response_kind == "multi" and fit.options.standardize_response:
        raise GlmpyError("criteria() cannot weigh pool() under standardize_response=True.")
    variances = fit.penalties.pooling.variances(fit.spec)[fit.path.columns]
    return 1 / np.where(variances > 0, variances, np.inf) @ np.square(fit.path.beta).sum(axis=2)


def _saturated(theta: float, block: Dataset, first_row: int, team: Team) -> float:
    """The negative binomial's greatest log likelihood, which differs between thetas."""
    from scipy.special import gammaln, xlogy

    y, w = block.weighed_response.y, block.weights[block.weights > 0]
    ways = gammaln(y + theta) - gammaln(theta) - gammaln(y + 1)
    return float(w @ (ways + xlogy(y, y / (y + theta)) - theta * np.log1p(y / theta)))
