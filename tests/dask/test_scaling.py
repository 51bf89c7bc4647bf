"""The size of graphs and of what tasks hold, and shuffles of several stages."""

import tracemalloc

import numpy as np
import pytest

from ..support.oracle import assert_same
from .support import bytes_in, da, dask, dk, lazy, most_held

CHUNK = 2000
CHUNK_BYTES = 8 * CHUNK


def tasks(call, chunks):
    x = da.zeros(chunks * 10**6, chunks=10**6)
    return len(call(x, x.astype(int)).dask)


@pytest.mark.parametrize("chunks", [4, 13, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("call", [dk.getitem, lambda x, i: dk.at(x)[i].add(x)], ids=["get", "add"])
def test_ten_times_the_chunks_make_at_most_25_times_the_tasks(call, chunks):
    assert tasks(call, 10 * chunks) <= 25 * tasks(call, chunks)


@pytest.mark.slow
@pytest.mark.parametrize("spread", ["even", "sorted", "skewed"])
@pytest.mark.parametrize("held", [np.asarray, lambda index: lazy(index, 110)], ids=["own", "lazy"])
def test_order_survives_several_stages(spread, held):
    rng = np.random.default_rng(0)
    x, value = rng.normal(size=(2, 3000)) * 10.0 ** rng.integers(9, size=(2, 3000))
    index = rng.zipf(1.3, 3000) * 37 % 3000 if spread == "skewed" else rng.integers(0, 3000, 3000)
    index = np.sort(index) if spread == "sorted" else index
    place, rows = dk.at(lazy(x, 41))[held(index)], lazy(value, 110)
    read, assigned, added = dask.compute(place.get(), place.set(rows), place.add(rows))
    assert_same(read, x[index])
    np.add.at(total := x.copy(), index, value)
    assert_same(added, total)
    x[index] = value
    assert_same(assigned, x)


def all_to_one_place(cells, in_memory):
    """x, an index of 60 chunks, and its values."""
    index, value = np.full(60 * CHUNK, 7), np.random.default_rng(0).normal(size=60 * CHUNK)
    x = da.zeros(cells * CHUNK, chunks=CHUNK)
    return x, index if in_memory else lazy(index, CHUNK), lazy(value, CHUNK)


@pytest.mark.parametrize(("cells", "in_memory"), [(60, True), (1, False), (6, False)])
def test_an_ordered_sum_into_one_place_is_folded(cells, in_memory):
    x, index, value = all_to_one_place(cells, in_memory)
    got, held = most_held(dk.accumulate(x, index, value))
    assert got[7] == np.add.accumulate(value.compute())[-1]
    assert held <= 8 * CHUNK_BYTES


@pytest.mark.parametrize(
    "call",
    [
        lambda place, value: place.get(),
        lambda place, value: place.set(value),
        lambda place, value: place.max(value),
        lambda place, value: place.add(value, deterministic=False),
    ],
    ids=["get", "set", "max", "unordered"],
)
def test_duplicates_are_combined_before_the_shuffle_where_order_cannot_matter(call):
    x, index, value = all_to_one_place(30, False)
    assert most_held(call(dk.at(x)[index], value))[1] <= 3 * CHUNK_BYTES


def test_an_even_shuffle_holds_a_few_chunks():
    index = lazy(np.random.default_rng(0).permutation(40 * CHUNK), CHUNK)
    got, held = most_held(dk.getitem(dk.at(index * 0)[index].add(index + 1), index))
    assert_same(got, index.compute() + 1)
    assert held <= 6 * CHUNK_BYTES


@pytest.mark.parametrize("in_memory", [True, False])
def test_offsets_hold_a_few_chunks(in_memory):
    values, count = lazy(np.ones(30 * CHUNK), CHUNK), 30 * CHUNK
    # In memory, they show that every edge is in one segment. Lazy ones are never joined.
    offsets = np.minimum(np.arange(count + 1) * (count if in_memory else 1), count)
    with dask.config.set({"array.chunk-size": CHUNK_BYTES}):
        sums = dk.segment_reduce(values, offsets=offsets if in_memory else lazy(offsets, CHUNK))
    got, held = most_held(sums)
    assert_same(got, np.diff(offsets).astype(float))
    assert held <= 8 * CHUNK_BYTES


@pytest.mark.parametrize(
    ("index", "needed"),
    [
        (([1, 35], [39, 2]), {(0, 3), (3, 0)}),
        (np.ix_([1, 35], [12]), {(0, 1), (3, 1)}),
        (([25, 21], slice(5, 15)), {(2, 0), (2, 1)}),
        ((np.arange(40) == 11, 30), {(1, 3)}),
        (np.s_[::20, 9], {(0, 0), (2, 0)}),
    ],
)
def test_a_read_with_an_index_in_memory_touches_only_its_chunks(index, needed):
    x, touched = np.arange(1600).reshape(40, 40), set()

    def load(chunk, block_id):
        touched.add(block_id)
        return chunk

    source = lazy(x, 10).map_blocks(load, meta=x[:0, :0])
    assert_same(dk.getitem(source, index).compute(), x[index])
    assert touched == needed


def test_states_with_no_segment_in_common_are_only_joined():
    """As with one segment for each edge, where a task merges many such parcels."""
    job = dk._states.Job(("sum",), None, False, np.dtype(float), None, False)
    segments = np.random.default_rng(0).permutation(10**6).astype(np.int32).reshape(10, -1)
    parcels = [(own, np.ones(len(own))) for own in segments[:2]]
    tracemalloc.start()
    try:
        merged = dk._states.merge(job, *parcels)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert bytes_in(merged) == bytes_in(parcels)
    assert peak <= 1.2 * bytes_in(parcels)


def most_alive(array):
    """The most bytes that the results of tasks hold at once."""
    peaks = []

    def after(key, result, graph, state, worker):
        peaks.append(bytes_in(state["cache"]))

    with dask.callbacks.Callback(posttask=after):
        array.compute()
    return max(peaks)


@pytest.mark.parametrize(
    "hold", [np.asarray, lambda ids: da.from_array(ids, 45)], ids=["own", "lazy"]
)
def test_the_memory_of_a_climatology_follows_the_chunks(hold):
    def peak(years):
        months = np.arange(360 * years) // 30 % 12
        maps = da.random.default_rng(0).random((len(months), 2000), chunks=(45, -1))
        with dask.config.set({"array.chunk-size": "256KiB"}):
            return most_alive(dk.segment_reduce(maps, hold(months), 12, "std"))

    assert peak(32) <= 1.3 * peak(8)
