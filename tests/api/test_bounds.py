"""Indices outside their axis: the errors, and the modes that forgive them."""

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import INTEGERS, counting
from ..support.oracle import MODES, WRITES, assert_same, check_all, check_get, check_write, write

S = np.s_


@pytest.mark.parametrize(
    ("mode", "wrap", "want"),
    [
        ("wrap", True, [13, 10, 13, 12, 10, 11]),
        ("wrap", False, [13, 10, 13, 12, 10, 11]),
        ("clip", True, [10, 10, 13, 12, 13, 13]),
        ("clip", False, [10, 10, 10, 12, 13, 13]),
        ("drop", True, [-7, 10, 13, 12, -7, -7]),
        ("drop", False, [-7, -7, -7, 12, -7, -7]),
    ],
)
def test_what_each_mode_reads(library, mode, wrap, want):
    x, index = library.put(counting(4)), library.put(np.array([-5, -4, -1, 2, 4, 9]))
    got = ik.getitem(x, index, mode=mode, wrap_negative_indices=wrap, fill_value=-7)
    assert library.get(got).tolist() == want


@pytest.mark.parametrize("op", WRITES)
@pytest.mark.parametrize("wrap", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_each_mode_governs_each_write(library, mode, wrap, op):
    for index in [-6, 1, 5, -1, 1, 12], [3, -1, 3, 0, -5, 2]:
        value = counting(6, 2) * 5 % 23
        options = {"mode": mode, "wrap_negative_indices": wrap}
        check_write(library, counting(5, 2), np.array(index), value, op, **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_extreme_indices_do_not_overflow(library, dtype, mode):
    info = np.iinfo(dtype)
    for extreme in {info.min, info.max, info.max // 2 + 1} - {0}:
        for length in (1, 16):
            want = check_get(library, counting(7), np.full(length, extreme, dtype), mode=mode)
            assert (want is IndexError) == (mode == "raise")


@pytest.mark.parametrize("entry", [2**32, 2**32 + 2, -(2**32), 2**61, -(2**61) + 1])
def test_an_index_is_not_cut_to_32_bits_or_wrapped_by_its_stride(library, entry):
    assert check_all(library, counting(5), np.array([entry])) is IndexError


@pytest.mark.parametrize("index", [2**63, -(2**64), 10**40, [2**64], [0, -(2**70)]], ids=repr)
def test_an_integer_of_any_size_is_an_index_error(library, index):
    with pytest.raises(IndexError, match="out of bounds"):
        ik.getitem(library.put(counting(5)), index)


def test_each_axis_is_checked_before_the_indices_are_folded(library):
    # Column 4 of row 0 has the offset of column 0 of row 1.
    index = np.array([1, 0]), np.array([2, 4])
    assert check_all(library, counting(3, 4), index) is IndexError
    assert check_all(library, counting(3, 4), index, mode="drop").tolist() == [16, 0]


@pytest.mark.parametrize("mode", MODES)
def test_a_plain_integer_is_never_forgiven(library, mode):
    for index in 3, S[[0], -5], S[np.int64(3), :]:
        assert check_all(library, counting(3, 4), index, mode=mode) is IndexError
    assert check_get(library, counting(3), -1, mode=mode, wrap_negative_indices=False) == 12


@pytest.mark.parametrize(("mode", "want"), [("wrap", 11), ("clip", 13), ("drop", 0)])
def test_a_0d_array_is_governed_by_the_mode(library, mode, want):
    assert check_all(library, counting(4), np.array(5), mode=mode) == want


@pytest.mark.parametrize("mode", MODES)
def test_only_drop_can_index_an_empty_axis(library, mode):
    want = check_all(library, np.zeros((0, 2), "i8"), np.array([0, -1]), mode=mode)
    assert (want is IndexError) == (mode != "drop")


@pytest.mark.parametrize("op", ["get", *WRITES])
@pytest.mark.parametrize("bad", [6, -7])
def test_the_error_names_the_value_the_axis_and_its_size(library, op, bad):
    x = library.put(counting(2, 3, 6))
    index = (library.put(np.array([1, 0, 1])), slice(None), library.put(np.array([5, bad, 0])))
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 2 with size 6"):
        ik.getitem(x, index) if op == "get" else write(x, index, 1, op)


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("length", [2, 513, 4096, 4097, 1_000_000])
def test_a_bad_last_entry_leaves_x_unchanged(library, threads, length, op):
    if library.is_slow and length > 2:
        pytest.skip("too large")
    index = np.arange(length) % 50
    index[-1] = 50
    x = library.put(counting(50, 50))
    for where in (library.put(index), 3), (library.put(index * 0), library.put(index)):
        with pytest.raises(IndexError, match="index 50 is out"):
            write(x, where, 1, op)
        assert_same(library.get(x), counting(50, 50))


@pytest.mark.parametrize("length", [2, 4097, 1_000_000])
def test_a_bad_last_entry_leaves_out_unchanged(library, threads, length):
    if library.is_slow and length > 2:
        pytest.skip("too large")
    index = np.arange(length) % 50
    index[-1] = -51
    out = library.put(np.zeros(length, "i8"))
    with pytest.raises(IndexError, match="index -51 is out"):
        ik.getitem(library.put(counting(50)), library.put(index), out=out)
    assert not library.get(out).any()


@pytest.mark.parametrize(
    ("dtype", "options", "want"),
    [
        ("f4", {}, 0),
        ("f4", {"fill_value": -np.inf}, -np.inf),
        ("?", {"fill_value": True}, True),
        ("c16", {"fill_value": 2j}, 2j),
        ("U3", {}, ""),
        ("U3", {"fill_value": "n/a"}, "n/a"),
        ("M8[D]", {"fill_value": "2001-02-03"}, np.datetime64("2001-02-03")),
        ("i2,f4", {}, np.zeros((), "i2,f4")),
        ("i2,f4", {"fill_value": (1, 2.5)}, np.array((1, 2.5), "i2,f4")),
    ],
)
def test_fill_value_is_taken_in_the_dtype_of_x(dtype, options, want):
    assert ik.getitem(np.ones(2, dtype), [5], mode="drop", **options)[0] == want


def test_a_fill_value_that_does_not_fit_leaves_out_unchanged(library):
    x, out = library.put(counting(3, dtype="u1")), library.put(np.ones(2, "u1"))
    with pytest.raises(OverflowError):
        ik.getitem(x, [0, 9], out=out, mode="drop", fill_value=-1)
    assert library.get(out).tolist() == [1, 1]
