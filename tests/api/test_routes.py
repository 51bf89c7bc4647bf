"""A small call does the same through NumPy as through the kernels."""

import functools
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import indexkit as ik
from indexkit._lowering.ops import UPDATES

from ..support import strategies as some
from ..support.arrays import NUMBERS, counting, random_bits, random_numbers, read_only
from ..support.libraries import NumPy
from ..support.oracle import MODES, OPS, check_write, write
from ..support.processes import run
from ..support.routes import ROUTES, no_kernels, taking
from .test_differential import COMBINED, MOVED, draw_call, draw_value

S, A = np.s_, np.array


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def seen(result):
    """All that a caller can tell of a result, but for which NaN it holds."""
    if isinstance(result, tuple | list):
        return [seen(part) for part in result]
    if not isinstance(result, np.ndarray):
        return result
    contents = result.copy()
    if result.dtype.kind in "fc":
        contents[np.isnan(contents)] = np.nan
    flags = result.flags
    layout = flags.c_contiguous, flags.writeable, flags.owndata
    return type(result), result.shape, result.dtype, layout, contents.tobytes()


def outcome(call, *arguments):
    """The result or the error, the warnings, and what has become of the arguments."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*arguments)
        except Exception as error:
            result = type(error), str(error)
    shares = isinstance(result, np.ndarray) and np.may_share_memory(result, arguments[0])
    return seen(result), shares, {(w.category, str(w.message)) for w in caught}, seen(arguments)


def compare(call, make):
    """`make` gives the arguments afresh for each route."""
    outcomes = []
    for route in ROUTES:
        with taking(route):
            outcomes.append(outcome(call, *make()))
    assert outcomes[0] == outcomes[1]


def restored(x, *others):
    before = x.copy()

    def make():
        x[...] = before
        return x, *others

    return make


def draw_bounds(data):
    return data.draw(some.bounds) if data.draw(st.booleans()) else None


@given(data=st.data(), prepared=some.rarely(4))
def test_reads(data, prepared):
    bounds = draw_bounds(data)
    x, index, _ = draw_call(data, NumPy(), MOVED, random_bits, bounds)

    def call(x, index):
        if prepared:
            return ik.getitem(x, ik.prepare(x.shape, index, **bounds or {}))
        return ik.getitem(x, index, **bounds or {})

    compare(call, lambda: (x, index))


@pytest.mark.parametrize("op", ["set", "add", *slow("mul", "min", "max")])
@given(data=st.data(), prepared=some.rarely(4))
def test_writes(op, data, prepared):
    bounds = draw_bounds(data)
    dtypes, contents = (MOVED, random_bits) if op == "set" else (COMBINED[op], random_numbers)
    x, index, shape = draw_call(data, NumPy(), dtypes, contents, bounds)
    value = draw_value(data, shape, x.dtype, contents)

    def call(x, index, value):
        if prepared:
            return write(x, ik.prepare(x.shape, index, **bounds or {}), value, op)
        return write(x, index, value, op, **bounds or {})

    compare(call, restored(x, index, value))


@pytest.mark.parametrize("op", ["set", *OPS])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_each_dtype_stays_with_numpy(op, dtype):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "c" and op not in ("set", "add"):
        return
    for shape in (9,), (9, 2):
        x = random_numbers(rng, shape, dtype, specials=False)
        value = random_numbers(rng, (30, *shape[1:]), dtype, specials=False)
        with no_kernels():
            check_write(NumPy(), x, rng.integers(-9, 9, 30), value, op)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", ">i2", "U1", "i1,f4"])
@pytest.mark.parametrize("rows", [3, 600])
def test_reads_that_have_a_way_of_their_own(order, dtype, rows):
    x = np.asarray(counting(rows, 40).astype(dtype), order=order)
    few, many = A([39, -40, 7, 7], "i4"), np.arange(-12, 0)
    sparse = counting(rows, 40) % 97 == 0
    pairs = np.ix_([2, -1, 0], many), (many % 3, many), (A([1]), many)
    for index in S[:, few], S[:, many], S[..., few], S[:, few[:0]], sparse, *pairs:
        with no_kernels():
            found = ik.getitem(x, index)
        assert seen(found) == seen(x[index].copy())
    compare(ik.getitem, lambda: (x, S[:, A([0, 40])]))


def on(x, others):
    return x, *others(x)


def overlapping():
    return as_strided(counting(8), (4, 3), (8, 8))


F = np.asfortranarray
CORNERS = {
    "1-d value, 2-d index": lambda: (counting(4), A([[0, 1], [2, 3]]), counting(4)[:2]),
    "Fortran duplicates": lambda: (counting(2), F([[0, 1], [1, 0]]), F([[1, 2], [3, 4]])),
    "reversed duplicates": lambda: (counting(2), A([1, 1, 1])[::-1], counting(3)[::-1]),
    "mask, value is x": lambda: on(counting(4), lambda x: (np.ones(4, bool), x[::-1])),
    "mask overlaps x": lambda: (lambda x: (x[1:], x[:-1], True))(A([True, False, False, False])),
    "slice overlap": lambda: on(counting(8), lambda x: (S[::2], x[:4])),
    "index and value are x": lambda: on(A([1, 2, 0]), lambda x: (x, x)),
    "read-only": lambda: (read_only(counting(3)), [0], 5),
    "x overlaps itself": lambda: (overlapping(), S[[1, 0, 2], ::-1], counting(3, 3)),
    "uint64 x": lambda: (A([2**60 + 1], "u8"), [0], 1),
    "uint64 index": lambda: (counting(3), A([2**64 - 1], "u8"), 1),
    "huge integer": lambda: (counting(3), 2**64 - 1, 1),
    "empty mask of another shape": lambda: (counting(3), np.zeros(0, bool), 1),
    "bad index, nothing selected": lambda: (counting(3, 2), S[[9], 0:0], 1),
    "new axis before an array": lambda: (counting(3), S[None, [0, 1]], 1),
    "listed mask after an ellipsis": lambda: (counting(2, 2, 2), S[..., [[True, False]] * 2], 1),
    "bad index last": lambda: (counting(3), [0, 1, 3], 1),
    "bad shape": lambda: (counting(3), [0, 1], [1, 2, 3]),
    "one element from an array": lambda: (counting(3, 2), S[1, 1], counting(1)),
    "mask, 2-d value": lambda: (counting(3), A([True, True, False]), counting(1, 2)),
    "overflow": lambda: (np.full(2, 3e38, "f4"), [0], np.full(1, 3e38, "f4")),
    "overflowing cast": lambda: (counting(2, dtype="f4"), [0], A([1e300])),
    "NaN as an integer": lambda: (counting(2), [0], A([np.nan])),
    "complex as real": lambda: (counting(2, dtype="f8"), [0], A([1j])),
    "scalar out of range": lambda: (counting(2, dtype="u1"), [0], 300),
    "inexact scalar": lambda: (A([1], "f4"), [0], 2.0**-24 + 2.0**-50),
    "objects": lambda: (counting(3), [0, 1], A([4, None], object)),
}


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("corner", CORNERS)
def test_where_numpy_differs(corner, op):
    compare(lambda *arguments: write(*arguments, op), CORNERS[corner])
    compare(lambda x, index, _: ik.getitem(x, index), CORNERS[corner])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_tie_between_zeros(dtype):
    zeros = A([0.0, -0.0], dtype)
    for op in [
        name for name, row in UPDATES.items() if row.order.name == "FREE" and "f" in row.kinds
    ]:
        compare(ik.accumulate, lambda op=op: (zeros.copy(), [0, 1], -zeros, op))


def spelled_calls(rng):
    """Calls of each spelling, with duplicates, and now and then a negative or a bad index."""
    dtype, shape = rng.choice(["f4", "f8", "i8", "f2"]), [(7,), (5, 4), (4, 3, 20)][rng.integers(3)]
    axis = int(rng.integers(-len(shape), len(shape)))
    low, high = rng.choice([0, 0, 0, -3]), shape[axis] + (rng.random() < 0.1)
    own = tuple(9 if k == axis % len(shape) else n for k, n in enumerate(shape))
    x, value = (random_numbers(rng, extents, dtype, specials=False) for extents in (shape, own))
    line, lines, mask = rng.integers(low, high, 9), rng.integers(low, high, own), x > 0
    rows, points = line % len(x), rng.integers(low, 3, (6, len(shape)))
    for_rows = random_numbers(rng, (9, *shape[1:]), dtype, specials=False)
    return [
        (ik.getitem, x, rows),
        (ik.getitem, x, rows.reshape(3, 3)),
        (ik.getitem, x, tuple(points.T.copy())),
        (ik.getitem, x, mask),
        (ik.setitem, x, rows, for_rows),
        (ik.setitem, x, mask, 2),
        (ik.accumulate, x, rows, for_rows),
        (ik.accumulate, x, rows, for_rows, "max"),
        (lambda x, i: ik.at(x)[i].get(), x, rows.tolist()),
        (lambda x: ik.at(x)[1:].get(), x),
        (lambda x, i, v: ik.at(x)[i].add(v), x, rows, for_rows),
        (lambda x, i, v: ik.at(x)[i].sub(v), x, rows, for_rows),
        (ik.take, x, line),
        (ik.take, x, line, axis, None, "clip"),
        (ik.index_select, x, line, axis),
        (ik.take_along_axis, x, lines, axis),
        (ik.put_along_axis, x, lines, value, axis),
        (ik.gather_nd, x, points),
        (ik.scatter_nd, x, points, 1, "add"),
        (ik.aten.index, x, [rows]),
        (ik.aten.index_select, x, axis, line),
        (ik.aten.index_add, x, axis, line, value),
        (ik.aten.index_copy, x, axis, line, value),
        (ik.aten.index_fill, x, axis, line, 2.5),
        (ik.aten.gather, x, axis, lines),
        (ik.aten.scatter, x, axis, lines, value),
        (ik.aten.scatter_add, x, axis, lines, value),
        (ik.aten.masked_select, x, mask),
        (ik.aten.masked_fill, x, mask, 3),
    ]


def copied(argument):
    return argument.copy() if isinstance(argument, np.ndarray) else argument


def with_tensors(call, follow):
    """The call on tensors, giving arrays: its result, its arguments, and their gradients."""
    torch = pytest.importorskip("torch")

    def convert(argument, leaves):
        if isinstance(argument, tuple | list):
            return type(argument)(convert(part, leaves) for part in argument)
        if not isinstance(argument, np.ndarray):
            return argument
        leaves.append(torch.tensor(argument, requires_grad=follow and argument.dtype.kind == "f"))
        return leaves[-1].clone()

    def run(*arguments):
        leaves = []
        tensors = convert(arguments, leaves)
        result = call(*tensors)
        result = tensors[0] if result is None else result
        if result.requires_grad:
            result.backward(torch.linspace(0.1, 7, result.numel()).reshape(result.shape))
        found = [result, tensors[0], *[leaf.grad for leaf in leaves if leaf.grad is not None]]
        return result.is_contiguous(), [t.detach().contiguous().numpy() for t in found]

    return run


@pytest.mark.parametrize("kind", ["numpy", "tensors", "autograd"])
@pytest.mark.parametrize("seed", [*range(3), *slow(*range(3, 40))])
def test_spellings(seed, kind):
    for call, *arguments in spelled_calls(np.random.default_rng(seed)):
        call = call if kind == "numpy" else with_tensors(call, kind == "autograd")
        compare(call, lambda arguments=arguments: list(map(copied, arguments)))


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("lowest", [0, -50, -51])
@pytest.mark.parametrize("shape", [(400,), (20, 20)])
def test_a_middling_read_of_a_tensors_rows(shape, lowest, follow):
    rng = np.random.default_rng(0)
    x, ids = rng.random((50, 32), np.float32), rng.integers(0, 50, shape)
    ids.flat[7] = lowest
    for read in ik.getitem, functools.partial(ik.take, axis=0):
        compare(with_tensors(read, follow), lambda: (x, ids))
    if not lowest:
        with no_kernels():
            with_tensors(ik.getitem, follow)(x, ids)


@pytest.mark.parametrize("lowest", [0, -32, -33])
@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_a_middling_read_along_a_tensors_lines(dtype, lowest):
    rng = np.random.default_rng(0)
    x, places = rng.random((2000, 32)), rng.integers(0, 32, (2000, 40), dtype)
    places[-1, -1] = lowest
    compare(with_tensors(ik.take_along_axis, False), lambda: (x, places))
    compare(with_tensors(ik.aten.gather, False), lambda: (x, 1, places))


@pytest.mark.parametrize("last", [0, -1, 50])
def test_a_middling_sum_into_a_tensors_rows_under_autograd(last):
    rng = np.random.default_rng(0)
    x, rows = rng.random((50, 32), np.float32), rng.normal(size=(4000, 32)).astype(np.float32)
    ids = np.append(rng.integers(0, 50, 3999), last)
    compare(with_tensors(ik.accumulate, True), lambda: (x, ids, rows))
    compare(with_tensors(ik.aten.index_add, True), lambda: (x, 0, ids, rows))
    compare(with_tensors(ik.aten.index_add_, True), lambda: (x.T, 1, ids, rows.T))


@pytest.mark.parametrize("op", ["sum", "prod", "mean", "min", "max"])
@pytest.mark.parametrize("dtype", ["f4", *slow("f8", "f2", "i2", "?")])
def test_segments(op, dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        values = random_numbers(rng, [(12,), (12, 3)][rng.integers(2)], dtype)
        stray = rng.random() < 0.3
        options = {
            "op": op,
            "mode": rng.choice(MODES).item(),
            "wrap_negative_indices": rng.random() < 0.7,
        }
        if rng.random() < 0.4:
            options["weights"] = random_numbers(rng, (12,), dtype)
        if rng.random() < 0.4:
            options["gather"] = rng.integers(-2 * stray, 12 + stray, 12)
        if rng.random() < 0.3:
            options["offsets"] = np.sort(rng.integers(0, 13 + stray, 5))
        else:
            options["segment_ids"] = rng.integers(-2 * stray, 5 + stray, 12)
            options["num_segments"] = [5, 5, None][rng.integers(3)]
        compare(functools.partial(ik.segment_reduce, **options), lambda values=values: [values])


@pytest.mark.parametrize("op", ["sum", "mean", *slow("prod", "min", "max", "count")])
def test_segments_with_the_other_arguments(op):
    rng = np.random.default_rng(0)
    for _ in range(40):
        values = random_numbers(rng, (12, 2, 3)[: rng.integers(1, 4)], "f4")
        axis, stray = int(rng.integers(values.ndim)), rng.random() < 0.3
        options = {"mode": rng.choice(MODES).item(), "skipna": rng.random() < 0.5, "axis": axis}
        if rng.random() < 0.5:
            options["fill_value"] = -7
        if rng.random() < 0.3:
            options["weights"] = random_numbers(rng, values.shape[: rng.integers(1, 3)], "f4")
        if rng.random() < 0.3:
            options["gather"] = rng.integers(-2 * stray, 12 + stray, 12)
        if rng.random() < 0.3:
            options["offsets"] = np.sort(rng.integers(0, 13, 10)).astype("u4")
        else:
            options["segment_ids"] = tuple(rng.integers(-2 * stray, 9 + stray, 12))
        call = functools.partial(ik.segment_reduce, num_segments=9, op=op, **options)
        compare(call, lambda values=values, axis=axis: [np.moveaxis(values, 0, axis)])


@pytest.mark.parametrize("op", sorted(UPDATES.keys() - OPS))
def test_each_other_op_has_the_route(op):
    rng, dtype = np.random.default_rng(0), "f4" if "f" in UPDATES[op].kinds else "i4"
    x, value = random_numbers(rng, (9,), dtype), random_numbers(rng, (200,), dtype)
    index = rng.integers(-9, 9, 200)
    compare(ik.accumulate, lambda: (x.copy(), index, value, op))
    with no_kernels():
        ik.accumulate(x, index, 3, op)


def test_at_subtracts(route):
    assert ik.at(A([5, 5]))[[0, 0]].sub(2).tolist() == [1, 5]


@pytest.mark.parametrize("ids", [[2, 0, 2], [2, -1, 2], [[2], [0], [2]]], ids=str)
def test_bincount(ids):
    for weights in None, A([0.1, 0.2, 0.3], "f4"), [1, 2, 3], A([1.0]), A([1j, 0, 0]):
        for minlength in 0, 5, -1:
            compare(ik.bincount, lambda w=weights, n=minlength: (A(ids), w, n))


@pytest.mark.parametrize("index", [S[:, 0], S[:, [0]], S[None, 0], S[..., [True, False]]], ids=str)
@pytest.mark.parametrize("extra", [1, 2, 3])
def test_an_update_refuses_a_value_with_too_many_axes(route, index, extra):
    x = np.zeros((2, 2))
    with pytest.raises(ValueError, match="broadcast"):
        ik.accumulate(x, index, np.ones((1,) * extra + x[index].shape))
    assert not x.any()


def test_the_gaps_of_a_record_are_left_alone(route):
    x = np.ones(3, "i4,i4,i4")
    ik.setitem(x[["f0", "f2"]], [0, 2], np.zeros(2, x.dtype)[["f0", "f2"]])
    assert x.tolist() == [(0, 1, 0), (1, 1, 1), (0, 1, 0)]


def test_the_callers_error_state_does_not_reach_an_update(route):
    with np.errstate(all="raise"):
        assert ik.accumulate(np.full(1, 1e308), [0], 1e308)[0] == np.inf


SMALL_SCRIPT = """
    import contextlib, sys
    import numpy as np
    import indexkit as ik

    x, index = np.zeros((50, 3)), np.arange(100) % 50
    ik.setitem(x, index, ik.getitem(x, np.s_[index, ::-1]) + 1)
    ik.setitem(x, x > 5, 0)
    ik.accumulate(x, ([0, 0], [1, 1]), 2, "max")
    rows, ones = ik.prepare((50,), index, mode="drop"), np.ones(100)
    ik.accumulate(ones[:50].copy(), rows, 1)
    ik.getitem(x, [0, 77], mode="drop", fill_value=3, out=np.empty((2, 3)))
    ik.at(x)[x > 0].mul(2), ik.take(x, [[1], [999]], mode="wrap"), ik.gather_nd(x, [[1, 2]])
    ik.getitem_grad(ones, index, (50,)), ik.aten.index_add(x, 0, index, x[index], alpha=2)
    ik.segment_reduce(x, rows, 50, "average", gather=index, weights=ones)
    ik.segment_reduce(ones, index), ik.bincount(index, ones)
    ik.segment_reduce(x.T, offsets=[0, 9, 9], axis=1, fill_value=-1, skipna=True)
    ik.segment_reduce(x, np.ones(x.shape, "u1"), out=np.empty(2)), ik.bincount(index > 3)
    with contextlib.suppress(IndexError):
        ik.setitem(x, [50], 1)
    print(x.sum(), "numba" in sys.modules)
"""


def test_small_calls_never_import_numba():
    assert run(SMALL_SCRIPT, INDEXKIT_ALWAYS_KERNELS=None) == "151.0 False"


@pytest.mark.slow
def test_the_variable_turns_the_route_off():
    assert run(SMALL_SCRIPT, INDEXKIT_ALWAYS_KERNELS=1) == "151.0 True"


def test_a_median_of_many_axes(route):
    values = np.array([1.0, 4.0]).reshape((2,) + (1,) * 40)
    assert ik.segment_reduce(values, A([0, 0]), 1, "median").item() == 2.5


def test_a_vast_operand_is_not_copied_to_be_refused_or_passed_over(route):
    vast, ids = np.broadcast_to(0, (1, 2**40)), A([0, 1])
    assert ik.getitem(np.ones((4, 4)), (np.zeros((0, 1), int), vast)).shape == (0, 2**40)
    with pytest.raises(ValueError, match="weights has shape"):
        ik.bincount(ids, vast[0])
