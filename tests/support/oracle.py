"""What NumPy says a call should do, and checks of indexkit against that.

NumPy is given broadcast, C-ordered copies. Without them `ufunc.at` reads past a short value,
assignment ignores some overlaps, and the winning duplicate follows memory order.
"""

import contextlib
import warnings

import numpy as np
import pytest

import indexkit as ik

from .arrays import counting

UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
OPS = list(UFUNCS)
WRITES = ["set", *OPS]
MODES = ["raise", "wrap", "clip", "drop"]
ERRORS = (IndexError, ValueError, OverflowError, TypeError)


@contextlib.contextmanager
def quiet():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        # NumPy before 2.3 only warns of a bad index that selects nothing.
        warnings.filterwarnings("error", "Out of bound index")
        yield


def assert_same(got, want, op="set"):
    """The same shape, dtype and bits, but for what arithmetic is allowed to differ in."""
    __tracebackhide__ = True
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if got.tobytes() == want.tobytes():
        return
    if op != "set" and want.dtype.kind not in "biu":
        got, want = _canonical(got, op), _canonical(want, op)
    raw = [np.frombuffer(a.tobytes(), "u1").reshape(a.size, -1) for a in (got, want)]
    wrong = np.flatnonzero((raw[0] != raw[1]).any(axis=1))
    if wrong.size:
        at = tuple(map(int, np.unravel_index(wrong[0], want.shape)))
        pytest.fail(f"{wrong.size} of {want.size} differ; at {at}: {got[at]!r} != {want[at]!r}")


def _canonical(array, op):
    """One NaN; and one zero where a tie or a complex product may give either."""
    array = array.copy()
    with quiet():
        array[np.isnan(array)] = np.nan
        if op in ("min", "max") or (op == "mul" and array.dtype.kind == "c"):
            array += array.dtype.type(0)
    return array


def as_tuple(index):
    return index if isinstance(index, tuple) else (index,)


def _apply_bounds(shape, index, mode="raise", wrap_negative_indices=True):
    """An index that NumPy's own rules give the same meaning, and the axes that it overruns.

    A refused or dropped entry points one past the end of its axis.
    """
    items = [np.asarray(i) if _is_integer_list(i) else i for i in as_tuple(index)]
    widths = [_axes_taken(item) for item in items]
    result, overrun, axis = [], [], 0
    for item, width in zip(items, widths, strict=True):
        if item is ...:
            width = len(shape) - sum(widths)
        elif isinstance(item, np.ndarray) and 0 <= axis <= len(shape) - width:
            if item.dtype.kind in "iu":
                item = _bounded(item, shape[axis], mode, wrap_negative_indices)
                overrun += [axis] * (mode == "drop")
            elif item.dtype == bool and item.shape != shape[axis : axis + width]:
                raise IndexError("unlike NumPy, we hold an empty mask to its shape too")
            item = item.copy()
        result.append(item)
        axis += width
    return tuple(result), overrun


def _is_integer_list(item):
    return isinstance(item, list | range) and np.asarray(item).dtype.kind in "iu"


def _axes_taken(item):
    if item is None or item is ...:
        return 0
    is_mask = not isinstance(item, slice) and np.asarray(item).dtype == bool
    return np.ndim(item) if is_mask else 1


def _bounded(index, size, mode, wrap_negative):
    wide = index.astype("u8" if index.dtype.kind == "u" else "i8")
    inside = (wide < size) & (wide >= (-size if wrap_negative else 0))
    wrapped = (wide % max(size, 1)).astype("i8")
    if mode == "wrap":
        return np.asarray(wrapped)
    nearest = np.where(wide < 0, 0, max(size - 1, 0))
    return np.where(inside, wrapped, nearest if mode == "clip" else size)


def _grown(x, axes, fill_value):
    """A copy with one more place along these axes, for dropped entries to land in."""
    grown = np.empty([n + (axis in axes) for axis, n in enumerate(x.shape)], x.dtype)
    if axes:
        grown[...] = fill_value
    own = (*[slice(n) for n in x.shape], ...)
    grown[own] = x
    return grown, own


def _select(x, index):
    """`x[index]`, as a 0-d array of x's own dtype where NumPy gives a scalar."""
    return x[index if any(item is ... for item in index) else (*index, ...)]


def expected_get(x, index, fill_value=0, **bounds):
    index, overrun = _apply_bounds(x.shape, index, **bounds)
    return _select(_grown(x, overrun, fill_value)[0], index)


@quiet()
def expected_write(x, index, value, op="set", **bounds):
    """The new contents of x, which is left alone."""
    index, overrun = _apply_bounds(x.shape, index, **bounds)
    result, own = _grown(x, overrun, np.zeros((), x.dtype))
    if op == "set":
        # Departure from NumPy: every index form treats the value as an integer array does.
        value = value if isinstance(value, np.ndarray) else np.asarray(value, x.dtype)
        with contextlib.suppress(ValueError, IndexError):
            shape = _select(result, index).shape
            while value.ndim > len(shape) and value.shape[0] == 1:
                value = value[0, ...]
            value = np.broadcast_to(value, shape)
        result[index if any(i is ... for i in index) else (*index, ...)] = value.copy()
    else:
        places = _select(np.arange(result.size).reshape(result.shape), index)
        values = np.broadcast_to(value, places.shape).flatten()
        UFUNCS[op].at(result.reshape(-1), places.flatten(), values)
    return result[own]


def write(x, index, value, op="set", **options):
    if op == "set":
        return ik.setitem(x, index, value, **options)
    return ik.accumulate(x, index, value, op, **options)


def hand_over(library, item):
    """Give the library each array that it can hold. The rest stay on the host, as they may."""
    if type(item) is tuple:
        return tuple(hand_over(library, part) for part in item)
    if type(item) is np.ndarray and library.supports(item.dtype):
        return library.put(item)
    return item


def prepare_for(library, shape, index, **bounds):
    """A Selection lives where its arrays are, so none may stay on the host."""
    items = [np.asarray(i) if _is_integer_list(i) else i for i in as_tuple(index)]
    for k, item in enumerate(items):
        if type(item) is np.ndarray and not library.supports(item.dtype):
            items[k] = item.astype(item.dtype.newbyteorder("="))
    return ik.prepare(shape, hand_over(library, tuple(items)), **bounds)


def require(library, *dtypes):
    if not all(map(library.supports, dtypes)):
        pytest.skip(f"{library.name} lacks this dtype")


def attempt(function, *args, **options):
    """The result, or which of the built-in errors was raised."""
    try:
        with quiet():
            return function(*args, **options)
    except ERRORS as error:
        return next(kind for kind in ERRORS if isinstance(error, kind))
    except DeprecationWarning as warning:
        # Early NumPy 2 only warns of a bad index that selects nothing.
        if "Out of bound index" not in str(warning):
            raise
        return IndexError


def check_get(library, x, index, *, prepared=False, fill_value=0, **bounds):
    """`getitem` gives what NumPy gives, or raises what it raises."""
    want = attempt(expected_get, x, index, fill_value, **bounds)
    source = library.put(x)

    def call():
        if prepared:
            selection = prepare_for(library, x.shape, index, **bounds)
            return ik.getitem(source, selection, fill_value=fill_value)
        return ik.getitem(source, hand_over(library, index), fill_value=fill_value, **bounds)

    if isinstance(want, type):
        with pytest.raises(want):
            call()
    else:
        assert_same(library.get(call()), want)
    return want


def check_write(library, x, index, value, op="set", *, prepared=False, **bounds):
    """A write does what NumPy does, or raises what it raises and changes nothing."""
    before = x.copy()
    want = attempt(expected_write, x, index, value, op, **bounds)
    target, value = library.put(x), hand_over(library, value)

    def call():
        with quiet():
            if prepared:
                return write(target, prepare_for(library, x.shape, index, **bounds), value, op)
            return write(target, hand_over(library, index), value, op, **bounds)

    if isinstance(want, type):
        with pytest.raises(want):
            call()
        assert_same(library.get(target), before)
    else:
        assert call() is target
        assert_same(library.get(target), want, op)
    return want


def check_all(library, x, index, **options):
    """Read, assign and add through one index. Returns what NumPy reads, or the error it raises."""
    want = check_get(library, x, index, **options)
    shape = () if isinstance(want, type) else want.shape
    value = (100 + counting(*shape)).astype(x.dtype)
    check_write(library, x.copy(), index, value, **options)
    check_write(library, x.copy(), index, value, "add", **options)
    return want
