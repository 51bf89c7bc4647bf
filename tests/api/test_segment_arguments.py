"""Each argument of `segment_reduce` and its gradient, against the plain call on prepared inputs."""

import numpy as np
import pytest

import indexkit as ik

from ..support.segment_reference import (
    DIFFERENTIABLE,
    OPS,
    PADDED,
    assert_matches,
    gradients,
    graph,
    put,
    reduced,
    reference,
    reference_grad,
)

OFFSETS = np.array([1, 1, 4, 5, 5, 9])
# The same segments for ten edges.
IDS = np.array([-1, 1, 1, 1, 2, 4, 4, 4, 4, -1])


def assert_close(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        if wanted is not None:
            np.testing.assert_allclose(found, wanted, 1e-11, 1e-11, strict=True)


@pytest.mark.parametrize("op", OPS)
def test_offsets_are_sorted_ids(library, op):
    values, _, gather, _ = graph(10, 10, 5, (3,), np.float64)
    gather[2] = -1
    for options in {}, {"gather": gather}, {"gather": abs(gather), "fill_value": 7}:
        actual = reduced(library, values, None, None, op, offsets=OFFSETS, **options, **PADDED)
        assert_matches(actual, reference(values, IDS, 5, op, **options), op)
    if op in DIFFERENTIABLE:
        actual = gradients(library, values[:5], values, None, op, offsets=OFFSETS)
        assert_close(actual, reference_grad(values[:5], values, IDS, op))


@pytest.mark.parametrize("offsets", [[0, 1, 3], np.uint8([0, 1, 3]), np.array([0, 1, 3], ">i4")])
def test_offsets_of_any_kind(offsets):
    assert ik.segment_reduce([1, 2, 4], offsets=offsets).tolist() == [1, 6]
    assert ik.segment_reduce([1, 2, 4], offsets=offsets[2:]).tolist() == []


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"offsets": [0, 2, 1]}, ValueError, r"offsets\[1\] is 2 and the next 1"),
        ({"offsets": np.uint64([0, 2**63, 3])}, ValueError, "must not decrease"),
        ({"offsets": [0, 1, 4]}, ValueError, "within the 3 edges"),
        ({"offsets": [-1, 1, 3]}, ValueError, "within the 3 edges"),
        ({"gather": [0, 0]}, ValueError, "within the 2 edges"),
        ({"offsets": []}, ValueError, "at least one entry"),
        ({"offsets": [[0, 1, 3]]}, ValueError, "one axis"),
        ({"offsets": [0.0, 1.0, 3.0]}, TypeError, "integers"),
        ({"offsets": None}, TypeError, "either segment_ids or offsets"),
        ({"segment_ids": [0, 0, 1]}, TypeError, "either segment_ids or offsets"),
        ({"num_segments": 3}, ValueError, "describes 2 segments, not 3"),
        ({"gather": [0, 1, 3]}, IndexError, "index 3"),
        ({"offsets": None, "segment_ids": [0, 1, 2], "num_segments": 2}, IndexError, "index 2"),
        ({"offsets": None, "segment_ids": [0, 1, -1]}, IndexError, "index -1"),
        ({"axis": 1}, np.exceptions.AxisError, "axis 1"),
        ({"mode": "fill"}, ValueError, "mode must be"),
        ({"weights": np.ones((3, 2))}, ValueError, "weights has shape"),
        ({"acc_dtype": np.float32}, TypeError, "cannot hold"),
        ({"ddof": "1"}, TypeError, "ddof"),
        ({"offsets": [0, 3]}, ValueError, "out has shape"),
        ({"op": "argmax"}, TypeError, "out has dtype"),
    ],
)
def test_an_error_names_its_cause_and_leaves_out_alone(change, error, message):
    out = np.full(2, 7.0)
    with pytest.raises(error, match=message):
        ik.segment_reduce(np.ones(3), **{"offsets": [0, 1, 3], "out": out} | change)
    assert out.tolist() == [7, 7]


def test_the_number_of_segments_is_inferred(library):
    values = np.float32([1, 2, 4])
    assert reduced(library, values, np.uint8([2, 0, 2]), None).tolist() == [2, 0, 5]
    assert reduced(library, values, np.array([1, -1, 1]), None, mode="drop").tolist() == [0, 5]
    assert reduced(library, values, np.array([-2, -1, -1]), None, mode="drop").tolist() == []
    assert reduced(library, values[:0], [], None).tolist() == []
    prepared = ik.prepare((3,), put(library, np.array([0, -2, 0])))
    assert reduced(library, values, prepared, None, wrap_negative_indices=True).tolist() == [
        5,
        2,
        0,
    ]
    for mode in "raise", "wrap", "clip":
        with pytest.raises(IndexError, match="index -1"):
            reduced(library, values, np.array([1, -1, 1]), None, mode=mode)
    wrapped = reduced(library, values, [0, 0], None, gather=[-1, 0], wrap_negative_indices=True)
    assert wrapped.tolist() == [5]


@pytest.mark.parametrize("largest", [2**50, 2**62, 2**63 - 1, 2**64 - 1])
def test_an_inferred_size_that_cannot_be_had_is_refused(largest):
    with pytest.raises((MemoryError, ValueError)):
        ik.segment_reduce([1.0], np.uint64([largest]))


@pytest.mark.parametrize("vast", [2**63 + 1, -(10**400)], ids=["2**63 + 1", "-10**400"])
def test_an_id_beyond_64_bits_is_named(vast):
    with pytest.raises(IndexError, match=f"index {vast} is out of bounds"):
        ik.segment_reduce([1.0, 2.0], [-1, vast], 3)


@pytest.mark.parametrize("op", ["sum", "scaled_mean", "argmax"])
@pytest.mark.parametrize("axis", [1, -1])
def test_an_axis_is_as_if_moved_first(library, op, axis):
    values, _, gather, weights = graph(10, 10, 5, (2, 3), np.float64)
    moved = np.ascontiguousarray(np.moveaxis(values, 0, axis))
    shuffled = IDS[gather]
    for options in {}, {"gather": gather, "weights": weights}:
        for ids, offsets in (shuffled, None), (None, OFFSETS):
            plain = IDS if ids is None else ids
            given = {"offsets": offsets, "axis": axis, **options, **PADDED}
            actual = reduced(library, moved, ids, 5, op, **given)
            assert actual.flags.c_contiguous
            expected = reference(values, plain, 5, op, **options)
            assert_matches(np.moveaxis(actual, axis, 0), expected)
            if op in DIFFERENTIABLE:
                of_values, of_weights = gradients(library, actual, moved, ids, op, **given)
                wanted = reference_grad(expected, values, plain, op, **options)
                assert_close((np.moveaxis(of_values, axis, 0), of_weights), wanted)


def test_a_selection_for_the_result_s_shape_along_an_axis():
    values = np.arange(6.0).reshape(2, 3)
    for index in np.s_[:, [1, 0, 1]], np.s_[..., [1, 0, 1]]:
        actual = ik.segment_reduce(values, ik.prepare((2, 2), index), axis=1)
        assert actual.tolist() == [[1, 2], [4, 8]]


@pytest.mark.parametrize("order", ["C", "F"])
def test_ids_with_several_axes(library, order):
    values, ids, gather, weights = graph(6, 6, 3, (2,), np.float64)
    labels, factors, rows = [np.array(a.reshape(2, 3), order=order) for a in (ids, weights, gather)]
    image = np.array(values.T.reshape(2, 2, 3), order=order)
    expected = reference(values, ids, 3, weights=weights)
    for index in labels, ik.prepare((3,), put(library, labels)):
        assert_matches(reduced(library, image, index, 3, axis=1, weights=factors), expected.T)
    of_values, of_weights = gradients(library, expected.T, image, labels, axis=1, weights=factors)
    wanted = reference_grad(expected, values, ids, weights=weights)
    assert_close((of_values, of_weights), (wanted[0].T.reshape(2, 2, 3), wanted[1].reshape(2, 3)))
    actual = reduced(library, values, labels, 3, "argmax", gather=rows)
    assert_matches(actual, reference(values, ids, 3, "argmax", gather))


@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize(
    ("features", "heads"), [((2, 3), (2,)), ((6, 3), (6, 3)), ((2, 3), (1, 3))]
)
def test_weights_for_each_head(library, op, features, heads):
    values, ids, gather, _ = graph(10, 4, 3, features, np.float64)
    weights = graph(1, 10, 1, heads, np.float64, seed=1)[0]
    factors = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
    terms, options = values[gather] * factors, {"gather": gather, "weights": weights}
    expected = reference(terms, ids, 3, op)
    assert_matches(reduced(library, values, ids, 3, op, **options), expected)

    slopes, of_values = reference_grad(expected, terms, ids, op)[0], np.zeros_like(values)
    np.add.at(of_values, gather, slopes * factors)
    shared = tuple(axis for axis, extent in enumerate(factors.shape) if extent == 1)
    of_weights = (slopes * values[gather]).sum(shared).reshape(weights.shape)
    assert_close(gradients(library, expected, values, ids, op, **options), (of_values, of_weights))


@pytest.mark.parametrize("op", OPS)
def test_skipna_drops_each_nan_from_its_own_column(library, op):
    values, ids, _, _ = graph(12, 12, 3, (3,), np.float64)
    values[ids == 1, 0] = values[::3, 1] = np.nan
    kept = np.where(np.isnan(values), -1, ids[:, None])
    keeps_identity = op in ("sum", "prod") or op not in DIFFERENTIABLE
    for fill_value in None, 5:
        default = None if keeps_identity else np.nan
        columns = [
            reference(values[:, k], kept[:, k], 4, op, fill_value=fill_value or default)
            for k in range(3)
        ]
        actual = reduced(library, values, ids, 4, op, skipna=True, fill_value=fill_value)
        assert_matches(actual, np.stack(columns, 1), op)
    if op in DIFFERENTIABLE:
        grad = np.arange(12.0).reshape(4, 3)
        columns = [reference_grad(grad[:, k], values[:, k], kept[:, k], op)[0] for k in range(3)]
        actual = gradients(library, grad, values, ids, op, skipna=True)
        assert_close(actual, (np.stack(columns, 1), None))


def test_a_skipped_term_gives_neither_factor_a_gradient(library):
    values, weights = np.array([np.nan, 2, 3]), np.array([1, 5, np.nan, 7])
    options = {"gather": [0, 1, 1, 2], "weights": weights, "skipna": True}
    assert reduced(library, values, [0] * 4, 1, "scaled_mean", **options).tolist() == [15.5]
    actual = gradients(library, np.ones(1), values, [0] * 4, "scaled_mean", **options)
    assert_close(actual, ([0, 2.5, 3.5], [0, 1, 0, 1.5]))


def test_out_may_have_any_layout_and_overlap(library):
    values = np.float32([[1, 2], [3, 4], [5, 6]])
    for op, expected in ("sum", [[3, 4], [6, 8]]), ("mean", [[3, 4], [3, 4]]):
        for out in np.zeros((2, 2), "f4"), np.zeros((2, 4), "f4", order="F")[::-1, ::2]:
            out = library.put(out)
            assert ik.segment_reduce(library.put(values), [1, 0, 1], op=op, out=out) is out
            assert library.get(out).tolist() == expected
    swapped = np.zeros((2, 2), ">f4")
    assert ik.segment_reduce(values, [1, 0, 1], out=swapped).tolist() == [[3, 4], [6, 8]]
    assert ik.segment_reduce(values, [1, 0, 1], out=values[:2]).tolist() == [[3, 4], [6, 8]]
    offsets = np.array([0, 2, 3])
    assert ik.segment_reduce([5, 6, 7], offsets=offsets, out=offsets[1:]).tolist() == [11, 7]


def test_acc_dtype_lowers_the_precision_of_a_float_sum_alone(library):
    values, ids = np.float32([2**24, 1, 1]), [0] * 3
    assert_matches(reduced(library, values, ids, 1), np.float32([2**24 + 2]))
    assert_matches(reduced(library, values, ids, 1, acc_dtype="f4"), np.float32([2**24]))
    assert_matches(reduced(library, values, ids, 1, "mean", acc_dtype="f4"), np.float32([5592406]))
    for acc_dtype in "i1", "i4", "f4", "c8":
        assert_matches(
            reduced(library, np.int8([100] * 3), ids, 1, acc_dtype=acc_dtype), np.int64([300])
        )
    large = np.int64([2**53, 1, 0])
    assert_matches(reduced(library, large, ids, 1, acc_dtype="f8"), np.int64([2**53 + 1]))


def test_a_mean_and_its_gradient_work_in_double_precision(library):
    values = np.float32([2**24, 1, 1, 1, 1, 1, 1, 2])
    assert_matches(reduced(library, values, [0] * 8, 1, "mean"), np.float32([2**21 + 1]))
    options = {"gather": [0] * 8, "weights": values}
    of_values, _ = gradients(library, values[1:2], values[:1], [0] * 8, "scaled_mean", **options)
    assert_matches(of_values, np.float32([2**21 + 1]))


@pytest.mark.slow
def test_long_means_and_logsumexps_are_right():
    from numba import njit

    count = 2**24 + 2**20
    values = 288 + 10 * np.random.default_rng(0).standard_normal(count, np.float32)
    ids, expected = np.zeros(count, np.int8), np.float32(values.mean(dtype="f8"))
    assert ik.segment_reduce(values, ids, 1, "mean") == expected
    assert njit(lambda v, i: ik.segment_reduce(v, i, 1, "mean"))(values, ids) == expected
    assert ik.segment_reduce(0 * values, ids, 1, "logsumexp") == np.float32(np.log(count))
    assert (ik.segment_reduce_grad([1], values, ids, "mean")[0] == np.float32(1 / count)).all()


@pytest.mark.parametrize("form", [list, np.array])
def test_bincount_refuses_the_id_that_corrupts_numpys_heap(route, form):
    with pytest.raises(ValueError, match="too large"):
        ik.bincount(form([1, 2**63 - 1]))


@pytest.mark.parametrize("call", [ik.segment_reduce, ik.segment_softmax])
def test_keys_that_are_not_ids_get_advice(route, call):
    for keys in ["a", "b"], np.array([0.0, np.nan]):
        with pytest.raises(IndexError, match=r"segment_ids must hold integers.*factorize"):
            call([1.0, 2.0], keys)
    with pytest.raises(IndexError, match='mode="drop"'):
        call([1.0, 2.0], [1, -1])


@pytest.mark.slow
def test_njit_refuses_what_python_refuses():
    from numba import TypingError, njit

    ids = np.zeros(2, int)
    for call, argument, message in [
        (lambda i, a: ik.segment_reduce(i, i, out=a), np.broadcast_to(0, 1), "out is read-only"),
        (lambda i, a: ik.segment_reduce(i, i, ddof=a), None, "ddof must be a real number"),
        (lambda i, a: ik.segment_reduce(i, i, fill_value=a), 1j, "fill_value must be a real"),
        (lambda i, a: ik.bincount(i, minlength=a), 2.5, "minlength must be an integer"),
    ]:
        with pytest.raises(TypingError, match=message):
            njit(call)(ids, argument)
    filled = njit(lambda i, a: ik.segment_reduce(i, i, 2, fill_value=a))
    assert filled(ids, 7.0).tolist() == [0, 7]
    with pytest.raises(ValueError, match="cannot hold fill_value nan"):
        filled(ids, np.nan)
