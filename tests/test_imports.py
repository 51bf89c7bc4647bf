"""Imports point one way, and the heavy ones wait until they are needed."""

import ast
import importlib.util

import pytest

from .processes import PACKAGE, run

FOUNDATION = {"_arrays", "_cache", "_settings"}
BELOW_OPS = {"_lowering", "_frontend", *FOUNDATION}
FOR_ENGINES = {"_lowering.problem", *FOUNDATION}
ENGINES = {"_cpu", "_cuda"}

# What each part of the package may import, besides itself.
ALLOWED = {
    "__init__": {"aten", "_api", "_ops", *BELOW_OPS},
    "aten": {"_api", "_ops", *BELOW_OPS},
    "_jit": {"_api", "_ops", "_cpu", *BELOW_OPS},
    "_api": {"_ops", *BELOW_OPS},
    "_ops": BELOW_OPS,
    "_lowering": {"_frontend", "_arrays"},
    "_cpu": FOR_ENGINES,
    "_cuda": FOR_ENGINES,
    "_frontend": set(),
    "_arrays": set(),
    "_cache": set(),
    "_settings": set(),
}

SOURCES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def nodes(source):
    return ast.walk(ast.parse((PACKAGE / source).read_text()))


def imported(source):
    """The full name of everything that a file imports, inside functions too."""
    package = ".".join(["indexkit", *source.parent.parts])
    for node in nodes(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def part_of(source):
    return source.parts[0].removesuffix(".py")


@pytest.mark.parametrize("source", SOURCES, ids=str)
def test_imports_point_one_way(source):
    part = part_of(source)
    allowed = tuple(f"indexkit.{name}." for name in {part, *ALLOWED[part]})
    for name in imported(source):
        if name.startswith("indexkit."):
            assert f"{name}.".startswith(allowed), f"{source} imports {name}"
        elif name.split(".")[0] in ("numba", "llvmlite"):
            assert part in ("_jit", "_arrays", *ENGINES), f"{source} imports {name}"


def test_one_module_loads_engines_by_name():
    naming = [
        source.as_posix()
        for source in SOURCES
        if part_of(source) not in ("_jit", *ENGINES)
        and any(isinstance(node, ast.Constant) and node.value in ENGINES for node in nodes(source))
    ]
    assert naming == ["_ops/engines.py"]


def test_heavy_libraries_load_only_when_needed():
    output = run("""
        import sys
        import numpy as np
        import indexkit as ik

        def loaded():
            print(sorted({"numba", "llvmlite", "torch", "jax", "cupy"} & set(sys.modules)))

        ik.plan((3, 4, None), (np.array([True, False, True]), [0, 1], ik.IntArray((1,))))
        ik.getitem(np.zeros((3, 4)), np.s_[1, ::-1])
        ik.set_num_threads(ik.get_num_threads())
        loaded()
        ik.accumulate(np.zeros(3), [0, 0], 1.0)
        loaded()
    """)
    assert output.splitlines() == ["[]", "['llvmlite', 'numba']"]
