"""Moves keep the bits of every fixed-size dtype, wherever they lie."""

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import LAYOUTS, NUMBERS, counting, laid_out, random_bits
from ..support.oracle import assert_same, check_get, check_write, require

S = np.s_

OTHERS = [
    *["g", "G", ">f2", ">u8", ">c16", "S1", "S7", "U5", "V3", "V64", "V100", "M8[ns]", ">m8[D]"],
    "u1,f8",
    [("position", "f4", (3,)), ("tag", [("name", "S2"), ("id", ">i2")])],
]
INDICES = [
    np.array([4, -1, 0, 4]),
    S[::-1, np.array([2, 0])],
    (np.array([1, 3, 1]), np.array([2, 0, 2])),
    counting(5, 3) % 4 > 0,
    np.array([True, False, False, True, True]),
    S[1::2, ::2],
    S[3, 1],
]


def check_moves(library, dtype, layout):
    rng = np.random.default_rng(0)
    for index in INDICES:
        x = laid_out(random_bits(rng, (5, 3), dtype), layout)
        shape = check_get(library, x, index).shape
        for value_shape in shape, ():
            value = laid_out(random_bits(rng, value_shape, dtype), layout)
            check_write(library, x, index, value)


@pytest.mark.parametrize("dtype", NUMBERS + OTHERS, ids=str)
def test_every_dtype(library, dtype):
    require(library, dtype)
    check_moves(library, dtype, "c")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_every_layout(library, dtype, layout):
    check_moves(library, dtype, layout)


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_a_write_stays_inside_a_view(library, index, op):
    inner = S[1:6, 1:7:2]
    memory, want = library.put(counting(7, 8)), counting(7, 8)
    if op == "set":
        ik.setitem(ik.getitem(memory, inner), index, 1)
        want[inner][index] = 1
    else:
        ik.accumulate(ik.getitem(memory, inner), index, 1)
        np.add.at(want[inner], index, 1)
    assert_same(library.get(memory), want)


def test_alignment_is_not_remembered_from_an_earlier_call(library):
    memory = counting(200, dtype="u1")
    for start in 0, 1, 4, 8, 16:
        check_get(library, memory[start : start + 160].reshape(5, 32), np.array([4, 0, 2]))
        x = ik.getitem(library.put(counting(5, 48, dtype="u1")), S[:, start : start + 32])
        want = counting(5, 48, dtype="u1")[[4, 0, 2], start : start + 32]
        assert_same(library.get(ik.getitem(x, [4, 0, 2])), want)


@pytest.mark.parametrize("op", ["set", "add", "max"])
@pytest.mark.parametrize("orders", ["><", "<>", ">>"])
def test_byte_orders_mix(library, orders, op):
    require(library, orders[0] + "i4")
    x, value = np.array([1, 256, 65536], orders[0] + "i4"), np.array([512, 3, 2], orders[1] + "i4")
    check_write(library, x, np.array([0, 1, 0], ">u2"), value, op)


@pytest.mark.parametrize("x_dtype", NUMBERS)
def test_assignment_casts_between_all_numbers(library, x_dtype):
    for value_dtype in NUMBERS[:: 5 if library.is_slow else 1]:
        value = np.array([0, 1, 2.75, 100.5]).astype(value_dtype)
        check_write(library, np.ones(5, x_dtype), np.array([4, 0, 2, 1]), value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("U3", ["a", "longer"]),
        ("S4", np.array(["ab", "c"])),
        ("U4", np.array([1.5, 22])),
        ("M8[s]", np.array(["2020-02-29", "NaT"], "M8[D]")),
        ("M8[D]", "1999-12-31"),
        ("m8[ms]", np.timedelta64(2, "s")),
        ("i2,f4", (3, 0.5)),
        ("i2,f4", [(3, 0.5), (4, 1.5)]),
        ("i2,f4", 7),
        ("i2,f4", np.array([(1.5, 2), (3, 4)], [("p", "f8"), ("q", "u1")])),
    ],
    ids=str,
)
def test_assignment_casts_to_other_dtypes(dtype, value):
    want = np.zeros(3, dtype)
    want[[2, 0]] = value
    assert_same(ik.setitem(np.zeros(3, dtype), [2, 0], value), want)


RECORD = np.dtype([("a", "i2"), ("b", "f8"), ("c", "u1"), ("d", "f4", (2,)), ("e", "i4")])


@pytest.mark.parametrize("fields", [["a", "c"], ["d", "a"], ["c"]], ids="".join)
@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_a_view_of_some_fields_leaves_the_others_alone(fields, index):
    rng = np.random.default_rng(1)
    records = random_bits(rng, (5, 3), RECORD)
    value = random_bits(rng, np.shape(records[index]), RECORD)
    want = records.copy()
    for name in fields:
        want[name][index] = value[name]
    ik.setitem(records[fields], index, value[fields])
    assert_same(records, want)

    out = np.zeros(value.shape, RECORD)
    ik.getitem(records[fields], index, out=out[fields])
    for name in RECORD.names:
        kept = np.asarray(want[name][index])
        assert_same(out[name], kept if name in fields else np.zeros_like(kept))


def test_elements_of_no_size_are_still_checked():
    x = np.zeros(3, "V0")
    assert ik.getitem(x, [2, 0]).shape == (2,)
    with pytest.raises(IndexError):
        ik.getitem(x, [3])
