"""Compiled kernels on disk, and how many of them a program needs."""

import errno
import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pytest

from indexkit import _cache

from ..support.processes import PACKAGE, finish, run, start

COUNTER = """
import numba.core.event, numpy as np, indexkit as ik
recorder = numba.core.event.RecordingListener()
numba.core.event.register("numba:compile", recorder)
def compiled():
    return sum(event.is_start for _, event in recorder.buffer)
"""
# Prints how many functions it had to compile.
GATHER = f"""{COUNTER}
assert ik.getitem(np.arange(5.0), [3, 1]).tolist() == [3, 1]
print(compiled())
"""


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def copy_package(folder):
    shutil.copytree(PACKAGE, folder / "indexkit", ignore=shutil.ignore_patterns("__pycache__"))
    return folder


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    assert int(run(GATHER, NUMBA_CACHE_DIR=folder)) > 0
    return folder


@pytest.fixture
def warm(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "cache")


def test_a_second_process_compiles_nothing(warm):
    assert run(GATHER, NUMBA_CACHE_DIR=warm) == "0"


@pytest.mark.slow
@pytest.mark.parametrize("helpers", ["_cpu/emit/intrinsics.py", "_numerics/combine.py"])
def test_only_a_change_to_the_source_makes_kernels_stale(warm, tmp_path, helpers):
    home = copy_package(tmp_path)
    assert run(GATHER, home=home, NUMBA_CACHE_DIR=warm) == "0"
    # No kernel is defined here, but kernels inline its helpers.
    with (home / "indexkit" / helpers).open("a") as source:
        source.write("# a new release\n")
    assert run(GATHER, home=home, NUMBA_CACHE_DIR=warm) != "0"


def test_damaged_entries_are_replaced(warm):
    files = entries(warm)
    contents = [path.read_bytes() for path in files]
    assert len(files) >= 3
    files[0].write_bytes(contents[0][: len(contents[0]) // 2])
    files[1].write_bytes(b"")
    files[2].write_bytes(contents[1])  # sound, but another kernel's
    assert run(GATHER, NUMBA_CACHE_DIR=warm) != "0"
    assert run(GATHER, NUMBA_CACHE_DIR=warm) == "0"


@pytest.mark.slow
def test_two_processes_may_start_at_once(first_run, tmp_path):
    both = [start("-c", GATHER, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)]
    for process in both:
        finish(process)
    assert [path.name for path in entries(tmp_path)] == [path.name for path in entries(first_run)]
    assert run(GATHER, NUMBA_CACHE_DIR=tmp_path) == "0"


# Permissions do not bind root, so the child gives up the capabilities that override them.
OBEY_PERMISSIONS = """
import ctypes, os
if os.geteuid() == 0:
    header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, no_capabilities) == 0
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux permissions")
def test_a_read_only_install_with_a_read_only_home():
    with tempfile.TemporaryDirectory() as name:
        home = copy_package(Path(name))
        before = entries(home)
        for path in [home, *home.rglob("*")]:
            os.chmod(path, stat.S_IRUSR | stat.S_IXUSR)
        unset = {"NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": None}
        assert run(OBEY_PERMISSIONS + GATHER, home=home, HOME=home, **unset) != "0"
        assert entries(home) == before


@pytest.mark.slow
def test_shapes_layouts_and_moved_dtypes_compile_few_kernels(tmp_path):
    code = """
for dtype in ["?", "i2", "f2", "f4", ">i4", "f8", "M8[s]", "c16", "S5", "U7", "i2,f8"]:
    for rank in range(1, 6):
        whole = np.zeros((4,) * rank, dtype)
        for x in whole, whole.T, whole[::-1], np.broadcast_to(whole, whole.shape):
            for index in [2, 0], (..., [[1], [3]]), ([0, 1],) * rank, [True, False] * 2:
                selected = ik.getitem(x, index)
                if x.flags.writeable:
                    ik.setitem(x, index, selected)
for rank in range(1, 6):
    for order in "CF":
        for index in [2, 0], (..., [[1], [3]]), [True, False] * 2:
            x = np.zeros((4,) * rank, "f4", order)
            ik.accumulate(x, index, ik.getitem(x, index))
"""
    run(COUNTER + code, NUMBA_CACHE_DIR=tmp_path)
    # Over 1,500 calls, with hundreds of signatures between them.
    assert 0 < len(entries(tmp_path)) <= 40


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_entries_obey_the_umask(tmp_path, monkeypatch, umask):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    before = os.umask(umask)
    try:
        _cache.store("_cpu", "key", b"code")
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in entries(tmp_path)] == [0o666 & ~umask]


@pytest.mark.parametrize("step", ["mkdir", "write_bytes", "replace"])
def test_a_write_that_fails_is_a_miss_and_leaves_no_file(tmp_path, monkeypatch, step):
    def fail(path, *args, **options):
        if step == "write_bytes":
            path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(Path, step, fail)
        _cache.store("_cpu", "key", b"code")
    assert _cache.load("_cpu", "key") is None and not entries(tmp_path)
    _cache.store("_cpu", "key", b"code")
    assert _cache.load("_cpu", "key") == b"code"


@pytest.mark.slow
def test_powers_of_two_fill_the_cache_for_every_batch(tmp_path):
    code = """
import numpy as np, indexkit as ik
table = np.ones((5000, 32), "f4")
for batch in {}:
    ids = np.arange(batch) * 7919 % len(table)
    ik.accumulate(table, ids, ik.getitem(table, ids))
    ik.segment_reduce(table, ids % 64, 64, gather=ids)
"""
    variables = {"NUMBA_CACHE_DIR": tmp_path, "INDEXKIT_ALWAYS_KERNELS": 0, "OMP_NUM_THREADS": 2}
    run(code.format([2**k for k in range(17)]), **variables)
    filled = set(tmp_path.rglob("*"))
    run(code.format([int(1.3**k) for k in range(43)]), **variables)
    assert filled and set(tmp_path.rglob("*")) == filled
