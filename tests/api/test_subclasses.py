"""A call on a subclass goes through its hook, in every spelling."""

import numpy as np
import pytest

import indexkit as ik
from indexkit import aten

from ..support.oracle import assert_same

S = np.s_


class Watched(np.ndarray):
    """As a mesh's vertices, which drop a cached volume when written."""

    changed = False

    def __setitem__(self, index, value):
        self.changed = True
        super().__setitem__(index, value)


class Length(np.ndarray):
    """Numbers of a unit that is `scale` metres long."""

    def __array_finalize__(self, source):
        self.scale = getattr(source, "scale", 1)

    def _own(self, value):
        return np.asarray(value) * getattr(value, "scale", self.scale) // self.scale

    def __setitem__(self, index, value):
        np.asarray(self)[index] = self._own(value)

    def __array_ufunc__(self, ufunc, method, *inputs):
        if method == "at":
            return ufunc.at(np.asarray(self), inputs[1], self._own(inputs[2]))
        return length(ufunc(*map(np.asarray, inputs)), self.scale)


def length(numbers, scale=1):
    array = np.array(numbers).view(Length)
    array.scale = scale
    return array


ROWS, CELLS = np.array([2, 0, 2]), np.array([[2, 0, 1], [0, 0, 1], [1, 2, 2]])
MASK, WILD = CELLS > 0, np.array([7, -1, -9])
# Each takes an x of shape (3, 3) and a value of that shape.
IN_PLACE = {
    "setitem": lambda x, v: ik.setitem(x, ROWS, v),
    "slice": lambda x, v: ik.setitem(x, S[::-1], v),
    "mask": lambda x, v: ik.setitem(x, MASK, v[MASK]),
    "mask and array": lambda x, v: ik.accumulate(x, S[ROWS > 0, [1]], v[0, :2]),
    "accumulate": lambda x, v: ik.accumulate(x, S[:, ROWS], v),
    "max": lambda x, v: ik.accumulate(x, ROWS.tolist(), v, "max"),
    "xor": lambda x, v: ik.accumulate(x, ROWS, v, np.bitwise_xor),
    "a row as value": lambda x, v: ik.accumulate(x, (CELLS, CELLS.T), v[0]),
    "acc_dtype": lambda x, v: ik.accumulate(x, ROWS, v, acc_dtype="i8"),
    "wrap": lambda x, v: ik.setitem(x, WILD, v, mode="wrap"),
    "clip": lambda x, v: ik.accumulate(x, WILD, v, mode="clip", wrap_negative_indices=False),
    "drop": lambda x, v: ik.setitem(x, S[:, WILD], v[None], mode="drop"),
    "drop pairs": lambda x, v: ik.accumulate(x, (WILD[:, None], CELLS), v[0], mode="drop"),
    "drop a scalar": lambda x, v: ik.accumulate(x, WILD, v[1, 1, ...], mode="drop"),
    "selection": lambda x, v: ik.accumulate(x, ik.prepare((3, 3), WILD, mode="drop"), v),
    "at": lambda x, v: ik.at(x)[ROWS].add(v, copy=False),
    "put_along_axis": lambda x, v: ik.put_along_axis(x, CELLS, v, 1),
    "put_along_axis flat": lambda x, v: ik.put_along_axis(x, ROWS + 5, v[0], None),
    "scatter_nd": lambda x, v: ik.scatter_nd(x, CELLS[:, :2], v[0], "add"),
}
ATEN = {
    "index_put": lambda v: ([None, ROWS], v, True),
    "index_add": lambda v: (1, ROWS, v),
    "index_copy": lambda v: (0, ROWS, v),
    "index_fill": lambda v: (0, ROWS, v[0, 1, ...]),
    "index_reduce": lambda v: (0, ROWS, v, "mean"),
    "scatter": lambda v: (1, CELLS[:2, :2], v),
    "scatter_add": lambda v: (0, CELLS, v),
    "scatter_reduce": lambda v: (0, CELLS, v, "amax"),
    "masked_fill": lambda v: (MASK, v[0, 1, ...]),
    "masked_scatter": lambda v: (MASK, v),
    "put": lambda v: (CELLS.ravel() * 4, v, True),
}
IN_PLACE |= {
    f"{name}_": lambda x, v, name=name: getattr(aten, f"{name}_")(x, *ATEN[name](v))
    for name in ATEN
}
IN_PLACE |= {
    "alpha": lambda x, v: aten.index_add_(x, 0, ROWS, v, alpha=3),
    "without self": lambda x, v: aten.index_reduce_(x, 0, ROWS, v, "amin", include_self=False),
}
COPYING = {name: lambda x, v, name=name: getattr(aten, name)(x, *ATEN[name](v)) for name in ATEN}
COPYING |= {
    "at.set": lambda x, v: ik.at(x)[WILD].set(v, mode="drop"),
    "at.add": lambda x, v: ik.at(x)[ROWS].add(v),
}
X, VALUE = np.arange(9, dtype="i4").reshape(3, 3), np.arange(9, 0, -1, dtype="i4").reshape(3, 3)


def written(write, x, value):
    write(x, value)
    return np.asarray(x)


@pytest.mark.parametrize("name", IN_PLACE)
def test_a_change_is_noticed(name):
    x = X.copy().view(Watched)
    assert_same(written(IN_PLACE[name], x, VALUE), written(IN_PLACE[name], X.copy(), VALUE))
    assert x.changed


@pytest.mark.parametrize("name", IN_PLACE)
def test_units_are_converted(name):
    want = written(IN_PLACE[name], X.copy(), VALUE * 1000)
    assert_same(written(IN_PLACE[name], length(X), length(VALUE, 1000)), want)


@pytest.mark.parametrize("index", [S[:, 1], S[:, ROWS > 0]], ids=str)
@pytest.mark.parametrize("extra", [1, 2])
def test_a_hook_gets_no_update_with_too_many_axes(index, extra):
    x = length(X)
    with pytest.raises(ValueError, match="broadcast"):
        ik.accumulate(x, index, np.ones((1,) * extra + X[index].shape, X.dtype))
    assert_same(np.asarray(x), X)


@pytest.mark.parametrize("name", IN_PLACE)
def test_a_class_that_leaves_assignment_to_numpy_takes_plain_values(name):
    class Tagged(np.ndarray):
        def __array_function__(self, *arguments):
            return super().__array_function__(*arguments)

    want = written(IN_PLACE[name], X.copy(), VALUE)
    assert_same(written(IN_PLACE[name], X.copy().view(Tagged), VALUE), want)


@pytest.mark.parametrize("name", COPYING)
def test_a_copy_is_written_through_the_hook_and_keeps_its_unit(name):
    x = length(X, 10)
    got = COPYING[name](x, length(VALUE, 1000))
    assert type(got) is Length and got.scale == 10
    assert_same(np.asarray(got), COPYING[name](X, VALUE * 100))
    assert_same(np.asarray(x), X)
    assert type(COPYING[name](X.view(Watched), VALUE)) is np.ndarray


@pytest.mark.parametrize("name", IN_PLACE)
@pytest.mark.parametrize("kind", [np.ndarray, Watched])
def test_an_array_with_no_unit_refuses_a_value_with_one(name, kind, route):
    x = X.copy().view(kind)
    with pytest.raises(TypeError, match="drop its unit"):
        IN_PLACE[name](x, length(VALUE, 1000))
    assert_same(np.asarray(x), X)


@pytest.mark.parametrize("name", IN_PLACE)
def test_astropy(name):
    units = pytest.importorskip("astropy.units")
    write = {
        "acc_dtype": lambda x, v: ik.accumulate(x, ROWS, v, acc_dtype="f8"),
        "xor": lambda x, v: ik.accumulate(x, ROWS, v, "sub"),
    }.get(name, IN_PLACE[name])
    x = X.astype("f4") * units.m
    want = written(write, X.astype("f4"), VALUE.astype("f4") * 1000)
    assert_same(written(write, x, VALUE.astype("f4") * units.km), want)
    with pytest.raises(units.UnitsError):
        write(x, VALUE.astype("f4") * units.s)
    assert_same(np.asarray(x), want)


@pytest.mark.parametrize("write", [ik.setitem, ik.accumulate])
@pytest.mark.parametrize("make", [length, lambda x: x.view(Watched)])
def test_the_rules_of_plain_arrays_hold(write, make):
    x = make(X.copy())
    for index, options in [
        ([0, 3], {}),
        (np.array([0, 2**64 - 1], "u8"), {}),
        ([0, -1], {"wrap_negative_indices": False}),
    ]:
        with pytest.raises(IndexError):
            write(x, index, 5, **options)
    with pytest.raises(ValueError, match="shape"):
        write(x, WILD, VALUE[:2], mode="drop")
    write(x, S[:, np.array(5)], VALUE[0], mode="drop")
    assert_same(np.asarray(x), X)
    for call in [
        lambda x: write(x.reshape(9), np.ones(9, bool), x.reshape(9)[::-1]),
        lambda x: write(x[0], CELLS.T, VALUE.T),
    ]:
        assert_same(np.asarray(call(make(X.copy()))), call(X.copy()))
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        write(x, ROWS, 1)


def test_a_hook_that_refuses_leaves_x_unchanged():
    class Frozen(np.ndarray):
        def __setitem__(self, index, value):
            raise PermissionError

    x = X.copy().view(Frozen)
    with pytest.raises(PermissionError):
        ik.accumulate(x, ROWS, 1)
    assert_same(np.asarray(x), X)


@pytest.mark.parametrize("hook", [None, lambda *args, **options: NotImplemented])
def test_a_hook_that_declines_leaves_the_write_to_us(hook):
    x = np.zeros(3).view(type("Declining", (np.ndarray,), {"__array_ufunc__": hook}))
    assert ik.accumulate(x, ROWS, 1) is x
    assert x.tolist() == [1, 0, 2]


def test_a_hook_may_call_back():
    class Fast(np.ndarray):
        def __setitem__(self, index, value):
            ik.setitem(self, index, value)

    class FastLength(Length):
        def __getitem__(self, index):
            return length(ik.getitem(self, index), self.scale)

    assert ik.getitem(length([5, 6]).view(FastLength), [1]).tolist() == [6]
    x = np.zeros(3).view(Fast)
    x[[1]] = 5
    assert ik.accumulate(x, ROWS, 1).tolist() == [1, 5, 2]


READS = {
    "rows": lambda x: ik.getitem(x, ROWS),
    "columns": lambda x: ik.getitem(x, S[..., ROWS]),
    "slice": lambda x: ik.getitem(x, S[::-1]),
    "element": lambda x: ik.getitem(x, (1, 2)),
    "0-d arrays": lambda x: ik.getitem(x, (np.array(1), np.array(2))),
    "mask": lambda x: ik.getitem(x, MASK),
    "wrap": lambda x: ik.getitem(x, WILD, mode="wrap"),
    "drop": lambda x: ik.getitem(x, S[:, WILD], mode="drop"),
    "drop pairs": lambda x: ik.getitem(x, (WILD[:, None], CELLS), mode="drop"),
    "drop a 0-d": lambda x: ik.getitem(x, S[:, np.array(5)], mode="drop"),
    "drop from nothing": lambda x: ik.getitem(x[:0], ROWS, mode="drop"),
    "selection": lambda x: ik.getitem(x, ik.prepare((3, 3), WILD, mode="clip")),
    "at": lambda x: ik.at(x)[ROWS].get(),
    "at a slice": lambda x: ik.at(x)[1:].get(),
    "take": lambda x: ik.take(x.T, WILD, mode="clip"),
    "take one": lambda x: ik.take(x, 4),
    "take_along_axis": lambda x: ik.take_along_axis(x, CELLS),
    "index_select": lambda x: ik.index_select(x, ROWS, 1),
    "gather_nd": lambda x: ik.gather_nd(x, CELLS[:, :2]),
    "aten.take": lambda x: aten.take(x, ROWS),
    "aten.gather": lambda x: aten.gather(x, 0, CELLS[:2, :2]),
    "aten.masked_select": lambda x: aten.masked_select(x[0], MASK),
}


@pytest.mark.parametrize("name", READS)
def test_a_read_keeps_its_unit(name, route):
    x, want = length(X, 1000), READS[name](X)
    got = READS[name](x)
    assert type(got) is Length and got.scale == 1000
    assert_same(np.asarray(got), want)
    assert np.shares_memory(got, x) == np.shares_memory(want, X)
    assert got.flags.c_contiguous == want.flags.c_contiguous
    assert type(READS[name](X.view(Watched))) is np.ndarray


@pytest.mark.parametrize("name", READS)
def test_a_read_keeps_astropys_unit_and_mask(name):
    units = pytest.importorskip("astropy.units")
    masked = pytest.importorskip("astropy.utils.masked")
    got = READS[name](masked.Masked(X * units.km, MASK))
    assert_same(got.unmasked.to_value(units.m)[...], READS[name](X * 1000.0))
    assert_same(got.mask[...], READS[name](MASK))


def test_a_fill_value_is_converted():
    got = ik.getitem(length([5, 6]), [1, 9], mode="drop", fill_value=length(2, 1000))
    assert got.tolist() == [6, 2000]


def test_a_quantity_takes_other_quantities_but_no_mask():
    units = pytest.importorskip("astropy.units")
    masked = pytest.importorskip("astropy.utils.masked")
    angles = pytest.importorskip("astropy.coordinates")
    x = np.zeros(2) * units.arcmin
    ik.setitem(x, [0, 1], [1 * units.deg, 2 * units.arcmin])
    ik.accumulate(x, [1], angles.Latitude([1], units.deg))
    hidden = masked.Masked([1, 2] * units.deg, [True, False])
    for write in ik.setitem, ik.accumulate:
        for value in hidden, list(hidden):
            with pytest.raises(TypeError, match="mask"):
                write(x, [0, 1], value)
    with pytest.raises(TypeError, match="unit"):
        ik.accumulate(x[None], [0], [[1, 2] * units.deg])
    assert x.value.tolist() == [60, 62]
    assert ik.at(hidden)[::-1].set(hidden).mask.tolist() == [False, True]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [np.memmap, np.matrix, np.recarray])
def test_numpys_own_subclasses_use_the_kernels(kind, monkeypatch):
    monkeypatch.delattr("indexkit._ops.hooks.put")
    assert ik.accumulate(np.zeros((3, 1)).view(kind), ROWS, 1).tolist() == [[1], [0], [2]]


class Percent(np.ndarray):
    def __setitem__(self, index, value):
        super().__setitem__(index, np.multiply(value, 100))


LISTED_WRITES = {
    "put_": lambda x, v: aten.put_(x, [0, 1], v),
    "masked_scatter_": lambda x, v: aten.masked_scatter_(x, [True, True, False], v),
    "scatter_": lambda x, v: aten.scatter_(x, 0, [0, 1], [*v, 1]),
    "drop": lambda x, v: ik.setitem(x, [0, 1, 9], [*v, 1], mode="drop"),
}


@pytest.mark.parametrize("write", LISTED_WRITES.values(), ids=LISTED_WRITES)
def test_a_hook_gets_a_list_with_all_its_digits(write):
    assert write(np.zeros(3, int).view(Percent), [0.25, 0.5]).tolist() == [25, 50, 0]
    assert write(np.zeros(3, "u8").view(Watched), [2**63 + 1, 1]).tolist() == [2**63 + 1, 1, 0]


@pytest.mark.parametrize("value", [[7, 7, 300], np.array(["1", "x", "2"])], ids=["list", "text"])
def test_a_value_that_fails_halfway_changes_nothing(value):
    x = np.zeros(3, "i1").view(Watched)
    with pytest.raises((OverflowError, ValueError)):
        ik.setitem(x, S[:], value)
    assert x.tolist() == [0, 0, 0]


def test_an_update_of_more_axes_than_a_ufunc_takes_is_refused():
    with pytest.raises(ValueError, match="at most 32 axes"):
        ik.accumulate(length(np.ones((2,) + (1,) * 32), 1), [0, 1], 1)


def test_a_vast_value_of_the_wrong_shape_is_not_copied():
    with pytest.raises(ValueError, match="broadcast"):
        ik.setitem(np.ones(4).view(Watched), [0, 1], np.broadcast_to(1.0, 2**40))
