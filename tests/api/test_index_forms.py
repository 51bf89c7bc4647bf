"""Each thing that may stand between brackets, and the rules for mixing them."""

import array
import collections
import enum
import itertools

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import INTEGERS, LAYOUTS, counting, laid_out, read_only
from ..support.oracle import assert_same, check_all, check_get, check_write, hand_over

S = np.s_
T, F = True, False


class Two:
    def __index__(self):
        return 2


class Axis(enum.IntEnum):
    Y = 1


Point = collections.namedtuple("Point", "row column")

# For an array of shape (3, 4, 5): the index, and the shape that it gives.
FORMS = {
    "an integer separates": (S[2, :, [4, 0]], (2, 4)),
    "an integer joins": (S[:, 1, [4, 0]], (3, 2)),
    "a new axis separates": (S[:, [1, 3], None, [0, 2]], (2, 3, 1)),
    "an empty ellipsis separates": (S[:, [1, 3], ..., [0, 2]], (2, 3)),
    "a boolean separates": (S[:, T, :, 1], (1, 3, 4)),
    "an ellipsis and a step": (S[[1, 0], ..., 1::2], (2, 4, 2)),
    "outer product": (np.ix_([2, 0], [1], [4, 4, 3]), (2, 1, 3)),
    "true": (T, (1, 3, 4, 5)),
    "false": (F, (0, 3, 4, 5)),
    "numpy true": (np.True_, (1, 3, 4, 5)),
    "0-d true": (np.array(T), (1, 3, 4, 5)),
    "0-d false": (np.array(F), (0, 3, 4, 5)),
    "two booleans make one axis": (S[T, T], (1, 3, 4, 5)),
    "booleans apart": (S[T, :, T], (1, 3, 4, 5)),
    "false broadcasts with one entry": (S[F, [2]], (0, 4, 5)),
    "true broadcasts": (S[[0, 1, 1], T], (3, 4, 5)),
    "a mask, then an integer": (S[counting(3, 4) % 3 == 0, -2], (4,)),
    "a mask and an array": (S[[T, F, T], [3, 1]], (2, 5)),
    "two masks apart": (S[[T, F, T], :, [F, T, F, T, F]], (2, 4)),
    "a mask of nothing": (np.zeros((3, 4), bool), (0, 5)),
    "a mask of everything": (np.ones((3, 4, 5), bool), (60,)),
    "one entry keeps its axis": (np.array([1]), (1, 4, 5)),
    "a 0-d array does not": (np.array(1), (4, 5)),
    "0-d beside an array": (S[np.array([2, 0]), np.array(3)], (2, 5)),
    "all integers": (S[2, -1, 3], ()),
    "all 0-d arrays": ((np.array(2), np.array(-1), np.array(3, "u1")), ()),
    "all integers and an ellipsis": (S[2, -1, 3, ...], ()),
    "0-d arrays and an ellipsis": ((np.array(2), ..., np.array(0), np.array(3)), ()),
    "the empty tuple": ((), (3, 4, 5)),
    "the empty list": ([], (0, 4, 5)),
    "nested empty lists": ([[], []], (2, 0, 4, 5)),
    "a nested list is one array": ([[0, 2], [1, 1]], (2, 2, 4, 5)),
    "a nested tuple is one array": (((0, 2),), (2, 4, 5)),
    "booleans among integers count": ([T, 2, F], (3, 4, 5)),
    "a list of arrays": ([np.array([0, 1]), np.array([2, 2])], (2, 2, 4, 5)),
    "a range": (range(2, -1, -1), (3, 4, 5)),
    "a buffer": (array.array("h", [2, 0]), (2, 4, 5)),
    "a named tuple": (Point(1, 2), (5,)),
    "uint8 is not a mask": (np.array([1, 0, 1], "u1"), (3, 4, 5)),
    "signed beside unsigned": ((np.array([2, 0], "u8"), np.array([-1, 1], "i8")), (2, 5)),
    "__index__": (S[Two(), Axis.Y], (5,)),
    "__index__ in a slice": (S[T : Two(), np.int8(-3) :], (1, 3, 5)),
    "vast slice bounds": (S[-(10**40) : 10**40 : 10**40], (1, 4, 5)),
    "a vast negative step": (S[:: -(2**63)], (1, 4, 5)),
    "64 dimensions": ((None,) * 61, (1,) * 61 + (3, 4, 5)),
    "an unused index goes unchecked": (S[[], [99]], (0, 5)),
    "so does one beside False": (S[F, [99]], (0, 4, 5)),
}

REFUSED = {
    "a float": (2.0, IndexError),
    "a NumPy float": (np.float32(1), IndexError),
    "a complex number": (1j, IndexError),
    "a timedelta": (np.timedelta64(1, "s"), IndexError),
    "a float array": (np.array([1.0]), IndexError),
    "an empty float array": (np.array([]), IndexError),
    "an object array": (np.array([1], object), IndexError),
    "a list of floats": ([0, 1.5], IndexError),
    "a list of slices": ([S[:], S[:]], IndexError),
    "a list that holds None": ([0, None], IndexError),
    "a set": ({1}, IndexError),
    "a string": ("a", IndexError),
    "a ragged list": ([[0, 1], [2]], ValueError),
    "a float in a slice": (S[0.0:], TypeError),
    "a float beside a float slice": (S[0.0:, 0.0], IndexError),
    "an array in a slice": (S[np.array([0, 1]) :], TypeError),
    "a zero step": (S[::0], ValueError),
    "two ellipses": (S[..., 0, ...], IndexError),
    "too many": (S[0, 0, 0, 0], IndexError),
    "too many through a mask": (S[0, 0, np.ones((5, 1), bool)], IndexError),
    "65 dimensions": ((None,) * 62, IndexError),
    "a short mask": ([T, F], IndexError),
    "a long mask of nothing": (np.zeros(4, bool), IndexError),
    "a transposed mask": (np.ones((4, 3), bool), IndexError),
    "arrays that do not broadcast": (S[[0, 1], [0, 1, 2]], IndexError),
    "a mask that does not broadcast": (S[[T, F, T], [0, 1, 2]], IndexError),
    "False against two entries": (S[F, [0, 1]], IndexError),
    "a bad integer beside an empty index": (S[[], 99], IndexError),
    "a bad 0-d array beside an empty index": (S[[], np.array(99)], IndexError),
    "a bad index beside an empty slice": (S[[99], 2:2], IndexError),
}


@pytest.mark.parametrize(("index", "shape"), FORMS.values(), ids=FORMS)
def test_accepted(library, index, shape):
    if len(shape) > 32 and library.name != "numpy":
        pytest.skip("the library may stop short of 64 dimensions")
    assert check_all(library, counting(3, 4, 5), index).shape == shape


@pytest.mark.parametrize(("index", "error"), REFUSED.values(), ids=REFUSED)
def test_refused(library, index, error):
    assert check_all(library, counting(3, 4, 5), index) is error


def test_every_arrangement_of_four_terms_places_the_block_as_numpy_does():
    x = counting(2, 3, 4, 5)
    terms = [1, S[1:], None, ..., T, np.array([[1], [0], [1]]), np.array([0, 1, 1, 0, 0, 1])]
    for index in itertools.product(terms, repeat=4):
        if sum(term is ... for term in index) < 2:
            assert_same(ik.getitem(x, index), np.asarray(x[index]))


@pytest.mark.parametrize(
    "index", [(), ..., None, T, F, np.True_, S[T, None], 0, S[:], [0]], ids=repr
)
def test_0d_array(library, index):
    check_all(library, np.array(6), index)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (0, 0)], ids=repr)
@pytest.mark.parametrize("index", [[0], [-1], [7], [], S[:, [3, 1]], S[[], []], 0, ...], ids=repr)
def test_empty_array(library, shape, index):
    check_all(library, np.zeros(shape, "i8"), index)


def test_an_empty_mask_must_match_too(library):
    with pytest.raises(IndexError, match="boolean index did not match"):
        ik.getitem(library.put(counting(3)), library.put(np.zeros(0, bool)))


@pytest.mark.parametrize("dtype", [*INTEGERS, ">i2", ">u4", ">i8"])
def test_index_dtype_is_read_with_its_own_sign(library, dtype):
    # Long enough for a vector and a tail, on an axis that 8 bits cannot count.
    signed = np.dtype(dtype).kind == "i"
    entries = [-128, -1, 127, 0, -77] if signed else [255, 128, 127, 0, 201]
    check_all(library, counting(260), np.resize(np.array(entries, dtype), 21))
    check_get(library, counting(260), np.array(entries[0], dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_index_layout(library, layout):
    index = laid_out(counting(3, 11) * 7 % 13 - 4, layout)
    check_all(library, counting(9), index)
    check_all(library, counting(3, 11), laid_out(index > 1, layout))


def test_index_with_a_stale_stride_on_an_axis_of_one(library):
    check_all(library, counting(20), np.arange(20).reshape(4, 1, 5)[:, :, 3])


def test_inputs_may_be_read_only(library):
    index = read_only(np.array([-2, 0]))
    check_get(library, read_only(counting(4)), index)
    check_write(library, counting(4), index, read_only(counting(2)), "add")


@pytest.mark.parametrize("length", [6, 70, 200])
def test_any_non_zero_byte_of_a_mask_is_true(library, length):
    mask = np.resize(np.array([0, 2, 128, 0, 255, 1, 64], "u1"), length).view(bool)
    check_all(library, counting(length), mask)
    check_write(library, counting(length), mask, 0)


@pytest.mark.parametrize(("item", "rank"), [(T, 1), (np.array([0]), 64)], ids=["true", "array"])
def test_too_many_index_arrays(item, rank):
    x = np.ones((1,) * rank)
    assert ik.getitem(x, (item,) * 63).size == 1
    with pytest.raises(IndexError):
        ik.getitem(x, (item,) * 64)


def test_64_dimensional_array():
    x = counting(2, *[1] * 61, 3, 2)
    index = ([1, 0, 1], ..., [0, 0, 1])
    assert_same(ik.getitem(x, index), x[index])
    mask = x > 15
    assert_same(ik.getitem(x, mask), x.ravel()[6:])
    assert ik.accumulate(x, mask, 100).ravel().tolist() == [*range(10, 16), *range(116, 122)]


@pytest.mark.parametrize("index", [S[1:, ::2], S[None, 1], ..., (), S[1, 2, ...]], ids=repr)
def test_basic_index_gives_a_view(library, index):
    x, want = library.put(counting(3, 4)), counting(3, 4)
    ik.setitem(ik.getitem(x, index), ..., 0)
    want[index] = 0
    assert_same(library.get(x), want)


@pytest.mark.parametrize("index", [S[1, 2], T, np.array(1), [0, 1, 2], S[:, [0, 1]]], ids=repr)
def test_other_indices_give_a_copy(library, index):
    x = library.put(counting(3, 4))
    ik.setitem(ik.getitem(x, hand_over(library, index)), ..., 0)
    assert_same(library.get(x), counting(3, 4))


@pytest.mark.parametrize(
    "index", [S[:, [2, 0]], S[[1, 0], ::-1], S[..., [T, F, T, T]], T], ids=repr
)
def test_advanced_results_are_c_contiguous(index):
    result = ik.getitem(np.asfortranarray(counting(2, 3, 4)), index)
    assert result.flags.c_contiguous and result.flags.writeable


def test_equal_keys_of_different_meaning_do_not_share_a_lowering(library):
    x = counting(3, 3)
    for index in [1, T, 0, F, [1, 0, 1], [T, F, T], S[0, 1], S[F, T], S[1:], S[T:]] * 2:
        check_get(library, x, index)
