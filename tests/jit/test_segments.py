"""The segment calls inside a user's own @njit function, against the same calls outside."""

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

import indexkit as ik
from indexkit._numerics.reductions import REDUCTIONS
from indexkit._numerics.rules import Weights

from ..support.memory import peak_bytes
from ..support.segment_reference import graph

ROWS = [row for row in REDUCTIONS.values() if not row.between]


def rows(chosen, quick):
    return [pytest.param(r, marks=() if r.name == quick else pytest.mark.slow) for r in chosen]


def agrees(compiled, *arguments):
    """To the bit, but for those of a NaN."""
    found, expected = compiled(*arguments), compiled.py_func(*arguments)
    pairs = zip(found, expected, strict=True) if type(found) is tuple else [(found, expected)]
    for own, other in pairs:
        np.testing.assert_array_equal(own, other, strict=True)
        if own is not None and own.dtype.kind == "f":
            assert (np.signbit(own) == np.signbit(other))[own == own].all()


@pytest.mark.parametrize("row", rows(ROWS, "average"), ids=repr)
def test_every_op_with_gather_weights_and_dropped_edges(row):
    op = row.name

    @njit
    def call(values, ids, gather, weights):
        return ik.segment_reduce(values, ids, 9, op, gather=gather, weights=weights, mode="drop")

    values, ids, gather, weights = graph(30, 7, 9)
    values[2] = np.nan
    agrees(
        call, values, ids - 1, gather - 1, None if row.weights is Weights.REFUSED else weights**2
    )


@pytest.mark.parametrize("row", rows(ROWS, "std"), ids=repr)
def test_every_op_with_offsets_an_axis_and_skipna(row):
    op = row.name

    @njit
    def call(values, offsets):
        return ik.segment_reduce(values, offsets=offsets, op=op, axis=-1, skipna=True, ddof=1)

    values = graph(1, 3, 1, (12,))[0]
    values[0, 1:4] = np.nan
    agrees(call, values, np.int32([1, 1, 5, 6, 11]))
    for bad in [0, 3, 2], [0, 13], [-1, 2], [13], []:
        with pytest.raises(ValueError, match="offsets"):
            call(values, np.int32(bad))


@pytest.mark.parametrize("row", rows([r for r in ROWS if r.slope], "max"), ids=repr)
def test_every_gradient(row):
    op = row.name

    @njit
    def call(grad, values, ids, gather, weights):
        return ik.segment_reduce_grad(
            grad, values, ids, op, gather=gather, weights=weights, skipna=True, mode="drop"
        )

    values, ids, gather, weights = graph(30, 7, 9, ())
    values[2], weights = np.nan, None if row.weights is Weights.REFUSED else weights**2
    agrees(call, np.arange(9, dtype="f4"), values, ids - 1, gather - 1, weights)


@pytest.mark.slow
@pytest.mark.parametrize("gathers", [False, True])
def test_gradients_by_offsets_along_an_axis(gathers):
    @njit
    def call(grad, values, offsets, gather, weights):
        return ik.segment_reduce_grad(
            grad, values, op="average", offsets=offsets, axis=1, gather=gather, weights=weights
        )

    rng = np.random.default_rng(0)
    grad, values, weights = rng.random((2, 3, 9)), rng.random((2, 12, 9)), rng.random((12, 2))
    others = np.array([1, 1, 5, 11]), rng.integers(0, 12, 12) if gathers else None, weights
    found, expected = call(grad, values, *others), call.py_func(grad, values, *others)
    np.testing.assert_array_equal(found[0], expected[0], strict=True)
    np.testing.assert_allclose(found[1], expected[1], 1e-9, 1e-14, strict=True)
    with pytest.raises(ValueError, match=r"grad has shape \(2, 2, 9\)"):
        call(grad[:, :2].copy(), values, *others)


@pytest.mark.parametrize(
    "op",
    ["sum", *[pytest.param(op, marks=pytest.mark.slow) for op in ("var", "logsumexp", "prod")]],
)
def test_long_sums_take_the_same_blocks(op):
    by_ids = njit(lambda values, ids: ik.segment_reduce(values, ids, 5, op))
    by_runs = njit(lambda values, offsets: ik.segment_reduce(values, offsets=offsets, op=op))
    rng, edges = np.random.default_rng(0), 300_000
    for width in 2, 8:
        values = rng.normal(1, 1e-3, (edges, width))
        agrees(by_ids, values, rng.integers(0, 4, edges))
        agrees(by_runs, values, np.array([3, 3, 70_000, 77_824, 250_000, edges - 1]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "c8"])
def test_other_dtypes(dtype):
    @njit
    def call(values, ids):
        return ik.segment_reduce(values, ids), ik.segment_reduce(values, ids, 3, "last")

    agrees(call, (np.arange(300) % 200).astype(dtype), np.arange(300) % 3 == 0)


def test_any_width_and_layout():
    @njit("(f4[:, :, :], i8[:], f4[:])")
    def call(values, ids, weights):
        return ik.segment_reduce(values, ids, 5, weights=weights, fill_value=-1.0)

    for width in 0, 1, 3, 32, 100:
        values, ids, _, weights = graph(40, 40, 4, (2, width))
        for view in values[::-1, :1], values[::-1], values[:, :, ::-2], values[:, ::-1]:
            agrees(call, view, ids, weights)
        agrees(call, values, ids, weights[:1])


@pytest.mark.parametrize("mode", ["wrap", pytest.param("clip", marks=pytest.mark.slow)])
def test_modes_on_extreme_indices(mode):
    @njit
    def call(values, ids, gather, wrap):
        return ik.segment_reduce(
            values, ids, 3, gather=gather, mode=mode, wrap_negative_indices=wrap
        )

    values = np.float32([1, 10, 100, 1000, 10000])
    ids, gather = np.int8([-128, -3, -1, 3, 127]), np.uint64([2**64 - 1, 2**63, 5, 4, 1])
    for wrap in False, True:
        agrees(call, values, ids, gather, wrap)
    with pytest.raises(IndexError, match="size 0"):
        call(values[:0], ids, gather, True)


def test_arguments_are_bound_as_outside():
    @njit
    def call(values, ids):
        return ik.segment_reduce(ddof=1, q=None, op="var", segment_ids=ids, values=values)

    agrees(call, np.arange(5.0), np.array([0, 1, 0, 1, 1]))
    with pytest.raises(TypingError, match="too many positional arguments"):
        njit(lambda values, ids: ik.segment_softmax(values, None, None, ids))(
            np.ones(2), np.arange(2)
        )


def test_bad_arguments_raise():
    @njit
    def call(ids, size, gather, weights):
        return ik.segment_reduce(np.arange(2.0), ids, size, "var", gather=gather, weights=weights)

    good, ones = np.array([0, 1]), np.ones(2)
    agrees(call, good, 3, good, ones)
    agrees(call, good[:0], 0, good[:0], ones[:0])
    for arguments, kind, message in [
        ((good + 2, 3, good, ones), IndexError, "index 3 is out of bounds for axis 0 with size 3$"),
        ((good - 1, 3, good, ones), IndexError, 'index -1 .* size 3; mode="drop" skips'),
        ((good, 3, good + 1, ones), IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        ((good, 3, good[:1], ones), ValueError, "gather"),
        ((good, 3, good, np.ones(3)), ValueError, r"weights has shape \(3,\)"),
        ((good, 3, good, -ones), ValueError, "frequencies"),
        ((good, -1, good, ones), ValueError, "num_segments"),
        ((good, 2**62, good, ones), ValueError, "too big"),
    ]:
        with pytest.raises(kind, match=message):
            call(*arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v, i, text: ik.segment_reduce(v, [0, 1], 2), "segment_ids must be a 1-d array"),
        (lambda v, i, text: ik.segment_reduce(v, v, 2), "segment_ids must hold integers"),
        (lambda v, i, text: ik.segment_reduce(v, i.reshape(1, 2), 2), "must be a 1-d array"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2.0), "num_segments must be an integer"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2, text), "one constant string"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2, ("min", "max")), "one constant string"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2, "sub"), "op must be one of"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2, "median"), "no medians or quantiles"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2, weights=2.0), "weights must be an array"),
        (lambda v, i, text: ik.segment_reduce(v, i, 2, "mean", weights=v), "takes no weights"),
        (lambda v, i, text: ik.segment_reduce(v * 1j, i, 2, "max"), "no order"),
        (lambda v, i, text: ik.segment_reduce(v, i, offsets=i), "either segment_ids or offsets"),
        (lambda v, i, text: ik.segment_reduce(v, i, acc_dtype="f8"), "acc_dtype must be a type"),
        (lambda v, i, text: ik.segment_reduce_grad(v, v, i, "count"), "for a gradient, op must"),
    ],
)
def test_anything_else_is_a_typing_error(call, message):
    with pytest.raises(TypingError, match=message):
        njit(call)(np.ones(2), np.arange(2), "sum")


@pytest.mark.slow
def test_an_inferred_size_heads_out_and_acc_dtype():
    @njit
    def call(values, ids, weights, out):
        return ik.segment_reduce(
            values, ids, op=np.add, weights=weights, out=out, acc_dtype=np.float32, mode="wrap"
        )

    values, ids, _, _ = graph(30, 30, 4, (2, 5))
    weights, out = values[:, :, 0], np.zeros((4, 2, 5), np.float32)
    assert call(values, ids, weights, out) is out
    expected = call.py_func(values, ids, weights, None)
    with pytest.raises(IndexError, match="index -1"):
        call(values, np.where(ids == 0, -1, ids), weights, out)
    with pytest.raises(ValueError, match="weights has shape"):
        call(values, ids, values[:, 0, ::2], out)
    with pytest.raises(ValueError, match="out has shape"):
        call(values, ids + 1, weights, out)
    np.testing.assert_array_equal(out, expected, strict=True)


@pytest.mark.slow
def test_softmax():
    by_ids = njit(lambda values, ids: ik.segment_softmax(values, ids, axis=1, mode="drop"))
    by_runs = njit(lambda values, offsets: ik.segment_softmax(values, offsets=offsets))
    values, ids, _, _ = graph(12, 2, 4, (12,))
    values[0, ids == 1] = -np.inf
    agrees(by_ids, values, ids - 1)
    agrees(by_runs, np.arange(200_000) % 7, np.array([1, 1, 5, 199_999]))
    rng = np.random.default_rng(0)
    scores, sparse_ids = rng.normal(size=(1, 200_000)), rng.integers(0, 3, 200_000) * 10**6
    agrees(by_ids, scores, sparse_ids)

    peak = peak_bytes(lambda: by_runs(np.arange(200_000), np.array([0, 200_000])))
    assert peak < 2.5 * 8 * 200_000  # the values and the result


@pytest.mark.slow
def test_bincount():
    call = njit(lambda x, weights, least: (ik.bincount(x), ik.bincount(x, weights, least)))
    rng = np.random.default_rng(0)
    x, weights = rng.integers(0, 5, 300_000), rng.random(300_000)
    agrees(call, x, weights, 9)
    assert [a.dtype for a in call(x[:0], weights[:0], 0)] == [np.int64, np.float64]
    for bad in (x - 1, weights, 0), (x, weights[1:], 0), (x, weights, -1):
        with pytest.raises(ValueError, match=r"negative|weights has"):
            call(*bad)
    for largest in 2**62, 2**63 - 1:
        with pytest.raises(ValueError, match="too big"):
            call(np.array([largest]), weights[:1], 0)
