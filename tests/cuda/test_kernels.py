"""Each path through the CUDA kernels, at sizes that cross their tiles. Needs `--device`."""

import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import indexkit as ik
from indexkit._arrays.dtypes import BFLOAT16
from indexkit._arrays.libraries import describe
from indexkit._lowering import ops
from indexkit._ops.engines import engine_for
from indexkit._ops.index import as_index
from indexkit._ops.target import Target

from ..support.arrays import NUMBERS, counting, laid_out, random_bits, random_numbers
from ..support.oracle import (
    MODES,
    assert_same,
    check_get,
    check_write,
    expected_write,
    quiet,
    write,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def sizes(request):
    """The engine's own boundaries."""
    if request.config.getoption("--device") == "cpu":
        pytest.skip("runs with --device softcard or --device cuda")
    from indexkit._cuda.jit import BLOCK
    from indexkit._cuda.kernels import mask
    from indexkit._cuda.segment.plan import LONG_GROUP

    return SimpleNamespace(block=BLOCK, tile=mask.TILE, long=LONG_GROUP)


@pytest.fixture
def tune(monkeypatch):
    """Change one of the engine's constants."""
    from indexkit._cuda import launch
    from indexkit._cuda.plan import schedule

    def forget():
        schedule.schedule.cache_clear()
        launch._configuration.cache_clear()

    forget()
    yield lambda name, value: monkeypatch.setattr(f"indexkit._cuda.{name}", value)
    forget()


@pytest.mark.parametrize("width", [1, 2, 3, 4, 8, 12, 16, 48])
@pytest.mark.parametrize("shift", [0, 1, 4])
def test_words_follow_the_alignment(library, rng, width, shift):
    x = random_bits(rng, (9 * width + shift,), "u1")[shift:].reshape(9, width)
    rows = rng.integers(-9, 9, 14)
    check_get(library, x, rows)
    check_write(library, x, rows, random_bits(rng, (14, width), "u1"))
    check_write(library, x, rows, np.uint8(7))


@pytest.mark.parametrize("dtype", ["i2", "f8", "c16", "S3", "S20"])
@pytest.mark.parametrize("layout", ["c", "unaligned"])
def test_one_host_element_fills_words_of_any_size(library, rng, dtype, layout):
    if not library.supports(dtype):
        pytest.skip(f"{library.name} lacks this dtype")
    x, value = laid_out(random_bits(rng, (3, 8), dtype), layout), random_bits(rng, (), dtype)
    want = expected_write(x, [2, 0], value)
    assert_same(library.get(ik.setitem(library.put(x), [2, 0], value)), want)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8"])
def test_every_mode_with_the_extreme_indices(library, mode, dtype):
    limits = np.iinfo(dtype)
    index = np.array([0, 4, 5, limits.max, limits.min, limits.min + 1, 4], dtype)
    check_get(library, counting(5), index, mode=mode)
    check_write(library, counting(5, dtype="f4"), index, counting(7, dtype="f4"), "add", mode=mode)


@pytest.mark.parametrize("tiles", [0.1, 1, 3.3])
@pytest.mark.parametrize(("size", "dtype"), [(1, "i4"), (8, "i4"), (2**17, "i4"), (2**33, "i8")])
def test_grouping_is_stable(library, rng, sizes, tiles, size, dtype):
    keys = rng.choice(rng.integers(0, size, sizes.block), int(tiles * sizes.tile) + 512)
    keys[rng.random(keys.size) < 0.1 * (tiles != 1)] = -1
    check_groups(library, keys.astype(dtype), size)


@pytest.mark.parametrize("keys", [[], [-1], [3], [-1] * 40, [3] * 40, range(4)], ids=repr)
def test_grouping_at_the_edges(library, keys):
    check_groups(library, np.array(keys, "i4"), 4)


def test_grouping_more_tiles_than_one_round_of_the_scan_takes(library, rng, sizes):
    count = 1025 * sizes.tile
    check_groups(library, rng.integers(0, 5, count, "i4"), 5)


def check_groups(library, keys, size):
    buffer = describe(library.put(keys))
    groups = engine_for(buffer.device).group(buffer, size, ranks=True)
    distinct, starts, order, ranks = [part.library.download(part) for part in groups[1:]]
    kept = np.flatnonzero(keys >= 0)
    want, counts = np.unique(keys[kept], return_counts=True)
    assert groups.length == want.size
    np.testing.assert_array_equal(distinct[: want.size], want)
    np.testing.assert_array_equal(starts[: want.size + 1], np.append(0, counts.cumsum()))
    np.testing.assert_array_equal(order[: kept.size], kept[keys[kept].argsort(kind="stable")])
    np.testing.assert_array_equal(ranks, np.where(keys < 0, -1, want.searchsorted(keys)))


@pytest.mark.parametrize(
    ("dtype", "row"), [("f4", ()), ("f4", (3,)), ("f4", (12,)), ("f2", (8,)), ("c16", ())]
)
def test_long_runs_keep_their_order(library, rng, sizes, dtype, row):
    lengths = [sizes.long, sizes.long + 1, 1, 0, 9 * sizes.block + 3]
    index = rng.permutation(np.repeat(np.arange(5), lengths))
    value = random_numbers(rng, index.shape + row, dtype, specials=False)
    check_write(library, random_numbers(rng, (5, *row), dtype, specials=False), index, value, "add")


def test_long_runs_along_an_inner_axis_and_of_one_value(library, rng, sizes):
    x, index = random_numbers(rng, (3, 2, 2), "f4", False), rng.integers(0, 2, 3 * sizes.long)
    check_write(library, x, np.s_[:, index], random_numbers(rng, (3, index.size, 2), "f4"), "add")
    want = expected_write(x, np.s_[:, index], np.float32(0.1), "add")
    assert_same(
        library.get(ik.accumulate(library.put(x), np.s_[:, index], np.float32(0.1))), want, "add"
    )


def test_last_duplicate_wins_across_tiles(library, rng, sizes):
    index = tuple(rng.integers(0, 4, (2, 2 * sizes.tile + 1)))
    check_write(library, counting(4, 4), index, counting(index[0].size))
    check_write(library, counting(4, 4, dtype="f4"), index, counting(index[0].size))


@pytest.mark.parametrize("share", [0.05, 0.5, 1])
@pytest.mark.parametrize("row", [(), (3,), (9,), (2, 2)])
def test_masks_across_tiles(library, rng, sizes, share, row):
    mask = rng.random(2 * sizes.tile + 3) < share
    x = laid_out(counting(mask.size, *row, dtype="f4"), "padded")
    check_get(library, x, mask)
    check_write(library, x, mask, -counting(mask.sum(), *row, dtype="f4"))
    check_write(library, x, mask, counting(mask.sum(), *row, dtype="f8"), "add")
    check_write(library, x, mask, counting(*row, dtype="f4"), "max")


def test_masks_of_inner_axes_and_many_tiles(library, rng, sizes):
    mask = laid_out(rng.random((9, sizes.tile + 1)) < 0.2, "fortran")
    check_get(library, counting(2, *mask.shape), np.s_[:, mask])


@pytest.mark.parametrize("row", [(), (9,)])
@pytest.mark.parametrize("later", [False, True])
def test_a_mask_that_changes_after_its_count_stays_within_x(
    monkeypatch, library, rng, sizes, row, later
):
    from indexkit._cuda import engine

    x = counting(sizes.tile + 9, *row, dtype="f4")
    mask, count = library.put(rng.random(len(x)) < 0.5), engine.count

    def count_and_change(*arguments):
        tally = count(*arguments)
        ik.setitem(mask, np.s_[:], later)
        return tally

    monkeypatch.setattr(engine, "count", count_and_change)
    assert np.isin(library.get(ik.getitem(library.put(x), mask)), x).all()


@pytest.mark.parametrize("op", ["add", "mul", "min", "max"])
@pytest.mark.parametrize("dtype", ["i1", "i4", "u8", "f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("width", [1, 4])
def test_any_order_loses_no_update(library, rng, op, dtype, width):
    if dtype == "c8" and op in ("min", "max"):
        pytest.skip("complex numbers have no order")
    index = rng.integers(0, 3, 10)
    x, value = [rng.integers(op == "mul", 3, (n, width)).astype(dtype) for n in (3, 10)]
    want = expected_write(x, index, value, op)
    got = write(library.put(x), library.put(index), library.put(value), op, deterministic=False)
    assert_same(library.get(got), want, op)


@pytest.mark.parametrize("width", [1, 4])
def test_atomic_sums_keep_subnormals_and_the_sign_of_zero(library, width):
    x = np.repeat(np.array([[0], [1e-42], [-0.0], [-0.0], [1e-42]], "f4"), width, 1)
    value = np.repeat(np.array([[1e-42], [1e-42], [0], [0], [-0.0], [1]], "f4"), width, 1)
    index = np.array([0, 0, 1, 2, 3, 4])
    want = expected_write(x, index, value, "add")
    got = ik.accumulate(library.put(x), index, library.put(value), deterministic=False)
    assert_same(library.get(got), want)


@pytest.mark.parametrize(
    ("dtype", "given", "width"),
    [("S12", "S12", 1), ("c16", "c16", 1), ("c8", "c16", 1), ("c8", "c8", 2), ("S3", "S3", 16)],
)
def test_any_order_never_tears_an_element(library, rng, dtype, given, width):
    if not library.supports(dtype):
        pytest.skip(f"{library.name} lacks this dtype")
    is_text = dtype[0] == "S"
    value = (
        random_bits(rng, (160, width), given)
        if is_text
        else random_numbers(rng, (160, width), given, specials=False)
    )
    x = library.put(np.zeros((8, width), dtype))
    ik.setitem(x, library.put(np.arange(160) // 20), library.put(value), deterministic=False)
    candidates = value.astype(dtype).reshape(8, 20, width)
    assert (library.get(x)[:, None] == candidates).any(1).all()


@pytest.mark.parametrize(("dtype", "row"), [("f4", 1), ("f4", 4), ("i8", 3), ("c8", 1), ("f2", 1)])
@pytest.mark.parametrize("layout", ["c", "reversed", "padded"])
def test_atomic_sums_reach_x_only_if_all_is_well(library, rng, dtype, row, layout):
    x = laid_out(-rng.integers(0, 2, (2, 5, row)).astype(dtype), layout)
    index, value = rng.integers(0, 3, 11), rng.integers(1, 9, (2, 11, row)).astype(dtype)
    want, ours = expected_write(x, np.s_[:, index], value, "add"), library.put(x)
    with pytest.raises(IndexError, match="index 5"):
        ik.accumulate(ours, np.s_[:, np.append(index[1:], 5)], value, deterministic=False)
    ik.accumulate(ours, np.s_[:, index], value, deterministic=False)
    assert_same(library.get(ours), want)


def test_any_order_groups_wide_rows(library, rng, tune):
    tune("plan.schedule.GROUPED_FROM_BYTES", 0)
    tune("plan.schedule.CACHED_BYTES", 0)
    x, value = [random_numbers(rng, (n, 32), "f4", specials=False) for n in (2, 9)]
    index = rng.integers(0, 2, 9)
    want = expected_write(x, index, value, "add")
    got = ik.accumulate(library.put(x), index, library.put(value), deterministic=False)
    assert_same(library.get(got), want)


@pytest.mark.parametrize("strides", [(0, 4), (4, 0), (4, 4), (8, -4), (6, 4), (0, 0)], ids=str)
@pytest.mark.parametrize("op", ["set", "add"])
def test_an_array_that_overlaps_itself_is_written_as_on_the_cpu(library, rng, strides, op):
    def overlapping():
        return as_strided(counting(20, dtype="i4")[4:], (4, 3), strides)

    index, value = rng.integers(0, 4, 7), random_bits(rng, (7, 3), "i4")
    x = library.put(overlapping())
    if describe(x).strides != strides:
        pytest.skip(f"{library.name} lacks these strides")
    write(x, library.put(index), library.put(value), op)
    assert_same(library.get(x), write(overlapping(), index, value, op))


def launch(op, x, index, dense, compute, dtypes=None):
    """Run one of the engine's ops, perhaps reading the arrays as other dtypes."""
    x, dense = describe(x), describe(dense)
    if dtypes:
        x, dense = [
            b.restride(b.shape, b.strides, 0, d) for b, d in zip((x, dense), dtypes, strict=True)
        ]
    Target(x, as_index(index, x.shape, x.device)).launch(op, dense, dense.strides, compute)


@pytest.mark.parametrize("op", [ops.DIVIDE, ops.EQUAL, ops.SWAP, ops.FETCH_MUL], ids=repr)
@pytest.mark.parametrize("dtype", ["f2", "f8"])
@pytest.mark.parametrize("form", ["duplicates", "mask", "slice"])
def test_helper_ops_agree_with_the_cpu(library, rng, sizes, op, dtype, form):
    index = {
        "duplicates": rng.integers(0, 2, 3 * sizes.long),
        "mask": np.array([True, False, True, True]),
        "slice": slice(1, None),
    }[form]
    x = rng.choice([1, -1, 1.25, np.nan], (4, 2)).astype(dtype)
    dense = rng.choice([1, -1, 0.75, 1.25], x[index].shape).astype(dtype)
    ours = library.put(x.copy()), library.put(dense.copy())
    launch(op, ours[0], index, ours[1], x.dtype)
    launch(op, x, index, dense, x.dtype)
    assert_same(library.get(ours[0]), x, op.name)
    assert_same(library.get(ours[1]), dense, op.name)


def awkward_numbers(name):
    """Values at which conversions round, overflow or change sign."""
    reals = [0, -0.0, 1, -1.5, 300.75, 65519.9, 1e-7, 2.0**31, -(2.0**31) - 1, 2.0**63, 1.5e19]
    reals += [1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40, 1e300, np.inf, np.nan]
    if name == "bfloat16":
        return (awkward_numbers("f4").view("u4") >> 16).astype("u2")
    if np.dtype(name).kind in "iu":
        return np.array([0, 1, -1, 127, 128, 2049, 2**24 + 1, 2**31, 2**53 + 1, -(2**63)]).astype(
            name
        )
    with quiet():
        numbers = np.array(reals).astype(name)
    if numbers.dtype.kind == "c":
        numbers.imag[:2] = 2, -0.0
    return numbers


@pytest.mark.parametrize("source", [*NUMBERS, "bfloat16"])
def test_conversions_agree_with_the_cpu(library, source):
    def dtype_of(name):
        return BFLOAT16 if name == "bfloat16" else np.dtype(name)

    # One type of each kind and rule, since the CPU compiles a kernel for each pair.
    value = awkward_numbers(source)
    for target in ["?", "i2", "u4", "u8", "f2", "bfloat16", "f4", "c16"]:
        dtypes = dtype_of(target), dtype_of(source)
        want = np.zeros(value.size, "u2" if target == "bfloat16" else target)
        got = library.put(want.copy())
        launch(ops.CONVERT, got, ..., library.put(value), dtypes[0], dtypes)
        launch(ops.CONVERT, want, ..., value, dtypes[0], dtypes)
        got = library.get(got)
        if target == "bfloat16":
            got, want = [(bits.astype("u4") << 16).view("f4") for bits in (got, want)]
        assert_same(got, want, "convert")


def test_nests_that_divide_in_64_bits(library, rng, tune):
    tune("plan.nest.WIDE_FROM", 0)
    x, index = counting(3, 7, 5, dtype="f4"), np.s_[:, rng.integers(0, 7, (3, 1)), [4, 0, 4]]
    check_get(library, x, index)
    check_write(library, x, index, random_numbers(rng, (3, 1, 3), "f4"), "add")
    check_get(library, x, laid_out(rng.random(x.shape) < 0.5, "fortran"))


def test_reciprocals_divide_exactly(library, rng):
    from indexkit._cuda.plan.nest import _reciprocal

    for wide, limit in (False, 2**31), (True, 2**62):
        near_powers = [2**k + d for k in range(1, limit.bit_length() - 1) for d in (-1, 0, 1)]
        for divisor in near_powers + rng.integers(1, limit, 200).tolist():
            multiplier, shift = _reciprocal(divisor, wide)
            assert -(2**63) <= multiplier < (0 if wide else 2**32)
            last = (limit - 1) // divisor * divisor
            for number in 0, divisor - 1, divisor, max(last - 1, 0), last, limit - 1:
                product = number * (multiplier % 2**64) >> (63 if wide else 0)
                assert product >> shift == number // divisor


def test_offsets_past_2_to_the_31(library):
    size = 2**32 + 16
    x = library.vast(size)
    index = np.array([2**31 + 5, size - 1, 3, 2**31 + 5])
    ik.setitem(x, index, library.put(np.array([1, 2, 3, 4], "u1")))
    ik.accumulate(x, index, 10)
    assert library.get(ik.getitem(x, index)).tolist() == [24, 12, 13, 24]


def test_threads_share_a_selection(library, rng):
    index, value = rng.integers(0, 3, 1025), random_numbers(rng, (1025,), "f4")
    selection = ik.prepare((3,), library.put(index))
    results = [library.put(np.zeros(3, "f4")) for _ in range(3)]
    threads = [
        threading.Thread(target=ik.accumulate, args=(x, selection, library.put(value)))
        for x in results
    ]
    for method, thread in itertools.product(("start", "join"), threads):
        getattr(thread, method)()
    for x in results:
        assert_same(library.get(x), expected_write(np.zeros(3, "f4"), index, value, "add"), "add")


def test_kernels_loop_over_a_grid_that_is_too_small(library, rng, sizes, tune):
    tune("launch.MAX_BLOCKS", 32)  # the sort needs a block for each value of a digit
    x, index = counting(700, 91, dtype="f4"), rng.integers(0, 700, 2 * sizes.block)
    value = random_numbers(rng, (index.size, 91), "f4", specials=False)
    check_get(library, x, index)
    for op in "set", "add":
        check_write(library, x, index, value, op)


def test_many_index_arrays_of_mixed_types(library, rng):
    index = [rng.integers(0, 2, 9).astype(dtype) for dtype in ("i1", ">u2", "i4", "u8", "i8") * 2]
    if not all(library.supports(array.dtype) for array in index):
        pytest.skip(f"{library.name} lacks a dtype")
    check_get(library, counting(*[2] * 10), tuple(index), mode="wrap")


def test_a_nest_of_many_loops(library, rng):
    x = laid_out(counting(*[2] * 12, dtype="f4"), "fortran")
    check_get(library, x, np.s_[..., [1, 0, 1]])
    check_get(library, x, rng.random(x.shape) < 0.5)
    check_write(library, x, np.s_[..., [1, 1]], random_numbers(rng, x.shape, "f4"), "add")
