"""What a library may change without notice stays in a few files, which the manual lists."""

import ast
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import pymc
import pytest

ROOT = Path(__file__).resolve().parents[1]
ALIASES = {"pm": "pymc", "pt": "pytensor.tensor", "xr": "xarray"}
LIBRARIES = "pymc", "pytensor", "numba", "nutpie", "xarray"
INTERNAL_MODULES = re.compile(r"pytensor\.link\.|(numba|xarray)\.core\.|nutpie\.compile")


def library_names(source: str) -> Iterator[str]:
    """Each that is imported, or reached through its module, in full."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name | ast.Attribute):
            first, rest = ast.unparse(node).split(".", 1)
            names = [f"{ALIASES.get(first, first)}.{rest}"]
        yield from (name for name in names if name.split(".")[0] in LIBRARIES)


def is_private(name: str) -> bool:
    if re.search(r"\._[^_]", name) or INTERNAL_MODULES.match(name):
        return True
    return name.startswith("pymc.") and not is_exported_by_pymc(name)


def is_exported_by_pymc(name: str) -> bool:
    """At its top level, or in the `__all__` of the module that it is taken from."""
    module = pymc
    for part in name.split(".")[1:]:
        found = getattr(module, part, None) or importlib.import_module(f"{module.__name__}.{part}")
        if not inspect.ismodule(found):
            return vars(pymc).get(part) is found or part in getattr(module, "__all__", ())
        module = found
    return True


def private_names(source: str) -> set[str]:
    return {name.split(".")[-1] for name in library_names(source) if is_private(name)}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from pymc.distributions.timeseries import AR, RandomWalkRV", {"RandomWalkRV"}),
        ("pm.pytensorf.rewrite_pregrad(pm.math.exp(pm.Normal.dist()))", {"rewrite_pregrad"}),
        ("from numba.core.compiler import Compiler", {"Compiler"}),
        ("from pytensor.tensor.basic import Alloc, _as_tensor_variable", {"_as_tensor_variable"}),
    ],
)
def test_private_names_are_told_from_public_ones(source, expected):
    assert private_names(source) == expected


def test_each_private_name_is_in_a_file_that_the_manual_lists_it_under():
    section = (ROOT / "docs/architecture.md").read_text("utf-8").split("## Private names")[1]
    rows = re.findall(r"^\| `(\S+\.py)` \|(.+)", section.split("\n## ")[0], flags=re.MULTILINE)
    listed = {(file, name) for file, cells in rows for name in re.findall(r"`(\w+)`", cells)}
    sources = {
        path.relative_to(ROOT).as_posix().removeprefix("posterity/"): path.read_text("utf-8")
        for folder in ("posterity", "models", "inference")
        for path in (ROOT / folder).rglob("*.py")
    }
    used = {(file, name) for file, source in sources.items() for name in private_names(source)}
    assert not used - listed, "Use these in a file of the manual's table, and add them to its row."
    assert not {(file, name) for file, name in listed if name not in sources[file]}
