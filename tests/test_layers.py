"""Imports point down, and never go in a circle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["problem", "surrogates", "methods", "runtime", "simulators", "cli"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in (ROOT / "dfo_dist").glob("*/**/*.py")
}


def imported(nodes):
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module in MODULES):
        yield from (name if (name := f"{node.module}.{each.name}") in MODULES else node.module for each in node.names)


def test_no_layer_imports_a_higher_one():
    for module, tree in MODULES.items():
        for other in imported(ast.walk(tree)):
            assert LAYERS.index(other.split(".")[1]) <= LAYERS.index(module.split(".")[1]), (module, other)


def test_there_are_no_circles():
    """Imports for type checkers count. Those in the command's functions only put off loading its own parts."""
    graph = {
        name: set(imported(tree.body if name == "dfo_dist.cli" else ast.walk(tree))) for name, tree in MODULES.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES) > 100
