"""The docstrings' examples, and the shape of the imports."""

import doctest
import graphlib
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import glmpy

ROOT = Path(glmpy.__file__).parent
FILES = {}  # of each module
for path in sorted(ROOT.rglob("*")):
    if path.suffix in (".py", ".pyx", ".pxd", ".pyi"):
        module = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        FILES.setdefault(module.removesuffix(".__init__"), []).append(path)
SOURCES = {name: paths[0] for name, paths in FILES.items() if paths[0].suffix == ".py"}


@pytest.mark.parametrize(
    "name", [n for n, path in SOURCES.items() if ">>>" in path.read_text("utf-8")]
)
def test_docstring_examples(name, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    failed, attempted = doctest.testmod(importlib.import_module(name))
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
    assert attempted and not failed


# Each layer imports only from those before it. The package itself, "", comes last.
LAYERS = (
    *("errors", "runtime", "losses", "matrix", "frames", "formula", "design", "families"),
    *("penalty", "model", "reports", "quadratic", "_cd", "newton", "solver", "cv", "inference"),
    *(
        "saving",
        "export",
        "plots",
        "summary",
        "results",
        "calls",
        "api",
        "estimators",
        "datasets",
        "",
    ),
)
IMPORT = re.compile(r"^ *(?:from +([\w.]+) +)?c?import +(\([^)]*\)|.*)", re.MULTILINE)


def imported_by(text):
    """The modules of glmpy that a text imports or cimports, however deeply that is nested."""
    for source, names in IMPORT.findall(re.sub("#.*", "", text)):
        assert not source.startswith("."), "imports are absolute"
        for name in re.findall(r"([\w.*]+)(?: +as +\w+)?", names):
            full = f"{source}.{name}".lstrip(".")
            if full.split(".")[0] == "glmpy":
                yield full if full in FILES else full.rpartition(".")[0]


def test_every_kind_of_import_is_seen():
    text = """
from glmpy.runtime._team cimport (
    Team,  # (a comment)
)
cimport glmpy._cd as cd
def later():
    from glmpy import plots, glmnet
"""
    assert set(imported_by(text)) == {"glmpy.runtime._team", "glmpy._cd", "glmpy.plots", "glmpy"}


def test_imports_run_one_way():
    graph = {
        name: {other for path in paths for other in imported_by(path.read_text("utf-8"))} - {name}
        for name, paths in FILES.items()
    }
    layer = {name: f"{name}.".split(".")[1] for name in graph}
    assert set(layer.values()) == set(LAYERS)
    upward = [
        (name, other)
        for name, others in graph.items()
        for other in others
        if LAYERS.index(layer[other]) > LAYERS.index(layer[name])
    ]
    assert graph["glmpy.api"] and graph["glmpy._cd"] and not upward
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle


def test_importing_glmpy_loads_no_heavy_library():
    code = "import sys, glmpy; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "glmpy" in loaded
    heavy = {"formulaic", "pandas", "matplotlib", "sklearn", "dask", "scipy.linalg"}
    assert not heavy & set(loaded)
