"""What only torch tensors have: more dtypes, lazy views and version counters."""

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import counting

torch = pytest.importorskip("torch")

S = np.s_


@pytest.fixture
def device(request):
    return "cuda" if request.config.getoption("--device") == "cuda" else "cpu"


def bits(tensor):
    return tensor.contiguous().view(torch.uint8).cpu().numpy()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("index", [[5, 0, -1], np.arange(8) % 3 == 0, S[::-2]], ids=repr)
def test_moves_keep_every_bit_of_a_dtype_that_numpy_lacks(device, name, index):
    raw, dtype = np.arange(256, dtype="u1").reshape(8, 32), getattr(torch, name)
    x = torch.tensor(raw, device=device).view(dtype)
    got = ik.getitem(x, index)
    assert (got.dtype, got.device) == (dtype, x.device)
    assert np.array_equal(bits(got), raw[index])

    want = np.zeros_like(raw)
    want[index] = raw[index]
    assert np.array_equal(bits(ik.setitem(torch.zeros_like(x), index, got)), want)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_values_are_cast_to_and_from_a_dtype_that_numpy_lacks(device, name):
    x = torch.zeros(4, device=device).to(getattr(torch, name))
    for value in 1.5, [1.5], np.array([1.5]), torch.tensor([1.5], device=device):
        ik.setitem(x, ..., 0)
        assert ik.setitem(x, [2], value).float().tolist() == [0, 0, 1.5, 0]
    assert ik.setitem(torch.ones(4, device=device), S[::-1], x).tolist() == [0, 1.5, 0, 0]
    assert ik.getitem(x, [2, 9], mode="drop", fill_value=-2).float().tolist() == [1.5, -2]


@pytest.mark.parametrize("op", ["add", "mul", "min", "max"])
def test_bfloat16_is_rounded_at_each_step(device, op):
    step = {"add": torch.add, "mul": torch.mul, "min": torch.minimum, "max": torch.maximum}[op]
    values = torch.randn(40, 35, generator=torch.Generator().manual_seed(0)).bfloat16()
    want = torch.ones(3, 35, dtype=torch.bfloat16)
    got = ik.accumulate(want.to(device, copy=True), np.arange(40) % 3, values.to(device), op)
    for entry, value in enumerate(values):
        want[entry % 3] = step(want[entry % 3], value)
    assert np.array_equal(bits(got), bits(want))


@pytest.mark.parametrize(("acc_dtype", "want"), [(None, 256), (torch.float32, 512), ("f4", 512)])
def test_bfloat16_with_acc_dtype(device, acc_dtype, want):
    x = torch.zeros(1, dtype=torch.bfloat16, device=device)
    assert ik.accumulate(x, [0] * 512, 1, acc_dtype=acc_dtype).item() == want


def test_float8_has_no_arithmetic(device):
    with pytest.raises(TypeError, match="arithmetic takes"):
        ik.accumulate(torch.zeros(2, device=device).to(torch.float8_e5m2), [0], 1)


def test_conjugate_and_negative_views_mean_their_values(device):
    base = torch.tensor([1 + 2j, 3 + 4j], device=device)
    assert ik.getitem(base.conj(), [1]).tolist() == [3 - 4j]
    assert ik.getitem(base.conj(), S[:1]).tolist() == [1 - 2j]
    assert ik.getitem(base.conj().imag, [1, 0]).tolist() == [-4, -2]
    assert ik.setitem(torch.zeros_like(base), [1, 0], base.conj()).tolist() == [3 - 4j, 1 - 2j]

    ik.accumulate(base.conj(), [0, 0], 5j)
    ik.setitem(base.conj().imag, [1], 7)
    assert base.tolist() == [1 - 8j, 3 - 7j]
    ik.getitem(torch.tensor([1j], device=device), [0, 0], out=base.conj())
    assert base.tolist() == [-1j, -1j]


@pytest.mark.parametrize("count", [2, 9000])
def test_a_negative_view_as_an_index_means_its_values(route, count):
    index = torch._neg_view(torch.full((count,), -1))
    assert ik.getitem(torch.arange(3.0), index).eq(1).all()


def test_a_negative_step_gives_a_copy(device):
    x = torch.arange(4, device=device)
    backwards = ik.getitem(x, S[::-1])
    assert backwards.tolist() == [3, 2, 1, 0]
    backwards.zero_()
    assert x.tolist() == [0, 1, 2, 3]


def test_expanded_and_offset_tensors(device):
    x = torch.arange(10, device=device)[4:7].expand(5, 3)
    assert ik.getitem(x, S[[4, 0], [2, 1]]).tolist() == [6, 5]


@pytest.mark.parametrize("call", ["setitem", "accumulate", "out"])
def test_autograd_notices_a_write_to_a_saved_tensor(device, call):
    weight, saved = torch.ones(2, device=device, requires_grad=True), torch.ones(2, device=device)
    loss = (weight * saved).sum()
    if call == "out":
        ik.getitem(torch.zeros(1, device=device), [0, 0], out=saved)
    else:
        getattr(ik, call)(saved, [0], 5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_inference_tensor_is_writable_only_in_inference_mode(device):
    with torch.inference_mode():
        x = ik.setitem(torch.zeros(2, device=device), [0], 1)
    with pytest.raises(ValueError, match="read-only"):
        ik.setitem(x, [1], 1)
    assert ik.getitem(x, [1, 0]).tolist() == [0, 1]


def test_numpy_and_torch_mix_on_the_host():
    got = ik.getitem(counting(3), torch.tensor([2, 0]))
    assert type(got) is np.ndarray and got.tolist() == [12, 10]
    x = ik.accumulate(np.zeros(2), torch.tensor(1), torch.tensor(1.5, dtype=torch.bfloat16))
    assert x.tolist() == [0, 1.5]
    tensor = ik.setitem(torch.zeros(2), np.array([1, 0], ">i2"), np.array([3, 4], ">f8")[::-1])
    assert tensor.tolist() == [3, 4]
    assert ik.getitem(tensor, [1], out=np.zeros(1, "f4")).tolist() == [4]


def test_overlap_is_seen_across_libraries():
    x = counting(2000)
    ik.setitem(torch.from_numpy(x), np.arange(1, 2000), x[:-1])
    assert np.array_equal(x[1:], counting(1999))


def test_results_ignore_the_default_device():
    x = torch.arange(3)
    with torch.device("meta"):
        assert ik.getitem(x, [2]).tolist() == [2]


def test_tensors_without_plain_memory_are_refused():
    with pytest.raises(TypeError, match="not supported"):
        ik.getitem(torch.zeros(3).to_sparse(), [0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has none")
def test_jit_trace_is_refused_since_it_would_miss_the_kernel():
    with pytest.raises(RuntimeError, match="cannot record indexkit"):
        torch.jit.trace(lambda x: ik.getitem(x, [0, 0]), torch.ones(2))


def test_a_dtype_that_numpy_lacks_is_treated_like_its_own():
    with pytest.raises(TypeError, match="complex"):
        ik.setitem(torch.ones(2, dtype=torch.bfloat16), [0], 1j)
    with pytest.raises(TypeError, match="x has dtype float8_e5m2;"):
        ik.accumulate(torch.ones(2).to(torch.float8_e5m2), [0], 1)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("width", [16, 32])
@pytest.mark.parametrize("name", ["gather", "scatter", "scatter_add"])
def test_an_expanded_index_means_what_its_copy_does(route, name, width, dtype):
    def outcome(function, index):
        leaves = [torch.arange(128.0).view(4, 32), -torch.ones(2, width)][: 1 + (name != "gather")]
        result = function(
            leaves[0].requires_grad_(), 0, index, *[v.requires_grad_() for v in leaves[1:]]
        )
        return result, torch.autograd.grad(result, leaves, result.detach())

    index = torch.tensor([[1], [3]], dtype=dtype).expand(2, width)
    expected = outcome(getattr(torch, name), index.long().contiguous())
    torch.testing.assert_close(outcome(getattr(ik.aten, name), index), expected)


def test_a_vast_expanded_tensor_is_not_copied(route):
    x = torch.tensor([[1.0], [2.0]]).expand(2, 2**40)
    assert ik.aten.index_select(x, 1, torch.tensor([5])).tolist() == [[1], [2]]
    with pytest.raises(IndexError, match="boolean index did not match"):
        ik.aten.index(torch.ones(4), [torch.tensor([True]).expand(2**42)])
