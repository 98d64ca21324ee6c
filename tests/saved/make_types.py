"""Made `types.glmpy`, `zones.glmpy` and `types.json` with the last release that wrote format 1.

They stand for files that users hold, so do not make them again.
"""

import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

import glmpy

HERE = Path(__file__).parent
TYPES = (
    "y ~ I(small > 0.1) + I(key == 9007199254740992) + I(key %% 2) + factor(key - 1) "
    "+ np.isnan(gaps) + factor(at) + seconds"
)
ZONES = "Surv(time, event) ~ y + strata(at)"


def frame():
    k = np.arange(60)
    hours = [datetime(2020, 1, 1) + timedelta(hours=int(hour)) for hour in k % 3]
    return pl.DataFrame(
        {
            "y": np.sin(k) + k % 4,
            "small": np.float32([0.1, 0.05, 0.3, 0.1, 0.2])[k % 5],
            "key": 2**53 + k % 4,
            "gaps": np.where(k % 7, k, np.nan),
            "at": pl.Series(hours).dt.replace_time_zone("Europe/Paris"),
            "seconds": 1.6e9 + 1e6 * np.cos(k),
            "time": 1.0 + k * 7 % 23,
            "event": k % 4 > 0,
        }
    )


def answers(types, zones):
    rows = frame()[:12]
    curves = zones.survival(rows, times=[5, 10]).probabilities
    return {"link": types.predict(rows).tolist(), "curves": curves.tolist()}


if __name__ == "__main__":
    types = glmpy.glmnet(TYPES, frame(), alpha=0, lambdas=[0.1], na_action="impute")
    zones = glmpy.glmnet(ZONES, frame(), family="cox", lambdas=[0.01])
    types.save(HERE / "types.glmpy")
    zones.save(HERE / "zones.glmpy")
    (HERE / "types.json").write_text(json.dumps(answers(types, zones)))
