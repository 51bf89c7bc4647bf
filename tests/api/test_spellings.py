"""`take` and its kin, against NumPy's functions of the same names."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import indexkit as ik

from ..support import strategies as some
from ..support.arrays import counting, laid_out
from ..support.oracle import WRITES, assert_same, attempt, expected_write, hand_over

extents = st.sampled_from([2, 3, 1, 2, 3, 0])


def draw_array(data, min_rank=0):
    shape = data.draw(st.lists(extents, min_size=min_rank, max_size=3))
    return laid_out(counting(*shape, dtype="f8"), data.draw(some.layouts))


def draw_integers(data, shape, size, strays=False):
    reach = size + 3 * strays
    values = data.draw(some.generators).integers(-reach, max(reach, 1), shape)
    return laid_out(values, data.draw(some.layouts))


def draw_axis(data, x):
    """An axis, and the shape that it is an axis of."""
    axis = data.draw(st.sampled_from([*range(-x.ndim, x.ndim), None]))
    return axis, (x.size,) if axis is None else x.shape


def draw_along(data):
    """Arguments for the `_along_axis` pair, whose indices broadcast either way off the axis."""
    x = draw_array(data)
    axis, shape = draw_axis(data, x)
    own = [data.draw(extents if n == 1 else st.sampled_from([n, n, 1])) for n in shape]
    own[axis or 0] = data.draw(extents)
    return x, draw_integers(data, own, shape[axis or 0], data.draw(some.rarely(8))), axis


def check_read(library, ours, theirs, x, indices, *args, **options):
    want = attempt(theirs, x, indices, *args, **options)
    got = attempt(ours, *hand_over(library, (x, indices)), *args, **options)
    if isinstance(want, type):
        assert got is want
    else:
        assert not isinstance(got, type)
        assert_same(library.get(got), np.asarray(want))
        assert not np.shares_memory(library.get(got), x)


@given(data=st.data(), mode=st.sampled_from(["raise", "wrap", "clip"]), strays=st.booleans())
def test_take(library, data, mode, strays):
    x = draw_array(data)
    axis, shape = draw_axis(data, x)
    indices = draw_integers(
        data, data.draw(st.lists(extents, max_size=2)), shape[axis or 0], strays
    )
    assume(shape[axis or 0] or mode != "wrap")  # NumPy may loop for ever on an empty axis
    check_read(library, ik.take, np.take, x, indices, axis, mode=mode)


@pytest.mark.parametrize(
    "indices",
    [
        2,
        np.int8(-1),
        (0, 1),
        range(3),
        [],
        [[1], [2]],
        True,
        [True, False],
        np.array([True, False]),
    ],
    ids=repr,
)
def test_take_reads_its_indices_as_one_array(library, indices):
    check_read(library, ik.take, np.take, counting(3, 2), indices, 0)


def test_take_from_a_0d_array_with_an_axis(library):
    check_read(library, ik.take, np.take, np.array(5), [0, 0], -1)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_take_into_out(library, dtype):
    x, out = library.put(counting(2, 3, dtype="f8")), library.put(np.zeros((2, 2), dtype))
    assert ik.take(x, [2, 0], 1, out) is out
    with pytest.raises(IndexError):
        ik.take(x, [1, 3], 1, out)
    with pytest.raises(ValueError, match="out has shape"):
        ik.take(x, [1], 1, out)
    assert library.get(out).tolist() == [[12, 10], [15, 13]]


@given(data=st.data())
def test_index_select(library, data):
    x = draw_array(data, min_rank=1)
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    assume(x.shape[axis])
    index = draw_integers(data, data.draw(st.lists(extents, max_size=1)), x.shape[axis])
    check_read(library, ik.index_select, np.take, x, index, axis)


@given(data=st.data())
def test_take_along_axis(library, data):
    check_read(library, ik.take_along_axis, np.take_along_axis, *draw_along(data))


@given(data=st.data())
def test_put_along_axis(library, data):
    x, indices, axis = draw_along(data)
    picked = attempt(np.take_along_axis, x, indices, axis)
    target, before = library.put(x), x.copy()
    if isinstance(picked, type):
        with pytest.raises(picked):
            ik.put_along_axis(target, library.put(indices), 0, axis)
        assert_same(library.get(target), before)
        return
    values = -counting(*data.draw(some.value_shapes(picked.shape, faults=False)), dtype="f8")
    want = before.reshape(-1) if axis is None else before
    np.put_along_axis(want, indices.copy(), np.broadcast_to(values, picked.shape).copy(), axis or 0)
    assert ik.put_along_axis(target, *hand_over(library, (indices, values)), axis) is None
    assert_same(library.get(target), want.reshape(x.shape))


def test_put_along_axis_reaches_a_lazily_conjugated_slice():
    torch = pytest.importorskip("torch")
    base = torch.zeros(2, 3, dtype=torch.complex64)
    ik.put_along_axis(base.conj()[:, :2], [3], 1j, None)
    assert base.tolist() == [[0, 0, 0], [0, -1j, 0]]


@given(data=st.data(), op=st.sampled_from(WRITES))
def test_gather_nd_and_scatter_nd(library, data, op):
    x = draw_array(data)
    depth, points = data.draw(st.integers(0, x.ndim)), data.draw(st.lists(extents, max_size=2))
    assume(0 not in x.shape[:depth])
    indices = np.empty((*points, depth), int)
    for axis in range(depth):
        indices[..., axis] = draw_integers(data, points, x.shape[axis])
    want = np.empty((*points, *x.shape[depth:]))
    value = np.asarray(counting(*want.shape, dtype="f8") % 7 + 9)
    updated = x.copy()
    for point in np.ndindex(*points):
        want[point] = x[tuple(indices[point])]
        updated = expected_write(updated, tuple(indices[point]), value[(*point, ...)], op)
    target, indices = hand_over(library, (x, laid_out(indices, data.draw(some.layouts))))
    assert_same(library.get(ik.gather_nd(target, indices)), want)
    assert ik.scatter_nd(target, indices, library.put(value), op) is target
    assert_same(library.get(target), updated)


def test_a_selection_stands_for_its_array(library):
    x = library.put(counting(2, 3))
    columns = ik.prepare((2, 3), np.s_[..., library.put(np.array([4, 0]))], mode="wrap")
    for call in (ik.index_select, ik.take):
        assert library.get(call(x, columns, 1)).tolist() == [[11, 10], [14, 13]]
        with pytest.raises(ValueError, match="not one integer array on axis 0"):
            call(x, columns, 0)
    ones = library.put(np.ones((2, 2)))
    assert library.get(ik.index_select_grad(ones, columns, (2, 3), 1)).tolist() == [[1, 1, 0]] * 2
    lines = ik.prepare((2, 3), np.s_[:, library.put(np.array([[2], [7]]))], mode="drop")
    assert library.get(ik.take_along_axis(x, lines)).tolist() == [[12], [0]]
    points = ik.prepare((2, 3), hand_over(library, (np.array([1]), np.array([2]))))
    assert library.get(ik.gather_nd(x, points)).tolist() == [15]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ik.index_select(x, [[0]]), ValueError, "0-d or 1-d"),
        (lambda x: ik.index_select(x, [True, False]), IndexError, "integers, not of bool"),
        (lambda x: ik.index_select(x, slice(1)), IndexError, "must be an array"),
        (lambda x: ik.index_select(x, [0], 2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda x: ik.index_select(x, [0], 1.0), TypeError, "axis must be an integer"),
        (lambda x: ik.take(x, [0], mode="drop"), ValueError, "mode must be one of"),
        (lambda x: ik.take(x, np.ones(1)), TypeError, "must be integers, not float64"),
        (lambda x: ik.take(x, [6]), IndexError, "index 6 is out of bounds"),
        (lambda x: ik.take_along_axis([1, 2], [0]), TypeError, "not list"),
        (lambda x: ik.take_along_axis(x, [0]), ValueError, "same number of dimensions"),
        (lambda x: ik.take_along_axis(x, np.ones((2, 1))), IndexError, "not of float64"),
        (lambda x: ik.take_along_axis(x, [[0]] * 3), IndexError, "could not be broadcast"),
        (lambda x: ik.put_along_axis(x, [[0], [3]], 1, 1), IndexError, "index 3 is out of bounds"),
        (lambda x: ik.put_along_axis(x, [[0]], [1, 2], 1), ValueError, "could not be broadcast"),
        (lambda x: ik.gather_nd(x, 0), ValueError, "last axis"),
        (lambda x: ik.gather_nd(x, [[0, 0, 0]]), IndexError, "too many indices"),
        (lambda x: ik.scatter_nd(x, [[0, 0], [0, 3]], 1), IndexError, "axis 1 with size 3"),
        (lambda x: ik.scatter_nd(x, [[0]], 1, "total"), ValueError, "op must be one of 'set'"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(library, call, error, message):
    x = library.put(counting(2, 3))
    with pytest.raises(error, match=message):
        call(x)
    assert_same(library.get(x), counting(2, 3))


def test_take_converts_a_list_as_numpy_does():
    assert ik.take([[1, 2], [3, 4]], [1, 0], axis=1).tolist() == [[2, 1], [4, 3]]
