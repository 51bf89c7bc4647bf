"""Medians and quantiles under autograd and torch's tracers."""

import io

import pytest

import indexkit as ik

torch = pytest.importorskip("torch")

IDS, Q = torch.tensor([2, 0, 2, 2, 0, 2, -1]), [0.9, 0.2, 0.5]


def leaf():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(7, 2, dtype=torch.float64, generator=generator).requires_grad_()


class Model(torch.nn.Module):
    def forward(self, x):
        ops = "median", "quantile"
        median, quantiles = ik.segment_reduce(x, IDS, 3, ops, q=Q, fill_value=0, mode="drop")
        return quantiles * median


def test_values_and_gradients_are_torch_s():
    x, grad = leaf(), leaf()[:3].detach()
    ours = ik.segment_reduce(x, IDS, 3, "quantile", q=torch.tensor(Q).double(), mode="drop")[:, 2]
    theirs = x[IDS == 2].quantile(torch.tensor(Q).double(), 0)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*[torch.autograd.grad(y, x, grad) for y in (ours, theirs)])


def test_each_way_to_a_gradient_gives_the_same_bits():
    x, options = leaf(), {"q": Q, "mode": "drop"}
    result = ik.segment_reduce(x, IDS, 3, "quantile", **options)
    grad = torch.arange(18.0, dtype=x.dtype).reshape(3, 3, 2).sin()
    (slopes,) = torch.autograd.grad(result, x, grad)
    for given in x, x.detach():
        assert slopes.equal(ik.segment_reduce_grad(grad, given, IDS, "quantile", **options)[0])


def test_derivatives_of_each_order_and_mode():
    assert torch.autograd.gradcheck(Model(), leaf(), check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(Model(), leaf())


def test_vmap():
    batch = torch.stack([leaf(), -leaf()]).detach()
    assert torch.vmap(Model())(batch).equal(torch.stack([Model()(x) for x in batch]))


def test_q_gets_no_gradient():
    with pytest.raises(ValueError, match="does not follow q"):
        ik.segment_reduce(leaf(), IDS, 3, "quantile", q=torch.tensor(0.5, requires_grad=True))


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_compile(dynamic):
    x, compiled = (
        leaf(),
        torch.compile(Model(), backend="aot_eager", fullgraph=True, dynamic=dynamic),
    )
    found = [(y, *torch.autograd.grad(y.sum(), x)) for y in (compiled(x), Model()(x))]
    torch.testing.assert_close(*found)


@pytest.mark.slow
def test_export():
    x, file = leaf().detach(), io.BytesIO()
    torch.export.save(torch.export.export(Model(), (x,)), file)
    file.seek(0)
    assert torch.export.load(file).module()(-x).equal(Model()(-x))
