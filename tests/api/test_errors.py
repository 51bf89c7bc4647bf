"""Arguments that are refused, with a clear error and nothing written."""

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import counting, read_only
from ..support.oracle import WRITES, assert_same, write

S = np.s_


@pytest.mark.parametrize("op", WRITES)
@pytest.mark.parametrize("index", [[1], [], S[:], False, np.ones(3, bool), 0], ids=repr)
def test_read_only_x(index, op):
    x = read_only(counting(3))
    with pytest.raises(ValueError, match="read-only"):
        write(x, index, 1, op)
    assert_same(x, counting(3))


def test_read_only_out():
    with pytest.raises(ValueError, match="read-only"):
        ik.getitem(counting(3), [1], out=read_only(counting(1)))


def test_a_view_of_a_read_only_array_is_read_only():
    assert not ik.getitem(read_only(counting(3)), S[1:]).flags.writeable


@pytest.mark.parametrize(
    ("out", "error"),
    [
        (np.zeros(3, "i8"), ValueError),
        (np.zeros((1, 2), "i8"), ValueError),
        (np.zeros(2, "f8"), TypeError),
        (np.zeros(2, "i4"), TypeError),
    ],
)
@pytest.mark.parametrize("index", [[2, 0], S[1:], [True, False, True]], ids=repr)
def test_out_must_have_the_shape_and_dtype_of_the_result(library, index, out, error):
    out = library.put(out.copy())
    with pytest.raises(error, match="out has"):
        ik.getitem(library.put(counting(3)), index, out=out)
    assert not library.get(out).any()


UNSUPPORTED = {
    "list": [1, 2],
    "number": 3,
    "None": None,
    "objects": np.array([1, 2], object),
    "an object field": np.zeros(2, "i4,O"),
    "variable-width strings": np.array(["a", "b"], np.dtypes.StringDType()),
    "masked": np.ma.array([1, 2], mask=[True, False]),
}


@pytest.mark.parametrize("x", UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_unsupported_x(x):
    for index in [0], ...:
        with pytest.raises(TypeError, match=r"must be a|not supported"):
            ik.getitem(x, index)
        with pytest.raises(TypeError, match=r"must be a|not supported"):
            ik.setitem(x, index, 1)


def test_masked_arrays_are_refused_as_index_and_value():
    masked = UNSUPPORTED["masked"]
    with pytest.raises(TypeError, match="masked"):
        ik.getitem(counting(3), masked)
    with pytest.raises(TypeError, match="masked"):
        ik.setitem(counting(3), [0, 1], masked)


@pytest.mark.parametrize("index", ["f0", ["f1", "f0"]], ids=repr)
def test_field_names(index):
    with pytest.raises(TypeError, match="field names"):
        ik.getitem(np.zeros(2, "i4,f4"), index)


@pytest.mark.parametrize("dtype", ["U2", "M8[D]", "m8[s]", "i4,f4", "V4"])
def test_arithmetic_needs_numbers(dtype):
    with pytest.raises(TypeError, match="arithmetic takes"):
        ik.accumulate(np.zeros(2, dtype), [0], np.zeros(1, dtype))


@pytest.mark.parametrize("op", ["set", "mean", "div", "convert", np.hypot, None, ["add"]], ids=repr)
def test_unknown_op(op):
    with pytest.raises(ValueError, match="'add', 'mul', 'min', 'max'"):
        ik.accumulate(counting(3), [0], 1, op)


@pytest.mark.parametrize("mode", ["fill", "RAISE", None, ["clip"]], ids=repr)
@pytest.mark.parametrize("index", [[0], S[:]], ids=repr)
def test_unknown_mode(index, mode):
    # A valid call first, so that no cache can skip the check.
    ik.getitem(counting(3), index)
    with pytest.raises(ValueError, match="'raise', 'wrap', 'clip', 'drop'"):
        ik.getitem(counting(3), index, mode=mode)


@pytest.mark.parametrize("stand_in", [ik.IntArray((2,)), ik.BoolArray((3,))], ids=repr)
def test_stand_ins_hold_no_data(stand_in):
    with pytest.raises(TypeError, match="only `plan`"):
        ik.getitem(counting(3), stand_in)
    with pytest.raises(TypeError, match="only `plan`"):
        ik.prepare((3,), stand_in)


def test_messages_name_the_shapes(library):
    x = library.put(counting(4, 3))
    with pytest.raises(ValueError, match=r"\(5,\).*\(2, 3\)"):
        ik.setitem(x, [0, 1], counting(5))
    with pytest.raises(IndexError, match=r"axis 1; size of axis is 3 .* is 2"):
        ik.setitem(x, np.ones((4, 2), bool), 0)
    with pytest.raises(IndexError, match=r"\(2,\) \(3,\)"):
        ik.getitem(x, S[[0, 1], [0, 1, 2]])


def test_a_result_of_petabytes_is_refused_at_once(library):
    if library.is_slow:
        pytest.skip("too large")
    zeros = np.zeros(2**17, "i1")
    index = tuple(library.put(zeros.reshape(-1, *[1] * k)) for k in range(3))
    with pytest.raises(MemoryError):
        ik.getitem(library.put(np.ones((1, 1, 1))), index)


@pytest.mark.parametrize("index", [np.int64(0), np.True_], ids=["array", "mask"])
def test_a_vast_broadcast_index_is_refused_without_a_walk(index):
    x = np.broadcast_to(1.0, 2**50)
    with pytest.raises(MemoryError):
        ik.getitem(x, np.broadcast_to(index, 2**50))


def test_a_result_that_64_bits_cannot_count():
    zeros = np.broadcast_to(0, 2**33)
    with pytest.raises(ValueError, match="too many"):
        ik.getitem(np.ones((1, 1)), (zeros[:, None], zeros))


class Unsure:
    def __index__(self):
        raise RuntimeError


@pytest.mark.parametrize("index", [Unsure(), int, np.ndarray], ids=["instance", "int", "ndarray"])
def test_a_failed_conversion_to_an_integer_is_an_index_error(index):
    with pytest.raises(IndexError, match="only integers"):
        ik.getitem(counting(3), index)
