"""Imports point up the list of layers, never down."""

import ast
import pathlib

import pytest

import jaxwrap

LAYERS = [
    "tree",
    "spaces",
    "core",
    "transforms",
    "stages",
    "batch",
    "checks",
    "adapters",
    "display",
]
PACKAGE = pathlib.Path(jaxwrap.__file__).parent


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_layer_imports_only_those_before_it(layer):
    for path in (PACKAGE / layer).glob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxwrap."):
                assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(layer), path
