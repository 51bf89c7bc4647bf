"""Users' `cache=True` functions outlive a release. What they hold must go on working."""

import pickle
import shutil
import subprocess

import numpy as np
import pytest

from ..support.processes import ROOT, finish, start

RELEASES = ["2bdac2c"]

USER = """
import numba, numpy as np, indexkit as ik

@numba.njit(cache=True)
def read(x, index, mask):
    return ik.getitem(x, index, mode="drop", fill_value=-1), ik.getitem(x, mask)

@numba.njit(cache=True)
def write(x, index, value):
    ik.setitem(x, index, value)
    ik.accumulate(x, index, value)
    ik.accumulate(x, index, 2.0, "mul", mode="wrap")
    return ik.accumulate(ik.accumulate(x, index, 20.0, "min"), index, 9.0, "max")

@numba.njit(cache=True)
def reduce(values, ids):
    return (
        ik.segment_reduce(values, ids, 3, gather=ids, weights=values),
        ik.segment_reduce(values, ids, 3, "mean"),
        ik.segment_reduce(values, ids, 3, "argmax"),
    )

x, ids = np.array([1, 2, 4], "f4"), np.array([2, 0, 2])
assert [a.tolist() for a in read(x, np.array([1, 7]), x > 1)] == [[2, -1], [2, 4]]
assert write(np.zeros(3), ids, np.array([1.0, 2.0, 4.0])).tolist() == [9, 0, 20]
assert [a.tolist() for a in reduce(x, ids)] == [[2, 0, 20], [2, 0, 2.5], [1, -1, 2]]
try:
    write(np.zeros(3), ids + 1, np.ones(3))
except IndexError as error:
    print(error)
print([sum(f.stats.cache_hits.values()) for f in (read, write, reduce)])
"""


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES)
def test_functions_compiled_under_a_release_still_run(tmp_path, commit):
    archive = tmp_path / "release.tar"
    git = ["git", "-C", ROOT, "archive", "-o", archive, commit, "indexkit"]
    if not shutil.which("git") or subprocess.run(git, capture_output=True).returncode:
        pytest.skip("needs the project's history")
    shutil.unpack_archive(archive, tmp_path / "release")
    # As if installed: the release registers its overloads through an entry point.
    (installed := tmp_path / "release/indexkit-0.dist-info").mkdir()
    (installed / "entry_points.txt").write_text("[numba_extensions]\ninit = indexkit._jit:register")
    (tmp_path / "user.py").write_text(USER)
    refusal = "index 3 is out of bounds for axis 0 with size 3"
    assert finish(start(tmp_path / "user.py", home=tmp_path / "release")) == f"{refusal}\n[0, 0, 0]"
    assert finish(start(tmp_path / "user.py")) == f"{refusal}\n[1, 1, 1]"


def held(name):
    """What a pickle in a user's cache gets for one of the bridge's names."""
    return pickle.loads(f"cindexkit._jit.bridge\n{name}\n.".encode())


FLOATS, INTEGERS = (np.dtype("f8"), 1), (np.dtype("i8"), 1)
FLAG, ABSENT = (np.dtype("?"), 0), (np.dtype("i8"), 0)


@pytest.mark.parametrize("op", ["shape", "get", "set", "add", "mul", "min", "max"])
def test_the_released_indexing_requests_resolve(op):
    assert held("setup_address")("indexing", (op, "raise"), (FLOATS, FLOATS, FLAG, INTEGERS))


@pytest.mark.parametrize(
    "op", ["sum", "prod", "mean", "min", "max", "argmin", "argmax", "logsumexp"]
)
def test_the_released_segment_requests_resolve(op):
    kinds = INTEGERS if "arg" in op else FLOATS, FLOATS, FLAG, INTEGERS, ABSENT, ABSENT
    assert held("setup_address")("segment_kernel", (op, "raise"), kinds)


def test_a_report_becomes_the_ordinary_error():
    error = held("Refusal")(1, 7, 0, 3)
    assert type(error) is IndexError
    assert str(error) == "index 7 is out of bounds for axis 0 with size 3"
