"""float16 and bfloat16 arithmetic, over every bit pattern and every rounding boundary."""

import numpy as np
import pytest

import indexkit as ik

from ..support.oracle import OPS, UFUNCS, assert_same, quiet, require


@pytest.fixture(params=["float16", "bfloat16"])
def half(request, library):
    if request.param == "float16":
        return np.dtype("f2")
    dtype = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
    require(library, dtype)
    return dtype


def every_value(library, half):
    return np.arange(2**16, dtype="u2")[:: 1021 if library.is_slow else 1].copy().view(half)


def apply(library, x, value, op):
    return library.get(ik.accumulate(library.put(x.copy()), ..., library.put(value), op))


def boundaries(library, half, wide):
    """Each midpoint between neighbouring halves, and the two halves beside it."""
    infinity = np.array(np.inf, half).view("u2")
    bits = np.arange(infinity, dtype="u2")[:: 1021 if library.is_slow else 1]
    below, above = bits.copy().view(half), (bits + 1).view(half)
    low, high = below.astype("f8"), above.astype("f8")
    # Past the largest half, rounding goes on as if the exponent had no end.
    high[np.isinf(high)] = 2.0 ** np.ceil(np.log2(low[-1]))
    return ((low + high) / 2).astype(wide), below, above


@pytest.mark.parametrize("wide", ["f4", "f8"])
def test_every_half_widens_exactly(library, half, wide):
    values = every_value(library, half)
    with quiet():
        want = values.astype(wide)
    assert_same(apply(library, np.ones(values.size, wide), values, "mul"), want, "mul")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("wide", ["f4", "f8"])
def test_every_boundary_rounds_to_nearest_even(library, half, wide, sign):
    middle, below, above = boundaries(library, half, wide)
    even = np.where(below.view("u2") % 2, above, below)
    ones = np.full(middle.size, sign, half)
    # A float64 just off a midpoint would land on it if it went through float32.
    for value, want in [
        (middle, even),
        (np.nextafter(middle, 0), below),
        (np.nextafter(middle, np.inf), above),
    ]:
        assert_same(apply(library, ones, value, "mul"), want if sign > 0 else -want)


def test_what_is_out_of_range_narrows_to_infinity_zero_or_nan(library, half):
    value = np.array([1e300, -1e300, np.inf, 1e-300, -1e-300, np.nan])
    want = np.array([np.inf, -np.inf, np.inf, 0.0, -0.0, np.nan], half)
    assert_same(apply(library, np.ones(6, half), value, "mul"), want, "mul")


@pytest.mark.parametrize("op", OPS)
def test_every_half_meets_others(library, half, op):
    x, rng = every_value(library, half), np.random.default_rng(0)
    for value in x.copy(), np.roll(x, 3), rng.permutation(x):
        with quiet():
            want = UFUNCS[op](x.astype("f4"), value.astype("f4")).astype(half)
        assert_same(apply(library, x, value, op), want, op)


def test_each_step_rounds_to_the_half(library, half):
    x = library.put(np.array([2048, 2048], half))
    ik.accumulate(x, [0] * 32, 1)
    ik.accumulate(x, [1] * 32, 1, acc_dtype="f4")
    assert library.get(x).astype("f4").tolist() == [2048, 2080]
