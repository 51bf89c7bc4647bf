"""The gradient functions, against plain loops over the entries of the index."""

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import indexkit as ik

from ..support import strategies as some
from ..support.arrays import laid_out
from ..support.oracle import (
    OPS,
    UFUNCS,
    WRITES,
    assert_same,
    attempt,
    expected_get,
    hand_over,
    prepare_for,
    require,
)

DROP = {"mode": "drop", "wrap_negative_indices": False}


def small_numbers(data, shape):
    """Rich in ties and zeros, with sums and products that are exact in any order."""
    values = data.draw(some.generators).choice([-2, -1, 0, 0.5, 1, 1, 2], math.prod(shape))
    return laid_out(values.reshape(shape), data.draw(some.layouts))


def draw_index(data, library):
    """A shape, an index, its bounds arguments, and the flat place of each entry (-1: dropped)."""
    shape = data.draw(some.shapes(library).filter(lambda shape: math.prod(shape) <= 300))
    bounds = data.draw(st.just({}) | some.bounds)
    strays = bounds.get("mode", "raise") != "raise"
    index = data.draw(some.indices(library, shape, strays, faults=False))
    places = attempt(expected_get, np.arange(math.prod(shape)).reshape(shape), index, -1, **bounds)
    assume(not isinstance(places, type) and places.size <= (60 if library.is_slow else 400))
    if data.draw(some.rarely(4)):
        return shape, prepare_for(library, shape, index, **bounds), {}, places
    return shape, hand_over(library, index), bounds, places


def write_grad(grad, x, index, value, op, **bounds):
    if op == "set":
        return ik.setitem_grad(grad, index, np.shape(value), **bounds)
    return ik.accumulate_grad(grad, x, index, value, op, **bounds)


def partials(terms, op):
    """The derivative of one element's result by its old value and by each update in turn."""
    if op == "set":
        return [0] * (len(terms) - 1) + [1]
    if op == "add":
        return [1] * len(terms)
    if op == "mul":
        return [math.prod(terms[:k] + terms[k + 1 :]) for k in range(len(terms))]
    wins = np.array(terms) == UFUNCS[op].reduce(terms)
    return wins / wins.sum()


def expected_write_grad(grad, x, places, value, op):
    owners = np.broadcast_to(np.arange(value.size).reshape(value.shape), places.shape).ravel()
    grad_x, grad_value = np.zeros(x.size), np.zeros(value.size)
    for place in range(x.size):
        mine = owners[places.ravel() == place]
        own, *rest = partials([x.flat[place], *value.flat[mine]], op)
        grad_x[place] = grad.flat[place] * own
        np.add.at(grad_value, mine, grad.flat[place] * np.array(rest))
    return grad_x.reshape(x.shape), grad_value.reshape(value.shape)


def grads_on(library, grad, x, index, value, op, **bounds):
    grad, x, index, value = hand_over(library, (grad, x, index, value))
    return [library.get(part) for part in write_grad(grad, x, index, value, op, **bounds)]


@given(data=st.data())
def test_getitem_grad_is_the_adjoint_of_getitem(library, data):
    shape, index, bounds, places = draw_index(data, library)
    x = data.draw(some.generators).integers(-(2**20), 2**20, shape).astype("f8")
    grad = small_numbers(data, places.shape)
    picked = library.get(ik.getitem(library.put(x), index, **bounds))
    spread = library.get(ik.getitem_grad(library.put(grad), index, shape, **bounds))
    assert spread.shape == shape
    assert (picked * grad).sum() == (x * spread).sum()


@pytest.mark.parametrize("op", WRITES)
@given(data=st.data())
def test_write_gradients(library, op, data):
    shape, index, bounds, places = draw_index(data, library)
    x, grad = small_numbers(data, shape), small_numbers(data, shape)
    value = small_numbers(data, data.draw(some.value_shapes(places.shape, faults=False)))
    inputs = [grad.copy(), x.copy(), value.copy()]
    got = grads_on(library, grad, x, index, value, op, **bounds)
    for part, want in zip(got, expected_write_grad(grad, x, places, value, op), strict=True):
        np.testing.assert_allclose(part, want, rtol=1e-12, atol=1e-12, strict=True)
        assert not np.shares_memory(part, grad)
    for after, before in zip((grad, x, value), inputs, strict=True):
        assert_same(after, before)


@pytest.mark.parametrize("dtype", ["f8", "i8"])
@pytest.mark.parametrize(
    ("op", "x", "index", "value", "grad_x", "grad_value"),
    [
        pytest.param("set", [9, 9, 9], [1, 2, 1], [4, 5, 6], [1, 0, 0], [0, 3, 2], id="overwrite"),
        pytest.param("set", [9, 9, 9], [2, 2, 0], 4, [0, 2, 0], 4, id="scalar counts each once"),
        pytest.param("set", [9, 9, 9], 1, 4, [1, 0, 3], 2, id="0-d index"),
        pytest.param("add", [9, 9, 9], [2, 2, 0], 4, [1, 2, 3], 7, id="scalar counts duplicates"),
        pytest.param("mul", [4, 5], [1, 1, 0], [3, 0, 2], [2, 0], [0, 30, 4], id="one zero"),
        pytest.param("mul", [4, 5], [1, 1], [0, 0], [1, 0], [0, 0], id="two zeros"),
        pytest.param("mul", [0, 5], [0, 0], [2, 3], [6, 2], [0, 0], id="zero in x"),
        pytest.param("max", [4, 5], [0, 1, 1], [4, 6, 6], [0.5, 0], [0.5, 1, 1], id="ties"),
    ],
)
def test_worked_examples(library, dtype, op, x, index, value, grad_x, grad_value):
    x, value = np.array(x, dtype), np.array(value, dtype)
    got = grads_on(library, np.arange(1, len(x) + 1, dtype=dtype), x, np.array(index), value, op)
    assert [part.tolist() for part in got] == [grad_x, grad_value]


@pytest.mark.parametrize(
    ("index", "grad", "want"),
    [
        ([1, -2, 0, 1], [1.0, 2.0, 4.0, 8.0], [4, 11, 0]),
        (np.s_[1::7], [5.0], [0, 5, 0]),
        (np.array(-1), 5.0, [0, 0, 5]),
    ],
)
def test_getitem_grad_examples(library, index, grad, want):
    got = ik.getitem_grad(library.put(np.array(grad)), hand_over(library, index), (3,))
    assert library.get(got).tolist() == want


def test_getitem_grad_has_the_bits_of_add_at(library, threads):
    rng = np.random.default_rng(0)
    ids = rng.zipf(1.3, 20 if library.is_slow else 40_000) % 50
    grad = rng.standard_normal((len(ids), 3 if library.is_slow else 64)).astype("f4")
    want = np.zeros((50, grad.shape[1]), "f4")
    np.add.at(want, ids, grad)
    assert_same(library.get(ik.getitem_grad(*hand_over(library, (grad, ids)), want.shape)), want)


@pytest.mark.parametrize("op", ["set", "mul"])
def test_order_of_duplicates_survives_tiles_and_threads(library, threads, op):
    if library.is_slow:
        pytest.skip("needs a large input")
    rng = np.random.default_rng(1)
    ids = rng.integers(0, 40, 30_000)
    grad, x, value = [rng.choice([-1.0, 1.0], (n, 48)) for n in (40, 40, len(ids))]
    if op == "set":
        last = len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1]
        want = np.zeros_like(value)
        want[last] = grad
    else:
        product = grad * x
        np.multiply.at(product, ids, value)
        want = product[ids] / value
    assert_same(grads_on(library, grad, x, ids, value, op)[1], want)


@pytest.mark.parametrize("rows", [2, 9])
def test_halves_sum_in_float32(library, rows):
    # In float16, 2048 + 1 is 2048.
    grad = np.array([2048, 1, 1, 1, 1], "f2")
    spread = ik.getitem_grad(library.put(grad), [1] * 5, (rows,))
    assert_same(library.get(spread), np.array([0, 2052] + [0] * (rows - 2), "f2"))
    for op in WRITES:
        x = np.full(5, {"min": 2, "max": 0}.get(op, 1), "f2")
        _, summed = grads_on(library, grad, x, np.arange(5), np.ones((), "f2"), op)
        assert_same(summed, np.array(2052, "f2"))


def test_a_broadcast_float32_value_keeps_small_terms(library):
    _, summed = ik.setitem_grad(library.put(np.array([2**24, 1, 1], "f4")), ..., ())
    assert_same(library.get(summed), np.array(2**24 + 2, "f4"))


def test_products_neither_overflow_halves_nor_divide(library):
    grad, x = np.full(1, 2**-10, "f2"), np.full(1, 1024, "f2")
    _, got = grads_on(library, grad, x, [0, 0, 0], np.array([1024, 0, 2**-10], "f2"), "mul")
    assert_same(got, np.array([0, 1, 0], "f2"))
    _, got = grads_on(library, np.ones(1), np.ones(1), [0, 0], np.array([np.inf, 3]), "mul")
    assert got.tolist() == [3, np.inf]


def test_complex_products_are_conjugated(library):
    require(library, "c16")
    got = grads_on(library, np.array([2j]), np.array([1j]), [0, 0], np.array([1 + 1j, 3]), "mul")
    assert [part.tolist() for part in got] == [[6 + 6j], [6, 2 - 2j]]


@pytest.mark.parametrize("op", WRITES)
def test_a_dropped_entry_gets_zero_whatever_it_holds(library, op):
    value = np.array([np.nan, 1, np.inf])
    _, got = grads_on(library, np.ones(2), np.ones(2), [-1, 0, 2], value, op, **DROP)
    assert got.tolist() == [0, 0.5 if op in ("min", "max") else 1, 0]


def test_losers_get_zero_from_an_infinite_gradient(library):
    got = grads_on(library, np.array([np.inf]), np.ones(1), [0, 0], np.array([5.0, 2]), "max")
    assert [part.tolist() for part in got] == [[0], [np.inf, 0]]


def test_nans_win_and_share(library):
    got = grads_on(library, np.ones(1), np.ones(1), [0] * 3, np.array([np.nan, 0, np.nan]), "min")
    assert [part.tolist() for part in got] == [[0], [0.5, 0, 0.5]]


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_wider_value_wins_though_it_was_rounded(library, dtype):
    got = grads_on(library, np.ones(1, dtype), np.zeros(1, dtype), [0], np.array([0.1]), "max")
    assert [(part.tolist(), part.dtype) for part in got] == [([0], dtype), ([1], dtype)]


def test_large_integers_do_not_tie(library):
    x, value = np.array([2**62]), np.array([2**62 + 1])
    assert grads_on(library, np.ones(1), x, [0], value, "max")[1].tolist() == [1]


def test_an_assigned_value_may_have_extra_leading_axes(library):
    _, got = ik.setitem_grad(library.put(np.array([1.0, 2, 4])), [2, 0], (1, 1, 2))
    assert library.get(got).tolist() == [[[4, 1]]]


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("index", [[1, -1, 0, 1], 1, []], ids=["1-d", "0-d", "empty"])
def test_index_select_grad(library, index, axis):
    shape, index = (2, 3, 4), np.array(index, int)
    places = np.take(np.arange(24).reshape(shape), index, axis)
    grad = np.arange(1.0, places.size + 1).reshape(places.shape)
    got = ik.index_select_grad(*hand_over(library, (grad, index)), shape, axis)
    want = np.bincount(places.ravel(), grad.ravel(), 24).reshape(shape)
    assert_same(library.get(got), want.astype("f8"))


@pytest.mark.parametrize("op", WRITES)
def test_bad_writes_are_named(library, op):
    ones = np.ones(3)
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        grads_on(library, ones, ones, np.array([7, 0, 8]), ones, op)
    with pytest.raises(ValueError, match=r"shape \(3,\) could not be broadcast"):
        grads_on(library, ones, ones, [0, 1], ones, op)
    with pytest.raises(TypeError, match="grad has dtype bool"):
        grads_on(library, ones > 0, ones, [0], 1.0, op)


def test_bad_arguments_are_named(library):
    ones = library.put(np.ones(3))
    with pytest.raises(ValueError, match=r"grad has shape \(3,\), but the index selects \(2, 3\)"):
        ik.getitem_grad(ones, [0, 1], (4, 3))
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        ik.getitem_grad(ones, [0, 1, 4], (4,))
    with pytest.raises(ValueError, match="negative dimensions"):
        ik.getitem_grad(ones, [0, 1, 2], (-4,))
    with pytest.raises(ValueError, match="0-d or 1-d"):
        ik.index_select_grad(ones, [[0, 1, 2]], (4,))
    with pytest.raises(ValueError, match="op must be one of"):
        ik.accumulate_grad(ones, ones, [0], 1, "set")
    for op in OPS:
        with pytest.raises(ValueError, match=r"but x has shape \(4,\)"):
            ik.accumulate_grad(ones, library.put(np.ones(4)), [0], 1, op)
