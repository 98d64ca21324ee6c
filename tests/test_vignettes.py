"""Every vignette runs from another folder, draws its plots, and bears out its prose."""

import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest

matplotlib.use("Agg")
VIGNETTES = Path(__file__).parents[1] / "vignettes"

# A leading claim of each, as a question about the variables that it leaves.
CLAIMS = {
    "quickstart": lambda v: not v["cv"].compare_alphas()["distinguishable"].any(),
    "tuning": lambda v: v["by_make"].best.cvm > 2 * v["cv"].best.cvm,
    "classification": lambda v: 0.05 < v["cv"].assess(v["test"])["class"].item() < 0.15,
    "counts": lambda v: v["dispersion"] > 5 and v["unshrunk"] < v["shrunk"],
    "pricing": lambda v: v["deviance"]["fused"] < v["deviance"]["plain"] and 0.2 < v["sd"] < 0.3,
    "survival": lambda v: v["ranked"].best.cvm < v["ranked"].assess(v["patients"])["C"].item(),
    "formulas": lambda v: 0 < v["by_term"].fit.df[v["by_term"].choose("1se").index] < 63,
    "reading": lambda v: v["gap"] < 1e-9 and v["rates"][-1] > 2 * v["rates"][0],
    "honest_error": lambda v: np.mean(v["plain"]) - 0.02 > np.mean(v["honest"]) > 0.45,
    "one_effect": lambda v: v["both"]["p_value"][0] < 0.05 < v["both"]["p_value"][1],
    "large_data": lambda v: v["passes"] <= 3 and v["gap"].abs().max() < 1e-4,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", sorted({path.stem for path in VIGNETTES.glob("*.py")} - {"output_folder"})
)
def test_vignette(name, tmp_path, monkeypatch):
    script = str(VIGNETTES / f"{name}.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(VIGNETTES)
    monkeypatch.setattr(sys, "argv", [script, "plots"])
    variables = runpy.run_path(script, run_name="__main__")
    assert list(tmp_path.glob(f"plots/{name}_*.png"))
    assert CLAIMS[name](variables)
