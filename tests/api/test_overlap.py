"""Operands that share memory act as if they had been copied first."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import indexkit as ik

from ..support.arrays import counting
from ..support.oracle import UFUNCS, assert_same, expected_write, write

S = np.s_

# The part of one buffer that is x, the index, and the part that is the value.
SHARED = {
    "permuted onto itself": (S[:], np.roll(np.arange(40), -3), S[:]),
    "shifted up": (S[:], S[3:], S[:-3]),
    "shifted down": (S[:], S[:-3], S[3:]),
    "spread out": (S[:], S[::2], S[:20]),
    "shifted by an array": (S[:], np.arange(1, 40), S[:-1]),
    "shifted by a mask": (S[1:], np.ones(39, bool), S[:-1]),
    "reversed by a mask": (S[:], np.ones(40, bool), S[::-1]),
    "one shared element": (S[19:39], np.arange(20), S[:20]),
    "a broadcast element": (S[:], np.arange(40), S[5:6]),
    "interleaved": (S[::2], np.arange(20)[::-1].copy(), S[1::2]),
}


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize(("own", "index", "source"), SHARED.values(), ids=SHARED)
def test_value_overlaps_x(library, own, index, source, op):
    want = counting(40)
    want[own] = expected_write(want[own], index, want[source], op)
    memory = library.put(counting(40))
    write(ik.getitem(memory, own), index, ik.getitem(memory, source), op)
    assert_same(library.get(memory), want)


@pytest.mark.parametrize("index", [..., [0, 1, 2, 3, 4]], ids=repr)
def test_value_is_the_transpose_of_x(index):
    x = counting(5, 5)
    assert_same(ik.setitem(x, index, x.T), counting(5, 5).T)


def test_value_overlaps_x_under_another_dtype():
    x = counting(600)
    want = expected_write(x, np.arange(600), x.view("i4")[:600], "add")
    assert_same(ik.accumulate(x, np.arange(600), x.view("i4")[:600]), want)


def length_for(library):
    """Longer than a tile of indices, which a kernel reads before it writes."""
    return 12 if library.is_slow else 20_000


@pytest.mark.parametrize("op", ["set", "add"])
def test_index_is_x(library, op):
    before = np.arange(length_for(library))[::-1].copy()
    x = library.put(before.copy())
    write(x, x, 10**9, op)
    assert_same(library.get(x), expected_write(before, before, 10**9, op))


def test_mask_overlaps_x(library):
    memory = library.put(np.arange(length_for(library)) == 0)
    ik.setitem(ik.getitem(memory, S[1:]), ik.getitem(memory, S[:-1]), True)
    assert np.flatnonzero(library.get(memory)).tolist() == [0, 1]


def test_out_is_x(library):
    length = length_for(library)
    x = library.put(counting(length))
    ik.getitem(x, library.put(np.arange(length)[::-1].copy()), out=x)
    assert_same(library.get(x), counting(length)[::-1])
    ik.getitem(x, S[::-1], out=x)
    assert_same(library.get(x), counting(length))


def test_out_overlaps_the_index(library):
    length = length_for(library)
    memory = library.put(np.zeros(length + 1, "i8"))
    ik.getitem(library.put(counting(1)), ik.getitem(memory, S[:-1]), out=ik.getitem(memory, S[1:]))
    assert library.get(memory).tolist() == [0] + [10] * length


# Shapes, and strides in elements.
SELF_OVERLAPS = {"windows": ((6, 4), (1, 1)), "rows": ((6, 4), (0, 1)), "cells": ((6, 4), (2, 0))}
INDICES = {"rows": [4, 0, 3, 4], "pairs": ([0, 1, 2], [2, 1, 0]), "mask": counting(6, 4) % 3 > 0}


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
@pytest.mark.parametrize(("shape", "steps"), SELF_OVERLAPS.values(), ids=SELF_OVERLAPS)
def test_x_overlaps_itself(shape, steps, index, op):
    def view(memory):
        return as_strided(memory, shape, [step * memory.itemsize for step in steps])

    memory, want = np.zeros(12), np.zeros(12)
    places = view(np.arange(12))[index]
    value = np.random.default_rng(0).random(places.shape)
    for place, term in zip(places.flat, value.flat, strict=True):
        want[place] = term if op == "set" else UFUNCS[op](want[place], term)
    write(view(memory), index, value, op)
    assert_same(memory, want)
    assert_same(ik.getitem(view(memory), index), view(want)[index])


def test_threads_do_not_race_on_an_x_that_overlaps_itself(threads):
    rng = np.random.default_rng(1)
    memory, want = np.zeros(20_031), np.zeros(20_031)
    index, value = rng.integers(0, 20_000, 60_000), rng.random((60_000, 32))
    np.add.at(want, (index[:, None] + np.arange(32)).ravel(), value.ravel())
    ik.accumulate(as_strided(memory, (20_000, 32), (8, 8)), index, value)
    assert_same(memory, want)


def test_acc_dtype_refuses_an_x_that_overlaps_itself():
    memory = np.zeros(4, "f2")
    with pytest.raises(ValueError, match="share memory"):
        ik.accumulate(as_strided(memory, (3, 2), (2, 2)), [0, 1, 2], 1, acc_dtype="f4")
    assert not memory.any()


@pytest.mark.parametrize("stride", [0, 2])
def test_acc_dtype_keeps_updates_that_share_memory_only_with_what_is_not_selected(stride):
    memory = np.zeros(4, "f2")
    x = as_strided(memory, (2, 3), (stride, 2))
    ik.accumulate(x, (0, np.arange(9) % 3), 1, acc_dtype="f4")
    assert memory.tolist() == [3, 3, 3, 0]
