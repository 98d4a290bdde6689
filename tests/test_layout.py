"""The harness's folders are its stages, and each imports only from those before it."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "crlbench"
STAGES = [
    "core", "training", "mdp", "results", "jobs", "scoring", "reports", "task_distances",
    "commands", "cli",
]  # fmt: skip


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


FILES = {
    name_of(path).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}


def imports(module):
    """Of the harness's own modules, in functions and for type checkers too."""
    package = name_of(FILES[module]).rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                target = f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base
                if target in FILES:
                    yield target


def test_no_stage_imports_a_later_one():
    def stage(module):
        return STAGES.index(module.split(".")[1])

    assert [(a, b) for a in FILES for b in imports(a) if stage(b) > stage(a)] == []


def test_imports_make_no_circle():
    order = graphlib.TopologicalSorter({module: set(imports(module)) for module in FILES})
    assert set(order.static_order()) == FILES.keys()


@pytest.mark.parametrize("name", ["tests", "crlbench", "benchmarks", "docs"])
def test_the_rest_of_a_clone_is_not_part_of_the_package(name):
    assert importlib.util.find_spec(f"crlbench.{name}") is None
