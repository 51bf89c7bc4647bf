"""Subtraction, the extremes that skip NaN, the bitwise ops, and other spellings of an op."""

import numpy as np
import pytest

import indexkit as ik

CASES = [
    ("sub", np.subtract, "f4"),
    ("sub", np.subtract, "u2"),
    ("fmin", np.fmin, "f8"),
    ("fmax", np.fmax, "f2"),
    ("fmax", np.fmax, "i4"),
    ("and", np.bitwise_and, "i8"),
    ("or", np.bitwise_or, "?"),
    ("xor", np.bitwise_xor, "u4"),
]


def operands(dtype, size, count):
    rng = np.random.default_rng(0)
    x, value = [rng.integers(-999, 999, n) for n in (size, count)]
    x, value = [(a > 990 if dtype == "?" else (a | 0x50).astype(dtype)) for a in (x, value)]
    if x.dtype.kind == "f":
        x[:2] = value[::3] = np.nan
    return x, rng.integers(1, size, count), value


@pytest.mark.parametrize(("name", "ufunc", "dtype"), CASES)
def test_matches_the_ufunc(library, name, ufunc, dtype):
    x, index, value = operands(dtype, 9, 20)
    expected = x.copy()
    ufunc.at(expected, index, value)
    for op in name, ufunc:
        actual = ik.accumulate(library.put(x.copy()), library.put(index), library.put(value), op)
        np.testing.assert_array_equal(library.get(actual), expected, strict=True)


@pytest.mark.parametrize(("name", "ufunc", "dtype"), CASES)
def test_threads_merge_their_replicas(threads, name, ufunc, dtype):
    x, index, value = operands(dtype, 50, 400_000)
    value = np.nan_to_num(value) % 8 if name == "sub" else value  # exact in any order
    expected = x.copy()
    ufunc.at(expected, index, value)
    actual = ik.accumulate(x, index, value, name, deterministic=False)
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("x", "value", "op"),
    [([1.0], 1, "or"), ([1], [1.0], "and"), ([1], 1.0, "xor"), ([True], True, "sub")],
)
def test_a_dtype_that_the_ufunc_lacks_is_refused(route, x, value, op):
    with pytest.raises(TypeError, match=f"'{op}' is not supported"):
        ik.accumulate(np.array(x), [0], value, op)


def test_other_spellings(route):
    assert ik.accumulate(np.ones(1), [0, 0], 3, "sum") == 7
    assert ik.accumulate(np.ones(1), [0, 0], 3, "prod") == 9
    assert ik.accumulate(np.array([True, False]), [0, 1], 1, "sub").tolist() == [False, True]
    assert ik.scatter_nd(np.ones(1, int), [[0]], 6, np.bitwise_or) == 7
    with pytest.raises(ValueError, match="got <ufunc 'hypot'>"):
        ik.accumulate(np.ones(1), [0], 3, np.hypot)


def test_gradients(library):
    grad, x = library.put(np.array([1.0, 2.0])), library.put(np.array([np.nan, 5.0]))
    index, value = library.put(np.array([0, 0, 1, 1])), library.put(np.array([3, 3, np.nan, 1]))
    for op, expected in ("sub", ([1, 2], [-1, -1, -2, -2])), ("fmax", ([0, 2], [0.5, 0.5, 0, 0])):
        actual = ik.accumulate_grad(grad, x, index, value, op)
        assert tuple(library.get(part).tolist() for part in actual) == expected
    with pytest.raises(ValueError, match="got 'xor'"):
        ik.accumulate_grad(grad, x, index, value, "xor")
