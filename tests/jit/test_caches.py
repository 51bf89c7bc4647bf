"""A user's `cache=True` function holds our code, so it must not outlive our version."""

import shutil
import subprocess
from pathlib import Path

import pytest

from ..support.processes import PACKAGE, ROOT, finish, start

USER = """
import sys, warnings, numba, numpy as np, indexkit as ik
warnings.simplefilter("error")

@numba.njit(cache=True)
def read(x, i):
    return ik.getitem(x, i)

@numba.njit(cache=True)
def add(x, i):
    return ik.accumulate(x, i, 1.0)

@numba.njit(cache=True)
def reduce(x, i):
    return ik.segment_reduce(x, i, 3)

@numba.njit(cache=True)
def nested(x, i):
    return add(x, i)

@numba.njit(cache=True, parallel=True)
def parallel(x, i):
    rows = np.empty((2, 3))
    for row in numba.prange(2):
        rows[row, 0] = ik.getitem(x, i)[row]
    return rows[:, 0]

@numba.njit(cache=True)
def unrelated(x, i):
    return x

for name in sys.argv[1:]:
    function = globals()[name]
    try:
        print(function(np.arange(3.0), np.array([2, 0, 2])).sum(), len(function.stats.cache_hits))
    except RuntimeError as error:
        print(error)
"""
SUMS = {"read": 4.0, "add": 6.0, "reduce": 3.0, "nested": 6.0, "parallel": 2.0, "unrelated": 3.0}
STALE = "a cache=True function was compiled under another version of indexkit; clear its cache"


@pytest.fixture
def user(tmp_path):
    (tmp_path / "user.py").write_text(USER)

    def run(*names, home=PACKAGE.parent):
        process = start(tmp_path / "user.py", *names, home=home, NUMBA_CACHE_DIR=tmp_path / "cache")
        return finish(process).splitlines()

    return run


def check_works(user, names, hits, **options):
    assert user(*names, **options) == [f"{SUMS[name]} {hits}" for name in names]


def check_refused(user, names):
    """Each is refused, and works again once the file that its error names is deleted."""
    *errors, unrelated = user(*names, "unrelated")
    assert unrelated.startswith("3.0")
    for name, error in zip(names, errors, strict=True):
        message, _, path = error.partition(": delete ")
        assert message == STALE and f"user.{name}-" in path
        Path(path).unlink()
    check_works(user, names, 0)


def test_a_users_function_can_be_cached(user):
    check_works(user, ["read"], 0)
    check_works(user, ["read"], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "line", "names"),
    [
        ("__init__.py", "__version__ = '0.0'", ["read", "add", "reduce", "nested", "parallel"]),
        ("_numerics/combine.py", "# Another checkout.", ["read"]),
    ],
)
def test_a_function_of_another_version_is_refused(tmp_path, user, file, line, names):
    other = shutil.copytree(PACKAGE, tmp_path / "other" / "indexkit")
    with open(other / file, "a", encoding="utf-8") as source:
        print(line, file=source)
    # So `nested` is compiled around a function that came from the cache.
    check_works(user, names[:2], 0, home=other.parent)
    check_works(user, names[2:], 0, home=other.parent)
    check_works(user, names, 1, home=other.parent)
    check_refused(user, names)


@pytest.mark.slow
def test_a_function_from_before_the_stamp_is_refused(tmp_path, user):
    archive, names = tmp_path / "release.tar", ["read", "add", "reduce", "nested", "parallel"]
    git = ["git", "-C", ROOT, "archive", "-o", archive, "10e510a", "indexkit"]
    if not shutil.which("git") or subprocess.run(git, capture_output=True).returncode:
        pytest.skip("needs the project's history")
    shutil.unpack_archive(archive, tmp_path / "release")
    check_works(user, names, 0, home=tmp_path / "release")
    check_refused(user, names)
