"""No hidden temporaries, nothing kept alive, and offsets beyond 32 bits."""

import gc
import mmap
import sys
import weakref

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import counting, laid_out
from ..support.memory import warm_peak_bytes
from ..support.oracle import assert_same, write
from ..support.routes import taking

S = np.s_
N = 1000


def scattered(shape, dtype="i8"):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


# Each selects about a million elements from shape (N, N).
INDICES = {
    "rows": lambda: scattered(N),
    "columns": lambda: S[:, scattered(N)],
    "outer product": lambda: np.ix_(scattered(N), scattered(N)),
    "narrow indices": lambda: (scattered(N * N, "i1"), scattered(N * N, ">u2")),
    "fortran index": lambda: (3, laid_out(scattered((N, N), "i4"), "fortran")),
    "mask": lambda: scattered((N, N)) > 5,
    "fortran mask": lambda: laid_out(scattered((N, N)) > 5, "fortran"),
    "row mask": lambda: scattered(N) > 5,
    "true": lambda: True,
    "slices": lambda: S[::-1, 1:],
}
# A tenth of a byte for each selected element.
SMALL = N * N // 10


@pytest.mark.parametrize("layout", ["c", "fortran"])
@pytest.mark.parametrize("name", INDICES)
def test_a_read_allocates_only_its_result(name, layout):
    x, index = laid_out(np.ones((N, N), "f4"), layout), INDICES[name]()
    out = np.empty(x[index].shape, "f4")
    assert warm_peak_bytes(lambda: ik.getitem(x, index)) < out.nbytes + SMALL
    assert warm_peak_bytes(lambda: ik.getitem(x, index, out=out)) < SMALL
    assert warm_peak_bytes(lambda: ik.getitem(x, index, out=out, mode="drop")) < SMALL


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("name", INDICES)
def test_a_write_allocates_nothing(name, op):
    x, index = np.ones((N, N), "f4"), INDICES[name]()
    whole = np.ones(x[index].shape, "f4")
    for value in whole, 2, np.broadcast_to(np.float64(2), whole.shape):
        assert warm_peak_bytes(lambda value=value: write(x, index, value, op)) < SMALL


def test_accumulate_casts_the_value_as_it_goes():
    x, index, value = np.ones((N, N), "f4"), scattered(N), np.ones((N, N), "f8")
    assert warm_peak_bytes(lambda: ik.accumulate(x, index, value)) < SMALL


def test_acc_dtype_widens_the_smaller_of_x_and_the_selection():
    big, small, many = np.zeros((N, N), "f2"), np.zeros(100, "f2"), scattered(N * N)
    assert warm_peak_bytes(lambda: ik.accumulate(big, [3, 3], 1, acc_dtype="f4")) < SMALL
    assert warm_peak_bytes(lambda: ik.accumulate(small, many, 1, acc_dtype="f4")) < SMALL


def test_naming_a_bad_index_copies_nothing():
    index = scattered(N * N, ">i4")
    index[-1] = 100

    def fail():
        with pytest.raises(IndexError):
            ik.setitem(np.zeros(100), index, 1)

    assert warm_peak_bytes(fail) < index.nbytes // 10


@pytest.mark.slow
def test_caches_stay_bounded_when_shapes_vary():
    x = np.zeros(20_000)

    def objects_after(sizes):
        for size in sizes:
            ik.setitem(x[:size], [0], 1.0)
        gc.collect()
        return len(gc.get_objects())

    full = objects_after(range(1, 5000))
    assert objects_after(range(5000, 10_000)) < full + 2500


def test_no_operand_outlives_the_call(threads):
    operands = [np.zeros((N, N)), scattered(N), np.ones((N, N))]
    ik.accumulate(*operands)
    operands.append(ik.getitem(*operands[:2]))
    references = [weakref.ref(array) for array in operands]
    operands.clear()
    assert [reference() for reference in references] == [None] * 4


@pytest.fixture
def vast():
    """Over 2**32 bytes of address space. Only the pages that are touched take memory."""
    if sys.platform != "linux" or sys.maxsize < 2**32:
        pytest.skip("needs lazily committed memory")
    try:
        return np.frombuffer(mmap.mmap(-1, 2**32 + 2**20, mmap.MAP_PRIVATE), "u1")
    except OSError:
        pytest.skip("no room for the mapping")


@pytest.mark.parametrize("prepared", [False, True])
def test_indices_past_32_bits(vast, prepared):
    places = np.array([2**31 - 1, 2**31, 2**32 + 5, -1, 5])
    index = ik.prepare(vast.shape, places) if prepared else places
    ik.setitem(vast, index, counting(5, dtype="u1"))
    ik.accumulate(vast, index, 100)
    ik.accumulate(vast, index, 10, acc_dtype="i4")
    assert vast[places].tolist() == ik.getitem(vast, index).tolist() == [120, 121, 122, 123, 124]


@pytest.mark.parametrize("step", [1, -1])
def test_small_indices_with_offsets_past_32_bits(vast, step):
    table = vast.reshape(-1, 2**20)[::step, :4]
    rows = np.array([4096, 2048, 0], "i2")
    for index in rows, (rows, rows % 3), np.isin(np.arange(4097), rows), S[::2048]:
        value = counting(*table[index].shape, dtype="u1")
        table[rows] = 0
        ik.setitem(table, index, value)
        ik.accumulate(table, index, value)
        assert_same(table[index], 2 * value)
        assert_same(ik.getitem(table, index, out=value.copy()), 2 * value)


@pytest.mark.parametrize("stride", [1, 2**20, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1])
def test_whole_vectors_of_indices_on_either_side_of_32_bits(vast, stride):
    x = vast[::stride]
    near = [place for place in (0, 1, 2**31 - 1, 2**31, len(x) - 1) if place < len(x)]
    x[near] = counting(len(near), dtype="u1")
    for places in np.repeat(near, 8), np.tile(near, 8):
        assert_same(ik.getitem(x, places, mode="wrap"), x[places])


def test_an_axis_longer_than_32_bits():
    x = np.broadcast_to(counting(3), (2**33 + 1, 3))
    assert ik.getitem(x, ([2**33, -(2**33), 2**31], [2, 0, 1])).tolist() == [12, 10, 11]
    with pytest.raises(IndexError, match=f"size {2**33 + 1}"):
        ik.getitem(x, [2**33 + 1])


def test_a_few_rows_of_an_unaligned_table_need_no_copy_of_it():
    table, ids = np.zeros(4 * 10**6 + 1, "u1")[1:].view("f4"), np.array([0, 1])
    with taking("numpy"):
        assert ik.segment_reduce(table, ids, 2, gather=ids).tolist() == [0, 0]
        assert (
            warm_peak_bytes(lambda: ik.segment_reduce(table, ids, 2, gather=ids))
            < table.nbytes // 2
        )
