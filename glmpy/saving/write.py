"""Writing a fit to a file: a zip of one JSON manifest and NumPy arrays. See docs/saving.md.

Every key below is part of the format, whatever the attribute behind it comes to be called.
"""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from glmpy.families import FAMILIES
from glmpy.families.base import BaseFamily
from glmpy.model.coefficients import Coefficients
from glmpy.model.hazards import Hazards
from glmpy.model.options import SAVED
from glmpy.model.path import FittedPath
from glmpy.model.selection import Curve
from glmpy.model.tuning import Tuning
from glmpy.saving.spec import write_spec

FORMAT, VERSION, MANIFEST = "glmpy", 2, "manifest.json"
CUSTOM = "custom"


def write(result: FittedPath | Tuning, path: str | os.PathLike[str]) -> None:
    tuned = result if isinstance(result, Tuning) else None
    fits = list(result.fits.values()) if isinstance(result, Tuning) else [result]
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        **_shared(fits[0]),
        "paths": [_path(fit) for fit in fits],
        "tuning": _tuning(tuned) if tuned else None,
    }
    with _replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:

        def store(value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return _scalar(value)
            name = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(_member(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _portable(value), allow_pickle=False)
            return name

        text = json.dumps(manifest, default=store, allow_nan=False, indent=1)
        archive.writestr(_member(MANIFEST), text)


def _member(name: str) -> zipfile.ZipInfo:
    """An entry with a fixed date, so that the same fit gives the same bytes."""
    info = zipfile.ZipInfo(name)
    info.compress_type = zipfile.ZIP_DEFLATED
    return info


def _scalar(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A saved fit cannot hold {value!r}, of type {type(value).__name__}.")


def _portable(array: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(array, "<f8" if array.dtype.kind == "f" else "<i8")


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is complete."""
    path = path.resolve()  # write through a link, and do not replace the link
    draft = path.with_name(f".glmpy-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.is_file():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _shared(fit: FittedPath) -> dict[str, Any]:
    """What all the alphas of a tuning have in common."""
    training, penalties = fit.training, fit.penalties
    return {
        "spec": write_spec(fit.spec),
        "family": _family(fit.family),
        "options": {name: getattr(fit.options, name) for name in ("lambdas", *SAVED)},
        "penalties": {
            "factors": penalties.factors,
            "lower": penalties.lower,
            "upper": penalties.upper,
            "groups": penalties.groups,
            "learnt": penalties.learnt,
            "pooled_sd": list(fit.pooled_sd.values()),
            "dispersion": penalties.pooling and penalties.pooling.dispersion,
        },
        "training": {
            "rows_used": training.nobs,
            "rows_given": training.n_input,
            "dropped": training.dropped,
            "imputed": training.imputed,
            "weight": training.weight,
            "null_loss": training.null_loss,
            "null_fit": _coefficients(training.null),
            "lasso_max": training.lasso_max,
            "mean": training.mean,
            "sd": training.sd,
            "offset_mean": training.offset_mean,
            "checksum": training.checksum,
        },
    }


def _family(family: BaseFamily) -> dict[str, Any]:
    for name, cls in FAMILIES.items():
        if type(family) is cls:
            return {"name": name, **{key: getattr(family, key) for key in family.parameters()}}
    return {"name": CUSTOM, "class": type(family).__name__, "label": family.label}


def _coefficients(fits: Coefficients) -> dict[str, Any]:
    return {
        "columns": fits.columns,
        "beta": fits.beta,
        "intercepts": fits.intercepts,
        "thresholds": fits.thresholds,
        "loss": fits.loss,
        "kkt": fits.kkt,
        "status": fits.status,
        "cause": fits.cause,
    }


def _hazards(hazards: Hazards, relaxed: dict[float, Hazards]) -> dict[str, Any]:
    return {
        "times": hazards.times,
        "strata_start": hazards.strata_start,
        "ends": hazards.ends,
        "log_jumps": hazards.log_jumps,
        "relaxed": [{"gamma": g, "log_jumps": own.log_jumps} for g, own in relaxed.items()],
    }


def _path(fit: FittedPath) -> dict[str, Any]:
    return {
        "alpha": fit.alpha,
        "lambda_max": fit.lambda_max if fit.lambda_max < np.inf else None,
        "lambdas": fit.lambdas,
        "fits": _coefficients(fit.path),
        "refits": fit.refits and _coefficients(fit.refits),
        "hazards": fit.hazards and _hazards(fit.hazards, fit.relaxed_hazards),
    }


def _tuning(cv: Tuning) -> dict[str, Any]:
    return {
        "measure": cv.measure,
        "fold_labels": [x if isinstance(x, int | float | str) else str(x) for x in cv.fold_labels],
        "fold_repeats": cv.fold_repeats,
        "failures": cv.failures,
        "spreads": cv.spreads,
        "residuals": [
            {"alpha": alpha, "lambda": at, "gamma": gamma, "rows": q.rows, "quantiles": q.values}
            for (alpha, at, gamma), q in sorted(cv.quantiles.items())
        ],
        "curves": [_curve(curve) for curve in cv.curves],
    }


def _curve(curve: Curve) -> dict[str, Any]:
    return {
        "alpha": curve.alpha,
        "lambdas": curve.lambdas,
        "gammas": curve.gammas,
        "losses": curve.losses,
        "statuses": curve.statuses,
        "fold_weights": curve.weights,
        "overlap": float(curve.overlap),
        "maximized": curve.sign < 0,
        "gross": curve.gross,
    }
