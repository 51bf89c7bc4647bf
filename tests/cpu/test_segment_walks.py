"""Each of the CPU's walks, at sizes that reach its threads, against the walk over groups."""

import sys
import tracemalloc

import numpy as np
import pytest

import indexkit as ik

from ..support.segment_reference import PADDED
from .test_guard_pages import guarded

COUNT = 450_000


def by_groups(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr("indexkit._ops.segment.host._without_sort", lambda terms, ids: None)
        patch.setattr("indexkit._ops.segment.host.can_scatter", lambda *_: False)
        return ik.segment_reduce(*arguments, **options)


@pytest.mark.parametrize(
    ("op", "skipna"),
    [
        ("sum", False),
        ("max", False),
        ("min", True),
        ("argmax", False),
        ("last", True),
        ("var", True),
    ],
)
def test_tables_and_runs_have_the_same_bits(monkeypatch, threads, op, skipna):
    rng = np.random.default_rng(0)
    values = -np.abs(rng.standard_normal(COUNT).round(2))
    values[::2] += 0.0  # zeros of both signs tie
    values[rng.integers(0, COUNT, 20)] = np.nan
    for size in 50, 90_000:
        ids = rng.integers(-1, size + 1, COUNT)
        ids[ids % 7 == 3] += 1
        for given in ids, np.sort(ids):
            arguments, options = (values, given, size, op), {"skipna": skipna, **PADDED}
            expected = by_groups(monkeypatch, *arguments, **options)
            assert ik.segment_reduce(*arguments, **options).tobytes() == expected.tobytes()


@pytest.mark.parametrize("place", [1, 2**15 - 1, 2**15, 2**15 + 1, 99_998])
def test_one_id_out_of_order_is_noticed(threads, place):
    for step in -1, 1:
        ids = np.arange(100_000) // 40_000 + 1
        ids[place] += step
        assert (ik.segment_reduce(ids, ids, 5, "count") == np.bincount(ids, minlength=5)).all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("side", ["first", "last"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 1, 1), (3, 2, 5)])
def test_any_axis_stays_inside_its_arrays(threads, side, shape):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((shape[0], 30_000, *shape[1:]), np.float32)
    ids = rng.integers(0, 7, 30_000)
    for given in ids, np.sort(ids):
        expected = np.stack([values[:, given == k].max(1) for k in range(7)], 1)
        out = guarded(np.zeros_like(expected), side)
        ik.segment_reduce(guarded(values, side), guarded(given, side), 7, "max", axis=1, out=out)
        assert (out == expected).all()


@pytest.mark.parametrize(("width", "ordered"), [(1, False), (1, True), (32, True)])
def test_memory_follows_the_segments(width, ordered):
    rng = np.random.default_rng(0)
    ids, gather = rng.integers(0, 50, (2, COUNT))
    ids, values = np.sort(ids) if ordered else ids, np.ones((50, width), np.float32)
    options = {"gather": gather, "weights": np.ones(COUNT, np.float32), "skipna": True}
    ik.segment_reduce(values, ids, op="mean", **options)
    tracemalloc.start()
    result = ik.segment_reduce(values, ids, op="mean", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == 1).all()
    assert peak < COUNT / 4
