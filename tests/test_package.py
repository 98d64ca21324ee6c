"""The docstrings' examples, and the shape of the imports."""

import ast
import doctest
import graphlib
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import glmpy

ROOT = Path(glmpy.__file__).parent
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.rglob("*.py"))
}


@pytest.mark.parametrize(
    "name", [n for n, path in SOURCES.items() if ">>>" in path.read_text("utf-8")]
)
def test_docstring_examples(name, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    failed, attempted = doctest.testmod(importlib.import_module(name))
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
    assert attempted and not failed


def imported_by(path):
    """The modules of glmpy that a file imports at its top level."""
    for node in ast.parse(path.read_text("utf-8")).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in SOURCES)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("glmpy"):
            for alias in node.names:
                full = f"{node.module}.{alias.name}"
                if not alias.name.startswith("_") or node.module != "glmpy":
                    yield full if full in SOURCES else node.module


def test_imports_run_one_way():
    graph = {name: set(imported_by(path)) for name, path in SOURCES.items()}
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle
    layers = ["errors", "design", "families", "solver", "fit", "paths", "cv", "api"]
    rank = {f"glmpy.{layer}": place for place, layer in enumerate(layers)}

    def layer(name):
        return rank.get(".".join(name.split(".")[:2]))

    upward = [
        (name, other)
        for name, others in graph.items()
        for other in others
        if None not in (layer(name), layer(other)) and layer(other) > layer(name)
    ]
    assert graph["glmpy.api"] and not upward


def test_importing_glmpy_loads_no_heavy_library():
    code = "import sys, glmpy; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "glmpy" in loaded
    assert not {"formulaic", "pandas", "matplotlib", "sklearn", "dask"} & set(loaded)
