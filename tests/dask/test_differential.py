"""Drawn indices, with each array lazy or not and chunked at random, against NumPy."""

import types

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import indexkit as ik

from ..support import strategies
from ..support.arrays import counting
from ..support.oracle import assert_same, attempt, expected_get, expected_write, write
from .support import computed, dk, lazy, maybe_lazy, random_chunks

SMALL = types.SimpleNamespace(is_slow=True)
UNSHRUNK = settings(phases=[Phase.generate])  # shrinking builds thousands of graphs


@st.composite
def cases(draw):
    rng, shape = draw(strategies.generators), draw(strategies.shapes(SMALL))
    bounds = draw(strategies.bounds)
    index = draw(strategies.indices(SMALL, shape, bounds["mode"] != "raise"))
    return rng, shape, index, bounds


def check(want, call):
    got = attempt(lambda: computed(call()))
    if isinstance(want, type):
        assert got is want
    else:
        assert_same(computed(call()) if isinstance(got, type) else got, want)


@UNSHRUNK
@given(case=cases())
def test_reads(case):
    rng, shape, index, bounds = case
    x = counting(*shape)
    want = attempt(expected_get, x, index, -7, **bounds)
    operands = maybe_lazy(rng, (x, index))
    check(want, lambda: dk.getitem(*operands, fill_value=-7, **bounds))


@pytest.mark.parametrize(("op", "dtype"), [("set", "i8"), ("add", "f4"), ("max", "i8")])
@UNSHRUNK
@given(case=cases(), data=st.data())
def test_writes(op, dtype, case, data):
    rng, shape, index, bounds = case
    x = counting(*shape).astype(dtype)
    selected = attempt(expected_get, x, index, **bounds)
    faulty = isinstance(selected, type)
    value_shape = () if faulty else data.draw(strategies.value_shapes(selected.shape))
    value = np.asarray(rng.normal(size=value_shape) * 1000).astype(dtype)
    # NumPy's rule for an empty value with too many axes depends on the form of the index.
    want = attempt(expected_write if value.size else write, x.copy(), index, value, op, **bounds)
    place = dk.at(lazy(x, random_chunks(rng, shape)))[maybe_lazy(rng, index)]
    value = maybe_lazy(rng, value)
    check(want, lambda: getattr(place, op)(value, **bounds))


@UNSHRUNK
@given(case=cases())
def test_selections_and_gradients(case):
    rng, shape, index, bounds = case
    selection = attempt(ik.prepare, shape, index, **bounds)
    if not isinstance(selection, type):
        x = counting(*shape)
        want = ik.getitem(x, selection, fill_value=-7)
        check(want, lambda: dk.getitem(maybe_lazy(rng, x), selection, fill_value=-7))
        grad = np.asarray(rng.normal(size=want.shape), "f4")
        want = ik.getitem_grad(grad, selection, shape)
        check(want, lambda: dk.getitem_grad(*maybe_lazy(rng, (grad, index)), shape, **bounds))


@UNSHRUNK
@given(rng=strategies.generators, shape=strategies.shapes(SMALL, 3), data=st.data())
def test_take_and_take_along_axis(rng, shape, data):
    x = counting(*shape)
    axis = data.draw(st.sampled_from([None, *range(-len(shape), len(shape))]))
    mode = data.draw(st.sampled_from(["raise", "wrap", "clip"]))
    size = x.size if axis is None else shape[axis]
    reach = size if mode == "raise" else 2 * size + 1
    own = [3] if axis is None else [rng.choice([n, n, 1]) for n in shape]
    own[axis or 0] = rng.integers(0, 5)
    indices = rng.integers(-reach, max(reach, 1), own)
    operands = maybe_lazy(rng, (x, indices))
    want = attempt(ik.take, x, indices, axis, mode=mode)
    check(want, lambda: dk.take(*operands, axis, mode=mode))
    want = attempt(ik.take_along_axis, x, indices, axis)
    check(want, lambda: dk.take_along_axis(*operands, axis))
