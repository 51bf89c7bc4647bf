"""Ordered writes on many threads: NumPy's bits, from work that stays bounded."""

import numpy as np
import pytest

import indexkit as ik
from indexkit._cpu import engine
from indexkit._cpu.plan import tasks
from indexkit._cpu.plan.schedule import schedule

from ..support.oracle import assert_same, expected_write, write
from ..support.workloads import skewed, spread
from .test_guard_pages import guarded

COUNT = 600_000
# Float32 elements in an x that counts as too large for any cache.
SIZE = 3_000_000


@pytest.fixture
def plans(monkeypatch):
    """Runs a test on 64 threads, with shards of small calls too, and lists the plans made."""
    found, before = [], ik.get_num_threads()

    def recorded(*args):
        found.append(schedule(*args))
        return found[-1]

    monkeypatch.setattr(tasks, "SHARED_CACHE_BYTES", SIZE)
    schedule.cache_clear()
    monkeypatch.setattr(engine, "schedule", recorded)
    ik.set_num_threads(64)
    yield found
    ik.set_num_threads(before)
    schedule.cache_clear()


CALLS = {
    "elements": lambda r: ((SIZE,), spread(r, SIZE, COUNT)),
    "no negatives": lambda r: ((SIZE,), r.integers(0, SIZE, COUNT)),
    "skewed": lambda r: ((SIZE,), skewed(r, SIZE, 3 * COUNT) * 7919 % SIZE),
    "rows of 3": lambda r: ((SIZE // 3, 3), spread(r, SIZE // 3, COUNT).astype("i4")),
    "rows of 19": lambda r: ((5000, 19), skewed(r, 5000, COUNT // 4)),
    "points": lambda r: ((1500, 2000), (spread(r, 1500, COUNT), spread(r, 2000, COUNT))),
    "pairs": lambda r: ((SIZE,), spread(r, SIZE, COUNT).reshape(2, -1).T),
    "two slabs": lambda r: ((2, SIZE), np.s_[:, spread(r, SIZE, COUNT)]),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("step", [1, -1])
def test_shards_keep_the_order(plans, name, step):
    rng = np.random.default_rng(0)
    shape, index = CALLS[name](rng)
    x = rng.random(shape, "f4")[::step]
    value = rng.random(x[index].shape, "f4")
    for op, v in ("set", value), ("add", value), ("add", np.float32(0.1)):
        got = write(guarded(x, "last"), guarded(index, "last"), guarded(v, "first"), op)
        assert_same(got, expected_write(x, index, v, op))
    assert plans[0].walk.threads > 1


def test_bad_and_dropped_entries(plans):
    rng = np.random.default_rng(1)
    x, index, value = np.zeros(SIZE, "f4"), spread(rng, SIZE, COUNT), rng.random(COUNT, "f4")
    index[-5] = SIZE
    with pytest.raises(IndexError, match=f"index {SIZE} is out"):
        ik.accumulate(x, index, value)
    assert not x.any()
    want = expected_write(x, index, value, "add", mode="drop")
    assert_same(ik.accumulate(x, index, value, mode="drop"), want)
    assert plans[0].walk.program.shards > 1


def test_no_more_than_two_threads_read_the_whole_index_of_narrow_rows(plans):
    for size in 1000, SIZE // 8, SIZE:
        index = spread(np.random.default_rng(3), size, COUNT)
        ik.setitem(np.zeros(size, "f4"), index, np.ones(COUNT, "f4"))
    assert max(plan.walk.program.shards for plan in plans) <= 2


def test_a_sorted_index_of_narrow_rows_is_read_once(plans):
    index = np.sort(np.random.default_rng(4).integers(0, SIZE, COUNT))
    x = ik.accumulate(np.zeros(SIZE, "f4"), index, np.float32(1))
    assert_same(x, np.bincount(index, minlength=SIZE).astype("f4"))
    assert plans[-1].walk.program.shards == 1


def test_sorted_wide_rows_are_shared(plans):
    rng = np.random.default_rng(5)
    x, index = np.zeros((20_000, 40), "f4"), np.sort(rng.integers(0, 20_000, 120_000))
    value = rng.random((index.size, 40), "f4")
    want = expected_write(x, index, value, "add")
    assert_same(ik.accumulate(x, index, value), want)
    assert plans[-1].walk.program.shards > 1


@pytest.mark.parametrize("row", [(), (3,), (40,)])
@pytest.mark.parametrize("rows", [50, 10_000, 700_000])
def test_threads_that_fill_a_cached_x_keep_to_their_own_parts(plans, row, rows):
    x, index = np.zeros((rows, *row), "f4"), spread(np.random.default_rng(6), rows // 2, COUNT)
    want = expected_write(x, index, 7, "set")
    assert_same(ik.setitem(x, index, 7), want)
    shared = plans[0].walk.program.entry_parts > 1
    assert shared == (x.nbytes > tasks.ELEMENTS_CACHED_BYTES)
