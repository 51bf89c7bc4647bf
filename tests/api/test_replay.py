"""Calls that are planned once for their signature, whatever their numbers of rows and entries."""

from unittest import mock

import numpy as np
import pytest

import indexkit as ik
from indexkit import aten
from indexkit._ops import calls, replay

from ..support.oracle import assert_same, expected_write
from ..support.routes import taking

# Each pair of rows and entries shares a plan with its neighbour. The last are for replicas.
EXTENTS = [(300, 5001), (511, 8191), (256, 6000), (1, 5001), (9, 300_000), (15, 262_144)]


@pytest.fixture(params=["numpy", "torch"])
def lend(request):
    return np.asarray if request.param == "numpy" else pytest.importorskip("torch").from_numpy


def no_general_path():
    refuse = mock.Mock(side_effect=AssertionError("the general path was taken"))
    return mock.patch.multiple(calls, get=refuse, put=refuse)


@pytest.mark.parametrize("row", [(), (3,), (2, 9)])
@pytest.mark.parametrize("mode", ["raise", "clip"])
def test_one_plan_serves_many_extents(lend, threads, row, mode):
    rng = np.random.default_rng(0)
    for size, entries in EXTENTS[: 4 if len(row) > 1 else None]:
        x = rng.integers(0, 99, (size, *row)).astype("f4")
        value, beyond = rng.random((entries, *row), "f4"), size + 5 * (mode == "clip")
        index = rng.integers(-size, beyond, entries)
        with taking("kernels"), no_general_path():
            got = ik.getitem(lend(x), lend(index), mode=mode)
            written = {"set": ik.setitem(lend(x.copy()), lend(index), lend(value), mode=mode)}
            for op in "add", "max":
                written[op] = ik.accumulate(lend(x.copy()), lend(index), lend(value), op, mode=mode)
        assert_same(np.asarray(got), x[np.minimum(index, size - 1)])
        for op, result in written.items():
            assert_same(np.asarray(result), expected_write(x, index, value, op, mode=mode))


def test_batches_of_many_sizes_need_few_plans(lend):
    replay._planned.cache_clear()
    for entries in range(600, 1000, 7):
        with taking("kernels"):
            ik.getitem(lend(np.ones((entries, 16), "f4")), lend(np.arange(entries)))
    assert replay._planned.cache_info().misses == 1


@pytest.mark.parametrize(("size", "entries"), EXTENTS)
@pytest.mark.parametrize("bad", [0, -1])
def test_the_true_size_is_checked_and_an_error_changes_nothing(lend, threads, size, entries, bad):
    x, index = np.ones((size, 2), "f4"), np.zeros(entries, "i4")
    index[-1] = size if bad == 0 else -size - 1
    with pytest.raises(IndexError, match=f"index {index[-1]} is out"):
        ik.getitem(lend(x), lend(index))
    with pytest.raises(IndexError, match=f"index {index[-1]} is out"):
        ik.accumulate(lend(x), lend(index), lend(np.ones((entries, 2), "f4")))
    assert (x == 1).all()


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("entries", [1, 40, 3000])
def test_the_spellings_agree_on_either_side_of_each_limit(lend, route, axis, entries):
    rng = np.random.default_rng(1)
    x, index = rng.random((9, 10, 11), "f4"), rng.integers(0, 9, entries)
    at = (slice(None),) * (axis % 3) + (index,)
    value = rng.random(x[at].shape, "f4")
    assert_same(np.asarray(aten.index_select(lend(x), axis, lend(index))), x[at].copy())
    for op, write in ("add", aten.index_add_), ("set", aten.index_copy_):
        got = write(lend(x.copy()), axis, lend(index), lend(value))
        assert_same(np.asarray(got), expected_write(x, at, value, op))
    index[-1], kept = -1, x.copy()
    with pytest.raises(IndexError):
        aten.index_add_(lend(x), axis, lend(index), lend(value))
    assert_same(x, kept)


def test_a_value_that_overlaps_x_is_read_first(lend):
    x, index = np.arange(20_000.0), np.arange(20_000)[::-1].copy()
    ik.setitem(lend(x), lend(index), lend(x))
    assert_same(x, index.astype(float))
