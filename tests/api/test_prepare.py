"""`prepare` and `Selection`. Drawn and large prepared calls are beside the unprepared ones."""

import copy

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import LAYOUTS, counting, laid_out
from ..support.oracle import (
    WRITES,
    as_tuple,
    assert_same,
    check_all,
    expected_write,
    hand_over,
    prepare_for,
    write,
)

S = np.s_

INDICES = {
    "rows": np.array([3, -1, 0, 3]),
    "inner": S[::-1, np.array([[2], [0]]), 1:],
    "separated": S[np.array([1, 1, 2]), :, np.array([0, 0, 1], "u1")],
    "mask": counting(4, 3) % 3 > 0,
    "mask and array": S[np.array([True, False, True, False]), np.array([1, 1])],
    "0-d": np.array(2),
    "basic": S[1, ::2],
    "true": True,
    "unused": S[np.zeros(0, int), np.array([99])],
}
each_index = pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)


@each_index
def test_a_selection_acts_as_its_index(library, index):
    want = check_all(library, counting(4, 3, 2), index, prepared=True)
    selection = prepare_for(library, (4, 3, 2), index)
    assert isinstance(selection, ik.Selection)
    assert ik.plan((4, 3, 2), selection) == ik.plan((4, 3, 2), index)
    out = library.put(np.zeros(want.shape, "i8"))
    ik.getitem(library.put(counting(4, 3, 2)), selection, out=out)
    assert_same(library.get(out), want)


@each_index
def test_changing_the_index_afterwards_has_no_effect(library, index):
    originals = hand_over(library, copy.deepcopy(as_tuple(index)))
    selection = ik.prepare((4, 3, 2), originals)
    for item in originals:
        if hasattr(item, "shape"):
            ik.setitem(item, ..., 0)
    got = ik.getitem(library.put(counting(4, 3, 2)), selection)
    assert_same(library.get(got), counting(4, 3, 2)[index])


@pytest.mark.parametrize("name", ["rows", "separated", "mask"])
def test_one_selection_serves_any_dtype_layout_and_op(library, name):
    index = INDICES[name]
    selection = prepare_for(library, (4, 3, 2), index)
    for turn, layout in enumerate(LAYOUTS):
        x, op = counting(4, 3, 2, dtype=["f4", "i8"][turn % 2]), WRITES[turn % 5]
        value = 30 - counting(*x[index].shape, dtype=x.dtype)
        got = write(library.put(laid_out(x, layout)), selection, library.put(value), op)
        assert_same(library.get(got), expected_write(x, index, value, op))


def test_a_selection_serves_acc_dtype_again_and_again(library):
    selection = prepare_for(library, (50,), np.full(8, 3))
    x = library.put(np.full(50, 2048, "f2"))
    for _ in range(2):
        ik.accumulate(x, selection, 1, acc_dtype="f4")
    assert library.get(x)[2:5].tolist() == [2048, 2064, 2048]


@pytest.mark.parametrize("index", [[0, 4], 4, S[0, 0, 0], [True, False], [0.5]], ids=repr)
def test_a_bad_index_is_refused_when_it_is_prepared(index):
    with pytest.raises(IndexError):
        ik.prepare((4, 3), index)


@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (4, 2), (4,), (4, 3, 1)], ids=repr)
def test_an_array_of_another_shape_is_refused(library, shape):
    selection, x = prepare_for(library, (4, 3), [3]), library.put(counting(*shape))
    with pytest.raises(ValueError, match=r"prepared for shape \(4, 3\)"):
        ik.getitem(x, selection)
    with pytest.raises(ValueError, match=r"prepared for shape \(4, 3\)"):
        ik.accumulate(x, selection, 1)
    assert_same(library.get(x), counting(*shape))


def test_bounds_belong_to_prepare():
    selection = ik.prepare((3,), [1, 5], mode="drop")
    assert ik.getitem(counting(3), selection, fill_value=-1).tolist() == [11, -1]
    assert ik.getitem(counting(3), selection, mode="drop").tolist() == [11, 0]
    with pytest.raises(ValueError, match="give them to `prepare`"):
        ik.getitem(counting(3), selection, mode="clip")


def test_the_shape_must_be_known():
    with pytest.raises(TypeError, match="unknown extents"):
        ik.prepare((None, 3), [0])


def test_a_selection_is_a_whole_index():
    with pytest.raises(IndexError):
        ik.getitem(counting(3, 3), (ik.prepare((3, 3), [0]), 1))


def test_a_selection_can_be_copied():
    selection = ik.prepare((3,), [2, 0])
    for same in copy.copy(selection), copy.deepcopy(selection), ik.prepare((3,), selection):
        assert ik.getitem(counting(3), same).tolist() == [12, 10]
