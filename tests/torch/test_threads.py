"""Calls on tensors take torch's count of threads, and its own threads."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import indexkit as ik
from indexkit import _settings
from indexkit._cpu import engine, team, threads

from ..support.processes import run

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not team.runtime(), reason="needs torch with GNU OpenMP"
)
IDS, ROWS = torch.arange(100_000) * 7 % 1000, torch.ones(100_000, 32)


@pytest.fixture
def launches(monkeypatch):
    """Torch has three threads and we have no setting. Lists each launch's threads and team."""
    found, before = set(), torch.get_num_threads()

    def share(kernel, a, b, count):
        found.add((count, team.team_size()))
        return threads.share(kernel, a, b, count)

    monkeypatch.setattr(engine, "share", share)
    monkeypatch.setattr(_settings, "_threads", None)
    monkeypatch.setattr(_settings, "_own_variable", lambda: 0)
    monkeypatch.setattr(_settings, "_openmp_variable", lambda: 5)
    torch.set_num_threads(3)
    yield found
    torch.set_num_threads(before)


def total(rows=ROWS, ids=IDS):
    return ik.accumulate(torch.zeros(1000, 32), ids, rows)


@pytest.mark.parametrize("count", [1, 3])
def test_tensors_follow_torch_forwards_and_backwards(launches, count):
    torch.set_num_threads(count)
    table = torch.ones(1000, 32, requires_grad=True)
    ik.getitem(table, IDS).backward(ROWS)
    assert (table.grad == 100).all() and (total() == 100).all()
    assert max(launches) == (count, count) and {size for _, size in launches} == {count}


def test_numpy_arrays_and_an_explicit_count_do_not(launches):
    ik.getitem(np.ones((1000, 32)), IDS.numpy())
    assert launches == {(5, 0)}
    for count in 2, 4:
        launches.clear()
        ik.set_num_threads(count)
        assert (total() == 100).all() and max(launches) == (count, 3)


def test_the_team_needs_no_pool_and_serves_several_callers(launches, monkeypatch):
    monkeypatch.setattr(threads._pool, "invite", None)
    with ThreadPoolExecutor(3) as callers:
        assert all((sums == 100).all() for sums in callers.map(total, [ROWS] * 9))
    with pytest.raises(IndexError):
        total(ids=IDS + 1)


def test_the_team_takes_the_callers_floating_point_mode_and_gets_its_own_back(launches):
    tiny = ROWS * 1e-40
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush")
    try:
        sums = [total(tiny) for _ in range(5)]
    finally:
        torch.set_flush_denormal(False)
    assert not torch.stack(sums).any() and (tiny * 2).all() and total(tiny).all()


def test_an_interrupt_stops_the_team(launches):
    def ring(number, frame):
        raise TimeoutError

    x, ids = torch.zeros(2, 2**21), torch.arange(10**6) % 2
    ik.accumulate(x, ids[:50], 1.0)
    before = signal.signal(signal.SIGPROF, ring)
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.2)
        with pytest.raises(TimeoutError):
            ik.accumulate(x, ids, 1.0)  # it would take minutes
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    x.zero_()
    time.sleep(0.05)
    assert not x.any() and not _settings.this_call.is_on_tensors


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "work()"], ids=["imported in the child", "in the parent"])
def test_a_forked_child_leaves_the_team_alone(first):
    code = f"""
import os, signal, torch
torch.set_num_threads(2)
table, ids = torch.ones(1000, 32), torch.arange(100_000) % 1000
def work():
    import indexkit
    assert indexkit.getitem(table, ids).numpy().all()
{first}
if not (child := os.fork()):
    signal.alarm(100)
    work()
    os._exit(0)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run(code, INDEXKIT_NUM_THREADS=None) == "0"
