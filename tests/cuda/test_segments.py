"""The CUDA segment kernels: they give the CPU's bits, and they compile for a card."""

import re

import numpy as np
import pytest

import indexkit as ik

from ..support.mock_card import mock_card, needs_numba_cuda
from ..support.segment_reference import DIFFERENTIABLE, OPS, STATISTICS, gradients, graph, reduced


@pytest.fixture
def long_group(request):
    """More edges than one thread walks, and than a block stages at once."""
    device = request.config.getoption("--device")
    if device == "cpu":
        pytest.skip("runs with --device softcard or --device cuda")
    return 5000


def uneven_graph(long_group, width, dtype):
    """Segment 1 and row 2 are long, the rest are short, and the last of each is empty."""
    values, ids, gather, weights = graph(long_group + 5, 5, 4, (width,), dtype)
    ids[3:-2], gather[:long_group] = 1, 2
    values = np.concatenate([values, values[:1]])
    return values, ids, {"gather": gather, "weights": 1 + weights.round(1) / 100}


@pytest.mark.parametrize(("width", "dtype"), [(4, np.float32), (5, np.float64)])
@pytest.mark.parametrize("op", OPS)
def test_long_and_short_segments_have_the_cpu_s_bits(library, long_group, op, width, dtype):
    values, ids, options = uneven_graph(long_group, width, dtype)
    expected = ik.segment_reduce(values, ids, 5, op, **options)
    actual = reduced(library, values, ids, 5, op, **options)
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("width", [1, 8, 5])
@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_gradients_have_the_cpu_s_bits(library, long_group, op, width):
    values, ids, options = uneven_graph(long_group, width, np.float32)
    values[2] = 1 + values[2] / 1000  # so that a long product stays finite
    expected = ik.segment_reduce_grad(values[:5], values, ids, op, **options)
    actual = gradients(library, values[:5], values, ids, op, **options)
    np.testing.assert_array_equal(actual[0], expected[0], strict=True)
    # The engines add up a dot product in different orders.
    np.testing.assert_allclose(actual[1], expected[1], atol=1e-5 * np.abs(expected[1]).max())


@pytest.mark.parametrize("op", ["sum", ("sum", "var"), "logsumexp"])
def test_blocks_have_the_cpu_s_bits(monkeypatch, library, long_group, op):
    monkeypatch.setattr("indexkit._frontend.segments._FEWEST_IN_BLOCK", 2 * long_group // 3)
    monkeypatch.setattr("indexkit._ops.segment.replay.ONE_BLOCK", long_group)
    values, ids, _, _ = graph(3 * long_group, 3 * long_group, 200, (2,), np.float64)
    ids[::2] = 1
    np.testing.assert_array_equal(
        reduced(library, values, ids, 200, op), ik.segment_reduce(values, ids, 200, op), strict=True
    )


def test_long_statistics_with_skipna_have_the_cpu_s_bits(library, long_group):
    values, ids, options = uneven_graph(long_group, 3, np.float32)
    values[2, 0] = options["weights"][::9] = np.nan
    ops, options["skipna"] = tuple(op for op in STATISTICS if op != "mean"), True
    expected = ik.segment_reduce(values, ids, 5, ops, **options)
    for pair in zip(reduced(library, values, ids, 5, ops, **options), expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.fixture(scope="module")
def card(request):
    """Runs nothing, but compiles and assembles what it is asked to launch."""
    from indexkit._cuda import jit

    def build(kernel, capability):
        ptx = jit.compile_ptx(kernel, capability)
        assert jit.assemble(ptx, capability)
        assert not re.search(r"\.local|\bcall|\bfma\.|\.ftz|\.approx", ptx), kernel.name
        return ptx

    with mock_card(request.config, build) as card:
        card.reply = 2  # the number of groups
        yield card


def walks(card, call, *arrays, **options):
    """The PTX of each segment kernel that a call launches, by name."""
    card.calls.clear()
    placed = [card.cupy.ndarray(array) for array in arrays]
    call(*placed[:-1], gather=placed[-2], weights=placed[-1], mode="clip", **options)
    return {run.name: run.handle.loaded for run in card.launches if run.name.startswith("walk_")}


@pytest.mark.slow
@needs_numba_cuda
@pytest.mark.parametrize(
    ("op", "dtype", "edges"),
    [
        ("sum", "f4", 300),
        ("logsumexp", "f2", 300),
        ("argmin", "?", 300),
        ("scaled_mean", ">i2", 9),
        ("var", "f8", 300),
        ("prod", "c16", 9),
    ],
)
def test_reductions_compile(card, op, dtype, edges):
    values, ids, _, weights = graph(edges, 5, 3, (8,), dtype)
    found = walks(card, ik.segment_reduce, values, ids, weights, num_segments=3, op=op)
    assert list(found) == ["walk_groups", "walk_long_groups"][: 1 + (edges > 9)]
    if dtype == "f4":
        assert "ld.global.v2.u64" in found["walk_groups"]


@pytest.mark.slow
@needs_numba_cuda
@pytest.mark.parametrize(("op", "dtype"), [("max", "f4"), ("prod", "c8")])
def test_gradients_compile(card, op, dtype):
    values, ids, _, weights = graph(9, 9, 3, (8,), dtype)
    stepped = values[:, ::2]
    found = walks(card, ik.segment_reduce_grad, stepped[:3], stepped, ids, weights, op=op)
    assert list(found) == ["walk_groups", "walk_edges"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_quantiles_and_their_gradients_have_the_cpu_s_bits(library, long_group, dtype):
    values, ids, _, _ = graph(long_group // 8, long_group // 8, 4, (2,), dtype)
    values[::5], values[1::7], values[3::9, 0], ids[::11] = 0.0, -0.0, np.nan, -1
    options = {"q": [0.5, 0.1], "skipna": dtype is np.float32, "mode": "drop"}
    expected = ik.segment_reduce(values, ids, 5, "quantile", **options)
    assert reduced(library, values, ids, 5, "quantile", **options).tobytes() == expected.tobytes()
    grad = np.ones_like(expected)
    slopes = ik.segment_reduce_grad(grad, values, ids, "quantile", **options)[0]
    actual = gradients(library, grad, values, ids, "quantile", **options)[0]
    assert actual.tobytes() == slopes.tobytes()
