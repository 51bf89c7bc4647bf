"""Each of the CPU's walks, at sizes that reach its threads, against one another."""

import math
import sys

import numpy as np
import pytest

import indexkit as ik
from indexkit._frontend.segments import block_length

from ..support.memory import peak_bytes
from ..support.segment_reference import PADDED
from .test_guard_pages import guarded

COUNT = 450_000


def by_table(monkeypatch, *arguments, **options):
    """On one thread, and whether or not the ids are sorted."""
    with monkeypatch.context() as patch:
        patch.setattr("indexkit._ops.segment.walk._offsets", lambda ids: None)
        patch.setattr("indexkit._cpu.segment.schedule.get_num_threads", lambda: 1)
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
        ("logsumexp", True),
        ("prod", True),
    ],
)
def test_tables_and_runs_have_the_same_bits(monkeypatch, threads, op, skipna):
    rng = np.random.default_rng(0)
    values = -np.abs(rng.standard_normal(COUNT).round(2))
    values[::2] += 0.0  # zeros of both signs tie
    values[rng.integers(0, COUNT, 20)] = np.nan
    for size in 1, 50, 40_000, 90_000:
        ids = rng.integers(-1, size + 1, COUNT)
        ids[ids % 7 == 3] += 1
        for given in ids, np.sort(ids):
            arguments, options = (values, given, size, op), {"skipna": skipna, **PADDED}
            expected = by_table(monkeypatch, *arguments, **options)
            assert ik.segment_reduce(*arguments, **options).tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(), (3,), (2, 2)])
@pytest.mark.parametrize("size", [7, 30_000])
def test_a_sum_adds_its_blocks_in_order(monkeypatch, threads, shape, size):
    monkeypatch.setattr("indexkit._cpu.segment.schedule._WAVE_BYTES", 1)
    rng, count = np.random.default_rng(0), 1_000_000
    values = np.asfortranarray(rng.standard_normal((count, *shape)))
    block = block_length(count, size, math.prod(shape))
    assert -(-count // block) == 8
    for ids in (drawn := rng.integers(0, size, count)), np.sort(drawn):
        expected = np.zeros((size, *shape))
        for first in range(0, count, block):
            part = slice(first, first + block)
            expected += ik.accumulate(np.zeros_like(expected), ids[part], values[part])
        assert (ik.segment_reduce(values, ids, size) == expected).all()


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
    result = ik.segment_reduce(values, ids, op="scaled_mean", **options)
    peak = peak_bytes(lambda: ik.segment_reduce(values, ids, op="scaled_mean", **options))
    assert (result == 1).all()
    assert peak < COUNT / 4


@pytest.mark.parametrize("op", ["sum", "max", "var", "prod"])
@pytest.mark.parametrize("gathers", [False, True])
@pytest.mark.parametrize(("width", "given"), [(1, "ids"), (16, "sorted ids"), (16, "offsets")])
def test_a_gradient_holds_nothing_for_each_edge(op, gathers, width, given):
    rng, count = np.random.default_rng(0), 200_000
    ids, gather = rng.integers(0, 20, (2, count))
    ids = ids if given == "ids" else np.sort(ids)
    values, grad = rng.random((20 if gathers else count, width), "f4"), np.ones((20, width), "f4")
    options = {
        "gather": gather if gathers else None,
        "weights": np.ones(count, "f4"),
        "skipna": True,
    }
    if given == "offsets":
        ids, options["offsets"] = None, np.searchsorted(ids, range(21))
    results = ik.segment_reduce_grad(grad, values, ids, op, **options)
    peak = peak_bytes(lambda: ik.segment_reduce_grad(grad, values, ids, op, **options))
    assert peak < sum(result.nbytes for result in results) + count


def test_a_softmax_of_a_few_sparse_ids_holds_nothing_for_each_segment():
    values, ids = np.log([1.0, 3, 5]), np.array([0, 0, 2**50])
    np.testing.assert_allclose(ik.segment_softmax(values, ids), [0.25, 0.75, 1])
    assert ik.segment_softmax(values, -ids - 1, 2**40, mode="drop").tolist() == [0, 0, 0]
