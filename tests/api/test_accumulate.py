"""The arithmetic of `accumulate`: order, rounding, special values and `acc_dtype`."""

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import NUMBERS, counting, random_numbers
from ..support.oracle import OPS, assert_same, check_write, expected_write, hand_over, require

S = np.s_
INDEX = np.array([3, 0, 3, -1, 1, 3, 0])
# With an odd width, a row has whole vectors and a tail of each smaller size.
WIDTH = 79


def rows_for(library):
    return 3 if library.is_slow else WIDTH


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [*NUMBERS, ">i2", ">f8", ">c8"])
def test_every_dtype_and_op(library, dtype, op):
    require(library, dtype)
    rng, width = np.random.default_rng(0), rows_for(library)
    x, value = random_numbers(rng, (5, width), dtype), random_numbers(rng, (7, width), dtype)
    if x.dtype.kind == "c" and op in ("min", "max"):
        with pytest.raises(TypeError, match="complex"):
            ik.accumulate(library.put(x), INDEX, library.put(value), op)
    else:
        check_write(library, x, INDEX, value, op)


def mixed_operands(x_dtype, value_dtype, width):
    """Any bits where both are integers. Otherwise small, since C leaves a float's overflow open."""
    rng = np.random.default_rng(1)
    kinds = np.dtype(x_dtype).kind + np.dtype(value_dtype).kind
    if kinds[0] in "bfc" or (set(kinds) <= set("biu") and "u8" not in (x_dtype, value_dtype)):
        return (
            random_numbers(rng, (5, width), x_dtype),
            random_numbers(rng, (7, width), value_dtype),
        )
    signs = rng.choice([1, 1 if "u" in kinds else -1], (7, width))
    value = signs * rng.uniform(0, 2.2, (7, width))
    return rng.integers(0, 10, (5, width)).astype(x_dtype), value.astype(value_dtype)


@pytest.mark.parametrize("x_dtype", NUMBERS)
def test_pairs_of_dtypes(library, x_dtype, pytestconfig):
    # Each pair compiles, so it gets one op; and only a hunt for faults takes every pair.
    step = 1 if pytestconfig.getoption("--examples") else 5 if library.is_slow else 3
    for turn, value_dtype in enumerate(NUMBERS, NUMBERS.index(x_dtype)):
        if value_dtype == x_dtype or turn % step:
            continue
        op = OPS[turn % (2 if "c" in x_dtype + value_dtype else 4)]
        x, value = mixed_operands(x_dtype, value_dtype, 3)
        check_write(library, x, INDEX, value, op)


@pytest.mark.parametrize(
    ("dtype", "start", "terms", "want"),
    [
        ("f4", 0, [3e8, 5, -3e8, 5], 5),
        ("f4", 2**24 - 3, [1] * 8, 2**24),
        ("f2", 2045, [1] * 8, 2048),
        ("f8", 0, [1e17, 1, -1e17, 2], 2),
        ("f4", 0, [2.0**-149] * 5, 5 * 2.0**-149),
        ("i1", 120, [5, 5], -126),
    ],
)
def test_each_step_is_rounded_in_turn(library, dtype, start, terms, want):
    x, index = np.array([start], dtype), np.zeros(len(terms), int)
    assert check_write(library, x, index, np.array(terms, dtype), "add").tolist() == [want]


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("op", OPS)
def test_nan_stays_whether_it_comes_first_or_later(library, op, dtype, deterministic):
    x = library.put(np.array([np.nan, 2, 2, 2], dtype))
    value = library.put(np.array([-8, 8, np.nan, 8, -8, np.nan, 2], dtype))
    ik.accumulate(x, [0, 0, 1, 1, 2, 2, 3], value, op, deterministic=deterministic)
    assert np.isnan(library.get(x)).tolist() == [True, True, True, False]


def test_a_sum_of_negative_zeros_is_negative(library):
    want = check_write(library, np.full(3, -0.0), [0, 1], np.array([-0.0, 0.0]), "add")
    assert np.signbit(want).tolist() == [True, False, True]


def test_max_does_not_start_from_zero_or_go_through_floats(library):
    assert check_write(library, np.array([-9.0]), [0, 0], np.array([-5.0, -7]), "max") == -5
    big = np.array([2**63 + 2], "u8")
    assert check_write(library, big.copy(), [0], big + 1, "max").tolist() == [2**63 + 3]
    assert check_write(library, big.copy(), [0], big // 2, "min").tolist() == [2**62 + 1]


def test_any_non_zero_byte_of_a_bool_is_true(library):
    x, value = np.array([2, 4, 0], "u1").view(bool), np.array([1, 0, 8], "u1").view(bool)
    got = ik.accumulate(library.put(x), [0, 1, 2], library.put(value), "mul")
    assert library.get(got).tolist() == [True, False, False]


def test_any_order_gives_nearly_the_same_sums(library):
    rng, count = np.random.default_rng(2), 60 if library.is_slow else 300_000
    index, value = rng.integers(0, 9, count), rng.random(count)
    x = library.put(np.ones(9))
    ik.accumulate(x, library.put(index), library.put(value), deterministic=False)
    np.testing.assert_allclose(library.get(x), 1 + np.bincount(index, value, 9), rtol=1e-10)


WIDE_INDICES = {
    "many entries": np.arange(24) % 3,
    "few entries": np.array([4, 4, -2, 4]),
    "inner axis": S[1::2, np.array([[1, 1], [0, 1]])],
    "two arrays": (np.array([5, 0, 5]), np.array([1, 1, 1])),
    "mask": counting(6, 2) % 3 == 0,
    "slice": S[::-2],
    "scalar": S[2, 1],
    "nothing": np.zeros(0, int),
}


@pytest.mark.parametrize(
    ("dtype", "wide", "op"),
    [("f2", "f4", "add"), ("f2", "f4", "mul"), ("f4", "f8", "add"), ("i1", "i4", "add")],
)
@pytest.mark.parametrize("index", WIDE_INDICES.values(), ids=WIDE_INDICES)
def test_acc_dtype_is_a_wide_update_rounded_once(library, index, dtype, wide, op):
    rng = np.random.default_rng(3)
    x = random_numbers(rng, (6, 2), dtype, specials=False)
    value = random_numbers(rng, np.shape(x[index]), dtype, specials=False)
    want = expected_write(x.astype(wide), index, value, op).astype(dtype)
    got = ik.accumulate(
        library.put(x), hand_over(library, index), library.put(value), op, acc_dtype=wide
    )
    assert_same(library.get(got), want, op)


@pytest.mark.parametrize("size", [1, 200])
def test_acc_dtype_keeps_what_float16_would_lose(library, size):
    x, index = np.full(size, 2048, "f2"), np.zeros(20, int)
    assert library.get(ik.accumulate(library.put(x.copy()), index, 1))[0] == 2048
    assert library.get(ik.accumulate(library.put(x), index, 1, acc_dtype=np.float32))[0] == 2068


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip", "drop"])
@pytest.mark.parametrize("size", [3, 30])
def test_acc_dtype_obeys_the_mode(library, size, mode):
    index, x = np.array([1, 41, -1, 1, -50]), library.put(counting(size, dtype="f2"))
    if mode == "raise":
        with pytest.raises(IndexError, match="index 41"):
            ik.accumulate(x, index, 3, acc_dtype="f4")
        want = counting(size, dtype="f2")
    else:
        ik.accumulate(x, index, 3, acc_dtype="f4", mode=mode)
        want = expected_write(counting(size, dtype="f2"), index, 3, "add", mode=mode)
    assert_same(library.get(x), want)


def test_acc_dtype_does_not_round_the_elements_that_it_leaves_alone(library):
    x = 2**60 + counting(6)
    got = ik.accumulate(library.put(x.copy()), np.zeros(20, int), 0, "mul", acc_dtype="f8")
    assert_same(library.get(got)[1:], x[1:])


@pytest.mark.parametrize(
    ("dtype", "wide"), [("f8", "f4"), ("f4", "i8"), ("c8", "f8"), ("f4", "U3")]
)
def test_acc_dtype_must_hold_x(library, dtype, wide):
    with pytest.raises(TypeError):
        ik.accumulate(library.put(np.zeros(2, dtype)), [0], 1, acc_dtype=wide)


def test_acc_dtype_on_an_empty_array(library):
    # NumPy gives it zero strides, which must not pass for shared memory.
    x = library.put(np.zeros((2, 0), "f2"))
    assert ik.accumulate(x, [0], 1, acc_dtype="f4") is x
