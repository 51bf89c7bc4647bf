"""The thread count, and living beside other threads and processes."""

import contextvars
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import indexkit as ik
from indexkit import _settings

from ..support.oracle import assert_same, expected_write
from ..support.processes import finish, run, start

PRINT_DEFAULT = "import indexkit; print(indexkit.get_num_threads())"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, /proc or affinity")


def test_the_count_can_be_set(threads):
    assert ik.get_num_threads() == threads


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (-1, ValueError), (2.0, TypeError), (None, TypeError)]
)
def test_a_bad_count_changes_nothing(count, error):
    before = ik.get_num_threads()
    with pytest.raises(error):
        ik.set_num_threads(count)
    assert ik.get_num_threads() == before


@pytest.mark.parametrize(("own", "omp", "want"), [(7, 3, 7), (None, 3, 3), ("", "4,2", 4)])
def test_the_default_comes_from_the_environment(own, omp, want):
    assert run(PRINT_DEFAULT, INDEXKIT_NUM_THREADS=own, OMP_NUM_THREADS=omp) == str(want)


@linux_only
def test_otherwise_the_default_is_the_cpus_that_the_process_may_use():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
    unset = {"INDEXKIT_NUM_THREADS": None, "OMP_NUM_THREADS": None}
    assert run(pin + PRINT_DEFAULT, **unset) == "1"
    usable = min([len(os.sched_getaffinity(0)), *_settings._cpu_quotas(Path("/"))])
    assert run(PRINT_DEFAULT, **unset) == str(usable)


@pytest.mark.parametrize(
    ("groups", "files", "want"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/pod/app", {"pod/cpu.max": "1000 100000", "pod/app/cpu.max": "3 1"}, [3, 1]),
        (
            "2:cpuset:/\n1:cpu,cpuacct:/docker/f00",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [4],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        ("0::/", {}, []),
    ],
)
def test_a_containers_quota_is_found(tmp_path, groups, files, want):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(_settings._cpu_quotas(tmp_path)) == want


def test_a_quota_limits_the_default(monkeypatch):
    monkeypatch.setattr(_settings, "_cpu_quotas", lambda root: [64, 1])
    assert _settings._usable_cpus.__wrapped__() == 1


def test_one_thread_may_be_confined_without_the_others(threads):
    with _settings.one_thread(), ThreadPoolExecutor(1) as pool:
        assert ik.get_num_threads() == 1
        assert pool.submit(contextvars.Context().run, ik.get_num_threads).result() == threads
    assert ik.get_num_threads() == threads


def test_a_bad_variable_is_named():
    errors = finish(start("-c", PRINT_DEFAULT, INDEXKIT_NUM_THREADS="many"), status=1)
    assert "ValueError: INDEXKIT_NUM_THREADS" in errors


def test_six_threads_call_at_once(threads):
    rng = np.random.default_rng(0)
    index, values = rng.integers(0, 5000, 40_000), rng.random((6, 40_000, 32), "f4")
    zeros = np.zeros((5000, 32), "f4")
    shared, everyone = ik.prepare(zeros.shape, index), threading.Barrier(6)

    def work(value):
        want = expected_write(zeros, index, value, "add")
        everyone.wait(timeout=120)
        for given in shared, index, shared, index:
            total = ik.accumulate(zeros.copy(), given, value)
            assert_same(total, want)
            assert_same(ik.getitem(total, given), want[index])
            assert_same(ik.getitem(value, value > 0.5), value[value > 0.5])
            with pytest.raises(IndexError):
                ik.getitem(total, index + 1)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, values))


def test_helpers_compute_in_the_callers_floating_point_mode(threads):
    torch = pytest.importorskip("torch")
    tiny, index = np.full((200_000, 32), 1e-40, "f4"), np.arange(200_000) // 40

    def sums(flushing):
        if not torch.set_flush_denormal(flushing):
            pytest.skip("this CPU cannot flush")
        try:
            return [ik.accumulate(np.zeros((5000, 32), "f4"), index, tiny) for _ in range(3)]
        finally:
            torch.set_flush_denormal(False)

    # A helper starts in the mode of its maker, so it is made in one and then used in the other.
    for flushing in False, True, False:
        assert np.unique(sums(flushing)).tolist() == [0 if flushing else 40 * float(tiny[0, 0])]


WORK = """
import numpy as np, indexkit as ik
index = np.arange(200_000) * 7 % 1000
def work():
    total = ik.accumulate(np.zeros((1000, 32)), index, np.ones((200_000, 32)))
    assert (ik.getitem(total, index) == 200).all()
"""


@pytest.mark.slow
def test_six_threads_make_the_first_call_at_once(tmp_path):
    code = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(6) as pool:
    print(len(list(pool.map(lambda _: work(), range(6)))))
"""
    assert run(WORK + code, NUMBA_CACHE_DIR=tmp_path) == "6"


@linux_only
def test_large_calls_start_threads_only_if_allowed():
    code = """
import os
ik.getitem(np.zeros(3), [1])
before = len(os.listdir("/proc/self/task"))
for allowed in 1, 2:
    ik.set_num_threads(allowed)
    work()
    print(len(os.listdir("/proc/self/task")) > before)
"""
    # Numba's first compile may load a BLAS, which would start threads of its own.
    assert run(WORK + code, OPENBLAS_NUM_THREADS=1, MKL_NUM_THREADS=1).split() == ["False", "True"]


@linux_only
def test_a_forked_child_calls_after_its_parent_did():
    code = """
import os, signal
work()
child = os.fork()
if not child:
    signal.alarm(120)
    work()
    os._exit(0)
work()
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run(WORK + code, INDEXKIT_NUM_THREADS=3) == "0"


def test_a_call_while_python_is_shutting_down():
    code = "import atexit; atexit.register(lambda: print(work())); work()"
    assert run(WORK + code, INDEXKIT_NUM_THREADS=3) == "None"


@pytest.mark.slow
def test_another_thread_is_wanted_while_modules_are_torn_down():
    code = """
class Last:
    def __del__(self, ik=ik, x=np.zeros((1000, 32)), index=index):
        ik.set_num_threads(3)
        print(ik.getitem(x, index).shape)
ik.getitem(np.zeros((1000, 32)), index)
ik.set_num_threads(2)
ik.getitem(np.zeros((1000, 32)), index)
last = Last()
"""
    assert run(WORK + code, INDEXKIT_NUM_THREADS=1) == "(200000, 32)"
