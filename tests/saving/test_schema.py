"""The keys of a saved spec. A change to one of these lists is a change of format."""

import json
import zipfile
from dataclasses import fields
from datetime import date

import numpy as np
import polars as pl
import pytest

import glmpy
from glmpy.saving.spec import RECORDS

KEYS = {
    "spec": "by_name formula impute intercept kinds offset_names offset_option outcome pieces "
    "roles state storage strata_labels weights_column",
    "roles": "form functions offsets response strata",
    "outcome": "causes classes columns event_code kind literal names successes_first",
    "node": "args at keywords kind text value",
    "levels": "values",
    "run": "names",
    "numbers": "both count node",
    "factor": "base contrasts levels missing_apart node weights",
    "steps": "breaks factor indicators moment node",
    "crossing": "among columns weights",
    "term": "crossing variables",
    "state of scale(x)": "center scale",
    "state of poly(x, 2)": "a b degree mean",
    "state of bs(x)": "degree intercept knots",
    "state of ns(x, 2)": "intercept knots",
    "state of rcs(x, 3)": "knots width",
    "state of cut(x, 2)": "breaks labels",
}


def records(value):
    if isinstance(value, list):
        for item in value:
            yield from records(item)
    elif isinstance(value, dict):
        ((name, content),) = value.items()
        if name not in ("tuple", "dict", "float"):
            yield name, content
        yield from records(list(content.values()) if isinstance(content, dict) else content)


def test_a_saved_spec_has_these_keys(tmp_path):
    x = np.arange(20.0)
    days = [date(2020, 1, 1 + k) for k in range(20)]
    frame = pl.DataFrame({"y": np.sin(x), "x": x, "d": days, "g": ["a", "b"] * 10})
    terms = "scale(x) + poly(x, 2) + bs(x) + ns(x, 2) + rcs(x, 3) + cut(x, 2) + fuse(x)"
    formula = f"y ~ x + {terms} + as.numeric(factor(g)) + I(d > '2020-01-09') + g:factor(d)"
    glmpy.glmnet(formula, frame, na_action="impute", lambdas=[0.1]).save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        spec = json.loads(archive.read("manifest.json"))["spec"]
    learnt = [(k, v["dict"]) for k, v in spec["state"]["dict"].items() if isinstance(v, dict)]
    found = {(name, " ".join(sorted(keys))) for name, keys in [*records({"spec": spec}), *learnt]}
    assert found == set(KEYS.items())
    starts = {" ".join(key.split()[:2]) for key in spec["state"]["dict"]}
    assert starts == {"state of", "mean of", "means from", "levels of", "zone of", "days of"}


@pytest.mark.parametrize("name", RECORDS)
def test_every_attribute_is_saved(name):
    record = RECORDS[name]
    assert sorted(record.keys.values()) == sorted(field.name for field in fields(record.cls))
