"""What a type checker makes of a user's program."""

import importlib.metadata
import re
import typing

import pytest

import indexkit as ik
from indexkit._lowering.ops import UPDATES, UpdateName
from indexkit._numerics.reductions import REDUCTIONS, SegmentName

from ..support.processes import PACKAGE, finish, start

PROGRAM = """
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import indexkit as ik

class Tensor:
    shape = (3,)

def use(x: NDArray[np.float32], tensor: Tensor) -> None:
    assert_type(ik.getitem(x, [0, 1], mode="clip"), NDArray[np.float32])
    assert_type(ik.accumulate(tensor, [0], 1.0, "max"), Tensor)
    assert_type(ik.at(x)[0].add(1.0, mode="drop"), NDArray[np.float32])
    assert_type(ik.take([1, 2], [0]), np.ndarray)
    assert_type(ik.aten.index_select(tensor, 0, [0]), Tensor)
    assert_type(ik.setitem_grad(tensor, [0], (1,)), tuple[Tensor, Tensor])
    assert_type(ik.segment_reduce(tensor, [0, 0, 1], 2, "mean"), Tensor)
    assert_type(ik.__version__, str)
    ik.getitem(x, [0], mode="clipp")  # wrong
    ik.accumulate(x, [0], 1.0, "plus")  # wrong
    ik.at(x)[0].set(1.0, mode="warp")  # wrong
    ik.segment_reduce(x, [0], 1, "avg")  # wrong
    ik.setitem([1.0], [0], 2.0)  # wrong
"""


@pytest.mark.slow
def test_mypy_finds_the_mistakes_and_nothing_else(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(PROGRAM)
    # It must not read torch's source: that takes minutes, and users need not have it.
    settings = f"[mypy]\nfollow_imports = silent\ncache_dir = {tmp_path / 'cache'}\n"
    settings += "[mypy-torch.*,numba.*,dask.*,cuda.*]\nfollow_imports = skip\n"
    (tmp_path / "mypy.ini").write_text(settings + "follow_imports_for_stubs = true\n")
    options = "--config-file", tmp_path / "mypy.ini", "--output=json", tmp_path / "user.py"
    code = "import mypy.api, sys; print(mypy.api.run(sys.argv[1:])[0])"
    report = finish(start("-c", code, *options, PYTHONPATH=None, MYPYPATH=PACKAGE.parent))
    wrong = [n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert sorted({int(n) for n in re.findall(r'"line": (\d+)', report)}) == wrong, report


@pytest.mark.parametrize(("names", "table"), [(UpdateName, UPDATES), (SegmentName, REDUCTIONS)])
def test_the_literals_name_every_row(names, table):
    spelt = {name for literal in typing.get_args(names) for name in typing.get_args(literal)}
    assert spelt == {*table, "add", "sum", "mul", "prod"}


def test_the_version_is_the_installed_one():
    assert ik.__version__ == importlib.metadata.version("indexkit")
