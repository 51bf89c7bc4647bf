"""Drawn calls of every index form and layout, against NumPy."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, note
from hypothesis import strategies as st

import indexkit as ik

from ..support import strategies as some
from ..support.arrays import laid_out, random_bits, random_numbers
from ..support.oracle import (
    OPS,
    assert_same,
    attempt,
    check_get,
    check_write,
    expected_get,
    hand_over,
)

# One of each size that moves tell apart. Every dtype has its turn in test_dtypes.py.
MOVED = ["f4", "f8", "u1", "f2", "c16", "?", ">i4", "S3", "V24"]
# Each costs several kernels for each op, so the ops share them out.
COMBINED = {
    "add": ["f4", "f8", "f2", "i4", "c8", ">f4"],
    "mul": ["f4", "i8", "c16"],
    "min": ["f8", "i2", "?"],
    "max": ["f4", "f2", "u1"],
}


def draw_call(data, library, dtypes, contents, bounds=None, faults=True):
    """An array, an index, and the shape of what that selects (any shape if it is refused)."""
    dtype = data.draw(st.sampled_from([d for d in dtypes if library.supports(d)]))
    shape = data.draw(some.shapes(library))
    x = laid_out(contents(data.draw(some.generators), shape, dtype), data.draw(some.layouts))
    strays = bounds is not None and data.draw(st.sampled_from([True, True, False]))
    index = data.draw(some.indices(library, shape, strays, faults))
    note(f"x has shape {shape}, dtype {dtype} and strides {x.strides}")
    selected = attempt(expected_get, x, index, np.zeros((), dtype), **(bounds or {}))
    selected_shape = () if isinstance(selected, type) else selected.shape
    assume(math.prod(selected_shape) <= (150 if library.is_slow else 50_000))
    return x, index, selected_shape


def draw_value(data, shape, dtype, contents, faults=True):
    own = data.draw(some.value_shapes(shape, faults))
    value = laid_out(contents(data.draw(some.generators), own, dtype), data.draw(some.layouts))
    if not faults and data.draw(some.rarely(5)):
        return np.broadcast_to(value, shape)
    return value


@given(data=st.data())
def test_getitem(library, data):
    x, index, _ = draw_call(data, library, MOVED, random_bits)
    check_get(library, x, index)


@given(data=st.data())
def test_setitem(library, data):
    x, index, shape = draw_call(data, library, MOVED, random_bits)
    check_write(library, x, index, draw_value(data, shape, x.dtype, random_bits))


@pytest.mark.parametrize("op", OPS)
@given(data=st.data())
def test_accumulate(library, op, data):
    x, index, shape = draw_call(data, library, COMBINED[op], random_numbers)
    check_write(library, x, index, draw_value(data, shape, x.dtype, random_numbers), op)


@given(data=st.data(), bounds=some.bounds, prepared=st.booleans())
def test_getitem_with_bounds(library, data, bounds, prepared):
    x, index, _ = draw_call(data, library, ["f4", "u1", "c16"], random_bits, bounds, faults=False)
    check_get(library, x, index, fill_value=7, prepared=prepared, **bounds)


@pytest.mark.parametrize("op", ["set", "add"])
@given(data=st.data(), bounds=some.bounds, prepared=st.booleans())
def test_write_with_bounds(library, op, data, bounds, prepared):
    x, index, shape = draw_call(data, library, ["f4", "f8"], random_numbers, bounds, faults=False)
    value = draw_value(data, shape, x.dtype, random_numbers, faults=False)
    check_write(library, x, index, value, op, prepared=prepared, **bounds)


@given(data=st.data(), bounds=st.just({}) | some.bounds)
def test_getitem_into_out(library, data, bounds):
    x, index, shape = draw_call(data, library, ["f4", "u1", "c16"], random_bits, bounds or None)
    before = random_bits(data.draw(some.generators), shape, x.dtype)
    out = library.put(laid_out(before, data.draw(some.layouts)))
    want = attempt(expected_get, x, index, 7, **bounds)
    source, index = library.put(x), hand_over(library, index)
    got = attempt(ik.getitem, source, index, out=out, fill_value=7, **bounds)
    if isinstance(want, type):
        # With a bad index there is no right shape for `out`, so either fault may be named.
        assert got is want or got is ValueError
        assert_same(library.get(out), before)
    else:
        assert got is out
        assert_same(library.get(out), want)


@given(data=st.data())
def test_acc_dtype_rounds_once(library, data):
    x, index, shape = draw_call(data, library, ["f2"], random_numbers, faults=False)
    value = draw_value(data, shape, "f2", random_numbers, faults=False)
    wide = x.astype("f4")
    want = check_write(library, wide, index, value.astype("f4"), "add")
    assume(not isinstance(want, type))
    target = library.put(x)
    ik.accumulate(target, hand_over(library, index), library.put(value), acc_dtype="f4")
    with np.errstate(over="ignore"):
        assert_same(library.get(target), want.astype("f2"), "add")


@pytest.mark.parametrize("op", ["add", "max"])
@given(data=st.data())
def test_any_order_gives_the_same_integers(library, op, data):
    dtypes = {"add": ["i4"], "max": ["u1"]}[op]
    x, index, shape = draw_call(data, library, dtypes, random_numbers, faults=False)
    value = draw_value(data, shape, x.dtype, random_numbers, faults=False)
    want = check_write(library, x.copy(), index, value, op)
    assume(not isinstance(want, type))
    target = library.put(x)
    ik.accumulate(target, hand_over(library, index), library.put(value), op, deterministic=False)
    assert_same(library.get(target), want)
