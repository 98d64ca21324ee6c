"""The peers, each a subprocess that answers one line of JSON with another."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from select import select
from typing import Any

import numpy as np
from scipy import sparse

from . import kkt
from .report import Timing
from .timing import BUDGET, CORES, best_of
from .workload import POWER, THETA, Workload, widths

HERE = Path(__file__).parent
PATIENCE = 120  # seconds for starting, loading and saving, none of which is timed
INSTALL = {
    "R": "`conda install -c conda-forge r-glmnet=5.0 r-jsonlite r-statmod r-mass`, "
    "then put Rscript on PATH or in GLMPY_RSCRIPT",
    "adelie": "`python -m venv adelie-env && adelie-env/bin/pip install adelie` (it needs "
    "NumPy < 2), then set GLMPY_ADELIE_PYTHON=adelie-env/bin/python",
    "scikit-learn": "`pip install scikit-learn`",
    "glum": "`pip install glum`",
}


class PeerError(Exception):
    pass


class Peer:
    def __init__(self, name: str, command: list[str], **environment: str) -> None:
        self.name, self.command, self.environment = name, command, environment
        self.process: subprocess.Popen[str] | None = None
        self.loaded: Path | None = None

    def ask(self, task: str, limit: float = PATIENCE, **details: Any) -> Any:
        """The answer to one request. The process is stopped if it takes over `limit` seconds."""
        if self.process is None:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env=os.environ | self.environment,
                start_new_session=True,  # so that R's forked workers can be stopped with it
            )
        print(json.dumps({"task": task, **details}), file=self.process.stdin, flush=True)
        assert self.process.stdout
        if not select([self.process.stdout], [], [], limit)[0]:
            self.close()
            raise TimeoutError
        line = self.process.stdout.readline()
        if not line.startswith("{"):
            self.close()
            raise PeerError(line.strip() or "the process ended")
        answer = json.loads(line)
        if "error" in answer:
            raise PeerError(answer["error"])
        return answer["value"]

    def close(self) -> None:
        if self.process is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()
        self.process = self.loaded = None

    def supports(self, task: str, workload: Workload) -> bool:
        """Whether the peer solves the same problem."""
        family, settings = workload.family, workload.settings
        if "group_terms" in settings:
            return self.name == "adelie"
        if self.name == "R" or "relax" in settings:
            return self.name == "R"
        if self.name == "glum":
            return task == "path" and family in ("gaussian", "binomial", "poisson")
        if self.name == "scikit-learn":
            return family == "gaussian" or (family == "mgaussian" and task == "path")
        families = {"gaussian", "binomial", "probit", "poisson", "mgaussian", "cox"}
        return task == "path" and (family in families or "type_multinomial" in settings)

    def time(
        self,
        task: str,
        workload: Workload,
        folder: Path,
        limit: float,
        budget: float,
        **details: Any,
    ) -> Timing:
        try:
            if self.loaded != folder:
                self.ask("load", folder=str(folder))
                self.loaded = folder
            try:
                best = best_of(lambda: self.ask(task, limit, **details), budget)
            except TimeoutError:
                return Timing(limit, stopped=True)
            count = self.ask("save", folder=str(folder))
        except (PeerError, OSError) as error:
            return Timing(note=str(error) or type(error).__name__)
        if not count:
            return Timing(best)
        solution = _read_solution(folder, workload.X.shape[1], count)
        wanted = len(details.get("lambdas", solution.lambdas))
        note = f"fitted {count} of {wanted} lambdas" if count < wanted else ""
        return Timing(best, kkt.worst_residual(workload, solution, details["alpha"]), note=note)


def _read_solution(folder: Path, p: int, count: int) -> kkt.Solution:
    lambdas, beta, intercepts = (np.fromfile(folder / f) for f in ("lambdas", "beta", "intercepts"))
    return kkt.Solution(lambdas, beta.reshape(count, -1, p).T, intercepts.reshape(count, -1).T)


@contextmanager
def _dumped(workload: Workload) -> Iterator[Path]:
    """A folder of column-major float64 files, and `problem.json` to describe them."""
    X, (mean, scale) = workload.X, kkt.moments(workload)
    is_sparse = sparse.issparse(X)
    arrays = {"x": X.data, "indices": X.indices, "indptr": X.indptr} if is_sparse else {"x": X}
    arrays |= {"y": workload.response, "mean": mean, "scale": scale}
    if workload.strata is not None:
        arrays["strata"] = workload.strata
    if workload.offset is not None:
        arrays["offset"] = workload.offset
    problem = {
        "shape": X.shape,
        "sparse": is_sparse,
        "dtype": X.dtype.name,
        "family": workload.family,
        "settings": workload.settings,
        "response_scale": kkt.response_scale(workload),
        "widths": None if workload.predictors is None else widths(workload.predictors),
        "theta": THETA,
        "power": POWER,
    }
    with tempfile.TemporaryDirectory() as name:
        for file, array in arrays.items():
            np.asarray(array, dtype=float).ravel(order="F").tofile(Path(name, file))
        Path(name, "problem.json").write_text(json.dumps(problem))
        yield Path(name)


class Peers:
    """The peers that are installed."""

    def __init__(self, limit: float, wanted: bool = True) -> None:
        self.limit = limit
        self.found: list[Peer] = []
        self.versions: dict[str, str] = {}
        for peer in self._candidates() if wanted else ():
            try:
                self.versions[peer.name] = peer.ask("version")
                self.found.append(peer)
            except (PeerError, OSError):
                peer.close()
                self.versions[peer.name] = f"not found. To install it: {INSTALL[peer.name]}"

    @staticmethod
    def _candidates() -> list[Peer]:
        rscript = os.environ.get("GLMPY_RSCRIPT", "Rscript")
        python = os.environ.get("GLMPY_ADELIE_PYTHON") or shutil.which("python") or sys.executable
        script = str(HERE / "peer.py")
        return [
            Peer("R", [rscript, str(HERE / "peer.R")], OPENBLAS_NUM_THREADS="1"),
            Peer("adelie", [python, script, "adelie"]),
            Peer("scikit-learn", [sys.executable, script, "sklearn"]),
            Peer("glum", [sys.executable, script, "glum"]),
        ]

    def among(self, *names: str) -> list[str]:
        return [peer.name for peer in self.found if peer.name in names]

    def time(
        self,
        task: str,
        workload: Workload,
        requests: Sequence[dict[str, Any]],
        only: Sequence[str] = ("R", "adelie", "scikit-learn"),
        budget: float = BUDGET,
    ) -> list[dict[str, Timing]]:
        """For each request, the time of each of `only` that can run it."""
        results: list[dict[str, Timing]] = [{} for _ in requests]
        able = [peer for peer in self.found if peer.name in only and peer.supports(task, workload)]
        if not able:
            return results
        with _dumped(workload) as folder:
            for request, times in zip(requests, results, strict=True):
                for peer in able:
                    run = partial(peer.time, task, workload, folder, budget=budget, **request)
                    times[peer.name] = parallel = run(limit=self._limit_after(times), threads=CORES)
                    # adelie's threads can slow it down, and R's forks can outweigh a short job.
                    short = peer.name == "R" and task == "tune" and (parallel.seconds or 0) < 1
                    if CORES > 1 and (peer.name == "adelie" or short):
                        both = parallel, run(limit=self._limit_after(times), threads=1)
                        times[peer.name] = min(both, key=lambda t: t.rank)
        return results

    def _limit_after(self, times: dict[str, Timing]) -> float:
        """Only the fastest peer counts, so one that is well behind need not finish."""
        behind = (max(2, 1.25 * t.seconds) for t in times.values() if t.seconds)
        return min([self.limit, *behind])

    def close(self) -> None:
        for peer in self.found:
            peer.close()
