"""`plan`: shapes without data."""

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import indexkit as ik
from indexkit import BoolArray, IntArray

from ..support import strategies as some
from ..support.libraries import NumPy
from ..support.oracle import as_tuple, attempt, expected_get

S = np.s_


def test_every_field():
    plan = ik.plan((8, 3, 4, 9), S[:, IntArray((5, 1)), IntArray((2,)), 1::2])
    assert plan == ik.Plan(
        broadcast_shape=(5, 2),
        fancy_position=1,
        final_shape=(8, 5, 2, 4),
        index_tensor_new_shape=(1, 5, 2, 1),
        slice_shapes=((8, 1, 1, 1), (1, 1, 1, 4)),
        is_view=False,
    )
    assert "final_shape=(8, 5, 2, 4)" in repr(plan)
    assert {plan} == {pickle.loads(pickle.dumps(plan))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.is_view = True


@pytest.mark.parametrize(
    ("index", "block", "position", "is_view"),
    [
        (S[:, 1, None], (), 0, True),
        (S[1, 1, 1, ...], (), 0, True),
        (S[1, 1, 1], (), 0, False),
        (S[:, np.array(1)], (), 0, False),
        (S[..., [0, 1]], (2,), 2, False),
        (S[None, :, 1, [0, 1]], (2,), 2, False),
        (S[1, :, [0, 1]], (2,), 0, False),
        (S[:, [0], ..., [0, 1]], (2,), 0, False),
        (S[:, True], (1,), 1, False),
        (S[:, np.eye(4, 5, dtype=bool)], (4,), 1, False),
    ],
)
def test_block_and_position(index, block, position, is_view):
    plan = ik.plan((3, 4, 5), index)
    assert (plan.broadcast_shape, plan.fancy_position, plan.is_view) == (block, position, is_view)


@st.composite
def calls(draw, faults):
    shape = draw(some.shapes(NumPy()))
    return shape, draw(some.indices(NumPy(), shape, faults=faults))


@given(calls(faults=True))
def test_plan_agrees_with_numpy(call):
    shape, index = call
    x = np.zeros(shape)
    # The values of integer arrays are not looked at.
    want = attempt(expected_get, x, index, mode="drop")
    plan = attempt(ik.plan, shape, index)
    if isinstance(want, type):
        assert plan is want
        return
    assert plan.final_shape == want.shape
    assert np.broadcast_shapes(plan.index_tensor_new_shape, *plan.slice_shapes) == want.shape
    block = want.shape[plan.fancy_position :][: len(plan.broadcast_shape)]
    assert plan.broadcast_shape == block
    assert len(plan.slice_shapes) == want.ndim - len(block)
    if want.size:
        assert plan.is_view == np.shares_memory(x, ik.getitem(x, index, mode="drop"))


@given(calls(faults=False), st.data())
def test_hiding_extents_never_gives_a_wrong_one(call, data):
    def hidden(shape):
        return tuple(None if data.draw(some.rarely(3)) else n for n in shape)

    def stand_in(item):
        if not isinstance(item, np.ndarray | list):
            return item
        return (BoolArray if np.asarray(item).dtype == bool else IntArray)(hidden(np.shape(item)))

    shape, index = call
    known = attempt(ik.plan, shape, index)
    if known is not IndexError:
        vague = ik.plan(hidden(shape), tuple(map(stand_in, as_tuple(index))))
        assert (vague.fancy_position, vague.is_view) == (known.fancy_position, known.is_view)
        assert all(
            a in (b, None) for a, b in zip(vague.final_shape, known.final_shape, strict=True)
        )


@pytest.mark.parametrize(
    ("shape", "index", "want"),
    [
        ((None, 4), S[:, 1:], (None, 3)),
        ((None, 4), 99, (4,)),
        ((None, 4), [0, 7], (2, 4)),
        ((None, 4), S[2:2, None], (0, 1, 4)),
        ((None, 4), S[:3], (None, 4)),
        ((None, 4), np.array([True, False, True]), (2, 4)),
        ((3, 4), BoolArray((3, None)), (None,)),
        ((3, 4), BoolArray(()), (None, 3, 4)),
        ((3, 4), S[BoolArray((3,)), IntArray((2,))], (2,)),
        ((3, 4), S[IntArray((None,)), IntArray((1,))], (None,)),
        ((3, 4), S[IntArray((None,)), IntArray((0,))], (0,)),
        ((3, 4), S[IntArray((None, 1)), IntArray((None,))], (None, None)),
        ((3, 4), IntArray(()), (4,)),
        ((2,) * 40, S[..., IntArray((7,)), :], (2,) * 38 + (7, 2)),
        ((10**30,), S[::10], (10**29,)),
        (5, ..., (5,)),
        ([np.int64(2), 3], ..., (2, 3)),
    ],
)
def test_final_shape(shape, index, want):
    assert ik.plan(shape, index).final_shape == want


@pytest.mark.parametrize(
    ("shape", "index", "error"),
    [
        ((None, 4), S[:, 4], IndexError),
        ((None,), S[0, 0], IndexError),
        ((None,), S[::0], ValueError),
        ((None, 4), BoolArray((3, 5)), IndexError),
        ((3, 4, 5), S[IntArray((2,)), IntArray((None,)), IntArray((3,))], IndexError),
        ((-1,), 0, ValueError),
        ((2.0,), 0, TypeError),
    ],
)
def test_what_is_known_is_checked(shape, index, error):
    with pytest.raises(error):
        ik.plan(shape, index)


@pytest.mark.parametrize("kind", [IntArray, BoolArray])
def test_stand_ins_check_their_shape(kind):
    assert kind([2, None]).shape == (2, None)
    assert repr(kind((2,))) == f"{kind.__name__}(shape=(2,))"
    with pytest.raises(ValueError, match="negative"):
        kind((-1,))


def test_a_mask_of_any_library_is_counted(library):
    mask = library.put(np.array([[True, False, True], [False, False, True]]))
    assert ik.plan((2, 3, 4), mask).final_shape == (3, 4)


def test_a_vast_broadcast_mask_is_counted_at_once():
    mask = np.broadcast_to([True, False, True], (10**7, 10**7, 3))
    assert ik.plan(mask.shape, mask).final_shape == (2 * 10**14,)
    assert ik.plan((0, 3), mask[0, :0]).final_shape == (0,)
