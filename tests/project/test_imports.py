"""Imports point one way, and the heavy ones wait until they are needed."""

import ast
import graphlib
import importlib.util

import pytest

from ..support.processes import PACKAGE, run

FOUNDATION = {"_arrays", "_numerics", "_cache", "_loading", "_private", "_settings"}
BELOW_OPS = {"_lowering", "_frontend", *FOUNDATION}
FOR_ENGINES = {"_lowering.problem", "_lowering.ops", *FOUNDATION}
ENGINES = {"_cpu", "_cuda"}
PUBLIC = {"_api", "_torch", "_ops", *BELOW_OPS}

# What each part of the package may import, besides itself.
ALLOWED = {
    "__init__": {"aten", "_jit", *PUBLIC},
    "aten": PUBLIC,
    "nn": PUBLIC,
    "_backend": {"_api"},
    "dask": PUBLIC,
    "flox": PUBLIC,
    "_jit": {"_api", "_ops", "_cpu", *BELOW_OPS},
    "_api": PUBLIC,
    "_torch": {"_ops", *BELOW_OPS},
    "_ops": BELOW_OPS,
    "_lowering": {"_frontend", "_arrays", "_numerics"},
    "_cpu": FOR_ENGINES,
    "_cuda": FOR_ENGINES,
    "_numerics": {"_arrays.dtypes"},
    "_arrays": {"_private"},
    "_frontend": {"_arrays.dtypes", "_arrays.plain", "_numerics"},
    "_cache": set(),
    "_loading": set(),
    "_private": set(),
    "_settings": set(),
}
# Where each heavy library may be imported.
HOMES = {
    "numba": ("_jit/", "_cpu/", "_cuda/", "_arrays/"),
    "llvmlite": ("_jit/", "_cpu/emit/", "_cpu/segment/block.py", "_cpu/compiler.py", "_cuda/"),
    "torch": ("_torch/", "_backend/", "_arrays/torch.py", "_arrays/watched.py", "nn.py"),
    "dask": ("dask/",),
    "flox": ("flox.py",),
}

SOURCES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def module_of(source):
    return ".".join(["indexkit", *source.with_suffix("").parts]).removesuffix(".__init__")


MODULES = {module_of(source): source for source in SOURCES}


def nodes(source):
    return ast.walk(ast.parse((PACKAGE / source).read_text("utf-8")))


def imported(source):
    """Every module that a file imports, inside functions too."""
    package = ".".join(["indexkit", *source.parent.parts])
    for node in nodes(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield inner if (inner := f"{module}.{alias.name}") in MODULES else module


def part_of(source):
    return source.parts[0].removesuffix(".py")


@pytest.mark.parametrize("source", SOURCES, ids=str)
def test_imports_point_one_way(source):
    part = part_of(source)
    allowed = tuple(f"indexkit.{name}." for name in {part, *ALLOWED[part]})
    for name in imported(source):
        library = name.split(".")[0]
        if library == "indexkit":
            assert f"{name}.".startswith(allowed), f"{source} imports {name}"
        elif library in HOMES:
            assert source.as_posix().startswith(HOMES[library]), f"{source} imports {name}"


def test_no_files_import_each_other():
    graph = {module: set(imported(source)) for module, source in MODULES.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # or a CycleError that names it
    assert order.index("indexkit._ops.target") < order.index("indexkit._api.core")


@pytest.mark.parametrize("engine", ["_cpu", "_cuda"])
def test_the_cache_is_named_after_all_that_a_kernel_can_reach(engine):
    from indexkit._cache import sources_of

    hashed = set(sources_of(engine))
    compiled = ("_cpu", "_cuda", "_numerics", "_lowering", "_arrays")
    waiting = [source for source in SOURCES if part_of(source) == engine]
    for source in waiting:
        assert PACKAGE / source in hashed
        found = {MODULES[name] for name in imported(source) if name in MODULES}
        waiting += [other for other in found if part_of(other) in compiled and other not in waiting]


def test_one_module_loads_engines_by_name():
    naming = [
        source.as_posix()
        for source in SOURCES
        if part_of(source) not in ENGINES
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


def test_the_engine_loads_while_another_thread_compiles():
    """Or else a compile that needs the engine, and its import, could wait for each other."""
    run(
        """
        import threading
        from numba.core.compiler_lock import global_compiler_lock
        from indexkit._ops.engines import HOST, engine_for

        loader = threading.Thread(target=engine_for, args=[HOST])
        with global_compiler_lock:
            loader.start()
            loader.join(60)
            assert not loader.is_alive()
        """
    )
