"""Every small slice."""

import itertools

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import counting
from ..support.oracle import assert_same


def every_slice(size):
    ends = [None, *range(-size - 2, size + 3)]
    steps = [None, -size - 1, -3, -2, -1, 1, 2, 3, size + 1]
    return [slice(*parts) for parts in itertools.product(ends, ends, steps)]


@pytest.mark.parametrize("size", range(5))
def test_every_slice_reads_and_writes_what_numpy_does(library, size):
    slices = every_slice(size)[:: 97 if library.is_slow else 1]
    source = counting(size)
    x, rows = library.put(source), library.put(np.array([1, 0]))
    table = library.put(counting(2, size))
    for part in slices:
        want = source[part]
        assert ik.plan((size,), part).final_shape == want.shape
        assert_same(library.get(ik.getitem(x, part)), want)
        assert_same(library.get(ik.getitem(table, (rows, part))), counting(2, size)[::-1, part])

        written = np.zeros_like(source)
        written[part] = want
        target = ik.setitem(library.put(np.zeros_like(source)), part, library.put(want.copy()))
        assert_same(library.get(target), written)


def test_a_slice_of_an_unknown_extent_is_known_only_if_it_is_always_empty():
    for part in every_slice(3):
        always_empty = not any(range(size)[part] for size in range(20))
        assert ik.plan((None,), part).final_shape == (0 if always_empty else None,), part
