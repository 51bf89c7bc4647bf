import enum

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import counting, laid_out, read_only
from ..support.oracle import WRITES, assert_same, expected_write, hand_over


@pytest.mark.parametrize("op", WRITES)
@pytest.mark.parametrize("copy", [True, False])
def test_updates(library, op, copy):
    before = counting(3, 2)
    index, value = np.s_[np.array([2, 0, 2, 5]), ::-1], np.array([[12], [3], [20], [1]])
    x = library.put(laid_out(before, "fortran"))
    update = getattr(ik.at(x)[hand_over(library, index)], op)
    result = update(library.put(value), mode="drop", **({} if copy else {"copy": False}))
    assert_same(library.get(result), expected_write(before, index, value, op, mode="drop"))
    if copy:
        assert_same(library.get(x), before)
    else:
        assert result is x


@pytest.mark.parametrize("index", [np.s_[1:], 0, ..., (1, 1), [1], True])
def test_get_gives_a_new_array(library, index):
    x = library.put(counting(3, 2))
    result = ik.at(x)[index].get()
    assert_same(library.get(result), np.asarray(counting(3, 2)[index]))
    ik.setitem(result, ..., 0)
    assert_same(library.get(x), counting(3, 2))


def test_get_copies_the_view_that_a_selection_of_slices_gives(route):
    x = counting(3)
    assert not np.shares_memory(ik.at(x)[ik.prepare((3,), np.s_[1:])].get(), x)


def test_get_may_give_a_view_on_request(library):
    x = library.put(counting(3))
    ik.setitem(ik.at(x)[1:].get(copy=False), ..., 0)
    assert library.get(x).tolist() == [10, 0, 0]


def test_options_reach_the_core(library):
    x = library.put(np.array([2048], "f2"))
    picked = ik.at(x)[[0, -1]].get(mode="drop", wrap_negative_indices=False, fill_value=7)
    assert library.get(picked).tolist() == [2048, 7]
    assert library.get(ik.at(x)[[0, 0]].add(1, acc_dtype="f4")).tolist() == [2050]
    rows = ik.prepare((1,), library.put(np.array([3])), mode="clip")
    assert library.get(ik.at(x)[rows].get()).tolist() == [2048]


def test_a_read_only_array_can_be_updated_only_as_a_copy():
    x = read_only(np.zeros(2, "S2"))
    assert ik.at(x)[1].set("ab").tolist() == [b"", b"ab"]
    with pytest.raises(ValueError, match="read-only"):
        ik.at(x)[1].set("ab", copy=False)


def test_misuse():
    with pytest.raises(TypeError, match="not iterable"):
        list(ik.at(np.zeros(2)))
    with pytest.raises(TypeError, match="not list"):
        ik.at([1, 2])[0].set(1)
    with pytest.raises(TypeError, match="unique_indices"):
        ik.at(np.zeros(2))[0].add(1, unique_indices=True)


def test_an_integer_with_a_length_gets_a_copy_too():
    x, flag = np.zeros((2, 2)), enum.IntFlag("Flag", ["FIRST"]).FIRST
    assert not np.shares_memory(ik.at(x)[flag].get(), x)
