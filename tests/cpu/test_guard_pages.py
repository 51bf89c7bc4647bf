"""No kernel touches a byte outside its operands.

Each operand lies flush against a page that may not be touched, so a stray access ends the process.
Pytest's fault handler then names the test.
"""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import indexkit as ik
from indexkit._cpu.plan.stages import BYPASS_FROM, BYPASS_ROW_BYTES

from ..support.arrays import laid_out, random_bits, random_numbers
from ..support.oracle import as_tuple, assert_same, expected_get, expected_write, write
from ..support.workloads import WORKLOADS, mask, spread

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")

PAGE = mmap.PAGESIZE
PROT_NONE = 0


def guarded(array, side):
    """A copy with the same strides, whose first or last byte has a forbidden page beside it."""
    if not isinstance(array, np.ndarray):
        return array
    low, high = byte_bounds(array)
    room = -(-(high - low) // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), "u1")
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for start in 0, PAGE + room:
        assert mprotect(memory.ctypes.data + start, PAGE, PROT_NONE) == 0
    start = PAGE if side == "first" else PAGE + room - (high - low)
    offset = start + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    copy[...] = array
    return copy


def check_guarded(x, index, value, ops, **bounds):
    selected = expected_get(x, index, **bounds)
    scalar = np.array(value.flat[0])
    writes = [
        (op, v, expected_write(x, index, v, op, **bounds)) for op in ops for v in (value, scalar)
    ]
    for side in "first", "last":
        given = tuple(guarded(item, side) for item in as_tuple(index))
        out = guarded(np.zeros(selected.shape, x.dtype), side)
        assert_same(ik.getitem(guarded(x, side), given, out=out, **bounds), selected)
        for op, v, want in writes:
            assert_same(write(guarded(x, side), given, guarded(v, side), op, **bounds), want, op)


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload(name):
    rng = np.random.default_rng(0)
    # Enough that x leaves a core's cache, and kernels prefetch.
    shape, layout, index = WORKLOADS[name](rng, 400_000)
    x = laid_out(rng.random(shape, "f4"), layout)
    check_guarded(x, index, rng.random(x[index].shape, "f4"), ["set", "add"])


@pytest.mark.parametrize("dtype", ["u1", "f2", "f8", "c16"])
def test_every_tail_of_a_row(dtype):
    rng = np.random.default_rng(1)
    for width in range(1, 130 // np.dtype(dtype).itemsize + 1):
        x, value = (random_numbers(rng, (n, width), dtype) for n in (3, 4))
        check_guarded(x, np.array([0, 2, 0, 2]), value, ["set", "add"])


@pytest.mark.parametrize("width", [1, 3, 7, 24, 33, 63])
def test_many_narrow_rows(width):
    rng = np.random.default_rng(2)
    x, value = (
        random_bits(rng, (2**21 // width, width), "u1"),
        random_bits(rng, (9001, width), "u1"),
    )
    check_guarded(x, spread(rng, len(x), 9001), value, ["set"])


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("columns", [2, 3, 7, 8, 21, 2500])
def test_columns_of_a_fortran_array(dtype, columns):
    rng = np.random.default_rng(7)
    for rows in 8 + 4096 // columns, 13 + 800_000 // columns:
        x, index = random_bits(rng, (30, rows), dtype).T, spread(rng, 30, columns)
        for side in "first", "last":
            out = guarded(np.zeros((rows, columns), dtype), side)
            ik.getitem(guarded(x, side), np.s_[:, guarded(index, side)], out=out)
            assert_same(out, x[:, index])


@pytest.mark.parametrize("width", [BYPASS_ROW_BYTES, 319, 70_001])
def test_rows_written_past_the_cache(width):
    rng, count = np.random.default_rng(6), BYPASS_FROM // width + 2
    x, value = random_bits(rng, (count, width), "u1"), random_bits(rng, (count, width), "u1")
    check_guarded(x, spread(rng, count, count), value, ["set"])


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip", "drop"])
@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
def test_every_tail_of_an_index(dtype, mode):
    rng = np.random.default_rng(3)
    for count in [*range(2, 34), 4096, 4099]:
        index = spread(rng, 10 if mode == "raise" else 40, count).astype(dtype)
        check_guarded(rng.random(10, "f4"), index, rng.random(count, "f4"), ["set"], mode=mode)


@pytest.mark.parametrize("step", [2, -1, -3])
@pytest.mark.parametrize("size", [10, 1 << 20])
def test_a_strided_index(step, size):
    rng = np.random.default_rng(3)
    for count in 4096, 4103:
        index = rng.integers(0, size, count * abs(step))[::step]
        check_guarded(rng.random(size, "f4"), index, rng.random(count, "f4"), ["set", "max"])


@pytest.mark.parametrize("density", [0.03, 0.5, 0.97, 1])
@pytest.mark.parametrize("dtype", ["u1", "u2", "S3", "u4", "u8", "c16"])
def test_every_tail_of_a_mask(dtype, density):
    rng = np.random.default_rng(4)
    for length in [1, 15, 63, 64, 65, 79, 96, 127, 128, 129, 1024, 1087, 70_001]:
        chosen = mask(rng, length, density)
        x, value = random_bits(rng, (length,), dtype), random_bits(rng, (chosen.sum(),), dtype)
        check_guarded(x, chosen, value, ["set"])


@pytest.mark.parametrize(("dtype", "value_dtype"), [("f8", "u1"), ("f2", "f8"), ("c8", "f4")])
def test_operands_of_unequal_sizes(dtype, value_dtype):
    rng = np.random.default_rng(5)
    for width in range(1, 34):
        x, value = (
            random_numbers(rng, (3, width), dtype),
            random_numbers(rng, (2, width), value_dtype),
        )
        check_guarded(x, np.array([0, 2]), value, ["add"])


@pytest.mark.parametrize("columns", [[11, 0, 3], [12, 5], [12, 13]], ids=str)
def test_a_few_columns_of_short_records(columns):
    table, index = np.arange(12.0 * 30_001).reshape(-1, 12), np.array(columns)
    expected = np.where(index < 12, table[:, index % 12], 0)
    for side in "first", "last":
        np.testing.assert_array_equal(
            ik.getitem(guarded(table, side), np.s_[:, index], mode="drop"), expected
        )
