"""What only a real card can show. Needs `--device cuda`."""

import gc

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import counting, random_numbers
from ..support.oracle import assert_same, expected_write


@pytest.fixture(autouse=True)
def needs_a_card(request):
    if request.config.getoption("--device") != "cuda":
        pytest.skip("runs with --device cuda")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs torch with CUDA")
    return torch


@pytest.fixture
def sum_case():
    rng = np.random.default_rng(0)
    x, value = [random_numbers(rng, (n, 8), "f4", specials=False) for n in (50, 20_000)]
    return x, rng.integers(0, 50, 20_000), value


def test_a_graph_replays_with_new_indices(torch, sum_case):
    x, _, value = sum_case
    tensors = [torch.from_numpy(array).cuda() for array in sum_case]
    ik.getitem(
        ik.accumulate(tensors[0].clone(), *tensors[1:], mode="drop"), tensors[1], mode="clip"
    )
    gc.collect()  # freeing an earlier test's Numba arrays would spoil the capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        rows = ik.getitem(ik.accumulate(*tensors, mode="drop"), tensors[1], mode="clip")
    for index in sum_case[1], sum_case[1][::-1] + 1:
        tensors[1].copy_(torch.from_numpy(index))
        graph.replay()
        x = expected_write(x, index, value, "add", mode="drop")
        assert_same(rows.cpu().numpy(), x.take(index, 0, mode="clip"))


def test_work_follows_torchs_current_stream(torch):
    x, index = torch.zeros(4, device="cuda"), torch.tensor([2, 2], device="cuda")
    ik.getitem(x, index, mode="clip")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.fill_(7)
        assert ik.getitem(x, index, mode="clip").tolist() == [7, 7]


def test_a_cupy_index_is_waited_for(torch):
    cupy = pytest.importorskip("cupy")
    x, index = torch.arange(4, device="cuda"), cupy.zeros(2, "i8")
    ik.getitem(x, index)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(10**8)
        index.fill(3)
        assert ik.getitem(x, index).tolist() == [3, 3]


def test_numba_results_keep_their_stream(sum_case):
    from numba import cuda

    x, index, _ = sum_case
    stream = cuda.stream()
    source = cuda.to_device(x, stream)
    for key in index, np.s_[2:9, None, ::3], np.s_[::-1]:
        result = ik.getitem(source, cuda.to_device(key) if key is index else key)
        assert result.stream is stream
        found = result.copy_to_host()
        stream.synchronize()
        assert_same(found, x[key])


def test_jax_arrays_are_read():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    x, index = counting(5, 3, dtype="f4"), np.array([4, 0, 4], "i4")
    assert_same(ik.getitem(jax.numpy.array(x), jax.numpy.array(index)).copy_to_host(), x[index])


def test_a_second_card(torch, sum_case):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    got = ik.accumulate(*[torch.from_numpy(array).to("cuda:1") for array in sum_case])
    assert torch.cuda.current_device() == 0
    assert_same(got.cpu().numpy(), expected_write(*sum_case, "add"))


def test_more_than_2_to_the_31_elements(torch):
    size = 2**31 + 5
    x = torch.zeros(size, dtype=torch.uint8, device="cuda")
    ik.setitem(x, np.s_[-3:], 1)
    assert ik.getitem(x, x.view(torch.bool)).tolist() == [1, 1, 1]
    table = torch.tensor([4, 9], dtype=torch.uint8, device="cuda")
    assert ik.getitem(table, x)[-5:].tolist() == [4, 4, 9, 9, 9]
