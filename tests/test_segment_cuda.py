"""The CUDA segment kernels: they give the CPU's bits, and they compile for a card."""

import contextlib
import importlib.util
import os
from types import SimpleNamespace

import numpy as np
import pytest

import indexkit as ik

from .segment_reference import DIFFERENTIABLE, OPS, gradients, graph, reduced


@pytest.fixture
def long_group(request):
    """More edges than one thread walks, and than a block stages at once."""
    device = request.config.getoption("--device")
    if device == "cpu":
        pytest.skip("runs with --device simulator or --device cuda")
    return 19 if device == "simulator" else 5000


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


@pytest.fixture
def compiled(monkeypatch):
    """The PTX of each kernel that the CUDA engine would launch for the CPU's reductions."""
    if not importlib.util.find_spec("numba_cuda") or os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        pytest.skip("needs numba-cuda's compiler")
    from indexkit._cpu import engine
    from indexkit._cuda import jit, segment

    card = SimpleNamespace(compute_capability=(9, 0), processors=1)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    found = {}

    def launch(kernel, blocks, *arguments, threads=None):
        shape = tuple(len(item) if type(item) is tuple else None for item in arguments)
        if kernel not in found:
            found[kernel] = jit.compile_ptx(kernel, shape, card.compute_capability)
            assert jit.assemble(found[kernel], card.compute_capability)

    queue = SimpleNamespace(launch=launch, card=card)
    monkeypatch.setattr(segment, "Queue", lambda *_: contextlib.nullcontext(queue))
    monkeypatch.setattr(engine, "reduce", segment.reduce)
    return found


@pytest.mark.parametrize(
    ("op", "dtype", "edges", "kernels"),
    [
        ("sum", "f4", 300, 3),
        ("logsumexp", "f2", 300, 3),
        ("argmin", "?", 300, 3),
        ("mean", ">i2", 9, 1),
        ("prod", "c16", 9, 1),
    ],
)
def test_reductions_compile(compiled, op, dtype, edges, kernels):
    values, ids, gather, weights = graph(edges, 5, 3, (8,), dtype)
    ik.segment_reduce(values, ids, 3, op, gather=gather, weights=weights)
    assert len(compiled) == kernels
    assert not any("fma." in ptx or ".local" in ptx for ptx in compiled.values())
    if dtype == "f4":
        assert any("ld.global.v4" in ptx for ptx in compiled.values())


@pytest.mark.parametrize(("op", "dtype", "edges"), [("max", "f4", 300), ("prod", "c8", 9)])
def test_gradients_compile(compiled, op, dtype, edges):
    values, ids, gather, weights = graph(edges, 200, 3, (8,), dtype)
    values, gather = values[:, ::2], gather % 3
    ik.segment_reduce_grad(values[:3], values, ids, op, gather=gather, weights=weights)
    assert sum("shfl.sync" in ptx for ptx in compiled.values()) == 1
    assert not any("fma." in ptx for ptx in compiled.values())
