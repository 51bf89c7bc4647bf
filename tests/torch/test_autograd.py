"""Tensors that require grad: derivatives, and torch's rules for writes in place."""

import itertools
import re
import runpy
import sys

import numpy as np
import pytest

import indexkit as ik
from indexkit import aten

from ..support.oracle import WRITES, write
from ..support.processes import ROOT

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is")  # by forward mode itself

SHAPE = (3, 2, 3)
MASK = np.array([[True, False], [False, False], [True, True]])
# Each has an index, the shape of a value for it, and bounds arguments.
CASES = {
    "duplicates": (([2, 0, 2, 2, 2], 1, [0, 1, 0, 0, 0]), (5,), {}),
    "broadcast value": (torch.tensor([1, 1, -1]), (3, 1, 1), {}),
    "mask": (torch.from_numpy(MASK), (3, 3), {}),
    "mask and array": ((MASK, [0, 2, 2]), (), {}),
    "separated": (np.s_[[[0], [0]], :, [1, 2]], (2, 1, 2), {}),
    "negative step": (np.s_[::-2, 0], (3,), {}),
    "0-d": ((torch.tensor(1), 0, 2), (), {}),
    "dropped": (([0, 7, 0, -9], 0, 0), (4,), {"mode": "drop"}),
    "prepared": (ik.prepare(SHAPE, ([4, 1, 2], 0), mode="wrap"), (3, 1), {}),
    "empty": ([], (2, 3), {}),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def device(request):
    return "cuda" if request.config.getoption("--device") == "cuda" else "cpu"


def leaf(*shape, dtype=torch.float64, device="cpu"):
    return torch.randn(shape, dtype=dtype, device=device, requires_grad=True)


def check_derivatives(function, *inputs):
    assert torch.autograd.gradcheck(function, inputs)
    forward = {"check_forward_ad": True, "check_backward_ad": False}
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, **forward)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)
    # gradgradcheck trusts the first derivative that `create_graph` gives, so compare that too.
    result = function(*inputs)
    weights = torch.randn_like(result).requires_grad_()
    plain = torch.autograd.grad(result, inputs, weights, retain_graph=True)
    torch.testing.assert_close(
        torch.autograd.grad(result, inputs, weights, create_graph=True), plain
    )


def on(device, name):
    index, value_shape, bounds = CASES[name]
    if name == "prepared" and device != "cpu":
        index = ik.prepare(SHAPE, (torch.tensor([4, 1, 2], device=device), 0), mode="wrap")
    return index, value_shape, bounds


def written(index, op, **bounds):
    return lambda x, value: write(x.clone(), index, value, op, **bounds)


@pytest.mark.parametrize("name", CASES)
def test_derivatives_of_getitem(device, name):
    index, _, bounds = on(device, name)
    check_derivatives(
        lambda x: ik.getitem(x, index, fill_value=3, **bounds), leaf(*SHAPE, device=device)
    )


@pytest.mark.parametrize("op", WRITES)
@pytest.mark.parametrize("name", CASES)
def test_derivatives_of_writes(device, name, op):
    index, value_shape, bounds = on(device, name)
    inputs = leaf(*SHAPE, device=device), leaf(*value_shape, device=device)
    check_derivatives(written(index, op, **bounds), *inputs)


@pytest.mark.parametrize("op", WRITES)
def test_only_one_operand_requires_grad(op):
    function, x, value = written([1, 1, 0], op), leaf(3), leaf(3)
    check_derivatives(lambda value: function(x.detach(), value), value)
    for constant in (value.detach(), value.detach().numpy().astype(">f8"), [0.5, -1, 2], 0.25):
        check_derivatives(lambda x, constant=constant: function(x, constant), x)


def test_assigned_value_with_extra_axes():
    check_derivatives(written([1, 1], "set"), leaf(3, 2), leaf(1, 1, 1, 2))


def test_derivatives_of_mul_at_zeros():
    for factors in itertools.product([0.0, 1.5], repeat=4):
        x, value = torch.tensor(factors, dtype=torch.float64).split([1, 3])
        inputs = x.clone().requires_grad_(), value.clone().requires_grad_()
        check_derivatives(written([0, 0, 0], "mul"), *inputs)


def test_third_derivative_of_mul():
    value = torch.tensor([0.0, 0.0, 0.0, 5.0], requires_grad=True)
    result = ik.accumulate(torch.full((1,), 2.0), [0] * 4, value, "mul")[0]
    for k in range(3):
        result = torch.autograd.grad(result, value, create_graph=True)[0][k]
    assert result == 10


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("op", ["set", "add", "mul"])
@pytest.mark.parametrize("kinds", ["cc", "cr", "rc"])
def test_complex_derivatives(op, kinds):
    x_dtype, value_dtype = [torch.complex128 if k == "c" else torch.float64 for k in kinds]
    inputs = leaf(3, 2, dtype=x_dtype), leaf(3, 1, dtype=value_dtype)
    check_derivatives(lambda x, v: written([1, 1, 0], op)(x, v.conj()).conj(), *inputs)


def test_reading_a_conjugate():
    check_derivatives(lambda x: ik.getitem(x.conj(), [1, 1]), leaf(3, dtype=torch.complex128))


@pytest.mark.parametrize("op", WRITES)
def test_a_wider_value_gets_its_gradient_in_its_own_dtype(op):
    x = torch.full((3,), {"min": 2.0, "max": 0.0}.get(op, 1.0), dtype=torch.float16)
    x, value = x.requires_grad_(), torch.tensor(1.0, requires_grad=True)
    written([0, 1, 2], op)(x, value).backward(torch.full_like(x, 60_000))
    assert (x.grad.dtype, value.grad.dtype) == (torch.float16, torch.float32)
    assert value.grad == 180_000


def test_bfloat16_gradients_sum_in_float32():
    table = torch.zeros(2, 3, dtype=torch.bfloat16, requires_grad=True)
    ik.getitem(table, torch.zeros(1024, dtype=torch.int64)).sum().backward()
    assert table.grad.tolist() == [[1024] * 3, [0] * 3]


def test_the_gradient_functions_are_differentiable():
    index = [1, 1, 0]
    check_derivatives(lambda grad: ik.getitem_grad(grad, index, (4,)), leaf(3))
    check_derivatives(lambda grad: torch.cat(ik.setitem_grad(grad, index, (3,))), leaf(4))

    def gradients(grad, x, value):
        return torch.cat(ik.accumulate_grad(grad, x, index, value, "mul"))

    check_derivatives(gradients, leaf(2), leaf(2), leaf(3))


SPELLINGS = {
    "take": lambda x, v: ik.take(x.T * v.T, [[5, -1], [0, 9]], mode="clip"),
    "take_along_axis": lambda x, v: ik.take_along_axis(x * v, [[2, 2]], 1),
    "put_along_axis": lambda x, v: (ik.put_along_axis(x, [[2, 0, 2]], v, 1), x)[1],
    "flat put_along_axis": lambda x, v: (ik.put_along_axis(x, [4, 1, 4], v[0], None), x)[1],
    "strided put_along_axis": lambda x, v: (ik.put_along_axis(x.T, [4, 1, 4], v[0], None), x)[1],
    "gather_nd": lambda x, v: ik.gather_nd(x * v, torch.tensor([[1, 2], [1, 2]])),
    "scatter_nd": lambda x, v: ik.scatter_nd(x, [[1], [1]], v, "mul"),
    "at": lambda x, v: ik.at(x)[[0, 0]].max(v) + ik.at(x)[1].get(),
    "index_add": lambda x, v: aten.index_add(x, 0, [1, 1], v, alpha=0.5),
    "index_fill": lambda x, v: aten.index_fill_(x, 1, [2, 2], v[0, 0]),
    "scatter": lambda x, v: aten.scatter_(x, 1, torch.tensor([[2, 2], [0, 1]]), v),
    "scatter multiply": lambda x, v: aten.scatter(x, 1, [[2, 2], [0, 1]], v, reduce="multiply"),
    "masked_select": lambda x, v: aten.masked_select(x[0] * v[0], MASK.T),
    "masked_scatter": lambda x, v: aten.masked_scatter(x, [True, False, True], v.T),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_derivatives_of_spellings(name):
    check_derivatives(lambda x, v: SPELLINGS[name](x.clone(), v), leaf(2, 3), leaf(2, 3))


def test_an_embedding_has_torchs_gradient(device):
    table, ids = leaf(50, 8, device=device), torch.randint(50, (20, 30), device=device)
    weights = torch.randn(20, 30, 8, dtype=table.dtype, device=device)
    (want,) = torch.autograd.grad(torch.nn.functional.embedding(ids, table), table, weights)
    (got,) = torch.autograd.grad(ik.getitem(table, ids), table, weights)
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("held", [list, torch.tensor])
def test_a_sparse_gradient_may_arrive(route, held):
    table = leaf(3, 2)
    rows = ik.getitem(table, held([2, 0]))
    torch.nn.functional.embedding(torch.tensor([0, 0]), rows, sparse=True).sum().backward()
    assert table.grad.tolist() == [[0, 0], [0, 0], [2, 2]]


def test_a_basic_index_gives_a_view_that_autograd_follows():
    def through_view(x, value):
        x = x.clone()
        ik.accumulate(ik.getitem(x, np.s_[1:, 0]), [0, 0, 1], value, "mul")
        return x

    check_derivatives(through_view, leaf(3, 2), leaf(3))


@pytest.mark.parametrize("op", WRITES)
def test_the_value_may_be_part_of_x(op):
    def with_itself(x):
        x = x.clone()
        write(x, [1, 1], x[2:], op)
        return write(x, [3, 0, 0, 2], x * 0.9 if op in ("min", "max") else x, op)

    check_derivatives(with_itself, leaf(4))


def made_without_grad():
    base = leaf(4).clone()
    with torch.no_grad():
        return base[:2]


UNWRITABLE = {
    "leaf": (lambda: leaf(2), "a leaf Variable"),
    "view of a leaf": (lambda: leaf(4)[:2], "a view of a leaf"),
    "one of several views": (lambda: leaf(2, 2).clone().unbind()[0], "one of several views"),
    "view from no_grad": (made_without_grad, "no_grad"),
    "expanded": (lambda: leaf(1).clone().expand(2), "single memory location"),
}


@pytest.mark.parametrize("op", ["set", "mul"])
@pytest.mark.parametrize("name", UNWRITABLE)
def test_what_torch_may_not_write_is_refused_unchanged(name, op):
    make, message = UNWRITABLE[name]
    with pytest.raises(RuntimeError):
        make().mul_(2)
    x = make()
    before, version = x.tolist(), x._version
    with pytest.raises(RuntimeError, match=message):
        write(x, [0], 5.0, op)
    assert (x.tolist(), x._version) == (before, version)


@pytest.mark.parametrize("op", WRITES)
@pytest.mark.parametrize(("index", "error"), [([0, 9], IndexError), ([0, 1, 2], ValueError)])
def test_a_failed_write_leaves_the_history_alone(op, index, error):
    x = leaf(3).exp()
    before = x.tolist(), x._version, x.grad_fn
    with pytest.raises(error):
        write(x, torch.tensor(index), leaf(2), op)
    assert (x.tolist(), x._version, x.grad_fn) == before


@pytest.mark.parametrize("recording", [True, False])
def test_overwriting_a_saved_tensor_is_noticed(recording):
    saved = leaf(3).exp()
    loss = saved.sum()
    with torch.set_grad_enabled(recording):
        ik.setitem(saved, [0], 0.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_no_grad_may_update_a_parameter():
    weight = torch.nn.Parameter(torch.zeros(3))
    with torch.no_grad():
        assert ik.accumulate(weight, [1, 1], 2.0) is weight
        assert not ik.getitem(weight, [0]).requires_grad
    assert weight.is_leaf and weight.tolist() == [0, 4, 0]


@pytest.mark.parametrize("op", ["get", *WRITES])
def test_an_index_changed_before_backward(op):
    def gradient(index, change):
        x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
        result = ik.getitem(x, index) if op == "get" else written(index, op)(x, [0.5, 2.5])
        if change:
            index[0] = 2
        return torch.autograd.grad(result.sum(), x)[0].tolist()

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradient(torch.tensor([0, 0]), change=True)
    # These have no version counter, so they are copied.
    want = gradient([0, 0], change=False)
    assert gradient(np.array([0, 0]), change=True) == gradient([0, 0], change=True) == want


def test_an_index_whose_data_is_replaced():
    x, index = leaf(3), torch.zeros(100_000, dtype=torch.int64)
    result = ik.getitem(x, index)
    index.data = torch.ones_like(index)
    result.sum().backward()
    assert x.grad.tolist() == [100_000, 0, 0]


def test_a_factor_changed_before_backward():
    x, tensor, array = leaf(1), torch.tensor([2.0]), np.array([2.0])
    results = [written([0], "mul")(x, factor) for factor in (tensor, array)]
    tensor[0] = array[0] = 5
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        results[0].backward()
    assert torch.autograd.grad(results[1], x)[0] == 2


def test_inference_mode():
    x = leaf(3)
    with torch.inference_mode():
        index, factor = torch.tensor([1, 1]), torch.tensor([2.0, 3.0])
        picked = ik.accumulate(ik.getitem(x, index), 0, 1.0)
        assert not picked.requires_grad
    ik.getitem(written(index, "mul")(x, factor), index).sum().backward()
    assert x.grad.tolist() == [0, 12, 0]


def test_a_gradient_is_never_lost_in_silence():
    x, out = leaf(3), torch.zeros(1, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="out= does not support"):
        ik.getitem(x, [0], out=out)
    with pytest.raises(RuntimeError, match="out= does not support"):
        ik.getitem(np.ones(3), [0], out=leaf(1))
    with pytest.raises(RuntimeError, match="fill_value gets no gradient"):
        ik.getitem(x, [5], mode="drop", fill_value=leaf())
    table = np.zeros(3)
    for op in ("set", "add"):
        with pytest.raises(TypeError, match="x is not a torch tensor"):
            write(table, [0], leaf(1), op)
        with pytest.raises(RuntimeError, match="requires grad"):
            write(torch.zeros(3), [0], [leaf()], op)
        item = leaf()
        assert torch.autograd.grad(write(x.clone(), [0], [item], op).sum(), item)[0] == 1
    assert out == 0 and not table.any()


def test_an_integer_x_takes_no_gradient():
    x = ik.setitem(torch.zeros(2, dtype=torch.int64), [1], torch.tensor([2.5], requires_grad=True))
    assert x.tolist() == [0, 2] and not x.requires_grad


def test_checkpointing_gives_the_same_gradient():
    from torch.utils.checkpoint import checkpoint

    def block(x):
        rows = ik.getitem(x.sin(), x.argsort()[:3] // 2)
        return ik.accumulate(rows, [0, 0], x[:2], "mul").square().sum()

    x = leaf(6)
    (got,) = torch.autograd.grad(checkpoint(block, x, use_reentrant=False), x)
    assert torch.equal(got, torch.autograd.grad(block(x), x)[0])


def test_the_embedding_example_learns_and_repeats(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", "--steps=25", "--rows=9", "--width=4", "--ids=20"])
    runpy.run_path(str(ROOT / "examples" / "torch_embedding.py"), run_name="__main__")
    printed = capsys.readouterr().out
    first, last = re.search(r"loss (\S+) -> (\S+)", printed).groups()
    assert float(last) < float(first) / 2
    assert "same bits: True" in printed


def test_the_backward_pass_reads_the_index_that_torch_hands_back():
    x, points = torch.ones(3, 2, requires_grad=True), torch.tensor([[2, 1], [0, 0], [2, 1]])
    # With hooks, torch does not check versions: the copy is all that is right.
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        picked = ik.gather_nd(x, points)
    points.zero_()
    assert torch.autograd.grad(picked.sum(), x)[0].tolist() == [[1, 0], [0, 0], [0, 2]]


def test_an_index_may_move_before_the_backward_pass():
    x, ids = torch.ones(3, requires_grad=True), torch.tensor([2, 0, 2]).repeat(2**16)
    picked = ik.getitem(x, ids)
    ids.untyped_storage().resize_(2**26)  # frees the old memory, as `share_memory_` does
    assert torch.autograd.grad(picked.sum(), x)[0].tolist() == [2**16, 0, 2**17]


def _along(index, value):
    return index[:, None].expand(value.shape).contiguous()


# Each takes x, a 1-d index and a row of values for each entry.
KEEP_ONLY_THE_INDEX = {
    "getitem": lambda x, i, v: ik.getitem(x, i),
    "take": lambda x, i, v: ik.take(x, i, 0),
    "gather": lambda x, i, v: aten.gather(x, 0, _along(i, v)),
    "take_along_axis": lambda x, i, v: ik.take_along_axis(x, _along(i, v), 0),
    "setitem": lambda x, i, v: ik.at(x)[i].set(v),
    "accumulate": lambda x, i, v: ik.at(x)[i].add(v),
    "index_add": lambda x, i, v: aten.index_add(x, 0, i, v),
    "index_copy": lambda x, i, v: aten.index_copy(x, 0, i, v),
    "scatter": lambda x, i, v: aten.scatter(x, 0, _along(i, v), v),
    "scatter_add": lambda x, i, v: aten.scatter_add(x, 0, _along(i, v), v),
}


@pytest.mark.parametrize("rows", [10, 1000])
@pytest.mark.parametrize("name", KEEP_ONLY_THE_INDEX)
def test_operands_may_change_before_the_backward_pass(route, name, rows):
    leaves = [torch.randn(rows, 32, requires_grad=True) for _ in range(2)]
    index, grad = torch.randperm(rows), torch.randn(rows, 32)

    def gradients(changes):
        x, value = (2 * leaf for leaf in leaves)
        result = KEEP_ONLY_THE_INDEX[name](x, index, value)
        if changes:
            x.relu_(), value.relu_()
        return torch.autograd.grad(result, leaves, grad, materialize_grads=True)

    assert all(map(torch.equal, gradients(True), gradients(False)))


@pytest.mark.parametrize("shape", [(320,), (10, 32), (3200,), (100, 32)], ids=str)
def test_the_gradient_of_a_half_tangent_is_rounded_once(route, shape):
    tangent = torch.ones(2, 4, dtype=torch.bfloat16, requires_grad=True)
    index, forward = torch.zeros(shape, dtype=torch.int64), torch.autograd.forward_ad
    with forward.dual_level():
        rows = ik.getitem(forward.make_dual(torch.ones_like(tangent), tangent), index)
        forward.unpack_dual(rows).tangent.sum().backward()
    assert tangent.grad[:, 0].tolist() == [index.numel(), 0]
