"""How the value of a write is broadcast and cast."""

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import counting, laid_out
from ..support.oracle import OPS, assert_same, attempt, check_write, hand_over

S = np.s_
T, F = True, False

# Each selects shape (2, 3) from shape (4, 3).
ROWS = {"slice": S[1:3], "array": [3, 1], "mask": np.array([F, T, T, F])}


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("index", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 1), (1, 3), (2, 3)], ids=repr)
def test_value_is_broadcast(library, index, shape, op):
    check_write(library, counting(4, 3), index, -counting(*shape), op)


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("index", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("shape", [(2,), (0,), (3, 2), (4, 3), (2, 2, 3), (6,)], ids=repr)
def test_value_that_does_not_broadcast(library, index, shape, op):
    assert check_write(library, counting(4, 3), index, counting(*shape), op) is ValueError


@pytest.mark.parametrize("index", [*ROWS.values(), (ROWS["mask"], ...)], ids=[*ROWS, "mask..."])
def test_only_assignment_forgives_extra_leading_ones(library, index):
    value = -counting(1, 1, 2, 3)
    assert check_write(library, counting(4, 3), index, value).min() < 0
    assert check_write(library, counting(4, 3), index, value.tolist()).min() < 0
    assert check_write(library, counting(4, 3), index, value, "add") is ValueError


@pytest.mark.parametrize("index", [1, S[1, ...], np.array(1), np.array([F, T, F])], ids=repr)
def test_one_element_takes_any_value_of_one_element(library, index):
    want = check_write(library, counting(3), index, np.array([[5]]))
    assert want.tolist() == [10, 5, 12]


@pytest.mark.parametrize("index", [[], S[2:2], F, np.zeros(3, bool)], ids=repr)
@pytest.mark.parametrize("shape", [(), (0,), (1,), (2,), (3,), (2, 0), (1, 0)], ids=repr)
def test_an_empty_selection_still_checks_the_value(library, index, shape):
    check_write(library, counting(3), index, counting(*shape))


@pytest.mark.parametrize("index", [T, None, ..., F], ids=repr)
@pytest.mark.parametrize("value", [4, [4], np.array([[4]])], ids=repr)
def test_scalar_fill(library, index, value):
    want = check_write(library, counting(2, 3), index, value)
    assert (want == 4).all() == (index is not F)


def test_a_short_value_is_repeated_and_not_read_past(library):
    value = ik.getitem(library.put(np.array([3, 50, 999, 999, 999, 999])), S[:2])
    x = library.put(np.zeros(6, "i8"))
    ik.accumulate(x, library.put(np.arange(6).reshape(3, 2)), value)
    assert library.get(x).tolist() == [3, 50] * 3


def test_which_of_two_faults_is_named(library):
    assert check_write(library, counting(4), [0, 8], counting(3)) is ValueError
    assert check_write(library, counting(4), [0, 8], counting(3), "add") is IndexError


ASSIGNED = [
    *[0, 1, -1, 200, 300, 2**31, 2**63, 2**64, T, 2.7, -2.7, 1e40, np.nan, np.inf, 3j],
    *["12", "twelve", None, np.int64(300), np.float32(2.5), np.complex64(2 + 1j)],
    *[[1, 300], [2.5, 1], [1, None], range(2), np.array([300, -1]), np.array([0.25, 3.9])],
    *[np.array([2 + 1j, 0]), np.array(["4", "5"]), np.array([4, 5], object)],
    *[np.array([4, None], object), np.array(["4", "five"])],
]


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i8", "u8", "f2", "f8", "c8"])
def test_assignment_checks_scalars_and_casts_arrays_as_numpy_does(library, dtype):
    def assign(x, value):
        x[[2, 0]] = value
        return x

    for value in ASSIGNED:
        want = attempt(assign, np.ones(3, dtype), value)
        for index in [2, 0], S[::-2]:
            x = library.put(np.ones(3, dtype))
            got = attempt(ik.setitem, x, index, hand_over(library, value))
            if isinstance(want, type):
                assert got is want, value
                assert library.get(x).all(), value
            else:
                assert library.get(x).tobytes() == want.tobytes(), value


@pytest.mark.parametrize("op", ["set", "add"])
def test_losing_an_imaginary_part_warns(library, op):
    x, value = library.put(np.zeros(2)), library.put(np.array([2 + 1j]))
    with pytest.warns(np.exceptions.ComplexWarning):
        ik.setitem(x, [1], value) if op == "set" else ik.accumulate(x, [1], value)
    assert library.get(x).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("x", "value", "op", "want"),
    [
        (np.array([7]), -0.25, "add", 4),
        (np.array([0]), 0.75, "add", 0),
        (np.array([9]), 0.5, "mul", 1),
        (np.array([10], "u1"), 260, "add", 22),
        (np.array([10], "u1"), -1, "add", 7),
        (np.array([3], "i1"), np.array([130, 1, 2]), "max", 2),
        (np.array([F]), T, "add", T),
        (np.array([T]), -1, "add", F),
        # Rounded to float32 first, this value would be a tie, and be lost.
        (np.array([2], "f4"), 2.0**-23 + 2.0**-49, "add", 2 + 3 * 2.0**-22),
    ],
)
def test_each_step_is_computed_in_the_promoted_dtype(library, x, value, op, want):
    assert check_write(library, x.copy(), [0, 0, 0], value, op).tolist() == [want]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", ["i2", "f2", "f4"])
def test_python_scalars_and_lists_act_as_in_ufunc_at(library, dtype, op):
    for value in [3, -2, T, 0.1, 2.0, 40_000 * (op != "mul"), [1, 2, 3], np.float32(1.1)]:
        check_write(library, counting(3, dtype=dtype), [2, 0, 2], value, op)


@pytest.mark.parametrize(("dtype", "value"), [("u8", 1), ("u8", 1.0), ("i8", 1.0)])
def test_a_scalar_that_x_holds_exactly_is_not_sent_through_float64(library, dtype, value):
    x = library.put(np.array([2**61 + 2], dtype))
    assert library.get(ik.accumulate(x, [0], value)).tolist() == [2**61 + 3]


def test_a_scalar_beyond_64_bits(library):
    x = library.put(np.zeros(1, "i8"))
    with pytest.raises(OverflowError):
        ik.accumulate(x, [0], 2**64)
    assert library.get(ik.accumulate(library.put(np.zeros(1)), [0], 2**70)).tolist() == [2.0**70]


@pytest.mark.parametrize("value", ["1", None, [1, None], np.array(["1"])], ids=repr)
def test_accumulate_takes_only_numbers(library, value):
    x = library.put(counting(2))
    with pytest.raises(TypeError, match="the value has dtype"):
        ik.accumulate(x, [0, 1], value)
    assert_same(library.get(x), counting(2))


@pytest.mark.parametrize("layout", ["fortran", "reversed", "rotated"])
def test_the_last_duplicate_in_c_order_wins_whatever_the_memory_order(library, layout):
    index = laid_out(np.array([[0, 1, 2], [2, 0, 1]]), layout)
    x = library.put(np.zeros(3, "i8"))
    ik.setitem(x, library.put(index), library.put(laid_out(counting(2, 3), layout)))
    assert library.get(x).tolist() == [14, 15, 13]


def test_duplicates_are_replaced_whole_and_not_combined(library):
    want = check_write(library, np.ones(3), [1, 1, 2, 2], np.array([np.nan, 0, 5, np.nan]))
    assert want[1] == 0 and np.isnan(want[2])


def test_any_duplicate_may_win_if_not_deterministic(library):
    x, index = library.put(np.zeros(5, "i8")), np.arange(40) % 4
    ik.setitem(x, library.put(index), library.put(np.arange(4, 44)), deterministic=False)
    got = library.get(x)
    assert (got[:4] % 4).tolist() == [0, 1, 2, 3] and got[:4].min() >= 4 and got[4] == 0
