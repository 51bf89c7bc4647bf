"""Inputs large enough to be tiled, prefetched and shared between threads give NumPy's bits."""

import math

import numpy as np
import pytest

import indexkit as ik
from indexkit._cpu.plan.stages import BYPASS_FROM

from ..support.arrays import LAYOUTS, laid_out, random_bits, random_numbers
from ..support.oracle import (
    MODES,
    OPS,
    assert_same,
    attempt,
    check_get,
    check_write,
    expected_get,
    expected_write,
    hand_over,
    prepare_for,
    write,
)
from ..support.workloads import WORKLOADS, skewed, spread

ELEMENTS = 1_000_000

pytestmark = pytest.mark.large


@pytest.fixture
def thread_counts():
    """Runs a loop's body at 1, 2 and 5 threads, against a result that is worked out once."""

    def counts():
        for count in 1, 2, 5:
            ik.set_num_threads(count)
            yield count

    before = ik.get_num_threads()
    yield counts
    ik.set_num_threads(before)


@pytest.mark.parametrize("name", WORKLOADS)
def test_same_bits_at_any_thread_count(library, thread_counts, name):
    rng = np.random.default_rng(0)
    shape, layout, index = WORKLOADS[name](rng, ELEMENTS)
    x = rng.standard_normal(shape, "f4")
    selected = expected_get(x, index)
    value = rng.standard_normal(selected.shape, "f4")
    writes = [("set", value), ("add", value), ("set", np.float32(7)), ("add", np.float32(0.1))]
    wants = [expected_write(x, index, v, op) for op, v in writes]
    source, given = library.put(laid_out(x, layout)), hand_over(library, index)
    for _ in thread_counts():
        out = library.put(np.zeros(selected.shape, "f4"))
        assert_same(library.get(ik.getitem(source, given, out=out)), selected)
        for (op, v), want in zip(writes, wants, strict=True):
            target = library.put(laid_out(x, layout))
            assert_same(library.get(write(target, given, hand_over(library, v), op)), want)


@pytest.mark.parametrize("name", ["rows of 67", "row mask", "copy", "block"])
def test_a_write_too_large_for_any_cache(library, thread_counts, name):
    rng = np.random.default_rng(6)
    shape, _, index = WORKLOADS[name](rng, BYPASS_FROM // 7)
    x = rng.random(shape, "f8") if name != "row mask" else rng.random(shape).astype("c16")
    value = -x[index] - rng.random(x[index].shape)
    want = expected_write(x, index, value, "set")
    for _ in thread_counts():
        got = ik.setitem(library.put(x.copy()), hand_over(library, index), library.put(value))
        assert_same(library.get(got), want)


def test_strided_rows_that_share_memory_keep_the_order(thread_counts):
    def overlapping(memory):
        return np.lib.stride_tricks.as_strided(memory, (300_000, 8), (4, 80_000))

    rng = np.random.default_rng(7)
    index, value = spread(rng, 300_000, 50_000), rng.random((50_000, 8), "f4")
    want = np.zeros(440_000, "f4")
    np.add.at(want, index[:, None] % 300_000 + np.arange(8) * 20_000, value)
    for _ in thread_counts():
        got = np.zeros_like(want)
        ik.accumulate(overlapping(got), index, value)
        assert_same(got, want)


@pytest.mark.parametrize("op", ["set", *OPS])
@pytest.mark.parametrize("width", [1, 40])
def test_prepared_and_padded_indices_keep_the_order(library, thread_counts, width, op):
    rng, count = np.random.default_rng(1), ELEMENTS // width
    # About half of these are negative padding.
    index, bounds = spread(rng, count // 5, count), {"mode": "drop", "wrap_negative_indices": False}
    x, value = rng.random((count // 5, width)), 0.5 + rng.random((count, width))
    want = expected_write(x, index, value, op, **bounds)
    selection = prepare_for(library, x.shape, index, **bounds)
    for _ in thread_counts():
        for given, options in (library.put(index), bounds), (selection, {}):
            got = write(library.put(x.copy()), given, library.put(value), op, **options)
            assert_same(library.get(got), want)


@pytest.mark.parametrize("size", [500, 10**6])
def test_acc_dtype_keeps_the_order(library, thread_counts, size):
    rng = np.random.default_rng(2)
    index, x = skewed(rng, size, 200_000), np.zeros((size, 4), "f2")
    value = random_numbers(rng, (index.size, 4), "f2", specials=False)
    want = expected_write(x.astype("f4"), index, value.astype("f4"), "add").astype("f2")
    for _ in thread_counts():
        got = ik.accumulate(
            library.put(x.copy()), library.put(index), library.put(value), acc_dtype="f4"
        )
        assert_same(library.get(got), want)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("size", [30, 300_000])
def test_any_order_loses_no_update(library, thread_counts, size, op):
    rng = np.random.default_rng(3)
    index = skewed(rng, size, ELEMENTS)
    # Odd numbers keep a product from sticking at zero.
    x, value = random_bits(rng, (size,), "i4") | 1, random_bits(rng, index.shape, "i4") | 1
    want = expected_write(x, index, value, op)
    for _ in thread_counts():
        got = ik.accumulate(
            library.put(x.copy()), library.put(index), library.put(value), op, deterministic=False
        )
        assert_same(library.get(got), want)


@pytest.mark.parametrize(
    ("shape", "index"),
    [
        ((2**16 + 9, 3), np.s_[:, [2, 0]]),
        ((3, 2**16 + 9), [2, 0]),
        ((3, 2), np.arange(2**16 + 9) % 3),
    ],
    ids=["outer", "inner", "entries"],
)
def test_each_loop_may_be_longer_than_16_bits(library, shape, index):
    rng = np.random.default_rng(4)
    x = rng.random(shape, "f4")
    check_write(library, x, index, -check_get(library, x, index))


def random_call(rng):
    """A shape, and an index whose loops have lengths around those of vectors, words and tiles."""

    def pick(options):
        return options[rng.integers(len(options))]

    def extents(rank, limit):
        while True:
            drawn = [pick([1, 2, 3, 8, 17, 64, 65, 300, 1025, 4097, 30_000]) for _ in range(rank)]
            if math.prod(drawn) <= limit:
                return tuple(drawn)

    shape, block = extents(pick([1, 2, 2, 3, 3, 4]), 400_000), extents(pick([1, 1, 2, 3]), 100_000)
    bounds = pick([{}, {}, {"mode": pick(MODES), "wrap_negative_indices": pick([True, False])}])
    items, axis, advanced = [], 0, False
    while axis < len(shape):
        size, kind = shape[axis], pick(["array"] * 4 + ["slice"] * 3 + ["mask", "integer", "new"])
        if kind == "array":
            own = [pick([n, n, n, 1]) for n in block]
            reach = size + 2 * bool(bounds)
            entries = rng.integers(-reach, reach, own).astype(pick(["i8", "i4", ">i4"]))
            items.append(laid_out(entries, pick(["c"] * 9 + [*LAYOUTS])))
            axis, advanced = axis + 1, True
        elif kind == "mask" and not advanced:
            own = shape[axis : axis + pick([1, 1, 2, 3])]
            items.append(laid_out(rng.random(own) < pick([0.02, 0.5, 1]), pick(["c", *LAYOUTS])))
            axis, advanced, block = axis + len(own), True, (int(items[-1].sum()),)
        elif kind == "slice":
            items.append(pick([slice(None), slice(1, None), slice(None, None, pick([2, -1]))]))
            axis += 1
        elif kind == "integer":
            items.append(int(rng.integers(-size, size)))
            axis += 1
        elif kind == "new":
            items.append(pick([None, True]))
    if not 2000 < math.prod(ik.plan(shape, tuple(items)).final_shape) < 1_500_000:
        return random_call(rng)
    return shape, tuple(items), bounds


@pytest.mark.parametrize("seed", range(25))
def test_random_large_calls(library, threads, seed):
    rng = np.random.default_rng([seed, threads])
    shape, index, bounds = random_call(rng)
    layouts = ["c"] * 6 + [*LAYOUTS]
    dtype = rng.choice(["f4", "f4", "f8", "u1"])
    x = laid_out(random_numbers(rng, shape, dtype, specials=False), rng.choice(layouts))
    options = {"prepared": rng.random() < 0.25, **bounds}
    check_get(library, x, index, **options)
    selected = attempt(expected_get, x, index, mode="clip")
    own = [n if rng.random() < 0.8 else 1 for n in selected.shape]
    value = laid_out(random_numbers(rng, own, dtype, specials=False), rng.choice(layouts))
    check_write(library, x, index, value, **options)
    check_write(library, x, index, value, "add", **options)


@pytest.mark.parametrize("wrap", [True, False])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["i4", "u8"])
def test_one_stray_in_a_long_index(library, dtype, mode, wrap):
    rng, info = np.random.default_rng(5), np.iinfo(dtype)
    bounds = {"mode": mode, "wrap_negative_indices": wrap}
    for place, stray in (0, info.max), (5003, -1), (9990, -3001), (-1, 3000):
        index = rng.integers(0, 3000, 10_003).astype(dtype)
        index[place] = np.array(stray).astype(dtype)
        x = rng.random(3000, "f4")
        check_get(library, x, index, **bounds)
        check_write(library, x, index, rng.random(index.size, "f4"), "add", **bounds)


@pytest.mark.parametrize("mode", ["raise", "clip"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_one_stray_among_several_index_arrays(library, axis, mode):
    rng = np.random.default_rng(8)
    x = rng.random((30, 20, 10), "f4")
    for stray in -1, x.shape[axis], -x.shape[axis] - 1:
        index = tuple(rng.integers(0, size, 10_003) for size in x.shape)
        index[axis][5003] = stray
        check_get(library, x, index, mode=mode)
        check_write(library, x, index, rng.random(10_003, "f4"), "add", mode=mode)


@pytest.mark.parametrize(
    ("dtype", "op"),
    [("i8", "add"), ("u1", "max"), ("f4", "add"), ("f4", "min"), ("f4", "max"), ("f4", "set")],
)
def test_a_tiny_array_under_a_long_index(library, thread_counts, dtype, op):
    rng = np.random.default_rng(6)
    # Some places are never named, and the array is a view with neighbours on both sides.
    memory, index = random_numbers(rng, (70,), dtype), rng.integers(0, 40, ELEMENTS)
    value = random_numbers(rng, index.shape, dtype, specials=False)
    if dtype == "f4":
        memory[[11, 55]], value[len(value) // 2] = -0.0, np.nan
    want = expected_write(memory, index + 10, value, op)
    bad = np.append(index[:-1], 50)
    for _ in thread_counts():
        whole = library.put(memory.copy())
        x = ik.getitem(whole, np.s_[10:60])
        with pytest.raises(IndexError, match="index 50 is out"):
            write(x, library.put(bad), library.put(value), op)
        assert_same(library.get(whole), memory)
        write(x, library.put(index), library.put(value), op)
        assert_same(library.get(whole), want, op)
        assert_same(library.get(whole)[50:], memory[50:])
