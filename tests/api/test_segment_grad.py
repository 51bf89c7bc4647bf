import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import indexkit as ik

from ..cpu.test_guard_pages import guarded
from ..support.segment_reference import (
    DIFFERENTIABLE,
    PADDED,
    gradients,
    graph,
    put,
    reference_grad,
)


def assert_close(actual, expected, tolerance=1e-12):
    for found, wanted in zip(actual, expected, strict=True):
        if wanted is None:
            assert found is None
        else:
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_matches_the_reference(library, op):
    @settings(max_examples=5 if library.is_slow else 40)
    @given(st.integers(0, 12), st.booleans(), st.booleans(), st.integers(0, 2**32))
    def check(edges, gathers, weighted, seed):
        values, ids, gather, weights = graph(edges, 5, 5, (3,), np.float64, seed)
        # Whole numbers bring ties and zeros, and -1 pads both indices.
        values, ids = values.round(), ids - 1
        options = {"gather": gather - 1, "weights": weights.round() if weighted else None}
        if not gathers:
            values, options["gather"] = values[gather], None
        grad = np.random.default_rng(seed).standard_normal((4, 3))
        actual = gradients(library, grad, values, ids, op, **options, **PADDED)
        assert_close(actual, reference_grad(grad, values, ids, op, **options))

    check()


@pytest.mark.parametrize("width", [1, 33, 200])
def test_any_width_and_thread_count_give_the_same_bits(threads, width):
    values, ids, gather, weights = graph(600_000 // (width + 2), 30, 50, (width,))
    grad = graph(1, 50, 1, (width,), seed=1)[0]
    actual = ik.segment_reduce_grad(grad, values, ids, gather=gather, weights=weights)
    expected = reference_grad(grad.astype("f8"), values.astype("f8"), ids, "sum", gather, weights)
    np.testing.assert_array_equal(actual[0], expected[0].astype("f4"), strict=True)
    np.testing.assert_allclose(actual[1], expected[1].astype("f4"), 2e-7, strict=True)
    ik.set_num_threads(1)
    alone = ik.segment_reduce_grad(grad, values, ids, gather=gather, weights=weights)
    np.testing.assert_array_equal(actual[1], alone[1])


@pytest.mark.parametrize(
    ("op", "column", "expected"),
    [
        ("max", [3, -np.inf, 3], [0.5, 0, 0.5]),
        ("min", [1, np.nan, np.nan], [0, 0.5, 0.5]),
        ("logsumexp", [1e300, 1e300, -np.inf], [0.5, 0.5, 0]),
        ("logsumexp", [-np.inf] * 3, [1 / 3] * 3),
        ("prod", [2, 0, 3], [0, 6, 0]),
        ("prod", [0, 0, 3], [0, 0, 0]),
        ("prod", [1e-200, 1e-200, 1e50], [1e-150, 1e-150, 0]),
        ("prod", [1e200, 1e200, 1e-200], [1, 1, np.inf]),
        ("prod", [5e-324, 2, 3], [6, 1.5e-323, 1e-323]),
        ("prod", [-np.inf, 2, 3], [6, -np.inf, -np.inf]),
        ("prod", [np.inf, 0, 3], [0, np.inf, np.nan]),
        ("prod", [np.nan, 2, 3], [6, np.nan, np.nan]),
    ],
)
def test_ties_infinities_and_zeros(library, op, column, expected):
    values = np.repeat(np.float64(column)[:, None], 3, axis=1)
    for_values, for_weights = gradients(
        library, np.ones((1, 3)), values, [0, 0, 0], op, weights=np.ones(3)
    )
    np.testing.assert_allclose(for_values.T, [expected] * 3)
    assert not for_weights[np.equal(expected, 0)].any()


@pytest.mark.parametrize("op", ["scaled_mean", "prod"])
def test_complex_gradients_are_conjugated_as_in_torch(library, op):
    values, ids, gather, weights = graph(9, 4, 3, (2,), np.complex128)
    values[0, 0] = 0
    grad = values[1:] + 1
    actual = gradients(library, grad, values, ids, op, gather=gather, weights=weights)
    assert_close(actual, reference_grad(grad, values, ids, op, gather, weights))


@pytest.mark.parametrize(
    ("values_dtype", "weights_dtype", "expected"),
    [("f2", "f2", ("f2", "f2")), ("i4", "f4", ("f8", "f4")), ("c8", "f4", ("c8", "f4"))],
)
def test_each_gradient_has_its_own_dtype(library, values_dtype, weights_dtype, expected):
    values, weights = np.array([2], values_dtype), np.array([2048, 1, 1], weights_dtype)
    options = {"gather": [0, 0, 0], "weights": weights}
    actual = gradients(library, np.ones(1, np.float32), values, [0, 0, 0], **options)
    assert_close(actual, [np.array([2050], expected[0]), np.full(3, 2, expected[1])])


def test_strided_arguments_and_selections(library):
    values, ids, gather, weights = graph(7, 6, 3, (2, 2), np.float64)
    values, grad = values.transpose(0, 2, 1), values[::-2]
    expected = reference_grad(grad, values, ids, "max", gather, weights)
    segments, rows = ik.prepare((3,), put(library, ids)), ik.prepare((6,), put(library, gather))
    for _ in range(2):
        actual = gradients(library, grad, values, segments, "max", gather=rows, weights=weights)
        assert_close(actual, expected)


@pytest.mark.parametrize(("size", "width"), [(0, 2), (2, 0), (2, 2)])
def test_nothing_flows_when_every_edge_is_dropped(library, size, width):
    grad, values = np.ones((size, width)), np.ones((2, width))
    actual = gradients(library, grad, values, [5, 5], "max", weights=np.ones(2), mode="drop")
    assert_close(actual, [np.zeros((2, width)), np.zeros(2)])


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("side", ["first", "last"])
@pytest.mark.parametrize("width", [1, 3, 33, 65])
def test_no_byte_outside_the_arrays_is_touched(side, width):
    values, ids, gather, weights = graph(40, 3, 3, (width,))
    arrays = values, weights, values[::-1].copy()

    def run(values, weights, grad):
        options = {"gather": gather, "weights": weights}
        result = ik.segment_reduce(values, ids, 3, **options)
        return result, *ik.segment_reduce_grad(grad, values, ids, **options)

    assert_close(run(*[guarded(array, side) for array in arrays]), run(*arrays), 0)


def test_bad_arguments():
    values = np.ones((2, 3))
    with pytest.raises(ValueError, match="got 'argmax'"):
        ik.segment_reduce_grad(values, values, [0, 1], "argmax")
    with pytest.raises(ValueError, match=r"grad has shape \(2, 2\)"):
        ik.segment_reduce_grad(values[:, :2], values, [0, 1])
    with pytest.raises(IndexError, match="index 2"):
        ik.segment_reduce_grad(values, values, [0, 2])
    with pytest.raises(IndexError, match="index 2"):
        ik.segment_reduce_grad(values, values, [0, 1], gather=[2, 0])
