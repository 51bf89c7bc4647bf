"""The core calls inside a user's own @njit function."""

import itertools

import numpy as np
import pytest
from numba import njit, typeof, types
from numba.core.errors import TypingError

import indexkit as ik
from indexkit._lowering.ops import UPDATES

from ..support.processes import run


@njit
def get(x, index):
    return ik.getitem(x, index)


@njit
def put(x, index, value):
    return ik.setitem(x, index, value)


@njit
def add(x, index, value):
    return ik.accumulate(x, index, value)


def same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


def strided(array):
    """The same values with no layout that Numba can assume."""
    wide = np.empty((*array.shape[:-1], 2 * array.shape[-1] + 2), array.dtype)[..., :1:-2]
    wide[...] = array
    return wide


def forms(rng):
    yield rng.random((9000, 70), "f4"), rng.integers(-9000, 9000, 7000)
    yield (
        strided(rng.random((6, 5, 4, 3))),
        (
            rng.integers(-6, 6, (7, 1), "i1"),
            strided(rng.integers(0, 5, 900, "u8")),
        ),
    )
    yield rng.random((40, 150, 3), "f4"), rng.random((40, 150)) < 0.6


@pytest.mark.parametrize("which", range(3), ids=["rows", "tuple", "mask"])
def test_agrees_with_numpy(which):
    rng = np.random.default_rng(0)
    x, index = list(forms(rng))[which]
    same(get(x, index), x[index])
    value = rng.random(x[index].shape).astype(x.dtype)
    for given in value, value[:1], value[..., :1].copy():
        spread = np.broadcast_to(given, value.shape).copy()
        expected = x.copy()
        expected[index] = spread
        same(put(x, index, given), expected)
        np.add.at(expected, index, spread)
        same(add(x, index, given), expected)


def test_bad_input_raises_and_changes_nothing():
    x = np.zeros((5, 3), "f4")
    index = np.append(np.arange(9000) % 5, 5)
    for write in put, add:
        with pytest.raises(IndexError, match="index 5 is out of bounds for axis 0 with size 5"):
            write(x, index, np.ones((1, 3), "f4"))
        with pytest.raises(ValueError, match="could not be broadcast"):
            write(x, index[:4], np.ones((3, 3), "f4"))
    assert not x.any()
    for shape in (5, 3), (5, 0), (0, 3):
        with pytest.raises(IndexError, match="index -6 is out of bounds"):
            get(np.zeros(shape, "f4"), np.array([-6]))
    assert get(x, index[:0]).shape == (0, 3)
    with pytest.raises(IndexError, match="boolean index did not match"):
        get(np.zeros((4, 5, 3), "f4"), np.ones((4, 6), bool))


def test_an_overlapping_value_is_copied_first():
    x = np.arange(6, dtype="f4").reshape(3, 2)
    assert put(x, np.array([2, 0, 1]), x).tolist() == [[2, 3], [4, 5], [0, 1]]


def test_bounds_arguments_and_ops():
    @njit
    def calls(x, i):
        dropped = ik.getitem(x, i, fill_value=-7, mode="drop", wrap_negative_indices=False)
        highest = ik.accumulate(x.copy(), i, 25, "max", mode="wrap")
        return dropped, ik.getitem(x, i, mode="clip"), highest

    found = calls(np.array([10, 20, 30, 40]), np.array([-1, 2, 5]))
    assert [a.tolist() for a in found] == [[-7, 30, -7], [40, 30, 40], [10, 25, 30, 40]]


def test_scalars_promote_as_outside():
    index = np.array([0, 0])
    assert add(np.array([2**60 + 1], "u8"), index, 1).tolist() == [2**60 + 3]
    assert add(np.array([[5, 7]]), index, -0.5).tolist() == [[3, 5]]


def test_a_complex_scalar_multiplies_as_outside():
    call = njit(lambda x, index, factor: ik.accumulate(x, index, factor, "mul"))
    x, index = np.random.default_rng(0).random(20, "f4").view("c8"), np.arange(50) % 10
    for factor in 1.5 + 2.5j, 0.1 + 0.3j:
        same(call(x.copy(), index, factor), call.py_func(x.copy(), index, factor))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, i: ik.getitem(x, (slice(None), i)), "the index must be an integer array"),
        (lambda x, i: ik.getitem(x, i * 0.5), "the index must be an integer array"),
        (lambda x, i: ik.getitem(x, (i, i, i)), "more axes than the 2 of x"),
        (lambda x, i: ik.getitem(x, i, mode="pad"), "mode must be one of the constant strings"),
        (lambda x, i: ik.setitem(x, i, [1.0]), "the value must be an array or a number"),
        (lambda x, i: ik.accumulate(x, i, 1j, "max"), "complex numbers have no order"),
        (lambda x, i: ik.accumulate(x, i, 1, acc_dtype=np.float64), "takes no `acc_dtype`"),
    ],
)
def test_an_unsupported_form_is_a_typing_error(call, message):
    with pytest.raises(TypingError, match=message):
        njit(call)(np.zeros((2, 2)), np.array([0]))


def outcome(call, x, *arguments, lay=strided):
    """The result or the error's type, and x afterwards."""
    x = lay(x)
    try:
        result = call(x, *arguments)
    except (IndexError, ValueError) as error:
        return type(error), x.tobytes()
    return result.shape, result.tobytes(), x.tobytes()


def for_any_layout(*arguments):
    """`get`, `put` and `add`, each compiled once, and not for each layout that chance gives."""

    def kind(given):
        if isinstance(given, tuple):
            return types.Tuple([kind(item) for item in given])
        return typeof(given).copy(layout="A")

    kinds = tuple(map(kind, arguments))
    return njit(kinds[:2])(get.py_func), njit(kinds)(put.py_func), njit(kinds)(add.py_func)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["array", "pair", "mask", "whole mask", "0-d"])
def test_random_shapes_end_as_they_do_outside(form):
    rng = np.random.default_rng(0)

    def near(shape):
        return tuple(int(rng.choice([n, 1, n + 1], p=[0.8, 0.15, 0.05])) for n in shape)

    ends, compiled = set(), None
    for _ in range(300):
        x = rng.integers(0, 99, rng.integers(0, 7, 3), "i2")
        block = tuple(rng.integers(0, 4, 2))
        i, j = (
            rng.integers(-n, n + (rng.random() < 0.3 or not n), near(block)) for n in x.shape[:2]
        )
        index, shape = {
            "array": (strided(i.astype("i4")), i.shape + x.shape[1:]),
            "pair": ((i, strided(j.astype("u1"))), block + x.shape[2:]),
            "mask": (
                mask := strided(rng.random(near(x.shape[:2])) < 0.5),
                (mask.sum(), x.shape[2]),
            ),
            "whole mask": (x > 40, ((x > 40).sum(),)),
            "0-d": (np.array(rng.integers(-3, 3)), x.shape[1:]),
        }[form]
        value = strided(rng.integers(0, 99, near(shape), "i2"))
        compiled = compiled or for_any_layout(x, index, value)
        ends.add((found := outcome(compiled[0], x, index))[0])
        assert found == outcome(ik.getitem, x, index)
        for inside, outside in zip(compiled[1:], (ik.setitem, ik.accumulate), strict=True):
            found, expected = (outcome(call, x, index, value) for call in (inside, outside))
            # With two faults, either may be named.
            assert found == expected or (
                len(found) == len(expected) == 2 and found[1] == expected[1]
            )
    assert len(ends) > 10


def test_an_overlapping_index_and_strided_value_are_copied_first():
    x = np.arange(3000)[::-1].copy()
    expected = x.copy()
    np.add.at(expected, x.copy(), x[::-1].copy())
    same(add(x, x, x[::-1]), expected)
    table = np.arange(12.0).reshape(4, 3)
    put(table, np.array([0, 3]), np.broadcast_to(table[:3, 0], (2, 3)))
    assert table[[0, 3]].tolist() == [[0, 3, 6]] * 2


def test_errors_keep_their_kind_while_another_is_handled():
    try:
        raise KeyError
    except KeyError:
        with pytest.raises(IndexError, match="index 7 is out of bounds"):
            get(np.zeros(3), np.array([7], "u8"))
        with pytest.raises(IndexError, match="boolean index did not match"):
            get(np.zeros(3), np.ones(4, bool))


def test_the_largest_unsigned_index_is_named():
    with pytest.raises(IndexError, match=f"index {2**64 - 1} is out of bounds for axis 0"):
        get(np.zeros(3), np.array([1, 2**64 - 1], "u8"))


@pytest.mark.parametrize("entries", [5, 5000], ids=["checked first", "saved"])
def test_a_bad_element_leaves_a_small_x_as_it_was(entries):
    x, index = np.arange(4.0), np.append(np.arange(entries) % 4, [-5, 9])
    with pytest.raises(IndexError, match="index -5 is out of bounds for axis 0 with size 4"):
        add(x, index, 1.0)
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "mode", ["wrap", *[pytest.param(m, marks=pytest.mark.slow) for m in ("raise", "clip", "drop")]]
)
def test_modes_on_extreme_indices(mode):
    def read(x, index, wrap):
        return ik.getitem(x, index, mode=mode, wrap_negative_indices=wrap, fill_value=2.5)

    def write(x, index, wrap):
        return ik.accumulate(x, index, 3, np.multiply, mode=mode, wrap_negative_indices=wrap)

    signed, unsigned = [-(2**63), -6, -5, -1, 0, 4, 5, 2**63 - 1], [0, 2, 3, 2**63, 2**64 - 1]
    for call in read, write:
        compiled = njit(call)
        for rows, i, j, wrap in itertools.product((5, 0), signed, unsigned, (False, True)):
            x = np.arange(1, 1 + 3 * rows).reshape(rows, 3)
            index = np.array([1, i]), np.array([j], "u8")
            found, expected = (outcome(f, x, index, wrap, lay=np.copy) for f in (compiled, call))
            assert found == expected


@pytest.mark.slow
@pytest.mark.parametrize("op", UPDATES)
def test_every_op_has_the_bits_of_the_python_call(op):
    def call(x, index, value):
        return ik.accumulate(x, index, value, op)

    rng, kinds = np.random.default_rng(0), UPDATES[op].kinds
    own, other = ("c8", "c16") if "c" in kinds else ("f4", "f8") if "f" in kinds else ("?", "i1")
    x, value = rng.normal(0, 9, (2, 6, 9)), rng.normal(0, 9, (2, 40, 9))
    if "f" in kinds:
        value[0, ::7, ::2], value[0, 3] = np.nan, -0.0
    x, value = [a[0] + 1j * a[1] if "c" in kinds else a[0] for a in (x, value)]
    x, others = x.astype(own), (rng.integers(-6, 6, 40), value.astype(other))
    # A caller's `fastmath` must not reach our loop.
    found = njit(call, fastmath=True)(x.copy(), *others)
    np.testing.assert_array_equal(found, call(x, *others), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["M8[s]", "U3", "i2,f8"])
def test_other_dtypes_are_moved(dtype):
    x, index = np.arange(4).astype(dtype), np.array([3, 0])
    same(get(x, index), x[index])
    same(put(x.copy(), index, x[1:3]), x[[2, 1, 2, 1]])


def test_an_assigned_number_is_cast():
    assert put(np.zeros(3, "i1"), np.array([True, False, True]), -2.7).tolist() == [-2, 0, -2]


@pytest.mark.slow
def test_the_way_to_raise_from_a_parallel_loop():
    script = """
        import numba, numpy as np, indexkit as ik

        @numba.njit
        def fails(row, index):
            try:
                ik.accumulate(row, index, 1.0)
            except Exception:
                return 1
            return 0

        @numba.njit(parallel=True)
        def count(x, index):
            failures = 0
            for k in numba.prange(len(x)):
                failures += fails(x[k], index[k])
            return failures, x.sum(0)

        index = np.ones((8, 5), int)
        index[0, 2] = index[7, 2] = 2
        print(*count(np.zeros((8, 2)), index))
    """
    assert run(script) == "2 [ 0. 30.]"
