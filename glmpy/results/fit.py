"""One alpha's path of fits, and the questions that it answers."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from glmpy.design import Dataset, Spec, Stream
from glmpy.design.scratch import removes_scratch
from glmpy.errors import ConvergenceWarning, GlmpyError, warn
from glmpy.families.base import BaseFamily
from glmpy.families.cox import Cox
from glmpy.model.coefficients import Coefficients, failure
from glmpy.model.curves import Hazards, Roc, SurvivalCurves, confusion_table
from glmpy.model.metrics import Measure
from glmpy.model.options import Options, flag, fraction, numbers
from glmpy.model.predictor import Predictor
from glmpy.model.training import Training
from glmpy.penalty.spec import PenaltySpec
from glmpy.runtime._team import Team
from glmpy.runtime.arrays import Floats, Indices
from glmpy.runtime.parallel import Workers
from glmpy.solver.engine import Engine, Solved
from glmpy.solver.problem import ALL_ROWS, PathJob, Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from glmpy.summary import Summary

INTERCEPT = "(Intercept)"
_KEPT_GAMMAS = (0.0, 0.25, 0.5, 0.75)  # at which a relaxed Cox fit gives curves without its data
PredictionType = Literal["response", "link", "class"]


@dataclass(frozen=True, eq=False, repr=False)
class GlmnetFit:
    """The elastic net at one alpha, over a decreasing grid of lambdas. `glmnet` makes it.

    Wherever a method takes `s`, that is one lambda, several, or None for the whole grid. A lambda
    off the grid is solved exactly, from the data that the fit refers to, and `inf` is the model
    with no penalized feature. `gamma` blends a relaxed fit: 1 is the penalized fit and 0 its
    unpenalized refit.

    Attributes
    ----------
    alpha : float
    lambdas : ndarray
        The lambdas that converged, in descending order.
    lambda_max : float
        The least lambda at which every penalized coefficient is 0; `inf` for ridge.
    df, dev_ratio, kkt : ndarray
        At each lambda: the non-zero features, the share of the null deviance explained, and the
        largest KKT residual on the standardized scale.
    null_deviance : float
    nobs : int
    feature_names : list of str
    beta, intercepts : ndarray
        The coefficients as features [x outputs] x lambdas, and [outputs x] lambdas.

    Examples
    --------
    >>> import glmpy
    >>> cars = glmpy.datasets.load_automobiles().select("price", "width", "height").drop_nulls()
    >>> fit = glmpy.glmnet("price ~ .", cars)
    >>> fit.feature_names, int(fit.df[0]), int(fit.df[-1])
    (['width', 'height'], 0, 2)
    """

    spec: Spec
    family: BaseFamily
    options: Options
    penalties: PenaltySpec  # as learnt from all rows
    training: Training
    alpha: float
    lambda_max: float
    lambdas: Floats
    path: Coefficients
    refits: Coefficients | None
    hazards: Hazards | None
    relaxed_hazards: dict[float, Hazards]  # by gamma; worked out when the data is left behind
    data: Dataset | Stream | None

    @classmethod
    def of(cls, solved: Solved, training: Training, team: Team) -> GlmnetFit:
        """The fits of a job on all rows, up to its first failure."""
        problem, good = solved.sample.problem, slice(solved.fits.converged)
        path, hazards = solved.fits[good], None
        if isinstance(problem.family, Cox):
            hazards = Hazards.of(problem.dataset, problem.family.ties, path, team)
        return cls(
            problem.data.spec,
            problem.family,
            problem.options,
            solved.sample.penalties,
            training,
            solved.job.alpha,
            solved.sample.lambda_max(solved.job.alpha),
            solved.job.lambdas[good],
            path,
            None if solved.refits is None else solved.refits[good],
            hazards,
            {},
            problem.data,
        )

    def __post_init__(self) -> None:
        self.lambdas.flags.writeable = self.path.kkt.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no training rows."""
        alone = self.without_data()
        return GlmnetFit, tuple(getattr(alone, f.name) for f in fields(alone))

    def without_data(self, gammas: Iterable[float] = _KEPT_GAMMAS) -> GlmnetFit:
        """The fit as it is stored. If it is a relaxed Cox fit, it gives curves at `gammas`."""
        relaxed = dict(self.relaxed_hazards)
        if self.hazards is not None and self.refits is not None:
            with suppress(GlmpyError):  # the data is gone or has changed, and the rest still serves
                for gamma in sorted(set(gammas) - {1, *relaxed}):
                    relaxed[gamma] = self._hazards(self.path.blend(self.refits, gamma), "It")
        return replace(self, relaxed_hazards=relaxed, data=None)

    def _hazards(self, fits: Coefficients, purpose: str) -> Hazards:
        data = self.live_data(purpose)
        assert isinstance(data, Dataset) and isinstance(self.family, Cox)
        return Hazards.of(data, self.family.ties, fits, Team())

    def __copy__(self) -> GlmnetFit:
        return self  # it is immutable, and a copy by way of `__reduce__` would lose the data

    def __deepcopy__(self, memo: object) -> GlmnetFit:
        return self

    def __repr__(self) -> str:
        return (
            f"GlmnetFit({self.family.label}, alpha={self.alpha:g}, {len(self.lambdas)} lambdas, "
            f"{self.nobs:,} rows, {self.spec.n_columns:,} features)"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def followed_by(self, more: GlmnetFit) -> GlmnetFit:
        refits = [fit.refits for fit in (self, more) if fit.refits is not None]
        return replace(
            self,
            lambdas=np.concatenate([self.lambdas, more.lambdas]),
            path=Coefficients.joined([self.path, more.path]),
            refits=Coefficients.joined(refits) if refits else None,
            hazards=self.hazards and more.hazards and self.hazards + more.hazards,
            relaxed_hazards={},
        )

    def subset(self, chosen: Indices | slice) -> GlmnetFit:
        return replace(
            self,
            lambdas=self.lambdas[chosen],
            path=self.path[chosen],
            refits=None if self.refits is None else self.refits[chosen],
            hazards=self.hazards and self.hazards[chosen],
            relaxed_hazards={gamma: own[chosen] for gamma, own in self.relaxed_hazards.items()},
        )

    @property
    def nobs(self) -> int:
        return self.training.nobs

    @property
    def passes(self) -> int | None:
        """How many times streamed data has been read; None if it was in memory."""
        return self.data.passes if isinstance(self.data, Stream) else None

    @property
    def null_deviance(self) -> float:
        return 2 * self.training.null_loss * self.training.weight

    @property
    def dev_ratio(self) -> Floats:
        null_loss = self.training.null_loss
        return np.maximum(1 - self.path.loss / null_loss, 0) if null_loss > 0 else 0 * self.lambdas

    @property
    def df(self) -> Indices:
        return self.path.used.sum(axis=0)

    @property
    def kkt(self) -> Floats:
        return self.path.kkt

    @property
    def feature_names(self) -> list[str]:
        return list(self.spec.feature_names)

    @property
    def classes(self) -> NDArray[Any] | None:
        """The outcomes of a binomial or multinomial fit, in the order of its outputs."""
        return self.spec.classes

    @property
    def penalty_factor(self) -> Floats:
        """Each feature's factor as it was used: rescaled or adaptive, and `inf` if excluded."""
        return self.penalties.factors.copy()

    @property
    def beta(self) -> Floats:
        beta = self.path.on(np.arange(self.spec.n_columns)).swapaxes(1, 2).copy()
        return beta if self.spec.outcome.n_outputs else beta[:, 0]

    @property
    def intercepts(self) -> Floats:
        intercepts = self.path.intercepts.T.copy()
        return intercepts if self.spec.outcome.n_outputs else intercepts[0]

    @cached_property
    def _places(self) -> dict[float, int]:
        return {value: index for index, value in enumerate(self.lambdas.tolist())}

    def place(self, s: float) -> int | None:
        """The position of a lambda on the grid, if it is there."""
        if s in self._places:
            return self._places[s]
        near = np.flatnonzero(np.abs(self.lambdas - s) <= 1e-12 * np.minimum(self.lambdas, s))
        return int(near[0]) if len(near) else None

    def _holding(self, s: ArrayLike | None) -> tuple[GlmnetFit, Any]:
        """A fit that has the lambdas `s`, and their positions in it."""
        if s is None and not len(self.lambdas):
            cause = self.path.cause or "Its first fit has more features than dfmax."
            raise GlmpyError(f"The path at alpha={self.alpha:g} is empty. {cause}")
        if s is None:
            return self, slice(None)
        if isinstance(s, str):
            raise GlmpyError(f"s must be a lambda; names such as {s!r} are for cv_glmnet's fits.")
        if isinstance(s, float) and s in self._places:
            return self, [self._places[s]]
        wanted = numbers("s", s)
        if not (len(wanted) and wanted.min() >= 0):
            raise GlmpyError(f"s must be one or more lambdas, none negative or NaN, got {s!r}")
        places = [self.place(value) for value in wanted]
        if None not in places:
            return self, places
        absent = np.unique(wanted[[at is None for at in places]])[::-1]
        whole = self.followed_by(self._null()) if absent[0] == np.inf else self
        if len(finite := absent[absent < np.inf]):
            whole = whole.followed_by(self._solve(finite))
            whole.warn_if_underdetermined()
        return whole, [whole.place(value) for value in wanted]

    def _null(self) -> GlmnetFit:
        """The fit at an infinite lambda. It has no penalized feature, so it is its own refit."""
        null, lambdas = self.training.null, np.array([np.inf])
        return replace(self, lambdas=lambdas, path=null, refits=self.refits and null, hazards=None)

    def at(self, s: ArrayLike | None, gamma: float = 1.0) -> tuple[Floats, Coefficients]:
        """The lambdas `s` and their coefficients."""
        if fraction("gamma", gamma) != 1 and self.refits is None:
            raise GlmpyError("gamma needs a relaxed fit: pass relax=True.")
        fit, places = self._holding(s)
        fits = fit.path[places]
        if gamma == 1 or fit.refits is None:
            return fit.lambdas[places], fits
        fits = fits.blend(fit.refits[places], gamma)
        if fits.status.any() and s is not None:
            raise failure(fits.status.max(), f"{fits.cause} Use a larger s, or gamma=1.")
        if fits.status.any():
            warn(f"{fits.cause} Those lambdas give NaN.", ConvergenceWarning)
            fits.beta[:, fits.status > 0] = fits.intercepts[fits.status > 0] = np.nan
        return fit.lambdas[places], fits

    def warn_if_underdetermined(self) -> None:
        if len(self.lambdas) and self.lambdas[-1] == 0 and self.df[-1] > self.nobs:
            warn("At lambda=0 there are more features than rows, so this fit is one of many.")

    def live_data(self, purpose: str) -> Dataset | Stream:
        """The data that the fit was made from, checked to be unchanged."""
        if self.data is None:
            raise GlmpyError(
                f"{purpose} needs the training data, which a saved or pickled fit does not hold. "
                "Use one of its lambdas, or open it with glmpy.load(path, data=df)."
            )
        self.training.require_same(self.data)
        return self.data

    @removes_scratch
    def _solve(self, lambdas: Floats) -> GlmnetFit:
        data = self.live_data(f"s={lambdas[0]:g} is not on the fit's grid, so it")
        options = replace(self.options, tol=min(self.options.tol, 1e-8))
        engine = Engine(
            Problem(data, self.family, options, self.penalties), [ALL_ROWS], len(lambdas)
        )
        job = PathJob(ALL_ROWS, self.alpha, lambdas)
        if len(self.lambdas):
            above = max(int(np.count_nonzero(self.lambdas >= lambdas[0])) - 1, 0)
            job = replace(job, start=self.path[[above]], start_lambda=float(self.lambdas[above]))
        with Workers(options.n_jobs) as workers:
            engine.prepare(workers)
            with workers.team(workers.threads_for(engine.work(5 * len(lambdas)))) as team:
                solved = next(engine.solve([job], team))
                self.training.require_same_moments(solved.sample)
                if solved.fits.status.any():
                    raise failure(solved.fits.status.max(), solved.fits.cause)
                return GlmnetFit.of(solved, self.training, team)

    def coef(
        self,
        s: ArrayLike | None = None,
        nonzero: bool = False,
        standardized: bool = False,
        *,
        gamma: float = 1.0,
    ) -> pl.DataFrame:
        """The coefficients, as a frame of `term` and `estimate`.

        It also has `lambda` unless `s` is one number, and `response` for several outputs.

        Parameters
        ----------
        s : float or array_like, optional
        nonzero : bool
            Leave out the features whose coefficient is 0.
        standardized : bool
            Give effects per standard deviation, and the intercept at the features' means.
        gamma : float

        Examples
        --------
        >>> import glmpy
        >>> fit = glmpy.glmnet([[1, 1], [-1, 1], [1, -1], [-1, -1]], [2, 0, 1, 1])
        >>> fit.coef(0.25).rows()
        [('(Intercept)', 1.0), ('x0', 0.25), ('x1', 0.0)]
        """
        nonzero, standardized = flag("nonzero", nonzero), flag("standardized", standardized)
        lambdas, fits = self.at(s, gamma)
        columns = fits.columns if nonzero else np.arange(self.spec.n_columns)
        beta, intercepts = fits.on(columns), fits.intercepts
        if standardized:
            intercepts = intercepts + np.tensordot(self.training.mean[columns], beta, 1)
            beta = beta * self.training.sd[columns, None, None]
        values = np.concatenate([intercepts[None], beta]).transpose(1, 2, 0)
        shown = values != 0 if nonzero else np.ones(values.shape, bool)
        shown[..., 0] |= self.spec.intercept
        shown[..., 0] &= not isinstance(self.family, Cox)
        fit, output, term = shown.nonzero()
        names = self.spec.feature_names
        table: dict[str, Any] = {} if _is_one(s) else {"lambda": lambdas[fit]}
        if self.spec.outcome.n_outputs:
            table["response"] = pl.Series(self.spec.output_labels).gather(output)
        table["term"] = pl.Series([INTERCEPT, *(names[j] for j in columns.tolist())]).gather(term)
        return pl.DataFrame(table | {"estimate": values[shown]})

    def predict(
        self,
        newdata: Any,
        s: ArrayLike | None = None,
        type: PredictionType = "response",
        *,
        offset: ArrayLike | None = None,
        gamma: float = 1.0,
    ) -> NDArray[Any]:
        """Predictions, as an array of rows [x outputs] [x lambdas].

        Parameters
        ----------
        newdata : frame, array or sparse matrix
            Columns are matched by name. A row with a missing input gets NaN (a text class, None).
            A LazyFrame or a Dask frame is read block by block.
        s : float or array_like, optional
            With one number there is no axis of lambdas.
        type : {"response", "link", "class"}
            Cox's response is the risk relative to the training rows' weighted mean link.
        offset : array_like, optional
            Needed if the fit's offset was an array.
        gamma : float

        Examples
        --------
        >>> import glmpy
        >>> glmpy.glmnet([1, 2, 3], [2, 4, 6]).predict([4, float("nan")], s=0).round(6)
        array([ 8., nan])
        """
        fits = self.at(s, gamma)[1]
        if type == "response" and isinstance(self.family, Cox):
            fits = replace(fits, intercepts=fits.intercepts - self.training.mean_link(fits))
        result = self._predictor(fits).predict(newdata, type, offset)
        return result[..., 0] if _is_one(s) else result

    def _predictor(self, fits: Coefficients) -> Predictor:
        return Predictor(self.spec, self.family, fits, self.options.n_jobs)

    def assess(
        self,
        newdata: Any,
        s: ArrayLike | None = None,
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        gamma: float = 1.0,
    ) -> pl.DataFrame:
        """Every measure of the family on new data: a column for each, and a row for each lambda.

        `newdata` holds the response, unless the fit was made from X and y: then pass `y`.
        Rows are weighted by `weights`, or else by the fit's weights column if `newdata` has it.
        Cox's measures compare rows within their strata, which may be new.

        Examples
        --------
        >>> import glmpy
        >>> fit = glmpy.glmnet([1, 2, 3], [2, 4, 6])
        >>> round(fit.assess([4, 5], s=0, y=[9, 13])["mse"].item(), 6)
        5.0
        """
        lambdas, fits = self.at(s, gamma)
        # Rows are compared only within their strata, so those need not be the fit's.
        spec = replace(self.spec, strata_labels=[]) if self.spec.strata_labels else self.spec
        data = spec.read(newdata, y, weights=weights, offset=offset)
        self.family.check(data.weighed_response)
        setting = self.family, data, data.design, np.arange(len(data.weights)), fits, Team()
        measures = {name: Measure(name).totals(*setting) for name in self.family.measures}
        weight = np.where(fits.status, np.nan, data.weights.sum())
        columns = {name: totals / weight for name, totals in measures.items()}
        return pl.DataFrame({"lambda": lambdas, **columns}, nan_to_null=True)

    def _classified(
        self, purpose: str, newdata: Any, s: float, gamma: float, **given: Any
    ) -> tuple[Dataset, Floats]:
        """New data, and its links[output, row]."""
        if self.classes is None or (purpose == "roc" and self.spec.outcome.n_outputs):
            kinds = "binomial" if purpose == "roc" else "binomial or multinomial"
            raise GlmpyError(f"{purpose} needs a {kinds} fit, and this one is {self.family.label}.")
        if not _is_one(s):
            raise GlmpyError(f"{purpose} needs one lambda as s, got {s!r}.")
        data = self.spec.read(newdata, **given)
        return data, self.at(s, gamma)[1].link(data.design, data.offset, None, Team())[0]

    def confusion(
        self,
        newdata: Any,
        s: float,
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        gamma: float = 1.0,
    ) -> pl.DataFrame:
        """The (weighted) `count` of each pair of `actual` and `predicted` classes on new data.

        Examples
        --------
        >>> import glmpy
        >>> x, y = [1, 2, 3, 4], ["no", "yes", "no", "yes"]
        >>> glmpy.glmnet(x, y, family="binomial").confusion(x, 0.01, y=y).row(0)
        ('no', 'no', 1)
        """
        data, eta = self._classified(
            "confusion", newdata, s, gamma, y=y, weights=weights, offset=offset
        )
        p = self.family.mean(eta)
        return confusion_table(data.response.y, data.weights, p, self.spec.output_labels)

    def roc(
        self,
        newdata: Any,
        s: float,
        *,
        y: Any = None,
        weights: ArrayLike | str | None = None,
        offset: ArrayLike | None = None,
        gamma: float = 1.0,
    ) -> Roc:
        """The ROC curve of a binomial fit on new data, with `fpr`, `tpr`, `auc` and `plot()`.

        Examples
        --------
        >>> import glmpy
        >>> x, y = [1, 2, 3, 4], [0, 1, 0, 1]
        >>> glmpy.glmnet(x, y, family="binomial").roc(x, 0.01, y=y).tpr
        array([0. , 0.5, 0.5, 1. , 1. ])
        """
        data, eta = self._classified("roc", newdata, s, gamma, y=y, weights=weights, offset=offset)
        return Roc.of(data.response.y, data.weights, eta[0], self.family.mean(eta)[0])

    def survival(
        self,
        newdata: Any,
        s: ArrayLike | None = None,
        times: ArrayLike | None = None,
        *,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        gamma: float = 1.0,
    ) -> SurvivalCurves:
        """A Cox fit's survival curve for each new row, at `times` or else at the event times.

        The baseline hazard follows the fit's rule for ties. `strata` is for fits made from arrays.
        Past the last follow-up time of its stratum, a curve is NaN.

        Examples
        --------
        >>> import glmpy
        >>> fit = glmpy.glmnet([3, 1, 2, 0], glmpy.Surv([1, 2, 3, 4], [1, 1, 0, 1]), family="cox")
        >>> fit.survival([0, 3], s=0.1)
        SurvivalCurves(2 rows, 3 times)
        """
        if not isinstance(self.family, Cox):
            raise GlmpyError(f"survival needs a Cox fit, and this one is {self.family.label}.")
        fit, places = self._holding(s)
        fits = fit.at(fit.lambdas[places], gamma)[1]
        stored = fit.hazards if gamma == 1 else fit.relaxed_hazards.get(gamma)
        if stored is not None:
            hazards = stored[places]
        else:
            kept = sorted({*self.relaxed_hazards, 1})
            hazards = self._hazards(fits, f"A curve at s=inf, or at a gamma not among {kept},")
        clock = np.unique(hazards.times) if times is None else numbers("times", times)
        if np.isnan(clock).any():
            raise GlmpyError("times holds NaN")
        rows = self.spec.new_rows(newdata, offset, strata, need_strata=True)
        eta = self._predictor(fits).link(newdata, rows)[:, 0]
        if 8 * eta.size * len(clock) > self.options.memory_limit:
            raise GlmpyError(
                f"{eta.size:,} curves of {len(clock):,} times are past memory_limit. Give times=."
            )
        curves = hazards.survival(eta, rows.strata, clock)
        return SurvivalCurves(clock, curves[..., 0] if _is_one(s) else curves)

    def summary(self) -> Summary:
        """The model, the rows and the path, as an object that prints as text or HTML.

        Examples
        --------
        >>> import glmpy
        >>> "Gaussian" in str(glmpy.glmnet([1, 2, 3], [2, 4, 5]).summary())
        True
        """
        from glmpy import summary

        return summary.of_path(self)

    def plot(
        self, xvar: Literal["lambda", "norm", "dev"] = "lambda", ax: Axes | None = None
    ) -> Axes:
        """Draw the coefficients against lambda, their L1 norm, or the deviance explained.

        Examples
        --------
        >>> import glmpy
        >>> ax = glmpy.glmnet([1, 2, 3], [2, 4, 5]).plot(xvar="dev")
        """
        from glmpy import plots

        return plots.path(self, xvar, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, without its training rows, to a file that `glmpy.load` reads.

        Examples
        --------
        >>> import glmpy, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     glmpy.glmnet([1, 2, 3], [2, 4, 5]).save(pathlib.Path(folder, "fit.glmpy"))
        ...     glmpy.load(pathlib.Path(folder, "fit.glmpy")).nobs
        3
        """
        from glmpy.saving import write as archive

        archive.write(self.without_data(), path)


def _is_one(s: ArrayLike | None) -> bool:
    return isinstance(s, float) or (s is not None and np.ndim(s) == 0)
