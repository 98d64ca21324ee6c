"""Made the files of format 1 in this folder, and the predictions expected of them.

They stand for files that users hold, so do not make them again: a new format gets new files.
Two more, each at lambda 0.01, go with the data of the tests that open them: `cbind.glmpy` is
"cbind(wins, losses) ~ x", and `cox_offset.glmpy` is "Surv(exit - entry, e) ~ x + year + offset(o)".
"""

import json
from pathlib import Path

import polars as pl

import glmpy

HERE = Path(__file__).parent


def frames():
    birds = glmpy.datasets.load_penguins().drop_nulls()
    patients = glmpy.datasets.load_breast_cancer().drop_nulls()
    patients = patients.with_columns(spread=pl.col("positive_nodes") > 0)
    return {"splines": birds, "cox": patients, "relaxed": birds, "tuned": birds}


def answers(name, model, frame):
    rows = frame[::70]
    if name == "cox":
        return model.survival(rows, times=[12, 60]).probabilities
    return model.predict(rows, gamma=0.5) if name == "relaxed" else model.predict(rows)


def models(data):
    splines = "log(body_mass_g) ~ species * sex + ns(bill_length_mm, df=3) + poly(year, 2)"
    cox = "Surv(months, recurred) ~ tumor_size + worst_area + mean_texture + strata(spread)"
    relaxed = {"family": "multinomial", "relax": True, "lambdas": [0.1, 0.01]}
    tuned = {"family": "binomial", "alpha": [0, 1], "nlambda": 8, "nfolds": 3}
    return {
        "splines": glmpy.glmnet(splines, data["splines"], alpha=0.5, nlambda=4),
        "cox": glmpy.glmnet(cox, data["cox"], family="cox", nlambda=3),
        "relaxed": glmpy.glmnet("species ~ bill_length_mm + sex", data["relaxed"], **relaxed),
        "tuned": glmpy.cv_glmnet("sex ~ .", data["tuned"], type_measure="auc", **tuned),
    }


if __name__ == "__main__":
    data, expected = frames(), {}
    for name, model in models(data).items():
        model.save(HERE / f"{name}.glmpy")
        expected[name] = answers(name, model, data[name]).tolist()
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")
