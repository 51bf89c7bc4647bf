"""What is remembered from one call must not leak into the next, which differs in one way."""

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import counting, laid_out, read_only
from ..support.oracle import assert_same, check_get, check_write, expected_write, write

S = np.s_
INDEX = np.array([4, 0, -1, 4])


def usual():
    return {"x": counting(6, 2), "index": INDEX.copy(), "value": -counting(4, 2)}


CHANGES = [
    *[{"x": x} for x in (counting(4, 2), counting(9, 2), counting(6, 2, dtype="f8"))],
    *[{"x": laid_out(counting(6, 2), name)} for name in ("fortran", "reversed", "unaligned")],
    {"x": counting(6, 2, dtype=">i8")},
    *[{"index": i} for i in (INDEX + 2, INDEX - 6, INDEX[::-1], INDEX[:3], INDEX[:0])],
    *[{"index": INDEX.astype(dtype)} for dtype in ("i4", "u8", ">i8", "f8", "?")],
    *[{"value": v} for v in (counting(2), counting(4, 1), counting(3, 2), counting(1, 2), 2.5)],
    {"value": counting(4, 2) / 4},
    {"value": laid_out(counting(4, 2), "fortran")},
    {"index": INDEX + 2, "mode": "clip"},
    {"wrap_negative_indices": False},
]


def warm_up(library, op):
    for _ in range(3):
        check_get(library, counting(6, 2), INDEX)
        check_write(library, op=op, **usual())


@pytest.mark.parametrize("op", ["set", "add"])
def test_one_thing_changes(library, op):
    warm_up(library, op)
    for change in CHANGES:
        if "x" in change and not library.supports(change["x"].dtype):
            continue
        for _ in range(1 if library.is_slow else 3):
            call = usual() | change
            check_write(library, op=op, **call)
            del call["value"]
            check_get(library, **call)


@pytest.mark.parametrize("op", ["set", "add"])
def test_the_same_layout_but_read_only_or_overlapping(library, op):
    warm_up(library, op)
    with pytest.raises(ValueError, match="read-only"):
        write(read_only(counting(6, 2)), INDEX, counting(4, 2), op)
    x = library.put(counting(6, 2))
    write(x, library.put(INDEX), ik.getitem(x, S[1:5]), op)
    assert_same(library.get(x), expected_write(counting(6, 2), INDEX, counting(6, 2)[1:5], op))


@pytest.mark.parametrize("op", ["set", "add"])
def test_the_length_of_the_index_changes(library, op):
    for length in [3, 3, 3, 1, 0, 9] + ([] if library.is_slow else [2049, 4097, 40_000, 2]):
        index = np.arange(length) % 50
        for value in counting(length), 3:
            check_write(library, counting(50), index, value, op)
            check_write(
                library, counting(50), index + (np.arange(length) == length - 1) * 50, value, op
            )
        check_get(library, counting(50), index)


def test_a_scalar_value_changes(library):
    for value in [1, 1, 1, True, 1.0, 0.0, -0.0, 0, 0.1, 2**40]:
        for op in "set", "mul":
            check_write(library, counting(6, dtype="f4"), INDEX, value, op)


def test_plain_integers_change(library):
    for row in [0, 0, 0, 2, -3, 3, True, np.int8(1)]:
        check_get(library, counting(3, 4, 5), S[row, :, 1])
        check_get(library, counting(3, 4, 5), S[row, :, INDEX])


@pytest.mark.parametrize("shape", [(7,), (70, 3), (3000,), (5, 1)], ids=str)
def test_what_a_mask_selects_changes(library, shape):
    if library.is_slow and shape[0] > 7:
        pytest.skip("too large for softcard")
    x, draws = counting(*shape), np.random.default_rng(0).random(shape)
    # The call that is remembered selects nothing, one element, or half.
    first = {7: 0, 5: np.sort(draws, None)[1]}.get(shape[0], 0.5)
    for share in first, 0.5, 0, 1, 0.1:
        whole = draws < share
        rows = whole.reshape(len(x), -1)[:, 0].copy()
        for mask in whole, rows, (rows,), rows[:-1], (..., rows), S[:, rows]:
            check_get(library, x, mask)
            for value in 5, counting(*shape[1:]), counting(rows.sum(), *shape[1:]):
                check_write(library, x.copy(), mask, value, "set")
                check_write(library, x.copy(), mask, value, "add")


@pytest.mark.parametrize("op", ["set", "add", "max"])
@pytest.mark.parametrize("index", [np.array([0, 2]), np.array([True, False, True])], ids=str)
def test_an_object_array_of_numbers_is_converted_each_time(index, op):
    for first in 1, 2.5, 2**70:
        for value in np.array(first, object), np.array([first, 4], object):
            want = np.zeros(3)
            want[index] = value
            assert_same(write(np.zeros(3), index, value, op), want)
