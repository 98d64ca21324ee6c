"""Made the files of format 2 in this folder, and the answers expected of them.

They stand for files that users hold, so do not make them again: a new format gets new files.
"""

import json
from pathlib import Path

import polars as pl

import glmpy
from glmpy.families import FineGray, Huber, NegativeBinomial, Quantile, Tweedie

HERE = Path(__file__).parent
TUNING = {"alpha": 1, "nfolds": 3}
MODELS = {
    "fused": (
        "log(body_mass_g) ~ fuse(bill_length_mm, bins=5, monotone='increasing') + fuse(size)"
        " + pool(island, year) + species:sex",
        TUNING | {"na_action": "impute"},
    ),
    "quantile": ("body_mass_g ~ bill_depth_mm + pool(species)", {"family": Quantile(0.8)}),
    "huber": ("body_mass_g ~ bill_depth_mm + sex", TUNING | {"family": Huber(), "penalty": "scad"}),
    "ordinal": ("size ~ bill_depth_mm + island", {"family": "ordinal", "relax": True}),
    "fine_gray": ("Surv(bill_length_mm // 2, size) ~ bill_depth_mm", {"family": FineGray("large")}),
    "theta": (
        "count ~ bill_depth_mm + island",
        {"family": NegativeBinomial(), "penalty": "mcp", "concavity": 4, "group_terms": ["island"]},
    ),
    "power": ("count ~ bill_depth_mm + pool(island, sd=0.3)", {"family": Tweedie()}),
}


def frame():
    mass, sizes = pl.col("body_mass_g"), pl.Enum(["small", "medium", "large"])
    size = ((mass > 3700).cast(pl.UInt8) + (mass > 4600)).replace_strict(
        range(3), sizes.categories, return_dtype=sizes
    )
    birds = glmpy.datasets.load_penguins().drop_nulls()
    return birds.with_columns(size=size, count=(mass // 500 - 5) ** 2)


def fitted(name):
    formula, options = MODELS[name]
    call = glmpy.cv_glmnet if "nfolds" in options else glmpy.glmnet
    return call(formula, frame(), nlambda=3, lambda_min_ratio=0.05, **options)


def answers(name, model):
    rows = frame()[::70]
    if name == "fine_gray":
        return model.incidence(rows, times=[22, 25]).probabilities
    if isinstance(model, glmpy.CVGlmnetFit):
        return model.predict_interval(rows).to_numpy()
    return model.predict(rows, gamma=0.5) if name == "ordinal" else model.predict(rows)


if __name__ == "__main__":
    expected = {}
    for name in MODELS:
        model = fitted(name)
        model.save(HERE / f"{name}.glmpy")
        expected[name] = answers(name, model).tolist()
    (HERE / "expected_format_2.json").write_text(json.dumps(expected) + "\n")
