import numpy as np
import pytest

import indexkit as ik

from ..support.segment_reference import DIFFERENTIABLE, PADDED, graph

torch = pytest.importorskip("torch")

from indexkit import nn  # noqa: E402

IDS, GATHER = [2, 0, 2, -1, 2, 0], [1, 1, 3, 0, 0, -1]


def leaves(rows, dtype=np.float64):
    values, _, _, weights = graph(len(IDS), rows, 3, (3,), dtype)
    return torch.tensor(values, requires_grad=True), torch.tensor(weights, requires_grad=True)


def fused(op, gather=GATHER):
    def call(values, weights=None):
        options = {"gather": gather, "weights": weights, "fill_value": 1.5}
        return ik.segment_reduce(values, IDS, 3, op, **options, **PADDED)

    return call


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_gradcheck(op):
    assert torch.autograd.gradcheck(fused(op), leaves(4))
    assert torch.autograd.gradcheck(fused(op, None), leaves(6)[:1])


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_gradgradcheck(op):
    assert torch.autograd.gradgradcheck(fused(op), leaves(4))
    assert torch.autograd.gradgradcheck(fused(op, None), leaves(6)[:1])


def test_complex_gradcheck():
    assert torch.autograd.gradcheck(fused("prod"), leaves(4, np.complex128))
    assert torch.autograd.gradgradcheck(fused("sum"), leaves(4, np.complex128))
    values, weights = leaves(4, np.complex128)[0], leaves(4)[1]
    assert torch.autograd.gradgradcheck(fused("prod"), (values, weights), fast_mode=True)


def test_only_one_argument_needs_grad():
    values, weights = leaves(4)
    assert torch.autograd.gradcheck(lambda w: fused("max")(values.detach(), w), [weights])
    assert torch.autograd.gradcheck(lambda v: fused("max")(v, weights.tolist()), [values])


def test_the_gradient_call_is_tracked_too():
    def call(grad, values, weights):
        return ik.segment_reduce_grad(grad, values, IDS, gather=GATHER, weights=weights, **PADDED)

    assert torch.autograd.gradcheck(call, (leaves(3)[0], *leaves(4)))


@pytest.mark.parametrize("op", ["max", "logsumexp", "prod"])
def test_third_derivatives_where_one_argument_comes_from_another(op):
    def gradient(values):
        total = ik.segment_reduce(values, [1, 0, 1], 2, op, weights=values.cos()).square().sum()
        return torch.autograd.grad(total, values, create_graph=True)[0]

    values = torch.tensor([0.5, 0.0, -1.25], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(gradient, [values])
    assert torch.autograd.gradgradcheck(gradient, [values])


def test_masked_out_terms_of_logsumexp_have_no_curvature():
    def total(values):
        return ik.segment_reduce(values, [0, 0, 0, 1], 2, "logsumexp").sum()

    values = torch.tensor([1, 1, -np.inf, -np.inf], dtype=torch.float64)
    expected = torch.zeros(4, 4, dtype=torch.float64)
    expected[:2, :2] = torch.tensor([[0.25, -0.25], [-0.25, 0.25]])
    torch.testing.assert_close(torch.autograd.functional.hessian(total, values), expected)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")
@pytest.mark.parametrize("op", [*DIFFERENTIABLE, "first", "average", "var", "std"])
@pytest.mark.parametrize(
    "terms",
    [[-1e9] * 3, [-np.inf, 1, 1], [np.inf, 1, 0], [np.nan, 1, 2], [1e-30, 1e-30, 1], [-np.inf] * 3],
)
def test_a_gradient_is_the_same_however_it_is_asked_for(op, terms):
    def total(values, weights):
        return ik.segment_reduce(values, [0, 0, 0], 1, op, weights=weights).sum()

    inputs = torch.tensor(terms, dtype=torch.float32), torch.ones(3)
    followed = [tensor.clone().requires_grad_() for tensor in inputs]
    plain = torch.autograd.grad(total(*followed), followed)
    kept = torch.autograd.grad(total(*followed), followed, create_graph=True)
    called = ik.segment_reduce_grad([1.0], inputs[0], [0, 0, 0], op, weights=inputs[1])
    for found in kept, called, torch.func.grad(total, (0, 1))(*inputs):
        torch.testing.assert_close(tuple(found), plain, rtol=0, atol=0, equal_nan=True)
    if all(part.isfinite().all() for part in plain):
        torch.testing.assert_close(torch.func.jacfwd(total, (0, 1))(*inputs), plain)
    if op == "logsumexp" and terms[0] == -1e9:
        torch.testing.assert_close(plain[0], torch.full((3,), 1 / 3))


def test_an_empty_mean_has_no_tangent():
    def mean(values):
        return ik.segment_reduce(values, [0, 0], 2, "mean")

    assert torch.func.jacfwd(mean)(torch.ones(2)).tolist() == [[0.5, 0.5], [0, 0]]


@pytest.mark.parametrize(
    "change",
    [
        {"segment_ids": None, "offsets": [0.0, 2.0]},
        {"segment_ids": None, "offsets": [[0, 2]]},
        {"segment_ids": None, "offsets": [0, 2], "num_segments": 3},
        {"segment_ids": [0.0, 1.0]},
        {"segment_ids": [0]},
        {"segment_ids": ([0, 1], [1, 0])},
        {"segment_ids": [0, -1]},
        {"segment_ids": ik.prepare((2,), [0, -1])},
        {"offsets": [0, 2]},
        {"gather": [True, False]},
        {"gather": [0]},
        {"weights": [1.0] * 3},
        {"weights": [1.0, 1.0], "op": "mean"},
        {"weights": [1.0, -1.0], "op": "var"},
        {"num_segments": 2.0},
        {"axis": 1},
        {"axis": (0,)},
        {"mode": "fill"},
        {"ddof": "1"},
        {"acc_dtype": "f4"},
        {"fill_value": [1, 2]},
        {"fill_value": 0.5, "op": ("sum", "count")},
    ],
    ids=str,
)
def test_a_bad_argument_is_one_error_on_every_route(change):
    da, dk = pytest.importorskip("dask.array"), pytest.importorskip("indexkit.dask")
    arguments, errors = {"segment_ids": [0, 1]} | change, set()
    for call in (
        lambda: ik.segment_reduce(np.ones(2), **arguments),
        lambda: ik.segment_reduce(torch.ones(2).double(), **arguments),
        lambda: ik.segment_reduce(torch.ones(2).double().requires_grad_(), **arguments),
        lambda: dk.segment_reduce(da.ones(2), **arguments).compute(),
    ):
        with pytest.raises((TypeError, ValueError, IndexError)) as caught:
            call()
        errors.add((caught.type, str(caught.value)))
    assert len(errors) == 1, errors


def test_a_sparse_gradient_may_arrive():
    values = torch.ones(3, 2, dtype=torch.float64, requires_grad=True)
    for table in ik.segment_reduce(values, [0, 1, 0], 2), ik.coalesce([0, 1, 0], values, 2)[1]:
        row = torch.nn.functional.embedding(torch.tensor([0]), table, sparse=True)
        assert torch.autograd.grad(row.sum(), values)[0][:, 0].tolist() == [1, 0, 1]


def test_changing_an_index_after_the_forward_pass_has_no_effect():
    values, ids = torch.ones(2, requires_grad=True), torch.tensor([0, 1])
    result = ik.segment_reduce(values, ids, 2)
    ids[:] = 99
    result.backward(torch.tensor([3.0, 4.0]))
    assert values.grad.tolist() == [3, 4]


def test_changing_the_values_before_the_backward_pass_is_caught():
    values = leaves(6)[0] * 1
    result = fused("max", None)(values)
    values.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        result.sum().backward()


def test_a_plain_sum_does_not_keep_its_values():
    leaf = leaves(6)[0]
    values = leaf * 1
    result = fused("sum", None)(values)
    values.add_(1)
    result.sum().backward()
    assert leaf.grad[:, 0].tolist() == [1, 1, 1, 0, 1, 1]


def arguments_of(name):
    """The values' shape, the weights' shape, and the other arguments."""
    image = [[1, 0, 1], [-1, 1, 0]]
    return {
        "offsets": ((6, 2), (6,), {"offsets": [1, 3, 3, 5]}),
        "dropped rows": ((4,), (6,), {"offsets": [0, 2, 6], "gather": GATHER, **PADDED}),
        "axis": ((2, 4, 2), (6, 2), {"segment_ids": IDS, "axis": -2, "gather": GATHER, **PADDED}),
        "label image": ((2, 2, 3), (2, 3), {"segment_ids": image, "axis": 1, "mode": "drop"}),
        "broadcast": ((2, 3, 2), (2, 1), {"segment_ids": image, "mode": "drop"}),
        "heads": ((6, 2, 2), (6, 2), {"segment_ids": IDS, "skipna": True, **PADDED}),
    }[name]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")  # by forward mode itself
@pytest.mark.parametrize("op", [*DIFFERENTIABLE, "first", "last", "average", "var", "std"])
@pytest.mark.parametrize(
    "name",
    [
        "heads",
        *[
            pytest.param(n, marks=pytest.mark.slow)
            for n in ("offsets", "dropped rows", "axis", "label image", "broadcast")
        ],
    ],
)
def test_every_argument_is_followed(name, op):
    values_shape, weights_shape, options = arguments_of(name)
    generator = torch.Generator().manual_seed(0)
    inputs = [
        torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)
        for shape in (values_shape, weights_shape)
    ]
    missing = torch.zeros(values_shape, dtype=torch.float64)
    if "skipna" in options:
        missing[2] = missing[0, 1] = torch.nan

    def call(values, weights=None):
        values = values + missing
        return ik.segment_reduce(values, op=op, weights=weights, fill_value=2, **options)

    if op in ("average", "var", "std"):
        inputs[1] = (inputs[1].detach().abs() + 0.5).requires_grad_()

    assert torch.autograd.gradcheck(call, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True, check_fwd_over_rev=True)
    plain = torch.autograd.grad(call(*inputs).sum(), inputs)
    again = torch.autograd.grad(call(*inputs).sum(), inputs, create_graph=True)
    torch.testing.assert_close(again, plain, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")
@pytest.mark.parametrize("name", ["offsets", "label image"])
def test_softmax(name):
    shape, _, options = arguments_of(name)
    values = torch.linspace(-2, 2, np.prod(shape), dtype=torch.float64).view(shape).requires_grad_()

    def call(values):
        return ik.segment_softmax(values, **options)

    assert torch.autograd.gradcheck(call, [values], check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, [values], check_fwd_over_rev=True)


@pytest.mark.parametrize(
    ("ids", "size", "options"),
    [
        ([0, 2**40, 0, 2**40], None, {}),
        ([0, 1, 0, 1], 2**40, {}),
        ([0, -1, 0, 2**40 - 1], 2**40, {"wrap_negative_indices": True}),
        ([0, 2**41, -3, 2**42], 2**40, {"mode": "clip"}),
        ([0, 1, 2**40, 1], 2**40, {"mode": "wrap"}),
        ([0, -1, 0, 2**40 - 1], 2**40, {"mode": "wrap"}),
        (np.array([0, 2**63, 0, 2**50], "u8"), 2**40, {"mode": "clip"}),
        (np.array([0, 2**64 - 1, 0, (2**64 - 1) % 10**12], "u8"), 10**12, {"mode": "wrap"}),
    ],
)
def test_the_gradient_of_a_sparse_softmax_holds_nothing_for_each_segment(ids, size, options):
    values, grad = torch.zeros(4, requires_grad=True), torch.tensor([4.0, 8, 0, 0])
    ids = torch.tensor(ids)

    def shares(scores):
        return ik.segment_softmax(scores, ids, size, **options)

    shares(values).backward(grad)
    assert values.grad.tolist() == [1, 2, -1, -2]
    assert torch.func.vjp(shares, values.detach())[1](grad)[0].tolist() == [1, 2, -1, -2]
    assert torch.func.jvp(shares, (values.detach(),), (grad,))[1].tolist() == [1, 2, -1, -2]


def test_an_edge_with_no_share_gets_no_gradient():
    values = torch.tensor([0, 0, -np.inf, -np.inf], requires_grad=True)
    ik.segment_softmax(values, [0, 0, 0, 1]).backward(torch.tensor([1, 0, np.inf, np.inf]))
    assert values.grad.tolist() == [0.25, -0.25, 0, 0]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")
@pytest.mark.parametrize("call", [ik.bincount, lambda *args: ik.coalesce(*args, 3)[1]])
def test_sums_of_duplicates(call):
    ids, values = torch.tensor([2, 0, 2], dtype=torch.uint8), torch.ones(3).double()
    assert torch.autograd.gradcheck(call, [ids, values.requires_grad_()], check_forward_ad=True)


def test_arg_forms_are_not_tracked():
    assert not ik.segment_reduce(leaves(6)[0], IDS, 3, "argmax", **PADDED).requires_grad


def test_a_gradient_is_never_dropped_silently():
    values, weights = leaves(6)
    with pytest.raises(TypeError, match="values must be a torch tensor"):
        ik.segment_reduce(np.ones(6), IDS, 3, weights=weights)
    with pytest.raises(TypeError, match="x is not a torch tensor"):
        ik.bincount(IDS, weights)
    with pytest.raises(ValueError, match="fill_value"):
        ik.segment_reduce(values, IDS, 3, fill_value=weights[0])


def test_coalesce():
    def sums(values):
        return ik.coalesce([[7, -1, 2], [2, 7, 7]], values.view(2, 3, 3), 2**40, **PADDED)[1]

    assert torch.autograd.gradcheck(sums, leaves(6)[:1])


@pytest.mark.parametrize("kind", [tuple, list])
def test_several_outs_and_fills_are_checked_before_any_is_written(kind):
    values, leaf = torch.ones(2, requires_grad=True), torch.zeros(1, requires_grad=True)
    counts, places = torch.zeros(1, dtype=torch.long), torch.zeros(2, dtype=torch.long)
    with pytest.raises(ValueError, match="out has shape"):
        ik.segment_reduce(
            values, [0, 0], op=("max", "count", "argmax"), out=kind([None, counts, places])
        )
    plain = values.detach(), [0, 0], 1, ("max", "sum")
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        ik.segment_reduce(*plain, out=kind([leaf, None]))
    with pytest.raises(ValueError, match="does not follow fill_value"):
        ik.segment_reduce(*plain, fill_value=kind([leaf[0], None]))
    assert counts.item() == leaf.item() == 0


@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(50,), (700, 3, 5), (20_000, 2)])
def test_a_plain_gradient_has_the_same_bits_on_both_routes(route, shape, dtype, op):
    torch.manual_seed(0)
    values, ids = torch.randn(shape, dtype=dtype, requires_grad=True), torch.randint(40, shape[:1])
    incoming = torch.randn(41, *shape[1:], dtype=dtype)
    incoming[:3] = torch.tensor([-0.0, torch.inf, 1e-42]).view(3, *[1] * (len(shape) - 1))
    (got,) = torch.autograd.grad(ik.segment_reduce(values, ids, 41, op), values, incoming)
    want = ik.segment_reduce_grad(incoming.numpy(), values.detach().numpy(), ids.numpy(), op)[0]
    assert got.numpy().tobytes() == want.tobytes()


@pytest.mark.parametrize("op", ["sum", "scaled_mean", "max", "softmax"])
@pytest.mark.parametrize("form", ["ids", "dropped", "offsets", "messages"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_replayed_call_has_the_operator_s_gradients(route, op, form, create_graph):
    ids = [2, 0, 2, -1 if form == "dropped" else 1, 2, 0]
    indices = {"offsets": [0, 2, 2, 6]} if form == "offsets" else {"segment_ids": ids}
    options = {"mode": "drop"} if form == "dropped" else {}
    found = []
    for held in list, torch.tensor:  # only an operator takes a list
        values, weights = leaves(6)
        given, followed = {name: held(index) for name, index in indices.items()}, [values]
        if op == "softmax":
            result = ik.segment_softmax(values, num_segments=3, **given, **options)
        else:
            if form == "messages":
                given["gather"], options["weights"] = held([1, 1, 3, 0, 0, 5]), weights
                followed.append(weights)
            options |= {"num_segments": 3, "op": op, "fill_value": 0}
            result = ik.segment_reduce(values, **given, **options)
        for index in given.values():
            index[1] = 1  # which the backward pass must not see
        grads = torch.autograd.grad(result.square().sum(), followed, create_graph=create_graph)
        second = torch.autograd.grad(grads[0].square().sum(), values) if create_graph else ()
        found.append([result, *grads, *second])
    torch.testing.assert_close(*found, rtol=0, atol=0)


class NoGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: None)


@pytest.mark.parametrize(
    "call",
    [
        ik.segment_reduce,
        ik.segment_softmax,
        lambda values, ids: ik.segment_reduce(values, ids, op="var"),
        lambda table, ids: nn.embedding(ids, table, sparse=True),
    ],
)
def test_no_gradient_arriving_leaves_none(route, call):
    values = torch.ones(4, 2, requires_grad=True)
    NoGradient.apply(call(values, torch.tensor([0, 1, 1, 2]))).sum().backward()
    assert values.grad is None
