"""Imports point up the list of layers, never down, and never in a circle."""

import ast
import graphlib
import pathlib
import sys

import pytest

import jaxwrap

LAYERS = [
    *("tree", "spaces", "_compiler", "core", "pipeline", "transforms", "stages", "run", "checks"),
    *("envs", "suites", "clients", "plot", "__init__", "cli", "__main__"),
]
# A client's classes derive from those of an optional package, so its module loads with that.
LOADED_LATE = {f"jaxwrap.clients.as_{client}" for client in ("brax", "gymnasium", "gymnax")}
ALWAYS_THERE = {"jaxwrap", "chex", "flax", "jax", "numpy", *sys.stdlib_module_names}

PACKAGE = pathlib.Path(jaxwrap.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
}


def is_module(name):
    return name in MODULES or f"{name}.__init__" in MODULES


def imports(tree):
    """Every module that is imported anywhere in a tree."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "import by the full name"
            full = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if is_module(name) else node.module for name in full)


def own_imports(tree):
    own = {name for name in imports(tree) if name.split(".")[0] == "jaxwrap"}
    return {name if name in MODULES else f"{name}.__init__" for name in own}


def layer(module):
    return LAYERS.index(module.split(".")[1])


@pytest.mark.parametrize("module", sorted(set(MODULES) - {"jaxwrap.__init__"}))
def test_a_module_imports_only_its_layer_and_those_before_it(module):
    assert all(layer(name) <= layer(module) for name in own_imports(MODULES[module]))


def test_there_is_no_circle():
    graph = {module: own_imports(tree) for module, tree in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def late_imports(tree):
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return {name for function in functions for name in imports(function)}


def test_only_optional_packages_are_imported_inside_functions():
    late = set().union(*map(late_imports, MODULES.values())) - LOADED_LATE
    assert not {name for name in late if name.split(".")[0] in ALWAYS_THERE}


def test_an_import_inside_a_function_is_seen():
    tree = ast.parse("class A:\n def f():\n  from jaxwrap.plot import plots")
    assert own_imports(tree) == late_imports(tree) == {"jaxwrap.plot.plots"}
