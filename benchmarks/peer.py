"""adelie, scikit-learn or glum as a peer: answers the requests of peers.py, a line of JSON each.

Run as a script, in an environment that may lack glmpy. They do not standardize, so that is
done here, off the clock, and undone when the coefficients are saved.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

Request = dict[str, Any]


class Solver:
    module: str
    unpack: Callable[[], tuple[Any, Any]] | None
    """The last path: lambdas x outputs x features, and intercepts as lambdas x outputs."""

    def version(self, request: Request) -> str:
        return str(importlib.import_module(self.module).__version__)

    def load(self, request: Request) -> bool:
        folder = Path(request["folder"])
        self.problem = problem = json.loads((folder / "problem.json").read_text())
        (n, p), dtype = problem["shape"], problem["dtype"]
        x, y, mean, self.scale = (np.fromfile(folder / f) for f in ("x", "y", "mean", "scale"))
        if problem["sparse"]:
            rows, starts = (np.fromfile(folder / f).astype(np.int32) for f in ("indices", "indptr"))
            x /= np.repeat(self.scale, np.diff(starts))
            self.X = sparse.csc_matrix((x, rows, starts), shape=(n, p))
            self.shift, self.mean = np.zeros(p), mean / self.scale
        else:
            self.X = np.asfortranarray((x.reshape(p, n).T - mean) / self.scale, dtype)
            self.shift, self.mean = mean, np.zeros(p)
        y = y.reshape(-1, n).T.squeeze() / problem["response_scale"]
        self.y = np.ascontiguousarray(y, dtype)
        strata = folder / "strata"
        self.strata = np.fromfile(strata).astype(int) if strata.exists() else None
        return True

    def path(self, request: Request) -> float:
        self.lambdas = np.array(request["lambdas"])
        start = time.perf_counter()
        self.fit(self.lambdas / self.problem["response_scale"], request)
        return time.perf_counter() - start

    def fit(self, lambdas: Any, request: Request) -> None:
        raise NotImplementedError

    def save(self, request: Request) -> int:
        if self.unpack is None:
            return 0
        beta, intercepts = (a * self.problem["response_scale"] for a in self.unpack())
        beta = beta / self.scale
        lambdas, intercepts = self.lambdas[: len(beta)], intercepts - beta @ self.shift
        for name, array in {"lambdas": lambdas, "beta": beta, "intercepts": intercepts}.items():
            array.astype(float).tofile(Path(request["folder"], name))
        return len(beta)


class Adelie(Solver):
    module = "adelie"

    def loss(self) -> Any:
        from adelie import glm

        y = self.y
        match self.problem["family"]:
            case "probit":
                return glm.binomial(y, link="probit")
            case "mgaussian":
                return glm.multigaussian(y)
            case "multinomial":
                return glm.multinomial(np.eye(int(y.max()) + 1)[y.astype(int)])
            case "cox":
                start = y[:, 0].copy() if y.shape[1] == 3 else np.zeros(len(y))
                return glm.cox(start, y[:, -2].copy(), y[:, -1].copy(), strata=self.strata)
            case name:
                return getattr(glm, name)(y)

    def fit(self, lambdas: Any, request: Request) -> None:
        import adelie

        loss, p, threads = self.loss(), self.X.shape[1], request["threads"]
        outputs = loss.y.shape[1] if loss.is_multi else 1
        wrap = adelie.matrix.sparse if self.problem["sparse"] else adelie.matrix.dense
        if labels := self.problem["settings"].get("group_terms"):
            penalty = {"groups": np.unique(labels, return_index=True)[1]}
        else:
            penalty = {"penalty": np.ones(p, self.X.dtype)}
        state = adelie.grpnet(
            wrap(self.X, n_threads=threads),
            loss,
            alpha=request["alpha"],
            lmda_path=(lambdas / outputs).astype(self.X.dtype),  # its loss averages over outputs
            intercept=self.problem["family"] != "cox",
            early_exit=False,
            progress_bar=False,
            n_threads=threads,
            **penalty,
        )
        if not state.betas.shape[0]:
            raise RuntimeError("fitted no lambda")
        self.unpack = lambda: (
            state.betas.toarray().reshape(-1, p, outputs).transpose(0, 2, 1),
            np.reshape(state.intercepts, (-1, outputs)),
        )


class ScikitLearn(Solver):
    module = "sklearn"

    def fit(self, lambdas: Any, request: Request) -> None:
        from sklearn.linear_model import enet_path

        p, centre = self.X.shape[1], self.y.mean(axis=0)
        centring = {"X_offset": self.mean, "X_scale": np.ones(p)} if self.problem["sparse"] else {}
        _, beta, _ = enet_path(
            self.X,
            self.y - centre,
            l1_ratio=request["alpha"],
            alphas=lambdas,
            copy_X=False,
            **centring,
        )
        beta = beta.reshape(-1, p, len(lambdas)).transpose(2, 0, 1)
        self.unpack = lambda: (beta, centre - beta @ self.mean)

    def tune(self, request: Request) -> float:
        from sklearn.linear_model import ElasticNetCV
        from sklearn.model_selection import KFold

        n, p = self.X.shape
        model = ElasticNetCV(
            l1_ratio=np.maximum(request["alphas"], 1e-3),  # it has no grid for pure ridge
            eps=1e-2 if n < p else 1e-4,
            cv=KFold(10, shuffle=True, random_state=0),
            n_jobs=-1,
        )
        self.unpack = None
        start = time.perf_counter()
        model.fit(self.X, self.y)
        return time.perf_counter() - start


class Glum(Solver):
    """Is given a frame, whose factors are categorical columns, and fits one lambda."""

    module = "glum"

    def load(self, request: Request) -> bool:
        import pandas as pd

        super().load(request)
        columns = {}
        ends = np.cumsum(self.problem["widths"])
        for end, width in zip(ends, self.problem["widths"], strict=True):
            block = self.X[:, end - width : end]
            if width == 1:
                columns[f"x{end}"] = block.toarray().ravel() * self.scale[end - 1]
            else:
                columns[f"x{end}"] = pd.Categorical(block.tocsr().indices)
        self.frame = pd.DataFrame(columns)
        offset = Path(request["folder"], "offset")
        self.offset = np.fromfile(offset) if offset.exists() else None
        return True

    def fit(self, lambdas: Any, request: Request) -> None:
        from glum import GeneralizedLinearRegressor

        # Indicators cannot be scaled, so each column's penalty is.
        model = GeneralizedLinearRegressor(
            family=self.problem["family"], alpha=lambdas[0], l1_ratio=1, P1=self.scale
        )
        model.fit(self.frame, self.y, offset=self.offset)
        beta = model.coef_ * self.scale
        self.unpack = lambda: (beta.reshape(1, 1, -1), np.reshape(model.intercept_, (1, 1)))


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    solver = {"adelie": Adelie, "sklearn": ScikitLearn, "glum": Glum}[sys.argv[1]]()
    importlib.import_module({"sklearn": "sklearn.linear_model"}.get(solver.module, solver.module))
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = {"value": getattr(solver, request["task"])(request)}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
