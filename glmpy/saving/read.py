"""Opening the files that `glmpy.saving.write` writes. See docs/saving.md."""

from __future__ import annotations

import io
import json
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glmpy.design import Dataset, Spec, Stream, is_lazy
from glmpy.design.plan import columns_of
from glmpy.design.stream import rows_in_block
from glmpy.errors import DataWarning, GlmpyError
from glmpy.families import FAMILIES
from glmpy.families.base import BaseFamily
from glmpy.families.glm import Family
from glmpy.frames.sources import open_source
from glmpy.model.coefficients import STATUS_NAMES, Coefficients
from glmpy.model.hazards import Hazards, last_follow_up
from glmpy.model.options import SAVED, Functions, Options, PerRow
from glmpy.model.path import FittedPath
from glmpy.model.quantiles import PROBABILITIES, Candidate, Quantiles
from glmpy.model.selection import Curve, select
from glmpy.model.training import Training, offset_mean
from glmpy.model.tuning import Tuning
from glmpy.penalty.spec import PenaltySpec, Pooling
from glmpy.runtime.arrays import Floats
from glmpy.runtime.memory import machine_memory
from glmpy.saving.spec import read_spec, with_level_weights
from glmpy.saving.write import CUSTOM, FORMAT, MANIFEST, VERSION

Record = dict[str, Any]
_BLOCK_BYTES = 2**24  # of a stream that is opened again


def read(
    path: str | PathLike[str], functions: Functions, family: Family | None
) -> tuple[list[FittedPath], Tuning | None]:
    """Each alpha's path, and the tuning if there was one."""
    with open(path, "rb") as file, _diagnosed(path), zipfile.ZipFile(file) as archive:
        manifest = _manifest(archive, path)
        reader = _Reader(archive, read_spec(manifest["spec"], functions))
        if manifest["version"] == 1:
            reader = _from_format_1(manifest, reader)
        fits = reader.fits(manifest, _family(manifest["family"], family))
        tuning = None if manifest["tuning"] is None else reader.tuning(manifest["tuning"], fits)
    return fits, tuning


@contextmanager
def _diagnosed(path: str | PathLike[str]) -> Iterator[None]:
    """Whatever goes wrong in decoding, as one error that names the file."""
    try:
        yield
    except GlmpyError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise GlmpyError(
            f"{path} is truncated or damaged, or was not written by glmpy's save(): {error}"
        ) from error


def _manifest(archive: zipfile.ZipFile, path: str | PathLike[str]) -> Record:
    manifest = json.loads(archive.read(MANIFEST)) if MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise GlmpyError(f"{path} is a zip file, but was not written by glmpy's save().")
    if manifest["version"] > VERSION:
        raise GlmpyError(
            f"{path} has format {manifest['version']}, and this glmpy reads up to format "
            f"{VERSION}. Upgrade glmpy."
        )
    return manifest


def _family(record: Record, given: Family | None) -> BaseFamily:
    if record["name"] == CUSTOM:
        name, label = record["class"], record["label"]
        if not (isinstance(given, Family) and (type(given).__name__, given.label) == (name, label)):
            raise GlmpyError(
                f"The fit has your own family, {label}, and a saved fit holds no code. "
                f"Pass the same one with family={name}(...)."
            )
        return given
    cls = FAMILIES[record["name"]]
    family = cls(**{key: record[key] for key in cls.parameters()})
    if given is not None and given != family:
        raise GlmpyError(f"The fit's family is {family.label}. Leave out family=.")
    return family


@dataclass(frozen=True)
class _Reader:
    """Compiled code trusts shapes and positions, so each is checked here. None is any length."""

    archive: zipfile.ZipFile
    spec: Spec

    def array(self, name: str, shape: tuple[int | None, ...], kind: str) -> NDArray[Any]:
        # Reading the member whole makes zipfile verify its CRC before NumPy parses it.
        array = np.lib.format.read_array(io.BytesIO(self.archive.read(name)), allow_pickle=False)
        fitting = array.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
        )
        if not fitting or array.dtype.kind != kind:
            raise ValueError(f"{name} has the wrong shape or type")
        return array

    def floats(self, name: str | Floats, *shape: int | None) -> Floats:
        """The array of that name, or the array itself that a migration has put in its place."""
        array = name if isinstance(name, np.ndarray) else self.array(name, shape, "f")
        return np.ascontiguousarray(array, np.float64)

    def positions(self, name: str, stop: int, *shape: int | None) -> NDArray[np.intp]:
        array = self.array(name, shape, "i")
        if ((array < 0) | (array >= stop)).any():
            raise ValueError(f"{name} holds a value out of range")
        return array.astype(np.intp)

    def statuses(self, name: str, *shape: int) -> NDArray[np.int8]:
        return self.positions(name, len(STATUS_NAMES), *shape).astype(np.int8)

    def coefficients(self, record: Record, count: int) -> Coefficients:
        columns = self.positions(record["columns"], self.spec.n_columns, None)
        if (np.diff(columns) <= 0).any():
            raise ValueError(f"{record['columns']} is not in ascending order")
        outputs, cuts = self.spec.outcome.n_outputs or 1, None
        if self.spec.response_kind == "ordinal":
            cuts = self.floats(record["thresholds"], count, self.spec.outcome.width - 1)
        return Coefficients(
            columns=columns,
            beta=self.floats(record["beta"], len(columns), count, outputs),
            intercepts=self.floats(record["intercepts"], count, outputs),
            loss=self.floats(record["loss"], count),
            kkt=self.floats(record["kkt"], count),
            status=self.statuses(record["status"], count),
            cause=record["cause"],
            thresholds=cuts,
        )

    def options(self, record: Record) -> Options:
        return Options(
            lambdas=record["lambdas"] and self.floats(record["lambdas"], None),
            memory_limit=machine_memory(),
            **{name: record[name] for name in SAVED if name in record},  # else it is newer
        )

    def penalties(self, record: Record) -> PenaltySpec:
        p = self.spec.n_columns
        return PenaltySpec(
            factors=self.floats(record["factors"], p),
            lower=record["lower"] and self.floats(record["lower"], p),
            upper=record["upper"] and self.floats(record["upper"], p),
            groups=record["groups"] and self.positions(record["groups"], p, p),
            learnt=bool(record["learnt"]),
            pooling=self.pooling(record) if self.spec.pooled else None,
        )

    def pooling(self, record: Record) -> Pooling:
        pairs = zip(self.spec.pooled, record["pooled_sd"], strict=True)
        return Pooling(
            {term.name: float(sd) for (_, term), sd in pairs}, float(record["dispersion"])
        )

    def training(self, record: Record) -> Training:
        return Training(
            nobs=int(record["rows_used"]),
            n_input=int(record["rows_given"]),
            dropped=dict(record["dropped"]),
            imputed=dict(record["imputed"]),
            weight=float(record["weight"]),
            null_loss=float(record["null_loss"]),
            null=self.coefficients(record["null_fit"], 1),
            lasso_max=float(record["lasso_max"]),
            mean=self.floats(record["mean"], self.spec.n_columns),
            sd=self.floats(record["sd"], self.spec.n_columns),
            offset_mean=float(record["offset_mean"]),
            checksum=self.floats(record["checksum"], None),
        )

    def event_times(self, record: Record) -> tuple[Floats, NDArray[np.intp]]:
        times, strata = self.floats(record["times"], None), len(self.spec.strata_labels or [None])
        return times, self.positions(record["strata_start"], len(times) + 1, strata + 1)

    def hazards(self, record: Record, count: int) -> Hazards:
        times, starts = self.event_times(record)
        ends = self.floats(record["ends"], len(starts) - 1)
        return Hazards(times, starts, ends, self.floats(record["log_jumps"], count, len(times)))

    def relaxed_hazards(self, record: Record | None, count: int) -> dict[float, Hazards]:
        if record is None:
            return {}
        return {float(own["gamma"]): self.hazards(record | own, count) for own in record["relaxed"]}

    def fits(self, manifest: Record, family: BaseFamily) -> list[FittedPath]:
        options, penalties = (
            self.options(manifest["options"]),
            self.penalties(manifest["penalties"]),
        )
        training = self.training(manifest["training"])

        def fit(record: Record) -> FittedPath:
            lambdas = self.floats(record["lambdas"], None)
            return FittedPath(
                spec=self.spec,
                family=family,
                options=options,
                penalties=penalties,
                training=training,
                alpha=float(record["alpha"]),
                lambda_max=np.inf if record["lambda_max"] is None else float(record["lambda_max"]),
                lambdas=lambdas,
                path=self.coefficients(record["fits"], len(lambdas)),
                refits=record["refits"] and self.coefficients(record["refits"], len(lambdas)),
                hazards=record["hazards"] and self.hazards(record["hazards"], len(lambdas)),
                relaxed_hazards=self.relaxed_hazards(record["hazards"], len(lambdas)),
                data=None,
            )

        first, *rest = manifest["paths"]
        return [fit(first), *map(fit, rest)]

    def curve(self, record: Record, folds: int) -> Curve:
        lambdas, gammas = self.floats(record["lambdas"], None), tuple(map(float, record["gammas"]))
        return Curve(
            alpha=float(record["alpha"]),
            lambdas=lambdas,
            gammas=gammas,
            losses=self.floats(record["losses"], folds, len(gammas), len(lambdas)),
            statuses=self.statuses(record["statuses"], folds, len(gammas), len(lambdas)),
            weights=self.floats(record["fold_weights"], folds),
            overlap=float(record["overlap"]),
            sign=-1 if record["maximized"] else 1,
            gross=None if record.get("gross") is None else self.floats(record["gross"], folds),
        )

    def quantiles(self, record: Record) -> tuple[Candidate, Quantiles]:
        candidate = Candidate(*(float(record[key]) for key in ("alpha", "lambda", "gamma")))
        values = self.floats(record["quantiles"], len(PROBABILITIES))
        return candidate, Quantiles(values, float(record["rows"]))

    def tuning(self, record: Record, fits: list[FittedPath]) -> Tuning:
        curves = tuple(self.curve(curve, len(record["fold_labels"])) for curve in record["curves"])
        if [curve.alpha for curve in curves] != [fit.alpha for fit in fits] or not select(curves):
            raise ValueError("the curves do not go with the paths")
        shape = len(fits[0].spec.term_names), fits[0].path.beta.shape[2]
        return Tuning(
            measure=record["measure"],
            curves=curves,
            fits={fit.alpha: fit for fit in fits},
            fold_labels=list(record["fold_labels"]),
            fold_repeats=list(record["fold_repeats"]),
            failures=list(record["failures"]),
            spreads=record.get("spreads") and self.floats(record["spreads"], *shape),
            quantiles=dict(map(self.quantiles, record.get("residuals", []))),
        )


def _from_format_1(manifest: Record, reader: _Reader) -> _Reader:
    """Bring the manifest up to date in place, with what format 1 lacks derived from what it has."""
    spec, training = reader.spec, manifest["training"]
    outcome = replace(spec.outcome, literal=True)
    if spec.roles.form in ("cbind", "Surv") and outcome.kind in ("binary", "survival"):
        columns, counts = tuple(node.text for node in spec.roles.response), outcome.kind == "binary"
        outcome = replace(outcome, columns=columns[:: -1 if counts else 1], successes_first=counts)
    training["offset_mean"] = 0.0
    if outcome.kind == "survival" and (spec.offset_option or spec.roles.offsets):
        # The checksum has a mean, under arbitrary weights, of each column of the design, then of
        # start, stop, event and weight, and then of the offset.
        training["offset_mean"] = reader.floats(training["checksum"], None)[spec.n_columns + 4]
    for path in manifest["paths"]:
        if record := path["hazards"]:
            times, starts = reader.event_times(record)
            count = len(reader.floats(path["lambdas"], None))
            with np.errstate(divide="ignore"):
                log_jumps = np.log(reader.floats(record["jumps"], count, len(times)))
            record["log_jumps"] = log_jumps - reader.floats(record["level"], count)[:, None]
            # Follow-up is known to have reached a stratum's last event.
            record["ends"] = np.where(np.diff(starts) > 0, np.r_[0, times][starts[1:]], 0)
            record["relaxed"] = []
    if not (spec.intercept or manifest["options"]["fit_constants"]):
        # Its constant columns had no coefficient, so they get none at lambdas off its grid.
        constant = reader.floats(training["sd"], spec.n_columns) == 0
        factors = reader.floats(manifest["penalties"]["factors"], spec.n_columns)
        manifest["penalties"]["factors"] = np.where(constant, np.inf, factors)
    spec = with_level_weights(spec, reader.floats(training["mean"], spec.n_columns))
    return replace(reader, spec=replace(spec, outcome=outcome))


def with_rows(fit: FittedPath, rows: Dataset | Stream) -> FittedPath:
    """The rows give exactly what a file of format 1 could only approach."""
    if fit.hazards is None or isinstance(rows, Stream):
        return replace(fit, data=rows)
    ends = last_follow_up(rows)
    return replace(
        fit,
        training=replace(fit.training, offset_mean=offset_mean(rows)),
        hazards=replace(fit.hazards, ends=ends),
        relaxed_hazards={g: replace(own, ends=ends) for g, own in fit.relaxed_hazards.items()},
        data=rows,
    )


def training_rows(
    fit: FittedPath, data: Any, y: Any, weights: PerRow, offset: ArrayLike | None
) -> Dataset | Stream:
    was_streamed = not len(fit.training.checksum)
    if was_streamed and is_lazy(data):
        if not (y is None and weights is None and offset is None):
            raise GlmpyError("A streamed fit finds y, weights and offset in data. Leave them out.")
        return _stream(fit, data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # the fit has already told of these rows
        rows = fit.spec.read(data, y, weights=weights, offset=offset, as_fitted=True)
    if len(rows.weights) != fit.nobs:
        raise GlmpyError(
            f"The data is not what the fit was made from: it has {len(rows.weights):,} complete "
            f"rows, and the fit used {fit.nobs:,}. Leave out any that lacked a fold or group."
        )
    fit.training.require_same(rows)
    return rows


def _stream(fit: FittedPath, lazy: Any) -> Stream:
    """Made from the spec, since parsing the file's formula could call the caller's functions."""
    spec, training = fit.spec, fit.training
    options = {"weights": spec.weights_column, "offset": spec.offset_option}
    arguments = {option: name for option, name in options.items() if isinstance(name, str)}
    used = [*(spec.columns_used or ()), *spec.roles.columns(), *arguments.values()]
    columns = list(dict.fromkeys(used))
    source = open_source(lazy, columns, _BLOCK_BYTES, columns_of(spec.roles.response))
    rows = rows_in_block(spec, _BLOCK_BYTES, len(columns))
    counts = training.n_input, training.nobs, training.dropped
    return Stream(spec, *counts, None, source, arguments, rows, passes=0)
